//! A cluster is the nodes that carry its name.

use std::collections::BTreeMap;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use crate::config::Template;
use crate::error::{Error, Result};
use crate::money::CutOff;
use crate::provider::labels::{self, Labels};
use crate::provider::{Node, NodeState, Place};

#[derive(Clone, Debug)]
pub struct Cluster {
    pub name: String,
    pub place: Place,
    /// The master first. None is terminated.
    pub nodes: Vec<Node>,
}

impl Cluster {
    pub fn new(name: &str, place: &Place, mut nodes: Vec<Node>) -> Self {
        nodes.retain(|node| node.state != NodeState::Gone);
        nodes.sort_by_key(|node| (node.number(), !node.is_alive(), !node.was_checked(), node.launched));
        Self { name: name.to_owned(), place: place.clone(), nodes }
    }

    pub fn group(place: &Place, nodes: Vec<Node>) -> Vec<Self> {
        let mut by_name: BTreeMap<String, Vec<Node>> = BTreeMap::new();
        for node in nodes {
            by_name.entry(node.cluster().to_owned()).or_default().push(node);
        }
        let clusters = by_name.into_iter().map(|(name, nodes)| Self::new(&name, place, nodes));
        clusters.filter(|cluster| !cluster.nodes.is_empty()).collect()
    }

    pub fn alive(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_alive())
    }

    pub fn is_alive(&self) -> bool {
        self.alive().next().is_some()
    }

    pub fn master(&self) -> Option<&Node> {
        self.alive().find(|node| node.is_master())
    }

    /// A label that all of the nodes share.
    pub fn label(&self, key: &str) -> &str {
        self.alive().chain(&self.nodes).next().map_or("", |node| node.label(key))
    }

    pub fn state(&self) -> &'static str {
        let running = |node: &&Node| node.state == NodeState::Running;
        let intact = self.alive().all(|node| running(&node));
        match self.master() {
            None if !self.is_alive() => "terminating",
            Some(master) if matches!(master.state, NodeState::Stopping | NodeState::Stopped) => "stopped",
            Some(master) if intact && master.label(labels::READY) == roll_call(self.alive()) => "ready",
            _ if self.alive().any(Node::was_checked) => "degraded",
            _ => "starting",
        }
    }

    /// By name, number, id or address.
    pub fn node(&self, wanted: &str) -> Result<&Node> {
        let is_wanted = |node: &&Node| {
            let has_address =
                wanted.parse().is_ok_and(|ip| [node.public_ip, node.private_ip].contains(&Some(ip)));
            node.name() == wanted || node.id == wanted || wanted.parse() == Ok(node.number()) || has_address
        };
        self.alive().find(is_wanted).ok_or_else(|| {
            let names: Vec<String> = self.alive().map(Node::name).collect();
            let error = Error::failed(format!("{} has no node {wanted:?}", self.name));
            if names.is_empty() { error } else { error.hint(format!("it has: {}", names.join(", "))) }
        })
    }

    pub fn check_format(&self) -> Result<()> {
        if self.nodes.iter().all(|node| node.label(labels::FORMAT) == labels::CURRENT_FORMAT) {
            return Ok(());
        }
        Err(Error::failed(format!("a newer gcluster made {}", self.name)).hint("upgrade gcluster"))
    }
}

/// Stands for exactly this set of nodes, so that `ready` lapses when one comes or goes.
pub fn roll_call<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    let mut ids: Vec<&str> = nodes.into_iter().map(|node| node.id.as_str()).collect();
    ids.sort_unstable();
    HEXLOWER.encode(&Sha256::digest(ids.join(" "))[..16])
}

/// Lets a listing show the limits without logging in. Times are in seconds.
pub fn limit_labels(template: &Template, cut_off: Option<&CutOff>) -> Labels {
    let or_off = |value: Option<String>| value.unwrap_or_else(|| "off".to_owned());
    let seconds =
        |span: Option<crate::config::values::Span>| or_off(span.map(|span| span.0.as_secs().to_string()));
    Labels::default()
        .with(labels::IDLE_TIMEOUT, seconds(template.idle_timeout.0))
        .with(labels::MAX_LIFETIME, seconds(template.max_lifetime))
        .with(labels::BUDGET, or_off(template.budget.map(|budget| labels::from_dollars(budget.0))))
        .with(labels::CUT_OFF, or_off(cut_off.map(|cut_off| cut_off.at.to_string())))
}
