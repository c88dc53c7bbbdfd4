//! A watcher's rounds while a job has a deadline: its workers go where the policy says.

use super::moves::try_move;
use super::watcher::Watcher;
use crate::engine::Move;
use crate::model::{DueJob, JobProgress, Market, MarketChoice, Node, Record, Result, names, text};
use crate::plan::{Choice, Place, Standing};
use crate::ports::Request;

/// Between two tries for on-demand workers.
const ON_DEMAND_PAUSE: i64 = 30;
const MOST_FREE_ERRORS: u32 = 30;

/// None of this bears on being on time.
#[derive(Default)]
pub(super) struct DeadlineMemory {
    job: String,
    /// The last that could be read, for a file that is caught half-written.
    progress: String,
    next_on_demand_try: i64,
    pub has_checked_limits: bool,
    has_said_late: bool,
    round_began: i64,
    errors_in_a_row: u32,
}

impl Watcher<'_> {
    pub(super) async fn meet_deadline(
        &mut self,
        mut job: DueJob,
        unhealthy: Vec<(u32, String)>,
    ) -> Result<()> {
        let Some(record) = self.session.as_ref().map(|it| it.view.record.clone()) else { return Ok(()) };
        if self.deadline.job != job.id {
            self.deadline = DeadlineMemory { job: job.id.clone(), ..DeadlineMemory::default() };
        }
        match JobProgress::parse(&job.progress) {
            Some(_) => self.deadline.progress.clone_from(&job.progress),
            None => job.progress.clone_from(&self.deadline.progress),
        }
        let (interval, now) = (self.settings.interval.as_secs().cast_signed(), self.access.provider.now());
        self.deadline.round_began = now;
        let standing = Standing::new(&job, &record, &self.access.cluster, interval, now);
        if let Err(error) = self.warn_if_at_risk(&job, &record, &standing).await {
            self.access.cx.events.detail(error.message);
        }
        if !unhealthy.is_empty() {
            for (number, fault) in &unhealthy {
                self.say(format!("Giving up {}: {fault}.", names::node(*number)));
            }
            self.give_up(Vec::from_iter(unhealthy.iter().map(|(number, _)| *number))).await
        } else if self.health.has_suspects() {
            Ok(())
        } else {
            self.follow(&job, &record, &standing).await
        }
    }

    async fn follow(&mut self, job: &DueJob, record: &Record, standing: &Standing) -> Result<()> {
        let (Choice { spot_zones, otherwise }, now) = (standing.choose(), self.access.provider.now());
        let workers = Vec::from_iter(self.access.cluster.workers().cloned());
        let on = |market| Vec::from_iter(workers.iter().filter(|it| it.market == market).map(Node::number));
        let (on_spot, on_demand) = (on(Market::Spot), on(Market::OnDemand));
        // A loss, or a move that was cut short. This also requeues the job.
        if self.needs_set_up(&record.template.worker_numbers()) {
            return self.give_up(Vec::new()).await;
        }
        let is_leaving =
            standing.on == Place::Nowhere && (otherwise == Place::OnDemand || !workers.is_empty());
        if is_leaving && now < self.deadline.next_on_demand_try {
            return Ok(());
        }
        if !spot_zones.is_empty() && (is_leaving || now - job.last_try >= standing.pause_between_tries()) {
            // A full disk must not keep the job from its workers.
            let _ = self.call(Request::NoteTry { job: &job.id, tries: job.tries + 1, at: now }).await;
            // What is left of its spot workers is worth keeping, if the rest can be had beside them.
            let all = [&on_spot[..], &on_demand[..]].concat();
            for leaving in
                [Some(on_demand.clone()), Some(all).filter(|_| !on_spot.is_empty())].into_iter().flatten()
            {
                match self.launch(job, Market::Spot, Some(spot_zones.clone()), leaving).await {
                    Ok(Some(false)) => {}
                    // Spot that fails must not keep the job from on-demand.
                    Err(error)
                        if otherwise == Place::OnDemand
                            && workers.is_empty()
                            && !self.healer.has_given_up() =>
                    {
                        self.access.cx.events.warn(error.message);
                    }
                    outcome => return outcome.map(drop),
                }
            }
        }
        match otherwise {
            _ if standing.on != Place::Nowhere => Ok(()),
            Place::OnDemand => {
                self.deadline.next_on_demand_try = now + ON_DEMAND_PAUSE;
                // Those that are left tie the others to their zone.
                let all = [&on_spot[..], &on_demand[..]].concat();
                for leaving in
                    [Some(on_spot), Some(all).filter(|_| !on_demand.is_empty())].into_iter().flatten()
                {
                    if self.launch(job, Market::OnDemand, None, leaving).await? != Some(false) {
                        self.deadline.next_on_demand_try = 0;
                        return Ok(());
                    }
                }
                let text = format!(
                    "job {} needs on-demand workers to end on time, and there is no capacity; the master keeps trying",
                    job.id
                );
                self.announce(job, "no_capacity", &text, true).await;
                Ok(())
            }
            _ if workers.is_empty() => Ok(()),
            _ => self.give_up(Vec::from_iter(workers.iter().map(Node::number))).await,
        }
    }

    /// Whether it got the workers. None if the cluster was not free to be changed.
    async fn launch(
        &mut self,
        job: &DueJob,
        market: Market,
        zones: Option<Vec<String>>,
        leaving: Vec<u32>,
    ) -> Result<Option<bool>> {
        let Some(txn) = self.begin_unchanged().await? else { return Ok(None) };
        let choice = if market == Market::Spot { MarketChoice::Spot } else { MarketChoice::OnDemand };
        let wanted = Move {
            template: txn.record.template.clone(),
            leaving,
            market: Some(choice),
            zones,
            evicts: true,
        };
        let Some(outcome) = self.count_failure(try_move(txn, wanted).await).await? else {
            return Ok(Some(false));
        };
        self.healer.failures = 0;
        let zone = outcome.cluster.workers().next().map(|node| node.zone.clone()).unwrap_or_default();
        self.announce(
            job,
            "job_moved",
            &format!("job {} goes on with {market} workers in {zone}", job.id),
            false,
        )
        .await;
        Ok(Some(true))
    }

    /// Ends these workers, and tells the nodes who is left.
    async fn give_up(&mut self, numbers: Vec<u32>) -> Result<()> {
        let Some(mut txn) = self.begin_unchanged().await? else { return Ok(()) };
        let ended = async {
            if !numbers.is_empty() {
                txn.evict(&numbers).await;
                txn.remove(&numbers, true).await?;
            }
            txn.commit().await.map(drop)
        };
        let ended = Box::pin(ended).await;
        self.count_failure(ended).await
    }

    /// A set-up that always fails would otherwise launch for ever. Days of tries also meet errors that pass, and
    /// that have cost nothing.
    async fn count_failure<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.deadline.errors_in_a_row = if outcome.is_ok() { 0 } else { self.deadline.errors_in_a_row + 1 };
        if outcome.is_err() {
            let listed = self.access.provider.list(Some(&self.access.cluster.name)).await.unwrap_or_default();
            let has_launched = listed.iter().any(|node| node.launched >= Some(self.deadline.round_began - 1));
            self.healer.failures +=
                u32::from(has_launched || self.deadline.errors_in_a_row > MOST_FREE_ERRORS);
        }
        outcome
    }

    async fn warn_if_at_risk(&mut self, job: &DueJob, record: &Record, standing: &Standing) -> Result<()> {
        let (id, provider) = (&job.id, self.access.provider.clone());
        if standing.slack() < 0 && !std::mem::replace(&mut self.deadline.has_said_late, true) {
            let text = format!(
                "job {id} is expected to miss its deadline, by {} or more",
                text::span(standing.slack())
            );
            self.announce(job, "deadline_at_risk", &text, true).await;
        }
        if self.deadline.has_checked_limits {
            return Ok(());
        }
        let coming = if standing.on == Place::Nowhere { job.terms.spot_price } else { 0.0 };
        let (limit, now) = (provider.deadline(record, coming).await?, provider.now());
        self.deadline.has_checked_limits = true;
        if let Some(limit) = limit.filter(|limit| limit.at < now + standing.work_left()) {
            let (cause, lasts, left) =
                (limit.cause, text::span((limit.at - now).max(0)), text::span(standing.work_left()));
            let text = format!(
                "job {id} has {left} of work left, but the {} powers the cluster off in {lasts}, and wins; `gcluster limits` raises it",
                cause.name()
            );
            self.announce(job, "limit_before_deadline", &text, true).await;
        }
        Ok(())
    }

    async fn announce(&mut self, job: &DueJob, event: &str, text: &str, once: bool) {
        self.say(format!("{}{}.", text[..1].to_uppercase(), &text[1..]));
        let _ = self.call(Request::Announce { job: &job.id, event, text, once }).await;
    }

    async fn call(&mut self, request: Request<'_>) -> Result<()> {
        let Some(session) = &mut self.session else { return Ok(()) };
        session.view.master.call(request).await.map(drop)
    }
}
