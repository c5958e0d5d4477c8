//! leveret, an AMQP 0-9-1 message broker. `docs/architecture.md` is the map.

pub mod admin;
pub mod cli;
pub mod cluster;
pub mod connection;
mod ledger;
pub mod mail;
pub mod protocol;
pub mod queue;
pub mod routing;
pub mod runtime;
pub mod shard;
pub mod store;
mod sync;
pub mod topology;
