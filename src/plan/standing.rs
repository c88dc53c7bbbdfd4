//! Where a job with a deadline stands, and so what the policy is asked. Times are in seconds.
//!
//! All of it follows from the job, the ledger and the nodes, so a healer that is killed forgets nothing.

use super::{DeadlineJob, Place, SpotRecord};
use crate::model::{Cluster, DeadlineTerms, DueJob, Entry, JobProgress, Market, Record, names};

/// For a launch, until one has been measured.
pub const ASSUMED_LAUNCH: i64 = 5 * 60;
/// From ready workers to a running job: Slurm holds a requeued one back for this long.
const RESTART: i64 = 60;
/// The time allowed for a round's own calls.
const ROUND: i64 = 60;
/// Once brief stays on spot have cost this many changeovers more than they saved, spot is given up.
const MOST_WASTED: f64 = 2.0;

/// With room for a launch that is half as slow again as the slowest of late.
pub fn changeover(record: &Record, terms: &DeadlineTerms) -> i64 {
    record.launch_seconds.iter().max().copied().unwrap_or(ASSUMED_LAUNCH) * 3 / 2 + RESTART + terms.loss
}

/// The longest that workers are paid for at the on-demand price: the work, what spot may waste, and the two moves
/// that can follow before that is noticed.
pub fn most_paid_seconds(record: &Record, terms: &DeadlineTerms) -> i64 {
    let most = terms.work + ((MOST_WASTED + 2.0) * changeover(record, terms) as f64) as i64;
    most.min(terms.due - terms.submitted)
}

pub struct Standing {
    policy: DeadlineJob,
    seen: SpotRecord,
    zones: Vec<String>,
    now: f64,
    /// `Nowhere` unless it has all of its workers.
    pub on: Place,
    /// The work that would outlast the loss of its workers.
    pub done: f64,
    /// It has run for longer than it said that it would.
    pub has_overrun: bool,
    /// Dollars, against the same work on demand.
    pub saving: f64,
}

/// What to do in this round.
#[derive(Debug, PartialEq)]
pub struct Choice {
    /// The zones to ask for spot, in order.
    pub spot_zones: Vec<String>,
    /// If there is none to ask, or none has any.
    pub otherwise: Place,
}

impl Standing {
    /// `interval` is the pause between two rounds.
    pub fn new(job: &DueJob, record: &Record, cluster: &Cluster, interval: i64, now: i64) -> Self {
        let (terms, mut ledger) = (&job.terms, record.ledger.clone());
        ledger.update(&cluster.nodes, &Default::default(), now);
        let is_its = |entry: &&Entry| {
            entry.name != names::node(names::MASTER) && entry.gone.is_none_or(|it| it > terms.submitted)
        };
        let stays = Vec::from_iter(
            ledger
                .entries
                .iter()
                .filter(is_its)
                .map(|entry| (entry, entry.born().max(terms.submitted), entry.gone.unwrap_or(now))),
        );
        let mut zones = terms.zones.clone();
        for node in cluster.workers() {
            if !zones.contains(&node.zone) {
                zones.push(node.zone.clone());
            }
        }

        let wanted = record.template.worker_numbers();
        let is_whole = wanted.iter().all(|number| cluster.numbered(*number).is_some_and(|it| it.was_ready()));
        let on_spot = cluster.workers().find(|node| node.market == Market::Spot && node.was_ready());
        let on = match on_spot.and_then(|node| zones.iter().position(|zone| *zone == node.zone)) {
            _ if !is_whole => Place::Nowhere,
            Some(zone) => Place::Spot(zone),
            None => Place::OnDemand,
        };

        // All that is known of spot is when the job had it.
        let on_spot = Vec::from_iter(stays.iter().filter(|(entry, ..)| entry.market == Market::Spot));
        let mut changes = Vec::from_iter(on_spot.iter().flat_map(|(_, start, end)| [*start, *end]));
        changes.sort_unstable();
        let mut seen = SpotRecord::new(zones.len());
        for time in changes {
            let has = |zone: &String| {
                let there = on_spot
                    .iter()
                    .filter(|(it, start, end)| it.zone == *zone && (*start..*end).contains(&time));
                there.count() >= wanted.len()
            };
            seen.observe((time - terms.submitted) as f64, &Vec::from_iter(zones.iter().map(has)));
        }

        let work = terms.work as f64;
        let ended_runs = job.runs.len().saturating_sub(job.is_running.into()) as i64;
        let done = match JobProgress::parse(&job.progress) {
            Some(JobProgress { saved: Some(saved), .. }) => saved * work,
            Some(JobProgress { done, .. }) => {
                done * work - if job.is_running { 0.0 } else { terms.loss as f64 }
            }
            None => (job.runs.iter().sum::<i64>() - ended_runs * terms.loss) as f64,
        };
        let price = |market| if market == Market::Spot { terms.spot_price } else { terms.on_demand_price };
        let paid: f64 =
            stays.iter().map(|(it, start, end)| price(it.market) * (end - start).max(0) as f64).sum();
        let policy = DeadlineJob {
            work,
            deadline: (terms.due - terms.submitted) as f64,
            changeover: changeover(record, terms) as f64,
            tick: (interval + ROUND) as f64,
            spot_price: terms.spot_price,
            on_demand_price: terms.on_demand_price,
        };
        let saving = (done.max(0.0) * terms.on_demand_price - paid / wanted.len().max(1) as f64) / 3600.0;
        let now = (now - terms.submitted) as f64;
        Self { policy, seen, zones, now, on, done: done.clamp(0.0, work), has_overrun: done > work, saving }
    }

    pub fn work_left(&self) -> i64 {
        (self.policy.work - self.done) as i64
    }

    pub fn slack(&self) -> i64 {
        (self.policy.deadline - self.now) as i64 - self.work_left()
    }

    pub fn changeover(&self) -> i64 {
        self.policy.changeover as i64
    }

    /// A refused try is free, but takes the master's lock and some calls.
    pub fn pause_between_tries(&self) -> i64 {
        (((self.policy.deadline - self.policy.work) / 50.0) as i64).clamp(30, 300)
    }

    pub fn has_given_up_spot(&self) -> bool {
        -self.saving > MOST_WASTED * self.policy.changeover * self.policy.on_demand_price / 3600.0
    }

    /// Spot is known only by asking, so the policy is asked where it would go if every zone had some.
    pub fn choose(&self) -> Choice {
        let (mut spot_zones, mut may_have) = (Vec::new(), vec![true; self.zones.len()]);
        // With no telling how much work is left, no slack can be spent.
        if self.has_overrun || self.has_given_up_spot() {
            let otherwise = if self.on == Place::Nowhere { Place::OnDemand } else { self.on };
            return Choice { spot_zones, otherwise };
        }
        loop {
            let mut seen = self.seen.clone();
            seen.observe(self.now, &may_have);
            match self.policy.next_place(&seen, self.done, self.on) {
                Place::Spot(zone) if self.on != Place::Spot(zone) => {
                    spot_zones.push(self.zones[zone].clone());
                    may_have[zone] = false;
                }
                otherwise => return Choice { spot_zones, otherwise },
            }
        }
    }

    /// Why the job is where it is.
    pub fn reason(&self) -> &'static str {
        let Choice { spot_zones, otherwise } = self.choose();
        match (self.on, otherwise) {
            (Place::Spot(_), _) => "spot is the cheapest, and is kept for as long as it lasts",
            (_, Place::Nowhere) => "spot has no capacity, and there is slack to wait for it",
            _ if self.has_overrun => "it has run for longer than --work, so what is left of it is unknown",
            _ if self.has_given_up_spot() => "its stays on spot have cost more than they saved",
            (Place::Nowhere, _) => "there is too little slack to wait for spot",
            _ if !spot_zones.is_empty() => "spot had no capacity when it was last asked for",
            _ if self.slack() < 2 * self.changeover() => {
                "there is too little slack for a move to spot and back"
            }
            _ => "a move to spot is not expected to save what it costs",
        }
    }
}
