//! What committed entries are applied to: a group's queues in the vault, or the registry.
//!
//! Entries gather in memory and are saved some at a time, with no sync. Until then the log has them.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use openraft::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::snapshot::Staging;
use super::{Entry, Export, LeaderId, LogId, Membership, STATE_LANE, Types, payload, transcribe};
use crate::cluster::registry::Registry;
use crate::cluster::vault::{Cell, Side, Vault, books};
use crate::store::{Batch, Keep, LaneId, RecoveredQueue, Run};

/// With this weight of entries in memory, the older half is saved.
const MAX_PENDING: usize = 8 << 20;
const ENTRY_WEIGHT: usize = 512;
/// Fewer are saved after this long, and a microsecond more for each byte of the registry's image.
const SAVE_DELAY: Duration = Duration::from_secs(1);

pub type Meta = SnapshotMetaOf<Types>;
pub type Snapshot = SnapshotOf<Types, Contents>;

#[derive(Clone)]
pub struct Machine(Arc<Shared>);

struct Shared {
    group: u8,
    vault: Arc<Vault>,
    /// In the topology's group.
    registry: Option<Arc<Registry>>,
    state: Mutex<State>,
    staging: Mutex<Option<Staging>>,
}

struct State {
    saved: Saved,
    cell: Cell,
    saved_at: Instant,
    pending: VecDeque<Entry>,
    pending_weight: usize,
    /// Rises when the queues are replaced, which spoils an export that is under way.
    generation: u64,
    /// It writes nothing more.
    closed: bool,
}

/// What the vault holds of the group.
#[derive(Default, Serialize, Deserialize)]
struct Saved {
    meta: Meta,
    side: Side,
    image: Bytes,
}

/// A snapshot that is to be sent has its queues. One that has arrived has them on the spare side.
#[derive(Default)]
pub struct Contents {
    pub(super) image: Bytes,
    pub(super) queues: Option<(Export, Machine, u64)>,
}

fn weight(entry: &Entry) -> usize {
    ENTRY_WEIGHT + payload(entry).len()
}

impl Machine {
    pub async fn open(vault: Arc<Vault>, group: u8, registry: Option<Arc<Registry>>) -> io::Result<Self> {
        let (cell, saved) = Cell::load::<Saved>(&vault, LaneId { queue: books(group), lane: STATE_LANE }).await;
        if let (Some(registry), Some(saved)) = (&registry, &saved) {
            registry.restore(&saved.image).await?;
        }
        let state = State {
            saved: saved.unwrap_or_default(),
            cell,
            saved_at: Instant::now(),
            pending: VecDeque::new(),
            pending_weight: 0,
            generation: 0,
            closed: false,
        };
        let machine = Self(Arc::new(Shared { group, vault, registry, state: state.into(), staging: None.into() }));
        machine.clear_spare_side().await;
        Ok(machine)
    }

    /// Saves the oldest entries, until no more than `rest` of their weight is left.
    async fn save(&self, state: &mut State, rest: usize) {
        if state.closed || state.pending_weight <= rest {
            return;
        }
        let Shared { vault, registry, .. } = &*self.0;
        if let Some(registry) = registry {
            state.saved.image = registry.image().await;
        }
        let State { saved, cell, pending, pending_weight, .. } = state;
        let mut count = 0;
        while *pending_weight > if registry.is_some() { 0 } else { rest } {
            let entry = &pending[count];
            saved.meta.last_log_id = Some(entry.log_id);
            if let EntryPayload::Membership(membership) = &entry.payload {
                saved.meta.last_membership = Membership::new(Some(entry.log_id), membership.clone());
            }
            (count, *pending_weight) = (count + 1, *pending_weight - weight(entry));
        }
        let written = vault.write(|batch| {
            if registry.is_none() {
                transcribe(&pending.iter().map(payload).collect::<Vec<_>>(), count, saved.side, batch);
            }
            cell.set(saved, batch);
        });
        pending.drain(..count);
        state.saved_at = Instant::now();
        written.await;
    }

    /// Saves what has waited long enough, and returns how far the log is needless.
    pub async fn tick(&self) -> Option<LogId> {
        if self.0.staging.try_lock().is_ok_and(|staging| staging.as_ref().is_some_and(Staging::is_abandoned)) {
            self.end_staging(&mut *self.0.staging.lock().await).await;
        }
        let mut state = self.0.state.lock().await;
        if state.saved_at.elapsed() >= SAVE_DELAY + Duration::from_micros(state.saved.image.len() as u64) {
            self.save(&mut state, 0).await;
        }
        state.saved.meta.last_log_id
    }

    pub async fn close(&self) {
        let _no_snapshot = self.0.staging.lock().await;
        let mut state = self.0.state.lock().await;
        self.save(&mut state, 0).await;
        (state.closed, state.generation) = (true, state.generation + 1);
    }

    async fn list(&self, state: &mut State) -> Vec<(u64, RecoveredQueue)> {
        self.save(state, 0).await;
        // A save whose caller was cancelled may still be on its way.
        self.0.vault.write(|_| ()).await;
        self.0.vault.queues(self.0.group, state.saved.side)
    }

    /// The queues after all that has been applied.
    pub async fn queues(&self) -> Vec<(u64, RecoveredQueue)> {
        self.list(&mut *self.0.state.lock().await).await
    }

    /// About how many bytes a snapshot would have.
    pub async fn size(&self) -> u64 {
        let (side, image) = {
            let state = self.0.state.lock().await;
            (state.saved.side, state.saved.image.len() as u64)
        };
        let lanes = self.0.vault.queues(self.0.group, side).into_iter().flat_map(|(_, queue)| queue.lanes);
        image + lanes.map(|lane| lane.progress.kept.bytes + 64 * lane.progress.kept.count).sum::<u64>()
    }

    /// Reads for the shard of `leader`. `None` once a successor has changed what that shard counts on.
    pub async fn read(&self, leader: LeaderId, lane: LaneId, seq: u64, budget: u32) -> Option<Vec<Run>> {
        let lane = self.0.state.lock().await.saved.side.lane(lane);
        let mut runs = self.0.vault.read(lane, seq, budget).await;
        let mut state = self.0.state.lock().await;
        if runs.is_empty() {
            self.save(&mut state, 0).await;
            self.0.vault.write(|_| ()).await;
            runs = self.0.vault.read(lane, seq, budget).await;
        }
        let last = state.pending.back().map(|entry| entry.log_id).or(state.saved.meta.last_log_id)?;
        (last.leader_id == leader && !state.closed).then_some(runs)
    }

    pub(super) async fn generation(&self) -> u64 {
        self.0.state.lock().await.generation
    }

    pub(super) fn staging(&self) -> &Mutex<Option<Staging>> {
        &self.0.staging
    }

    /// Writes a part of a snapshot to the spare side.
    pub async fn stage(&self, chunk: &Bytes) {
        let written = {
            let state = self.0.state.lock().await;
            let side = state.saved.side.other();
            (!state.closed).then(|| self.0.vault.write(|batch| transcribe(&[chunk], 1, side, batch)))
        };
        if let Some(written) = written {
            written.await;
        }
    }

    pub(super) async fn end_staging(&self, staging: &mut Option<Staging>) {
        *staging = None;
        self.clear_spare_side().await;
    }

    async fn clear_spare_side(&self) {
        let state = self.0.state.lock().await;
        let spare = state.saved.side.other();
        if !state.closed {
            self.0.vault.erase(self.0.group, |key| spare.key(key) == key).await;
        }
    }

    /// Makes what has been staged the group's state, as of `meta`.
    pub async fn adopt(&self, meta: Meta, image: Bytes) -> io::Result<()> {
        let state = &mut *self.0.state.lock().await;
        if state.closed {
            return Err(io::Error::other("the copy is closed"));
        }
        if let Some(registry) = &self.0.registry {
            registry.restore(&image).await?;
        }
        state.saved = Saved { meta, side: state.saved.side.other(), image };
        (state.pending, state.pending_weight, state.generation) = (VecDeque::new(), 0, state.generation + 1);
        let fill = |batch: &mut Batch| {
            state.cell.set(&state.saved, batch);
            batch.require_sync();
        };
        self.0.vault.write(fill).await;
        Ok(())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Contents;
    type SnapshotBuilder = Self;

    /// Asked only at the start.
    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        let mut state = self.0.state.lock().await;
        self.save(&mut state, 0).await;
        Ok((state.saved.meta.last_log_id, state.saved.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut state = self.0.state.lock().await;
        while let Some((entry, responder)) = entries.try_next().await? {
            if let (Some(registry), EntryPayload::Normal(proposal)) = (&self.0.registry, &entry.payload) {
                registry.apply(&proposal.0).await?;
            }
            state.pending_weight += weight(&entry);
            state.pending.push_back(entry);
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        if state.pending_weight >= MAX_PENDING {
            self.save(&mut state, MAX_PENDING / 2).await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &Meta, contents: Contents) -> io::Result<()> {
        self.adopt(meta.clone(), contents.image).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let mut state = self.0.state.lock().await;
        let queues = self.list(&mut state).await.into_iter().map(|(uid, queue)| (uid, Keep::All, queue));
        let Saved { meta, side, image } = &state.saved;
        let queues = Some((Export::new(self.0.vault.clone(), *side, queues), self.clone(), state.generation));
        let snapshot = Snapshot { meta: meta.clone(), snapshot: Contents { image: image.clone(), queues } };
        Ok(meta.last_log_id.map(|_| snapshot))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Contents;

    /// What has been saved is the snapshot, so there is nothing to build.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(Snapshot { meta: self.0.state.lock().await.saved.meta.clone(), snapshot: Contents::default() })
    }
}
