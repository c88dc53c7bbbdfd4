//! A job together with its reruns, as the master has them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::record::JobRecord;
use crate::model::{Accounting, Error, JobTask, Result, split_job_id};
use crate::ops::files::{GetFlags, Snapshot, on_node};
use crate::ports::Remote;

/// For `Accounting::parse`. With no job, it is of all.
pub async fn read_accounting(master: &Remote, job: Option<u32>) -> Result<String> {
    let job = job.map(|it| it.to_string()).unwrap_or_default();
    let reply = master.ask(include_str!("scripts/read-jobs.sh"), &[job], b"").await?;
    Ok(String::from_utf8_lossy(&reply).into_owned())
}

pub fn parse_id(id: &str) -> Result<(u32, Option<u32>)> {
    split_job_id(id).ok_or_else(|| {
        Error::usage(format!("{id:?} is not a job's id, such as 12 or 12_3"))
            .hint("`gcluster jobs` lists them")
    })
}

pub struct Series {
    pub accounting: Accounting,
    /// The job or task that was asked for.
    pub id: (u32, Option<u32>),
    /// None unless `run` submitted it.
    pub record: Option<JobRecord>,
    /// Oldest first.
    pub jobs: Vec<u32>,
}

impl Series {
    pub async fn read(master: &Remote, id: &str) -> Result<Self> {
        Self::new(Accounting::parse(&read_accounting(master, Some(parse_id(id)?.0)).await?), id)
    }

    pub fn new(accounting: Accounting, typed: &str) -> Result<Self> {
        let id @ (job, _) = parse_id(typed)?;
        if accounting.tasks_of(id).next().is_none() {
            return Err(Error::failed(format!("there is no job {typed}")).hint("`gcluster jobs` lists them"));
        }
        let record = accounting.records.get(&job).map(|json| JobRecord::parse(job, json)).transpose()?;
        let first = record.as_ref().and_then(|it| it.rerun_of).unwrap_or(job);
        let is_rerun =
            |job: u32, json| JobRecord::parse(job, json).is_ok_and(|it| it.rerun_of == Some(first));
        let reruns = accounting.records.iter().filter(|(job, json)| is_rerun(**job, json)).map(|it| *it.0);
        let jobs = [first].into_iter().chain(reruns).collect();
        Ok(Self { accounting, id, record, jobs })
    }

    /// The latest run of each task of the first job, or of the task that was asked for.
    pub fn latest(&self) -> Vec<&JobTask> {
        let all = self.jobs.iter().flat_map(|job| self.accounting.tasks_of((*job, self.id.1)));
        BTreeMap::from_iter(all.map(|task| (task.number, task))).into_values().collect()
    }

    pub fn values(&self, task: &JobTask) -> Vec<(&str, &str)> {
        self.record
            .as_ref()
            .zip(task.number)
            .map(|(it, number)| it.job.values(number.into()))
            .unwrap_or_default()
    }

    pub fn snapshot(&self) -> Option<Snapshot> {
        Some(Snapshot { id: self.record.as_ref()?.snapshot.clone()? })
    }

    pub fn is_pruned(&self) -> bool {
        self.snapshot().is_some_and(|it| !self.accounting.snapshots.contains(&it.id))
    }

    /// As scripts take it, whether or not it still exists.
    pub fn folder(&self) -> OsString {
        let started_in = || self.accounting.tasks_of(self.id).next().map(|it| it.folder.clone().into());
        self.record.as_ref().map(|it| it.folder.0.clone()).or_else(started_in).unwrap_or_default()
    }

    pub fn require_folder(&self) -> Result<OsString> {
        if self.is_pruned() {
            let commit = self.record.as_ref().and_then(|it| it.commit.as_ref());
            let code = commit.map(|it| {
                format!(
                    "its code was commit {:.12}{}",
                    it.id,
                    if it.is_clean { "" } else { ", with changes" }
                )
            });
            return Err(Error::failed(format!(
                "the snapshot of job {} was pruned, with the files that it wrote there",
                self.id.0
            ))
            .details(code)
            .hint(format!("`gcluster jobs {}` shows its command, for a new `gcluster run`", self.id.0)));
        }
        Ok(self.folder())
    }

    /// Each `{name}` becomes the task's value, or without a task a `*`. A path from `~` becomes a full one.
    pub fn fill(&self, pattern: &str, task: Option<&JobTask>) -> Result<String> {
        let (mut filled, mut rest) = match pattern.strip_prefix("~/") {
            Some(rest) => (format!("{}/", self.accounting.home), rest),
            None => (String::new(), pattern),
        };
        let swept =
            Vec::from_iter(self.record.iter().flat_map(|it| &it.job.sweeps).map(|it| it.name.as_str()));
        let is_array = self.accounting.tasks_of(self.id).next().is_some_and(|it| it.number.is_some());
        let known = Vec::from_iter(swept.into_iter().chain(is_array.then_some("task")));
        while let Some((before, (name, after))) =
            rest.split_once('{').and_then(|(a, b)| Some((a, b.split_once('}')?)))
        {
            if !known.contains(&name) {
                let error = Error::usage(format!(
                    "job {} has no value called `{name}`, which {pattern} names",
                    self.id.0
                ));
                return Err(if is_array {
                    error.suggest(name, &known)
                } else {
                    error.hint("it is not a sweep or an array")
                });
            }
            let value = |task: &JobTask| {
                let swept = self.values(task).into_iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
                swept.unwrap_or(task.number.unwrap_or_default().to_string())
            };
            filled += &format!("{before}{}", task.map_or("*".to_owned(), value));
            rest = after;
        }
        Ok(filled + rest)
    }
}

/// For `get --job`: sets where paths start, and returns them with the job's values in them.
pub async fn locate_files(
    master: &Remote,
    id: &str,
    sources: &[OsString],
    flags: &mut GetFlags,
) -> Result<Vec<OsString>> {
    let series = Series::read(master, id).await?;
    let task = series.accounting.tasks_of(series.id).next().filter(|_| series.id.1.is_some());
    let fill = |source: &OsString| {
        source.to_str().map_or(Ok(source.clone()), |it| series.fill(it, task).map(OsString::from))
    };
    let sources = sources.iter().map(fill).collect::<Result<Vec<_>>>()?;
    if !sources.is_empty() && sources.iter().all(|it| Path::new(it).is_absolute()) {
        return Ok(sources);
    }
    (flags.folder, flags.snapshot) = (Some(series.require_folder()?), series.snapshot());
    flags.only_output = sources.is_empty();
    match (flags.only_output, &flags.snapshot) {
        (false, _) => Ok(sources),
        (true, Some(_)) => Ok(vec![on_node(OsStr::new("."))]),
        (true, None) => Err(Error::usage(format!(
            "job {id} has no snapshot, so its output cannot be told from other files"
        ))
        .hint(format!("name what to fetch, as in `gcluster get --job {id} out .`"))),
    }
}
