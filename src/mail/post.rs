//! A shard's outgoing mail.

use std::ops::Range;

use ahash::HashMap;

use super::{
    Address, Batch, Command, Confirm, ConsumerId, Delivery, Item, Layout, Notice, Payload, Publish, Reply, Run, Scope,
    Scopes, Sender, Verdict,
};
use crate::routing::{QueueId, ShardId};
use crate::topology::Change;

/// A run stops growing here, so that it fits a queue's chunk.
pub const MAX_RUN_BYTES: usize = 32 << 10;
/// A batch that a full ring has let grow to this pauses those who publish into it.
const CONGESTED_BYTES: usize = 1 << 20;
const MAX_SPARE_BATCHES: usize = 8;

pub struct Post {
    home: ShardId,
    layout: Layout,
    epoch: u64,
    /// The near ends by their offsets, then those of `far`. One that nothing is said to costs no buffer.
    open: Vec<Option<Box<Batch>>>,
    far: HashMap<ShardId, usize>,
    /// The places of the open batches for others.
    addressed: Vec<usize>,
    #[expect(clippy::vec_box, reason = "they cross the rings boxed")]
    spare: Vec<Box<Batch>>,
}

impl Post {
    /// The shard that decides changes to the topology, outside a cluster.
    pub const WRITER: ShardId = ShardId(0);

    pub(super) fn new(home: ShardId, layout: Layout) -> Self {
        let open = (0..layout.near()).map(|_| None).collect();
        Self { home, layout, epoch: 0, open, far: HashMap::default(), addressed: Vec::new(), spare: Vec::new() }
    }

    pub fn home(&self) -> ShardId {
        self.home
    }

    pub fn writer(&self) -> ShardId {
        self.layout.writer()
    }

    /// Those of this node.
    pub fn shards(&self) -> impl Iterator<Item = ShardId> + use<> {
        self.layout.ids().take(self.layout.shards.into())
    }

    /// Whether it can be a shard with connections.
    pub fn reaches(&self, shard: ShardId) -> bool {
        let is_other_node =
            self.layout.clustered && matches!(shard.scope(), scope @ Scope::Node(_) if scope != self.home.scope());
        is_other_node || self.layout.offset(shard) < self.layout.shards.into()
    }

    /// The scopes whose loss would put a message to these queues in doubt.
    #[inline]
    pub fn scopes(&self, queues: &[QueueId]) -> Scopes {
        if self.layout.clustered { queues.iter().map(|queue| queue.shard).collect() } else { Scopes::default() }
    }

    #[inline]
    fn place(&self, id: ShardId) -> Option<usize> {
        Some(self.layout.offset(id))
            .filter(|&offset| offset < self.layout.near())
            .or_else(|| self.far.get(&id).copied())
    }

    #[inline]
    fn batch(&mut self, to: ShardId) -> &mut Batch {
        let place = self.place(to).filter(|&place| self.open[place].is_some()).unwrap_or_else(|| self.open_batch(to));
        self.open[place].as_mut().expect("it has been opened")
    }

    #[cold]
    fn open_batch(&mut self, to: ShardId) -> usize {
        let place = self.place(to).unwrap_or_else(|| {
            self.open.push(None);
            *self.far.entry(to).or_insert(self.open.len() - 1)
        });
        if to != self.home {
            self.addressed.push(place);
        }
        self.open[place].insert(self.spare.pop().unwrap_or_default()).to = to;
        place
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
        self.send(self.writer(), Item::Change { change: Box::new(change), from, answer });
    }

    /// Sends a run to `queues`, which are ordered by shard. Returns a shard that is behind with its mail.
    #[inline(always)]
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
                last.count += message.count;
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
        self.place(shard)
            .and_then(|place| self.open[place].as_ref())
            .is_some_and(|batch| batch.weight() > CONGESTED_BYTES)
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

    /// Settles the consumer's deliveries of those numbers.
    #[inline]
    pub fn settle(
        &mut self,
        queue: QueueId,
        from: Address,
        consumer: ConsumerId,
        numbers: Range<u64>,
        verdict: Verdict,
    ) {
        let more = (numbers.end - numbers.start) as u32;
        if let Some(Item::Command { command: Command::Settle { consumer: last, first, count, verdict: same }, .. }) =
            self.batch(queue.shard).items.last_mut()
            && (*last, *same, *first + u64::from(*count)) == (consumer, verdict, numbers.start)
        {
            *count += more;
            return;
        }
        self.command(queue, from, Command::Settle { consumer, first: numbers.start, count: more, verdict });
    }

    pub fn has_local(&self) -> bool {
        self.open[self.layout.offset(self.home)].is_some()
    }

    /// What this shard has posted to itself.
    pub fn take_local(&mut self) -> Option<Box<Batch>> {
        self.open[self.layout.offset(self.home)].take()
    }

    /// The others for whom mail waits.
    pub fn addressed(&self) -> impl Iterator<Item = ShardId> {
        self.addressed.iter().filter_map(|&place| Some(self.open[place].as_ref()?.to))
    }

    /// Offers each batch for another shard to `send`, and keeps those that it hands back.
    pub fn dispatch(&mut self, mut send: impl FnMut(Box<Batch>) -> Option<Box<Batch>>) {
        self.addressed.retain(|&place| {
            self.open[place] = self.open[place].take().and_then(|mut batch| {
                batch.epoch = self.epoch;
                send(batch)
            });
            self.open[place].is_some()
        });
    }

    /// Follows an [`Item::Lost`].
    pub fn lose(&mut self, scope: Scope, epoch: u64) {
        self.epoch = epoch;
        self.addressed.retain(|&place| self.open[place].take_if(|batch| batch.to.scope() == scope).is_none());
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
