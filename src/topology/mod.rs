//! What exists: virtual hosts with their exchanges, queues, bindings and policies, and users.
//!
//! Every shard has a copy. One of them runs each [`Change`] through [`Topology::execute`], which checks it and
//! breaks it into [`Edit`]s. The other shards, and the disk, only [`Topology::apply`] those.

mod access;
mod arguments;
mod change;
mod entities;
mod explain;
mod image;
mod password;
mod pattern;
mod placement;
mod policy;
mod rules;
mod settings;
mod vhost;

use std::collections::BTreeSet;
use std::sync::Arc;

use ahash::HashMap;

pub use access::{Access, Permission, TopicPermission, User};
pub use arguments::{check_consumer_arguments, parse_interval};
pub use change::{Change, Edit, Outcome};
pub use entities::{Binding, ConnectionId, ExchangeDefinition, QueueDefinition, QueueType, Target};
pub use explain::{Explanation, Step};
pub use password::{Algorithm, Password};
pub use pattern::Pattern;
pub use placement::{GROUPS, Placement};
pub use policy::{ApplyTo, Effective, Policy};
pub use rules::{refuse_default_exchange, refuse_reserved};
pub use settings::{DeadLettering, Deduplication, MAX_MILLIS, Overflow, Retry, Settings};
pub use vhost::{Vhost, VhostDefinition};

use crate::protocol::{Exception, ReplyCode};
use crate::routing::QueueId;

/// The name of a thing, shared by all copies of the topology.
pub type Name = Arc<str>;

pub struct Topology {
    vhosts: HashMap<Name, Vhost>,
    users: HashMap<Name, Arc<User>>,
    /// The exclusive queues of each connection that has any.
    owned: HashMap<ConnectionId, BTreeSet<QueueId>>,
    /// For the queues that the next change creates.
    pub placement: Placement,
    /// The last uid that was given.
    pub last_uid: u64,
}

impl Topology {
    /// `run` counts the broker's starts. It is the upper part of each uid, so that none is ever given twice.
    pub fn new(shards: u16, run: u64) -> Self {
        Self {
            vhosts: HashMap::default(),
            users: HashMap::default(),
            owned: HashMap::default(),
            placement: Placement::Alone { shards },
            last_uid: run << 40,
        }
    }

    /// A copy to try changes on.
    pub fn duplicate(&self) -> Self {
        // No broker starts this often, so its new queues get uids that are not in use.
        let mut copy = Self { placement: self.placement, ..Self::new(1, 1 << 22) };
        self.image().iter().for_each(|edit| copy.apply(edit));
        copy
    }

    #[inline]
    pub fn vhost(&self, name: &str) -> Result<&Vhost, Exception> {
        self.vhosts.get(name).ok_or_else(|| ReplyCode::NotAllowed.because(format_args!("vhost {name} not found")))
    }

    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.vhosts.values()
    }

    pub fn user(&self, name: &str) -> Option<&Arc<User>> {
        self.users.get(name)
    }

    pub fn users(&self) -> impl Iterator<Item = &Arc<User>> {
        self.users.values()
    }

    pub fn users_by_name(&self) -> Vec<&Arc<User>> {
        let mut users = Vec::from_iter(self.users());
        users.sort_unstable_by_key(|user| &user.name);
        users
    }

    pub fn queues_owned_by(&self, connection: ConnectionId) -> impl Iterator<Item = QueueId> {
        self.owned.get(&connection).into_iter().flatten().copied()
    }

    pub fn apply(&mut self, edit: &Edit) {
        match edit {
            Edit::PutUser(user) => drop(self.users.insert(user.name.clone(), user.clone())),
            Edit::DropUser(name) => drop(self.users.remove(name)),
            Edit::PutVhost(definition) => {
                let vhost =
                    self.vhosts.entry(definition.name.clone()).or_insert_with(|| Vhost::new(definition.clone()));
                vhost.definition = definition.clone();
            }
            Edit::DropVhost(name) => drop(self.vhosts.remove(name)),
            Edit::PutPolicy(policy) => self.vhost_mut(&policy.vhost).put_policy(policy),
            Edit::DropPolicy(policy) => self.vhost_mut(&policy.vhost).drop_policy(policy),
            Edit::PutExchange(exchange) => self.vhost_mut(&exchange.vhost).put_exchange(exchange),
            Edit::DropExchange(exchange) => self.vhost_mut(&exchange.vhost).drop_exchange(&exchange.name),
            Edit::AddQueue(queue) | Edit::UpdateQueue(queue) => {
                self.vhost_mut(&queue.vhost).put_queue(queue);
                if let Some(owner) = queue.owner {
                    self.owned.entry(owner).or_default().insert(queue.id);
                }
            }
            Edit::DropQueue(queue) => {
                self.vhost_mut(&queue.vhost).drop_queue(&queue.name);
                if let Some(owner) = queue.owner
                    && let Some(queues) = self.owned.get_mut(&owner)
                    && queues.remove(&queue.id)
                    && queues.is_empty()
                {
                    self.owned.remove(&owner);
                }
            }
            Edit::Bind { binding, .. } => self.vhost_mut(&binding.vhost).bind(binding),
            Edit::Unbind { binding, .. } => self.vhost_mut(&binding.vhost).unbind(binding),
        }
    }

    fn vhost_mut(&mut self, name: &str) -> &mut Vhost {
        self.vhosts.get_mut(name).expect("edits name only vhosts that exist")
    }
}

/// What a new broker has: the vhost `/`, and an administrator who may do anything there.
pub fn first_edits((user, password): (&str, Password)) -> Vec<Edit> {
    let (mut topology, mut edits) = (Topology::new(1, 0), Vec::new());
    let description = "Default virtual host".to_owned();
    for change in [
        Change::PutVhost(VhostDefinition { name: "/".into(), description, ..VhostDefinition::default() }),
        Change::PutUser { name: user.into(), password: Some(password), tags: vec!["administrator".into()] },
        Change::SetPermission { user: user.into(), vhost: "/".into(), permission: Some(Permission::full()) },
    ] {
        topology.execute(change, &mut edits).expect("nothing stands in the way yet");
    }
    edits
}
