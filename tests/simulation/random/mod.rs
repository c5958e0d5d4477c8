//! Random clients, features and faults, all from one seed, against a model of what may happen to each message.
//!
//! `LEVERET_SEEDS=0..100000` runs those seeds, and `LEVERET_SEEDS=42` one, whose actions it prints.

mod model;
mod plan;
mod run;
mod session;

use std::ops::Range;

use run::Run;

const DEFAULT_SEEDS: Range<u64> = 0..120;
const MAX_FAILURES: usize = 10;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("LEVERET_SEEDS") else { return DEFAULT_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("LEVERET_SEEDS is a number, or two with `..` between them");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(start, end)| number(start)..number(end))
}

#[test]
fn whatever_happens_every_message_is_accounted_for() {
    let seeds = seeds();
    let verbose = seeds.end - seeds.start == 1;
    let fails = |&seed: &u64| std::panic::catch_unwind(|| Run::new(seed, verbose).play()).is_err();
    let failed: Vec<_> =
        seeds.filter(fails).inspect(|seed| println!("that was seed {seed}")).take(MAX_FAILURES).collect();
    assert!(failed.is_empty(), "set LEVERET_SEEDS to one of {failed:?} to see what it does");
}

#[test]
fn a_seed_always_takes_the_same_steps() {
    for seed in 0..8 {
        assert_eq!(Run::new(seed, false).play(), Run::new(seed, false).play(), "seed {seed}");
    }
}
