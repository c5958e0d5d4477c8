//! A publisher and a consumer on every node, which reconnect only when their own node goes.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::client::{Client, Incoming};
use crate::history::{Delivery, History, Id, Publish};
use crate::rig::{PATIENCE, wait_until};

/// Consumed all along, on every node.
const LIVE: [&str; 6] = ["a-quorum", "b-quorum", "c-quorum", "d-classic", "e-classic", "f-classic"];
/// Read once at the end, which shows their whole order, and what snapshots have carried.
const KEPT: [&str; 3] = ["g-quorum", "h-classic", "i-stream"];
/// It outlasts a failover, so that one queue which is down does not hold up the others.
const WINDOW: usize = 2048;
const PUBLISH_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Default)]
struct Shared {
    history: Mutex<History>,
    connections: AtomicU64,
    ending: AtomicBool,
}

pub struct Workload {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

pub fn queues() -> impl Iterator<Item = &'static str> + Clone {
    LIVE.into_iter().chain(KEPT)
}

/// Some are large enough to travel as shared buffers.
fn body((connection, number): Id) -> Vec<u8> {
    format!("{connection} {number} ").repeat(if number % 50 == 0 { 2000 } else { 1 + number as usize % 40 }).into()
}

fn id_of(bytes: &[u8]) -> Option<Id> {
    let mut words = str::from_utf8(bytes).ok()?.split(' ').map(str::parse);
    Some((words.next()?.ok()?, words.next()?.ok()?)).filter(|&id| body(id) == bytes)
}

impl Workload {
    pub fn start(nodes: &[u8]) -> Self {
        let mut client = Client::connect(nodes[0]).unwrap();
        queues().for_each(|queue| _ = client.declare(queue).unwrap());
        let shared = Arc::new(Shared::default());
        let keep_running = |node, role: fn(&Shared, u8) -> io::Result<()>| {
            let shared = shared.clone();
            thread::spawn(move || {
                while role(&shared, node).is_err() && !shared.ending.load(Relaxed) {
                    thread::sleep(Duration::from_millis(100));
                }
            })
        };
        let threads =
            nodes.iter().flat_map(|&node| [Shared::publish, Shared::consume].map(|role| keep_running(node, role)));
        Self { threads: threads.collect(), shared }
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.shared.history.lock().unwrap()
    }

    /// How long after `since` the last queue had taken a later message through one of `nodes`, had confirmed it, and
    /// if it is consumed all along had delivered it.
    pub fn recovery(&self, since: Instant, nodes: &[u8]) -> Option<Duration> {
        let history = self.history();
        let later_on = |connection| {
            let sent = history.publishes.range((connection, 0)..(connection + 1, 0)).map(|(_, publish)| publish);
            sent.rev().take_while(|it| it.sent >= since && nodes.contains(&it.node))
        };
        let later = Vec::from_iter((0..self.shared.connections.load(Relaxed)).flat_map(later_on));
        let served =
            |it: &&Publish| it.confirmed()?.max(if LIVE.contains(&it.queue) { it.delivered? } else { since }).into();
        let first = |queue| later.iter().filter(|it| it.queue == queue).filter_map(served).min();
        queues().try_fold(Duration::ZERO, |longest, queue| Some(longest.max(first(queue)? - since)))
    }

    pub fn await_progress(&self, nodes: &[u8]) {
        let since = Instant::now();
        wait_until("every queue had served a message", || self.recovery(since, nodes).is_some());
    }

    /// Ends the clients, whose publishes must all be answered, and drains every queue through a node.
    pub fn finish(mut self, node: u8) -> History {
        self.shared.ending.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        queues().for_each(|queue| self.shared.drain(node, queue).unwrap());
        self.history().clone()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.shared.ending.store(true, Relaxed);
    }
}

impl Shared {
    fn connect(&self, node: u8) -> io::Result<(Client, u64)> {
        Ok((Client::connect(node)?, self.connections.fetch_add(1, Relaxed)))
    }

    fn publish(&self, node: u8) -> io::Result<()> {
        let (mut client, connection) = self.connect(node)?;
        let (mut open, mut turns, mut last_sent) = (BTreeSet::new(), (1..).zip(queues().cycle()), Instant::now());
        while !(self.ending.load(Relaxed) && open.is_empty()) {
            assert!(last_sent.elapsed() < PATIENCE, "node {node} has left publishes {open:?} hanging");
            if open.len() < WINDOW && last_sent.elapsed() >= PUBLISH_INTERVAL && !self.ending.load(Relaxed) {
                let (number, queue) = turns.next().unwrap();
                last_sent = Instant::now();
                let publish = Publish { node, queue, sent: last_sent, answer: None, delivered: None };
                self.history.lock().unwrap().publishes.insert((connection, number), publish);
                open.insert(number);
                client.publish(queue, &body((connection, number)))?;
            }
            if let Some(Incoming::Confirm { tag, multiple, accepted }) = client.poll()? {
                let mut history = self.history.lock().unwrap();
                assert!(open.contains(&tag), "publish {tag} was answered twice");
                for number in open.extract_if(if multiple { 0 } else { tag }..=tag, |_| true) {
                    history.publishes.get_mut(&(connection, number)).unwrap().answer = Some((Instant::now(), accepted));
                }
            }
        }
        Ok(())
    }

    /// Records and acknowledges a delivery, and returns its id.
    fn take(&self, client: &mut Client, reader: u64, incoming: Incoming) -> io::Result<Option<Id>> {
        let Incoming::Delivery { queue, tag, redelivered, body } = incoming else { return Ok(None) };
        let (id, undisturbed) = (id_of(&body), KEPT.contains(&&*queue));
        let mut history = self.history.lock().unwrap();
        history.deliveries.push(Delivery { reader, undisturbed, queue, id, redelivered });
        if let Some(publish) = id.and_then(|id| history.publishes.get_mut(&id)) {
            publish.delivered.get_or_insert_with(Instant::now);
        }
        drop(history);
        client.ack(tag).map(|()| id)
    }

    fn consume(&self, node: u8) -> io::Result<()> {
        let (mut client, reader) = self.connect(node)?;
        LIVE.into_iter().try_for_each(|queue| client.consume(queue))?;
        while !self.ending.load(Relaxed) {
            if let Some(incoming) = client.poll()? {
                self.take(&mut client, reader, incoming)?;
            }
        }
        client.close()
    }

    /// Reads up to a last message of its own.
    fn drain(&self, node: u8, queue: &'static str) -> io::Result<()> {
        let (mut client, connection) = self.connect(node)?;
        let (last, publish) =
            ((connection, 1), Publish { node, queue, sent: Instant::now(), answer: None, delivered: None });
        self.history.lock().unwrap().publishes.insert(last, publish);
        client.publish(queue, &body(last))?;
        assert!(matches!(client.next()?, Incoming::Confirm { accepted: true, .. }), "{queue} takes no message");
        client.consume(queue)?;
        loop {
            let incoming = client.next()?;
            if self.take(&mut client, connection, incoming)? == Some(last) {
                return Ok(());
            }
        }
    }
}
