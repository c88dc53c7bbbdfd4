//! The steps that need every node: names, the shared home, plugins, and the guard's last orders.

use super::Start;
use super::plugins::PluginRun;
use super::session::{Session, on_each};
use crate::error::{Error, Result};
use crate::node::{self, Facts};
use crate::ui;

impl Start<'_> {
    /// `sessions` has the master first.
    pub(super) async fn unite(&mut self, sessions: &mut [Session]) -> Result<()> {
        self.join(sessions).await?;
        self.stopwatch.lap("set-up");
        let plugins = if self.run_plugins { &self.record.plugins[..] } else { &[] };
        let mut run = PluginRun { record: &self.record, plugins, sessions, stopwatch: &mut self.stopwatch };
        run.install().await?;
        if self.run_plugins {
            on_each(run.sessions, "GPU check", |session| session.facts.lacks_driver.then(node::probe_gpus))
                .await?;
            run.configure_and_check().await?;
        } else {
            for session in run.sessions.iter().filter(|session| session.facts.lacks_driver) {
                ui::warn(format!(
                    "{} has no NVIDIA driver, so its GPUs were not checked",
                    session.node.name()
                ));
            }
        }

        let (orders, record) = (self.orders(2), self.record.to_json()?);
        let arm = |session: &Session| {
            let script = orders.final_script(&session.node, &self.nodes);
            Some(if session.node.is_master() { node::with_record(script, &record) } else { script })
        };
        on_each(sessions, "limits", arm).await?;
        self.stopwatch.lap("set-up");
        Ok(())
    }

    async fn join(&self, sessions: &mut [Session]) -> Result<()> {
        let template = &self.record.template;
        let has_gpus = |session: &Session| session.node.gpus().count > 0;
        let usually = has_gpus(&sessions[0]) || !sessions.iter().any(has_gpus);
        sessions[0].runs_jobs = template.master.run_jobs.unwrap_or(usually) || sessions.len() == 1;
        let Facts { uid, home, .. } = sessions[0].facts.clone();
        if let Some(odd) = sessions.iter().find(|session| session.facts.uid != uid) {
            let (user, node, other) = (&template.user, odd.node.name(), odd.facts.uid);
            return Err(Error::failed(format!("{user} has uid {uid} on the master but {other} on {node}"))
                .hint("choose a `user` that none of the images has"));
        }
        let listing: String =
            sessions.iter().map(|it| node::nodes_line(&it.node, &it.facts, it.runs_jobs)).collect();
        on_each(sessions, "names and trust", |_| Some(node::join(&self.record, &listing))).await?;

        if template.share_home && sessions.len() > 1 && !self.provider.shares_home() {
            let role = |session: &Session| if session.node.is_master() { "server" } else { "client" };
            on_each(sessions, "NFS", |session| Some(node::share_home(role(session), &home))).await?;
            on_each(&mut sessions[1..], "mounting the home", |_| Some(node::share_home("mount", &home)))
                .await?;
        }
        Ok(())
    }
}
