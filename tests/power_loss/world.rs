//! Stores on a simulated disk beside their models, through any number of crashes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leveret::store::{
    Batch, Damage, Due, Keep, LaneId, Messages, Recovered, Reply, Request, SimulatedDisk, Store, StoreError, recover,
};
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

use crate::model::{self, Queues, keep_of, survivors};

/// Why a life of the broker ended early.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error("the disk failed")]
    Fault,
    #[error("broken promise: {0}")]
    Violation(String),
    #[error(transparent)]
    Damaged(Damage),
}

pub type Outcome<T = ()> = Result<T, Stop>;

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Io { source, .. } | StoreError::Sync { source, .. } if source.raw_os_error() != Some(2) => {
                Self::Fault
            }
            StoreError::Unwritten => Self::Fault,
            StoreError::Damaged(damage) => Self::Damaged(damage),
            error => Self::Violation(error.to_string()),
        }
    }
}

pub fn require(condition: bool, promise: &str) -> Outcome {
    if condition { Ok(()) } else { Err(Stop::Violation(promise.into())) }
}

pub struct World {
    pub disk: SimulatedDisk,
    pub random: SmallRng,
    pub shards: Vec<Shard>,
    /// How many queues each shard is given work for.
    pub width: usize,
    next_uid: u64,
    /// Queues that the topology has forgotten.
    deleted: BTreeSet<u64>,
    /// Whether the last stop was clean, if that is certain.
    clean: Option<bool>,
}

pub struct Shard {
    pub store: Option<Store>,
    /// The states that a crash may leave: the last that was synced, and one for each batch since.
    history: Vec<Queues>,
    /// Whether the batch that awaits its reply requires a sync.
    pub in_flight: Option<bool>,
    pub low_disk: bool,
}

impl Shard {
    pub fn queues(&self) -> &Queues {
        self.history.last().expect("a first state")
    }

    /// Lets the store do something, and takes in its replies. Returns those to reads.
    fn drive(&mut self, action: impl FnOnce(&Store, &mut dyn FnMut(Reply))) -> Outcome<Vec<Reply>> {
        let (mut replies, mut loaded) = (Vec::new(), Vec::new());
        action(self.store.as_ref().expect("a running store"), &mut |reply| replies.push(reply));
        for reply in replies {
            match reply {
                Reply::Written(batch) => {
                    require(batch.is_empty() && self.in_flight.is_some(), "a batch comes back once, empty")?;
                    if self.in_flight.take() == Some(true) {
                        self.history.drain(..self.history.len() - 1);
                    }
                }
                Reply::LowDisk(low) => require(std::mem::replace(&mut self.low_disk, low) != low, "sent on change")?,
                Reply::Failed(error) => return Err(error.into()),
                Reply::Loaded { .. } => loaded.push(reply),
            }
        }
        Ok(loaded)
    }

    pub fn write(&mut self, sync: bool, fill: impl FnOnce(&mut Queues, &mut Batch)) -> Outcome {
        assert!(self.in_flight.is_none());
        let (mut queues, mut batch) = (self.queues().clone(), Batch::default());
        fill(&mut queues, &mut batch);
        if sync {
            batch.require_sync();
        }
        self.history.push(queues);
        self.in_flight = Some(sync);
        self.drive(|store, reply| store.handle(Request::Write(batch), reply)).map(drop)
    }

    pub fn work(&mut self) -> Outcome {
        self.drive(|store, reply| _ = store.work(reply)).map(drop)
    }

    pub fn tick(&mut self) -> Outcome {
        self.drive(|store, reply| store.tick(reply)).map(drop)
    }

    /// Gives the store the work and the ticks that it asks for, up to `ticks`. Returns what it then wants.
    pub fn idle(&mut self, mut ticks: usize) -> Outcome<Due> {
        for _ in 0..100_000 {
            match self.store.as_ref().expect("a running store").due() {
                Due::Work => self.work()?,
                Due::Tick if ticks > 0 => self.tick().map(|()| ticks -= 1)?,
                due => return Ok(due),
            }
        }
        Err(Stop::Violation("background work comes to an end".into()))
    }

    /// Compares a read with the model, and returns where its runs end.
    pub fn read(&mut self, lane: LaneId, seq: u64, budget: u32) -> Outcome<u64> {
        let mut replies = self.drive(|store, reply| store.handle(Request::Read { lane, seq, budget }, reply))?;
        let Some(Reply::Loaded { runs, .. }) = replies.pop() else { return Err(Stop::Violation("no reply".into())) };
        let expected = &self.queues()[&lane.queue].lanes[&lane.lane].messages;
        require(runs.is_empty() != expected.contains_key(&seq), "a read finds a message if it is live")?;
        let Some(end) = runs.last().map(|run| run.first + u64::from(run.count)) else { return Ok(seq + 1) };
        require((runs[0].first..runs[0].first + u64::from(runs[0].count)).contains(&seq), "the first run holds it")?;
        require(runs.iter().all(|run| Messages(&run.bytes).count() == run.count as usize), "runs are whole")?;
        let found = runs.iter().flat_map(|run| (run.first..).zip(Messages(&run.bytes).map(|it| it.as_bytes())));
        let live = found.filter(|(number, _)| *number >= seq && expected.contains_key(number));
        require(live.eq(expected.range(seq..end).map(|(seq, bytes)| (*seq, &bytes[..]))), "messages are unchanged")?;
        Ok(end)
    }

    pub fn lanes(&self) -> impl Iterator<Item = (LaneId, &model::Lane)> {
        let queues = self.queues().iter();
        queues.flat_map(|(&queue, it)| it.lanes.iter().map(move |(&lane, model)| (LaneId { queue, lane }, model)))
    }

    pub fn read_all(&mut self) -> Outcome {
        for id in self.lanes().map(|(id, _)| id).collect::<Vec<_>>() {
            let mut from = 0;
            while let Some((&seq, _)) = self.queues()[&id.queue].lanes[&id.lane].messages.range(from..).next() {
                from = self.read(id, seq, 1500)?;
            }
        }
        Ok(())
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(!seed);
        let (disk, width) = (SimulatedDisk::new(seed), [1, 2, 4, 16][random.random_range(0..4)]);
        Self { disk, random, shards: Vec::new(), width, next_uid: 0, deleted: BTreeSet::new(), clean: Some(true) }
    }

    /// Recovers, and checks that each old shard's queues are as they were after one of its unconfirmed batches or
    /// before them all.
    pub fn start(&mut self, shards: usize) -> Outcome {
        let (deleted, turn) = (&self.deleted, self.random.random_range(0..shards));
        let placement = |uid| (!deleted.contains(&uid)).then_some((uid as usize / 2 + turn) % shards);
        let was_clean = self.clean;
        self.clean = self.clean.filter(|clean| !clean);
        let Recovered { shards: recovered, clean } = recover(Arc::new(self.disk.clone()), shards, placement)?;
        require(was_clean.is_none_or(|was| was == clean), "only a clean stop counts as one")?;
        self.clean = Some(false);

        let mut found = BTreeMap::new();
        for (shard, (_, queues)) in recovered.iter().enumerate() {
            require(queues.iter().all(|(uid, _)| placement(*uid) == Some(shard)), "queues are where they were put")?;
            found.extend(queues.iter().cloned());
        }
        let mut all = Queues::new();
        for Shard { history, .. } in &self.shards {
            let uids: BTreeSet<_> = history.iter().flat_map(|queues| queues.keys()).collect();
            let own: Vec<_> = found.extract_if(.., |uid, _| uids.contains(uid)).collect();
            let matches = |queues: &&Queues| {
                survivors(queues).filter(|(uid, _)| placement(*uid).is_some()).eq(own.iter().cloned())
            };
            let state = history.iter().rev().take(if clean { 1 } else { usize::MAX }).find(matches);
            all.extend(state.ok_or(Stop::Violation("what was synced is recovered".into()))?.clone());
        }
        require(found.is_empty(), "no queue is invented")?;

        let shard = |(index, (store, _))| {
            let mut queues = all.clone();
            queues.retain(|&uid, _| placement(uid) == Some(index) && keep_of(uid) != Keep::Nothing);
            Shard { store: Some(store), history: vec![queues], in_flight: None, low_disk: false }
        };
        self.shards = recovered.into_iter().enumerate().map(shard).collect();
        Ok(())
    }

    /// One random thing that a shard or the clock does to a store.
    pub fn step(&mut self) -> Outcome {
        let Self { random, shards, width, next_uid, deleted, .. } = self;
        let index = random.random_range(0..shards.len());
        let shard = &mut shards[index];
        match random.random_range(0..100) {
            0..45 if shard.in_flight.is_none() => shard.write(random.random_ratio(3, 5), |queues, batch| {
                for _ in 0..random.random_range(0..3 + *width / 2) {
                    let known = queues.keys().copied().nth(random.random_range(0..*width));
                    let uid = known.unwrap_or_else(|| std::mem::replace(next_uid, *next_uid + 1));
                    model::change(uid, queues.entry(uid).or_default(), random, batch);
                    if random.random_ratio(1, 60) {
                        queues.remove(&uid);
                        batch.drop_queue(uid);
                        deleted.extend(random.random::<bool>().then_some(uid));
                    }
                }
            }),
            45..55 if shard.in_flight.is_none() => {
                let lane = shard.lanes().map(|(id, lane)| (id, lane.progress.next)).choose(random);
                let Some((id, next)) = lane else { return Ok(()) };
                shard.read(id, random.random_range(0..=next), random.random_range(0..3000)).map(drop)
            }
            0..90 => (0..random.random_range(1..5)).try_for_each(|_| shard.work()),
            90..99 => shard.tick(),
            _ => shard.idle(random.random_range(0..12)).map(drop),
        }
    }

    pub fn run(&mut self, steps: usize) -> Outcome {
        (0..steps).try_for_each(|_| self.step())
    }

    pub fn read_all(&mut self) -> Outcome {
        self.shards.iter_mut().try_for_each(Shard::read_all)
    }

    pub fn close(&mut self) -> Outcome {
        self.clean = None;
        for shard in &mut self.shards {
            shard.store.take().expect("a running store").close()?;
            shard.history.drain(..shard.history.len() - 1);
        }
        self.clean = Some(true);
        Ok(())
    }

    /// Ends the process, and with `power_cut` the machine too.
    pub fn crash(&mut self, power_cut: bool) {
        self.shards.iter_mut().for_each(|shard| shard.store = None);
        if power_cut { self.disk.power_cut() } else { self.disk.kill() }
    }
}
