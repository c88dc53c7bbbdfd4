//! Asks a running cluster's nodes a question; about their GPUs, over connections that it keeps if it can.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;

use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::node::gpus::Health;
use crate::node::{self, Report};
use crate::provider::{Node, NodeState};
use crate::ssh::{Connection, Login, RootShell, Script, Seat};

pub struct Checkup {
    login: Login,
    /// Starting CUDA takes seconds of a processor, so repeating it would keep an idle cluster up.
    with_cuda: bool,
    /// By the id of each node that answered.
    shells: BTreeMap<String, Option<RootShell>>,
}

impl Checkup {
    pub fn new(login: Login) -> Self {
        Self { login, with_cuda: false, shells: BTreeMap::new() }
    }

    /// The whole gate, for a single round.
    pub fn with_cuda(self) -> Self {
        Self { with_cuda: true, ..self }
    }

    /// By node name, the master first. A node that cannot be asked has that as its fault.
    pub async fn round(&mut self, cluster: &Cluster) -> Vec<(String, Health)> {
        let mut kept = std::mem::take(&mut self.shells);
        let nodes: Vec<&Node> = cluster.alive().collect();
        let keep = Seat::suffice_for(nodes.len(), &self.login);
        let asks: Vec<_> =
            nodes.iter().map(|node| self.ask(node, kept.remove(&node.id).flatten(), keep)).collect();
        drop(kept);
        let outcomes = join_all(asks).await;
        let mut verdicts = Vec::new();
        for (node, outcome) in nodes.into_iter().zip(outcomes) {
            let health = outcome.map(|(shell, health)| {
                self.shells.insert(node.id.clone(), shell);
                health
            });
            let unasked = |error: Error| Health { faults: vec![error.message], ..Health::default() };
            verdicts.push((node.name(), health.unwrap_or_else(unasked)));
        }
        verdicts
    }

    /// Frees its seats for a change to the cluster.
    pub fn hang_up(&mut self) {
        self.shells.values_mut().for_each(|shell| *shell = None);
    }

    /// In the last round.
    pub fn has_answered(&self, node: &Node) -> bool {
        self.shells.contains_key(&node.id)
    }

    async fn ask(
        &self,
        node: &Node,
        shell: Option<RootShell>,
        keep: bool,
    ) -> Result<(Option<RootShell>, Health)> {
        let mut shell = match shell.filter(|_| node.state == NodeState::Running) {
            Some(shell) => shell,
            None => open_shell(node, &self.login).await?,
        };
        let mut report = Report::new();
        match shell.run(&node::probe_gpus(self.with_cuda), |line| node::note(&mut report, line)).await? {
            0 => Ok((keep.then_some(shell), Health::judge(&report, &node.gpus()))),
            status => Err(Error::failed(format!("the GPU probe ended with status {status}"))),
        }
    }
}

async fn open_shell(node: &Node, login: &Login) -> Result<RootShell> {
    let target = node.own_target(login).filter(|_| node.state == NodeState::Running);
    let target = target.ok_or_else(|| Error::failed(format!("it is {}", node.state)))?;
    let connection = Connection::open(&target, login, Duration::from_secs(10)).await;
    RootShell::open(connection.map_err(|cause| Error::failed(format!("no SSH: {cause}")))?).await
}

/// Runs one script on a node, with no lock and no second try. Returns what it reports, and its other lines.
pub async fn ask_node(node: &Node, login: &Login, script: &Script) -> Result<(Report, Vec<String>)> {
    const MOST_LINES: usize = 5000;
    let (mut report, mut lines) = (Report::new(), Vec::new());
    let each_line = |line: &str| match node::fact(line) {
        _ if line.is_empty() || report.len() + lines.len() > MOST_LINES => {}
        Some(_) => node::note(&mut report, line),
        None => lines.push(line.to_owned()),
    };
    match open_shell(node, login).await?.run(script, each_line).await? {
        0 => Ok((report, lines)),
        status => Err(Error::failed(format!("a script on {} ended with status {status}", node.name()))
            .details(lines.split_off(lines.len().saturating_sub(10)))),
    }
}
