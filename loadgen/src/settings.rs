//! The flags that describe a load. A named scenario is a line of them.

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use leveret::protocol::{TableBuf, Value};

use crate::units::{bytes, count, positive, seconds};

/// What a stamp has room for.
const MAX_PUBLISHERS: usize = 1 << 20;
const MAX_ENTITIES: u64 = 10_000_000;

#[derive(Debug, Clone, Parser)]
#[command(args_override_self = true)]
pub struct Settings {
    /// Publishing connections
    #[arg(short = 'x', long, visible_alias = "publishers", default_value = "1")]
    #[arg(value_parser = count::<usize, 0, 1_000_000>, help_heading = "Clients")]
    pub producers: usize,
    /// Consuming connections
    #[arg(short = 'y', long, default_value = "1")]
    #[arg(value_parser = count::<usize, 0, 1_000_000>, help_heading = "Clients")]
    pub consumers: usize,
    /// Channels on each publishing connection, each a publisher
    #[arg(short = 'X', long, value_name = "N", default_value = "1")]
    #[arg(value_parser = count::<usize, 1, 65535>, help_heading = "Clients")]
    pub producer_channel_count: usize,
    /// Channels on each consuming connection, each a consumer
    #[arg(short = 'Y', long, value_name = "N", default_value = "1")]
    #[arg(value_parser = count::<usize, 1, 65535>, help_heading = "Clients")]
    pub consumer_channel_count: usize,
    /// Connections that open a channel and do nothing
    #[arg(long, value_name = "N", default_value = "0")]
    #[arg(value_parser = count::<usize, 0, 1_000_000>, help_heading = "Clients")]
    pub idle_connections: usize,
    /// Heartbeat interval, 0 for none [default: the broker's]
    #[arg(short = 'b', long, value_name = "SECONDS", help_heading = "Clients")]
    pub heartbeat: Option<u16>,
    /// Largest frame, unless the broker's is smaller
    #[arg(short = 'M', long, value_name = "BYTES", default_value = "128KiB")]
    #[arg(value_parser = bytes::<4096, { 1 << 24 }>, help_heading = "Clients")]
    pub framemax: usize,
    /// What one write to a socket carries
    #[arg(long, value_enum, default_value = "batch", help_heading = "Clients")]
    pub writes: Writes,
    /// The size of a batch
    #[arg(long, value_name = "BYTES", default_value = "128KiB")]
    #[arg(value_parser = bytes::<1024, { 1 << 24 }>, help_heading = "Clients")]
    pub batch: usize,
    /// Use the broker's amqps addresses only
    #[arg(long, help_heading = "Clients")]
    pub tls: bool,

    /// Body size
    #[arg(short = 's', long, value_name = "BYTES", default_value = "16")]
    #[arg(value_parser = bytes::<0, { 1 << 29 }>, help_heading = "Publishing")]
    pub size: usize,
    /// Messages a second for each publisher, in an open loop [default: as many as --in-flight allows]
    #[arg(short = 'r', long, value_parser = positive, help_heading = "Publishing")]
    pub rate: Option<f64>,
    /// Most messages of one publisher that are sent and not yet delivered [default: a share of 20,000 or 4 MiB]
    #[arg(long, value_name = "N", value_parser = count::<u64, 1, 1_000_000_000>, help_heading = "Publishing")]
    pub in_flight: Option<u64>,
    /// Use confirms, with at most this many open for each publisher
    #[arg(short = 'c', long, value_name = "N")]
    #[arg(value_parser = count::<usize, 1, MAX_ENTITIES>, help_heading = "Publishing")]
    pub confirm: Option<usize>,
    /// Publish in transactions of this size
    #[arg(short = 'm', long, value_name = "N", conflicts_with = "confirm")]
    #[arg(value_parser = count::<u64, 1, MAX_ENTITIES>, help_heading = "Publishing")]
    pub ptxsize: Option<u64>,
    /// May be repeated
    #[arg(short = 'f', long, value_enum, help_heading = "Publishing")]
    pub flag: Vec<Flag>,
    /// Such as contentType=text/plain,priority=5; other names become headers
    #[arg(long, value_name = "K=V,...", value_delimiter = ',', value_parser = pair, help_heading = "Publishing")]
    pub message_properties: Vec<Pair>,

    /// Consume without acks
    #[arg(short = 'a', long, help_heading = "Consuming")]
    pub autoack: bool,
    /// Prefetch of each consumer, 0 for no limit
    #[arg(short = 'q', long, visible_alias = "prefetch", value_name = "N", default_value = "0")]
    #[arg(value_parser = count::<u16, 0, 65535>, help_heading = "Consuming")]
    pub qos: u16,
    /// Prefetch of each channel
    #[arg(short = 'Q', long, value_name = "N", default_value = "0")]
    #[arg(value_parser = count::<u16, 0, 65535>, help_heading = "Consuming")]
    pub global_qos: u16,
    /// Send one ack for this many deliveries
    #[arg(short = 'A', long, value_name = "N", default_value = "1", conflicts_with = "autoack")]
    #[arg(value_parser = count::<u64, 1, MAX_ENTITIES>, help_heading = "Consuming")]
    pub multi_ack_every: u64,
    /// Commit after this many acks
    #[arg(short = 'n', long, value_name = "N", conflicts_with = "autoack")]
    #[arg(value_parser = count::<u64, 1, MAX_ENTITIES>, help_heading = "Consuming")]
    pub ctxsize: Option<u64>,
    /// Keep this many deliveries unacked in each consumer, and ack them in random order
    #[arg(long, value_name = "N", default_value = "0", conflicts_with_all = ["autoack", "multi_ack_every"])]
    #[arg(value_parser = count::<usize, 0, MAX_ENTITIES>, help_heading = "Consuming")]
    pub hold: usize,
    /// Requeue every message once before accepting it
    #[arg(long, conflicts_with_all = ["autoack", "multi_ack_every", "hold", "ctxsize"], help_heading = "Consuming")]
    pub requeue: bool,
    /// Use basic.get
    #[arg(long, help_heading = "Consuming")]
    pub polling: bool,
    /// Such as x-priority=10
    #[arg(long, value_name = "K=V,...", value_delimiter = ',', value_parser = pair, help_heading = "Consuming")]
    pub consumer_args: Vec<Pair>,
    /// Consumers answer each message, and publishers check the answers
    #[arg(long, value_enum, help_heading = "Consuming")]
    #[arg(conflicts_with_all = ["exchange_type", "backlog", "dead_letter", "priorities", "deduplicate"])]
    pub rpc: Option<Rpc>,

    /// Number of queues
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = count::<usize, 1, MAX_ENTITIES>, help_heading = "Queues")]
    pub queues: usize,
    /// Name the queue, or NAME-0, NAME-1 and so on. Named queues are not deleted afterwards
    #[arg(short = 'u', long, value_name = "NAME", help_heading = "Queues")]
    pub queue: Option<String>,
    /// The named queues exist: do not declare them
    #[arg(short = 'p', long, requires = "queue", help_heading = "Queues")]
    pub predeclared: bool,
    /// Such as x-message-ttl=60000,x-single-active-consumer=true
    #[arg(long, value_name = "K=V,...", value_delimiter = ',', value_parser = pair, help_heading = "Queues")]
    pub queue_args: Vec<Pair>,
    /// Declare durable queues and exchanges, as persistent messages, quorum queues and streams do anyway
    #[arg(long, help_heading = "Queues")]
    pub durable: bool,
    /// Declare quorum queues
    #[arg(long, help_heading = "Queues")]
    pub quorum_queue: bool,
    /// Declare streams, and read them from the start
    #[arg(long, conflicts_with_all = ["quorum_queue", "autoack"], help_heading = "Queues")]
    pub stream_queue: bool,
    /// Confirms must wait for the disk: on RabbitMQ, declare quorum queues
    #[arg(long, help_heading = "Queues")]
    pub synced: bool,
    /// Declare priority queues, and publish with this many priorities in turn
    #[arg(long, value_name = "N", value_parser = count::<u8, 2, 255>, help_heading = "Queues")]
    pub priorities: Option<u8>,
    /// Every message dies this way, and is consumed from a dead-letter queue
    #[arg(long, value_enum, conflicts_with = "queue", help_heading = "Queues")]
    pub dead_letter: Option<Death>,
    /// Declare queues that hold a requeued message back for this long
    #[arg(long, value_name = "MS", requires = "requeue", help_heading = "Queues")]
    pub retry: Option<u32>,
    /// Declare deduplicating queues, and send every tenth message twice
    #[arg(long, help_heading = "Queues")]
    pub deduplicate: bool,

    /// Publish through an exchange of this type [default: the default exchange]
    #[arg(short = 't', long = "type", value_enum, value_name = "TYPE", help_heading = "Routing")]
    pub exchange_type: Option<ExchangeType>,
    /// Bindings of a direct, topic or headers exchange; a message matches one [default: one for each queue]
    #[arg(long, value_name = "N", requires = "exchange_type")]
    #[arg(value_parser = count::<usize, 1, MAX_ENTITIES>, help_heading = "Routing")]
    pub bindings: Option<usize>,
    /// Different routing keys, or sets of headers [default: one for each binding]
    #[arg(long, visible_alias = "routing-key-cache-size", value_name = "N", requires = "exchange_type")]
    #[arg(value_parser = count::<usize, 1, MAX_ENTITIES>, help_heading = "Routing")]
    pub keys: Option<usize>,
    /// No routing key is used twice
    #[arg(short = 'K', long, requires = "exchange_type", help_heading = "Routing")]
    pub random_routing_key: bool,
    /// Every message also matches a different topic binding of every queue
    #[arg(long, help_heading = "Routing")]
    pub match_all: bool,
    /// Publish to an exchange without bindings, whose alternate is the one of --type
    #[arg(long, requires = "exchange_type", help_heading = "Routing")]
    pub alternate: bool,
    /// Make the exchange an x-delayed-message one, and delay each message for this long
    #[arg(long, value_name = "MS", requires = "exchange_type", help_heading = "Routing")]
    pub delay: Option<u32>,

    /// How long to measure [default: 10, or 3 in a comparison, or until --pmessages are delivered]
    #[arg(short = 'z', long, visible_alias = "duration", value_name = "SECONDS")]
    #[arg(value_parser = seconds, help_heading = "The run")]
    pub time: Option<f64>,
    /// How long to run before a timed measurement
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds, help_heading = "The run")]
    pub warmup: f64,
    /// Messages that each publisher sends, after the backlog
    #[arg(short = 'C', long, value_name = "N", value_parser = count::<u64, 0, { 1 << 42 }>, help_heading = "The run")]
    pub pmessages: Option<u64>,
    /// Publish this many messages before the consumers start, and keep as many waiting
    #[arg(long, value_name = "N", default_value = "0")]
    #[arg(value_parser = count::<u64, 0, { 1 << 42 }>, help_heading = "The run")]
    pub backlog: u64,
    /// An earlier run with the same settings and no consumers left the backlog in the named queues
    #[arg(long, requires_all = ["queue", "backlog"], help_heading = "The run")]
    pub prefilled: bool,
    /// Drop the broker's --data-dir from the page cache once the backlog is in
    #[arg(long, help_heading = "The run")]
    pub cold: bool,
    /// What one more connection does meanwhile
    #[arg(long, value_enum, help_heading = "The run")]
    pub chore: Option<Chore>,
    /// The flags of a second load, which runs and is checked but is not measured. Repeat it to add flags
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, help_heading = "The run")]
    pub beside: Vec<String>,
    /// Poll instead of sleeping, so that latency leaves out loadgen's own wake-up
    #[arg(long, help_heading = "The run")]
    pub spin: bool,
    /// Fail when the broker owes something and makes no progress for this long
    #[arg(long, visible_alias = "confirm-timeout", value_name = "SECONDS", default_value = "30")]
    #[arg(value_parser = positive, help_heading = "The run")]
    pub timeout: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Writes {
    Batch,
    /// One message or one ack
    Message,
    Frame,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Flag {
    Persistent,
    Mandatory,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Rpc {
    /// Through direct reply-to
    Direct,
    /// Through an exclusive queue for each publisher
    Queue,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Death {
    Expired,
    Rejected,
    /// Pushed out of a queue whose x-max-length is the backlog
    Overflow,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ExchangeType {
    Direct,
    Fanout,
    Topic,
    Headers,
    XConsistentHash,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Chore {
    /// Declare, bind and delete a queue, again and again
    Queues,
    /// Connect, open a channel and close, again and again
    Connections,
    /// Add and remove a binding, again and again
    Bindings,
    /// Purge the first queue, once
    Purge,
    /// Delete the first queue, once
    Delete,
    /// Let the first queue's whole backlog expire at one moment
    Expire,
}

impl Chore {
    pub fn repeats(self) -> bool {
        matches!(self, Self::Queues | Self::Connections | Self::Bindings)
    }
}

pub type Pair = (String, String);

fn pair(text: &str) -> Result<Pair, &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    if name.len() > 255 {
        return Err("a name has at most 255 bytes");
    }
    Ok((name.into(), value.into()))
}

/// Values that read as integers or booleans get those types.
pub fn table<'a>(pairs: impl IntoIterator<Item = &'a Pair>) -> TableBuf {
    let typed = |text: &'a str| text.parse().map(Value::I64).or(text.parse().map(Value::Bool)).unwrap_or(text.into());
    pairs.into_iter().map(|(name, value)| (name, typed(value))).collect()
}

impl Settings {
    pub fn from_flags(flags: impl Iterator<Item = String>) -> Result<Self, clap::Error> {
        Self::try_parse_from(["loadgen".into()].into_iter().chain(flags))
    }

    pub fn publisher_count(&self) -> usize {
        self.producers * self.producer_channel_count
    }

    pub fn consumer_count(&self) -> usize {
        self.consumers * self.consumer_channel_count
    }

    pub fn is_persistent(&self) -> bool {
        self.flag.contains(&Flag::Persistent)
    }

    pub fn is_durable(&self) -> bool {
        self.durable || self.is_persistent() || self.quorum_queue || self.stream_queue || self.synced
    }

    /// How many queues each message reaches.
    pub fn copies(&self) -> usize {
        if self.match_all || self.exchange_type == Some(ExchangeType::Fanout) { self.queues } else { 1 }
    }

    /// Each publisher's part of the backlog.
    pub fn backlog_share(&self) -> u64 {
        self.backlog.div_ceil(self.publisher_count().max(1) as u64)
    }

    /// How many messages a publisher may be ahead of the consumers, not counting the backlog.
    pub fn window(&self) -> u64 {
        let total = 20_000.min((4 << 20) / self.size.max(1));
        let share = (total / self.publisher_count().max(1)).max(2) as u64;
        self.in_flight.unwrap_or(share.max(self.confirm.unwrap_or(0) as u64)).max(self.ptxsize.unwrap_or(0))
    }

    /// The least time from publishing to the delivery that counts.
    pub fn least_delay_ms(&self) -> u64 {
        u64::from(self.delay.unwrap_or(0)) + u64::from(self.retry.unwrap_or(0))
    }

    /// Whether the load means the same when its bytes are only copied from one socket to another.
    pub fn fits_relay(&self) -> bool {
        let one_to_one = [self.publisher_count(), self.consumer_count(), self.queues] == [1; 3];
        let needs_a_broker = [
            self.is_durable() || self.tls || self.requeue || self.polling || self.deduplicate,
            self.exchange_type.is_some() || self.rpc.is_some() || self.dead_letter.is_some() || self.chore.is_some(),
            self.ptxsize.is_some() || self.ctxsize.is_some() || self.priorities.is_some(),
            self.backlog > 0 || self.hold > 0 || self.idle_connections > 0,
            !self.beside.is_empty() || !self.queue_args.is_empty(),
            // The consumer's acks are what reaches the publisher as confirms.
            self.confirm.is_some() == self.autoack,
        ];
        one_to_one && !needs_a_broker.contains(&true)
    }

    pub fn beside(&self) -> Result<Option<Self>> {
        if self.beside.is_empty() {
            return Ok(None);
        }
        let beside = Self::from_flags(self.beside.iter().flat_map(|flags| flags.split_whitespace()).map(String::from))?;
        ensure!(beside.beside.is_empty(), "--beside cannot be nested");
        Ok(Some(beside))
    }

    /// Refuses combinations that would stall, or fail their own checks, on a correct broker.
    pub fn validate(&self) -> Result<()> {
        use ExchangeType::{Fanout, Topic, XConsistentHash};
        let (publishers, consumers) = (self.publisher_count(), self.consumer_count());
        ensure!(publishers <= MAX_PUBLISHERS, "there can be at most {MAX_PUBLISHERS} publishers");
        ensure!(
            (publishers * self.copies()) as u64 <= MAX_ENTITIES,
            "publishers times the queues that each message reaches can be at most {MAX_ENTITIES}"
        );
        ensure!(
            consumers == 0 || consumers >= self.queues,
            "{} queues need as many consumers: raise --consumers or --consumer-channel-count",
            self.queues
        );
        ensure!(publishers > 0 || self.backlog == 0, "--backlog needs a publisher");
        ensure!(self.queue.as_ref().is_none_or(|name| (1..=200).contains(&name.len())), "--queue has 1 to 200 bytes");
        let unacked = self.multi_ack_every * self.ctxsize.unwrap_or(1) + self.hold as u64;
        for prefetch in [self.qos, self.global_qos] {
            ensure!(
                prefetch == 0 || u64::from(prefetch) >= unacked,
                "a prefetch of {prefetch} would stall consumers that wait for {unacked} deliveries before they ack"
            );
        }
        ensure!(!self.stream_queue || self.qos > 0, "--stream-queue needs --qos");
        ensure!(!self.stream_queue || consumers <= self.queues, "--stream-queue takes one consumer for each stream");
        ensure!(
            !self.random_routing_key || matches!(self.exchange_type, Some(Fanout | Topic | XConsistentHash)),
            "--random-routing-key needs --type fanout, topic or x-consistent-hash"
        );
        ensure!(!self.match_all || self.exchange_type == Some(Topic), "--match-all needs --type topic");
        ensure!(!self.match_all || self.queues <= 1 << 16, "--match-all takes at most 65,536 queues");
        ensure!(
            self.dead_letter != Some(Death::Overflow) || (self.backlog > 0 && publishers == 1 && self.queues == 1),
            "--dead-letter overflow needs a --backlog, one publisher and one queue"
        );
        ensure!(self.rpc.is_none() || consumers > 0, "--rpc needs a consumer");
        ensure!(
            self.chore.is_none_or(Chore::repeats) || (consumers == 0 && self.queue.is_none()),
            "this chore destroys messages, so it needs --consumers 0 and no --queue"
        );
        ensure!(
            self.chore != Some(Chore::Expire) || (self.queues == 1 && self.pmessages == Some(0)),
            "--chore expire needs one queue and --pmessages 0"
        );
        Ok(())
    }
}
