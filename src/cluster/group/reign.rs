//! A leader's time of serving its group's queues, with a shard that starts as if after a crash.
//!
//! A reign is named by the index of its first entry, so a later one always has a higher number.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ahash::HashSet;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, ForwardReason};
use openraft::raft::WriteOption;
use tokio::sync::Notify;
use tokio::task::{JoinSet, block_in_place, yield_now};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Replica;
use crate::cluster::agent::Event;
use crate::cluster::next_tick;
use crate::cluster::node::Node;
use crate::cluster::raft::{LEASE, LeaderId, Payload};
use crate::cluster::registry::Step;
use crate::mail::{self, Layout};
use crate::routing::ShardId;
use crate::shard::{self, Effect, Inheritance, Shard};
use crate::store::{Batch, LaneId, NoteKey, RecoveredQueue, Reply, Request};
use crate::topology::Edit;

const BATCHES_PER_RING: usize = 16;
/// How long consumers have to acknowledge what they hold before a planned handover.
const GRACE: Duration = Duration::from_millis(50);
const LEASE_PAUSE: Duration = Duration::from_millis(5);

/// Says that the last reign ended in good order, so that only what it delivered counts as redelivered. No queue has
/// this uid, so the next reign clears the note away with the data of deleted queues.
pub fn note_clean_stop(group: u8, batch: &mut Batch) {
    batch.note(group.into(), NoteKey { kind: 0, key: 0 }, Some([0; 3]));
}

/// Dropping it ends the reign at once.
pub struct Reign {
    leader: LeaderId,
    task: JoinSet<Option<()>>,
    retire: Arc<Notify>,
}

impl Reign {
    pub fn begin(node: Arc<Node>, replica: Arc<Replica>, leader: LeaderId) -> Self {
        let (mut task, retire) = (JoinSet::new(), Arc::new(Notify::new()));
        let office = Office { node, replica, leader, retire: retire.clone() };
        task.spawn(async move { office.hold().await });
        Self { leader, task, retire }
    }

    pub fn is_over(&mut self, leader: LeaderId) -> bool {
        self.leader != leader || self.task.try_join_next().is_some()
    }

    /// Lets it confirm what it has taken in, and save what has been acknowledged.
    pub async fn retire(mut self) {
        self.retire.notify_one();
        _ = timeout(2 * LEASE, self.task.join_next()).await;
    }
}

struct Office {
    node: Arc<Node>,
    replica: Arc<Replica>,
    leader: LeaderId,
    retire: Arc<Notify>,
}

/// Tells the agent when the reign ends, however that happens.
struct Tenure<'a>(&'a Office, u64);

impl Drop for Tenure<'_> {
    fn drop(&mut self) {
        let Self(Office { node, replica, .. }, reign) = *self;
        replica.serving.store(false, Relaxed);
        node.agent.send(Event::Abdicate { group: replica.group, reign });
    }
}

impl Office {
    async fn hold(&self) -> Option<()> {
        let (Self { node, replica, .. }, group) = (self, self.replica.group);
        // Once this is applied, so is all that earlier leaders confirmed.
        let reign = self.commit(&mut Batch::default()).await?;
        // And once this is, the topology has every queue that they knew, and they can delete none.
        let mail::Reply::Done = node.registry.propose(Step::Reign { group, reign }, Some(4 * LEASE)).await else {
            return None;
        };
        let mut queues = replica.machine.queues().await;
        for (uid, queue) in &mut queues {
            while let Some(seq) = queue.next_to_preload() {
                let runs =
                    replica.machine.read(self.leader, LaneId::preloaded(*uid), seq, RecoveredQueue::PRELOAD_BYTES);
                queue.preloaded.extend(runs.await.filter(|runs| !runs.is_empty())?);
            }
        }
        let home = ShardId::of_group(group);
        let mut ends = Layout { first: home, shards: 1, observers: 0, clustered: true }.connect(BATCHES_PER_RING);
        let (link, own, bell) = (ends.pop()?, ends.pop()?, Arc::new(Notify::new()));
        let _tenure = Tenure(self, reign);
        let topology = node.registry.attach(Event::Lead { group, reign, link, bell: bell.clone() }).await;

        let known: HashSet<_> = topology.iter().filter_map(Edit::queue).map(|queue| queue.id.uid).collect();
        let (mut sweep, clean) = (Batch::default(), queues.iter().any(|(uid, _)| *uid == u64::from(group)));
        queues.iter().filter(|(uid, _)| !known.contains(uid)).for_each(|(uid, _)| sweep.drop_queue(*uid));
        if !sweep.is_empty() {
            self.commit(&mut sweep).await?;
        }
        let inheritance = Inheritance { run: 0, topology: &topology, queues, clean };
        let shard = block_in_place(|| Shard::new(own, inheritance, node.memory, node.clock.now()));
        drop((topology, known));
        replica.serving.store(true, Relaxed);
        tracing::debug!(group, reign, clean, "serving a group");
        self.serve(shard, &bell, reign).await?;

        let mut farewell = Batch::default();
        note_clean_stop(group, &mut farewell);
        self.commit(&mut farewell).await.map(drop)
    }

    /// Takes the shard's turns until it has stopped in good order.
    async fn serve(&self, mut shard: Shard, bell: &Notify, reign: u64) -> Option<()> {
        let (node, group) = (&self.node, self.replica.group);
        let mut requests = FuturesUnordered::new();
        let (mut low_disk, mut disk_check, mut close_at, mut is_closed) = (false, Instant::now(), None, false);
        loop {
            let now = Instant::now();
            shard.set_time(node.clock.at(now.into_std()));
            if now >= disk_check {
                disk_check = next_tick();
                if std::mem::replace(&mut low_disk, self.is_any_disk_low()) != low_disk {
                    shard.handle(shard::Event::Stored(Reply::LowDisk(low_disk)));
                }
            }
            shard.turn();
            for effect in shard.effects() {
                match effect {
                    Effect::Store(request) => requests.push(self.store(request)),
                    Effect::Wake(_) => node.agent.ring(),
                    Effect::Save { .. } | Effect::Verify(_) => unreachable!("it is no writer, and has no clients"),
                }
            }
            if is_closed && requests.is_empty() && shard.has_stopped() {
                return Some(());
            }
            if close_at.take_if(|at| *at <= now).is_some() {
                node.agent.send(Event::Close { group, reign });
                is_closed = true;
            }
            let deadline = shard.deadline().map(|deadline| node.clock.instant(deadline).into());
            let deadline = deadline.into_iter().chain(close_at).chain(is_closed.then_some(now + LEASE_PAUSE));
            tokio::select! {
                biased;
                Some(reply) = requests.next() => shard.handle(shard::Event::Stored(reply?)),
                () = self.retire.notified() => {
                    shard.handle(shard::Event::Stop);
                    close_at = Some(now + GRACE);
                }
                () = yield_now(), if shard.is_busy() => {}
                () = bell.notified() => tokio::task::consume_budget().await,
                () = sleep_until(deadline.fold(disk_check, Instant::min)) => {}
            }
        }
    }

    fn store(&self, request: Request) -> BoxFuture<'_, Option<Reply>> {
        match request {
            Request::Write(mut batch) => {
                async move { self.commit(&mut batch).await.map(|_| Reply::Written(batch)) }.boxed()
            }
            Request::Read { lane, seq, budget } => {
                let read = self.replica.machine.read(self.leader, lane, seq, budget);
                read.map(move |runs| Some(Reply::Loaded { lane, seq, runs: runs? })).boxed()
            }
        }
    }

    /// Empties the batch into the log, and returns its index once it is synced on a majority and applied here.
    async fn commit(&self, batch: &mut Batch) -> Option<u64> {
        let payload = Payload(batch.take_encoded());
        loop {
            let write = self.replica.raft.client_write_many([payload.clone()], WriteOption::expect_leader(self.leader));
            match write.await.ok()?.next().await?.ok()? {
                Ok(written) => return Some(written.log_id.index),
                // It was not appended. If the majority stays away, the steward ends the reign.
                Err(ClientWriteError::ForwardToLeader(it)) if it.reason == ForwardReason::LeaseExpired => {
                    sleep(LEASE_PAUSE).await;
                }
                Err(_) => return None,
            }
        }
    }

    fn is_any_disk_low(&self) -> bool {
        let (view, members) =
            (self.node.view(), self.replica.raft.metrics().borrow_watched().membership_config.clone());
        members.nodes().any(|(&id, _)| view.copy(self.replica.group, id).is_some_and(|copy| copy.low_disk))
    }
}
