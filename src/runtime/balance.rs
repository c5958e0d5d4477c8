//! How many connections may move to a shard. A busy queue must not draw all its clients' work onto one core.

use std::sync::Arc;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

/// How many more a shard may have than it was dealt: a queue's publisher and its consumer.
const MAX_GAIN: isize = 2;

/// By shard, the open connections that have moved there, less those that have moved away.
#[derive(Clone)]
pub struct Balance(Arc<[AtomicIsize]>);

/// Counts for as long as the connection that has moved keeps it.
pub struct Move {
    balance: Balance,
    from: usize,
    to: usize,
}

impl Balance {
    pub fn new(shards: usize) -> Self {
        Self((0..shards).map(|_| 0.into()).collect())
    }

    pub fn admit(&self, from: usize, to: usize) -> Option<Move> {
        self.0[to].fetch_update(Relaxed, Relaxed, |gain| (gain < MAX_GAIN).then_some(gain + 1)).ok()?;
        self.0[from].fetch_sub(1, Relaxed);
        Some(Move { balance: self.clone(), from, to })
    }
}

impl Drop for Move {
    fn drop(&mut self) {
        self.balance.0[self.to].fetch_sub(1, Relaxed);
        self.balance.0[self.from].fetch_add(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_shard_takes_another_when_one_has_left_or_closed() {
        let balance = Balance::new(3);
        let [first, _second] = [1, 2].map(|from| balance.admit(from, 0).unwrap());
        assert!(balance.admit(1, 0).is_none());
        let _left = balance.admit(0, 2).unwrap();
        let _third = balance.admit(1, 0).unwrap();
        assert!(balance.admit(1, 0).is_none());
        drop(first);
        assert!(balance.admit(1, 0).is_some());
    }
}
