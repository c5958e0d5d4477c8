//! Background work, a bounded step at a time.
//!
//! A round moves the live messages out of the oldest log files and out of sparse segments, syncs the segments that
//! they went to, writes a checkpoint, and only then lets go of the old files. A segment whose messages are all settled
//! needs no round: it goes as soon as the log says so for good.

use std::collections::BTreeSet;

use super::catalog::FIRST_LANE;
use super::checkpoint::Checkpoint;
use super::error::Result;
use super::files::Unsynced;
use super::log::Pressure;
use super::record::Extent;
use super::state::State;
use super::transfer::Transfer;
use super::{FileId, FileKind, Keep, LaneId};

const REMOVALS_PER_STEP: usize = 16;
const LANES_PER_STEP: usize = 4096;

#[derive(Default)]
pub struct Janitor {
    phase: Phase,
    transfer: Option<Transfer>,
    /// Segments that may be worth compacting.
    thinned: BTreeSet<(LaneId, u64)>,
    /// Those that are, and for which there was no room.
    postponed: Vec<(LaneId, u64)>,
    unsynced: Unsynced,
    /// Segments that were copied, and that the checkpoint on disk may still name.
    replaced: Vec<FileId>,
    /// Files that nothing needs.
    garbage: Vec<FileId>,
    /// Messages have moved since the last checkpoint.
    moved: bool,
    /// There was no room. No round begins before the next tick.
    stuck: bool,
    /// A step has failed for good. Another thread may get here before the store has stopped, and must not go on.
    broken: bool,
}

#[derive(Default)]
enum Phase {
    #[default]
    Resting,
    /// Out of these log files, or out of all. The lanes before `next` are done.
    Moving {
        overdue: Option<BTreeSet<FileId>>,
        next: LaneId,
    },
    Compacting {
        done: u64,
    },
    Syncing,
    Saving(Snapshot),
}

struct Snapshot {
    checkpoint: Vec<u8>,
    /// The log files that it does not need.
    emptied: BTreeSet<FileId>,
}

impl Janitor {
    pub fn new(garbage: Vec<FileId>) -> Self {
        Self { garbage, ..Self::default() }
    }

    pub fn is_resting(&self) -> bool {
        matches!(self.phase, Phase::Resting)
    }

    pub fn tick(&mut self, state: &State) {
        self.stuck = false;
        self.thinned.extend(state.catalog.lock().take_thinned().chain(self.postponed.drain(..)));
    }

    /// Sets out to give the log's space back, unless that is little.
    pub fn shrink_log(&mut self, state: &State) -> Result<()> {
        self.garbage.extend(state.log.lock().shrink(state.files.log_bytes() / 256)?);
        Ok(())
    }

    /// Returns whether there was anything to do. After a shortage it can go on.
    pub fn step(&mut self, state: &State) -> Result<bool> {
        if self.broken {
            return Ok(false);
        }
        self.try_step(state).inspect_err(|error| (self.stuck, self.broken) = (true, !error.is_shortage()))
    }

    fn try_step(&mut self, state: &State) -> Result<bool> {
        if let Some(transfer) = self.transfer.take() {
            self.carry_out(state, &transfer).inspect_err(|_| self.phase = Phase::Syncing)?;
        } else if !self.remove_garbage(state)? {
            self.phase = match std::mem::take(&mut self.phase) {
                Phase::Resting => match self.begin_round(state) {
                    Phase::Resting => return Ok(false),
                    phase => phase,
                },
                Phase::Moving { overdue, next } => match self.plan_move(state, overdue.as_ref(), next)? {
                    Some(next) => Phase::Moving { overdue, next },
                    None => Phase::Compacting { done: 0 },
                },
                Phase::Compacting { done } => self.plan_compaction(state, done)?,
                Phase::Syncing => self.conclude_round(state)?,
                Phase::Saving(snapshot) => self.save(state, snapshot).map(|()| Phase::Resting)?,
            };
        }
        Ok(true)
    }

    fn remove_garbage(&mut self, state: &State) -> Result<bool> {
        let dead = state.catalog.lock().take_dead();
        if dead.iter().any(|id| id.kind() == FileKind::Segment) {
            state.log.lock().sync()?;
        }
        self.garbage.extend(dead);
        if self.garbage.is_empty() {
            self.garbage.shrink_to_fit();
            return Ok(false);
        }
        state.outwait_reader();
        for id in self.garbage.split_off(self.garbage.len().saturating_sub(REMOVALS_PER_STEP)) {
            self.unsynced.forget(id);
            state.files.disk.remove(id)?;
        }
        Ok(true)
    }

    fn begin_round(&self, state: &State) -> Phase {
        if self.stuck {
            return Phase::Resting;
        }
        let overdue = state.log.lock().overdue(&state.files);
        match state.crowding() {
            Pressure::High | Pressure::Critical => Phase::Moving { overdue: None, next: FIRST_LANE },
            _ if !overdue.is_empty() => Phase::Moving { overdue: Some(overdue), next: FIRST_LANE },
            _ if !self.thinned.is_empty() || self.moved => Phase::Compacting { done: 0 },
            _ => Phase::Resting,
        }
    }

    /// Looks for runs to move, and returns the lane to look at next.
    fn plan_move(&mut self, state: &State, overdue: Option<&BTreeSet<FileId>>, from: LaneId) -> Result<Option<LaneId>> {
        let is_due = |extent: &Extent| overdue.is_none_or(|files| files.contains(&extent.file));
        let catalog = state.catalog.lock();
        let mut lanes = catalog.lanes_from(from);
        let found = lanes.by_ref().take(LANES_PER_STEP).find_map(|(id, lane)| {
            let newer = lane.extents.iter().rev().take_while(|extent| extent.is_logged()).position(is_due)?;
            let end = lane.extents.len() - newer;
            let transfer = Transfer::out_of_log(&state.files, id, lane, end);
            let is_last = transfer.span().end == lane.extents[end - 1].seqs.end;
            Some((transfer, is_last))
        });
        let following = lanes.next().map(|(id, _)| id);
        drop(lanes);
        drop(catalog);
        let Some((transfer, is_last)) = found else { return Ok(following) };
        let lane = transfer.lane;
        Ok(if self.accept(state, transfer)? && !is_last { Some(lane) } else { following })
    }

    /// `done` is the bytes of segments that this round has gone through.
    fn plan_compaction(&mut self, state: &State, done: u64) -> Result<Phase> {
        let next = (done < state.files.log_bytes()).then(|| self.thinned.pop_first()).flatten();
        let Some((id, seq)) = next else { return Ok(Phase::Syncing) };
        let transfer = state.catalog.lock().lane(id).and_then(|lane| Transfer::compaction(&state.files, id, lane, seq));
        let Some(transfer) = transfer else { return Ok(Phase::Compacting { done }) };
        let done = done + u64::from(transfer.sources[0].len);
        if !self.accept(state, transfer)? {
            self.postponed.push((id, seq));
        }
        Ok(Phase::Compacting { done })
    }

    /// Makes the transfer the next step, if there is room for it.
    fn accept(&mut self, state: &State, transfer: Transfer) -> Result<bool> {
        let has_room = state.files.measure()?.can_spare(transfer.len);
        self.stuck |= !has_room && transfer.sources[0].is_logged();
        self.transfer = has_room.then_some(transfer);
        Ok(has_room)
    }

    fn carry_out(&mut self, state: &State, transfer: &Transfer) -> Result<()> {
        let (id, created) = (transfer.target.file, transfer.creates());
        let (segment, file) =
            transfer.copy(&state.files).inspect_err(|_| self.garbage.extend(created.then_some(id)))?;
        if transfer.keep != Keep::Nothing {
            self.unsynced.add(&*state.files.disk, id, file, created)?;
            self.replaced.extend(state.catalog.lock().replace(transfer.lane, transfer.span(), segment));
            self.moved = true;
            return Ok(());
        }
        // Writes go straight to a spill, so this one may have grown since it was read.
        let (_no_write, mut catalog) = (state.log.lock(), state.catalog.lock());
        let unchanged = catalog.lane(transfer.lane).is_some_and(|lane| lane.extents.contains(&transfer.sources[0]));
        match unchanged {
            true => self.garbage.extend(catalog.replace(transfer.lane, transfer.span(), segment)),
            false => self.garbage.push(id),
        }
        Ok(())
    }

    /// Skips the checkpoint if it would free nothing.
    fn conclude_round(&mut self, state: &State) -> Result<Phase> {
        if !self.moved && state.log.lock().overdue(&state.files).is_empty() {
            return Ok(Phase::Resting);
        }
        let snapshot = self.snapshot(state, false)?;
        Ok(if self.moved || !snapshot.emptied.is_empty() { Phase::Saving(snapshot) } else { Phase::Resting })
    }

    fn snapshot(&mut self, state: &State, clean: bool) -> Result<Snapshot> {
        self.unsynced.sync(&*state.files.disk)?;
        let mut log = state.log.lock();
        log.sync()?;
        let catalog = state.catalog.lock();
        let mut emptied = log.finished();
        catalog.files().for_each(|id| _ = emptied.remove(&id));
        let checkpoint = Checkpoint { generation: state.files.generation, position: log.position(), clean };
        Ok(Snapshot { checkpoint: checkpoint.encode(&catalog), emptied })
    }

    fn save(&mut self, state: &State, Snapshot { checkpoint, emptied }: Snapshot) -> Result<()> {
        Checkpoint::replace(&*state.files.disk, state.files.checkpoint, checkpoint)?;
        self.moved = false;
        self.garbage.append(&mut self.replaced);
        state.outwait_reader();
        self.garbage.extend(state.log.lock().release(&state.files, &emptied));
        Ok(())
    }

    /// Writes a last checkpoint, and removes what that leaves unneeded.
    pub fn close(&mut self, state: &State) -> Result<()> {
        self.garbage.extend(state.log.lock().shrink(0)?);
        while self.remove_garbage(state)? {}
        let snapshot = self.snapshot(state, true)?;
        self.save(state, snapshot)?;
        self.garbage.extend(state.catalog.lock().files().filter(|id| id.kind() == FileKind::Spill));
        while self.remove_garbage(state)? {}
        Ok(())
    }
}
