//! What queues keep: the form of a message, and the log and segments that hold it on disk.

mod batch;
mod error;
mod lane;
pub mod message;
mod ranges;
mod record;
mod request;

pub use batch::Batch;
pub use error::StoreError;
pub use lane::{Keep, LaneId, Note, NoteKey, Progress, RecoveredLane, RecoveredQueue, Run, Tally};
pub use message::{Message, Messages};
pub use ranges::RangeSet;
pub use request::{Reply, Request};
