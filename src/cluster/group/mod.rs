//! A node's copy of one Raft group. Every node runs one of each, which stays empty unless the leader enlists it.

mod plan;
mod reign;
mod steward;
mod upkeep;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, LogIdOptionExt};
use tokio::sync::watch;

pub use reign::note_clean_stop;

use super::node::Node;
use super::raft::{self, LEASE, Log, Machine, MemberId, Metrics, Network, Raft};
use super::status::{CopyStatus, Lead, Member, View};
use super::{Error, TOPOLOGY};
use plan::{Outlook, wanted};

pub struct Replica {
    pub group: u8,
    pub id: MemberId,
    pub raft: Raft,
    pub machine: Machine,
    log: Log,
    serving: AtomicBool,
    steady: AtomicBool,
}

/// Keeps the node's copy of a group until `closed`.
pub async fn run(node: Arc<Node>, group: u8, mut closed: watch::Receiver<bool>) {
    let keep = async {
        loop {
            let replica = Arc::new(Replica::open(&node, group).await?);
            node.set_replica(group, Some(replica.clone()));
            let is_closed = tokio::select! {
                error = steward::steer(&node, &replica) => return Err(error),
                () = upkeep::keep_until_needless(&node, &replica) => false,
                _ = closed.wait_for(|&closed| closed) => true,
            };
            node.set_replica(group, None);
            _ = replica.raft.shutdown().await;
            replica.machine.close().await;
            if is_closed {
                return Ok(());
            }
            tracing::info!(group, "dropping a copy that has moved to another node");
            node.vault(group).erase(group, |_| true).await;
        }
    };
    keep.await.unwrap_or_else(|error| (node.report)(error));
}

impl Replica {
    async fn open(node: &Arc<Node>, group: u8) -> Result<Self, Error> {
        let vault = node.vault(group);
        let (log, id) = Log::open(vault.clone(), group, node.number).await;
        let machine = Machine::open(vault.clone(), group, (group == TOPOLOGY).then(|| node.registry.clone())).await?;
        let network = Network { node: node.clone(), group };
        let raft = Raft::new(id, raft::config(), network, log.clone(), machine.clone()).await;
        let raft = raft.map_err(|error| Error::Raft { group, reason: error.to_string() })?;
        Ok(Self { group, id, raft, machine, log, serving: false.into(), steady: false.into() })
    }

    fn metrics(&self) -> Metrics {
        self.raft.metrics().borrow_watched().clone()
    }

    pub fn status(&self, low_disk: bool) -> CopyStatus {
        let metrics = self.metrics();
        let lead = leads(&metrics).then(|| Lead {
            term: metrics.current_term,
            serving: self.group == TOPOLOGY || self.serving.load(Relaxed),
            steady: self.steady.load(Relaxed),
            members: members(&metrics),
        });
        CopyStatus { member: self.id, applied: metrics.last_applied.index(), low_disk, lead }
    }
}

/// openraft leaves a leader in office that has lost its majority. Here it stops counting as one.
fn leads(metrics: &Metrics) -> bool {
    let is_alone = metrics.membership_config.voter_ids().eq([metrics.id]);
    let is_followed = metrics.last_quorum_acked.is_some_and(|acked| acked.elapsed() < 2 * LEASE);
    metrics.state.is_leader() && (is_alone || is_followed)
}

fn members(metrics: &Metrics) -> Vec<Member> {
    let config = &metrics.membership_config;
    let lag = |id| Some(metrics.last_log_index?.saturating_sub(metrics.replication.as_ref()?.get(&id)?.index()?));
    config.nodes().map(|(&id, _)| Member { id, voter: config.voter_ids().any(|it| it == id), lag: lag(id) }).collect()
}

/// Who could take over a group that this node leads.
pub fn heir(node: &Node, group: u8, view: &View) -> Option<MemberId> {
    let metrics = node.replica(group).map(|replica| replica.metrics()).filter(leads)?;
    Outlook { group, leader: metrics.id, members: &members(&metrics), roster: &node.registry.roster(), view }
        .successor()
}

/// Whether every group is served from where it should be, and this node has the votes that it should have.
pub fn is_settled(node: &Node) -> bool {
    let (view, roster) = (node.view(), node.registry.roster());
    (0..=TOPOLOGY).all(|group| {
        let (wanted, own) = (wanted(group, &roster), node.replica(group).map(|replica| replica.id));
        view.leader(group).is_some_and(|(leader, lead)| {
            let is_placed =
                group == TOPOLOGY || wanted.first().is_none_or(|it| *it == leader || !view.0.contains_key(it));
            let votes = lead.members.iter().any(|member| member.voter && Some(member.id) == own);
            lead.serving && lead.steady && is_placed && votes == wanted.contains(&node.number)
        })
    })
}
