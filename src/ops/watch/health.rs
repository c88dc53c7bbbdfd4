//! Tells a worker that must be replaced from one that has had a bad moment.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::{ClusterAccess, HealthProbe};
use crate::model::{Cluster, NodeState};

/// The GPUs are asked once in this many rounds, and in each while a node is suspect.
const ROUNDS_APART: u32 = 6;
/// Long enough for most reboots.
const LONGEST_SILENCE: Duration = Duration::from_secs(5 * 60);

pub struct HealthTracker {
    probe: HealthProbe,
    rounds: u32,
    /// By id: when a node was first found unhealthy.
    suspects: BTreeMap<String, Instant>,
}

impl HealthTracker {
    pub fn new(access: &ClusterAccess) -> Self {
        Self { probe: HealthProbe::new(access, false), rounds: 0, suspects: BTreeMap::new() }
    }

    pub fn disconnect(&mut self) {
        self.probe.disconnect();
    }

    /// While it has, no other change can be made: each needs every node's help.
    pub fn has_suspects(&self) -> bool {
        !self.suspects.is_empty()
    }

    /// The workers to replace, by number, each with its fault.
    pub async fn round(&mut self, cluster: &Cluster, boot_timeout: Duration) -> Vec<(u32, String)> {
        self.rounds += 1;
        if self.rounds % ROUNDS_APART != 1 && !self.has_suspects() {
            return Vec::new();
        }
        let (mut workers, patience) = (cluster.clone(), LONGEST_SILENCE.min(boot_timeout));
        workers.nodes.retain(|it| !it.is_master() && it.was_ready() && it.state == NodeState::Running);
        let (before, mut unhealthy) = (std::mem::take(&mut self.suspects), Vec::new());
        for (node, (_, health)) in workers.nodes.iter().zip(self.probe.round(&workers).await) {
            let Some(fault) = health.all_faults().into_iter().next() else { continue };
            let is_certain = |since: &Instant| self.probe.has_answered(node) || since.elapsed() >= patience;
            match before.get(&node.id) {
                Some(since) if is_certain(since) => unhealthy.push((node.number(), fault)),
                since => {
                    self.suspects.extend([(node.id.clone(), since.copied().unwrap_or_else(Instant::now))])
                }
            }
        }
        unhealthy
    }
}
