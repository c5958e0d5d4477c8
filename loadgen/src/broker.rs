//! A running broker: where it listens, and what its processes use.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::time::ClockId;
use nix::unistd::Pid;
use serde::Serialize;

use crate::clock;
use crate::failure::Failure;
use crate::net::{Scheme, Uri};
use crate::settings::Settings;

#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "The broker")]
pub struct Broker {
    #[arg(skip)]
    pub name: String,
    /// amqp://, amqps:// or relay://. With several, connections take them in turn
    #[arg(short = 'H', long = "uri", visible_alias = "uris", value_name = "URI", value_delimiter = ',')]
    #[arg(default_value = "amqp://127.0.0.1:5672")]
    pub uris: Vec<Uri>,
    /// The broker's process, for its CPU time and memory. Several are added up
    #[arg(long = "pid", value_name = "PID", value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    pub pids: Vec<i32>,
    /// Certificates to trust, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// The broker's data directory, for --cold
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// A shell command that starts the broker afresh and prints its process ids.
    #[arg(skip)]
    pub restart: Option<String>,
}

/// Reads `NAME=URI[,URI...][,pid=N][,ca-file=FILE][,data-dir=DIR][,restart=COMMAND]`.
impl FromStr for Broker {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, rest) = text.split_once('=').context("expected NAME=URI")?;
        let is_plain = |c: char| c.is_alphanumeric() || " .-+".contains(c);
        ensure!(!name.is_empty() && name.chars().all(is_plain), "a name has letters, digits, spaces and . - +");
        // The command comes last, and may hold commas.
        let (rest, restart) = rest.split_once(",restart=").map_or((rest, None), |(rest, run)| (rest, Some(run.into())));
        let mut broker = Self { name: name.into(), restart, ..Self::default() };
        for part in rest.split(',') {
            match part.split_once('=') {
                Some(("pid", pid)) => broker.pids.push(parse_pid(pid)?),
                Some(("ca-file", path)) => broker.ca_file = Some(path.into()),
                Some(("data-dir", path)) => broker.data_dir = Some(path.into()),
                _ => broker.uris.push(part.parse().map_err(anyhow::Error::msg)?),
            }
        }
        ensure!(!broker.uris.is_empty(), "the URI is missing");
        Ok(broker)
    }
}

fn parse_pid(text: &str) -> Result<i32> {
    text.parse().ok().filter(|pid| *pid > 0).with_context(|| format!("{text:?} is not a process id"))
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Footprint {
    pub resident_bytes: u64,
    /// `None` for a process of another user.
    pub open_files: Option<usize>,
}

impl Broker {
    pub fn is_relay(&self) -> bool {
        self.uris.iter().any(|uri| uri.scheme == Scheme::Relay)
    }

    /// The plain addresses, unless the load asks for TLS or there are no others.
    pub fn uris_for(&self, settings: &Settings) -> Result<Vec<Uri>> {
        let (secure, plain): (Vec<_>, Vec<_>) = self.uris.iter().cloned().partition(|uri| uri.scheme == Scheme::Amqps);
        let lack = if self.is_relay() && !settings.fits_relay() {
            "a relay takes one publisher and one consumer, with either --autoack or --confirm, and no broker feature"
        } else if settings.tls && secure.is_empty() {
            "TLS needs an amqps:// address"
        } else if settings.cold && self.data_dir.is_none() {
            "a cold page cache needs the broker's data directory"
        } else {
            ensure!(!self.is_relay() || self.uris.len() == 1, "a relay has one address");
            return Ok(if settings.tls || plain.is_empty() { secure } else { plain });
        };
        bail!(Failure::Refused(lack.into()))
    }

    /// The sum over the broker's processes, or `None` if they are not known.
    fn total(&self, of: impl Fn(i32) -> Result<u64>) -> Result<Option<u64>> {
        let read = |&pid: &i32| of(pid).with_context(|| format!("cannot measure process {pid}"));
        (!self.pids.is_empty()).then(|| self.pids.iter().map(read).sum()).transpose()
    }

    /// Nanoseconds of CPU time so far, in user and kernel mode.
    pub fn cpu(&self) -> Result<Option<u64>> {
        self.total(|pid| Ok(clock::read(ClockId::pid_cpu_clock_id(Pid::from_raw(pid))?)?))
    }

    pub fn resident(&self) -> Result<Option<u64>> {
        self.total(|pid| {
            let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
            let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("it has exited")?;
            Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
        })
    }

    pub fn footprint(&self) -> Result<Option<Footprint>> {
        let files = |pid| Some(fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count());
        let open_files = self.pids.iter().map(files).sum();
        Ok(self.resident()?.map(|resident_bytes| Footprint { resident_bytes, open_files }))
    }

    /// Restarts the broker, if there is a command for that.
    pub fn refresh(&mut self) -> Result<()> {
        let Some(command) = &self.restart else { return Ok(()) };
        let output = Command::new("sh").args(["-c", command]).stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "the restart command failed with {}", output.status);
        let pids = String::from_utf8_lossy(&output.stdout).split_whitespace().map(parse_pid).collect::<Result<_>>();
        self.pids = pids.context("the restart command must print process ids only")?;
        Ok(())
    }
}

/// Drops the files under `path` from the page cache, and leaves the rest of the machine's alone.
pub fn evict(path: &Path) -> Result<()> {
    for entry in fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            evict(&entry.path())?;
        } else if entry.file_type()?.is_file() {
            let file = match File::open(entry.path()) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                file => file.with_context(|| format!("cannot open {}", entry.path().display()))?,
            };
            // Dirty pages would stay.
            file.sync_data()?;
            posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        }
    }
    Ok(())
}
