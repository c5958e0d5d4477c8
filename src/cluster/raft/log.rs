//! A group's Raft log, as a lane in the vault. Its vote is a note.
//!
//! A lane never reuses a number, and a log does after a truncation. So the n-th unsettled message is the n-th entry.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use ahash::HashMap;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;

use super::{Entry, LOG_LANE, LeaderId, LogId, MemberId, Types, Vote, payload};
use crate::cluster::vault::{Vault, books, numbered, unwrap, wrap};
use crate::store::{Batch, Keep, LaneId, Note, NoteKey, Progress};

/// What an entry counts for beside its payload, which bounds their number too.
const ENTRY_WEIGHT: u64 = 4 << 10;
/// The newest entries stay in memory up to this weight.
const CACHE_WEIGHT: u64 = 12 << 20;
/// About what one request carries to a follower, and one read fetches.
const READ_WEIGHT: u64 = 2 << 20;

const MEMBER: NoteKey = NoteKey { kind: 0, key: 0 };
const VOTE: NoteKey = NoteKey { kind: 0, key: 1 };
const PURGED: NoteKey = NoteKey { kind: 0, key: 2 };

#[derive(Clone)]
pub struct Log {
    vault: Arc<Vault>,
    lane: LaneId,
    state: Arc<Mutex<State>>,
}

struct State {
    vote: Option<Vote>,
    purged: Option<LogId>,
    /// One for each entry after `purged`.
    slots: VecDeque<Slot>,
    /// The last of those.
    cache: VecDeque<Entry>,
    next_seq: u64,
    /// Everything below this can be read from the vault.
    written_seq: u64,
    /// Of all entries since the start.
    weight: u64,
}

#[derive(Clone, Copy)]
struct Slot {
    seq: u64,
    /// The log's weight before it.
    weight: u64,
}

fn note_of(LeaderId { term, node_id }: LeaderId, third: u64) -> Option<Note> {
    Some([term, node_id.0, third])
}

fn leader_in([term, node, _]: Note) -> LeaderId {
    LeaderId { term, node_id: MemberId(node) }
}

impl State {
    /// The place in `slots` that an index has or would have, within their bounds.
    fn place(&self, index: u64) -> usize {
        index.saturating_sub(self.purged.next_index()).min(self.slots.len() as u64) as usize
    }

    fn uncached(&self) -> usize {
        self.slots.len() - self.cache.len()
    }

    fn slot(&self, place: usize) -> Slot {
        self.slots.get(place).copied().unwrap_or(Slot { seq: self.next_seq, weight: self.weight })
    }

    fn push(&mut self, seq: u64, len: usize) {
        self.slots.push_back(Slot { seq, weight: self.weight });
        (self.next_seq, self.weight) = (seq + 1, self.weight + ENTRY_WEIGHT + len as u64);
    }

    fn evict(&mut self) {
        while let Slot { seq, weight } = self.slot(self.uncached())
            && self.weight - weight > CACHE_WEIGHT
            && seq < self.written_seq
        {
            self.cache.pop_front();
        }
    }
}

impl Log {
    /// Also gives the id of this copy. An empty one gets a new id.
    pub async fn open(vault: Arc<Vault>, group: u8, node: u8) -> (Self, MemberId) {
        let (lane, found) = (LaneId { queue: books(group), lane: LOG_LANE }, vault.books(group));
        let note = |wanted| found.notes.iter().find(|(key, _)| *key == wanted).map(|(_, note)| *note);
        let mut state = State {
            vote: note(VOTE).map(|note| Vote { leader_id: leader_in(note), committed: note[2] != 0 }),
            purged: note(PURGED).map(|note| LogId::new(leader_in(note), note[2])),
            slots: VecDeque::new(),
            cache: VecDeque::new(),
            next_seq: 0,
            written_seq: 0,
            weight: 0,
        };
        if let Some(found) = found.lanes.iter().find(|found| found.lane == LOG_LANE) {
            found.live.iter().flatten().for_each(|seq| state.push(seq, 0));
            (state.next_seq, state.written_seq) = (found.progress.next, found.progress.next);
        }

        let log = Self { vault, lane, state: Arc::new(state.into()) };
        let member = note(MEMBER).map_or_else(|| MemberId::fresh(node), |[id, ..]| MemberId(id));
        if note(MEMBER).is_none() {
            log.sync_note(MEMBER, Some([member.0, 0, 0])).await;
        }
        (log, member)
    }

    async fn sync_note(&self, key: NoteKey, note: Option<Note>) {
        let fill = |batch: &mut Batch| {
            batch.note(self.lane.queue, key, note);
            batch.require_sync();
        };
        self.vault.write(fill).await;
    }

    /// The last index that can be purged while at least this weight of entries stays.
    pub fn index_before(&self, weight: u64) -> Option<u64> {
        let state = self.state.lock();
        let heavier = state.slots.partition_point(|slot| state.weight - slot.weight > weight);
        (state.purged.next_index() + heavier as u64).checked_sub(1)
    }

    /// The entries that it has of a range, until `budget` is spent.
    async fn entries(&self, range: Range<u64>, budget: u64) -> io::Result<Vec<Entry>> {
        let (mut entries, mut spent) = (Vec::<Entry>::new(), 0);
        let mut loaded = HashMap::default();
        loop {
            let missing = {
                let state = self.state.lock();
                let next = entries.last().map_or(range.start, |last| last.log_id.index + 1);
                if next < state.purged.next_index() {
                    entries.clear();
                }
                let mut missing = None;
                for place in state.place(next)..state.place(range.end) {
                    let seq = state.slots[place].seq;
                    let cached = place.checked_sub(state.uncached()).map(|place| state.cache[place].clone());
                    let Some(entry) = cached.or_else(|| loaded.remove(&seq)) else {
                        missing = Some(seq);
                        break;
                    };
                    spent += ENTRY_WEIGHT + payload(&entry).len() as u64;
                    entries.push(entry);
                    if spent >= budget {
                        break;
                    }
                }
                missing
            };
            let Some(seq) = missing else { return Ok(entries) };
            let budget = if range.end - range.start > 1 { READ_WEIGHT as u32 } else { 1 };
            let runs = self.vault.read(self.lane, seq, budget).await;
            loaded = runs.iter().flat_map(numbered).map(|(seq, message)| (seq, unwrap(message))).collect();
            if runs.is_empty() && self.state.lock().slots.binary_search_by_key(&seq, |slot| slot.seq).is_ok() {
                return Err(io::Error::other("an entry of the log is missing"));
            }
        }
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last + 1,
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        self.entries(start..end, u64::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.entries(start..end, READ_WEIGHT).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.state.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (purged, end) = {
            let state = self.state.lock();
            (state.purged, state.purged.next_index() + state.slots.len() as u64)
        };
        let last = self.entries(end.saturating_sub(1)..end, 1).await?.pop().map(|entry| entry.log_id);
        Ok(LogState { last_purged_log_id: purged, last_log_id: last.or(purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.sync_note(VOTE, note_of(vote.leader_id, vote.committed.into())).await;
        self.state.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut state = self.state.lock();
        let mut wrapped = Vec::new();
        for entry in entries {
            debug_assert_eq!(entry.log_id.index, state.purged.next_index() + state.slots.len() as u64);
            let (seq, len) = (state.next_seq, payload(&entry).len());
            wrapped.push((seq, wrap(&entry, len)));
            state.push(seq, len);
            state.cache.push_back(entry);
        }
        let (shared, next) = (self.state.clone(), state.next_seq);
        drop(state);
        let fill = |batch: &mut Batch| {
            wrapped.into_iter().for_each(|(seq, bytes)| batch.append_shared(self.lane, Keep::All, seq, 1, bytes));
            batch.progress(self.lane, Progress { next, ..Progress::default() });
            batch.require_sync();
        };
        self.vault.submit(fill, move || {
            let mut state = shared.lock();
            state.written_seq = next;
            state.evict();
            drop(state);
            callback.io_completed(Ok(()));
        });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let mut state = self.state.lock();
        let kept = state.place(last.next_index());
        let (seqs, cached) = (state.slot(kept).seq..state.next_seq, kept.saturating_sub(state.uncached()));
        state.weight = state.slot(kept).weight;
        state.slots.truncate(kept);
        state.cache.truncate(cached);
        drop(state);
        self.vault.submit(|batch| batch.settle(self.lane, seqs), || ());
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut state = self.state.lock();
        let gone = state.place(last.index + 1);
        let (seqs, cached) = (0..state.slot(gone).seq, gone.saturating_sub(state.uncached()));
        state.slots.drain(..gone);
        state.cache.drain(..cached);
        state.purged = Some(last);
        drop(state);
        let fill = |batch: &mut Batch| {
            batch.settle(self.lane, seqs);
            batch.note(self.lane.queue, PURGED, note_of(last.leader_id, last.index));
        };
        self.vault.submit(fill, || ());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use openraft::entry::RaftEntry;
    use openraft::storage::RaftLogStorageExt;

    use super::*;
    use crate::store::{SimulatedDisk, recover};

    async fn open(disk: &SimulatedDisk) -> (Log, MemberId) {
        let (store, _) = recover(Arc::new(disk.clone()), 1, |_| Some(0)).unwrap().shards.remove(0);
        Log::open(Vault::spawn(store, Arc::new(drop)).unwrap(), 0, 1).await
    }

    #[tokio::test]
    async fn what_raft_was_told_is_safe_outlasts_a_power_cut() {
        for seed in 0..20 {
            let disk = SimulatedDisk::new(seed);
            let (mut log, member) = open(&disk).await;
            let vote = Vote::new(1, member);
            log.save_vote(&vote).await.unwrap();
            disk.power_cut();

            let (mut log, same) = open(&disk).await;
            assert_eq!((same, log.read_vote().await.unwrap()), (member, Some(vote)));
            let id = LogId::new(vote.leader_id, 0);
            log.blocking_append([Entry::new_blank(id)]).await.unwrap();
            disk.power_cut();

            assert_eq!(open(&disk).await.0.get_log_state().await.unwrap().last_log_id, Some(id));
        }
    }
}
