//! Decides when a cluster grows or shrinks with its queue. Times are in seconds, on any one clock.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Demand;

/// Sizes count the master.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScaleLimits {
    pub least: u32,
    pub most: u32,
    /// The most nodes to add at once.
    pub step: u32,
    pub grow_after: i64,
    pub shrink_after: i64,
    /// The pause after each change.
    pub pause: i64,
}

#[derive(Debug, PartialEq)]
pub enum ScaleDecision {
    Stay,
    Grow(u32),
    Shrink(Vec<u32>),
}

#[derive(Default)]
pub struct ScalePolicy {
    waiting_since: Option<i64>,
    idle_since: BTreeMap<u32, i64>,
    changed: Option<i64>,
}

impl ScalePolicy {
    pub fn next(
        &mut self,
        policy: &ScaleLimits,
        workers: &BTreeSet<u32>,
        demand: &Demand,
        now: i64,
    ) -> ScaleDecision {
        self.waiting_since = demand.more.filter(|more| *more > 0).map(|_| self.waiting_since.unwrap_or(now));
        let idle = workers.difference(&demand.busy);
        self.idle_since =
            idle.map(|number| (*number, self.idle_since.get(number).copied().unwrap_or(now))).collect();

        let size = workers.len() as u32 + 1;
        if size < policy.least {
            return ScaleDecision::Grow(policy.least - size);
        }
        // With no worker at all, nothing can settle.
        if !workers.is_empty() && self.changed.is_some_and(|then| now - then < policy.pause) {
            return ScaleDecision::Stay;
        }
        let has_waited = self.waiting_since.is_some_and(|since| now - since >= policy.grow_after);
        if let Some(more) = demand.more.filter(|_| has_waited && size < policy.most) {
            return ScaleDecision::Grow(more.min(policy.step).min(policy.most - size));
        }
        let (floor, patience) = match demand.more {
            None => (policy.least, policy.shrink_after),
            Some(_) => (policy.most, 0),
        };
        let rested = self.idle_since.iter().rev().filter(|(_, since)| now - **since >= patience);
        let numbers = Vec::from_iter(rested.map(|(it, _)| *it).take(size.saturating_sub(floor) as usize));
        if numbers.is_empty() { ScaleDecision::Stay } else { ScaleDecision::Shrink(numbers) }
    }

    pub fn note_change(&mut self, now: i64) {
        (self.changed, self.waiting_since) = (Some(now), None);
    }

    /// These nodes turned out to be in use.
    pub fn note_use(&mut self, numbers: &[u32]) {
        self.idle_since.retain(|number, _| !numbers.contains(number));
    }
}
