//! The steps that need every node: names, the shared home, plugins, and the guard's last orders.

use super::Start;
use super::plugins::PluginRun;
use super::session::{Session, on_each};
use super::set_up::Casualty;
use crate::error::{Error, Result};
use crate::node::{self, Facts};
use crate::state::Record;
use crate::ui;

/// Tells each node of all the others.
pub(super) async fn introduce(record: &Record, sessions: &mut [Session]) -> Result<()> {
    let listing: String =
        sessions.iter().map(|it| node::nodes_line(&it.node, &it.facts, it.runs_jobs)).collect();
    on_each(sessions, "names and trust", |_| Some(node::join(record, &listing))).await
}

impl Start<'_> {
    /// `sessions` has the master first. Stops at a node whose GPUs turn out to be bad.
    pub(super) async fn unite(&mut self, sessions: &mut [Session]) -> Result<Option<Casualty>> {
        self.join(sessions).await?;
        self.stopwatch.lap("set-up");
        if self.run_plugins {
            let (record, plugins) = (&self.record, &self.record.plugins[..]);
            let mut run = PluginRun { record, plugins, sessions, stopwatch: &mut self.stopwatch };
            if let Some(casualty) = run.install().await? {
                return Ok(Some(casualty));
            }
            run.configure_and_check().await?;
        } else {
            for session in sessions.iter().filter(|session| session.awaits_driver) {
                let name = session.node.name();
                ui::warn(format!("{name} has no NVIDIA driver, so its GPUs were not checked"));
            }
        }
        // A container's addresses can change when it reboots.
        for (node, session) in self.nodes.iter_mut().zip(sessions.iter()) {
            (node.private_ip, node.ssh) = (session.node.private_ip, session.node.ssh);
        }

        let (orders, record) = (self.orders(2), self.record.to_json()?);
        let arm = |session: &Session| {
            let script = orders.final_script(&session.node, &self.nodes);
            Some(if session.node.is_master() { node::with_record(script, &record) } else { script })
        };
        on_each(sessions, "limits", arm).await?;
        self.stopwatch.lap("set-up");
        Ok(None)
    }

    async fn join(&self, sessions: &mut [Session]) -> Result<()> {
        let template = &self.record.template;
        let has_gpus = |session: &Session| session.node.gpus().count > 0;
        let runs_jobs = template.master_runs_jobs(has_gpus(&sessions[0]), sessions[1..].iter().any(has_gpus));
        sessions[0].runs_jobs = runs_jobs || sessions.len() == 1;
        let Facts { uid, home, .. } = sessions[0].facts.clone();
        if let Some(odd) = sessions.iter().find(|session| session.facts.uid != uid) {
            let (user, node, other) = (&template.user, odd.node.name(), odd.facts.uid);
            return Err(Error::failed(format!("{user} has uid {uid} on the master but {other} on {node}"))
                .hint("choose a `user` that none of the images has"));
        }
        introduce(&self.record, sessions).await?;

        if template.share_home && sessions.len() > 1 && !self.provider.shares_home() {
            let role = |session: &Session| if session.node.is_master() { "master" } else { "waiting" };
            on_each(sessions, "NFS", |session| Some(node::share_home(role(session), &home))).await?;
            on_each(&mut sessions[1..], "mounting the home", |_| Some(node::share_home("worker", &home)))
                .await?;
        }
        Ok(())
    }
}
