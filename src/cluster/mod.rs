//! Replication, and the links between nodes. `docs/clustering.md` says what it promises.
//!
//! A node's shards know nothing of it. They post mail, and what is not for one of them goes to the [`agent`].
//!
//! - One Raft group holds the topology and the list of nodes: the [`registry`].
//! - Twelve more hold the durable queues. The leader of such a [`group`] runs an ordinary shard without connections,
//!   whose batches for the store are the group's entries.
//! - Logs and queues lie in the same stores, the [`vault`]s. All of it runs on a tokio runtime beside the shards.

mod agent;
mod founding;
mod group;
mod identity;
mod link;
mod node;
mod overview;
mod raft;
mod registry;
mod status;
mod vault;

use std::collections::BTreeMap;
use std::io;
use std::mem::ManuallyDrop;
use std::net::TcpListener;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

pub use link::{Envelope, Frame, Secret, read_frame};
pub use overview::{CopyState, GroupState, Handle, NodeState, Overview, Presence};

use crate::runtime::{self, Joining, Membership, Premises};
use crate::store::StoreError;
use crate::topology::GROUPS;
use node::Node;

pub const NODES: RangeInclusive<u8> = 1..=63;

/// The group of the registry comes after those of the queues.
const TOPOLOGY: u8 = GROUPS;
/// How long a client's or an operator's change waits for a majority.
const MAJORITY_PATIENCE: Duration = Duration::from_secs(10);
/// How often a node tells the others how it is, and looks at what needs doing.
const TICK: Duration = Duration::from_millis(100);
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Settings {
    pub node: u8,
    pub listener: TcpListener,
    /// Where this node and some others are reached, as `host:port`.
    pub peers: BTreeMap<u8, String>,
    pub secret: Secret,
}

/// Ends the process.
type Reporter = Arc<dyn Fn(Error) + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the cluster secret in {path:?}: {reason}")]
    Secret { path: PathBuf, reason: String },
    #[error("the data directory belongs to node {found}, not to node {given}")]
    OtherNode { found: u8, given: u8 },
    #[error("the data directory has cluster format {0}, which this version of leveret does not read")]
    Format(u64),
    #[error("{0}; to join as a new node, start it with an empty data directory")]
    Dismissed(link::Refusal),
    #[error("{0}; empty this node's data directory, and the others will give it a new copy")]
    Damaged(crate::store::Damage),
    #[error("this node has data of its own, and so can found a cluster but not join one: use an empty data directory")]
    OwnData,
    #[error("nodes {0:?} all have data of their own, and only one can bring its data into a cluster")]
    Rivals(Vec<u8>),
    #[error("replication has failed in group {group}: {reason}")]
    Raft { group: u8, reason: String },
    #[error(transparent)]
    Store(StoreError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        if let StoreError::Damaged(damage) = error { Self::Damaged(damage) } else { Self::Store(error) }
    }
}

impl From<Error> for runtime::Error {
    fn from(error: Error) -> Self {
        Self::Cluster(error.into())
    }
}

impl Settings {
    /// `handle` is set once the node has begun to join.
    pub fn joining(self, handle: &mut Option<Handle>) -> Joining<'_> {
        let node = self.node;
        let begin = |premises: Premises| {
            let threads = usize::from(premises.link.shards().min(GROUPS.into()));
            let runtime =
                Builder::new_multi_thread().worker_threads(threads).thread_name("cluster").enable_all().build()?;
            let node = runtime.block_on(async { Node::start(self, premises, threads) })?;
            *handle = Some(Handle(node.clone()));
            Ok(Box::new(Cluster { runtime: ManuallyDrop::new(runtime), node }) as _)
        };
        Joining { node, begin: Box::new(begin) }
    }
}

/// This process's part in a cluster.
struct Cluster {
    /// It ends with the process. Dropping it would cut the ground from under tasks that expect none of that.
    runtime: ManuallyDrop<Runtime>,
    node: Arc<Node>,
}

impl Membership for Cluster {
    fn bell(&self) -> Box<dyn Fn() + Send + Sync> {
        let agent = self.node.agent.clone();
        Box::new(move || agent.ring())
    }

    fn hand_over(&self) {
        self.runtime.block_on(self.node.hand_over());
    }

    fn leave(&self) -> Result<(), runtime::Error> {
        Ok(self.runtime.block_on(self.node.close())?)
    }
}

/// All of a node's chores fall due at the same moments, so that an idle one wakes once for them.
fn next_tick() -> tokio::time::Instant {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    let ticks = FIRST.elapsed().as_millis() / TICK.as_millis() + 1;
    (*FIRST + Duration::from_millis((ticks * TICK.as_millis()) as u64)).into()
}

async fn tick() {
    tokio::time::sleep_until(next_tick()).await;
}

/// Waits for a condition that nothing announces, and returns whether it came about in time.
async fn poll(patience: Duration, condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + patience;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        tokio::time::sleep(TICK / 5).await;
    }
    true
}
