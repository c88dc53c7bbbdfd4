//! The steps that need every node: names, the shared home, plugins, and the guard's last orders.

use std::collections::BTreeSet;

use super::plugins::PluginRun;
use super::session::{Session, on_each, reports_of_each};
use super::set_up::Casualty;
use super::{Start, program};
use crate::error::{Error, Result};
use crate::node::{self, Facts};
use crate::provider::labels;
use crate::state::Record;
use crate::{names, ui};

/// Tells each node of all the others.
pub(super) async fn introduce(record: &Record, sessions: &mut [Session]) -> Result<()> {
    let shape = |it: &Session| node::shape(&it.node, &it.facts, it.runs_jobs);
    let line = |it: &Session| format!("{} {} {}\n", it.node.name(), node::private_ip(&it.node), shape(it));
    let listing: String = sessions.iter().map(line).collect();

    // A scheduler must take jobs for nodes that are yet to come, and needs at least one node to start at all.
    let (template, has_none) = (&record.template, !sessions.iter().any(|it| it.runs_jobs));
    let room = record.ceiling.max(1 + u32::from(has_none)).saturating_sub(template.wanted_size());
    let spares = template.roster().into_iter().chain(template.free_numbers().take(room as usize));
    let spares = spares.filter(|number| !sessions.iter().any(|it| it.node.number() == *number));
    let shape = record
        .worker_shape
        .clone()
        .unwrap_or_else(|| node::shape(&sessions[0].node, &sessions[0].facts, true));
    let spares: String = spares.map(|number| format!("{} - {shape}\n", names::node(number))).collect();
    on_each(sessions, "names and trust", |_| Some(node::join(&listing, &spares))).await
}

impl Start<'_> {
    /// `sessions` has the master first. Stops at a node whose GPUs turn out to be bad.
    pub(super) async fn unite(&mut self, sessions: &mut [Session]) -> Result<Option<Casualty>> {
        if self.settled.is_some() {
            self.revoke_ready().await?;
        }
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
            for session in sessions
                .iter()
                .filter(|session| session.awaits_driver && self.record.template_name != labels::BUILDER)
            {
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
            Some(match session.node.is_master() {
                true => node::with_record(script, &record).with("HOME", &session.facts.home),
                false => script,
            })
        };
        let reports = reports_of_each(sessions, "limits", arm).await?;
        self.home_free_kb = reports.iter().find_map(|report| report.get("home_free_kb")?.parse().ok());
        if self.record.template.heal && self.settled.is_none() && self.site.survey().master.is_some() {
            program::start_healer(self.healer.as_ref(), &self.record, &mut sessions[0]).await?;
        }
        self.stopwatch.lap("set-up");
        Ok(None)
    }

    async fn join(&mut self, sessions: &mut [Session]) -> Result<()> {
        let template = &self.record.template;
        let has_gpus = |session: &Session| session.node.gpus().count > 0;
        if let [master, workers @ .., last] = &*sessions {
            // Jobs on the master must not lose it to a change of workers.
            if self.settled.is_none() {
                self.record.master_runs_jobs =
                    template.master_runs_jobs(has_gpus(master), workers.iter().chain([last]).any(has_gpus));
            }
            self.record.worker_shape = Some(node::shape(&last.node, &last.facts, true));
        }
        sessions[0].runs_jobs = self.record.master_runs_jobs;
        let Facts { uid, home, .. } = sessions[0].facts.clone();
        if let Some(odd) = sessions.iter().find(|session| session.facts.uid != uid) {
            let (user, node, other) = (&template.user, odd.node.name(), odd.facts.uid);
            return Err(Error::failed(format!("{user} has uid {uid} on the master but {other} on {node}"))
                .hint("choose a `user` that none of the images has"));
        }
        introduce(&self.record, sessions).await?;

        if !template.volumes.is_empty() && self.settled.is_none() {
            self.mount_volumes(&mut sessions[0]).await?;
        }

        let template = &self.record.template;
        let volumes = template.volumes.iter().map(|volume| volume.table.mount.0.as_str());
        let folders = BTreeSet::from_iter(volumes.chain(template.share_home.then_some(home.as_str())));
        let folders = Vec::from_iter(folders);
        // With no worker left, the master must still forget their addresses.
        if !folders.is_empty()
            && (sessions.len() > 1 || template.resized.is_some())
            && !self.provider.shares_home()
        {
            let role = |session: &Session| if session.node.is_master() { "master" } else { "waiting" };
            on_each(sessions, "NFS", |session| Some(node::share(role(session), &folders))).await?;
            on_each(&mut sessions[1..], "mounting", |_| Some(node::share("worker", &folders))).await?;
        }
        Ok(())
    }
}
