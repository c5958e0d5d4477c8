//! What the clients of other nodes see when a leader goes.

use std::fs;
use std::time::Instant;

use leveret::protocol::method::{QueueDeclare, TxCommit, TxSelect};
use rustix::process::Signal;
use serde_json::json;

use crate::client::{Client, Incoming};
use crate::rig::{NODES, PATIENCE, Rig, api, command, get, send, wait_until};

/// Declares queues until one is led by `node`.
fn queue_on(node: u8, client: &mut Client) -> String {
    let is_there = |queue: &String| {
        client.declare(queue).unwrap();
        api(node, &format!("queues/%2F/{queue}")).unwrap()["leader"] == format!("leveret@node{node}")
    };
    (0..12).map(|number| format!("{number}-quorum")).find(is_there).expect("every node leads a group")
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_consumer_goes_on_and_gets_what_it_held_again() {
    let mut rig = Rig::new("consumer");
    rig.form(&NODES);
    let (mut publisher, mut consumer) = (Client::connect(2).unwrap(), Client::connect(3).unwrap());
    let queue = queue_on(1, &mut publisher);
    publisher.fill([(&queue, b"held".into())]);
    consumer.consume(&queue).unwrap();
    assert_eq!(consumer.receive(1, false), [(b"held".into(), false)]);

    rig.kill(1);
    assert_eq!(consumer.receive(1, true), [(b"held".into(), true)]);
    wait_until("the queue had a new leader", || api(2, "cluster").unwrap()["settled"] == true);
    publisher.fill([(&queue, b"later".into())]);
    assert_eq!(consumer.receive(1, true), [(b"later".into(), false)]);

    let row = api(2, &format!("queues/%2F/{queue}")).unwrap();
    assert_eq!(row["members"], json!(["leveret@node1", "leveret@node2", "leveret@node3"]));
    assert_eq!(row["online"], json!(["leveret@node2", "leveret@node3"]));
    assert_eq!(api(3, "nodes/leveret@node1").unwrap()["running"], false);
    assert_eq!(api(3, "nodes/leveret@node2").unwrap()["shards"].as_array().unwrap().len(), 2);
    assert!(get(2, "metrics").unwrap().contains("leveret_cluster_node_up{node=\"1\"} 0"));
    assert!(command(2, &["status"]).contains("unreachable"));
    assert_eq!(api(2, "health/checks/node-is-quorum-critical"), None);

    rig.kill(3);
    publisher.publish(&queue, b"alone").unwrap();
    assert!(matches!(publisher.next().unwrap(), Incoming::Confirm { accepted: false, .. }));
}

#[test]
#[ignore = "needs root and iproute2"]
fn what_cannot_go_on_without_a_node_ends_with_a_reason() {
    let mut rig = Rig::new("reasons");
    rig.form(&NODES);
    let (mut owner, mut consumer) = (Client::connect(1).unwrap(), Client::connect(2).unwrap());
    let mut mover = Client::connect_in_mode(2, &TxSelect {}).unwrap();
    let queue = queue_on(1, &mut owner);
    owner.call(&QueueDeclare { queue: "transient", ..Default::default() }).unwrap();
    owner.fill([("transient", b"first".into())]);
    consumer.consume("transient").unwrap();
    consumer.receive(1, true);

    rig.signal(1, Signal::STOP);
    mover.publish("transient", b"in doubt").unwrap();
    mover.publish(&queue, b"in doubt").unwrap();
    let refusal = mover.call(&TxCommit {}).err().expect("the commit fails").to_string();
    assert!(refusal.starts_with("406") && refusal.contains("out of reach"), "{refusal}");
    assert!(matches!(consumer.next().unwrap(), Incoming::Cancelled));
    assert_eq!(api(2, "queues/%2F/transient"), None);

    rig.kill(3);
    let refusal = consumer.declare("new-classic").unwrap_err().to_string();
    assert!(refusal.starts_with("506"), "{refusal}");
}

#[test]
#[ignore = "needs root and iproute2"]
fn the_loss_of_a_node_fails_no_request_about_another() {
    let mut rig = Rig::new("requests");
    rig.form(&NODES);
    let queue = queue_on(2, &mut Client::connect(2).unwrap());
    let message = json!({ "routing_key": queue, "payload": "", "payload_encoding": "string", "properties": {} });
    let has_gone = || api(2, "cluster").unwrap()["nodes"][0]["state"] == "unreachable";
    let deadline = Instant::now() + PATIENCE;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !has_gone() {
                    assert!(Instant::now() < deadline, "the node is never missed");
                    assert_eq!(send(2, "POST", "exchanges/%2F/amq.default/publish", message.clone())["routed"], true);
                }
            });
        }
        wait_until("requests were under way", || api(2, &format!("queues/%2F/{queue}")).unwrap()["messages"] != 0);
        rig.kill(1);
    });
}

/// A leader that was not handed its queues would mark all that they hold as redelivered.
#[test]
#[ignore = "needs root and iproute2"]
fn a_rolling_restart_hands_every_queue_over() {
    let mut rig = Rig::new("rolling");
    rig.form(&NODES);
    let (mut client, queues) = (Client::connect(1).unwrap(), Vec::from_iter((0..12).map(|it| format!("{it}-classic"))));
    queues.iter().for_each(|queue| _ = client.declare(queue).unwrap());
    client.fill(queues.iter().map(|queue| (queue, b"kept".into())));
    client.close().unwrap();
    for node in NODES {
        rig.stop(&[node]);
        rig.start(node, &NODES);
        rig.settle(&NODES);
    }
    let mut client = Client::connect(1).unwrap();
    queues.iter().for_each(|queue| client.consume(queue).unwrap());
    assert_eq!(client.receive(12, true), vec![(b"kept".into(), false); 12]);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_follower_that_is_low_on_disk_blocks_publishers_until_it_has_room() {
    let mut rig = Rig::new("disk");
    rig.small_disk = Some(3);
    rig.form(&NODES);
    let mut publisher = Client::connect(2).unwrap();
    let (queue, ballast) = (queue_on(1, &mut publisher), rig.mounted_data(3).join("ballast"));
    fs::write(&ballast, vec![0; 200 << 20]).unwrap();
    let mut published = 0;
    wait_until("the publisher was blocked", || {
        publisher.publish(&queue, b"waits").unwrap();
        published += 1;
        std::iter::from_fn(|| publisher.poll().unwrap()).any(|it| matches!(it, Incoming::Blocked))
    });
    assert_eq!(api(1, "cluster").unwrap()["nodes"][2]["low_disk"], true);

    fs::remove_file(ballast).unwrap();
    publisher.fill([(&queue, b"goes".into())]);
    assert_eq!(publisher.declare(&queue).unwrap(), published + 1);
}
