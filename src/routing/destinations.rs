//! Where bindings lead.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::collections::Sorted;

/// The far end of a binding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Destination<'a> {
    Queue(QueueId),
    Exchange(&'a str),
}

/// Ordered by shard first, so that the queues of one shard lie together in a route.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueId {
    /// May differ after a restart.
    pub shard: ShardId,
    /// Never reused, and the same after a restart.
    pub uid: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShardId(pub u16);

/// The destinations of all the bindings that match the same messages.
///
/// Such bindings can still differ, as in arguments that the exchange ignores, so each destination is counted.
#[derive(Default)]
pub(super) enum Destinations {
    #[default]
    None,
    /// A [`QueueId`], taken apart so that the tag lies in its padding.
    One(ShardId, u64),
    Many(Box<Many>),
}

#[derive(Default)]
pub(super) struct Many {
    queues: Sorted<QueueId>,
    /// Bindings beyond a queue's first.
    repeats: BTreeMap<QueueId, usize>,
    exchanges: BTreeMap<Box<str>, usize>,
}

impl Destinations {
    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::None)
    }

    pub fn insert(&mut self, to: Destination) {
        let mut many = match (std::mem::take(self), to) {
            (Self::None, Destination::Queue(queue)) => return *self = Self::One(queue.shard, queue.uid),
            (Self::None, Destination::Exchange(_)) => Box::default(),
            (Self::One(shard, uid), _) => {
                let mut many = Box::<Many>::default();
                many.queues.insert(QueueId { shard, uid });
                many
            }
            (Self::Many(many), _) => many,
        };
        match to {
            Destination::Queue(queue) if many.queues.insert(queue) => {}
            Destination::Queue(queue) => *many.repeats.entry(queue).or_default() += 1,
            Destination::Exchange(name) => *many.exchanges.entry(name.into()).or_default() += 1,
        }
        *self = Self::Many(many);
    }

    pub fn remove(&mut self, to: Destination) {
        let Self::Many(many) = self else {
            debug_assert!(
                matches!(*self, Self::One(shard, uid) if to == Destination::Queue(QueueId { shard, uid })),
                "{to:?} is not bound"
            );
            return *self = Self::None;
        };
        match to {
            Destination::Queue(queue) if many.repeats.contains_key(&queue) => count_down(&mut many.repeats, &queue),
            Destination::Queue(queue) => many.queues.remove(queue),
            Destination::Exchange(name) => count_down(&mut many.exchanges, name),
        }
        if many.queues.is_empty() && many.exchanges.is_empty() {
            *self = Self::None;
        }
    }
}

impl Many {
    /// Each queue once, in order, a run at a time.
    #[inline]
    pub fn queues(&self) -> impl Iterator<Item = &[QueueId]> {
        self.queues.runs()
    }

    #[inline]
    pub fn exchanges(&self) -> impl Iterator<Item = &str> {
        self.exchanges.keys().map(|name| &**name)
    }
}

fn count_down<K: Ord + std::borrow::Borrow<Q>, Q: Ord + ?Sized>(counts: &mut BTreeMap<K, usize>, key: &Q) {
    let count = counts.get_mut(key).expect("the destination is bound");
    *count -= 1;
    if *count == 0 {
        counts.remove(key);
    }
}
