//! What a copy does about leadership: it serves, changes the members, hands over, or stands for election.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use openraft::{ChangeMembers, EmptyNode, ServerState};
use tokio::task::JoinSet;
use tokio::time::{timeout, timeout_at};

use super::plan::{Move, Outlook};
use super::reign::Reign;
use super::{Replica, leads, members};
use crate::cluster::link::Peer;
use crate::cluster::node::Node;
use crate::cluster::raft::{LEASE, MemberId, Metrics};
use crate::cluster::status::Phase;
use crate::cluster::{Error, TICK, TOPOLOGY, next_tick};

/// A handover interrupts clients, so it waits until the same successor has looked better for this long.
const SUCCESSION_DELAY: Duration = Duration::from_millis(400);

struct Steward<'a> {
    node: &'a Arc<Node>,
    replica: &'a Arc<Replica>,
    reign: Option<Reign>,
    /// The change of members that is under way.
    moving: JoinSet<()>,
    successor: Option<(MemberId, Instant)>,
}

/// Returns only if Raft has failed.
pub async fn steer(node: &Arc<Node>, replica: &Arc<Replica>) -> Error {
    let mut steward = Steward { node, replica, reign: None, moving: JoinSet::new(), successor: None };
    let mut votes = replica.raft.watch_vote_progress();
    loop {
        let metrics = replica.metrics();
        if let Err(error) = &metrics.running_state {
            return Error::Raft { group: replica.group, reason: error.to_string() };
        }
        steward.reign.take_if(|reign| !leads(&metrics) || reign.is_over(metrics.vote.leader_id));
        if leads(&metrics) {
            steward.lead(&metrics).await;
        } else {
            steward.follow(&metrics).await;
        }
        if let Ok(Ok(())) = timeout_at(next_tick(), votes.changed()).await {
            // Whoever has just been elected can serve a round trip later.
            if votes.get().is_some_and(|vote| vote.committed && vote.leader_id.node_id == replica.id) {
                _ = replica.raft.wait(Some(TICK)).metrics(leads, "a majority").await;
            }
        }
    }
}

impl Steward<'_> {
    async fn follow(&mut self, metrics: &Metrics) {
        let Self { node, replica, .. } = *self;
        self.successor = None;
        replica.steady.store(false, Relaxed);
        let is_willing = node.phase() < Phase::Stopping;
        replica.raft.runtime_config().elect(is_willing);
        // Its link tells sooner than the election timer that the leader has gone. Its lease holds all the same.
        let claims_lead = |peer: Arc<Peer>| peer.status().copy(replica.group).is_some_and(|copy| copy.lead.is_some());
        let is_orphaned = metrics.current_leader.is_some_and(|it| !node.peers.get(it.node()).is_some_and(claims_lead));
        let is_alone = metrics.membership_config.voter_ids().eq([replica.id]);
        if is_willing && metrics.state == ServerState::Follower && (is_orphaned || is_alone) {
            _ = replica.raft.trigger().elect(true).await;
        }
    }

    async fn lead(&mut self, metrics: &Metrics) {
        let Self { node, replica, .. } = *self;
        let (group, phase, roster, view) = (replica.group, node.phase(), node.registry.roster(), node.view());
        let outlook = Outlook { group, leader: replica.id, members: &members(metrics), roster: &roster, view: &view };
        // Its list of nodes may be stale.
        if phase == Phase::Joining {
            return;
        }
        let is_committed = metrics.membership_config == metrics.committed_membership_config;
        let next = match &metrics.membership_config.get_joint_config()[..] {
            [_, .., unfinished] => Some(Move::Voters(unfinished.clone())),
            _ => outlook.next_move(),
        };
        replica.steady.store(is_committed && next.is_none() && outlook.is_steady(), Relaxed);
        self.moving.try_join_next();
        if let Some(next) = next.filter(|_| is_committed && self.moving.is_empty()) {
            self.moving.spawn(carry_out(replica.clone(), next));
        }

        let since = |id| self.successor.filter(|(known, _)| *known == id).map_or_else(Instant::now, |(_, since)| since);
        self.successor = outlook.successor().map(|id| (id, since(id)));
        let heir = self.successor.take_if(|(_, since)| phase >= Phase::Stopping || since.elapsed() >= SUCCESSION_DELAY);
        if heir.is_some() || phase == Phase::Closing {
            if let Some(reign) = self.reign.take() {
                reign.retire().await;
            }
        } else if self.reign.is_none() && group != TOPOLOGY && outlook.may_serve() {
            self.reign = Some(Reign::begin(node.clone(), replica.clone(), metrics.vote.leader_id));
        }
        if let Some((heir, _)) = heir {
            tracing::debug!(group, to = heir.node(), "handing a group over");
            _ = replica.raft.trigger().transfer_leader(heir).await;
            _ = replica.raft.wait(Some(2 * LEASE)).metrics(|now| now.vote != metrics.vote, "the handover").await;
        }
    }
}

/// A step that fails or is cut short leaves a valid membership, from which the next is planned.
async fn carry_out(replica: Arc<Replica>, step: Move) {
    tracing::debug!(group = replica.group, ?step, "changing the members of a group");
    let change = match step {
        Move::Enlist(id) => ChangeMembers::AddNodes([(id, EmptyNode {})].into()),
        Move::Dismiss(id) => ChangeMembers::RemoveNodes([id].into()),
        Move::Voters(ids) => ChangeMembers::ReplaceAllVoters(ids),
    };
    _ = timeout(4 * LEASE, replica.raft.change_membership(change, true)).await;
}
