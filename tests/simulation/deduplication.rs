//! `x-message-deduplication`, on queues and on exchanges.

use std::sync::Arc;

use leveret::protocol::Value;
use leveret::protocol::method::ExchangeBind;
use leveret::store::{Declared, Disk, FileKind, check_disk};

use crate::harness::*;

const ON: (&str, Value) = ("x-message-deduplication", Value::Bool(true));

/// The exchange `in` leads to the queue `jobs`, and one of the two deduplicates.
fn declare(client: &Client, on_exchange: bool, arguments: Arguments) {
    let arguments = [&[ON], arguments].concat();
    let (of_exchange, of_queue) = if on_exchange { (&arguments[..], &[][..]) } else { (&[][..], &arguments[..]) };
    client.declare("jobs", of_queue);
    client.declare_exchange("in", "fanout", of_exchange, &["jobs"]);
}

fn send(client: &Client, ids: &[&str]) {
    ids.iter().for_each(|id| client.publish_to("in", "", message(id).id(id)));
}

#[test]
fn a_duplicate_is_confirmed_and_dropped_although_the_original_was_consumed_before_a_restart() {
    for on_exchange in [false, true] {
        with_each_ending(|broker, ending| {
            let client = broker.publisher();
            declare(&client, on_exchange, &[]);
            send(&client, &["a", "a", "b"]);
            (0..2).for_each(|_| client.publish_to("in", "", "no id"));
            assert_eq!(client.confirmed().len(), 5);
            assert_eq!(broker.drain("jobs"), ["a", "b", "no id", "no id"]);
            broker.advance(5);

            broker.restart(ending);
            send(&broker.connect(), &["b", "c", "a"]);
            assert_eq!(broker.drain("jobs"), ["c"]);
        });
    }
}

#[test]
fn a_publisher_that_sends_again_what_was_not_confirmed_gets_each_message_in_exactly_once() {
    for on_exchange in [false, true] {
        dying_at_every_step(|broker| {
            let (publisher, ids) = (broker.publisher(), ["a", "b", "c"]);
            declare(&publisher, on_exchange, &[]);
            broker.light_fuse();
            send(&publisher, &ids[..1]);
            broker.at_once(|| send(&publisher, &ids[1..]));

            broker.restart(Ending::PowerCut);
            let (unconfirmed, again) = (&ids[publisher.confirmed().len()..], broker.publisher());
            send(&again, unconfirmed);
            assert_eq!(again.confirmed().len(), unconfirmed.len());
            assert_eq!(broker.drain("jobs"), ids);
        });
    }
}

#[test]
fn a_consumer_does_not_get_a_message_as_new_both_before_a_crash_and_when_it_is_sent_again() {
    for on_exchange in [false, true] {
        dying_at_every_step(|broker| {
            let (publisher, consumer) = (broker.publisher(), broker.connect());
            declare(&publisher, on_exchange, &[]);
            consumer.consume("jobs");
            // The two go to the disk one after the other.
            broker.stall_disk();
            send(&publisher, &["a", "b"]);
            broker.light_fuse();
            broker.mend_disk();

            broker.restart(Ending::PowerCut);
            let again = broker.connect();
            again.consume("jobs");
            send(&again, &["a", "b"]);
            let (before, after) = (labels(&consumer.received()), again.received());
            assert_eq!(labels(&after), ["a", "b"]);
            assert!(after.iter().all(|it| it.redelivered || !before.contains(&it.label)), "{before:?}, {after:?}");
        });
    }
}

#[test]
fn an_urgent_message_that_waits_for_its_sync_holds_up_no_other() {
    let broker = Simulation::new();
    let client = broker.connect();
    declare(&client, false, &[("x-max-priority", 1.into())]);
    send(&client, &["synced"]);
    broker.stall_disk();
    client.publish("jobs", message("urgent").priority(1));
    client.consume("jobs");
    assert_eq!(labels(&client.received()), ["synced"]);
    broker.mend_disk();
    assert_eq!(labels(&client.received()), ["urgent"]);
}

#[test]
fn the_wait_for_its_sync_does_not_cost_a_message_its_waiting_consumer() {
    for (limit, shared) in ["x-message-ttl", "x-max-length"].into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let broker = Simulation::new();
        let client = broker.connect();
        declare(&client, false, &[(limit, 0.into())]);
        client.prefetch(2, shared);
        client.consume("jobs");
        broker.stall_disk();
        send(&broker.connect(), &["a", "b", "c"]);
        broker.advance(5);
        assert!(client.received().is_empty());

        broker.mend_disk();
        assert_eq!(labels(&client.received()), ["a", "b"]);
        assert_eq!(broker.report("jobs").depth.ready.count, 0);
    }
}

#[test]
fn a_duplicate_is_confirmed_only_once_the_original_is_safe() {
    for on_exchange in [false, true] {
        let broker = Simulation::new();
        let (first, second) = (broker.publisher(), broker.publisher());
        declare(&first, on_exchange, &[]);
        broker.stall_store_of("jobs");
        [&first, &second].into_iter().for_each(|publisher| send(publisher, &["a"]));
        assert!(second.confirmed().is_empty());
        broker.mend_disk();
        assert_eq!(second.confirmed(), [1]);
    }
}

#[test]
fn a_duplicate_is_confirmed_when_a_crash_has_taken_a_transient_message_from_behind_the_original() {
    let broker = Simulation::new();
    let client = broker.connect();
    declare(&client, true, &[]);
    broker.stall_store_of("jobs");
    broker.at_once(|| {
        send(&client, &["a"]);
        client.publish_to("in", "", message("lost").id("lost").transient());
    });
    broker.end(Ending::Kill);

    let again = broker.unnoticed(|| {
        broker.start();
        broker.stall_disk();
        broker.publisher()
    });
    send(&again, &["a"]);
    broker.mend_disk();
    assert_eq!(again.confirmed(), [1]);
    assert_eq!(broker.drain("jobs"), ["a"]);
}

#[test]
fn the_cache_forgets_the_oldest_ids_beyond_its_size_also_after_a_restart() {
    for on_exchange in [false, true] {
        with_each_ending(|broker, ending| {
            let client = broker.connect();
            declare(&client, on_exchange, &[("x-cache-size", 2.into())]);
            send(&client, &["a", "b", "c"]);
            broker.restart(ending);
            send(&broker.connect(), &["b", "c", "a", "b"]);
            assert_eq!(broker.drain("jobs"), ["a", "b", "c", "a", "b"]);
        });
    }
}

#[test]
fn an_id_counts_for_the_time_that_the_cache_or_its_message_says() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        declare(&client, false, &[("x-cache-ttl", 10_000.into()), ("x-deduplication-header", "order".into())]);
        let messages =
            [message("short").header("order", 1), message("long").header("order", 2).header("x-cache-ttl", 60_000)];
        client.publish_all("jobs", messages.clone());
        broker.restart(ending);
        broker.advance(20 * SECOND);
        broker.connect().publish_all("jobs", messages);
        assert_eq!(broker.drain("jobs"), ["short", "long", "short"]);
    });
}

#[test]
fn a_transient_message_that_a_restart_took_can_be_sent_again() {
    for on_exchange in [false, true] {
        let broker = Simulation::new();
        declare(&broker.connect(), on_exchange, &[]);
        broker.connect().publish_to("in", "", message("a").id("a").transient());
        broker.restart(Ending::Stop);
        send(&broker.connect(), &["a"]);
        assert_eq!(broker.drain("jobs"), ["a"]);
    }
}

/// The exchange `in` deduplicates, and the queue `jobs` behind it has room for one message.
fn declare_narrow(client: &Client) {
    client.declare("jobs", &[("x-max-length", 1.into()), ("x-overflow", "reject-publish".into())]);
    client.declare_exchange("in", "fanout", &[ON], &["jobs"]);
}

#[test]
fn a_message_that_a_full_queue_refused_can_be_sent_again() {
    let broker = Simulation::new();
    let client = broker.publisher();
    declare_narrow(&client);
    broker.at_once(|| send(&client, &["a", "b", "b"]));
    assert_eq!(client.refused(), [2, 3]);
    assert_eq!(broker.drain("jobs"), ["a"]);
    send(&client, &["b"]);
    assert_eq!(broker.drain("jobs"), ["b"]);
}

#[test]
fn a_crash_does_not_turn_a_refusal_into_a_confirm() {
    dying_at_every_step(|broker| {
        let publisher = broker.publisher();
        declare_narrow(&publisher);
        send(&publisher, &["a"]);
        broker.light_fuse();
        send(&publisher, &["b"]);
        broker.advance(5);

        broker.restart(Ending::PowerCut);
        assert_eq!(broker.drain("jobs"), ["a"]);
        send(&broker.connect(), &["b"]);
        assert_eq!(broker.drain("jobs"), ["b"]);
    });
}

#[test]
fn a_repair_that_makes_a_gate_count_from_zero_keeps_no_new_message_out() {
    for shard in 0..3 {
        let broker = Simulation::new();
        declare(&broker.connect(), true, &[]);
        send(&broker.connect(), &["a", "b"]);
        // An idle store leaves all that it knows to its checkpoint.
        broker.advance(MINUTE);
        broker.end(Ending::Stop);
        let disk = broker.disk();
        let mut checkpoints = disk.list().unwrap();
        checkpoints.retain(|id| id.kind() == FileKind::Checkpoint);
        checkpoints.sort();
        disk.remove(checkpoints[shard]).unwrap();
        assert!(check_disk(Arc::new(disk), Declared::default(), true).unwrap().repaired);

        broker.start();
        broker.drain("jobs");
        send(&broker.connect(), &["c"]);
        assert_eq!(broker.drain("jobs"), ["c"]);
    }
}

#[test]
fn ids_are_in_no_checkpoint_and_leave_the_disk_with_the_cache() {
    let broker = Setup::roomy().start();
    let client = broker.connect();
    client.declare("jobs", &[ON, ("x-cache-size", 5000.into())]);
    client.consume_with("jobs", Consume { no_ack: true, ..Consume::default() });
    let mut used = Vec::new();
    for round in 0..8 {
        client.publish_all("jobs", numbered(round * 5000..(round + 1) * 5000).iter().map(|id| message("a").id(id)));
        broker.advance(MINUTE);
        used.push(broker.disk().used_bytes());
    }
    assert!(used[7] < used[0] + 512 * KIB as u64, "{used:?}");
    let written = broker.disk().written_bytes();
    broker.restart(Ending::Stop);
    assert!(broker.disk().written_bytes() < written + 16 * KIB as u64);
    broker.connect().publish_all("jobs", ["35000", "39999", "34999"].map(|id| message(id).id(id)));
    assert_eq!(broker.drain("jobs"), ["34999"]);
}

#[test]
fn thousands_of_ids_that_share_a_batch_are_all_remembered_after_a_restart() {
    let broker = Setup::roomy().start();
    let ids: Vec<_> = (0..3000).map(|number| number.to_string()).collect();
    let ids: Vec<_> = ids.iter().map(String::as_str).collect();
    let client = broker.publisher();
    declare(&client, false, &[("x-cache-size", 10_000.into())]);
    broker.stall_disk();
    broker.at_once(|| send(&client, &ids));
    broker.mend_disk();
    assert_eq!(client.confirmed().len(), ids.len());

    broker.restart(Ending::PowerCut);
    let client = broker.connect();
    broker.at_once(|| send(&client, &ids));
    assert_eq!(broker.drain("jobs").len(), ids.len());
}

#[test]
fn a_dead_letter_that_comes_back_for_a_retry_is_no_duplicate_of_itself() {
    for on_exchange in [false, true] {
        let broker = Simulation::new();
        let client = broker.connect();
        declare(&client, on_exchange, &[]);
        client.declare("wait", &[("x-message-ttl", 100.into()), ("x-dead-letter-exchange", "in".into())]);
        broker.set_policy("jobs", &[("dead-letter-exchange", "".into()), ("dead-letter-routing-key", "wait".into())]);
        send(&client, &["a"]);
        for _ in 0..2 {
            client.reject(&client.get("jobs"));
            broker.advance(SECOND);
        }
        send(&client, &["a"]);
        assert_eq!(broker.drain("jobs"), ["a"]);
    }
}

#[test]
fn two_deduplicating_exchanges_may_be_bound_to_each_other() {
    let broker = Simulation::new();
    let client = broker.publisher();
    declare(&client, true, &[]);
    client.declare_exchange("other", "fanout", &[ON], &[]);
    for (source, destination) in [("in", "other"), ("other", "in")] {
        client.ask(&ExchangeBind { source, destination, ..Default::default() });
    }
    broker.at_once(|| (0..300).for_each(|number| send(&client, &[&number.to_string()])));
    assert_eq!(client.confirmed().len(), 300);
    assert_eq!(broker.drain("jobs"), numbered(0..300));
}

#[test]
fn a_remembered_id_takes_at_most_36_bytes_and_a_full_cache_does_not_grow() {
    let weigh = |size: i64, count| {
        let broker = Setup::roomy().start();
        let client = broker.connect();
        client.declare("jobs", &[ON, ("x-cache-size", size.into())]);
        client.publish_all("jobs", numbered(0..count).iter().map(|id| message("a").id(id)));
        broker.restart(Ending::Stop);
        broker.kill_and_weigh()
    };
    let (small, overrun, large) = (weigh(1000, 1000), weigh(1000, 9000), weigh(9000, 9000));
    assert!(overrun < small + 16 * KIB, "{small} bytes when full, and {overrun} later");
    assert!(large < small + 8000 * 36, "{small} bytes for a few, and {large} for many");
}
