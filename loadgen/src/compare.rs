//! Runs scenarios against several brokers in turn.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde::Serialize;

use crate::broker::Broker;
use crate::failure::Failure;
use crate::report::Report;
use crate::scenario::{self, Figure, Group, Scenario};
use crate::settings::Settings;
use crate::units::show_count;
use crate::{chart, engine, run, save, table};

const DEFAULT_SECONDS: f64 = 3.0;

#[derive(Args)]
pub struct Compare {
    /// Scenarios and groups of `loadgen list` [default: throughput, latencies and memory]
    scenarios: Vec<String>,
    /// NAME=URI[,URI...][,pid=N][,ca-file=FILE][,data-dir=DIR][,restart=COMMAND], once for each broker or relay.
    /// Ratios and targets are about the first
    #[arg(long = "broker", value_name = "BROKER", required = true)]
    brokers: Vec<Broker>,
    /// Write the tables, the charts, each latency's .hgrm and results.json here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// These apply to every scenario.
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Report(Box<Report>),
    Refused(String),
    Failed(String),
    /// The scenario needs a broker, and this is a relay.
    Skipped,
}

impl Outcome {
    pub fn report(&self) -> Option<&Report> {
        if let Self::Report(report) = self { Some(report) } else { None }
    }
}

/// One scenario, with an outcome for each broker.
pub struct Trial {
    pub group: &'static Group,
    pub scenario: &'static Scenario,
    pub outcomes: Vec<Outcome>,
}

impl Compare {
    pub fn run(mut self, settings_of: impl Fn(&Scenario) -> Result<Settings>) -> Result<()> {
        // Whatever can be found wrong now is, rather than minutes into the run.
        let mut chosen = Vec::new();
        for (group, scenario) in scenario::select(&self.scenarios)? {
            let settings = settings_of(scenario)?;
            let beside = settings.beside()?;
            beside.iter().chain([&settings]).try_for_each(Settings::validate).with_context(|| scenario.name.clone())?;
            chosen.push((group, scenario, settings));
        }
        for (n, broker) in self.brokers.iter().enumerate() {
            ensure!(self.brokers[..n].iter().all(|other| other.name != broker.name), "{} is there twice", broker.name);
            broker.cpu()?;
        }
        if let Some(out) = &self.out {
            fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
        }
        engine::catch_signals()?;

        let mut trials = Vec::new();
        let ended = chosen.into_iter().try_for_each(|(group, scenario, settings)| {
            let outcomes = self.brokers.iter_mut().map(|broker| attempt(broker, group, scenario, &settings));
            trials.push(Trial { group, scenario, outcomes: outcomes.collect::<Result<_, Failure>>()? });
            Ok::<_, Failure>(())
        });
        let tables = table::render(&self.brokers, &trials);
        io::stdout().write_all(tables.as_bytes())?;
        if let Some(out) = &self.out {
            save(&out.join("tables.md"), &tables)?;
            self.write_files(out, &trials)?;
        }
        ended?;
        match trials.iter().flat_map(|trial| &trial.outcomes).filter(|it| matches!(it, Outcome::Failed(_))).count() {
            0 => Ok(()),
            failed => bail!("{failed} of the runs failed"),
        }
    }

    fn write_files(&self, out: &Path, trials: &[Trial]) -> Result<()> {
        let names: Vec<_> = self.brokers.iter().map(|broker| &*broker.name).collect();
        let mut results = serde_json::Map::new();
        for Trial { group, scenario, outcomes } in trials {
            let by_name: std::collections::BTreeMap<_, _> = names.iter().zip(outcomes).collect();
            results.insert(scenario.name.clone(), serde_json::to_value(by_name)?);
            if scenario.rows(group).iter().any(|row| row.figure == Figure::Latency) {
                let latencies = outcomes.iter().map(|outcome| table::latency(outcome.report()?));
                let series: Vec<_> = names.iter().copied().zip(latencies).collect();
                let title = format!("{}: {}", scenario.name, scenario.about);
                save(&out.join(format!("{}.svg", scenario.name)), &chart::percentiles(&title, &series))?;
                for (name, latency) in series.iter().filter_map(|(name, latency)| Some((name, (*latency)?))) {
                    save(&out.join(format!("{}-{name}.hgrm", scenario.name)), &latency.to_hgrm()?)?;
                }
            }
        }
        for group in scenario::groups() {
            let lines = table::lines(trials).filter(|line| line.trial.group.name == group.name);
            let rates: Vec<_> = lines.filter_map(|line| Some((line.label(), line.rates()?))).collect();
            if !rates.is_empty() {
                save(&out.join(format!("{}.svg", group.name)), &chart::bars(&group.title, &names, &rates))?;
            }
        }
        save(&out.join("results.json"), &serde_json::to_string_pretty(&results)?)
    }
}

/// Fails only when interrupted.
fn attempt(broker: &mut Broker, group: &Group, scenario: &Scenario, settings: &Settings) -> Result<Outcome, Failure> {
    if broker.is_relay() && !settings.fits_relay() {
        return Ok(Outcome::Skipped);
    }
    // A process reuses the memory that earlier scenarios freed, and keeps some that they did not.
    let needs_fresh = scenario.rows(group).iter().any(|row| row.figure.is_footprint());
    let refreshed = if needs_fresh { broker.refresh() } else { Ok(()) };
    let (summary, outcome) = match refreshed.and_then(|()| run::run(broker, settings, DEFAULT_SECONDS, false)) {
        Ok(report) if report.main.count == 0 => ("done".into(), Outcome::Report(report.into())),
        Ok(report) => (format!("{}/s", show_count(report.main.rate)), Outcome::Report(report.into())),
        Err(error) => match error.downcast_ref() {
            Some(Failure::Interrupted) => return Err(Failure::Interrupted),
            Some(Failure::Refused(reason)) => (format!("refused: {reason}"), Outcome::Refused(reason.clone())),
            _ => (format!("failed: {error:#}"), Outcome::Failed(format!("{error:#}"))),
        },
    };
    eprintln!("{:22}{:14} {summary}", scenario.name, broker.name);
    Ok(outcome)
}
