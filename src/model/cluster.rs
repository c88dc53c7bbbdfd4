//! A cluster is the nodes that carry its name.

use std::collections::BTreeMap;

use data_encoding::HEXLOWER;
use derive_more::Display;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Error, Location, Node, NodeState, Result, Target, labels, names};

#[derive(Clone, Debug)]
pub struct Cluster {
    pub name: String,
    pub location: Location,
    /// The master first. None is terminated.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[display(rename_all = "kebab-case")]
#[serde(rename_all = "lowercase")]
pub enum ClusterState {
    Starting,
    Ready,
    Degraded,
    Stopped,
    Terminating,
}

impl Cluster {
    pub fn new(name: &str, location: &Location, mut nodes: Vec<Node>) -> Self {
        nodes.retain(|node| node.state != NodeState::Terminated);
        nodes.sort_by_key(|node| (node.number(), !node.is_alive(), !node.was_ready(), node.launched));
        Self { name: name.to_owned(), location: location.clone(), nodes }
    }

    pub fn group(location: &Location, nodes: Vec<Node>) -> Vec<Self> {
        let mut by_name: BTreeMap<String, Vec<Node>> = BTreeMap::new();
        for node in nodes {
            by_name.entry(node.cluster().to_owned()).or_default().push(node);
        }
        let clusters = by_name.into_iter().map(|(name, nodes)| Self::new(&name, location, nodes));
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

    pub fn workers(&self) -> impl Iterator<Item = &Node> {
        self.alive().filter(|node| !node.is_master())
    }

    /// A label that all of the nodes share.
    pub fn label(&self, key: &str) -> &str {
        self.alive().chain(&self.nodes).next().map_or("", |node| node.label(key))
    }

    pub fn state(&self) -> ClusterState {
        let intact = self.alive().all(|node| node.state == NodeState::Running);
        match self.master() {
            None if !self.is_alive() => ClusterState::Terminating,
            Some(master) if master.is_off() => ClusterState::Stopped,
            Some(master) if intact && master.label(labels::READY) == members_hash(self.alive()) => {
                ClusterState::Ready
            }
            _ if self.alive().any(Node::was_ready) => ClusterState::Degraded,
            _ => ClusterState::Starting,
        }
    }

    pub fn numbered(&self, number: u32) -> Option<&Node> {
        self.alive().find(|node| node.number() == number)
    }

    /// What brings it up again.
    pub fn start_command(&self) -> String {
        let flag = self.location.provider.flag.unwrap_or_default();
        format!("gcluster start {} {flag}", self.name).trim_end().to_owned()
    }

    pub fn require_ready(&self) -> Result<()> {
        match self.state() {
            ClusterState::Ready => Ok(()),
            state => Err(Error::failed(format!("{} is {state}", self.name))
                .hint(format!("`{}` makes it ready", self.start_command()))),
        }
    }

    /// The master runs, and has been ready, whatever has become of the workers since.
    pub fn require_master(&self) -> Result<()> {
        match self.master() {
            Some(master) if master.was_ready() => self.target(master, None).map(drop),
            _ => self.require_ready(),
        }
    }

    /// As the cluster user, unless another is named.
    pub fn target(&self, node: &Node, user: Option<&str>) -> Result<Target> {
        let target = node.ssh_target(user.unwrap_or(node.label(labels::USER)));
        target.filter(|_| node.state == NodeState::Running).ok_or_else(|| {
            if node.state == NodeState::Unreachable {
                return Error::failed(format!("{} is unreachable", node.name())).details(node.reason.clone());
            }
            let alone =
                if node.is_master() && node.is_off() { "; with --master-only, just its files" } else { "" };
            Error::failed(format!("{} is {}", node.name(), node.state))
                .hint(format!("`{}` brings the cluster up{alone}", self.start_command()))
        })
    }

    pub fn is_from_template(&self, name: &str) -> bool {
        labels::fit(name) == self.label(labels::TEMPLATE)
    }

    /// A `removenode` that was killed leaves its workers closed to jobs.
    pub fn drain_warning(&self) -> Option<String> {
        let draining = Vec::from_iter(self.alive().filter(|node| node.is_draining()).map(Node::number));
        let (nodes, start) = (names::list(&draining), self.start_command());
        (!draining.is_empty()).then(|| format!("draining for removal, and so closed to new jobs: {nodes}. If no `removenode` or `resize` waits for that, run it again, or `{start}` ends the drain"))
    }

    /// By name, number, id or address, or an existing host by its own name.
    pub fn node(&self, wanted: &str) -> Result<&Node> {
        let is_wanted = |node: &&Node| {
            let has_address =
                wanted.parse().is_ok_and(|ip| [node.public_ip, node.private_ip].contains(&Some(ip)));
            node.name() == wanted || node.id == wanted || wanted.parse() == Ok(node.number()) || has_address
        };
        let is_host = |node: &&Node| {
            [labels::HOST, labels::HOSTNAME].iter().any(|it| node.labels.get(it) == Some(wanted))
        };
        self.alive().find(is_wanted).or(self.alive().find(is_host)).ok_or_else(|| {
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
pub fn members_hash<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    let mut ids: Vec<&str> = nodes.into_iter().map(|node| node.id.as_str()).collect();
    ids.sort_unstable();
    HEXLOWER.encode(&Sha256::digest(ids.join(" "))[..16])
}
