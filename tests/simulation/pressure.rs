//! A full disk, a stalled disk and a slow client hold up those who cause the trouble, and nobody else.

use crate::harness::*;

const HEARTBEATS: Tuning =
    Tuning { heartbeat_seconds: 2, frame_max: 131_072, capable: true, socket_bytes: 64 * KIB, product: "simulation" };

/// Publishes until the broker stops reading, and returns how many messages that took.
fn flood(publisher: &Client, queue: &str) -> usize {
    let stuck = (0..1000).find(|number| {
        publisher.publish(queue, message(number).sized(32 * KIB));
        !publisher.socket().to_broker.is_empty()
    });
    stuck.expect("the publisher is held up") + 1
}

fn assert_transient_traffic_flows(broker: &Simulation) {
    let (client, worker) = (broker.publisher(), broker.connect());
    client.declare_transient("chat", &[]);
    worker.consume("chat");
    client.publish_all("chat", (0..50).map(message));
    assert_eq!((worker.work().len(), client.confirmed().len()), (50, 50));
    client.delete("chat");
}

#[test]
fn low_disk_blocks_only_the_publisher_and_clears_when_consumers_have_made_room() {
    let broker = Setup::roomy().start();
    let publisher = broker.connect_with(HEARTBEATS).confirming();
    publisher.declare("jobs", &[]);
    broker.leave_free_on_disk(4 * MIB);
    let sent = flood(&publisher, "jobs");
    broker.advance(MINUTE);
    assert!(publisher.socket().blocked);
    assert!(publisher.confirmed().len() < sent);
    assert_transient_traffic_flows(&broker);

    let worker = broker.consumer("jobs", 10);
    let mut done = worker.work();
    broker.advance(5 * SECOND);
    done.extend(worker.work());
    assert!(!publisher.socket().blocked);
    assert_eq!(done, numbered(0..sent));
    assert_eq!(publisher.confirmed().len(), sent);
}

#[test]
fn a_disk_that_something_else_fills_to_the_last_byte_loses_nothing_and_publishing_resumes() {
    let broker = Setup::roomy().start();
    let publisher = broker.publisher();
    publisher.declare("jobs", &[]);
    broker.leave_free_on_disk(0);
    let sent = flood(&publisher, "jobs");
    assert!(publisher.socket().blocked);

    broker.mend_disk();
    broker.advance(SECOND);
    assert!(!publisher.socket().blocked);
    assert_eq!(publisher.confirmed().len(), sent);
    broker.restart(Ending::PowerCut);
    assert_eq!(broker.drain("jobs"), numbered(0..sent));
}

#[test]
fn a_transient_backlog_that_fills_the_disk_blocks_its_publisher_too() {
    let broker = Setup::roomy().start();
    let publisher = broker.connect();
    publisher.declare_transient("jobs", &[]);
    broker.leave_free_on_disk(3 * MIB);
    let sent = flood(&publisher, "jobs");
    assert!(publisher.socket().blocked);

    let worker = broker.consumer("jobs", 0);
    let mut done = worker.work();
    broker.advance(5 * SECOND);
    done.extend(worker.work());
    assert_eq!(done, numbered(0..sent));
}

#[test]
fn a_stalled_disk_holds_its_publisher_and_stalls_neither_transient_traffic_nor_heartbeats() {
    let broker = Setup::roomy().start();
    let publisher = broker.connect_with(HEARTBEATS).confirming();
    publisher.declare("jobs", &[]);
    broker.stall_disk();
    let sent = flood(&publisher, "jobs");
    assert!(sent * 32 * KIB < 3 * MIB);
    (0..3).for_each(|_| assert_transient_traffic_flows(&broker));
    broker.advance(MINUTE);
    assert!(publisher.is_connected() && publisher.confirmed().is_empty());
    assert_eq!(publisher.socket().heartbeats, 60);

    broker.mend_disk();
    assert_eq!(publisher.confirmed().len(), sent);
}

#[test]
fn a_gate_whose_queue_is_stalled_holds_its_publisher_and_then_passes_everything() {
    let broker = Setup::roomy().start();
    let publisher = broker.connect_with(HEARTBEATS);
    publisher.declare("jobs", &[]);
    publisher.declare_exchange("once", "fanout", &[("x-message-deduplication", true.into())], &["jobs"]);
    broker.stall_store_of("jobs");
    publisher.publish_to("once", "", message("a").id("a"));
    // Duplicates wait for the original, and add nothing to what waits for the disk.
    let thousand = publisher.frames("once", "", &message("a").id("a")).repeat(1000);
    let stuck = (1..50).find(|_| {
        broker.at_once(|| publisher.write(&thousand));
        !publisher.socket().to_broker.is_empty()
    });
    assert!(stuck.is_some(), "the publisher is not held up");
    assert_transient_traffic_flows(&broker);

    broker.mend_disk();
    assert!(publisher.socket().to_broker.is_empty());
    assert_eq!(broker.total(|totals| totals.held), 0);
    assert_eq!(broker.drain("jobs"), ["a"]);
}

#[test]
fn a_client_that_consumes_on_the_connection_on_which_it_is_slowed_gets_through_everything() {
    let broker = Setup::roomy().start();
    let client = broker.connect_with(HEARTBEATS);
    client.declare("jobs", &[]);
    let worker = client.open_channel();
    worker.prefetch(5, false);
    worker.consume("jobs");
    broker.stall_disk();
    // A client with one thread does not read while it is stuck writing.
    client.stop_reading();
    let sent = flood(&client, "jobs");
    broker.advance(MINUTE);

    broker.mend_disk();
    assert!(client.is_connected() && client.socket().to_broker.is_empty());
    client.resume_reading();
    assert_eq!(worker.work(), numbered(0..sent));
}

#[test]
fn a_consumer_that_stops_reading_costs_bounded_memory_and_delays_no_one() {
    let broker = Setup::roomy().start();
    let (client, deaf) = (broker.connect(), broker.connect_with(HEARTBEATS));
    client.declare_transient("jobs", &[]);
    deaf.consume_with("jobs", Consume { no_ack: true, ..Consume::default() });
    deaf.stop_reading();
    let worker = broker.consumer("jobs", 10);
    client.publish_all("jobs", (0..1000).map(|number| message(number).sized(4 * KIB)));
    let done = worker.work().len();
    broker.advance(MINUTE);
    assert!(broker.connections().iter().all(|connection| connection.bytes_unsent < 512 << 10));

    deaf.resume_reading();
    assert!(done > 880);
    assert_eq!(done + deaf.received().len(), 1000);
}

#[test]
fn a_client_that_never_reads_gets_no_more_by_subscribing_again_and_again() {
    let broker = Setup::roomy().start();
    let deaf = broker.connect();
    deaf.declare_transient("jobs", &[]);
    deaf.publish("jobs", message("a").sized(MIB));
    let channels: Vec<_> = (0..100).map(|_| deaf.open_channel()).collect();
    deaf.stop_reading();
    for channel in &channels {
        broker.at_once(|| channel.consume("jobs"));
        broker.at_once(|| channel.close_channel());
    }
    let unsent = broker.connections()[0].bytes_unsent;
    assert!(unsent < 48 << 20, "{unsent} bytes wait for it");
}

#[test]
fn shards_that_fill_each_others_rings_both_go_on() {
    let broker = Setup { shards: 2, batches_per_ring: 1, ..Setup::roomy() }.start();
    let clients = [broker.publisher(), broker.publisher()];
    let queues = ["left", "right"];
    queues.into_iter().for_each(|queue| clients[0].declare_transient(queue, &[]));
    clients[0].declare_exchange("both", "fanout", &[], &queues);
    clients[0].consume("right");
    clients[1].consume("left");
    broker.at_once(|| {
        for client in &clients {
            (0..500).for_each(|number| client.publish_to("both", "", message(number).sized(6 * KIB)));
        }
    });
    clients.iter().for_each(|client| assert_eq!((client.confirmed().len(), client.received().len()), (500, 1000)));
}
