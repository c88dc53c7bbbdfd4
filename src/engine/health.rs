//! Asks a running cluster's nodes about their GPUs, over connections that it keeps if it can.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::ClusterAccess;
use super::dialer::SshSession;
use crate::model::{Cluster, Error, Health, Node, NodeState, Result, Usage};
use crate::ports::Request;

pub struct HealthProbe {
    access: ClusterAccess,
    /// Starting CUDA takes seconds of a processor, so repeating it would keep an idle cluster up.
    with_cuda: bool,
    /// By the id of each node that answered.
    shells: BTreeMap<String, Option<SshSession>>,
}

impl HealthProbe {
    pub fn new(access: &ClusterAccess, with_cuda: bool) -> Self {
        Self { access: access.clone(), with_cuda, shells: BTreeMap::new() }
    }

    /// By node name, the master first. A node that cannot be asked has that as its fault.
    pub async fn round(&mut self, cluster: &Cluster) -> Vec<(String, Health)> {
        let mut kept = std::mem::take(&mut self.shells);
        let nodes: Vec<&Node> = cluster.alive().collect();
        let keep = self.access.cx.transport.can_keep_open(nodes.len(), &self.access.login);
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

    /// By name, of each node that answered in the last round.
    pub async fn usage(&mut self, cluster: &Cluster) -> BTreeMap<String, Usage> {
        let access = &self.access;
        let asks = self.shells.iter_mut().map(async |(id, kept)| {
            let node = cluster.node(id).ok()?;
            let reply = match kept {
                Some(ssh) => ssh.call(&Request::ReadUsage).await,
                None => access.ask(node, &Request::ReadUsage).await,
            };
            Some((node.name(), Usage::from_report(&reply.ok()?.0)))
        });
        join_all(asks).await.into_iter().flatten().collect()
    }

    /// Frees its connections for a change to the cluster.
    pub fn disconnect(&mut self) {
        self.shells.values_mut().for_each(|shell| *shell = None);
    }

    /// In the last round.
    pub fn has_answered(&self, node: &Node) -> bool {
        self.shells.contains_key(&node.id)
    }

    async fn ask(
        &self,
        node: &Node,
        ssh: Option<SshSession>,
        keep: bool,
    ) -> Result<(Option<SshSession>, Health)> {
        let mut ssh = match ssh.filter(|_| node.state == NodeState::Running) {
            Some(ssh) => ssh,
            None => self.access.open_once(node).await?,
        };
        let (report, _) = ssh.call(&Request::ProbeGpus { with_cuda: self.with_cuda }).await?;
        Ok((keep.then_some(ssh), Health::judge(&report, &node.gpus())))
    }
}
