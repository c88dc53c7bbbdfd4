//! What the master knows of the cluster's jobs and events.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Attempt, Market, Report, as_timestamp};

#[derive(Clone, Serialize)]
pub struct ListedJob {
    pub id: String,
    pub name: String,
    /// Slurm's, in lower case.
    pub state: String,
    pub exit_code: Option<u8>,
    pub elapsed: String,
    pub nodes: String,
    /// Why it waits.
    pub reason: Option<String>,
    /// It waits to start again.
    pub requeued: bool,
    pub deadline: Option<DeadlineStatus>,
    /// Only for a job that is asked for by its id.
    #[serde(flatten)]
    pub details: Option<JobDetails>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Commit {
    pub id: String,
    /// The folder had no change from it, and no file that git neither tracks nor ignores.
    pub is_clean: bool,
}

/// What one task was given, and what became of it.
#[derive(Clone, Serialize)]
pub struct JobDetails {
    /// For a job that is not `run`'s, the line that submitted it.
    pub command: Vec<String>,
    pub setup: Option<String>,
    pub image: Option<String>,
    pub values: Map<String, Value>,
    pub commit: Option<String>,
    pub is_clean: Option<bool>,
    pub folder: String,
    /// `kept` or `pruned`, if it had one.
    pub snapshot: Option<&'static str>,
    /// The last time that a sync changed its files before it had ended.
    #[serde(serialize_with = "as_timestamp")]
    pub changed_by_sync: Option<i64>,
    #[serde(serialize_with = "as_timestamp")]
    pub submitted: Option<i64>,
    #[serde(serialize_with = "as_timestamp")]
    pub started: Option<i64>,
    #[serde(serialize_with = "as_timestamp")]
    pub ended: Option<i64>,
    /// On each node.
    pub gpus: Option<u32>,
    pub cost: Option<f64>,
    /// Those that have started.
    pub attempts: Vec<Attempt>,
    pub rerun_of: Option<String>,
    pub reruns: Vec<String>,
}

/// How a job with a deadline is getting on.
#[derive(Clone, Serialize)]
pub struct DeadlineStatus {
    pub due: String,
    /// Below 0 if it will be late.
    pub slack_seconds: i64,
    pub work_left_seconds: i64,
    pub changeover_seconds: i64,
    /// Dollars, against the same work on demand.
    pub saving: f64,
    /// None while it lacks workers.
    pub market: Option<Market>,
    pub zone: Option<String>,
    pub why: String,
    pub spot_tries: u32,
}

/// Such as `12`, or `12_3` for one task of an array.
pub fn is_job_id(text: &str) -> bool {
    text.splitn(2, '_').all(|part| part.parse::<u32>().is_ok() && !part.starts_with('+'))
}

/// As a shell would give it, from Slurm's state and its `status:signal`.
pub fn job_exit_code(state: &str, code: &str) -> Option<u8> {
    let (status, signal) = code.split_once(':')?;
    Some(match (status.parse().ok()?, signal.parse::<u8>().ok()?) {
        (0, 0) => u8::from(state != "COMPLETED"),
        (0, signal) => signal.saturating_add(128),
        (status, _) => status,
    })
}

/// From such as `CANCELLED by 2000`.
pub fn job_state(state: &str) -> String {
    state.split(' ').next().unwrap_or_default().to_lowercase()
}

impl ListedJob {
    fn parse(line: &str) -> Option<Self> {
        let [id, state, code, elapsed, nodes, reason, requeues, name] =
            Vec::from_iter(line.splitn(8, '|'))[..]
        else {
            return None;
        };
        let waits = state == "PENDING";
        Some(Self {
            id: id.to_owned(),
            name: name.to_owned(),
            state: job_state(state),
            exit_code: job_exit_code(state, code),
            elapsed: elapsed.to_owned(),
            nodes: nodes.replace("None assigned", ""),
            reason: waits.then(|| reason.to_owned()),
            requeued: waits && requeues.parse().is_ok_and(|count: u32| count > 0),
            deadline: None,
            details: None,
        })
    }

    /// It is that job or task, or a task of that job.
    pub fn is(&self, id: &str) -> bool {
        self.id.strip_prefix(id).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
    }
}

/// Each oldest first.
pub struct History {
    /// None without Slurm.
    pub jobs: Option<Vec<ListedJob>>,
    /// One of them has a deadline.
    pub has_due_job: bool,
    /// As they are posted. None if an older gcluster has last started the cluster.
    pub events: Option<Vec<Value>>,
    /// The last post that failed: its time, the host, and the HTTP status if there was one.
    pub undelivered: Option<(i64, String, u16)>,
}

impl History {
    pub fn from_report(report: &Report) -> Self {
        let lines =
            |prefix| report.iter().filter(move |(key, _)| key.starts_with(prefix)).map(|(_, line)| line);
        let jobs = lines("job.").filter_map(|line| ListedJob::parse(line));
        let jobs = BTreeMap::from_iter(jobs.filter(|job| job.name != "gcluster-check").map(|job| {
            let order = Vec::from_iter(job.id.split('_').map(|part| part.parse().unwrap_or(u64::MAX)));
            ((order, job.id.clone()), job)
        }));
        let events = lines("event.").filter_map(|line| serde_json::from_str(line).ok());
        let undelivered =
            report.get("undelivered").and_then(|line| match Vec::from_iter(line.split(' '))[..] {
                [time, host, status] => Some((time.parse().ok()?, host.to_owned(), status.parse().ok()?)),
                _ => None,
            });
        Self {
            jobs: report.get("has_slurm").map(|_| jobs.into_values().collect()),
            has_due_job: report.contains_key("has_due_job"),
            events: report.get("has_events").map(|_| events.collect()),
            undelivered,
        }
    }
}
