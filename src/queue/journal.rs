//! A shard's side of the conversation with its store.
//!
//! One batch is with the store while the next one gathers, which is group commit without a timer.

use std::collections::VecDeque;

use crate::mail::{Item, Post, Scope};
use crate::routing::ShardId;
use crate::store::{Batch, LaneId, Request};

/// Acks alone wait this long for a publish to share a sync with, in milliseconds.
const LAZY_SYNC_DELAY: u64 = 5;
const MAX_READS_IN_FLIGHT: usize = 32;

#[derive(Default)]
pub struct Journal {
    open: Batch,
    /// How many batches have gone to the store, and how many have come back.
    sealed: u64,
    written: u64,
    spare: Batch,
    /// Bytes that lanes will add to the open batch when it is sealed.
    promised: usize,
    /// When the open batch should go.
    due: Option<u64>,
    deferred: VecDeque<Deferred>,
    /// The last change to the durable topology that this shard knows of, and the last that is on disk.
    topology_changed: u64,
    topology_saved: u64,
    /// Queues that the store forgets once the topology of that version is on disk.
    drops: VecDeque<(u64, u64)>,
    reads: VecDeque<(LaneId, u64)>,
    reads_in_flight: usize,
}

/// Mail that waits for a batch, and for the queues and bindings that it went by, to be on disk.
struct Deferred {
    batch: u64,
    topology: u64,
    to: ShardId,
    item: Item,
}

impl Journal {
    /// The open batch, for records that should go at once.
    pub fn urgent(&mut self) -> &mut Batch {
        self.due = Some(0);
        &mut self.open
    }

    /// The open batch, for records that nobody waits for.
    pub fn lazy(&mut self, now: u64) -> &mut Batch {
        self.due.get_or_insert(now + LAZY_SYNC_DELAY);
        &mut self.open
    }

    /// Announces messages that will be added when the batch is sealed.
    #[inline]
    pub fn promise(&mut self, bytes: usize) {
        self.promised += bytes;
        self.due = Some(0);
    }

    /// Posts `item` once everything that has happened so far is synced.
    #[inline]
    pub fn defer(&mut self, to: ShardId, item: Item) {
        let (batch, topology) = (self.number(), self.topology_changed);
        if let (Some(last), Item::Confirm(confirm)) = (self.deferred.back_mut(), &item)
            && (last.batch, last.topology) == (batch, topology)
            && let Item::Confirm(last) = &mut last.item
            && last.absorb(confirm)
        {
            return;
        }
        self.urgent().require_sync();
        self.deferred.push_back(Deferred { batch, topology, to, item });
    }

    /// Has the store forget a queue once the topology, as it is now, is on disk.
    pub fn drop_when_saved(&mut self, queue: u64) {
        self.drops.push_back((self.topology_changed, queue));
    }

    /// Whoever is there has given up on these answers, and could take them for those to later questions.
    pub fn lose(&mut self, scope: Scope) {
        self.deferred.retain(|deferred| deferred.to.scope() != scope);
    }

    pub fn read(&mut self, lane: LaneId, seq: u64) {
        self.reads.push_back((lane, seq));
    }

    /// The open batch's number.
    pub fn number(&self) -> u64 {
        self.sealed + 1
    }

    /// The bytes that wait for the store to be free.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.open.len() + self.promised
    }

    /// When the open batch should be sealed; `None` while it is empty or the store is busy.
    pub fn due(&self) -> Option<u64> {
        self.due.filter(|_| self.sealed == self.written)
    }

    pub fn is_idle(&self) -> bool {
        self.due.is_none() && self.sealed == self.written && self.deferred.is_empty() && self.reads_in_flight == 0
    }

    pub fn seal(&mut self) -> Request {
        debug_assert_eq!(self.sealed, self.written);
        (self.sealed, self.promised, self.due) = (self.sealed + 1, 0, None);
        Request::Write(std::mem::replace(&mut self.open, std::mem::take(&mut self.spare)))
    }

    pub fn next_read(&mut self, budget: u32) -> Option<Request> {
        let (lane, seq) = (self.reads_in_flight < MAX_READS_IN_FLIGHT).then(|| self.reads.pop_front())??;
        self.reads_in_flight += 1;
        Some(Request::Read { lane, seq, budget })
    }

    pub fn loaded(&mut self) {
        self.reads_in_flight -= 1;
    }

    pub fn written(&mut self, emptied: Batch, post: &mut Post) {
        self.written += 1;
        self.spare = emptied;
        self.release(post);
    }

    pub fn topology_changed(&mut self, version: u64) {
        self.topology_changed = version;
    }

    pub fn topology_saved(&mut self, version: u64, now: u64, post: &mut Post) {
        self.topology_saved = version;
        while let Some((_, queue)) = self.drops.pop_front_if(|(needed, _)| *needed <= version) {
            self.lazy(now).drop_queue(queue);
        }
        self.release(post);
    }

    fn release(&mut self, post: &mut Post) {
        while let Some(first) = self.deferred.front()
            && first.batch <= self.written
            && first.topology <= self.topology_saved
            && let Some(Deferred { to, item, .. }) = self.deferred.pop_front()
        {
            post.send(to, item);
        }
    }
}
