//! One core's share of the broker: some connections, some queues, and a copy of the topology.
//!
//! A shard does no I/O. Its driver hands it bytes and [`Event`]s, calls [`Shard::turn`], and then carries out its
//! [`Effect`]s, carries its [`Migrant`]s to other shards, and sends its connections' output.

mod clients;
mod holds;
mod host;
mod memory;
mod migration;
mod persistence;
mod queries;
mod schedule;
mod stopping;
mod timers;
mod writer;

use std::sync::Arc;

pub use migration::Migrant;

use crate::connection::{Connection, Login, Output};
use crate::mail::{Address, Batch, Command, Counter, Effort, Item, Link, Peer, Post, Sender};
use crate::routing::ShardId;
use crate::store::{self, RecoveredQueue};
use crate::topology::{Change, ConnectionId, Edit, Topology};
use clients::Clients;
use host::Host;
use stopping::Stopping;
use writer::Writer;

/// How often in one turn a shard opens the mail that it sent to itself. A publish, its delivery and a confirm take two.
const ROUNDS: usize = 8;

pub struct Shard {
    world: World,
    link: Link,
    host: Host,
    clients: Clients,
    /// On one shard only.
    writer: Option<Writer>,
    stopping: Stopping,
    effects: Vec<Effect>,
    /// Kept by the driver, which has the clock.
    pub effort: Effort,
}

/// What connections and queues both work with.
pub struct World {
    /// Milliseconds since 1970.
    pub now: u64,
    pub topology: Topology,
    /// How many lists of edits the topology has had since the start.
    pub version: u64,
    pub post: Post,
}

/// What a shard starts from.
pub struct Inheritance<'a> {
    /// Counts the broker's starts.
    pub run: u64,
    pub topology: &'a [Edit],
    /// What the store has of this shard's queues, by uid.
    pub queues: Vec<(u64, RecoveredQueue)>,
    /// The broker was stopped in good order.
    pub clean: bool,
}

pub enum Event {
    Stored(store::Reply),
    /// The answer to [`Effect::Save`].
    Saved {
        version: u64,
    },
    /// The answer to [`Effect::Verify`].
    Verified {
        connection: ConnectionId,
        valid: bool,
    },
    Stop,
}

pub enum Effect {
    Store(store::Request),
    /// Put the durable ones of these on disk.
    Save {
        version: u64,
        edits: Arc<[Edit]>,
    },
    Verify(Login),
    /// That shard has mail, or room for some.
    Wake(ShardId),
}

impl Shard {
    /// `memory` is how many bytes of messages its queues may keep in memory together.
    pub fn new(link: Link, inheritance: Inheritance, memory: usize, now: u64) -> Self {
        let mut topology = Topology::new(link.shards(), inheritance.run);
        inheritance.topology.iter().for_each(|edit| topology.apply(edit));
        let world = World { now, topology, version: 0, post: link.new_post() };
        let clients = Clients::new(inheritance.run, memory);
        let host = Host::recover(inheritance, memory, &world);
        let writer = (link.home() == world.post.writer()).then(|| Writer::new(&world));
        Self {
            world,
            link,
            host,
            clients,
            writer,
            stopping: Stopping::default(),
            effects: Vec::new(),
            effort: Effort::default(),
        }
    }

    /// Sets the time for all that follows. It never goes back.
    pub fn set_time(&mut self, now: u64) {
        self.world.now = now;
    }

    /// Takes on a client, and returns its slot.
    pub fn connect(&mut self, peer: Peer) -> usize {
        self.clients.connect(peer, &mut self.world)
    }

    pub fn connection(&self, slot: usize) -> &Connection {
        self.clients.get(slot)
    }

    pub fn receive(&mut self, slot: usize, bytes: &[u8]) {
        self.clients.with(slot, &mut self.world, |connection, cx| connection.receive(bytes, cx));
    }

    pub fn hang_up(&mut self, slot: usize) {
        self.clients.with(slot, &mut self.world, Connection::hang_up);
    }

    /// The next connection that may have output, want input again, or have finished.
    pub fn next_touched(&mut self) -> Option<usize> {
        self.clients.next_touched()
    }

    /// Lets `send` take what it can of a connection's output.
    pub fn transmit<R>(&mut self, slot: usize, send: impl FnOnce(&mut Output) -> R) -> R {
        self.clients.transmit(slot, &mut self.world, send)
    }

    /// Forgets a connection that has finished.
    pub fn disconnect(&mut self, slot: usize) {
        let connection = self.clients.remove(slot);
        debug_assert!(connection.is_finished());
    }

    pub fn handle(&mut self, event: Event) {
        let world = &mut self.world;
        match event {
            Event::Stored(reply) => self.host.stored(reply, world),
            Event::Saved { version } => world.post.broadcast(|| Item::Saved { version }),
            Event::Verified { connection, valid } => {
                self.clients.mail(connection, world, |connection, cx| connection.verified(valid, cx));
            }
            Event::Stop => self.begin_stopping(),
        }
    }

    /// Does a bounded amount of whatever can be done.
    pub fn turn(&mut self) {
        self.clients.begin_turn(&mut self.world);
        self.host.begin_turn(&mut self.world);
        for from in self.link.others() {
            for _ in 0..self.link.capacity() {
                let Some(batch) = self.link.receive(from, self.world.version) else { break };
                self.open(&batch);
                self.link.give_back(from, batch);
            }
        }
        self.continue_change();
        self.open_local();
        for _ in 0..ROUNDS {
            self.host.run(&mut self.world);
            if !self.open_local() {
                break;
            }
        }
        self.host.end_turn(&mut self.world, |request| self.effects.push(Effect::Store(request)));
        self.continue_stopping();
        self.link.send(&mut self.world.post, self.world.version);
    }

    pub fn effects(&mut self) -> impl Iterator<Item = Effect> {
        let logins = self.clients.common.logins.drain(..).map(Effect::Verify);
        self.effects.drain(..).chain(self.link.to_wake().map(Effect::Wake)).chain(logins)
    }

    /// Whether queues have yet to look at what was published to them. Reading more would only make that worse.
    pub fn is_behind(&self) -> bool {
        self.host.is_behind()
    }

    /// How many its clients have published, been sent and acknowledged so far.
    pub fn messages_moved(&self) -> u64 {
        let counters = [Counter::Published, Counter::Delivered, Counter::DeliveredNoAck, Counter::Acked];
        counters.into_iter().map(|counter| self.clients.common.counters.get(counter)).sum()
    }

    /// Whether another turn is needed now.
    pub fn is_busy(&self) -> bool {
        let World { post, version, .. } = &self.world;
        post.has_local()
            || self.host.is_busy()
            || self.clients.is_busy(post)
            || self.writer.as_ref().is_some_and(Writer::is_busy)
            || self.can_continue_stopping()
            || self.link.is_ready(post, *version)
    }

    /// When another turn is needed if nothing happens.
    pub fn deadline(&self) -> Option<u64> {
        self.host.deadline().into_iter().chain(self.clients.deadline()).min()
    }

    fn open_local(&mut self) -> bool {
        let Some(batch) = self.world.post.take_local() else { return false };
        self.open(&batch);
        self.world.post.recycle(batch);
        true
    }

    fn open(&mut self, batch: &Batch) {
        batch.items.iter().for_each(|item| self.read(item, batch));
    }

    #[inline]
    fn read(&mut self, item: &Item, batch: &Batch) {
        let Self { world, host, clients, .. } = self;
        match *item {
            Item::Publish(ref publish) => host.publish(publish, batch, world),
            Item::Command { queue, from, ref command } => host.command(queue, from, command.clone(), world),
            Item::Credit { connection, bytes } => host.credit(connection, bytes, world),
            Item::Adopt(ref queue) => host.put(queue.clone(), world),

            Item::Deliver(ref delivery) => {
                clients.mail(delivery.to.connection, world, |to, cx| to.deliver(delivery, batch, cx))
            }
            Item::Reply { to, ref reply } => {
                clients.mail(to.connection, world, |connection, cx| connection.reply(to, reply.clone(), cx))
            }
            Item::Notice { to, notice } => {
                clients.mail(to.connection, world, |connection, cx| connection.notice(to, notice, cx))
            }
            Item::Hold { connection, by, hold } => {
                clients.mail(connection, world, |connection, _| connection.hold(by, hold))
            }
            Item::Confirm(ref confirm) => match confirm.to {
                Sender::Channel(to) => {
                    clients.mail(to.connection, world, |connection, cx| connection.confirm(to, confirm, cx))
                }
                Sender::Queue { id, .. } | Sender::Replay(id) => host.confirmed(id.uid, confirm, world),
            },

            Item::Query { from, ref query } => {
                let reply = self.answer(query.clone());
                self.world.post.reply(from, reply);
            }
            Item::Change { ref change, from, ref answer } => self.change(Change::clone(change), from, answer.clone()),
            Item::Applied { by, version } => self.applied(by, version),
            Item::Edits { version, ref edits } => {
                edits.iter().for_each(|edit| world.topology.apply(edit));
                world.post.send(world.post.writer(), Item::Applied { by: world.post.home(), version });
                self.follow(version, edits);
            }
            Item::Saved { version } => self.saved(version),
            Item::Alarm { raised } => clients.alarm(raised, world),
            Item::Lost { scope, epoch } => {
                world.post.lose(scope, epoch);
                host.lose(scope, world);
                clients.for_each(world, |connection, cx| connection.lose(scope, cx));
            }
            Item::Stopping(stage) => self.stopping.note(stage),
        }
    }

    /// Brings queues and connections in line with edits that the topology has had.
    fn follow(&mut self, version: u64, edits: &[Edit]) {
        let Self { world, host, clients, .. } = self;
        world.version = version;
        edits.iter().for_each(|edit| host.follow(edit, world));
        for edit in edits {
            // Its owner has left while it was being declared.
            if let Edit::AddQueue(queue) = edit
                && let Some(connection) =
                    queue.owner.filter(|owner| owner.shard == world.post.home() && !clients.is_open(*owner))
            {
                let nobody =
                    Address { connection: ConnectionId { slot: u32::MAX, ..connection }, channel: 0, epoch: 0 };
                host.command(queue.id.uid, nobody, Command::Delete { if_unused: false, if_empty: false }, world);
            }
        }
        if edits.iter().any(|edit| matches!(edit, Edit::PutUser(_) | Edit::DropUser(_))) {
            clients.review_access(world);
        }
    }
}
