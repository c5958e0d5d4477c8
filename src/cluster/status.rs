//! What each node tells the others about itself, ten times a second.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::raft::MemberId;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Status {
    pub cluster: Option<NonZeroU64>,
    /// It is in no cluster, and has been a broker alone.
    pub has_data: bool,
    pub phase: Phase,
    /// Its shards are running.
    pub has_shards: bool,
    /// A bit for each node that it is linked to.
    pub links: u64,
    /// By group.
    pub copies: Vec<Option<CopyStatus>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    /// Its topology may be stale.
    #[default]
    Joining,
    Running,
    /// It hands on what it leads.
    Stopping,
    /// Its clients have gone, and it serves no group.
    Closing,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CopyStatus {
    pub member: MemberId,
    pub applied: Option<u64>,
    pub low_disk: bool,
    pub lead: Option<Lead>,
}

/// From a leader that a majority follows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Lead {
    pub term: u64,
    pub serving: bool,
    /// The members are those that it should have.
    pub steady: bool,
    pub members: Vec<Member>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Member {
    pub id: MemberId,
    pub voter: bool,
    /// How many entries it lacks. `None` before it has any from this leader.
    pub lag: Option<u64>,
}

impl Status {
    pub fn copy(&self, group: u8) -> Option<&CopyStatus> {
        self.copies.get(usize::from(group))?.as_ref()
    }

    pub fn is_linked_to(&self, node: u8) -> bool {
        self.links >> node & 1 != 0
    }

    pub fn serves_queues(&self) -> bool {
        (0..super::TOPOLOGY).any(|group| self.copy(group).and_then(|it| it.lead.as_ref()).is_some_and(|it| it.serving))
    }
}

/// The last status of a node and of each that it is linked to.
#[derive(Default)]
pub struct View(pub BTreeMap<u8, Arc<Status>>);

impl View {
    /// Of a member that is running and within reach.
    pub fn copy(&self, group: u8, member: MemberId) -> Option<&CopyStatus> {
        self.0.get(&member.node())?.copy(group).filter(|copy| copy.member == member)
    }

    /// The node that leads a group, as far as can be seen.
    pub fn leader(&self, group: u8) -> Option<(u8, &Lead)> {
        let leads = self.0.iter().filter_map(|(&node, status)| Some((node, status.copy(group)?.lead.as_ref()?)));
        leads.max_by_key(|(_, lead)| lead.term)
    }
}
