//! Threads, sockets, signals and the clock: all that gives the shards' logic a machine to run on.

mod balance;
mod cadence;
mod clock;
mod epoll;
mod gateway;
mod logins;
mod machine;
mod mailbox;
mod membership;
mod saver;
mod sockets;
mod start;
pub mod storage;
mod tls;
mod uring;
mod worker;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

pub use clock::Clock;
pub use gateway::{accept_each, listen};
pub use machine::return_freed_memory;
pub use membership::{Joining, Membership, Premises};
pub use start::Broker;
pub use tls::{Tls, TlsOptions, UserFrom, cryptography, read_certificates};
pub use worker::Services;

use crate::mail::Link;
use crate::store::StoreError;
use crate::topology::{Edit, Topology};

pub struct Options {
    pub amqp_listen: Option<SocketAddr>,
    pub tls: Option<TlsOptions>,
    pub data_dir: PathBuf,
    /// By default, one for each CPU that the process may use.
    pub shards: Option<u16>,
    pub io: Io,
    pub spin: bool,
    /// The first administrator's name and password, in the place of guest.
    pub first_user: Option<(String, String)>,
}

/// What the admin works with. It opens the gateway, and lets go of the services at the first letter in its mailbox.
pub struct Observer {
    pub link: Link,
    pub topology: Topology,
    pub services: Arc<Services>,
    pub tls: Option<Arc<Tls>>,
    pub data_dir: PathBuf,
    pub amqp_address: Option<SocketAddr>,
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
    #[error("cannot use {path:?}: {reason}")]
    Certificate { path: PathBuf, reason: String },
    #[error("io_uring is not available: {0}")]
    NoUring(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the data directory {0:?} belongs to a node of a cluster: give --node-id and the other cluster settings")]
    Member(PathBuf),
    #[error(transparent)]
    Cluster(Box<dyn std::error::Error + Send + Sync>),
    #[error("stopped before it had joined its cluster")]
    NotJoined,
    #[error("stopped before everything was on disk, because {0}")]
    Interrupted(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What the main thread hears.
pub enum Signal {
    /// The node is a member, and its shards can start from this topology. `run` tells their clients from earlier ones.
    Joined {
        run: u64,
        topology: Vec<Edit>,
    },
    Stop,
    /// A shard has all that it holds on disk.
    Stopped,
    Failed(Error),
}
