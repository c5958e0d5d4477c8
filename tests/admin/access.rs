//! Vhosts, permissions and limits, as open connections feel them.

use leveret::protocol::method::{QueueBind, QueueDeclare};
use rustix::process::Signal;
use serde_json::json;

use crate::amqp::assert_refused;
use crate::broker::{Broker, column, eventually};

/// The user `app` may do anything in the vhost `shop`, which has the queue `q`.
fn shop() -> Broker {
    let broker = Broker::with(&["--shards", "3"]);
    let api = broker.api();
    api.put("vhosts/shop", json!({}));
    api.put("queues/shop/q", json!({ "durable": true }));
    api.add_user("app", "management");
    api.grant("shop", "app", [".*"; 3]);
    broker
}

#[test]
fn vhosts_share_nothing() {
    let broker = shop();
    broker.api().put("queues/%2F/q", json!({}));
    let mut client = broker.connect("app", "app", "shop").unwrap();
    client.publish("", "q", b"").unwrap();
    client.call(&QueueDeclare { queue: "q", passive: true, ..Default::default() }).unwrap();
    assert_eq!(column(&broker.api().get("queues"), "messages"), json!([0, 1]));
}

#[test]
fn losing_access_closes_open_connections() {
    for (path, cause) in
        [("permissions/shop/app", "lost access"), ("users/app", "is deleted"), ("vhosts/shop", "is deleted")]
    {
        let broker = shop();
        let (clients, mut bystander) =
            ([(); 3].map(|()| broker.connect("app", "app", "shop").unwrap()), broker.client());
        broker.api().delete(path);
        clients.into_iter().for_each(|mut client| assert_refused(client.next(), 320, cause));
        bystander.publish("", "", b"").unwrap();
        broker.await_log(cause);
    }
}

#[test]
fn narrower_permissions_reach_open_channels() {
    let broker = shop();
    broker.api().grant("shop", "app", ["", "^amq", "^q$"]);
    let [mut publisher, mut consumer] = [(); 2].map(|()| broker.connect("app", "app", "shop").unwrap());
    publisher.publish("amq.direct", "", b"").unwrap();
    consumer.consume("q", "").unwrap();
    broker.api().grant("shop", "app", ["", "^other$", "^other$"]);
    assert_refused(publisher.publish("amq.direct", "", b""), 403, "write access");
    assert_refused(consumer.next(), 403, "read access");
}

#[test]
fn topic_permissions_limit_the_keys_of_publishes_and_bindings() {
    let broker = shop();
    let rule = json!({ "exchange": "amq.topic", "write": "^{username}\\.", "read": "^{vhost}\\." });
    broker.api().put("topic-permissions/shop/app", rule);
    let (connect, api) = (|| broker.connect("app", "app", "shop").unwrap(), broker.login("app", "app"));
    let bind = |key| connect().call(&QueueBind { queue: "q", exchange: "amq.topic", key, ..Default::default() });
    let mut client = connect();
    client.publish("amq.topic", "app.paid", b"").unwrap();
    client.publish("amq.direct", "other.paid", b"").unwrap();
    assert_refused(client.publish("amq.topic", "other.paid", b""), 403, "topic 'other.paid'");
    bind("shop.#").unwrap();
    assert_refused(bind("#"), 403, "topic '#'");
    api.ask("POST", "exchanges/shop/amq.topic/publish", json!({ "routing_key": "x", "payload": "" }))
        .is(400, "topic 'x'");
    api.ask("POST", "bindings/shop/e/amq.topic/q/q", json!({ "routing_key": "#" })).is(401, "topic '#'");

    broker.api().delete("topic-permissions/shop/app/amq.topic");
    bind("#").unwrap();
}

#[test]
fn limits_hold_until_they_are_lifted_and_across_a_restart() {
    let broker = shop();
    broker.api().put("vhost-limits/shop/max-connections", json!({ "value": 1 }));
    broker.api().put("vhost-limits/shop/max-queues", json!({ "value": 1 }));
    broker.api().put("vhosts/shop", json!({ "description": "changed" }));
    let broker = broker.restart(Signal::KILL, &[]);
    let api = broker.api();
    assert_eq!(
        api.get("vhost-limits"),
        json!([{ "vhost": "shop", "value": { "max-connections": 1, "max-queues": 1 } }])
    );

    let first = broker.connect("app", "app", "shop").unwrap();
    assert_refused(broker.connect("app", "app", "shop"), 530, "connection limit (1)");
    drop(first);
    eventually(|| broker.connect("app", "app", "shop").ok());
    api.send("PUT", "queues/shop/second", "").is(400, "queue limit (1)");
    api.put("vhost-limits/shop/max-queues", json!({ "value": -1 }));
    api.put("queues/shop/second", json!({}));
}

#[test]
fn a_deleted_vhost_comes_back_empty() {
    let broker = shop();
    broker.api().post("exchanges/shop/amq.default/publish", json!({ "routing_key": "q", "payload": "" }));
    broker.api().put("policies/shop/all", json!({ "pattern": "", "definition": { "max-length": 5 } }));
    broker.api().delete("vhosts/shop");
    let broker = broker.restart(Signal::KILL, &[]);
    broker.api().send("PUT", "vhosts/shop", "").is(201, "");
    assert_eq!([broker.api().get("queues"), broker.api().get("policies")], [json!([]), json!([])]);
    assert_refused(broker.connect("app", "app", "shop"), 530, "refused for user 'app'");
}

#[test]
fn policies_change_live_queues_and_exchanges() {
    let broker = Broker::with(&["--shards", "2"]);
    let api = broker.api();
    ["jobs", "dead"].iter().for_each(|name| api.put(&format!("queues/%2F/{name}"), json!({ "durable": true })));
    api.post("bindings/%2F/e/amq.fanout/q/dead", json!({}));
    assert!((0..5).all(|_| api.publish("amq.default", "jobs", "")));

    let definition = json!({ "max-length": 4, "dead-letter-exchange": "amq.fanout" });
    api.put("policies/%2F/low", json!({ "pattern": "jobs", "definition": { "max-length": 0, "overflow": "reject-publish" }, "apply-to": "streams" }));
    api.put("policies/%2F/short", json!({ "pattern": "^jobs$", "definition": definition, "priority": 1 }));
    eventually(|| (api.depth("jobs") == 4 && api.depth("dead") == 1).then_some(()));
    api.put("operator-policies/%2F/cap", json!({ "pattern": "^jobs$", "definition": { "max-length": 2 } }));
    eventually(|| (api.depth("jobs") == 2 && api.depth("dead") == 3).then_some(()));

    let broker = broker.restart(Signal::TERM, &["--shards", "3"]);
    let api = broker.api();
    let effective = json!({ "max-length": 2, "dead-letter-exchange": "amq.fanout" });
    let expected = json!({ "policy": "short", "operator_policy": "cap", "effective_policy_definition": effective });
    assert_eq!(api.get("queues/%2F/jobs?columns=policy,operator_policy,effective_policy_definition"), expected);
    api.delete("operator-policies/%2F/cap");
    api.put("policies/%2F/short", json!({ "pattern": "^jobs$", "definition": { "message-ttl": 0 } }));
    eventually(|| (api.depth("jobs") == 0).then_some(()));
    api.put("policies/%2F/short", json!({ "pattern": "^jobs$", "definition": { "expires": 1 } }));
    eventually(|| (api.status("queues/%2F/jobs") == 404).then_some(()));

    assert!(!api.publish("amq.direct", "lost", ""));
    api.put(
        "policies/%2F/fallback",
        json!({ "pattern": "direct", "definition": { "alternate-exchange": "amq.fanout" } }),
    );
    assert!(api.publish("amq.direct", "lost", ""));
    api.delete("policies/%2F/fallback");
    assert!(!api.publish("amq.direct", "lost", ""));
    api.ask("PUT", "policies/%2F/bad", json!({ "pattern": "", "definition": { "max-lenght": 1 } }))
        .is(400, "max-lenght");
}

#[test]
fn a_delivery_limit_of_minus_one_means_none() {
    let broker = Broker::start();
    let api = broker.api();
    api.put("queues/%2F/q", json!({ "durable": true, "arguments": { "x-queue-type": "quorum" } }));
    for (limit, shown, left) in [(-1, json!("unlimited"), 1), (2, json!(2), 0)] {
        api.put("policies/%2F/limit", json!({ "pattern": "q", "definition": { "delivery-limit": limit } }));
        api.delete("queues/%2F/q/contents");
        api.publish("amq.default", "q", "");
        (0..25).for_each(|_| drop(api.take("q", 1, "reject_requeue_true")));
        assert_eq!((&api.get("queues/%2F/q")["delivery_limit"], api.depth("q")), (&shown, left));
    }
}
