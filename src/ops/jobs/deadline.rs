//! `run --deadline`: whether it can be met, at what price, and how the job is getting on.

use std::collections::BTreeSet;
use std::time::Duration;

use super::job::Job;
use crate::billing::Bill;
use crate::engine::ClusterAccess;
use crate::model::{
    DeadlineStatus, DeadlineTerms, Error, JobProgress, Market, MarketChoice, Offer, PRICE_ACCESS, Record,
    Result, text,
};
use crate::plan::{self, ASSUMED_LAUNCH, Candidates, Observed, Place, Shortfall, Standing};
use crate::ports::Provider;

/// As the flags give it. Times are in seconds.
#[derive(Clone, Copy)]
pub struct DeadlineRequest {
    /// On this machine's clock.
    pub due: i64,
    pub work: i64,
    pub loss: Option<Duration>,
}

impl DeadlineRequest {
    pub fn check(&self, job: &Job, now: i64) -> Result<()> {
        if job.is_array() {
            return Err(Error::usage("a deadline is for one job, not for an array or a sweep")
                .hint("run the tasks from one script, or remove --deadline"));
        } else if job.sbatch.iter().any(|flag| flag.starts_with("--comm")) {
            return Err(Error::usage("a job's deadline is kept in its comment")
                .hint("remove --comment from --sbatch"));
        } else if self.due - now <= self.work {
            let [left, work] = [self.due - now, self.work].map(text::span);
            return Err(Error::usage(format!(
                "the deadline is in {left}, which leaves no time beyond the {work} of work"
            ))
            .hint("give a later --deadline, or more --nodes and less --work"));
        }
        Ok(())
    }

    /// For a new cluster: with so little slack, one reclaim would make the job late.
    pub fn first_market(&self, now: i64) -> MarketChoice {
        match self.due - now - self.work < 2 * ASSUMED_LAUNCH {
            true => MarketChoice::OnDemand,
            false => MarketChoice::SpotFirst,
        }
    }

    /// Refuses a cluster, or limits, under which the deadline could not be kept. Also returns the price, in words.
    pub async fn quote(
        &self,
        provider: &dyn Provider,
        record: &Record,
        job: &Job,
        local_now: i64,
    ) -> Result<(DeadlineTerms, String)> {
        self.check(job, local_now)?;
        check_cluster(provider, record, job)?;
        let template = record.template.with_workers_on(MarketChoice::SpotFirst).without_ssh_access();
        let launcher = provider.resolve(&template).await?;
        let options =
            Candidates::new(&template, &launcher.preflight().offers, &Observed::default(), Shortfall::Any)?;
        let on =
            |market| Vec::from_iter(options.options(0).iter().filter(move |offer| offer.market == market));
        let (spot, on_demand, count) = (on(Market::Spot), on(Market::OnDemand), f64::from(job.nodes));
        let unpriced = || {
            Error::failed("a deadline is met by comparing prices, and some are unknown")
                .hint(format!("allow {PRICE_ACCESS}"))
        };
        let on_demand_price = on_demand.first().ok_or_else(|| {
            Error::usage("only on-demand workers can make sure of a deadline, and `max_price` rules them out")
                .hint("remove `max_price`; a `budget` limits the whole")
        })?;
        let on_demand_price = on_demand_price.price.ok_or_else(unpriced)? * count;
        let (now, mut zones) = (provider.now(), BTreeSet::new());
        let terms = DeadlineTerms {
            submitted: now,
            due: now + self.due - local_now,
            work: self.work,
            loss: self.loss.map_or((self.work / 50).min(5 * 60), |it| it.as_secs().cast_signed()),
            zones: spot
                .iter()
                .map(|offer| offer.zone.clone())
                .filter(|zone| zones.insert(zone.clone()))
                .collect(),
            spot_price: spot.first().and_then(|offer| offer.price).map_or(on_demand_price, |it| it * count),
            on_demand_price,
        };

        let most =
            |offers: &[&Offer]| offers.iter().filter_map(|it| it.bound.or(it.price)).fold(0.0, f64::max);
        let hours = |seconds: i64| seconds as f64 / 3600.0;
        let master = most(&Vec::from_iter(options.options(1))) * hours(terms.due - now);
        let worst = master + most(&on_demand) * count * hours(plan::most_paid_seconds(record, &terms));
        let (cheapest, plain) = (terms.spot_price * hours(self.work), on_demand_price * hours(self.work));
        check_limits(provider, record, &terms, worst).await?;
        let [expected, worst, plain] = [master + (cheapest + plain) / 2.0, worst, plain].map(text::dollars);
        let [left, work, loss] = [terms.due - now, self.work, terms.loss].map(text::span);
        let price = format!(
            "{work} of work is due in {left}. With the master, it is expected to cost {expected} if spot lasts for half of it, and {worst} at worst; the workers alone are {plain} on demand. Each move is taken to lose {loss} of work."
        );
        Ok((terms, price))
    }
}

fn check_cluster(provider: &dyn Provider, Record { name, template, .. }: &Record, job: &Job) -> Result<()> {
    let (pools, workers) = (template.worker_pools(), template.worker_numbers().len() as u32);
    let anew = "give `run` a new name, and it starts a cluster that fits";
    let (message, hint) = if !provider.capabilities().is_billed {
        (
            format!("a deadline chooses between spot and on-demand, and {} has neither", provider.location()),
            "remove --deadline".to_owned(),
        )
    } else if pools.iter().any(|pool| pool.spec.reservation.is_some()) {
        (
            format!("the workers of {name} are reserved, so a deadline has nothing to choose"),
            "remove --deadline".to_owned(),
        )
    } else if !template.heal {
        (
            format!("only a master that heals can meet a deadline, and {name} lacks `heal = true`"),
            anew.to_owned(),
        )
    } else if workers != job.nodes {
        let message =
            format!("a job with a deadline moves all workers, and {name} has {workers}, not {}", job.nodes);
        (message, format!("run `gcluster resize {name} {}`, or {anew}", job.nodes + 1))
    } else if pools.len() > 1 {
        (
            format!("the workers of {name} are of several kinds, and a job with a deadline needs one"),
            anew.to_owned(),
        )
    } else {
        return Ok(());
    };
    Err(Error::usage(message).hint(hint))
}

async fn check_limits(
    provider: &dyn Provider,
    record: &Record,
    terms: &DeadlineTerms,
    worst: f64,
) -> Result<()> {
    let (template, ledger, now) = (&record.template, &record.ledger, terms.submitted);
    let raise = |key: &str| match ledger.entries.is_empty() {
        true => format!("raise it with `--set {key}=…`"),
        false => format!("raise it with `gcluster limits {} --{} …`", record.name, key.replace('_', "-")),
    };
    let ends = template.max_lifetime.map(|it| ledger.began().unwrap_or(now) + it.0.as_secs().cast_signed());
    if let Some(ends) = ends.filter(|ends| *ends < terms.due) {
        let [ends, due] = [(ends - now).max(0), terms.due - now].map(text::span);
        return Err(Error::usage(format!(
            "`max_lifetime` powers the cluster off in {ends}, and the deadline is in {due}"
        ))
        .hint(raise("max_lifetime") + ", or give an earlier --deadline"));
    }
    let Some(budget) = template.budget else { return Ok(()) };
    let spent =
        Bill::new(ledger, &provider.prices(&ledger.entries).await?, now).spent_at_most().unwrap_or_default();
    if spent + worst <= budget.0 {
        return Ok(());
    }
    let [worst, left, budget] = [worst, (budget.0 - spent).max(0.0), budget.0].map(text::dollars);
    Err(Error::usage(format!("to end on time can cost {worst}, and the budget of {budget} has {left} left"))
        .hint(raise("budget")))
}

/// Of the job that has a deadline, with its id.
pub async fn status(access: &ClusterAccess) -> Result<Option<(String, DeadlineStatus)>> {
    let mut view = access.view().await?;
    let Some(job) = view.master.due_job().await? else { return Ok(None) };
    if !job.progress.trim().is_empty() && JobProgress::parse(&job.progress).is_none() {
        access.cx.events.warn(format!(
            "the progress file of job {} has {:?}, which is not a share such as 0.42, 42% or 420/1000",
            job.id, job.progress
        ));
    }
    let standing = Standing::new(&job, &view.record, &access.cluster, 0, access.provider.now());
    let worker = access.cluster.workers().next().filter(|_| standing.on != Place::Nowhere);
    let status = DeadlineStatus {
        due: jiff::Timestamp::from_second(job.terms.due).unwrap_or_default().to_string(),
        slack_seconds: standing.slack(),
        work_left_seconds: standing.work_left(),
        changeover_seconds: standing.changeover(),
        saving: standing.saving,
        market: worker.map(|node| node.market),
        zone: worker.map(|node| node.zone.clone()),
        why: standing.reason().to_owned(),
        spot_tries: job.tries,
    };
    Ok(Some((job.id, status)))
}
