//! What the whole cluster agrees on: its topology and its nodes. Every node carries out the same steps in order.

mod proposer;
mod roster;
mod watch;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::task::{spawn_blocking, yield_now};

pub use proposer::keep_proposing;
pub use roster::{Resident, Roster};
pub use watch::keep_watch;

use super::agent::{Event, Postbox};
use super::identity::Boot;
use crate::mail::{Reply, Scope};
use crate::protocol::{Exception, ReplyCode};
use crate::topology::{Change, Edit, Outcome, Placement, Topology};
use proposer::Proposer;

/// An entry of the topology's group: some steps of one node, by their serial numbers.
#[derive(Serialize, Deserialize)]
pub struct Proposal {
    node: u8,
    boot: Boot,
    steps: Vec<(u64, Step)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    /// The first of each start. The queues of its last one are dropped.
    Arrive {
        address: String,
        shards: u16,
    },
    /// With the group and reign of a queue that asks. A leader that has been succeeded deletes nothing.
    Change(Box<Change>, Option<(u8, u64)>),
    Reign {
        group: u8,
        reign: u64,
    },
    /// Drops the queues that live on a node, unless it has been started again.
    Vacate(u8, Boot),
    Remove(u8),
    /// A node that is being removed has no copy left.
    Retire(u8),
}

#[derive(Serialize, Deserialize)]
pub struct Image {
    pub version: u64,
    pub last_uid: u64,
    pub roster: Roster,
    pub edits: Vec<Edit>,
}

impl Image {
    pub fn encode(&self) -> Bytes {
        postcard::to_stdvec(self).expect("the topology is plain data").into()
    }
}

pub struct Registry {
    /// Locked for the whole of an entry, and while the agent is told of it.
    state: Mutex<State>,
    /// A copy for those who cannot wait for that.
    roster: RwLock<Arc<Roster>>,
    proposer: Proposer,
    agent: Arc<Postbox>,
}

struct State {
    topology: Topology,
    /// How many lists of edits it has had, which is the same on every node.
    version: u64,
    roster: Roster,
}

impl Registry {
    pub fn new(node: u8, boot: Boot, agent: Arc<Postbox>) -> Self {
        let state = State { topology: Topology::new(1, 0), version: 0, roster: Roster::default() };
        Self { state: state.into(), roster: RwLock::default(), proposer: Proposer::new(node, boot), agent }
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.roster.read().clone()
    }

    /// Gives the topology as it is where `event` comes among the edits that the agent hears of.
    pub async fn attach(&self, event: Event) -> Vec<Edit> {
        let state = self.state.lock().await;
        self.agent.send(event);
        state.topology.image()
    }

    pub async fn image(&self) -> Bytes {
        let State { topology, version, roster } = &*self.state.lock().await;
        let (version, last_uid) = (*version, topology.last_uid);
        let image = Image { version, last_uid, roster: roster.clone(), edits: topology.image() };
        spawn_blocking(move || image.encode()).await.expect("a panic ends the process")
    }

    pub async fn restore(&self, image: &[u8]) -> io::Result<()> {
        let mut state = self.state.lock().await;
        let edits = tokio::task::block_in_place(|| {
            let Image { version, last_uid, roster, edits } = postcard::from_bytes(image).map_err(io::Error::other)?;
            (state.version, state.topology.last_uid, state.roster) = (version, last_uid, roster);
            io::Result::Ok(state.topology.become_image(&edits))
        })?;
        self.agent.send(Event::Edits { version: state.version, edits: edits.into() });
        *self.roster.write() = Arc::new(state.roster.clone());
        self.proposer.restored(&state.roster);
        Ok(())
    }

    pub async fn apply(&self, entry: &[u8]) -> io::Result<()> {
        let Proposal { node, boot, steps } = postcard::from_bytes(entry).map_err(io::Error::other)?;
        let state = &mut *self.state.lock().await;
        for (serial, step) in steps {
            if let Step::Arrive { .. } = step {
                state.roster.admit(node, boot);
            }
            let resident = state.roster.nodes.get_mut(&node).filter(|it| it.boot == boot && it.serial < serial);
            let Some(resident) = resident else { continue };
            resident.serial = serial;
            state.topology.placement = Placement::Clustered { node, shards: resident.shards };
            let is_change = matches!(step, Step::Change(..));
            let reply = self.carry_out(state, node, step).await.unwrap_or_else(Reply::Refused);
            if !is_change {
                *self.roster.write() = Arc::new(state.roster.clone());
            }
            self.proposer.applied(boot, serial, reply, state.version);
        }
        Ok(())
    }

    async fn carry_out(&self, state: &mut State, node: u8, step: Step) -> Result<Reply, Exception> {
        let roster = &mut state.roster;
        let mut begin_reign = |group: u8, reign| {
            let last = roster.reigns.get_mut(usize::from(group)).filter(|last| **last <= reign);
            last.map(|last| *last = reign).ok_or_else(|| ReplyCode::ResourceError.because("the queue has a new leader"))
        };
        match step {
            Step::Arrive { address, shards } => {
                roster.nodes.entry(node).and_modify(|it| (it.address, it.shards) = (address, shards.max(1)));
                self.vacate(state, node).await;
            }
            Step::Change(change, from) => {
                from.map_or(Ok(()), |(group, reign)| begin_reign(group, reign))?;
                return self.change(state, *change).await;
            }
            Step::Reign { group, reign } => begin_reign(group, reign)?,
            Step::Vacate(number, boot) if roster.nodes.get(&number).is_some_and(|it| it.boot == boot) => {
                self.vacate(state, number).await;
            }
            Step::Remove(number) => roster.begin_removal(number)?,
            Step::Retire(number) if roster.retire(number) => self.vacate(state, number).await,
            Step::Vacate(..) | Step::Retire(_) => {}
        }
        Ok(Reply::Done)
    }

    /// A large change goes to the shards in the same bounded steps as on a broker alone.
    async fn change(&self, state: &mut State, mut change: Change) -> Result<Reply, Exception> {
        loop {
            let mut edits = Vec::new();
            let outcome = state.topology.execute(change, &mut edits);
            if !edits.is_empty() {
                state.version += 1;
                self.agent.send(Event::Edits { version: state.version, edits: edits.into() });
            }
            match outcome? {
                Outcome::Continue(rest) => change = *rest,
                Outcome::Done { .. } => return Ok(Reply::Done),
                Outcome::Declared(queue) => return Ok(Reply::Declared(queue)),
            }
            yield_now().await;
        }
    }

    async fn vacate(&self, state: &mut State, node: u8) {
        let queues = state.topology.vhosts().flat_map(|vhost| vhost.queues(None));
        let mut doomed: Vec<_> = queues.filter(|queue| queue.id.shard.scope() == Scope::Node(node)).cloned().collect();
        doomed.sort_unstable_by_key(|queue| queue.id.uid);
        for queue in doomed {
            _ = self.change(state, Change::ForgetQueue(queue)).await;
            tokio::task::consume_budget().await;
        }
    }
}
