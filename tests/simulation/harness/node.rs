//! One shard with its sockets and its store, driven as `runtime` drives them.
//!
//! A shard gets a turn only when the real one would wake up, so a lost wake-up shows as a hang.

use std::collections::{BTreeMap, VecDeque};

use leveret::connection::{Login, Output};
use leveret::mail::Peer;
use leveret::shard::{Effect, Event, Migrant, Shard};
use leveret::store::{Due, Reply, Request, Store, StoreError};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::endpoint::Wire;

const READ_BYTES: usize = 256 << 10;
const TICK: u64 = Store::TICK.as_millis() as u64;

pub struct Node {
    shard: Shard,
    events: VecDeque<Event>,
    pub awake: bool,
    pub stopped: bool,
    /// By slot.
    sockets: BTreeMap<usize, Socket>,
    pub arrivals: Vec<(Wire, Box<Migrant>)>,
    pub departures: Vec<(Wire, Box<Migrant>)>,
    store: Store,
    pub write: Option<Request>,
    pub reads: VecDeque<Request>,
    next_tick: u64,
    pub failure: Option<StoreError>,
}

struct Socket {
    wire: Wire,
    /// The last write left something over.
    full: bool,
}

impl Socket {
    fn is_readable(&self, slot: usize, shard: &Shard) -> bool {
        let wire = self.wire.borrow();
        (!wire.to_broker.is_empty() || wire.hung_up) && shard.connection(slot).wants_input()
    }

    fn has_drained(&self) -> bool {
        self.full && (self.wire.borrow().room() > 0 || self.wire.borrow().hung_up)
    }

    /// Returns false if the client has gone.
    fn send(&mut self, output: &mut Output, limit: usize) -> bool {
        let mut wire = self.wire.borrow_mut();
        if wire.hung_up && !output.is_empty() {
            self.full = false;
            return false;
        }
        let count = output.len().min(limit).min(wire.room());
        let mut left = count;
        for slice in output.slices() {
            let part = &slice[..slice.len().min(left)];
            wire.to_client.extend_from_slice(part);
            left -= part.len();
        }
        output.advance(count);
        self.full = !output.is_empty();
        true
    }
}

/// How many bytes one call on a socket moves at most.
fn piece(choppy: &mut Option<&mut SmallRng>) -> usize {
    choppy.as_mut().map_or(READ_BYTES, |random| {
        let most = [16, 512, 16 << 10, READ_BYTES][random.random_range(0..4)];
        random.random_range(1..=most)
    })
}

fn receive_migrants(
    arrivals: &mut Vec<(Wire, Box<Migrant>)>,
    shard: &mut Shard,
    sockets: &mut BTreeMap<usize, Socket>,
) {
    while let Some(at) = arrivals.iter().position(|(_, migrant)| shard.is_ready_for(migrant)) {
        let (wire, migrant) = arrivals.swap_remove(at);
        sockets.insert(shard.receive_migrant(*migrant), Socket { wire, full: false });
    }
}

impl Node {
    pub fn new(shard: Shard, store: Store, now: u64) -> Self {
        Self {
            shard,
            events: VecDeque::new(),
            awake: true,
            stopped: false,
            sockets: BTreeMap::new(),
            arrivals: Vec::new(),
            departures: Vec::new(),
            store,
            write: None,
            reads: VecDeque::new(),
            next_tick: now + TICK,
            failure: None,
        }
    }

    pub fn tell(&mut self, event: Event) {
        self.events.push_back(event);
    }

    pub fn connect(&mut self, wire: Wire, now: u64) {
        let (remote, local) = (([127, 0, 0, 1], 50_000).into(), ([127, 0, 0, 1], 5672).into());
        self.shard.set_time(now);
        let slot = self.shard.connect(Peer { remote, local, tls: None, certified: None });
        self.sockets.insert(slot, Socket { wire, full: false });
        self.awake = true;
    }

    pub fn wants_turn(&self, now: u64) -> bool {
        self.awake
            || !self.events.is_empty()
            || self.shard.deadline().is_some_and(|deadline| deadline <= now)
            || self.sockets.iter().any(|(&slot, socket)| socket.has_drained() || socket.is_readable(slot, &self.shard))
    }

    /// Returns the effects that concern other threads.
    pub fn turn(&mut self, now: u64, mut choppy: Option<&mut SmallRng>) -> Vec<Effect> {
        let Self { shard, sockets, .. } = self;
        shard.set_time(now);
        self.events.drain(..).for_each(|event| shard.handle(event));
        receive_migrants(&mut self.arrivals, shard, sockets);
        for (&slot, socket) in sockets.iter() {
            if socket.is_readable(slot, shard) {
                let unread = &mut socket.wire.borrow_mut().to_broker;
                match unread.len().min(piece(&mut choppy)) {
                    0 => shard.hang_up(slot),
                    count => shard.receive(slot, &unread.split_to(count)),
                }
            }
        }
        shard.turn();

        let mut others = Vec::new();
        for effect in shard.effects() {
            match effect {
                Effect::Store(request @ Request::Write(_)) => assert!(self.write.replace(request).is_none()),
                Effect::Store(request) => self.reads.push_back(request),
                Effect::Verify(Login { connection, expected, offered, .. }) => {
                    let valid = expected.is_some_and(|expected| expected.verify(&offered));
                    self.events.push_back(Event::Verified { connection, valid });
                }
                other => others.push(other),
            }
        }

        receive_migrants(&mut self.arrivals, shard, sockets);
        // Most stay, so that most mail still crosses shards.
        let mut admit = |_| choppy.as_mut()?.random_ratio(1, 3).then_some(());
        while let Some((slot, migrant, ())) = shard.next_migrant(&mut admit) {
            self.departures.push((sockets.remove(&slot).expect("a connection has its socket").wire, migrant));
        }

        let mut drained: Vec<_> = sockets.iter().filter(|(_, it)| it.has_drained()).map(|(&slot, _)| slot).collect();
        while let Some(slot) = drained.pop().or_else(|| shard.next_touched()) {
            let socket = sockets.get_mut(&slot).expect("a connection has its socket");
            if !shard.transmit(slot, |output| socket.send(output, piece(&mut choppy))) {
                shard.hang_up(slot);
            }
            if shard.connection(slot).is_finished() {
                socket.wire.borrow_mut().cut_off(now);
                sockets.remove(&slot);
                shard.disconnect(slot);
            }
        }
        self.stopped |= shard.has_stopped();
        self.awake = shard.is_busy();
        others
    }

    pub fn has_listener(&self, now: u64) -> bool {
        self.sockets.values().any(|socket| socket.wire.borrow().wants_to_act(now))
    }

    pub fn let_clients_listen(&mut self, now: u64) {
        self.sockets.values().for_each(|socket| socket.wire.borrow_mut().act(now));
    }

    pub fn drop_sockets(&mut self, now: u64) {
        std::mem::take(&mut self.sockets).values().for_each(|socket| socket.wire.borrow_mut().cut_off(now));
        self.arrivals.drain(..).for_each(|(wire, _)| wire.borrow_mut().cut_off(now));
    }

    /// When it, or one of its clients, next does something unasked.
    pub fn deadline(&self, disk_works: bool) -> Option<u64> {
        let tick = (disk_works && self.store.due() == Due::Tick).then_some(self.next_tick);
        let heartbeats = self.sockets.values().filter_map(|socket| socket.wire.borrow().next_heartbeat());
        heartbeats.chain(tick).chain(self.shard.deadline()).min()
    }

    fn use_store(&mut self, call: impl FnOnce(&Store, &mut dyn FnMut(Reply))) {
        call(&self.store, &mut |reply| match reply {
            Reply::Failed(error) => self.failure = Some(error),
            reply => self.events.push_back(Event::Stored(reply)),
        });
    }

    pub fn write_batch(&mut self, now: u64) {
        if self.store.due() == Due::Nothing {
            self.next_tick = now + TICK;
        }
        self.write.take().into_iter().for_each(|request| self.use_store(|store, reply| store.handle(request, reply)));
    }

    pub fn read_messages(&mut self) {
        let request = self.reads.pop_front().expect("there is a read");
        self.use_store(|store, reply| store.handle(request, reply));
    }

    pub fn has_housework(&self, now: u64) -> bool {
        match self.store.due() {
            Due::Work => true,
            Due::Tick => self.next_tick <= now,
            Due::Nothing => false,
        }
    }

    pub fn keep_house(&mut self, now: u64) {
        if self.next_tick <= now {
            self.next_tick = now + TICK;
            self.use_store(|store, reply| store.tick(reply));
        } else {
            self.use_store(|store, reply| _ = store.work(reply));
        }
    }

    pub fn close(mut self, now: u64) -> Result<(), StoreError> {
        self.drop_sockets(now);
        self.write_batch(now);
        self.store.close()
    }
}
