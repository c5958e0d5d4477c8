//! Browsing a queue, and replaying its dead letters.

use leveret::mail::Replay;

use crate::harness::*;

/// Has each of `labels` die by rejection in `queue`, which sends it to `dead`.
fn reject_all(client: &Client, queue: &str, labels: &[&str]) {
    for &label in labels {
        client.publish(queue, label);
        client.reject(&client.get(queue));
    }
}

#[test]
fn browsing_reaches_anywhere_in_a_backlog_and_changes_nothing() {
    let broker = Setup::roomy().start();
    let client = broker.connect();
    client.declare("jobs", &[]);
    client.publish_all("jobs", (0..1000).map(|number| message(number).sized(2 * KIB)));
    let taken = [(); 3].map(|()| client.get("jobs"));
    client.requeue(&taken[1]);

    assert_eq!(broker.browse("jobs", 0, 2), [redelivered("1"), fresh("3")]);
    assert_eq!(broker.browse("jobs", 400, 300), numbered(402..702));
    assert_eq!(broker.browse("jobs", 997, 10), ["999"]);
    assert!(broker.browse("jobs", 998, 10).is_empty());
    let rest = broker.drain("jobs");
    assert_eq!(rest[1..], numbered(3..1000));
    assert!(rest[1..].iter().all(|delivery| !delivery.redelivered));
}

#[test]
fn browsing_shows_priorities_in_the_order_of_delivery_and_streams_with_their_offsets() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare("jobs", &[("x-max-priority", 3.into())]);
    client.declare("log", &[("x-queue-type", "stream".into())]);
    for queue in ["jobs", "log"] {
        client.publish_all(queue, (0..6).map(|number| message(number).priority(number % 3)));
    }
    broker.restart(Ending::Kill);
    assert_eq!(broker.browse("jobs", 1, 4), ["5", "1", "4", "0"]);
    assert_eq!(broker.browse("log", 4, 1)[0].number("x-stream-offset"), Some(4));
}

#[test]
fn replay_sends_each_letter_back_to_the_queue_in_which_it_died_and_only_there() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        ["left", "right"].into_iter().for_each(|queue| client.declare_with_dead_letters(queue, "dead", &[]));
        client.declare_exchange("both", "fanout", &[], &["left", "right"]);
        client.publish_to("both", "", "a");
        client.reject(&client.get("left"));
        client.ack(&client.get("right"));
        reject_all(&client, "right", &["b"]);
        client.publish("dead", "never died");
        broker.advance(5);
        broker.restart(ending);

        let replay = broker.replay("dead", None, None);
        assert_eq!(replay, Some(Replay { total: 3, examined: 3, replayed: 2, ..Replay::default() }));
        broker.restart(ending);
        assert_eq!(["left", "right", "dead"].map(|queue| broker.drain(queue)), [["a"], ["b"], ["never died"]]);
    });
}

#[test]
fn replay_takes_the_first_so_many_or_those_of_one_reason() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare_with_dead_letters("jobs", "dead", &[]);
    reject_all(&client, "jobs", &["a", "b", "c"]);
    client.publish("jobs", message("expired").expiration(0));

    assert_eq!(broker.replay("dead", None, Some("expired")).map(|replay| replay.replayed), Some(1));
    assert_eq!(broker.replay("dead", Some(2), None).map(|replay| replay.replayed), Some(2));
    assert_eq!(broker.drain("jobs"), ["expired", "a", "b"]);
    assert_eq!(broker.drain("dead"), [fresh("c")]);
}

#[test]
fn a_letter_whose_queue_is_gone_or_full_stays_and_is_reported() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare_with_dead_letters("gone", "dead", &[]);
    client.declare_with_dead_letters("narrow", "dead", &[("x-max-length", 1.into())]);
    reject_all(&client, "gone", &["a"]);
    reject_all(&client, "narrow", &["b", "c"]);
    client.delete("gone");

    let replay = broker.replay("dead", None, None);
    assert_eq!(replay, Some(Replay { total: 3, examined: 3, replayed: 1, gone: 1, full: 1, forbidden: 0 }));
    assert_eq!(broker.drain("dead"), ["a", "c"]);
}

#[test]
fn a_letter_stays_when_its_queue_is_being_deleted() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare_with_dead_letters("jobs", "dead", &[]);
    broker.stall_store_of("dead");
    reject_all(&client, "jobs", &["a"]);
    broker.at_once(|| client.delete("jobs"));
    broker.replay("dead", None, None);
    broker.mend_disk();
    assert_eq!(broker.drain("dead"), ["a"]);
}

#[test]
fn a_replay_that_races_the_deletion_of_a_queue_reports_it_as_gone() {
    for steps in 0..40 {
        let broker = Setup { seed: steps as u64, ..Setup::default() }.start();
        let client = broker.connect();
        client.declare_with_dead_letters("jobs", "dead", &[]);
        reject_all(&client, "jobs", &["a"]);
        broker.unnoticed(|| client.delete("jobs"));
        broker.run(steps / 4, 0);
        let replay = broker.replay("dead", None, None).expect("it ends");
        assert_eq!((replay.full, replay.replayed + replay.gone), (0, 1));
        assert_eq!(broker.drain("dead").len() as u64, replay.gone);
    }
}

#[test]
fn a_letter_that_dies_again_is_not_replayed_twice_in_one_run() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare_with_dead_letters("jobs", "dead", &[("x-message-ttl", 0.into())]);
    client.publish_all("jobs", ["a", "b"]);
    assert_eq!(broker.replay("dead", None, None).map(|replay| replay.replayed), Some(2));
    let dead = broker.drain("dead");
    assert_eq!(dead, ["a", "b"]);
    assert_eq!(dead[0].deaths(), [("jobs", "expired", 2)]);
}

#[test]
fn a_letter_leaves_only_when_its_copy_is_safe_and_consumers_wait_until_then() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare_with_dead_letters("jobs", "dead", &[("x-message-deduplication", true.into())]);
    client.publish("jobs", message("a").id("a"));
    client.reject(&client.get("jobs"));
    client.publish("dead", "never died");
    broker.stall_store_of("jobs");
    assert_eq!(broker.replay("dead", None, None), None);
    let worker = broker.consumer("dead", 0);
    assert_eq!(broker.report("dead").replay.map(|progress| (progress.examined, progress.replayed)), Some((2, 0)));
    assert_eq!(broker.depth("dead"), (2, 0));

    broker.mend_disk();
    assert_eq!(worker.received(), ["never died"]);
    assert_eq!(broker.drain("jobs"), ["a"]);
}

#[test]
fn a_crash_during_a_replay_loses_nothing() {
    dying_at_every_step(|broker| {
        let client = broker.connect();
        client.declare_with_dead_letters("jobs", "dead", &[]);
        reject_all(&client, "jobs", &["a", "b", "c"]);
        broker.restart(Ending::Stop);
        broker.light_fuse();
        let replay = broker.replay("dead", None, None);

        broker.restart(Ending::PowerCut);
        let (back, left) = (broker.drain("jobs"), broker.drain("dead"));
        assert!(back == ["a", "b", "c"] || left == ["a", "b", "c"], "{back:?} are back and {left:?} are left");
        assert!(replay.is_none() || left.is_empty());
    });
}
