//! The planner alone, on values.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use gcluster::model::*;
use gcluster::plan::{Action, Candidates, Observed, Shortfall, reconcile};
use proptest::prelude::*;

use crate::cases::ready;
use crate::cloud::{ZONES, node, offer};
use crate::world::DOLLARS_AN_HOUR;

const RUN: &str = "this";
const A: &str = ZONES[0];
const B: &str = ZONES[1];

fn template(size: u32) -> Template {
    static USUAL: LazyLock<Template> = LazyLock::new(|| ready("").record().unwrap().template);
    Template { size, ..USUAL.clone() }
}

fn old(number: u32) -> Node {
    let labels = Labels::default().with(labels::READY, "yes");
    Node { state: NodeState::Running, ..node(number as usize, number, A, labels) }
}

fn new(serial: usize, number: u32, zone: &str) -> Node {
    node(serial, number, zone, Labels::default().with(labels::RUN, RUN))
}

fn seen(nodes: impl IntoIterator<Item = Node>) -> Observed {
    Observed { nodes: Vec::from_iter(nodes), run: RUN.into(), ..Observed::default() }
}

/// With these zones for the workers, and these for the master.
fn plan(template: &Template, seen: &Observed, zones: [&[&str]; 2], shortfall: Shortfall) -> Vec<String> {
    let offers = zones.map(|zones| Vec::from_iter(zones.iter().copied().map(offer)));
    let candidates = Candidates::new(template, &offers, seen, shortfall).unwrap();
    let describe = |action: Action| match action {
        Action::Launch(range, offer) => format!("launch {:?} in {}", range.numbers(), offer.zone),
        Action::Skip(range) => format!("skip {:?}", range.numbers()),
        Action::Terminate(ids) => format!("terminate {}", ids.join(" ")),
        Action::LeaveZone(ids) => format!("leave with {}", ids.join(" ")),
        Action::Start(ids) => format!("start {}", ids.join(" ")),
        other => format!("{other:?}"),
    };
    reconcile(template, seen, &candidates).actions.into_iter().map(describe).collect()
}

fn usual_plan(template: &Template, seen: &Observed) -> Vec<String> {
    plan(template, seen, [&ZONES, &ZONES], Shortfall::UpTo(0))
}

#[test]
fn workers_are_launched_first_in_a_zone_that_has_the_master_too() {
    let actions = plan(&template(3), &seen([]), [&ZONES, &[B]], Shortfall::UpTo(0));
    assert_eq!(actions, ["launch 1..3 in us-east-1b", "launch 0..1 in us-east-1b"]);
}

#[test]
fn gaps_are_filled_in_the_clusters_zone() {
    let actions = usual_plan(&template(5), &seen([old(0), old(2)]));
    assert_eq!(actions, ["launch 1..2 in us-east-1a", "launch 3..5 in us-east-1a"]);
}

#[test]
fn unwanted_workers_and_doubles_go_before_anything_starts() {
    let stopped = Node { state: NodeState::Stopped, ..old(0) };
    let actions = usual_plan(&template(2), &seen([stopped, new(9, 1, A), old(1), old(2)]));
    assert_eq!(actions, ["terminate i-9 i-2", "start i-0"]);
}

#[test]
fn a_budgets_deadline_is_moved_before_a_launch() {
    let template = Template { budget: Some(Dollars(10.0)), ..template(2) };
    assert_eq!(usual_plan(&template, &seen([old(0)])), ["SetLimits", "launch 1..2 in us-east-1a"]);
    assert_eq!(usual_plan(&template, &seen([old(0), old(1)])), [""; 0]);
}

#[test]
fn only_nodes_without_files_leave_a_full_zone() {
    let last =
        |worker| plan(&template(2), &seen([worker]), [&ZONES, &[B]], Shortfall::UpTo(0)).pop().unwrap();
    let of_a_killed_start = node(1, 1, A, Labels::default());
    assert_eq!(
        [new(1, 1, A), of_a_killed_start, old(1)].map(last),
        ["leave with i-1", "leave with i-1", "Fail"]
    );
}

#[test]
fn workers_are_skipped_only_as_far_as_allowed() {
    let plan = |shortfall| plan(&template(4), &seen([old(0), old(3)]), [&[B], &ZONES], shortfall);
    assert_eq!(plan(Shortfall::UpTo(1)), ["Fail"]);
    assert_eq!(plan(Shortfall::UpTo(2)), ["skip 1..3"]);
}

#[test]
fn workers_leave_the_masters_zone_only_when_it_is_full_and_the_template_allows() {
    let first = |template: &Template, zones| {
        plan(template, &seen([old(0)]), [zones, &ZONES], Shortfall::UpTo(0)).remove(0)
    };
    assert_eq!(first(&template(3), &[B, A]), "launch 1..3 in us-east-1a");
    assert_eq!(first(&template(3), &[B]), "launch 1..3 in us-east-1b");
    for tied in [
        Template { efa: true, ..template(3) },
        Template { placement_group: true, ..template(3) },
        Template { zone: Some(A.parse().unwrap()), ..template(3) },
    ] {
        assert_eq!(first(&tied, &[B]), "Fail");
    }
}

#[test]
fn a_worker_joins_the_others_and_not_the_master() {
    let away = Node { zone: B.into(), ..old(1) };
    assert_eq!(usual_plan(&template(3), &seen([old(0), away])), ["launch 2..3 in us-east-1b"]);
    let new = seen([old(0), new(7, 1, A)]);
    assert_eq!(plan(&template(3), &new, [&[B], &ZONES], Shortfall::UpTo(0)), ["leave with i-7"]);
}

#[test]
fn the_launch_order_is_spot_then_preference_then_price_below_the_limit() {
    let option = |market, preference, price| Offer {
        market,
        preference,
        price: Some(price),
        floor: price,
        ..offer(A)
    };
    let order = [
        option(Market::Spot, 0, 2.0),
        option(Market::Spot, 0, 3.0),
        option(Market::Spot, 1, 1.0),
        option(Market::OnDemand, 0, 0.5),
    ];
    let offers = Vec::from_iter(order.iter().rev().cloned().chain([option(Market::Spot, 0, 4.0)]));
    let mut template = template(2);
    template.workers.max_price = Some(Dollars(3.0));
    let candidates = Candidates::new(&template, &[offers], &seen([]), Shortfall::Any).unwrap();
    assert_eq!(candidates.options(0), order);
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    /// Follows the plan as the engine does, with any launches refused or granted in part.
    #[test]
    fn following_the_plan_ends_safely(
        size in 2..9u32,
        existing in prop::collection::btree_set(0..10u32, 0..8),
        doubles in prop::collection::vec(0..10u32, 0..3),
        slack in 0..3u32,
        grants in prop::collection::vec(0..9u32, 0..6),
    ) {
        let (template, mut grants) = (template(size), grants.into_iter());
        let doubles = doubles.iter().enumerate().map(|(index, number)| new(20 + index, *number, A));
        let mut seen = seen(existing.iter().copied().map(old).chain(doubles));
        let offers = vec![ZONES.map(offer).to_vec(); 2];
        let mut candidates = Candidates::new(&template, &offers, &seen, Shortfall::UpTo(slack)).unwrap();
        let missing = (0..size).filter(|number| !seen.numbers().contains(number)).count();
        prop_assert_eq!(reconcile(&template, &seen, &candidates).max_hourly, missing as f64 * DOLLARS_AN_HOUR);
        for step in 1.. {
            prop_assert!(step < 40, "it goes on for ever");
            match reconcile(&template, &seen, &candidates).actions.into_iter().next() {
                None => break,
                Some(Action::Fail) => return Ok(()),
                Some(Action::Terminate(ids)) => seen.nodes.retain(|node| !ids.contains(&node.id)),
                Some(Action::LeaveZone(ids)) => seen.nodes.retain(|node| !ids.contains(&node.id)),
                Some(Action::Skip(range)) => candidates.skip(range.numbers()),
                Some(Action::Launch(range, offer)) => {
                    prop_assert!(seen.numbers().is_disjoint(&range.numbers().collect()), "a double launch");
                    match grants.next().unwrap_or(u32::MAX).min(range.count) {
                        count if count < candidates.least(range) => candidates.refuse(range.pool, &offer),
                        count => seen.nodes.extend(
                            (range.first..range.first + count).map(|it| new(100 * step + it as usize, it, &offer.zone)),
                        ),
                    }
                }
                Some(other) => prop_assert!(false, "{other:?} has no reason"),
            }
            for number in existing.range(..size) {
                prop_assert!(seen.nodes.iter().any(|node| node.id == old(*number).id), "a node with files was lost");
            }
        }
        let numbers = seen.numbers();
        prop_assert_eq!(numbers.len(), seen.nodes.len());
        prop_assert!(numbers.contains(&0) && numbers.iter().all(|number| *number < size));
        prop_assert!(numbers.len() as u32 + slack >= size);
        prop_assert!(BTreeSet::from_iter(seen.nodes.iter().filter(|it| !it.is_master()).map(|it| &it.zone)).len() <= 1);
    }
}
