//! What an operator can ask a shard, and what it answers. Each answer is bounded, so that asking delays no client.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ConsumerId, Counters};
use crate::protocol::TableBuf;
use crate::store::Tally;
use crate::topology::{ConnectionId, Name};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Query {
    /// Is answered behind all that the shard has sent before. Asked of the writer, that is every edit so far.
    Ping,
    Totals,
    /// By uid, at most [`Query::MAX_NAMED`].
    Queues(Vec<u64>),
    /// By name, at most [`Query::MAX_NAMED`].
    Exchanges {
        vhost: Name,
        names: Vec<Name>,
    },
    /// A page of the open connections, from a slot on.
    Connections {
        from: u32,
    },
    Close {
        connection: ConnectionId,
        reason: String,
    },
}

impl Query {
    pub const MAX_NAMED: usize = 512;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Report {
    Totals(Box<Totals>),
    /// Those that exist.
    Queues(Vec<QueueReport>),
    /// For each name, how many messages this shard put in, and how many of those reached a queue.
    Exchanges(Vec<[u64; 2]>),
    /// With the slot at which the next page starts.
    Connections(Vec<ConnectionReport>, Option<u32>),
    Replayed(Replay),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Totals {
    /// Of all channels since the start.
    pub counters: Counters,
    pub churn: Churn,
    /// The latest keys that matched nothing, oldest first.
    pub unrouted: Vec<Unrouted>,
    pub depth: Depth,
    /// The bytes of messages in memory.
    pub resident: u64,
    pub low_disk: bool,
    /// How many publishers it has asked to wait.
    pub held: u64,
    pub effort: Effort,
}

/// What a shard's driver has measured since the start.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Effort {
    /// The time spent in turns.
    pub busy: Duration,
    /// The time spent waiting for writes that needed a sync.
    pub syncing: Duration,
    /// How many of those fell in each bucket that ends at one of [`Effort::SYNC_BOUNDS`], and how many took longer.
    pub syncs: [u64; Effort::SYNC_BOUNDS.len() + 1],
}

impl Effort {
    /// In microseconds.
    pub const SYNC_BOUNDS: [u32; 9] = [100, 300, 1_000, 3_000, 10_000, 30_000, 100_000, 300_000, 1_000_000];

    pub fn add_sync(&mut self, took: Duration) {
        self.syncing += took;
        self.syncs[Self::SYNC_BOUNDS.partition_point(|&bound| u128::from(bound) < took.as_micros())] += 1;
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Churn {
    pub connections_opened: u64,
    pub connections_closed: u64,
    /// Those that have moved to this shard, less those that have moved away.
    pub connections_gained: i64,
    pub channels_opened: u64,
    pub channels_closed: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unrouted {
    pub vhost: Name,
    pub exchange: Vec<u8>,
    pub key: Vec<u8>,
    /// When it last happened, in milliseconds since 1970.
    pub time: u64,
}

impl Unrouted {
    pub const MAX_KEPT: usize = 32;
}

/// What one queue holds, or all of a shard's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Depth {
    pub ready: Tally,
    /// With consumers, or waiting out a delay.
    pub taken: Tally,
    pub consumers: u64,
}

impl Depth {
    /// Takes one part out of a total, and puts its successor in.
    #[inline]
    pub fn replace(&mut self, old: Self, new: Self) {
        self.ready += new.ready;
        self.ready -= old.ready;
        self.taken += new.taken;
        self.taken -= old.taken;
        self.consumers = self.consumers + new.consumers - old.consumers;
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct QueueReport {
    pub uid: u64,
    pub depth: Depth,
    /// How many of the taken messages wait out a delay or a back-off.
    pub delayed: u64,
    /// What a restart would find.
    pub persistent: Tally,
    pub resident: u64,
    pub counters: Counters,
    /// The single active consumer.
    pub active: Option<ConsumerId>,
    /// When it last had a consumer, a `basic.get` or a declaration.
    pub last_used: u64,
    pub replay: Option<Replay>,
}

/// How far a replay of dead letters has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replay {
    /// The messages that were ready when it began, and how many of them it has looked at.
    pub total: u64,
    pub examined: u64,
    pub replayed: u64,
    /// These stay: their queue is gone, is full, or is not the user's to write to.
    pub gone: u64,
    pub full: u64,
    pub forbidden: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ConnectionReport {
    pub id: ConnectionId,
    pub peer: Peer,
    pub user: Name,
    pub vhost: Name,
    pub mechanism: Name,
    pub client_properties: TableBuf,
    /// Milliseconds since 1970.
    pub connected_at: u64,
    pub channel_max: u16,
    pub frame_max: u32,
    pub heartbeat_seconds: u16,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub bytes_unsent: u64,
    /// Its publishes wait: for disk space, or only for a moment.
    pub blocked: bool,
    pub slowed: bool,
    pub channels: Vec<ChannelReport>,
}

/// What the transport knows of a client.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Peer {
    pub remote: SocketAddr,
    pub local: SocketAddr,
    /// The version and cipher suite of a TLS session.
    pub tls: Option<(Name, Name)>,
    /// The name in a verified client certificate.
    pub certified: Option<Name>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ChannelReport {
    pub number: u16,
    pub confirming: bool,
    pub transactional: bool,
    pub prefetch: u16,
    pub global_prefetch: u16,
    pub unacked: u64,
    pub unconfirmed: u64,
    pub uncommitted: u64,
    pub uncommitted_acks: u64,
    pub counters: Counters,
    pub consumers: Vec<ConsumerReport>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ConsumerReport {
    pub id: ConsumerId,
    pub tag: Name,
    pub queue: Name,
    pub no_ack: bool,
    pub exclusive: bool,
    pub prefetch: u16,
    pub arguments: TableBuf,
}
