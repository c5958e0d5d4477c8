//! The broker's time.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Milliseconds since 1970, read from the wall clock once. Setting that clock later expires no message and drops no
/// client.
#[derive(Debug, Clone, Copy)]
pub struct Clock {
    start: Instant,
    wall: u64,
}

impl Clock {
    pub fn start() -> Self {
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let fraction = Duration::from_nanos(u64::from(wall.subsec_nanos() % 1_000_000));
        Self { start: Instant::now() - fraction, wall: wall.as_millis() as u64 }
    }

    #[inline]
    pub fn at(&self, instant: Instant) -> u64 {
        self.wall + (instant - self.start).as_millis() as u64
    }

    pub fn now(&self) -> u64 {
        self.at(Instant::now())
    }

    pub fn instant(&self, millis: u64) -> Instant {
        self.start + Duration::from_millis(millis.saturating_sub(self.wall))
    }
}
