//! From an exchange, a key and headers to the queues that get the message.
//!
//! Each exchange kind has a file that says what a match is. [`Routes::route`] walks from one exchange to the next.

mod collections;
mod consistent_hash;
mod destinations;
mod direct;
mod envelope;
mod fanout;
mod headers;
mod kind;
mod miss;
mod routes;
#[cfg(test)]
mod tests;
mod topic;
mod trie;
mod walk;

pub use consistent_hash::HashOn;
pub use destinations::{Destination, QueueId, ShardId};
pub use envelope::{Envelope, delay_of, may_name_copies};
pub use kind::Kind;
pub use miss::{Flaw, Miss};
pub use routes::{Gate, Options, Routes};
pub use walk::{Entry, Hop, MAX_TOPIC_STEPS, Scratch, Unroutable};
