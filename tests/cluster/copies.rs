//! Copies that are lost, damaged or out of date.

use std::fs;
use std::ops::Range;

use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::rig::{NODES, Rig, api, run, send, wait_until};

const BACKLOGS: [&str; 3] = ["a-quorum", "b-classic", "c-stream"];

fn body(number: usize) -> Vec<u8> {
    format!("{number:08}").repeat(8 << 10).into()
}

/// Each message has 64 KiB.
fn fill(node: u8, numbers: Range<usize>) {
    let mut client = Client::connect(node).unwrap();
    for queue in BACKLOGS {
        client.declare(queue).unwrap();
        client.fill(numbers.clone().map(|number| (queue, body(number))));
    }
}

fn assert_whole(node: u8, count: usize) {
    for queue in BACKLOGS {
        let mut client = Client::connect(node).unwrap();
        assert_eq!(client.declare(queue).unwrap() as usize, count, "{queue}");
        client.consume(queue).unwrap();
        let bodies = client.receive(count, true).into_iter().map(|(body, _)| body);
        assert!(bodies.eq((0..count).map(body)), "{queue} has changed");
    }
}

fn publish(node: u8, exchange: &str, queue: &str, payload: &str, headers: Json) {
    let properties = json!({ "delivery_mode": 2, "headers": headers });
    let body =
        json!({ "routing_key": queue, "payload": payload, "payload_encoding": "string", "properties": properties });
    send(node, "POST", &format!("exchanges/%2F/{exchange}/publish"), body);
}

fn take_all(node: u8, queue: &str) -> Vec<Json> {
    let request = json!({ "count": 10, "ackmode": "ack_requeue_false", "encoding": "auto" });
    let messages = send(node, "POST", &format!("queues/%2F/{queue}/get"), request);
    messages.as_array().unwrap().iter().map(|message| message["payload"].clone()).collect()
}

fn declare_delays(node: u8) {
    let arguments = json!({ "x-delayed-type": "direct", "x-message-deduplication": true });
    let exchange = json!({ "type": "x-delayed-message", "durable": true, "arguments": arguments });
    send(node, "PUT", "exchanges/%2F/later", exchange);
    send(node, "PUT", "queues/%2F/once", json!({ "durable": true, "arguments": { "x-message-deduplication": true } }));
    send(node, "PUT", "queues/%2F/due", json!({ "durable": true }));
    send(node, "POST", "bindings/%2F/e/later/q/due", json!({ "routing_key": "due" }));
}

/// The log has long been purged, so each new node gets 60 MiB as snapshots, and passes them on in turn.
#[test]
#[ignore = "needs root and iproute2"]
fn everything_durable_outlives_all_the_disks_that_it_was_written_to() {
    let mut rig = Rig::new("snapshots");
    rig.form(&NODES);
    fill(1, 0..320);
    declare_delays(2);
    send(3, "PUT", "users/ada", json!({ "password": "lovelace", "tags": "" }));
    send(3, "PUT", "policies/%2F/short", json!({ "pattern": "^due$", "definition": { "max-length": 9 } }));
    let id = |id: &str| json!({ "x-deduplication-header": id });
    publish(1, "amq.default", "once", "first", id("a"));
    publish(1, "later", "due", "first", id("b"));
    publish(1, "later", "due", "far off", json!({ "x-delay": 3_600_000 }));

    NODES.iter().for_each(|&node| rig.replace(node, &NODES));
    assert_whole(2, 320);
    assert_eq!(api(1, "users/ada").unwrap()["name"], "ada");
    assert_eq!(api(1, "queues/%2F/due").unwrap()["policy"], "short");
    assert_eq!(api(1, "exchanges/%2F/later").unwrap()["messages_delayed"], 1);
    publish(3, "amq.default", "once", "again", id("a"));
    publish(3, "amq.default", "once", "other", id("c"));
    assert_eq!(take_all(1, "once"), ["first", "other"]);
    publish(3, "later", "due", "again", id("b"));
    assert_eq!(take_all(1, "due"), ["first"]);

    publish(3, "later", "due", "soon", json!({ "x-delay": 1000 }));
    NODES.iter().for_each(|&node| rig.kill(node));
    rig.form(&NODES);
    wait_until("the delayed message had come", || take_all(2, "due") == ["soon"]);
}

/// `LEVERET_BACKLOG` is the number of messages in each queue.
#[test]
#[ignore = "needs root and iproute2"]
fn a_node_is_replaced_at_another_address() {
    let count = std::env::var("LEVERET_BACKLOG").map_or(20, |count| count.parse().unwrap());
    let mut rig = Rig::new("address");
    rig.form(&NODES);
    fill(1, 0..count);
    rig.kill(3);
    rig.stand_in = Some(3);
    rig.start(4, &[1, 4]);
    rig.settle(&[4, 1, 2]);
    assert_eq!(api(2, "cluster").unwrap()["nodes"][2]["address"], "10.77.0.4:25672");

    // The others still list the old address, and from here on every majority needs the new one.
    rig.stop(&[2]);
    rig.start(2, &NODES);
    rig.settle(&[4, 1, 2]);
    rig.kill(1);
    wait_until("the groups had new leaders", || api(4, "cluster").unwrap()["settled"] == true);
    assert_whole(4, count);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_copy_that_is_damaged_old_or_replaced_is_kept_out() {
    let mut rig = Rig::new("damage");
    rig.form(&NODES);
    fill(1, 0..20);
    let (data, old) = (rig.data(3), rig.data(3).with_extension("old"));
    rig.stop(&[3]);
    run("cp", &format!("-a {} {}", data.display(), old.display()));
    rig.start(3, &NODES);
    rig.settle(&NODES);
    fill(1, 20..40);

    // Only the messages are spoilt, which the node finds out at its start or when it comes to read them.
    rig.stop(&[3]);
    for path in fs::read_dir(data.join("cluster/messages")).unwrap().map(|file| file.unwrap().path()) {
        let mut bytes = fs::read(&path).unwrap();
        let places = Vec::from_iter(memchr::memmem::find_iter(&bytes, &body(7)[..4096]));
        places.into_iter().for_each(|at| bytes[at] ^= 1);
        fs::write(path, bytes).unwrap();
    }
    rig.stop(&[1]);
    rig.start(3, &NODES);
    rig.start(1, &NODES);
    wait_until("the damage was found", || {
        BACKLOGS.iter().for_each(|queue| _ = api(2, &format!("queues/%2F/{queue}/messages")));
        rig.log(3).contains("empty this node's data directory")
    });
    assert!(!rig.await_exit(3).success());

    let start_from_old = |rig: &mut Rig, refusal| {
        fs::remove_dir_all(&data).unwrap();
        run("cp", &format!("-a {} {}", old.display(), data.display()));
        rig.start(3, &NODES);
        assert!(!rig.await_exit(3).success());
        assert!(rig.log(3).contains(refusal));
    };
    start_from_old(&mut rig, "is an older copy");
    rig.replace(3, &NODES);
    rig.stop(&[3]);
    start_from_old(&mut rig, "has been removed from the cluster, or replaced");
    assert_whole(1, 40);
}
