//! The deadlines of a shard's queues, or of its connections.

use std::collections::BTreeSet;

/// A timer only ever moves forward in the order: one that is due too early fires, and its owner sets it again.
/// So a deadline that every message pushes back, such as a heartbeat's, costs nothing for each message.
pub struct Timers<K>(BTreeSet<(u64, K)>);

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Ord + Copy> Timers<K> {
    /// `timer` is where the owner keeps its current deadline.
    #[inline]
    pub fn set(&mut self, key: K, timer: &mut Option<u64>, deadline: Option<u64>) {
        if let Some(deadline) = deadline.filter(|&deadline| timer.is_none_or(|current| deadline < current)) {
            self.cancel(key, timer.replace(deadline));
            self.0.insert((deadline, key));
        }
    }

    pub fn cancel(&mut self, key: K, timer: Option<u64>) {
        if let Some(deadline) = timer {
            self.0.remove(&(deadline, key));
        }
    }

    pub fn next(&self) -> Option<u64> {
        self.0.first().map(|&(deadline, _)| deadline)
    }

    /// The owner of a timer that is due, who must then clear it.
    pub fn pop(&mut self, now: u64) -> Option<K> {
        self.next().filter(|&deadline| deadline <= now).and_then(|_| self.0.pop_first()).map(|(_, key)| key)
    }
}
