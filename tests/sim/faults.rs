//! Each command, with each kind of fault at each of its calls.

use gcluster::model::Kind;

use crate::cases::{self, given, ready, seed};
use crate::checks;
use crate::cloud::ZONES;
use crate::commands::{Command, NEW_IDLE_TIMEOUT, Ran, User};
use crate::process::Fault;
use crate::world::{State, World};

/// `judge` looks at the world as the command left it. Then `start` must repair the cluster, and `terminate` end it.
pub fn at_every_call(
    state: State,
    template: &'static str,
    command: Command,
    judge: impl Fn(&World, &Ran, Option<Fault>) + Sync,
) {
    let case = |name, fault: Option<(usize, Fault)>| {
        cases::run(name, &state, template, seed(), async |user: &User| {
            user.world.live().allows_moves = !state.sold_out.is_empty() || template.contains("spot");
            let (ran, world) = (user.run(command, fault).await, &user.world);
            if !world.live().violations.is_empty() {
                return ran.calls;
            }
            let fault = fault.map(|(_, fault)| fault);
            judge(world, &ran, fault);
            world.state().machines.iter_mut().for_each(|it| it.disk_is_full = false);
            world.state().sold_out.clear();
            if command != Command::Terminate {
                let numbers = world.state().numbers();
                let launched = world.state().machines.len();
                // The first may stumble on what a lagging listing hid, but it must not make things worse.
                if (!ran.succeeded() || checks::has_work_left(world))
                    && !user.run(Command::Start, None).await.succeeded()
                {
                    user.ok(Command::Start).await;
                }
                let is_back = !numbers.contains(&2) && world.state().machines.len() > launched;
                let was_removed = command == Command::RemoveNode && fault != Some(Fault::Reclaim);
                world.require(!(was_removed && is_back), || "a removed node was launched again".into());
                checks::is_ready(world);
                world.require(!checks::has_work_left(world), || "a second plan is not empty".into());
            }
            checks::can_be_terminated(user).await;
            ran.calls
        })
    };
    let calls = case("no fault".into(), None).passed();
    let faults = calls.iter().enumerate().flat_map(|(index, (call, name))| {
        call.faults()
            .iter()
            .map(move |fault| (format!("{fault:?} at call {index} ({name})"), (index, *fault)))
    });
    cases::run_all(faults.collect(), |(name, fault)| {
        let case = case(name, Some(fault));
        assert_eq!(case.value[..=fault.0], calls[..=fault.0], "the same seed gave other calls");
        cases::Case { name: case.name, value: (), violations: case.violations, transcript: case.transcript }
    });
}

/// A reclaim may come too late for the command to see.
pub fn is_ready_if_it_says_so(world: &World, ran: &Ran, fault: Option<Fault>) {
    if ran.succeeded() && fault != Some(Fault::Reclaim) {
        checks::is_ready(world);
    }
    world.require(ran.succeeded() || fault.is_some(), || "it failed with no fault".into());
}

fn is_ready_or_gone(world: &World, ran: &Ran, fault: Option<Fault>) {
    is_ready_if_it_says_so(world, ran, fault);
    if ran.error().is_some() {
        checks::is_empty(world);
    }
}

fn with_a_lost_worker() -> State {
    given("", async |user| {
        user.ok(Command::Start).await;
        user.world.reclaim();
    })
}

#[test]
fn start() {
    at_every_call(State::default(), "", Command::Start, is_ready_or_gone);
}

#[test]
fn start_in_a_zone_that_has_no_room_for_the_master() {
    let state = State { capacity: [(ZONES[0], 2)].into(), ..State::default() };
    at_every_call(state, "", Command::Start, is_ready_or_gone);
}

fn stopped() -> State {
    given("", async |user| {
        user.ok(Command::Start).await;
        user.ok(Command::Stop).await;
    })
}

#[test]
fn start_of_a_stopped_cluster() {
    at_every_call(stopped(), "", Command::Start, is_ready_if_it_says_so);
}

#[test]
fn booting_only_the_master_launches_nothing() {
    at_every_call(stopped(), "", Command::MasterOnly, |world, ran, fault| {
        world.require(world.state().machines.len() == 3, || "a worker was launched".into());
        world.require(ran.succeeded() || fault.is_some(), || "it failed with no fault".into());
    });
}

#[test]
fn reading_a_stopped_cluster_stops_it_again_or_says_how_to() {
    at_every_call(stopped(), "", Command::Events, |world, ran, fault| {
        if ran.result.is_some() && !ran.says("gcluster stop lab") {
            checks::is_stopped(world);
        }
        world.require(ran.succeeded() || fault.is_some(), || "it failed with no fault".into());
    });
}

#[test]
fn start_in_another_region_launches_no_second_cluster() {
    at_every_call(ready(""), "", Command::StartElsewhere, |world, ran, _| {
        world.require(!ran.succeeded(), || "there are two clusters called lab".into());
    });
}

#[test]
fn addnode_with_a_budget() {
    let template = checks::WITH_BUDGET;
    let state = ready(template);
    let before = state.master().unwrap().deadline.unwrap();
    at_every_call(state, template, Command::AddNode, |world, ran, fault| {
        is_ready_if_it_says_so(world, ran, fault);
        checks::budget_holds(world);
        match &ran.result {
            Some(Ok(())) => checks::wants(world, &[4]),
            None => checks::wants(world, &[3, 4]),
            Some(Err(_)) => {
                checks::wants(world, &[3]);
                let state = world.state();
                world.require(!state.numbers().contains(&3), || "leak: node003 is left".into());
                let moved = state.master().unwrap().deadline.unwrap() - before;
                let is_excused = fault == Some(Fault::Reclaim) || ran.says("may power off before");
                world.require(moved.abs() < 300 || is_excused, || {
                    format!("the deadline has moved by {moved} s")
                });
            }
        }
    });
}

#[test]
fn removenode() {
    at_every_call(ready(""), "", Command::RemoveNode, |world, ran, fault| {
        is_ready_if_it_says_so(world, ran, fault);
        checks::wants(world, if ran.succeeded() { &[2] } else { &[2, 3] });
    });
}

#[test]
fn limits_change_everywhere_or_nowhere() {
    let state = ready("");
    let before = state.master().unwrap().idle_timeout;
    at_every_call(state, "", Command::Limits, |world, ran, fault| {
        match &ran.result {
            Some(Ok(())) => checks::idle_timeout_is(world, NEW_IDLE_TIMEOUT),
            Some(Err(_)) => checks::idle_timeout_is(world, before),
            None => {}
        }
        world.require(ran.succeeded() || fault != Some(Fault::FillDisk), || "a full disk stopped it".into());
    });
}

#[test]
fn watch_replaces_a_lost_worker() {
    at_every_call(with_a_lost_worker(), "", Command::Watch(130), |world, ran, fault| {
        if ran.succeeded() && !matches!(fault, Some(Fault::CtrlC | Fault::FillDisk)) {
            checks::is_ready(world);
        }
    });
}

#[test]
fn stop() {
    at_every_call(ready(""), "", Command::Stop, |world, ran, fault| {
        if ran.succeeded() {
            checks::is_stopped(world);
        }
        world.require(ran.succeeded() || fault != Some(Fault::FillDisk), || "a full disk stopped it".into());
    });
}

#[test]
fn terminate() {
    at_every_call(ready(""), "", Command::Terminate, |world, ran, _| match ran.error() {
        None if ran.succeeded() => checks::is_empty(world),
        Some(error) if error.kind != Kind::Interrupted => {
            world.require(ran.says("cannot look in"), || format!("one fault stopped it: {}", error.message))
        }
        _ => {}
    });
}
