//! A queue's consumers, and whose turn it is.

use std::collections::{BTreeMap, VecDeque};

use ahash::HashMap;
use slab::Slab;

use super::outlets::OutletId;
use super::receipt::Receipt;
use super::stream::Position;
use super::{Context, Outlets};
use crate::ledger::Ledger;
use crate::mail::{Address, ConsumerId, Notice, Subscription};
use crate::store::Tally;

/// The prefetch limit of a consumer that has set none. Each delivery that is held takes memory.
const MAX_UNACKED: usize = 1_000_000;

/// Anything that holds deliveries: a consumer, one that was cancelled, or a `basic.get`.
pub struct Consumer {
    pub id: ConsumerId,
    pub address: Address,
    pub no_ack: bool,
    pub held: Ledger<Held>,
    /// How many deliveries it has been given to acknowledge.
    pub delivered: u64,
    pub timeout: Option<u64>,
    pub position: Position,
    /// `None` once it wants no more deliveries.
    pub outlet: Option<OutletId>,
    /// How many more it may have, if its channel shares out one prefetch limit.
    pub allowance: Option<u32>,
    /// Its channel has been asked for an allowance, and has said neither yes nor no.
    has_asked: bool,
    prefetch: usize,
    priority: i64,
    /// Its place in the order of arrival.
    rank: u64,
    state: State,
}

pub struct Held {
    pub receipt: Receipt,
    pub since: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    InRotation,
    /// Out of the rotation until an ack makes room or it becomes the single active consumer.
    Resting,
    /// Out of the rotation until its connection answers with credit or an allowance.
    Asking,
}

#[derive(Default)]
pub struct Consumers {
    slots: Slab<Consumer>,
    by_id: HashMap<ConsumerId, usize>,
    /// Those who want deliveries, by rank.
    subscribed: BTreeMap<u64, usize>,
    /// Those who may be able to take one: a round for each priority, highest first.
    rotation: Vec<(i64, VecDeque<usize>)>,
    in_rotation: usize,
    open_questions: usize,
    arrivals: u64,
    pub exclusive: bool,
    /// With a single active consumer, which one it is.
    active: Option<usize>,
    pub single_active: bool,
    /// A consumer of higher priority takes over, as in a quorum queue.
    pub preemptive: bool,
}

impl Consumer {
    /// A holder of one `basic.get`.
    pub fn new(id: ConsumerId, address: Address, no_ack: bool) -> Self {
        Self {
            id,
            address,
            no_ack,
            held: Ledger::default(),
            delivered: 0,
            timeout: None,
            position: Position::At(0),
            outlet: None,
            allowance: None,
            has_asked: false,
            prefetch: MAX_UNACKED,
            priority: 0,
            rank: 0,
            state: State::Resting,
        }
    }
}

impl Consumers {
    /// How many want deliveries.
    pub fn count(&self) -> usize {
        self.subscribed.len()
    }

    #[inline]
    pub fn in_rotation(&self) -> usize {
        self.in_rotation
    }

    pub fn iter(&self) -> impl Iterator<Item = &Consumer> {
        self.slots.iter().map(|(_, consumer)| consumer)
    }

    #[inline]
    pub fn slot_of(&self, id: ConsumerId) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    #[inline]
    pub fn get(&mut self, slot: usize) -> &mut Consumer {
        &mut self.slots[slot]
    }

    pub fn add(&mut self, consumer: Consumer) -> usize {
        let id = consumer.id;
        let slot = self.slots.insert(consumer);
        self.by_id.insert(id, slot);
        slot
    }

    pub fn subscribe(&mut self, address: Address, wish: &Subscription, position: Position, outlets: &mut Outlets) {
        self.arrivals += 1;
        self.exclusive = wish.exclusive;
        let slot = self.add(Consumer {
            timeout: wish.timeout,
            position,
            outlet: Some(outlets.join(address.connection)),
            allowance: wish.metered.then_some(0),
            prefetch: if wish.prefetch == 0 || wish.no_ack { MAX_UNACKED } else { wish.prefetch.into() },
            priority: wish.priority,
            rank: self.arrivals,
            ..Consumer::new(wish.consumer, address, wish.no_ack)
        });
        self.subscribed.insert(self.arrivals, slot);
        self.elect();
        self.offer(slot);
    }

    /// Ends deliveries. Returns false if they had ended already.
    pub fn unsubscribe(&mut self, slot: usize, outlets: &mut Outlets) -> bool {
        let consumer = &mut self.slots[slot];
        let Some(outlet) = consumer.outlet.take() else { return false };
        outlets.leave(outlet);
        self.subscribed.remove(&consumer.rank);
        self.exclusive = false;
        if consumer.state == State::InRotation {
            self.rotation.iter_mut().for_each(|(_, round)| round.retain(|&other| other != slot));
            self.in_rotation -= 1;
        }
        consumer.state = State::Resting;
        self.rotation.retain(|(_, round)| !round.is_empty());
        self.close_question(slot);
        self.active.take_if(|active| *active == slot);
        self.elect();
        true
    }

    /// Chooses the single active consumer. One that is outranked first finishes what it holds, which keeps order.
    fn elect(&mut self) {
        if !self.single_active || (self.active.is_some() && !self.preemptive) {
            return;
        }
        let priority = |slot: usize| if self.preemptive { self.slots[slot].priority } else { 0 };
        let best = self.subscribed.values().copied().min_by_key(|&slot| std::cmp::Reverse(priority(slot)));
        match (self.active, best) {
            (Some(active), Some(best)) if priority(best) <= priority(active) => self.offer(active),
            (Some(active), _) if !self.slots[active].held.is_empty() => {}
            (_, best) => {
                self.active = best;
                best.into_iter().for_each(|best| self.offer(best));
            }
        }
    }

    pub fn active(&self) -> Option<ConsumerId> {
        self.active.map(|slot| self.slots[slot].id)
    }

    pub fn is_active(&self, slot: usize) -> bool {
        !self.single_active || (self.active == Some(slot) && !self.is_outranked(slot))
    }

    fn is_outranked(&self, slot: usize) -> bool {
        self.preemptive && self.subscribed.values().any(|&other| self.slots[other].priority > self.slots[slot].priority)
    }

    /// To be called when a consumer holds less. Forgets one that holds nothing and wants nothing.
    #[inline]
    pub fn review(&mut self, slot: usize) {
        let consumer = &self.slots[slot];
        if consumer.outlet.is_some() {
            self.offer(slot);
            self.elect();
        } else if consumer.held.is_empty() {
            self.by_id.remove(&self.slots.remove(slot).id);
            if self.slots.is_empty() && self.slots.capacity() > 16 {
                self.slots = Slab::new();
                self.by_id = HashMap::default();
            }
        }
    }

    /// Whether some consumer may turn out to have room.
    #[inline]
    pub fn has_open_question(&self) -> bool {
        self.open_questions > 0
    }

    pub fn close_question(&mut self, slot: usize) {
        self.open_questions -= usize::from(std::mem::take(&mut self.slots[slot].has_asked));
    }

    /// Its connection has answered.
    pub fn wake(&mut self, slot: usize) {
        self.close_question(slot);
        if self.slots[slot].state == State::Asking {
            self.slots[slot].state = State::Resting;
        }
        self.offer(slot);
    }

    #[inline]
    fn offer(&mut self, slot: usize) {
        let consumer = &mut self.slots[slot];
        if consumer.state != State::Resting || consumer.outlet.is_none() {
            return;
        }
        consumer.state = State::InRotation;
        let at = self.rotation.partition_point(|(priority, _)| *priority > consumer.priority);
        if self.rotation.get(at).is_none_or(|(priority, _)| *priority != consumer.priority) {
            self.rotation.insert(at, (consumer.priority, VecDeque::new()));
        }
        self.rotation[at].1.push_back(slot);
        self.in_rotation += 1;
    }

    /// The consumer whose turn it is, given that there is a message. Those that cannot take one leave the rotation.
    #[inline]
    pub fn next(&mut self, queue: u64, cx: &mut Context) -> Option<usize> {
        for level in 0..self.rotation.len() {
            while let Some(&slot) = self.rotation[level].1.front() {
                if self.can_take(slot, queue, cx) {
                    let round = &mut self.rotation[level].1;
                    if round.len() > 1 {
                        round.rotate_left(1);
                    }
                    return Some(slot);
                }
                self.rotation[level].1.pop_front();
                self.in_rotation -= 1;
            }
        }
        None
    }

    /// Those in the rotation that can take a message, for a stream, in which each gets every one.
    pub fn all_able(&mut self, queue: u64, able: &mut Vec<usize>, cx: &mut Context) {
        for level in 0..self.rotation.len() {
            let mut round = std::mem::take(&mut self.rotation[level].1);
            round.retain(|&slot| self.can_take(slot, queue, cx));
            round.rotate_left(round.len().min(1));
            able.extend(&round);
            self.rotation[level].1 = round;
        }
        self.in_rotation = able.len();
    }

    #[inline]
    pub fn has_room(&self, slot: usize, outlets: &Outlets) -> bool {
        let consumer = &self.slots[slot];
        consumer.held.len() < consumer.prefetch && consumer.outlet.is_some_and(|outlet| outlets.has_room(outlet))
    }

    /// How many messages, and bytes, a consumer that can take one can take in this turn.
    #[inline]
    pub fn room(&self, slot: usize, cx: &Context) -> Tally {
        let consumer = &self.slots[slot];
        let allowance = consumer.allowance.map_or(u64::MAX, u64::from);
        let count = ((consumer.prefetch - consumer.held.len()) as u64).min(allowance).min(cx.fuel.max(1) as u64);
        Tally { count, bytes: consumer.outlet.map_or(0, |outlet| cx.common.outlets.credit(outlet)) }
    }

    /// If it cannot, notes why, and asks its connection for what it lacks.
    #[inline]
    fn can_take(&mut self, slot: usize, queue: u64, cx: &mut Context) -> bool {
        let active = self.is_active(slot);
        if active && self.has_room(slot, &cx.common.outlets) && self.slots[slot].allowance != Some(0) {
            return true;
        }
        let consumer = &mut self.slots[slot];
        consumer.state = State::Asking;
        match consumer.outlet.filter(|_| active && consumer.held.len() < consumer.prefetch) {
            None => consumer.state = State::Resting,
            Some(outlet) if !cx.common.outlets.has_room(outlet) => cx.common.outlets.wait(outlet, queue, consumer.id),
            Some(_) => {
                self.open_questions += usize::from(!std::mem::replace(&mut consumer.has_asked, true));
                cx.post.notify(consumer.address, Notice::Starved(consumer.id));
            }
        }
        false
    }
}
