//! Round after round: look, and if the workers are not as they should be, reconcile.

use std::collections::BTreeSet;
use std::io::Write;

use futures::FutureExt;
use futures::future::OptionFuture;
use tokio::time::sleep;

use super::deadline::DeadlineMemory;
use super::health::HealthTracker;
use super::prices::PriceCheck;
use super::{READY_WORD, Settings};
use crate::engine::{ClusterAccess, ClusterTxn, ClusterView, Goal, Outcome, Stopwatch};
use crate::model::{
    Cluster, ClusterState, Demand, DueJob, Error, ErrorContext, Kind, Node, NodeState, Phase, Result, labels,
    members_hash, names, text,
};
use crate::plan::{HealPolicy, ReturnPolicy, ScaleDecision, ScaleLimits, ScalePolicy, Shortfall, stand_ins};
use crate::ports::{DrainReason, Event, Guard, Interrupts};

/// The master, over a connection that is kept, and that takes no lock: a lock would count as work.
pub(super) struct WatchSession {
    pub view: ClusterView,
    stamp: String,
    _lease: Guard,
}

/// What one round sets out to do.
enum Task {
    Reconcile(RoundPlan),
    /// With the workers to exchange.
    ReturnToSpot(Vec<u32>),
    /// A job with a deadline decides over all workers. With those that are unhealthy.
    MeetDeadline(Box<DueJob>, Vec<(u32, String)>),
}

struct RoundPlan {
    unhealthy: Vec<(u32, String)>,
    step: ScaleDecision,
    ceiling: u32,
}

pub struct Watcher<'a> {
    pub(super) access: ClusterAccess,
    pub(super) settings: &'a Settings,
    is_the_healer: bool,
    pub(super) session: Option<WatchSession>,
    pub(super) health: HealthTracker,
    pub(super) healer: HealPolicy,
    pub(super) returner: ReturnPolicy,
    pub(super) deadline: DeadlineMemory,
    scaler: ScalePolicy,
    prices: PriceCheck,
    has_begun: bool,
}

impl<'a> Watcher<'a> {
    pub fn new(access: ClusterAccess, settings: &'a Settings, is_the_healer: bool) -> Self {
        let (health, healer, scaler) =
            (HealthTracker::new(&access), HealPolicy::default(), ScalePolicy::default());
        let (returner, deadline) = Default::default();
        Self {
            access,
            settings,
            is_the_healer,
            session: None,
            health,
            healer,
            returner,
            deadline,
            scaler,
            prices: PriceCheck::default(),
            has_begun: false,
        }
    }

    pub(super) fn say(&self, text: impl AsRef<str>) {
        self.access.cx.events.emit(Event::Log(text.as_ref()));
    }

    pub async fn run(mut self, interrupts: &Interrupts) -> Result<String> {
        let (name, mut last_trouble) = (self.access.cluster.name.clone(), String::new());
        loop {
            match self.round(interrupts).await {
                Ok(Some(end)) => return Ok(format!("{name} {end}, so the watch ends.")),
                Ok(None) => last_trouble.clear(),
                Err(error) if error.kind == Kind::Interrupted => return Err(error),
                Err(error) if !self.has_begun && !self.settings.on_master => return Err(error),
                Err(error) => {
                    if error.message != last_trouble {
                        self.say("Trouble, which the next round tries again:");
                        self.access.cx.events.emit(Event::Error(&error));
                    }
                    last_trouble = error.message;
                }
            }
            if self.healer.has_given_up() {
                let count = self.healer.failures;
                return Err(Error::failed(format!(
                    "gave up on {name}: {count} replacements in a row have failed"
                ))
                .hint(format!("mend the cause, which is above, and run `gcluster start {name}`")));
            }
            interrupts.until(1, sleep(self.settings.interval).map(Ok)).await?;
        }
    }

    /// Returns why there is nothing left to watch.
    async fn round(&mut self, interrupts: &Interrupts) -> Result<Option<&'static str>> {
        self.access.cluster =
            interrupts.until(1, self.access.provider.cluster(&self.access.cluster.name)).await?;
        match self.access.cluster.master() {
            None => return Ok(Some("has been terminated")),
            Some(master) if master.is_off() => return Ok(Some("is stopped")),
            // The `start` that began this service has yet to finish.
            Some(master) if !master.was_ready() => return Ok(None),
            Some(_) => {}
        }
        match interrupts.until(1, self.look()).await? {
            Err(end) => return Ok(Some(end)),
            Ok(None) => {}
            Ok(Some(Task::Reconcile(plan))) => Box::pin(self.carry_out(plan)).await?,
            Ok(Some(Task::ReturnToSpot(numbers))) => Box::pin(self.return_to_spot(numbers)).await?,
            Ok(Some(Task::MeetDeadline(job, unhealthy))) => {
                Box::pin(self.meet_deadline(*job, unhealthy)).await?
            }
        }
        Ok(None)
    }

    async fn open_session(&self) -> Result<WatchSession> {
        if self.has_begun && !self.access.login.is_inside {
            self.access.allow_ssh(None).await;
        }
        let view = self.access.view().await?;
        let policy = self.settings.policy(&view.record.template, self.is_the_healer)?;
        let name = &self.access.cluster.name;
        let has_queue = view.record.plugins.iter().any(|plugin| plugin.tasks.contains_key(&Phase::Demand));
        if policy.is_some() && (!has_queue || view.record.is_bare) && !self.is_the_healer {
            return Err(Error::usage(format!("{name} has no queue to grow and shrink with")).hint(format!(
                "`gcluster runplugin slurm {name}` adds one; plain `gcluster watch` only heals"
            )));
        }
        let lease = view.master.ssh.session.join_watchers(policy.is_some()).await?;
        if !self.has_begun && !self.settings.is_quiet {
            let range = |it: ScaleLimits| {
                format!(", and it grows and shrinks from {} to {} nodes", it.least, it.most)
            };
            let limits = policy.map(range).unwrap_or_default();
            self.say(format!("{READY_WORD} {name}: lost and unhealthy workers are replaced{limits}."));
        }
        Ok(WatchSession { view, stamp: String::new(), _lease: lease })
    }

    /// An inner error is the end of the watch.
    async fn look(&mut self) -> Result<Result<Option<Task>, &'static str>> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => self.open_session().await?,
        };
        self.has_begun = true;
        let scales = self.settings.policy(&session.view.record.template, self.is_the_healer)?.is_some();
        let has_stand_ins = !stand_ins(&session.view.record, &self.access.cluster).is_empty();
        let status =
            session.view.master.status(scales || has_stand_ins || self.healer.needs_demand()).await?;
        if status.is_paused {
            return Ok(Err("is stopping"));
        }
        if status.stamp != session.stamp {
            session.view.record = session.view.master.read_record().await?.unwrap_or(session.view.record);
            session.stamp = status.stamp;
            self.deadline.has_checked_limits = false;
        }
        let ClusterView { master, record, .. } = &mut session.view;
        let (workers, policy) =
            (record.template.worker_numbers(), self.settings.policy(&record.template, self.is_the_healer)?);
        let overpriced =
            self.prices.round(&*self.access.provider, &self.access.cluster, &record.template).await?;
        let mut unhealthy = self.health.round(&self.access.cluster, record.template.boot_timeout.0).await;
        unhealthy.retain(|(number, _)| !overpriced.iter().any(|it| it.0 == *number));
        unhealthy.extend(overpriced);
        if let Some(job) =
            OptionFuture::from(record.template.heal.then(|| master.due_job())).await.transpose()?.flatten()
        {
            self.session = Some(session);
            return Ok(Ok(Some(Task::MeetDeadline(job.into(), unhealthy))));
        }

        let is_short = workers.iter().any(|number| self.access.cluster.numbered(*number).is_none());
        let mut step = match policy.zip(status.demand.as_ref()) {
            Some((policy, demand)) => self.scale(&policy, &workers, demand, is_short)?,
            None => ScaleDecision::Stay,
        };
        if let ScaleDecision::Shrink(numbers) = &mut step {
            let used = master.find_in_use(numbers).await?;
            self.scaler.note_use(&used);
            numbers.retain(|number| !used.contains(number));
        }
        if step == ScaleDecision::Shrink(Vec::new()) {
            step = ScaleDecision::Stay;
        }
        let ceiling = policy.map_or(record.ceiling, |policy| policy.most);
        let (demand, now) = (status.demand.as_ref(), self.access.provider.now());
        let is_due = self.healer.is_due(demand.is_some_and(|it| it.more.is_some()), now);
        let is_owed = is_short
            || self.healer.short_tries > 0
            || ceiling != record.ceiling
            || self.needs_set_up(&workers);
        let is_needed = match step {
            ScaleDecision::Shrink(_) => true,
            ScaleDecision::Grow(_) => is_due,
            ScaleDecision::Stay => is_owed && is_due,
        };
        let is_calm =
            !is_owed && !self.health.has_suspects() && self.access.cluster.state() == ClusterState::Ready;
        let returning = demand.filter(|_| has_stand_ins && is_calm);
        let returning = returning.map(|it| self.returner.due(record, &self.access.cluster, it, now));
        self.session = Some(session);
        // Every change needs its help, and it joins again by itself.
        if self.access.cluster.alive().any(|node| node.state == NodeState::Unreachable) {
            return Ok(Ok(None));
        }
        Ok(Ok(match !unhealthy.is_empty() || (is_needed && !self.health.has_suspects()) {
            true => Some(Task::Reconcile(RoundPlan { unhealthy, step, ceiling })),
            false => returning.filter(|numbers| !numbers.is_empty()).map(Task::ReturnToSpot),
        }))
    }

    /// A `start` that failed is not among the reasons: its fault is for its user to mend.
    pub(super) fn needs_set_up(&self, workers: &BTreeSet<u32>) -> bool {
        let is_odd = |node: &Node| {
            !node.was_ready()
                || node.state != NodeState::Running
                || !(node.is_master() || workers.contains(&node.number()))
        };
        let ready = self.access.cluster.label(labels::READY);
        self.access.cluster.alive().any(is_odd)
            || (ready != labels::UNCHECKED && ready != members_hash(self.access.cluster.alive()))
    }

    fn scale(
        &mut self,
        policy: &ScaleLimits,
        workers: &BTreeSet<u32>,
        demand: &Demand,
        is_short: bool,
    ) -> Result<ScaleDecision> {
        let now = self.access.provider.now();
        if let Some(path) = &self.settings.stats {
            let what = format!("cannot write {}", path.display());
            let mut file = std::fs::File::options().create(true).append(true).open(path).context(&what)?;
            let is_new = file.metadata().context(&what)?.len() == 0;
            let heading = if is_new { "time,nodes,busy_nodes,nodes_wanted\n" } else { "" };
            let (nodes, busy) = (self.access.cluster.alive().count(), demand.busy.len());
            writeln!(file, "{heading}{now},{nodes},{busy},{}", demand.more.unwrap_or_default())
                .context(&what)?;
        }
        let is_late_in_its_hour = |number: &u32| {
            let launched = self.access.cluster.numbered(*number).and_then(|node| node.launched);
            launched.is_none_or(|then| (now - then).max(0) / 60 % 60 >= self.settings.kill_after.into())
        };
        Ok(match self.scaler.next(policy, workers, demand, now) {
            // The nodes that are already wanted come first.
            ScaleDecision::Grow(_) if is_short => ScaleDecision::Stay,
            ScaleDecision::Shrink(numbers) => {
                ScaleDecision::Shrink(numbers.into_iter().filter(is_late_in_its_hour).collect())
            }
            step => step,
        })
    }

    async fn carry_out(&mut self, mut plan: RoundPlan) -> Result<()> {
        self.health.disconnect();
        let txn = match ClusterTxn::begin(&self.access).await {
            Err(error) if error.kind == Kind::Locked => return Ok(()),
            txn => txn?,
        };
        let (before, now) = (txn.access.cluster.clone(), self.access.provider.now());
        // Another watcher may have been quicker.
        let id_of = |cluster: &Cluster, number| cluster.numbered(number).map(|node| node.id.clone());
        plan.unhealthy.retain(|(number, _)| id_of(&self.access.cluster, *number) == id_of(&before, *number));
        let unhealthy = Vec::from_iter(plan.unhealthy.iter().map(|(number, _)| *number));
        self.healer.note_faults(&before, &txn.record.template.worker_numbers(), &unhealthy, now);
        if plan.step != ScaleDecision::Stay {
            self.scaler.note_change(now);
        }

        let mut outcome = Box::pin(self.change(txn, plan, &unhealthy)).await;
        let has_all = |it: &Outcome| it.cluster.nodes.len() as u32 >= it.record.template.wanted_size();
        if outcome.as_ref().is_ok_and(|it| !has_all(it) && it.failures == 0 && it.cluster.nodes.len() > 1)
            && !self.healer.has_given_up()
        {
            outcome = Box::pin(self.leave_full_zone()).await.transpose().unwrap_or(outcome);
        }
        let is_whole = outcome.as_ref().is_ok_and(has_all);
        let mut gained =
            Vec::from_iter(outcome.iter().flat_map(|it| it.cluster.alive()).map(|node| node.id.clone()));
        gained.retain(|id| !before.alive().any(|node| node.id == *id));
        // No capacity costs nothing, and may pass.
        let failures =
            outcome.as_ref().map_or_else(|error| u32::from(!error.kind.is_shortage()), |it| it.failures);
        let interval = self.settings.interval.as_secs().cast_signed();
        self.healer.note_try(is_whole, gained, failures, interval, self.access.provider.now());

        let Outcome { cluster: Cluster { name, nodes, .. }, record, .. } = outcome?;
        let (has, wants) = (nodes.len(), record.template.wanted_size());
        self.say(match is_whole {
            true => format!("{name} is ready, with {}.", text::count(has, "node")),
            false => format!("{name} has {has} of its {wants} nodes; the rest cannot be had now."),
        });
        Ok(())
    }

    async fn change(&self, mut txn: ClusterTxn, plan: RoundPlan, unhealthy: &[u32]) -> Result<Outcome> {
        txn.record.ceiling = plan.ceiling;
        if let missing @ [_, ..] = &txn.missing()[..]
            && !self.healer.has_given_up()
        {
            self.say(format!("Replacing the lost {}.", names::list(missing)));
        }
        if !unhealthy.is_empty() {
            for (number, fault) in &plan.unhealthy {
                self.say(format!("Replacing {}: {fault}.", names::node(*number)));
            }
            txn.evict(unhealthy).await;
            txn.remove(unhealthy, true).await?;
        }
        // A job that has just begun there keeps its node, which the change opens again.
        if let ScaleDecision::Shrink(numbers) = &plan.step
            && !txn.drain(DrainReason::Removal, numbers).await?
        {
            self.say(format!("Removing the idle {}.", names::list(numbers)));
            txn.remove(numbers, false).await?;
        }
        let mut wanted = txn.record.template.clone();
        if let ScaleDecision::Grow(count) = plan.step {
            let count = count.min(plan.ceiling.saturating_sub(wanted.wanted_size()));
            let added = Vec::from_iter(wanted.free_numbers().take(count as usize));
            self.say(format!("Adding {} for the queue.", names::list(&added)));
            wanted = wanted.with_nodes(&added, None);
        }
        let shortfall = if self.healer.has_given_up() { Shortfall::All } else { Shortfall::Any };
        let proposal = txn.propose(Goal::Resize(wanted.into(), shortfall), None).await?;
        if !proposal.preview.launches.is_empty() {
            self.access.cx.events.emit(Event::Plan { preview: &proposal.preview, is_question: false });
        }
        txn.apply(proposal, Stopwatch::start()).await
    }
}
