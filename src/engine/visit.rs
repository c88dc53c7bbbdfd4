//! Runs plugins on a cluster that is already set up.

use futures::stream::FuturesUnordered;

use super::Dialer;
use super::monitor::{self, Monitor};
use super::plugins::PluginRun;
use super::session::{Session, WayBack, gather};
use crate::cluster::Cluster;
use crate::error::Result;
use crate::node;
use crate::plugin::Plugin;
use crate::provider::{Node, Provider};
use crate::state::{Folder, Record};
use crate::ui::{Progress, Stopwatch};

/// The caller holds the master's lock. `record` already lists `plugins`, and the master takes it once
/// they have passed their checks.
pub async fn run_plugins(
    provider: &dyn Provider,
    cluster: &Cluster,
    record: &Record,
    plugins: &[Plugin],
    dialer: &Dialer,
) -> Result<()> {
    let (folder, nodes) =
        (Folder::of(&cluster.place, &cluster.name)?, cluster.alive().cloned().collect::<Vec<_>>());
    let mut monitor = Monitor::new(provider, &cluster.name, None, provider.poll_interval());
    monitor.follow(&nodes);
    let (progress, updates) = (Progress::new(nodes.len() as u32), monitor.nodes.subscribe());
    let open = async |node: &Node| {
        let bar = progress.bar(node.number());
        let entered = dialer.enter(updates.clone(), node, false, |trouble| bar.output(trouble)).await?;
        let way_back = WayBack { dialer: dialer.clone(), updates: updates.clone() };
        let mut session = Session::new(entered, way_back, bar, folder.log(&node.name()), record)?;
        session.recall(record).await?;
        session.awaits_driver = node.gpus().count > 0 && plugins.iter().any(|it| it.installs_gpu_driver);
        Ok(session)
    };
    let work = async {
        let mut sessions = gather(nodes.iter().map(open).collect::<FuturesUnordered<_>>()).await?;
        sessions.sort_by_key(|session| session.node.number());
        let mut run =
            PluginRun { record, plugins, sessions: &mut sessions, stopwatch: &mut Stopwatch::start() };
        if let Some(casualty) = run.install().await? {
            return Err(casualty.error);
        }
        run.configure_and_check().await?;
        sessions[0].step("record", &node::write_record(record)?).await?;
        folder.save(record)
    };
    tokio::select! {
        outcome = work => outcome,
        lost = monitor.await_loss() => Err(monitor::lost(&lost?)),
    }
}
