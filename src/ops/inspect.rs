//! `listclusters` and `health`.

use futures::future::join_all;
use tokio::time::sleep;

use super::{Env, Found, activity};
use crate::engine::HealthProbe;
use crate::model::{
    Cluster, ClusterState, Error, FailingProbes, Health, Node, NodeState, RESTARTS_ITSELF, Recovery, Result,
    Span, SshStatus, labels, names, read_failing_probes, text,
};

pub struct Listed {
    pub cluster: Cluster,
    pub ssh: Option<SshStatus>,
    pub failing_probes: Option<FailingProbes>,
    pub recovery: Option<Recovery>,
}

/// The named clusters or all; where it looked; and why some may be missing.
pub async fn list(env: &Env, names: &[String], with_ssh: bool) -> Result<(Vec<Listed>, String, Result<()>)> {
    names.iter().try_for_each(|name| names::check_cluster(name))?;
    let mut search = env.search_all().await;
    search.found.retain(|found| names.is_empty() || names.contains(&found.cluster.name));
    let missing = names.iter().find(|name| !search.found.iter().any(|found| found.cluster.name == **name));
    let absence =
        missing.map(|name| Error::failed(format!("there is no cluster {name} in {}", search.locations())));
    // Not having Docker is no news to someone who uses only a cloud.
    for ((location, _), note) in search.skipped.iter().zip(search.skipped_notes()) {
        let is_news = location.provider.is_billed || missing.is_some();
        if is_news { env.events.warn(note) } else { env.events.detail(note) }
    }
    let failure = search.failure().or(absence);
    failure.clone().filter(|_| search.found.is_empty()).map_or(Ok(()), Err)?;
    let mut statuses = Vec::new();
    for found @ Found { cluster, .. } in &search.found {
        warnings(cluster).for_each(|warning| env.events.warn(warning));
        statuses.push(if with_ssh { Some(ssh_status(env, found).await) } else { None });
    }
    let listed = search.found.iter().zip(statuses).map(async |(found @ Found { cluster, .. }, ssh)| {
        let report = activity::of_master(env, found).await;
        let failing_probes = report.as_ref().map(read_failing_probes);
        let report = report.filter(|_| cluster.state() == ClusterState::Degraded);
        let recovery = report.and_then(|report| Recovery::new(cluster, &report));
        Listed { cluster: cluster.clone(), ssh, failing_probes, recovery }
    });
    Ok((join_all(listed).await, search.locations(), failure.map_or(Ok(()), Err)))
}

fn warnings(cluster @ Cluster { name, nodes, .. }: &Cluster) -> impl Iterator<Item = String> {
    let off = nodes.iter().filter(|node| node.state == NodeState::PoweredOff).count();
    let workers = text::count(off, "powered-off worker");
    let remedy = "`gcluster leftovers --clean` deletes them";
    let warnings = [
        nodes.iter().any(|node| node.restarts_itself).then(|| format!("{name}: {RESTARTS_ITSELF}")),
        (off > 0).then(|| format!("{name} has {workers}, whose disks still bill; {remedy}")),
        cluster.drain_warning(),
    ];
    let silent = nodes.iter().filter(|node| node.state == NodeState::Unreachable);
    let silent = silent
        .map(move |it| format!("{} of {name}: {}", it.name(), it.reason.as_deref().unwrap_or_default()));
    warnings.into_iter().flatten().chain(silent)
}

async fn ssh_status(env: &Env, found: &Found) -> SshStatus {
    let (cluster, access) = (&found.cluster, env.connect(found).await);
    let probe = async |node: &Node| {
        let login = &access.as_ref().map_err(|error| error.message.clone())?.login;
        let target =
            cluster.target(node, Some(node.label(labels::LOGIN_USER))).map_err(|error| error.message)?;
        env.transport.open(&target, login, 5).await.map(drop).map_err(|cause| cause.to_string())
    };
    let statuses = join_all(cluster.nodes.iter().map(probe)).await;
    cluster.nodes.iter().map(|node| node.id.clone()).zip(statuses).collect()
}

/// Hands on each node's health and the verdict: once, or at this interval for as long as `each` returns true.
pub async fn health(
    env: &Env,
    name: Option<&str>,
    interval: Option<Span>,
    each: impl Fn(&Cluster, &[(String, Health)], Result<()>) -> Result<bool>,
) -> Result<()> {
    let found = env.find_for_login(name).await?;
    let mut probe = HealthProbe::new(&env.connect(&found).await?, interval.is_none());
    let mut cluster = found.cluster.clone();
    let rounds = async {
        loop {
            let mut nodes = probe.round(&cluster).await;
            // A node may have been lost since it was listed.
            if !faults(&nodes).is_empty() {
                cluster = found.provider.cluster(&cluster.name).await.unwrap_or(cluster.clone());
            }
            let recovery =
                activity::recovery(env, &Found { cluster: cluster.clone(), ..found.clone() }).await;
            for (name, health) in nodes.iter_mut().filter(|(_, health)| !health.all_faults().is_empty()) {
                let fault = match cluster.node(name) {
                    Err(_) => "it was lost",
                    Ok(node) if !node.was_ready() && recovery.is_some() => "it is new, and not yet set up",
                    Ok(_) => continue,
                };
                *health = Health { faults: vec![fault.into()], ..Health::default() };
            }
            cluster.drain_warning().iter().for_each(|warning| env.events.warn_once(warning));
            let goes_on = each(&cluster, &nodes, verdict(&cluster, &nodes, recovery))?;
            let Some(interval) = interval.filter(|_| goes_on) else { return Ok(()) };
            sleep(interval.0).await;
            match found.provider.cluster(&cluster.name).await {
                Ok(now) if !now.is_alive() => {
                    return Err(Error::failed(format!("{} has been terminated", now.name)));
                }
                Ok(now) => cluster = now,
                Err(error) => env.events.warn(error.message),
            }
        }
    };
    env.system.interrupts()?.until(1, rounds).await
}

/// Each after its node's name.
pub(super) fn faults(nodes: &[(String, Health)]) -> Vec<String> {
    let faults = nodes.iter().flat_map(|(node, it)| std::iter::repeat(node).zip(it.all_faults()));
    faults.map(|(node, fault)| format!("{node}: {fault}")).collect()
}

fn verdict(cluster: &Cluster, nodes: &[(String, Health)], recovery: Option<Recovery>) -> Result<()> {
    let faults = faults(nodes);
    // A lost node is in no listing, and shows only in the cluster's state.
    let state = match recovery {
        Some(it) => Err(Error::failed(format!("{} is degraded: {}", cluster.name, it.describe(cluster)))),
        None => cluster.require_ready(),
    };
    if faults.is_empty() {
        return state;
    }
    let error = Error::failed(format!("{} has {}", cluster.name, text::count(faults.len(), "fault")));
    Err(state.err().into_iter().fold(error.details(faults), Error::and))
}
