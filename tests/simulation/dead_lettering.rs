//! Dead letters on their way between shards.

use leveret::mail::Counter;

use crate::harness::*;

const AT_LEAST_ONCE: [(&str, &str); 5] = [
    ("x-queue-type", "quorum"),
    ("x-dead-letter-strategy", "at-least-once"),
    ("x-overflow", "reject-publish"),
    ("x-dead-letter-exchange", ""),
    ("x-dead-letter-routing-key", "dead"),
];

#[test]
fn a_crash_never_loses_a_message_on_its_way_to_the_dead_letter_queue() {
    dying_at_every_step(|broker| {
        let client = broker.publisher();
        client.declare_with_dead_letters("jobs", "dead", &[("x-max-length", 2.into())]);
        client.publish_all("jobs", [message("rejected"), message("pushed out")]);
        let held = client.get("jobs");
        client.publish("jobs", message("expired").expiration(10));
        broker.light_fuse();
        client.reject(&held);
        client.publish("jobs", "last");
        broker.advance(20);

        broker.restart(Ending::PowerCut);
        let found = [broker.drain("jobs"), broker.drain("dead")].concat();
        for label in ["rejected", "pushed out", "expired"] {
            assert!(found.iter().any(|delivery| *delivery == label), "{label} is not among {found:?}");
        }
    });
}

#[test]
fn messages_that_expire_while_the_broker_is_down_are_dead_lettered_at_the_start() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        client.declare_with_dead_letters("jobs", "dead", &[]);
        client.publish_all("jobs", (0..30).map(|number| message(number).expiration(MINUTE)));
        broker.end(ending);
        broker.advance(DAY);

        broker.start();
        let dead = broker.drain("dead");
        assert_eq!(dead, numbered(0..30));
        assert_eq!(dead[0].deaths(), [("jobs", "expired", 1)]);
        assert_eq!(broker.depth("jobs"), (0, 0));
    });
}

#[test]
fn dead_letters_arrive_while_a_flood_of_them_is_still_expiring() {
    const FLOOD: usize = 20_000;
    let broker = Setup { shards: 1, ..Setup::roomy() }.start();
    let client = broker.connect();
    client.declare_transient("dead", &[]);
    let burial = [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into())];
    client.declare_transient("jobs", &burial);
    broker.at_once(|| client.publish_all("jobs", (0..FLOOD).map(|number| message(number).expiration(MINUTE))));
    let mourner = broker.consumer("dead", 0);

    broker.run(0, MINUTE + 1);
    let mut arrivals = Vec::new();
    let mut arrived = 0;
    while arrived < FLOOD {
        broker.run(1, 0);
        arrived += mourner.received().len();
        arrivals.push(arrived);
        assert!(arrivals.len() < FLOOD, "only {arrived} have arrived");
    }
    assert!(arrivals[arrivals.len() / 8] > 0, "none came in the first eighth of {} steps", arrivals.len());
}

#[test]
fn a_rejected_message_that_has_left_memory_is_read_back_for_its_burial() {
    let broker = Setup { memory: 0, ..Setup::default() }.start();
    let client = broker.connect();
    client.declare_with_dead_letters("jobs", "dead", &[]);
    client.publish_all("jobs", ["a", "b", "c"]);
    let worker = broker.consumer("jobs", 0);
    assert_eq!(broker.report("jobs").resident, 0);
    worker.received().iter().rev().for_each(|delivery| worker.reject(delivery));
    assert_eq!(broker.drain("dead"), ["c", "b", "a"]);
}

#[test]
fn a_loop_goes_on_across_restarts_for_as_long_as_a_rejection_is_part_of_it() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        let to = |queue| [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", queue)];
        client.declare("work", &to("wait".into()));
        client.declare("wait", &[&to("work".into())[..], &[("x-message-ttl", 1000.into())]].concat());
        client.publish("work", "a");
        for _ in 0..3 {
            let worker = broker.connect();
            worker.reject(&worker.get("work"));
            broker.advance(5);
            broker.restart(ending);
            broker.advance(1001);
        }
        assert_eq!(broker.browse("work", 0, 9)[0].deaths(), [("wait", "expired", 3), ("work", "rejected", 3)]);
    });
}

#[test]
fn a_loop_of_expiries_alone_is_cut_although_a_restart_falls_into_it() {
    let broker = Simulation::new();
    let client = broker.connect();
    for (queue, next) in [("ping", "pong"), ("pong", "ping")] {
        let (exchange, key) = (("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", next.into()));
        client.declare(queue, &[exchange, key, ("x-message-ttl", 100.into())]);
    }
    client.publish("ping", "a");
    broker.advance(150);
    broker.restart(Ending::PowerCut);
    assert_eq!(broker.depth("pong"), (1, 0));
    broker.advance(100);
    assert_eq!([broker.depth("ping"), broker.depth("pong")], [(0, 0); 2]);
}

#[test]
fn an_at_least_once_dead_letter_waits_through_a_restart_for_a_queue_to_take_it() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        client.declare("jobs", &AT_LEAST_ONCE.map(|(name, value)| (name, value.into())));
        client.publish_all("jobs", ["a", "b"]);
        (0..2).for_each(|_| client.reject(&client.get("jobs")));
        broker.advance(3 * SECOND);

        broker.restart(ending);
        broker.connect().declare("dead", &[("x-max-length", 1.into()), ("x-overflow", "reject-publish".into())]);
        for label in ["a", "b"] {
            broker.advance(SECOND);
            assert_eq!(broker.drain("dead"), [label]);
        }
        broker.advance(SECOND);
        assert_eq!(broker.depth("dead"), (0, 0));
    });
}

#[test]
fn dead_letters_that_nobody_takes_count_towards_the_length_limit() {
    let broker = Simulation::new();
    let client = broker.publisher();
    let mut arguments = AT_LEAST_ONCE.map(|(name, value)| (name, value.into())).to_vec();
    arguments.extend([("x-max-length", 2.into()), ("x-message-ttl", 0.into())]);
    client.declare("jobs", &arguments);
    ["a", "b", "c"].into_iter().for_each(|label| client.publish("jobs", label));
    assert_eq!((client.confirmed(), client.refused()), (vec![1, 2], vec![3]));
}

#[test]
fn dead_letters_are_made_no_faster_than_the_disk_takes_them() {
    let broker = Setup::roomy().start();
    let client = broker.publisher();
    client.declare_with_dead_letters("jobs", "dead", &[]);
    let worker = broker.consumer("jobs", 0);
    client.publish_all("jobs", (0..40).map(|number| message(number).sized(MIB)));
    let held = worker.received();
    broker.stall_disk();
    held.iter().for_each(|delivery| worker.reject(delivery));
    let made = broker.report("jobs").counters.get(Counter::DeadLettered);
    assert!((1..20).contains(&made), "{made}");

    broker.mend_disk();
    broker.advance(SECOND);
    assert_eq!(labels(&broker.drain("dead")), numbered(0..40));
}
