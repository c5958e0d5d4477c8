//! Running totals of messages, for a queue, a channel or a shard.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Counter {
    Published,
    Confirmed,
    /// Unroutable, and sent back to its publisher.
    Returned,
    /// Unroutable, and not mandatory.
    Dropped,
    Delivered,
    DeliveredNoAck,
    Got,
    GotNoAck,
    GotEmpty,
    Redelivered,
    Acked,
    DeadLettered,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters([u64; Counter::DeadLettered as usize + 1]);

impl Counters {
    #[inline]
    pub fn add(&mut self, counter: Counter, count: u64) {
        self.0[counter as usize] += count;
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.0[counter as usize]
    }

    /// Counts messages that went to a consumer or, with `got`, to a `basic.get`.
    #[inline]
    pub fn add_deliveries(&mut self, count: u64, got: bool, no_ack: bool, redelivered: bool) {
        let counter = match (got, no_ack) {
            (false, false) => Counter::Delivered,
            (false, true) => Counter::DeliveredNoAck,
            (true, false) => Counter::Got,
            (true, true) => Counter::GotNoAck,
        };
        self.add(counter, count);
        self.add(Counter::Redelivered, if redelivered { count } else { 0 });
    }
}

impl AddAssign<&Self> for Counters {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(total, count)| *total += count);
    }
}
