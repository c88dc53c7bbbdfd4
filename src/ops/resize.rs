//! `addnode`, `removenode` and `resize`.

use std::time::Duration;

use tokio::time::sleep;

use super::{Env, NodeChoice, ssh_config};
use crate::engine::{ClusterAccess, ClusterTxn, ClusterView, Goal, Move, Outcome, Scope, Stopwatch};
use crate::model::{
    Cluster, ClusterState, Dollars, Error, Hosts, ImageName, InstanceType, Kind, Labels, MarketChoice, Node,
    NodeCount, NodeSpec, Result, Span, Template, Zone, labels, names, text,
};
use crate::plan::Shortfall;
use crate::ports::{DrainReason, Event};

#[derive(Default)]
pub struct NewNodes {
    pub count: Option<NodeCount>,
    pub names: Vec<String>,
    pub image: Option<ImageName>,
    pub types: Vec<InstanceType>,
    pub bid: Option<Dollars>,
    pub zone: Option<Zone>,
    pub hosts: Option<Hosts>,
}

pub async fn add(env: &Env, name: Option<&str>, new: &NewNodes) -> Result<Outcome> {
    grow(&connect(env, name).await?, |template, cluster| match &new.hosts {
        Some(hosts) if cluster.location.provider.has_existing_hosts => template.with_hosts(hosts),
        Some(_) => Err(Error::usage(format!(
            "{} is in {}, and so takes in no host of yours",
            cluster.name, cluster.location
        ))
        .hint("remove --host")),
        None => {
            Ok(template.with_nodes(&new.numbers(template, cluster)?, new.spec(&template.workers).as_ref()))
        }
    })
    .await
}

/// The named workers, or else `count` of them. With `force`, their jobs are requeued and not waited for.
pub async fn remove(
    env: &Env,
    name: Option<&str>,
    nodes: &[String],
    count: u32,
    force: bool,
) -> Result<Outcome> {
    let access = connect(env, name).await?;
    let mut view = access.view().await?;
    let numbers = match nodes {
        [] => pick(&access.cluster, &mut view, count).await?,
        _ => nodes.iter().map(|it| worker(&access.cluster, &view, it)).collect::<Result<_>>()?,
    };
    shrink(&access, view, &numbers, force).await
}

/// `size` counts the master. With `agreed`, a removal is not asked about.
pub async fn resize(env: &Env, name: Option<&str>, size: u32, force: bool, agreed: bool) -> Result<Outcome> {
    let mut access = connect(env, name).await?;
    let mut view = access.view().await?;
    if let Some(surplus @ 1..) = view.record.template.wanted_size().checked_sub(size) {
        let numbers = pick(&access.cluster, &mut view, surplus).await?;
        access.cx.prompt.take_if(|_| agreed);
        return shrink(&access, view, &numbers, force).await;
    }
    grow(&access, |template, _| {
        let numbers = template.free_numbers().take(size.saturating_sub(template.wanted_size()) as usize);
        Ok(template.with_nodes(&Vec::from_iter(numbers), None))
    })
    .await
}

/// Does to a worker what the cloud does to spot: a notice, and then the end.
pub async fn interrupt(
    env: &Env,
    name: Option<&str>,
    node: &str,
    notice: Option<Span>,
) -> Result<(Cluster, Node)> {
    const GIVE_NOTICE: &str = "systemctl is-active --quiet gcluster-rehearsal ||
        systemd-run --quiet --unit gcluster-rehearsal /usr/local/lib/gcluster/notice act";
    let found = env.find(name, false).await?;
    let target = found.cluster.node(node)?.clone();
    let (name, worker) = (target.cluster(), target.name());
    if target.is_master() {
        return Err(Error::usage("only a worker can be interrupted: the home folder is on the master"));
    }
    if found.provider.capabilities().is_billed {
        env.confirm(&[format!("{worker} of {name} will be terminated, with all files on it.")], "Interrupt?")
            .await?;
    }
    if let Some(notice) = notice {
        let session = env.log_in(&found, NodeChoice { node: &target.id, user: Some("root") }).await?;
        session.remote.ask(GIVE_NOTICE, &[""], b"").await?;
        env.events.status(format!(
            "{worker} has its notice: it takes no new job, and its jobs get SIGTERM. It ends in {notice}."
        ));
        // As with a real notice, nothing takes it back.
        tokio::select! { () = sleep(notice.0) => {}, _ = tokio::signal::ctrl_c() => {} }
    }
    found.provider.terminate(std::slice::from_ref(&target)).await?;
    Ok((found.cluster, target))
}

impl NewNodes {
    fn numbers(&self, template: &Template, cluster: &Cluster) -> Result<Vec<u32>> {
        let zone = &cluster.workers().next().unwrap_or(cluster.node("master")?).zone;
        if self.zone.as_ref().is_some_and(|wanted| wanted.0 != *zone) {
            let message = format!("the workers of {} are in {zone}", cluster.name);
            return Err(Error::usage(message).hint("remove -z"));
        }
        let count = self.count.map_or(self.names.len().max(1), |count| count.0 as usize);
        NodeCount::try_from(i64::from(template.wanted_size()) + count as i64).map_err(Error::usage)?;
        if self.names.is_empty() {
            return Ok(template.free_numbers().take(count).collect());
        }
        let (taken, mut numbers) = (template.worker_numbers(), Vec::new());
        for alias in &self.names {
            let is_free = |it: &u32| (1..1000).contains(it) && !taken.contains(it) && !numbers.contains(it);
            numbers.push(names::number(alias).filter(is_free).ok_or_else(|| {
                Error::usage(format!("{alias:?} is taken, or is not a name from node001 to node999"))
                    .hint("remove -a")
            })?);
        }
        match numbers.len() == count {
            true => Ok(numbers),
            false => Err(Error::usage(format!("-n asks for {count} nodes, and -a names {}", numbers.len()))
                .hint("remove -n")),
        }
    }

    /// None if no flag changes them.
    fn spec(&self, usual: &NodeSpec) -> Option<NodeSpec> {
        let mut spec = usual.clone();
        if !self.types.is_empty() {
            (spec.instance_type, spec.gpus, spec.reservation) = (self.types.clone(), None, None);
        }
        if self.bid.is_some() {
            (spec.market, spec.max_price, spec.reservation) = (MarketChoice::Spot, self.bid, None);
        }
        spec.image = self.image.clone().unwrap_or(spec.image);
        Some(spec).filter(|spec| spec != usual)
    }
}

async fn connect(env: &Env, name: Option<&str>) -> Result<ClusterAccess> {
    let found = env.find(name, false).await?;
    found.cluster.require_master()?;
    env.connect(&found).await
}

/// A lost worker counts too, since the cluster still wants it.
fn worker(cluster: &Cluster, view: &ClusterView, word: &str) -> Result<u32> {
    let name = &cluster.name;
    let lost = names::number(word).filter(|it| view.record.template.worker_numbers().contains(it));
    match lost.map_or_else(|| cluster.node(word).map(|node| node.number()), Ok) {
        Ok(names::MASTER) => Err(Error::usage("the master cannot be removed: the home folder is on it")
            .hint(format!(
                "`gcluster stop {name}` keeps it stopped, and `gcluster terminate {name}` ends it"
            ))),
        number => number.map_err(|error| error.with_kind(Kind::Usage)),
    }
}

/// Lost workers first, then those without a job, the highest first.
async fn pick(cluster: &Cluster, view: &mut ClusterView, count: u32) -> Result<Vec<u32>> {
    let mut numbers = Vec::from_iter(view.record.template.worker_numbers());
    if count as usize > numbers.len() {
        let has = text::count(numbers.len(), "worker");
        return Err(Error::usage(format!("{} has {has}, and its master cannot be removed", cluster.name)));
    }
    let busy = view.master.status(true).await?.demand.unwrap_or_default().busy;
    numbers.reverse();
    numbers.sort_by_key(|number| (cluster.numbered(*number).is_some(), busy.contains(number)));
    numbers.truncate(count as usize);
    numbers.sort_unstable();
    Ok(numbers)
}

async fn grow(
    access: &ClusterAccess,
    wanted: impl Fn(&Template, &Cluster) -> Result<Template>,
) -> Result<Outcome> {
    let (cx, mut approved, mut agreed_to_move) = (&access.cx, None, None);
    loop {
        let mut txn = ClusterTxn::begin(access).await?;
        let was_ready = txn.access.cluster.state() == ClusterState::Ready;
        let template = wanted(&txn.record.template, &txn.access.cluster)?;
        let attempt = async {
            let movable = if agreed_to_move.is_some() { txn.movable_workers().await? } else { None };
            let goal = match movable.filter(|(numbers, _)| Some(numbers) == agreed_to_move.as_ref()) {
                Some((numbers, _)) => Goal::Move(Move::of_idle(template, numbers).into()),
                None => Goal::Resize(template.into(), Shortfall::UpTo(txn.missing().len() as u32)),
            };
            let proposal = txn.propose(goal, None).await?;
            let preview = &proposal.preview;
            if !preview.launches.is_empty() && !approved.is_some_and(|it| preview.is_within(it)) {
                let is_question = cx.prompt.is_some() && preview.is_expensive();
                cx.events.emit(Event::Plan { preview, is_question });
                if is_question {
                    // Without its lock the cluster may change, so it is planned again after the answer.
                    drop(txn);
                    let price = text::dollars(*approved.insert(preview.max_hourly));
                    let reason =
                        format!("This can add {price} an hour, with neither a budget nor a max_lifetime.");
                    return cx.confirm(&[reason], "Launch?").await.map(|()| None);
                }
            }
            txn.apply(proposal, Stopwatch::start()).await.map(Some)
        };
        let outcome = match Box::pin(attempt).await {
            Err(error) if error.kind == Kind::NoCapacity && agreed_to_move.is_none() => {
                Box::pin(offer_move(access, error))
                    .await
                    .map(|numbers| agreed_to_move = Some(numbers))
                    .map(|()| None)
            }
            outcome => outcome,
        };
        match outcome {
            Ok(None) => {}
            Ok(Some(outcome)) => return Ok(refreshed(access, outcome)),
            Err(error) if was_ready && error.kind != Kind::Interrupted => {
                return Err(restore(access, error, false).await);
            }
            Err(error) => return Err(error),
        }
    }
}

/// Workers share one zone, so more can be had elsewhere only by exchanging those that exist. Returns their numbers.
async fn offer_move(access: &ClusterAccess, refusal: Error) -> Result<Vec<u32>> {
    let find = async { ClusterTxn::begin(access).await?.movable_workers().await };
    let Ok(Some((numbers, _))) = find.await else { return Err(refusal) };
    let nodes = names::list(&numbers);
    let loss = format!(
        "The workers' zone has no more. If another has room for all, the idle {nodes} will be terminated, with /scratch and all else that is not shared, and launched again there."
    );
    match access.cx.confirm(&[loss], "Move?").await {
        Ok(()) => access.cx.events.status("Trying all of the workers in another zone"),
        Err(error) if error.kind == Kind::Usage => {
            return Err(refusal.hint(format!(
                "with --yes, other zones are tried too, in which case {nodes} is exchanged as well"
            )));
        }
        Err(_) => return Err(refusal),
    }
    Ok(numbers)
}

async fn shrink(
    access: &ClusterAccess,
    mut view: ClusterView,
    numbers: &[u32],
    force: bool,
) -> Result<Outcome> {
    let ClusterAccess { cx, cluster: Cluster { name, .. }, .. } = access;
    let nodes = names::list(numbers);
    let loss = match access.provider.capabilities().has_existing_hosts {
        true => format!("{nodes} will leave {name}. Each host stays up, with its files."),
        false => {
            format!("{nodes} of {name} will be terminated, with /scratch and all else that is not shared.")
        }
    };
    cx.confirm(&[loss], "Remove?").await?;
    let drained = async {
        loop {
            await_jobs(access, &mut view, numbers, force).await?;
            let mut txn = ClusterTxn::begin(access).await?;
            if force {
                txn.evict(numbers).await;
            }
            // Another change may have opened the nodes again meanwhile.
            if force || !txn.drain(DrainReason::Removal, numbers).await? {
                return Ok(txn);
            }
        }
    };
    let mut txn = match cx.system.interrupts()?.until(1, Box::pin(drained)).await {
        Ok(txn) => txn,
        Err(error) => return Err(restore(access, error, true).await),
    };
    txn.remove(numbers, false).await?;
    let outcome = txn.commit().await?;
    let ids = Vec::from_iter(outcome.retired.iter().map(|node| node.id.clone()));
    access.teardown(Scope::Nodes(&ids, false)).finish(&cx.system.interrupts()?).await?;
    Ok(refreshed(access, outcome))
}

/// Closes these nodes to new jobs, and waits for those that they have. It holds no lock, so healing goes on.
async fn await_jobs(
    access: &ClusterAccess,
    view: &mut ClusterView,
    numbers: &[u32],
    force: bool,
) -> Result<()> {
    let (names, events, waiting) = (names::list(numbers), &access.cx.events, access.cx.events.waiting());
    for round in 0.. {
        // First, so that listings tell of the drain even after a kill; and again, since any change clears it.
        if round % 30 == 0 {
            let mut nodes = access.provider.cluster(&access.cluster.name).await?.nodes;
            nodes.retain(|it| numbers.contains(&it.number()) && it.is_on() && it.was_ready());
            nodes.retain(|it| !it.is_draining());
            if !nodes.is_empty() {
                access.provider.tag(&nodes, &Labels::default().with(labels::READY, labels::DRAINING)).await?;
            }
        }
        let drain = view.master.drain(&view.record, DrainReason::Removal, numbers);
        if force || !drain.await.map_err(|error| error.hint("--force removes the nodes regardless"))? {
            break;
        }
        if round == 0 {
            events.status(format!(
                "Waiting for the jobs on {names} to end. Ctrl-C keeps the nodes; --force requeues the jobs."
            ));
            waiting.set(&format!("Draining {names}"));
        }
        sleep(Duration::from_secs(2)).await;
    }
    Ok(())
}

/// After a failure, tells the nodes again who the members are, which also opens any that were drained.
async fn restore(access: &ClusterAccess, error: Error, were_drained: bool) -> Error {
    let name = &access.cluster.name;
    let restored = async {
        access.cx.system.interrupts()?.reset();
        if were_drained || access.provider.cluster(name).await?.state() != ClusterState::Ready {
            access.cx.events.status(format!("Putting {name} back as it was"));
            ClusterTxn::begin(access).await?.commit().await?;
        }
        Ok::<(), Error>(())
    };
    match Box::pin(restored).await {
        Ok(()) => error.detail(format!("{name} is ready, with the nodes that it had")),
        Err(also) => error.and(also).hint(format!("`gcluster start {name}` makes it ready again")),
    }
}

fn refreshed(access: &ClusterAccess, outcome: Outcome) -> Outcome {
    ssh_config::refresh(&ClusterAccess { cluster: outcome.cluster.clone(), ..access.clone() });
    outcome
}
