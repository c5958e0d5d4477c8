//! All features at once, with constant churn, on three shards. `tests/soak/run` does it for long enough to see whether
//! anything grows. As a plain test it takes seconds, and checks that the churn leaves nothing behind.

#[expect(dead_code)]
#[path = "../admin/amqp.rs"]
mod amqp;
#[expect(dead_code)]
#[path = "../admin/broker.rs"]
mod broker;
mod churn;
mod flows;
#[path = "../neighbours/process.rs"]
mod process;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::SmallRng;

use broker::{Broker, eventually};
use process::{KIB, MIB};

/// Each with how far its level may rise by chance: so much, and so many percent.
const GAUGES: [(&str, usize, usize); 3] =
    [("memory in KiB", 2 * KIB, 5), ("descriptors", 4, 0), ("disk in MiB", 16, 15)];

#[test]
fn nothing_grows_and_nothing_is_left_behind() {
    let minutes = std::env::var("SOAK_MINUTES").ok().map(|minutes| minutes.parse::<u64>().unwrap());
    let broker = &Broker::launch(tempfile::tempdir().unwrap(), &mut process::leveret(3, None));
    flows::declare(broker);
    let (before, tally) = (census(broker), &flows::Tally::default());
    let (running, publishing) = (&AtomicBool::new(true), &AtomicBool::new(true));
    let mut samples = Vec::new();
    thread::scope(|scope| {
        // Consumers wait for deliveries, so the publisher is the last to stop.
        let publisher = repeat(scope, publishing, 0, |random| flows::publish(broker, tally, random));
        let others = [
            repeat(scope, running, 1, |random| flows::consume(broker, tally, random)),
            repeat(scope, running, 2, |random| flows::consume(broker, tally, random)),
            repeat(scope, running, 3, |random| churn::visit(broker, random)),
            repeat(scope, running, 4, |random| churn::operate(broker, random)),
        ];
        let began = Instant::now();
        let is_over = |elapsed: Duration| match minutes {
            Some(minutes) => elapsed.as_secs() >= 60 * minutes,
            None => elapsed.as_secs() >= 3 && tally.has_seen_every_flow() || elapsed > broker::PATIENCE,
        };
        while !is_over(began.elapsed()) && !others.iter().chain([&publisher]).any(ScopedJoinHandle::is_finished) {
            thread::sleep(Duration::from_millis(500));
            samples.push(sample(broker));
            if samples.len() % 120 == 0 {
                println!("{:.0?}: {:?}", began.elapsed(), levels(&samples[samples.len() - 120..]));
            }
        }
        running.store(false, Relaxed);
        let rounds = others.map(ScopedJoinHandle::join);
        publishing.store(false, Relaxed);
        let [first, second, visits, operations] = rounds.map(Result::unwrap);
        println!("{tally:?}; {} consumer sessions, {visits} visits, {operations} rounds of the API", first + second);
    });
    assert!(tally.has_seen_every_flow());
    tally.collect_what_is_owed(broker);
    eventually(|| (census(broker) == before).then_some(()));
    if minutes.is_some() {
        assert_eq!(growth(&samples), Vec::<String>::new());
    }
}

/// Returns how often it has done it.
fn repeat<'s>(
    scope: &'s Scope<'s, '_>,
    running: &'s AtomicBool,
    seed: u64,
    round: impl Fn(&mut SmallRng) + Send + 's,
) -> ScopedJoinHandle<'s, usize> {
    let mut random = SmallRng::seed_from_u64(seed);
    scope.spawn(move || std::iter::from_fn(|| running.load(Relaxed).then(|| round(&mut random))).count())
}

fn census(broker: &Broker) -> [usize; 6] {
    let count = |things| broker.api().get(things).as_array().unwrap().len();
    ["connections", "channels", "consumers", "queues", "exchanges", "bindings"].map(count)
}

/// In the order of [`GAUGES`].
fn sample(broker: &Broker) -> [usize; 3] {
    let pid = broker.process.id();
    [process::memory(pid, "RssAnon") / KIB, process::descriptors(pid), disk_use(&broker.data_dir()) / MIB]
}

/// A file that goes while it is being counted is none.
fn disk_use(path: &Path) -> usize {
    let inside = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| disk_use(&entry.path()));
    fs::metadata(path).map_or(0, |file| file.blocks() as usize * 512) + inside.sum::<usize>()
}

fn levels(samples: &[[usize; 3]]) -> [(&str, usize); 3] {
    std::array::from_fn(|gauge| {
        (GAUGES[gauge].0, samples.iter().map(|sample| sample[gauge]).sum::<usize>() / samples.len())
    })
}

/// Compares the last third with the second. In the first, the log and the caches fill.
fn growth(samples: &[[usize; 3]]) -> Vec<String> {
    let third = samples.len() / 3;
    let (earlier, later) = (levels(&samples[third..2 * third]), levels(&samples[2 * third..]));
    println!("the second third: {earlier:?}\nthe last third: {later:?}");
    let judge = |(((name, slack, percent), (_, earlier)), (_, later))| {
        (later > earlier + earlier * percent / 100 + slack).then(|| format!("{name} rose from {earlier} to {later}"))
    };
    GAUGES.into_iter().zip(earlier).zip(later).filter_map(judge).collect()
}

#[test]
fn a_steady_rise_is_growth_and_a_saw_tooth_is_not() {
    let samples = Vec::from_iter((0..900).map(|at| [40_000 + 20 * at, 50, 100 + at % 110]));
    assert_eq!(growth(&samples), ["memory in KiB rose from 48990 to 54990"]);
}
