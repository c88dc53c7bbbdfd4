//! Decides when healing tries again, and when it gives up. Times are in seconds, on the provider's clock.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Cluster;

const MOST_FAILURES: u32 = 3;
/// A replacement that turns unhealthy sooner than this has failed too.
const UNHEALTHY_WITHIN: i64 = 30 * 60;
/// So has one that vanishes this soon. It is shorter, since spot may reclaim a sound worker.
const LOST_WITHIN: i64 = 10 * 60;
const LONGEST_PAUSE: i64 = 10 * 60;

#[derive(Default)]
pub struct HealPolicy {
    /// By id: when each replacement became ready.
    replacements: BTreeMap<String, i64>,
    /// Replacements in a row that have failed.
    pub failures: u32,
    /// The last round found a recent replacement unhealthy or lost.
    has_relapsed: bool,
    /// Tries in a row that have left the cluster short, and when the next is due.
    pub short_tries: u32,
    next_try: i64,
}

impl HealPolicy {
    pub fn has_given_up(&self) -> bool {
        self.failures >= MOST_FAILURES
    }

    /// Each try counts as work, so tries that no job waits for must not keep an idle cluster up for ever.
    pub fn needs_demand(&self) -> bool {
        self.short_tries >= MOST_FAILURES
    }

    pub fn is_due(&self, jobs_wait: bool, now: i64) -> bool {
        now >= self.next_try && (jobs_wait || !self.needs_demand())
    }

    /// Before a try. Workers that vanish together are one failure, since one reclaim may take many.
    pub fn note_faults(&mut self, cluster: &Cluster, wanted: &BTreeSet<u32>, unhealthy: &[u32], now: i64) {
        let is_short = wanted.iter().any(|number| cluster.numbered(*number).is_none());
        let (mut sick, mut lost) = (0, false);
        self.replacements.retain(|id, since| match cluster.alive().find(|node| node.id == *id) {
            Some(node) if !unhealthy.contains(&node.number()) => true,
            node => {
                sick += u32::from(node.is_some() && now - *since < UNHEALTHY_WITHIN);
                lost |= node.is_none() && is_short && now - *since < LOST_WITHIN;
                false
            }
        });
        self.has_relapsed = sick > 0 || lost;
        self.failures += sick + u32::from(lost);
    }

    /// After a try, which has `gained` these ids and spent `failures` machines on the way.
    pub fn note_try(&mut self, is_whole: bool, gained: Vec<String>, failures: u32, interval: i64, now: i64) {
        self.short_tries = if is_whole { 0 } else { self.short_tries + 1 };
        self.next_try = now + (interval * ((1 << self.short_tries.min(10)) - 1)).min(LONGEST_PAUSE);
        // Tidying up after a failure is no success.
        if is_whole && !self.has_relapsed && !gained.is_empty() {
            self.failures = 0;
        } else if !is_whole {
            self.failures += failures;
        }
        self.replacements.extend(gained.into_iter().map(|id| (id, now)));
    }
}
