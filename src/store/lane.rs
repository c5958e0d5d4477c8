//! The words that queues and the store share.

use std::ops::{AddAssign, SubAssign};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::RangeSet;
use super::message::Flags;

/// One append-only sequence of messages in a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId {
    /// Never reused.
    pub queue: u64,
    pub lane: u16,
}

impl LaneId {
    /// The lane that a queue needs whole before it can start.
    pub const PRELOADED: u16 = u16::MAX;

    pub fn preloaded(queue: u64) -> Self {
        Self { queue, lane: Self::PRELOADED }
    }
}

/// Which messages of a lane survive a restart. Fixed for the lane's life.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Keep {
    /// None: the lane is a transient queue's spill.
    #[default]
    Nothing,
    /// Those with [`Flags::PERSISTENT`].
    Persistent,
    All,
}

impl Keep {
    #[inline]
    pub fn keeps(self, flags: Flags) -> bool {
        self == Self::All || (self == Self::Persistent && flags.has(Flags::PERSISTENT))
    }
}

/// A number of messages, and the bytes of their bodies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.bytes += other.bytes;
    }
}

impl SubAssign for Tally {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.count -= other.count;
        self.bytes -= other.bytes;
    }
}

/// How far a lane has come. The last one written wins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    /// The next sequence number to be given.
    pub next: u64,
    /// The first sequence number that was never handed to a consumer.
    pub delivered: u64,
    /// The unsettled messages that survive a restart.
    pub kept: Tally,
}

/// Names a note within its queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NoteKey {
    pub kind: u8,
    pub key: u64,
}

impl NoteKey {
    /// The kinds from this one on name sequence numbers of another queue. A repair drops them, since it may make
    /// that queue give the same numbers again.
    pub const ABOUT_ANOTHER: u8 = 64;
}

/// A small fact that a queue wants back after a restart. The store does not look inside.
pub type Note = [u64; 3];

/// Messages with consecutive sequence numbers, back to back. Some of them may have been settled.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    pub first: u64,
    pub count: u32,
    pub bytes: Bytes,
}

/// What a restart found of one queue.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RecoveredQueue {
    /// In order of lane.
    pub lanes: Vec<RecoveredLane>,
    /// In order of key.
    pub notes: Vec<(NoteKey, Note)>,
    /// What has been read of the lane [`LaneId::PRELOADED`].
    pub preloaded: Vec<Run>,
}

impl RecoveredQueue {
    /// How much of that lane to read at a time.
    pub const PRELOAD_BYTES: u32 = 1 << 20;

    /// Where to read on, until all of it has been.
    pub fn next_to_preload(&self) -> Option<u64> {
        let lane = self.lanes.last().filter(|lane| lane.lane == LaneId::PRELOADED)?;
        let read = self.preloaded.last().map_or(0, |run| run.first + u64::from(run.count));
        lane.live.run_from(read).map(|unread| unread.start)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecoveredLane {
    pub lane: u16,
    /// Appended and not settled. Under [`Keep::Persistent`] it may include transient messages.
    pub live: RangeSet,
    pub progress: Progress,
}
