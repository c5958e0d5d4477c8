//! Totals, rates, metrics, and what needs attention.

use serde_json::json;

use crate::broker::{Api, Broker, assert_has, eventually};

#[test]
fn traffic_shows_in_totals_rates_and_history() {
    let broker = Broker::with(&["--shards", "2"]);
    let (api, mut client) = (broker.api(), broker.client());
    api.put("queues/%2F/q", json!({ "durable": true }));
    api.post("bindings/%2F/e/amq.direct/q/q", json!({ "routing_key": "k" }));
    ["k", "k", "lost", "lost"].iter().for_each(|key| _ = client.publish("amq.direct", key, b"").unwrap());
    assert!(api.publish("amq.direct", "k", "") && !api.publish("amq.topic", "astray", ""));
    api.take("q", 1, "ack_requeue_false");

    let stats = json!({ "publish": 6, "drop_unroutable": 2, "return_unroutable": 1, "deliver_get": 1 });
    let objects = json!({ "connections": 1, "channels": 1, "queues": 1, "exchanges": 7 });
    assert_has(
        &api.get("overview"),
        json!({ "message_stats": stats, "object_totals": objects, "queue_totals": { "messages": 2 } }),
    );
    assert_has(&api.get("exchanges/%2F/amq.direct"), json!({ "message_stats": { "publish_in": 5, "publish_out": 3 } }));
    assert_has(&api.get("vhosts/%2F"), json!({ "messages": 2, "message_stats": { "publish": 3 } }));
    let sample = api.get("unroutable?sort=routing_key");
    assert_has(&sample, json!([{ "exchange": "amq.topic", "routing_key": "astray" }, { "routing_key": "lost" }]));

    let rate = |path| api.get(path)["message_stats"]["publish_details"]["rate"].as_f64().unwrap();
    eventually(|| {
        api.publish("amq.direct", "k", "");
        let (attention, history) = (api.get("attention"), api.get("history"));
        let point = history.as_array()?.last()?;
        let synced =
            point["shards"].as_array()?.iter().any(|it| it["sync_ms"].as_f64() > Some(0.0) && it["load"].is_f64());
        let moving = point["rates"]["publish"].as_f64()? > 0.0 && rate("overview") > 0.0 && rate("queues/%2F/q") > 0.0;
        (synced && moving && attention["growing_queues"][0]["name"] == "q").then_some(())
    });
    eventually(|| (rate("overview") == 0.0 && rate("queues/%2F/q") == 0.0).then_some(()));
}

#[test]
fn a_delayed_message_counts_for_its_exchange_and_not_as_unacknowledged() {
    let broker = Broker::start();
    let api = broker.api();
    api.put("exchanges/%2F/later", json!({ "type": "x-delayed-message", "arguments": { "x-delayed-type": "direct" } }));
    let message = json!({ "routing_key": "", "payload": "", "properties": { "headers": { "x-delay": 3_600_000 } } });
    api.post("exchanges/%2F/later/publish", message);
    assert_has(&api.get("exchanges/%2F/later"), json!({ "messages_delayed": 1 }));
    assert_has(&api.get("overview"), json!({ "queue_totals": { "messages": 0 } }));
}

#[test]
fn metrics_have_a_series_for_each_queue_and_shard() {
    let broker = Broker::with(&["--shards", "2", "--metrics-listen", "127.0.0.1:0"]);
    let api = broker.api();
    api.put("queues/%2F/a%22b%5C", json!({ "durable": true }));
    api.publish("amq.default", "a\"b\\", "four");
    let open = Api::at(format!("http://{}", broker.address("http/prometheus")));
    for text in [&api, &open].map(|api| api.send("GET", "/metrics", "").text) {
        for line in [
            r#"rabbitmq_queue_messages_ready{vhost="/",queue="a\"b\\"} 1"#,
            r#"rabbitmq_queue_messages_bytes{vhost="/",queue="a\"b\\"} 4"#,
            r#"rabbitmq_global_messages_received_total{protocol="amqp091"} 1"#,
            r#"leveret_shard_connections{shard="1"} 0"#,
            "# TYPE leveret_shard_sync_duration_seconds histogram",
            "# TYPE leveret_shard_busy_seconds_total counter",
            "rabbitmq_queues 1",
        ] {
            assert!(text.lines().any(|own| own == line), "{line} is not in\n{text}");
        }
    }
    open.send("GET", "/metrics?queues=false", "").is(200, "\nrabbitmq_queue_messages_ready 1\n");
    assert_eq!(open.status("overview"), 404);
}

#[test]
fn a_shard_that_spins_with_nothing_to_do_has_no_load() {
    let broker = Broker::with(&["--shards", "1", "--spin"]);
    let api = broker.api();
    eventually(|| {
        // Asking is load too. If spinning counted, it would be near 1.
        std::thread::sleep(std::time::Duration::from_millis(500));
        (api.get("history").as_array()?.iter().skip(1).next_back()?["shards"][0]["load"].as_f64()? < 0.2).then_some(())
    });
}
