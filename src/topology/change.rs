//! What can be asked of the topology, and the steps that answer it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Binding, ConnectionId, ExchangeDefinition, Name, Password, Permission, Policy, QueueDefinition, TopicPermission,
    User, VhostDefinition,
};

/// A request, which may be refused.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Change {
    DeclareExchange(ExchangeDefinition),
    DeleteExchange {
        vhost: Name,
        name: Name,
        if_unused: bool,
    },
    DeclareQueue(QueueDefinition),
    /// Sent by a queue that has ended: only the queue knows whether it is empty or unused.
    ForgetQueue(Arc<QueueDefinition>),
    Bind {
        binding: Arc<Binding>,
        by: Option<ConnectionId>,
    },
    Unbind {
        binding: Arc<Binding>,
        by: Option<ConnectionId>,
    },
    PutVhost(VhostDefinition),
    DeleteVhost(Name),
    /// Without a password, an existing user keeps theirs.
    PutUser {
        name: Name,
        password: Option<Password>,
        tags: Vec<Name>,
    },
    DeleteUser(Name),
    SetPermission {
        user: Name,
        vhost: Name,
        permission: Option<Permission>,
    },
    /// Without an exchange, clears all of the user's topic permissions in the vhost.
    SetTopicPermission {
        user: Name,
        vhost: Name,
        exchange: Option<Name>,
        permission: Option<TopicPermission>,
    },
    PutPolicy(Arc<Policy>),
    DeletePolicy {
        vhost: Name,
        name: Name,
        operator: bool,
    },
    /// Brings the exchanges and queues after `after` in line with the vhost's policies.
    ApplyPolicies {
        vhost: Name,
        after: Option<super::Target>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Outcome {
    /// `durable` says that the answer must wait for the disk.
    Done {
        durable: bool,
    },
    Declared(Arc<QueueDefinition>),
    /// A large job has done one bounded step. This is the rest.
    Continue(Box<Change>),
}

/// One step that is known to be valid.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Edit {
    PutUser(Arc<User>),
    DropUser(Name),
    PutVhost(Arc<VhostDefinition>),
    DropVhost(Name),
    PutPolicy(Arc<Policy>),
    DropPolicy(Arc<Policy>),
    PutExchange(Arc<ExchangeDefinition>),
    DropExchange(Arc<ExchangeDefinition>),
    AddQueue(Arc<QueueDefinition>),
    UpdateQueue(Arc<QueueDefinition>),
    DropQueue(Arc<QueueDefinition>),
    Bind { binding: Arc<Binding>, durable: bool },
    Unbind { binding: Arc<Binding>, durable: bool },
}

impl Edit {
    /// The queue or the gate that it is about.
    pub fn queue(&self) -> Option<Arc<QueueDefinition>> {
        match self {
            Self::AddQueue(queue) | Self::UpdateQueue(queue) | Self::DropQueue(queue) => Some(queue.clone()),
            Self::PutExchange(exchange) | Self::DropExchange(exchange) => exchange.gate_queue().map(Arc::new),
            _ => None,
        }
    }

    /// Whether it changes something that survives a restart.
    pub fn is_durable(&self) -> bool {
        match self {
            Self::PutExchange(exchange) | Self::DropExchange(exchange) => exchange.durable,
            Self::AddQueue(queue) | Self::UpdateQueue(queue) | Self::DropQueue(queue) => queue.survives_restart(),
            Self::Bind { durable, .. } | Self::Unbind { durable, .. } => *durable,
            Self::PutUser(_)
            | Self::DropUser(_)
            | Self::PutVhost(_)
            | Self::DropVhost(_)
            | Self::PutPolicy(_)
            | Self::DropPolicy(_) => true,
        }
    }
}
