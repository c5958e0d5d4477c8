//! The admin's end of the mesh: mail out, answers in, and the copy of the topology.

use std::sync::Arc;
use std::time::Duration;

use ahash::{HashMap, HashSet};
use bytes::Bytes;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Notify, mpsc};

use super::error::{Error, Result};
use crate::cluster::Handle;
use crate::mail::{Address, Batch, ConsumerId, Hold, Item, Link, Post, Reply, Scopes, Sender};
use crate::routing::ShardId;
use crate::runtime::Services;
use crate::topology::{ConnectionId, Edit, Topology};

/// Edits that nobody waits for gather this long, so that the writer does not wake this thread for each.
const NAP: Duration = Duration::from_millis(20);
/// About 100 µs of work, after which a shard that shares the core gets it back.
const EDITS_AT_ONCE: u64 = 32;

pub struct Office {
    pub cluster: Option<Handle>,
    topology: RwLock<Topology>,
    desk: Mutex<Desk>,
    services: Arc<Services>,
    /// Ends a nap.
    posted: Notify,
}

struct Desk {
    link: Link,
    post: Post,
    version: u64,
    edits: u64,
    /// By the epoch in their address.
    calls: HashMap<u32, Line>,
    serial: u64,
    /// The shards that want publishers to wait for disk space.
    low_disk: HashSet<ShardId>,
    queues: QueueChurn,
}

/// The desk's end of a [`Call`].
struct Line {
    answers: mpsc::UnboundedSender<Answer>,
    scopes: Scopes,
}

#[derive(Clone, Copy, Default)]
pub struct QueueChurn {
    pub created: u64,
    pub deleted: u64,
}

pub enum Answer {
    Reply(Reply),
    Message(Fetched),
    Confirm { accepted: bool },
}

pub struct Fetched {
    /// One message.
    pub bytes: Bytes,
    pub redelivered: bool,
    pub remaining: u32,
}

/// An address of its own, and the answers that come to it.
pub struct Call<'a> {
    office: &'a Office,
    address: Address,
    answers: mpsc::UnboundedReceiver<Answer>,
}

impl Office {
    pub fn new(link: Link, topology: Topology, services: Arc<Services>, cluster: Option<Handle>) -> Self {
        let (post, (calls, low_disk, queues)) = (link.new_post(), Default::default());
        let desk = Desk { link, post, version: 0, edits: 0, calls, serial: 0, low_disk, queues };
        Self { cluster, topology: topology.into(), desk: desk.into(), services, posted: Notify::new() }
    }

    pub fn topology(&self) -> RwLockReadGuard<'_, Topology> {
        self.topology.read()
    }

    /// Those of this node.
    pub fn own_shards(&self) -> Vec<ShardId> {
        self.desk.lock().post.shards().collect()
    }

    /// Those with connections or queues that are within reach, this node's first, each with whether it runs here.
    pub fn hosts(&self) -> Vec<(ShardId, bool)> {
        let others = self.cluster.iter().flat_map(Handle::other_hosts);
        self.own_shards().into_iter().map(|shard| (shard, true)).chain(others).collect()
    }

    /// Those with connections that are within reach.
    pub fn shards(&self) -> Vec<ShardId> {
        self.hosts().into_iter().map(|(shard, _)| shard).filter(|shard| !shard.is_group()).collect()
    }

    pub fn is_held(&self, shard: ShardId) -> bool {
        self.desk.lock().low_disk.contains(&shard)
    }

    pub fn queue_churn(&self) -> QueueChurn {
        self.desk.lock().queues
    }

    pub fn new_consumer(&self) -> ConsumerId {
        let mut desk = self.desk.lock();
        desk.serial += 1;
        ConsumerId(u64::from(desk.link.home().0) << 48 | desk.serial)
    }

    /// It ends if one of those shards goes out of reach. The topology's writer never does.
    pub fn call(&self, to: impl IntoIterator<Item = ShardId>) -> Call<'_> {
        let (sender, answers) = mpsc::unbounded_channel();
        let mut desk = self.desk.lock();
        desk.serial += 1;
        let (shard, epoch) = (desk.link.home(), desk.serial as u32);
        desk.calls.insert(epoch, Line { answers: sender, scopes: to.into_iter().collect() });
        let address = Address { connection: ConnectionId { shard, slot: 0, serial: 0 }, channel: 0, epoch };
        Call { office: self, address, answers }
    }

    /// Opens mail until the broker stops.
    pub async fn run(&self) {
        let mailbox = &self.services.mailboxes[self.desk.lock().link.home().index()];
        #[expect(unsafe_code, reason = "tokio has no safe way to watch an eventfd")]
        // SAFETY: The descriptor is borrowed from the mailbox, so it stays open for as long as it is registered.
        let bell = unsafe { AsyncFd::register_with_interest(mailbox.bell(), Interest::READABLE) };
        let bell = bell.expect("an eventfd can be watched");
        // The only letters are those that say to stop.
        while mailbox.take().is_none() {
            let unasked = {
                let mut desk = self.desk.lock();
                let opened = desk.open_all(&mut self.topology.write());
                desk.send(&self.services);
                opened && desk.calls.is_empty()
            };
            if unasked {
                _ = tokio::time::timeout(NAP, self.posted.notified()).await;
            } else if mailbox.try_sleep(|| self.desk.lock().is_ready()) {
                bell.readable().await.expect("the runtime is running").clear_ready();
                mailbox.silence();
            } else {
                mailbox.get_up();
                tokio::task::yield_now().await;
            }
        }
    }
}

impl Desk {
    fn is_ready(&self) -> bool {
        self.link.is_ready(&self.post, self.version)
    }

    fn send(&mut self, services: &Services) {
        self.link.send(&mut self.post, self.version);
        self.link.to_wake().for_each(|end| services.wake(end));
    }

    /// Returns whether there was any mail.
    fn open_all(&mut self, topology: &mut Topology) -> bool {
        let mut opened = false;
        for from in self.link.others() {
            for _ in 0..self.link.capacity() {
                let Some(mut batch) = self.link.receive(from, self.version) else { break };
                let mut items = std::mem::take(&mut batch.items);
                items.drain(..).for_each(|item| self.read(item, &batch, topology));
                batch.items = items;
                self.link.give_back(from, batch);
                opened = true;
            }
        }
        opened
    }

    fn read(&mut self, item: Item, batch: &Batch, topology: &mut Topology) {
        match item {
            Item::Reply { to, reply } => self.pass(to, Answer::Reply(reply)),
            Item::Deliver(delivery) => {
                let (bytes, owner) = batch.bytes(delivery.payload);
                let bytes = owner.map_or_else(|| Bytes::copy_from_slice(bytes), Bytes::clone);
                let (redelivered, remaining) = (delivery.redelivered, delivery.remaining.unwrap_or(0));
                self.pass(delivery.to, Answer::Message(Fetched { bytes, redelivered, remaining }));
            }
            Item::Confirm(confirm) => {
                if let Sender::Channel(to) = confirm.to {
                    self.pass(to, Answer::Confirm { accepted: !confirm.is_refusal() });
                }
            }
            Item::Edits { version, edits } => {
                self.version = version;
                for edit in &*edits {
                    topology.apply(edit);
                    self.edits += 1;
                    if self.edits.is_multiple_of(EDITS_AT_ONCE) {
                        std::thread::yield_now();
                    }
                    self.queues.created += u64::from(matches!(edit, Edit::AddQueue(_)));
                    self.queues.deleted += u64::from(matches!(edit, Edit::DropQueue(_)));
                }
            }
            Item::Hold { by, hold: Some(Hold::LowDisk), .. } => drop(self.low_disk.insert(by)),
            Item::Hold { by, .. } => drop(self.low_disk.remove(&by)),
            Item::Lost { scope, epoch } => {
                self.post.lose(scope, epoch);
                self.low_disk.retain(|shard| shard.scope() != scope);
                // Their answers may never come.
                self.calls.retain(|_, line| !line.scopes.may_hold(scope));
            }
            _ => {}
        }
    }

    fn pass(&self, to: Address, answer: Answer) {
        if let Some(line) = self.calls.get(&to.epoch) {
            _ = line.answers.send(answer);
        }
    }
}

impl Call<'_> {
    pub fn post(&self, write: impl FnOnce(&mut Post, Address)) {
        let mut desk = self.office.desk.lock();
        write(&mut desk.post, self.address);
        desk.send(&self.office.services);
        self.office.posted.notify_waiters();
    }

    pub async fn answer(&mut self) -> Result<Answer> {
        self.answers.recv().await.ok_or_else(|| Error::unavailable("a node went out of reach: try again"))
    }

    /// The next reply. A refusal is an error.
    pub async fn reply(&mut self) -> Result<Reply> {
        loop {
            match self.answer().await? {
                Answer::Reply(Reply::Refused(refusal)) => return Err(refusal.into()),
                Answer::Reply(reply) => return Ok(reply),
                Answer::Message(_) | Answer::Confirm { .. } => {}
            }
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.office.desk.lock().calls.remove(&self.address.epoch);
    }
}
