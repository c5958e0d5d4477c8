//! What queues keep: the form of a message, and the log and segments that hold it on disk.

pub mod message;
mod ranges;

pub use message::{Message, Messages};
pub use ranges::RangeSet;
