//! Round after round: look, and if the workers are not as they should be, reconcile.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::triage::Triage;
use super::{READY_WORD, Settings};
use crate::cli::access::{self, Books};
use crate::cli::change::{Change, Shortfall};
use crate::cluster::{Cluster, roll_call};
use crate::config::Config;
use crate::engine::{Interrupts, Presence};
use crate::error::{Context, Error, Kind, Result};
use crate::find::Found;
use crate::node::Leaving;
use crate::plan::scale::{Demand, Move, Policy, Scaler};
use crate::plugin::Phase;
use crate::provider::{Node, NodeState, Provider, labels};
use crate::ssh::Login;
use crate::{names, ui};

const MOST_FAILURES: u32 = 3;
/// A replacement that falls sick sooner than this has failed too.
const PROBATION: i64 = 30 * 60;
const LONGEST_PAUSE: Duration = Duration::from_secs(10 * 60);

/// The master, over a connection that is kept, and that takes no lock: a lock would count as work.
struct Lookout {
    books: Books,
    stamp: String,
    _presence: Presence,
}

/// What one round sets out to do.
struct Errand {
    sick: Vec<(u32, String)>,
    step: Move,
    ceiling: u32,
}

pub struct Watcher<'a> {
    provider: &'a dyn Provider,
    cluster: Cluster,
    config: &'a Config,
    login: Login,
    settings: &'a Settings,
    is_the_healer: bool,
    lookout: Option<Lookout>,
    triage: Triage,
    scaler: Scaler,
    has_begun: bool,
    /// The ids of the nodes that this watch has launched.
    launched: BTreeSet<String>,
    failures: u32,
    /// How many tries in a row have left the cluster short, and when the next is due.
    setbacks: u32,
    next_try: Instant,
    last_trouble: String,
}

fn say(text: impl AsRef<str>) {
    ui::notice(format!("{} {}", ui::limits::clock(jiff::Timestamp::now().as_second()), text.as_ref()));
}

impl<'a> Watcher<'a> {
    pub fn new(
        found: &'a Found,
        config: &'a Config,
        login: Login,
        settings: &'a Settings,
        is_the_healer: bool,
    ) -> Self {
        Self {
            provider: &*found.provider,
            cluster: found.cluster.clone(),
            config,
            triage: Triage::new(login.clone()),
            login,
            settings,
            is_the_healer,
            lookout: None,
            scaler: Scaler::default(),
            has_begun: false,
            launched: BTreeSet::new(),
            failures: 0,
            setbacks: 0,
            next_try: Instant::now(),
            last_trouble: String::new(),
        }
    }

    pub async fn run(mut self, interrupts: &Interrupts) -> Result<()> {
        let name = self.cluster.name.clone();
        loop {
            match self.round(interrupts).await {
                Ok(Some(end)) => return ui::result(format!("{name} {end}, so the watch ends.")),
                Ok(None) => self.last_trouble.clear(),
                Err(error)
                    if error.kind == Kind::Interrupted || (!self.has_begun && !self.settings.on_master) =>
                {
                    return Err(error);
                }
                Err(error) => {
                    if error.message != self.last_trouble {
                        say("Trouble, which the next round tries again:");
                        ui::report(&error);
                    }
                    self.last_trouble = error.message;
                }
            }
            if self.failures >= MOST_FAILURES {
                return Err(Error::failed(format!(
                    "gave up on {name}: {} replacements in a row have failed",
                    self.failures
                ))
                .hint(format!("mend the cause, which is above, and run `gcluster start {name}`")));
            }
            tokio::select! { () = sleep(self.settings.interval) => {}, () = interrupts.reach(1) => return Err(Error::interrupted()) }
        }
    }

    /// Returns why there is nothing left to watch.
    async fn round(&mut self, interrupts: &Interrupts) -> Result<Option<&'static str>> {
        let (name, place) = (&self.cluster.name, &self.cluster.place);
        self.cluster =
            Cluster::new(name, place, interrupts.until(1, self.provider.observe(Some(name))).await?);
        match self.cluster.master() {
            None => return Ok(Some("has been terminated")),
            Some(master) if matches!(master.state, NodeState::Stopping | NodeState::Stopped) => {
                return Ok(Some("is stopped"));
            }
            // The `start` that began this service has yet to finish.
            Some(master) if !master.was_checked() => return Ok(None),
            Some(_) => {}
        }
        match interrupts.until(1, self.look()).await? {
            Err(end) => return Ok(Some(end)),
            Ok(None) => {}
            Ok(Some(errand)) => self.carry_out(errand).await?,
        }
        Ok(None)
    }

    async fn open_lookout(&self) -> Result<Lookout> {
        if self.has_begun && !self.login.is_inside {
            access::admit(self.provider, &self.cluster, None).await;
        }
        let books =
            Books::enter(self.provider, &self.cluster, self.config, self.login.clone(), false).await?;
        let policy = self.settings.policy(&books.record.template, self.is_the_healer)?;
        let name = &self.cluster.name;
        let has_queue = books.record.plugins.iter().any(|plugin| plugin.tasks.contains_key(&Phase::Demand));
        if policy.is_some() && (!has_queue || books.record.is_bare) && !self.is_the_healer {
            return Err(Error::usage(format!("{name} has no queue to grow and shrink with")).hint(format!(
                "`gcluster runplugin slurm {name}` adds one; plain `gcluster watch` only heals"
            )));
        }
        let presence = books.helm.stand_watch(policy.is_some()).await?;
        if !self.has_begun {
            let limits =
                policy.map(|it| format!(", and it grows and shrinks from {} to {} nodes", it.least, it.most));
            say(format!(
                "{READY_WORD} {name}: lost and unhealthy workers are replaced{}.",
                limits.unwrap_or_default()
            ));
        }
        Ok(Lookout { books, stamp: String::new(), _presence: presence })
    }

    /// An inner error is the end of the watch.
    async fn look(&mut self) -> Result<Result<Option<Errand>, &'static str>> {
        let mut lookout = match self.lookout.take() {
            Some(lookout) => lookout,
            None => self.open_lookout().await?,
        };
        self.has_begun = true;
        let scales = self.settings.policy(&lookout.books.record.template, self.is_the_healer)?.is_some();
        let sight = lookout.books.helm.look_out(scales || self.setbacks >= MOST_FAILURES).await?;
        if sight.is_paused {
            return Ok(Err("is stopping"));
        }
        if sight.stamp != lookout.stamp {
            lookout.books.record = lookout.books.helm.read_record().await?.unwrap_or(lookout.books.record);
            lookout.stamp = sight.stamp;
        }
        let Books { helm, record, .. } = &mut lookout.books;
        let (roster, policy) =
            (record.template.roster(), self.settings.policy(&record.template, self.is_the_healer)?);
        let sick = self.triage.round(&self.cluster, record.template.boot_timeout.0).await;

        let is_short = roster.iter().any(|number| !self.cluster.alive().any(|node| node.number() == *number));
        let mut step = match policy.zip(sight.demand.as_ref()) {
            Some((policy, demand)) => self.scale(&policy, &roster, demand, is_short)?,
            None => Move::Stay,
        };
        if let Move::Shrink(numbers) = &mut step {
            let used = helm.find_in_use(numbers).await?;
            self.scaler.note_use(&used);
            numbers.retain(|number| !used.contains(number));
        }
        if step == Move::Shrink(Vec::new()) {
            step = Move::Stay;
        }
        let ceiling = policy.map_or(record.ceiling, |policy| policy.most);
        // Each try counts as work, so tries that no job waits for must not keep an idle cluster up for ever.
        let is_worth_trying =
            self.setbacks < MOST_FAILURES || sight.demand.is_some_and(|it| it.more.is_some());
        let is_due = Instant::now() >= self.next_try && is_worth_trying;
        let is_owed =
            is_short || self.setbacks > 0 || ceiling != record.ceiling || self.is_unsettled(&roster);
        let is_needed = match step {
            Move::Shrink(_) => true,
            Move::Grow(_) => is_due,
            Move::Stay => is_owed && is_due,
        };
        self.lookout = Some(lookout);
        let acts = !sick.is_empty() || (is_needed && !self.triage.is_in_doubt());
        Ok(Ok(acts.then_some(Errand { sick, step, ceiling })))
    }

    /// A `start` that failed is not among the reasons: its fault is for its user to mend.
    fn is_unsettled(&self, roster: &BTreeSet<u32>) -> bool {
        let is_odd = |node: &Node| {
            !node.was_checked()
                || node.state != NodeState::Running
                || !(node.is_master() || roster.contains(&node.number()))
        };
        let ready = self.cluster.label(labels::READY);
        self.cluster.alive().any(is_odd)
            || (ready != labels::UNCHECKED && ready != roll_call(self.cluster.alive()))
    }

    fn scale(
        &mut self,
        policy: &Policy,
        roster: &BTreeSet<u32>,
        demand: &Demand,
        is_short: bool,
    ) -> Result<Move> {
        let now = self.provider.now();
        if let Some(path) = &self.settings.stats {
            let what = format!("cannot write {}", path.display());
            let mut file = std::fs::File::options().create(true).append(true).open(path).context(&what)?;
            let heading = if file.metadata().context(&what)?.len() == 0 {
                "time,nodes,busy_nodes,nodes_wanted\n"
            } else {
                ""
            };
            let (nodes, busy) = (self.cluster.alive().count(), demand.busy.len());
            writeln!(file, "{heading}{now},{nodes},{busy},{}", demand.more.unwrap_or_default())
                .context(&what)?;
        }
        let is_late_in_its_hour = |number: &u32| {
            let launched =
                self.cluster.alive().find(|node| node.number() == *number).and_then(|node| node.launched);
            launched.is_none_or(|then| (now - then).max(0) / 60 % 60 >= self.settings.kill_after.into())
        };
        Ok(match self.scaler.next(policy, roster, demand, now) {
            // The nodes that are already wanted come first.
            Move::Grow(_) if is_short => Move::Stay,
            Move::Shrink(numbers) => Move::Shrink(numbers.into_iter().filter(is_late_in_its_hour).collect()),
            step => step,
        })
    }

    async fn carry_out(&mut self, errand: Errand) -> Result<()> {
        self.triage.hang_up();
        let change = match Change::begin(self.provider, &self.cluster, self.config, &self.login).await {
            Err(error) if error.kind == Kind::Locked => return Ok(()),
            change => change?,
        };
        let before: BTreeSet<String> = change.cluster.alive().map(|node| node.id.clone()).collect();
        let is_on_probation = |node: &&Node| {
            self.launched.contains(&node.id)
                && node.launched.is_some_and(|then| self.provider.now() - then < PROBATION)
        };
        let relapses = self
            .cluster
            .alive()
            .filter(is_on_probation)
            .filter(|node| errand.sick.iter().any(|it| it.0 == node.number()));
        let relapses = relapses.count() as u32;
        if errand.step != Move::Stay {
            self.scaler.note_change(self.provider.now());
        }

        let outcome = self.reconcile(change, errand, self.failures + relapses < MOST_FAILURES).await;
        let is_whole = outcome
            .as_ref()
            .is_ok_and(|it| it.cluster.nodes.len() as u32 >= it.record.template.wanted_size());
        self.setbacks = if is_whole { 0 } else { self.setbacks + 1 };
        let pause =
            self.settings.interval.saturating_mul((1 << self.setbacks.min(10)) - 1).min(LONGEST_PAUSE);
        self.next_try = Instant::now() + pause;
        let ids = outcome.iter().flat_map(|it| it.cluster.alive()).map(|node| node.id.clone());
        let gained: Vec<String> = ids.filter(|id| !before.contains(id)).collect();
        self.failures = match &outcome {
            // Tidying up after a failure is no success.
            _ if is_whole && relapses == 0 && !gained.is_empty() => 0,
            Ok(outcome) => self.failures + relapses + if is_whole { 0 } else { outcome.failures },
            // No capacity costs nothing, and may pass.
            Err(error) => self.failures + relapses + u32::from(error.kind != Kind::NoRoom),
        };

        let (outcome, name) = (outcome?, &self.cluster.name);
        self.launched.extend(gained);
        let (has, wanted) = (outcome.cluster.nodes.len(), outcome.record.template.wanted_size());
        say(match is_whole {
            true => format!("{name} is ready, with {}.", ui::count(has, "node")),
            false => format!("{name} has {has} of its {wanted} nodes; the rest cannot be had now."),
        });
        Ok(())
    }

    async fn reconcile(
        &self,
        mut change: Change<'_>,
        errand: Errand,
        may_launch: bool,
    ) -> Result<crate::cli::change::Outcome> {
        change.books.record.ceiling = errand.ceiling;
        let missing = change.missing();
        if !missing.is_empty() {
            say(format!("Replacing the lost {}.", names::list(&missing)));
        }
        // Another watcher may have been quicker.
        let id_of = |cluster: &Cluster, number| {
            cluster.alive().find(|node| node.number() == number).map(|node| node.id.clone())
        };
        let mut sick = errand.sick;
        sick.retain(|(number, _)| id_of(&self.cluster, *number) == id_of(&change.cluster, *number));
        if !sick.is_empty() {
            sick.iter()
                .for_each(|(number, fault)| say(format!("Replacing {}: {fault}.", names::node(*number))));
            let numbers: Vec<u32> = sick.iter().map(|(number, _)| *number).collect();
            change.evict(&numbers).await;
            change.end(&numbers, true).await?;
        }

        let mut added = Vec::new();
        match errand.step {
            Move::Stay => {}
            Move::Grow(count) => {
                let template = &change.books.record.template;
                added.extend(
                    template
                        .free_numbers()
                        .take(count.min(errand.ceiling.saturating_sub(template.wanted_size())) as usize),
                );
                say(format!("Adding {} for the queue.", names::list(&added)));
            }
            // A job that has just begun there keeps its node, which the reconciling opens again.
            Move::Shrink(numbers) => {
                if !change.books.helm.drain(&change.books.record, Leaving::Removal, &numbers).await? {
                    say(format!("Removing the idle {}.", names::list(&numbers)));
                    change.end(&numbers, false).await?;
                }
            }
        }
        let template = &change.books.record.template;
        let wanted = if added.is_empty() { template.clone() } else { template.with_nodes(&added, None) };
        change.apply(wanted, if may_launch { Shortfall::Any } else { Shortfall::All }, false).await
    }
}
