//! What a shard asks of its store, and what it hears back.

use super::{Batch, LaneId, Run, StoreError};

#[derive(Debug)]
pub enum Request {
    /// A shard has at most one write in flight: what gathers meanwhile is the next batch.
    Write(Batch),
    /// Asks for about `budget` bytes from `seq` on. The batch that appended `seq` must have been written.
    Read { lane: LaneId, seq: u64, budget: u32 },
}

#[derive(Debug)]
pub enum Reply {
    /// The batch is readable and, if it required that, synced with all before it. It comes back empty, for reuse.
    Written(Batch),
    /// Whole runs in order, the first of which holds `seq`. None if `seq` was settled or its queue dropped.
    Loaded { lane: LaneId, seq: u64, runs: Vec<Run> },
    /// Publishers must wait, or may go on. Sent on change.
    LowDisk(bool),
    /// The store can no longer keep its promise, and the broker must exit.
    Failed(StoreError),
}
