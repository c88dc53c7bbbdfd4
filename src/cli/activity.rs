//! What `limits` and `listclusters` learn from the guards about idleness.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::time::timeout;

use super::access;
use crate::cluster::Cluster;
use crate::config::Config;
use crate::engine::ask_node;
use crate::error::{Error, Result};
use crate::node::activity::{self, FailingProbes};
use crate::provider::{Node, NodeState, labels};
use crate::ssh::{Login, LoginKey};
use crate::state;
use crate::ui::activity::Activity;

/// A listing must stay quick with a master that does not answer.
const LISTING_PATIENCE: Duration = Duration::from_secs(3);
/// Logins in a quick series would count as work, so listings reuse an answer for this long.
const KEPT_SECONDS: i64 = 10;

/// Asks every node. One that cannot be asked says why.
pub async fn of_each_node(cluster: &Cluster, login: &Result<Login>) -> Vec<Activity> {
    let ask = async |node: &Node| {
        let login = login.as_ref().map_err(Error::clone)?;
        ask_node(node, login, &activity::script()).await.map(|(report, _)| report)
    };
    let reports = join_all(cluster.alive().map(ask)).await;
    let failing = reports.first().and_then(|master| master.as_ref().ok()).map(activity::failing_probes);
    let each = cluster.alive().zip(reports).map(|(node, report)| Activity {
        node: node.name(),
        failing_probes: failing.as_ref().and_then(|all| all.get(&node.name())).cloned().unwrap_or_default(),
        sign: report.map(|report| activity::last_sign(&report)).map_err(|error| error.message),
    });
    each.collect()
}

/// From the master alone, and only if that needs no question and no change to the firewall. None if it is not known.
pub async fn failing_probes(cluster: &Cluster, config: &Config) -> Option<FailingProbes> {
    let master =
        cluster.master().filter(|master| master.was_checked() && master.state == NodeState::Running)?;
    master.label(labels::IDLE_TIMEOUT).parse::<u64>().ok()?;
    let (path, now) =
        (state::cache_file(&format!("probes/{}.json", cluster.name))?, jiff::Timestamp::now().as_second());
    let kept = std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let is_fresh =
        |(id, then, _): &(String, i64, _)| *id == master.id && (0..KEPT_SECONDS).contains(&(now - then));
    if let Some((.., failing)) = kept.filter(is_fresh) {
        return failing;
    }
    let ask = async {
        let login = LoginKey::without_asking(access::login(cluster, config, None)).await.ok()?;
        // A proxy may ask for a password of its own.
        let login = Some(login).filter(|login| login.proxy.is_none())?;
        Some(activity::failing_probes(&ask_node(master, &login, &activity::script()).await.ok()?.0))
    };
    let failing = timeout(LISTING_PATIENCE, ask).await.ok().flatten();
    let _ = state::replace_file(
        &path,
        json!([master.id, jiff::Timestamp::now().as_second(), failing]).to_string().as_bytes(),
    );
    failing
}
