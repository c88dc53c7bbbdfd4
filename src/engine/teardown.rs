//! Removes a cluster, or what one `start` added to it, and looks again until it is gone.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Interrupts;
use crate::error::{Error, Kind, Result};
use crate::provider::labels;
use crate::provider::{Node, NodeState, Provider, Removal, Resource};
use crate::ui;

/// How long a refusal is retried before it is believed.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long a node just launched may be missing from listings.
const UNSEEN_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope<'a> {
    Whole,
    /// What one `start` made.
    Run(&'a str),
    Workers,
    /// By id.
    Nodes(&'a [String]),
    /// All but what may hold the home folder; workers' disks too, even if they outlived their nodes.
    Remains,
}

pub struct Teardown<'a> {
    provider: &'a dyn Provider,
    cluster: &'a str,
    scope: Scope<'a>,
    /// The cluster has nodes outside the scope.
    pub spared_nodes: bool,
    /// Known to exist, though a listing may not show them yet.
    unseen_nodes: Vec<Node>,
    unseen_resources: Vec<Resource>,
    /// What was there at the last look.
    remaining: Vec<String>,
}

impl<'a> Teardown<'a> {
    /// A GPU instance can take ten minutes to shut down.
    pub const DEADLINE: Duration = Duration::from_secs(20 * 60);

    pub fn new(
        provider: &'a dyn Provider,
        cluster: &'a str,
        scope: Scope<'a>,
        nodes: Vec<Node>,
        resources: Vec<Resource>,
    ) -> Self {
        let remaining = nodes.iter().map(describe).chain(resources.iter().map(ToString::to_string)).collect();
        Self {
            provider,
            cluster,
            scope,
            spared_nodes: false,
            unseen_nodes: nodes,
            unseen_resources: resources,
            remaining,
        }
    }

    /// Gives up at the interruption with this number, and says what is left.
    pub async fn run_until(&mut self, interrupts: &Interrupts, count: u32, deadline: Duration) -> Result<()> {
        match interrupts.until(count, self.run(deadline)).await {
            Err(error) if error.kind == Kind::Interrupted => {
                Err(Error { kind: error.kind, ..self.leftovers(None) })
            }
            outcome => outcome,
        }
    }

    async fn run(&mut self, deadline: Duration) -> Result<()> {
        let began = Instant::now();
        let mut failing_since: Option<(Instant, Vec<String>)> = None;
        let (spinner, mut failure) = (ui::Waiting::new(), None);
        loop {
            failure = match tokio::time::timeout_at(began + deadline, self.round()).await {
                Ok(Ok(true)) => return Ok(()),
                Ok(outcome) => outcome.err(),
                Err(_) => return Err(self.leftovers(failure)),
            };
            spinner.set(&self.summary());
            let patience = if self.unseen_nodes.is_empty() { PATIENCE } else { UNSEEN_PATIENCE };
            let pause = self.provider.poll_interval() * (1 + began.elapsed().as_secs() as u32 / 20).min(5);
            let out_of_time = began.elapsed() + pause >= deadline;
            match (failure.clone(), &failing_since) {
                (failure, _) if out_of_time => return Err(self.leftovers(failure)),
                (Some(failure), Some((since, then))) if *then == self.remaining => {
                    if since.elapsed() > patience {
                        return Err(self.leftovers(Some(failure)));
                    }
                }
                (Some(_), _) => failing_since = Some((Instant::now(), self.remaining.clone())),
                (None, _) => failing_since = None,
            }
            sleep(pause).await;
        }
    }

    /// Returns true if it saw nothing left to remove.
    async fn round(&mut self) -> Result<bool> {
        let (nodes, resources) = tokio::join!(
            self.provider.observe(Some(self.cluster)),
            self.provider.resources(Some(self.cluster))
        );
        // Whatever cannot be listed, the nodes that are known must still stop billing.
        let mut failures: Vec<Error> =
            [nodes.as_ref().err(), resources.as_ref().err()].into_iter().flatten().take(1).cloned().collect();
        let (listed, resources) = (nodes.unwrap_or_default(), resources.unwrap_or_default());
        let blind = !failures.is_empty();
        self.unseen_nodes.retain(|node| !listed.iter().any(|seen| seen.id == node.id && !seen.is_alive()));

        let by_id: BTreeMap<&str, &Node> =
            self.unseen_nodes.iter().chain(&listed).map(|node| (node.id.as_str(), node)).collect();
        let standing = by_id.into_values().filter(|node| node.state != NodeState::Gone).cloned();
        let (nodes, others): (Vec<Node>, Vec<Node>) = standing.partition(|node| self.covers_node(node));
        self.spared_nodes = others.iter().any(Node::is_alive);
        let by_id: BTreeMap<&str, &Resource> =
            self.unseen_resources.iter().chain(&resources).map(|it| (it.id.as_str(), it)).collect();
        let doomed = |resource: &&Resource| self.covers(resource, &others);
        let (first, last): (Vec<Resource>, Vec<Resource>) =
            by_id.into_values().filter(doomed).cloned().partition(|it| it.launches_nodes);
        if !blind {
            self.remaining = nodes
                .iter()
                .map(describe)
                .chain(first.iter().chain(&last).map(ToString::to_string))
                .collect();
            if self.remaining.is_empty() {
                return Ok(true);
            }
        }

        for resource in &first {
            failures.extend(self.remove(resource).await.err());
        }
        let alive: Vec<Node> = nodes.iter().filter(|node| node.stands()).cloned().collect();
        if !alive.is_empty() {
            match self.provider.terminate(&alive).await {
                Ok(()) => self.unseen_nodes.clear(),
                Err(failure) => failures.push(failure),
            }
        }
        if nodes.is_empty() && !blind {
            for resource in &last {
                failures.extend(self.remove(resource).await.err());
            }
        }
        failures.into_iter().reduce(Error::and).map_or(Ok(false), Err)
    }

    fn covers_node(&self, node: &Node) -> bool {
        match self.scope {
            Scope::Whole => true,
            Scope::Run(run) => node.label(labels::RUN) == run,
            Scope::Workers => !node.is_master(),
            Scope::Nodes(ids) => ids.contains(&node.id),
            // Whatever has come to life since the user agreed is no remain.
            Scope::Remains => {
                !matches!(node.state, NodeState::Pending | NodeState::Running) && !node.may_hold_files()
            }
        }
    }

    fn covers(&self, resource: &Resource, staying: &[Node]) -> bool {
        let nodes_stay = !staying.is_empty();
        let is_of_run = |run| resource.labels.get(labels::RUN) == Some(run);
        match self.scope {
            Scope::Whole => true,
            // Another start may be about to assign its own.
            Scope::Run(run) if resource.is_spare_address(staying) && is_of_run(run) => true,
            Scope::Workers | Scope::Remains if resource.is_spare_address(staying) => true,
            Scope::Workers | Scope::Nodes(_) => false,
            Scope::Remains => !nodes_stay && !resource.holds_data,
            Scope::Run(run) if nodes_stay => resource.launches_nodes && is_of_run(run),
            // The last one out also takes what an earlier run left and no node uses.
            Scope::Run(run) => is_of_run(run) || (!resource.holds_data && resource.disk.is_none()),
        }
    }

    async fn remove(&mut self, resource: &Resource) -> Result<()> {
        // A disk goes with its node, unless someone detached it or chose to keep it.
        if let Some((_, removal)) = resource.disk.as_ref().filter(|_| self.scope != Scope::Remains) {
            return Err(Error::failed(format!("the {resource} outlived its node, and may hold data"))
                .hint(format!("if you do not need it: {removal}")));
        }
        if let Removal::Done = self.provider.remove(resource).await? {
            self.unseen_resources.retain(|unseen| unseen.id != resource.id);
        }
        Ok(())
    }

    fn summary(&self) -> String {
        match &self.remaining[..] {
            [] => "Looking again".to_owned(),
            [only] => format!("Waiting for {only} to go"),
            [first, rest @ ..] => format!("Waiting for {first} and {} more to go", rest.len()),
        }
    }

    fn leftovers(&self, cause: Option<Error>) -> Error {
        let message = match self.remaining.is_empty() {
            true => format!("cannot confirm that {} is gone", self.cluster),
            false => format!("some of {} is still there, and may be billing", self.cluster),
        };
        let error = Error::new(Kind::Leftover, message).details(self.remaining.iter().cloned());
        let error = cause.into_iter().fold(error, Error::and);
        error.hint(format!(
            "`gcluster terminate {} {}` removes the whole cluster",
            self.cluster,
            self.provider.place().flags()
        ))
    }
}

fn describe(node: &Node) -> String {
    format!("{} {}", node.name(), node.id)
}
