//! From launched machines to a checked cluster.

use futures::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::Instant;

use super::Start;
use super::connect::{connect, monitor};
use super::plugins::PluginRun;
use super::session::{Session, gather, on_each};
use crate::error::{Error, Result};
use crate::node::{self, Facts};
use crate::provider::Node;
use crate::ssh::RootShell;
use crate::ui::{self, Bar, Progress};

impl Start<'_> {
    pub(super) async fn set_up(&mut self) -> Result<()> {
        let (provider, record, interval) = (self.provider, self.record, self.poll_interval);
        let nodes = watch::Sender::new(self.nodes.clone());
        tokio::select! {
            outcome = self.set_up_watched(&nodes) => outcome?,
            error = monitor(provider, &record.name, &nodes, interval) => return Err(error),
        }
        self.nodes = nodes.borrow().clone();
        Ok(())
    }

    async fn set_up_watched(&mut self, nodes: &watch::Sender<Vec<Node>>) -> Result<()> {
        let progress = Progress::new(self.nodes.iter().map(Node::name).collect());
        let arrivals = (0..self.nodes.len()).map(|index| self.set_up_node(nodes, index, progress.bar(index)));
        let arrivals = gather(arrivals.collect::<FuturesUnordered<_>>()).await?;
        let last_boot = arrivals.iter().map(|(_, connected)| *connected).max();
        self.stopwatch.lap_at("boot", last_boot.unwrap_or_else(Instant::now));
        let mut sessions: Vec<Session> = arrivals.into_iter().map(|(session, _)| session).collect();
        sessions.sort_by_key(|session| session.node.number());

        self.join(&mut sessions).await?;
        self.stopwatch.lap("set-up");
        let plugins = if self.run_plugins { &self.record.plugins[..] } else { &[] };
        let mut run = PluginRun {
            record: self.record,
            plugins,
            sessions: &mut sessions,
            stopwatch: &mut self.stopwatch,
        };
        run.install().await?;
        if self.run_plugins {
            on_each(run.sessions, "GPU check", |session| session.facts.lacks_driver.then(node::probe_gpus))
                .await?;
        } else {
            for session in run.sessions.iter().filter(|session| session.facts.lacks_driver) {
                ui::warn(format!(
                    "{} has no NVIDIA driver, so its GPUs were not checked",
                    session.node.name()
                ));
            }
        }
        run.configure_and_check().await
    }

    /// Also returns when the node first answered.
    async fn set_up_node(
        &self,
        nodes: &watch::Sender<Vec<Node>>,
        index: usize,
        bar: Bar,
    ) -> Result<(Session, Instant)> {
        bar.step("waiting for SSH");
        let (node, connection) =
            connect(nodes, index, self.key, self.record.template.boot_timeout.0, &bar).await?;
        let connected = Instant::now();
        // A node that answers is running, whatever the last poll said.
        nodes.send_modify(|nodes| nodes[index].state = crate::provider::NodeState::Running);
        let script = node::set_up(self.record, &node, &self.key.to_openssh()?)?;
        let (log, secrets) = (self.folder.log(&node.name()), self.record.secrets.values().cloned().collect());
        let mut session = Session::new(node, RootShell::open(connection).await?, bar, log, secrets)?;
        session.facts = Facts::from_report(&session.step("set-up", &script).await?)?;
        for (index, text) in self.record.user_data.iter().enumerate() {
            session.step("user data script", &node::user_data(index, text)).await?;
        }
        Ok((session, connected))
    }

    /// The steps that need every node's address.
    async fn join(&self, sessions: &mut [Session]) -> Result<()> {
        let template = &self.record.template;
        let has_gpus = |session: &Session| session.node.gpus().count > 0;
        let usually = has_gpus(&sessions[0]) || !sessions.iter().any(has_gpus);
        sessions[0].runs_jobs = template.master.run_jobs.unwrap_or(usually);
        let Facts { uid, home, .. } = sessions[0].facts.clone();
        if let Some(odd) = sessions.iter().find(|session| session.facts.uid != uid) {
            let (user, node, other) = (&template.user, odd.node.name(), odd.facts.uid);
            return Err(Error::failed(format!("{user} has uid {uid} on the master but {other} on {node}"))
                .hint("choose a `user` that none of the images has"));
        }
        let listing: String =
            sessions.iter().map(|it| node::nodes_line(&it.node, &it.facts, it.runs_jobs)).collect();
        on_each(sessions, "names and trust", |_| Some(node::join(self.record, &listing))).await?;

        if template.share_home && sessions.len() > 1 && !self.provider.shares_home() {
            let role = |session: &Session| if session.node.is_master() { "server" } else { "client" };
            on_each(sessions, "NFS", |session| Some(node::share_home(role(session), &home))).await?;
            on_each(&mut sessions[1..], "mounting the home", |_| Some(node::share_home("mount", &home)))
                .await?;
        }
        Ok(())
    }
}
