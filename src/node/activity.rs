//! What the guards have seen of work.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Report;
use crate::ssh::Script;

/// By node name, the probes that keep failing.
pub type FailingProbes = BTreeMap<String, Vec<String>>;

#[derive(Clone, Debug)]
pub struct Sign {
    /// `cpu`, `gpu`, `network`, `terminal`, `probe`, `failing-probe`, `boot` or `gcluster`.
    pub kind: String,
    pub probes: Vec<String>,
    /// By the node's own clock.
    pub seconds_ago: i64,
}

pub fn script() -> Script {
    Script::new(include_str!("scripts/read-activity.sh"), Duration::from_secs(20))
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

/// None if the guard has taken no sample, or is too old to keep the sign.
pub fn last_sign(report: &Report) -> Option<Sign> {
    let mut probes = words(report.get("sign")?);
    let kind = (!probes.is_empty()).then(|| probes.remove(0))?;
    Some(Sign { kind, probes, seconds_ago: report.get("ago")?.parse::<i64>().ok()?.max(0) })
}

/// From the master's report.
pub fn failing_probes(report: &Report) -> FailingProbes {
    let of_nodes = report.iter().filter_map(|(key, probes)| Some((key.strip_prefix("failing.")?, probes)));
    of_nodes
        .filter(|(_, probes)| !probes.is_empty())
        .map(|(node, probes)| (node.to_owned(), words(probes)))
        .collect()
}
