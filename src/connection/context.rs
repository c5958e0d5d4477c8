//! What a connection is given along with each input.

use std::collections::VecDeque;

use super::Login;
use crate::mail::{Churn, ConsumerId, Counter, Counters, Post, Unrouted};
use crate::protocol::heading::DeliveryHeadings;
use crate::routing::{Scratch, ShardId};
use crate::store::Message;
use crate::store::message::Draft;
use crate::topology::{ConnectionId, Name, Topology};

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
    /// Those that ask to move, and where to.
    pub restless: Vec<(ConnectionId, ShardId)>,
    /// How many shards have asked every publisher to wait.
    pub alarms: u32,
    /// The broker is stopping. Consumers that leave now take no auto-delete queue with them.
    pub stopping: bool,
    pub churn: Churn,
    pub counters: Counters,
    pub unrouted: VecDeque<Unrouted>,
    /// Out of its place while a route that lies in it is in use.
    pub(super) routing: Option<Box<Scratch>>,
    pub(super) headings: DeliveryHeadings,
    pub(super) draft: Draft,
    /// For the next that has read much more than it can handle in its turn.
    pub(super) spare_input: Vec<u8>,
    pub(super) properties: Vec<u8>,
    consumers: u64,
}

impl Common {
    /// Counts for a channel, and for all together.
    #[inline]
    pub(super) fn count(&mut self, own: &mut Counters, counter: Counter, count: u64) {
        own.add(counter, count);
        self.counters.add(counter, count);
    }

    /// Keeps a sample: a flood of unroutable messages adds one a millisecond.
    pub(super) fn note_unrouted(&mut self, vhost: &Name, message: Message, time: u64) {
        if self.unrouted.back().is_some_and(|last| last.time == time) {
            return;
        }
        let (exchange, key) = (message.exchange(), message.key());
        self.unrouted.retain(|other| (&other.vhost, &other.exchange[..], &other.key[..]) != (vhost, exchange, key));
        if self.unrouted.len() == Unrouted::MAX_KEPT {
            self.unrouted.pop_front();
        }
        self.unrouted.push_back(Unrouted { vhost: vhost.clone(), exchange: exchange.into(), key: key.into(), time });
    }
}

impl Context<'_> {
    /// About 100 µs of work, with what it makes for queues and consumers.
    pub const FUEL: i32 = 2048;
    pub(super) const FUEL_PER_METHOD: i32 = 8;

    pub(super) fn new_consumer_id(&mut self) -> ConsumerId {
        self.common.consumers += 1;
        ConsumerId(u64::from(self.post.home().0) << 48 | self.common.consumers)
    }
}
