//! The agent's end of one mesh: that of the node's shards, or that of a group which it leads.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use ahash::HashMap;
use tokio::sync::OwnedSemaphorePermit;

use crate::mail::{Batch, Item, Link, Scope};
use crate::routing::ShardId;
use crate::topology::Edit;

/// The agent's own items share a batch up to this many, which bounds the turn that reads it.
const ITEMS_PER_BATCH: usize = 16;

pub struct Party {
    pub link: Link,
    wake: Box<dyn Fn(ShardId) + Send>,
    pub reign: u64,
    /// It has a topology, and is told of edits.
    pub following: bool,
    /// It is finishing its work, and what is sent to it is dropped.
    pub closed: bool,
    /// By end, what its ring has had no room for.
    trays: Vec<Tray>,
    epoch: u64,
    /// The epoch of the last loss of each scope.
    lost: HashMap<Scope, u64>,
    /// Its mail for scopes that are out of reach.
    pub waiting: HashMap<Scope, Waiting>,
}

#[derive(Default)]
struct Tray {
    parcels: VecDeque<Parcel>,
    weight: usize,
}

struct Parcel {
    batch: Box<Batch>,
    weight: usize,
    /// Its share of what the link that brought it may leave unread.
    _permit: Option<OwnedSemaphorePermit>,
}

pub struct Waiting {
    pub since: Instant,
    #[expect(clippy::vec_box, reason = "they cross the rings boxed")]
    pub batches: Vec<Box<Batch>>,
    pub weight: usize,
}

impl Party {
    pub fn new(link: Link, wake: Box<dyn Fn(ShardId) + Send>, reign: u64) -> Self {
        let trays = link.others().map(|_| Tray::default()).collect();
        let (lost, waiting) = Default::default();
        Self { link, wake, reign, following: false, closed: false, trays, epoch: 0, lost, waiting }
    }

    /// A shard that an earlier start had and this one lacks has no queues, and the first shard can say so.
    fn reader(&self, to: ShardId) -> ShardId {
        if self.link.layout().end(to) < self.trays.len() { to } else { self.link.layout().first }
    }

    pub fn push(&mut self, mut batch: Box<Batch>, permit: Option<OwnedSemaphorePermit>) {
        batch.to = self.reader(batch.to);
        let (tray, weight) = (&mut self.trays[self.link.layout().end(batch.to)], batch.weight());
        tray.weight += weight;
        tray.parcels.push_back(Parcel { batch, weight, _permit: permit });
    }

    pub fn tell(&mut self, to: ShardId, item: Item) {
        let end = self.link.layout().end(self.reader(to));
        match self.trays[end].parcels.back_mut().filter(|last| last.batch.items.len() < ITEMS_PER_BATCH) {
            Some(last) => last.batch.items.push(item),
            None => {
                let mut batch = self.link.take_empty().unwrap_or_default();
                batch.to = to;
                batch.items.push(item);
                self.push(batch, None);
            }
        }
    }

    /// What is committed is as good as on disk.
    pub fn follow(&mut self, version: u64, edits: &Arc<[Edit]>) {
        self.following = true;
        for (index, to) in (0..).zip(self.link.others()) {
            self.tell(to, Item::Edits { version, edits: edits.clone() });
            if index < self.link.shards() {
                self.tell(to, Item::Saved { version });
            }
        }
    }

    pub fn lose(&mut self, scope: Scope) {
        self.epoch += 1;
        let epoch = self.epoch;
        self.lost.insert(scope, epoch);
        self.waiting.remove(&scope);
        self.link.others().for_each(|to| self.tell(to, Item::Lost { scope, epoch }));
    }

    /// Whether the batch was sent before its sender knew that its session had ended.
    pub fn is_void(&self, batch: &Batch) -> bool {
        self.lost.get(&batch.to.scope()).is_some_and(|&epoch| batch.epoch < epoch)
    }

    pub fn keep(&mut self, batch: Box<Batch>) {
        let fresh = || Waiting { since: Instant::now(), batches: Vec::new(), weight: 0 };
        let waiting = self.waiting.entry(batch.to.scope()).or_insert_with(fresh);
        waiting.weight += batch.weight();
        waiting.batches.push(batch);
    }

    pub fn backlog(&self, to: ShardId) -> usize {
        self.trays[self.link.layout().end(self.reader(to))].weight
    }

    /// Fills the rings, and wakes their readers.
    pub fn flush(&mut self) {
        for tray in &mut self.trays {
            while let Some(Parcel { batch, weight, _permit }) = tray.parcels.pop_front() {
                if let Err(batch) = self.link.push(batch) {
                    tray.parcels.push_front(Parcel { batch, weight, _permit });
                    break;
                }
                tray.weight -= weight;
            }
        }
        self.link.to_wake().for_each(&self.wake);
    }
}
