//! What a shard's queues ask of the store.

use super::World;
use super::host::{Host, Hosted};
use crate::queue::{Journal, Queue};
use crate::store::{Reply, Request};

const READ_BYTES: u32 = 256 << 10;

#[derive(Default)]
pub struct Persistence {
    /// The queues that have something to say in the open batch, and those that had in the one being written.
    dirty: Vec<u64>,
    writing: Vec<u64>,
    pub low_disk: bool,
}

impl Persistence {
    #[inline]
    pub fn review(&mut self, uid: u64, hosted: &mut Hosted, journal: &mut Journal, now: u64) {
        if !hosted.dirty && hosted.queue.is_dirty() {
            hosted.dirty = true;
            self.dirty.push(uid);
            journal.lazy(now);
        }
    }
}

impl Host {
    pub fn stored(&mut self, reply: Reply, world: &mut World) {
        match reply {
            Reply::Written(batch) => {
                self.common.journal.written(batch, &mut world.post);
                while let Some(uid) = self.persistence.writing.pop() {
                    self.with(uid, world, |queue, _| Queue::flushed(queue));
                }
            }
            Reply::Loaded { lane, seq, runs } => {
                self.common.journal.loaded();
                self.with(lane.queue, world, |queue, cx| queue.load(lane.lane, seq, runs, cx.common));
            }
            Reply::LowDisk(low) => self.persistence.low_disk = low,
            Reply::Failed(error) => unreachable!("the driver stops the broker when its store fails: {error}"),
        }
    }

    pub fn end_turn(&mut self, world: &mut World, mut request: impl FnMut(Request)) {
        self.shed(world);
        if self.common.journal.due().is_some_and(|due| due <= world.now || self.common.quiet) {
            let Persistence { dirty, writing, .. } = &mut self.persistence;
            std::mem::swap(dirty, writing);
            for &uid in writing.iter() {
                let Some(hosted) = self.queues.get_mut(&uid) else { continue };
                hosted.dirty = false;
                hosted.queue.flush(&mut world.context(&mut self.common));
                self.memory.review(uid, hosted);
            }
            request(self.common.journal.seal());
        }
        std::iter::from_fn(|| self.common.journal.next_read(READ_BYTES)).for_each(request);
        self.review_holds(&mut world.post);
    }
}
