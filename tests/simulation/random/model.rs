//! What may become of each message in each queue, going only by what clients have said and heard.

use std::collections::BTreeMap;

use super::plan::{Queue, Route};
use crate::harness::*;

pub struct Model {
    pub queues: Vec<Queue>,
    /// By the number that is their label.
    pub messages: Vec<Published>,
    /// For each queue, its copies by message. A copy is the same one as a dead letter.
    copies: Vec<BTreeMap<usize, Copy>>,
    /// For each queue, what has been done to it since the last calm.
    harm: Vec<Harm>,
    /// By stream and offset.
    offsets: BTreeMap<(usize, i64), usize>,
}

#[derive(Debug, Clone, Copy)]
pub struct Published {
    pub session: usize,
    pub route: Route,
    pub persistent: bool,
    pub priority: u8,
    pub size: usize,
    pub has_id: bool,
    pub not_before: u64,
    pub resent: bool,
}

#[derive(Debug, Default)]
struct Copy {
    state: State,
    /// It has been confirmed or committed.
    promised: bool,
    consumed: bool,
    may_be_lost: bool,
    may_repeat: bool,
    /// Where it was last delivered from, and after how many deaths.
    seen: Option<(usize, i64)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Queued,
    /// By that session.
    Held(usize),
    Acked(usize),
    /// Acked, and the disk knows.
    Gone,
    /// Refused, rolled back, or transient and from before a restart.
    Void,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    None,
    /// A purge, or a consumer that does not ack and has gone.
    Loss,
    /// With the queue or the exchange goes its memory of ids.
    Deletion,
}

/// A queue, and whether it is the queue itself (0) or the one for its dead letters (1).
pub type Place = (usize, usize);

/// The last message that a consumer had from each publisher, by way and priority.
pub type Order = BTreeMap<(usize, bool, u8), usize>;

pub fn number_of(delivery: &Delivery) -> usize {
    delivery.label.parse().expect("labels are numbers")
}

impl Copy {
    fn suffer(&mut self, harm: Harm) {
        self.may_be_lost |= harm >= Harm::Loss;
        self.may_repeat |= harm == Harm::Deletion;
    }
}

impl Model {
    pub fn new(queues: Vec<Queue>) -> Self {
        let (copies, harm) = queues.iter().map(|_| (BTreeMap::new(), Harm::None)).unzip();
        Self { queues, messages: Vec::new(), copies, harm, offsets: BTreeMap::new() }
    }

    pub fn name(&self, (queue, part): Place) -> &'static str {
        self.queues[queue].names[part]
    }

    pub fn places(&self) -> Vec<Place> {
        (0..self.queues.len()).flat_map(|at| (0..self.queues[at].places().len()).map(move |part| (at, part))).collect()
    }

    fn copies_of(&mut self, number: usize) -> impl Iterator<Item = &mut Copy> {
        self.copies.iter_mut().filter_map(move |copies| copies.get_mut(&number))
    }

    fn all_copies(&mut self) -> impl Iterator<Item = &mut Copy> {
        self.copies.iter_mut().flat_map(BTreeMap::values_mut)
    }

    /// A message goes out, for the first time or again.
    pub fn sent(&mut self, number: usize) {
        let route = self.messages[number].route;
        for (at, queue) in self.queues.iter().enumerate().filter(|(_, queue)| queue.routes.contains(&route)) {
            let copy = self.copies[at].entry(number).or_default();
            copy.suffer(self.harm[at]);
            copy.may_be_lost |= queue.has_retention;
            if copy.state == State::Void {
                copy.state = State::Queued;
            }
        }
    }

    pub fn promised(&mut self, number: usize) {
        self.copies_of(number).for_each(|copy| copy.promised = true);
    }

    /// A `doubtful` session may have had its exchange deleted under it.
    pub fn refused(&mut self, number: usize, doubtful: bool) {
        let Published { route, has_id, .. } = self.messages[number];
        let is_full = self.queues.iter().any(|queue| queue.refuses && queue.routes.contains(&route));
        assert!(is_full || (doubtful && route.has_gate()), "nothing had a reason to refuse {number}");
        if matches!(route, Route::Direct(_)) && !has_id {
            self.void(number);
        }
    }

    pub fn void(&mut self, number: usize) {
        for copy in self.copies_of(number) {
            assert!(copy.seen.is_none(), "{number} was delivered, and then refused");
            copy.state = State::Void;
        }
    }

    pub fn harm(&mut self, queue: usize, harm: Harm) {
        self.harm[queue] = self.harm[queue].max(harm);
        self.copies[queue].values_mut().for_each(|copy| copy.suffer(harm));
    }

    /// `holder` is `None` for a session that may have lost its channel without knowing yet.
    pub fn delivered(&mut self, place @ (queue, part): Place, delivery: &Delivery, holder: Option<usize>) {
        let (number, name) = (number_of(delivery), self.name(place));
        let copy = self.copies[queue].get_mut(&number).unwrap_or_else(|| panic!("{number} was not sent to {name}"));
        assert!(copy.state != State::Void, "{name} has delivered {number}, which it should not have");
        assert!(delivery.at >= self.messages[number].not_before, "{name} has delivered {number} before its time");
        let deaths = delivery.deaths().iter().map(|&(_, _, count)| count).sum();
        assert!(part == 0 || deaths > 0, "{number} is in {name} without having died");

        if let Some(offset) = delivery.number("x-stream-offset") {
            let known = *self.offsets.entry((queue, offset)).or_insert(number);
            assert_eq!(known, number, "offset {offset} of {name} has had two messages");
            let earlier = copy.seen.replace((0, offset));
            assert!(copy.may_repeat || earlier.is_none_or(|it| it.1 == offset), "{name} has {number} twice");
        } else if let Some(session) = holder {
            let again = copy.seen.replace((part, deaths)) == Some((part, deaths));
            if !copy.may_repeat {
                assert!(copy.state == State::Queued, "{name} has delivered {number}, which is {:?}", copy.state);
                assert!(delivery.redelivered || !again, "{name} has delivered {number} again without saying so");
            }
            copy.state = State::Held(session);
        }
    }

    pub fn check_order(&self, place: Place, delivery: &Delivery, order: &mut Order) {
        let number = number_of(delivery);
        let Published { session, route, priority, resent, .. } = self.messages[number];
        if !resent && route != Route::Delayed && delivery.deaths().is_empty() {
            let last = order.insert((session, route.has_gate(), priority), number);
            assert!(last < Some(number), "{} has delivered {number} after {last:?}", self.name(place));
        }
    }

    /// A session has acked it or, unless `consumed`, given it back or rejected it.
    pub fn settled(&mut self, queue: usize, number: usize, session: usize, consumed: bool) {
        let copy = self.copies[queue].get_mut(&number).expect("it was delivered");
        copy.consumed |= consumed;
        if copy.state == State::Held(session) {
            copy.state = if consumed { State::Acked(session) } else { State::Queued };
        }
    }

    /// That ack is on disk.
    pub fn committed(&mut self, queue: usize, number: usize, session: usize) {
        let copy = self.copies[queue].get_mut(&number).expect("it was delivered");
        if copy.state == State::Acked(session) {
            copy.state = State::Gone;
        }
    }

    /// All acks of that session are on disk.
    pub fn synced(&mut self, session: usize) {
        self.all_copies().filter(|copy| copy.state == State::Acked(session)).for_each(|copy| copy.state = State::Gone);
    }

    /// What a session holds goes back, and its last acks may not count.
    pub fn release(&mut self, session: usize) {
        let own = self.all_copies().filter(|copy| [State::Held(session), State::Acked(session)].contains(&copy.state));
        own.for_each(|copy| copy.state = State::Queued);
    }

    /// The broker is at rest, and all queues and exchanges are there.
    pub fn calmed(&mut self) {
        self.harm.fill(Harm::None);
    }

    pub fn restarted(&mut self, clean: bool) {
        for (queue, copies) in self.queues.iter().zip(&mut self.copies) {
            let keeps_all = queue.kind != "classic";
            for (&number, copy) in copies {
                let Published { persistent, route, .. } = self.messages[number];
                // It may have been at a gate or among dead letters, which keep just the persistent ones.
                let elsewhere = route.has_gate() || queue.has_dead_letters;
                let (here, there) = (queue.durable && (persistent || keeps_all), elsewhere && persistent);
                copy.may_be_lost |= !here || (elsewhere && !there);
                copy.may_repeat |= (queue.has_dead_letters && !clean) || (there && !here);
                if !here && !there {
                    (copy.state, copy.seen) = (State::Void, None);
                }
            }
        }
    }

    /// It was there at the end.
    pub fn found(&mut self, queue: usize, number: usize) {
        self.copies[queue].get_mut(&number).expect("it was delivered").consumed = true;
    }

    pub fn check_nothing_is_lost(&self) {
        for (queue, copies) in self.queues.iter().zip(&self.copies) {
            let lost = copies.iter().filter(|(_, copy)| copy.promised && !copy.consumed && !copy.may_be_lost);
            let lost: Vec<_> = lost.map(|(&number, _)| (number, self.messages[number])).collect();
            assert!(lost.is_empty(), "{} has lost {lost:?}", queue.names[0]);
        }
    }
}
