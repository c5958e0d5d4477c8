//! The event loop that turns the loads.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Result;
use mio::{Events, Poll};

use crate::broker::Broker;
use crate::clock::{self, MILLISECOND};
use crate::failure::Failure;
use crate::load::{Load, Plan};
use crate::net::Dialer;
use crate::settings::Settings;

const TICK: u64 = 100 * MILLISECOND;
const LONGEST_SLEEP_MS: u64 = 10;

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// The first signal ends the run and lets it clean up. A second one ends the process.
pub fn catch_signals() -> Result<()> {
    for signal in [signal_hook::consts::SIGINT, signal_hook::consts::SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, INTERRUPTED.clone())?;
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

pub struct Engine {
    /// The first is the one that is measured.
    pub loads: Vec<Load>,
    /// As of the last turn.
    pub now: u64,
    /// Poll instead of sleeping.
    pub spins: bool,
    /// Cleaning up goes on after a signal.
    pub heeds_signals: bool,
    poll: Poll,
    events: Events,
    next_tick: u64,
    timeout: f64,
}

impl Engine {
    pub fn new(broker: &Broker, settings: &Settings) -> Result<Self> {
        let poll = Poll::new()?;
        let mut loads = Vec::new();
        for settings in [settings.clone()].into_iter().chain(settings.beside()?) {
            let dialer =
                Dialer::new(&broker.uris_for(&settings)?, broker.ca_file.as_deref(), poll.registry(), &settings)?;
            loads.push(Load::new(loads.len(), Plan::new(settings)?, dialer));
        }
        let (events, now, timeout) = (Events::with_capacity(1024), clock::now(), settings.timeout);
        Ok(Self { loads, now, spins: false, heeds_signals: true, poll, events, next_tick: 0, timeout })
    }

    /// Turns the loop until `done`. Every wait ends: a load fails when the broker owes it something for too long.
    pub fn until(&mut self, mut done: impl FnMut(&mut Self) -> Result<bool>) -> Result<()> {
        self.now = clock::now();
        while !done(self)? {
            self.turn()?;
        }
        Ok(())
    }

    pub fn until_all(&mut self, done: fn(&Load) -> bool) -> Result<()> {
        self.until(|engine| Ok(engine.loads.iter().all(done)))
    }

    fn turn(&mut self) -> Result<()> {
        // epoll counts in milliseconds and wakes late, so the last one or two before a message is due are spun.
        let next_turn = self.loads.iter().map(Load::next_turn).min().filter(|_| !self.spins).unwrap_or(0);
        let sleep = (next_turn.saturating_sub(self.now) / MILLISECOND).saturating_sub(1).min(LONGEST_SLEEP_MS);
        match self.poll.poll(&mut self.events, Some(Duration::from_millis(sleep))) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
            _ => {}
        }
        for event in &self.events {
            self.loads[Load::number_of(event)].notice(event);
        }
        self.loads.iter_mut().try_for_each(Load::turn)?;
        self.now = clock::now();
        if self.now >= self.next_tick {
            self.next_tick = self.now + TICK;
            if self.heeds_signals && INTERRUPTED.load(Ordering::Relaxed) {
                return Err(Failure::Interrupted.into());
            }
            self.loads.iter_mut().try_for_each(|load| load.tick(self.now, self.timeout))?;
        }
        Ok(())
    }
}
