//! Whole shards with clients but no sockets: bytes go in, and the bytes that come out are only counted.

use leveret::mail::{Peer, mesh};
use leveret::protocol::method::*;
use leveret::protocol::{Encode, LongStr, PROTOCOL_HEADER, Properties, frame};
use leveret::shard::{Inheritance, Shard};
use leveret::topology::{Password, first_edits};

const FRAME_MAX: u32 = 131_072;
const CHANNEL: u16 = 1;

pub struct Rig(pub Vec<Shard>);

/// A connection with one channel.
#[derive(Clone, Copy)]
pub struct Client {
    pub shard: usize,
    pub slot: usize,
}

/// One publisher and its consumers, and what they send in one round.
pub struct Flow {
    publisher: Client,
    consumers: Vec<Client>,
    publishes: Vec<u8>,
    messages: u64,
    /// The last tag that the consumers have acknowledged, if they do.
    acked: Option<u64>,
    acks: Vec<u8>,
}

#[derive(Debug)]
pub struct Load {
    pub body_bytes: usize,
    /// How many messages are published in a round.
    pub messages: u64,
    pub queues: usize,
    /// Through a topic exchange, with another key for each message of a round.
    pub by_topic: bool,
    /// With confirms, and an ack for each delivery.
    pub acked: bool,
}

fn framed(channel: u16, method: &impl Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::write_method(&mut bytes, channel, method);
    bytes
}

/// Takes turns until nothing is left to do, and returns how many bytes were sent.
fn settle(shards: &mut [Shard]) -> usize {
    let mut sent = 0;
    while shards.iter().any(Shard::is_busy) {
        for shard in shards.iter_mut() {
            shard.turn();
            shard.effects().for_each(drop);
            // Connections stay where they are put, so that mail crosses shards.
            shard.next_migrant(|_| None::<()>);
            while let Some(slot) = shard.next_touched() {
                shard.transmit(slot, |output| {
                    sent += output.len();
                    output.advance(output.len());
                });
            }
        }
    }
    sent
}

impl Rig {
    pub fn new(shards: u16) -> Self {
        let topology = first_edits(("guest", Password::public("guest")));
        let shard = |link| {
            Shard::new(
                link,
                Inheritance { run: 0, topology: &topology, queues: Vec::new(), clean: true },
                usize::MAX,
                0,
            )
        };
        Self(mesh(shards, 0, 4).into_iter().map(shard).collect())
    }

    fn call(&mut self, client: Client, channel: u16, method: &impl Encode) {
        self.0[client.shard].receive(client.slot, &framed(channel, method));
        settle(&mut self.0);
    }

    fn connect(&mut self, shard: usize) -> Client {
        let address = ([127, 0, 0, 1], 5672).into();
        let client = Client {
            shard,
            slot: self.0[shard].connect(Peer { remote: address, local: address, tls: None, certified: None }),
        };
        self.0[shard].receive(client.slot, PROTOCOL_HEADER);
        self.call(
            client,
            0,
            &ConnectionStartOk { mechanism: "PLAIN", response: LongStr(b"\0guest\0guest"), ..Default::default() },
        );
        self.call(client, 0, &ConnectionTuneOk { frame_max: FRAME_MAX, ..Default::default() });
        self.call(client, 0, &ConnectionOpen { vhost: "/", ..Default::default() });
        self.call(client, CHANNEL, &ChannelOpen::default());
        client
    }

    /// Queues are dealt out in the order of their declaration, starting with shard 1.
    pub fn flow(&mut self, name: &str, clients_on: usize, load: &Load) -> Flow {
        let publisher = self.connect(clients_on);
        let bound = if load.by_topic { "amq.topic" } else { "amq.fanout" };
        let exchange = if load.by_topic || load.queues > 1 { bound } else { "" }.as_bytes();
        let mut consumer = |index| {
            let (client, queue) = (self.connect(clients_on), &format!("{name}-{index}"));
            self.call(client, CHANNEL, &QueueDeclare { queue, ..Default::default() });
            self.call(client, CHANNEL, &QueueBind { queue, exchange: bound, key: "#.order.*", ..Default::default() });
            self.call(client, CHANNEL, &BasicConsume { queue, no_ack: !load.acked, ..Default::default() });
            client
        };
        let consumers = (0..load.queues).map(&mut consumer).collect();
        if load.acked {
            self.call(publisher, CHANNEL, &ConfirmSelect::default());
        }
        let mut publishes = Vec::new();
        for number in 0..load.messages {
            let key = &if load.by_topic { format!("shop.order.{number}") } else { format!("{name}-0") }.into_bytes();
            frame::write_method(&mut publishes, CHANNEL, &BasicPublish { exchange, key, ..Default::default() });
            frame::write_content(&mut publishes, CHANNEL, Properties::EMPTY, &vec![7; load.body_bytes], FRAME_MAX);
        }
        Flow {
            publisher,
            consumers,
            publishes,
            messages: load.messages,
            acked: load.acked.then_some(0),
            acks: Vec::new(),
        }
    }
}

impl Flow {
    /// `shards` starts with the clients' own.
    pub fn round(&mut self, shards: &mut [Shard]) {
        shards[0].receive(self.publisher.slot, &self.publishes);
        assert!(settle(shards) > self.publishes.len() * self.consumers.len(), "every message is delivered");
        let Some(acked) = &mut self.acked else { return };
        self.acks.clear();
        for tag in *acked + 1..=*acked + self.messages {
            frame::write_method(&mut self.acks, CHANNEL, &BasicAck { tag, multiple: false });
        }
        *acked += self.messages;
        self.consumers.iter().for_each(|consumer| shards[0].receive(consumer.slot, &self.acks));
        settle(shards);
    }
}
