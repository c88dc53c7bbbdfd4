//! The job itself: its files, its submission, and its output.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Detached, End, Run};
use crate::model::{Commit, Error, Result, paths};
use crate::ops::files::Sync;
use crate::ops::jobs::fit::Fit;
use crate::ops::jobs::job::Placement;
use crate::ops::jobs::queue::Queue;
use crate::ops::jobs::record::{FORMAT, JobRecord, Word};
use crate::ops::jobs::terminal;
use crate::ops::{UserSession, watch};

impl Run<'_> {
    /// Returns the commit that was sent.
    async fn send_project(&self, session: &UserSession) -> Result<Option<Commit>> {
        let Some(listed) = self.inputs.sync.as_ref().map(|it| &it.project) else {
            return Ok(self.request.repeat.as_ref().and_then(|it| it.record.commit.clone()));
        };
        let before = listed.commit()?;
        // It was first listed only to find faults early, and a launch may have taken minutes since.
        let mut sync = Sync::new(&listed.root, None, listed.flags)?;
        match &self.inputs.snapshot {
            Some(snapshot) => snapshot.make(&sync, session).await?,
            None => drop(sync.send(session, false).await?),
        }
        let after = sync.project.commit()?;
        Ok(after.clone().map(|it| Commit { is_clean: it.is_clean && after == before, ..it }))
    }

    async fn submit(&self, session: &UserSession, queue: &Queue, fit: Fit) -> Result<String> {
        let (Self { request, inputs, .. }, master) = (self, &session.remote);
        let (job, environment, repeat) = (&request.job, &inputs.environment, request.repeat.as_ref());
        let pull = async {
            if let Some(image) = &job.image { image.pull(master, environment).await } else { Ok(()) }
        };
        let (commit, ()) = tokio::try_join!(self.send_project(session), pull)?;
        let env_files = inputs.template.iter().flat_map(|it| &it.env_file).chain(&request.environment.files);
        let record = JobRecord {
            format: FORMAT,
            rerun_of: repeat.and_then(|it| it.record.rerun_of),
            submission: self.submission.clone(),
            snapshot: inputs.snapshot.as_ref().map(|it| it.id.clone()),
            folder: Word(inputs.folder.clone()),
            commit,
            job: job.clone(),
            gpus: fit.gpus,
            gpu_model: request.gpus.model.clone(),
            variables: environment.variables.clone(),
            secrets: environment.secrets.keys().cloned().collect(),
            env_files: env_files.flat_map(std::path::absolute).map(|path| Word(path.into())).collect(),
            has_cpu_share: fit.has_cpu_share,
            has_deadline: self.deadline.is_some(),
            has_terminal: request.has_terminal,
        };
        let has_secrets = !environment.secrets.is_empty();
        let secrets_file =
            has_secrets.then(|| format!("/run/gcluster-secrets/{}/{}.env", master.user, self.submission));
        let placement = Placement {
            fit,
            tasks: repeat.map_or(&[], |it| &it.tasks),
            after: &request.after,
            has_terminal: request.has_terminal,
            volumes: inputs
                .template
                .iter()
                .flat_map(|it| &it.volumes)
                .map(|it| it.table.mount.0.clone())
                .collect(),
            environment,
            secrets_file: secrets_file.unwrap_or_default(),
            id: &self.submission,
            deadline: self.deadline.clone(),
        };
        queue.submit(&record, &placement).await
    }

    async fn discard_snapshot(&self, session: &UserSession) {
        if let Some(snapshot) = self.inputs.snapshot.as_ref().filter(|_| self.request.repeat.is_none()) {
            snapshot.discard(&session.remote).await;
        }
    }

    pub(super) async fn work(&self, session: &UserSession, queue: &Queue, fit: Fit) -> Result<End> {
        let (Self { env, request, inputs, .. }, master) = (self, &session.remote);
        let fetch = inputs.fetch.run(env, master, &inputs.folder, inputs.snapshot.as_ref());
        let submitted = self.submit(session, queue, fit).await;
        if submitted.is_err() {
            self.discard_snapshot(session).await;
        }
        let id = submitted?;
        self.may_have_run.store(true, Ordering::Relaxed);
        if request.has_terminal {
            let Some((id, verdict)) = terminal::attach(session, &self.submission).await? else {
                self.may_have_run.store(false, Ordering::Relaxed);
                self.discard_snapshot(session).await;
                return Err(Error::failed("the job did not get its nodes"));
            };
            self.job_id.get_or_init(|| id);
            return Ok(End::Finished(verdict, fetch.await));
        }
        let id = self.job_id.get_or_init(|| id);
        env.events.status(format!("Submitted job {id}."));
        let is_run = |task: &u64| {
            request.repeat.as_ref().is_none_or(|it| it.tasks.binary_search(&(*task as u32)).is_ok())
        };
        let tasks = Vec::from_iter(request.job.sweep_tasks().filter(is_run));
        for task in tasks.iter().take(50) {
            env.events.status(format!("  {id}_{task}: {}", request.job.label(*task)));
        }
        if self.request.detach {
            let has_healer =
                format!("systemctl is-active --quiet gcluster-heal || ! flock -n {} true", paths::WATCHERS);
            let is_healed = !master
                .as_root()
                .ask(&format!("if {has_healer}; then echo yes; fi"), &[""], b"")
                .await?
                .is_empty();
            return Ok(End::Detached(Detached {
                cluster: self.name().to_owned(),
                id: id.clone(),
                is_healed,
                tasks,
            }));
        }
        let log = queue.show_log(Some(id), true, request.shown_values);
        let verdict = tokio::select! { verdict = log => verdict?, never = self.heal() => never };
        Ok(End::Finished(verdict, fetch.await))
    }

    /// A cluster that was made for this job has nobody else to replace a lost worker.
    async fn heal<T>(&self) -> T {
        if self.is_new && !self.inputs.template.as_ref().is_some_and(|template| template.heal) {
            let interval = Duration::from_secs(10);
            let settings = watch::Settings {
                interval,
                step: u32::MAX,
                grow_after: 20,
                shrink_after: 300,
                is_quiet: true,
                ..watch::Settings::default()
            };
            if let Err(error) = Box::pin(watch::watch_cluster(self.env, self.found.clone(), &settings)).await
            {
                self.env.events.warn(format!("lost workers are no longer replaced: {}", error.message));
            }
        }
        std::future::pending().await
    }
}
