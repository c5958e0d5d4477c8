//! How connections begin and end.

use leveret::protocol::method::{BasicAck, ChannelOpen};

use crate::harness::*;

#[test]
fn a_handshake_has_ten_seconds_however_its_bytes_dribble() {
    let broker = Simulation::new();
    let (mute, dribbler) = (broker.open_socket(Tuning::default()), broker.open_socket(Tuning::default()));
    dribbler.greet();
    for byte in [1, 0, 0, 0, 0, 0, 200, 0, 10] {
        broker.advance(SECOND);
        dribbler.write(&[byte]);
    }
    broker.advance(SECOND - 1);
    assert!(mute.is_connected() && dribbler.is_connected());
    broker.advance(1);
    assert!(!mute.is_connected() && !dribbler.is_connected());
}

#[test]
fn a_silent_consumer_loses_its_unacked_message_to_the_next() {
    let broker = Simulation::new();
    let silent = broker.connect_with(Tuning { heartbeat_seconds: 10, ..Tuning::default() });
    silent.declare("jobs", &[]);
    silent.consume("jobs");
    broker.connect().publish("jobs", "resize");
    assert_eq!(silent.received(), [fresh("resize")]);
    let standby = broker.consumer("jobs", 0);
    broker.advance(MINUTE);

    silent.socket().silent = true;
    broker.advance(20 * SECOND);
    assert!(standby.received().is_empty());
    broker.advance(5 * SECOND);
    assert_eq!(standby.received(), [redelivered("resize")]);
}

#[test]
fn what_a_client_sent_before_it_vanished_still_counts() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare("jobs", &[]);
    client.publish("jobs", "a");
    let held = client.get("jobs");
    broker.at_once(|| {
        client.declare("results", &[]);
        client.publish("results", "b");
        client.ack(&held);
        client.vanish();
    });
    assert_eq!((broker.depth("jobs"), broker.depth("results")), ((0, 0), (1, 0)));
}

/// A consumer without a prefetch limit, on a queue with more than its socket holds.
fn busy_consumer(broker: &Simulation) -> Client {
    let client = broker.connect();
    client.declare_transient("jobs", &[]);
    client.publish_all("jobs", (0..500).map(|number| message(number).sized(4 * KIB)));
    client.stop_reading();
    broker.at_once(|| client.consume("jobs"));
    client
}

#[test]
fn a_client_under_full_load_closes_without_having_to_read_the_backlog() {
    let broker = Setup::roomy().start();
    let client = busy_consumer(&broker);
    broker.at_once(|| client.close());
    assert_eq!(broker.depth("jobs"), (500, 0));
    client.resume_reading();
    assert!(client.socket().cut_off && client.received().len() < 200);
}

#[test]
fn the_broker_drops_a_client_under_full_load_that_ignores_its_close() {
    let broker = Setup::roomy().start();
    let client = busy_consumer(&broker);
    client.send(&ChannelOpen::default());
    client.send(&BasicAck { tag: 1, multiple: false });
    assert_eq!(broker.depth("jobs"), (500, 0));
    broker.advance(10 * SECOND);
    assert!(client.socket().cut_off);
}

#[test]
fn a_connection_that_may_move_keeps_the_order_of_all_that_it_sends() {
    for seed in 0..300 {
        let broker = Setup { seed, choppy: true, ..Setup::roomy() }.start();
        (0..=seed % 3).for_each(|_| broker.connect().declare("jobs", &[]));
        let client = broker.publisher();
        broker.at_once(|| {
            if seed % 2 == 0 {
                client.send(&BasicAck { tag: 0, multiple: true });
            }
            client.publish_all("jobs", (0..50).map(message));
        });
        client.publish_all("jobs", (50..55).map(message));
        assert_eq!((client.confirmed().len(), labels(&broker.drain("jobs"))), (55, numbered(0..55)), "seed {seed}");
    }
}

#[test]
fn only_aiormq_waits_for_the_answer_to_its_close() {
    let broker = Simulation::new();
    for (product, waits) in [("aiormq", true), ("pika", false)] {
        let client = broker.connect_with(Tuning { product, ..Tuning::default() });
        broker.at_once(|| client.close());
        let is_answered = || client.socket().channels[&0].answered == 4;
        assert_eq!(is_answered(), !waits);
        broker.advance(5);
        assert!(is_answered());
    }
}
