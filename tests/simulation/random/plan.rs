//! The machine and the queues of one run.

use leveret::protocol::Value;
use leveret::protocol::method::QueueDeclare;
use rand::RngExt;
use rand::rngs::SmallRng;

use crate::harness::*;

/// Each queue's name, and that of the queue for its dead letters.
const NAMES: [[&str; 2]; 4] = [["a", "dead a"], ["b", "dead b"], ["c", "dead c"], ["d", "dead d"]];
const DEDUPLICATION: [(&str, Value); 2] =
    [("x-message-deduplication", Value::Bool(true)), ("x-cache-size", Value::I64(100_000))];

pub trait Dice {
    fn one_in(&mut self, count: u32) -> bool;
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T;
}

impl Dice for SmallRng {
    fn one_in(&mut self, count: u32) -> bool {
        self.random_ratio(1, count)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random_range(0..choices.len())]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Direct(usize),
    Fanout,
    Delayed,
    Deduplicated,
}

impl Route {
    pub const EXCHANGES: [Self; 3] = [Self::Fanout, Self::Delayed, Self::Deduplicated];

    pub fn exchange(self) -> &'static str {
        match self {
            Self::Direct(_) => "",
            Self::Fanout => "all",
            Self::Delayed => "later",
            Self::Deduplicated => "once",
        }
    }

    pub fn has_gate(self) -> bool {
        matches!(self, Self::Delayed | Self::Deduplicated)
    }
}

#[derive(Debug, Default)]
pub struct Queue {
    /// Its own, and that for its dead letters.
    pub names: [&'static str; 2],
    pub kind: &'static str,
    pub durable: bool,
    pub has_dead_letters: bool,
    pub has_retention: bool,
    pub refuses: bool,
    pub deduplicates: bool,
    pub single_active: bool,
    pub routes: Vec<Route>,
    arguments: Vec<(&'static str, Value<'static>)>,
}

pub fn setup(seed: u64, random: &mut SmallRng) -> Setup {
    Setup {
        seed,
        shards: random.random_range(1..=4),
        batches_per_ring: random.pick(&[1, 1, 2, 4]),
        memory: random.pick(&[0, KIB, 16 * KIB, 256 * KIB, 64 * MIB]),
        choppy: random.random(),
        ..Setup::default()
    }
}

pub fn queues(random: &mut SmallRng) -> Vec<Queue> {
    (0..random.random_range(1..=NAMES.len())).map(|index| Queue::new(index, random)).collect()
}

impl Queue {
    fn new(index: usize, random: &mut SmallRng) -> Self {
        let kind = random.pick(&["classic", "classic", "classic", "quorum", "stream"]);
        let durable = kind != "classic" || !random.one_in(4);
        let mut queue = Self { names: NAMES[index], kind, durable, ..Self::default() };
        queue.arguments.push(("x-queue-type", kind.into()));
        queue.deduplicates = queue.maybe(random.one_in(4), &DEDUPLICATION);
        if queue.is_stream() {
            let limits = [("x-max-length-bytes", 4000.into()), ("x-max-age", "1s".into())];
            queue.has_retention = queue.maybe(random.one_in(3), &[random.pick(&limits)]);
        } else {
            queue.add_features(random);
        }
        // A gate tells nobody when a queue refuses what it has delayed.
        let bound = Route::EXCHANGES.into_iter().filter(|route| !(route.has_gate() && queue.refuses));
        queue.routes = bound.filter(|_| !random.one_in(3)).chain([Route::Direct(index)]).collect();
        queue
    }

    fn maybe(&mut self, wanted: bool, arguments: &[(&'static str, Value<'static>)]) -> bool {
        self.arguments.extend(arguments.iter().filter(|_| wanted));
        wanted
    }

    /// Whatever makes a queue drop messages comes with a queue for dead letters, in which the model finds them.
    fn add_features(&mut self, random: &mut SmallRng) {
        let route = [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", self.names[1].into())];
        let (dies, is_classic) = (self.maybe(random.random(), &route), self.kind == "classic");
        self.has_dead_letters = dies;
        self.maybe(dies && random.one_in(3), &[("x-message-ttl", random.pick(&[0, 5, 100]).into())]);
        let limit = if dies && random.one_in(2) { random.random_range(0..3) } else { -1 };
        self.maybe(limit >= 0 || !is_classic, &[("x-delivery-limit", limit.into())]);
        self.refuses = self.maybe(random.one_in(5), &[("x-overflow", "reject-publish".into())]);
        self.maybe(dies && self.refuses && !is_classic, &[("x-dead-letter-strategy", "at-least-once".into())]);
        let lengths = [("x-max-length", 0.into()), ("x-max-length", 5.into()), ("x-max-length-bytes", 3000.into())];
        self.maybe(self.refuses || (dies && random.one_in(3)), &[random.pick(&lengths)]);
        self.maybe(is_classic && random.one_in(3), &[("x-max-priority", 5.into())]);
        self.maybe(random.one_in(3), &[("x-delayed-retry-min", 20.into()), ("x-delayed-retry-max", 200.into())]);
        self.single_active = self.maybe(random.one_in(5), &[("x-single-active-consumer", true.into())]);
    }

    pub fn is_stream(&self) -> bool {
        self.kind == "stream"
    }

    /// The queue, and the one for its dead letters if it has that.
    pub fn places(&self) -> &[&'static str] {
        &self.names[..1 + usize::from(self.has_dead_letters)]
    }
}

/// Declares whatever is missing.
pub fn declare(client: &Client, queues: &[Queue]) {
    client.declare_exchange(Route::Fanout.exchange(), "fanout", &[], &[]);
    client.declare_exchange(
        Route::Delayed.exchange(),
        "x-delayed-message",
        &[("x-delayed-type", "fanout".into())],
        &[],
    );
    client.declare_exchange(Route::Deduplicated.exchange(), "fanout", &DEDUPLICATION, &[]);
    for Queue { names: [queue, dead], durable, has_dead_letters, routes, arguments, .. } in queues {
        if *has_dead_letters {
            client.declare(dead, &[]);
        }
        client.declare_as(QueueDeclare { queue, durable: *durable, ..Default::default() }, arguments);
        let exchanges = routes.iter().map(|route| route.exchange()).filter(|exchange| !exchange.is_empty());
        exchanges.for_each(|exchange| client.bind(queue, exchange, ""));
    }
}
