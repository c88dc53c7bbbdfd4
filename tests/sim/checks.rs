//! What must hold, judged from the account and the nodes and not from what gcluster believes.

use std::collections::BTreeSet;

use gcluster::model::{ClusterState, NodeState, Record};
use gcluster::plan::{Candidates, Observed, Shortfall, reconcile};
use tokio::time::sleep;

use crate::cloud;
use crate::commands::{Command, User};
use crate::world::{DOLLARS_AN_HOUR, LAG, Machine, World};

pub const WITH_BUDGET: &str = "budget = 1000";
const BUDGET: f64 = 1000.0;

pub fn is_empty(world: &World) {
    let state = world.state();
    world.require(state.alive().count() == 0, || format!("leak: the nodes {:?} are left", state.numbers()));
    world.require(state.firewalls.is_empty(), || "leak: a firewall is left".into());
}

/// The master's record wants one of these sizes.
pub fn wants(world: &World, sizes: &[u32]) {
    let size = world.state().record().map_or(0, |record| record.template.wanted_size());
    world.require(sizes.contains(&size), || format!("the record wants {size} nodes, not one of {sizes:?}"));
}

/// Exactly the wanted nodes run, the workers in one zone. Each knows the others, and has the record's limits.
pub fn is_ready(world: &World) {
    let state = world.state();
    let Some(record) = state.record() else { return world.require(false, || "there is no master".into()) };
    let wanted = Vec::from_iter([0].into_iter().chain(record.template.worker_numbers()));
    world
        .require(state.numbers() == wanted, || format!("it has {:?}, and wants {wanted:?}", state.numbers()));
    let nodes = state.cluster().nodes;
    let addresses = BTreeSet::from_iter(nodes.iter().map(|node| node.private_address()));
    world.require(nodes.iter().skip(1).all(|node| node.zone == nodes[1].zone), || {
        "its workers are in two zones".into()
    });
    for machine in state.alive() {
        let name = machine.node.name();
        world.require(machine.takes_jobs, || format!("{name} is closed to jobs"));
        world.require(machine.members == addresses, || format!("{name} knows of {:?}", machine.members));
    }
    let listed = state.cluster().state();
    world.require(listed == ClusterState::Ready, || format!("it is listed as {listed}"));
    let idle_timeout = record.template.idle_timeout.0.unwrap().0.as_secs();
    world.require(state.alive().all(|it| it.idle_timeout == idle_timeout), || {
        "the nodes' limits differ".into()
    });
}

pub fn is_stopped(world: &World) {
    let state = world.state();
    let states = Vec::from_iter(state.alive().map(|it| it.node.state));
    world.require(states == [NodeState::Stopped], || format!("leak: after a stop the nodes are {states:?}"));
}

/// In the record and on every node.
pub fn idle_timeout_is(world: &World, seconds: u64) {
    let state = world.state();
    let recorded = state.record().unwrap().template.idle_timeout.0.unwrap().0.as_secs();
    let all = Vec::from_iter(state.alive().map(|it| it.idle_timeout).chain([recorded]));
    world.require(all.iter().all(|it| *it == seconds), || {
        format!("the idle timeouts are {all:?}, not {seconds}")
    });
}

/// If no command ever runs again, the master's deadline comes before the budget is spent.
pub fn budget_holds(world: &World) {
    let state = world.state();
    let deadline = state.master().unwrap().deadline.unwrap();
    let seconds = |it: &Machine| it.node.ended.unwrap_or(deadline) - it.node.launched.unwrap();
    let dollars = state.machines.iter().map(seconds).sum::<i64>() as f64 / 3600.0 * DOLLARS_AN_HOUR;
    world.require(dollars <= BUDGET, || format!("overspending: ${dollars:.0} by the master's deadline"));
}

/// By the planner, on the nodes that there really are.
pub fn has_work_left(world: &World) -> bool {
    let state = world.state();
    let Some(Record { template, .. }) = state.record() else { return true };
    let seen = Observed { nodes: state.alive().map(|it| it.node.clone()).collect(), ..Observed::default() };
    let offers = vec![cloud::ZONES.map(cloud::offer).to_vec(); template.pools().len()];
    let candidates = Candidates::new(&template, &offers, &seen, Shortfall::UpTo(0)).unwrap();
    !reconcile(&template, &seen, &candidates).actions.is_empty()
        || state.cluster().state() != ClusterState::Ready
}

/// Ready, and `--dry-run` would launch nothing.
pub async fn is_settled(user: &User) {
    sleep(LAG).await;
    is_ready(&user.world);
    user.ok(Command::DryRun).await;
}

/// `terminate` needs no local file, and leaves nothing.
pub async fn can_be_terminated(user: &User) {
    sleep(LAG).await;
    let has_anything = {
        let state = user.world.state();
        state.alive().count() > 0 || !state.firewalls.is_empty()
    };
    if has_anything {
        User { laptop: u32::MAX, ..user.clone() }.ok(Command::Terminate).await;
    }
    is_empty(&user.world);
}
