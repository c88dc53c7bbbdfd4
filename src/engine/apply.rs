//! Carries a proposal out: launch what is missing, set everything up, and commit; or else abort.

use std::collections::BTreeMap;

use futures::future::OptionFuture;

use super::{ClusterTxn, Goal, HealerBinary, Move, Proposal, Scope, StartOptions, Stopwatch};
use crate::model::{
    Cluster, Deadline, IngressSource, Labels, Limits, Node, Record, Result, labels, limit_labels,
    members_hash,
};
use crate::plan::{Action, Candidates, Shortfall};
use crate::ports::{Interrupts, Launcher, Preview};

pub struct Outcome {
    pub cluster: Cluster,
    pub record: Record,
    pub deadline: Option<Deadline>,
    /// The nodes that were terminated, and how many of them were new machines that did not pass.
    pub retired: Vec<Node>,
    pub failures: u32,
    /// The template asks for healing, which the master cannot do.
    pub needs_healer: bool,
    pub notes: Notes,
}

/// What is gathered on the way, for the user.
pub struct Notes {
    /// Dollars an hour for each node that was launched, by id.
    pub rates: BTreeMap<String, Option<f64>>,
    pub home_free_kb: Option<u64>,
    pub stopwatch: Stopwatch,
}

pub(super) struct Apply {
    pub txn: ClusterTxn,
    /// The record as it is once this has succeeded.
    pub wanted: Record,
    pub launcher: Option<Box<dyn Launcher>>,
    pub candidates: Candidates,
    /// None for a resize.
    pub start: Option<StartOptions>,
    pub moving: Option<Box<Move>>,
    pub healer: Option<HealerBinary>,
    pub deadline: Option<Deadline>,
    pub notes: Notes,
    pub stage: Stage,
}

/// How far it has come, and so what an abort must undo.
#[derive(PartialEq, PartialOrd)]
pub(super) enum Stage {
    SettingUp,
    /// The master's record and the guards may have the change.
    Committing,
    /// So may the tags.
    Tagging,
}

impl ClusterTxn {
    pub async fn apply(mut self, proposal: Proposal, mut stopwatch: Stopwatch) -> Result<Outcome> {
        let Proposal { preview, launcher, start, moving, volumes, healer } = proposal;
        let (interrupts, is_new) = (self.access.cx.system.interrupts()?, self.is_new());
        let free_work = async {
            for volume in &volumes {
                self.provider().storage()?.reclaim(volume).await?;
            }
            OptionFuture::from(launcher.as_ref().map(|it| it.warm_up())).await.transpose()
        };
        interrupts.until(1, free_work).await?;
        if is_new {
            self.state.clear_logs();
        }
        // A launch is saved with the keys that it was made for.
        if self.master.is_none() {
            self.save().await?;
        }
        stopwatch.lap("prepare");
        let Preview { record: wanted, candidates, deadline, .. } = preview;
        let (notes, stage) =
            (Notes { rates: BTreeMap::new(), home_free_kb: None, stopwatch }, Stage::SettingUp);
        let mut apply =
            Apply { txn: self, wanted, launcher, candidates, start, moving, healer, deadline, notes, stage };
        match interrupts.until(2, Box::pin(apply.run(is_new, &interrupts))).await {
            Ok(()) => apply.finish(&interrupts).await,
            Err(failure) => Err(Box::pin(apply.abort(failure, is_new, &interrupts)).await),
        }
    }

    /// Launches nothing. The nodes learn who the members are, which also opens any that were drained.
    pub async fn commit(mut self) -> Result<Outcome> {
        let goal = Goal::Resize(self.record.template.clone().into(), Shortfall::All);
        let proposal = self.propose(goal, None).await?;
        self.apply(proposal, Stopwatch::start()).await
    }
}

impl Apply {
    async fn run(&mut self, is_new: bool, interrupts: &Interrupts) -> Result<()> {
        match (&self.launcher, self.start) {
            (Some(launcher), Some(_)) => {
                launcher.prepare(&self.cluster_labels(), &self.wanted.ports(), is_new).await?
            }
            (Some(launcher), None) => launcher.adopt(&self.cluster_labels()).await?,
            (None, _) => {}
        }
        if self.txn.provider().capabilities().shares_home {
            self.make_volumes(&self.wanted.location.region.clone()).await?;
        }
        self.follow_plan(interrupts, |action| matches!(action, Action::Resend(_) | Action::Terminate(_)))
            .await?;
        if self.start.is_some() {
            interrupts.until(1, self.revoke_ready()).await?;
        }
        let (name, value) = self.host_key_label();
        let labels = Labels::default().with(&name, value);
        interrupts.until(1, self.txn.tag(|node| node.labels.get(&name).is_none(), labels)).await?;
        self.retire_leaving(interrupts).await?;
        self.provision(interrupts).await?;
        self.stage = Stage::Tagging;
        let labels = limit_labels(&self.wanted.template, self.deadline.as_ref());
        self.txn.tag(|_| true, labels.with(labels::READY, members_hash(&self.txn.seen.nodes))).await
    }

    async fn finish(self, interrupts: &Interrupts) -> Result<Outcome> {
        let Self { txn, wanted: record, launcher, deadline, notes, .. } = self;
        txn.state.journal().clear();
        txn.save_copy(&record.to_json()?);
        // Under the lock, since another change may hold Elastic IPs for nodes that it is about to launch.
        if launcher.is_none() && txn.retired.iter().any(Node::has_elastic_ip) {
            let ids = Vec::from_iter(txn.retired.iter().map(|node| node.id.clone()));
            txn.access.teardown(Scope::Nodes(&ids, true)).finish(interrupts).await?;
        }
        let failures = txn.retired.iter().filter(|node| txn.seen.is_new(node)).count() as u32;
        let needs_healer = record.template.heal && launcher.is_some_and(|it| it.preflight().master.is_none());
        Ok(Outcome {
            cluster: txn.cluster(),
            record,
            deadline,
            retired: txn.retired,
            failures,
            needs_healer,
            notes,
        })
    }

    pub async fn revoke_ready(&mut self) -> Result<()> {
        self.txn.tag(Node::was_ready, Labels::default().with(labels::READY, labels::UNCHECKED)).await
    }

    pub fn limits(&self, least_seconds: i64) -> Limits {
        Limits::new(&self.wanted.template, self.deadline.as_ref(), self.txn.provider().now(), least_seconds)
    }

    /// Enters the nodes in the ledger, and works out the deadline at their rate.
    pub async fn account(&mut self) -> Result<()> {
        self.txn.account().await?;
        self.wanted.ledger = self.txn.record.ledger.clone();
        // The deadline from before the launch assumed the most expensive options, so it can only be too early.
        match self.txn.provider().deadline(&self.wanted, 0.0).await {
            Ok(deadline) => self.deadline = deadline,
            Err(error) => self.txn.events().detail(error.message),
        }
        Ok(())
    }

    fn host_key_label(&self) -> (String, String) {
        let value = self.wanted.host_key.public().to_label();
        (format!("{}-{}", labels::HOST_KEY, &value[..8]), value)
    }

    fn cluster_labels(&self) -> Labels {
        Labels::owned_by(&self.txn.owner)
            .with(labels::CLUSTER, &self.wanted.name)
            .with(labels::RUN, &self.txn.seen.run)
    }

    pub fn node_labels(&self) -> Labels {
        let ((name, value), template) = (self.host_key_label(), &self.wanted.template);
        let volumes = Some(template.volumes.len()).filter(|count| *count > 0);
        volumes
            .into_iter()
            .fold(self.cluster_labels(), |labels, count| labels.with(labels::VOLUMES, count))
            .with(labels::TEMPLATE, labels::fit(&self.wanted.template_name))
            .with(labels::USER, &template.user)
            .with(labels::LOGIN_KEY, &self.wanted.login_key_label)
            .with(labels::ALLOWS_PUBLIC_IP, template.ssh_from.contains(&IngressSource::Auto))
            .with(&name, value)
    }
}
