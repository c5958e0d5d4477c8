//! The machine that the broker runs on, and the scheduler that stands in for its threads.

use std::sync::Arc;

use leveret::mail::{Post, mesh};
use leveret::shard::{Effect, Event, Inheritance, Shard};
use leveret::store::{self, SimulatedDisk};
use leveret::topology::Edit;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::Setup;
use super::definitions::Definitions;
use super::endpoint::Wire;
use super::node::Node;
use super::operator::Operator;

const NEW_YEAR_2026: u64 = 1_767_225_600_000;
const MAX_SHARDS: u16 = 4;
/// A broker that takes this many steps without a client or the clock moving is going in circles.
const MAX_STEPS: usize = 200_000;

pub struct World {
    setup: Setup,
    pub now: u64,
    pub random: SmallRng,
    pub disk: SimulatedDisk,
    definitions: Definitions,
    pub shards: u16,
    pub process: Option<Process>,
    pub stalled: Vec<Device>,
    pub paused: bool,
    pub disk_may_fail: bool,
    /// How many steps the process has left.
    pub fuse: Option<usize>,
    pub fuse_length: usize,
    pub fuse_has_blown: bool,
}

pub struct Process {
    nodes: Vec<Node>,
    pub operator: Operator,
    unsaved: Vec<(u64, Arc<[Edit]>)>,
    connections: usize,
    /// How eagerly each thread runs, so that some lag far behind.
    speeds: [u32; 16],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Device {
    Store(usize),
    Definitions,
}

/// What one of the broker's threads, or a client, can do next. The number is the shard's.
#[derive(Debug, Clone, Copy)]
enum Step {
    Turn(usize),
    Write(usize),
    Read(usize),
    KeepHouse(usize),
    Listen(usize),
    Save,
    Observe,
}

impl Step {
    fn thread(self) -> usize {
        match self {
            Self::Turn(shard) => shard,
            Self::Write(shard) => 4 + shard,
            Self::Read(shard) => 8 + shard,
            Self::KeepHouse(_) => 12,
            Self::Listen(_) => 13,
            Self::Save => 14,
            Self::Observe => 15,
        }
    }
}

impl World {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            now: NEW_YEAR_2026,
            random: SmallRng::seed_from_u64(setup.seed),
            disk: SimulatedDisk::with_limits(setup.seed, setup.limits),
            definitions: Definitions::new(),
            shards: 0,
            process: None,
            stalled: Vec::new(),
            paused: false,
            disk_may_fail: false,
            fuse: None,
            fuse_length: 0,
            fuse_has_blown: false,
        }
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn start(&mut self) {
        assert!(!self.is_running());
        self.shards = match self.shards {
            0 => self.setup.shards,
            last => (last + self.random.random_range(0..MAX_SHARDS - 1)) % MAX_SHARDS + 1,
        };
        let (run, topology) = self.definitions.open(self.shards);
        let homes: std::collections::BTreeMap<_, _> =
            topology.iter().filter_map(Edit::queue).map(|queue| (queue.id.uid, queue.id.shard.index())).collect();
        let recovered = store::recover(Arc::new(self.disk.clone()), self.shards.into(), |uid| homes.get(&uid).copied())
            .expect("the broker starts");
        let mut links = mesh(self.shards, 1, self.setup.batches_per_ring);
        let operator = Operator::new(links.pop().expect("the observer has a link"), &topology);
        let nodes = links.into_iter().zip(recovered.shards).map(|(link, (store, queues))| {
            let inheritance = Inheritance { run, topology: &topology, queues, clean: recovered.clean };
            Node::new(Shard::new(link, inheritance, self.setup.memory, self.now), store, self.now)
        });
        let speeds = std::array::from_fn(|_| [1, 4, 16, 16][self.random.random_range(0..4)]);
        self.process = Some(Process { nodes: nodes.collect(), operator, unsaved: Vec::new(), connections: 0, speeds });
    }

    /// Clients still get what was in their sockets.
    pub fn kill(&mut self) -> Option<Process> {
        (self.fuse, self.disk_may_fail) = (None, false);
        self.stalled.clear();
        self.disk.kill();
        let mut process = self.process.take()?;
        process.nodes.iter_mut().for_each(|node| node.drop_sockets(self.now));
        Some(process)
    }

    pub fn signal_stop(&mut self) {
        self.process.iter_mut().flat_map(|process| &mut process.nodes).for_each(|node| node.tell(Event::Stop));
    }

    pub fn connect(&mut self, wire: Wire) {
        let Some(process) = &mut self.process else { return wire.borrow_mut().cut_off(self.now) };
        process.connections += 1;
        process.nodes[process.connections % usize::from(self.shards)].connect(wire, self.now);
    }

    pub fn advance(&mut self, millis: u64) {
        let end = self.now + millis;
        loop {
            self.settle();
            let nodes = self.process.iter().flat_map(|process| process.nodes.iter().enumerate());
            let deadlines = nodes.filter_map(|(at, node)| node.deadline(!self.stalled.contains(&Device::Store(at))));
            match deadlines.min().filter(|&deadline| deadline <= end) {
                Some(deadline) => self.now = deadline,
                None => return self.now = end,
            }
        }
    }

    pub fn settle(&mut self) {
        assert!((0..MAX_STEPS).any(|_| !self.step()), "the broker never comes to rest: {:?}", self.possible_steps());
    }

    fn possible_steps(&self) -> Vec<Step> {
        let Some(process) = &self.process else { return Vec::new() };
        let mut steps = Vec::with_capacity(24);
        let mut offer = |step, possible: bool| steps.extend(possible.then_some(step));
        for (at, node) in process.nodes.iter().enumerate() {
            offer(Step::Turn(at), node.wants_turn(self.now));
            offer(Step::Listen(at), node.has_listener(self.now));
            if !self.stalled.contains(&Device::Store(at)) {
                offer(Step::Write(at), node.write.is_some());
                offer(Step::Read(at), !node.reads.is_empty());
                offer(Step::KeepHouse(at), node.has_housework(self.now));
            }
        }
        offer(Step::Save, !process.unsaved.is_empty() && !self.stalled.contains(&Device::Definitions));
        offer(Step::Observe, process.operator.has_mail());
        steps
    }

    /// Returns false if the broker is at rest.
    pub fn step(&mut self) -> bool {
        let steps = self.possible_steps();
        let Some(process) = self.process.as_mut().filter(|_| !steps.is_empty()) else { return false };
        if self.fuse == Some(0) {
            self.fuse_has_blown = true;
            self.kill();
            return false;
        }
        self.fuse = self.fuse.map(|steps| steps - 1);

        let speed = |step: &Step| process.speeds[step.thread()];
        let mut lot = self.random.random_range(0..steps.iter().map(speed).sum::<u32>());
        let step = steps.iter().find(|step| lot.checked_sub(speed(step)).map(|rest| lot = rest).is_none());
        let (now, nodes) = (self.now, &mut process.nodes);
        let mut effects = Vec::new();
        match *step.expect("the lot is below the sum") {
            Step::Turn(at) => {
                effects = nodes[at].turn(now, self.setup.choppy.then_some(&mut self.random));
                while let Some(departure) = nodes[at].departures.pop() {
                    let node = &mut nodes[departure.1.to.index()];
                    assert!(!node.stopped, "a connection has moved to a shard that has stopped");
                    node.arrivals.push(departure);
                    node.awake = true;
                }
            }
            Step::Write(at) => nodes[at].write_batch(now),
            Step::Read(at) => nodes[at].read_messages(),
            Step::KeepHouse(at) => nodes[at].keep_house(now),
            Step::Listen(at) => nodes[at].let_clients_listen(now),
            Step::Observe => effects = process.operator.turn(now),
            Step::Save => {
                let version = self.definitions.save(&mut process.unsaved);
                nodes[Post::WRITER.index()].tell(Event::Saved { version });
            }
        }
        for effect in effects {
            match effect {
                Effect::Wake(shard) => nodes.get_mut(shard.index()).into_iter().for_each(|node| node.awake = true),
                Effect::Save { version, edits } => process.unsaved.push((version, edits)),
                _ => unreachable!("a node deals with its own store and logins"),
            }
        }

        if let Some(error) = nodes.iter().find_map(|node| node.failure.as_ref()) {
            assert!(self.disk_may_fail, "the store has failed: {error}");
            self.kill();
        } else if nodes.iter().all(|node| node.stopped) {
            self.exit();
        }
        true
    }

    fn exit(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        self.definitions.save(&mut process.unsaved);
        for node in process.nodes {
            let closed = node.close(self.now);
            assert!(closed.is_ok() || self.disk_may_fail, "the store does not close: {closed:?}");
        }
    }
}
