//! Decides when on-demand workers that stand in for spot are exchanged. Times are in seconds.

use std::collections::BTreeSet;

use crate::model::{Cluster, Demand, Market, MarketChoice, Node, Record};

/// How long an on-demand worker is kept at least. It is four times as long for each recent brief stay on spot.
const LEAST_STAY: i64 = 2 * 60;
const BRIEF: i64 = 3600;
const RECENT: i64 = 12 * 3600;
const FIRST_PAUSE: i64 = 30;
const LONGEST_PAUSE: i64 = 10 * 60;

#[derive(Default)]
pub struct ReturnPolicy {
    refusals: u32,
    next_try: i64,
    last_work: Option<i64>,
}

/// The on-demand workers whose template would rather have spot.
pub fn stand_ins<'a>(record: &Record, cluster: &'a Cluster) -> Vec<&'a Node> {
    let pools =
        record.template.worker_pools().into_iter().filter(|it| it.spec.market != MarketChoice::OnDemand);
    let numbers = BTreeSet::from_iter(pools.flat_map(|pool| pool.numbers));
    cluster.workers().filter(|it| it.market == Market::OnDemand && numbers.contains(&it.number())).collect()
}

impl ReturnPolicy {
    /// The workers to exchange now: those that have no job.
    pub fn due(&mut self, record: &Record, cluster: &Cluster, demand: &Demand, now: i64) -> Vec<u32> {
        if self.last_work.is_none() || !demand.busy.is_empty() || demand.more.is_some() {
            self.last_work = Some(now);
        }
        // Each try counts as work, and must not keep an idle cluster up for ever.
        let is_winding_down = record
            .template
            .idle_timeout
            .0
            .zip(self.last_work)
            .is_some_and(|(timeout, then)| now - then > timeout.0.as_secs().cast_signed() / 4);
        if now < self.next_try || is_winding_down {
            return Vec::new();
        }
        let on_spot = record.ledger.entries.iter().filter(|entry| entry.market == Market::Spot);
        let brief =
            on_spot.filter(|it| it.gone.is_some_and(|gone| now - gone < RECENT && gone - it.born() < BRIEF));
        // Workers of one launch are one stay.
        let stays = BTreeSet::from_iter(brief.map(|entry| entry.born() / 10)).len().min(4);
        let has_stayed =
            |node: &&Node| node.launched.is_some_and(|then| now - then >= LEAST_STAY << (2 * stays));
        let numbers = stand_ins(record, cluster).into_iter().filter(has_stayed).map(Node::number);
        numbers.filter(|number| !demand.busy.contains(number)).collect()
    }

    pub fn note_try(&mut self, has_moved: bool, now: i64) {
        self.next_try = now + (FIRST_PAUSE << self.refusals.min(10)).min(LONGEST_PAUSE);
        self.refusals = if has_moved { 0 } else { self.refusals + 1 };
    }
}
