//! What a shard's store should hold, and random batches that change it.

use std::collections::BTreeMap;

use bytes::Bytes;
use leveret::protocol::Properties;
use leveret::store::message::{Draft, Flags};
use leveret::store::{Batch, Keep, LaneId, Message, Note, NoteKey, Progress, RecoveredLane, RecoveredQueue, Tally};
use rand::RngExt;
use rand::rngs::SmallRng;

/// By uid.
pub type Queues = BTreeMap<u64, Queue>;

#[derive(Clone, Default)]
pub struct Queue {
    pub lanes: BTreeMap<u16, Lane>,
    pub notes: BTreeMap<NoteKey, Note>,
}

#[derive(Clone, Default)]
pub struct Lane {
    pub messages: BTreeMap<u64, Bytes>,
    pub progress: Progress,
}

pub fn keep_of(uid: u64) -> Keep {
    [Keep::All, Keep::Persistent, Keep::All, Keep::Nothing][uid as usize % 4]
}

pub fn message(body: &[u8], persistent: bool) -> Bytes {
    let mut draft = Draft::default();
    draft.start(b"", b"key");
    draft.describe(Properties::trusted(&[0, 0]), Flags::default().with(Flags::PERSISTENT, persistent), 0, body.len());
    draft.append(body);
    draft.take().into()
}

/// What recovery should report of these queues.
pub fn survivors(queues: &Queues) -> impl Iterator<Item = (u64, RecoveredQueue)> {
    let lane = |(&lane, model): (&u16, &Lane)| RecoveredLane {
        lane,
        live: model.messages.keys().map(|&seq| seq..seq + 1).collect(),
        progress: model.progress,
    };
    queues.iter().filter(|(uid, _)| keep_of(**uid) != Keep::Nothing).map(move |(&uid, queue)| {
        let notes = queue.notes.iter().map(|(key, note)| (*key, *note)).collect();
        (uid, RecoveredQueue { lanes: queue.lanes.iter().map(lane).collect(), notes, preloaded: Vec::new() })
    })
}

impl Lane {
    pub fn append(&mut self, id: LaneId, messages: &[Bytes], shared: bool, batch: &mut Batch) {
        let (keep, first, count) = (keep_of(id.queue), self.progress.next, messages.len() as u32);
        match shared {
            true => batch.append_shared(id, keep, first, count, messages.concat().into()),
            false => batch.append(id, keep, first, count, &messages.concat()),
        }
        self.messages.extend((first..).zip(messages.iter().cloned()));
        self.progress.next += u64::from(count);
    }

    pub fn settle(&mut self, id: LaneId, start: u64, len: u64, batch: &mut Batch) {
        let range = start..start.saturating_add(len).min(self.progress.next);
        self.messages.retain(|seq, _| !range.contains(seq));
        batch.settle(id, range);
    }

    pub fn report(&mut self, id: LaneId, batch: &mut Batch) {
        let keep = keep_of(id.queue);
        let messages = self.messages.values().map(|bytes| Message::first(bytes));
        let kept = messages.filter(|message| keep == Keep::All || message.flags().has(Flags::PERSISTENT));
        self.progress.kept = kept.fold(Tally::default(), |Tally { count, bytes }, message| Tally {
            count: count + 1,
            bytes: bytes + message.body().len() as u64,
        });
        if keep != Keep::Nothing {
            batch.progress(id, self.progress);
        }
    }
}

fn random_message(random: &mut SmallRng) -> Bytes {
    let len = if random.random_ratio(1, 30) { random.random_range(0..2500) } else { random.random_range(0..60) };
    let body = random.random::<[u8; 7]>().repeat(len / 7);
    message(&body, random.random_ratio(4, 5))
}

/// Makes one change to a queue, in the model and in the batch.
pub fn change(uid: u64, queue: &mut Queue, random: &mut SmallRng, batch: &mut Batch) {
    let id = LaneId { queue: uid, lane: [0, 0, 0, 256][random.random_range(0..4)] };
    let lane = queue.lanes.entry(id.lane).or_default();
    let oldest = lane.messages.keys().next().copied().unwrap_or(lane.progress.next);
    let somewhere = random.random_range(oldest..=lane.progress.next);
    match random.random_range(0..20) {
        0..11 => {
            // Messages that were settled while still in memory leave a gap.
            lane.progress.next += [0, 0, 0, 3][random.random_range(0..4)];
            let messages: Vec<_> = (0..random.random_range(1..6)).map(|_| random_message(random)).collect();
            lane.append(id, &messages, random.random(), batch);
        }
        11..14 => lane.settle(id, oldest, random.random_range(1..12), batch),
        14..16 => lane.settle(id, somewhere, random.random_range(1..4), batch),
        16 => lane.settle(id, (oldest + random.random_range(0..2)).min(lane.progress.next), u64::MAX, batch),
        17 => lane.progress.delivered = somewhere,
        _ if keep_of(uid) == Keep::Nothing => {}
        _ => {
            let key = NoteKey { kind: random.random_range(0..2), key: [0, 9, u64::MAX][random.random_range(0..3)] };
            let note: Option<Note> = random.random_ratio(2, 3).then(|| random.random());
            queue.notes.remove(&key);
            queue.notes.extend(note.map(|note| (key, note)));
            batch.note(uid, key, note);
        }
    }
    lane.report(id, batch);
}
