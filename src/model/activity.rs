//! What the guards have seen of work.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use super::{Report, Result};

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
pub fn read_failing_probes(report: &Report) -> FailingProbes {
    let of_nodes = report.iter().filter_map(|(key, probes)| Some((key.strip_prefix("failing.")?, probes)));
    let failing = of_nodes.filter(|(_, probes)| !probes.is_empty());
    failing.map(|(node, probes)| (node.to_owned(), words(probes))).collect()
}

pub struct Activity {
    pub node: String,
    /// Or why the node could not be asked.
    pub sign: Result<Option<Sign>, String>,
    pub failing_probes: Vec<String>,
}

/// By node id: `up`, or why not.
pub type SshStatus = BTreeMap<String, Result<(), String>>;

impl Display for Sign {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let probes = self.probes.join(", ");
        match self.kind.as_str() {
            "cpu" => f.write_str("CPU use"),
            "gpu" => f.write_str("GPU use"),
            "network" => f.write_str("network traffic"),
            "terminal" => f.write_str("a terminal in use"),
            "probe" => write!(f, "the busy probe of {probes}"),
            "failing-probe" => write!(f, "a failing probe: {probes}"),
            "boot" => f.write_str("its boot and set-up"),
            "gcluster" => f.write_str("a change by gcluster"),
            other => f.write_str(other),
        }
    }
}
