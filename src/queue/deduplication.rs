//! Remembering the ids of recent messages, so that a second copy is dropped.
//!
//! An id is noted in the same batch as its message, so after a crash the queue has both or neither.

use std::collections::VecDeque;

use ahash::{HashMap, RandomState};
use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::dead_letter::deaths;
use super::expiry::after;
use super::recovery::Fact;
use super::{Context, Queue};
use crate::mail::Sender;
use crate::protocol::Value;
use crate::store::{Message, Note};
use crate::topology::{QueueType, Settings};

/// A hash of a message's id. At 128 bits, two ids do not meet by chance.
pub type Identity = [u64; 2];

/// About 32 bytes for each id.
#[derive(Default)]
pub struct Memory {
    /// Oldest first. The one at the front has number `first`.
    entries: VecDeque<Entry>,
    first: u64,
    /// The low halves of the numbers of the entries that count.
    index: HashTable<u32>,
    hasher: RandomState,
    /// For each gate that sends here, by uid.
    gates: HashMap<u64, Marks>,
}

/// The serial numbers after a gate's last message, and after the last that was refused.
#[derive(Clone, Copy, Default)]
struct Marks {
    came: u64,
    refused: u64,
}

/// How many messages at the start of a run a gate had passed to this queue before a crash, and how many of those
/// may have been refused then.
#[derive(Clone, Copy, Default)]
pub(super) struct Resent {
    pub count: u64,
    pub doubtful: u64,
}

/// The uid of the gate that sends a message, and the message's serial number there.
#[inline]
fn serial(from: Sender, confirm: Option<u64>) -> Option<(u64, u64)> {
    let Sender::Queue { id, serial_offset } = from else { return None };
    Some((id.uid, confirm?.wrapping_add(serial_offset?)))
}

#[derive(Clone, Copy)]
struct Entry {
    identity: Identity,
    /// When it stops counting, doubled; plus one if the store has a note of it.
    expiry_and_noted: u64,
}

const NEVER: u64 = u64::MAX >> 1;

impl Memory {
    fn entry(entries: &VecDeque<Entry>, first: u64, number: u32) -> &Entry {
        &entries[number.wrapping_sub(first as u32) as usize]
    }

    fn find(&self, identity: Identity) -> Option<u32> {
        let is_it = |&number: &u32| Self::entry(&self.entries, self.first, number).identity == identity;
        self.index.find(self.hasher.hash_one(identity), is_it).copied()
    }

    fn unindex(&mut self, identity: Identity, number: u32) {
        if let Ok(found) = self.index.find_entry(self.hasher.hash_one(identity), |&other| other == number) {
            found.remove();
        }
    }

    /// Returns the entry's number.
    fn push(&mut self, identity: Identity, expiry: u64, noted: bool) -> u64 {
        self.find(identity).into_iter().for_each(|expired| self.unindex(identity, expired));
        let number = self.first + self.entries.len() as u64;
        self.entries.push_back(Entry { identity, expiry_and_noted: expiry << 1 | u64::from(noted) });
        let rehash = |&number: &u32| self.hasher.hash_one(Self::entry(&self.entries, self.first, number).identity);
        self.index.insert_unique(self.hasher.hash_one(identity), number as u32, rehash);
        number
    }

    /// Drops the oldest entry, and returns its number if the store has a note of it.
    fn pop(&mut self) -> Option<u64> {
        let (oldest, number) = (self.entries.pop_front()?, self.first);
        self.unindex(oldest.identity, number as u32);
        self.first += 1;
        (oldest.expiry_and_noted & 1 == 1).then_some(number)
    }
}

#[inline]
pub(super) fn identify(message: Message, settings: &Settings) -> Option<Identity> {
    let header = &settings.deduplication.as_ref()?.header;
    let value = message.properties().headers().get(&**header)?;
    let hash = match (value, value.as_integer()) {
        (Value::Str(bytes) | Value::Bytes(bytes), _) => xxh3_128_with_seed(bytes, 0),
        (_, Some(number)) => xxh3_128_with_seed(&number.to_le_bytes(), 1),
        _ => xxh3_128_with_seed(crate::protocol::ArrayBuf::from_iter([value]).as_array().as_bytes(), 2),
    };
    Some([hash as u64, (hash >> 64) as u64])
}

impl Queue {
    /// Whether it is a dead letter on its way back, as in a loop of retries, and so no duplicate of itself.
    pub(super) fn has_had(&self, message: Message) -> bool {
        let is_gate = self.definition.queue_type == QueueType::Gate;
        deaths(message).any(|death| is_gate || death.get("queue") == Some(Value::Str(self.definition.name.as_bytes())))
    }

    pub(super) fn remembers(&self, identity: Identity, now: u64) -> bool {
        let Some(memory) = &self.memory else { return false };
        memory
            .find(identity)
            .is_some_and(|number| Memory::entry(&memory.entries, memory.first, number).expiry_and_noted >> 1 > now)
    }

    pub(super) fn remember(&mut self, identity: Identity, message: Message, cx: &mut Context) {
        let Some(settings) = &self.settings.deduplication else { return };
        let own_ttl =
            message.properties().headers().get("x-cache-ttl").and_then(|ttl| u64::try_from(ttl.as_integer()?).ok());
        let (size, expiry) = (settings.size, own_ttl.or(settings.ttl).map_or(NEVER, |ttl| after(cx.now, ttl)));
        // A transient message is gone after a restart, so sending it again must work then.
        let noted = self.lanes.keep().keeps(message.flags());
        let number = self.memory.get_or_insert_default().push(identity, expiry, noted);
        if noted {
            self.note(Fact::Identity, number, Some([identity[0], identity[1], expiry]), cx);
        }
        // Two at most for each one added, so a smaller size takes effect without a long pause.
        for _ in 0..2 {
            let Some(memory) = &mut self.memory else { return };
            let expired = memory.entries.front().is_some_and(|oldest| oldest.expiry_and_noted >> 1 <= cx.now);
            if (expired || memory.entries.len() as u64 > size)
                && let Some(number) = memory.pop()
            {
                self.note(Fact::Identity, number, None, cx);
            }
        }
    }

    pub(super) fn forget_identity(&mut self, identity: Identity, cx: &mut Context) {
        let Some((memory, low)) =
            self.memory.as_mut().and_then(|memory| memory.find(identity).map(|low| (memory, low)))
        else {
            return;
        };
        memory.unindex(identity, low);
        let number = memory.first + u64::from(low.wrapping_sub(memory.first as u32));
        self.note(Fact::Identity, number, None, cx);
    }

    /// Notes come in order of number. Those between them were of transient messages, and only hold their places.
    pub(super) fn recover_identity(&mut self, number: u64, [low, high, expiry]: Note) {
        let memory = self.memory.get_or_insert_default();
        if memory.entries.is_empty() {
            memory.first = number;
        }
        memory.entries.resize((number - memory.first) as usize, Entry { identity: [0; 2], expiry_and_noted: 0 });
        memory.push([low, high], expiry, true);
    }

    #[inline]
    pub(super) fn count_resent(&mut self, from: Sender, confirm: Option<u64>, count: u32, cx: &mut Context) -> Resent {
        let Some((gate, first)) = serial(from, confirm) else { return Resent::default() };
        let known = self.mark(gate, |marks| marks.came = marks.came.max(first + u64::from(count)), cx);
        Resent { count: known.came.saturating_sub(first), doubtful: known.refused.saturating_sub(first) }
    }

    /// If a crash makes a gate send this message again, it must not pass for one that was taken.
    pub(super) fn note_refusal(&mut self, from: Sender, confirm: Option<u64>, cx: &mut Context) {
        if let Some((gate, number)) = serial(from, confirm) {
            self.mark(gate, |marks| marks.refused = marks.refused.max(number + 1), cx);
        }
    }

    /// Changes a gate's marks, and returns what they were.
    fn mark(&mut self, gate: u64, change: impl FnOnce(&mut Marks), cx: &mut Context) -> Marks {
        let gates = &mut self.memory.get_or_insert_default().gates;
        let exists = |uid: u64| {
            let vhost = cx.topology.vhost(&self.definition.vhost).into_iter();
            vhost
                .flat_map(|vhost| vhost.exchanges(None))
                .any(|exchange| exchange.gate.is_some_and(|gate| gate.uid == uid))
        };
        // A new gate is the occasion to forget those that have been deleted.
        let deleted: Vec<_> =
            if gates.contains_key(&gate) { Vec::new() } else { gates.extract_if(|&uid, _| !exists(uid)).collect() };
        let marks = gates.entry(gate).or_default();
        let before = *marks;
        change(marks);
        let note = [marks.came, marks.refused, 0];
        deleted.into_iter().for_each(|(uid, _)| self.note(Fact::Gate, uid, None, cx));
        self.note(Fact::Gate, gate, Some(note), cx);
        before
    }

    pub(super) fn recover_gate(&mut self, uid: u64, [came, refused, _]: Note) {
        self.memory.get_or_insert_default().gates.insert(uid, Marks { came, refused });
    }
}
