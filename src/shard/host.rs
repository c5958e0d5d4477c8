//! A shard's queues: their mail, their turns and their timers.

use std::sync::Arc;

use ahash::HashMap;
use bytes::Bytes;

use super::holds::Holds;
use super::memory::Memory;
use super::persistence::Persistence;
use super::schedule::{Line, Schedule};
use super::timers::Timers;
use super::{Inheritance, World};
use crate::mail::{
    Address, Batch, Command, Confirm, Depth, Outcome, Publish, QueueReport, Run, SHARE_FROM, Scope, Sender, Totals,
};
use crate::queue::{Common, Context, Next, Queue};
use crate::topology::{ConnectionId, Edit, QueueDefinition};

/// A queue with no more ready messages than this is [`Line::Light`].
const LIGHT: u32 = 16;
/// What a run costs beside its deliveries.
const FUEL_PER_RUN: i32 = 8;
const TIMERS_PER_TURN: usize = 512;

pub struct Host {
    pub(super) queues: HashMap<u64, Box<Hosted>>,
    pub(super) common: Common,
    pub(super) memory: Memory,
    pub(super) persistence: Persistence,
    pub(super) holds: Holds,
    schedule: Schedule,
    timers: Timers<u64>,
    depth: Depth,
}

pub struct Hosted {
    pub queue: Queue,
    timer: Option<u64>,
    /// Its part of the host's.
    depth: Depth,
    /// Which of the host's lists it is on.
    scheduled: bool,
    pub dirty: bool,
    pub warm: bool,
    /// The bytes that [`Memory`] counts for it.
    pub resident: usize,
}

impl World {
    #[inline]
    pub(super) fn context<'a>(&'a mut self, common: &'a mut Common) -> Context<'a> {
        Context { now: self.now, topology: &self.topology, post: &mut self.post, common, fuel: Context::FUEL }
    }
}

impl Host {
    pub fn recover(inheritance: Inheritance, memory: usize, world: &World) -> Self {
        let mut host = Self {
            queues: HashMap::default(),
            common: Common::default(),
            memory: Memory::new(memory),
            persistence: Persistence::default(),
            holds: Holds::default(),
            schedule: Schedule::default(),
            timers: Timers::default(),
            depth: Depth::default(),
        };
        let mut found: HashMap<_, _> = inheritance.queues.into_iter().collect();
        for definition in
            inheritance.topology.iter().filter_map(Edit::queue).filter(|queue| queue.id.shard == world.post.home())
        {
            let stored = found.remove(&definition.id.uid).unwrap_or_default();
            host.insert(Queue::recover(definition, stored, inheritance.clean, world.now));
        }
        host
    }

    fn insert(&mut self, queue: Queue) {
        let uid = queue.definition().id.uid;
        self.queues.insert(
            uid,
            Box::new(Hosted {
                queue,
                timer: None,
                depth: Depth::default(),
                scheduled: true,
                dirty: false,
                warm: false,
                resident: 0,
            }),
        );
        self.schedule.push(Line::Light, uid);
    }

    /// Creates a queue, or gives it a new definition.
    pub fn put(&mut self, definition: Arc<QueueDefinition>, world: &mut World) {
        if self.with(definition.id.uid, world, |queue, _| queue.redefine(definition.clone())).is_none() {
            self.insert(Queue::new(definition, world.now));
        }
    }

    fn remove(&mut self, uid: u64, world: &mut World) {
        let Some(hosted) = self.queues.remove(&uid) else { return };
        self.timers.cancel(uid, hosted.timer);
        self.memory.forget(&hosted);
        self.depth.replace(hosted.depth, Depth::default());
        hosted.queue.dismiss(&mut world.context(&mut self.common));
    }

    pub fn follow(&mut self, edit: &Edit, world: &mut World) {
        if edit.is_durable() {
            self.common.journal.topology_changed(world.version);
        }
        let Some(definition) = edit.queue().filter(|queue| queue.id.shard == world.post.home()) else { return };
        match edit {
            Edit::DropQueue(_) | Edit::DropExchange(_) => self.remove(definition.id.uid, world),
            // A queue that has just deleted itself must not come back.
            Edit::UpdateQueue(_) if !self.queues.contains_key(&definition.id.uid) => {}
            _ => self.put(definition, world),
        }
    }

    /// Hands something to a queue if it exists, and has it run soon.
    #[inline]
    pub(super) fn with<R>(
        &mut self,
        uid: u64,
        world: &mut World,
        act: impl FnOnce(&mut Queue, &mut Context) -> R,
    ) -> Option<R> {
        let hosted = self.queues.get_mut(&uid)?;
        let result = act(&mut hosted.queue, &mut world.context(&mut self.common));
        if !std::mem::replace(&mut hosted.scheduled, true) {
            self.schedule.push(if hosted.queue.ready_count() <= LIGHT { Line::Light } else { Line::Heavy }, uid);
        }
        self.persistence.review(uid, hosted, &mut self.common.journal, world.now);
        Some(result)
    }

    #[inline]
    pub fn publish(&mut self, publish: &Publish, batch: &Batch, world: &mut World) {
        let (queues, run) = batch.unpack(publish);
        let copy = (queues.len() > 1 && run.owner.is_none() && run.bytes.len() >= SHARE_FROM)
            .then(|| Bytes::copy_from_slice(run.bytes));
        let run = copy.as_ref().map_or(run, |copy| Run { bytes: copy, owner: Some(copy), ..run });
        let pressure = self.pressure();
        for &uid in queues {
            let taken = self.with(uid, world, |queue, cx| {
                queue.publish(&run, publish.from, publish.confirm, cx);
                (pressure.filter(|_| queue.needs_disk_for(&run)), queue.is_crowded())
            });
            match (taken, publish.from, publish.confirm) {
                (Some((None, false)), ..) => {}
                (Some((disk, crowded)), Sender::Channel(from), _) => {
                    self.holds.add(from.connection, disk, crowded.then_some(uid), &mut world.post);
                }
                (None, to, Some(first)) => {
                    world.post.confirm(Confirm { to, first, count: run.count, outcome: Outcome::Gone });
                }
                _ => {}
            }
        }
    }

    #[inline]
    pub fn command(&mut self, uid: u64, from: Address, command: Command, world: &mut World) {
        let mut command = Some(command);
        self.with(uid, world, |queue, cx| command.take().map(|command| queue.handle(from, command, cx)));
        command.into_iter().for_each(|command| Queue::answer_for_deleted(from, command, &mut world.post));
    }

    pub fn confirmed(&mut self, uid: u64, confirm: &Confirm, world: &mut World) {
        self.with(uid, world, |queue, cx| queue.confirmed(confirm, cx));
    }

    /// Each consumer that waited gets its go at the credit at once, so they take turns.
    pub fn credit(&mut self, connection: ConnectionId, bytes: usize, world: &mut World) {
        self.common.outlets.grant(connection, bytes);
        while let Some((uid, consumer)) = self.common.outlets.next_waiting(connection) {
            self.with(uid, world, |queue, cx| queue.wake(consumer, cx));
        }
    }

    pub fn lose(&mut self, scope: Scope, world: &mut World) {
        self.holds.lose(scope);
        self.common.journal.lose(scope);
        self.with_each(world, |queue, cx| queue.lose(scope, cx));
    }

    pub(super) fn with_each(&mut self, world: &mut World, act: impl Fn(&mut Queue, &mut Context)) {
        let mut uids: Vec<_> = self.queues.keys().copied().collect();
        uids.sort_unstable();
        for uid in uids {
            self.with(uid, world, &act);
        }
    }

    pub fn begin_turn(&mut self, world: &mut World) {
        self.schedule.refuel(Context::FUEL);
        for _ in 0..TIMERS_PER_TURN {
            let Some(uid) = self.timers.pop(world.now) else { break };
            self.queues.get_mut(&uid).expect("a timer ends with its queue").timer = None;
            self.with(uid, world, |_, _| ());
        }
    }

    /// Runs queues as far as the turn's fuel goes.
    pub fn run(&mut self, world: &mut World) {
        while let Some((line, uid)) = self.schedule.pop() {
            let Some(hosted) = self.queues.get_mut(&uid) else { continue };
            let mut cx = world.context(&mut self.common);
            let next = hosted.queue.run(&mut cx);
            self.schedule.spend(line, Context::FUEL - cx.fuel + FUEL_PER_RUN);
            self.persistence.review(uid, hosted, &mut self.common.journal, world.now);
            self.memory.review(uid, hosted);
            let depth = hosted.queue.listed_depth();
            self.depth.replace(std::mem::replace(&mut hosted.depth, depth), depth);
            match next {
                Next::Idle(deadline) => {
                    hosted.scheduled = false;
                    self.timers.set(uid, &mut hosted.timer, deadline);
                }
                Next::Busy => self.schedule.push(Line::Ongoing, uid),
                Next::Ended => self.remove(uid, world),
            }
        }
    }

    pub fn reports(&self, uids: &[u64]) -> Vec<QueueReport> {
        uids.iter().filter_map(|uid| self.queues.get(uid)).map(|hosted| hosted.queue.report()).collect()
    }

    /// The part of a shard's totals that is about queues.
    pub fn totals(&self) -> Totals {
        let (low_disk, held) = (self.persistence.low_disk, self.holds.count() as u64);
        Totals { depth: self.depth, resident: self.memory.resident as u64, low_disk, held, ..Totals::default() }
    }

    pub fn is_behind(&self) -> bool {
        self.schedule.is_behind()
    }

    pub fn is_busy(&self) -> bool {
        !self.schedule.is_empty() || self.memory.is_over()
    }

    pub fn deadline(&self) -> Option<u64> {
        self.timers.next().into_iter().chain(self.common.journal.due()).min()
    }
}
