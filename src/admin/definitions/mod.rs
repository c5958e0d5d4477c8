//! Definitions files, in RabbitMQ's format.

mod export;
mod import;

pub use export::{export, export_vhost};
pub use import::Definitions;
