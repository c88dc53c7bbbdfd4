//! Removes a cluster, or what one `start` added to it, and looks again until it is gone.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::model::{Error, Kind, Node, NodeState, Removal, Resource, Result, labels};
use crate::ports::{Events, Interrupts, Provider};

/// How long a refusal is retried before it is believed.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long a node just launched may be missing from listings.
const UNSEEN_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope<'a> {
    /// The cluster and all that it has.
    Whole,
    /// What one command made. Unless it may have tagged them itself, a node that is ready is another's by now.
    Run { run: &'a str, with_ready: bool },
    /// With their Elastic IPs.
    Workers,
    /// By id; and whether the Elastic IPs that no other node has go too.
    Nodes(&'a [String], bool),
    /// All but what may hold the home folder; workers' disks too, even if they outlived their nodes.
    Remains,
}

pub struct Teardown<'a> {
    events: &'a Events,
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

    pub fn new(events: &'a Events, provider: &'a dyn Provider, cluster: &'a str, scope: Scope<'a>) -> Self {
        Self {
            events,
            provider,
            cluster,
            scope,
            spared_nodes: false,
            unseen_nodes: Vec::new(),
            unseen_resources: Vec::new(),
            remaining: Vec::new(),
        }
    }

    /// These exist, whatever listings say.
    pub fn knowing(self, nodes: Vec<Node>, resources: Vec<Resource>) -> Self {
        let remaining = describe(&nodes, resources.iter());
        Self { unseen_nodes: nodes, unseen_resources: resources, remaining, ..self }
    }

    /// Until the first interruption.
    pub async fn finish(mut self, interrupts: &Interrupts) -> Result<()> {
        self.run_until(interrupts, 1, Self::DEADLINE).await
    }

    /// Gives up at the interruption with this number, and says what is left.
    pub async fn run_until(&mut self, interrupts: &Interrupts, count: u32, deadline: Duration) -> Result<()> {
        match interrupts.until(count, self.run(deadline)).await {
            Err(error) if error.kind == Kind::Interrupted => Err(self.leftovers(None).with_kind(error.kind)),
            outcome => outcome,
        }
    }

    async fn run(&mut self, deadline: Duration) -> Result<()> {
        let began = Instant::now();
        let mut failing_since: Option<(Instant, Vec<String>)> = None;
        let (spinner, mut failure) = (self.events.waiting(), None);
        loop {
            failure = match tokio::time::timeout_at(began + deadline, self.round()).await {
                Ok(Ok(true)) => return Ok(()),
                Ok(outcome) => outcome.err(),
                Err(_) => return Err(self.leftovers(failure)),
            };
            spinner.set(&self.summary());
            let patience = if self.unseen_nodes.is_empty() { PATIENCE } else { UNSEEN_PATIENCE };
            let pause = self.provider.capabilities().poll_interval
                * (1 + began.elapsed().as_secs() as u32 / 20).min(5);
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
        let (nodes, resources) =
            tokio::join!(self.provider.list(Some(self.cluster)), self.provider.resources(Some(self.cluster)));
        // Whatever cannot be listed, the nodes that are known must still stop billing.
        let mut failures: Vec<Error> =
            [nodes.as_ref().err(), resources.as_ref().err()].into_iter().flatten().take(1).cloned().collect();
        let (listed, resources) = (nodes.unwrap_or_default(), resources.unwrap_or_default());
        let cannot_list = !failures.is_empty();
        self.unseen_nodes.retain(|node| !listed.iter().any(|seen| seen.id == node.id && !seen.is_alive()));

        let by_id: BTreeMap<&str, &Node> =
            self.unseen_nodes.iter().chain(&listed).map(|node| (node.id.as_str(), node)).collect();
        let existing = by_id.into_values().filter(|node| node.state != NodeState::Terminated).cloned();
        let (nodes, others): (Vec<Node>, Vec<Node>) = existing.partition(|node| self.covers_node(node));
        self.spared_nodes = others.iter().any(Node::is_alive);
        let by_id: BTreeMap<&str, &Resource> =
            self.unseen_resources.iter().chain(&resources).map(|it| (it.id.as_str(), it)).collect();
        let is_covered = |resource: &&Resource| self.covers(resource, &others);
        let (first, last): (Vec<Resource>, Vec<Resource>) =
            by_id.into_values().filter(is_covered).cloned().partition(|it| it.launches_nodes);
        if !cannot_list {
            self.remaining = describe(&nodes, first.iter().chain(&last));
            if self.remaining.is_empty() {
                return Ok(true);
            }
        }

        for resource in &first {
            failures.extend(self.remove(resource).await.err());
        }
        let alive: Vec<Node> = nodes.iter().filter(|node| node.is_billed()).cloned().collect();
        if !alive.is_empty() {
            match self.provider.terminate(&alive).await {
                Ok(()) => self.unseen_nodes.clear(),
                Err(failure) => failures.push(failure),
            }
        }
        if nodes.is_empty() && !cannot_list {
            for resource in &last {
                failures.extend(self.remove(resource).await.err());
            }
        }
        failures.into_iter().reduce(Error::and).map_or(Ok(false), Err)
    }

    fn covers_node(&self, node: &Node) -> bool {
        match self.scope {
            Scope::Whole => true,
            Scope::Run { run, with_ready } => {
                node.label(labels::RUN) == run && (with_ready || !node.was_ready())
            }
            Scope::Workers => !node.is_master(),
            Scope::Nodes(ids, _) => ids.contains(&node.id),
            // Whatever has come to life since the user agreed is no remain.
            Scope::Remains => !node.is_on() && !node.may_hold_files(),
        }
    }

    fn covers(&self, resource: &Resource, staying: &[Node]) -> bool {
        let (nodes_stay, is_spare) = (!staying.is_empty(), resource.is_spare_address(staying));
        let is_of_run = |run| resource.labels.get(labels::RUN) == Some(run);
        match self.scope {
            Scope::Whole => true,
            // Another start may be about to assign its own.
            Scope::Run { run, .. } if is_spare && is_of_run(run) => true,
            Scope::Workers | Scope::Nodes(_, true) | Scope::Remains if is_spare => true,
            Scope::Workers | Scope::Nodes(..) => false,
            Scope::Remains => !nodes_stay && !resource.holds_data,
            Scope::Run { run, .. } if nodes_stay => resource.launches_nodes && is_of_run(run),
            // The last one out also takes what an earlier run left and no node uses.
            Scope::Run { run, .. } => is_of_run(run) || (!resource.holds_data && resource.disk.is_none()),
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
            false if !self.provider.capabilities().is_billed => {
                format!("some of {} is still there", self.cluster)
            }
            false => format!("some of {} is still there, and may be billing", self.cluster),
        };
        let error = Error::new(Kind::Leftover, message).details(self.remaining.iter().cloned());
        let error = cause.into_iter().fold(error, Error::and);
        error.hint(format!(
            "`{}` removes the whole cluster",
            self.provider.location().command("terminate", self.cluster)
        ))
    }
}

fn describe<'a>(nodes: &[Node], resources: impl Iterator<Item = &'a Resource>) -> Vec<String> {
    let nodes = nodes
        .iter()
        .map(|node| format!("{} {}", node.name(), node.labels.get(labels::HOST).unwrap_or(&node.id)));
    nodes.chain(resources.map(ToString::to_string)).collect()
}
