//! The AMQP 0-9-1 wire format, with RabbitMQ's errata and extensions.
//!
//! Decoding borrows from the caller's buffer and never allocates. Encoding appends to a `Vec<u8>`.

pub mod frame;
pub mod heading;
pub mod method;
mod properties;
mod reply;
mod table;
mod wire;

pub use frame::{ContentHeader, Frame, FrameKind};
pub use method::{Encode, Method, MethodId};
pub use properties::{Properties, Property};
pub use reply::{Exception, ReplyCode};
pub use table::{Array, ArrayBuf, MAX_NESTING, Table, TableBuf, Value};
pub use wire::{DecodeError, LongStr};

/// What a client sends first, and what the broker answers to a protocol that it does not speak.
pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";
