//! Which shard a connection is on, and what an idle shard does.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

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

#[test]
fn a_shard_that_its_timer_has_woken_goes_back_to_sleep() {
    let broker = Broker::with(&["--shards", "1"]);
    let api = broker.api();
    api.put("queues/%2F/brief", json!({ "arguments": { "x-message-ttl": 100 } }));
    api.publish("amq.default", "brief", "expires");
    let wake_ups = || {
        let threads = fs::read_dir(format!("/proc/{}/task", broker.process.id())).unwrap().flatten();
        let statuses = threads.filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok());
        let counts = statuses.filter(|status| status.starts_with("Name:\tshard-0\n")).map(|status| {
            let (_, rest) = status.split_once("\nvoluntary_ctxt_switches:").unwrap();
            rest.split_whitespace().next().unwrap().parse::<u64>().unwrap()
        });
        counts.max().unwrap()
    };
    let in_half_a_second = || {
        let before = wake_ups();
        std::thread::sleep(Duration::from_millis(500));
        wake_ups() - before
    };
    // The message expires during the first.
    in_half_a_second();
    eventually(|| (in_half_a_second() < 10).then_some(()));
}
