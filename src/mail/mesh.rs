//! The rings between shards: one for each ordered pair, so each has one writer and one reader.

use std::sync::Arc;

use super::{Batch, Post};
use crate::routing::ShardId;
use crate::sync::{ArrayQueue, AtomicBool, Ordering, fence};

/// Who has an end in a mesh: shards, then observers, with consecutive ids, and in a cluster the agent.
///
/// Observers trade mail and keep a copy of the topology as shards do, but have no queues, and nobody waits for them.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub first: ShardId,
    pub shards: u16,
    pub observers: u16,
    /// Mail for anybody else goes to [`ShardId::AGENT`].
    pub clustered: bool,
}

impl Layout {
    /// The number of ends, the agent's aside.
    pub(super) fn near(self) -> usize {
        usize::from(self.shards + self.observers)
    }

    #[inline]
    pub(super) fn offset(self, id: ShardId) -> usize {
        id.0.wrapping_sub(self.first.0).into()
    }

    /// The place of the end that takes this id's mail.
    pub fn end(self, id: ShardId) -> usize {
        self.offset(id).min(self.near())
    }

    pub fn ids(self) -> impl Iterator<Item = ShardId> {
        (0..self.shards + self.observers)
            .map(move |offset| ShardId(self.first.0 + offset))
            .chain(self.clustered.then_some(ShardId::AGENT))
    }

    /// Who decides changes to the topology.
    pub fn writer(self) -> ShardId {
        if self.clustered { ShardId::AGENT } else { self.first }
    }

    /// Connects the ends by rings that hold `capacity` batches each.
    pub fn connect(self, capacity: usize) -> Vec<Link> {
        let ring = |_| Ring { batches: ArrayQueue::new(capacity), refused: false.into() };
        let inbox = |_| Inbox { rings: self.ids().map(ring).collect(), empties: ArrayQueue::new(capacity) };
        let inboxes: Arc<[Inbox]> = self.ids().map(inbox).collect();
        let early = || self.ids().map(|_| None).collect();
        self.ids()
            .map(|home| Link { home, layout: self, inboxes: inboxes.clone(), early: early(), to_wake: Vec::new() })
            .collect()
    }
}

/// The links of a broker that is in no cluster.
pub fn mesh(shards: u16, observers: u16, capacity: usize) -> Vec<Link> {
    Layout { first: Post::WRITER, shards, observers, clustered: false }.connect(capacity)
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
    layout: Layout,
    inboxes: Arc<[Inbox]>,
    /// By sender, a batch that came before the topology that it assumes.
    early: Vec<Option<Box<Batch>>>,
    to_wake: Vec<ShardId>,
}

impl Link {
    pub fn home(&self) -> ShardId {
        self.home
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn shards(&self) -> u16 {
        self.layout.shards
    }

    /// All ends but this one.
    pub fn others(&self) -> impl Iterator<Item = ShardId> + use<> {
        let home = self.home;
        self.layout.ids().filter(move |&other| other != home)
    }

    pub fn new_post(&self) -> Post {
        Post::new(self.home, self.layout)
    }

    /// How many batches a ring holds.
    pub fn capacity(&self) -> usize {
        self.ring(self.home, self.home).batches.capacity()
    }

    fn inbox(&self, id: ShardId) -> &Inbox {
        &self.inboxes[self.layout.end(id)]
    }

    fn ring(&self, from: ShardId, to: ShardId) -> &Ring {
        &self.inbox(to).rings[self.layout.end(from)]
    }

    /// Pushes what `post` has for other shards. A batch whose ring is full stays open, and goes on growing.
    pub fn send(&mut self, post: &mut Post, version: u64) {
        post.dispatch(|mut batch| {
            batch.version = version;
            self.push(batch).err()
        });
        while let Some(batch) = self.take_empty() {
            post.recycle(batch);
        }
    }

    /// A batch that its reader has handed back.
    pub fn take_empty(&mut self) -> Option<Box<Batch>> {
        self.inbox(self.home).empties.pop()
    }

    /// Gives the batch back if its ring is full. The reader wakes this shard once there is room.
    pub fn push(&mut self, batch: Box<Batch>) -> Result<(), Box<Batch>> {
        let reader = if self.layout.offset(batch.to) < self.layout.near() { batch.to } else { ShardId::AGENT };
        let ring = self.ring(self.home, reader);
        ring.batches.push(batch).inspect_err(|_| ring.refused.store(true, Ordering::SeqCst))?;
        self.to_wake.push(reader);
        Ok(())
    }

    /// The next batch from a shard, unless it assumes a newer topology than `version`.
    ///
    /// The wait is short: the missing edits are already on their way from the writer, whose batches never wait.
    pub fn receive(&mut self, from: ShardId, version: u64) -> Option<Box<Batch>> {
        let batch = self.early[self.layout.end(from)].take().or_else(|| {
            let ring = self.ring(from, self.home);
            let batch = ring.batches.pop()?;
            // Either this sees the refusal, or the writer sees the room before it sleeps.
            fence(Ordering::SeqCst);
            if ring.refused.swap(false, Ordering::SeqCst) {
                self.to_wake.push(from);
            }
            Some(batch)
        })?;
        if from == self.layout.writer() || batch.version <= version {
            return Some(batch);
        }
        self.early[self.layout.end(from)] = Some(batch);
        None
    }

    /// Hands a batch that has been read back to its sender.
    pub fn give_back(&mut self, to: ShardId, mut batch: Box<Batch>) {
        batch.clear();
        drop(self.inbox(to).empties.push(batch));
    }

    /// Whether a turn would move any mail. A shard asks this last, after it has announced that it will sleep.
    pub fn is_ready(&self, post: &Post, version: u64) -> bool {
        let readable = |(ring, early): (&Ring, &Option<Box<Batch>>)| match early {
            Some(batch) => batch.version <= version,
            None => !ring.batches.is_empty(),
        };
        self.inbox(self.home).rings.iter().zip(&self.early).any(readable)
            || post.addressed().any(|to| !self.ring(self.home, to).batches.is_full())
    }

    /// The ends that have new mail or new room since the last call.
    pub fn to_wake(&mut self) -> impl Iterator<Item = ShardId> {
        self.to_wake.drain(..)
    }
}
