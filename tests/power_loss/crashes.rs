//! Whatever fails and whenever, what was confirmed is there afterwards.

use std::collections::BTreeSet;

use rand::RngExt;

use crate::world::{Outcome, Stop, World, require};

const UNLIMITED: u64 = 1 << 40;

/// A fault is expected, and is no reason to stop the test.
fn survive(outcome: Outcome) -> Outcome {
    outcome.or_else(|stop| if matches!(stop, Stop::Fault) { Ok(()) } else { Err(stop) })
}

/// Ends the test: all is recovered and readable on a healthy disk.
fn verify(world: &mut World) -> Outcome {
    let shards = world.random.random_range(1..4);
    world.start(shards)?;
    world.read_all()
}

fn fill_disk(world: &mut World) -> Outcome {
    let room = world.random.random_range(0..3000);
    world.disk.set_capacity(world.disk.used_bytes() + room);
    world.run(40)?;
    require(world.shards.iter().all(|shard| shard.low_disk || shard.in_flight.is_none()), "a full disk is announced")?;
    if world.random.random() {
        world.disk.set_capacity(UNLIMITED);
        for shard in &mut world.shards {
            shard.idle(2)?;
            require(shard.in_flight.is_none() && !shard.low_disk, "writing resumes by itself")?;
        }
    }
    Ok(())
}

/// From start-up until a fault, a clean stop, or just some moment.
fn live(world: &mut World) -> Outcome {
    let (shards, steps) = (world.random.random_range(1..4), world.random.random_range(0..120));
    let horizon = [40, 400][world.random.random_range(0..2)];
    let operations = world.random.random_range(0..horizon);
    match world.random.random_range(0..8) {
        0..3 => world.disk.halt_after(operations),
        3..5 => world.disk.fail_after(operations),
        _ => {}
    }
    world.start(shards)?;
    world.run(steps)?;
    match world.random.random_range(0..8) {
        0 => world.close(),
        1 => fill_disk(world).and_then(|()| world.run(20)),
        _ => Ok(()),
    }
}

fn many_lives(world: &mut World) -> Outcome {
    for _ in 0..6 {
        survive(live(world))?;
        let power_cut = world.random.random_ratio(2, 3);
        world.crash(power_cut);
        if world.random.random_ratio(3, 4) {
            world.disk.set_capacity(UNLIMITED);
        }
    }
    world.disk.set_capacity(UNLIMITED);
    verify(world)
}

/// `LEVERET_SEEDS=100000` runs more.
pub fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("LEVERET_SEEDS").map_or(default, |seeds| seeds.parse().expect("LEVERET_SEEDS is a number"))
}

#[test]
fn confirmed_batches_survive_power_cuts_kills_write_errors_and_full_disks() {
    for seed in seeds(300) {
        many_lives(&mut World::new(seed)).unwrap_or_else(|stop| panic!("seed {seed}: {stop}"));
    }
}

/// Goes through log roll-overs, checkpoints, recoveries with other shard counts, and a clean stop.
fn script(world: &mut World) -> Outcome {
    world.width = 2;
    for (shards, steps) in [(1, 90), (3, 20), (2, 20)] {
        world.start(shards)?;
        world.run(steps)?;
    }
    world.close()
}

#[test]
fn a_fault_at_any_single_operation_loses_nothing() {
    for seed in seeds(300).step_by(300) {
        let mut undisturbed = World::new(seed);
        script(&mut undisturbed).unwrap();
        for operation in 0..undisturbed.disk.operations() {
            for write_error in [false, true] {
                let mut world = World::new(seed);
                if write_error {
                    world.disk.fail_after(operation)
                } else {
                    world.disk.halt_after(operation)
                }
                let outcome = survive(script(&mut world)).and_then(|()| {
                    // After an error the broker starts again on what the kernel still holds, and then loses that.
                    world.crash(!write_error);
                    verify(&mut world)?;
                    world.crash(true);
                    verify(&mut world)
                });
                outcome.unwrap_or_else(|stop| panic!("seed {seed}, operation {operation}, {write_error}: {stop}"));
            }
        }
    }
}

#[test]
fn the_tests_fail_when_any_one_sync_is_removed() {
    let mut sites = BTreeSet::new();
    for mut world in (0..40).map(World::new) {
        many_lives(&mut world).unwrap();
        sites.extend(world.disk.sync_sites());
    }
    assert_eq!(sites.len(), 13, "{sites:#?}");
    for site in sites {
        let noticed = (0..3000).find(|&seed| {
            let mut world = World::new(seed);
            world.disk.ignore_syncs(site);
            matches!(many_lives(&mut world), Err(Stop::Violation(_) | Stop::Damaged(_)))
        });
        println!("without the sync at {site}, seed {noticed:?} fails");
        assert!(noticed.is_some(), "nothing depends on the sync at {site}");
    }
}
