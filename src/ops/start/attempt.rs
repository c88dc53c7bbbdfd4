//! A `start` in one location.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::engine::{ClusterAccess, ClusterTxn, Goal, Outcome, Proposal, StartOptions, Stopwatch, Teardown};
use crate::model::{Cluster, Error, Location, Node, NodeState, Record, Result, text};
use crate::ops::limits::LimitChanges;
use crate::ops::{Env, Found, Lookup, Query, Search, ssh_config, watch};
use crate::ports::{Event, Preview, Provider, prefetch};

const NO_CONFIG: &str =
    "You have no config, so this is the built-in example; `gcluster init` writes it out to edit.";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Caller {
    #[default]
    User,
    /// The cluster is only a step of another command, which prints the result.
    Command,
    /// That command has also shown the plan, and asked.
    ApprovedCommand,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub caller: Caller,
    pub dry_run: bool,
    pub keep_on_failure: bool,
    pub without_plugins: bool,
    pub without_launches: bool,
    pub poll_interval: Option<Duration>,
    pub limits: LimitChanges,
    /// When the nodes were told to reboot.
    pub rebooted: Option<Instant>,
    /// Another region is listed after this one.
    pub may_move_on: bool,
    /// For how long to keep trying while there is no capacity.
    pub wait: Option<Duration>,
}

/// What one try in a location leaves for the next.
#[derive(Default)]
pub(super) struct Tried {
    /// The price an hour that has been shown, and if need be agreed to.
    approved: Option<f64>,
    pub woke_master: bool,
}

pub enum Started {
    /// With what each launch would ask of the provider, and the name under which that is shown.
    DryRun(Box<Preview>, Vec<Option<(&'static str, Value)>>),
    Ready(Box<Outcome>, Box<ClusterAccess>),
}

pub struct Attempt<'a> {
    pub env: &'a Env,
    pub name: &'a str,
    /// What the config and the flags describe; None to go only by the cluster's own record.
    pub wanted: Option<&'a Record>,
    pub options: Options,
}

impl Attempt<'_> {
    pub async fn run(&self, location: &Location) -> Result<Started> {
        self.run_again(location, &mut Tried::default()).await
    }

    pub(super) async fn run_again(&self, location: &Location, tried: &mut Tried) -> Result<Started> {
        let outcome = Box::pin(self.run_in(location, tried)).await;
        let verb = if location.provider.has_existing_hosts { "started" } else { "booted" };
        let hint = format!("the master was {verb} for this; `gcluster stop {}` stops it again", self.name);
        outcome.map_err(|error| if tried.woke_master { error.hint(hint) } else { error })
    }

    async fn run_in(&self, location: &Location, tried: &mut Tried) -> Result<Started> {
        let &Self { env, name, options, .. } = self;
        let (mut stopwatch, Tried { approved, woke_master }) = (Stopwatch::start(), tried);
        let provider = &env.open(location).await?;
        let (txn, proposal) = loop {
            let (txn, proposal, others) = self.propose(provider, woke_master).await?;
            let (preview, launcher) = (&proposal.preview, proposal.launcher.as_deref());
            if let Some((range, _)) = preview.launches.first().filter(|_| options.without_launches) {
                return Err(Error::failed(format!("{name} lacks {range}"))
                    .hint("remove -x to launch what is missing"));
            }
            let warnings =
                launcher.iter().flat_map(|it| it.preflight().warnings(preview.record.active_plugins()));
            warnings.filter(|_| options.caller == Caller::User).for_each(|text| env.events.warn_once(text));
            if options.dry_run {
                let requests =
                    preview.launches.iter().map(|(_, offer)| launcher?.preview(name, offer)).collect();
                return Ok(Started::DryRun(proposal.preview.into(), requests));
            }
            stopwatch.lap("prepare");
            if options.caller == Caller::ApprovedCommand || approved.is_some_and(|it| preview.is_within(it)) {
                break (txn, proposal);
            }
            let questions = self.questions(preview, txn.is_new(), &others);
            let is_question = !questions.is_empty() && env.prompt.is_some();
            env.events.emit(Event::Plan { preview, is_question });
            if !is_question {
                break (txn, proposal);
            }
            // Without its lock the cluster may change, so it is planned again after the answer.
            let kept = txn.master.is_none().then_some(txn);
            env.confirm(&questions, "Launch?").await?;
            stopwatch.skip();
            match kept {
                Some(txn) => break (txn, proposal),
                None => *approved = Some(preview.max_hourly),
            }
        };
        *approved = Some(proposal.preview.max_hourly.max(approved.unwrap_or_default()));
        let access = txn.access.clone();
        let outcome = txn.apply(proposal, stopwatch).await?;
        let access = ClusterAccess { cluster: outcome.cluster.clone(), ..access };
        if options.caller == Caller::User {
            ssh_config::refresh(&access);
            if outcome.needs_healer {
                watch::heal_from_here(env, &outcome.cluster).await?;
            }
        }
        Ok(Started::Ready(outcome.into(), access.into()))
    }

    /// Also returns the other clusters that are there.
    async fn propose(
        &self,
        provider: &Arc<dyn Provider>,
        woke_master: &mut bool,
    ) -> Result<(ClusterTxn, Proposal, Vec<Cluster>)> {
        let (&Self { env, name, options, .. }, location) = (self, provider.location());
        let state = env.state(&location.region, name)?;
        let recorded = state.record();
        if recorded.is_none() {
            env.config.providers.check_region(location)?;
        }
        let lock = (!options.dry_run).then(|| state.lock()).transpose()?;

        let look = async { tokio::try_join!(list_once_stopped(env, &**provider, name), provider.owner()) };
        // A cluster that this machine has no record of is most likely new.
        let new = self.wanted.filter(|_| location.provider.is_remote && recorded.is_none());
        let (seen, prefetched) = match new {
            Some(wanted) => {
                let (seen, resolving) = prefetch(look, provider.resolve_for(name, &wanted.template)).await;
                (seen, Some(resolving))
            }
            None => (look.await, None),
        };
        let (all, owner) = seen?;
        let (listed, others): (Vec<Node>, Vec<Node>) =
            all.into_iter().partition(|node| node.cluster() == name);
        let cluster = Cluster::new(name, location, listed.clone());
        let found = Found { cluster, provider: provider.clone(), mine: true };
        let begun = state.record().filter(|_| !state.journal().unseen(&listed).is_empty());
        let prefetched = prefetched.filter(|_| !found.cluster.is_alive() && begun.is_none());
        let mut txn = match found.cluster.is_alive() {
            true => self.resume(&found, lock, listed, woke_master).await?,
            false if options.without_launches => {
                return Err(Error::failed(format!("there is no cluster {name} in {location}"))
                    .hint("remove -x to launch it"));
            }
            false => {
                self.refuse_namesake(location).await?;
                let mut txn = self.afresh(found, lock, begun, listed).await?;
                txn.owner = owner;
                txn
            }
        };
        let (record, key) = (&mut txn.record, &txn.access.login.key);
        record.make_secrets(|| env.random.id());
        (record.location, record.login_key, record.login_key_label) =
            (location.saved(), key.to_openssh()?, key.fingerprint());
        (record.is_bare, record.ceiling) =
            (options.without_plugins, record.template.max_nodes.unwrap_or_default());
        txn.dialer = self.dialer(&txn.access, Some(&txn.record));

        let Options { keep_on_failure, may_move_on, poll_interval, limits, .. } = options;
        let (sends_healer, has_new_limits) =
            (self.wanted.is_some() || txn.master.is_none(), !limits.is_empty());
        let start = StartOptions {
            keep_on_failure,
            sends_healer,
            has_new_limits,
            may_move_on,
            poll_interval,
            waits: options.wait.is_some(),
        };
        let proposal = txn.propose(Goal::Start(start), prefetched).await?;
        Ok((txn, proposal, Cluster::group(location, others.into_iter().filter(Node::is_alive).collect())))
    }

    /// Someone who forgets `--local` or `--region` while repairing a cluster must not get a second one.
    async fn refuse_namesake(&self, location: &Location) -> Result<()> {
        let (env, name) = (self.env, self.name);
        // Under the profile or project that it was started with, too: this machine keeps one record for both.
        let records = env.records().into_iter().filter(|it| it.name == name);
        let restore =
            |it: Record| [true, false].map(|flagged| env.config.providers.restore(&it.location, flagged));
        let mut elsewhere = Vec::from_iter(records.flat_map(restore).flatten());
        elsewhere.dedup();
        elsewhere.retain(|other| other != location);
        let search = Search::run(env, &elsewhere, Query { name: Some(name), ..Query::default() }).await;
        match search.live_cluster() {
            Lookup::Absent => Ok(()),
            Lookup::Unknown(error) => Err(super::may_exist(env, name, error)),
            Lookup::Found(there) => {
                let hint = match there.location.flags().as_str() {
                    "" => {
                        format!("`{}` alone repairs that one; or choose another name", there.start_command())
                    }
                    flags => format!("add `{flags}` to repair that one, or choose another name"),
                };
                Err(Error::usage(format!("there is already a cluster {name}, in {}", there.location))
                    .hint(hint))
            }
        }
    }

    /// The reasons to ask before launching.
    fn questions(&self, plan: &Preview, is_new: bool, others: &[Cluster]) -> Vec<String> {
        let (name, templates, mut reasons) = (self.name, &self.env.config.file.cluster, Vec::new());
        let is_new = is_new && self.options.caller == Caller::User;
        if is_new && self.env.config.path.is_none() && plan.location.provider.is_billed {
            reasons.push(NO_CONFIG.to_owned());
        }
        if plan.is_expensive() {
            let price = text::dollars(plan.max_hourly);
            reasons
                .push(format!("This can cost {price} an hour, and has neither a budget nor a max_lifetime."));
        }
        if is_new && !templates.contains_key(name) {
            let running = others.iter().map(|cluster| ("running cluster", &cluster.name));
            let known = templates.keys().map(|template| ("template", template)).chain(running);
            let near = known.filter(|(_, other)| strsim::damerau_levenshtein(name, other) == 1);
            reasons.extend(near.map(|(kind, it)| format!("{name} is one typo away from the {kind} {it}.")));
        }
        reasons
    }
}

/// All clusters' nodes, once none of this one's is stopping: such a node cannot be started.
pub(super) async fn list_once_stopped(env: &Env, provider: &dyn Provider, name: &str) -> Result<Vec<Node>> {
    let (deadline, mut waiting) = (Instant::now() + Teardown::DEADLINE, None);
    loop {
        let nodes = provider.list(None).await?;
        let is_stopping = |node: &&Node| node.cluster() == name && node.state == NodeState::Stopping;
        let Some(node) = nodes.iter().find(is_stopping) else { return Ok(nodes) };
        if Instant::now() > deadline {
            return Err(Error::failed(format!("{} of {} is still stopping", node.name(), name))
                .hint("run this again later"));
        }
        let waiting = waiting.get_or_insert_with(|| env.events.waiting());
        waiting.set(&format!("Waiting for {} to finish stopping", node.name()));
        sleep(provider.capabilities().poll_interval).await;
    }
}
