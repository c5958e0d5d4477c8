//! Delivery counts, the delivery limit and retries with back-off.

use leveret::protocol::method::BasicReject;

use crate::harness::*;

/// How long a message is away each time that it is given back.
fn back_offs(arguments: Arguments) -> [u64; 4] {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare("jobs", arguments);
    client.publish("jobs", "a");
    let worker = broker.consumer("jobs", 1);
    let mut held = worker.received_one();
    [(); 4].map(|()| {
        let since = broker.now();
        worker.requeue(&held);
        broker.advance(MINUTE);
        held = worker.received_one();
        (held.at - since) / 10 * 10
    })
}

#[test]
fn back_off_is_constant_linear_or_exponential_up_to_its_maximum() {
    let (all, min) = (("x-delayed-retry-type", "all".into()), ("x-delayed-retry-min", 100.into()));
    let (max, multiplier) = (("x-delayed-retry-max", 350.into()), ("x-delayed-retry-multiplier", 3.into()));
    assert_eq!(back_offs(&[all, min]), [100; 4]);
    assert_eq!(back_offs(&[all, min, max]), [100, 200, 300, 350]);
    assert_eq!(back_offs(&[min]), [100, 200, 300, 400]);
    assert_eq!(back_offs(&[all, min, multiplier]), [100, 300, 900, 2700]);
    assert_eq!(back_offs(&[all, min, multiplier, max]), [100, 300, 350, 350]);
    assert_eq!(back_offs(&[("x-delayed-retry-type", "disabled".into()), min]), [0; 4]);
}

#[test]
fn the_retry_type_says_which_way_of_giving_back_waits() {
    for (retry_type, at_once) in [("failed", "nacked"), ("returned", "rejected")] {
        let broker = Simulation::new();
        let client = broker.connect();
        client.declare("jobs", &[("x-delayed-retry-type", retry_type.into()), ("x-delayed-retry-min", 100.into())]);
        client.publish_all("jobs", ["nacked", "rejected"]);
        let (nacked, rejected) = (client.get("jobs"), client.get("jobs"));
        client.requeue(&nacked);
        client.send(&BasicReject { tag: rejected.tag, requeue: true });
        assert_eq!(broker.drain("jobs"), [at_once]);
    }
}

#[test]
fn a_waiting_message_holds_up_neither_the_queue_nor_the_prefetch_window() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare("jobs", &[("x-delayed-retry-min", 1000.into())]);
    client.publish_all("jobs", ["poison", "a", "b"]);
    let worker = broker.consumer("jobs", 1);
    worker.requeue(&worker.received_one());
    assert_eq!(worker.work(), ["a", "b"]);
    assert_eq!(broker.report("jobs").delayed, 1);
    broker.advance(1001);
    assert_eq!(worker.work(), [redelivered("poison")]);
}

#[test]
fn a_back_off_and_its_count_outlive_the_broker() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        client.declare("jobs", &[("x-delayed-retry-min", 10_000.into())]);
        client.publish_all("jobs", [message("held"), message("lost").transient(), message("waiting"), message("new")]);
        let taken = [(); 3].map(|()| client.get("jobs"));
        client.requeue(&taken[2]);
        let due = broker.now() + 10_001;
        broker.advance(5);

        broker.restart(ending);
        let worker = broker.consumer("jobs", 0);
        assert_eq!(worker.work(), ["held", "new"]);
        broker.advance(MINUTE);
        let retried = worker.received_one();
        assert_eq!((&*retried.label, retried.at, retried.number("x-delivery-count")), ("waiting", due, Some(1)));
    });
}

#[test]
fn retries_end_in_the_dead_letter_queue_however_often_the_broker_restarts() {
    for queue_type in ["classic", "quorum"] {
        with_each_ending(|broker, ending| {
            let client = broker.connect();
            let arguments = [("x-queue-type", queue_type.into()), ("x-delivery-limit", 2.into())];
            client.declare_with_dead_letters("jobs", "dead", &arguments);
            client.publish("jobs", "poison");
            for count in [None, Some(1), Some(2)] {
                let worker = broker.consumer("jobs", 1);
                assert_eq!(worker.received_one().number("x-delivery-count"), count);
                worker.vanish();
                broker.advance(5);
                broker.restart(ending);
            }
            assert_eq!(broker.depth("jobs"), (0, 0));
            assert_eq!(broker.drain("dead")[0].deaths(), [("jobs", "delivery_limit", 1)]);
        });
    }
}

#[test]
fn a_purge_takes_waiting_messages_too_and_for_good() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        client.declare("jobs", &[("x-delayed-retry-min", 1000.into())]);
        client.publish("jobs", "a");
        client.requeue(&client.get("jobs"));
        client.purge("jobs");
        broker.restart(ending);
        broker.advance(MINUTE);
        assert_eq!(broker.depth("jobs"), (0, 0));
    });
}
