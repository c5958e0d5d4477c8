//! What a queue is given along with each input.

use super::cache::SpareBuffers;
use super::rewrite::Rewriter;
use super::{Journal, Outlets};
use crate::mail::{Confirm, Item, Outcome, Post, Sender};
use crate::routing::Scratch;
use crate::topology::Topology;

pub struct Context<'a> {
    /// Milliseconds since 1970.
    pub now: u64,
    pub topology: &'a Topology,
    pub post: &'a mut Post,
    pub common: &'a mut Common,
    /// How much more work the queue may do before others get their turn. A delivery costs one.
    pub fuel: i32,
}

/// What all queues of a shard share.
#[derive(Default)]
pub struct Common {
    pub journal: Journal,
    pub outlets: Outlets,
    /// The broker is stopping, and queues hand nothing out.
    pub quiet: bool,
    /// Clients have been told so, and hear nothing more.
    pub closing: bool,
    pub(super) spare: SpareBuffers,
    pub(super) rewriter: Rewriter,
    pub(super) routing: Scratch,
}

impl Context<'_> {
    /// About 100 µs of work.
    pub const FUEL: i32 = 8192;

    /// Confirms `count` messages from number `first` on, at once or when what they changed is on disk.
    #[inline]
    pub fn confirm(&mut self, to: Sender, first: u64, count: u32, outcome: Outcome, after_sync: bool) {
        let confirm = Confirm { to, first, count, outcome };
        if after_sync {
            self.common.journal.defer(to.shard(), Item::Confirm(confirm));
        } else {
            self.post.confirm(confirm);
        }
    }
}
