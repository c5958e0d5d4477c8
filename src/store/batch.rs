//! What a shard hands to its store in one go.

use std::ops::Range;

use bytes::Bytes;

use super::record::Record;
use super::{Keep, LaneId, Note, NoteKey, Progress};

/// An emptied batch keeps this much memory however little it held.
const KEPT_CAPACITY: usize = 64 << 10;

/// Encoded records. A crash keeps all of them or none.
#[derive(Debug, Default)]
pub struct Batch {
    records: Vec<u8>,
    /// Runs that were not copied, each with the place in `records` where it belongs.
    shared: Vec<(usize, Bytes)>,
    shared_len: usize,
    sync: bool,
}

impl Batch {
    /// Copies a run of `count` messages to the end of a lane.
    #[inline]
    pub fn append(&mut self, lane: LaneId, keep: Keep, first: u64, count: u32, run: &[u8]) {
        Record::Append { lane, keep, first, count, len: run.len() as u32 }.encode(&mut self.records);
        self.records.extend_from_slice(run);
    }

    /// As [`append`](Self::append), without the copy.
    pub fn append_shared(&mut self, lane: LaneId, keep: Keep, first: u64, count: u32, run: Bytes) {
        Record::Append { lane, keep, first, count, len: run.len() as u32 }.encode(&mut self.records);
        self.shared_len += run.len();
        self.shared.push((self.records.len(), run));
    }

    /// Gives messages up for good. The range may include numbers that were never appended, but no future ones.
    #[inline]
    pub fn settle(&mut self, lane: LaneId, range: Range<u64>) {
        Record::Settle { lane, range }.encode(&mut self.records);
    }

    /// Belongs in every batch that touches a lane which keeps something.
    #[inline]
    pub fn progress(&mut self, lane: LaneId, progress: Progress) {
        Record::Progress { lane, progress }.encode(&mut self.records);
    }

    /// Sets a note, or forgets it.
    pub fn note(&mut self, queue: u64, key: NoteKey, note: Option<Note>) {
        Record::Note { queue, key, note }.encode(&mut self.records);
    }

    /// Forgets a queue's lanes and notes.
    pub fn drop_queue(&mut self, queue: u64) {
        Record::Drop { queue }.encode(&mut self.records);
    }

    /// Makes the batch count as written only once it, and all before it, are synced.
    #[inline]
    pub fn require_sync(&mut self) {
        self.sync = true;
    }

    /// The bytes that it adds to the log.
    #[inline]
    pub fn len(&self) -> usize {
        self.records.len() + self.shared_len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && !self.sync
    }

    pub fn requires_sync(&self) -> bool {
        self.sync
    }

    /// Each record with its run, which is empty unless it is an append.
    pub(super) fn records(&self) -> impl Iterator<Item = (Record, &[u8])> {
        read_records(&self.records, &self.shared)
    }

    /// Empties the batch into one buffer, for another store.
    pub fn take_encoded(&mut self) -> Bytes {
        let (mut encoded, mut from) = (Vec::with_capacity(self.len()), 0);
        for (at, run) in &self.shared {
            encoded.extend_from_slice(&self.records[from..*at]);
            encoded.extend_from_slice(run);
            from = *at;
        }
        encoded.extend_from_slice(&self.records[from..]);
        self.clear();
        encoded.into()
    }

    /// The records of what [`take_encoded`](Self::take_encoded) gave, each with its run.
    pub fn decode(encoded: &[u8]) -> impl Iterator<Item = (Record, &[u8])> {
        read_records(encoded, &[])
    }

    pub(super) fn clear(&mut self) {
        let used = self.records.len();
        self.records.clear();
        if self.records.capacity() > KEPT_CAPACITY.max(16 * used) {
            self.records.shrink_to(self.records.capacity() / 2);
        }
        self.shared.clear();
        (self.shared_len, self.sync) = (0, false);
    }
}

fn read_records<'a>(records: &'a [u8], shared: &'a [(usize, Bytes)]) -> impl Iterator<Item = (Record, &'a [u8])> {
    let (mut rest, mut shared) = (records, shared.iter().peekable());
    std::iter::from_fn(move || {
        let record = Record::decode(&mut rest)?;
        let Record::Append { len, .. } = record else { return Some((record, &[][..])) };
        let run = match shared.next_if(|(at, _)| *at == records.len() - rest.len()) {
            Some((_, run)) => run,
            None => rest.split_off(..len as usize)?,
        };
        Some((record, run))
    })
}
