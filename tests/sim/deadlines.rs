//! Whole jobs with a deadline, under the real watcher and generated traces of spot.

use std::time::Duration;

use gcluster::model::{DeadlineTerms, Market};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use crate::cases::{self, Case, ready, seed};
use crate::checks;
use crate::cloud::ZONES;
use crate::commands::{Command, User};
use crate::job::{self, Job, SECONDS_BETWEEN_SAVES};
use crate::process::{Call, Fault};
use crate::world::{DOLLARS_AN_HOUR, SPOT_DOLLARS_AN_HOUR, State, World};

const TEMPLATE: &str = "market = 'spot-first'";
const STEP: i64 = 5;
/// As the service has it.
const RESTART: Duration = Duration::from_secs(20);

#[derive(Clone)]
struct Trial {
    work: i64,
    slack: i64,
    reports_progress: bool,
    /// When spot comes to a zone or goes from it, in order. Both begin with some.
    trace: Vec<(i64, usize, bool)>,
}

struct Ending {
    job: Job,
    /// The market and zone of each launch.
    stays: Vec<(Market, String)>,
    /// What the workers cost, as a share of the work on demand.
    cost: f64,
    calls: Vec<(Call, String)>,
}

fn generated(seed: u64) -> Trial {
    let mut random = StdRng::seed_from_u64(seed);
    let (work, slack) = (random.random_range(1800..9000), random.random_range(300..4000));
    let mut trace = Vec::new();
    for zone in 0..2 {
        let longest = [200, 1500, 6000][random.random_range(0..3)];
        let (mut time, mut is_there) = (0, true);
        while time < work + slack {
            (time, is_there) = (time + random.random_range(10..longest), !is_there);
            trace.push((time, zone, is_there));
        }
    }
    trace.sort_unstable();
    Trial { work, slack, reports_progress: random.random(), trace }
}

fn submit(world: &World, &Trial { work, slack, reports_progress, .. }: &Trial) {
    let terms = DeadlineTerms {
        submitted: world.now(),
        due: world.now() + work + slack,
        work,
        loss: SECONDS_BETWEEN_SAVES,
        zones: ZONES.map(String::from).to_vec(),
        spot_price: 2.0 * SPOT_DOLLARS_AN_HOUR,
        on_demand_price: 2.0 * DOLLARS_AN_HOUR,
    };
    // The simulator has no services, so the test is what keeps a healer running.
    let mut record = world.state().record().unwrap();
    record.template.heal = true;
    let master = world.state().master().unwrap().node.id.clone();
    world.state().machine(&master).record = Some(record.to_json().unwrap().into());
    world.state().job = Some(Job { terms: Some(terms), work, reports_progress, ..Job::default() });
}

/// Runs the job until it ends or is due, with a healer that is started again whenever it dies.
async fn play(user: &User, trial: &Trial, fault: Option<(usize, Fault)>) -> Ending {
    let (world, began) = (&user.world, user.world.now());
    world.live().allows_moves = true;
    submit(world, trial);
    let (ended, mut calls) = (tokio::sync::Notify::new(), Vec::new());
    let cloud = async {
        let mut trace = trial.trace.iter().peekable();
        while world.state().job.as_ref().unwrap().ended.is_none()
            && world.now() < began + trial.work + trial.slack
        {
            sleep(Duration::from_secs(STEP as u64)).await;
            let now = world.now();
            while let Some((_, zone, is_there)) = trace.next_if(|(time, ..)| began + time <= now) {
                world.set_spot(ZONES[*zone], *is_there);
            }
            job::advance(&mut world.state(), STEP, now);
        }
        ended.notify_one();
    };
    let healer = async {
        let mut fault = fault;
        while let Ok(left @ 1..) = u64::try_from(began + trial.work + trial.slack - world.now()) {
            let ran = user.run(Command::Watch(left), fault.take()).await;
            world.require(!ran.says("gave up"), || "the healer gave up".into());
            calls.extend(ran.calls);
            sleep(RESTART).await;
        }
    };
    let mut state = State::default();
    let at_end = async {
        ended.notified().await;
        state = world.snapshot();
    };
    tokio::join!(cloud, healer, at_end);

    let job = state.job.clone().unwrap();
    let workers = Vec::from_iter(state.machines.iter().map(|it| &it.node).filter(|it| !it.is_master()));
    let paid = workers.iter().map(|it| {
        let price = if it.market == Market::Spot { SPOT_DOLLARS_AN_HOUR } else { DOLLARS_AN_HOUR };
        price * (it.ended.or(job.ended).unwrap_or(world.now()) - it.launched.unwrap().max(began)) as f64
    });
    let cost = paid.sum::<f64>() / (2.0 * DOLLARS_AN_HOUR * trial.work as f64);
    let stays = workers.iter().filter(|it| it.number() == 1).map(|it| (it.market, it.zone.clone())).collect();
    Ending { job, stays, cost, calls }
}

fn on_time(name: String, state: &State, trial: &Trial, fault: Option<(usize, Fault)>) -> Case<Ending> {
    cases::run(name, state, TEMPLATE, seed(), async |user: &User| {
        let ending = play(user, trial, fault).await;
        let (world, left) = (&user.world, trial.work - ending.job.done);
        world.require(ending.job.ended.is_some(), || format!("late: {left} s of work are left"));
        // The worst price that `run` shows: the work and four changeovers, on demand.
        let most = 1.0 + 4.0 * 135.0 / trial.work as f64;
        world.require(ending.cost <= most, || format!("overspending: {:.2} times on-demand", ending.cost));
        checks::can_be_terminated(user).await;
        ending
    })
}

fn without_value<T>(Case { name, violations, transcript, .. }: Case<T>) -> Case<()> {
    Case { name, value: (), violations, transcript }
}

/// Spot goes from both zones, and comes back to the second once the job is on demand.
fn there_and_back() -> Trial {
    let trace = vec![(100, 0, false), (100, 1, false), (700, 1, true)];
    Trial { work: 1800, slack: 900, reports_progress: true, trace }
}

#[test]
#[ignore = "slow: each case is many launches long"]
fn jobs_end_on_time_under_generated_traces() {
    let state = ready(TEMPLATE);
    cases::run_all((0..60).collect(), |index: u64| {
        without_value(on_time(format!("trace {index}"), &state, &generated(seed() << 16 | index), None))
    });
}

#[test]
fn a_job_waits_goes_on_demand_and_returns_to_spot_in_another_zone() {
    let ending = on_time("there and back".into(), &ready(TEMPLATE), &there_and_back(), None).passed();
    let expected = [(Market::Spot, ZONES[0]), (Market::OnDemand, ZONES[0]), (Market::Spot, ZONES[1])];
    assert_eq!(ending.stays, expected.map(|(market, zone)| (market, zone.to_owned())));
    assert_eq!(ending.job.events, ["job_moved", "job_moved"]);
    assert!(ending.cost < 0.6, "{}", ending.cost);
    let tries: usize = ending.job.tries.split(' ').next().unwrap().parse().unwrap();
    let asked =
        ending.calls.iter().filter(|(_, name)| name.starts_with("launch") && name.ends_with(ZONES[1]));
    assert!((2..=700 / 30).contains(&tries) && tries == asked.count(), "{tries}");
}

#[test]
#[ignore = "slow: each case is many launches long"]
fn the_job_is_on_time_when_its_healer_is_killed_at_any_call() {
    let (state, trial) = (ready(TEMPLATE), there_and_back());
    let calls = on_time("no fault".into(), &state, &trial, None).passed().calls;
    // After the last move, every round is the same.
    let last = calls.iter().rposition(|(call, _)| *call == Call::CloudWrite).unwrap() + 10;
    cases::run_all((0..last).collect(), |index| {
        let name = format!("a kill at call {index} ({})", calls[index].1);
        without_value(on_time(name, &state, &trial, Some((index, Fault::Kill))))
    });
}

#[test]
fn without_on_demand_capacity_it_says_so_and_keeps_trying() {
    let state = State { sold_out: ZONES.map(|zone| (Market::OnDemand, zone)).into(), ..ready(TEMPLATE) };
    let trial = Trial { trace: vec![(100, 0, false), (100, 1, false)], ..there_and_back() };
    let case = async |user: &User| {
        let cloud = async {
            sleep(Duration::from_secs(1500)).await;
            user.world.state().sold_out.remove(&(Market::OnDemand, ZONES[1]));
        };
        tokio::join!(play(user, &trial, None), cloud).0
    };
    let ending = cases::run("no capacity".into(), &state, TEMPLATE, seed(), case).passed();
    assert_eq!(ending.job.events, ["no_capacity", "deadline_at_risk", "job_moved"]);
    assert_eq!(ending.stays.last().unwrap(), &(Market::OnDemand, ZONES[1].to_owned()));
}

#[test]
fn a_budget_that_cannot_last_is_told_of_at_once() {
    let template = "market = 'spot-first'\nbudget = 5";
    let case = async |user: &User| {
        submit(&user.world, &there_and_back());
        user.ok(Command::Watch(10)).await;
        user.world.state().job.clone().unwrap().events
    };
    assert_eq!(
        cases::run("budget".into(), &ready(template), template, seed(), case).passed(),
        ["limit_before_deadline"]
    );
}
