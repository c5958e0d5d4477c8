//! Everything that one part of the broker can say to another.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Payload, Query, Report, Scope};
use crate::protocol::Exception;
use crate::routing::{QueueId, ShardId};
use crate::store::message::Flags;
use crate::topology::{Change, ConnectionId, Edit, Name, QueueDefinition};

#[derive(Debug, Serialize, Deserialize)]
pub enum Item {
    // To the queues of a shard.
    Publish(Publish),
    Command {
        queue: u64,
        from: Address,
        command: Command,
    },
    /// Creates a queue that is not in the topology.
    Adopt(Arc<QueueDefinition>),
    /// A connection has room for this many more bytes of deliveries.
    Credit {
        connection: ConnectionId,
        bytes: usize,
    },

    // To a connection.
    Deliver(Delivery),
    Reply {
        to: Address,
        reply: Reply,
    },
    Notice {
        to: Address,
        notice: Notice,
    },
    /// A shard asks a publisher to wait, or with `None` lets it go on.
    Hold {
        connection: ConnectionId,
        by: ShardId,
        hold: Option<Hold>,
    },

    /// To whoever published.
    Confirm(Confirm),

    // To the topology's writer.
    /// `answer` stands in for the change's own outcome.
    Change {
        change: Box<Change>,
        from: Option<Address>,
        answer: Option<Reply>,
    },
    Applied {
        by: ShardId,
        version: u64,
    },

    /// To any shard.
    Query {
        from: Address,
        query: Query,
    },

    // To every shard.
    Edits {
        version: u64,
        edits: Arc<[Edit]>,
    },
    /// The topology is on disk up to this version.
    Saved {
        version: u64,
    },
    /// A shard has more waiting for its disk than it can hold, so every publisher must wait.
    Alarm {
        raised: bool,
    },
    /// Mail to and from there may have been lost, and each side has forgotten the other. What this shard has yet
    /// to send there is void, and the epoch, which its later batches carry, lets the agent tell the two apart.
    Lost {
        scope: Scope,
        epoch: u64,
    },
    /// A shard has reached this stage of stopping. All that it posted before has arrived.
    Stopping(Stage),
}

const _: () = assert!(size_of::<Item>() <= 104);

/// A channel, or with channel 0 its connection. The epoch keeps late mail from a channel that reuses the number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub connection: ConnectionId,
    pub channel: u16,
    pub epoch: u32,
}

/// Names a consumer, or one `basic.get`, to its queue. Never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConsumerId(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sender {
    Channel(Address),
    /// A queue that forwards dead letters or delayed messages. With `serial_offset` added, its confirm numbers
    /// rise across restarts too, which lets the receiver drop what a crash makes it send again.
    Queue {
        id: QueueId,
        serial_offset: Option<u64>,
    },
    /// A queue that sends dead letters back. They are no duplicates, and push nothing out of a full queue.
    Replay(QueueId),
}

impl Sender {
    pub fn shard(&self) -> ShardId {
        match self {
            Self::Channel(address) => address.connection.shard,
            Self::Queue { id, .. } | Self::Replay(id) => id.shard,
        }
    }
}

/// A run of messages for one or more queues of a shard.
#[derive(Debug, Serialize, Deserialize)]
pub struct Publish {
    pub from: Sender,
    /// The first message's number, if the sender wants each queue to confirm each message.
    pub confirm: Option<u64>,
    /// Where the queues' uids are in the batch.
    pub(super) queues: Range<u32>,
    pub(super) count: u32,
    pub(super) body_bytes: u32,
    pub(super) flags: Flags,
    pub(super) payload: Payload,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Confirm {
    pub to: Sender,
    pub first: u64,
    pub count: u32,
    pub outcome: Outcome,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Taken,
    Refused,
    /// The queue has just been deleted. As in RabbitMQ, to a publisher that is no refusal.
    Gone,
}

impl Confirm {
    #[inline]
    pub fn is_refusal(&self) -> bool {
        self.outcome == Outcome::Refused
    }

    /// Takes in `next` if it carries on where this one ends.
    #[inline]
    pub fn absorb(&mut self, next: &Self) -> bool {
        let follows =
            self.first + u64::from(self.count) == next.first && (self.to, self.outcome) == (next.to, next.outcome);
        if follows {
            self.count += next.count;
        }
        follows
    }
}

/// A run of messages for one consumer. Both ends number a consumer's deliveries from zero, and acks name those.
#[derive(Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub to: Address,
    pub from: ShardId,
    pub consumer: ConsumerId,
    pub redelivered: bool,
    /// In the answer to a `basic.get`, how many messages the queue still has.
    pub remaining: Option<u32>,
    pub payload: Payload,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    Status,
    Purge,
    Delete {
        if_unused: bool,
        if_empty: bool,
    },
    Consume(Box<Subscription>),
    Get {
        consumer: ConsumerId,
        no_ack: bool,
    },
    /// Is answered by deliveries as to a `basic.get`, and then [`Reply::Done`].
    Browse {
        consumer: ConsumerId,
        offset: u64,
        limit: u32,
    },
    Replay(Box<ReplayRequest>),
    /// Stops deliveries. What the consumer holds stays unacknowledged.
    Cancel(ConsumerId),
    /// Stops deliveries, and takes back what the consumer holds.
    Detach(ConsumerId),
    /// Asks for a reply once all earlier commands are on disk.
    Sync,
    Settle {
        consumer: ConsumerId,
        first: u64,
        count: u32,
        verdict: Verdict,
    },
    /// Whether the consumer shares a prefetch limit with others on its channel, and so must ask before each delivery.
    Meter {
        consumer: ConsumerId,
        metered: bool,
    },
    /// Lets a metered consumer have this many messages, now or never.
    Allow {
        consumer: ConsumerId,
        count: u32,
    },
    /// A metered consumer has no room. An allowance follows when it has.
    Deny(ConsumerId),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReplayRequest {
    /// Who must be allowed to write to the queues.
    pub user: Name,
    pub count: Option<u64>,
    pub reason: Option<Name>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Subscription {
    pub consumer: ConsumerId,
    pub no_ack: bool,
    pub exclusive: bool,
    /// Zero for no limit.
    pub prefetch: u16,
    pub metered: bool,
    pub priority: i64,
    pub timeout: Option<u64>,
    pub start: StreamStart,
    /// It carries on for one that lost touch with the queue. It gets no reply, and a refusal is a cancellation.
    pub resumed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamStart {
    First,
    Last,
    Next,
    Offset(u64),
    /// Milliseconds since 1970.
    Time(u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Ack,
    /// Refused for good.
    Discard,
    /// Requeued by `basic.nack` or `basic.recover`.
    Return,
    /// Requeued by `basic.reject`, or by the end of the channel.
    Fail,
}

/// Ends a channel's wait.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Counts {
        messages: u32,
        consumers: u32,
    },
    Declared(Arc<QueueDefinition>),
    /// The queue has been deleted.
    Gone,
    Refused(Exception),
    Report(Report),
}

/// What a queue tells a channel unasked.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Notice {
    Cancelled(ConsumerId),
    TimedOut {
        after: u64,
    },
    /// A metered consumer could have a message.
    Starved(ConsumerId),
    /// An allowance of this size is over. The deliveries that it paid for came first.
    Spent(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    /// The disk is behind, which passes in moments.
    Congested,
    LowDisk,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// Its queues hand nothing out any more.
    Quiet,
    /// What was published before everybody was quiet is confirmed.
    Confirmed,
    /// Its clients have left.
    Empty,
}
