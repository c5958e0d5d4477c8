//! What the store costs in space, writes and syncs, and how it meets a disk that fills.

use std::ops::Range;

use leveret::store::{Disk, Due, FileKind, LaneId, Limits, SimulatedDisk};

use crate::model::message;
use crate::world::{Shard, World};

const DURABLE: u64 = 0;
const OTHER: u64 = 2;
const TRANSIENT: u64 = 3;
const MESSAGE_BYTES: u64 = 1000;
const LIMITS: Limits = Limits {
    log_bytes: 96 << 10,
    logged_runs: 64,
    page_bytes: 64,
    segment_bytes: 32 << 10,
    block_bytes: 4 << 10,
    min_free_bytes: 128 << 10,
};

/// With one shard, at rest.
fn started() -> (World, u64) {
    let mut world = World::new(1);
    world.disk = SimulatedDisk::with_limits(1, LIMITS);
    world.start(1).unwrap();
    assert_eq!(world.shards[0].idle(20).unwrap(), Due::Nothing);
    let used = world.disk.used_bytes();
    (world, used)
}

/// One batch that appends `count` messages and settles a range, and the work that it calls for.
fn write(shard: &mut Shard, queue: u64, count: usize, settled: Range<u64>) {
    let id = LaneId { queue, lane: 0 };
    let messages = vec![message(&[7; MESSAGE_BYTES as usize], true); count];
    let written = shard.write(queue != TRANSIENT, |queues, batch| {
        let lane = queues.entry(queue).or_default().lanes.entry(0).or_default();
        lane.append(id, &messages, true, batch);
        lane.settle(id, settled.start, settled.end - settled.start, batch);
        lane.report(id, batch);
    });
    written.and_then(|()| shard.idle(0)).unwrap();
}

fn fill(shard: &mut Shard, queue: u64, count: usize) {
    (0..count / 4).for_each(|_| write(shard, queue, 4, 0..0));
}

#[test]
fn a_message_that_is_consumed_soon_is_written_once_beside_a_queue_that_is_never_read() {
    let (mut world, _) = started();
    fill(&mut world.shards[0], OTHER, 4);
    for batch in 0..500 {
        write(&mut world.shards[0], DURABLE, 4, 0..4 * batch);
    }
    assert!(world.disk.written_bytes() < 2000 * MESSAGE_BYTES * 11 / 10, "{}", world.disk.written_bytes());
    assert!(world.disk.used_bytes() < 2 * LIMITS.log_bytes);
    world.read_all().unwrap();
}

#[test]
fn an_emptied_queue_gives_its_space_back_and_the_store_comes_to_rest() {
    for queue in [DURABLE, TRANSIENT] {
        let (mut world, empty) = started();
        fill(&mut world.shards[0], queue, 400);
        assert!(world.disk.used_bytes() > 400 * MESSAGE_BYTES);
        write(&mut world.shards[0], queue, 0, 0..400);
        assert_eq!(world.shards[0].idle(20).unwrap(), Due::Nothing);
        assert!(world.disk.used_bytes() < empty + 100);
    }
}

#[test]
fn old_unacked_messages_pin_only_themselves() {
    for queue in [DURABLE, TRANSIENT] {
        let (mut world, empty) = started();
        fill(&mut world.shards[0], queue, 400);
        (0..20).for_each(|kept| write(&mut world.shards[0], queue, 0, 20 * kept + 1..20 * kept + 20));
        assert_eq!(world.shards[0].idle(20).unwrap(), Due::Nothing);
        assert!(world.disk.used_bytes() < empty + 24 * MESSAGE_BYTES, "{}", world.disk.used_bytes());
        world.read_all().unwrap();
    }
}

#[test]
fn a_transient_spill_needs_no_sync_and_is_gone_after_a_restart() {
    let (mut world, empty) = started();
    let syncs = world.disk.syncs();
    fill(&mut world.shards[0], TRANSIENT, 400);
    write(&mut world.shards[0], TRANSIENT, 0, 1..200);
    world.shards[0].idle(20).unwrap();
    world.read_all().unwrap();
    assert_eq!(world.disk.syncs(), syncs);

    world.start(1).unwrap();
    world.shards[0].idle(20).unwrap();
    assert!(world.disk.used_bytes() <= empty + 10);
}

#[test]
fn publishers_are_stopped_while_acks_still_fit_and_go_on_once_consumers_have_made_room() {
    let (mut world, _) = started();
    world.disk.set_capacity(512 << 10);
    let (shard, mut published) = (&mut world.shards[0], 0);
    while !shard.low_disk {
        write(shard, DURABLE, 4, 0..0);
        published += 4;
    }
    assert!(published > 300, "most of the disk holds messages: {published}");
    // Acks that free nothing, as many as would fill the disk if the log kept them.
    for batch in 0..3000 {
        write(shard, OTHER, 0, 0..0);
        assert!(shard.in_flight.is_none());
        shard.idle(usize::from(batch % 100 == 0)).unwrap();
    }
    shard.read_all().unwrap();
    write(shard, DURABLE, 0, 0..published / 2);
    assert_eq!((shard.idle(20).unwrap(), shard.low_disk), (Due::Nothing, false));
}

#[test]
fn a_broker_starts_and_drains_on_a_disk_that_something_else_has_filled() {
    let (mut world, _) = started();
    fill(&mut world.shards[0], DURABLE, 400);
    world.crash(true);
    world.disk.set_capacity(world.disk.used_bytes());
    world.start(2).unwrap();
    let shard = world.shards.iter_mut().find(|shard| !shard.queues().is_empty()).unwrap();
    shard.idle(2).unwrap();
    assert!(shard.low_disk);
    shard.read_all().unwrap();
    write(shard, DURABLE, 0, 0..400);
    assert_eq!((shard.idle(20).unwrap(), shard.in_flight, shard.low_disk), (Due::Nothing, None, false));
}

#[test]
fn a_writer_that_outruns_the_background_work_does_it_itself() {
    let (mut world, _) = started();
    let id = LaneId { queue: DURABLE, lane: 0 };
    for _ in 0..200 {
        let written = world.shards[0].write(true, |queues, batch| {
            let lane = queues.entry(DURABLE).or_default().lanes.entry(0).or_default();
            lane.append(id, &[message(&[7; 4000], true)], true, batch);
        });
        written.unwrap();
        let logs = world.disk.list().unwrap().into_iter().filter(|id| id.kind() == FileKind::Log);
        assert!(logs.map(|id| world.disk.open(id).unwrap().size().unwrap()).sum::<u64>() < 2 * LIMITS.log_bytes);
    }
    world.read_all().unwrap();
}

#[test]
fn a_lane_that_keeps_nothing_live_keeps_its_numbers_and_notes() {
    let mut world = World::new(2);
    world.start(1).unwrap();
    world.run(200).unwrap();
    let emptied = world.shards[0].write(true, |queues, batch| {
        for (&queue, model) in queues {
            for (&lane, model) in &mut model.lanes {
                model.settle(LaneId { queue, lane }, 0, u64::MAX, batch);
                model.report(LaneId { queue, lane }, batch);
            }
        }
    });
    emptied.and_then(|()| world.shards[0].idle(20)).unwrap();
    assert!(world.disk.list().unwrap().iter().all(|id| !matches!(id.kind(), FileKind::Log | FileKind::Segment)));
    world.crash(true);
    world.start(3).unwrap();
    assert!(world.shards.iter().flat_map(Shard::lanes).any(|(_, lane)| lane.progress.next > 0));
    assert!(world.shards.iter().flat_map(|shard| shard.queues().values()).any(|queue| !queue.notes.is_empty()));
}

#[test]
fn an_old_log_file_outlives_a_shard_that_stops_with_messages_in_it() {
    let (mut world, _) = started();
    [DURABLE, OTHER].into_iter().for_each(|queue| fill(&mut world.shards[0], queue, 4));
    world.start(2).unwrap();
    assert!(world.shards.iter().all(|shard| shard.queues().len() == 1));
    world.shards[0].store.take().unwrap().close().unwrap();
    world.shards[1].idle(20).unwrap();
    world.start(1).unwrap();
    world.read_all().unwrap();
}
