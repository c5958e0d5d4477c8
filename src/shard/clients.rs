//! A shard's connections.

use std::collections::VecDeque;
use std::sync::Arc;

use slab::Slab;

use super::World;
use super::timers::Timers;
use crate::connection::{Common, Connection, Context, Output, SharedRoom};
use crate::mail::{Peer, Post};
use crate::topology::ConnectionId;

const TIMERS_PER_TURN: usize = 64;
/// Output buffers that no connection is using are kept up to this many bytes.
const MAX_SPARE_BYTES: usize = 2 << 20;
/// Unfinished messages may take so many times what the queues may.
const ROOM_PER_MEMORY: usize = 4;

#[derive(Default)]
pub struct Clients {
    pub common: Common,
    room: Arc<SharedRoom>,
    slots: Slab<Box<Client>>,
    serial: u32,
    touched: VecDeque<usize>,
    /// Those that go on in a later turn by themselves.
    yielded: VecDeque<ConnectionId>,
    timers: Timers<usize>,
    spare: Vec<Vec<u8>>,
    spare_bytes: usize,
}

struct Client {
    connection: Connection,
    timer: Option<u64>,
    touched: bool,
    yielded: bool,
}

impl Clients {
    /// Queues on other nodes may still have mail for the connections of an earlier `run`.
    pub fn new(run: u64, memory: usize) -> Self {
        Self {
            serial: run as u32,
            room: SharedRoom::new(memory.saturating_mul(ROOM_PER_MEMORY)).into(),
            ..Self::default()
        }
    }

    pub fn connect(&mut self, peer: Peer, world: &mut World) -> usize {
        let connection = Connection::new(self.next_id(world), peer, self.room.clone(), world.now);
        self.add(connection, world, |_, _| ())
    }

    /// For the next that is added.
    pub fn next_id(&mut self, world: &World) -> ConnectionId {
        self.serial = self.serial.wrapping_add(1);
        ConnectionId { shard: world.post.home(), slot: self.slots.vacant_key() as u32, serial: self.serial }
    }

    pub fn add(
        &mut self,
        connection: Connection,
        world: &mut World,
        begin: impl FnOnce(&mut Connection, &mut Context),
    ) -> usize {
        let slot = self.slots.insert(Box::new(Client { connection, timer: None, touched: false, yielded: false }));
        self.with(slot, world, |connection, cx| {
            begin(connection, cx);
            if cx.common.stopping {
                connection.shut_down(cx);
            }
        });
        slot
    }

    pub fn remove(&mut self, slot: usize) -> Connection {
        let client = self.slots.remove(slot);
        self.timers.cancel(slot, client.timer);
        if client.touched {
            self.touched.retain(|&other| other != slot);
        }
        client.connection
    }

    pub fn get(&self, slot: usize) -> &Connection {
        &self.slots[slot].connection
    }

    pub fn open_from(&self, slot: usize) -> impl Iterator<Item = &Connection> {
        let clients = (slot..self.slots.capacity()).filter_map(|slot| self.slots.get(slot));
        clients.map(|client| &client.connection).filter(|connection| connection.is_open())
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    #[inline]
    fn find(&self, id: ConnectionId) -> Option<&Connection> {
        self.slots.get(id.slot as usize).map(|client| &client.connection).filter(|connection| connection.id() == id)
    }

    pub fn is_open(&self, id: ConnectionId) -> bool {
        self.find(id).is_some_and(Connection::is_open)
    }

    #[inline]
    fn call<R>(&mut self, slot: usize, world: &mut World, act: impl FnOnce(&mut Connection, &mut Context) -> R) -> R {
        let client = &mut *self.slots[slot];
        let World { now, topology, post, .. } = world;
        let result = act(
            &mut client.connection,
            &mut Context { now: *now, topology, post, common: &mut self.common, fuel: Context::FUEL },
        );
        if !client.yielded && client.connection.has_yielded() {
            client.yielded = true;
            self.yielded.push_back(client.connection.id());
        }
        result
    }

    /// Runs something that may write to a connection.
    #[inline]
    pub fn with(&mut self, slot: usize, world: &mut World, act: impl FnOnce(&mut Connection, &mut Context)) {
        let client = &mut self.slots[slot];
        if !std::mem::replace(&mut client.touched, true) {
            self.touched.push_back(slot);
            client.connection.output().borrow(|| {
                self.spare.pop().inspect(|buffer| self.spare_bytes -= buffer.capacity()).unwrap_or_default()
            });
        }
        self.call(slot, world, act);
    }

    /// Hands something to a connection unless it has gone. That may be what its input was waiting for.
    #[inline]
    pub fn mail(&mut self, id: ConnectionId, world: &mut World, act: impl FnOnce(&mut Connection, &mut Context)) {
        if self.find(id).is_some() {
            self.with(id.slot as usize, world, |connection, cx| {
                act(connection, cx);
                if !connection.has_yielded() {
                    connection.resume(cx);
                }
            });
        }
    }

    pub fn for_each(&mut self, world: &mut World, act: impl Fn(&mut Connection, &mut Context)) {
        let ids: Vec<_> = self.slots.iter().map(|(_, client)| client.connection.id()).collect();
        ids.into_iter().for_each(|id| self.mail(id, world, &act));
    }

    pub fn review_access(&mut self, world: &mut World) {
        let stale = self.slots.iter().filter(|(_, client)| client.connection.has_stale_access(&world.topology));
        for id in stale.map(|(_, client)| client.connection.id()).collect::<Vec<_>>() {
            self.mail(id, world, Connection::review_access);
        }
    }

    pub fn alarm(&mut self, raised: bool, world: &mut World) {
        self.common.alarms = if raised { self.common.alarms + 1 } else { self.common.alarms - 1 };
        if self.common.alarms == 0 {
            self.for_each(world, |_, _| ());
        }
    }

    pub fn next_touched(&mut self) -> Option<usize> {
        self.touched.pop_front().inspect(|&slot| self.slots[slot].touched = false)
    }

    pub fn transmit<R>(&mut self, slot: usize, world: &mut World, send: impl FnOnce(&mut Output) -> R) -> R {
        let result = self.call(slot, world, |connection, cx| connection.transmit(send, cx));
        let client = &mut *self.slots[slot];
        self.timers.set(slot, &mut client.timer, client.connection.deadline());
        if let Some(buffer) = client.connection.output().give_back()
            && (1..=MAX_SPARE_BYTES - self.spare_bytes).contains(&buffer.capacity())
        {
            self.spare_bytes += buffer.capacity();
            self.spare.push(buffer);
        }
        result
    }

    /// Fires timers, and lets those that have yielded go on.
    pub fn begin_turn(&mut self, world: &mut World) {
        for _ in 0..TIMERS_PER_TURN {
            let Some(slot) = self.timers.pop(world.now) else { break };
            self.slots[slot].timer = None;
            self.with(slot, world, Connection::tick);
        }
        for _ in 0..self.yielded.len() {
            let Some(id) = self.yielded.pop_front() else { break };
            match self.find(id).map(|connection| connection.can_resume(&world.post)) {
                None => {}
                Some(false) => self.yielded.push_back(id),
                Some(true) => {
                    self.slots[id.slot as usize].yielded = false;
                    self.with(id.slot as usize, world, Connection::take_turn);
                }
            }
        }
    }

    pub fn is_busy(&self, post: &Post) -> bool {
        !self.touched.is_empty()
            || !self.common.restless.is_empty()
            || self.yielded.iter().any(|&id| self.find(id).is_some_and(|connection| connection.can_resume(post)))
    }

    pub fn deadline(&self) -> Option<u64> {
        self.timers.next()
    }
}
