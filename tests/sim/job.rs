//! The scheduler, and its one job: it runs on all workers, and saves its work at intervals and when it is signalled.

use gcluster::model::{DeadlineTerms, Node, NodeState, names};
use gcluster::ports::{DrainReason, Request};

use crate::world::State;

pub const SECONDS_BETWEEN_SAVES: i64 = 60;
/// As Slurm holds a requeued job back.
const RESTART: i64 = 60;

#[derive(Clone, Default)]
pub struct Job {
    pub terms: Option<DeadlineTerms>,
    pub work: i64,
    pub reports_progress: bool,
    pub done: i64,
    pub saved: i64,
    /// The ids of the workers that it runs on.
    pub nodes: Vec<String>,
    pub runs: Vec<i64>,
    pub held_for: i64,
    pub tries: String,
    pub events: Vec<String>,
    pub ended: Option<i64>,
}

impl Job {
    fn requeue(&mut self) {
        if !std::mem::take(&mut self.nodes).is_empty() {
            (self.done, self.held_for) = (self.saved, RESTART);
        }
    }
}

/// Lets the job run for these seconds.
pub fn advance(state: &mut State, seconds: i64, now: i64) {
    let runs = |node: &Node| node.state == NodeState::Running && !node.is_master();
    let open = Vec::from_iter(
        state.alive().filter(|it| runs(&it.node) && it.takes_jobs).map(|it| it.node.id.clone()),
    );
    let running = Vec::from_iter(state.alive().filter(|it| runs(&it.node)).map(|it| it.node.id.clone()));
    let Some(job) = state.job.as_mut().filter(|job| job.ended.is_none()) else { return };
    if !job.nodes.iter().all(|id| running.contains(id)) {
        job.requeue();
    } else if !job.nodes.is_empty() {
        job.done += seconds;
        *job.runs.last_mut().unwrap() += seconds;
        job.saved = job.saved.max(job.done / SECONDS_BETWEEN_SAVES * SECONDS_BETWEEN_SAVES);
        job.ended = (job.done >= job.work).then_some(now);
    } else if job.held_for > 0 {
        job.held_for -= seconds;
    } else if open.len() == 2 {
        job.nodes = open;
        job.runs.push(0);
    }
}

/// What a request does to the scheduler, and what that reports.
pub fn answer(state: &mut State, request: &Request) -> Vec<String> {
    if let Request::Drain { numbers, .. } = request {
        let drained = state.machines.iter_mut().filter(|it| numbers.contains(&it.node.number()));
        drained.for_each(|it| it.takes_jobs = false);
    }
    let job = state.job.as_mut().filter(|job| job.ended.is_none());
    match (request, job) {
        (Request::Status { with_demand: true }, job) => {
            let is_running = job.as_ref().is_some_and(|it| !it.nodes.is_empty());
            let busy = if is_running { names::list(&[1, 2]).replace(',', "") } else { String::new() };
            let waiting = if job.is_some() && !is_running { "2" } else { "" };
            vec![format!("waiting={waiting}"), format!("busy={busy}")]
        }
        (Request::Drain { reason: DrainReason::Eviction, .. }, Some(job)) => {
            job.saved = job.done;
            job.requeue();
            Vec::new()
        }
        (Request::Drain { .. }, Some(job)) => Vec::from_iter(job.nodes.first().map(|_| "busy=true".into())),
        (Request::ReadDueJob, Some(job @ Job { terms: Some(_), .. })) => vec![
            "job=1".into(),
            format!("state={}", if job.nodes.is_empty() { "PENDING" } else { "RUNNING" }),
            format!("comment={}", job.terms.as_ref().unwrap().to_comment()),
            format!("runs={}", Vec::from_iter(job.runs.iter().map(i64::to_string)).join(" ")),
            format!("tries={}", job.tries),
            match job.reports_progress {
                true => format!("progress={}/{2} {}/{2}", job.done, job.saved, job.work),
                false => "progress=".into(),
            },
        ],
        (Request::NoteTry { tries, at, .. }, Some(job)) => {
            job.tries = format!("{tries} {at}");
            Vec::new()
        }
        (Request::Announce { event, once, .. }, Some(job)) => {
            job.events.extend((!once || !job.events.iter().any(|it| it == event)).then(|| event.to_string()));
            Vec::new()
        }
        _ => Vec::new(),
    }
}
