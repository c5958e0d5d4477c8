//! What an operator sees of a cluster, and can do to it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::link::Line;
use super::node::Node;
use super::raft::{Request, Response};
use super::registry::Step;
use super::status::{Member, Phase};
use super::{MAJORITY_PATIENCE, TOPOLOGY, VERSION, group};
use crate::mail::Reply;
use crate::protocol::Exception;
use crate::routing::ShardId;

/// Gives a node's row of `/api/nodes`, as JSON.
pub type Describer = Box<dyn Fn() -> BoxFuture<'static, Option<String>> + Send + Sync>;

/// Can be used on any thread.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Node>);

/// The cluster as one node sees it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Overview {
    pub node: u8,
    /// Every group is served from where it should be, and no copy is moving.
    pub settled: bool,
    pub nodes: Vec<NodeState>,
    pub topology: GroupState,
    /// By number.
    pub groups: Vec<GroupState>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NodeState {
    pub id: u8,
    pub address: String,
    pub state: Presence,
    /// It is being removed.
    pub leaving: bool,
    pub shards: u16,
    /// These three are known only of a node that is within reach.
    pub version: Option<String>,
    pub low_disk: bool,
    pub linked: Vec<u8>,
    /// Of the groups of queues: how many it leads and votes in, and the most entries that it lacks in one.
    pub leads: usize,
    pub copies: usize,
    pub lag: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Joining,
    Running,
    Stopping,
    Unreachable,
}

/// Empty while no leader is within reach.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct GroupState {
    pub leader: Option<u8>,
    pub term: u64,
    pub copies: Vec<CopyState>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CopyState {
    pub node: u8,
    /// One that does not vote yet is catching up.
    pub voter: bool,
    pub online: bool,
    /// How many of the leader's entries it lacks, if that is known.
    pub lag: Option<u64>,
}

impl Overview {
    /// Whether some group would have no majority without this node.
    pub fn is_critical(&self) -> bool {
        self.groups.iter().chain([&self.topology]).any(|group| {
            let voters = || group.copies.iter().filter(|copy| copy.voter);
            2 * voters().filter(|copy| copy.online && copy.node != self.node).count() <= voters().count()
        })
    }
}

impl Handle {
    pub fn node(&self) -> u8 {
        self.0.number
    }

    /// The shards of other nodes and of groups that can be asked now, each with whether it runs on this node.
    pub fn other_hosts(&self) -> Vec<(ShardId, bool)> {
        let (own, view, roster) = (self.0.number, self.0.view(), self.0.registry.roster());
        let is_open = |node| node != own && view.0.get(&node).is_some_and(|status| status.has_shards);
        let nodes = roster.nodes.iter().filter(|(node, _)| is_open(**node));
        let shards = nodes.flat_map(|(&node, it)| (0..it.shards).map(move |index| ShardId::on(node, index as u8)));
        let groups = (0..TOPOLOGY).filter_map(|group| {
            let (leader, _) = view.leader(group).filter(|(_, lead)| lead.serving)?;
            Some((ShardId::of_group(group), leader == own))
        });
        shards.map(|shard| (shard, false)).chain(groups).collect()
    }

    pub fn overview(&self) -> Overview {
        let (node, view, roster) = (&self.0, self.0.view(), self.0.registry.roster());
        let group = |group| {
            let Some((leader, lead)) = view.leader(group).filter(|(_, lead)| lead.serving) else {
                return GroupState::default();
            };
            let copy = |&Member { id, voter, lag }| CopyState {
                node: id.node(),
                voter,
                online: view.copy(group, id).is_some(),
                lag,
            };
            let mut copies: Vec<_> = lead.members.iter().map(copy).collect();
            copies.sort_by_key(|copy| copy.node);
            GroupState { leader: Some(leader), term: lead.term, copies }
        };
        let groups = Vec::from_iter((0..TOPOLOGY).map(group));
        let nodes = roster.nodes.iter().map(|(&id, resident)| {
            let status = view.0.get(&id);
            let copies = || groups.iter().flat_map(|group| &group.copies).filter(|copy| copy.node == id);
            let version = node.peers.get(id).map(|peer| peer.version.clone());
            NodeState {
                id,
                address: resident.address.clone(),
                state: match status.map(|status| status.phase) {
                    Some(Phase::Joining) => Presence::Joining,
                    Some(Phase::Running) => Presence::Running,
                    Some(Phase::Stopping | Phase::Closing) => Presence::Stopping,
                    None => Presence::Unreachable,
                },
                leaving: resident.leaving,
                shards: resident.shards,
                version: version.or_else(|| (id == node.number).then(|| VERSION.into())),
                low_disk: status.is_some_and(|status| status.copies.iter().flatten().any(|copy| copy.low_disk)),
                linked: roster
                    .nodes
                    .keys()
                    .copied()
                    .filter(|&to| status.is_some_and(|it| it.is_linked_to(to)))
                    .collect(),
                leads: groups.iter().filter(|group| group.leader == Some(id)).count(),
                copies: copies().filter(|copy| copy.voter).count(),
                lag: copies().filter_map(|copy| copy.lag).max(),
            }
        });
        let nodes = nodes.collect();
        Overview { node: node.number, settled: group::is_settled(node), nodes, topology: group(TOPOLOGY), groups }
    }

    /// Lets other nodes ask how this one is.
    pub fn describe_with(&self, describer: Describer) {
        _ = self.0.describer.set(describer);
    }

    pub async fn description_of(&self, node: u8) -> Option<String> {
        let response = self.0.peers.get(node)?.call(Line::Control, Request::Describe).await?;
        if let Response::Described(description) = response { Some(description) } else { None }
    }

    /// Begins to remove a node. It is gone once its copies have moved to the others.
    pub async fn remove(&self, node: u8) -> Result<(), Exception> {
        match self.0.registry.propose(Step::Remove(node), Some(MAJORITY_PATIENCE)).await {
            Reply::Refused(refusal) => Err(refusal),
            _ => Ok(()),
        }
    }
}
