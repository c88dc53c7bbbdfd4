//! Tells a worker that must be replaced from one that has had a bad moment.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::Cluster;
use crate::engine::Checkup;
use crate::provider::NodeState;
use crate::ssh::Login;

/// The GPUs are asked once in this many rounds, and in each while a node is in doubt.
const ROUNDS_APART: u32 = 6;
/// Long enough for most reboots.
const LONGEST_SILENCE: Duration = Duration::from_secs(5 * 60);

pub struct Triage {
    checkup: Checkup,
    rounds: u32,
    /// By id: when a node was first found wanting.
    doubted: BTreeMap<String, Instant>,
}

impl Triage {
    pub fn new(login: Login) -> Self {
        Self { checkup: Checkup::new(login), rounds: 0, doubted: BTreeMap::new() }
    }

    pub fn hang_up(&mut self) {
        self.checkup.hang_up();
    }

    /// While a node is, no other change can be made: each needs every node's help.
    pub fn is_in_doubt(&self) -> bool {
        !self.doubted.is_empty()
    }

    /// The workers to replace, by number, each with its fault.
    pub async fn round(&mut self, cluster: &Cluster, boot_timeout: Duration) -> Vec<(u32, String)> {
        self.rounds += 1;
        if self.rounds % ROUNDS_APART != 1 && !self.is_in_doubt() {
            return Vec::new();
        }
        let mut workers = cluster.clone();
        workers
            .nodes
            .retain(|node| !node.is_master() && node.was_checked() && node.state == NodeState::Running);
        let (before, mut sick) = (std::mem::take(&mut self.doubted), Vec::new());
        for (node, (_, health)) in workers.nodes.iter().zip(self.checkup.round(&workers).await) {
            let Some(fault) = health.all_faults().into_iter().next() else { continue };
            let patience = if self.checkup.has_answered(node) {
                Duration::ZERO
            } else {
                LONGEST_SILENCE.min(boot_timeout)
            };
            match before.get(&node.id) {
                Some(since) if since.elapsed() >= patience => sick.push((node.number(), fault)),
                since => {
                    self.doubted.extend([(node.id.clone(), since.copied().unwrap_or_else(Instant::now))])
                }
            }
        }
        sick
    }
}
