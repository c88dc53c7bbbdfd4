//! Runs plugins on a cluster that is already set up.

use std::sync::Arc;

use futures::stream::FuturesUnordered;

use super::lazy_session::LazySession;
use super::monitor::{self, Monitor};
use super::plugins::PluginRun;
use super::steps::{StepRunner, gather};
use super::{ClusterTxn, Dialer, Stopwatch};
use crate::model::{Node, Plugin, Record, Result};
use crate::ports::{Progress, ProgressKind, Request};

impl ClusterTxn {
    /// The master takes them into its record once they have passed their checks.
    pub async fn run_plugins(&mut self, record: &Record, plugins: &[Plugin]) -> Result<()> {
        let (json, replaces) = (&record.to_json()?, &self.record_hash.clone().unwrap_or_default());
        let work = async |mut run: PluginRun<'_>| {
            // Whoever asks for a plugin by name wants all of it run.
            run.runners.iter_mut().for_each(|runner| runner.member.facts.baked.clear());
            run.install().await?.map_or(Ok(()), |failure| Err(failure.error))?;
            run.configure_and_check().await?;
            run.runners[0].step("record", Request::WriteRecord { json, replaces }).await.map(drop)
        };
        self.on_all_nodes(record, plugins, work).await.inspect(|()| self.save_copy(json))
    }

    /// Only the `install` phases, on a cluster of one node.
    pub async fn install_for_image(&self, plugins: &[Plugin]) -> Result<()> {
        let work = async |mut run: PluginRun<'_>| run.install_for_image().await;
        self.on_all_nodes(&self.record, plugins, work).await
    }

    /// With `lock`, the node's lock is taken, unless this transaction has it already.
    pub(super) fn runner(
        &self,
        node: &Node,
        record: &Record,
        monitor: &Monitor,
        progress: &Arc<dyn Progress>,
        lock: bool,
    ) -> StepRunner {
        let lease = self.master.as_ref().filter(|_| node.is_master()).and_then(|it| it.ssh.lease.clone());
        let (listing, takes_lock) = (monitor.nodes.subscribe(), lock && lease.is_none());
        let dialer = Dialer { listing, takes_lock, ..self.dialer.clone() };
        let connection = LazySession::new(dialer, lease, record, self.seen.nodes.len());
        StepRunner::new(self, node, connection, progress.clone(), record)
    }

    async fn on_all_nodes(
        &self,
        record: &Record,
        plugins: &[Plugin],
        work: impl AsyncFnOnce(PluginRun<'_>) -> Result<()>,
    ) -> Result<()> {
        let (nodes, mut monitor) = (&self.seen.nodes, Monitor::new(&self.access, None));
        monitor.follow(nodes);
        let progress = self.events().progress(ProgressKind::Nodes(nodes.len() as u32));
        let runners =
            Vec::from_iter(nodes.iter().map(|node| self.runner(node, record, &monitor, &progress, false)));
        let open = async |mut runner: StepRunner| {
            runner.recall(record).await?;
            runner.awaits_driver =
                runner.node().gpus().count > 0 && plugins.iter().any(|it| it.installs_gpu_driver);
            Ok(runner)
        };
        let work = async {
            let mut runners = gather(runners.into_iter().map(open).collect::<FuturesUnordered<_>>()).await?;
            runners.sort_by_key(|runner| runner.node().number());
            work(PluginRun { record, plugins, runners: &mut runners, stopwatch: &mut Stopwatch::start() })
                .await
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            lost = monitor.await_loss() => Err(monitor::lost(&lost?)),
        }
    }
}
