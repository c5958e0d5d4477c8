//! The wall clock is read once, at the start. So the broker sees it jump only across a restart.

use crate::harness::*;

const YEAR: u64 = 365 * DAY;

fn restart_with_clock_at(broker: &Simulation, ending: Ending, millis: u64) {
    broker.end(ending);
    broker.set_clock(millis);
    broker.start();
}

fn contents<const N: usize>(broker: &Simulation, queues: [&str; N]) -> [String; N] {
    queues.map(|queue| labels(&broker.browse(queue, 0, 10)).join(" "))
}

/// Leaves a message in each place that goes by time.
fn fill(broker: &Simulation, label: &str) {
    let client = broker.publisher();
    client.declare_with_dead_letters("expiring", "dead", &[("x-message-ttl", 60_000.into())]);
    client.declare("plain", &[]);
    client.declare("due", &[]);
    client.declare_exchange("later", "x-delayed-message", &[("x-delayed-type", "fanout".into())], &["due"]);
    client.declare("unique", &[("x-message-deduplication", true.into()), ("x-cache-ttl", 60_000.into())]);
    client.declare("stream", &[("x-queue-type", "stream".into()), ("x-max-age", "1m".into())]);
    ["expiring", "plain", "stream"].into_iter().for_each(|queue| client.publish(queue, label));
    client.publish_to("later", "", message(label).delay(MINUTE));
    client.publish("unique", message(label).id("id"));
    assert_eq!(client.confirmed().len(), 5);
}

#[test]
fn a_clock_that_has_jumped_forwards_makes_everything_due_and_loses_nothing() {
    with_each_ending(|broker, ending| {
        fill(broker, "old");
        restart_with_clock_at(broker, ending, broker.now() + 50 * YEAR);
        fill(broker, "new");
        let found = contents(broker, ["dead", "expiring", "due", "plain", "unique"]);
        assert_eq!(found, ["old", "new", "old", "old new", "old new"]);
    });
}

#[test]
fn a_clock_that_has_jumped_back_makes_nothing_early_and_loses_nothing() {
    for back_to in [|now| now - DAY, |_| 0] {
        with_each_ending(|broker, ending| {
            fill(broker, "old");
            let true_time = broker.now();
            restart_with_clock_at(broker, ending, back_to(true_time));
            fill(broker, "new");
            broker.advance(2 * MINUTE);
            assert_eq!(contents(broker, ["dead", "due", "plain", "unique"]), ["", "new", "old new", "old"]);
            restart_with_clock_at(broker, ending, true_time + 2 * MINUTE);
            assert_eq!(contents(broker, ["dead", "due"]), ["old new", "new old"]);
        });
    }
}
