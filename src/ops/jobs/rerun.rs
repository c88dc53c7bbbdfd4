//! `rerun`: a job again, or just its tasks that failed.

use std::path::PathBuf;

use super::environment::EnvironmentFlags;
use super::fit::GpuRequest;
use super::record::JobRecord;
use super::run::{Folder, RunRequest};
use super::series::{Series, parse_id};
use crate::model::{Error, JobTask, Result, text};
use crate::ops::files::shown;
use crate::ops::{Env, NodeChoice};

pub struct Repeat {
    /// The earlier job's, with `rerun_of` set.
    pub record: JobRecord,
    /// None if it is not an array.
    pub tasks: Vec<u32>,
}

/// What `run` is to be asked for. None if there is nothing to run.
pub async fn plan_rerun(
    env: &Env,
    name: Option<&str>,
    id: &str,
    only_failed: bool,
) -> Result<Option<RunRequest>> {
    parse_id(id)?;
    let found = env.find_for_login(name).await?;
    let series = Series::read(&env.log_in(&found, NodeChoice::MASTER).await?.remote, id).await?;
    let Some(mut record) = series.record.clone() else {
        let line = series.latest().first().map(|task| format!("it was submitted as: {}", task.submit_line));
        return Err(Error::failed(format!(
            "gcluster has no record of job {id}: `sbatch` or an older gcluster submitted it"
        ))
        .details(line)
        .hint("submit it again in the same way"));
    };
    let folder = series.require_folder()?;
    if record.has_terminal {
        return Err(
            Error::usage(format!("job {id} was interactive")).hint("`gcluster run --pty` starts another")
        );
    }
    let mut tasks = series.latest();
    tasks.retain(|task| series.accounting.tasks.contains_key(&(series.id.0, task.number)));
    let unfinished = Vec::from_iter(tasks.iter().copied().filter(|task| !task.has_ended()));
    if let Some(first) = unfinished.first().filter(|_| !only_failed) {
        return Err(Error::failed(format!(
            "job {} is still {}, and a rerun would write to the same files",
            first.id(),
            first.latest().state
        ))
        .hint(format!(
            "wait for it, or `gcluster cancel {}`; --failed runs only the tasks that have failed",
            first.job
        )));
    } else if !unfinished.is_empty() {
        env.events
            .status(format!("Left out: {} that may still fail.", text::count(unfinished.len(), "task")));
    }
    tasks.retain(|task: &&JobTask| !only_failed || task.latest().exit_code.is_some_and(|code| code != 0));
    if tasks.is_empty() {
        return Ok(None);
    }
    match record.snapshot {
        Some(_) => env.events.status(format!(
            "It runs in the snapshot of job {}, with the files that are there now.",
            series.jobs[0]
        )),
        None => {
            env.events.warn(format!(
                "job {id} had no snapshot, so this runs whatever is in {} now",
                shown(&folder)
            ));
            record.commit = None;
        }
    }
    if record.has_deadline {
        env.events.warn(format!("the deadline of job {id} does not hold for this one"));
    }
    record.rerun_of = Some(series.jobs[0]);
    let files = record.env_files.iter().map(|file| PathBuf::from(&file.0));
    let environment = EnvironmentFlags {
        variables: Vec::new(),
        files: files.filter(|file| !record.secrets.is_empty() && file.exists()).collect(),
        secrets: record.secrets.iter().map(|name| name.0.clone()).collect(),
    };
    Ok(Some(RunRequest {
        name: Some(found.cluster.name.clone()),
        job: record.job.clone(),
        gpus: GpuRequest { model: record.gpu_model.clone(), count: Some(record.gpus) },
        folder: Folder::OnMaster(folder),
        environment,
        repeat: Some(Repeat { record, tasks: tasks.iter().flat_map(|task| task.number).collect() }),
        ..RunRequest::default()
    }))
}
