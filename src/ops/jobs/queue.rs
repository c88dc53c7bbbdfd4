//! Slurm's queue on the master: submitting, following and cancelling.

use std::collections::BTreeMap;
use std::ffi::OsString;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::environment::to_input;
use super::job::{Job, Placement};
use super::record::JobRecord;
use crate::model::{Error, ErrorContext, Kind, Lines, Result, job_exit_code, job_state, split_job_id, text};
use crate::ops::files::BUFFER;
use crate::ports::{Events, Remote, Stream};

pub struct Queue(pub Remote);

impl Queue {
    /// Returns the job's id. An interactive job is only made ready, and has none yet.
    pub async fn submit(&self, record: &JobRecord, placement: &Placement<'_>) -> Result<String> {
        let (Placement { environment, secrets_file, id, after, .. }, user) = (placement, &self.0.user);
        if !environment.secrets.is_empty() {
            // An empty one ends them, so that a job can tell that it has them all.
            let mut input = to_input(environment.secrets.iter().map(|(name, value)| (name, &**value)));
            input.push(0);
            self.0
                .as_root()
                .ask(include_str!("scripts/store-secrets.sh"), &[user, secrets_file], &input)
                .await?;
        }
        let (job, json) = (&record.job, serde_json::to_string(record).context("cannot store the job")?);
        let log = match job.is_array() {
            _ if placement.has_terminal => "",
            true => "%A_%a.log",
            false => "%j.log",
        };
        let own = [secrets_file.clone(), (*id).to_owned(), after.join(" "), log.to_owned()];
        let words = own.into_iter().chain(job.sbatch_flags(placement)).map(OsString::from);
        let arguments = Vec::from_iter([record.folder.0.clone()].into_iter().chain(words));
        let input = format!("{json}\n{}", job.script(placement));
        let reply = self.0.ask(include_str!("scripts/submit.sh"), &arguments, input.as_bytes()).await?;
        Ok(String::from_utf8_lossy(&reply).trim().to_owned())
    }

    pub async fn is_empty(&self) -> Result<bool> {
        Ok(self.0.ask("squeue --noheader --all --format %i", &[""], b"").await?.is_empty())
    }

    /// Whether anyone has submitted any but this one, and gcluster's own checks.
    pub async fn has_had_other_jobs(&self, id: &str) -> Result<bool> {
        let script = r#"{ sacct --noheader --allocations --allusers --parsable2 --starttime 1970-01-02 --format jobid,jobname
            squeue --noheader --all --states all --format '%i|%j'; } | awk -F'[_|]' -v id="$1" '$1 != id && $2 != "gcluster-check"'"#;
        Ok(!self.0.ask(script, &[id], b"").await?.is_empty())
    }

    /// With no ids, all of the user's. Returns those that it cancelled.
    pub async fn cancel(&self, ids: &[String]) -> Result<Vec<String>> {
        let reply = self.0.ask(include_str!("scripts/cancel.sh"), ids, b"").await?;
        Ok(String::from_utf8_lossy(&reply).lines().map(str::to_owned).collect())
    }

    /// Prints a job's output, or the latest job's. If it `follows`, it ends with the job, and the inner result is the job's.
    pub async fn show_log(&self, id: Option<&str>, follows: bool, values: ShownValues) -> Result<Result<()>> {
        let arguments = [id.unwrap_or_default(), if follows { "true" } else { "false" }];
        let (stream, parts) = tokio::io::duplex(BUFFER);
        let script = self.0.pipe(include_str!("scripts/follow.sh"), &arguments, tokio::io::empty(), stream);
        let mut log = Log { values, ..Log::default() };
        match tokio::join!(script, log.read(&self.0.events, parts)) {
            // As after SIGPIPE: 0 would say that the job has succeeded.
            (_, Ok(false)) if follows => {
                let message = format!("nothing reads the output of job {} any more", log.id);
                Err(Error::new(Kind::Job(141), message).hint(log.goes_on()))
            }
            (_, Ok(false)) => Ok(Ok(())),
            (Ok(_), Ok(true)) if follows => Ok(log.verdict()),
            (Ok(_), read) => read.map(|_| Ok(())),
            (Err(error), _) if log.id.is_empty() || !follows => Err(error),
            (Err(error), _) => Err(error.hint(log.goes_on())),
        }
    }
}

/// Where a sweep's output says which values a task has.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum ShownValues {
    #[default]
    Nowhere,
    /// On stderr, before its first line.
    Once,
    OnEachLine,
}

#[derive(Default)]
struct Log {
    id: String,
    job: Option<Job>,
    values: ShownValues,
    /// The label and the unfinished line of each task of an array.
    tasks: BTreeMap<String, (String, Lines)>,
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
                ("record", json) => self.job = JobRecord::parse(0, json).ok().map(|it| it.job),
                ("note", text) => events.warn(text),
                ("queue", state) if state != last_state => {
                    last_state = state.to_owned();
                    if let Some(reason) = state.strip_prefix("PENDING ").filter(|reason| *reason != "None") {
                        // `run` sets no time to begin at, but a requeue does.
                        let reason = reason
                            .replace("BeginTime", "it was requeued, and starts again once it has its nodes");
                        events.status(format!("Job {} waits: {reason}", self.id));
                    }
                }
                ("log", part) => {
                    let (task, size) = part.split_once(' ').unwrap_or_default();
                    let mut bytes = (&mut parts).take(size.parse().context(WHAT)?);
                    let mut chunk = vec![0; 64 << 10];
                    while let count @ 1.. = bytes.read(&mut chunk).await.context(WHAT)? {
                        if !events.write(Stream::Out, &self.label(events, task, &chunk[..count]))? {
                            return Ok(false);
                        }
                    }
                }
                ("end", end) => {
                    if let [id, state, code] = end.split('|').collect::<Vec<_>>()[..] {
                        let code = job_exit_code(state, code).unwrap_or(1);
                        self.ends.push((id.to_owned(), job_state(state), code));
                    }
                }
                _ => {}
            }
            line.clear();
        }
        let rest: Vec<u8> =
            self.tasks.values_mut().flat_map(|(label, lines)| lines.labelled_rest(label)).collect();
        events.write(Stream::Out, &rest)
    }

    /// One job's bytes pass as they are; an array's lines each get their task's id.
    fn label(&mut self, events: &Events, task: &str, bytes: &[u8]) -> Vec<u8> {
        if task == self.id {
            return bytes.to_vec();
        }
        let (label, lines) = self.tasks.entry(task.to_owned()).or_insert_with(|| {
            let number = split_job_id(task).and_then(|it| it.1);
            let values = self.job.as_ref().zip(number).map(|(job, number)| job.label(number.into()));
            let label = match (self.values, values.filter(|it| !it.is_empty())) {
                (ShownValues::OnEachLine, Some(values)) => text::printable(&format!("{task} {values}")),
                (shown, values) => {
                    values
                        .iter()
                        .filter(|_| shown == ShownValues::Once)
                        .for_each(|it| events.status(format!("{task} has {it}")));
                    task.to_owned()
                }
            };
            (label, Lines::default())
        });
        lines.labelled(label, bytes)
    }

    fn goes_on(&self) -> String {
        format!("the job goes on, unless it has ended; `gcluster logs -f {}` follows it again", self.id)
    }

    fn verdict(&self) -> Result<()> {
        let failed: Vec<_> = self.ends.iter().filter(|(.., code)| *code != 0).collect();
        let describe = |(id, state, code): &(String, String, u8)| match state.as_str() {
            "failed" => format!("job {id} failed with status {code}"),
            "timeout" => format!("job {id} ended as timeout: it reached its time limit"),
            state => format!("job {id} ended as {state}"),
        };
        match (&self.ends[..], failed.first()) {
            ([], _) => Err(Error::failed(format!("Slurm has no record of how job {} ended", self.id))),
            (_, None) => Ok(()),
            ([only], _) => Err(Error::new(Kind::Job(only.2), describe(only))),
            (all, Some((.., code))) => {
                let share = format!("{} of the {} tasks", failed.len(), all.len());
                let error = Error::new(Kind::Job(*code), format!("{share} of job {} failed", self.id));
                let again = self
                    .job
                    .iter()
                    .map(|_| format!("`gcluster rerun {} --failed` runs just those again", self.id));
                Err(again.fold(error, Error::hint).details(failed.iter().take(20).map(|end| describe(end))))
            }
        }
    }
}
