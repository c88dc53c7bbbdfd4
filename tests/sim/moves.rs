//! Workers that change zones or markets, and a `start` that waits for capacity.

use std::time::Duration;

use gcluster::model::{Kind, Market, NodeState};
use tokio::time::sleep;

use crate::cases::{self, given, ready, seed};
use crate::checks;
use crate::cloud::ZONES;
use crate::commands::{Command, User};
use crate::faults::{at_every_call, is_ready_if_it_says_so};
use crate::job::{self, Job};
use crate::process::Fault;
use crate::world::{State, World};

const A: &str = ZONES[0];
const B: &str = ZONES[1];
const SPOT: &str = "market = 'spot'";
const SPOT_FIRST: &str = "market = 'spot-first'\nidle_timeout = '1d'";

fn is_on(world: &World, market: Market, zone: &str) {
    let places = world.state().places();
    let holds = !places.is_empty() && places.iter().all(|it| *it == (market, zone.to_owned()));
    world.require(holds, || format!("the workers are {places:?}, and not {market} in {zone}"));
    let home = world.state().master().unwrap().node.zone.clone();
    world.require(home == A, || format!("the master is in {home}"));
}

fn case<T: Send>(state: &State, template: &'static str, steps: impl AsyncFnOnce(&User) -> T + Send) -> T {
    let steps = async |user: &User| {
        user.world.live().allows_moves = true;
        steps(user).await
    };
    cases::run("moves".into(), state, template, seed(), steps).passed()
}

/// Its zone keeps the spot nodes that it has given, and gives no more.
fn in_a_full_zone() -> State {
    State { sold_out: [(Market::Spot, A)].into(), ..ready(SPOT) }
}

fn on_demand_for_lack_of_spot() -> State {
    given(SPOT_FIRST, async |user| {
        ZONES.into_iter().for_each(|zone| user.world.set_spot(zone, false));
        user.ok(Command::Start).await;
        sleep(Duration::from_secs(120)).await;
    })
}

#[test]
fn a_stopped_cluster_starts_with_its_workers_in_another_zone() {
    case(&in_a_full_zone(), SPOT, async |user| {
        user.ok(Command::Stop).await;
        user.ok(Command::Start).await;
        is_on(&user.world, Market::Spot, B);
        checks::is_settled(user).await;
    });
}

#[test]
#[ignore = "slow: each case is many launches long"]
fn addnode_takes_the_idle_workers_along() {
    at_every_call(in_a_full_zone(), SPOT, Command::AddNode, |world, ran, fault| {
        is_ready_if_it_says_so(world, ran, fault);
        if fault.is_none() {
            is_on(world, Market::Spot, B);
        }
    });
}

#[test]
fn workers_with_a_job_stay_where_they_are() {
    let mut state = State { job: Some(Job { work: 9999, ..Job::default() }), ..in_a_full_zone() };
    job::advance(&mut state, 1, 0);
    case(&state, SPOT, async |user| {
        assert_eq!(user.run(Command::AddNode, None).await.error().unwrap().kind, Kind::NoCapacity);
        assert_eq!(user.world.state().machines.len(), 3);
        checks::is_settled(user).await;
    });
}

#[test]
#[ignore = "slow: each case is many launches long"]
fn healing_moves_the_worker_that_is_left() {
    let state = case(&in_a_full_zone(), SPOT, async |user| {
        user.world.reclaim();
        user.world.snapshot()
    });
    at_every_call(state, SPOT, Command::Watch(70), |world, ran, fault| {
        if fault.is_none() {
            is_ready_if_it_says_so(world, ran, fault);
            is_on(world, Market::Spot, B);
        }
    });
}

#[test]
#[ignore = "slow: each case is many launches long"]
fn idle_workers_go_back_to_spot() {
    let mut state = on_demand_for_lack_of_spot();
    state.sold_out.remove(&(Market::Spot, B));
    at_every_call(state, SPOT_FIRST, Command::Watch(75), |world, ran, fault| {
        if ran.succeeded() && matches!(fault, None | Some(Fault::Fail | Fault::Disconnect)) {
            checks::is_ready(world);
        }
        if fault.is_none() {
            is_on(world, Market::Spot, B);
        }
    });
}

#[test]
fn a_job_keeps_its_on_demand_workers_until_it_has_ended() {
    let mut state = State { job: Some(Job { work: 600, ..Job::default() }), ..on_demand_for_lack_of_spot() };
    state.sold_out.clear();
    job::advance(&mut state, 1, 0);
    case(&state, SPOT_FIRST, async |user| {
        user.ok(Command::Watch(600)).await;
        is_on(&user.world, Market::OnDemand, A);
        job::advance(&mut user.world.state(), 600, 0);
        user.ok(Command::Watch(60)).await;
        is_on(&user.world, Market::Spot, A);
    });
}

#[test]
fn spot_that_comes_and_goes_is_tried_less_and_less() {
    let launched = case(&on_demand_for_lack_of_spot(), SPOT_FIRST, async |user| {
        let flap = async {
            loop {
                user.world.set_spot(A, true);
                while user.world.state().places().iter().all(|it| it.0 != Market::Spot) {
                    sleep(Duration::from_secs(10)).await;
                }
                sleep(Duration::from_secs(11 * 60)).await;
                user.world.set_spot(A, false);
                sleep(Duration::from_secs(60)).await;
            }
        };
        tokio::select! { () = user.ok(Command::Watch(5 * 3600)) => {}, () = flap => {} }
        user.world.state().machines.iter().filter(|it| it.node.market == Market::Spot).count()
    });
    // At once, and after 8, 32 and 128 minutes. With no hold there would be twenty.
    assert_eq!(launched, 2 * 4);
}

#[test]
fn tries_for_spot_end_on_an_idle_cluster() {
    let template = "market = 'spot-first'";
    let state = given(template, async |user| {
        ZONES.into_iter().for_each(|zone| user.world.set_spot(zone, false));
        user.ok(Command::Start).await;
    });
    let calls = case(&state, template, async |user| user.run(Command::Watch(3 * 3600), None).await.calls);
    let tries = calls.iter().filter(|(_, name)| name.starts_with("launch") && name.ends_with(A)).count();
    assert!((1..=6).contains(&tries), "{tries}");
}

fn without_capacity(state: State) -> State {
    State { sold_out: ZONES.map(|zone| (Market::Spot, zone)).into(), ..state }
}

#[test]
fn a_start_that_waits_has_nothing_until_there_is_capacity() {
    case(&without_capacity(State::default()), SPOT, async |user| {
        let cloud = async {
            sleep(Duration::from_secs(3000)).await;
            assert_eq!(user.world.state().machines.len(), 0);
            user.world.set_spot(B, true);
        };
        tokio::join!(user.ok(Command::StartWaiting(7200)), cloud);
        checks::is_settled(user).await;
    });
}

#[test]
fn a_wait_that_runs_out_or_is_cut_short_leaves_nothing() {
    at_every_call(
        without_capacity(State::default()),
        SPOT,
        Command::StartWaiting(15),
        |world, ran, fault| {
            world.require(fault.is_some() || ran.says("has waited for 15s"), || "it did not wait".into());
            if ran.error().is_some() {
                checks::is_empty(world);
            }
        },
    );
}

#[test]
fn a_stopped_cluster_waits_with_its_master_stopped() {
    let state = given(SPOT, async |user| {
        user.ok(Command::Start).await;
        user.ok(Command::Stop).await;
    });
    case(&without_capacity(state), SPOT, async |user| {
        let cloud = async {
            sleep(Duration::from_secs(900)).await;
            assert_eq!(user.world.state().master().unwrap().node.state, NodeState::Stopped);
            user.world.set_spot(B, true);
        };
        tokio::join!(user.ok(Command::StartWaiting(7200)), cloud);
        is_on(&user.world, Market::Spot, B);
    });
}
