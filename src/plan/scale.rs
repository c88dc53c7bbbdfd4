//! Decides when a cluster grows or shrinks with its queue. Times are in seconds, on any one clock.

use std::collections::{BTreeMap, BTreeSet};

/// Sizes count the master.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    pub least: u32,
    pub most: u32,
    /// The most nodes to add at once.
    pub step: u32,
    pub grow_after: i64,
    pub shrink_after: i64,
    /// The pause after each change.
    pub settle: i64,
}

/// What the schedulers say.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// If jobs wait: how many more nodes they could use.
    pub more: Option<u32>,
    /// The nodes that have jobs.
    pub busy: BTreeSet<u32>,
}

#[derive(Debug, PartialEq)]
pub enum Move {
    Stay,
    Grow(u32),
    Shrink(Vec<u32>),
}

#[derive(Default)]
pub struct Scaler {
    waiting_since: Option<i64>,
    idle_since: BTreeMap<u32, i64>,
    changed: Option<i64>,
}

impl Scaler {
    pub fn next(&mut self, policy: &Policy, workers: &BTreeSet<u32>, demand: &Demand, now: i64) -> Move {
        self.waiting_since = demand.more.filter(|more| *more > 0).map(|_| self.waiting_since.unwrap_or(now));
        let idle = workers.difference(&demand.busy);
        self.idle_since =
            idle.map(|number| (*number, self.idle_since.get(number).copied().unwrap_or(now))).collect();

        let size = workers.len() as u32 + 1;
        if size < policy.least {
            return Move::Grow(policy.least - size);
        }
        // With no worker at all, nothing can settle.
        if !workers.is_empty() && self.changed.is_some_and(|then| now - then < policy.settle) {
            return Move::Stay;
        }
        let has_waited = self.waiting_since.is_some_and(|since| now - since >= policy.grow_after);
        if let Some(more) = demand.more.filter(|_| has_waited && size < policy.most) {
            return Move::Grow(more.min(policy.step).min(policy.most - size));
        }
        let (floor, patience) = match demand.more {
            None => (policy.least, policy.shrink_after),
            Some(_) => (policy.most, 0),
        };
        let rested = self.idle_since.iter().rev().filter(|(_, since)| now - **since >= patience);
        match rested.map(|(number, _)| *number).take(size.saturating_sub(floor) as usize).collect::<Vec<_>>()
        {
            numbers if numbers.is_empty() => Move::Stay,
            numbers => Move::Shrink(numbers),
        }
    }

    pub fn note_change(&mut self, now: i64) {
        (self.changed, self.waiting_since) = (Some(now), None);
    }

    /// These nodes turned out to be in use.
    pub fn note_use(&mut self, numbers: &[u32]) {
        self.idle_since.retain(|number, _| !numbers.contains(number));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: Policy =
        Policy { least: 2, most: 5, step: 2, grow_after: 30, shrink_after: 300, settle: 60 };

    fn demand(more: Option<u32>, busy: &[u32]) -> Demand {
        Demand { more, busy: busy.iter().copied().collect() }
    }

    #[test]
    fn it_grows_once_jobs_have_waited_by_steps_and_up_to_the_limit() {
        let (mut scaler, queue) = (Scaler::default(), demand(Some(9), &[1]));
        assert_eq!(scaler.next(&POLICY, &[].into(), &demand(None, &[]), 0), Move::Grow(1));
        assert_eq!(scaler.next(&POLICY, &[1].into(), &queue, 0), Move::Stay);
        assert_eq!(scaler.next(&POLICY, &[1].into(), &queue, 30), Move::Grow(2));
        scaler.note_change(40);
        assert_eq!(scaler.next(&POLICY, &[1, 2, 3].into(), &queue, 41), Move::Stay);
        assert_eq!(scaler.next(&POLICY, &[1, 2, 3].into(), &queue, 99), Move::Stay);
        assert_eq!(scaler.next(&POLICY, &[1, 2, 3].into(), &queue, 100), Move::Grow(1));
        assert_eq!(scaler.next(&POLICY, &[1, 2, 3, 4].into(), &queue, 999), Move::Stay);
    }

    #[test]
    fn only_nodes_that_have_long_been_idle_go_and_not_while_jobs_wait() {
        let (mut scaler, workers) = (Scaler::default(), [1, 2, 3, 4].into());
        assert_eq!(scaler.next(&POLICY, &workers, &demand(None, &[3, 4]), 0), Move::Stay);
        assert_eq!(scaler.next(&POLICY, &workers, &demand(Some(0), &[4]), 300), Move::Stay);
        assert_eq!(scaler.next(&POLICY, &workers, &demand(None, &[4]), 300), Move::Shrink(vec![2, 1]));
        assert_eq!(scaler.next(&POLICY, &workers, &demand(None, &[]), 300), Move::Shrink(vec![2, 1]));
        assert_eq!(scaler.next(&POLICY, &workers, &demand(None, &[]), 600), Move::Shrink(vec![4, 3, 2]));
    }
}
