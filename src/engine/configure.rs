//! The steps that need every node: names, the shared home, plugins, and the guard's last limits.

use std::collections::BTreeSet;

use super::apply::{Apply, Stage};
use super::plugins::PluginRun;
use super::provision::NodeFailure;
use super::steps::{StepRunner, on_each};
use crate::model::{Error, Facts, Member, Record, Result, labels, names};
use crate::ports::Request;

/// Tells each node of all the others.
pub(super) async fn introduce(record: &Record, runners: &mut [StepRunner]) -> Result<()> {
    let line = |it: &Member| {
        let hostname =
            it.node.labels.get(labels::HOSTNAME).map(|name| format!(" {name}")).unwrap_or_default();
        format!("{} {} {}{hostname}\n", it.node.name(), it.node.private_address(), it.shape(it.runs_jobs))
    };
    let nodes: String = runners.iter().map(|runner| line(&runner.member)).collect();

    // A scheduler must take jobs for nodes that are yet to come, and needs at least one node to start at all.
    let (template, has_none) = (&record.template, !runners.iter().any(|it| it.member.runs_jobs));
    let room = record.ceiling.max(1 + u32::from(has_none)).saturating_sub(template.wanted_size());
    let spares = template.worker_numbers().into_iter().chain(template.free_numbers().take(room as usize));
    let spares = spares.filter(|number| !runners.iter().any(|it| it.node().number() == *number));
    let shape = record.worker_shape.clone().unwrap_or_else(|| runners[0].member.shape(true));
    let spares: String = spares.map(|number| format!("{} - {shape}\n", names::node(number))).collect();
    on_each(runners, "names and trust", |_| Some(Request::Join { nodes: &nodes, spares: &spares }))
        .await
        .map(drop)
}

impl Apply {
    /// `runners` has the master first. Stops at a node whose GPUs turn out to be bad.
    pub async fn configure(&mut self, runners: &mut [StepRunner]) -> Result<Option<NodeFailure>> {
        if self.start.is_none() {
            self.revoke_ready().await?;
        }
        self.join(runners).await?;
        self.notes.stopwatch.lap("set-up");
        if !self.wanted.is_bare {
            let (record, plugins) = (&self.wanted, &self.wanted.plugins[..]);
            let mut run = PluginRun { record, plugins, runners, stopwatch: &mut self.notes.stopwatch };
            if let Some(failure) = run.install().await? {
                return Ok(Some(failure));
            }
            run.configure_and_check().await?;
        } else if self.wanted.template_name != labels::BUILDER {
            for runner in runners.iter().filter(|runner| runner.awaits_driver) {
                let name = runner.node().name();
                self.txn.events().warn(format!("{name} has no NVIDIA driver, so its GPUs were not checked"));
            }
        }
        // A container's addresses can change when it reboots.
        for (node, runner) in self.txn.seen.nodes.iter_mut().zip(runners.iter()) {
            (node.private_ip, node.ssh) = (runner.node().private_ip, runner.node().ssh);
        }

        let new = self.txn.seen.nodes.iter().filter(|node| !node.is_master() && self.txn.seen.is_new(node));
        if let Some(launched) = new.filter_map(|node| node.launched).min() {
            self.wanted.note_launch(self.txn.provider().now() - launched);
        }

        self.stage = Stage::Committing;
        let json = self.wanted.to_json()?;
        if let Some(hash) = &mut self.txn.record_hash {
            let mut report =
                runners[0].step("record", Request::WriteRecord { json: &json, replaces: hash }).await?;
            *hash = report.remove("hash").unwrap_or_default();
        }
        let (limits, all) = (self.limits(2), &self.txn.seen.nodes);
        let arm = |StepRunner { member, .. }: &StepRunner| {
            let json = (member.node.is_master() && self.txn.record_hash.is_none()).then_some(json.as_str());
            Some(Request::ArmGuard {
                record: &self.wanted,
                limits: limits.clone(),
                member: member.clone(),
                all,
                json,
            })
        };
        let reports = on_each(runners, "limits", arm).await?;
        self.notes.home_free_kb = reports.iter().find_map(|report| report.get("home_free_kb")?.parse().ok());
        if self.wanted.template.heal && self.start.is_some() && self.launcher()?.preflight().master.is_some()
        {
            if let Some(healer) = &self.healer {
                healer.send(&mut runners[0]).await?;
            }
            runners[0].step("healing", Request::StartHealer(&self.wanted)).await?;
        }
        self.notes.stopwatch.lap("set-up");
        Ok(None)
    }

    pub(super) fn uses_nfs(&self, nodes: usize) -> bool {
        let template = &self.wanted.template;
        // With no worker left, the master must still forget their addresses.
        (template.share_home || !template.volumes.is_empty())
            && (nodes > 1 || template.resized.is_some())
            && !self.txn.provider().capabilities().shares_home
    }

    async fn join(&mut self, runners: &mut [StepRunner]) -> Result<()> {
        let template = &self.wanted.template;
        let has_gpus = |runner: &StepRunner| runner.node().gpus().count > 0;
        if let [master, workers @ .., last] = &*runners {
            // Jobs on the master must not lose it to a change of workers.
            if self.start.is_some() {
                self.wanted.master_runs_jobs =
                    template.master_runs_jobs(has_gpus(master), workers.iter().chain([last]).any(has_gpus));
            }
            self.wanted.worker_shape = Some(last.member.shape(true));
        }
        if let Some(runs_jobs) = template.master.run_jobs.filter(|_| template.size == 1) {
            self.wanted.master_runs_jobs = runs_jobs;
        }
        runners[0].member.runs_jobs = self.wanted.master_runs_jobs;
        let Facts { uid, home, .. } = runners[0].member.facts.clone();
        if let Some(odd) = runners.iter().find(|runner| runner.member.facts.uid != uid) {
            let (user, node, other) = (&template.user, odd.node().name(), odd.member.facts.uid);
            return Err(Error::failed(format!("{user} has uid {uid} on the master but {other} on {node}"))
                .hint("choose a `user` that none of the images has"));
        }
        introduce(&self.wanted, runners).await?;

        if !template.volumes.is_empty() && self.start.is_some() {
            self.mount_volumes(&mut runners[0]).await?;
        }

        if self.uses_nfs(runners.len()) {
            let template = &self.wanted.template;
            let volumes = template.volumes.iter().map(|volume| volume.table.mount.0.as_str());
            let folders = BTreeSet::from_iter(volumes.chain(template.share_home.then_some(home.as_str())));
            let folders = Vec::from_iter(folders);
            runners[0].step("NFS", Request::Share { is_master: true, folders: &folders }).await?;
            let mount = |_: &StepRunner| Some(Request::Share { is_master: false, folders: &folders });
            on_each(&mut runners[1..], "mounting", mount).await?;
        }
        Ok(())
    }
}
