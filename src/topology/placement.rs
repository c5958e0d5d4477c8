//! Where a queue lives, unless it is exclusive and stays with its connection.

use std::sync::Arc;

use super::{Edit, ExchangeDefinition, QueueDefinition};
use crate::routing::{QueueId, ShardId};

/// How many groups share the durable queues of a cluster. It divides evenly among 2, 3, 4 and 6 nodes.
pub const GROUPS: u8 = 12;

#[derive(Debug, Clone, Copy)]
pub enum Placement {
    Alone {
        shards: u16,
    },
    /// Lasting queues go to a group, and the others to a shard of the node that declares them.
    Clustered {
        node: u8,
        shards: u16,
    },
}

impl Placement {
    pub(super) fn place(self, uid: u64, lasting: bool) -> QueueId {
        let among = |count: u16| (uid % u64::from(count)) as u8;
        let shard = match self {
            Self::Alone { shards } => ShardId::on(0, among(shards)),
            Self::Clustered { .. } if lasting => ShardId::of_group(among(GROUPS.into())),
            Self::Clustered { node, shards } => ShardId::on(node, among(shards)),
        };
        QueueId { shard, uid }
    }

    /// Turns a stored edit into one that creates its thing, with its queue or gate in its place.
    pub fn rehouse(self, edit: Edit) -> Edit {
        match edit {
            Edit::AddQueue(queue) | Edit::UpdateQueue(queue) => {
                let id = self.place(queue.id.uid, true);
                Edit::AddQueue(Arc::new(QueueDefinition { id, ..Arc::unwrap_or_clone(queue) }))
            }
            Edit::PutExchange(exchange) => {
                let gate = exchange.gate.map(|gate| self.place(gate.uid, true));
                Edit::PutExchange(Arc::new(ExchangeDefinition { gate, ..Arc::unwrap_or_clone(exchange) }))
            }
            other => other,
        }
    }
}
