//! The figures of one run, as text, JSON and `.hgrm`.

use std::fmt::{self, Write};

use hdrhistogram::Histogram;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::broker::Footprint;
use crate::settings::Settings;
use crate::units::{digits, show_bytes, show_count, show_nanos};

const PERCENTILES: [(&str, f64); 7] =
    [("min", 0.0), ("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("p99.9", 99.9), ("p99.99", 99.99), ("max", 100.0)];

#[derive(Debug, Serialize)]
pub struct Report {
    pub product: String,
    pub version: String,
    pub quorum_queues: bool,
    /// What `main` counts.
    pub unit: &'static str,
    pub fill: Option<Stage>,
    pub main: Stage,
    /// Whether an open loop held its rate.
    pub kept_up: Option<bool>,
    /// Deliveries that were checked, measured or not.
    pub verified: u64,
    #[serde(rename = "latency_ns")]
    pub latency: Option<Latency>,
    #[serde(rename = "confirm_latency_ns")]
    pub confirm_latency: Option<Latency>,
    pub big_work_seconds: Option<f64>,
    pub memory: Option<Memory>,
}

#[derive(Debug, Serialize)]
pub struct Stage {
    pub seconds: f64,
    pub count: u64,
    pub rate: f64,
    pub broker_cpu_ns_each: Option<f64>,
    pub broker_cores: Option<f64>,
    pub loadgen_cores: f64,
}

#[derive(Debug, Serialize)]
pub struct Memory {
    pub before: Footprint,
    /// With everything declared and connected, and the backlog in.
    pub ready: Footprint,
    /// At the end of the measurement.
    pub after: Footprint,
    /// What each idle connection, or else each idle queue, has added.
    pub bytes_each: Option<f64>,
}

impl Memory {
    pub fn new(settings: &Settings, before: Footprint, ready: Footprint, after: Footprint) -> Self {
        let idle = if settings.idle_connections > 0 { settings.idle_connections } else { settings.queues };
        let added = after.resident_bytes.saturating_sub(before.resident_bytes);
        let is_idle = settings.producers == 0 && settings.chore.is_none();
        Self { before, ready, after, bytes_each: is_idle.then(|| added as f64 / idle as f64) }
    }
}

/// A histogram of nanoseconds that is not empty.
#[derive(Debug)]
pub struct Latency(Histogram<u64>);

impl Latency {
    pub fn of(histogram: &Histogram<u64>) -> Option<Self> {
        (!histogram.is_empty()).then(|| Self(histogram.clone()))
    }

    pub fn at(&self, percentile: f64) -> f64 {
        self.0.value_at_percentile(percentile) as f64
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// HdrHistogram's percentile distribution, in microseconds.
    pub fn to_hgrm(&self) -> Result<String, fmt::Error> {
        let mut text =
            format!("{:>12} {:>14} {:>10} {:>14}\n\n", "Value", "Percentile", "TotalCount", "1/(1-Percentile)");
        let mut total = 0;
        for step in self.0.iter_quantiles(5) {
            let quantile = step.quantile_iterated_to();
            total += step.count_since_last_iteration();
            write!(text, "{:12.3} {quantile:14.12} {total:10}", step.value_iterated_to() as f64 / 1e3)?;
            if quantile < 1.0 {
                write!(text, " {:14.2}", 1.0 / (1.0 - quantile))?;
            }
            text.push('\n');
        }
        writeln!(text, "#[Mean    = {:12.3}, StdDeviation   = {:12.3}]", self.0.mean() / 1e3, self.0.stdev() / 1e3)?;
        writeln!(text, "#[Max     = {:12.3}, Total count    = {total:12}]", self.at(100.0) / 1e3)?;
        Ok(text)
    }
}

impl Serialize for Latency {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("count", &self.count())?;
        PERCENTILES
            .iter()
            .try_for_each(|(name, percentile)| map.serialize_entry(name, &(self.at(*percentile) as u64)))?;
        map.end()
    }
}

impl Stage {
    fn describe(&self, f: &mut fmt::Formatter, unit: &str) -> fmt::Result {
        if self.count > 0 {
            write!(f, "{} {unit}/s ", show_count(self.rate))?;
        }
        write!(f, "for {} s; CPU: ", digits(self.seconds))?;
        if let Some(cores) = self.broker_cores {
            let each = self.broker_cpu_ns_each.map(|nanos| format!(" ({} each)", show_nanos(nanos)));
            write!(f, "broker {}%{}, ", digits(cores * 100.0), each.unwrap_or_default())?;
        }
        writeln!(f, "loadgen {:.0}%", self.loadgen_cores * 100.0)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.product.is_empty() {
            let queues = if self.quorum_queues { ", quorum queues" } else { "" };
            writeln!(f, "broker    {} {}{queues}", self.product, self.version)?;
        }
        if let Some(fill) = &self.fill {
            f.write_str("fill      ")?;
            fill.describe(f, "messages")?;
        }
        if self.fill.is_none() || self.main.count > 0 {
            f.write_str("run       ")?;
            self.main.describe(f, self.unit)?;
        }
        if self.kept_up == Some(false) {
            writeln!(f, "          this is below --rate, so latency grows with the length of the run")?;
        }
        if let Some(seconds) = self.big_work_seconds {
            writeln!(f, "chore     took {}", show_nanos(seconds * 1e9))?;
        }
        if let Some(Memory { before, ready, after, bytes_each }) = &self.memory {
            let [first, second, third] = [before, ready, after].map(|at| show_bytes(at.resident_bytes as f64));
            write!(f, "memory    {first} before, {second} when ready, {third} at the end")?;
            if let Some(bytes) = bytes_each {
                write!(f, "; {} each", show_bytes(*bytes))?;
            }
            writeln!(f, "{}", after.open_files.map(|files| format!("; {files} open files")).unwrap_or_default())?;
        }
        if self.verified > 0 {
            writeln!(f, "checked   {} deliveries", self.verified)?;
        }
        if self.latency.is_some() || self.confirm_latency.is_some() {
            writeln!(f, "\nlatency {}", PERCENTILES.map(|(name, _)| format!("{name:>9}")).concat())?;
        }
        for (name, latency) in [("delivery", &self.latency), ("confirm", &self.confirm_latency)] {
            let Some(latency) = latency else { continue };
            writeln!(
                f,
                "{name:8}{}",
                PERCENTILES.map(|(_, at)| format!("{:>9}", show_nanos(latency.at(at)))).concat()
            )?;
        }
        Ok(())
    }
}
