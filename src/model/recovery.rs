//! Why a cluster that was ready lacks workers, and what is being done about it.

use std::collections::BTreeSet;

use super::{Cluster, Node, Report, names};

pub struct Recovery {
    pub lost: Vec<u32>,
    /// `master`, or `watch` on some other machine.
    pub healer: Option<String>,
    /// It was stopped, and only its master has been booted since.
    pub is_paused: bool,
}

impl Recovery {
    /// From the master's report of its activity. None if no worker is missing.
    pub fn new(cluster: &Cluster, report: &Report) -> Option<Self> {
        let mut lost = BTreeSet::from_iter(names::numbers(report.get("workers")?));
        lost.retain(|number| !cluster.numbered(*number).is_some_and(Node::was_ready));
        let (healer, is_paused) = (report.get("healer").cloned(), report.contains_key("paused"));
        (!lost.is_empty()).then(|| Self { lost: Vec::from_iter(lost), healer, is_paused })
    }

    pub fn describe(&self, cluster: &Cluster) -> String {
        let (nodes, name, start) = (names::list(&self.lost), &cluster.name, cluster.start_command());
        let (was, it) = if self.lost.len() == 1 { ("was", "it") } else { ("were", "them") };
        match self.healer.as_deref() {
            _ if self.is_paused => format!("only the master of {name} is up; `{start}` launches its workers"),
            Some("master") => format!("{nodes} {was} lost, and the master is replacing {it}"),
            Some(_) => format!("{nodes} {was} lost, and `gcluster watch` is replacing {it}"),
            None => format!("{nodes} {was} lost, and nothing heals {name}; `{start}` replaces {it}"),
        }
    }
}
