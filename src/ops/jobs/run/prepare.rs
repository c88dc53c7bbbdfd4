//! Before the job: what the cluster lacks for it.

use super::Run;
use crate::model::{Cluster, Error, Result};
use crate::ops::jobs::fit::{Fit, Survey};
use crate::ops::jobs::queue::Queue;
use crate::ops::jobs::{cluster, requirements};
use crate::ops::{NodeChoice, UserSession, history};

impl Run<'_> {
    /// Logs in, and offers what the cluster lacks.
    pub(super) async fn prepare(&mut self) -> Result<(UserSession, Fit)> {
        let (env, request) = (self.env, self.request);
        let mut session = env.log_in(&self.found, NodeChoice::MASTER).await?;
        let mut survey = Survey::take(&session.remote).await?;
        if survey.has("pause") && self.launched.is_none() {
            self.found =
                self.launched.insert(cluster::resume(env, request, &self.found).await?).found.clone();
            session = env.log_in(&self.found, NodeChoice::MASTER).await?;
            survey = Survey::take(&session.remote).await?;
        }
        let (cluster @ Cluster { name, .. }, start) =
            (&self.found.cluster, self.found.cluster.start_command());
        let missing = Vec::from_iter(request.plugins().filter(|plugin| !survey.has(plugin)));
        let lack = |plugin| match plugin {
            "slurm" => history::no_slurm(name),
            _ => Error::failed(format!("{name} has no Apptainer, which runs containers"))
                .hint(format!("`gcluster runplugin apptainer {name}` adds it now")),
        };
        // No offer is made for a job that could not run then either.
        let mut fit =
            survey.fit(cluster, &request.job, &request.gpus).map_err(|error| match missing[..] {
                ["slurm", ..] => lack("slurm").and(error),
                _ => error,
            })?;
        if (request.down || !self.inputs.environment.secrets.is_empty()) && !survey.has("events") {
            return Err(Error::failed(format!(
                "--down and secrets need a service that an older gcluster did not give {name}"
            ))
            .hint(format!("`{start}` adds it, and leaves its jobs alone")));
        }
        if let Some(deadline) = &request.deadline {
            let record = session.access.view().await?.record;
            let (terms, price) =
                deadline.quote(&*self.found.provider, &record, &request.job, env.system.now()).await?;
            if !survey.has("deadlines") {
                return Err(Error::failed(format!(
                    "the gcluster on the master of {name} is older, and knows no deadlines"
                ))
                .hint(format!("`{start}` renews it, and leaves its jobs alone")));
            } else if survey.has("slurm") && !Queue(session.remote.clone()).is_empty().await? {
                return Err(Error::usage(format!(
                    "a job with a deadline needs the workers to itself, and {name} has other jobs"
                ))
                .hint("wait for those, or give `run` a new name for another cluster"));
            }
            if !self.is_new {
                env.events.notice(price);
            }
            fit.excluded.extend(record.master_runs_jobs.then(|| "master".to_owned()));
            self.deadline = Some(terms);
        }
        for plugin in missing {
            // A start has been agreed to for this job's sake, and Ctrl-C could no longer end a question.
            if self.launched.is_none() {
                cluster::offer_plugin(env, cluster, plugin, lack(plugin)).await?;
            }
            cluster::add_plugin(env, &session.access, plugin).await?;
        }
        if self.inputs.sync.is_some() && !self.is_new {
            requirements::update(env, &session).await?;
        }
        Ok((session, fit))
    }
}
