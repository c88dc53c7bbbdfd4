//! Boots a stopped master, and nothing else. The cluster stays paused, so nothing launches a worker.

use std::time::Duration;

use crate::engine::{ClusterAccess, MasterSession, start_master};
use crate::model::{Cluster, Error, Node, NodeState, Result};
use crate::ops::{Env, Found, ssh_config};
use crate::ports::Request;

const PATIENCE: Duration = Duration::from_secs(600);

pub async fn master_only(env: &Env, name: Option<&str>) -> Result<ClusterAccess> {
    let hint = "--master-only is for a cluster that exists; `start -s 1` makes one of a single node";
    let found = env.find(name, false).await.map_err(|error| error.hint(hint))?;
    let (access, _) = boot_master(env, &found).await?;
    ssh_config::refresh(&access);
    Ok(access)
}

/// Returns once the master answers, with its new address.
pub async fn boot_master(env: &Env, found: &Found) -> Result<(ClusterAccess, MasterSession)> {
    let (cluster @ Cluster { name, location, .. }, state) = (&found.cluster, env.state_of(&found.cluster)?);
    if !cluster.master().is_some_and(Node::was_ready) {
        return Err(Error::failed(format!("{name} has no master that has been ready"))
            .hint(format!("`{}` sets it up", cluster.start_command())));
    }
    let (_lock, mut access) = (state.lock()?, env.connect(found).await?);
    if cluster.node("master")?.state == NodeState::Stopping {
        access.cluster = Cluster::new(
            name,
            location,
            super::attempt::list_once_stopped(env, &*found.provider, name).await?,
        );
        access.cluster.nodes.retain(|node| node.cluster() == name);
    }
    let master = access.cluster.node("master")?.clone();
    let interrupts = env.system.interrupts()?;
    let opened = async {
        if master.state == NodeState::Stopped {
            start_master(&access, &master, PATIENCE).await?;
        }
        let mut session = MasterSession::open(&access, &access.dialer(PATIENCE), false).await?;
        session.call(Request::AwaitBoot).await?;
        Ok::<_, Error>((session.read_record().await?, session))
    };
    let hint = format!("the master may have been booted for this; `gcluster stop {name}` stops it again");
    let (record, session) = interrupts.until(1, opened).await.map_err(|error| error.hint(hint))?;
    access.cluster.nodes.retain(|node| node.id != master.id);
    access.cluster.nodes.insert(0, Node { state: NodeState::Running, ..session.ssh.node.clone() });
    // Only the guard knows when the nodes ended, and `cost` may need that once the master is off again.
    if let Some(mut record) = record.map(|it| access.localize(it)) {
        record.update_ledger(&access.cluster.nodes, &session.guard_report, found.provider.now());
        let _ = state.save(&record.to_json()?);
    }
    Ok((access, session))
}
