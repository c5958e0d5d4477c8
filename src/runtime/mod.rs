//! Threads, sockets, signals and the clock: all that gives the shards' logic a machine to run on.

mod clock;
mod epoll;
mod gateway;
mod logins;
mod machine;
mod mailbox;
mod reactor;
mod saver;
mod sockets;
mod start;
pub mod storage;
mod uring;
mod worker;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

pub use start::Broker;

use crate::store::StoreError;

pub struct Options {
    pub amqp_listen: SocketAddr,
    pub data_dir: PathBuf,
    /// By default, one for each CPU that the process may use.
    pub shards: Option<u16>,
    pub io: Io,
    pub spin: bool,
    /// The first administrator's name and password, in the place of guest.
    pub first_user: Option<(String, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Io {
    /// io_uring where it is allowed, and otherwise epoll.
    Auto,
    Uring,
    Epoll,
}

/// Why the broker cannot start, or go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {source}")]
    Listen { address: SocketAddr, source: io::Error },
    #[error("io_uring is not available: {0}")]
    NoUring(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("stopped before everything was on disk, because {0}")]
    Interrupted(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What the main thread hears.
enum Signal {
    Stop,
    /// A shard has all that it holds on disk.
    Stopped,
    Failed(Error),
}
