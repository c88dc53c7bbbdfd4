//! Removes a cluster, or what one `start` added to it, and looks again until it is gone.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::error::{Error, Kind, Result};
use crate::provider::labels::{self, Labels};
use crate::provider::{Node, NodeState, Provider, Removal, Resource};
use crate::ui;

/// How long a refusal is retried before it is believed.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long a node just launched may be missing from listings.
const UNSEEN_PATIENCE: Duration = Duration::from_secs(120);

pub struct Teardown<'a> {
    provider: &'a dyn Provider,
    cluster: &'a str,
    /// Only what this run made; None for everything.
    run: Option<&'a str>,
    /// Known to exist, though a listing may not show them yet.
    unseen_nodes: Vec<Node>,
    unseen_resources: Vec<Resource>,
    /// What was there at the last look.
    pub remaining: Vec<String>,
}

impl<'a> Teardown<'a> {
    /// A GPU instance can take ten minutes to shut down.
    pub const DEADLINE: Duration = Duration::from_secs(20 * 60);

    pub fn new(
        provider: &'a dyn Provider,
        cluster: &'a str,
        run: Option<&'a str>,
        nodes: Vec<Node>,
        resources: Vec<Resource>,
    ) -> Self {
        let remaining = nodes.iter().map(describe).chain(resources.iter().map(ToString::to_string)).collect();
        Self { provider, cluster, run, unseen_nodes: nodes, unseen_resources: resources, remaining }
    }

    pub async fn run(&mut self, deadline: Duration) -> Result<()> {
        let began = Instant::now();
        let mut failing_since: Option<(Instant, Vec<String>)> = None;
        let spinner = ui::Waiting::new();
        loop {
            let outcome = tokio::time::timeout_at(began + deadline, self.round()).await;
            let failure = match outcome {
                Ok(Ok(true)) => return Ok(()),
                Ok(Ok(false)) => None,
                Ok(Err(failure)) => Some(failure),
                Err(_) => return Err(self.leftovers(None)),
            };
            spinner.set(&self.summary());
            let patience = if self.unseen_nodes.is_empty() { PATIENCE } else { UNSEEN_PATIENCE };
            let pause = self.provider.poll_interval() * (1 + began.elapsed().as_secs() as u32 / 20).min(5);
            let out_of_time = began.elapsed() + pause >= deadline;
            match (failure, &failing_since) {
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
        let (nodes, others): (Vec<Node>, Vec<Node>) = standing.partition(|node| self.covers(&node.labels));
        let by_id: BTreeMap<&str, &Resource> =
            self.unseen_resources.iter().chain(&resources).map(|it| (it.id.as_str(), it)).collect();
        let doomed = |resource: &&Resource| {
            let shared = !others.is_empty() && !resource.launches_nodes;
            self.covers(&resource.labels) && !shared
        };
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
        let alive: Vec<Node> = nodes.iter().filter(|node| node.is_alive()).cloned().collect();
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

    fn covers(&self, labels: &Labels) -> bool {
        self.run.is_none() || labels.get(labels::RUN) == self.run
    }

    async fn remove(&mut self, resource: &Resource) -> Result<()> {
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

    pub fn leftovers(&self, cause: Option<Error>) -> Error {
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
