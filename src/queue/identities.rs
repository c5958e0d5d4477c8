//! The ids that a deduplicating queue remembers: about 30 bytes each in memory, and 44 on disk.
//!
//! They are numbered as they come, and the store has them under those numbers in a lane of their own. So each is
//! written once, and the store's memory and checkpoints do not grow with them.

use std::collections::VecDeque;

use ahash::RandomState;
use bytes::Buf;
use hashbrown::HashTable;

use crate::protocol::Properties;
use crate::store::message::{Draft, Flags};
use crate::store::{Batch, Keep, LaneId, Messages, Progress, RecoveredLane, Run, Tally};

/// A hash of a message's id. At 128 bits, two ids do not meet by chance.
pub type Identity = [u64; 2];

pub const NEVER: u64 = u64::MAX >> 1;
/// An entry is stored as a message with a body of this size.
const BODY_BYTES: usize = size_of::<Entry>();
const ENTRIES_PER_RUN: u64 = 1024;

#[derive(Default)]
pub struct Identities {
    /// Oldest first. The one at the front has number `first`.
    entries: VecDeque<Entry>,
    first: u64,
    /// The low halves of the numbers of the entries that count.
    index: HashTable<u32>,
    hasher: RandomState,
    /// The store has the lasting entries below this number, which are so many.
    stored_below: u64,
    stored: u64,
    /// What it has yet to hear: that there are new ones, that old ones have gone, and which were withdrawn.
    has_news: bool,
    withdrawn: Vec<u64>,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    identity: Identity,
    /// When it stops counting, doubled; plus one if it outlasts a restart.
    expiry_and_lasting: u64,
}

impl Entry {
    fn expiry(self) -> u64 {
        self.expiry_and_lasting >> 1
    }

    fn is_lasting(self) -> bool {
        self.expiry_and_lasting & 1 == 1
    }
}

/// The place among the entries of the one whose number ends in `low`.
fn place(first: u64, low: u32) -> usize {
    low.wrapping_sub(first as u32) as usize
}

impl Identities {
    pub fn contains(&self, identity: Identity, now: u64) -> bool {
        self.find(identity).is_some_and(|place| self.entries[place].expiry() > now)
    }

    /// Keeps about `size` of them.
    pub fn insert(&mut self, identity: Identity, expiry: u64, lasting: bool, size: u64, now: u64) {
        let len = self.entries.len();
        if len == self.entries.capacity() {
            // A ring comes to use all its pages, so it gets no more than it needs.
            self.entries.reserve_exact(len.min((size as usize + 1).saturating_sub(len)).max(1));
        }
        self.push(Entry { identity, expiry_and_lasting: expiry << 1 | u64::from(lasting) });
        self.has_news |= lasting;
        // Two at most for each one added, so a smaller size takes effect without a long pause.
        for _ in 0..2 {
            let is_full = self.entries.len() as u64 > size;
            let Some(oldest) = self.entries.pop_front_if(|oldest| is_full || oldest.expiry() <= now) else { break };
            self.unindex(oldest.identity, self.first);
            self.unstore(oldest, self.first);
            self.first += 1;
        }
    }

    pub fn withdraw(&mut self, identity: Identity) {
        let Some(place) = self.find(identity) else { return };
        let (entry, number) = (std::mem::take(&mut self.entries[place]), self.first + place as u64);
        self.unindex(identity, number);
        if self.unstore(entry, number) {
            self.withdrawn.push(number);
        }
    }

    fn next(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    fn find(&self, identity: Identity) -> Option<usize> {
        let is_it = |&low: &u32| self.entries[place(self.first, low)].identity == identity;
        self.index.find(self.hasher.hash_one(identity), is_it).map(|&low| place(self.first, low))
    }

    fn push(&mut self, entry: Entry) {
        self.withdraw(entry.identity);
        let low = self.next() as u32;
        self.entries.push_back(entry);
        let rehash = |&low: &u32| self.hasher.hash_one(self.entries[place(self.first, low)].identity);
        self.index.insert_unique(self.hasher.hash_one(entry.identity), low, rehash);
    }

    fn unindex(&mut self, identity: Identity, number: u64) {
        if let Ok(found) = self.index.find_entry(self.hasher.hash_one(identity), |&low| low == number as u32) {
            found.remove();
        }
    }

    /// Returns whether the store has it.
    fn unstore(&mut self, entry: Entry, number: u64) -> bool {
        let is_stored = entry.is_lasting() && number < self.stored_below;
        self.stored -= u64::from(is_stored);
        self.has_news |= is_stored;
        is_stored
    }

    pub fn is_dirty(&self) -> bool {
        self.has_news
    }

    /// Tells the store what has changed. An id that has come and gone since the last time is never written.
    pub fn flush(&mut self, queue: u64, batch: &mut Batch) {
        let (lane, next, mut draft) = (LaneId::preloaded(queue), self.next(), Draft::default());
        batch.settle(lane, 0..self.first.min(self.stored_below));
        self.withdrawn.drain(..).for_each(|number| batch.settle(lane, number..number + 1));
        let mut number = self.stored_below.max(self.first);
        while number < next {
            draft.start(b"", b"");
            let mut count = 0;
            let rest = self.entries.range((number - self.first) as usize..).take(ENTRIES_PER_RUN as usize);
            for &Entry { identity: [low, high], expiry_and_lasting } in rest.take_while(|entry| entry.is_lasting()) {
                match count {
                    0 => draft.describe(Properties::EMPTY, Flags::PERSISTENT, 0, BODY_BYTES),
                    _ => draft.repeat(BODY_BYTES),
                }
                draft.append([low, high, expiry_and_lasting].map(u64::to_le_bytes).as_flattened());
                count += 1;
            }
            if count > 0 {
                batch.append(lane, Keep::All, number, count, draft.run());
            }
            self.stored += u64::from(count);
            number += u64::from(count.max(1));
        }
        let kept = Tally { count: self.stored, bytes: self.stored * BODY_BYTES as u64 };
        batch.progress(lane, Progress { next, delivered: 0, kept });
        batch.require_sync();
        (self.stored_below, self.has_news) = (next, false);
    }

    /// The numbers that the store lacks were of transient messages, and only hold their places.
    pub fn recover(RecoveredLane { live, progress, .. }: RecoveredLane, runs: Vec<Run>) -> Self {
        let first = live.first().unwrap_or(progress.next);
        let mut all = Self {
            entries: VecDeque::with_capacity((progress.next - first) as usize + 1),
            index: HashTable::with_capacity(live.count() as usize),
            first,
            stored_below: progress.next,
            stored: live.count(),
            ..Self::default()
        };
        for run in runs {
            for (number, message) in (run.first..).zip(Messages(&run.bytes)).filter(|(it, _)| live.contains(*it)) {
                let mut body = message.body();
                let [low, high, expiry_and_lasting] = std::array::from_fn(|_| body.get_u64_le());
                all.entries.resize((number - first) as usize, Entry::default());
                all.push(Entry { identity: [low, high], expiry_and_lasting });
            }
        }
        all.entries.resize((progress.next - first) as usize, Entry::default());
        all
    }
}
