//! Runs plugins on a cluster that is already set up.

use futures::stream::FuturesUnordered;

use super::Dialer;
use super::link::Link;
use super::monitor::{self, Monitor};
use super::plugins::PluginRun;
use super::session::{Session, gather};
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
    let work = async |mut run: PluginRun<'_>| {
        // Whoever asks for a plugin by name wants all of it run.
        run.sessions.iter_mut().for_each(|session| session.facts.baked.clear());
        if let Some(casualty) = run.install().await? {
            return Err(casualty.error);
        }
        run.configure_and_check().await?;
        run.sessions[0].step("record", &node::write_record(record)?).await?;
        Folder::of(&cluster.place, &cluster.name)?.save(record)
    };
    visit(provider, cluster, record, plugins, dialer, work).await
}

/// Only the `install` phases, on a cluster of one node.
pub async fn install_for_image(
    provider: &dyn Provider,
    cluster: &Cluster,
    record: &Record,
    plugins: &[Plugin],
    dialer: &Dialer,
) -> Result<()> {
    visit(provider, cluster, record, plugins, dialer, async |mut run: PluginRun<'_>| {
        run.install_for_image().await
    })
    .await
}

async fn visit(
    provider: &dyn Provider,
    cluster: &Cluster,
    record: &Record,
    plugins: &[Plugin],
    dialer: &Dialer,
    work: impl AsyncFnOnce(PluginRun<'_>) -> Result<()>,
) -> Result<()> {
    let (folder, nodes) =
        (Folder::of(&cluster.place, &cluster.name)?, cluster.alive().cloned().collect::<Vec<_>>());
    let mut monitor = Monitor::new(provider, &cluster.name, None, provider.poll_interval());
    monitor.follow(&nodes);
    let (progress, updates) = (Progress::new(nodes.len() as u32), monitor.nodes.subscribe());
    let open = async |node: &Node| {
        let bar = progress.bar(node.number());
        let mut link = Link::new(dialer, updates.clone(), false, record, nodes.len());
        let entered = link.open(node, |trouble| bar.output(trouble)).await?.node.clone();
        let mut session = Session::new(entered, link, bar, folder.log(&node.name()), record)?;
        session.recall(record).await?;
        session.awaits_driver = node.gpus().count > 0 && plugins.iter().any(|it| it.installs_gpu_driver);
        Ok(session)
    };
    let work = async {
        let mut sessions = gather(nodes.iter().map(open).collect::<FuturesUnordered<_>>()).await?;
        sessions.sort_by_key(|session| session.node.number());
        work(PluginRun { record, plugins, sessions: &mut sessions, stopwatch: &mut Stopwatch::start() }).await
    };
    tokio::select! {
        outcome = work => outcome,
        lost = monitor.await_loss() => Err(monitor::lost(&lost?)),
    }
}
