//! Whole lives of a cluster, with no fault but the cloud's.

use std::time::Duration;

use tokio::time::sleep;

use crate::cases::{self, ready, seed};
use crate::checks;
use crate::commands::{Command, NEW_IDLE_TIMEOUT, User};
use crate::world::{LAG, State};

/// The steps that `tests/cli/contract.rs` takes on every real provider.
async fn a_whole_life(user: &User) {
    let world = &user.world;
    assert!(user.run(Command::DryRun, None).await.says("not empty"));
    checks::is_empty(world);
    for (command, size) in [
        (Command::Start, 3),
        (Command::AddNode, 4),
        (Command::RemoveNode, 3),
        (Command::Resize(1), 1),
        (Command::Resize(3), 3),
        (Command::Restart, 3),
        (Command::Limits, 3),
    ] {
        user.ok(command).await;
        checks::wants(world, &[size]);
        checks::is_settled(user).await;
    }
    world.reclaim();
    user.ok(Command::Watch(60)).await;
    checks::is_settled(user).await;
    user.ok(Command::Stop).await;
    checks::is_stopped(world);
    user.elsewhere().ok(Command::Start).await;
    checks::is_settled(user).await;
    checks::idle_timeout_is(world, NEW_IDLE_TIMEOUT);
    checks::can_be_terminated(user).await;
}

#[test]
fn a_whole_life_keeps_the_master_and_leaves_nothing() {
    cases::run_all(vec!["", "plugins = ['mpi']", checks::WITH_BUDGET, "max_lifetime = '2d'"], |template| {
        cases::run(template.into(), &State::default(), template, seed(), a_whole_life)
    });
}

/// How many replacements `watch` launches in an hour, if the cloud takes a worker back this often.
fn replacements(every: Duration) -> (usize, bool) {
    let case = async |user: &User| {
        let reclaim = async {
            loop {
                user.world.reclaim();
                sleep(every).await;
            }
        };
        let ran = tokio::select! { ran = user.run(Command::Watch(3600), None) => ran, () = reclaim => unreachable!() };
        sleep(LAG).await;
        (user.world.state().machines.len() - 3, ran.says("gave up"))
    };
    cases::run("healing".into(), &ready(""), "", seed(), case).passed()
}

#[test]
fn healing_gives_up_on_workers_that_vanish_at_once() {
    assert_eq!(replacements(Duration::from_secs(120)), (3, true));
}

#[test]
fn healing_goes_on_while_replacements_last() {
    assert_eq!(replacements(Duration::from_secs(11 * 60)), (6, false));
}
