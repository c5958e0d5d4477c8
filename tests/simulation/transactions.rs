//! What `tx.commit` promises, and what is atomic in a crash.

use crate::harness::*;

/// Acks "a" in one queue, publishes "b" to another, and commits while the store of `stalled` stands still.
fn commit_a_move(broker: &Simulation, stalled: &str) -> Client {
    let client = broker.connect();
    ["from", "to"].into_iter().for_each(|queue| client.declare(queue, &[]));
    client.publish("from", "a");
    let mover = broker.connect().transactional();
    mover.ack(&mover.get("from"));
    mover.publish("to", "b");
    broker.stall_store_of(stalled);
    broker.at_once(|| mover.commit());
    mover
}

#[test]
fn commit_ok_waits_for_the_sync_of_publishes_and_of_acks() {
    for stalled in ["from", "to"] {
        let broker = Simulation::new();
        let mover = commit_a_move(&broker, stalled);
        assert!(mover.is_waiting());
        broker.mend_disk();
        assert!(!mover.is_waiting());
    }
}

/// Takes `a` from one queue and puts `b` and `c` into another. Returns whether the commit was answered.
fn move_and_crash(broker: &Simulation, from: &str, to: &str) -> bool {
    broker.connect().publish(from, "a");
    let mover = broker.connect().transactional();
    let taken = mover.get(from);
    broker.light_fuse();
    mover.publish(to, message("b").sized(20 * KIB));
    mover.ack(&taken);
    mover.publish(to, "c");
    mover.commit();
    broker.restart(Ending::PowerCut);
    !mover.is_waiting()
}

#[test]
fn a_transaction_on_the_queues_of_one_shard_is_all_or_nothing() {
    dying_at_every_step(|broker| {
        let client = broker.connect();
        ["from", "second", "third", "to"].into_iter().for_each(|queue| client.declare(queue, &[]));
        assert_eq!(broker.queue_id("from").map(|id| id.shard), broker.queue_id("to").map(|id| id.shard));
        let committed = move_and_crash(broker, "from", "to");
        let found = [broker.drain("from"), broker.drain("to")].concat();
        assert!(found == ["b", "c"] || (found == ["a"] && !committed), "{found:?}");
    });
}

#[test]
fn a_transaction_across_shards_loses_no_message_that_it_moves_and_is_whole_once_answered() {
    dying_at_every_step(|broker| {
        let client = broker.connect();
        ["from", "to"].into_iter().for_each(|queue| client.declare(queue, &[]));
        let committed = move_and_crash(broker, "from", "to");
        let (from, to) = (broker.drain("from"), broker.drain("to"));
        assert!(from.is_empty() || (from == ["a"] && !committed), "{from:?}");
        assert!(to == ["b", "c"] || (to.is_empty() && from == ["a"]), "{to:?}");
    });
}

#[test]
fn a_commit_across_shards_is_whole_although_its_client_does_not_wait_for_it() {
    let broker = Simulation::new();
    let mover = commit_a_move(&broker, "to");
    mover.vanish();
    broker.mend_disk();
    assert_eq!([broker.drain("from"), broker.drain("to")].concat(), ["b"]);
}

#[test]
fn a_client_that_leaves_during_its_commit_loses_no_message_that_it_moves() {
    let broker = Simulation::new();
    commit_a_move(&broker, "to").vanish();
    broker.advance(SECOND);
    broker.restart(Ending::PowerCut);
    assert_eq!([broker.drain("from"), broker.drain("to")].concat(), ["a"]);
}

#[test]
fn a_committed_rejection_stays_one_although_its_message_was_on_disk_only() {
    dying_at_every_step(|broker| {
        let client = broker.connect();
        client.declare_with_dead_letters("jobs", "dead", &[]);
        client.publish_all("jobs", (0..3).map(|number| message(number).sized(300 * KIB)));
        let worker = broker.connect().transactional();
        let taken = [(); 3].map(|()| worker.get("jobs"));
        worker.reject(&taken[0]);
        broker.light_fuse();
        worker.commit();
        broker.restart(Ending::PowerCut);
        assert!(worker.is_waiting() || broker.depth("jobs") == (2, 0));
    });
}

#[test]
fn what_was_not_committed_is_undone_by_a_restart() {
    with_each_ending(|broker, ending| {
        let client = broker.connect();
        client.declare("jobs", &[]);
        client.publish("jobs", "a");
        let worker = broker.connect().transactional();
        worker.ack(&worker.get("jobs"));
        worker.publish("jobs", "b");
        broker.advance(SECOND);
        broker.restart(ending);
        assert_eq!(broker.drain("jobs"), [redelivered("a")]);
    });
}
