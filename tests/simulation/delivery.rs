//! Consumers and confirms, with publisher, queue and consumer on different shards.

use leveret::protocol::Value;
use leveret::protocol::method::{BasicAck, QueueDeclare};

use crate::harness::*;

#[test]
fn a_multiple_confirm_covers_only_what_is_safe() {
    let broker = Simulation::new();
    let publisher = broker.publisher();
    ["quick", "slow"].into_iter().for_each(|queue| publisher.declare(queue, &[]));
    broker.stall_store_of("slow");
    broker.at_once(|| ["quick", "quick", "slow", "quick", "quick"].map(|queue| publisher.publish(queue, "a")));
    assert_eq!(publisher.confirmed(), [1, 2, 4, 5]);
    broker.mend_disk();
    assert_eq!(publisher.confirmed(), [1, 2, 4, 5, 3]);
}

#[test]
fn every_copy_of_a_body_of_many_frames_is_the_same() {
    let broker = Setup { choppy: true, ..Setup::roomy() }.start();
    let queues = ["a", "b", "c", "d", "e"];
    let publisher = broker.connect_with(Tuning { frame_max: 4096, ..Tuning::default() });
    queues.into_iter().for_each(|queue| publisher.declare(queue, &[]));
    publisher.declare_exchange("all", "fanout", &[], &queues);
    let readers = [("a", 4096), ("b", 20_000), ("c", 131_072)].map(|(queue, frame_max)| {
        let reader = broker.connect_with(Tuning { frame_max, ..Tuning::default() });
        reader.consume(queue);
        reader
    });
    publisher.publish_to("all", "", message("large").sized(300 * KIB));
    readers.iter().for_each(|reader| assert_eq!(reader.received(), ["large"]));

    broker.restart(Ending::PowerCut);
    queues.into_iter().for_each(|queue| assert_eq!(broker.drain(queue), ["large"]));
}

#[test]
fn a_delivery_to_a_slow_consumer_completes_although_its_queue_is_purged_and_deleted() {
    let broker = Setup::roomy().start();
    let (client, slow) = (broker.connect(), broker.connect_with(Tuning { socket_bytes: KIB, ..Tuning::default() }));
    client.declare("jobs", &[]);
    slow.consume("jobs");
    slow.stop_reading();
    client.publish_all("jobs", [message("large").sized(MIB), message("behind")]);
    client.purge("jobs");
    client.delete("jobs");
    broker.advance(5 * SECOND);

    slow.resume_reading();
    assert_eq!(slow.received(), ["large"]);
    assert_eq!(slow.heard().cancelled, ["jobs"]);
}

#[test]
fn a_cancelled_consumer_keeps_its_messages_until_its_channel_closes() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare("jobs", &[]);
    client.publish_all("jobs", ["a", "b"]);
    let cancelled = broker.consumer("jobs", 0);
    cancelled.cancel("jobs");
    let next = broker.consumer("jobs", 0);
    assert_eq!(broker.depth("jobs"), (0, 2));
    assert!(next.received().is_empty());

    cancelled.close_channel();
    cancelled.close();
    assert_eq!(next.received(), [redelivered("a"), redelivered("b")]);
}

#[test]
fn a_standby_consumer_takes_over_in_order_when_the_active_one_vanishes() {
    with_each_ending(|broker, ending| {
        broker.connect().declare("jobs", &[("x-single-active-consumer", true.into())]);
        broker.restart(ending);
        let (active, standby) = (broker.consumer("jobs", 1), broker.consumer("jobs", 0));
        broker.connect().publish_all("jobs", ["a", "b"]);
        assert_eq!(active.received(), ["a"]);
        assert!(standby.received().is_empty());

        active.vanish();
        assert_eq!(standby.received(), [redelivered("a"), fresh("b")]);
    });
}

#[test]
fn a_consumer_of_lower_priority_gets_only_what_the_higher_has_no_room_for() {
    let broker = Simulation::new();
    let (client, preferred) = (broker.connect(), broker.connect());
    client.declare("jobs", &[]);
    let spare = broker.consumer("jobs", 0);
    preferred.prefetch(1, false);
    preferred.consume_with("jobs", Consume { arguments: &[("x-priority", 5.into())], ..Consume::default() });
    client.publish_all("jobs", ["a", "b"]);
    assert_eq!(preferred.work(), ["a"]);
    client.publish("jobs", "c");
    assert_eq!(preferred.received(), ["c"]);
    assert_eq!(spare.received(), ["b"]);
}

#[test]
fn a_shared_prefetch_limit_holds_across_shards_and_starves_no_queue() {
    let broker = Simulation::new();
    let (client, queues) = (broker.connect(), ["a", "b", "c"]);
    for queue in queues {
        client.declare(queue, &[]);
        client.publish_all(queue, (0..20).map(message));
    }
    broker.restart(Ending::Stop);
    let worker = broker.connect();
    worker.prefetch(4, true);
    queues.into_iter().for_each(|queue| worker.consume(queue));
    assert_eq!(worker.heard().deliveries.len(), 4);

    let done = worker.work();
    assert_eq!(done.len(), 60);
    assert!(queues.into_iter().all(|queue| done[..20].iter().any(|delivery| delivery.consumer == queue)));
}

#[test]
fn a_shared_prefetch_limit_lets_a_message_through_that_is_larger_than_the_memory_budget() {
    let broker = Setup { memory: KIB, ..Setup::default() }.start();
    let (worker, client) = (broker.connect(), broker.connect());
    ["first", "jobs"].into_iter().for_each(|queue| client.declare(queue, &[]));
    client.publish("jobs", message("large").sized(2 * KIB));
    worker.prefetch(1, true);
    worker.consume("jobs");
    assert_eq!(worker.received(), ["large"]);
}

#[test]
fn acks_on_a_channel_that_the_broker_is_closing_are_ignored() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare("jobs", &[]);
    client.publish("jobs", "a");
    let held = client.get("jobs");
    broker.at_once(|| {
        client.send(&BasicAck { tag: 99, multiple: false });
        client.ack(&held);
    });
    assert_eq!(client.close_code(), Some(406));
    assert_eq!(client.open_channel().get("jobs"), redelivered("a"));
}

#[test]
fn a_channel_that_holds_a_message_for_half_an_hour_is_closed_and_the_next_gets_it() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare("jobs", &[]);
    client.publish("jobs", "a");
    let (stuck, next) = (broker.consumer("jobs", 0), broker.consumer("jobs", 0));
    broker.advance(30 * MINUTE);
    assert_eq!(stuck.close_code(), None);

    broker.advance(1);
    assert_eq!((stuck.close_code(), stuck.is_connected()), (Some(406), true));
    assert_eq!(next.received(), [redelivered("a")]);
}

#[test]
fn the_consumer_time_out_counts_for_each_message_and_a_consumer_may_set_its_own() {
    with_each_ending(|broker, ending| {
        broker.connect().declare("jobs", &[("x-consumer-timeout", 1000.into())]);
        broker.restart(ending);
        let (publisher, patient, getter) = (broker.connect(), broker.connect(), broker.connect());
        publisher.publish_all("jobs", ["a", "b"]);
        getter.get("jobs");
        patient
            .consume_with("jobs", Consume { arguments: &[("x-consumer-timeout", 5000.into())], ..Consume::default() });
        let first = patient.received_one();

        broker.advance(1001);
        assert_eq!(getter.close_code(), Some(406));
        broker.advance(3000);
        patient.ack(&first);
        broker.advance(2000);
        assert_eq!(patient.close_code(), None);
        broker.advance(1);
        assert_eq!(patient.close_code(), Some(406));
    });
}

#[test]
fn a_client_that_did_not_announce_a_capability_is_not_sent_it() {
    let broker = Setup::roomy().start();
    let old = broker.connect_with(Tuning { capable: false, ..Tuning::default() });
    ["read", "written"].into_iter().for_each(|queue| old.declare(queue, &[]));
    old.consume("read");
    broker.connect().delete("read");
    broker.leave_free_on_disk(0);
    old.publish("written", message("a").sized(MIB));
    old.publish("written", "b");

    assert!(broker.connections().iter().any(|connection| connection.blocked));
    assert!(!old.socket().blocked);
    assert!(old.heard().cancelled.is_empty());
}

#[test]
fn retired_arguments_and_far_times_are_accepted_again_after_a_restart() {
    let broker = Simulation::new();
    let arguments =
        [("x-ha-policy", "all".into()), ("x-queue-mode", "lazy".into()), ("x-message-ttl", (1 << 33).into())];
    let client = broker.connect();
    client.declare("jobs", &arguments);
    client.publish("jobs", message("a").header("sent", Value::Timestamp(u64::MAX)).expiration(1 << 34));
    broker.restart(Ending::Kill);
    broker.connect().declare("jobs", &arguments);
    broker.advance(1 << 33);
    assert_eq!(broker.depth("jobs"), (1, 0));
    broker.advance(1);
    assert_eq!(broker.depth("jobs"), (0, 0));
}

#[test]
fn churn_of_connections_queues_bindings_and_consumers_leaves_nothing_behind() {
    let [(few, _), (many, disk)] = [20, 120].map(|rounds| {
        let broker = Simulation::new();
        for round in 0..rounds {
            let (client, name) = (broker.publisher(), format!("queue {round}"));
            client.declare_as(QueueDeclare { queue: "own", exclusive: true, ..Default::default() }, &[]);
            client.declare(&name, &[("x-delivery-limit", 5.into()), ("x-message-deduplication", true.into())]);
            client.declare_exchange(&name, "x-delayed-message", &[("x-delayed-type", "topic".into())], &[&name, "own"]);
            client.publish_to(&name, "", message("now").id("now"));
            client.publish_to(&name, "", message("later").delay(DAY));
            client.requeue(&client.get(&name));
            client.consume(&name);
            client.delete_exchange(&name);
            client.delete(&name);

            let requester = client.open_channel();
            let invalid = Consume { no_ack: true, arguments: &[("x-priority", "high".into())], ..Consume::default() };
            broker.at_once(|| requester.consume_with("amq.rabbitmq.reply-to", invalid));
            if round % 2 == 0 { client.close() } else { client.vanish() }
        }
        broker.advance(MINUTE);
        assert!(broker.connections().is_empty());
        (broker.kill_and_weigh(), broker.disk().used_bytes())
    });
    assert!(many < few + 16 * KIB, "{few} bytes after a few rounds, and {many} after many");
    assert!(disk < 4096, "{disk} bytes are on disk");
}

#[test]
fn under_a_shared_limit_a_ttl_or_length_of_zero_drops_only_what_there_is_no_room_for() {
    for (seed, argument) in (0..8).zip(["x-message-ttl", "x-max-length"].into_iter().cycle()) {
        let broker = Setup { seed, ..Setup::default() }.start();
        let (client, worker) = (broker.connect(), broker.connect());
        worker.prefetch(3, true);
        for queue in ["left", "right"] {
            client.declare_with_dead_letters(queue, "dead", &[(argument, 0.into())]);
            worker.consume(queue);
        }
        client.declare_exchange("both", "fanout", &[], &["left", "right"]);
        client.publish_to("both", "", "a");
        broker.at_once(|| client.publish_all("left", ["b", "c"]));
        client.publish("right", "d");
        assert_eq!(broker.drain("dead"), ["c", "d"]);
        assert_eq!(worker.work(), ["a", "a", "b"]);

        client.publish("right", "e");
        assert_eq!(worker.work(), ["e"]);
    }
}
