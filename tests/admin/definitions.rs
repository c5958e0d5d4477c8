//! Importing and exporting definitions. The sample is an export of RabbitMQ 4.2.5.

use rustix::process::Signal;
use serde_json::{Value as Json, json};

use crate::amqp::assert_refused;
use crate::broker::{Broker, assert_has, column, finish, leveret};

const SAMPLE: &str = include_str!("rabbitmq-4.2.json");

fn sample() -> Json {
    serde_json::from_str(SAMPLE).unwrap()
}

fn export_after(file: &[u8]) -> String {
    let broker = Broker::start();
    broker.api().send("POST", "definitions", file).json();
    broker.api().send("GET", "definitions", "").text
}

#[test]
fn an_export_of_rabbitmq_comes_out_again_less_what_is_listed_as_skipped() {
    let broker = Broker::with(&["--shards", "2"]);
    let skipped = broker.api().send("POST", "definitions", SAMPLE).json()["skipped"].take();
    let names = ["limits of user 'app'", "shovel 'to-archive'", "exchange 'lucky'", "from 'lucky' to 'urgent'"];
    assert_eq!(skipped.as_array().unwrap().len(), names.len(), "{skipped}");
    names.iter().enumerate().for_each(|(index, name)| assert!(skipped[index].as_str().unwrap().contains(name)));

    let broker = broker.restart(Signal::KILL, &[]);
    let (mut expected, exported) = (sample(), broker.login("ada", "old password").get("definitions"));
    expected["users"][1]["limits"] = json!({});
    // It is not durable.
    expected["queues"].as_array_mut().unwrap().retain(|queue| queue["name"] != "scratch");
    let sections = "users vhosts permissions topic_permissions parameters policies queues exchanges bindings";
    for section in sections.split(' ') {
        let is_kept = |thing: &&Json| !["lucky", "shovel"].iter().any(|word| thing.to_string().contains(word));
        let [mut theirs, mut ours] =
            [&expected, &exported].map(|file| Vec::from_iter(file[section].as_array().unwrap()));
        theirs.retain(is_kept);
        [&mut theirs, &mut ours]
            .into_iter()
            .for_each(|things| things.sort_by_key(|it| (it["name"].to_string(), it.to_string())));
        assert_has(&json!(ours), json!(theirs));
    }

    let mut client = broker.connect("app", "pässwörd", "shop").unwrap();
    client.publish("events", "app.order.paid", b"routed").unwrap();
    client.consume("orders", "").unwrap();
    assert_eq!(client.receive(), b"routed");
    assert_refused(client.publish("events", "other.order", b""), 403, "topic");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let mut tagged = sample();
    tagged["users"][1]["tags"] = "monitoring, impersonator".into();
    tagged["vhosts"][0]["tags"] = "production,eu".into();
    let utf16 = format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let clean = export_after(SAMPLE.as_bytes());
    // Written from a map, its keys are in another order too.
    for file in [
        format!("\u{feff}\r\n{}", SAMPLE.replace('\n', "\r\n")).into(),
        tagged.to_string().into(),
        utf16,
        Vec::from(&*clean),
    ] {
        assert_eq!(export_after(&file), clean);
    }
}

#[test]
fn the_forms_of_rabbitmq_3_import() {
    let broker = Broker::start();
    let file = json!({
        "rabbit_version": "3.13.7",
        "vhosts": [{ "name": "old", "limits": [], "metadata": { "description": "kept", "default_queue_type": "undefined" } }],
        "global_parameters": [{ "name": "cluster_name", "value": "rabbit@old" }],
        "parameters": [
            { "vhost": "old", "component": "federation-upstream", "name": "origin", "value": { "uri": "amqp://secret" } },
            { "vhost": "old", "component": "vhost-limits", "name": "limits", "value": { "max-queues": 1 } },
        ],
        "policies": [{ "vhost": "old", "name": "ha", "pattern": ".*", "definition": { "ha-mode": "all", "max-length": 9 } }],
        "queues": [
            { "vhost": "old", "name": "a", "durable": true, "arguments": { "x-queue-type": "undefined" } },
            { "vhost": "old", "name": "b", "durable": true, "type": "quorum", "arguments": {} },
        ],
        "bindings": [{ "vhost": "old", "source": "amq.rabbitmq.log", "destination": "a", "destination_type": "queue" }],
    });
    let skipped = broker.api().post("definitions", file).to_string();
    assert!(
        ["cluster_name", "origin", "ha-mode", "amq.rabbitmq.log"].iter().all(|name| skipped.contains(name)),
        "{skipped}"
    );
    assert!(!skipped.contains("secret"));
    assert_has(&broker.api().get("queues/old"), json!([{ "type": "classic", "policy": "ha" }, { "type": "quorum" }]));
    assert_has(&broker.api().get("vhosts/old"), json!({ "description": "kept" }));
    assert_has(&broker.api().get("vhost-limits/old"), json!([{ "value": { "max-queues": 1 } }]));
}

#[test]
fn an_invalid_file_changes_nothing_and_the_error_says_where() {
    let broker = Broker::start();
    let before = broker.api().get("definitions");
    for (pointer, value, cause) in [
        ("/bindings/6/destination", json!("missing"), "bindings[6]: no queue 'missing'"),
        ("/queues/1/arguments/x-max-priority", json!(999), "queues[1]: invalid arg 'x-max-priority'"),
        ("/queues/3/durable", json!("yes"), "queues[3].durable: expected true or false at line"),
        ("/queues/3/vhost", json!(""), "queues[3]: it names no vhost"),
        ("/exchanges/2/type", json!("topci"), "exchanges[2]: unknown exchange type 'topci'"),
        ("/permissions/2/vhost", json!("nowhere"), "permissions[2]: vhost nowhere not found"),
        ("/policies/1/pattern", json!("("), "policies[1].pattern: invalid regular expression"),
        ("/parameters/1/value", json!(5), "parameters[1]: expected an object"),
        ("/users/0/password_hash", json!("?"), "users[0]: password_hash"),
    ] {
        let mut file = sample();
        *file.pointer_mut(pointer).unwrap() = value;
        broker.api().ask("POST", "definitions", file).is(400, cause);
    }
    broker.api().send("POST", "definitions", &SAMPLE[..SAMPLE.len() - 20]).is(400, "line");
    assert_eq!(broker.api().get("definitions"), before);
}

#[test]
fn one_vhost_can_be_copied_into_another_also_as_a_form() {
    let broker = Broker::start();
    let api = broker.api();
    api.send("POST", "definitions", SAMPLE).json();
    api.put("vhosts/copy", json!({}));
    api.put("queues/copy/orders", json!({}));
    let file = api.send("GET", "definitions/shop", "").text;
    let form = format!("--b\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n{file}\r\n--b--\r\n");
    let answer = api.header("content-type", "multipart/form-data; boundary=b").send("POST", "definitions/copy", form);
    answer.is(200, "'durable' for queue 'orders' in vhost 'copy'");
    let [original, copy] = ["shop", "copy"].map(|vhost| api.get(&format!("definitions/{vhost}")));
    assert!(
        ["parameters", "policies", "exchanges", "bindings"].iter().all(|section| original[section] == copy[section])
    );
    assert_eq!(column(&original["queues"], "name"), column(&copy["queues"], "name"));
}

#[test]
fn a_file_given_at_start_is_imported_first_and_its_users_replace_guest() {
    let (home, mut file) = (tempfile::tempdir().unwrap(), sample());
    let path = home.path().join("definitions.json");
    let flags = ["--definitions", path.to_str().unwrap()];
    file["users"].as_array_mut().unwrap().pop();
    file["permissions"][0]["user"] = "plain".into();
    std::fs::write(&path, file.to_string()).unwrap();
    finish(Broker::prepare(leveret().args(flags), &home), "").fails_with("permissions[0]: no user 'plain'");

    file["users"].as_array_mut().unwrap().push(json!({ "name": "plain", "password": "text" }));
    std::fs::write(&path, file.to_string()).unwrap();
    let broker = Broker::launch(home, leveret().args(flags));
    broker.connect("plain", "text", "/").unwrap();
    broker.await_log("to-archive");
    let broker = broker.restart(Signal::TERM, &flags);
    assert_eq!(column(&broker.login("ada", "old password").get("users"), "name"), json!(["ada", "app", "plain"]));
}
