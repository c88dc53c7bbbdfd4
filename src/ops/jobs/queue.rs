//! Slurm's queue on the master: submitting, listing, following and cancelling.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::job::Job;
use crate::model::{Error, ErrorContext, Kind, Lines, Result};
use crate::ops::files::BUFFER;
use crate::ports::{Events, Remote, Stream};

/// Such as `12`, or `12_3` for one task of an array.
pub fn is_job_id(text: &str) -> bool {
    text.splitn(2, '_').all(|part| part.parse::<u32>().is_ok() && !part.starts_with('+'))
}

#[derive(Serialize)]
pub struct Listed {
    pub id: String,
    pub name: String,
    /// Slurm's, in lower case.
    pub state: String,
    pub exit_code: Option<u8>,
    pub elapsed: String,
    pub nodes: String,
    /// Why it waits.
    pub reason: Option<String>,
}

/// As a shell would give it, from Slurm's state and its `status:signal`.
fn exit_code(state: &str, code: &str) -> Option<u8> {
    let (status, signal) = code.split_once(':')?;
    Some(match (status.parse().ok()?, signal.parse::<u8>().ok()?) {
        (0, 0) => u8::from(state != "COMPLETED"),
        (0, signal) => signal.saturating_add(128),
        (status, _) => status,
    })
}

/// From such as `CANCELLED by 2000`.
fn plain_state(state: &str) -> String {
    state.split(' ').next().unwrap_or_default().to_lowercase()
}

pub struct Queue(pub Remote);

impl Queue {
    pub async fn submit(&self, job: &Job, folder: &OsStr) -> Result<String> {
        let arguments: Vec<OsString> =
            [folder.to_owned()].into_iter().chain(job.sbatch_flags().into_iter().map(Into::into)).collect();
        let reply =
            self.0.ask(include_str!("scripts/submit.sh"), &arguments, job.script().as_bytes()).await?;
        Ok(String::from_utf8_lossy(&reply).trim().split(';').next().unwrap_or_default().to_owned())
    }

    /// Oldest first.
    pub async fn list(&self) -> Result<Vec<Listed>> {
        let reply = self.0.ask(include_str!("scripts/list-jobs.sh"), &[""], b"").await?;
        let mut jobs = BTreeMap::new();
        for line in String::from_utf8_lossy(&reply).lines() {
            let fields = Vec::from_iter(line.splitn(7, '|'));
            let [id, state, code, elapsed, nodes, reason, name] = fields[..] else { continue };
            let order: Vec<u64> = id.split('_').map(|part| part.parse().unwrap_or(u64::MAX)).collect();
            let job = Listed {
                id: id.to_owned(),
                name: name.to_owned(),
                state: plain_state(state),
                exit_code: exit_code(state, code),
                elapsed: elapsed.to_owned(),
                nodes: nodes.replace("None assigned", ""),
                reason: (state == "PENDING").then(|| reason.to_owned()),
            };
            jobs.insert((order, job.id.clone()), job);
        }
        Ok(jobs.into_values().collect())
    }

    /// With no ids, all of the user's. Returns those that it cancelled.
    pub async fn cancel(&self, ids: &[String]) -> Result<Vec<String>> {
        let reply = self.0.ask(include_str!("scripts/cancel.sh"), ids, b"").await?;
        Ok(String::from_utf8_lossy(&reply).lines().map(str::to_owned).collect())
    }

    /// Prints a job's output, or the latest job's. If it `follows`, it ends with the job, and as the job did.
    pub async fn show_log(&self, id: Option<&str>, follows: bool) -> Result<()> {
        let arguments = [id.unwrap_or_default(), if follows { "true" } else { "false" }];
        let (stream, parts) = tokio::io::duplex(BUFFER);
        let script = self.0.pipe(include_str!("scripts/follow.sh"), &arguments, tokio::io::empty(), stream);
        let mut log = Log::default();
        match tokio::join!(script, log.read(&self.0.events, parts)) {
            // As after SIGPIPE: 0 would say that the job has succeeded.
            (_, Ok(false)) if follows => {
                let message = format!("nothing reads the output of job {} any more", log.id);
                Err(Error::new(Kind::Job(141), message).hint(log.goes_on()))
            }
            (_, Ok(false)) => Ok(()),
            (Ok(_), Ok(true)) if follows => log.verdict(),
            (Ok(_), read) => read.map(drop),
            (Err(error), _) if log.id.is_empty() || !follows => Err(error),
            (Err(error), _) => Err(error.hint(log.goes_on())),
        }
    }
}

#[derive(Default)]
struct Log {
    id: String,
    /// The unfinished line of each task of an array.
    tasks: BTreeMap<String, Lines>,
    /// The id, state and exit code of each task.
    ends: Vec<(String, String, u8)>,
}

impl Log {
    /// Returns false if nobody reads the output any more.
    async fn read(&mut self, events: &Events, parts: impl AsyncRead + Unpin) -> Result<bool> {
        const WHAT: &str = "cannot read the job's output";
        let (mut parts, mut line, mut last_state) = (BufReader::new(parts), String::new(), String::new());
        while parts.read_line(&mut line).await.context(WHAT)? > 0 {
            match line.trim_end().split_once(' ').unwrap_or_default() {
                ("job", id) => self.id = id.to_owned(),
                ("queue", state) if state != last_state => {
                    last_state = state.to_owned();
                    if let Some(reason) = state.strip_prefix("PENDING ").filter(|reason| *reason != "None") {
                        events.status(format!("Job {} waits: {reason}", self.id));
                    }
                }
                ("log", part) => {
                    let (task, size) = part.split_once(' ').unwrap_or_default();
                    let mut bytes = (&mut parts).take(size.parse().context(WHAT)?);
                    let mut chunk = vec![0; 64 << 10];
                    while let count @ 1.. = bytes.read(&mut chunk).await.context(WHAT)? {
                        if !events.write(Stream::Out, &self.label(task, &chunk[..count]))? {
                            return Ok(false);
                        }
                    }
                }
                ("end", end) => {
                    if let [id, state, code] = end.split('|').collect::<Vec<_>>()[..] {
                        let code = exit_code(state, code).unwrap_or(1);
                        self.ends.push((id.to_owned(), plain_state(state), code));
                    }
                }
                _ => {}
            }
            line.clear();
        }
        let rest: Vec<u8> =
            self.tasks.iter_mut().flat_map(|(task, lines)| lines.labelled_rest(task)).collect();
        events.write(Stream::Out, &rest)
    }

    /// One job's bytes pass as they are; an array's lines each get their task's id.
    fn label(&mut self, task: &str, bytes: &[u8]) -> Vec<u8> {
        if task == self.id {
            return bytes.to_vec();
        }
        self.tasks.entry(task.to_owned()).or_default().labelled(task, bytes)
    }

    fn goes_on(&self) -> String {
        format!("the job goes on, unless it has ended; `gcluster logs -f {}` follows it again", self.id)
    }

    fn verdict(&self) -> Result<()> {
        let failed: Vec<_> = self.ends.iter().filter(|(.., code)| *code != 0).collect();
        let describe = |(id, state, code): &(String, String, u8)| match state.as_str() {
            "failed" => format!("job {id} failed with status {code}"),
            state => format!("job {id} ended as {state}"),
        };
        match (&self.ends[..], failed.first()) {
            ([], _) => Err(Error::failed(format!("Slurm has no record of how job {} ended", self.id))),
            (_, None) => Ok(()),
            ([only], _) => Err(Error::new(Kind::Job(only.2), describe(only))),
            (all, Some((.., code))) => {
                let share = format!("{} of the {} tasks", failed.len(), all.len());
                let error = Error::new(Kind::Job(*code), format!("{share} of job {} failed", self.id));
                Err(error.details(failed.iter().take(20).map(|end| describe(end))))
            }
        }
    }
}
