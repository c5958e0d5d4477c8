//! Nanoseconds on the machine's monotonic clock, so that a stamp means the same to a later run.

use std::time::Duration;

use nix::time::ClockId;

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

pub fn read(clock: ClockId) -> nix::Result<u64> {
    Ok(Duration::from(clock.now()?).as_nanos() as u64)
}

pub fn now() -> u64 {
    read(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock")
}

pub fn nanos(seconds: f64) -> u64 {
    (seconds * 1e9) as u64
}
