//! The log, segments, checkpoints and the manifest, after any damage: bytes overwritten, files cut short or removed,
//! and writes that landed in the wrong place with their checksums intact.
//!
//! A start says what is damaged or serves messages unchanged, and after a repair the store is sound.

#![no_main]

#[path = "../../../tests/power_loss/model.rs"]
mod model;
#[path = "../../../tests/power_loss/world.rs"]
mod world;

use std::io::IoSlice;
use std::sync::Arc;

use leveret::store::{Declared, Disk, FileKind, LaneId, Messages, Reply, Request, StoreError, check_disk, recover};
use leveret_fuzz::{seed, within};
use world::{Stop, World};

/// A kind of damage, a file, an offset, a length, and the file and offset that bytes come from.
const DAMAGE_LEN: usize = 8;

libfuzzer_sys::fuzz_target!(init: seed("files", seeds()), |input: &[u8]| {
    let Some((&[history, repair_first], damage)) = input.split_first_chunk() else { return };
    let mut world = lived_in(history);
    damage.as_chunks().0.iter().take(6).for_each(|&damage| harm(&world.disk, damage));
    within(16 << 20, || {
        if repair_first % 4 == 0 && stops_cleanly(history) {
            // Nothing can pass for a torn tail.
            if let Err(Stop::Violation(promise)) = world.start(1).and_then(|()| world.read_all()) {
                panic!("{promise}");
            }
            world.crash(false);
        } else if repair_first % 2 == 0 {
            _ = read_everything(&world).inspect_err(|error| assert!(matches!(error, StoreError::Damaged(_)), "{error}"));
        }
        let check = |repair| check_disk(Arc::new(world.disk.clone()), Declared::default(), repair).unwrap();
        check(true);
        let report = check(false);
        assert!(report.is_sound(), "{report}");
        read_everything(&world).unwrap();
    });
});

fn stops_cleanly(history: u8) -> bool {
    history.is_multiple_of(5)
}

fn lived_in(history: u8) -> World {
    let mut world = World::new(history.into());
    for shards in [2, 1 + usize::from(history % 2)] {
        world.start(shards).unwrap();
        world.run(50).unwrap();
    }
    if stops_cleanly(history) {
        world.close().unwrap();
    }
    world.crash(false);
    world
}

fn harm(disk: &dyn Disk, [kind, file, a0, a1, len, source, b0, b1]: [u8; DAMAGE_LEN]) {
    let mut files = disk.list().unwrap();
    files.retain(|id| !matches!(id.kind(), FileKind::Reserve | FileKind::Spill));
    files.sort();
    let place = |file: u8, offset| {
        let id = *files.get(usize::from(file) % files.len().max(1))?;
        let bytes = disk.open(id).unwrap().read(0, 1 << 20).unwrap();
        Some((id, usize::from(u16::from_le_bytes(offset)) % (bytes.len() + 1), bytes))
    };
    let Some(((id, at, mut bytes), (_, from, others))) = place(file, [a0, a1]).zip(place(source, [b0, b1])) else {
        return;
    };
    let mut put = |at: usize, part: &[u8]| _ = bytes.splice(at..bytes.len().min(at + part.len()), part.iter().copied());
    let page = |offset: usize| offset - offset % disk.limits().page_bytes as usize;
    match kind % 6 {
        0 => put(at, &vec![source; len.into()]),
        1 => put(at, &others[from..others.len().min(from + usize::from(len))]),
        2 => put(page(at), &others[page(from)..others.len().min(page(from + 8 * usize::from(len)))]),
        3 => bytes = others,
        4 => bytes.truncate(at),
        _ => return disk.remove(id).unwrap(),
    }
    disk.create(id).unwrap().write(0, &mut [IoSlice::new(&bytes)]).unwrap();
}

fn read_everything(world: &World) -> Result<(), StoreError> {
    let (store, queues) = recover(Arc::new(world.disk.clone()), 1, |_| Some(0))?.shards.remove(0);
    for (queue, found) in queues.iter().flat_map(|(uid, queue)| queue.lanes.iter().map(move |lane| (*uid, lane))) {
        let lane = LaneId { queue, lane: found.lane };
        let written = world.shards.iter().flat_map(|shard| shard.lanes()).find(|(id, _)| *id == lane);
        for seq in found.live.iter().flatten() {
            let mut replies = Vec::new();
            store.handle(Request::Read { lane, seq, budget: 1 }, |reply| replies.push(reply));
            let runs = match replies.remove(0) {
                Reply::Loaded { runs, .. } => runs,
                Reply::Failed(error) => return Err(error),
                other => panic!("a read was answered with {other:?}"),
            };
            let message = Messages(&runs[0].bytes).nth((seq - runs[0].first) as usize).unwrap().as_bytes();
            // The model has forgotten those that were settled, which a lost batch brings back.
            assert!(written.and_then(|(_, lane)| lane.messages.get(&seq)).is_none_or(|it| it == message));
        }
    }
    Ok(())
}

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    (0..36).map(|n| vec![n, n / 6, n, n / 2, 70, 0, 9, n / 3, 0, 1])
}
