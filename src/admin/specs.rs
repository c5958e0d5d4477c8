//! Things as they are written in a request's body or a definitions file. A request takes their names from its path.

use std::sync::Arc;

use serde::Deserialize;

use super::error::{Error, Result};
use super::json::{Arguments, Flag, Integer, Tags};
use crate::topology::{
    Algorithm, ApplyTo, Binding, Change, ExchangeDefinition, Name, Password, Pattern, Permission, Policy,
    QueueDefinition, QueueType, Target, TopicPermission, Topology, VhostDefinition,
};

/// Refuses what AMQP could not name.
fn checked(what: &str, name: &str) -> Result<Name> {
    match name.len() {
        1..=255 if !name.contains(['\r', '\n']) => Ok(name.into()),
        _ => Err(Error::bad_request(format_args!("the name of {what} has 1 to 255 bytes, and no line break"))),
    }
}

/// The default exchange goes by the name `amq.default`.
pub fn exchange_name(name: &str) -> &str {
    if name == "amq.default" { "" } else { name }
}

pub fn short_string<'a>(field: &str, text: &'a str) -> Result<&'a str> {
    (text.len() <= 255).then_some(text).ok_or_else(|| Error::bad_request(format_args!("{field} exceeds 255 bytes")))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct VhostSpec {
    pub name: String,
    description: Option<String>,
    tags: Option<Tags>,
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<String>,
    protected_from_deletion: Flag,
    /// Exports have the same fields once more in here, and some only in here.
    metadata: Option<Box<Self>>,
}

impl VhostSpec {
    pub fn is_protected(&self) -> bool {
        self.protected_from_deletion.0 || self.metadata.as_ref().is_some_and(|inner| inner.is_protected())
    }

    /// An existing vhost keeps its limits, and its default queue type unless another is given.
    pub fn change(self, topology: &Topology) -> Result<Change> {
        let current = topology.vhost(&self.name).map(|vhost| VhostDefinition::clone(&vhost.definition));
        let (current, inner) = (current.unwrap_or_default(), self.metadata.unwrap_or_default());
        let default_queue_type = match self.default_queue_type.or(inner.default_queue_type).as_deref() {
            None | Some("undefined") => current.default_queue_type,
            Some(name) => QueueType::parse(name).ok_or_else(|| {
                Error::bad_request(format_args!("default_queue_type is classic, quorum or stream, not '{name}'"))
            })?,
        };
        Ok(Change::PutVhost(VhostDefinition {
            name: checked("a vhost", &self.name)?,
            description: self.description.or(inner.description).unwrap_or_default(),
            tags: self.tags.or(inner.tags).unwrap_or_default().0,
            default_queue_type,
            ..current
        }))
    }
}

/// A negative value, or none, lifts the limit.
pub fn set_limit(vhost: &mut VhostDefinition, name: &str, value: Option<i64>) -> Result<()> {
    let limit = match name {
        "max-connections" => &mut vhost.max_connections,
        "max-queues" => &mut vhost.max_queues,
        _ => return Err(Error::bad_request(format_args!("a limit is max-connections or max-queues, not '{name}'"))),
    };
    *limit = value.and_then(|value| value.try_into().ok());
    Ok(())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct UserSpec {
    pub name: String,
    pub tags: Option<Tags>,
    pub limits: Arguments,
    password: Option<Secret>,
    password_hash: Option<Secret>,
    hashing_algorithm: Option<Algorithm>,
}

/// A string that no error quotes.
#[derive(Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Secret(pub String);

impl TryFrom<serde_json::Value> for Secret {
    type Error = &'static str;

    fn try_from(json: serde_json::Value) -> std::result::Result<Self, Self::Error> {
        json.as_str().map(|text| Self(text.into())).ok_or("expected a string")
    }
}

impl UserSpec {
    pub async fn change(self) -> Result<Change> {
        let name = checked("a user", &self.name)?;
        let password = match (self.password.map(|password| password.0), self.password_hash) {
            (None, None) => None,
            (Some(_), Some(_)) => return Err(Error::bad_request("give password or password_hash, not both")),
            (Some(password), None) if password.is_empty() => Some(Password::none()),
            (Some(password), None) => {
                Some(tokio::task::spawn_blocking(move || Password::new(&password)).await.map_err(Error::unavailable)?)
            }
            (None, Some(Secret(hash))) => Some(
                Password::import(self.hashing_algorithm.unwrap_or(Algorithm::Sha256), &hash)
                    .map_err(|expected| Error::bad_request(format_args!("password_hash is not {expected}")))?,
            ),
        };
        Ok(Change::PutUser { name, password, tags: self.tags.unwrap_or_default().0 })
    }
}

#[derive(Deserialize)]
pub struct PermissionSpec {
    #[serde(default)]
    pub user: String,
    #[serde(default)]
    pub vhost: String,
    configure: Pattern,
    write: Pattern,
    read: Pattern,
}

impl PermissionSpec {
    pub fn change(self) -> Change {
        let Self { user, vhost, configure, write, read } = self;
        let permission = Some(Permission { configure, write, read });
        Change::SetPermission { user: user.into(), vhost: vhost.into(), permission }
    }
}

#[derive(Deserialize)]
pub struct TopicPermissionSpec {
    #[serde(default)]
    pub user: String,
    #[serde(default)]
    pub vhost: String,
    exchange: Name,
    write: Pattern,
    read: Pattern,
}

impl TopicPermissionSpec {
    pub fn change(self) -> Change {
        let Self { user, vhost, exchange, write, read } = self;
        let (exchange, permission) = (Some(exchange), Some(TopicPermission { write, read }));
        Change::SetTopicPermission { user: user.into(), vhost: vhost.into(), exchange, permission }
    }
}

#[derive(Deserialize)]
pub struct PolicySpec {
    #[serde(default)]
    pub vhost: String,
    #[serde(default)]
    pub name: String,
    pattern: Pattern,
    #[serde(rename = "apply-to")]
    apply_to: Option<ApplyTo>,
    priority: Option<Integer>,
    definition: Arguments,
}

impl PolicySpec {
    pub fn policy(self, operator: bool) -> Result<Arc<Policy>> {
        Ok(Arc::new(Policy {
            vhost: self.vhost.into(),
            name: checked("a policy", &self.name)?,
            operator,
            pattern: self.pattern,
            apply_to: self.apply_to.unwrap_or_default(),
            priority: self.priority.unwrap_or_default().0,
            definition: self.definition.0,
        }))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ExchangeSpec {
    pub vhost: String,
    pub name: String,
    #[serde(rename = "type")]
    type_name: Option<String>,
    durable: Flag,
    auto_delete: Flag,
    internal: Flag,
    arguments: Arguments,
}

impl ExchangeSpec {
    pub fn definition(self) -> Result<ExchangeDefinition> {
        let (name, type_name) = (checked("an exchange", &self.name)?, self.type_name.as_deref().unwrap_or("direct"));
        Ok(ExchangeDefinition {
            durable: self.durable.0,
            auto_delete: self.auto_delete.0,
            internal: self.internal.0,
            arguments: self.arguments.0,
            ..ExchangeDefinition::new(self.vhost.into(), exchange_name(&name), type_name)
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct QueueSpec {
    pub vhost: String,
    pub name: String,
    /// Some exports have it here, and not among the arguments.
    #[serde(rename = "type")]
    type_name: Option<String>,
    durable: Flag,
    auto_delete: Flag,
    arguments: Arguments,
}

impl QueueSpec {
    pub fn definition(self) -> Result<QueueDefinition> {
        const TYPE: &str = "x-queue-type";
        // RabbitMQ 3.13 exports this for a vhost without a default type.
        let undefined = (TYPE.as_bytes(), "undefined".into());
        let given = self.arguments.0.as_table().iter().filter(|&argument| argument != undefined);
        let mut queue = QueueDefinition {
            durable: self.durable.0,
            auto_delete: self.auto_delete.0,
            arguments: given.collect(),
            ..QueueDefinition::new(self.vhost.into(), &checked("a queue", &self.name)?)
        };
        if let Some(name) = self.type_name.filter(|name| QueueType::parse(name).is_some())
            && queue.arguments.as_table().get(TYPE).is_none()
        {
            queue.arguments.push(TYPE, &*name);
        }
        Ok(queue)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct BindingSpec {
    pub vhost: String,
    pub source: String,
    pub destination: String,
    pub destination_type: String,
    routing_key: Option<String>,
    arguments: Arguments,
}

impl BindingSpec {
    pub fn binding(self) -> Result<Arc<Binding>> {
        Ok(Arc::new(Binding {
            source: exchange_name(&self.source).into(),
            target: target(&self.destination_type, &self.destination)?,
            key: short_string("routing_key", self.routing_key.as_deref().unwrap_or_default())?.into(),
            arguments: self.arguments.0,
            vhost: self.vhost.into(),
        }))
    }
}

pub fn target(kind: &str, name: &str) -> Result<Target> {
    match kind {
        "q" | "queue" => Ok(Target::Queue(name.into())),
        "e" | "exchange" => Ok(Target::Exchange(exchange_name(name).into())),
        _ => Err(Error::bad_request(format_args!("destination_type is queue or exchange, not '{kind}'"))),
    }
}
