//! Sets each node up as soon as it answers, and replaces those that fail while the others go on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use super::apply::Apply;
use super::dialer::DialError;
use super::monitor::{self, Monitor};
use super::plugins::install_early;
use super::steps::StepRunner;
use crate::model::{
    Driver, Error, ErrorContext, Facts, Health, Kind, LEAST_DURING_SET_UP, Limits, Node, NodeState, Record,
    Result,
};
use crate::ports::{Interrupts, Progress, ProgressKind, Request, Update};

/// How many machines are tried for one node's name.
const MOST_TRIES: u32 = 3;

pub(super) struct NodeFailure {
    pub node: Node,
    pub error: Error,
    /// The fault may be this machine's own, and not the template's.
    pub replaceable: bool,
}

/// The nodes that are being set up, and those that have been.
#[derive(Default)]
struct SetupTasks {
    tasks: JoinSet<Result<StepRunner, Box<NodeFailure>>>,
    under_way: BTreeMap<String, AbortHandle>,
    runners: Vec<StepRunner>,
    anyone_answered: Arc<AtomicBool>,
    failures: BTreeMap<u32, u32>,
}

impl SetupTasks {
    /// Stops at the first node that fails.
    async fn await_all(&mut self) -> Result<Option<NodeFailure>> {
        while !self.under_way.is_empty()
            && let Some(joined) = self.tasks.join_next().await
        {
            match joined {
                Err(cause) if cause.is_cancelled() => {}
                joined => match joined.context("a node's set-up crashed")? {
                    Ok(runner) => {
                        self.runners.extend(self.under_way.remove(&runner.node().id).map(|_| runner))
                    }
                    Err(failed) if self.under_way.remove(&failed.node.id).is_none() => {}
                    Err(failed) => return Ok(Some(*failed)),
                },
            }
        }
        Ok(None)
    }
}

impl Apply {
    pub async fn provision(&mut self, interrupts: &Interrupts) -> Result<()> {
        let mut monitor = Monitor::new(&self.txn.access, Some(&self.txn.seen.run));
        monitor.interval = self.start.and_then(|it| it.poll_interval).unwrap_or(monitor.interval);
        // A listing may still show these as running, and they are no rival's.
        monitor.follow(&self.txn.retired);
        let (mut tasks, mut progress) = (SetupTasks::default(), None);
        loop {
            interrupts.until(1, self.drain_lost()).await?;
            self.follow_plan(interrupts, |_| true).await?;
            if let Some(launcher) = &self.launcher {
                interrupts.until(1, launcher.assign_addresses(&self.txn.seen.nodes)).await?;
            }
            interrupts.until(1, self.account()).await?;
            self.notes.stopwatch.lap("launch");
            monitor.follow(&self.txn.seen.nodes);
            let rows = self.wanted.template.worker_numbers().last().map_or(1, |last| last + 1);
            let progress =
                progress.get_or_insert_with(|| self.txn.events().progress(ProgressKind::Nodes(rows)));
            self.dispatch(&mut tasks, &monitor, progress)?;
            let outcome = interrupts.until(1, self.advance(&mut tasks, &mut monitor)).await;
            // A master that has rebooted is held by its runner.
            if tasks.runners.iter().any(|runner| runner.node().is_master() && runner.reboots > 0) {
                self.txn.master = None;
            }
            let Some(failure) = outcome? else { return Ok(()) };
            self.notes.stopwatch.lap("boot");
            let failed = self.judge(failure, &mut tasks)?;
            self.txn.terminate(vec![failed]).await?;
        }
    }

    /// So that their jobs are requeued now, and a replacement takes none before it is ready.
    async fn drain_lost(&mut self) -> Result<()> {
        let running = self.txn.seen.nodes.iter().filter(|node| node.state == NodeState::Running);
        let ids = Vec::from_iter(running.map(|node| node.id.as_str()));
        // A master that has just booted has no scheduler to tell yet.
        if let Some(master) = &mut self.txn.master
            && let Err(error) = master.call(Request::DrainLost(&ids)).await
        {
            self.txn.events().detail(error.details.join("\n"));
        }
        Ok(())
    }

    /// Brings the tasks in line with the nodes that exist.
    fn dispatch(
        &self,
        tasks: &mut SetupTasks,
        monitor: &Monitor,
        progress: &Arc<dyn Progress>,
    ) -> Result<()> {
        let (nodes, record) = (&self.txn.seen.nodes, Arc::new(self.wanted.clone()));
        let exists = |id: &str| nodes.iter().any(|node| node.id == id);
        tasks.runners.retain(|runner| exists(&runner.node().id));
        tasks.runners.iter_mut().for_each(StepRunner::release);
        tasks.under_way.extract_if(.., |id, _| !exists(id)).for_each(|(_, task)| task.abort());
        for node in nodes {
            let is_done = tasks.runners.iter().any(|it| it.node().id == node.id);
            if is_done || tasks.under_way.contains_key(&node.id) {
                continue;
            }
            let mut runner = self.txn.runner(node, &record, monitor, progress, true);
            runner.is_in_service = self.start.is_none() && node.was_ready();
            progress.update(Update::Step(node.number(), "waiting for SSH"));
            let is_new_master = node.is_master() && self.txn.record_hash.is_none();
            let setup = NodeSetup {
                json: is_new_master.then(|| record.to_json()).transpose()?,
                record: record.clone(),
                limits: self.limits(LEAST_DURING_SET_UP),
                anyone_answered: tasks.anyone_answered.clone(),
                // A host's server must not start before its firewall.
                installs_nfs: self.uses_nfs(nodes.len())
                    && !(node.is_master() && self.txn.provider().capabilities().has_existing_hosts),
                installs_plugins: self.may_install_early(node),
            };
            tasks.under_way.insert(node.id.clone(), tasks.tasks.spawn(setup.run(runner)));
        }
        Ok(())
    }

    fn may_install_early(&self, node: &Node) -> bool {
        let hides_packages = |mount: &str| mount.starts_with("/opt/") || mount.starts_with("/var/");
        // An install may reboot a node, and this master's session is needed while others are replaced.
        let is_held = node.is_master() && self.txn.master.is_some();
        // A host's firewall needs the other nodes' addresses before any service starts.
        !(self.wanted.is_bare
            || is_held
            || self.txn.provider().capabilities().has_existing_hosts
            || self.wanted.template.volumes.iter().any(|it| hides_packages(&it.table.mount.0)))
    }

    /// Goes on until the cluster is checked, or a node fails.
    async fn advance(
        &mut self,
        tasks: &mut SetupTasks,
        monitor: &mut Monitor,
    ) -> Result<Option<NodeFailure>> {
        let of_lost = |node: Node| NodeFailure {
            error: monitor::lost(&node),
            replaceable: !node.ended_on_request && node.remedy.is_none(),
            node,
        };
        let failure = tokio::select! {
            biased;
            lost = monitor.await_loss() => return Ok(Some(of_lost(lost?))),
            failure = tasks.await_all() => failure?,
        };
        if let Some(failed) = failure {
            // What the provider knows of an end explains more than a broken connection.
            let lost =
                monitor.find_loss().await?.filter(|lost| lost.id == failed.node.id || lost.ended_on_request);
            return Ok(Some(lost.map_or(failed, of_lost)));
        }
        tasks.runners.sort_by_key(|runner| runner.node().number());
        let last =
            |time: &dyn Fn(&StepRunner) -> Option<Instant>| tasks.runners.iter().filter_map(time).max();
        let stopwatch = &mut self.notes.stopwatch;
        stopwatch.lap_at("boot", last(&|it| Some(it.connected)).unwrap_or_else(Instant::now));
        stopwatch.lap_at("set-up", last(&|it| Some(it.set_up)).unwrap_or_else(Instant::now));
        for (index, plugin) in self.wanted.plugins.iter().enumerate() {
            if let Some(end) = last(&|it| it.installed.get(index).copied()) {
                stopwatch.lap_of_install(&plugin.name, end);
            }
        }
        // A node that answers is running, whatever the last poll said.
        self.txn.seen.nodes =
            tasks.runners.iter().map(|it| Node { state: NodeState::Running, ..it.node().clone() }).collect();
        let outcome = tokio::select! {
            biased;
            outcome = self.configure(&mut tasks.runners) => outcome,
            lost = monitor.await_loss() => return Ok(Some(of_lost(lost?))),
        };
        match outcome {
            Ok(failure) => Ok(failure),
            Err(error) => monitor.find_loss().await?.map(|lost| Some(of_lost(lost))).ok_or(error),
        }
    }

    /// Returns the node to give up, or fails if no other can take its place.
    fn judge(&mut self, failure: NodeFailure, tasks: &mut SetupTasks) -> Result<Node> {
        let NodeFailure { node, error, replaceable } = failure;
        if node.ended_on_request {
            return Err(error.hint("someone stopped or terminated it"));
        }
        // Whoever asked for a move has counted on one boot, and must decide again.
        if self.moving.is_some() && self.txn.seen.is_new(&node) {
            return Err(if node.is_alive() { error } else { error.with_kind(Kind::NoCapacity) });
        }
        let now = self.txn.provider().now();
        let set_up_grace = self.wanted.ledger.began().unwrap_or_default() + LEAST_DURING_SET_UP * 3 / 4;
        if let Some(deadline) = self.deadline.filter(|_| now > set_up_grace) {
            // Nodes power off a little before the cut-off, and a replacement would not be up by then.
            deadline.check(&self.wanted, now + 120).map_err(|limit| limit.and(error.clone()))?;
        }
        // Files may be on a node that was in use, and on any master but a brand-new one.
        let holds_files = node.is_alive() && node.was_ready();
        let is_expendable = if node.is_master() { self.txn.seen.is_new(&node) } else { !holds_files };
        // When nobody answers, the fault is in the network.
        let none_answered = !tasks.anyone_answered.load(Ordering::Relaxed);
        let all_silent = none_answered && node.is_alive() && self.txn.seen.nodes.len() > 1;
        if !is_expendable && !node.is_master() {
            let (cluster, name) = (&self.wanted.name, node.name());
            return Err(error.hint(format!(
                "{name} may hold files, so it is kept; `gcluster removenode {cluster} {name} --force` ends it"
            )));
        }
        if !replaceable
            || !is_expendable
            || all_silent
            || self.txn.provider().capabilities().has_existing_hosts
        {
            return Err(error);
        }
        let failures = tasks.failures.entry(node.number()).or_default();
        *failures += 1;
        let name = node.name();
        let next = match *failures < MOST_TRIES {
            true => "replacing it".to_owned(),
            false if !node.is_master() && self.candidates.spare() > 0 => {
                self.candidates.skip([node.number()]);
                format!("going on without it{}", self.why_optional())
            }
            false => {
                return Err(error.detail(format!("{MOST_TRIES} machines in a row have failed as {name}")));
            }
        };
        if *failures > 1 && !node.is_alive() {
            self.candidates.demote(&node);
        }
        let evidence = error.details.iter().rfind(|line| !line.starts_with("full log"));
        let evidence =
            evidence.map(|line| format!(" ({})", line.trim_start_matches("| "))).unwrap_or_default();
        self.txn.events().warn(format!("{}{evidence}; {next}", error.message));
        Ok(node)
    }
}

/// One node's set-up, which never calls the provider.
struct NodeSetup {
    record: Arc<Record>,
    /// The same, for a master that has never been ready.
    json: Option<String>,
    limits: Limits,
    anyone_answered: Arc<AtomicBool>,
    installs_nfs: bool,
    installs_plugins: bool,
}

impl NodeSetup {
    async fn run(self, mut runner: StepRunner) -> Result<StepRunner, Box<NodeFailure>> {
        let (record, listed, began) = (&*self.record, runner.node().clone(), Instant::now());
        let failed = |replaceable| {
            let node = listed.clone();
            move |error| Box::new(NodeFailure { node, error, replaceable })
        };
        let dialled = runner.remote().await.map(drop);
        dialled.map_err(|failure| failed(matches!(failure, DialError::Silent(_)))(failure.into()))?;
        runner.connected = Instant::now();
        self.anyone_answered.store(true, Ordering::Relaxed);
        if runner.is_in_service {
            return runner.recall(record).await.map(|()| runner).map_err(failed(false));
        }
        let (node, limits) = (&runner.node().clone(), self.limits.after(began.elapsed()));
        let request = Request::SetUp { record, node, limits, json: self.json.as_deref() };
        let report = runner.step("set-up", request).await.map_err(failed(true))?;
        runner.member.facts = Facts::from_report(&report).map_err(failed(true))?;
        let health = Health::judge(&report, &node.gpus());
        runner.awaits_driver = match health.driver {
            Driver::Answers => false,
            Driver::Fails => record.plugins.iter().any(|plugin| plugin.installs_gpu_driver),
            Driver::Missing => true,
        };
        if !runner.awaits_driver {
            runner.check_health(&health).map_err(failed(true))?;
        }
        for (index, text) in record.user_data.iter().enumerate() {
            let request = Request::UserData { index, text };
            runner.step("user data script", request).await.map_err(failed(false))?;
        }
        if self.installs_nfs {
            let request = Request::InstallNfs { is_master: node.is_master() };
            runner.step("NFS", request).await.map_err(failed(false))?;
        }
        runner.set_up = Instant::now();
        if self.installs_plugins {
            install_early(record, &mut runner).await.map_err(failed(false))?;
        }
        Ok(runner)
    }
}
