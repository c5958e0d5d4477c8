//! Things and lists in the API.

use leveret::protocol::TableBuf;
use leveret::protocol::method::{BasicQos, QueueDeclare};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value as Json, json};

use crate::amqp::assert_refused;
use crate::broker::{Broker, assert_has, column};

fn encoded(name: &Json) -> String {
    utf8_percent_encode(name.as_str().unwrap(), NON_ALPHANUMERIC).to_string()
}

#[test]
fn requests_get_the_status_codes_of_rabbitmq() {
    let broker = Broker::start();
    let long = format!("queues/%2F/{}", "n".repeat(256));
    let deep = format!(r#"{{"arguments":{}1{}}}"#, r#"{"a":"#.repeat(70), "}".repeat(70));
    for (method, path, body, status, text) in [
        ("PUT", "exchanges/%2F/e", r#"{"type":"topic","durable":"true"}"#, 201, ""),
        ("PUT", "exchanges/%2F/e", r#"{"type":"topic","durable":true,"arguments":[]}"#, 204, ""),
        ("PUT", "exchanges/%2F/e", r#"{"type":"direct"}"#, 400, "inequivalent arg 'type'"),
        ("PUT", "exchanges/%2F/f", r#"{"type":"nope"}"#, 400, "unknown exchange type"),
        ("PUT", "exchanges/%2F/amq.mine", "", 401, "reserved prefix"),
        ("PUT", "exchanges/nowhere/e", "", 404, ""),
        ("DELETE", "exchanges/%2F/amq.direct", "", 401, ""),
        ("DELETE", "exchanges/%2F/missing", "", 404, "Object Not Found"),
        ("PUT", "queues/%2F/q", "", 201, ""),
        ("PUT", "queues/%2F/q", r#"{"durable":true}"#, 400, "inequivalent arg 'durable'"),
        ("PUT", "queues/%2F/r", r#"{"durable":3}"#, 400, "durable: expected true or false"),
        ("PUT", "queues/%2F/r", "{", 400, "line 1"),
        ("PUT", "queues/%2F/r", "[]", 400, "expected a JSON object"),
        ("PUT", "queues/%2F/r", &deep, 400, "arguments"),
        ("PUT", "queues/%2F/amq.mine", "", 401, "reserved prefix"),
        ("PUT", "queues/%2F/a%0Ab", "", 400, "line break"),
        ("PUT", "queues/%2F/%FF", "", 400, "UTF-8"),
        ("PUT", &long, "", 400, "255 bytes"),
        ("POST", "bindings/%2F/e/e/q/q", "", 201, ""),
        ("POST", "bindings/%2F/e/e/q/missing", "", 404, "no queue 'missing'"),
        ("POST", "bindings/%2F/e/amq.default/q/q", "", 401, "default exchange"),
        ("POST", "exchanges/%2F//publish", r#"{"routing_key":"q","payload":""}"#, 200, r#""routed":true"#),
        ("POST", "exchanges/%2F/e/publish", r#"{"routing_key":"q"}"#, 400, "payload"),
        ("POST", "exchanges/%2F/missing/publish", r#"{"routing_key":"q","payload":""}"#, 404, ""),
        ("DELETE", "exchanges/%2F/e?if-unused=true", "", 400, "in use"),
        ("DELETE", "queues/%2F/q?if-empty=true", "", 400, "not empty"),
        ("DELETE", "queues/%2F/q/contents", "", 204, ""),
        ("DELETE", "queues/%2F/q?if-empty=true", "", 204, ""),
        ("GET", "queues/%2F/q", "", 404, ""),
        ("GET", "queues/%2F/", "", 200, "[]"),
        ("GET", "queues/nowhere", "", 404, ""),
        ("GET", "queues?page=0", "", 400, "invalid_pagination_parameters"),
        ("GET", "queues?page=2", "", 400, "page_out_of_range"),
        ("GET", "queues?page=1&name=(&use_regex=true", "", 400, "regular expression"),
        ("PUT", "users/ada", r#"{"password":"p"}"#, 400, "tags"),
        ("PUT", "users/ada", r#"{"password_hash":"!","tags":""}"#, 400, "Base64"),
        ("PUT", "permissions/%2F/nobody", r#"{"configure":"","write":"","read":""}"#, 400, "vhost_or_user_not_found"),
        ("PUT", "permissions/%2F/guest", r#"{"configure":"(","write":"","read":""}"#, 400, "regular expression"),
        ("PUT", "vhost-limits/%2F/max-speed", r#"{"value":1}"#, 400, "max-speed"),
        ("GET", "health/checks/port-listener/1", "", 503, "No active listener"),
        ("GET", "health/checks/protocol-listener/mqtt", "", 503, "mqtt"),
        ("PATCH", "queues", "", 405, ""),
        ("GET", "nothing", "", 404, "Not Found"),
    ] {
        broker.api().send(method, path, body).is(status, text);
    }
}

#[test]
fn any_name_is_reachable() {
    let broker = Broker::start();
    let api = broker.api();
    for name in ["a/b.c", "100% ?#+&", "<b>\u{1b}[2J\"", "очередь", &"é".repeat(127)].map(Json::from) {
        let path = format!("queues/{0}/{0}", encoded(&name));
        api.put(&format!("vhosts/{}", encoded(&name)), json!({}));
        api.put(&path, json!({}));
        assert_has(&api.get(&path), json!({ "name": name, "vhost": name }));
        api.delete(&path);
    }
}

#[test]
fn a_binding_is_found_at_its_location_and_by_its_properties_key() {
    let broker = Broker::start();
    let (api, between) = (broker.api(), "bindings/%2F/e/amq.topic/q");
    api.put("queues/%2F/q%2F1", json!({}));
    let bindings = [("", json!({})), ("", json!({ "a": 1 })), ("a.# ~b/é*+", json!({})), ("k", json!({ "a": [true] }))];
    for (key, arguments) in bindings {
        let binding = json!({ "routing_key": key, "arguments": arguments });
        let created = api.ask("POST", &format!("{between}/q%2F1"), binding.clone());
        assert_has(&api.get(&format!("{between}/{}", created.headers["location"].to_str().unwrap())), binding);
    }
    let keys = column(&api.get(&format!("{between}/q%2F1")), "properties_key");
    assert_eq!((&keys[0], &keys[2]), (&json!("~"), &json!("a.%23+%7Eb%2F%C3%A9%2A%2B")));
    keys.as_array().unwrap().iter().for_each(|key| api.delete(&format!("{between}/q%2F1/{}", encoded(key))));
    assert_has(&api.get("queues/%2F/q%2F1/bindings"), json!([{ "source": "", "routing_key": "q/1" }]));
}

#[test]
fn lists_are_filtered_sorted_paged_and_narrowed() {
    let broker = Broker::with(&["--shards", "3"]);
    let (api, names) = (broker.api(), Vec::from_iter((0..1300).map(|number| format!("q{number:04}"))));
    api.post("definitions/%2F", json!({ "queues": Json::from_iter(names.iter().map(|name| json!({ "name": name }))) }));
    assert!(["q1299", "q0007", "q1299"].iter().all(|name| api.publish("amq.default", name, "")));

    assert_eq!(column(&api.get("queues"), "name"), json!(names));
    let expected = json!({
        "items": [{ "name": "q0127" }, { "name": "q0128" }],
        "item_count": 2, "filtered_count": 10, "total_count": 1300, "page": 2, "page_size": 7, "page_count": 2,
    });
    let mut page = api.get("queues?page=2&page_size=7&name=Q012&columns=name");
    assert_eq!(page["items"].as_array_mut().unwrap().pop(), Some(json!({ "name": "q0129" })));
    page["item_count"] = 2.into();
    assert_eq!(page, expected);
    assert_eq!(api.get("queues?page=1&name=q.")["filtered_count"], 0);
    assert_eq!(api.get("queues?page=1&name=%5Eq.%2A99%24&use_regex=true")["filtered_count"], 13);
    for sort in ["messages", "message_stats.publish"] {
        let top = api.get(&format!(
            "queues?page=1&page_size=2&sort={sort}&sort_reverse=true&columns=name,message_stats.publish,x.y"
        ));
        let row = |name, count| json!({ "name": name, "message_stats": { "publish": count } });
        assert_eq!(top["items"], json!([row("q1299", 2), row("q0007", 1)]));
    }
}

#[test]
fn connections_channels_and_consumers_are_shown_at_once_and_can_be_closed() {
    let broker = Broker::with(&["--shards", "2"]);
    let (api, mut active, mut waiting) = (broker.api(), broker.client(), broker.client());
    let arguments = TableBuf::new().with("x-single-active-consumer", true);
    active.call(&QueueDeclare { queue: "q", arguments: arguments.as_table(), ..Default::default() }).unwrap();
    active.call(&QueueDeclare { queue: "own", exclusive: true, ..Default::default() }).unwrap();
    active.call(&BasicQos { count: 1, ..Default::default() }).unwrap();
    active.consume("q", "first").unwrap();
    waiting.consume("q", "second").unwrap();
    assert!(["one", "two"].iter().all(|body| api.publish("amq.default", "q", body)));
    active.receive();

    let queue = api.get("queues/%2F/q");
    let depth = json!({ "messages": 2, "messages_ready": 1, "messages_unacknowledged": 1, "message_bytes": 6 });
    assert_has(&queue, depth);
    assert_has(&queue, json!({ "consumers": 2, "single_active_consumer_tag": "first" }));
    let statuses = api.get("consumers?sort=consumer_tag");
    assert_eq!(column(&statuses, "activity_status"), json!(["single_active", "waiting"]));
    let channel = api.get(&format!("channels/{}", encoded(&statuses[0]["channel_details"]["name"])));
    assert_has(
        &channel,
        json!({ "prefetch_count": 1, "messages_unacknowledged": 1, "message_stats": { "deliver": 1 } }),
    );

    let name = &channel["connection_details"]["name"];
    let path = format!("connections/{}", encoded(name));
    assert_has(
        &api.get(&path),
        json!({ "user": "guest", "channels": 1, "user_provided_name": "tester", "ssl": false }),
    );
    assert_has(&api.get("queues/%2F/own"), json!({ "exclusive": true, "owner_pid_details": { "name": name } }));
    api.send("GET", "queues/%2F/own/messages", "").is(400, "locked");
    api.header("x-reason", "maintenance").delete(&path);
    assert_refused(active.next(), 320, "maintenance");
    assert_eq!((api.status(&path), waiting.receive()), (404, b"one".into()));
}
