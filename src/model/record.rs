//! What a cluster was asked to be, with its secrets. The user's machine and the master each keep it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    Error, ErrorContext, GuardReport, KeyPair, KeySource, Ledger, Location, Node, Plugin, Port, Result,
    SavedLocation, Template,
};

const FORMAT: u64 = 1;

#[derive(Clone, Deserialize, Serialize)]
pub struct Record {
    pub format: u64,
    pub name: String,
    #[serde(rename = "place")]
    pub location: SavedLocation,
    pub template_name: String,
    pub template: Template,
    pub plugins: Vec<Plugin>,
    pub key: KeySource,
    /// That key's public half and its fingerprint, for the nodes that the master launches.
    pub login_key: String,
    pub login_key_label: String,
    /// The host key that all nodes share once they are set up.
    pub host_key: KeyPair,
    /// The key with which nodes log in to each other.
    pub cluster_key: KeyPair,
    /// The secrets that plugins asked for, as `plugin/name`.
    pub secrets: BTreeMap<String, String>,
    /// Scripts that each node runs once, before any plugin.
    pub user_data: Vec<String>,
    pub ledger: Ledger,
    /// The last start ran no plugins.
    pub is_bare: bool,
    /// The size to which a watcher may grow the cluster. Schedulers take jobs for that many nodes.
    pub ceiling: u32,
    /// What is remembered while there is no worker: what one has, and whether the master does their work.
    pub worker_shape: Option<String>,
    pub master_runs_jobs: bool,
    /// The template's keys that flags have set, which a later `start` without them leaves as they are.
    /// `plugin.NAME` stands for a plugin with its options.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub flag_keys: BTreeSet<String>,
    /// How long the last few launches of workers took until all were ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub launch_seconds: Vec<i64>,
}

impl Record {
    pub fn new(
        name: &str,
        location: &Location,
        template_name: &str,
        template: Template,
        key: KeySource,
        [host_key, cluster_key]: [KeyPair; 2],
    ) -> Self {
        Self {
            format: FORMAT,
            name: name.to_owned(),
            location: location.saved(),
            template_name: template_name.to_owned(),
            template,
            plugins: Vec::new(),
            key,
            host_key,
            cluster_key,
            secrets: BTreeMap::new(),
            user_data: Vec::new(),
            ledger: Ledger::default(),
            login_key: String::new(),
            login_key_label: String::new(),
            is_bare: false,
            ceiling: 0,
            worker_shape: None,
            master_runs_jobs: true,
            flag_keys: BTreeSet::new(),
            launch_seconds: Vec::new(),
        }
    }

    /// None if it is damaged.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }
        if serde_json::from_slice(bytes).is_ok_and(|it: Version| it.format > FORMAT) {
            return Err(Error::failed("a newer gcluster made this cluster").hint("upgrade gcluster"));
        }
        Ok(serde_json::from_slice(bytes).ok())
    }

    /// None for a start that ran no plugins.
    pub fn active_plugins(&self) -> &[Plugin] {
        if self.is_bare { &[] } else { &self.plugins }
    }

    /// Makes those that the plugins ask for and that do not exist yet.
    pub fn make_secrets(&mut self, random_id: impl Fn() -> String) {
        for plugin in &self.plugins {
            for name in &plugin.secrets {
                self.secrets
                    .entry(format!("{}/{name}", plugin.name))
                    .or_insert_with(|| random_id() + &random_id());
            }
        }
    }

    /// The template's and the plugins'.
    pub fn ports(&self) -> Vec<Port> {
        let of_plugins = self.plugins.iter().flat_map(|plugin| &plugin.ports);
        self.template.ports.iter().chain(of_plugins).cloned().collect()
    }

    /// An earlier cluster of the same name had another host key.
    pub fn describes(&self, node: &Node) -> bool {
        node.host_keys().contains(&self.host_key.public())
    }

    /// Brings the ledger up to date with a listing of the cluster's name.
    pub fn update_ledger(&mut self, listed: &[Node], guard_report: &GuardReport, now: i64) {
        let ours: Vec<Node> =
            listed.iter().filter(|node| node.is_alive() || self.describes(node)).cloned().collect();
        self.ledger.update(&ours, guard_report, now);
    }

    pub fn note_launch(&mut self, seconds: i64) {
        self.launch_seconds.insert(0, seconds.max(0));
        self.launch_seconds.truncate(3);
    }

    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string_pretty(self).context("cannot write the cluster's record")
    }
}
