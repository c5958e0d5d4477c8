//! A seeded schedule of faults, under load.

use std::collections::BTreeMap;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use crate::history::Anomaly;
use crate::rig::{NODES, Rig, run};
use crate::workload::Workload;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    KillTwo,
    KillAll,
    Restart,
    Pause,
    Isolate,
    /// It hears nobody, and is heard.
    Deafen,
    /// The other way round.
    Mute,
    /// Two nodes are cut off from each other, one way, and the third reaches both.
    CutOneWay,
    PacketLoss,
    Wipe,
}

use Fault::*;

/// Each round has all of them, in an order of its own.
const FAULTS: [Fault; 11] =
    [Kill, KillTwo, KillAll, Restart, Pause, Isolate, Deafen, Mute, CutOneWay, PacketLoss, Wipe];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Returns how long the last of the other nodes took to serve every queue, if the fault lasted until they did.
fn inflict(fault: Fault, rig: &mut Rig, load: &Workload, random: &mut StdRng) -> Option<Duration> {
    let mut nodes = NODES;
    nodes.shuffle(random);
    let ([victim, others @ ..], span) = (nodes, Duration::from_millis(random.random_range(100..2500)));
    let outlasts_election = random.random_bool(0.5) && !matches!(fault, KillTwo | KillAll | PacketLoss | Wipe);
    // A node that has just been started may not take clients yet, which would count as part of the failover.
    if outlasts_election {
        NODES.iter().for_each(|&node| load.await_progress(&[node]));
    }
    let dead = match fault {
        Kill | Wipe | Restart => &nodes[..1],
        KillTwo => &nodes[..2],
        KillAll => &nodes[..],
        _ => &[],
    };
    match fault {
        Kill | KillTwo | KillAll | Wipe => dead.iter().for_each(|&node| rig.kill(node)),
        Restart => rig.stop(dead),
        Pause => rig.signal(victim, Signal::STOP),
        Isolate | Deafen => others.iter().for_each(|&other| rig.drop_packets(other, victim, 100)),
        Mute => {}
        CutOneWay => rig.drop_packets(others[0], victim, 100),
        PacketLoss => {
            (0..3).for_each(|at| rig.drop_packets(nodes[at], nodes[(at + 1) % 3], random.random_range(5..40)))
        }
    }
    if matches!(fault, Isolate | Mute) {
        others.iter().for_each(|&other| rig.drop_packets(victim, other, 100));
    }
    let began = Instant::now();
    let served = if fault == CutOneWay { &nodes[..] } else { &others };
    if outlasts_election {
        served.iter().for_each(|&node| load.await_progress(&[node]));
    } else {
        sleep(span);
    }
    match fault {
        Isolate | Deafen | Mute => load.history().isolations.push((victim, began..Instant::now())),
        Pause => rig.signal(victim, Signal::CONT),
        Wipe => fs::remove_dir_all(rig.data(victim)).unwrap(),
        _ => {}
    }
    if matches!(fault, Isolate | Deafen | Mute | CutOneWay | PacketLoss) {
        NODES.iter().for_each(|&node| rig.heal(node));
    }
    dead.iter().for_each(|&node| rig.start(node, &NODES));
    // A second copy must not be lost before the first is back. Other faults may strike a node that is still behind.
    if fault == Wipe {
        rig.settle(&NODES);
    }
    load.await_progress(&NODES);
    rig.assert_alive();
    served.iter().filter(|_| outlasts_election).map(|&node| load.recovery(began, &[node])).max().flatten()
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn no_fault_loses_invents_or_reorders_a_message() {
    let (seed, count) = (setting("LEVERET_SEED", 1), setting("LEVERET_FAULTS", FAULTS.len() as u64) as usize);
    let (mut rig, mut random) = (Rig::new("faults"), StdRng::seed_from_u64(seed));
    rig.form(&NODES);
    let (load, mut round, mut failovers) = (Workload::start(&NODES), FAULTS, BTreeMap::<_, Vec<_>>::new());
    let began = Instant::now();
    for number in 0..count {
        if number % round.len() == 0 {
            round.shuffle(&mut random);
        }
        let fault = round[number % round.len()];
        println!("{:.1?}: fault {number} of seed {seed}: {fault:?}", began.elapsed());
        failovers.entry(fault).or_default().extend(inflict(fault, &mut rig, &load, &mut random));
    }
    rig.settle(&NODES);
    let history = load.finish(1);
    rig.stop(&NODES);
    for (fault, mut times) in failovers.into_iter().filter(|(_, times)| !times.is_empty()) {
        times.sort();
        let (count, median, worst) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
        println!("{fault:?}: every queue served again after {median:.2?} (median of {count}), at worst {worst:.2?}");
    }
    let confirmed = history.publishes.values().filter(|publish| publish.confirmed().is_some()).count();
    println!("{} published, {confirmed} confirmed, {} delivered", history.publishes.len(), history.deliveries.len());
    assert_eq!(history.check(), []);
}

/// The planted fault: every disk forgets what it had promised to keep.
#[test]
#[ignore = "needs root and iproute2"]
fn disks_that_lie_are_found_out() {
    let mut rig = Rig::new("planted");
    rig.form(&NODES);
    let load = Workload::start(&NODES);
    load.await_progress(&NODES);
    let earlier = |rig: &Rig, node| rig.data(node).with_extension("earlier");
    NODES.iter().for_each(|&node| rig.signal(node, Signal::STOP));
    NODES
        .iter()
        .for_each(|&node| run("cp", &format!("-r {} {}", rig.data(node).display(), earlier(&rig, node).display())));
    NODES.iter().for_each(|&node| rig.signal(node, Signal::CONT));
    load.await_progress(&NODES);
    for node in NODES {
        rig.kill(node);
        fs::remove_dir_all(rig.data(node)).unwrap();
        fs::rename(earlier(&rig, node), rig.data(node)).unwrap();
    }
    rig.form(&NODES);
    assert!(load.finish(1).check().iter().any(|anomaly| matches!(anomaly, Anomaly::Lost(_))));
}
