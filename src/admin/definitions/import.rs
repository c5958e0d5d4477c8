//! Reading definitions. The whole file is first tried on a copy of the topology, so an invalid one changes nothing.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use ahash::HashSet;
use serde::Deserialize;
use serde_json::Value as Json;

use crate::admin::Admin;
use crate::admin::error::{Error, Result};
use crate::admin::json::{self, Integer};
use crate::admin::specs::{
    BindingSpec, ExchangeSpec, PermissionSpec, PolicySpec, QueueSpec, TopicPermissionSpec, UserSpec, VhostSpec,
    set_limit,
};
use crate::topology::{Binding, Change, ExchangeDefinition, Name, Password, Target, Topology, User, VhostDefinition};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Definitions {
    vhosts: Vec<VhostSpec>,
    users: Vec<UserSpec>,
    permissions: Vec<PermissionSpec>,
    topic_permissions: Vec<TopicPermissionSpec>,
    global_parameters: Vec<Parameter>,
    parameters: Vec<Parameter>,
    policies: Vec<PolicySpec>,
    exchanges: Vec<ExchangeSpec>,
    queues: Vec<QueueSpec>,
    bindings: Vec<BindingSpec>,
    #[serde(flatten)]
    others: BTreeMap<String, Json>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameter {
    vhost: String,
    component: String,
    name: String,
    value: Json,
}

struct Plan<'a> {
    trial: Topology,
    /// The vhost that takes everything.
    into: Option<&'a str>,
    changes: Vec<Change>,
    /// Limits are set last: a vhost may have more queues than it now allows.
    limits: Vec<VhostDefinition>,
    /// By vhost and name, the exchanges of types that leveret lacks.
    absent: HashSet<(Name, Name)>,
    skipped: Vec<String>,
}

impl Definitions {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        json::parse(bytes)
    }

    /// As in RabbitMQ, a new broker that is given users has no guest beside them.
    pub async fn import_at_start(self, admin: &Admin) -> Result<()> {
        let is_untouched = |user: &Arc<User>| user.password.hash == Password::public(User::GUEST).hash;
        let is_new = admin.topology().users().all(|user| *user.name == *User::GUEST && is_untouched(user));
        let replaces_guest = !self.users.is_empty() && self.users.iter().all(|user| user.name != User::GUEST);
        self.import(admin, None).await?;
        if is_new && replaces_guest && admin.topology().user(User::GUEST).is_some() {
            admin.office.change(Change::DeleteUser(User::GUEST.into())).await?;
        }
        Ok(())
    }

    /// Returns what was left out, and why.
    pub async fn import(mut self, admin: &Admin, into: Option<&str>) -> Result<Vec<String>> {
        let mut skipped = self.take_unsupported(into.is_some());
        let mut users = Vec::new();
        for (index, user) in std::mem::take(&mut self.users).into_iter().enumerate() {
            if !user.limits.0.as_table().is_empty() {
                skipped.push(format!("the limits of user '{}': leveret has limits for vhosts only", user.name));
            }
            users.push(user.change().await.map_err(|error| at("users", index, error))?);
        }
        let (trial, (changes, limits, absent)) = (admin.topology().duplicate(), Default::default());
        let mut plan = Plan { trial, into, changes, limits, absent, skipped };
        plan.add_all(self, users)?;
        let Plan { trial, changes, skipped, .. } = plan;
        drop(trial);
        let count = changes.len();
        admin.office.change_all(changes).await.map_err(|error| {
            Error::bad_request(format_args!("the file is valid, but not all of it was imported: {error}"))
        })?;
        skipped.iter().for_each(|what| tracing::warn!(what, "skipped a definition"));
        tracing::info!(changes = count, "imported definitions");
        Ok(skipped)
    }

    fn take_unsupported(&mut self, for_one_vhost: bool) -> Vec<String> {
        let is_empty = |value: &Json| value.as_array().is_some_and(Vec::is_empty);
        let globals =
            self.global_parameters.iter().filter(|it| it.name != "internal_cluster_id" && !is_empty(&it.value));
        let mut skipped = Vec::from_iter(globals.map(|it| format!("global parameter '{}': leveret has none", it.name)));
        // A single vhost's `limits` are among its parameters too.
        let lists =
            self.others.iter().filter(|(name, value)| value.is_array() && !is_empty(value) && *name != "limits");
        skipped.extend(lists.map(|(name, _)| format!("section '{name}': it is unknown")));
        if for_one_vhost {
            let counts = [
                ("vhosts", self.vhosts.drain(..).count()),
                ("users", self.users.drain(..).count()),
                ("permissions", self.permissions.drain(..).count()),
                ("topic_permissions", self.topic_permissions.drain(..).count()),
            ];
            let present = counts.into_iter().filter(|(_, count)| *count > 0);
            skipped.extend(present.map(|(name, _)| format!("section '{name}': it is no part of a single vhost")));
        }
        skipped
    }
}

fn at(section: &str, index: usize, error: Error) -> Error {
    Error::bad_request(format_args!("{section}[{index}]: {error}"))
}

impl Plan<'_> {
    fn add_all(&mut self, file: Definitions, users: Vec<Change>) -> Result<()> {
        self.section("vhosts", file.vhosts, Self::vhost)?;
        self.section("users", users, Self::add)?;
        self.section("permissions", file.permissions, |plan, spec| plan.add(spec.change()))?;
        self.section("topic_permissions", file.topic_permissions, |plan, spec| plan.add(spec.change()))?;
        self.section("parameters", file.parameters, Self::parameter)?;
        self.section("policies", file.policies, |plan, spec| plan.policy(spec, false))?;
        self.section("exchanges", file.exchanges, Self::exchange)?;
        self.section("queues", file.queues, Self::queue)?;
        self.section("bindings", file.bindings, Self::binding)?;
        self.changes.extend(self.limits.drain(..).map(Change::PutVhost));
        Ok(())
    }

    fn section<T>(&mut self, name: &str, things: Vec<T>, add: fn(&mut Self, T) -> Result<()>) -> Result<()> {
        things.into_iter().enumerate().try_for_each(|(index, it)| add(self, it).map_err(|error| at(name, index, error)))
    }

    fn add(&mut self, change: Change) -> Result<()> {
        let mut edits = Vec::new();
        self.trial.execute(change.clone(), &mut edits)?;
        self.changes.extend((!edits.is_empty()).then_some(change));
        Ok(())
    }

    fn skip(&mut self, what: impl Display, why: impl Display) -> Result<()> {
        self.skipped.push(format!("{what}: {why}"));
        Ok(())
    }

    /// Settles which vhost a thing is for.
    fn place(&self, vhost: &mut String) -> Result<()> {
        match self.into {
            Some(into) => *vhost = into.into(),
            None if vhost.is_empty() => {
                return Err(Error::bad_request("it names no vhost. A single vhost's file is imported into a vhost"));
            }
            None => {}
        }
        Ok(())
    }

    fn vhost(&mut self, spec: VhostSpec) -> Result<()> {
        if spec.is_protected() {
            self.skip(format_args!("the protection of vhost '{}' from deletion", spec.name), "leveret has none")?;
        }
        self.add(spec.change(&self.trial)?)
    }

    fn parameter(&mut self, Parameter { mut vhost, component, name, value }: Parameter) -> Result<()> {
        self.place(&mut vhost)?;
        match &*component {
            "operator_policy" => {
                let mut spec: PolicySpec = serde_path_to_error::deserialize(value).map_err(Error::bad_request)?;
                (spec.vhost, spec.name) = (vhost, name);
                self.policy(spec, true)
            }
            "vhost-limits" => {
                let mut limited = VhostDefinition::clone(&self.trial.vhost(&vhost)?.definition);
                for (name, limit) in json::Arguments::try_from(value).map_err(Error::bad_request)?.0.as_table().iter() {
                    let Integer(limit) = json::of_value(limit).try_into().map_err(Error::bad_request)?;
                    set_limit(&mut limited, &String::from_utf8_lossy(name), Some(limit))?;
                }
                self.limits.push(limited.clone());
                self.add(Change::PutVhost(VhostDefinition { max_queues: None, ..limited }))
            }
            _ => self.skip(format_args!("{component} '{name}' in vhost '{vhost}'"), "leveret lacks the plugin"),
        }
    }

    fn policy(&mut self, mut spec: PolicySpec, operator: bool) -> Result<()> {
        self.place(&mut spec.vhost)?;
        let policy = spec.policy(operator)?;
        for key in policy.inert_keys() {
            self.skip(format_args!("key '{key}' of {policy}"), "it is kept, and has no effect")?;
        }
        self.add(Change::PutPolicy(policy))
    }

    fn exchange(&mut self, mut spec: ExchangeSpec) -> Result<()> {
        self.place(&mut spec.vhost)?;
        let exchange = spec.definition()?;
        if self.trial.vhost(&exchange.vhost)?.exchange(&exchange.name).is_some() {
            return self.redeclare(Change::DeclareExchange(exchange));
        }
        if is_from_plugin(&exchange) {
            self.absent.insert((exchange.vhost.clone(), exchange.name.clone()));
            return self.skip(format_args!("{exchange} of type '{}'", exchange.type_name), "leveret lacks the plugin");
        }
        self.add(Change::DeclareExchange(exchange))
    }

    fn queue(&mut self, mut spec: QueueSpec) -> Result<()> {
        self.place(&mut spec.vhost)?;
        let queue = spec.definition()?;
        match self.trial.vhost(&queue.vhost)?.queue(&queue.name) {
            Some(_) => self.redeclare(Change::DeclareQueue(queue)),
            None => self.add(Change::DeclareQueue(queue)),
        }
    }

    /// What exists stays as it is, so that a file which is imported at each start never keeps the broker down.
    fn redeclare(&mut self, change: Change) -> Result<()> {
        self.add(change).or_else(|difference| self.skip(difference, "it stays as it is"))
    }

    fn binding(&mut self, mut spec: BindingSpec) -> Result<()> {
        self.place(&mut spec.vhost)?;
        let binding = spec.binding()?;
        let Binding { vhost, source, target, key, .. } = &*binding;
        // RabbitMQ's log and event exchanges are in no export, but their bindings are.
        let is_absent = |name: &Name| {
            self.absent.contains(&(vhost.clone(), name.clone()))
                || (name.starts_with("amq.rabbitmq.")
                    && self.trial.vhost(vhost).is_ok_and(|it| it.exchange(name).is_none()))
        };
        let (Target::Queue(destination) | Target::Exchange(destination)) = target;
        if is_absent(source) || matches!(target, Target::Exchange(name) if is_absent(name)) {
            let what = format_args!("binding '{key}' from '{source}' to '{destination}' in vhost '{vhost}'");
            return self.skip(what, "leveret lacks the exchange");
        }
        match source.is_empty() && key == destination {
            true => Ok(()),
            false => self.add(Change::Bind { binding, by: None }),
        }
    }
}

/// A type that is unknown and has no `x-` is a mistake.
fn is_from_plugin(exchange: &ExchangeDefinition) -> bool {
    let inner = exchange.arguments.as_table().get("x-delayed-type").and_then(|value| value.as_str());
    let type_name = inner.filter(|_| exchange.delays()).unwrap_or(&exchange.type_name);
    let plain = ExchangeDefinition::new(exchange.vhost.clone(), &exchange.name, type_name);
    exchange.name.starts_with("amq.rabbitmq.")
        || (type_name.starts_with("x-") && !plain.delays() && plain.kind().is_err())
}
