//! Two commands at once, on one machine or two, the second after a delay that the seed picks.

use std::time::Duration;

use tokio::time::sleep;

use crate::cases::{self, ready, seed};
use crate::checks;
use crate::commands::{Command, NEW_IDLE_TIMEOUT, User};
use crate::world::{State, World};

const SEEDS: u64 = 24;

/// `judge` is told which of the two succeeded.
fn race(state: State, commands: [Command; 2], judge: impl Fn(&World, [bool; 2]) + Sync) {
    cases::run_all(Vec::from_iter(0..SEEDS), |index| {
        cases::run(format!("timing {index}"), &state, "", seed() * SEEDS + index, async |user: &User| {
            let (world, is_new) = (&user.world, state.machines.is_empty());
            let other = if index % 4 == 0 { user.clone() } else { user.elsewhere() };
            world.live().allows_doubles = is_new;
            let run = async |user: &User, command| {
                sleep(world.up_to(Duration::from_secs(3))).await;
                user.run(command, None).await.succeeded()
            };
            let (first, second) = tokio::join!(run(user, commands[0]), run(&other, commands[1]));
            world.live().allows_doubles = false;
            // `stop` ends all changes before it asks for the lock, so each may refuse the other.
            let may_both_fail = is_new || commands.contains(&Command::Stop);
            world.require(first || second || may_both_fail, || "both failed".into());
            judge(world, [first, second]);
            if !commands.contains(&Command::Terminate) {
                sleep(crate::world::LAG).await;
                user.ok(Command::Start).await;
                checks::is_settled(user).await;
            }
            checks::can_be_terminated(user).await;
        })
    });
}

#[test]
fn two_starts_leave_one_cluster_or_none() {
    race(State::default(), [Command::Start; 2], |world, succeeded| match succeeded {
        // The second can adopt a master whose workers it does not see yet, and so lock the first out.
        [false, false] => checks::is_empty(world),
        _ => checks::is_ready(world),
    });
}

#[test]
fn each_addnode_that_succeeds_adds_a_node() {
    race(ready(""), [Command::AddNode; 2], |world, [first, second]| {
        checks::wants(world, &[3 + u32::from(first) + u32::from(second)]);
        checks::is_ready(world);
    });
}

#[test]
fn addnode_and_removenode_both_count() {
    race(ready(""), [Command::AddNode, Command::RemoveNode], |world, [added, removed]| {
        checks::wants(world, &[3 + u32::from(added) - u32::from(removed)]);
        checks::is_ready(world);
    });
}

#[test]
fn a_resize_does_not_undo_new_limits() {
    race(ready(""), [Command::Resize(5), Command::Limits], |world, [resized, limited]| {
        checks::wants(world, &[if resized { 5 } else { 3 }]);
        if limited {
            checks::idle_timeout_is(world, NEW_IDLE_TIMEOUT);
        }
    });
}

#[test]
fn watch_does_not_replace_a_removed_node() {
    race(ready(""), [Command::Watch(45), Command::RemoveNode], |world, [_, removed]| {
        checks::wants(world, &[3 - u32::from(removed)]);
        checks::is_ready(world);
    });
}

#[test]
fn stop_leaves_no_node_that_addnode_launched() {
    race(ready(""), [Command::AddNode, Command::Stop], |world, [_, stopped]| {
        if stopped {
            checks::is_stopped(world);
        }
    });
}

#[test]
fn terminate_leaves_no_node_that_addnode_launched() {
    race(ready(""), [Command::AddNode, Command::Terminate], |world, [_, terminated]| {
        world.require(terminated, || "terminate gave way".into());
        checks::is_empty(world);
    });
}
