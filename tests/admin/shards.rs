//! Which shard a connection is on.

use std::collections::BTreeSet;

use leveret::protocol::method::QueueDeclare;
use serde_json::json;

use crate::broker::{Broker, column, eventually};

#[test]
fn two_connections_move_to_their_queue_and_the_rest_stay_spread() {
    let broker = Broker::with(&["--shards", "4"]);
    let (api, mut clients) = (broker.api(), Vec::from_iter((0..12).map(|_| broker.client())));
    clients[0].call(&QueueDeclare { queue: "jobs", ..Default::default() }).unwrap();
    let home = api.get("queues/%2F/jobs")["shard"].as_u64().unwrap() as usize;
    let counts = || column(&api.get("nodes")[0]["shards"], "connections");
    assert_eq!(counts(), json!([3, 3, 3, 3]));

    for (number, client) in (0..).zip(&mut clients) {
        client.publish("", "jobs", &[number]).unwrap();
    }
    assert_eq!(counts()[home], 5);
    assert_eq!(api.get("connections").as_array().unwrap().iter().filter(|it| it["shard"] == home).count(), 5);

    let mut consumer = clients.pop().unwrap();
    consumer.consume("jobs", "worker").unwrap();
    assert_eq!(BTreeSet::from_iter((0..12).map(|_| consumer.receive())).len(), 12);
    drop((clients, consumer));
    eventually(|| (counts() == json!([0, 0, 0, 0])).then_some(()));
}
