//! `jobs --prune`: removes the snapshots of jobs that have ended.

use std::time::Duration;

use indicatif::HumanBytes;

use super::series::Series;
use crate::model::{Error, Result, text};
use crate::ops::files::{SNAPSHOT_OUTPUT, fields};
use crate::ops::{Env, NodeChoice};

#[derive(serde::Serialize)]
pub struct ListedSnapshot {
    pub id: String,
    /// Those that ran in it.
    pub jobs: Vec<String>,
    pub unfetched_files: u64,
    pub unfetched_bytes: u64,
    #[serde(skip)]
    digest: String,
    #[serde(skip)]
    example: String,
}

impl ListedSnapshot {
    fn describe(&self) -> String {
        let (files, size) = (text::count(self.unfetched_files, "file"), HumanBytes(self.unfetched_bytes));
        let (owner, way) = match self.jobs.first() {
            Some(job) => (format!("job {job}"), format!("`gcluster get --job {job} FOLDER/`")),
            None => (
                format!("the snapshot {}", self.id),
                format!("`gcluster get .gcluster/snapshots/{} .`", self.id),
            ),
        };
        format!(
            "{owner} has {files} ({size}) of output that was not fetched, such as {}; {way} fetches it",
            self.example
        )
    }
}

/// All, or the one of `job`. Returns those that it removed, and those that it kept for their output.
pub async fn prune(
    env: &Env,
    name: Option<&str>,
    job: Option<&str>,
    older_than: Duration,
) -> Result<[Vec<ListedSnapshot>; 2]> {
    let master = env.log_in(&env.find_for_login(name).await?, NodeChoice::MASTER).await?.remote;
    let mut arguments = vec!["list".to_owned(), older_than.as_secs().to_string()];
    if let Some(job) = job {
        let series = Series::read(&master, job).await?;
        arguments
            .push(series.snapshot().ok_or_else(|| Error::usage(format!("job {job} has no snapshot")))?.id);
        if let Some(task) = series.latest().into_iter().find(|task| !task.has_ended()) {
            return Err(Error::failed(format!(
                "job {} is still {} in that snapshot",
                task.id(),
                task.latest().state
            ))
            .hint("wait for it, or cancel it"));
        }
    }
    let script = format!("{SNAPSHOT_OUTPUT}\n{}", include_str!("scripts/prune.sh"));
    let reply = master.ask(&script, &arguments, b"").await?;
    let listed = fields(&reply).filter_map(|line| {
        let line = line.to_string_lossy();
        let [id, jobs, digest, files, bytes, example] = Vec::from_iter(line.splitn(6, ' '))[..] else {
            return None;
        };
        Some(ListedSnapshot {
            id: id.to_owned(),
            jobs: jobs.split_terminator(',').map(String::from).collect(),
            unfetched_files: files.parse().ok()?,
            unfetched_bytes: bytes.parse().ok()?,
            digest: digest.to_owned(),
            example: example.to_owned(),
        })
    });
    let (mut kept, mut removed): (Vec<_>, Vec<_>) = listed.partition(|it| it.unfetched_files > 0);
    let reasons = Vec::from_iter(kept.iter().map(ListedSnapshot::describe));
    if !kept.is_empty() {
        match env.confirm(&reasons, "Remove that output too?").await {
            Ok(()) => removed.append(&mut kept),
            Err(refusal) => refusal.details.iter().for_each(|reason| env.events.warn(reason)),
        }
    }
    let arguments = removed.iter().flat_map(|it| [it.id.as_str(), it.digest.as_str()]);
    let gone = master.ask(&script, &Vec::from_iter(["remove"].into_iter().chain(arguments)), b"").await?;
    removed.retain(|it| fields(&gone).any(|id| *id == *it.id));
    Ok([removed, kept])
}
