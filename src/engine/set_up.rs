//! Sets each node up as soon as it answers, and replaces those that fail while the others go on.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use super::dialer::Unentered;
use super::link::Link;
use super::monitor::{self, Monitor};
use super::session::Session;
use super::{Interrupts, Start};
use crate::error::{Context, Error, Result};
use crate::node::gpus::{Driver, Health};
use crate::node::guard::{self, Orders};
use crate::node::{self, Facts};
use crate::provider::{Node, NodeState, labels};
use crate::state::Record;
use crate::ui::{self, Bar, Progress};

/// How many machines are tried for one node's name.
const MOST_TRIES: u32 = 3;

pub(super) struct Casualty {
    pub node: Node,
    pub error: Error,
    /// The fault may be this machine's own, and not the template's.
    pub replaceable: bool,
}

/// The nodes that are being set up, and those that have been.
#[derive(Default)]
struct Crew {
    tasks: JoinSet<Result<Session, Box<Casualty>>>,
    under_way: BTreeMap<String, AbortHandle>,
    sessions: Vec<Session>,
    anyone_answered: Arc<AtomicBool>,
    failures: BTreeMap<u32, u32>,
}

impl Crew {
    /// Stops at the first node that fails.
    async fn await_all(&mut self) -> Result<Option<Casualty>> {
        while !self.under_way.is_empty()
            && let Some(joined) = self.tasks.join_next().await
        {
            match joined {
                Err(cause) if cause.is_cancelled() => {}
                joined => match joined.context("a node's set-up crashed")? {
                    Ok(session) => {
                        self.sessions.extend(self.under_way.remove(&session.node.id).map(|_| session))
                    }
                    Err(failed) if self.under_way.remove(&failed.node.id).is_none() => {}
                    Err(failed) => return Ok(Some(*failed)),
                },
            }
        }
        Ok(None)
    }
}

impl Start<'_> {
    pub(super) async fn set_up(&mut self, interrupts: &Interrupts) -> Result<()> {
        let mut monitor = Monitor::new(self.provider, &self.record.name, Some(&self.run), self.poll_interval);
        // A listing may still show these as running, and they are no rival's.
        monitor.follow(&self.retired);
        let (mut crew, mut progress) = (Crew::default(), None);
        loop {
            interrupts.until(1, self.drain_lost()).await?;
            self.launch_missing(interrupts).await?;
            interrupts.until(1, self.site.assign_addresses(&self.nodes)).await?;
            interrupts.until(1, self.account()).await?;
            self.stopwatch.lap("launch");
            monitor.follow(&self.nodes);
            self.dispatch(
                &mut crew,
                &monitor,
                progress.get_or_insert_with(|| {
                    Progress::new(self.record.template.roster().last().map_or(1, |last| last + 1))
                }),
            );
            let Some(casualty) = interrupts.until(1, self.advance(&mut crew, &mut monitor)).await? else {
                return Ok(());
            };
            self.stopwatch.lap("boot");
            // A master that has rebooted is held by its session.
            if crew.sessions.iter().any(|session| session.node.is_master() && session.reboots > 0) {
                self.helm = None;
            }
            let failed = self.judge(casualty, &mut crew)?;
            self.give_up(vec![failed]).await?;
        }
    }

    /// So that their jobs are requeued now, and a replacement takes none before it is ready.
    async fn drain_lost(&mut self) -> Result<()> {
        let script = node::drain_lost(self.nodes.iter().filter(|node| node.state == NodeState::Running));
        // A master that has just booted has no scheduler to tell yet.
        if let Some(helm) = &mut self.helm
            && let Err(error) = helm.run(&script).await
        {
            ui::verbose(error.details.join("\n"));
        }
        Ok(())
    }

    /// Brings the crew in line with the nodes that exist.
    fn dispatch(&self, crew: &mut Crew, monitor: &Monitor, progress: &Progress) {
        let exists = |id: &str| self.nodes.iter().any(|node| node.id == id);
        crew.sessions.retain(|session| exists(&session.node.id));
        crew.sessions.iter_mut().for_each(Session::rest);
        crew.under_way.extract_if(.., |id, _| !exists(id)).for_each(|(_, task)| task.abort());
        let record = Arc::new(self.record.clone());
        for node in &self.nodes {
            if crew.under_way.contains_key(&node.id) || crew.sessions.iter().any(|it| it.node.id == node.id) {
                continue;
            }
            let lock = !(node.is_master() && self.helm.is_some());
            let arrival = Arrival {
                node: node.clone(),
                record: record.clone(),
                orders: self.orders(guard::LEAST_DURING_SET_UP),
                link: Link::new(&self.dialer, monitor.nodes.subscribe(), lock, &record, self.nodes.len()),
                is_settled: self.settled.is_some() && node.was_checked(),
                log: self.folder.log(&node.name()),
                anyone_answered: crew.anyone_answered.clone(),
            };
            crew.under_way
                .insert(node.id.clone(), crew.tasks.spawn(arrival.set_up(progress.bar(node.number()))));
        }
    }

    /// Goes on until the cluster is checked, or a node fails.
    async fn advance(&mut self, crew: &mut Crew, monitor: &mut Monitor<'_>) -> Result<Option<Casualty>> {
        let casualty = |node: Node| Casualty {
            error: monitor::lost(&node),
            replaceable: !node.ended_on_request && node.remedy.is_none(),
            node,
        };
        let failure = tokio::select! {
            lost = monitor.await_loss() => return Ok(Some(casualty(lost?))),
            failure = crew.await_all() => failure?,
        };
        if let Some(failed) = failure {
            // What the provider knows of an end explains more than a broken connection.
            let lost =
                monitor.find_loss().await?.filter(|lost| lost.id == failed.node.id || lost.ended_on_request);
            return Ok(Some(lost.map_or(failed, casualty)));
        }
        crew.sessions.sort_by_key(|session| session.node.number());
        let last_boot = crew.sessions.iter().map(|session| session.connected).max();
        self.stopwatch.lap_at("boot", last_boot.unwrap_or_else(Instant::now));
        // A node that answers is running, whatever the last poll said.
        self.nodes =
            crew.sessions.iter().map(|it| Node { state: NodeState::Running, ..it.node.clone() }).collect();
        let outcome = tokio::select! {
            outcome = self.unite(&mut crew.sessions) => outcome,
            lost = monitor.await_loss() => return Ok(Some(casualty(lost?))),
        };
        match outcome {
            Ok(casualty) => Ok(casualty),
            Err(error) => monitor.find_loss().await?.map(|lost| Some(casualty(lost))).ok_or(error),
        }
    }

    /// Returns the node to give up, or fails if no other can take its place.
    fn judge(&mut self, casualty: Casualty, crew: &mut Crew) -> Result<Node> {
        let Casualty { node, error, replaceable } = casualty;
        if node.ended_on_request {
            return Err(error.hint("someone stopped or terminated it"));
        }
        let set_up_grace =
            self.record.ledger.began().unwrap_or_default() + guard::LEAST_DURING_SET_UP * 3 / 4;
        if let Some(cut_off) = self.cut_off.filter(|_| self.provider.now() > set_up_grace) {
            // Nodes power off a little before the cut-off, and a replacement would not be up by then.
            cut_off
                .check(&self.record, self.provider.now() + 120)
                .map_err(|limit| limit.and(error.clone()))?;
        }
        // Files may be on a node that was in use, and on any master but a brand-new one.
        let holds_files = node.is_alive() && node.was_checked();
        let is_expendable = if node.is_master() { node.label(labels::RUN) == self.run } else { !holds_files };
        // When nobody answers, the fault is in the way there.
        let all_silent =
            node.is_alive() && self.nodes.len() > 1 && !crew.anyone_answered.load(Ordering::Relaxed);
        if !is_expendable && !node.is_master() {
            let (cluster, name) = (&self.record.name, node.name());
            return Err(error.hint(format!(
                "{name} may hold files, so it is kept; `gcluster removenode {cluster} {name} --force` ends it"
            )));
        }
        if !replaceable || !is_expendable || all_silent {
            return Err(error);
        }
        let failures = crew.failures.entry(node.number()).or_default();
        *failures += 1;
        let name = node.name();
        let next = match *failures < MOST_TRIES {
            true => "replacing it",
            false if !node.is_master() && self.ladder.spare() > 0 => {
                self.ladder.forgo([node.number()]);
                if self.settled.is_some() {
                    "going on without it"
                } else {
                    "going on without it, as `min_size` allows"
                }
            }
            false => {
                return Err(error.detail(format!("{MOST_TRIES} machines in a row have failed as {name}")));
            }
        };
        if *failures > 1 && !node.is_alive() {
            self.ladder.demote(&node);
        }
        let evidence = error.details.iter().rfind(|line| !line.starts_with("full log"));
        let evidence =
            evidence.map(|line| format!(" ({})", line.trim_start_matches("| "))).unwrap_or_default();
        ui::warn(format!("{}{evidence}; {next}", error.message));
        Ok(node)
    }
}

/// One node's set-up, which never calls the provider.
struct Arrival {
    node: Node,
    record: Arc<Record>,
    orders: Orders,
    link: Link,
    is_settled: bool,
    log: PathBuf,
    anyone_answered: Arc<AtomicBool>,
}

impl Arrival {
    async fn set_up(self, bar: Bar) -> Result<Session, Box<Casualty>> {
        let Self { node, record, orders, mut link, is_settled, log, anyone_answered } = self;
        let failed = |replaceable| {
            let node = node.clone();
            move |error| Box::new(Casualty { node, error, replaceable })
        };
        let began = Instant::now();
        bar.step("waiting for SSH");
        let entered = link.open(&node, |trouble| bar.output(trouble)).await.map(|it| it.node.clone());
        let entered =
            entered.map_err(|failure| failed(matches!(failure, Unentered::Silent(_)))(failure.into()))?;
        anyone_answered.store(true, Ordering::Relaxed);

        let mut session = Session::new(entered, link, bar, log, &record).map_err(failed(false))?;
        if is_settled {
            session.is_settled = true;
            return session.recall(&record).await.map(|()| session).map_err(failed(false));
        }
        let script = node::set_up(&record, &session.node).map_err(failed(false))?;
        let script = orders.after(began.elapsed()).attach(script, &node);
        let report = session.step("set-up", &script).await.map_err(failed(true))?;
        session.facts = Facts::from_report(&report).map_err(failed(true))?;
        let health = Health::judge(&report, &node.gpus());
        session.awaits_driver = match health.driver {
            Driver::Answers => false,
            Driver::Fails => record.plugins.iter().any(|plugin| plugin.installs_gpu_driver),
            Driver::Missing => true,
        };
        if !session.awaits_driver {
            session.pass_gate(&health).map_err(failed(true))?;
        }
        for (index, text) in record.user_data.iter().enumerate() {
            session.step("user data script", &node::user_data(index, text)).await.map_err(failed(false))?;
        }
        Ok(session)
    }
}
