//! When to grow, shrink and heal, on values.

use gcluster::model::Demand;
use gcluster::plan::{HealPolicy, ScaleDecision, ScaleLimits, ScalePolicy};

const POLICY: ScaleLimits =
    ScaleLimits { least: 2, most: 5, step: 2, grow_after: 30, shrink_after: 300, pause: 60 };

fn demand(more: Option<u32>, busy: &[u32]) -> Demand {
    Demand { more, busy: busy.iter().copied().collect() }
}

#[test]
fn it_grows_once_jobs_have_waited_by_steps_and_up_to_the_limit() {
    let (mut scaler, queue) = (ScalePolicy::default(), demand(Some(9), &[1]));
    assert_eq!(scaler.next(&POLICY, &[].into(), &demand(None, &[]), 0), ScaleDecision::Grow(1));
    assert_eq!(scaler.next(&POLICY, &[1].into(), &queue, 0), ScaleDecision::Stay);
    assert_eq!(scaler.next(&POLICY, &[1].into(), &queue, 30), ScaleDecision::Grow(2));
    scaler.note_change(40);
    assert_eq!(scaler.next(&POLICY, &[1, 2, 3].into(), &queue, 41), ScaleDecision::Stay);
    assert_eq!(scaler.next(&POLICY, &[1, 2, 3].into(), &queue, 99), ScaleDecision::Stay);
    assert_eq!(scaler.next(&POLICY, &[1, 2, 3].into(), &queue, 100), ScaleDecision::Grow(1));
    assert_eq!(scaler.next(&POLICY, &[1, 2, 3, 4].into(), &queue, 999), ScaleDecision::Stay);
}

#[test]
fn only_nodes_that_have_long_been_idle_go_and_not_while_jobs_wait() {
    let (mut scaler, workers) = (ScalePolicy::default(), [1, 2, 3, 4].into());
    assert_eq!(scaler.next(&POLICY, &workers, &demand(None, &[3, 4]), 0), ScaleDecision::Stay);
    assert_eq!(scaler.next(&POLICY, &workers, &demand(Some(0), &[4]), 300), ScaleDecision::Stay);
    assert_eq!(scaler.next(&POLICY, &workers, &demand(None, &[4]), 300), ScaleDecision::Shrink(vec![2, 1]));
    assert_eq!(scaler.next(&POLICY, &workers, &demand(None, &[]), 300), ScaleDecision::Shrink(vec![2, 1]));
    assert_eq!(scaler.next(&POLICY, &workers, &demand(None, &[]), 600), ScaleDecision::Shrink(vec![4, 3, 2]));
}

#[test]
fn healing_without_capacity_backs_off_and_then_waits_for_jobs() {
    let mut policy = HealPolicy::default();
    for (now, next) in [(0, 10), (10, 40), (40, 110)] {
        policy.note_try(false, Vec::new(), 0, 10, now);
        assert!(!policy.is_due(true, next - 1) && policy.is_due(true, next));
    }
    assert!(!policy.is_due(false, 9999) && !policy.has_given_up());
}

#[test]
fn only_a_replacement_that_passes_clears_the_failures() {
    let mut policy = HealPolicy::default();
    policy.note_try(false, Vec::new(), 2, 10, 0);
    policy.note_try(true, Vec::new(), 0, 10, 0);
    assert_eq!(policy.failures, 2);
    policy.note_try(true, vec!["i-1".into()], 0, 10, 0);
    assert_eq!(policy.failures, 0);
}
