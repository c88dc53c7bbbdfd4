//! What `limits` and `listclusters` learn from the guards about idleness.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::time::timeout;

use super::{Env, Found};
use crate::engine::ClusterAccess;
use crate::model::{
    Activity, Cluster, ClusterState, Error, Node, NodeState, Recovery, Report, Result, labels, last_sign,
    members_hash, read_failing_probes,
};
use crate::ports::Request;

/// A listing must stay quick with a master that does not answer.
const LISTING_TIMEOUT: Duration = Duration::from_secs(3);
/// Logins in a quick series would count as work, so listings reuse an answer for this long.
const CACHE_SECONDS: i64 = 10;

/// Asks every node. One that cannot be asked says why.
pub async fn of_each_node(cluster: &Cluster, access: &Result<ClusterAccess>) -> Vec<Activity> {
    let ask = async |node: &Node| {
        Ok::<_, Error>(access.as_ref().map_err(Error::clone)?.ask(node, &Request::ReadActivity).await?.0)
    };
    let reports = join_all(cluster.alive().map(ask)).await;
    let failing = reports.first().and_then(|master| master.as_ref().ok()).map(read_failing_probes);
    let each = cluster.alive().zip(reports).map(|(node, report)| Activity {
        node: node.name(),
        failing_probes: failing.as_ref().and_then(|all| all.get(&node.name())).cloned().unwrap_or_default(),
        sign: report.map(|report| last_sign(&report)).map_err(|error| error.message),
    });
    each.collect()
}

/// From the master alone, and only if that needs no question and no change to the firewall. None if it is not known.
pub async fn of_master(env: &Env, found: &Found) -> Option<Report> {
    let cluster = &found.cluster;
    let master =
        cluster.master().filter(|master| master.was_ready() && master.state == NodeState::Running)?;
    if cluster.state() == ClusterState::Ready {
        master.label(labels::IDLE_TIMEOUT).parse::<u64>().ok()?;
    }
    let (path, now) = (env.files.cache_file(&format!("activity/{}.json", cluster.name))?, env.system.now());
    let cached = env.files.read(&path).and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let members = members_hash(cluster.alive());
    let is_fresh =
        |(of, then, _): &(String, i64, _)| *of == members && (0..CACHE_SECONDS).contains(&(now - then));
    if let Some((.., report)) = cached.filter(is_fresh) {
        return report;
    }
    let ask =
        async { Some(env.quiet_access(found).await?.ask(master, &Request::ReadActivity).await.ok()?.0) };
    let report = timeout(LISTING_TIMEOUT, ask).await.ok().flatten();
    let _ = env.files.replace(&path, json!([members, env.system.now(), report]).to_string().as_bytes());
    report
}

/// What has become of a degraded cluster's workers, if its master can tell.
pub async fn recovery(env: &Env, found: &Found) -> Option<Recovery> {
    if found.cluster.state() != ClusterState::Degraded {
        return None;
    }
    Recovery::new(&found.cluster, &of_master(env, found).await?)
}
