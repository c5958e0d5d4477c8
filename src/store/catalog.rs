//! What is stored, and where: a state machine that applies records and touches no disk.
//!
//! Writing, recovery and checkpoints all speak to it in records. It holds one entry for each run in the log and one for
//! each segment, and nothing for a message.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Range, RangeInclusive};

use super::record::{Extent, Record};
use super::{FileId, Keep, LaneId, Limits, Note, NoteKey, Progress, RangeSet, RecoveredLane, RecoveredQueue};

pub const FIRST_LANE: LaneId = LaneId { queue: 0, lane: 0 };

#[derive(Default)]
pub struct Catalog {
    lanes: BTreeMap<LaneId, Box<Lane>>,
    notes: BTreeMap<(u64, NoteKey), Note>,
    tracker: Tracker,
}

pub struct Lane {
    pub keep: Keep,
    pub progress: Progress,
    pub live: RangeSet,
    /// In order, each with a live message. The segments come before the runs in the log.
    pub extents: VecDeque<Extent>,
}

/// Follows extents as they come and go, so that housekeeping need not search for work.
#[derive(Default)]
struct Tracker {
    logged_runs: usize,
    /// Segments whose last message was settled.
    dead: Vec<FileId>,
    /// Segments that lost messages, by their first sequence number, and whether that was since the last look.
    thinned: BTreeMap<(LaneId, u64), bool>,
}

impl Tracker {
    fn bury(&mut self, extent: Extent) {
        match extent.is_logged() {
            true => self.logged_runs -= 1,
            false => self.dead.push(extent.file),
        }
    }
}

fn lanes_of(queue: u64) -> RangeInclusive<LaneId> {
    LaneId { queue, lane: 0 }..=LaneId { queue, lane: u16::MAX }
}

fn notes_of(queue: u64) -> RangeInclusive<(u64, NoteKey)> {
    (queue, NoteKey { kind: 0, key: 0 })..=(queue, NoteKey { kind: u8::MAX, key: u64::MAX })
}

impl Default for Lane {
    /// A lane that reports progress before it has a message is one that keeps something.
    fn default() -> Self {
        Self { keep: Keep::All, progress: Progress::default(), live: RangeSet::default(), extents: VecDeque::new() }
    }
}

impl Lane {
    /// The index of the first extent that holds `seq` or anything later.
    pub fn index_from(&self, seq: u64) -> usize {
        self.extents.partition_point(|extent| extent.seqs.end <= seq)
    }

    fn indices(&self, seqs: &Range<u64>) -> Range<usize> {
        self.index_from(seqs.start)..self.extents.partition_point(|extent| extent.seqs.start < seqs.end)
    }

    /// The segment before the extent at `index`, if `len` more bytes should go to its end. One that consumers have
    /// begun to empty is left to die.
    pub fn open_segment(&self, index: usize, len: u64, limits: &Limits) -> Option<&Extent> {
        self.extents.get(index.checked_sub(1)?).filter(|segment| {
            !segment.is_logged()
                && segment.end() + len <= limits.segment_bytes
                && (segment.end() <= limits.block_bytes as u64 || self.live.contains(segment.seqs.start))
        })
    }

    /// Drops the extents at `indices` that have no live message. Only the first and the last may still have one.
    fn prune(&mut self, id: LaneId, mut indices: Range<usize>, tracker: &mut Tracker) {
        let mut survives = |index: usize| {
            let extent = &self.extents[index];
            let survives = self.live.intersects(extent.seqs.clone());
            if survives && !extent.is_logged() {
                tracker.thinned.insert((id, extent.seqs.start), true);
            }
            survives
        };
        if !indices.is_empty() && survives(indices.start) {
            indices.start += 1;
        }
        if !indices.is_empty() && survives(indices.end - 1) {
            indices.end -= 1;
        }
        self.extents.drain(indices).for_each(|extent| tracker.bury(extent));
        if self.extents.capacity() >= 4 * self.extents.len() {
            self.extents.shrink_to_fit();
        }
    }
}

impl Catalog {
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Append { .. } => unreachable!("an append is applied as `Stored`, once it has a place"),
            Record::Stored { lane, keep, extent } => {
                self.tracker.logged_runs += usize::from(extent.is_logged());
                let lane = self.lane_or_new(lane);
                debug_assert!(lane.extents.back().is_none_or(|last| last.seqs.end <= extent.seqs.start));
                lane.keep = keep;
                lane.live.insert(extent.seqs.clone());
                match lane.extents.back_mut() {
                    Some(last) if last.file == extent.file && !extent.is_logged() => last.extend(&extent),
                    _ => lane.extents.push_back(extent),
                }
            }
            Record::Settle { lane: id, range } => {
                let Some(lane) = self.lanes.get_mut(&id).filter(|_| !range.is_empty()) else { return };
                let indices = lane.indices(&range);
                lane.live.remove(range);
                lane.prune(id, indices, &mut self.tracker);
            }
            Record::Progress { lane, progress } => self.lane_or_new(lane).progress = progress,
            Record::Note { queue, key, note: Some(note) } => _ = self.notes.insert((queue, key), note),
            Record::Note { queue, key, note: None } => _ = self.notes.remove(&(queue, key)),
            Record::Drop { queue } => {
                self.notes.extract_if(notes_of(queue), |_, _| true).for_each(drop);
                let lanes = self.lanes.extract_if(lanes_of(queue), |_, _| true);
                lanes.flat_map(|(_, lane)| lane.extents).for_each(|extent| self.tracker.bury(extent));
            }
        }
    }

    fn lane_or_new(&mut self, id: LaneId) -> &mut Lane {
        self.lanes.entry(id).or_default()
    }

    /// Puts `segment` in the place of the extents in `span`, whose live messages it
    /// holds. Returns the other segments among those, which the last checkpoint may still name.
    pub fn replace(&mut self, id: LaneId, span: Range<u64>, segment: Extent) -> Vec<FileId> {
        // It may have died, without its new blocks, while they were being written.
        self.tracker.dead.retain(|&file| file != segment.file);
        let Some(lane) = self.lanes.get_mut(&id) else {
            self.tracker.bury(segment);
            return Vec::new();
        };
        let Range { start, end } = lane.indices(&span);
        let mut replaced = Vec::new();
        for extent in lane.extents.drain(start..end).filter(|extent| extent.file != segment.file) {
            match extent.is_logged() {
                true => self.tracker.bury(extent),
                false => replaced.push(extent.file),
            }
        }
        lane.extents.insert(start, segment);
        lane.prune(id, start..start + 1, &mut self.tracker);
        replaced
    }

    /// Hands each queue over to the catalog that `placement` gives, if any.
    pub fn deal_out(self, catalogs: &mut [Self], placement: impl Fn(u64) -> Option<usize>) {
        for (id, lane) in self.lanes {
            let Some(heir) = placement(id.queue).map(|index| &mut catalogs[index]) else { continue };
            heir.tracker.logged_runs += lane.extents.iter().filter(|extent| extent.is_logged()).count();
            heir.tracker.thinned.extend(self.tracker.thinned.range((id, 0)..=(id, u64::MAX)));
            heir.lanes.insert(id, lane);
        }
        for (key, note) in self.notes {
            placement(key.0).and_then(|index| catalogs[index].notes.insert(key, note));
        }
    }

    pub fn lane(&self, id: LaneId) -> Option<&Lane> {
        self.lanes.get(&id).map(Box::as_ref)
    }

    pub fn lanes_from(&self, first: LaneId) -> impl Iterator<Item = (LaneId, &Lane)> {
        self.lanes.range(first..).map(|(id, lane)| (*id, &**lane))
    }

    pub fn lanes(&self) -> impl Iterator<Item = (LaneId, &Lane)> {
        self.lanes_from(FIRST_LANE)
    }

    /// Whether anything of the queue would survive a restart.
    pub fn keeps(&self, queue: u64) -> bool {
        self.lanes.range(lanes_of(queue)).any(|(_, lane)| lane.keep != Keep::Nothing)
            || self.notes.range(notes_of(queue)).next().is_some()
    }

    pub fn logged_runs(&self) -> usize {
        self.tracker.logged_runs
    }

    pub fn has_dead(&self) -> bool {
        !self.tracker.dead.is_empty()
    }

    /// The segments that nothing needs once the records applied so far are synced.
    pub fn take_dead(&mut self) -> Vec<FileId> {
        std::mem::take(&mut self.tracker.dead)
    }

    /// The segments that lost messages before the last call, and none since.
    pub fn take_thinned(&mut self) -> impl Iterator<Item = (LaneId, u64)> {
        self.tracker.thinned.extract_if(.., |_, recent| !std::mem::take(recent)).map(|(key, _)| key)
    }

    /// The files that hold live messages.
    pub fn files(&self) -> impl Iterator<Item = FileId> {
        self.lanes.values().flat_map(|lane| &lane.extents).map(|extent| extent.file)
    }

    /// Gives the records that rebuild all that survives a restart.
    pub fn snapshot(&self, mut emit: impl FnMut(Record)) {
        for (id, lane) in self.lanes().filter(|(_, lane)| lane.keep != Keep::Nothing) {
            emit(Record::Progress { lane: id, progress: lane.progress });
            lane.extents
                .iter()
                .flat_map(|extent| Record::restore(id, lane.keep, extent, &lane.live))
                .for_each(&mut emit);
        }
        self.notes().for_each(emit);
    }

    pub fn notes(&self) -> impl Iterator<Item = Record> {
        self.notes.iter().map(|(&(queue, key), &note)| Record::Note { queue, key, note: Some(note) })
    }

    /// In order of uid.
    pub fn queues(&self, wanted: impl Fn(u64) -> bool) -> Vec<(u64, RecoveredQueue)> {
        let uids: BTreeSet<_> = self
            .lanes
            .keys()
            .map(|id| id.queue)
            .chain(self.notes.keys().map(|key| key.0))
            .filter(|&uid| wanted(uid))
            .collect();
        let queue = |uid| RecoveredQueue {
            lanes: (self.lanes.range(lanes_of(uid)))
                .map(|(id, lane)| RecoveredLane { lane: id.lane, live: lane.live.clone(), progress: lane.progress })
                .collect(),
            notes: self.notes.range(notes_of(uid)).map(|(&(_, key), &note)| (key, note)).collect(),
            preloaded: Vec::new(),
        };
        uids.into_iter().map(|uid| (uid, queue(uid))).collect()
    }
}
