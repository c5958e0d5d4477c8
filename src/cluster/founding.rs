//! How a node comes to be in a cluster.
//!
//! The founder begins as the only member of every group, with a state that no log leads up to. So the others get it
//! as a snapshot, as any later node does, and a broker that has data grows into a cluster in the same way.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use bytes::Bytes;
use openraft::SnapshotMeta;
use openraft::storage::RaftLogStorage;
use tokio::task::block_in_place;

use super::group::note_clean_stop;
use super::node::Node;
use super::raft::{Export, LeaderId, Log, LogId, Machine, Membership, Vote};
use super::registry::{Image, Resident, Roster};
use super::vault::{Side, Vault};
use super::{Error, TOPOLOGY, poll};
use crate::store::{self, Batch, DataDir, Definitions, Keep};
use crate::topology::{Edit, Placement, QueueType};

const REMINDER_INTERVAL: Duration = Duration::from_secs(5);

/// Returns the cluster's id. A new one is founded only if every node that any has heard of is linked and in none.
pub async fn find_or_found(
    node: &Arc<Node>,
    directory: &DataDir,
    first: impl FnOnce() -> Vec<Edit>,
) -> Result<NonZeroU64, Error> {
    // An attempt to found one may have been cut short.
    for group in 0..=TOPOLOGY {
        node.vault(group).erase(group, |_| true).await;
    }
    let missing = || {
        let numbers = node.peers.addresses().into_keys();
        numbers.filter(|&number| number != node.number && node.peers.get(number).is_none()).collect::<Vec<_>>()
    };
    let existing = || node.peers.all().iter().find_map(|peer| peer.status().cluster);
    let holders = || {
        let peers = node.peers.all().into_iter().filter(|peer| peer.status().has_data).map(|peer| peer.number);
        peers.chain(node.has_data.then_some(node.number)).collect::<Vec<_>>()
    };
    let is_founder = || match &holders()[..] {
        [] => node.peers.addresses().into_keys().next() == Some(node.number),
        holders => holders.contains(&node.number),
    };
    while !poll(REMINDER_INTERVAL, || existing().is_some() || (missing().is_empty() && is_founder())).await {
        tracing::warn!(missing = ?missing(), "waiting for all peers, to found a cluster");
    }
    match existing() {
        Some(_) if node.has_data => Err(Error::OwnData),
        Some(cluster) => Ok(cluster),
        None if holders().len() > 1 => Err(Error::Rivals(holders())),
        None => {
            tracing::info!(with_data = node.has_data, "founding a cluster");
            found(node, directory, first).await?;
            Ok(rand::random())
        }
    }
}

async fn found(node: &Node, directory: &DataDir, first: impl FnOnce() -> Vec<Edit>) -> Result<(), Error> {
    let (run, edits) = block_in_place(|| match node.has_data {
        true => Definitions::open(directory, 1, Vec::new).map(|(_, run, edits)| (run, edits)),
        false => Ok((1, first())),
    })
    .map_err(Error::Store)?;
    let placement = Placement::Clustered { node: node.number, shards: node.shards };
    let edits: Vec<_> = edits.into_iter().map(|edit| placement.rehouse(edit)).collect();

    // A broker alone keeps a classic queue's transient messages only while it runs.
    let keep = |kind| if matches!(kind, QueueType::Quorum | QueueType::Stream) { Keep::All } else { Keep::Persistent };
    let keeps: HashMap<_, _> =
        edits.iter().filter_map(Edit::queue).map(|it| (it.id.uid, keep(it.queue_type))).collect();
    let recover = || store::recover(directory.disk(), 1, |uid| keeps.contains_key(&uid).then_some(0));
    let mut recovered = block_in_place(recover).map_err(Error::Store)?;
    let source = Vault::spawn(recovered.shards.remove(0).0, node.report.clone())?;
    for group in 0..TOPOLOGY {
        let machine = Machine::open(node.vault(group).clone(), group, None).await?;
        let queues = source.queues(group, Side::default()).into_iter().map(|(uid, queue)| (uid, keeps[&uid], queue));
        let mut export = Export::new(source.clone(), Side::default(), queues);
        while let Some(chunk) = export.next().await {
            machine.stage(&chunk).await;
        }
        if recovered.clean {
            let mut batch = Batch::default();
            note_clean_stop(group, &mut batch);
            machine.stage(&batch.take_encoded()).await;
        }
        begin(node, group, machine, Bytes::new()).await?;
    }
    source.close().await?;

    let image = Image { version: 0, last_uid: run << 40, roster: founders(node), edits };
    let machine = Machine::open(node.vault(TOPOLOGY).clone(), TOPOLOGY, None).await?;
    Ok(begin(node, TOPOLOGY, machine, image.encode()).await?)
}

fn founders(node: &Node) -> Roster {
    let (addresses, peers) = (node.peers.addresses(), node.peers.all());
    let boots = peers.iter().map(|peer| (peer.number, peer.boot)).chain([(node.number, node.boot)]);
    let nodes: BTreeMap<_, _> =
        boots.map(|(number, boot)| (number, Resident::new(addresses[&number].clone(), boot))).collect();
    Roster { founders: nodes.len(), nodes, ..Roster::default() }
}

/// Makes what has been staged the state of a group whose only member is this node.
async fn begin(node: &Node, group: u8, machine: Machine, image: Bytes) -> io::Result<()> {
    let (mut log, member) = Log::open(node.vault(group).clone(), group, node.number).await;
    let origin = LogId::new(LeaderId { term: 1, node_id: member }, 0);
    let alone = openraft::Membership::new_with_defaults(vec![BTreeSet::from([member])], []);
    let meta = SnapshotMeta { last_log_id: Some(origin), last_membership: Membership::new(Some(origin), alone) };
    machine.adopt(meta, image).await?;
    log.purge(origin).await?;
    log.save_vote(&Vote::new(1, member)).await
}
