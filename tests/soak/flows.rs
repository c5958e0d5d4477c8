//! Queues that stay, one for each feature, and the clients that come and go to feed and drain them.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use leveret::protocol::method::*;
use leveret::protocol::{FrameKind, Method, Properties, Property, TableBuf, frame};
use rand::RngExt;
use rand::rngs::SmallRng;
use serde_json::json;

use crate::amqp::Client;
use crate::broker::Broker;

const CONSUMED: [&str; 10] =
    ["plain", "transient", "quorum", "ranked", "retried", "unique", "stream", "delayed", "dead", COUNTED];
/// A queue and its exchange. Each message there has a key of its own, and must be delivered.
const COUNTED: &str = "counted";
/// Messages leave these as dead letters, or are pushed out.
const UNCONSUMED: [&str; 2] = ["expiring", "backlog"];
/// A batch this often makes up to 2,600 messages a second.
const PACE: Duration = Duration::from_millis(15);
const BATCH: usize = 40;

#[derive(Debug, Default)]
pub struct Tally {
    published: AtomicUsize,
    /// The keys of counted messages that have not been delivered.
    owed: Mutex<BTreeSet<Vec<u8>>>,
    delivered: [AtomicUsize; CONSUMED.len()],
}

impl Tally {
    pub fn has_seen_every_flow(&self) -> bool {
        self.delivered.iter().all(|count| count.load(Relaxed) > 0)
    }

    /// To be called once the others have left. It waits in vain for a message that was lost.
    pub fn collect_what_is_owed(&self, broker: &Broker) {
        let (mut client, mut owed) = (broker.client(), self.owed.lock().unwrap());
        client.call(&BasicConsume { queue: COUNTED, no_ack: true, ..Default::default() }).unwrap();
        while !owed.is_empty() {
            if let (FrameKind::Method, payload) = client.frame().unwrap() {
                owed.remove(BasicDeliver::parse(&payload).unwrap().key);
            }
        }
    }
}

pub fn declare(broker: &Broker) {
    let api = broker.api();
    for queue in CONSUMED.into_iter().chain(UNCONSUMED) {
        let mut arguments = match queue {
            "quorum" => json!({ "x-queue-type": "quorum", "x-single-active-consumer": true }),
            "ranked" => json!({ "x-max-priority": 9 }),
            "retried" => json!({ "x-delayed-retry-min": 50, "x-delivery-limit": 2 }),
            "unique" => json!({ "x-message-deduplication": true, "x-cache-size": 2000, "x-cache-ttl": 30_000 }),
            "stream" => json!({ "x-queue-type": "stream", "x-max-length-bytes": 8 << 20, "x-max-age": "90s" }),
            "expiring" => json!({ "x-message-ttl": 500 }),
            "backlog" => json!({ "x-max-length": 10_000 }),
            _ => json!({}),
        };
        if matches!(queue, "quorum" | "ranked" | "retried" | "expiring") {
            (arguments["x-dead-letter-exchange"], arguments["x-dead-letter-routing-key"]) = (json!(""), json!("dead"));
        }
        api.put(&format!("queues/%2F/{queue}"), json!({ "durable": queue != "transient", "arguments": arguments }));
    }
    let arguments = json!({ "x-delayed-type": "fanout" });
    api.put("exchanges/%2F/later", json!({ "type": "x-delayed-message", "durable": true, "arguments": arguments }));
    api.post("bindings/%2F/e/later/q/delayed", json!({}));
    api.put("exchanges/%2F/counted", json!({ "type": "fanout", "durable": true }));
    api.post("bindings/%2F/e/counted/q/counted", json!({}));
}

/// One connection's life, with confirms or with transactions.
pub fn publish(broker: &Broker, tally: &Tally, random: &mut SmallRng) {
    let (mut client, is_transactional) = (broker.client(), random.random_ratio(1, 4));
    if is_transactional { client.call(&TxSelect {}) } else { client.call(&ConfirmSelect::default()) }.unwrap();
    let queues =
        Vec::from_iter(CONSUMED.into_iter().chain(UNCONSUMED).filter(|&queue| !["dead", COUNTED].contains(&queue)));
    for batch in 1..random.random_range(2..100) {
        let (mut bytes, key) = (Vec::new(), tally.published.load(Relaxed).to_string());
        tally.owed.lock().unwrap().insert(key.clone().into());
        write_message(&mut bytes, COUNTED, &key, random);
        for _ in 1..BATCH {
            let queue = queues[random.random_range(0..queues.len())];
            write_message(&mut bytes, if queue == "delayed" { "later" } else { "" }, queue, random);
        }
        client.write(&bytes).unwrap();
        match (is_transactional, random.random_ratio(1, 10)) {
            (true, true) => {
                assert_eq!(client.call(&TxRollback {}), Ok("tx.rollback-ok"));
                assert!(tally.owed.lock().unwrap().remove(key.as_bytes()), "it was delivered without a commit");
            }
            (true, false) => assert_eq!(client.call(&TxCommit {}), Ok("tx.commit-ok")),
            (false, _) => await_confirm(&mut client, (batch * BATCH) as u64),
        }
        tally.published.fetch_add(BATCH, Relaxed);
        sleep(PACE);
    }
    leave(client, random);
}

pub fn write_message(bytes: &mut Vec<u8>, exchange: &str, key: &str, random: &mut SmallRng) {
    let (id, expiration) = (random.random::<u16>().to_string(), random.random_range(0..2000).to_string());
    let headers = TableBuf::new().with("x-deduplication-header", &*id).with("x-delay", random.random_range(0..1500i64));
    let mut properties = Vec::new();
    let values = [
        (Property::Headers, Some(headers.as_table().as_bytes())),
        (Property::DeliveryMode, Some(&[random.random_range(1..=2)])),
        (Property::Priority, Some(&[random.random_range(0..10)])),
        (Property::Expiration, (exchange != COUNTED && random.random_ratio(1, 10)).then_some(expiration.as_bytes())),
    ];
    Properties::EMPTY.rewrite(&values, &mut properties);
    let largest = if random.random_ratio(1, 1000) { 400_000 } else { 1500 };
    let size = random.random_range(0..largest);
    let (exchange, key) = (exchange.as_bytes(), key.as_bytes());
    frame::write_method(bytes, 1, &BasicPublish { exchange, key, ..Default::default() });
    frame::write_content(bytes, 1, Properties::trusted(&properties), &vec![0; size], 131_072);
}

fn await_confirm(client: &mut Client, last: u64) {
    loop {
        match Method::parse(&client.frame().unwrap().1).unwrap() {
            Method::BasicAck(ack) if ack.tag == last => return,
            Method::BasicAck(_) => {}
            other => panic!("a publisher heard {other:?}"),
        }
    }
}

/// One connection's life. It leaves with deliveries on their way.
pub fn consume(broker: &Broker, tally: &Tally, random: &mut SmallRng) {
    let mut client = broker.client();
    client.call(&BasicQos { count: random.random_range(20..200), ..Default::default() }).unwrap();
    for queue in CONSUMED {
        let start = TableBuf::new().with("x-stream-offset", if random.random_ratio(1, 50) { "first" } else { "last" });
        let arguments = start.as_table();
        let consume = BasicConsume { queue, consumer: queue, nowait: true, arguments, ..Default::default() };
        client.send(1, &consume).unwrap();
    }
    let end = Instant::now() + Duration::from_millis(random.random_range(0..3000));
    while Instant::now() < end {
        let (FrameKind::Method, payload) = client.frame().unwrap() else { continue };
        let method = Method::parse(&payload).unwrap();
        let Method::BasicDeliver(BasicDeliver { consumer, tag, key, .. }) = method else { panic!("{method:?}") };
        tally.delivered[CONSUMED.iter().position(|it| it.as_bytes() == consumer).unwrap()].fetch_add(1, Relaxed);
        tally.owed.lock().unwrap().remove(key);
        let sent = match random.random_ratio(1, if consumer == b"retried" { 2 } else { 20 }) {
            true => client.send(1, &BasicReject { tag, requeue: random.random_ratio(3, 4) }),
            false => client.send(1, &BasicAck { tag, multiple: false }),
        };
        sent.unwrap();
    }
    leave(client, random);
}

/// Closes the connection, or just the socket.
pub fn leave(mut client: Client, random: &mut SmallRng) {
    if random.random() {
        client.send(0, &ConnectionClose::default()).unwrap();
        let is_answer = |(kind, payload): (_, Vec<u8>)| {
            kind == FrameKind::Method && MethodId::of(&payload) == Ok(ConnectionCloseOk::ID)
        };
        while !is_answer(client.frame().unwrap()) {}
    }
}
