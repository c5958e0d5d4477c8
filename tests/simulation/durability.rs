//! What a restart keeps, and what it does not.

use std::io::IoSlice;
use std::sync::Arc;

use leveret::protocol::method::{ExchangeDeclare, QueueBind, QueueDeclare};
use leveret::store::{Declared, Disk, FileKind, check_disk};

use crate::harness::*;

#[test]
fn persistent_messages_in_durable_queues_outlive_the_broker_and_nothing_else_does() {
    with_each_ending(|broker, ending| {
        let publisher = broker.publisher();
        publisher.declare("durable", &[]);
        publisher.declare_transient("transient", &[]);
        publisher.declare_as(QueueDeclare { queue: "own", durable: true, exclusive: true, ..Default::default() }, &[]);
        publisher.publish("transient", "a");
        publisher.publish_all("durable", [message("b"), message("c").transient(), message("d")]);

        broker.restart(ending);
        assert_eq!((broker.queue_id("transient"), broker.queue_id("own")), (None, None));
        assert_eq!(broker.depth("durable"), (2, 0));
        assert_eq!(broker.drain("durable"), ["b", "d"]);
    });
}

#[test]
fn what_was_confirmed_is_there_whole_and_in_order_whenever_the_power_fails() {
    dying_at_every_step(|broker| {
        let publisher = broker.publisher();
        ["left", "right"].into_iter().for_each(|queue| publisher.declare(queue, &[]));
        publisher.declare_exchange("both", "fanout", &[], &["left", "right"]);
        broker.light_fuse();
        (0..3).for_each(|number| publisher.publish_to("both", "", message(number).sized(2000)));

        broker.restart(Ending::PowerCut);
        for queue in ["left", "right"] {
            let found = broker.drain(queue);
            assert!(found.len() >= publisher.confirmed().len());
            assert_eq!(found, numbered(0..found.len()));
        }
    });
}

#[test]
fn nothing_is_lost_behind_the_torn_tail_of_an_earlier_crash() {
    let broker = Simulation::new();
    broker.connect().declare("jobs", &[]);
    let mut confirmed = Vec::new();
    for life in 0..20 {
        let publisher = broker.publisher();
        broker.die_after_disk_operations(life);
        let sent: Vec<_> = (0..5).map(|number| format!("{life}.{number}")).collect();
        sent.iter().for_each(|label| publisher.publish("jobs", message(label).sized(300)));
        broker.restart(Ending::PowerCut);
        confirmed.extend_from_slice(&sent[..publisher.confirmed().len()]);
    }
    let mut found = labels(&broker.drain("jobs"));
    found.retain(|label| confirmed.contains(label));
    assert!(!confirmed.is_empty());
    assert_eq!(found, confirmed);
}

#[test]
fn a_confirm_waits_for_every_durable_queue_that_the_message_reached() {
    let broker = Simulation::new();
    let publisher = broker.publisher();
    ["quick", "slow"].into_iter().for_each(|queue| publisher.declare(queue, &[]));
    publisher.declare_exchange("both", "fanout", &[], &["quick", "slow"]);
    broker.stall_store_of("slow");
    publisher.publish_to("both", "", "a");
    assert!(publisher.confirmed().is_empty());
    broker.mend_disk();
    assert_eq!(publisher.confirmed(), [1]);
}

#[test]
fn a_confirm_waits_until_the_queue_itself_is_on_disk() {
    let broker = Simulation::new();
    let (declarer, publisher) = (broker.connect(), broker.publisher());
    broker.stall_definitions();
    broker.at_once(|| declarer.declare("new", &[]));
    publisher.publish("new", "a");
    assert!(declarer.is_waiting());
    assert!(publisher.confirmed().is_empty());

    broker.mend_disk();
    assert!(!declarer.is_waiting());
    assert_eq!(publisher.confirmed(), [1]);
}

#[test]
fn a_durable_declaration_that_was_answered_outlives_a_power_cut() {
    dying_at_every_step(|broker| {
        let client = broker.connect();
        broker.light_fuse();
        client.declare("jobs", &[]);
        client.ask(&ExchangeDeclare { exchange: "in", kind: "fanout", durable: true, ..Default::default() });
        client.ask(&QueueBind { queue: "jobs", exchange: "in", ..Default::default() });

        broker.restart(Ending::PowerCut);
        if !client.is_waiting() {
            broker.connect().publish_to("in", "", "a");
            assert_eq!(broker.drain("jobs"), ["a"]);
        }
    });
}

#[test]
fn a_persistent_message_is_synced_at_once_without_confirms_too() {
    let broker = Simulation::new();
    let publisher = broker.connect();
    publisher.declare("jobs", &[]);
    publisher.publish("jobs", "a");
    broker.restart(Ending::PowerCut);
    assert_eq!(broker.drain("jobs"), ["a"]);
}

#[test]
fn a_publisher_that_drops_in_the_middle_of_a_body_leaves_nothing() {
    let broker = Simulation::new();
    let publisher = broker.connect_with(Tuning { frame_max: 4096, ..Tuning::default() });
    publisher.declare("jobs", &[]);
    let written = broker.disk().written_bytes();
    publisher.write(&publisher.frames("", "jobs", &message("a").sized(20 * KIB))[..10 * KIB]);
    publisher.vanish();
    assert_eq!((broker.depth("jobs"), broker.disk().written_bytes()), ((0, 0), written));
}

#[test]
fn acked_messages_stay_gone_and_unacked_ones_come_back_marked() {
    with_each_ending(|broker, ending| {
        let publisher = broker.publisher();
        publisher.declare("jobs", &[]);
        publisher.publish_all("jobs", ["a", "b", "c"]);
        let worker = broker.consumer("jobs", 0);
        worker.ack(&worker.received()[1]);
        broker.advance(5);

        broker.restart(ending);
        assert_eq!(broker.drain("jobs"), [redelivered("a"), redelivered("c")]);
    });
}

#[test]
fn a_message_that_nobody_saw_is_fresh_after_a_stop_and_marked_for_good_by_a_crash() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare("jobs", &[]);
    client.publish_all("jobs", ["seen", "unseen"]);
    client.get("jobs");
    broker.restart(Ending::Stop);
    assert_eq!(broker.browse("jobs", 0, 9), [redelivered("seen"), fresh("unseen")]);

    broker.restart(Ending::Kill);
    broker.connect().publish("jobs", "new");
    broker.restart(Ending::Stop);
    assert_eq!(broker.drain("jobs"), [redelivered("seen"), redelivered("unseen"), fresh("new")]);
}

#[test]
fn a_purge_that_was_answered_outlives_a_power_cut() {
    dying_at_every_step(|broker| {
        let client = broker.connect();
        client.declare("jobs", &[]);
        client.publish_all("jobs", ["held", "a", "b"]);
        client.get("jobs");
        broker.light_fuse();
        client.purge("jobs");

        broker.restart(Ending::PowerCut);
        let found = broker.drain("jobs");
        assert!(found == ["held"] || (client.is_waiting() && found == ["held", "a", "b"]), "{found:?}");
    });
}

#[test]
fn a_deleted_queue_stays_gone_and_a_new_one_of_its_name_starts_empty() {
    for queue_type in ["classic", "quorum", "stream"] {
        dying_at_every_step(|broker| {
            let mut arguments = vec![("x-queue-type", queue_type.into())];
            arguments.extend((queue_type == "stream").then_some(("x-stream-max-segment-size-bytes", 1.into())));
            let client = broker.connect();
            client.declare("jobs", &arguments);
            client.publish_all("jobs", ["a", "b"]);
            broker.light_fuse();
            client.delete("jobs");
            broker.advance(5);

            broker.restart(Ending::PowerCut);
            if !client.is_waiting() {
                assert_eq!(broker.queue_id("jobs"), None);
                broker.connect().declare("jobs", &arguments);
                assert_eq!(broker.depth("jobs"), (0, 0));
            }
        });
    }
}

#[test]
fn the_disk_comes_to_rest_while_one_message_stays_unacked_and_later_ones_never_reach_it() {
    let broker = Simulation::new();
    let client = broker.publisher();
    client.declare("jobs", &[]);
    client.publish("jobs", "held");
    client.get("jobs");
    client.consume_with("jobs", Consume { no_ack: true, ..Consume::default() });
    client.publish("jobs", "passing");
    broker.advance(5 * SECOND);
    assert!(broker.is_asleep());

    broker.restart(Ending::Stop);
    assert_eq!(broker.drain("jobs"), [redelivered("held")]);
}

#[test]
fn a_stream_and_a_retrying_queue_go_on_after_a_repair_has_given_up_some_of_their_messages() {
    let broker = Simulation::new();
    let client = broker.connect();
    let small = ("x-stream-max-segment-size-bytes", 500.into());
    client.declare("log", &[("x-queue-type", "stream".into()), ("x-max-age", "1h".into()), small]);
    client.declare("jobs", &[("x-delayed-retry-min", 60_000.into())]);
    ["log", "jobs"].into_iter().for_each(|queue| (0..30).for_each(|it| client.publish(queue, message(it).sized(300))));
    (0..30).for_each(|_| client.requeue(&client.get("jobs")));
    broker.advance(5 * SECOND);
    broker.end(Ending::Stop);

    let disk = broker.disk();
    for id in disk.list().unwrap().into_iter().filter(|id| id.kind() == FileKind::Segment) {
        disk.open(id).unwrap().write(100, &mut [IoSlice::new(b"damage")]).unwrap();
    }
    check_disk(Arc::new(disk), Declared::default(), true).unwrap();
    broker.start();
    assert!((1..30).contains(&broker.depth("log").0));
    broker.advance(DAY);
    assert_eq!(broker.depth("log"), (0, 0));
    assert!((1..30).contains(&broker.drain("jobs").len()));
}

#[test]
fn names_of_255_bytes_in_any_script_are_kept() {
    let broker = Simulation::new();
    let name = format!("../{}", "兎/.я".repeat(36));
    assert_eq!(name.len(), 255);
    let client = broker.publisher();
    client.declare(&name, &[]);
    client.declare_exchange(&name, "fanout", &[], &[&name]);
    client.publish_to(&name, &name, "a");
    broker.restart(Ending::PowerCut);
    broker.connect().publish_to(&name, &name, "b");
    assert_eq!(broker.drain(&name), ["a", "b"]);
}
