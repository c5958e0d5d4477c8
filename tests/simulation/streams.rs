//! Streams: offsets, readers and retention.

use leveret::protocol::Value;

use crate::harness::*;

const STREAM: (&str, Value) = ("x-queue-type", Value::Str(b"stream"));

fn reader<'a>(broker: &Simulation, start: impl Into<Value<'a>>) -> Client {
    let reader = broker.connect();
    reader.prefetch(50, false);
    reader.consume_with("log", Consume { arguments: &[("x-stream-offset", start.into())], ..Consume::default() });
    reader
}

fn offsets(deliveries: &[Delivery]) -> Vec<i64> {
    deliveries.iter().map(|delivery| delivery.number("x-stream-offset").expect("it has an offset")).collect()
}

#[test]
fn readers_start_by_offset_or_time_in_what_was_written_before_a_restart() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        client.declare("log", &[STREAM]);
        let start = broker.now();
        for number in 0..20 {
            client.publish("log", message(number).transient());
            broker.advance(MINUTE);
        }
        broker.restart(ending);
        let next = reader(broker, "next");
        assert_eq!(reader(broker, "last").work(), ["19"]);
        broker.connect().publish("log", message(20));

        assert_eq!(offsets(&next.work()), [20]);
        assert_eq!(reader(broker, "first").work(), numbered(0..21));
        assert_eq!(reader(broker, 17).work(), numbered(17..21));
        assert_eq!(reader(broker, Value::Timestamp((start + 7 * MINUTE) / 1000)).work(), numbered(7..21));
        assert_eq!(reader(broker, "150s").work(), numbered(18..21));
    });
}

#[test]
fn an_offset_that_a_reader_has_seen_never_comes_to_mean_another_message() {
    dying_at_every_step(|broker| {
        let client = broker.connect();
        client.declare("log", &[STREAM]);
        let early = reader(broker, "first");
        broker.light_fuse();
        (0..3).for_each(|number| client.publish("log", message(number)));

        broker.restart(Ending::PowerCut);
        broker.connect().publish("log", "new");
        let (seen, all) = (early.received(), reader(broker, "first").work());
        assert_eq!((labels(&all[..seen.len()]), offsets(&all[..seen.len()])), (labels(&seen), offsets(&seen)));
    });
}

#[test]
fn readers_at_different_places_of_a_stream_on_disk_all_reach_its_end() {
    let broker = Setup { memory: 256 * KIB, ..Setup::roomy() }.start();
    let client = broker.connect();
    client.declare("log", &[STREAM]);
    client.publish_all("log", (0..1000).map(|number| message(number).sized(2 * KIB)));
    let readers = [0, 400, 900].map(|start| (start, reader(&broker, start as i64)));
    assert!(broker.total(|totals| totals.resident) <= 256 << 10);
    readers.iter().for_each(|(start, reader)| assert_eq!(reader.work(), numbered(*start..1000)));
}

#[test]
fn retention_by_size_drops_the_oldest_frees_their_disk_and_moves_a_slow_reader_on() {
    with_each_ending(|broker, ending| {
        broker.connect().declare("log", &[STREAM, ("x-max-length-bytes", 16_000.into())]);
        let fill = |numbers: std::ops::Range<usize>| {
            let client = broker.connect();
            numbers.for_each(|number| client.publish("log", message(number).sized(450)));
        };
        fill(0..60);
        broker.restart(ending);
        let slow = reader(broker, "first");
        fill(60..200);
        broker.advance(5 * SECOND);

        let kept = reader(broker, "first").work();
        assert!((26..=32).contains(&kept.len()), "{} are kept", kept.len());
        assert_eq!(kept, numbered(200 - kept.len()..200));
        assert_eq!(labels(&slow.work()[50..]), labels(&kept));
        assert!(broker.disk().used_bytes() < 32_000);
    });
}

#[test]
fn retention_by_age_empties_an_idle_stream_whose_offsets_still_go_on() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        client.declare("log", &[STREAM, ("x-max-age", "1h".into())]);
        client.publish_all("log", ["a", "b"]);
        broker.advance(59 * MINUTE);
        assert_eq!(broker.depth("log"), (2, 0));
        broker.advance(2 * MINUTE);
        assert_eq!(broker.depth("log"), (0, 0));

        broker.restart(ending);
        broker.connect().publish("log", "c");
        assert_eq!(offsets(&reader(broker, "first").work()), [2]);
    });
}

#[test]
fn a_shared_prefetch_limit_that_comes_after_a_reader_takes_nothing_out_of_the_stream() {
    let broker = Simulation::new();
    let client = broker.connect();
    client.declare("log", &[STREAM]);
    let limited = reader(&broker, "first");
    limited.prefetch(2, true);
    client.publish_all("log", (0..5).map(message));
    assert_eq!(offsets(&limited.work()), [0, 1, 2, 3, 4]);
    assert_eq!(broker.depth("log"), (5, 0));
}
