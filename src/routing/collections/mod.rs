//! The containers under the routing tables. None of them knows about AMQP.

mod labels;
mod map;
mod sorted;
mod visited;

pub use labels::{Label, Labels};
pub use map::{Map, Slot, Text};
pub use sorted::Sorted;
pub use visited::Visited;
