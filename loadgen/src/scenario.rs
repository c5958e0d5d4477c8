//! The named scenarios, which `scenarios.toml` defines.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

static CATALOG: LazyLock<Catalog> =
    LazyLock::new(|| toml::from_str(include_str!("../scenarios.toml")).expect("a test reads scenarios.toml"));

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Catalog {
    group: Vec<Group>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub name: String,
    pub title: String,
    /// Whether a comparison runs it when it is given no names.
    #[serde(default)]
    pub headline: bool,
    /// The row of each scenario that has none of its own.
    #[serde(default)]
    pub row: Row,
    #[serde(rename = "scenario")]
    pub scenarios: Vec<Scenario>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    pub name: String,
    pub about: String,
    flags: String,
    beside: Option<String>,
    #[serde(default)]
    rows: Vec<Row>,
}

/// One figure of a scenario, and the target for it.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Row {
    pub figure: Figure,
    /// Stands in for the scenario's `about`.
    pub about: Option<String>,
    /// At least this many times the rate of the broker with this product name.
    pub times: BTreeMap<String, f64>,
    /// At most this part of the CPU a message of the most frugal peer.
    pub cpu: Option<f64>,
    /// A p50 and a p99 of at most this many times the relay's.
    pub relay: Option<f64>,
    /// At most this: nanoseconds at p99, bytes or cores.
    pub under: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Figure {
    #[default]
    Rate,
    FillRate,
    Latency,
    MemoryEach,
    Resident,
    IdleCpu,
}

impl Figure {
    pub fn is_footprint(self) -> bool {
        matches!(self, Self::MemoryEach | Self::Resident | Self::IdleCpu)
    }
}

impl Scenario {
    pub fn args(&self) -> impl Iterator<Item = String> {
        let beside = self.beside.as_ref().map(|flags| format!("--beside={flags}"));
        self.flags.split_whitespace().map(String::from).chain(beside)
    }

    pub fn rows<'a>(&'a self, group: &'a Group) -> &'a [Row] {
        if self.rows.is_empty() { std::slice::from_ref(&group.row) } else { &self.rows }
    }
}

pub fn groups() -> &'static [Group] {
    &CATALOG.group
}

fn all() -> impl Iterator<Item = (&'static Group, &'static Scenario)> {
    groups().iter().flat_map(|group| group.scenarios.iter().map(move |scenario| (group, scenario)))
}

pub fn find(name: &str) -> Result<&'static Scenario> {
    let found = all().map(|(_, scenario)| scenario).find(|scenario| scenario.name == name);
    found.with_context(|| format!("there is no scenario {name:?}: see `loadgen list`"))
}

/// The scenarios that have one of these names or are in a group that has, in the order of the catalog.
pub fn select(names: &[String]) -> Result<Vec<(&'static Group, &'static Scenario)>> {
    let answers = |name: &String, (group, scenario): (&Group, &Scenario)| [&group.name, &scenario.name].contains(&name);
    for name in names {
        ensure!(all().any(|entry| answers(name, entry)), "there is no scenario or group {name:?}: see `loadgen list`");
    }
    let is_chosen = |entry: &(&Group, &Scenario)| {
        if names.is_empty() { entry.0.headline } else { names.iter().any(|name| answers(name, *entry)) }
    };
    Ok(all().filter(is_chosen).collect())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::settings::Settings;

    fn settings(scenario: &Scenario, more: &[&str]) -> Settings {
        let args = scenario.args().chain(more.iter().map(|arg| arg.to_string()));
        Settings::from_flags(args).unwrap_or_else(|error| panic!("{}: {error}", scenario.name))
    }

    #[test]
    fn every_scenario_is_valid_and_has_a_name_of_its_own() {
        let mut names: BTreeSet<_> = groups().iter().map(|group| &*group.name).collect();
        names.extend(["list", "compare", "relay", "help"]);
        for (_, scenario) in all() {
            assert!(names.insert(&scenario.name), "{} is taken", scenario.name);
            let settings = settings(scenario, &[]);
            for settings in settings.beside().unwrap().iter().chain([&settings]) {
                settings.validate().unwrap_or_else(|error| panic!("{}: {error}", scenario.name));
            }
        }
    }

    #[test]
    fn every_feature_takes_a_backlog() {
        for (_, scenario) in select(&["features".into()]).unwrap() {
            let settings = settings(scenario, &["--backlog", "5M"]);
            assert!(settings.backlog == 5_000_000 && settings.validate().is_ok(), "{}", scenario.name);
        }
    }

    #[test]
    fn the_relay_runs_the_headline_scenarios_that_need_no_broker() {
        let fits = |(_, scenario): &(_, &Scenario)| settings(scenario, &[]).fits_relay();
        let names: Vec<_> =
            select(&[]).unwrap().into_iter().filter(fits).map(|(_, scenario)| &*scenario.name).collect();
        assert_eq!(names, ["transient", "acked", "large", "pingpong", "latency", "latency-1m"]);
    }
}
