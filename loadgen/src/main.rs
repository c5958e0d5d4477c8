//! A load generator for AMQP 0-9-1 brokers that checks every message. `docs/loadgen.md` is its manual.

mod broker;
mod chart;
mod clock;
mod compare;
mod engine;
mod failure;
mod load;
mod meter;
mod net;
mod relay;
mod report;
mod run;
mod scenario;
mod settings;
mod table;
mod units;

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::builder::Resettable;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::broker::Broker;
use crate::compare::Compare;
use crate::failure::Failure;
use crate::scenario::Scenario;
use crate::settings::Settings;

const DEFAULT_SECONDS: f64 = 10.0;

#[derive(Parser)]
#[command(version, about, long_about = None, args_conflicts_with_subcommands = true, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: Run,
}

#[derive(Subcommand)]
enum Command {
    /// List the named scenarios, and the flags that each stands for
    List,
    /// Run scenarios against several brokers in turn, and print Markdown tables
    #[command(long_about = None)]
    Compare(Box<Compare>),
    /// Copy bytes between pairs of sockets: the limit for any broker
    Relay {
        #[arg(long, value_name = "ADDR", default_value_t = (Ipv4Addr::LOCALHOST, relay::PORT).into())]
        listen: SocketAddr,
    },
}

#[derive(Args)]
struct Run {
    /// A scenario of `loadgen list`. Flags add to its settings or replace them
    scenario: Option<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Write the latency distribution in HdrHistogram's format, in microseconds
    #[arg(long, value_name = "FILE")]
    hgrm: Option<PathBuf>,
    /// Draw the latency percentiles
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Print no live lines
    #[arg(long)]
    quiet: bool,
    #[command(flatten)]
    broker: Broker,
    #[command(flatten)]
    settings: Settings,
}

fn main() -> ExitCode {
    let Err(error) = dispatch(first_reading()) else { return ExitCode::SUCCESS };
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.exit();
    }
    eprintln!("loadgen: {error:#}");
    ExitCode::from(match error.downcast_ref() {
        Some(Failure::Fault(_)) => 3,
        Some(Failure::Refused(_)) => 4,
        Some(Failure::Interrupted) => 130,
        None => 1,
    })
}

fn dispatch(cli: Cli) -> Result<()> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    match cli.command {
        Some(Command::List) => list(),
        Some(Command::Relay { listen }) => relay::serve(listen),
        Some(Command::Compare(compare)) => compare.run(|scenario| settings_of(scenario, 2)),
        None => cli.run.run(),
    }
}

/// Reads the command line without asking for the flags that others require, which a scenario may yet bring.
fn first_reading() -> Cli {
    let lenient = |command: clap::Command| command.mut_args(|arg| arg.requires(Resettable::Reset));
    let matches = lenient(Cli::command()).mut_subcommands(lenient).get_matches();
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

/// Reads the command line again with a scenario's flags put in at `position`, ahead of the user's, which so win.
fn settings_of(scenario: &Scenario, position: usize) -> Result<Settings> {
    let mut args: Vec<_> = std::env::args_os().collect();
    args.splice(position..position, scenario.args().map(Into::into));
    let cli = Cli::try_parse_from(args)?;
    Ok(if let Some(Command::Compare(compare)) = cli.command { compare.settings } else { cli.run.settings })
}

fn list() -> Result<()> {
    let mut out = io::stdout().lock();
    for group in scenario::groups() {
        writeln!(out, "{}: {}", group.name, group.title)?;
        for scenario in &group.scenarios {
            let quoted = |arg: String| if arg.contains(' ') { format!("'{arg}'") } else { arg };
            let flags: Vec<_> = scenario.args().map(quoted).collect();
            writeln!(out, "  {:22}{}\n  {:22}  {}", scenario.name, scenario.about, "", flags.join(" "))?;
        }
    }
    Ok(())
}

impl Run {
    fn run(self) -> Result<()> {
        let settings = match &self.scenario {
            Some(name) => settings_of(scenario::find(name)?, 1)?,
            None => Cli::parse().run.settings,
        };
        engine::catch_signals()?;
        let report = run::run(&self.broker, &settings, DEFAULT_SECONDS, !self.quiet)?;
        let text = if self.json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() };
        io::stdout().write_all(text.as_bytes())?;
        let series = [("delivery", &report.latency), ("confirm", &report.confirm_latency)];
        let series: Vec<_> = series.into_iter().map(|(name, latency)| (name, latency.as_ref())).collect();
        let first = || series.iter().find_map(|(_, latency)| *latency).context("this load has no latency to write");
        if let Some(path) = &self.hgrm {
            save(path, &first()?.to_hgrm()?)?;
        }
        if let Some(path) = &self.svg {
            first()?;
            save(path, &chart::percentiles(self.scenario.as_deref().unwrap_or("Latency"), &series))?;
        }
        Ok(())
    }
}

fn save(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
