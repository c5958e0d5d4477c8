//! The parts of a cluster that mail can stop reaching.

use serde::{Deserialize, Serialize};

use crate::routing::ShardId;

/// Mail between a shard and a scope keeps its order, and has no gaps, until an [`Item::Lost`](super::Item::Lost).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scope {
    /// All shards and observers of a node.
    Node(u8),
    /// The shard that serves a group of replicated queues, wherever its leader is.
    Group(u8),
}

const GROUP_NODE: u8 = u8::MAX;

impl ShardId {
    /// In a cluster, the node's own way to all that is not on it. It is also the topology's writer.
    pub const AGENT: Self = Self(u16::MAX);

    /// A broker outside a cluster is node 0. There is no node 255.
    pub const fn on(node: u8, index: u8) -> Self {
        Self(u16::from_be_bytes([node, index]))
    }

    pub const fn of_group(group: u8) -> Self {
        Self::on(GROUP_NODE, group)
    }

    pub fn is_group(self) -> bool {
        matches!(self.scope(), Scope::Group(_))
    }

    /// Among the shards and observers of its node.
    pub fn index(self) -> usize {
        usize::from(self.0 as u8)
    }

    #[inline]
    pub fn scope(self) -> Scope {
        match self.0.to_be_bytes() {
            [GROUP_NODE, group] => Scope::Group(group),
            [node, _] => Scope::Node(node),
        }
    }
}

/// A set of scopes in one word. It may hold some that were never added.
#[derive(Debug, Clone, Copy, Default)]
pub struct Scopes(u32);

impl Scopes {
    fn bit(scope: Scope) -> u32 {
        match scope {
            Scope::Node(node) => 1 << (node % 16),
            Scope::Group(group) => 1 << (16 + group % 16),
        }
    }

    pub fn may_hold(self, scope: Scope) -> bool {
        self.0 & Self::bit(scope) != 0
    }
}

impl FromIterator<ShardId> for Scopes {
    #[inline]
    fn from_iter<I: IntoIterator<Item = ShardId>>(shards: I) -> Self {
        Self(shards.into_iter().fold(0, |bits, shard| bits | Self::bit(shard.scope())))
    }
}
