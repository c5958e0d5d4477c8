//! What openraft needs of its user: a log, a state machine and a network. All groups have the same types.

mod log;
mod machine;
mod network;
mod records;
mod snapshot;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::{Config, EmptyNode, SnapshotPolicy, alias};
use serde::{Deserialize, Serialize};

pub use log::Log;
pub use machine::Machine;
pub use network::{Network, Request, Response, serve};
pub use records::{Export, transcribe};

openraft::declare_raft_types!(pub Types: D = Payload, R = (), NodeId = MemberId, Node = EmptyNode);

pub type Raft = openraft::Raft<Types, Machine>;
pub type Metrics = openraft::RaftMetrics<Types>;
pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type LeaderId = alias::LeaderIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Membership = alias::StoredMembershipOf<Types>;

/// The lanes of a group's books.
const LOG_LANE: u16 = 0;
const STATE_LANE: u16 = 1;

/// How long followers stand by a silent leader, and a leader without their answers takes writes.
pub const LEASE: Duration = Duration::from_millis(1200);

pub fn config() -> Arc<Config> {
    let lease = LEASE.as_millis() as u64;
    let config = Config {
        // openraft also ignores an answer that takes longer than this.
        heartbeat_interval: lease / 4,
        election_timeout_min: lease / 2,
        election_timeout_max: lease,
        enable_pre_vote: Some(true),
        enable_leader_restore: Some(false),
        broadcast_submitted_on_append: Some(true),
        backoff: Some("20ms 50ms 100ms ...100ms".into()),
        // The group's upkeep takes snapshots and purges, by bytes and by what its members still need.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // A follower that has lost entries must not take its leader down.
        allow_log_reversion: Some(true),
        ..Config::default()
    };
    Arc::new(config.validate().expect("the timings fit each other"))
}

/// A batch of the store's records, or in the topology's group a proposal.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Payload(pub Bytes);

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn payload(entry: &Entry) -> &Bytes {
    static NONE: Bytes = Bytes::new();
    if let openraft::EntryPayload::Normal(Payload(bytes)) = &entry.payload { bytes } else { &NONE }
}

/// One copy of one group: its node's number, and random bits that are lost with the copy. Whoever has lost what it
/// promised to keep is a stranger to the group, and has no vote until it has been given everything again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(u64);

impl MemberId {
    pub fn fresh(node: u8) -> Self {
        Self(rand::random::<u64>() << 8 | u64::from(node))
    }

    pub fn node(self) -> u8 {
        self.0 as u8
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{:x}", self.node(), self.0 >> 8)
    }
}
