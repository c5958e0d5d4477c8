//! Exchanges of type `x-delayed-message`.

use leveret::protocol::ArrayBuf;

use crate::harness::*;

fn declare_delayed(client: &Client, queues: &[&str]) {
    queues.iter().for_each(|queue| client.declare(queue, &[]));
    client.declare_exchange("later", "x-delayed-message", &[("x-delayed-type", "fanout".into())], queues);
}

#[test]
fn each_message_is_due_by_its_own_deadline_even_years_and_a_restart_away() {
    with_each_ending(|broker, ending| {
        let (publisher, start) = (broker.publisher(), broker.now());
        declare_delayed(&publisher, &["jobs"]);
        for delay in [1000 * DAY, 30 * SECOND, DAY, 10 * SECOND] {
            publisher.publish_to("later", "", message(delay).delay(delay));
        }
        publisher.publish_to("later", "", message("lost").delay(DAY).transient());
        assert_eq!(publisher.confirmed().len(), 5);

        broker.restart(ending);
        let worker = broker.connect();
        worker.consume_with("jobs", Consume { no_ack: true, ..Consume::default() });
        broker.advance(2000 * DAY);
        let waits: Vec<_> = worker.received().iter().map(|it| (it.at - start - 1, it.number("x-delay"))).collect();
        assert_eq!(waits, [10 * SECOND, 30 * SECOND, DAY, 1000 * DAY].map(|delay| (delay, Some(-(delay as i64)))));
    });
}

#[test]
fn a_message_without_a_positive_delay_is_routed_at_once() {
    let broker = Simulation::new();
    let client = broker.connect();
    declare_delayed(&client, &["jobs"]);
    let messages = [message("none"), message("zero").delay(0), message("negative").header("x-delay", -5)];
    messages.into_iter().for_each(|message| client.publish_to("later", "", message));
    assert_eq!(broker.drain("jobs"), ["none", "zero", "negative"]);
}

#[test]
fn messages_that_fall_due_while_the_broker_is_down_come_at_the_start_in_the_order_of_their_deadlines() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        declare_delayed(&client, &["jobs"]);
        (0..40).rev().for_each(|number| client.publish_to("later", "", message(number).delay(MINUTE + number)));
        broker.end(ending);
        broker.advance(DAY);
        broker.start();
        assert_eq!(broker.drain("jobs"), numbered(0..40));
    });
}

#[test]
fn a_message_is_routed_by_the_bindings_of_the_moment_when_it_is_due_and_lives_from_then() {
    let broker = Simulation::new();
    let client = broker.connect();
    declare_delayed(&client, &[]);
    client.publish_to("later", "", message("a").delay(MINUTE).expiration(SECOND));
    client.declare("jobs", &[]);
    client.bind("jobs", "later", "");
    broker.advance(MINUTE + SECOND);
    assert_eq!(broker.drain("jobs"), ["a"]);
}

#[test]
fn each_queue_gets_a_delayed_message_exactly_once_whenever_the_power_fails() {
    dying_at_every_step(|broker| {
        let publisher = broker.publisher();
        declare_delayed(&publisher, &["left", "right"]);
        (0..3).for_each(|number| publisher.publish_to("later", "", message(number).delay(10 + number / 2)));
        broker.light_fuse();
        broker.advance(20);

        broker.restart(Ending::PowerCut);
        ["left", "right"].into_iter().for_each(|queue| assert_eq!(broker.drain(queue), numbered(0..3)));
    });
}

#[test]
fn a_message_that_a_consumer_saw_before_its_queue_had_synced_it_comes_back_marked() {
    let broker = Simulation::new();
    let client = broker.connect();
    declare_delayed(&client, &["jobs"]);
    client.consume("jobs");
    broker.stall_store_of("jobs");
    client.publish_to("later", "", message("a").delay(1));
    broker.advance(10);
    assert_eq!(client.received(), [fresh("a")]);
    broker.restart(Ending::PowerCut);
    assert_eq!(broker.drain("jobs"), [redelivered("a")]);
}

#[test]
fn an_exchange_whose_deletion_a_crash_has_undone_loses_no_later_message() {
    let broker = Simulation::new();
    let client = broker.connect();
    declare_delayed(&client, &["jobs"]);
    client.publish_to("later", "", message("before").delay(1));
    broker.advance(10);
    broker.stall_definitions();
    broker.at_once(|| client.delete_exchange("later"));
    broker.advance(SECOND);

    broker.restart(Ending::Kill);
    broker.connect().publish_to("later", "", message("after").delay(1));
    broker.advance(10);
    assert_eq!(broker.drain("jobs"), ["before", "after"]);
}

#[test]
fn deleting_the_exchange_drops_its_waiting_messages_and_frees_their_disk() {
    let broker = Simulation::new();
    let client = broker.connect();
    declare_delayed(&client, &["jobs"]);
    (0..50).for_each(|number| client.publish_to("later", "", message(number).sized(KIB).delay(MINUTE)));
    client.delete_exchange("later");
    declare_delayed(&client, &["jobs"]);
    broker.advance(DAY);
    assert_eq!(broker.depth("jobs"), (0, 0));
    assert!(broker.disk().used_bytes() < 4096);
}

#[test]
fn a_waiting_message_keeps_its_body_on_disk_and_at_most_32_bytes_in_memory() {
    let [few, many] = [2000, 16_000].map(|count| {
        let broker = Setup { memory: 64 * KIB, ..Setup::roomy() }.start();
        let client = broker.connect();
        declare_delayed(&client, &["jobs"]);
        let waiting = message("a").sized(200).delay(DAY);
        client.write(&client.frames("later", "", &waiting).repeat(count));
        broker.restart(Ending::Stop);
        broker.kill_and_weigh()
    });
    assert!(many < few + 14_000 * 32, "{few} bytes for a few, and {many} for many");
}

#[test]
fn a_message_that_topic_patterns_would_take_too_long_over_waits_until_they_are_gone() {
    let broker = Simulation::new();
    let client = broker.publisher();
    ["jobs", "wild"].into_iter().for_each(|queue| client.declare(queue, &[]));
    let arguments = [("x-delayed-type", "topic".into()), ("x-message-deduplication", true.into())];
    client.declare_exchange("later", "x-delayed-message", &arguments, &[]);
    client.bind("jobs", "later", "job");
    client.bind("wild", "later", &("#.a.".repeat(63) + "z"));
    let copies = ArrayBuf::from_iter([&*("a.".repeat(127) + "a"); 200]);
    client.publish_to("later", "job", message("refused").id("a").header("CC", &copies));
    client.publish_to("later", "job", message("passes").id("a"));
    assert_eq!(broker.drain("jobs"), ["passes"]);

    client.publish_to("later", "job", message("costly").delay(SECOND).header("CC", &copies));
    broker.advance(2 * SECOND);
    client.publish_to("later", "job", message("behind").delay(SECOND));
    client.publish_to("later", "job", message("refused too").id("b"));
    broker.advance(2 * SECOND);
    assert_eq!((client.confirmed(), client.refused(), broker.depth("jobs")), (vec![2, 3, 4], vec![1, 5], (0, 0)));

    client.delete("wild");
    broker.advance(2 * SECOND);
    assert_eq!(broker.drain("jobs"), ["costly", "behind"]);
}
