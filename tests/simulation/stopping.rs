//! Stopping in good order.

use leveret::protocol::method::ExchangeBind;

use crate::harness::*;

#[test]
fn what_was_published_before_the_signal_is_confirmed_before_clients_are_closed() {
    let broker = Simulation::new();
    let publisher = broker.publisher();
    publisher.declare("jobs", &[]);
    publisher.declare_exchange("once", "fanout", &[("x-message-deduplication", true.into())], &["jobs"]);
    broker.stall_disk();
    publisher.publish("jobs", "a");
    publisher.publish_to("once", "", message("b").id("b"));
    broker.signal_stop();
    broker.advance(MINUTE);
    assert!(broker.is_running() && publisher.is_connected());

    broker.mend_disk();
    assert_eq!((publisher.confirmed().len(), publisher.socket().close_code), (2, Some(320)));
    assert!(!broker.is_running());
    broker.start();
    assert_eq!(broker.drain("jobs"), ["a", "b"]);
}

#[test]
fn a_publish_that_is_passing_two_gates_at_the_signal_is_confirmed() {
    for seed in 0..20 {
        let broker = Setup { seed, ..Setup::default() }.start();
        let publisher = broker.publisher();
        publisher.declare("jobs", &[]);
        publisher.declare_exchange("later", "x-delayed-message", &[("x-delayed-type", "fanout".into())], &["jobs"]);
        publisher.declare_exchange("once", "fanout", &[("x-message-deduplication", true.into())], &[]);
        publisher.ask(&ExchangeBind { source: "once", destination: "later", ..Default::default() });
        broker.stall_disk();
        ["a", "a", "b"].into_iter().for_each(|id| publisher.publish_to("once", "", message(id).id(id)));
        broker.signal_stop();
        broker.mend_disk();
        assert_eq!((publisher.confirmed().len(), broker.is_running()), (3, false));
        broker.start();
        assert_eq!(broker.drain("jobs"), ["a", "b"]);
    }
}

#[test]
fn nothing_is_handed_out_after_the_signal() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare("jobs", &[]);
    client.publish_all("jobs", ["a", "b"]);
    let worker = broker.consumer("jobs", 1);
    broker.stall_disk();
    broker.signal_stop();
    assert_eq!(worker.work(), ["a"]);

    broker.mend_disk();
    broker.restart(Ending::Stop);
    assert_eq!(broker.drain("jobs"), [fresh("b")]);
}

#[test]
fn acks_rejections_and_publishes_that_cross_the_brokers_close_still_count() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare_with_dead_letters("jobs", "dead", &[]);
    client.publish_all("jobs", ["acked", "rejected"]);
    let taken = [(); 2].map(|()| client.get("jobs"));
    client.stop_reading();
    broker.signal_stop();
    client.ack(&taken[0]);
    client.reject(&taken[1]);
    client.publish("jobs", "late");
    client.resume_reading();
    assert!(!broker.is_running());

    broker.start();
    assert_eq!(broker.drain("jobs"), ["late"]);
    assert_eq!(broker.drain("dead"), ["rejected"]);
}

#[test]
fn an_ack_behind_a_get_that_the_stop_overtakes_still_counts() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare("jobs", &[]);
    client.publish_all("jobs", ["a", "b"]);
    let taken = client.get("jobs");
    client.stop_reading();
    broker.signal_stop();
    broker.at_once(|| {
        client.ask_for("jobs", false);
        client.ack(&taken);
    });
    client.resume_reading();
    broker.restart(Ending::Stop);
    assert_eq!(broker.drain("jobs"), [fresh("b")]);
}

#[test]
fn clients_that_do_not_answer_delay_the_stop_by_less_than_two_seconds() {
    let broker = Simulation::new();
    let (deaf, shaking_hands) = (broker.connect(), broker.open_socket(Tuning::default()));
    deaf.stop_reading();
    broker.signal_stop();
    assert!(!shaking_hands.is_connected());
    assert!(!broker.at_once(|| broker.connect()).is_connected());
    broker.advance(1500);
    assert!(!broker.is_running());
}

#[test]
fn a_stop_counts_as_no_failed_delivery() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare_with_dead_letters("jobs", "dead", &[("x-delivery-limit", 0.into())]);
    client.publish("jobs", "a");
    client.consume("jobs");
    broker.restart(Ending::Stop);
    assert_eq!(broker.drain("jobs"), [redelivered("a")]);
}

#[test]
fn a_crash_in_the_middle_of_a_stop_loses_nothing() {
    dying_at_every_step(|broker| {
        let client = broker.publisher();
        client.declare("jobs", &[]);
        client.publish_all("jobs", ["a", "b"]);
        client.get("jobs");
        broker.light_fuse();
        broker.signal_stop();
        broker.restart(Ending::PowerCut);
        let found = broker.drain("jobs");
        assert_eq!(found, ["a", "b"]);
        assert!(found[0].redelivered);
    });
}
