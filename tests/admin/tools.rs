//! The requests that well-known tools make, and the fields that they read.

use leveret::protocol::method::{BasicQos, QueueDeclare};
use serde_json::json;

use crate::broker::{Broker, assert_has};

#[test]
fn keda_reads_one_queue_or_all_that_match_a_pattern() {
    let broker = Broker::with(&["--shards", "2"]);
    let (api, mut client) = (broker.api(), broker.client());
    for queue in ["jobs-eu", "jobs-us", "mail"] {
        client.call(&QueueDeclare { queue, ..Default::default() }).unwrap();
        assert!((0..3).all(|_| api.publish("amq.default", queue, "")));
    }
    client.call(&BasicQos { count: 1, ..Default::default() }).unwrap();
    client.consume("jobs-eu", "").unwrap();
    client.receive();

    let queue = api.get("queues/%2F/jobs-eu");
    assert_has(&queue, json!({ "name": "jobs-eu", "messages": 3, "messages_ready": 2, "messages_unacknowledged": 1 }));
    assert!(["publish_details", "deliver_get_details"].iter().all(|it| queue["message_stats"][it]["rate"].is_f64()));
    let page = api.get("queues/%2F?page=1&use_regex=true&pagination=false&name=%5Ejobs-.%2A%24&page_size=100");
    assert_has(&page, json!({ "page_count": 1, "items": [{ "messages_ready": 2 }, { "messages_ready": 3 }] }));
}

#[test]
fn nservicebus_passes_its_start_up_checks() {
    let broker = Broker::start();
    broker.api().add_user("endpoint", "policymaker");
    broker.api().grant("%2F", "endpoint", [".*"; 3]);
    // .NET sends its credentials only when challenged.
    let challenge = broker.anonymous().send("GET", "overview", "");
    assert!(challenge.status == 401 && challenge.headers["www-authenticate"].to_str().unwrap().starts_with("Basic "));

    let api = broker.login("endpoint", "endpoint");
    let overview = api.get("overview");
    assert!(overview["rabbitmq_version"].as_str().unwrap().starts_with("4.") && overview["disable_stats"] == false);
    let flags = api.get("feature-flags");
    assert!(flags.as_array().unwrap().iter().any(|flag| flag["name"] == "stream_queue" && flag["state"] == "enabled"));

    api.put("queues/%2F/Sales.Orders", json!({ "durable": true, "arguments": { "x-queue-type": "quorum" } }));
    let before = api.get("queues/%2F/Sales.Orders");
    assert_has(&before, json!({ "type": "quorum", "delivery_limit": 20, "policy": null, "arguments": {} }));
    assert_eq!(before["effective_policy_definition"], json!({}));
    let (name, definition) = ("nsb.Sales.Orders.delivery-limit", json!({ "delivery-limit": 100_000 }));
    let policy =
        json!({ "pattern": "^Sales\\.Orders$", "apply-to": "quorum_queues", "definition": definition, "priority": 0 });
    api.put(&format!("policies/%2F/{name}"), policy);
    let after = json!({ "delivery_limit": 100_000, "policy": name, "effective_policy_definition": definition });
    assert_has(&api.get("queues/%2F/?page=1&page_size=500"), json!({ "page": 1, "page_count": 1, "items": [after] }));
}
