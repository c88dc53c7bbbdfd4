//! Asks a running cluster's nodes about their GPUs, over connections that it keeps if it can.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;

use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::node::gpus::Health;
use crate::node::{self, Report};
use crate::provider::{Node, NodeState};
use crate::ssh::{Connection, Login, RootShell, Seat};

pub struct Checkup {
    login: Login,
    /// By the id of each node that answered.
    shells: BTreeMap<String, Option<RootShell>>,
}

impl Checkup {
    pub fn new(login: Login) -> Self {
        Self { login, shells: BTreeMap::new() }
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
        let target = node.own_target(&self.login).filter(|_| node.state == NodeState::Running);
        let target = target.ok_or_else(|| Error::failed(format!("it is {}", node.state)))?;
        let mut shell = match shell {
            Some(shell) => shell,
            None => {
                let connection = Connection::open(&target, &self.login, Duration::from_secs(10)).await;
                RootShell::open(connection.map_err(|cause| Error::failed(format!("no SSH: {cause}")))?)
                    .await?
            }
        };
        let mut report = Report::new();
        match shell.run(&node::probe_gpus(), |line| node::note(&mut report, line)).await? {
            0 => Ok((keep.then_some(shell), Health::judge(&report, node.gpus().count))),
            status => Err(Error::failed(format!("the GPU probe ended with status {status}"))),
        }
    }
}
