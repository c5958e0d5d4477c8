//! Expiry, limits and priorities, across restarts.

use leveret::protocol::method::QueueDeclare;

use crate::harness::*;

#[test]
fn time_to_live_runs_on_across_a_restart() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        client.declare("by queue", &[("x-message-ttl", 10_000.into())]);
        client.declare("by message", &[]);
        client.publish("by queue", "a");
        client.publish("by message", message("b").expiration(10_000));
        let deadline = broker.now() + 10_000;
        broker.advance(4000);

        broker.restart(ending);
        broker.advance(deadline - broker.now());
        assert_eq!([broker.depth("by queue"), broker.depth("by message")], [(1, 0); 2]);
        broker.advance(1);
        assert_eq!([broker.depth("by queue"), broker.depth("by message")], [(0, 0); 2]);
    });
}

#[test]
fn an_expired_message_behind_the_head_is_never_delivered() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare("jobs", &[]);
    client.publish_all("jobs", [message("a"), message("stale").expiration(10), message("b")]);
    broker.advance(11);
    assert_eq!(broker.drain("jobs"), ["a", "b"]);
}

#[test]
fn an_unused_queue_expires_for_good_and_a_restart_counts_as_use() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        client.declare("jobs", &[("x-expires", 1000.into())]);
        client.publish("jobs", "a");
        broker.advance(900);
        broker.restart(ending);
        broker.advance(1000);
        assert_eq!(broker.depth("jobs"), (1, 0));

        broker.advance(1);
        assert_eq!(broker.queue_id("jobs"), None);
        broker.restart(ending);
        assert_eq!(broker.queue_id("jobs"), None);
    });
}

#[test]
fn a_durable_auto_delete_queue_outlives_the_broker_and_goes_with_its_last_consumer() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        client.declare_as(QueueDeclare { queue: "jobs", durable: true, auto_delete: true, ..Default::default() }, &[]);
        client.publish("jobs", "a");
        client.consume("jobs");
        broker.restart(ending);
        let worker = broker.consumer("jobs", 0);
        assert_eq!(worker.received(), [redelivered("a")]);
        worker.vanish();
        assert_eq!(broker.queue_id("jobs"), None);
    });
}

#[test]
fn length_limits_count_what_a_restart_has_kept() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        client.declare("dropping", &[("x-max-length", 3.into())]);
        client.declare("refusing", &[("x-max-length-bytes", 3500.into()), ("x-overflow", "reject-publish".into())]);
        let large = |label| message(label).sized(1000);
        for queue in ["dropping", "refusing"] {
            client.publish_all(queue, [large("lost").transient(), large("a"), large("b")]);
        }

        broker.restart(ending);
        let publisher = broker.publisher();
        ["dropping", "refusing"].into_iter().for_each(|queue| publisher.publish_all(queue, [large("c"), large("d")]));
        assert_eq!(publisher.refused(), [4]);
        assert_eq!(broker.drain("dropping"), ["b", "c", "d"]);
        assert_eq!(broker.drain("refusing"), ["a", "b", "c"]);
    });
}

#[test]
fn a_policy_trims_a_backlog_that_is_on_disk_and_outlives_the_broker() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        client.declare("jobs", &[]);
        client.publish_all("jobs", (0..50).map(message));
        broker.restart(ending);
        broker.set_policy("jobs", &[("max-length", 3.into())]);
        assert_eq!(broker.depth("jobs"), (3, 0));

        broker.restart(ending);
        broker.connect().publish("jobs", message(50));
        assert_eq!(broker.drain("jobs"), numbered(48..51));
    });
}

#[test]
fn priorities_order_old_and_new_messages_together() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        client.declare("jobs", &[("x-max-priority", 5.into())]);
        client.publish_all("jobs", [message("low"), message("high").priority(5), message("mid").priority(2)]);
        broker.restart(ending);
        broker.connect().publish_all("jobs", [message("capped").priority(200), message("new mid").priority(2)]);
        assert_eq!(broker.drain("jobs"), ["high", "capped", "mid", "new mid", "low"]);
    });
}

#[test]
fn a_quorum_queue_keeps_transient_messages_too_and_serves_two_urgent_ones_for_each_other() {
    with_each_ending(|broker, ending| {
        let client = broker.publisher();
        client.declare("jobs", &[("x-queue-type", "quorum".into())]);
        client.publish_all("jobs", ["a", "b"].map(|label| message(label).transient()));
        client.publish_all("jobs", ["X", "Y", "Z"].map(|label| message(label).priority(5)));
        broker.restart(ending);
        assert_eq!(broker.drain("jobs"), ["X", "Y", "a", "Z", "b"]);
    });
}

#[test]
fn alternate_and_consistent_hash_exchanges_route_alike_on_any_number_of_shards() {
    with_each_ending(|broker, ending| {
        let (client, queues) = (broker.connect(), ["left", "right"]);
        client.declare_exchange("spread", "x-consistent-hash", &[], &[]);
        client.declare_exchange("in", "direct", &[("alternate-exchange", "spread".into())], &[]);
        for queue in queues {
            client.declare(queue, &[]);
            client.bind(queue, "spread", "1");
        }
        let spread = || {
            let publisher = broker.connect();
            numbered(0..20).into_iter().for_each(|key| publisher.publish_to("in", &key, message(&key)));
            let found = queues.map(|queue| labels(&broker.drain(queue)));
            broker.advance(5);
            found
        };
        let before = spread();
        assert!(before.iter().all(|share| (1..20).contains(&share.len())));
        broker.restart(ending);
        assert_eq!(spread(), before);
    });
}

#[test]
fn declaring_a_queue_that_is_being_deleted_waits_for_that_to_end() {
    let broker = Simulation::new();
    let (deleter, declarer) = (broker.connect(), broker.connect());
    deleter.declare_with_dead_letters("jobs", "dead", &[("x-message-ttl", 0.into())]);
    broker.stall_store_of("dead");
    deleter.publish("jobs", "a");
    broker.at_once(|| deleter.delete("jobs"));
    broker.at_once(|| declarer.declare_with_dead_letters("jobs", "dead", &[("x-message-ttl", 0.into())]));
    assert!(deleter.is_waiting() && declarer.is_waiting());

    broker.mend_disk();
    assert!(!deleter.is_waiting() && !declarer.is_waiting());
    assert_eq!((broker.depth("jobs"), broker.depth("dead")), ((0, 0), (1, 0)));
}
