//! `terminate`. It takes no lock, and needs no local file and no node's help.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::{Env, Found, cost, history, ssh_config};
use crate::billing::EndedCluster;
use crate::engine::{Scope, Teardown};
use crate::model::{Cluster, Kind, Result, Span, labels, text};
use crate::ports::StateDir;

pub const USUAL_TIMEOUT: Span = Span(Teardown::DEADLINE);

pub struct Terminated {
    pub cluster: Cluster,
    pub outcome: Result<()>,
    pub kept_volumes: Vec<String>,
}

pub async fn terminate(env: &Env, names: &[String], timeout: Span) -> Result<Vec<Terminated>> {
    let clusters = find(env, names).await?;
    env.confirm(&Vec::from_iter(clusters.iter().map(|it| what_is_lost(env, it))), "Terminate?").await?;
    end(env, clusters, timeout).await
}

pub(super) async fn end(env: &Env, clusters: Vec<Found>, patience: Span) -> Result<Vec<Terminated>> {
    let interrupts = env.system.interrupts()?;
    let ends = clusters.into_iter().map(async |found| {
        let (kept_volumes, ledger) = tokio::join!(volumes_of(&found), cost::last_ledger(env, &found));
        let Found { cluster, provider, .. } = found;
        env.events.status(format!("Terminating {} in {}", cluster.name, cluster.location));
        let (teardown, now) =
            (Teardown::new(&env.events, &*provider, &cluster.name, Scope::Whole), provider.now());
        let mut teardown = teardown.knowing(cluster.alive().cloned().collect(), Vec::new());
        let outcome = teardown.run_until(&interrupts, 1, patience.0).await;
        let ended = ledger.map(|(ledger, is_complete)| {
            EndedCluster::new(&cluster.name, cluster.location.saved(), &ledger, now, is_complete)
        });
        if outcome.is_ok() {
            ended.iter().for_each(|ended| env.keep_ended(ended));
            ssh_config::remove(env, &cluster);
            history::forget(env, &cluster);
            env.state_of(&cluster).iter().for_each(StateDir::forget);
            if let Some(mut ended) = ended {
                let priced = interrupts.until(1, cost::price_ended(env, &*provider, &mut ended));
                let _ = timeout(Duration::from_secs(5), priced).await;
            }
        }
        Terminated { cluster, outcome, kept_volumes }
    });
    Ok(join_all(ends).await)
}

/// What a killed start has just launched may not be listed yet, and must not be taken for absent.
async fn find(env: &Env, names: &[String]) -> Result<Vec<Found>> {
    let deadline = Instant::now() + Duration::from_secs(30);
    let is_due = |state: &StateDir| {
        (names.is_empty() || names.contains(&state.cluster)) && !state.journal().unseen(&[]).is_empty()
    };
    let may_appear = || Instant::now() < deadline && env.all_states().iter().any(is_due);
    loop {
        match env.find_each(names, true).await {
            Err(error) if error.kind == Kind::Failed && may_appear() => {}
            outcome => return outcome,
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// Only for the user's information, so nothing here may hold up the end.
async fn volumes_of(found: &Found) -> Vec<String> {
    if found.cluster.label(labels::VOLUMES).is_empty() {
        return Vec::new();
    }
    let listing = async { found.provider.storage()?.volumes().await };
    let Ok(Ok(mut volumes)) = timeout(Duration::from_secs(5), listing).await else { return Vec::new() };
    volumes.retain(|it| it.attachments.iter().any(|attachment| attachment.cluster == found.cluster.name));
    volumes.iter().map(|it| it.name().to_owned()).collect()
}

fn what_is_lost(env: &Env, Found { cluster, .. }: &Found) -> String {
    let Cluster { name, location, .. } = cluster;
    let [owner, user] = [labels::OWNER, labels::USER].map(|key| cluster.label(key));
    match cluster.alive().count() {
        _ if location.provider.has_existing_hosts => format!(
            "The jobs and services of {name} will end, and its hosts will be given back. The packages that gcluster installed, and the files of the accounts that it made, {}.",
            if env.config.providers.settings.purges {
                "will be DELETED, their home folders included"
            } else {
                "stay"
            },
        ),
        0 => format!("{name} in {location} has no node left. All that remains of it will be deleted."),
        nodes => format!(
            "{name} in {location}, owned by {owner}, has {}. All files on them will be deleted, the home of {user} included.{}",
            text::count(nodes, "node"),
            if cluster.label(labels::VOLUMES).is_empty() { "" } else { " Its volumes are kept." },
        ),
    }
}
