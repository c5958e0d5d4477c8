//! Takes readings during a run, and prints the live line.

use std::fmt::Write;

use anyhow::Result;
use nix::time::ClockId;

use crate::broker::Broker;
use crate::clock::{self, SECOND};
use crate::engine::Engine;
use crate::load::{Counts, Latencies};
use crate::report::{Latency, Stage};
use crate::settings::Settings;
use crate::units::{show_bytes, show_count, show_nanos};

type Counter = fn(Counts) -> u64;

/// What a load's rate counts.
pub fn work_of(settings: &Settings) -> (&'static str, Counter) {
    match (settings.producers, settings.consumers) {
        (0, _) => ("cycles", |counts| counts.cycles),
        (_, 0) if settings.confirm.is_some() => ("confirms", |counts| counts.confirmed),
        (_, 0) => ("publishes", |counts| counts.published),
        _ => ("deliveries", |counts| counts.delivered),
    }
}

pub struct Meter<'a> {
    broker: &'a Broker,
    live: bool,
    began: u64,
    lap_start: Reading,
    line_start: Reading,
    /// All but the current second, which the ledger holds.
    delivery_latency: Latencies,
    confirm_latency: Latencies,
}

#[derive(Clone, Copy)]
struct Reading {
    time: u64,
    counts: Counts,
    broker_cpu: Option<u64>,
    own_cpu: u64,
}

impl Reading {
    fn take(broker: &Broker, engine: &Engine) -> Result<Self> {
        let (counts, own_cpu) = (engine.loads[0].ledger.counts, clock::read(ClockId::CLOCK_PROCESS_CPUTIME_ID)?);
        Ok(Self { time: clock::now(), counts, broker_cpu: broker.cpu()?, own_cpu })
    }

    fn since(self, start: Self, counter: Counter) -> Stage {
        let (nanos, count) = ((self.time - start.time) as f64, counter(self.counts) - counter(start.counts));
        let broker_cpu = self.broker_cpu.zip(start.broker_cpu).map(|(end, start)| (end - start) as f64);
        Stage {
            seconds: nanos / 1e9,
            count,
            rate: count as f64 * 1e9 / nanos,
            broker_cpu_ns_each: broker_cpu.filter(|_| count > 0).map(|cpu| cpu / count as f64),
            broker_cores: broker_cpu.map(|cpu| cpu / nanos),
            loadgen_cores: (self.own_cpu - start.own_cpu) as f64 / nanos,
        }
    }
}

impl<'a> Meter<'a> {
    pub fn new(broker: &'a Broker, engine: &Engine, live: bool) -> Result<Self> {
        let start = Reading::take(broker, engine)?;
        let (delivery_latency, confirm_latency) = (Latencies::new(), Latencies::new());
        Ok(Self {
            broker,
            live,
            began: start.time,
            lap_start: start,
            line_start: start,
            delivery_latency,
            confirm_latency,
        })
    }

    /// Turns the loop until `done`.
    pub fn watch(&mut self, engine: &mut Engine, stage: &str, done: impl Fn(&Engine) -> bool) -> Result<()> {
        engine.until(|engine| {
            if self.live && engine.now >= self.line_start.time + SECOND {
                self.print_line(engine, stage)?;
            }
            Ok(done(engine))
        })
    }

    /// Forgets all so far.
    pub fn restart(&mut self, engine: &mut Engine) -> Result<()> {
        self.collect(engine)?;
        (self.delivery_latency, self.confirm_latency) = (Latencies::new(), Latencies::new());
        self.lap_start = Reading::take(self.broker, engine)?;
        Ok(())
    }

    /// What has happened since the last restart.
    pub fn lap(&self, engine: &Engine, counter: Counter) -> Result<Stage> {
        Ok(Reading::take(self.broker, engine)?.since(self.lap_start, counter))
    }

    /// Of deliveries and of confirms.
    pub fn into_latencies(mut self, engine: &mut Engine) -> Result<(Option<Latency>, Option<Latency>)> {
        self.collect(engine)?;
        Ok((Latency::of(self.delivery_latency.histogram()), Latency::of(self.confirm_latency.histogram())))
    }

    fn collect(&mut self, engine: &mut Engine) -> Result<()> {
        let ledger = &mut engine.loads[0].ledger;
        let totals = [&mut self.delivery_latency, &mut self.confirm_latency];
        for (total, recent) in totals.into_iter().zip([&mut ledger.delivery_latency, &mut ledger.confirm_latency]) {
            total.histogram().add(&*recent.histogram())?;
            recent.histogram().reset();
        }
        Ok(())
    }

    fn print_line(&mut self, engine: &mut Engine, stage: &str) -> Result<()> {
        let end = Reading::take(self.broker, engine)?;
        let start = std::mem::replace(&mut self.line_start, end);
        let mut line = format!("{:4} s {stage:7}", (end.time - self.began) / SECOND);
        let counters: [(_, Counter); 4] = [
            ("sent", |counts| counts.published),
            ("confirmed", |counts| counts.confirmed),
            ("received", |counts| counts.delivered),
            ("cycles", |counts| counts.cycles),
        ];
        for (name, counter) in counters.into_iter().filter(|(_, counter)| counter(end.counts) > 0) {
            write!(line, "  {name} {:>5}/s", show_count(end.since(start, counter).rate))?;
        }
        let latency = engine.loads[0].ledger.delivery_latency.histogram();
        for percentile in [50.0, 99.0].into_iter().filter(|_| !latency.is_empty()) {
            write!(line, "  p{percentile} {:>7}", show_nanos(latency.value_at_percentile(percentile) as f64))?;
        }
        if let Some((cores, resident)) = end.since(start, |_| 0).broker_cores.zip(self.broker.resident()?) {
            write!(line, "  broker {:3.0}% CPU, {}", cores * 100.0, show_bytes(resident as f64))?;
        }
        if let Some(reason) = engine.loads.iter().find_map(|load| load.blocked()) {
            write!(line, "  blocked: {reason}")?;
        }
        eprintln!("{line}");
        self.collect(engine)
    }
}
