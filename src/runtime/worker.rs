//! A shard's thread: one turn after another, whatever it waits with in between.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::Signal;
use super::balance::Balance;
use super::cadence::Cadence;
use super::clock::Clock;
use super::epoll::Epoll;
use super::gateway::{ACCEPT_PAUSE, Gateway};
use super::logins::Logins;
use super::mailbox::{Letter, Mailbox};
use super::saver::Saver;
use super::sockets::{Socket, Sockets};
use super::storage::Storage;
use crate::connection::Login;
use crate::routing::ShardId;
use crate::shard::{Effect, Event, Migrant, Shard};
use crate::store::{Reply, Request};

const BELL: usize = 0;
const LISTENER: usize = 1;
const ACCEPTS_PER_TURN: usize = 16;
/// A shard that never waits offers its core this often. The scheduler would else let it and the broker's other threads
/// take turns of a whole tick, which can be 4 ms. Those yield too, between the pieces of their long jobs.
const STINT: Duration = Duration::from_micros(100);

/// What all threads of a broker share.
pub struct Services {
    pub clock: Clock,
    pub mailboxes: Arc<[Mailbox]>,
    pub gateway: Gateway,
    pub balance: Balance,
    pub logins: Logins,
    /// A broker alone has the first, and a node of a cluster the second.
    pub saver: Option<Saver>,
    pub agent: Option<Box<dyn Fn() + Send + Sync>>,
    pub signals: mpsc::Sender<Signal>,
    pub spin: bool,
}

impl Services {
    /// That end of the mesh has mail, or room for some.
    pub fn wake(&self, end: ShardId) {
        match &self.agent {
            Some(ring) if end == ShardId::AGENT => ring(),
            _ => self.mailboxes[end.index()].wake(),
        }
    }
}

/// How long a worker may wait for an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    None,
    Until(Instant),
    Endless,
}

impl Patience {
    pub fn timeout(self) -> Option<Duration> {
        match self {
            Self::None => Some(Duration::ZERO),
            Self::Until(deadline) => Some(deadline.saturating_duration_since(Instant::now())),
            Self::Endless => None,
        }
    }
}

pub struct Worker {
    index: usize,
    shard: Shard,
    sockets: Sockets,
    /// From other shards, until this one knows as much of the topology.
    arrivals: Vec<(Socket, Box<Migrant>)>,
    pub storage: Storage,
    services: Arc<Services>,
    listener: Option<TcpListener>,
    /// When to try the listener next, unless it will give an event.
    accept_at: Option<Instant>,
    /// When the write in flight was sent, if it needs a sync.
    syncing_since: Option<Instant>,
    busy_since: Option<Instant>,
    cadence: Cadence,
    stopped: bool,
}

impl Worker {
    /// To be called on its own thread.
    pub fn new(
        index: usize,
        shard: Shard,
        storage: Storage,
        listener: Option<TcpListener>,
        services: Arc<Services>,
    ) -> Self {
        super::machine::prefer_latency();
        let accept_at = listener.as_ref().map(|_| Instant::now());
        Self {
            index,
            shard,
            sockets: Sockets::new(),
            arrivals: Vec::new(),
            storage,
            services,
            listener,
            accept_at,
            syncing_since: None,
            busy_since: None,
            cadence: Cadence::new(Instant::now()),
            stopped: false,
        }
    }

    fn mailbox(&self) -> &Mailbox {
        &self.services.mailboxes[self.index]
    }

    /// Its own descriptors, by token.
    pub fn watched(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        [(BELL, self.mailbox().bell())]
            .into_iter()
            .chain(self.listener.iter().map(|listener| (LISTENER, listener.as_fd())))
    }

    pub fn note(&mut self, event: &mio::event::Event) {
        match event.token().0 {
            // Each ring is an edge, so the bell need not be read.
            BELL => {}
            LISTENER => self.accept_at = Some(Instant::now()),
            _ => self.sockets.note(event, &self.shard),
        }
    }

    /// Returns how long it may wait before the next one, or `None` if this was the last.
    pub fn turn(&mut self, epoll: &Epoll) -> Option<Patience> {
        let now = Instant::now();
        self.mailbox().get_up();
        self.shard.set_time(self.services.clock.at(now));
        if self.accept_at.take_if(|at| *at <= now).is_some() {
            self.accept(now);
        }
        let mut is_idle = self.services.spin && self.has_nothing_to_do(now);
        while let Some(letter) = self.mailbox().take() {
            is_idle = false;
            match letter {
                Letter::Client(socket) => {
                    self.sockets.add(self.shard.connect(socket.peer.clone()), socket, &mut self.shard, epoll);
                }
                Letter::Migrant(socket, migrant) => self.arrivals.push((socket, migrant)),
                Letter::Event(event) => self.handle(event),
                Letter::Exit => return None,
            }
        }
        // Before the turn, lest a shard that is stopping take itself for empty. After it, for those that it readies.
        self.move_connections(epoll);
        self.sockets.read(&mut self.shard);
        self.shard.turn();
        self.carry_out_effects();
        self.move_connections(epoll);
        self.sockets.write(&mut self.shard);
        if !self.stopped && self.shard.has_stopped() {
            self.stopped = true;
            _ = self.services.signals.send(Signal::Stopped);
        }
        if !is_idle {
            self.shard.effort.busy += now.elapsed();
        }
        if let Some(next) = self.cadence.next_turn(now, self.shard.messages_moved())
            && !self.services.spin
            && !self.sockets.is_busy()
        {
            // It does not say that it sleeps, so mail gathers too, and nobody pays for ringing.
            thread::sleep(next.saturating_duration_since(Instant::now()));
            return Some(Patience::None);
        }
        let patience = self.patience();
        if patience != Patience::None {
            self.busy_since = None;
        } else if now - *self.busy_since.get_or_insert(now) >= STINT {
            self.busy_since = None;
            thread::yield_now();
        }
        Some(patience)
    }

    /// A shard that spins takes turns even then, and those are no load.
    fn has_nothing_to_do(&self, now: Instant) -> bool {
        let is_due = |deadline| self.services.clock.instant(deadline) <= now;
        !(self.sockets.is_busy() || self.shard.is_busy() || self.shard.deadline().is_some_and(is_due))
    }

    /// Whether its store is at work for it, and may need this core.
    pub fn awaits_sync(&self) -> bool {
        self.syncing_since.is_some()
    }

    fn handle(&mut self, event: Event) {
        if matches!(event, Event::Stop) {
            self.listener = None;
        }
        if let Some(since) = self.syncing_since.take_if(|_| matches!(event, Event::Stored(Reply::Written(_)))) {
            self.shard.effort.add_sync(since.elapsed());
        }
        self.shard.handle(event);
    }

    fn accept(&mut self, now: Instant) {
        let Some(listener) = &self.listener else { return };
        self.accept_at = Some(now);
        for _ in 0..ACCEPTS_PER_TURN {
            match listener.accept() {
                // A client that has already gone is no news.
                Ok((stream, remote)) => _ = self.services.gateway.admit(stream, remote),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.accept_at = None;
                    return;
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a client");
                    self.accept_at = Some(now + ACCEPT_PAUSE);
                    return;
                }
            }
        }
    }

    fn carry_out_effects(&mut self) {
        let Services { mailboxes, logins, saver, .. } = &*self.services;
        for effect in self.shard.effects() {
            match effect {
                Effect::Store(request) => {
                    if let Request::Write(batch) = &request {
                        self.syncing_since = batch.requires_sync().then(Instant::now);
                    }
                    self.storage.send(request);
                }
                Effect::Save { version, edits } => saver.as_ref().expect("the writer has one").save(version, edits),
                Effect::Wake(shard) => self.services.wake(shard),
                Effect::Verify(Login { connection, from, expected, offered }) => {
                    let (mailboxes, index) = (mailboxes.clone(), self.index);
                    logins.verify(from, expected, offered, move |valid| {
                        mailboxes[index].send(Letter::Event(Event::Verified { connection, valid }));
                    });
                }
            }
        }
    }

    fn move_connections(&mut self, epoll: &Epoll) {
        let Self { index, shard, sockets, arrivals, services, .. } = self;
        while let Some(at) = arrivals.iter().position(|(_, migrant)| shard.is_ready_for(migrant)) {
            let (socket, migrant) = arrivals.swap_remove(at);
            sockets.add(shard.receive_migrant(*migrant), socket, shard, epoll);
        }
        while let Some((slot, migrant, permit)) = shard.next_migrant(|to| services.balance.admit(*index, to.index())) {
            let socket = Socket { _move: Some(permit), ..sockets.remove(slot, epoll) };
            services.mailboxes[migrant.to.index()].send(Letter::Migrant(socket, migrant));
        }
    }

    fn patience(&self) -> Patience {
        if self.services.spin || self.sockets.is_busy() || !self.mailbox().try_sleep(|| self.shard.is_busy()) {
            self.mailbox().get_up();
            return Patience::None;
        }
        let deadline = self.shard.deadline().map(|deadline| self.services.clock.instant(deadline));
        deadline.into_iter().chain(self.accept_at).min().map_or(Patience::Endless, Patience::Until)
    }
}
