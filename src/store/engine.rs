//! One shard's store, as steps that take no thread and no clock.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;

use super::catalog::Catalog;
use super::error::Result;
use super::files::Files;
use super::janitor::Janitor;
use super::log::{Log, Pressure};
use super::state::State;
use super::{FileId, LaneId, RecoveredQueue, Reply, Request, StoreError};

/// After this many ticks without a write, the log gives its space back.
const IDLE_TICKS: u32 = 8;

/// Answers requests with [`handle`](Self::handle), and looks after its files in [`work`](Self::work) and
/// [`tick`](Self::tick) when [`due`](Self::due) says so. A write, a read and the background work may each have a thread.
///
/// Dropping it without [`close`](Self::close) is as safe as a crash.
pub struct Store {
    state: State,
    janitor: Mutex<Janitor>,
    /// Requests that met a shortage, and are tried again at each tick.
    stalled: Mutex<Vec<Request>>,
    /// What the shard was last told. Locked while it is told, which keeps the replies in order.
    low_disk: Mutex<bool>,
    /// Bytes written since the free space was measured.
    unmeasured: AtomicU64,
    quiet_ticks: AtomicU32,
    has_work: AtomicBool,
    failed: AtomicBool,
}

/// What a store wants next, beside requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Due {
    Work,
    /// In about [`Store::TICK`].
    Tick,
    Nothing,
}

impl Store {
    pub const TICK: Duration = Duration::from_millis(250);

    pub(super) fn new(files: Files, log: Log, catalog: Catalog, garbage: Vec<FileId>) -> Self {
        Self {
            state: State { files, log: log.into(), reader: Mutex::default(), catalog: catalog.into() },
            janitor: Janitor::new(garbage).into(),
            stalled: Mutex::default(),
            low_disk: false.into(),
            unmeasured: 0.into(),
            quiet_ticks: 0.into(),
            has_work: true.into(),
            failed: false.into(),
        }
    }

    /// Replies before it returns, unless the disk is full: then a later tick does. After a failure it does nothing.
    pub fn handle(&self, request: Request, mut reply: impl FnMut(Reply)) {
        // A shortage frees the reserve, which may be enough.
        let stalled = self.attempt(request, &mut reply).and_then(|request| self.attempt(request, &mut reply));
        stalled.into_iter().for_each(|request| self.stalled.lock().push(request));
    }

    /// Does a bounded piece of background work, and returns whether there was any.
    pub fn work(&self, mut reply: impl FnMut(Reply)) -> bool {
        self.has_work.store(false, SeqCst);
        let worked = self.step(&mut reply);
        self.has_work.fetch_or(worked, SeqCst);
        worked
    }

    /// Lets time pass: watches the free space, tries stalled requests again, and notices that the store is idle.
    pub fn tick(&self, mut reply: impl FnMut(Reply)) {
        let stalled = std::mem::take(&mut *self.stalled.lock());
        stalled.into_iter().for_each(|request| self.handle(request, &mut reply));
        let quiet_ticks = self.quiet_ticks.fetch_add(1, SeqCst);
        self.guard(&mut reply, |reply| {
            let low = self.watch_space(reply)?;
            let mut janitor = self.janitor.lock();
            janitor.tick(&self.state);
            if low || quiet_ticks >= IDLE_TICKS {
                janitor.shrink_log(&self.state)?;
            }
            if quiet_ticks == 1 { self.state.log.lock().vouch(&self.state.files) } else { Ok(()) }
        });
        self.has_work.store(true, SeqCst);
    }

    pub fn due(&self) -> Due {
        match self.has_work.load(SeqCst) {
            _ if self.failed.load(SeqCst) => Due::Nothing,
            true => Due::Work,
            false if self.quiet_ticks.load(SeqCst) <= IDLE_TICKS || *self.low_disk.lock() => Due::Tick,
            false if self.stalled.lock().is_empty() => Due::Nothing,
            false => Due::Tick,
        }
    }

    /// What a restart would find of the wanted queues, after the batches that have been written.
    pub fn queues(&self, wanted: impl Fn(u64) -> bool) -> Vec<(u64, RecoveredQueue)> {
        self.state.catalog.lock().queues(wanted)
    }

    pub(super) fn preload(&self, uid: u64, queue: &mut RecoveredQueue) -> Result<()> {
        let State { files, reader, catalog, .. } = &self.state;
        while let Some(seq) = queue.next_to_preload() {
            let budget = RecoveredQueue::PRELOAD_BYTES.into();
            queue.preloaded.extend(reader.lock().read(&*files.disk, catalog, LaneId::preloaded(uid), seq, budget)?);
        }
        Ok(())
    }

    /// The first unsettled message of a lane from `seq` on.
    pub fn first_live(&self, lane: LaneId, seq: u64) -> Option<u64> {
        Some(self.state.catalog.lock().lane(lane)?.live.run_from(seq)?.start)
    }

    /// Syncs everything, and notes that the stop was clean.
    pub fn close(mut self) -> Result<()> {
        let is_write = |request: &Request| matches!(request, Request::Write(_));
        if *self.failed.get_mut() || self.stalled.get_mut().iter().any(is_write) {
            return Err(StoreError::Unwritten);
        }
        let janitor = self.janitor.get_mut();
        janitor.close(&self.state).or_else(|error| match error.is_shortage() {
            true => self.state.files.disk.remove(FileId::RESERVE).and_then(|()| janitor.close(&self.state)),
            false => Err(error),
        })
    }

    /// Gives the request back if it must wait.
    fn attempt(&self, request: Request, reply: &mut dyn FnMut(Reply)) -> Option<Request> {
        match request {
            Request::Write(mut batch) => {
                self.quiet_ticks.store(0, SeqCst);
                if self.guard(reply, |_| self.state.write(&batch)).is_none() {
                    return Some(Request::Write(batch));
                }
                let len = batch.len() as u64 + self.state.files.limits.page_bytes;
                if self.unmeasured.fetch_add(len, SeqCst) + len >= self.state.files.log_bytes() / 64 {
                    self.guard(reply, |reply| self.watch_space(reply));
                }
                batch.clear();
                reply(Reply::Written(batch));
                self.make_room(reply);
            }
            Request::Read { lane, seq, budget } => {
                let State { files, reader, catalog, .. } = &self.state;
                let read = || reader.lock().read(&*files.disk, catalog, lane, seq, budget.max(1).into());
                let Some(runs) = self.guard(reply, |_| read()) else { return Some(request) };
                reply(Reply::Loaded { lane, seq, runs });
            }
        }
        None
    }

    /// Calls for background work. A writer that outruns it helps until the round is over, which holds back the next
    /// batch, and with that the publishers.
    fn make_room(&self, reply: &mut dyn FnMut(Reply)) {
        let pressure = self.state.pressure();
        if pressure == Pressure::Critical {
            let mut begun = !self.janitor.lock().is_resting();
            while self.step(reply) {
                let resting = self.janitor.lock().is_resting();
                if resting && begun {
                    break;
                }
                begun |= !resting;
            }
        }
        if pressure > Pressure::Low || self.state.catalog.lock().has_dead() {
            self.has_work.store(true, SeqCst);
        }
    }

    fn step(&self, reply: &mut dyn FnMut(Reply)) -> bool {
        // After a shortage there may be more to do.
        self.guard(reply, |_| self.janitor.lock().step(&self.state)).unwrap_or_else(|| !self.failed.load(SeqCst))
    }

    /// Returns whether the disk is low.
    fn watch_space(&self, reply: &mut dyn FnMut(Reply)) -> Result<bool> {
        self.unmeasured.store(0, SeqCst);
        let room = self.state.files.measure()?;
        let is_stalled = self.stalled.lock().iter().any(|request| matches!(request, Request::Write(_)));
        let mut low = self.low_disk.lock();
        if if *low { room.is_ample() && !is_stalled } else { room.is_low() } {
            *low = !*low;
            reply(Reply::LowDisk(*low));
            if !*low {
                room.reserve(&*self.state.files.disk);
            }
        }
        Ok(*low)
    }

    /// Runs a step unless the store has failed, and deals with its error.
    fn guard<T>(
        &self,
        reply: &mut dyn FnMut(Reply),
        step: impl FnOnce(&mut dyn FnMut(Reply)) -> Result<T>,
    ) -> Option<T> {
        if self.failed.load(SeqCst) {
            return None;
        }
        let mut error = match step(reply) {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        if error.is_shortage() {
            let mut low = self.low_disk.lock();
            if !std::mem::replace(&mut *low, true) {
                tracing::warn!("publishers must wait: {error}");
                reply(Reply::LowDisk(true));
            }
            error = self.state.files.disk.remove(FileId::RESERVE).err()?;
        }
        if !self.failed.swap(true, SeqCst) {
            reply(Reply::Failed(error));
        }
        None
    }
}
