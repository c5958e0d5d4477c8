//! What a queue keeps in memory, and its dealings with the store.

use super::lane::Lane;
use super::{Common, Context, Queue};
use crate::mail::Run;
use crate::store;
use crate::topology::QueueType;

/// For each lane of a queue that nobody consumes.
const UNREAD_BYTES: usize = 512 << 10;
/// For each lane that is read and is already partly on disk: it is past being saved by memory.
const BACKLOG_BYTES: usize = 2 << 20;
/// For a gate or for each reader of a stream, which read here and there.
const SCATTERED_BYTES: usize = 4 << 20;

impl Queue {
    pub(super) fn tidy(&mut self, cx: &mut Context) {
        let (queue_type, consumers) = (self.definition.queue_type, self.consumers.count());
        for lane in self.lanes.iter_mut() {
            lane.tidy(cx.now, cx.common);
            let limit = match queue_type {
                QueueType::Gate => SCATTERED_BYTES,
                QueueType::Stream => SCATTERED_BYTES * consumers.max(1),
                _ if consumers == 0 && self.getters.is_empty() => UNREAD_BYTES,
                _ if lane.is_backlogged() => BACKLOG_BYTES,
                // A burst that consumers will soon catch up with is not worth a write. The shard's budget bounds it.
                _ => usize::MAX,
            };
            lane.evict(limit, true, cx.common);
        }
        cx.common.rewriter.shrink();
    }

    /// Leaves half of what is in memory to the store, or all of it if that is little.
    pub fn shed(&mut self, now: u64, common: &mut Common) {
        for lane in self.lanes.iter_mut() {
            lane.tidy(now, common);
            let resident = lane.resident_bytes();
            let large = resident > BACKLOG_BYTES;
            lane.evict(if large { resident / 2 } else { 0 }, large, common);
            if lane.resident_bytes() == resident {
                lane.evict(0, false, common);
            }
        }
    }

    pub fn resident_bytes(&self) -> usize {
        self.lanes.iter().map(Lane::resident_bytes).sum()
    }

    pub fn is_on_disk(&self) -> bool {
        self.lanes.iter().any(Lane::is_on_disk)
    }

    /// Whether more messages like `run`'s would have to be written.
    pub fn needs_disk_for(&self, run: &Run) -> bool {
        self.lanes.keep().keeps(run.flags) || self.is_on_disk()
    }

    pub fn is_dirty(&self) -> bool {
        self.lanes.iter().any(Lane::is_dirty) || self.identities.as_ref().is_some_and(|known| known.is_dirty())
    }

    /// Completes the batch that is about to be sealed.
    pub fn flush(&mut self, cx: &mut Context) {
        self.tidy(cx);
        self.lanes.iter_mut().for_each(|lane| lane.flush(&mut cx.common.journal));
        if let Some(known) = self.identities.as_mut().filter(|known| known.is_dirty()) {
            known.flush(self.definition.id.uid, cx.common.journal.urgent());
        }
    }

    /// That batch is on disk.
    pub fn flushed(&mut self) {
        self.lanes.iter_mut().for_each(Lane::flushed);
    }

    pub fn load(&mut self, lane: u16, seq: u64, runs: Vec<store::Run>, common: &mut Common) {
        self.lanes.lane(lane).load(seq, runs, common);
    }
}
