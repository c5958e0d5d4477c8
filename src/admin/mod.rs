//! The HTTP API and the metrics, on a thread of their own.
//!
//! The admin is an observer in the mesh. It keeps a copy of the topology, so that listings and permission checks never
//! touch a shard, and for all else it sends mail as a channel would.

mod api;
mod console;
mod definitions;
mod describe;
mod error;
mod http;
mod json;
mod office;
mod shards;
mod specs;
mod stats;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use parking_lot::{Mutex, RwLockReadGuard};

pub use api::messages::DEATH_REASONS;
pub use definitions::Definitions;
pub use http::endpoints;
pub use json::decode_text;

use crate::cluster::Handle;
use crate::mail::Scope;
use crate::routing::ShardId;
use crate::runtime::{self, Observer, Services, Tls};
use crate::topology::Topology;
use http::{Port, Sessions};
use office::Office;
use stats::Stats;

pub struct Options {
    pub http_listen: Option<SocketAddr>,
    pub metrics_listen: Option<SocketAddr>,
    /// These two need certificates.
    pub https_listen: Option<SocketAddr>,
    pub amqps_listen: Option<SocketAddr>,
    /// The names, beside `localhost`, by which a listener on loopback may be addressed.
    pub http_hosts: Vec<String>,
    /// Imported before any client is served.
    pub definitions: Option<Definitions>,
    pub cluster: Option<Handle>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Runtime(#[from] runtime::Error),
    #[error("cannot import the definitions: {0}")]
    Import(#[from] error::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

#[derive(Debug, Clone, Copy)]
pub struct Listener {
    /// As RabbitMQ names it.
    pub protocol: &'static str,
    pub address: SocketAddr,
}

/// What all requests share.
pub struct Admin {
    office: Office,
    services: Arc<Services>,
    tls: Option<Arc<Tls>>,
    stats: Mutex<Stats>,
    sessions: Mutex<Sessions>,
    node: String,
    started: u64,
    data_dir: PathBuf,
    listeners: Vec<Listener>,
    http_hosts: Vec<String>,
}

impl Admin {
    fn topology(&self) -> RwLockReadGuard<'_, Topology> {
        self.office.topology()
    }

    fn now(&self) -> u64 {
        self.services.clock.now()
    }

    /// The name of the node that a connection's shard is on.
    fn node_of(&self, shard: ShardId) -> String {
        match shard.scope() {
            Scope::Node(node) if self.office.cluster.is_some() => node_name(node),
            _ => self.node.clone(),
        }
    }
}

/// Of a node in a cluster.
fn node_name(node: u8) -> String {
    format!("leveret@node{node}")
}

/// Returns all of the node's listeners once they serve. The thread ends when the broker stops.
pub fn start(observer: Observer, options: Options) -> Result<Vec<Listener>, StartError> {
    let Observer { link, topology, services, tls, data_dir, amqp_address } = observer;
    let mut listeners = Vec::from_iter(amqp_address.map(|address| Listener { protocol: "amqp", address }));
    let mut listen = |protocol, address: Option<SocketAddr>| {
        let Some(socket) = address.map(runtime::listen).transpose()? else { return Ok(None) };
        listeners.push(Listener { protocol, address: socket.local_addr()? });
        Ok::<_, runtime::Error>(Some(socket))
    };
    let amqps = listen("amqp/ssl", options.amqps_listen)?.zip(tls.clone());
    let ports = [
        (listen("http", options.http_listen)?, Port::Plain),
        (listen("https", options.https_listen)?, Port::Secure),
        (listen("http/prometheus", options.metrics_listen)?, Port::Metrics),
    ];
    let started = services.clock.now();
    let alone = || format!("leveret@{}", rustix::system::uname().nodename().to_string_lossy());
    let node = options.cluster.as_ref().map_or_else(alone, |cluster| node_name(cluster.node()));
    let admin = Arc::new(Admin {
        office: Office::new(link, topology, services.clone(), options.cluster),
        services,
        tls,
        stats: Stats::new(started).into(),
        sessions: Mutex::default(),
        node,
        started,
        data_dir,
        listeners: listeners.clone(),
        http_hosts: options.http_hosts,
    });
    // One thread for hashing passwords, which takes 19 MiB at a time.
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1).build()?;
    if let Some(definitions) = options.definitions {
        executor.block_on(async {
            tokio::select! {
                outcome = definitions.import_at_start(&admin) => outcome,
                () = admin.office.run() => Ok(()),
            }
        })?;
    }
    for (socket, port) in ports {
        socket.map(|socket| executor.spawn(http::serve(admin.clone(), socket, port)));
    }
    amqps.map(|(socket, tls)| executor.spawn(tls.serve_amqp(socket, admin.services.clone())));
    api::cluster::answer_nodes(&admin, &executor);
    executor.spawn(stats::keep(admin.clone()));
    executor.spawn(runtime::return_freed_memory());
    admin.services.gateway.open();
    thread::Builder::new().name("admin".into()).spawn(move || executor.block_on(admin.office.run()))?;
    Ok(listeners)
}
