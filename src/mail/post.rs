//! A shard's outgoing mail.

use super::{
    Address, Batch, Command, Confirm, ConsumerId, Delivery, Item, Notice, Payload, Publish, Reply, Run, Sender, Verdict,
};
use crate::routing::{QueueId, ShardId};
use crate::topology::Change;

/// A run stops growing here, so that it fits a queue's chunk.
const MAX_RUN_BYTES: usize = 32 << 10;
/// A batch that a full ring has let grow to this pauses those who publish into it.
const CONGESTED_BYTES: usize = 1 << 20;
const MAX_SPARE_BATCHES: usize = 8;

pub struct Post {
    home: ShardId,
    shards: u16,
    /// By shard. One that nothing is said to costs no buffer.
    open: Vec<Option<Box<Batch>>>,
    /// The other shards that have an open batch.
    addressed: Vec<ShardId>,
    #[expect(clippy::vec_box, reason = "they cross the rings boxed")]
    spare: Vec<Box<Batch>>,
}

impl Post {
    /// The shard that decides changes to the topology.
    pub const WRITER: ShardId = ShardId(0);

    pub(super) fn new(home: ShardId, shards: u16, ends: usize) -> Self {
        Self { home, shards, open: (0..ends).map(|_| None).collect(), addressed: Vec::new(), spare: Vec::new() }
    }

    pub fn home(&self) -> ShardId {
        self.home
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.shards).map(ShardId)
    }

    pub fn reaches(&self, shard: ShardId) -> bool {
        shard.0 < self.shards
    }

    #[inline]
    fn batch(&mut self, to: ShardId) -> &mut Batch {
        self.open[usize::from(to.0)].get_or_insert_with(|| {
            if to != self.home {
                self.addressed.push(to);
            }
            self.spare.pop().unwrap_or_default()
        })
    }

    pub fn send(&mut self, to: ShardId, item: Item) {
        self.batch(to).items.push(item);
    }

    pub fn broadcast(&mut self, item: impl Fn() -> Item) {
        self.shards().for_each(|shard| self.send(shard, item()));
    }

    pub fn command(&mut self, queue: QueueId, from: Address, command: Command) {
        self.send(queue.shard, Item::Command { queue: queue.uid, from, command });
    }

    pub fn reply(&mut self, to: Address, reply: Reply) {
        self.send(to.connection.shard, Item::Reply { to, reply });
    }

    pub fn notify(&mut self, to: Address, notice: Notice) {
        self.send(to.connection.shard, Item::Notice { to, notice });
    }

    pub fn change(&mut self, change: Change, from: Option<Address>, answer: Option<Reply>) {
        self.send(Self::WRITER, Item::Change { change: Box::new(change), from, answer });
    }

    /// Sends one message to `queues`, which are ordered by shard. Returns a shard that is behind with its mail.
    #[inline]
    pub fn publish(
        &mut self,
        queues: &[QueueId],
        from: Sender,
        confirm: Option<u64>,
        message: &Run,
    ) -> Option<ShardId> {
        let mut congested = None;
        for queues in queues.chunk_by(|a, b| a.shard == b.shard) {
            let batch = self.batch(queues[0].shard);
            let uids = queues.iter().map(|queue| queue.uid);
            let payload = batch.add(message);
            if let Some(Item::Publish(last)) = batch.items.last_mut()
                && (last.from, last.flags) == (from, message.flags)
                && last.confirm.map(|first| first + u64::from(last.count)) == confirm
                && batch.queues[last.queues.start as usize..].iter().copied().eq(uids.clone())
                && extend(&mut last.payload, payload)
            {
                last.count += 1;
                last.body_bytes += message.body_bytes;
                continue;
            }
            let start = batch.queues.len() as u32;
            batch.queues.extend(uids);
            let Run { count, body_bytes, flags, .. } = *message;
            let publish =
                Publish { from, confirm, queues: start..batch.queues.len() as u32, count, body_bytes, flags, payload };
            batch.items.push(Item::Publish(publish));
            if batch.weight() > CONGESTED_BYTES {
                congested = Some(queues[0].shard);
            }
        }
        congested
    }

    pub fn is_congested(&self, shard: ShardId) -> bool {
        self.open[usize::from(shard.0)].as_ref().is_some_and(|batch| batch.weight() > CONGESTED_BYTES)
    }

    #[inline]
    pub fn deliver(
        &mut self,
        to: Address,
        consumer: ConsumerId,
        redelivered: bool,
        remaining: Option<u32>,
        message: &Run,
    ) {
        let from = self.home;
        let batch = self.batch(to.connection.shard);
        let payload = batch.add(message);
        if let Some(Item::Deliver(last)) = batch.items.last_mut()
            && (last.consumer, last.redelivered) == (consumer, redelivered)
            && remaining.is_none()
            && extend(&mut last.payload, payload)
        {
            return;
        }
        batch.items.push(Item::Deliver(Delivery { to, from, consumer, redelivered, remaining, payload }));
    }

    #[inline]
    pub fn confirm(&mut self, confirm: Confirm) {
        let items = &mut self.batch(confirm.to.shard()).items;
        if let Some(Item::Confirm(last)) = items.last_mut()
            && last.absorb(&confirm)
        {
            return;
        }
        items.push(Item::Confirm(confirm));
    }

    /// Settles the consumer's delivery of that number.
    #[inline]
    pub fn settle(&mut self, queue: QueueId, from: Address, consumer: ConsumerId, number: u64, verdict: Verdict) {
        if let Some(Item::Command { command: Command::Settle { consumer: last, first, count, verdict: same }, .. }) =
            self.batch(queue.shard).items.last_mut()
            && (*last, *same, *first + u64::from(*count)) == (consumer, verdict, number)
        {
            *count += 1;
            return;
        }
        self.command(queue, from, Command::Settle { consumer, first: number, count: 1, verdict });
    }

    pub fn has_local(&self) -> bool {
        self.open[usize::from(self.home.0)].is_some()
    }

    /// What this shard has posted to itself.
    pub fn take_local(&mut self) -> Option<Box<Batch>> {
        self.open[usize::from(self.home.0)].take()
    }

    /// The other shards for which mail waits.
    pub fn addressed(&self) -> &[ShardId] {
        &self.addressed
    }

    /// Offers each batch for another shard to `send`, and keeps those that it hands back.
    pub fn dispatch(&mut self, mut send: impl FnMut(ShardId, Box<Batch>) -> Option<Box<Batch>>) {
        self.addressed.retain(|&to| {
            let slot = &mut self.open[usize::from(to.0)];
            *slot = slot.take().and_then(|batch| send(to, batch));
            slot.is_some()
        });
    }

    pub fn recycle(&mut self, mut batch: Box<Batch>) {
        if self.spare.len() < MAX_SPARE_BATCHES {
            batch.clear();
            self.spare.push(batch);
        }
    }
}

/// Grows the batch's last run by `next`, which lies right behind it.
#[inline]
fn extend(run: &mut Payload, next: Payload) -> bool {
    match (run, next) {
        (Payload::Inline { len, .. }, Payload::Inline { len: more, .. }) if (*len + more) as usize <= MAX_RUN_BYTES => {
            *len += more;
            true
        }
        _ => false,
    }
}
