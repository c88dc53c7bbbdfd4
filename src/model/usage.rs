//! How busy a node is.

use serde::Serialize;

use super::Report;

/// What a node did not report is None.
#[derive(Default, Serialize)]
pub struct Usage {
    pub cpu_percent: Option<u32>,
    pub memory_used_mib: Option<u64>,
    pub memory_total_mib: Option<u64>,
    pub disk_used_mib: Option<u64>,
    pub disk_total_mib: Option<u64>,
    /// The ids of those that run there.
    pub jobs: Vec<String>,
    /// On the master, how many are in the queue.
    #[serde(skip)]
    pub waiting: Option<u32>,
}

impl Usage {
    pub fn from_report(report: &Report) -> Self {
        let words = |name: &str| report.get(name).into_iter().flat_map(|text| text.split_whitespace());
        let mib =
            |name, index| words(name).nth(index).and_then(|kb| kb.parse::<u64>().ok()).map(|kb| kb >> 10);
        let count = |name| words(name).next().and_then(|text| text.parse().ok());
        Self {
            cpu_percent: count("cpu_percent"),
            memory_used_mib: mib("memory_kb", 0),
            memory_total_mib: mib("memory_kb", 1),
            disk_used_mib: mib("disk_kb", 0),
            disk_total_mib: mib("disk_kb", 1),
            jobs: words("jobs").map(str::to_owned).collect(),
            waiting: count("waiting"),
        }
    }
}
