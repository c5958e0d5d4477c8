//! A group's queues as the store's records: out of one vault, and into another.

use std::ops::Range;
use std::sync::Arc;

use ahash::{HashMap, HashSet};
use bytes::Bytes;

use crate::cluster::vault::{Side, Vault, numbered};
use crate::store::{Batch, Keep, LaneId, RangeSet, Record, RecoveredQueue, Run};

const CHUNK_BYTES: usize = 1 << 20;

/// What later batches have given up.
#[derive(Default)]
struct Hindsight {
    settled: HashMap<LaneId, RangeSet>,
    dropped: HashSet<u64>,
}

impl Hindsight {
    /// Takes records from the last to the first, and says whether each is still worth writing.
    fn needs(&mut self, record: &Record) -> bool {
        match *record {
            Record::Settle { lane, ref range } => self.settled.entry(lane).or_default().insert(range.clone()),
            Record::Drop { queue } => _ = self.dropped.insert(queue),
            Record::Append { lane, first, count, .. } => {
                let covers = |settled: &RangeSet| settled.gaps(first..first + u64::from(count)).next().is_none();
                return !self.dropped.contains(&lane.queue) && !self.settled.get(&lane).is_some_and(covers);
            }
            _ => {}
        }
        true
    }
}

/// Puts the first `count` of these encoded batches into `batch`, without the messages that any of them settles later.
/// For a message that is consumed soon, the log's copy thus stays the only one.
pub fn transcribe(encoded: &[&Bytes], count: usize, side: Side, batch: &mut Batch) {
    let records = encoded.iter().enumerate().flat_map(|(place, it)| Batch::decode(it).map(move |it| (place, it)));
    let mut hindsight = Hindsight::default();
    let mut needed: Vec<_> = records.collect();
    needed.reverse();
    needed.retain(|(place, (record, _))| hindsight.needs(record) && *place < count);
    for (place, (record, run)) in needed.into_iter().rev() {
        match record {
            Record::Append { lane, keep, first, count, .. } => {
                batch.append_shared(side.lane(lane), keep, first, count, encoded[place].slice_ref(run));
            }
            Record::Settle { lane, range } => batch.settle(side.lane(lane), range),
            Record::Progress { lane, progress } => batch.progress(side.lane(lane), progress),
            Record::Note { queue, key, note } => batch.note(side.key(queue), key, note),
            Record::Drop { queue } => batch.drop_queue(side.key(queue)),
            Record::Stored { .. } => {}
        }
    }
}

/// Queues as they were listed at one moment, read a chunk at a time while the vault goes on.
///
/// A message that is settled meanwhile is left out. The entry that settled it is committed, so it follows the
/// snapshot before anybody can lead from it.
pub struct Export {
    vault: Arc<Vault>,
    side: Side,
    /// What is left, with which of each queue's messages count.
    queues: Vec<(u64, Keep, RecoveredQueue)>,
}

impl Export {
    pub fn new(vault: Arc<Vault>, side: Side, queues: impl Iterator<Item = (u64, Keep, RecoveredQueue)>) -> Self {
        Self { vault, side, queues: queues.collect() }
    }

    /// The next encoded batch.
    pub async fn next(&mut self) -> Option<Bytes> {
        let mut batch = Batch::default();
        while batch.len() < CHUNK_BYTES
            && let Some((queue, keep, rest)) = self.queues.last_mut()
        {
            if let Some((key, note)) = rest.notes.pop() {
                batch.note(*queue, key, Some(note));
            } else if let Some(lane) = rest.lanes.last_mut() {
                let id = LaneId { queue: *queue, lane: lane.lane };
                let Some(seq) = lane.live.first() else {
                    batch.progress(id, lane.progress);
                    rest.lanes.pop();
                    continue;
                };
                let runs = self.vault.read(self.side.lane(id), seq, CHUNK_BYTES as u32).await;
                runs.iter().for_each(|run| copy_live(run, &lane.live, *keep, id, &mut batch));
                let end = runs.last().map(|run| run.first + u64::from(run.count));
                lane.live.remove(0..end.or_else(|| self.vault.first_live(self.side.lane(id), seq)).unwrap_or(u64::MAX));
            } else {
                self.queues.pop();
            }
        }
        (!batch.is_empty()).then(|| batch.take_encoded())
    }
}

fn copy_live(run: &Run, live: &RangeSet, keep: Keep, lane: LaneId, batch: &mut Batch) {
    let mut append = |seqs: Range<u64>, bytes: &[u8]| {
        if !seqs.is_empty() {
            batch.append(lane, Keep::All, seqs.start, (seqs.end - seqs.start) as u32, bytes);
        }
    };
    let (mut first, mut start, mut end) = (run.first, 0, 0);
    for (seq, message) in numbered(run) {
        let next = end + message.as_bytes().len();
        if !(live.contains(seq) && keep.keeps(message.flags())) {
            append(first..seq, &run.bytes[start..end]);
            (first, start) = (seq + 1, next);
        }
        end = next;
    }
    append(first..run.first + u64::from(run.count), &run.bytes[start..end]);
}

#[cfg(test)]
mod tests {
    use super::*;

    const LANE: LaneId = LaneId { queue: 7, lane: 0 };

    fn encoded(fill: impl FnOnce(&mut Batch)) -> Bytes {
        let mut batch = Batch::default();
        fill(&mut batch);
        batch.take_encoded()
    }

    fn appended(entries: &[&Bytes], count: usize) -> Vec<u64> {
        let written = encoded(|batch| transcribe(entries, count, Side::default(), batch));
        let first = |(record, _)| if let Record::Append { first, .. } = record { Some(first) } else { None };
        Batch::decode(&written).filter_map(first).collect()
    }

    #[test]
    fn a_run_is_left_out_only_if_all_of_it_is_settled_later() {
        let runs = encoded(|batch| [0, 2, 4].into_iter().for_each(|at| batch.append(LANE, Keep::All, at, 2, b"..")));
        let acks = encoded(|batch| batch.settle(LANE, 0..3));
        assert_eq!(appended(&[&runs], 1), [0, 2, 4]);
        assert_eq!(appended(&[&runs, &acks], 1), [2, 4]);
    }

    #[test]
    fn a_queue_that_begins_again_keeps_its_new_messages() {
        let run = encoded(|batch| batch.append(LANE, Keep::All, 0, 2, b".."));
        let end = encoded(|batch| {
            batch.settle(LANE, 0..2);
            batch.drop_queue(LANE.queue);
        });
        assert_eq!(appended(&[&run, &end, &run], 3), [0]);
    }
}
