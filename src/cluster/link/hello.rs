//! How two nodes that share the secret decide whether to link.

use std::collections::BTreeMap;
use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::tls::Stream;
use super::wire::{self, PROTOCOL};
use crate::cluster::identity::Boot;
use crate::cluster::node::Node;
use crate::cluster::status::Status;
use crate::cluster::vault::wrap;
use crate::cluster::{NODES, VERSION};

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub number: u8,
    pub boot: Boot,
    pub version: String,
    pub status: Status,
    /// Its own among them.
    pub addresses: BTreeMap<u8, String>,
    /// From the node that dialled: the link that this connection is for, and its line. `None` for a knock.
    pub purpose: Option<(u64, u8)>,
}

/// Worded to be read in the log of either node.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the two nodes belong to different clusters")]
    OtherCluster,
    #[error("two running nodes have the id {0}")]
    Twins(u8),
    #[error("node {found} is at the address of node {expected}")]
    Misplaced { expected: u8, found: u8 },
    #[error("node {0} has been removed from the cluster, or replaced")]
    Retired(u8),
    #[error("the data directory of node {0} is an older copy than the one that it last ran with")]
    Stale(u8),
}

async fn exchange<T: Serialize + DeserializeOwned>(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    own: T,
) -> io::Result<T> {
    stream.write_all(&wrap(&own, 0)).await?;
    stream.flush().await?;
    wire::read(stream, &mut Vec::new()).await
}

/// This much is the same in every version.
async fn agree_on(own: u32, stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<()> {
    match exchange(stream, (own, VERSION.to_owned())).await? {
        (protocol, _) if protocol == own => Ok(()),
        (protocol, version) => Err(io::Error::other(format!(
            "it runs leveret {version:?} with cluster protocol {protocol}, and this is {VERSION} with protocol {own}"
        ))),
    }
}

/// Both ends do the same. `expected` is the node that was dialled.
pub async fn greet(
    node: &Node,
    stream: &mut Stream,
    expected: Option<u8>,
    purpose: Option<(u64, u8)>,
) -> io::Result<Hello> {
    agree_on(PROTOCOL, stream).await?;
    let (number, boot, status, addresses) = (node.number, node.boot, node.status(), node.peers.addresses());
    let hello = exchange(stream, Hello { number, boot, version: VERSION.into(), status, addresses, purpose }).await?;
    if !hello.addresses.keys().all(|number| NODES.contains(number)) || !hello.addresses.contains_key(&hello.number) {
        return Err(io::Error::other("it sent a bad greeting"));
    }
    let verdict = judge(node, &hello, expected);
    let theirs = exchange(stream, verdict.clone()).await;
    verdict.map_err(io::Error::other)?;
    if let Err(refusal) = theirs? {
        if matches!(refusal, Refusal::Retired(_) | Refusal::Stale(_)) {
            node.dismiss(refusal.clone()).await;
        }
        return Err(io::Error::other(refusal));
    }
    node.peers.learn(&hello);
    Ok(hello)
}

fn judge(node: &Node, hello: &Hello, expected: Option<u8>) -> Result<(), Refusal> {
    let Hello { number, boot, .. } = *hello;
    admit(node, number, boot, &hello.status)?;
    let twin = node.peers.get(number).filter(|peer| peer.boot.incarnation != boot.incarnation);
    match expected {
        _ if number == node.number || twin.is_some() => Err(Refusal::Twins(number)),
        Some(expected) if expected != number => Err(Refusal::Misplaced { expected, found: number }),
        _ => Ok(()),
    }
}

/// What must stay true of a peer for as long as it is linked.
pub fn admit(node: &Node, number: u8, boot: Boot, status: &Status) -> Result<(), Refusal> {
    let roster = node.registry.roster();
    if node.cluster().zip(status.cluster).is_some_and(|(own, theirs)| own != theirs) {
        Err(Refusal::OtherCluster)
    } else if roster.retired.contains(&boot.incarnation) {
        Err(Refusal::Retired(number))
    } else if roster.nodes.get(&number).is_some_and(|known| known.boot.outdates(boot)) {
        Err(Refusal::Stale(number))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn both_ends_refuse_another_protocol_and_say_which() {
        let (mut old, mut new) = tokio::io::duplex(1024);
        assert!(tokio::try_join!(agree_on(1, &mut old), agree_on(1, &mut new)).is_ok());
        let (old, new) = tokio::join!(agree_on(1, &mut old), agree_on(2, &mut new));
        assert!(old.unwrap_err().to_string().contains("with cluster protocol 2"));
        assert!(new.unwrap_err().to_string().contains("with cluster protocol 1"));
    }
}
