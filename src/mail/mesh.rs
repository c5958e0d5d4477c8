//! The rings between shards: one for each ordered pair, so each has one writer and one reader.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_queue::ArrayQueue;

use super::{Batch, Post};
use crate::routing::ShardId;

/// Connects shards by rings that hold `capacity` batches each. Observers follow the shards in the result. They trade
/// mail and keep a copy of the topology as shards do, but have no queues, and nobody waits for them.
pub fn mesh(shards: u16, observers: u16, capacity: usize) -> Vec<Link> {
    let ends = shards + observers;
    let inbox = |_| Inbox {
        rings: (0..ends).map(|_| Ring { batches: ArrayQueue::new(capacity), refused: false.into() }).collect(),
        empties: ArrayQueue::new(capacity),
    };
    let inboxes: Arc<[Inbox]> = (0..ends).map(inbox).collect();
    let link = |home| Link {
        home,
        shards,
        inboxes: inboxes.clone(),
        early: (0..ends).map(|_| None).collect(),
        to_wake: Vec::new(),
    };
    (0..ends).map(ShardId).map(link).collect()
}

struct Inbox {
    /// By sender.
    rings: Box<[Ring]>,
    /// This shard's batches, back from their readers.
    empties: ArrayQueue<Box<Batch>>,
}

struct Ring {
    batches: ArrayQueue<Box<Batch>>,
    /// The writer found it full, and wants waking when there is room.
    refused: AtomicBool,
}

/// One shard's ends of the rings.
pub struct Link {
    home: ShardId,
    shards: u16,
    inboxes: Arc<[Inbox]>,
    /// By sender, a batch that came before the topology that it assumes.
    early: Vec<Option<Box<Batch>>>,
    to_wake: Vec<ShardId>,
}

impl Link {
    pub fn home(&self) -> ShardId {
        self.home
    }

    pub fn shards(&self) -> u16 {
        self.shards
    }

    /// The shards and the observers, this one aside.
    pub fn others(&self) -> impl Iterator<Item = ShardId> + use<> {
        let home = self.home;
        (0..self.inboxes.len() as u16).map(ShardId).filter(move |&other| other != home)
    }

    pub fn new_post(&self) -> Post {
        Post::new(self.home, self.shards, self.inboxes.len())
    }

    /// How many batches a ring holds.
    pub fn capacity(&self) -> usize {
        self.ring(self.home, self.home).batches.capacity()
    }

    fn ring(&self, from: ShardId, to: ShardId) -> &Ring {
        &self.inboxes[usize::from(to.0)].rings[usize::from(from.0)]
    }

    /// Pushes what `post` has for other shards. A batch whose ring is full stays open, and goes on growing.
    pub fn send(&mut self, post: &mut Post, version: u64) {
        post.dispatch(|to, mut batch| {
            batch.version = version;
            let ring = self.ring(self.home, to);
            let refused = ring.batches.push(batch).err();
            match refused {
                Some(_) => ring.refused.store(true, Ordering::SeqCst),
                None => self.to_wake.push(to),
            }
            refused
        });
        while let Some(batch) = self.inboxes[usize::from(self.home.0)].empties.pop() {
            post.recycle(batch);
        }
    }

    /// The next batch from a shard, unless it assumes a newer topology than `version`.
    ///
    /// The wait is short: the missing edits are already on their way from the writer, whose batches never wait.
    pub fn receive(&mut self, from: ShardId, version: u64) -> Option<Box<Batch>> {
        let batch = self.early[usize::from(from.0)].take().or_else(|| {
            let ring = self.ring(from, self.home);
            let batch = ring.batches.pop()?;
            if ring.refused.swap(false, Ordering::SeqCst) {
                self.to_wake.push(from);
            }
            Some(batch)
        })?;
        if from == Post::WRITER || batch.version <= version {
            return Some(batch);
        }
        self.early[usize::from(from.0)] = Some(batch);
        None
    }

    /// Hands a batch that has been read back to its sender.
    pub fn give_back(&mut self, to: ShardId, mut batch: Box<Batch>) {
        batch.clear();
        drop(self.inboxes[usize::from(to.0)].empties.push(batch));
    }

    /// Whether a turn would move any mail. A shard asks this last, after it has announced that it will sleep.
    pub fn is_ready(&self, post: &Post, version: u64) -> bool {
        let inbox = &self.inboxes[usize::from(self.home.0)];
        let readable = |(ring, early): (&Ring, &Option<Box<Batch>>)| match early {
            Some(batch) => batch.version <= version,
            None => !ring.batches.is_empty(),
        };
        inbox.rings.iter().zip(&self.early).any(readable)
            || post.addressed().iter().any(|&to| !self.ring(self.home, to).batches.is_full())
    }

    /// The shards that have new mail or new room since the last call.
    pub fn to_wake(&mut self) -> impl Iterator<Item = ShardId> {
        self.to_wake.drain(..)
    }
}
