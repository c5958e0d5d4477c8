//! The settings that make a broker a node of a cluster, and the commands for one.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde_json::{Value as Json, json};

use super::Failure;
use super::client::Client;
use super::output::{items, print, table};
use crate::cluster::{NODES, Secret, Settings};
use crate::runtime::listen;

#[derive(clap::Args)]
pub struct ClusterSettings {
    /// This node's number in its cluster, from 1 to 63
    #[arg(long, env = "LEVERET_NODE_ID", value_name = "N", value_parser = node_id)]
    node_id: Option<u8>,

    /// Where other nodes connect
    #[arg(long, env = "LEVERET_CLUSTER_LISTEN", value_name = "ADDR")]
    cluster_listen: Option<SocketAddr>,

    /// Where the nodes are reached, this one included: 1=HOST:PORT,2=HOST:PORT,3=HOST:PORT
    #[arg(long, env = "LEVERET_PEERS", value_name = "NODES", value_parser = peers)]
    peers: Option<BTreeMap<u8, String>>,

    /// A file with the same random text of at least 32 characters on every node
    #[arg(long, env = "LEVERET_CLUSTER_SECRET_FILE", value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
}

impl ClusterSettings {
    pub fn open(self) -> Result<Option<Settings>, Failure> {
        match (self.node_id, self.cluster_listen, self.peers, self.cluster_secret_file) {
            (None, None, None, None) => Ok(None),
            (Some(node), Some(address), Some(peers), Some(secret)) if peers.contains_key(&node) => {
                Ok(Some(Settings { node, peers, secret: Secret::read(&secret)?, listener: listen(address)? }))
            }
            (Some(node), Some(_), Some(_), Some(_)) => {
                Err(format!("--peers must say where the others reach this node: add {node}=HOST:PORT").into())
            }
            _ => Err("--node-id, --cluster-listen, --peers and --cluster-secret-file go together".into()),
        }
    }
}

#[derive(clap::Args)]
pub struct Removal {
    #[arg(value_parser = node_id)]
    id: u8,
}

impl Removal {
    pub fn run(self, client: &Client) -> Result<(), Failure> {
        client.send("DELETE", &format!("cluster/nodes/{}", self.id), [])?;
        print(&format!("node {} is leaving, and exits when `leveret status` lists it no more", self.id))
    }
}

/// A row for each node.
pub fn describe(cluster: &Json) -> String {
    let row = |node: &Json| {
        let notes =
            [("leaving", "leaving"), ("low_disk", "low on disk")].into_iter().filter(|(key, _)| node[key] == true);
        json!({ "node": node, "notes": Vec::from_iter(notes.map(|(_, note)| note)) })
    };
    let columns = [
        ("NODE", "/node/id"),
        ("ADDRESS", "/node/address"),
        ("STATE", "/node/state"),
        ("VERSION", "/node/version"),
        ("LEADS", "/node/leads"),
        ("COPIES", "/node/copies"),
        ("LAG", "/node/lag"),
        ("", "/notes"),
    ];
    let verdict = match items(&cluster["groups"]).filter(|group| group["leader"].is_null()).count() {
        0 if cluster["settled"] == true => "every group is served".into(),
        0 => "every group is served, and copies or leaders are moving".into(),
        leaderless => format!("{leaderless} GROUPS HAVE NO LEADER"),
    };
    format!("\ncluster: {verdict}\n{}", table(&items(&cluster["nodes"]).map(row).collect(), &columns))
}

fn node_id(text: &str) -> Result<u8, String> {
    let number = text.trim().parse().ok().filter(|number| NODES.contains(number));
    number.ok_or_else(|| format!("a node's id is a number from {} to {}", NODES.start(), NODES.end()))
}

fn peers(text: &str) -> Result<BTreeMap<u8, String>, String> {
    let mut peers = BTreeMap::new();
    for peer in text.split(',').map(str::trim).filter(|peer| !peer.is_empty()) {
        let is_address = |address: &str| {
            address
                .rsplit_once(':')
                .is_some_and(|(host, port)| !host.is_empty() && matches!(port.parse::<u16>(), Ok(1..)))
        };
        let parts = peer.split_once('=').map(|(id, address)| (id, address.trim())).filter(|(_, it)| is_address(it));
        let (id, address) = parts.ok_or_else(|| format!("expected ID=HOST:PORT, not {peer:?}"))?;
        if peers.values().any(|known| known == address) || peers.insert(node_id(id)?, address.to_owned()).is_some() {
            return Err(format!("{peer:?} repeats the id or the address of another node"));
        }
    }
    Ok(peers)
}
