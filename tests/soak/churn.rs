//! Things that are made under names never used before, and are gone again a moment later.

use std::thread::sleep;
use std::time::Duration;

use leveret::protocol::TableBuf;
use leveret::protocol::method::*;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use serde_json::json;

use crate::amqp::{assert_refused, socket};
use crate::broker::Broker;
use crate::flows::{leave, write_message};

const EXCHANGE_KINDS: [&str; 6] = ["direct", "fanout", "topic", "headers", "x-consistent-hash", "x-delayed-message"];

/// A client with an exchange and a queue of its own, which go in one of the ways that they can.
pub fn visit(broker: &Broker, random: &mut SmallRng) {
    let (mut client, name) = (broker.client(), &*format!("visit-{}", random.random::<u64>()));
    let (queue, exchange, kind) = (name, name, *EXCHANGE_KINDS.choose(random).unwrap());
    let (ending, durable) = (random.random_range(0..4), random.random_ratio(1, 3));
    let mut arguments = TableBuf::new().with("x-delayed-type", "fanout").with(name, name);
    if ending == 0 {
        arguments.push("x-expires", 10_000);
    }
    let (arguments, exclusive, auto_delete) = (arguments.as_table(), ending == 1, ending == 2);
    let declare = ExchangeDeclare { exchange, kind, durable, auto_delete: true, arguments, ..Default::default() };
    client.call(&declare).unwrap();
    client.call(&QueueDeclare { queue, durable, exclusive, auto_delete, arguments, ..Default::default() }).unwrap();
    let pattern = format!("{name}.*.#");
    for (exchange, key) in [(exchange, "1"), ("amq.topic", &pattern), ("amq.headers", ""), ("amq.direct", name)] {
        client.call(&QueueBind { queue, exchange, key, arguments, ..Default::default() }).unwrap();
    }
    let mut bytes = Vec::new();
    for (exchange, key) in [(exchange, "1"), ("amq.topic", &*format!("{name}.a")), ("amq.fanout", name)].repeat(3) {
        write_message(&mut bytes, exchange, key, random);
    }
    client.write(&bytes).unwrap();
    client.call(&QueueUnbind { queue, exchange: "amq.direct", key: name, arguments, ..Default::default() }).unwrap();
    client.call(&BasicConsume { queue: "amq.rabbitmq.reply-to", no_ack: true, ..Default::default() }).unwrap();

    client.send(2, &ChannelOpen::default()).and_then(|()| client.next()).unwrap();
    client.send(2, &BasicGet { queue: "missing", ..Default::default() }).unwrap();
    assert_refused(client.next(), 404, "missing");
    client.send(2, &ChannelCloseOk {}).unwrap();
    match ending {
        3 => _ = client.call(&QueueDelete { queue, ..Default::default() }).unwrap(),
        _ => _ = client.consume(queue, name).unwrap(),
    }
    // It stops in the middle of a message.
    client.send(1, &BasicPublish::default()).unwrap();
    leave(client, random);
    drop(socket(broker, "amqp"));
    sleep(Duration::from_millis(50));
}

/// What a console, a scraper and a script would do.
pub fn operate(broker: &Broker, random: &mut SmallRng) {
    let (api, name) = (broker.api(), format!("operator-{}", random.random::<u64>()));
    for path in ["overview", "queues", "connections", "channels", "attention", "unroutable", "/metrics/per-object"] {
        assert_eq!(api.status(path), 200, "{path}");
    }
    api.get("queues/%2F/backlog/messages");
    api.publish("amq.default", "plain", &name);
    api.take("backlog", 3, "ack_requeue_true");
    api.put(&format!("policies/%2F/{name}"), json!({ "pattern": "^visit-1", "definition": { "max-length": 5 } }));
    api.put(&format!("vhosts/{name}"), json!({}));
    api.add_user(&name, "management");
    api.grant(&name, &name, [".*", &name, ".*"]);
    broker.login(&name, &name).put(&format!("queues/{name}/own"), json!({ "durable": true }));
    ["policies/%2F", "users", "vhosts"].into_iter().for_each(|things| api.delete(&format!("{things}/{name}")));
    sleep(Duration::from_millis(500));
}
