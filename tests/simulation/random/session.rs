//! One random client: what it does, and what it tells the model of what it hears.

use std::collections::VecDeque;

use leveret::protocol::method::{BasicAck, BasicNack, BasicRecover, BasicReject, TxRollback};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::model::{Harm, Model, Order, Place, Published, number_of};
use super::plan::{Dice, Route};
use crate::harness::*;

pub struct Session {
    pub id: usize,
    pub client: Client,
    pub transactional: bool,
    prefetch: u16,
    /// The prefetch limit is for all its consumers together.
    shared: bool,
    /// The broker may close its channel at any moment, so what it holds may be with others too.
    pub doubtful: bool,
    /// By their tags, which are numbers.
    pub consumers: Vec<Consumer>,
    /// Where its `basic.get`s are from.
    source: Place,
    pub held: Vec<Held>,
    /// The messages that it has published, by the numbers of their confirms less one.
    sent: Vec<usize>,
    commits: VecDeque<Commit>,
    open: Commit,
}

pub struct Consumer {
    pub place: Place,
    no_ack: bool,
    pub cancelled: bool,
    /// In a stream, the offset that comes next.
    pub offset: i64,
    order: Order,
}

pub struct Held {
    pub place: Place,
    consumer: Option<usize>,
    delivery: Delivery,
}

#[derive(Default)]
struct Commit {
    /// How many answers the channel will have had with its own.
    answers: usize,
    published: Vec<usize>,
    acked: Vec<(usize, usize)>,
}

impl Session {
    pub fn open(id: usize, broker: &Simulation, model: &Model, random: &mut SmallRng) -> Self {
        let socket_bytes = random.pick(&[200, 4 * KIB, 256 * KIB]);
        let client =
            broker.connect_with(Tuning { frame_max: random.pick(&[4096, 131_072]), socket_bytes, ..Tuning::default() });
        let (transactional, prefetch) = (random.one_in(4), random.pick(&[0, 1, 2, 5, 30]));
        let (client, shared) =
            (if transactional { client.transactional() } else { client.confirming() }, random.one_in(5));
        client.prefetch(prefetch, shared);
        Self {
            id,
            client,
            transactional,
            prefetch,
            shared,
            doubtful: transactional && model.queues.iter().any(|queue| queue.refuses),
            consumers: Vec::new(),
            source: random.pick(&model.places()),
            held: Vec::new(),
            sent: Vec::new(),
            commits: VecDeque::new(),
            open: Commit::default(),
        }
    }

    /// Messages that differ only in their bodies, which the broker may treat as a run, unless they have ids.
    pub fn publish(&mut self, like: Published, count: usize, now: u64, model: &mut Model, random: &mut SmallRng) {
        let delay = random.pick(&[1, 10, 10, 300]);
        let can_expire = matches!(like.route, Route::Direct(queue) if model.queues[queue].has_dead_letters);
        let expiration = (can_expire && random.one_in(4)).then(|| random.pick(&[0, 5, 100]));
        for _ in 0..count {
            let not_before = if like.route == Route::Delayed { now + delay } else { now };
            model.messages.push(Published { session: self.id, not_before, ..like });
            self.send(model.messages.len() - 1, model, |message| match (like.route, expiration) {
                (Route::Delayed, _) => message.delay(delay),
                (_, Some(millis)) => message.expiration(millis),
                _ => message,
            });
        }
        if self.transactional && random.one_in(5) {
            std::mem::take(&mut self.open).published.into_iter().for_each(|number| model.void(number));
            self.held.iter().for_each(|held| self.client.ack(&held.delivery));
            self.client.ask(&TxRollback {});
        } else {
            self.commit();
        }
    }

    /// Sends a message again that deduplication should catch if it has arrived before.
    pub fn resend(&mut self, number: usize, model: &mut Model) {
        let Published { route, persistent, has_id, .. } = model.messages[number];
        let is_safe = match route {
            Route::Direct(queue) => model.queues[queue].deduplicates,
            _ => route == Route::Deduplicated,
        };
        if is_safe && persistent && has_id && !self.transactional {
            model.messages[number].resent = true;
            self.send(number, model, |message| message);
        }
    }

    fn send(&mut self, number: usize, model: &mut Model, adorn: impl Fn(Message) -> Message) {
        let Published { route, persistent, priority, size, has_id, .. } = model.messages[number];
        let plain = message(number).persistent_if(persistent).priority(priority).sized(size);
        let key = if let Route::Direct(queue) = route { model.name((queue, 0)) } else { "" };
        self.client.publish_to(
            route.exchange(),
            key,
            adorn(if has_id { plain.id(&number.to_string()) } else { plain }),
        );
        if self.transactional { &mut self.open.published } else { &mut self.sent }.push(number);
        model.sent(number);
    }

    fn commit(&mut self) {
        if self.transactional {
            self.client.commit();
            self.commits.push_back(Commit { answers: self.client.heard().asked, ..std::mem::take(&mut self.open) });
        }
    }

    pub fn consume(&mut self, place: Place, no_ack: bool, hasty: bool, model: &mut Model, random: &mut SmallRng) {
        let queue = &model.queues[place.0];
        let is_classic = queue.kind == "classic" || place.1 == 1;
        if (self.shared && !is_classic) || (queue.is_stream() && (no_ack || self.prefetch == 0)) {
            return;
        }
        let mut arguments = vec![("x-priority", random.pick(&[0, 0, 1]).into()), ("x-stream-offset", "first".into())];
        if hasty {
            arguments.push(("x-consumer-timeout", 20.into()));
            self.doubt(model);
        }
        let tag = self.consumers.len().to_string();
        self.client.consume_with(model.name(place), Consume { tag: Some(&tag), no_ack, arguments: &arguments });
        self.consumers.push(Consumer { place, no_ack, cancelled: false, offset: 0, order: Order::new() });
    }

    pub fn cancel(&mut self, consumer: usize) {
        self.consumers[consumer].cancelled = true;
        self.client.cancel(&consumer.to_string());
    }

    pub fn get(&self, may_ask: impl Fn(usize) -> bool, model: &Model) {
        if may_ask(self.source.0) && !model.queues[self.source.0].is_stream() {
            self.client.ask_for(model.name(self.source), false);
        }
    }

    /// Acks, rejects or gives back some of what it holds.
    pub fn settle(&mut self, model: &mut Model, random: &mut SmallRng) {
        let Some(last) = self.held.len().checked_sub(1) else { return };
        let (at, multiple) = (random.random_range(0..=last), random.random());
        let (tag, requeue) = (self.held[at].delivery.tag, random.random());
        let (range, acked, requeued) = match random.random_range(0..12) {
            0..7 => {
                self.client.send(&BasicAck { tag, multiple });
                (if multiple { 0 } else { at }..=at, true, false)
            }
            7..9 => {
                self.client.send(&BasicNack { tag, multiple, requeue });
                (if multiple { 0 } else { at }..=at, false, requeue)
            }
            // It covers deliveries that are still on their way too, whose tags the session would then think valid.
            9 if self.consumers.is_empty() && !self.client.is_waiting() => {
                self.client.ask(&BasicRecover { requeue: true });
                (0..=last, false, true)
            }
            _ => {
                self.client.send(&BasicReject { tag, requeue });
                (at..=at, false, requeue)
            }
        };
        for Held { place: (queue, part), delivery, .. } in self.held.drain(range) {
            let dies_into_a_queue = part == 0 && model.queues[queue].has_dead_letters;
            let consumed = (acked || !(requeued || dies_into_a_queue)) && !model.queues[queue].is_stream();
            model.settled(queue, number_of(&delivery), self.id, consumed);
            self.open.acked.extend((consumed && self.transactional).then(|| (queue, number_of(&delivery))));
        }
        self.commit();
    }

    pub fn doubt(&mut self, model: &mut Model) {
        self.doubtful = true;
        model.release(self.id);
    }

    /// Whether the broker may send that consumer another message.
    pub fn has_room(&self, consumer: usize) -> bool {
        self.consumers[consumer].no_ack || self.prefetch == 0 || self.holding(consumer) < self.prefetch.into()
    }

    fn holding(&self, consumer: usize) -> usize {
        self.held.iter().filter(|held| held.consumer.is_some_and(|it| it == consumer || self.shared)).count()
    }

    /// Tells the model all that has arrived.
    pub fn listen(&mut self, model: &mut Model) {
        self.client.received().into_iter().for_each(|delivery| self.receive(delivery, model));
        let mut heard = self.client.heard();
        heard.confirmed.drain(..).for_each(|tag| model.promised(self.sent[tag as usize - 1]));
        heard.refused.drain(..).for_each(|tag| model.refused(self.sent[tag as usize - 1], self.doubtful));
        for tag in heard.cancelled.drain(..) {
            assert!(self.doubtful, "a consumer was cancelled without a reason");
            self.consumers[tag.parse::<usize>().expect("tags are numbers")].cancelled = true;
        }
        while let Some(commit) = self.commits.pop_front_if(|commit| commit.answers <= heard.answered) {
            commit.published.into_iter().for_each(|number| model.promised(number));
            commit.acked.into_iter().for_each(|(queue, number)| model.committed(queue, number, self.id));
        }
        assert!(heard.closed.is_none() || self.doubtful, "a channel was closed with {:?}", heard.closed);
    }

    fn receive(&mut self, delivery: Delivery, model: &mut Model) {
        let at = delivery.consumer.parse::<usize>().ok();
        let place = at.map_or(self.source, |at| self.consumers[at].place);
        model.delivered(place, &delivery, (!self.doubtful).then_some(self.id));
        if let Some(at) = at {
            assert!(self.has_room(at), "{delivery:?} is beyond the prefetch limit");
            let consumer = &mut self.consumers[at];
            if !delivery.redelivered {
                model.check_order(place, &delivery, &mut consumer.order);
            }
            if let Some(offset) = delivery.number("x-stream-offset") {
                let may_skip = model.queues[place.0].has_retention;
                assert!(offset == consumer.offset || (may_skip && offset > consumer.offset), "{offset} is out of turn");
                consumer.offset = offset + 1;
            }
            if consumer.no_ack {
                return model.settled(place.0, number_of(&delivery), self.id, true);
            }
        }
        self.held.push(Held { place, consumer: at, delivery });
    }

    /// It hears nothing more.
    pub fn abandon(&self, model: &mut Model) {
        model.release(self.id);
        self.consumers.iter().filter(|it| it.no_ack).for_each(|it| model.harm(it.place.0, Harm::Loss));
    }
}
