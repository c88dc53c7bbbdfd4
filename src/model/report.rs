//! What scripts on a node report: lines of `@gcluster name=value`.

use std::collections::{BTreeMap, BTreeSet};

use super::{Error, GuardReport, Node, Result, names};

/// Starts a line on which a script reports `name=value` to gcluster.
pub const REPORT_MARK: &str = "@gcluster ";

pub type Report = BTreeMap<String, String>;

/// The name and the value that a line of a script's output reports, if any.
pub fn fact(line: &str) -> Option<(&str, &str)> {
    line.strip_prefix(REPORT_MARK)?.split_once('=')
}

/// What a node found out about itself.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub cpus: u32,
    pub cores: u32,
    pub memory_mb: u32,
    pub uid: u32,
    pub home: String,
    /// The hashes of the installs that its image already has.
    pub baked: String,
}

impl Facts {
    pub fn from_report(report: &Report) -> Result<Self> {
        let missing = |name: &str| Error::failed(format!("the node did not report its {name}"));
        let number =
            |name| report.get(name).and_then(|value| value.parse().ok()).ok_or_else(|| missing(name));
        Ok(Self {
            cpus: number("cpus")?,
            cores: number("cores")?,
            memory_mb: number("memory_mb")?,
            uid: number("uid")?,
            home: report.get("home").cloned().ok_or_else(|| missing("home"))?,
            baked: report.get("baked").cloned().unwrap_or_default(),
        })
    }
}

/// A node that has been set up.
#[derive(Clone)]
pub struct Member {
    pub node: Node,
    pub facts: Facts,
    pub runs_jobs: bool,
}

impl Member {
    /// A line of the nodes file after its name and address. Plugins read it too: only ever add columns at its end.
    pub fn shape(&self, runs_jobs: bool) -> String {
        let Facts { cpus, cores, memory_mb, .. } = self.facts;
        format!("{runs_jobs} {} {cpus} {cores} {memory_mb}", self.node.gpus().count)
    }
}

impl GuardReport {
    pub fn from_report(report: &Report) -> Self {
        let until = report
            .iter()
            .filter_map(|(key, time)| Some((key.strip_prefix("until.")?.into(), time.parse().ok()?)));
        let offs = report.get("offs").into_iter().flat_map(|times| times.split_whitespace());
        Self {
            until: until.collect(),
            master_offs: offs.flat_map(str::parse).collect(),
            last_power_off: report.get("reason").cloned(),
            is_paused: report.contains_key("paused"),
        }
    }
}

/// What the schedulers say.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// If jobs wait: how many more nodes they could use.
    pub more: Option<u32>,
    /// The nodes that have jobs.
    pub busy: BTreeSet<u32>,
}

/// What a watcher learns from the master in each round.
pub struct MasterStatus {
    pub is_paused: bool,
    /// Changes with the record.
    pub stamp: String,
    /// None if it was not asked for, or a scheduler did not answer.
    pub demand: Option<Demand>,
}

impl MasterStatus {
    pub fn from_report(report: &Report) -> Self {
        let demand = |(more, busy): (&String, &String)| Demand {
            more: more.parse().ok(),
            busy: names::numbers(busy).collect(),
        };
        Self {
            is_paused: report.contains_key("paused"),
            stamp: report.get("stamp").cloned().unwrap_or_default(),
            demand: report.get("waiting").zip(report.get("busy")).map(demand),
        }
    }
}
