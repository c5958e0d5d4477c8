//! Backlogs go to disk, memory stays flat, and the disk comes back.

use std::ops::Range;

use crate::harness::*;

const BODY: usize = 4 * KIB;
/// What the store of an empty broker keeps on disk, at most.
const EMPTY_DISK: u64 = 128 << 10;

fn fill(client: &Client, queue: &str, numbers: Range<usize>, persistent: bool) {
    client.publish_all(queue, numbers.map(|number| message(number).sized(BODY).persistent_if(persistent)));
}

#[test]
fn memory_does_not_grow_with_the_backlog_of_one_queue() {
    for persistent in [true, false] {
        let [short, long] = [1000, 5000].map(|count| {
            let broker = Setup::roomy().start();
            let client = broker.connect();
            if persistent {
                client.declare("jobs", &[])
            } else {
                client.declare_transient("jobs", &[])
            }
            (0..count).step_by(50).for_each(|first| fill(&client, "jobs", first..first + 50, persistent));
            assert_eq!(broker.depth("jobs"), (count as u64, 0));
            broker.kill_and_weigh()
        });
        assert!(long < short + MIB, "{short} bytes with 4 MB waiting, and {long} with 20 MB");
    }
}

#[test]
fn a_backlog_comes_back_in_order_and_gives_its_disk_space_back() {
    for (durable, persistent) in [(true, true), (true, false), (false, false)] {
        let broker = Setup::roomy().start();
        let client = broker.connect();
        if durable {
            client.declare("jobs", &[])
        } else {
            client.declare_transient("jobs", &[])
        }
        fill(&client, "jobs", 0..1000, persistent);
        assert!(broker.disk().used_bytes() > 3 << 20);

        let worker = broker.consumer("jobs", 100);
        fill(&client, "jobs", 1000..1200, persistent);
        assert_eq!(worker.work(), numbered(0..1200));
        broker.advance(5 * SECOND);
        assert_eq!(broker.total(|totals| totals.resident), 0);
        assert!(broker.disk().used_bytes() < EMPTY_DISK);
    }
}

#[test]
fn a_backlog_spread_over_many_queues_keeps_to_the_budget_of_their_shards() {
    let broker = Setup { memory: 128 * KIB, ..Setup::roomy() }.start();
    let (client, queues) = (broker.connect(), numbered(0..300));
    queues.iter().for_each(|queue| client.declare_transient(queue, &[]));
    for round in 0..4 {
        broker.at_once(|| queues.iter().for_each(|queue| fill(&client, queue, round..round + 1, false)));
        assert!(broker.total(|totals| totals.resident) <= 3 * (128 << 10));
    }
    let worker = broker.connect();
    for queue in &queues {
        worker.consume(queue);
        assert_eq!(worker.work(), numbered(0..4));
    }
    broker.advance(5 * SECOND);
    assert!(broker.disk().used_bytes() < EMPTY_DISK);
}

#[test]
fn one_old_unacked_message_and_one_unread_queue_pin_neither_memory_nor_disk() {
    let broker = Setup::roomy().start();
    let client = broker.connect();
    ["jobs", "second", "third", "unread"].into_iter().for_each(|queue| client.declare(queue, &[]));
    client.publish("jobs", "old");
    client.get("jobs");
    let worker = broker.consumer("jobs", 50);
    for round in 0..8 {
        client.publish("unread", message(round));
        fill(&client, "jobs", 0..400, true);
        assert_eq!(worker.work().len(), 400);
        assert!(broker.total(|totals| totals.resident) < 256 << 10);
    }
    broker.advance(5 * SECOND);
    assert!(broker.disk().used_bytes() < 3 * EMPTY_DISK, "{} bytes are on disk", broker.disk().used_bytes());

    broker.restart(Ending::PowerCut);
    assert_eq!(broker.drain("jobs"), ["old"]);
    assert_eq!(broker.drain("unread"), numbered(0..8));
}

#[test]
fn transient_messages_that_spilled_among_persistent_ones_are_gone_after_a_restart() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        client.declare("jobs", &[]);
        client.publish_all("jobs", (0..60).map(|number| message(number / 3).persistent_if(number % 3 == 1)));
        broker.restart(ending);
        assert_eq!(broker.depth("jobs"), (20, 0));
        assert_eq!(broker.browse("jobs", 15, 2), ["15", "16"]);
        assert_eq!(broker.drain("jobs"), numbered(0..20));
        broker.advance(5 * SECOND);
        assert_eq!(broker.total(|totals| totals.resident), 0);
        assert!(broker.disk().used_bytes() < 2048);
    });
}

#[test]
fn requeued_messages_that_have_left_memory_return_in_their_old_places() {
    let broker = Setup { memory: 0, ..Setup::roomy() }.start();
    let client = broker.connect();
    client.declare_transient("jobs", &[]);
    fill(&client, "jobs", 0..200, false);
    let worker = broker.consumer("jobs", 150);
    worker.cancel("jobs");
    broker.at_once(|| worker.received().iter().filter(|it| it.tag % 50 != 1).for_each(|it| worker.ack(it)));
    worker.vanish();
    assert_eq!(
        broker.drain("jobs"),
        [numbered(0..1), numbered(50..51), numbered(100..101), numbered(150..200)].concat()
    );
}

#[test]
fn a_purge_and_a_deletion_give_the_disk_back_without_reading_it() {
    let broker = Setup::roomy().start();
    let client = broker.connect();
    for queue in ["purged", "deleted"] {
        client.declare(queue, &[]);
        fill(&client, queue, 0..500, true);
    }
    broker.restart(Ending::Kill);
    let client = broker.connect();
    client.purge("purged");
    client.delete("deleted");
    assert_eq!(broker.total(|totals| totals.resident), 0);
    broker.advance(5 * SECOND);
    assert!(broker.disk().used_bytes() < EMPTY_DISK);
}
