//! A message's way through exchange bindings, alternate exchanges and gates.

use std::collections::BTreeSet;
use std::sync::Arc;

use ahash::AHashSet;

use super::collections::{Slot, Visited};
use super::destinations::{Destinations, Many, QueueId};
use super::envelope::{Envelope, delay_of};
use super::kind::Searches;
use super::routes::{Exchange, Gate, Routes};
use crate::protocol::Properties;

/// Working memory for [`Routes::route`]. One serves all the vhosts of a shard.
#[derive(Default)]
pub struct Scratch {
    found: Found,
    searches: Searches,
}

/// Wildcards can make each word of each key meet each word of each pattern, which would hold a shard for minutes.
pub const MAX_TOPIC_STEPS: usize = 1_000_000;
const STEPS_PER_EFFORT: usize = 16;

impl Scratch {
    /// What topic patterns have cost since the last call, where a small message costs one.
    #[inline]
    pub fn take_effort(&mut self) -> i32 {
        (std::mem::take(&mut self.searches.topic.steps).min(MAX_TOPIC_STEPS) / STEPS_PER_EFFORT) as i32
    }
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
    /// See [`MAX_TOPIC_STEPS`].
    TooCostly,
}

/// What one exchange does with a message.
pub struct Hop {
    /// In order.
    pub queues: Vec<QueueId>,
    pub exchanges: BTreeSet<Arc<str>>,
    /// A binding matched. Otherwise `exchanges` holds the alternate exchange, if there is one.
    pub matched: bool,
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
            self.visit_default(&envelope, &mut scratch.found);
            self.default_traffic.count(1, !scratch.found.queues.is_empty());
        } else {
            self.walk(exchange, entry, &envelope, scratch)?;
        }
        Ok(scratch.found.finish())
    }

    /// One step of [`Routes::route`], past any gate. It counts as no traffic.
    pub fn hop(&self, exchange: &str, envelope: Envelope) -> Hop {
        let mut scratch = Scratch::default();
        scratch.found.first = Slot::MAX;
        match self.exchanges.get(exchange.as_bytes()) {
            Some(exchange) => self.visit(exchange, Gates::None, &envelope, &mut scratch),
            None if exchange.is_empty() => self.visit_default(&envelope, &mut scratch.found),
            None => {}
        }
        let mut found = scratch.found;
        Hop {
            exchanges: found.exchanges.as_slice().iter().map(|&slot| self.exchanges.key_at(slot).0.clone()).collect(),
            matched: found.lists > 0,
            queues: found.finish().into(),
        }
    }

    #[inline(always)]
    fn visit_default(&self, envelope: &Envelope, found: &mut Found) {
        envelope.for_each_key(|name| {
            if let Some(&queue) = self.queues.get(name) {
                found.add_queue(queue);
            }
        });
    }

    #[inline]
    fn walk(&self, name: &[u8], entry: Entry, envelope: &Envelope, scratch: &mut Scratch) -> Result<(), Unroutable> {
        let first = self.exchanges.slot(name).ok_or(Unroutable::NoExchange)?;
        let exchange = self.exchanges.at(first);
        if exchange.options.internal && entry == Entry::Publish {
            return Err(Unroutable::Internal);
        }
        scratch.found.first = first;
        scratch.searches.topic.bound = Some(scratch.searches.topic.steps + MAX_TOPIC_STEPS);
        let gates = match &exchange.options.gate {
            Some(gate) if entry == Entry::PastGate && gate.deduplication_header.is_some() => Gates::Delaying,
            _ => Gates::All,
        };
        self.visit(exchange, if entry == Entry::PastGate { Gates::None } else { gates }, envelope, scratch);
        let mut hops = 0;
        while let Some(&next) = scratch.found.exchanges.as_slice().get(hops) {
            self.visit(self.exchanges.at(next), gates, envelope, scratch);
            hops += 1;
        }
        if scratch.searches.topic.has_given_up() {
            return Err(Unroutable::TooCostly);
        }
        if entry != Entry::PastGate {
            exchange.traffic.count(1, !scratch.found.queues.is_empty());
        }
        Ok(())
    }

    /// Adds the queues and exchanges that one exchange passes the message on to.
    fn visit(&self, exchange: &Exchange, gates: Gates, envelope: &Envelope, scratch: &mut Scratch) {
        let Scratch { found, searches } = scratch;
        if let Some(gate) = &exchange.options.gate
            && gate.takes(envelope.properties, gates)
        {
            return found.add_queue(gate.queue);
        }
        let lists_before = found.lists;
        exchange.bindings.matches(envelope, searches, |destinations| found.add(destinations, self));
        if found.lists == lists_before
            && let Some(alternate) = &exchange.options.alternate
        {
            found.add_exchange(alternate, self);
        }
    }
}

/// The gates at which a message stops.
#[derive(Clone, Copy, PartialEq)]
enum Gates {
    All,
    /// It has been deduplicated. In a cycle of exchanges, gates would wait for each other and pass it round for ever.
    Delaying,
    None,
}

impl Gate {
    fn takes(&self, properties: Properties, gates: Gates) -> bool {
        let has_id =
            || self.deduplication_header.as_deref().is_some_and(|name| properties.headers().get(name).is_some());
        (gates != Gates::None && self.delays && delay_of(properties).is_some()) || (gates == Gates::All && has_id())
    }
}

/// What a walk has reached so far.
#[derive(Default)]
struct Found {
    queues: Vec<QueueId>,
    /// Kept out of `exchanges`, which most messages then never touch.
    first: Slot,
    exchanges: Visited,
    /// How many lists of destinations have matched. The queues of a single one are in order already.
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
    fn add(&mut self, destinations: &Destinations, routes: &Routes) {
        match destinations {
            Destinations::None => {}
            &Destinations::One(shard, uid) => self.add_queue(QueueId { shard, uid }),
            Destinations::Many(many) => self.add_many(many, routes),
        }
    }

    fn add_many(&mut self, many: &Many, routes: &Routes) {
        self.lists += 1;
        if self.lists > FEW_LISTS && !self.seen.insert(std::ptr::from_ref(many).addr()) {
            return;
        }
        many.queues().for_each(|run| self.queues.extend_from_slice(run));
        many.exchanges().for_each(|name| self.add_exchange(name, routes));
    }

    fn add_exchange(&mut self, name: &str, routes: &Routes) {
        if let Some(slot) = routes.exchanges.slot(name.as_bytes()).filter(|&slot| slot != self.first) {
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
