//! One `start`: launch what is missing, set everything up, and undo it all if that fails.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Dialer, Helm, Interrupts, Program, Scope, Teardown};
use crate::cluster::{Cluster, limit_labels, roll_call};
use crate::config::Template;
use crate::config::values::Source;
use crate::error::{Error, Kind, Result};
use crate::money::{self, CutOff, Witness};
use crate::node::guard::{self, Orders};
use crate::plan::{Ladder, Present};
use crate::provider::labels::{self, Labels};
use crate::provider::{Launch, Node, NodeState, Provider, Site};
use crate::state::{Folder, Record};
use crate::ui::{self, Stopwatch};

pub struct Start<'a> {
    pub provider: &'a dyn Provider,
    pub site: &'a dyn Site,
    pub ladder: Ladder,
    pub record: Record,
    pub folder: &'a Folder,
    pub dialer: Dialer,
    /// The master, with its lock, if it was ready before.
    pub helm: Option<Helm>,
    pub owner: &'a str,
    /// Marks what this run makes.
    pub run: String,
    /// The nodes that exist, and are not ending.
    pub nodes: Vec<Node>,
    /// A killed start's launches, whose nodes may exist too.
    pub unseen: Vec<Launch>,
    /// Nodes that were given up.
    pub retired: Vec<Node>,
    pub refusals: Vec<String>,
    pub cut_off: Option<CutOff>,
    pub run_plugins: bool,
    pub keep_on_failure: bool,
    pub poll_interval: Duration,
    /// Dollars an hour for each node that this run launched, by id.
    pub rates: BTreeMap<String, Option<f64>>,
    pub stopwatch: Stopwatch,
    /// Set if this run only changes the workers of a running cluster: the template that holds until it succeeds.
    pub settled: Option<Template>,
    /// For the master to heal with.
    pub healer: Option<Program>,
    /// As the master reports it at the end.
    pub home_free_kb: Option<u64>,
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
    pub async fn run(&mut self, interrupts: &Interrupts) -> Result<Cluster> {
        interrupts.until(1, self.site.warm_up()).await?;
        let is_new = self.nodes.is_empty() && self.unseen.is_empty();
        if is_new {
            self.folder.clear_logs();
        }
        self.folder.save(&self.interim_record())?;
        self.stopwatch.lap("prepare");
        match interrupts.until(2, self.bring_up(is_new, interrupts)).await {
            Ok(()) => {
                self.folder.journal().clear();
                self.folder.save(&self.record)?;
                Ok(self.cluster())
            }
            Err(failure) => Err(self.roll_back(failure, is_new, interrupts).await),
        }
    }

    /// If this run is killed, nothing goes on to launch the nodes that only it wanted.
    fn interim_record(&self) -> Record {
        let mut record = self.record.clone();
        record.template = self.settled.clone().unwrap_or(record.template);
        record
    }

    fn cluster(&self) -> Cluster {
        Cluster::new(&self.record.name, self.provider.place(), self.nodes.clone())
    }

    async fn bring_up(&mut self, is_new: bool, interrupts: &Interrupts) -> Result<()> {
        match self.settled {
            Some(_) => self.site.adopt(&self.cluster_labels()).await?,
            None => self.site.prepare(&self.cluster_labels(), &self.record.ports(), is_new).await?,
        }
        if self.provider.shares_home() {
            self.make_volumes(&self.provider.place().region).await?;
        }
        self.replay().await?;
        self.drop_surplus().await?;
        interrupts.until(1, self.reopen()).await?;
        self.set_up(interrupts).await?;
        let labels = limit_labels(&self.record.template, self.cut_off.as_ref())
            .with(labels::READY, roll_call(&self.nodes));
        self.label(|_| true, labels).await
    }

    /// Two racing starts that were both killed can leave two nodes of one name, and a killed resize some
    /// that are not wanted.
    async fn drop_surplus(&mut self) -> Result<()> {
        let in_order = self.cluster().nodes;
        let doubles =
            in_order.windows(2).filter(|pair| pair[0].number() == pair[1].number() && !pair[1].was_checked());
        self.give_up(doubles.map(|pair| pair[1].clone()).collect()).await?;
        let roster = self.record.template.roster();
        let unwanted = self.nodes.iter().filter(|node| !node.is_master() && !roster.contains(&node.number()));
        self.give_up(unwanted.cloned().collect()).await
    }

    /// Readies the nodes of an earlier run for being set up again.
    async fn reopen(&mut self) -> Result<()> {
        // More nodes spend a budget sooner, and the old ones must know that before any is launched.
        if self.record.template.budget.is_some()
            && self.nodes.len() < self.record.template.wanted_size() as usize
        {
            let (cluster, orders) = (self.cluster(), self.orders(guard::LEAST_DURING_SET_UP));
            if let Some(helm) = &mut self.helm {
                helm.give_orders(&cluster, &orders, &self.dialer).await?;
            }
        }
        if self.settled.is_none() {
            self.revoke_ready().await?;
        }
        let (name, value) = self.host_key_label();
        self.label(|node| node.labels.get(&name).is_none(), Labels::default().with(&name, value)).await?;
        let stopped: Vec<Node> =
            self.nodes.iter().filter(|node| node.state == NodeState::Stopped).cloned().collect();
        if !stopped.is_empty() {
            let names: Vec<String> = stopped.iter().map(Node::name).collect();
            ui::status(format!("Booting the stopped {}", names.join(", ")));
            self.provider.wake(&stopped).await?;
        }
        Ok(())
    }

    pub(super) async fn revoke_ready(&mut self) -> Result<()> {
        self.label(Node::was_checked, Labels::default().with(labels::READY, labels::UNCHECKED)).await
    }

    async fn label(&mut self, wanted: impl Fn(&Node) -> bool, labels: Labels) -> Result<()> {
        let chosen: Vec<Node> = self.nodes.iter().filter(|node| wanted(node)).cloned().collect();
        if !chosen.is_empty() {
            self.provider.label(&chosen, &labels).await?;
        }
        for node in self.nodes.iter_mut().filter(|node| wanted(node)) {
            node.labels.0.extend(labels.0.clone());
        }
        Ok(())
    }

    pub(super) fn orders(&self, least_seconds: i64) -> Orders {
        Orders::new(&self.record.template, self.cut_off.as_ref(), self.provider.now(), least_seconds)
    }

    /// Enters the nodes in the ledger, and works out the cut-off at their rate.
    pub(super) async fn account(&mut self) -> Result<()> {
        let all = [&self.nodes[..], &self.retired[..]].concat();
        self.record.ledger.settle(&all, &Witness::default(), self.provider.now());
        self.record.ledger.release_addresses(self.provider.now());
        let record = self.interim_record();
        self.folder.save(&record)?;
        if let Some(helm) = &mut self.helm {
            helm.save(&record).await?;
        }
        // The cut-off from before the launch assumed the dearest rungs, so it can only be too early.
        match money::reckon(self.provider, &self.record, 0.0).await {
            Ok(cut_off) => self.cut_off = cut_off,
            Err(error) => ui::verbose(error.message),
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
        let ((name, value), template) = (self.host_key_label(), &self.record.template);
        let volumes = Some(template.volumes.len()).filter(|count| *count > 0);
        volumes
            .into_iter()
            .fold(self.cluster_labels(), |labels, count| labels.with(labels::VOLUMES, count))
            .with(labels::TEMPLATE, labels::fit(&self.record.template_name))
            .with(labels::USER, &template.user)
            .with(labels::LOGIN_KEY, &self.record.login_key_label)
            .with(labels::ADMITS_CALLER, template.ssh_from.contains(&Source::Auto))
            .with(&name, value)
    }

    /// Returns what the user must read last.
    async fn roll_back(&self, failure: Error, is_new: bool, interrupts: &Interrupts) -> Error {
        let name = &self.record.name;
        let flags = self.provider.place().flags();
        let choices = format!(
            "`gcluster start {name} {flags}` tries again; `gcluster terminate {name} {flags}` ends it"
        );
        if self.keep_on_failure && !(is_new && self.nodes.is_empty()) {
            let lease = self.record.template.abandon_after;
            let state = if self.provider.place().is_cloud() { "billing" } else { "running" };
            return failure.hint(format!("{name} was kept, and is still {state}: {choices}")).hint(format!(
                "each node that was never ready powers off after {lease} without a terminal in use"
            ));
        }
        let is_ours = |node: &&Node| node.label(labels::RUN) == self.run && node.is_alive();
        let ours = self.nodes.iter().filter(is_ours).cloned().collect();
        let mut teardown = Teardown::new(self.provider, name, Scope::Run(&self.run), ours, self.site.made());
        let kept = if self.record.template.volumes.is_empty() { "" } else { " but any volume" };
        let was_interrupted = failure.kind == Kind::Interrupted;
        // The cause goes out now, since removal can take minutes.
        ui::report(&failure);
        ui::status("Removing what this run made. Ctrl-C stops that at once.");
        let stop_at = if was_interrupted { 2 } else { interrupts.count() + 1 };
        match teardown.run_until(interrupts, stop_at, Teardown::DEADLINE).await {
            Err(error) => error,
            Ok(()) if self.settled.is_some() => {
                Error::new(failure.kind, format!("no node was added to {name}"))
            }
            Ok(()) if is_new && teardown.spared_nodes => {
                self.folder.forget();
                Error::new(
                    failure.kind,
                    format!("this start of {name} was undone; the other one's nodes are untouched"),
                )
            }
            Ok(()) if is_new => {
                self.folder.forget();
                let error = Error::new(
                    failure.kind,
                    format!("{name} did not start, and nothing of it is left{kept}"),
                );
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
