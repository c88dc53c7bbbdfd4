//! Runs cases in paused time, each on one thread, and reports those that break a rule.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::LazyLock;

use futures::FutureExt;
use rayon::ThreadPool;
use rayon::prelude::*;

use crate::commands::User;
use crate::world::{State, World};

/// `GCLUSTER_SIM_SEED` tries other timings.
pub fn seed() -> u64 {
    std::env::var("GCLUSTER_SIM_SEED").map_or(0, |seed| seed.parse().unwrap())
}

pub struct Case<T> {
    pub name: String,
    pub value: T,
    pub violations: Vec<String>,
    pub transcript: Vec<String>,
}

/// A command runs on the main thread, whose stack is four times a test's.
static THREADS: LazyLock<ThreadPool> =
    LazyLock::new(|| rayon::ThreadPoolBuilder::new().stack_size(8 << 20).build().unwrap());

pub fn run<T: Send>(
    name: String,
    state: &State,
    template: &'static str,
    seed: u64,
    case: impl AsyncFnOnce(&User) -> T + Send,
) -> Case<T> {
    THREADS.install(|| run_here(name, state, template, seed, case))
}

fn run_here<T>(
    name: String,
    state: &State,
    template: &'static str,
    seed: u64,
    case: impl AsyncFnOnce(&User) -> T,
) -> Case<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let user = User { world: World::new(state.clone(), seed), laptop: 0, template };
        let outcome = AssertUnwindSafe(case(&user)).catch_unwind().await;
        let live = user.world.live();
        let value =
            outcome.unwrap_or_else(|_| panic!("{name} panicked after:\n{}", live.transcript.join("\n")));
        Case { name, value, violations: live.violations.clone(), transcript: live.transcript.clone() }
    })
}

impl<T> Case<T> {
    pub fn passed(self) -> T {
        assert!(self.violations.is_empty(), "{}\n{}", self.name, self.transcript.join("\n"));
        self.value
    }
}

/// On all cores. A failure lists what was broken where, and shows one transcript.
pub fn run_all<I: Send>(inputs: Vec<I>, case: impl Fn(I) -> Case<()> + Sync + Send) {
    let count = inputs.len();
    assert!(count > 0);
    let failed: Vec<Case<()>> =
        THREADS.install(|| inputs.into_par_iter().map(case).filter(|it| !it.violations.is_empty()).collect());
    println!("{count} cases");
    let Some(first) = failed.first() else { return };
    let mut seen = BTreeSet::new();
    let distinct = failed.iter().filter(|it| seen.insert(&it.violations[0]));
    let list: String = distinct.map(|it| format!("{}: {}\n", it.name, it.violations[0])).collect();
    let transcript = first.transcript.join("\n");
    panic!("{transcript}\n\n{} of {count} cases failed with seed {}, such as:\n{list}", failed.len(), seed());
}

/// The state after these steps, from an empty account.
pub fn given(template: &'static str, steps: impl AsyncFnOnce(&User) + Send) -> State {
    let steps = async |user: &User| {
        steps(user).await;
        tokio::time::sleep(crate::world::LAG).await;
        user.world.snapshot()
    };
    run("the set-up".into(), &State::default(), template, u64::MAX - seed(), steps).passed()
}

pub fn ready(template: &'static str) -> State {
    given(template, async |user| user.ok(crate::commands::Command::Start).await)
}
