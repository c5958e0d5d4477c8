//! Damage to synced data is never served, never skipped in silence, and costs no more than it touches.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::sync::Arc;

use leveret::store::{
    Declared, Disk, FileId, FileKind, LaneId, Messages, Reply, Report, Request, SimulatedDisk, check_disk, recover,
};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::crashes::seeds;
use crate::model::{Lane, keep_of};
use crate::world::{Stop, World};

type Contents = BTreeMap<(LaneId, u64), Vec<u8>>;

/// A broker that was killed, or stopped, after all its batches had been synced.
fn stopped_world(seed: u64) -> World {
    let mut world = World::new(seed);
    for shards in [2, world.random.random_range(1..3)] {
        world.start(shards).unwrap();
        world.run(80).unwrap();
        for shard in &mut world.shards {
            shard.write(true, |_, _| ()).unwrap();
            shard.idle(2).unwrap();
        }
    }
    if world.random.random_ratio(1, 4) {
        world.close().unwrap();
    }
    world.crash(false);
    world
}

fn flip(disk: &SimulatedDisk, id: FileId, offset: u64) {
    let file = disk.open(id).unwrap();
    let byte = file.read(offset, 1).unwrap()[0] ^ 0x10;
    file.write(offset, &mut [IoSlice::new(&[byte])]).unwrap();
    file.sync().unwrap();
}

/// Flips a bit somewhere in some file.
fn damage_any(world: &mut World) -> (FileId, u64) {
    let size = |id| world.disk.open(id).unwrap().size().unwrap();
    let mut files = world.disk.list().unwrap();
    files.retain(|&id| !matches!(id.kind(), FileKind::Reserve | FileKind::Spill) && size(id) > 0);
    let id = *files.choose(&mut world.random).unwrap();
    let offset = world.random.random_range(0..size(id));
    flip(&world.disk, id, offset);
    (id, offset)
}

fn expected(world: &World) -> Contents {
    let lanes = world.shards.iter().flat_map(|shard| shard.lanes());
    let kept = lanes.filter(|(id, _)| keep_of(id.queue) != leveret::store::Keep::Nothing);
    kept.flat_map(|(id, lane)| lane.messages.iter().map(move |(&seq, bytes)| ((id, seq), bytes.to_vec()))).collect()
}

/// Starts on the disk and reads all that it holds, which must agree with the counts that it reports.
fn contents(disk: &SimulatedDisk) -> Contents {
    let (store, queues) = recover(Arc::new(disk.clone()), 1, |_| Some(0)).unwrap().shards.remove(0);
    while store.work(|reply| panic!("{reply:?}")) {}
    let mut contents = Contents::new();
    for (queue, found) in queues.iter().flat_map(|(uid, queue)| queue.lanes.iter().map(move |lane| (*uid, lane))) {
        let (lane, mut model) = (LaneId { queue, lane: found.lane }, Lane::default());
        for seq in found.live.iter().flatten() {
            store.handle(Request::Read { lane, seq, budget: 1 }, |reply| {
                let Reply::Loaded { runs, .. } = reply else { panic!("{reply:?}") };
                let message = Messages(&runs[0].bytes).nth((seq - runs[0].first) as usize).unwrap().as_bytes();
                model.messages.insert(seq, message.to_vec().into());
                contents.insert((lane, seq), message.to_vec());
            });
            assert!(seq < found.progress.next);
        }
        model.report(lane, &mut Default::default());
        assert_eq!(model.progress.kept, found.progress.kept);
    }
    contents
}

fn check(disk: &SimulatedDisk, repair: bool) -> Report {
    check_disk(Arc::new(disk.clone()), Declared::default(), repair).unwrap()
}

#[test]
fn a_flipped_bit_is_refused_by_file_and_offset_unless_nothing_needs_it() {
    let mut refused = BTreeMap::new();
    for seed in seeds(200) {
        let mut world = stopped_world(seed);
        let (id, offset) = damage_any(&mut world);
        let is_sound = check(&world.disk, false).is_sound();
        match world.start(2).and_then(|()| world.read_all()) {
            Ok(()) => {}
            Err(Stop::Damaged(damage)) => {
                assert!(!is_sound, "seed {seed}: the check missed that {damage}");
                assert_eq!(damage.path, world.disk.path(id), "seed {seed}: {damage}");
                assert!(damage.offset <= offset, "seed {seed}: {damage}, not {offset}");
                *refused.entry(id.kind() as u8).or_insert(0) += 1;
            }
            Err(stop) => panic!("seed {seed}, {id} at {offset}: {stop}"),
        }
    }
    assert_eq!(refused.len(), 4, "a manifest, a checkpoint, a log and a segment were hit: {refused:?}");
}

#[test]
fn a_repair_keeps_the_damaged_file_and_all_that_it_does_not_report_lost() {
    let mut repairs = 0;
    for seed in seeds(200) {
        let mut world = stopped_world(seed);
        let (id, offset) = damage_any(&mut world);
        let (original, written) = (world.disk.open(id).unwrap().read(0, 1 << 20).unwrap(), world.disk.written_bytes());
        let preview = check(&world.disk, false);
        assert_eq!(world.disk.written_bytes(), written, "a check alone writes nothing");

        // The first attempt is cut short.
        world.disk.halt_after(world.random.random_range(0..1500));
        let first = check_disk(Arc::new(world.disk.clone()), Declared::default(), true);
        world.disk.power_cut();
        check(&world.disk, true);
        world.disk.power_cut();
        assert!(check(&world.disk, false).is_sound(), "seed {seed}");
        if let Ok(report) = first {
            assert_eq!((report.repaired, report.messages), (!preview.is_sound(), preview.messages));
        }

        let found = contents(&world.disk);
        let context = format!("seed {seed}, {id} at {offset}:\n{preview}");
        let batch_is_lost = preview.damage.iter().any(|damage| damage.problem.contains("batch"));
        let mut missing = 0;
        for (key @ (lane, seq), bytes) in &expected(&world) {
            let reported = preview.affected.iter().any(|it| it.lane == *lane && it.lost.contains(*seq));
            match found.get(key) {
                Some(found) => assert!(found == bytes && !reported, "{key:?} of {context}"),
                None => assert!(reported || batch_is_lost, "{key:?} of {context}"),
            }
            missing += usize::from(!found.contains_key(key));
        }
        assert!(missing <= 50, "no more is lost than one batch holds: {context}");
        if !preview.is_sound() {
            let copy = world.disk.open(FileId::new(FileKind::Damaged, id.number())).unwrap();
            assert_eq!(copy.read(0, 1 << 20).unwrap(), original, "{context}");
            repairs += 1;
        }
        if !batch_is_lost && id.kind() != FileKind::Checkpoint {
            assert_eq!(found.len() + missing, expected(&world).len(), "nothing settled returns: {context}");
        }
    }
    assert!(repairs > 50);
}

#[test]
fn a_missing_file_is_refused_unless_nothing_needs_it_and_can_be_repaired() {
    let mut refused = 0;
    for seed in seeds(60) {
        let mut world = stopped_world(seed);
        let mut files = world.disk.list().unwrap();
        // Nothing vouches for the newest log file, whose loss looks like a torn tail.
        files.retain(|id| id.kind() != FileKind::Log);
        let id = *files.choose(&mut world.random).unwrap();
        world.disk.remove(id).unwrap();
        match world.start(1) {
            Ok(()) => world.read_all().unwrap(),
            Err(Stop::Damaged(damage)) => {
                assert_eq!(damage.path, world.disk.path(id), "seed {seed}");
                assert!(check(&world.disk, true).repaired);
                let found = contents(&world.disk);
                assert!(id.kind() == FileKind::Segment || expected(&world).keys().all(|key| found.contains_key(key)));
                refused += 1;
            }
            Err(stop) => panic!("seed {seed}, {id}: {stop}"),
        }
    }
    assert!(refused > 20);
}

#[test]
fn one_shards_checkpoint_does_not_pass_for_anothers() {
    let mut world = World::new(0);
    world.start(2).unwrap();
    world.run(80).unwrap();
    world.close().unwrap();
    let mut checkpoints = world.disk.list().unwrap();
    checkpoints.retain(|id| id.kind() == FileKind::Checkpoint);
    let bytes = world.disk.open(checkpoints[0]).unwrap().read(0, 1 << 20).unwrap();
    world.disk.create(checkpoints[1]).unwrap().write(0, &mut [IoSlice::new(&bytes)]).unwrap();
    assert!(matches!(world.start(1), Err(Stop::Damaged(damage)) if damage.path == world.disk.path(checkpoints[1])));
}
