//! When each node of a cluster ran. A provider forgets an ended node within the hour; this does not.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{GpuSet, Market, Node, NodeState, labels};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Ledger {
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Entry {
    pub id: String,
    pub name: String,
    pub instance_type: String,
    /// As in `gpus`, where they are priced apart from the type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attached_gpus: Option<String>,
    pub market: Market,
    pub zone: String,
    pub disk_gib: u32,
    pub has_address: bool,
    /// Its address bills until it is released, whatever becomes of the node.
    pub rents_address: bool,
    pub address_released: Option<i64>,
    /// The most that its spot request pays.
    pub cap: Option<f64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_prepaid: bool,
    /// Each start, with its end once it has one. Never empty.
    pub runs: Vec<(i64, Option<i64>)>,
    /// The node, and so its disk, ended with its last run or at this later time.
    pub gone: Option<i64>,
}

/// What the master's guard saw while no command was running.
#[derive(Clone, Debug, Default)]
pub struct GuardReport {
    /// By id: the latest time at which a worker can have been running.
    pub until: BTreeMap<String, i64>,
    /// Each time that the master went down.
    pub master_offs: Vec<i64>,
    /// Why the guard last powered the master off.
    pub last_power_off: Option<String>,
    /// The cluster has been told to stop, by its user or its guard, and has not been started since.
    pub is_paused: bool,
}

impl Entry {
    pub fn new(node: &Node, now: i64) -> Self {
        let GpuSet { model, count, .. } = node.gpus();
        Self {
            id: node.id.clone(),
            name: node.name(),
            instance_type: node.instance_type.clone(),
            attached_gpus: node.labels.get(labels::ATTACHED_GPUS).map(|_| format!("{model}:{count}")),
            market: node.market,
            zone: node.zone.clone(),
            disk_gib: node.label(labels::DISK).parse().unwrap_or_default(),
            has_address: node.market != Market::Local && node.labels.get(labels::PRIVATE).is_none(),
            rents_address: node.has_elastic_ip(),
            address_released: None,
            cap: labels::to_dollars(node.label(labels::CAP)),
            is_prepaid: node.labels.get(labels::ENDS).is_some(),
            runs: vec![(node.launched.unwrap_or(now), None)],
            gone: None,
        }
    }

    /// What has a price.
    pub fn product(&self) -> String {
        self.attached_gpus
            .iter()
            .fold(self.instance_type.clone(), |machine, gpus| format!("{machine} with {gpus}"))
    }

    pub fn born(&self) -> i64 {
        self.runs.first().map_or(0, |run| run.0)
    }

    pub fn is_running(&self) -> bool {
        self.runs.last().is_some_and(|run| run.1.is_none())
    }

    fn end_run(&mut self, second: i64) {
        if let Some((start, end @ None)) = self.runs.last_mut() {
            *end = Some(second.max(*start));
        }
    }
}

impl Ledger {
    pub fn began(&self) -> Option<i64> {
        self.entries.iter().map(Entry::born).min()
    }

    /// The Elastic IPs of the nodes that are gone have been given back, or to other nodes.
    pub fn release_addresses(&mut self, now: i64) {
        for entry in self.entries.iter_mut().filter(|entry| entry.rents_address && entry.gone.is_some()) {
            entry.address_released.get_or_insert(now);
        }
    }

    /// Brings the ledger up to date with all of the cluster's nodes that the provider lists.
    /// Where the time of an end is unknown, it takes the latest that is possible.
    pub fn update(&mut self, nodes: &[Node], guard_report: &GuardReport, now: i64) {
        for node in nodes {
            if !self.entries.iter().any(|entry| entry.id == node.id) {
                self.entries.push(Entry::new(node, now));
            }
        }
        for entry in self.entries.iter_mut().filter(|entry| entry.gone.is_none()) {
            let node = nodes.iter().find(|node| node.id == entry.id);
            let last_start = entry.runs.last().map_or(0, |run| run.0);
            if let Some(restarted) = node.and_then(|node| node.launched).filter(|start| *start > last_start) {
                let offs = guard_report.master_offs.iter().filter(|_| node.is_some_and(Node::is_master));
                let off = offs.copied().filter(|off| (last_start..=restarted + 60).contains(off)).max();
                entry.end_run(off.map_or(restarted, |off| off.min(restarted)));
                entry.runs.push((restarted, None));
            }
            let state = node.map(|node| node.state);
            // A node just launched may be missing only because reads lag.
            if matches!(state, Some(NodeState::Pending | NodeState::Running))
                || (node.is_none() && now - last_start < 300)
            {
                continue;
            }
            let seen_until = guard_report.until.get(&entry.id).copied();
            let end = node.and_then(|node| node.ended).or(seen_until).map_or(now, |end| end.min(now));
            entry.end_run(end);
            if !matches!(state, Some(NodeState::Stopping | NodeState::Stopped | NodeState::PoweredOff)) {
                entry.gone = Some(end.max(last_start));
            }
        }
    }
}
