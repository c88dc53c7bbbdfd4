//! What a cluster was asked to be, with its secrets. The user's machine and the master each keep it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::Template;
use crate::config::values::Port;
use crate::error::{Context, Error, Result};
use crate::money::{Ledger, Witness};
use crate::names;
use crate::plugin::Plugin;
use crate::provider::{Node, Place};
use crate::ssh::{KeyPair, KeySource};

const FORMAT: u64 = 1;

#[derive(Clone, Deserialize, Serialize)]
pub struct Record {
    format: u64,
    pub name: String,
    pub place: Place,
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
}

impl Record {
    pub fn new(name: &str, place: Place, template_name: &str, template: Template, key: KeySource) -> Self {
        Self {
            format: FORMAT,
            name: name.to_owned(),
            place,
            template_name: template_name.to_owned(),
            template,
            plugins: Vec::new(),
            key,
            host_key: KeyPair::generate(),
            cluster_key: KeyPair::generate(),
            secrets: BTreeMap::new(),
            user_data: Vec::new(),
            ledger: Ledger::default(),
            login_key: String::new(),
            login_key_label: String::new(),
            is_bare: false,
            ceiling: 0,
            worker_shape: None,
            master_runs_jobs: true,
        }
    }

    pub fn parse(text: &str) -> Result<Self> {
        const DAMAGED: &str = "the cluster's record is damaged";
        let value: serde_json::Value = serde_json::from_str(text).context(DAMAGED)?;
        if value["format"].as_u64().is_some_and(|format| format > FORMAT) {
            return Err(Error::failed("a newer gcluster made this cluster").hint("upgrade gcluster"));
        }
        serde_json::from_value(value).context(DAMAGED)
    }

    /// Makes those that the plugins ask for and that do not exist yet.
    pub fn make_secrets(&mut self) {
        for plugin in &self.plugins {
            for name in &plugin.secrets {
                self.secrets
                    .entry(format!("{}/{name}", plugin.name))
                    .or_insert_with(|| names::random_id() + &names::random_id());
            }
        }
    }

    /// The template's and the plugins'.
    pub fn ports(&self) -> Vec<Port> {
        self.template
            .ports
            .iter()
            .chain(self.plugins.iter().flat_map(|plugin| &plugin.ports))
            .cloned()
            .collect()
    }

    /// An earlier cluster of the same name had another host key.
    pub fn describes(&self, node: &Node) -> bool {
        node.host_keys().contains(&self.host_key.public())
    }

    /// Brings the ledger up to date with a listing of the cluster's name.
    pub fn settle(&mut self, listed: &[Node], witness: &Witness, now: i64) {
        let ours: Vec<Node> =
            listed.iter().filter(|node| node.is_alive() || self.describes(node)).cloned().collect();
        self.ledger.settle(&ours, witness, now);
    }

    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string_pretty(self).context("cannot write the cluster's record")
    }
}
