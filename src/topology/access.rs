//! Users, and what each may do in a virtual host.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Change, Name, Password, Pattern, QueueDefinition, Target, Vhost};
use crate::protocol::{Exception, ReplyCode, Value};
use crate::routing::Kind;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct User {
    pub name: Name,
    pub password: Password,
    pub tags: Vec<Name>,
    /// By vhost.
    pub permissions: BTreeMap<Name, Permission>,
    /// By vhost, then by exchange.
    pub topic_permissions: BTreeMap<Name, BTreeMap<Name, TopicPermission>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Permission {
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

impl Permission {
    pub fn full() -> Self {
        Self { configure: Pattern::everything(), write: Pattern::everything(), read: Pattern::everything() }
    }
}

/// Which keys a user may publish to a topic exchange, and bind from it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TopicPermission {
    pub write: Pattern,
    pub read: Pattern,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Configure,
    Write,
    Read,
}

impl Access {
    fn name(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

impl User {
    /// Everybody knows this user's password, so it logs in from loopback only.
    pub const GUEST: &str = "guest";

    /// A user who can neither log in nor do anything.
    pub fn new(name: Name) -> Self {
        Self {
            name,
            password: Password::none(),
            tags: Vec::new(),
            permissions: BTreeMap::new(),
            topic_permissions: BTreeMap::new(),
        }
    }

    pub fn may_come_from(&self, address: IpAddr) -> bool {
        *self.name != *Self::GUEST || address.to_canonical().is_loopback()
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| **own == *tag)
    }

    pub(super) fn has_rules_for(&self, vhost: &str) -> bool {
        self.permissions.contains_key(vhost) || self.topic_permissions.contains_key(vhost)
    }

    /// `what` is `queue` or `exchange`. The default exchange goes by the name `amq.default`.
    pub fn check(&self, access: Access, vhost: &str, what: &str, name: &str) -> Result<(), Exception> {
        let name = if name.is_empty() { "amq.default" } else { name };
        let pattern = self.permissions.get(vhost).map(|permission| match access {
            Access::Configure => &permission.configure,
            Access::Write => &permission.write,
            Access::Read => &permission.read,
        });
        if pattern.is_some_and(|pattern| pattern.allows(name)) {
            return Ok(());
        }
        let (access, user) = (access.name(), &self.name);
        Err(ReplyCode::AccessRefused
            .because(format_args!("{access} access to {what} '{name}' in vhost '{vhost}' refused for user '{user}'")))
    }

    /// The pattern that keys must match, with `{username}` and `{vhost}` filled in. `None` allows every key.
    pub fn topic_pattern(&self, access: Access, vhost: &str, exchange: &str) -> Result<Option<Pattern>, Exception> {
        let Some(permission) = self.topic_permissions.get(vhost).and_then(|rules| rules.get(exchange)) else {
            return Ok(None);
        };
        let pattern = if access == Access::Read { &permission.read } else { &permission.write };
        let expanded = (pattern.as_str())
            .replace("{username}", &fancy_regex::escape(&self.name))
            .replace("{vhost}", &fancy_regex::escape(vhost));
        Ok(Some(if expanded == pattern.as_str() { pattern.clone() } else { Pattern::new(&expanded)? }))
    }

    /// Topic permissions apply to topic exchanges alone.
    pub fn check_topic(&self, access: Access, vhost: &Vhost, exchange: &str, key: &str) -> Result<(), Exception> {
        let is_topic = vhost.exchange(exchange).is_some_and(|exchange| exchange.kind() == Ok(Kind::Topic));
        if !is_topic || self.topic_pattern(access, vhost.name(), exchange)?.is_none_or(|pattern| pattern.allows(key)) {
            return Ok(());
        }
        let (access, user, vhost) = (access.name(), &self.name, vhost.name());
        Err(ReplyCode::AccessRefused.because(format_args!(
            "{access} access to topic '{key}' in exchange '{exchange}' in vhost '{vhost}' refused for user '{user}'"
        )))
    }

    /// A queue that dead-letters is read, and writes to that exchange, in its declarer's name.
    pub fn check_declaration(&self, queue: &QueueDefinition) -> Result<(), Exception> {
        self.check(Access::Configure, &queue.vhost, "queue", &queue.name)?;
        self.check_forwarding(
            &queue.vhost,
            "queue",
            &queue.name,
            queue.arguments.as_table().get("x-dead-letter-exchange"),
        )
    }

    fn check_forwarding(&self, vhost: &str, what: &str, name: &str, to: Option<Value>) -> Result<(), Exception> {
        let Some(exchange) = to.and_then(Value::as_str) else { return Ok(()) };
        self.check(Access::Read, vhost, what, name)?;
        self.check(Access::Write, vhost, "exchange", exchange)
    }

    /// Checks a change to a vhost's exchanges, queues or bindings. Other changes are a matter of tags.
    pub fn check_change(&self, change: &Change, vhost: &Vhost) -> Result<(), Exception> {
        match change {
            Change::DeclareExchange(exchange) => {
                self.check(Access::Configure, vhost.name(), "exchange", &exchange.name)?;
                let alternate = exchange.arguments.as_table().get("alternate-exchange");
                self.check_forwarding(vhost.name(), "exchange", &exchange.name, alternate)
            }
            Change::DeleteExchange { name, .. } => self.check(Access::Configure, vhost.name(), "exchange", name),
            Change::DeclareQueue(queue) => self.check_declaration(queue),
            Change::Bind { binding, .. } | Change::Unbind { binding, .. } => {
                match &binding.target {
                    Target::Queue(name) => self.check(Access::Write, vhost.name(), "queue", name)?,
                    Target::Exchange(name) => self.check(Access::Write, vhost.name(), "exchange", name)?,
                }
                self.check(Access::Read, vhost.name(), "exchange", &binding.source)?;
                self.check_topic(Access::Read, vhost, &binding.source, &binding.key)
            }
            _ => Ok(()),
        }
    }
}
