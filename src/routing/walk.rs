//! A message's way through exchange bindings, alternate exchanges and gates.

use ahash::AHashSet;

use super::collections::{Slot, Visited};
use super::destinations::{Destinations, Many, QueueId};
use super::envelope::{Envelope, delay_of};
use super::kind::Searches;
use super::routes::{Gate, Routes};
use crate::protocol::Properties;

/// Working memory for [`Routes::route`]. One serves all the vhosts of a shard.
#[derive(Default)]
pub struct Scratch {
    found: Found,
    searches: Searches,
}

/// How a message comes to its first exchange.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    Publish,
    DeadLetter,
    /// Out of that exchange's own [`Gate`].
    PastGate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unroutable {
    NoExchange,
    /// Only for [`Entry::Publish`].
    Internal,
}

impl Routes {
    /// The queues that get a message, each once and in order.
    #[inline]
    pub fn route<'s>(
        &self,
        exchange: &[u8],
        entry: Entry,
        envelope: Envelope,
        scratch: &'s mut Scratch,
    ) -> Result<&'s [QueueId], Unroutable> {
        scratch.found.clear();
        if exchange.is_empty() {
            envelope.for_each_key(|name| {
                if let Some(&queue) = self.queues.get(name) {
                    scratch.found.add_queue(queue);
                }
            });
        } else {
            self.walk(exchange, entry, envelope, scratch)?;
        }
        Ok(scratch.found.finish())
    }

    fn walk(&self, name: &[u8], entry: Entry, envelope: Envelope, scratch: &mut Scratch) -> Result<(), Unroutable> {
        let Scratch { found, searches } = scratch;
        let first = self.exchanges.slot(name).ok_or(Unroutable::NoExchange)?;
        let mut exchange = self.exchanges.at(first);
        if exchange.options.internal && entry == Entry::Publish {
            return Err(Unroutable::Internal);
        }
        let mut gate = exchange.options.gate.as_ref().filter(|_| entry != Entry::PastGate);
        let mut hops = 0;
        loop {
            if let Some(gate) = gate.filter(|gate| gate.takes(envelope.properties)) {
                found.add_queue(gate.queue);
            } else {
                let mut matched = false;
                exchange.bindings.matches(envelope, searches, |destinations| {
                    matched |= !destinations.is_empty();
                    found.add(destinations, |name| self.next_hop(name, first));
                });
                if !matched
                    && let Some(slot) = exchange.options.alternate.as_ref().and_then(|name| self.next_hop(name, first))
                {
                    found.exchanges.insert(slot);
                }
            }
            let Some(&next) = found.exchanges.as_slice().get(hops) else { return Ok(()) };
            hops += 1;
            exchange = self.exchanges.at(next);
            gate = exchange.options.gate.as_ref();
        }
    }

    /// The first exchange is ruled out here and not listed as found, which spares most messages the list.
    fn next_hop(&self, name: &str, first: Slot) -> Option<Slot> {
        self.exchanges.slot(name.as_bytes()).filter(|&slot| slot != first)
    }
}

impl Gate {
    fn takes(&self, properties: Properties) -> bool {
        (self.delays && delay_of(properties).is_some())
            || self.deduplication_header.as_deref().is_some_and(|name| properties.headers().get(name).is_some())
    }
}

/// What a walk has reached so far.
#[derive(Default)]
struct Found {
    queues: Vec<QueueId>,
    exchanges: Visited,
    /// How many lists went into `queues`. A single one is in order already.
    lists: usize,
    /// The addresses of the lists after the first [`FEW_LISTS`].
    seen: AHashSet<usize>,
}

/// Beyond these, a list is added only once: thousands of `CC` keys must not each copy the same 100,000 queues.
const FEW_LISTS: usize = 8;

impl Found {
    #[inline]
    fn clear(&mut self) {
        if self.lists > FEW_LISTS {
            self.seen.clear();
        }
        self.queues.clear();
        self.exchanges.clear();
        self.lists = 0;
    }

    #[inline]
    fn add_queue(&mut self, queue: QueueId) {
        self.lists += 1;
        self.queues.push(queue);
    }

    #[inline]
    fn add(&mut self, destinations: &Destinations, slot_of: impl Fn(&str) -> Option<Slot>) {
        match destinations {
            Destinations::None => {}
            Destinations::One(queue) => self.add_queue(*queue),
            Destinations::Many(many) => self.add_many(many, slot_of),
        }
    }

    fn add_many(&mut self, many: &Many, slot_of: impl Fn(&str) -> Option<Slot>) {
        self.lists += 1;
        if self.lists > FEW_LISTS && !self.seen.insert(std::ptr::from_ref(many).addr()) {
            return;
        }
        many.queues().for_each(|run| self.queues.extend_from_slice(run));
        for slot in many.exchanges().filter_map(slot_of) {
            self.exchanges.insert(slot);
        }
    }

    #[inline]
    fn finish(&mut self) -> &[QueueId] {
        if self.lists > 1 {
            self.queues.sort_unstable();
            self.queues.dedup();
        }
        &self.queues
    }
}
