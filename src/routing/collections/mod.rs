//! The containers under the routing tables. None of them knows about AMQP.

mod labels;
mod map;
mod sorted;
mod text;
mod visited;

pub use labels::{Label, Labels};
pub use map::{Map, Slot};
pub use sorted::Sorted;
pub use text::Text;
pub use visited::Visited;
