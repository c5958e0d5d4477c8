//! A comparison as Markdown: a table for each group, and one for memory.

use crate::broker::Broker;
use crate::compare::{Outcome, Trial};
use crate::report::{Latency, Report, Stage};
use crate::scenario::{Figure, Row};
use crate::units::{digits, show_bytes, show_count, show_nanos};

/// One row of one table.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub trial: &'a Trial,
    row: &'a Row,
}

pub fn lines(trials: &[Trial]) -> impl Iterator<Item = Line<'_>> {
    trials.iter().flat_map(|trial| trial.scenario.rows(trial.group).iter().map(move |row| Line { trial, row }))
}

/// The latency of a run that held its rate.
pub fn latency(report: &Report) -> Option<&Latency> {
    report.latency.as_ref().filter(|_| report.kept_up != Some(false))
}

pub fn render(brokers: &[Broker], trials: &[Trial]) -> String {
    let mut tables: Vec<(String, Vec<Line>)> = Vec::new();
    for line in lines(trials) {
        match tables.iter_mut().find(|(title, _)| *title == line.title()) {
            Some((_, lines)) => lines.push(line),
            None => tables.push((line.title(), vec![line])),
        }
    }
    tables.sort_by_key(|(_, lines)| lines[0].row.figure.is_footprint());
    let mut text = String::new();
    for (title, lines) in &tables {
        text += &format!("### {title}\n\n{}\n", table(brokers, lines));
    }
    text + &notes(brokers, trials)
}

fn table(brokers: &[Broker], lines: &[Line]) -> String {
    let has_run = |n: &usize| lines.iter().any(|line| !matches!(line.trial.outcomes[*n], Outcome::Skipped));
    let shown: Vec<_> = (0..brokers.len()).filter(has_run).collect();
    let is_rate = lines[0].is_rate();
    // The relay is the yardstick for latency, and no rival in throughput.
    let rivals: Vec<_> = shown.iter().copied().filter(|&n| n > 0 && !(is_rate && brokers[n].is_relay())).collect();
    let mut head = vec!["Scenario".to_string(), "Load".into()];
    head.extend(shown.iter().map(|&n| brokers[n].name.clone()));
    head.extend(rivals.iter().map(|&n| format!("× {}", brokers[n].name)));
    head.push("Target".into());
    let mut rule = vec!["--:".to_string(); head.len()];
    for column in [0, 1, head.len() - 1] {
        rule[column] = "---".into();
    }
    let body = lines.iter().map(|line| {
        let Line { trial, row } = line;
        let mut cells = vec![trial.scenario.name.clone(), row.about.as_ref().unwrap_or(&trial.scenario.about).clone()];
        cells.extend(shown.iter().map(|&n| line.cell(&trial.outcomes[n])));
        cells.extend(rivals.iter().map(|&n| line.ratio(n).map(digits).unwrap_or_default()));
        cells.push(line.target(brokers));
        cells
    });
    [head, rule].into_iter().chain(body).map(|cells| format!("| {} |\n", cells.join(" | "))).collect()
}

/// What each broker is, and why it has no figure where it has none.
fn notes(brokers: &[Broker], trials: &[Trial]) -> String {
    let mut notes = Vec::new();
    for (n, Broker { name, .. }) in brokers.iter().enumerate() {
        let reports = || trials.iter().filter_map(|trial| Some((trial, trial.outcomes[n].report()?)));
        if let Some((_, report)) = reports().find(|(_, report)| !report.product.is_empty()) {
            let quorum: Vec<_> =
                reports().filter(|(_, it)| it.quorum_queues).map(|(it, _)| &*it.scenario.name).collect();
            let quorum =
                if quorum.is_empty() { String::new() } else { format!("; quorum queues in {}", quorum.join(", ")) };
            notes.push(format!("{name} reports itself as {} {}{quorum}.", report.product, report.version));
        }
        notes.extend(trials.iter().filter_map(|trial| match &trial.outcomes[n] {
            Outcome::Refused(reason) => Some(format!("{name} refused {}: {reason}", trial.scenario.name)),
            Outcome::Failed(reason) => Some(format!("{name} failed {}: {reason}", trial.scenario.name)),
            _ => None,
        }));
    }
    let literal = |c: char| if "\\`*_[]<>&|~".contains(c) { format!("\\{c}") } else { c.into() };
    notes.iter().map(|note| format!("- {}\n", note.chars().map(literal).collect::<String>())).collect()
}

impl<'a> Line<'a> {
    fn is_rate(self) -> bool {
        matches!(self.row.figure, Figure::Rate | Figure::FillRate)
    }

    fn title(self) -> String {
        match self.row.figure {
            Figure::Rate | Figure::FillRate => format!("{}: rate (the broker's CPU for each)", self.trial.group.title),
            Figure::Latency => format!("{}: p50 / p99 / max in µs, ratios at p99", self.trial.group.title),
            _ => "Memory and scale".into(),
        }
    }

    pub fn label(self) -> String {
        let (name, rows) = (&self.trial.scenario.name, self.trial.scenario.rows(self.trial.group));
        match self.row.figure {
            Figure::FillRate => format!("{name} fill"),
            _ if rows.iter().any(|row| row.figure == Figure::FillRate) => format!("{name} drain"),
            _ => name.clone(),
        }
    }

    /// Each broker's rate, if this row is one of rates.
    pub fn rates(self) -> Option<Vec<Option<f64>>> {
        self.is_rate().then(|| (0..self.trial.outcomes.len()).map(|n| self.value(self.report(n)?)).collect())
    }

    fn report(self, broker: usize) -> Option<&'a Report> {
        self.trial.outcomes[broker].report()
    }

    fn stage(self, report: &Report) -> Option<&Stage> {
        if self.row.figure == Figure::FillRate { report.fill.as_ref() } else { Some(&report.main) }
    }

    fn value(self, report: &Report) -> Option<f64> {
        match self.row.figure {
            Figure::Rate | Figure::FillRate => Some(self.stage(report)?.rate),
            Figure::Latency => Some(latency(report)?.at(99.0)),
            Figure::MemoryEach => report.memory.as_ref()?.bytes_each,
            Figure::Resident => Some(report.memory.as_ref()?.ready.resident_bytes as f64),
            Figure::IdleCpu => report.main.broker_cores,
        }
    }

    fn show(self, value: f64) -> String {
        match self.row.figure {
            Figure::Rate | Figure::FillRate => format!("{}/s", show_count(value)),
            Figure::Latency => show_nanos(value),
            Figure::MemoryEach | Figure::Resident => show_bytes(value),
            Figure::IdleCpu => format!("{}% of a core", digits(value * 100.0)),
        }
    }

    fn cell(self, outcome: &Outcome) -> String {
        let report = match outcome {
            Outcome::Report(report) => report,
            Outcome::Refused(_) => return "refused".into(),
            Outcome::Failed(_) => return "**failed**".into(),
            Outcome::Skipped => return String::new(),
        };
        let (figure, remark) = match (self.row.figure, self.value(report)) {
            (Figure::Latency, _) => match latency(report) {
                Some(latency) => (
                    [50.0, 99.0, 100.0].map(|percentile| digits(latency.at(percentile) / 1e3)).join(" / "),
                    report.big_work_seconds.map(|seconds| format!("took {}", show_nanos(seconds * 1e9))),
                ),
                None => ("cannot".into(), Some(format!("{}/s", show_count(report.main.rate)))),
            },
            (Figure::FillRate, None) => return String::new(),
            (_, None) => return "no pid".into(),
            (Figure::Rate | Figure::FillRate, Some(rate)) => {
                let cpu = self.stage(report).and_then(|stage| stage.broker_cpu_ns_each).map(show_nanos);
                let holding = report.memory.as_ref().filter(|_| report.fill.is_some() && self.row.about.is_none());
                let holding =
                    holding.map(|memory| format!("{} resident", show_bytes(memory.ready.resident_bytes as f64)));
                (self.show(rate), cpu.into_iter().chain(holding).reduce(|cpu, holding| format!("{cpu}, {holding}")))
            }
            (Figure::MemoryEach, Some(bytes)) => {
                let files = report.memory.as_ref().and_then(|memory| memory.after.open_files);
                (self.show(bytes), files.map(|files| format!("{files} open files")))
            }
            (_, Some(value)) => (self.show(value), None),
        };
        remark.map_or(figure.clone(), |remark| format!("{figure} ({remark})"))
    }

    /// The first broker's figure over another's.
    fn ratio(self, other: usize) -> Option<f64> {
        Some(self.value(self.report(0)?)? / self.value(self.report(other)?)?).filter(|ratio| ratio.is_finite())
    }

    /// Each part of the target, with a mark where this run can tell whether it is met.
    fn target(self, brokers: &[Broker]) -> String {
        let (row, own) = (self.row, self.report(0));
        let others = || (1..brokers.len()).filter_map(|n| Some((n, self.report(n)?)));
        let mut parts = Vec::new();
        for (product, times) in row.times.iter().rev() {
            let ratio = others().find(|(_, report)| report.product == *product).and_then(|(n, _)| self.ratio(n));
            parts.push((format!("{times} × {product}"), ratio.map(|ratio| ratio >= *times)));
        }
        if let Some(part) = row.cpu {
            let cpu = |report| self.stage(report)?.broker_cpu_ns_each;
            let best = others().filter(|(n, _)| !brokers[*n].is_relay()).filter_map(|(_, it)| cpu(it)).reduce(f64::min);
            let met = own.and_then(cpu).zip(best).map(|(own, best)| own <= part * best);
            parts.push((format!("CPU ≤ {part} × the better peer"), met));
        }
        if let Some(times) = row.relay {
            let relay = others().find(|(n, _)| brokers[*n].is_relay()).and_then(|(_, report)| latency(report));
            let within =
                |own: &Latency, relay: &Latency| [50.0, 99.0].iter().all(|&p| own.at(p) <= times * relay.at(p));
            let met = own.zip(relay).map(|(own, relay)| latency(own).is_some_and(|own| within(own, relay)));
            parts.push((format!("≤ {times} × the relay"), met));
        }
        if let Some(limit) = row.under {
            let is_latency = row.figure == Figure::Latency;
            let value = own.and_then(|own| self.value(own).or(is_latency.then_some(f64::INFINITY)));
            let text = format!("{}≤ {}", if is_latency { "p99 " } else { "" }, self.show(limit));
            parts.push((text, value.map(|value| value <= limit)));
        }
        let mark = |met: Option<bool>| met.map_or("", |met| if met { " ✓" } else { " ✗" });
        parts.into_iter().map(|(text, met)| text + mark(met)).collect::<Vec<_>>().join(", ")
    }
}
