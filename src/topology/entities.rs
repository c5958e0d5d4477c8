//! Exchanges, queues and bindings, as they were declared.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Effective, Name, Settings};
use crate::protocol::{Exception, ReplyCode, TableBuf};
use crate::routing::{Kind, QueueId, ShardId};

/// The serial number keeps late mail away from a newer connection in the same slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConnectionId {
    pub shard: ShardId,
    pub slot: u32,
    pub serial: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ExchangeDefinition {
    pub vhost: Name,
    pub name: Name,
    /// The type as declared. [`ExchangeDefinition::kind`] says how it routes.
    pub type_name: Name,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
    pub policy: Option<Arc<Effective>>,
    /// The hidden queue in which delayed or deduplicated messages wait for their routing.
    pub gate: Option<QueueId>,
}

impl ExchangeDefinition {
    const DELAYED: &str = "x-delayed-message";

    /// A durable exchange without arguments.
    pub fn new(vhost: Name, name: &str, type_name: &str) -> Self {
        let (name, type_name, arguments) = (name.into(), type_name.into(), TableBuf::new());
        Self {
            vhost,
            name,
            type_name,
            durable: true,
            auto_delete: false,
            internal: false,
            arguments,
            policy: None,
            gate: None,
        }
    }

    pub fn delays(&self) -> bool {
        *self.type_name == *Self::DELAYED
    }

    pub fn kind(&self) -> Result<Kind, Exception> {
        let arguments = self.arguments.as_table();
        if !self.delays() {
            return Kind::parse(&self.type_name, arguments);
        }
        let inner = arguments.get("x-delayed-type").and_then(|value| value.as_str());
        Kind::parse(inner.unwrap_or_default(), arguments).map_err(|error| {
            let reason = error.reason();
            ReplyCode::PreconditionFailed
                .because(format_args!("invalid arg 'x-delayed-type' for {self}: expected an exchange type: {reason}"))
        })
    }

    pub fn settings(&self) -> Settings {
        Settings::resolve(QueueType::Gate, self.arguments.as_table(), self.policy.as_deref())
    }

    /// The definition of the gate, which shares the exchange's name and arguments.
    pub fn gate_queue(&self) -> Option<QueueDefinition> {
        let id = self.gate?;
        Some(QueueDefinition {
            vhost: self.vhost.clone(),
            name: self.name.clone(),
            id,
            queue_type: QueueType::Gate,
            // In a cluster, even a transient exchange outlives any one node.
            durable: self.durable || id.shard.is_group(),
            auto_delete: false,
            owner: None,
            arguments: self.arguments.clone(),
            policy: self.policy.clone(),
        })
    }
}

impl fmt::Display for ExchangeDefinition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "exchange '{}' in vhost '{}'", self.name, self.vhost)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
    Stream,
    /// Stands before an exchange. Clients cannot name it.
    Gate,
}

impl QueueType {
    pub fn parse(name: &str) -> Option<Self> {
        [Self::Classic, Self::Quorum, Self::Stream].into_iter().find(|queue_type| queue_type.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
            Self::Gate => "gate",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct QueueDefinition {
    pub vhost: Name,
    pub name: Name,
    pub id: QueueId,
    pub queue_type: QueueType,
    pub durable: bool,
    pub auto_delete: bool,
    /// The connection to which an exclusive queue belongs.
    pub owner: Option<ConnectionId>,
    pub arguments: TableBuf,
    pub policy: Option<Arc<Effective>>,
}

impl QueueDefinition {
    /// A transient queue without arguments. Declaring it fills in its id, type and policy.
    pub fn new(vhost: Name, name: &str) -> Self {
        Self {
            vhost,
            name: name.into(),
            id: QueueId { shard: ShardId(0), uid: 0 },
            queue_type: QueueType::Classic,
            durable: false,
            auto_delete: false,
            owner: None,
            arguments: TableBuf::new(),
            policy: None,
        }
    }

    /// An exclusive queue ends with its connection, whatever it was declared as.
    pub fn survives_restart(&self) -> bool {
        self.durable && self.owner.is_none()
    }

    pub fn settings(&self) -> Settings {
        Settings::resolve(self.queue_type, self.arguments.as_table(), self.policy.as_deref())
    }

    /// Refuses a connection that does not own this queue, if one does. `None` is an operator, who may.
    pub fn admit(&self, connection: Option<ConnectionId>) -> Result<(), Exception> {
        match (self.owner, connection) {
            (Some(owner), Some(other)) if owner != other => Err(self.locked()),
            _ => Ok(()),
        }
    }

    /// How the default exchange is shown to reach it.
    pub fn default_binding(&self) -> Arc<Binding> {
        let (target, (source, arguments)) = (Target::Queue(self.name.clone()), Default::default());
        Arc::new(Binding { source, target, key: self.name.clone(), arguments, vhost: self.vhost.clone() })
    }

    pub fn refuse_stream(&self, what: &str) -> Result<(), Exception> {
        match self.queue_type {
            QueueType::Stream => {
                Err(ReplyCode::NotImplemented.because(format_args!("{what} not supported by stream {self}")))
            }
            _ => Ok(()),
        }
    }

    pub fn locked(&self) -> Exception {
        ReplyCode::ResourceLocked.because(format_args!(
            "cannot obtain exclusive access to locked {self}: another connection declared it, or the exclusive flag differs"
        ))
    }

    pub fn not_found(&self) -> Exception {
        ReplyCode::NotFound.because(format_args!("no {self}"))
    }
}

impl fmt::Display for QueueDefinition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "queue '{}' in vhost '{}'", self.name, self.vhost)
    }
}

/// All of a binding is its identity.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Binding {
    pub source: Name,
    pub target: Target,
    pub key: Name,
    /// Ordered by name.
    pub arguments: TableBuf,
    pub vhost: Name,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Target {
    Queue(Name),
    Exchange(Name),
}
