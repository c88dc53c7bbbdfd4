//! One `start`: launch what is missing, set everything up, and undo it all if that fails.

use std::collections::BTreeMap;

use super::{Interrupts, Teardown};
use crate::cluster::{Cluster, roll_call};
use crate::error::{Error, Kind, Result};
use crate::plan::{Ladder, Present};
use crate::provider::labels::{self, Labels};
use crate::provider::{Node, NodeState, Provider, Site};
use crate::ssh::LoginKey;
use crate::state::{Folder, Record};
use crate::ui::{self, Stopwatch};

pub struct Start<'a> {
    pub provider: &'a dyn Provider,
    pub site: &'a dyn Site,
    pub ladder: Ladder,
    pub record: &'a Record,
    pub folder: &'a Folder,
    pub key: &'a LoginKey,
    pub owner: &'a str,
    /// Marks what this run makes.
    pub run: String,
    /// The nodes that exist, and are not ending.
    pub nodes: Vec<Node>,
    pub run_plugins: bool,
    pub keep_on_failure: bool,
    pub poll_interval: std::time::Duration,
    /// Dollars an hour for each node that this run launched, by number.
    pub rates: BTreeMap<u32, Option<f64>>,
    pub stopwatch: Stopwatch,
}

pub fn present(nodes: &[Node], run: &str) -> Vec<Present> {
    let present = |node: &Node| Present {
        number: node.number(),
        zone: node.zone.clone(),
        expendable: node.label(labels::RUN) == run,
    };
    nodes.iter().map(present).collect()
}

impl Start<'_> {
    pub async fn run(&mut self) -> Result<Cluster> {
        let interrupts = Interrupts::catch()?;
        interrupts.until(1, self.site.warm_up()).await?;
        let is_new = self.nodes.is_empty();
        if is_new {
            self.folder.clear_logs();
        }
        self.folder.save(self.record)?;
        self.stopwatch.lap("prepare");
        match interrupts.until(2, self.bring_up(is_new, &interrupts)).await {
            Ok(()) => Ok(Cluster::new(&self.record.name, self.provider.place(), self.nodes.clone())),
            Err(failure) => Err(self.roll_back(failure, is_new, &interrupts).await),
        }
    }

    async fn bring_up(&mut self, is_new: bool, interrupts: &Interrupts) -> Result<()> {
        self.reopen().await?;
        let plugin_ports = self.record.plugins.iter().flat_map(|plugin| &plugin.ports);
        let ports: Vec<_> = self.record.template.ports.iter().chain(plugin_ports).cloned().collect();
        self.site.prepare(&self.cluster_labels(), &ports, is_new).await?;
        self.launch_missing(interrupts).await?;
        self.nodes.sort_by_key(Node::number);
        self.stopwatch.lap("launch");
        interrupts.until(1, self.set_up()).await?;
        let checked = roll_call(&self.nodes);
        self.label(|_| true, labels::READY, &checked).await
    }

    /// Readies the nodes of an earlier run for being set up again.
    async fn reopen(&mut self) -> Result<()> {
        self.label(Node::was_checked, labels::READY, labels::UNCHECKED).await?;
        let (name, value) = self.host_key_label();
        self.label(|node| node.labels.get(&name).is_none(), &name, &value).await?;
        let stopped: Vec<Node> =
            self.nodes.iter().filter(|node| node.state == NodeState::Stopped).cloned().collect();
        if !stopped.is_empty() {
            let names: Vec<String> = stopped.iter().map(Node::name).collect();
            ui::status(format!("Booting the stopped {}", names.join(", ")));
            self.provider.wake(&stopped).await?;
        }
        Ok(())
    }

    async fn label(&mut self, wanted: impl Fn(&Node) -> bool, key: &str, value: &str) -> Result<()> {
        let chosen: Vec<Node> = self.nodes.iter().filter(|node| wanted(node)).cloned().collect();
        if !chosen.is_empty() {
            self.provider.label(&chosen, key, value).await?;
        }
        for node in self.nodes.iter_mut().filter(|node| wanted(node)) {
            node.labels.0.insert(key.to_owned(), value.to_owned());
        }
        Ok(())
    }

    fn host_key_label(&self) -> (String, String) {
        let value = self.record.host_key.public().to_label();
        (format!("{}-{}", labels::HOST_KEY, &value[..8]), value)
    }

    fn cluster_labels(&self) -> Labels {
        Labels::default()
            .with(labels::FORMAT, labels::CURRENT_FORMAT)
            .with(labels::CLUSTER, &self.record.name)
            .with(labels::OWNER, self.owner)
            .with(labels::RUN, &self.run)
    }

    pub(super) fn labels(&self) -> Labels {
        let (name, value) = self.host_key_label();
        self.cluster_labels()
            .with(labels::USER, &self.record.template.user)
            .with(labels::LOGIN_KEY, self.key.fingerprint())
            .with(&name, value)
    }

    /// Returns what the user must read last.
    async fn roll_back(&self, failure: Error, is_new: bool, interrupts: &Interrupts) -> Error {
        let name = &self.record.name;
        let flags = self.provider.place().flags();
        let choices = format!(
            "`gcluster start {name} {flags}` tries again; `gcluster terminate {name} {flags}` ends it"
        );
        if self.keep_on_failure {
            return failure.hint(format!("{name} was kept, and is still billing: {choices}"));
        }
        let ours = self.nodes.iter().filter(|node| node.label(labels::RUN) == self.run).cloned().collect();
        let mut teardown = Teardown::new(self.provider, name, Some(&self.run), ours, self.site.made());
        let was_interrupted = failure.kind == Kind::Interrupted;
        // The cause goes out now, since removal can take minutes.
        ui::report(&failure);
        ui::status("Removing what this run made. Ctrl-C stops that at once.");
        let stop_at = if was_interrupted { 2 } else { interrupts.count() + 1 };
        match interrupts.until(stop_at, teardown.run(Teardown::DEADLINE)).await {
            Err(error) if error.kind == Kind::Interrupted => {
                Error { kind: Kind::Interrupted, ..teardown.leftovers(None) }
            }
            Err(error) => error,
            Ok(()) if is_new => {
                self.folder.forget();
                let error =
                    Error::new(failure.kind, format!("{name} did not start, and nothing of it is left"));
                match was_interrupted || self.nodes.is_empty() {
                    true => error,
                    false => error.hint("--keep-on-failure leaves the nodes running, so that you can look"),
                }
            }
            Ok(()) => Error::new(
                failure.kind,
                format!("{name} is not ready; the nodes that it had before are kept"),
            )
            .hint(choices),
        }
    }
}
