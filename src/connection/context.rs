//! What a connection is given along with each input.

use serde::{Deserialize, Serialize};

use super::Login;
use crate::mail::{ConsumerId, Post};
use crate::queue::Counters;
use crate::routing::Scratch;
use crate::topology::Topology;

pub struct Context<'a> {
    /// Milliseconds since 1970.
    pub now: u64,
    pub topology: &'a Topology,
    pub post: &'a mut Post,
    pub common: &'a mut Common,
    /// How much more work the connection may do before others get their turn. A publish costs one.
    pub fuel: i32,
}

/// What all connections of a shard share.
#[derive(Default)]
pub struct Common {
    /// Passwords that are too slow to check on a shard.
    pub logins: Vec<Login>,
    /// How many shards have asked every publisher to wait.
    pub alarms: u32,
    /// The broker is stopping. Consumers that leave now take no auto-delete queue with them.
    pub stopping: bool,
    pub churn: Churn,
    /// The totals of the channels that have closed.
    pub retired: Counters,
    pub(super) routing: Scratch,
    pub(super) properties: Vec<u8>,
    consumers: u64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Churn {
    pub connections_opened: u64,
    pub connections_closed: u64,
    pub channels_opened: u64,
    pub channels_closed: u64,
}

impl Context<'_> {
    /// About 100 µs of work.
    pub const FUEL: i32 = 4096;
    pub(super) const FUEL_PER_METHOD: i32 = 8;

    pub(super) fn new_consumer_id(&mut self) -> ConsumerId {
        self.common.consumers += 1;
        ConsumerId(u64::from(self.post.home().0) << 48 | self.common.consumers)
    }
}
