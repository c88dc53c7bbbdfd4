//! `stop` and `restart`.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout};

use super::start::{Attempt, Options, Started};
use super::{Env, Found, history, ssh_config};
use crate::engine::{ClusterTxn, MasterSession, Scope, Teardown, stop_master};
use crate::model::{Cluster, Error, Kind, Node, NodeState, Result, error, text};
use crate::ports::{Interrupts, Request};

/// With `force`, even while another gcluster is changing them.
pub async fn stop(env: &Env, names: &[String], force: bool) -> Result<Vec<Cluster>> {
    let (clusters, mut losses) = (env.find_each(names, false).await?, Vec::new());
    for Found { cluster, .. } in &clusters {
        let (name, workers) = (&cluster.name, cluster.alive().filter(|node| !node.is_master()).count());
        if cluster.master().is_none() {
            return Err(Error::failed(format!("{name} has no master to keep"))
                .hint(format!("`gcluster terminate {name}` ends it")));
        }
        let workers = text::count(workers, "worker");
        losses.push(match cluster.location.provider.has_existing_hosts {
            true => format!("The jobs and services of {name} will end, and {workers} will be given back. The hosts stay up, with their files."),
            false => format!("Jobs on {name} will end, and {workers} will be terminated with all files on them. The master keeps its disk, but not its /scratch."),
        });
    }
    env.confirm(&losses, "Stop?").await?;
    let interrupts = env.system.interrupts()?;
    error::all(join_all(clusters.iter().map(|found| stop_cluster(env, found, force, &interrupts))).await)?;
    Ok(clusters.into_iter().map(|found| found.cluster).collect())
}

pub async fn stop_cluster(env: &Env, found: &Found, force: bool, interrupts: &Interrupts) -> Result<()> {
    let (provider, cluster) = (&*found.provider, &found.cluster);
    let master = cluster.node("master")?;
    // Healing ends first: it would replace the workers, and may have the locks.
    let pause = async {
        let access = env.connect_to_master(found).await?;
        let mut session =
            MasterSession::open(&access, &access.dialer(MasterSession::PATIENCE), false).await?;
        let is_watched = session.call(Request::Pause).await?.contains_key("watched");
        let _ = timeout(Duration::from_secs(8), history::keep(env, &mut session)).await;
        Ok((access, is_watched))
    };
    // Stopping saves money, so it must not depend on SSH. The ledger then only errs on the high side.
    let (access, is_watched) = match interrupts.until(1, pause).await {
        Err(error) if error.kind == Kind::Interrupted => return Err(error),
        paused => paused.inspect_err(|error| env.events.detail(&error.message)).ok().unzip(),
    };
    let force = force || is_watched == Some(true);
    let refused = |error: Error| match access {
        Some(_) => error.hint("healing and resizing are off until the next `gcluster start`"),
        None => error,
    };
    let _lock = (!force).then(|| env.state_of(cluster)?.lock().map_err(refused)).transpose()?;
    let mut txn = None;
    if let Some(access) = &access {
        match interrupts.until(1, ClusterTxn::lock(access, None)).await {
            Err(error) if error.kind == Kind::Interrupted || (error.kind == Kind::Locked && !force) => {
                return Err(refused(error));
            }
            locked => txn = locked.inspect_err(|error| env.events.detail(&error.message)).ok(),
        }
    }
    env.events.status(format!("Stopping {}", cluster.name));
    ssh_config::remove(env, cluster);
    let workers: Vec<Node> = cluster.alive().filter(|node| !node.is_master()).cloned().collect();
    // The master stops as soon as the workers are on their way: their shutdown can take minutes.
    if !workers.is_empty()
        && provider.terminate(&workers).await.is_ok()
        && let Some(txn) = &mut txn
    {
        let _ = txn.note_terminated(workers.clone()).await;
    }
    drop(txn);
    let teardown =
        Teardown::new(&env.events, provider, &cluster.name, Scope::Workers).knowing(workers, Vec::new());
    let (stopped, ended) =
        tokio::join!(interrupts.until(1, stop_master(provider, master)), teardown.finish(interrupts));
    error::all([stopped, ended]).map(drop)
}

/// Hands on each cluster with its nodes that were rebooted, and unless it was to `only_reboot`, its new start.
pub async fn restart(
    env: &Env,
    names: &[String],
    only_reboot: bool,
    each: impl Fn(&Cluster, &[Node], Option<Started>) -> Result<()>,
) -> Result<()> {
    for found in env.find_each(names, false).await? {
        let (cluster @ Cluster { name, location, .. }, lock) =
            (&found.cluster, env.state_of(&found.cluster)?.lock()?);
        // A master that does not answer is a good reason to reboot; one that is being changed is not.
        match async { ClusterTxn::lock(&env.connect_to_master(&found).await?, None).await }.await {
            Err(error) if error.kind == Kind::Locked => return Err(error),
            // Some providers' reboot is a hard reset.
            Ok(mut txn) => drop(txn.call(Request::Flush).await),
            Err(_) => {}
        }
        let running: Vec<Node> =
            cluster.alive().filter(|node| node.state == NodeState::Running).cloned().collect();
        let options = Options { rebooted: Some(Instant::now()), ..Options::default() };
        if !running.is_empty() {
            let verb = if location.provider.has_existing_hosts {
                "Restarting the cluster's services on"
            } else {
                "Rebooting"
            };
            env.events.status(format!("{verb} {} of {name}", text::count(running.len(), "node")));
            found.provider.power()?.reboot(&running).await?;
        }
        drop(lock);
        let attempt = Attempt { env, name, wanted: None, options };
        each(cluster, &running, if only_reboot { None } else { Some(attempt.run(location).await?) })?;
    }
    Ok(())
}
