//! A whole broker on one thread: real shards and stores, with a simulated disk, network and clock.
//!
//! A seed decides which part moves next. Whatever a test does, the broker then runs until it is at rest, and time
//! passes only in [`Simulation::advance`].

mod client;
mod definitions;
mod endpoint;
mod message;
mod node;
mod operator;
mod world;

use std::cell::RefCell;
use std::rc::Rc;

use leveret::store::{Limits, SimulatedDisk};

pub use client::{Arguments, Client, Consume};
pub use endpoint::Tuning;
pub use message::{Delivery, Message, fresh, labels, message, numbered, redelivered};
use world::{Device, World};

pub const SECOND: u64 = 1000;
pub const MINUTE: u64 = 60 * SECOND;
pub const DAY: u64 = 24 * 60 * MINUTE;
pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

#[derive(Clone)]
pub struct Simulation(Rc<RefCell<World>>);

#[derive(Debug, Clone, Copy)]
pub struct Setup {
    pub seed: u64,
    /// At the first start. Each restart has another number.
    pub shards: u16,
    pub batches_per_ring: usize,
    /// Each shard's budget for messages.
    pub memory: usize,
    pub limits: Limits,
    /// Sockets take and give bytes in random pieces.
    pub choppy: bool,
}

/// How the broker's process ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Stop,
    Kill,
    PowerCut,
}

impl Default for Setup {
    fn default() -> Self {
        Self { seed: 0, shards: 3, batches_per_ring: 2, memory: 64 * MIB, limits: Limits::TINY, choppy: false }
    }
}

impl Setup {
    /// For tests that move megabytes.
    pub fn roomy() -> Self {
        let limits = Limits {
            log_bytes: 2 << 20,
            logged_runs: 1024,
            page_bytes: 512,
            segment_bytes: 256 << 10,
            block_bytes: 16 << 10,
            min_free_bytes: 1 << 20,
        };
        Self { limits, ..Self::default() }
    }

    pub fn start(self) -> Simulation {
        let broker = Simulation(Rc::new(RefCell::new(World::new(self))));
        broker.start();
        broker
    }
}

/// Tells a story three times: with a clean stop, a kill and a power cut.
pub fn with_each_ending(story: impl Fn(&Simulation, Ending)) {
    for (seed, ending) in (0..).zip([Ending::Stop, Ending::Kill, Ending::PowerCut]) {
        println!("{ending:?}");
        story(&Setup { seed, ..Setup::default() }.start(), ending);
    }
}

/// Tells a story again and again. Each time, the broker gets one step further from [`Simulation::light_fuse`] before
/// it dies, until it gets to the end. All that under a few seeds, since each orders the steps in its own way.
pub fn dying_at_every_step(story: impl Fn(&Simulation)) {
    for seed in 0..3 {
        for steps in 0.. {
            println!("seed {seed}, dying after {steps} steps");
            let broker = Setup { seed, ..Setup::default() }.start();
            broker.0.borrow_mut().fuse_length = steps;
            story(&broker);
            if !broker.0.borrow().fuse_has_blown {
                assert!(steps > 0, "the story lights no fuse");
                break;
            }
        }
    }
}

impl Simulation {
    pub fn new() -> Self {
        Setup::default().start()
    }

    /// Milliseconds since 1970.
    pub fn now(&self) -> u64 {
        self.0.borrow().now
    }

    /// For the next start.
    pub fn set_clock(&self, millis: u64) {
        assert!(!self.is_running(), "a running broker does not read the wall clock");
        self.0.borrow_mut().now = millis;
    }

    pub fn advance(&self, millis: u64) {
        self.0.borrow_mut().advance(millis);
    }

    /// Lets so many steps happen, and time pass, without waiting for the broker to come to rest.
    pub fn run(&self, steps: usize, millis: u64) {
        let mut world = self.0.borrow_mut();
        world.now += millis;
        (0..steps).take_while(|_| world.step()).for_each(drop);
    }

    /// The broker hears of `actions` only later, and they wait for no answer.
    pub fn unnoticed<R>(&self, actions: impl FnOnce() -> R) -> R {
        let was_paused = std::mem::replace(&mut self.0.borrow_mut().paused, true);
        let result = actions();
        self.0.borrow_mut().paused = was_paused;
        result
    }

    /// The broker hears of all `actions` together, and they wait for no answer.
    pub fn at_once<R>(&self, actions: impl FnOnce() -> R) -> R {
        let result = self.unnoticed(actions);
        self.react();
        result
    }

    /// Returns whether the broker has had its chance to answer.
    fn react(&self) -> bool {
        let mut world = self.0.borrow_mut();
        if !world.paused {
            world.settle();
        }
        !world.paused && world.is_running()
    }

    pub fn is_running(&self) -> bool {
        self.0.borrow().is_running()
    }

    /// Sends the signal to stop. The process ends when it is ready to.
    pub fn signal_stop(&self) {
        self.0.borrow_mut().signal_stop();
        self.react();
    }

    pub fn end(&self, ending: Ending) {
        if ending == Ending::Stop {
            self.signal_stop();
            for _ in 0..20 {
                self.advance(if self.is_running() { 100 } else { 0 });
            }
            assert!(!self.is_running(), "the broker does not stop");
        }
        self.0.borrow_mut().kill();
        if ending != Ending::Kill {
            self.disk().power_cut();
        }
    }

    pub fn start(&self) {
        self.0.borrow_mut().start();
        self.react();
    }

    pub fn restart(&self, ending: Ending) {
        self.end(ending);
        self.start();
    }

    /// See [`dying_at_every_step`].
    pub fn light_fuse(&self) {
        let mut world = self.0.borrow_mut();
        world.fuse = Some(world.fuse_length);
    }

    /// The process dies in the middle of the store's work.
    pub fn die_after_disk_operations(&self, operations: u64) {
        self.0.borrow_mut().disk_may_fail = true;
        self.disk().halt_after(operations);
    }

    /// Kills the process, and returns how many bytes its shards and stores had allocated.
    pub fn kill_and_weigh(&self) -> usize {
        let process = self.0.borrow_mut().kill();
        allocation_counter::measure(|| drop(process)).bytes_current.unsigned_abs() as usize
    }

    pub fn disk(&self) -> SimulatedDisk {
        self.0.borrow().disk.clone()
    }

    /// Nothing that needs the disk completes until [`Simulation::mend_disk`].
    pub fn stall_disk(&self) {
        let mut world = self.0.borrow_mut();
        world.stalled = (0..world.shards.into()).map(Device::Store).chain([Device::Definitions]).collect();
    }

    /// Stalls only the store that has this queue.
    pub fn stall_store_of(&self, queue: &str) {
        let shard = self.queue_id(queue).expect("there is such a queue").shard;
        self.0.borrow_mut().stalled.push(Device::Store(shard.index()));
    }

    pub fn stall_definitions(&self) {
        self.0.borrow_mut().stalled.push(Device::Definitions);
    }

    pub fn leave_free_on_disk(&self, bytes: usize) {
        self.disk().set_capacity(self.disk().used_bytes() + bytes as u64);
    }

    /// Ends every stall, and makes room.
    pub fn mend_disk(&self) {
        self.0.borrow_mut().stalled.clear();
        self.disk().set_capacity(1 << 40);
        self.react();
    }

    /// Whether the next second passes without the broker touching its disk.
    pub fn is_asleep(&self) -> bool {
        let operations = self.disk().operations();
        self.advance(SECOND);
        self.disk().operations() == operations
    }

    /// Differs between two runs unless they took the same steps.
    pub fn fingerprint(&self) -> (u64, u64) {
        let mut world = self.0.borrow_mut();
        (rand::RngExt::random(&mut world.random), world.disk.written_bytes())
    }

    /// Takes all ready messages out of a queue.
    pub fn drain(&self, queue: &str) -> Vec<Delivery> {
        let client = self.connect();
        client.consume_with(queue, Consume { no_ack: true, ..Consume::default() });
        let deliveries = client.received();
        client.close();
        deliveries
    }
}
