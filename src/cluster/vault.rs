//! A store that several groups share, for their Raft logs and their queues alike.
//!
//! One sync covers them all, and a crash keeps a prefix of what was written. So a log can be purged right behind
//! the write that made it needless.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, mpsc, oneshot};

use super::{Error, Reporter};
use crate::runtime::storage::Storage;
use crate::store::{Batch, Keep, LaneId, Message, RecoveredQueue, Reply, Request, Run, Store, StoreError};
use crate::topology::GROUPS;

/// Marks the keys that are not a queue's. No uid has this bit, or [`Side`]'s.
const BOOKS: u64 = 1 << 63;

/// The key under which a group keeps its log and its own facts.
pub fn books(group: u8) -> u64 {
    BOOKS | u64::from(group)
}

pub fn group_of(key: u64) -> u8 {
    if key & BOOKS != 0 { key as u8 } else { (Side::uid(key) % u64::from(GROUPS)) as u8 }
}

/// A group's queues are on one of two sides. A snapshot arrives on the other, and counts only once it is whole.
#[derive(Debug, Clone, Copy, Default, Serialize, serde::Deserialize)]
pub struct Side(bool);

impl Side {
    const BIT: u64 = 1 << 62;

    pub fn other(self) -> Self {
        Self(!self.0)
    }

    pub fn key(self, uid: u64) -> u64 {
        Self::uid(uid) | if self.0 { Self::BIT } else { 0 }
    }

    pub fn lane(self, lane: LaneId) -> LaneId {
        LaneId { queue: self.key(lane.queue), ..lane }
    }

    fn uid(key: u64) -> u64 {
        key & (Self::BIT - 1)
    }
}

/// After a failure, which ends the process, its requests are never answered.
pub struct Vault {
    storage: RwLock<Option<Storage>>,
    open: Mutex<Open>,
    filled: Notify,
    readers: Mutex<Vec<Reader>>,
    low_disk: AtomicBool,
}

/// What gathers while the store is busy.
#[derive(Default)]
struct Open {
    batch: Batch,
    waiting: Vec<Box<dyn FnOnce() + Send>>,
}

struct Reader {
    place: (LaneId, u64),
    answer: oneshot::Sender<Vec<Run>>,
}

impl Vault {
    pub fn spawn(store: Store, report: Reporter) -> Result<Arc<Self>, Error> {
        let (sender, replies) = mpsc::unbounded_channel();
        let storage = Some(Storage::spawn(store, move |reply| _ = sender.send(reply))?).into();
        let (open, filled, readers, low_disk) = Default::default();
        let vault = Arc::new(Self { storage, open, filled, readers, low_disk });
        tokio::spawn(vault.clone().serve(replies, report));
        Ok(vault)
    }

    async fn serve(self: Arc<Self>, mut replies: mpsc::UnboundedReceiver<Reply>, report: Reporter) {
        let (mut spare, mut writing) = (Some(Batch::default()), Vec::new());
        loop {
            tokio::select! {
                reply = replies.recv() => match reply {
                    Some(Reply::Written(batch)) => {
                        spare = Some(batch);
                        writing.drain(..).for_each(|done: Box<dyn FnOnce() + Send>| done());
                    }
                    Some(Reply::Loaded { lane, seq, runs }) => {
                        let reader = self.readers.lock().extract_if(.., |it| it.place == (lane, seq)).next();
                        _ = reader.map(|reader| reader.answer.send(runs));
                    }
                    Some(Reply::LowDisk(low)) => self.low_disk.store(low, Relaxed),
                    Some(Reply::Failed(error)) => report(error.into()),
                    None => return,
                },
                () = self.filled.notified(), if spare.is_some() => {
                    let mut open = self.open.lock();
                    if let Some(empty) = spare.take_if(|_| !open.waiting.is_empty()) {
                        std::mem::swap(&mut open.waiting, &mut writing);
                        self.send(Request::Write(std::mem::replace(&mut open.batch, empty)));
                    }
                }
            }
        }
    }

    fn send(&self, request: Request) {
        if let Some(storage) = &*self.storage.read() {
            storage.send(request);
        }
    }

    /// Adds records that a crash keeps all or none of. `done` hears when they are written.
    pub fn submit(&self, fill: impl FnOnce(&mut Batch), done: impl FnOnce() + Send + 'static) {
        let mut open = self.open.lock();
        fill(&mut open.batch);
        open.waiting.push(Box::new(done));
        self.filled.notify_one();
    }

    /// As [`submit`](Self::submit). The records go whether or not the future is awaited.
    pub fn write<F: FnOnce(&mut Batch)>(&self, fill: F) -> Written {
        let (done, written) = oneshot::channel();
        self.submit(fill, move || _ = done.send(()));
        Box::pin(answer(written))
    }

    /// Nothing if `seq` has been settled, or not yet written.
    pub async fn read(&self, lane: LaneId, seq: u64, budget: u32) -> Vec<Run> {
        let (sender, runs) = oneshot::channel();
        self.readers.lock().push(Reader { place: (lane, seq), answer: sender });
        self.send(Request::Read { lane, seq, budget });
        answer(runs).await
    }

    pub fn first_live(&self, lane: LaneId, seq: u64) -> Option<u64> {
        self.storage.read().as_ref()?.store().first_live(lane, seq)
    }

    fn list(&self, wanted: impl Fn(u64) -> bool) -> Vec<(u64, RecoveredQueue)> {
        self.storage.read().as_ref().map(|storage| storage.store().queues(wanted)).unwrap_or_default()
    }

    pub fn books(&self, group: u8) -> RecoveredQueue {
        self.list(|key| key == books(group)).pop().unwrap_or_default().1
    }

    /// A group's queues by uid.
    pub fn queues(&self, group: u8, side: Side) -> Vec<(u64, RecoveredQueue)> {
        let found = self.list(|key| side.key(key) == key && group_of(key) == group);
        found.into_iter().map(|(key, queue)| (Side::uid(key), queue)).collect()
    }

    /// Forgets the keys of a group that are `doomed`, with all that was submitted to them.
    pub async fn erase(&self, group: u8, doomed: impl Fn(u64) -> bool) {
        self.write(|_| ()).await;
        let found = self.list(|key| group_of(key) == group && doomed(key));
        if !found.is_empty() {
            self.write(|batch| found.iter().for_each(|(key, _)| batch.drop_queue(*key))).await;
        }
    }

    pub fn is_low(&self) -> bool {
        self.low_disk.load(Relaxed)
    }

    pub async fn close(&self) -> Result<(), StoreError> {
        self.write(|_| ()).await;
        let storage = self.storage.write().take();
        tokio::task::block_in_place(|| storage.map_or(Ok(()), Storage::close))
    }
}

pub type Written = futures_util::future::BoxFuture<'static, ()>;

async fn answer<T>(receiver: oneshot::Receiver<T>) -> T {
    match receiver.await {
        Ok(value) => value,
        Err(_) => std::future::pending().await,
    }
}

/// Gives a value the one thing that the store asks of a message: its length in front.
pub fn wrap(value: &impl Serialize, size_hint: usize) -> Bytes {
    let mut bytes = Vec::with_capacity(size_hint + 64);
    bytes.extend([0; 4]);
    let mut bytes = postcard::to_io(value, bytes).expect("it is plain data");
    let len = u32::try_from(bytes.len()).expect("it is far below 4 GiB");
    bytes[..4].copy_from_slice(&len.to_le_bytes());
    bytes.into()
}

pub fn unwrap<T: DeserializeOwned>(message: Message) -> T {
    postcard::from_bytes(&message.as_bytes()[4..]).expect("checksummed records of this format decode")
}

/// A lane that holds one value.
pub struct Cell {
    lane: LaneId,
    next: u64,
}

impl Cell {
    pub async fn load<T: DeserializeOwned>(vault: &Vault, lane: LaneId) -> (Self, Option<T>) {
        let Some(seq) = vault.first_live(lane, 0) else { return (Self { lane, next: 0 }, None) };
        let runs = vault.read(lane, seq, 1).await;
        let value = runs.iter().flat_map(numbered).find(|(number, _)| *number == seq);
        (Self { lane, next: seq + 1 }, value.map(|(_, message)| unwrap(message)))
    }

    pub fn set(&mut self, value: &impl Serialize, batch: &mut Batch) {
        batch.append_shared(self.lane, Keep::All, self.next, 1, wrap(value, 0));
        batch.settle(self.lane, 0..self.next);
        self.next += 1;
    }
}

pub fn numbered(run: &Run) -> impl Iterator<Item = (u64, Message<'_>)> {
    (run.first..).zip(crate::store::Messages(&run.bytes))
}
