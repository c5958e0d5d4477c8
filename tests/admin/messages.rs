//! Publishing, getting, browsing and replaying through the API.

use leveret::protocol::method::{QueueDeclare, TxCommit, TxSelect};
use leveret::protocol::{Properties, Property};
use rustix::process::Signal;
use serde_json::{Value as Json, json};

use crate::broker::{Api, Broker, assert_has, column, eventually};

fn payloads(messages: &Json) -> Json {
    column(messages, "payload")
}

#[test]
fn a_message_comes_back_as_it_was_published() {
    let broker = Broker::start();
    let api = broker.api();
    api.put("queues/%2F/q", json!({ "durable": true }));
    let properties = json!({
        "content_type": "a/b", "content_encoding": "gzip", "delivery_mode": 2, "priority": 255, "correlation_id": "c",
        "reply_to": "r", "expiration": "600000", "message_id": "é", "timestamp": 1u64 << 40, "type": "t",
        "user_id": "guest", "app_id": "a", "cluster_id": "k",
        "headers": { "n": -7, "f": 1.5, "list": [true, null, "x"], "table": { "a": {} } },
    });
    let message =
        json!({ "routing_key": "q", "properties": properties, "payload": "/wA=", "payload_encoding": "base64" });
    api.post("exchanges/%2F/amq.default/publish", message);
    // The answer to a publish is a confirm.
    let broker = broker.restart(Signal::KILL, &[]);
    let got = broker.api().take("q", 5, "ack_requeue_false");
    assert_has(
        &got,
        json!([{ "payload": "/wA=", "payload_encoding": "base64", "payload_bytes": 2, "routing_key": "q" }]),
    );
    assert_eq!(got[0]["properties"], properties);
}

#[test]
fn a_bad_publish_names_its_cause_and_stores_nothing() {
    let broker = Broker::start();
    let api = broker.api();
    api.put("queues/%2F/q", json!({ "arguments": { "x-max-length": 0, "x-overflow": "reject-publish" } }));
    for (field, value, cause) in [
        ("properties", json!({ "priority": 256 }), "properties.priority"),
        ("properties", json!({ "type": "t".repeat(256) }), "properties.type"),
        ("properties", json!({ "headers": { "big": "h".repeat(200_000) } }), "properties are larger"),
        ("properties", json!({ "user_id": "another" }), "user_id"),
        ("properties", json!({ "expiration": "soon" }), "expiration"),
        ("routing_key", json!("k".repeat(256)), "routing_key"),
        ("payload_encoding", json!("base64"), "Base64"),
        ("payload", json!("fine"), "queue limits"),
    ] {
        let message = json!({ "routing_key": "q", "payload": "!", field: value });
        api.ask("POST", "exchanges/%2F/amq.default/publish", message).is(400, cause);
    }
}

/// What dies in `work` or `other` goes to `dead`.
fn with_dead_letters(api: &Api) {
    let arguments = json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" });
    api.put("queues/%2F/dead", json!({ "durable": true }));
    api.put("queues/%2F/work", json!({ "durable": true, "arguments": arguments }));
    api.put("queues/%2F/other", json!({ "durable": true, "arguments": arguments }));
}

fn await_depth(api: &Api, queue: &str, depth: u64) {
    eventually(|| (api.depth(queue) == depth).then_some(()));
}

#[test]
fn each_ackmode_leaves_messages_where_it_says() {
    let broker = Broker::with(&["--shards", "2"]);
    let api = broker.api();
    with_dead_letters(&api);
    assert!(["a", "b", "c"].iter().all(|body| api.publish("amq.default", "work", body)));
    assert_has(&api.take("work", 2, "ack_requeue_true"), json!([{ "redelivered": false, "message_count": 2 }, {}]));
    assert_has(&api.take("work", 1, "reject_requeue_true"), json!([{ "payload": "a", "redelivered": true }]));
    assert_eq!(payloads(&api.take("work", 1, "reject_requeue_false")), json!(["a"]));
    assert_eq!(payloads(&api.take("work", 9, "ack_requeue_false")), json!(["b", "c"]));
    await_depth(&api, "dead", 1);
    assert_eq!(api.depth("work"), 0);
}

#[test]
fn browsing_reaches_into_a_backlog_and_changes_nothing() {
    let broker = Broker::start();
    let (api, mut client) = (broker.api(), broker.client());
    api.put("queues/%2F/q", json!({ "durable": true }));
    client.publish_many("", "q", Properties::EMPTY, b"filler", 50_000).unwrap();
    client.publish("", "q", "née".as_bytes()).unwrap();
    client.call(&QueueDeclare { queue: "q", passive: true, ..Default::default() }).unwrap();

    let end = api.get("queues/%2F/q/messages?offset=49999&limit=5");
    assert_has(&end, json!([{ "payload": "filler", "message_count": 1 }, { "payload": "née", "message_count": 0 }]));
    let cut = api.get("queues/%2F/q/messages?offset=50000&truncate=2");
    assert_has(&cut, json!([{ "payload": "n", "payload_bytes": 4, "payload_encoding": "string" }]));
    assert_eq!(api.get("queues/%2F/q/messages?offset=18446744073709551615"), json!([]));
    api.send("GET", "queues/%2F/q/messages?offset=-1", "").is(400, "offset");
    assert_eq!(api.get("queues/%2F/q/messages?limit=1"), api.take("q", 1, "ack_requeue_false"));
    assert_eq!(api.depth("q"), 50_000);
}

#[test]
fn dead_letters_go_back_to_where_they_died_and_the_rest_stay() {
    let broker = Broker::with(&["--shards", "3"]);
    let api = broker.api();
    with_dead_letters(&api);
    let replay = |selection| api.post("queues/%2F/dead/replay", selection);
    api.publish("amq.default", "dead", "never died");
    for (queue, bodies) in [("work", &["a", "b", "c"][..]), ("other", &["orphan"])] {
        let before = api.depth("dead");
        assert!(bodies.iter().all(|body| api.publish("amq.default", queue, body)));
        api.take(queue, 9, "reject_requeue_false");
        await_depth(&api, "dead", before + bodies.len() as u64);
    }
    api.delete("queues/%2F/other");

    assert_has(&replay(json!({ "reason": "expired" })), json!({ "replayed": 0, "examined": 5 }));
    api.ask("POST", "queues/%2F/dead/replay", json!({ "cuont": 1 })).is(400, "cuont");
    api.add_user("reader", "management");
    api.grant("%2F", "reader", ["", "", ".*"]);
    assert_has(&broker.login("reader", "reader").post("queues/%2F/dead/replay", json!({})), json!({ "forbidden": 4 }));
    assert_has(&replay(json!({ "count": 1, "reason": "rejected" })), json!({ "replayed": 1 }));
    assert_has(&replay(json!({})), json!({ "replayed": 2, "gone": 1 }));
    assert_eq!(payloads(&api.get("queues/%2F/work/messages")), json!(["a", "b", "c"]));
    assert_eq!(payloads(&api.get("queues/%2F/dead/messages")), json!(["never died", "orphan"]));
}

#[test]
fn a_crash_during_a_replay_loses_nothing() {
    const BATCHES: u64 = 200;
    const EACH: u64 = 500;
    let broker = Broker::with(&["--shards", "2"]);
    let (api, mut client, mut persistent) = (broker.api(), broker.client(), Vec::new());
    with_dead_letters(&api);
    Properties::EMPTY.rewrite(&[(Property::DeliveryMode, Some(&[2]))], &mut persistent);
    client.call(&TxSelect {}).unwrap();
    for batch in 0..BATCHES {
        client
            .publish_many("", "work", Properties::trusted(&persistent), batch.to_string().as_bytes(), EACH as usize)
            .unwrap();
    }
    client.call(&TxCommit {}).unwrap();
    api.put("policies/%2F/kill", json!({ "pattern": "^work$", "definition": { "max-length": 0 } }));
    await_depth(&api, "dead", BATCHES * EACH);
    api.delete("policies/%2F/kill");

    let broker = broker.restart(Signal::TERM, &["--shards", "2"]);
    let (api, caller) = (broker.api(), broker.api());
    let run = std::thread::spawn(move || caller.try_send("POST", "queues/%2F/dead/replay", b"{}").is_ok());
    eventually(|| api.get("attention")["replays"][0]["replayed"].as_u64().filter(|&replayed| replayed > 0));
    let broker = broker.restart(Signal::KILL, &[]);
    assert!(!run.join().unwrap(), "the replay ended before the crash");

    broker.api().post("queues/%2F/dead/replay", json!({}));
    assert_eq!(broker.api().depth("dead"), 0);
    let (mut client, mut counts) = (broker.client(), [0; BATCHES as usize]);
    let depth = broker.api().depth("work");
    client.consume("work", "").unwrap();
    (0..depth).for_each(|_| counts[String::from_utf8(client.receive()).unwrap().parse::<usize>().unwrap()] += 1);
    assert!(counts.iter().all(|&count| count >= EACH), "{counts:?}");
}
