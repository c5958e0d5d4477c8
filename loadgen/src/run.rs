//! One run against one broker, from declaring to cleaning up.

use anyhow::{Context, Result, bail, ensure};

use crate::broker::{self, Broker};
use crate::clock;
use crate::engine::Engine;
use crate::failure::{Failure, check};
use crate::load::{Load, REPEAT_EVERY};
use crate::meter::{self, Meter};
use crate::report::{Memory, Report};
use crate::settings::{Chore, Settings};

/// Connections are opened this many at a time, which stays within a listener's usual backlog.
const CONNECT_BATCH: usize = 64;
/// An open loop that delivers less than this part of its rate has fallen behind.
const KEPT_UP: f64 = 0.95;

/// `default_time` is for settings that give neither a time nor a number of messages.
pub fn run(broker: &Broker, settings: &Settings, default_time: f64, live: bool) -> Result<Report> {
    if settings.consumers > 0 && (settings.retry.is_some() || settings.deduplicate) {
        probe(broker, settings)?;
    }
    let time = settings.time.or(settings.pmessages.is_none().then_some(default_time));
    run_once(broker, settings, time, live)
}

/// Brokers ignore queue arguments that they do not know. A few messages, one at a time, show whether they work.
fn probe(broker: &Broker, settings: &Settings) -> Result<()> {
    let few = Settings {
        pmessages: Some(REPEAT_EVERY / 2),
        in_flight: Some(1),
        backlog: 0,
        rate: None,
        beside: Vec::new(),
        queue: None,
        predeclared: false,
        ..settings.clone()
    };
    run_once(broker, &few, None, false).map(drop).map_err(|error| match error.downcast_ref() {
        Some(Failure::Fault(fault)) => Failure::Refused(format!("the broker ignores the feature ({fault})")).into(),
        _ => error,
    })
}

fn run_once(broker: &Broker, settings: &Settings, time: Option<f64>, live: bool) -> Result<Report> {
    let mut engine = Engine::new(broker, settings)?;
    let report = measure(&mut engine, broker, time, live);
    match (report, clean_up(engine).context("cannot delete the queues and exchanges named lg-*")) {
        (Err(error), Err(also)) => {
            eprintln!("loadgen: {also:#}");
            Err(error)
        }
        (report, cleaned) => cleaned.and(report),
    }
}

fn measure(engine: &mut Engine, broker: &Broker, time: Option<f64>, live: bool) -> Result<Report> {
    let settings = engine.loads[0].plan.settings.clone();
    let before = broker.footprint()?;
    for number in 0..engine.loads.len() {
        set_up(engine, number)?;
    }
    let mut meter = Meter::new(broker, engine, live)?;

    engine.loads.iter_mut().for_each(Load::fill);
    meter.watch(engine, "fill", |engine| engine.loads.iter().all(|load| load.has_sent_all() && load.is_settled()))?;
    engine.loads.iter_mut().filter(|load| load.plan.settings.backlog > 0).for_each(Load::fence);
    engine.until_all(Load::is_answered)?;
    let fill = meter.lap(engine, |counts| counts.published)?;
    let ready = broker.footprint()?;
    for number in 0..engine.loads.len() {
        prepare_backlog(engine, number, broker)?;
    }

    meter.restart(engine)?;
    engine.loads.iter_mut().for_each(Load::subscribe);
    meter.watch(engine, "start", |engine| engine.loads.iter().all(Load::is_answered))?;
    let start = clock::now();
    engine.loads.iter_mut().try_for_each(|load| load.start(start))?;
    engine.spins = settings.spin;
    let (unit, count) = meter::work_of(&settings);
    if settings.pmessages.is_none() {
        let held = if settings.producers > 0 { (settings.hold * settings.consumer_count()) as u64 } else { 0 };
        meter.watch(engine, "warm-up", |engine| engine.loads[0].ledger.counts.delivered >= held)?;
        run_until(engine, &mut meter, "warm-up", start + clock::nanos(settings.warmup))?;
        meter.restart(engine)?;
    }
    let start = clock::now();
    engine.loads.iter_mut().for_each(|load| load.start_big_work(start));
    meter.watch(engine, "run", |engine| !engine.loads.iter().any(Load::is_at_big_work))?;
    run_until(engine, &mut meter, "run", time.map_or(u64::MAX, |time| start + clock::nanos(time)))?;
    let main = meter.lap(engine, count)?;
    let after = broker.footprint()?;

    // Messages that are late count towards latency, though not towards the rate.
    engine.loads.iter_mut().for_each(Load::stop);
    meter.watch(engine, "finish", |engine| engine.loads.iter().all(Load::has_stopped))?;
    engine.spins = false;
    let (latency, confirm_latency) = meter.into_latencies(engine)?;
    for number in 0..engine.loads.len() {
        finish(engine, number)?;
    }
    engine.loads.iter_mut().for_each(Load::close);
    engine.until_all(Load::is_answered)?;

    let big_work_seconds = engine.loads.iter().find_map(Load::big_work_took).map(|nanos| nanos as f64 / 1e9);
    let load = &mut engine.loads[0];
    let (product, version) = (load.peer().product.clone(), load.peer().version.clone());
    let streams = (settings.publisher_count() * if settings.consumers > 0 { settings.copies() } else { 1 }) as f64;
    Ok(Report {
        quorum_queues: load.plan.is_quorum(&product),
        product,
        version,
        unit,
        // Each publisher may have one message on its way when the clock stops.
        kept_up: settings.rate.map(|rate| main.count as f64 >= (KEPT_UP * rate * main.seconds - 1.0) * streams),
        fill: (settings.backlog > 0 && !settings.prefilled).then_some(fill),
        main,
        verified: load.ledger.counts.delivered,
        latency,
        confirm_latency,
        big_work_seconds,
        memory: before
            .zip(ready)
            .zip(after)
            .map(|((before, ready), after)| Memory::new(&settings, before, ready, after)),
    })
}

/// Runs until `end`, or until the publishers have no more to send and all has arrived.
fn run_until(engine: &mut Engine, meter: &mut Meter, stage: &str, end: u64) -> Result<()> {
    let settings = engine.loads[0].plan.settings.clone();
    let is_done = |load: &Load| settings.pmessages.is_some() && load.has_sent_all() && load.is_settled();
    meter.watch(engine, stage, |engine| engine.now >= end || is_done(&engine.loads[0]))?;
    // Some brokers deliver in bursts that are seconds apart. Measuring from one to another keeps the rate true.
    if settings.rate.is_none() && settings.producers > 0 {
        let (_, count) = meter::work_of(&settings);
        let so_far = count(engine.loads[0].ledger.counts);
        meter.watch(engine, stage, |engine| {
            count(engine.loads[0].ledger.counts) > so_far || is_done(&engine.loads[0])
        })?;
    }
    Ok(())
}

fn set_up(engine: &mut Engine, number: usize) -> Result<()> {
    let settings = engine.loads[number].plan.settings.clone();
    if !engine.loads[number].is_relay() {
        request(engine, number, Load::connect_control)??;
        request(engine, number, Load::declare_queues)?;
        let found = engine.loads[number].peer().messages;
        ensure!(found == 0 || settings.prefilled, "the queues already hold {found} messages, which were left alone");
        request(engine, number, Load::declare_routes)?;
    }
    let rejecters = engine.loads[number].rejecter_count();
    let mut connect = |count: usize, one: fn(&mut Load, usize) -> Result<()>| {
        (0..count).step_by(CONNECT_BATCH).try_for_each(|first| {
            request(engine, number, |load| (first..count.min(first + CONNECT_BATCH)).try_for_each(|n| one(load, n)))?
        })
    };
    connect(settings.idle_connections, |load, _| load.connect_idle())?;
    connect(settings.consumers, Load::connect_consumer)?;
    connect(rejecters, Load::connect_rejecter)?;
    connect(settings.producers, |load, _| load.connect_producer())
}

/// Has one load ask something of the broker, and waits for the answers.
fn request<T>(engine: &mut Engine, number: usize, ask: impl FnOnce(&mut Load) -> T) -> Result<T> {
    let outcome = ask(&mut engine.loads[number]);
    engine.until_all(Load::is_answered)?;
    Ok(outcome)
}

fn count_messages(engine: &mut Engine, number: usize) -> Result<u64> {
    request(engine, number, Load::count_messages)?;
    Ok(engine.loads[number].peer().messages)
}

fn prepare_backlog(engine: &mut Engine, number: usize, broker: &Broker) -> Result<()> {
    let Settings { chore, backlog, cold, .. } = engine.loads[number].plan.settings;
    if chore == Some(Chore::Expire) && count_messages(engine, number)? < backlog {
        bail!(Failure::Refused("the broker expires messages before they reach the head of the queue".into()));
    }
    broker.data_dir.as_deref().filter(|_| cold).map_or(Ok(()), broker::evict)
}

fn finish(engine: &mut Engine, number: usize) -> Result<()> {
    request(engine, number, Load::finish)??;
    if engine.loads[number].leaves_nothing() {
        let left = count_messages(engine, number)?;
        check!(left == 0, "duplicate: every message has arrived, yet the queues hold {left} more");
    }
    Ok(())
}

/// Uses new connections, because those of a failed run may be blocked or closed.
fn clean_up(mut engine: Engine) -> Result<()> {
    if !engine.loads[0].has_reached_broker() {
        return Ok(());
    }
    engine.loads = std::mem::take(&mut engine.loads).into_iter().map(Load::abandon).collect();
    (engine.heeds_signals, engine.spins) = (false, false);
    for load in &mut engine.loads {
        load.connect_control()?;
        load.delete();
    }
    engine.until_all(Load::is_answered)?;
    engine.loads.iter_mut().for_each(Load::close);
    engine.until_all(Load::is_answered)
}
