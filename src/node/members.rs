//! The scripts with which nodes leave a cluster, and with which a master is watched and heals.

use super::{QUICK, Report, script};
use crate::names;
use crate::plan::scale::Demand;
use crate::plugin::{On, Phase};
use crate::provider::Node;
use crate::ssh::Script;
use crate::state::Record;

/// The master's own gcluster.
pub const PROGRAM: &str = "/usr/local/lib/gcluster/gcluster";
/// Each watcher holds a shared lock on this file.
pub const WATCHERS: &str = "/run/gcluster/watchers";
pub const GIVE_NOTICE: &str = "systemctl is-active --quiet gcluster-rehearsal ||
    systemd-run --quiet --unit gcluster-rehearsal /usr/local/lib/gcluster/notice act";

#[derive(Clone, Copy)]
pub enum Leaving {
    /// The nodes go once their jobs have ended.
    Removal,
    /// They go within two minutes.
    Eviction,
}

/// For the master. It reports `busy` while the nodes have jobs.
pub fn drain(record: &Record, reason: Leaving, numbers: &[u32]) -> Script {
    let tasks = || record.plugins.iter().filter_map(|plugin| plugin.tasks.get(&Phase::Drain));
    let everywhere = if tasks().any(|task| task.on != On::Master) { "--everywhere" } else { "" };
    let reason = if let Leaving::Removal = reason { "removal" } else { "eviction" };
    let nodes: Vec<String> = numbers.iter().map(|number| names::node(*number)).collect();
    let timeout = tasks().map(|task| task.timeout.0).sum::<std::time::Duration>() + QUICK;
    script(&format!("/usr/local/lib/gcluster/drain {everywhere} {reason} {}", nodes.join(" ")), timeout)
}

pub fn drain_lost<'a>(running: impl Iterator<Item = &'a Node>) -> Script {
    let ids: Vec<&str> = running.map(|node| node.id.as_str()).collect();
    script(include_str!("scripts/drain-lost.sh"), QUICK).with("RUNNING", ids.join(" "))
}

/// What a watcher learns from the master in each round.
pub struct Sight {
    pub is_paused: bool,
    /// Changes with the record.
    pub stamp: String,
    /// None if it was not asked for, or a scheduler did not answer.
    pub demand: Option<Demand>,
}

fn numbers(names: &str) -> impl Iterator<Item = u32> {
    names.split_whitespace().filter_map(names::number)
}

impl Sight {
    pub fn script(with_demand: bool) -> Script {
        script(include_str!("scripts/look-out.sh"), QUICK).with("WITH_DEMAND", with_demand)
    }

    pub fn from_report(report: &Report) -> Self {
        let demand = |(more, busy): (&String, &String)| Demand {
            more: more.parse().ok(),
            busy: numbers(busy).collect(),
        };
        Self {
            is_paused: report.contains_key("paused"),
            stamp: report.get("stamp").cloned().unwrap_or_default(),
            demand: report.get("waiting").zip(report.get("busy")).map(demand),
        }
    }
}

pub fn find_in_use(numbers: &[u32]) -> Script {
    script(include_str!("scripts/find-in-use.sh"), QUICK).with("NODES", names::list(numbers).replace(',', ""))
}

pub fn in_use(report: &Report) -> Vec<u32> {
    report.get("used").map(|names| numbers(names).collect()).unwrap_or_default()
}

pub fn pause() -> Script {
    script(include_str!("scripts/pause.sh"), QUICK)
}

pub fn read_program_stamp() -> Script {
    script(&format!("echo \"@gcluster stamp=$(cat {PROGRAM}.stamp 2>/dev/null)\""), QUICK)
}

pub fn start_healer(record: &Record) -> Script {
    script(include_str!("scripts/start-healer.sh"), QUICK)
        .with("CLUSTER", &record.name)
        .with("REGION", &record.place.region)
}
