//! A store on three plain threads, so that neither the shard nor a read ever waits for a sync.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle, Thread};
use std::time::Instant;

use crossbeam_queue::SegQueue;

use crate::store::{Due, Reply, Request, Store, StoreError};

/// Dropping it ends the threads without a clean stop.
pub struct Storage {
    shared: Arc<Shared>,
    writer: Worker,
    reader: Worker,
    janitor: Worker,
}

struct Shared {
    store: Store,
    reply: Box<dyn Fn(Reply) + Send + Sync>,
    writes: SegQueue<Request>,
    reads: SegQueue<Request>,
    /// The janitor sleeps with no tick to wake it.
    janitor_rests: AtomicBool,
}

/// A thread that ends when this is dropped.
struct Worker {
    thread: Thread,
    handle: Option<JoinHandle<()>>,
    stop: Arc<AtomicBool>,
}

impl Storage {
    /// `reply` is called on the store's threads, and must not block.
    pub fn spawn(store: Store, reply: impl Fn(Reply) + Send + Sync + 'static) -> io::Result<Self> {
        let (writes, reads, janitor_rests) = Default::default();
        let shared = Arc::new(Shared { store, reply: Box::new(reply), writes, reads, janitor_rests });
        let mut next_tick = Instant::now();
        let janitor = Worker::spawn("store-janitor", &shared, move |shared| shared.keep_house(&mut next_tick))?;
        let server = |name, requests: fn(&Shared) -> &SegQueue<Request>| {
            let janitor = janitor.thread.clone();
            Worker::spawn(name, &shared, move |shared| shared.serve(requests(shared), &janitor))
        };
        let (writer, reader) = (server("store-writer", |it| &it.writes)?, server("store-reader", |it| &it.reads)?);
        Ok(Self { shared, writer, reader, janitor })
    }

    pub fn store(&self) -> &Store {
        &self.shared.store
    }

    /// Never blocks.
    pub fn send(&self, request: Request) {
        let (requests, worker) = match request {
            Request::Write(_) => (&self.shared.writes, &self.writer),
            Request::Read { .. } => (&self.shared.reads, &self.reader),
        };
        requests.push(request);
        worker.thread.unpark();
    }

    /// Finishes the write that was sent, and closes the store.
    pub fn close(self) -> Result<(), StoreError> {
        let Self { shared, writer, reader, janitor } = self;
        drop([writer, reader, janitor]);
        let Shared { store, reply, writes, .. } = Arc::into_inner(shared).expect("the threads have ended");
        writes.into_iter().for_each(|request| store.handle(request, &reply));
        store.close()
    }
}

impl Shared {
    /// Parks instead of using a channel, whose receiver would first spin on a core that the shard may be waiting for.
    fn serve(&self, requests: &SegQueue<Request>, janitor: &Thread) {
        let Some(request) = requests.pop() else { return thread::park() };
        self.store.handle(request, &self.reply);
        match self.store.due() {
            Due::Work => janitor.unpark(),
            Due::Tick if self.janitor_rests.swap(false, SeqCst) => janitor.unpark(),
            Due::Tick | Due::Nothing => {}
        }
    }

    fn keep_house(&self, next_tick: &mut Instant) {
        let now = Instant::now();
        match self.store.due() {
            Due::Nothing => {
                self.janitor_rests.store(true, SeqCst);
                if self.store.due() == Due::Nothing {
                    thread::park();
                }
                *next_tick = Instant::now() + Store::TICK;
            }
            _ if *next_tick <= now => {
                self.store.tick(&self.reply);
                *next_tick = Instant::now() + Store::TICK;
            }
            Due::Work => _ = self.store.work(&self.reply),
            Due::Tick => thread::park_timeout(*next_tick - now),
        }
    }
}

impl Worker {
    fn spawn(name: &str, shared: &Arc<Shared>, mut turn: impl FnMut(&Shared) + Send + 'static) -> io::Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let (shared, stopped) = (shared.clone(), stop.clone());
        let handle = thread::Builder::new().name(name.into()).spawn(move || {
            while !stopped.load(SeqCst) {
                turn(&shared);
            }
        })?;
        Ok(Self { thread: handle.thread().clone(), handle: Some(handle), stop })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        self.thread.unpark();
        let ended_well = self.handle.take().is_none_or(|handle| handle.join().is_ok());
        assert!(ended_well || thread::panicking(), "a thread of the store has panicked");
    }
}
