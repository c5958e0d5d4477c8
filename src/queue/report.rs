//! A queue as an operator sees it.

use super::Queue;
use super::lanes::OUTBOX;
use crate::mail::{Depth, QueueReport};
use crate::store::Tally;
use crate::topology::QueueType;

impl Queue {
    /// What it adds to the totals of all queues, among which a gate is not listed.
    #[inline]
    pub fn listed_depth(&self) -> Depth {
        if self.definition.queue_type == QueueType::Gate { Depth::default() } else { self.depth() }
    }

    #[inline]
    fn depth(&self) -> Depth {
        let mut taken = Tally::default();
        self.lanes.iter().filter(|lane| lane.number() < OUTBOX).for_each(|lane| taken += lane.taken());
        Depth { ready: self.lanes.ready(), taken, consumers: self.consumers.count() as u64 }
    }

    pub fn report(&self) -> QueueReport {
        let (depth, mut persistent) = (self.depth(), Tally::default());
        self.lanes.iter().filter(|lane| lane.number() < OUTBOX).for_each(|lane| persistent += lane.kept());
        let backing_off = self.retries.as_ref().map_or(0, |retries| retries.waiting() as u64);
        QueueReport {
            uid: self.uid(),
            depth,
            delayed: if self.delays.is_some() { depth.taken.count } else { backing_off },
            persistent,
            resident: self.resident_bytes() as u64,
            counters: self.counters,
            active: self.consumers.active(),
            last_used: self.last_used,
            replay: self.replay.as_ref().map(|replay| replay.progress),
        }
    }
}
