//! Runs the real operations, as `cli` would.

use std::time::Duration;

use gcluster::model::{Error, Kind, OrOff, Result, Span};
use gcluster::ops::limits::LimitChanges;
use gcluster::ops::start::{Options, StartRequest, Started};
use gcluster::ops::{self, Env};
use tokio::time::{sleep, timeout};

use crate::laptop;
use crate::process::{Call, Fault, Process};
use crate::world::World;

pub const NEW_IDLE_TIMEOUT: u64 = 5 * 3600;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Start,
    /// With `--wait`, for this many seconds.
    StartWaiting(u64),
    /// With `--region`, naming one that the config does not.
    StartElsewhere,
    /// Fails if it would launch.
    DryRun,
    MasterOnly,
    /// Boots a stopped master to read them.
    Events,
    AddNode,
    /// Of node002.
    RemoveNode,
    Resize(u32),
    /// Sets the idle timeout.
    Limits,
    Restart,
    Stop,
    Terminate,
    /// For this many seconds.
    Watch(u64),
}

/// Someone who types commands.
#[derive(Clone)]
pub struct User {
    pub world: World,
    pub laptop: u32,
    /// The template's keys, besides the usual ones.
    pub template: &'static str,
}

pub struct Ran {
    /// None if it was killed.
    pub result: Option<Result<()>>,
    pub calls: Vec<(Call, String)>,
}

impl Ran {
    pub fn succeeded(&self) -> bool {
        matches!(self.result, Some(Ok(())))
    }

    pub fn error(&self) -> Option<&Error> {
        self.result.as_ref()?.as_ref().err()
    }

    pub fn says(&self, words: &str) -> bool {
        self.error().is_some_and(|error| format!("{error:?}").contains(words))
    }
}

impl User {
    /// On a machine that has the key and the config, and no state.
    pub fn elsewhere(&self) -> Self {
        Self { laptop: self.laptop + 1, ..self.clone() }
    }

    pub async fn ok(&self, command: Command) {
        let ran = self.run(command, None).await;
        self.world
            .require(ran.succeeded(), || format!("{command:?} failed: {}", ran.error().unwrap().message));
    }

    pub async fn run(&self, command: Command, fault: Option<(usize, Fault)>) -> Ran {
        let may_end: fn(u32) -> bool = match command {
            Command::Terminate => |_| true,
            Command::Stop | Command::Resize(..3) => |number| number > 0,
            _ => |_| false,
        };
        if command == Command::RemoveNode {
            self.world.state().machines.iter_mut().for_each(|it| it.is_given_up |= it.node.number() == 2);
        }
        let process = Process::new(&self.world, self.laptop, may_end, fault);
        process.note(&format!("$ {command:?}"));
        let market = if self.template.contains("market") { "" } else { "market = 'on-demand'" };
        let config =
            format!("[cluster.lab]\nsize = 3\ninstance_type = 'g6.xlarge'\n{market}\n{}", self.template);
        let (mut env, mut killed) = (laptop::env(&process, &config), process.killed.subscribe());
        let ctrl_c = async {
            if let Command::Watch(seconds) = command {
                sleep(Duration::from_secs(seconds)).await;
                process.ctrl_c();
            }
            std::future::pending().await
        };
        let result = tokio::select! {
            biased;
            _ = killed.wait_for(|killed| *killed) => None,
            () = ctrl_c => None,
            result = timeout(Duration::from_secs(6 * 3600), Box::pin(operate(&mut env, command))) => {
                self.world.require(result.is_ok(), || format!("{command:?} hangs"));
                result.ok().filter(|_| !process.is_dead())
            }
        };
        process.note(&format!("{result:?}"));
        // Whatever tasks it has left end with it.
        process.killed.send_replace(true);
        self.world.live().node_locks.retain(|_, (holder, _)| *holder != process.id);
        let ran = Ran { result, calls: process.calls.lock().unwrap().clone() };
        if ran.succeeded() {
            let mut state = self.world.state();
            state.machines.iter_mut().for_each(|it| it.has_files |= it.node.was_ready());
        }
        ran
    }
}

async fn operate(env: &mut Env, command: Command) -> Result<()> {
    let (name, names) = (Some("lab"), ["lab".to_owned()]);
    let start = |dry_run| StartRequest {
        name: Some("lab".into()),
        options: Options { dry_run, ..Options::default() },
        ..StartRequest::default()
    };
    match command {
        Command::Start => ops::start::start(env, &start(false)).await.map(drop),
        Command::StartWaiting(seconds) => {
            let mut request = start(false);
            request.options.wait = Some(Duration::from_secs(seconds));
            ops::start::start(env, &request).await.map(drop)
        }
        Command::StartElsewhere => {
            env.regions = vec!["us-west-2".parse().unwrap()];
            ops::start::start(env, &start(false)).await.map(drop)
        }
        Command::DryRun => match ops::start::start(env, &start(true)).await? {
            Started::DryRun(plan, _) if plan.launches.is_empty() => Ok(()),
            _ => Err(Error::failed("the plan is not empty")),
        },
        Command::MasterOnly => ops::start::master_only(env, name).await.map(drop),
        Command::Events => ops::history::events(env, name).await.map(drop),
        Command::AddNode => ops::resize::add(env, name, &Default::default()).await.map(drop),
        Command::RemoveNode => ops::resize::remove(env, name, &["node002".into()], 1, false).await.map(drop),
        Command::Resize(size) => ops::resize::resize(env, name, size, false, false).await.map(drop),
        Command::Limits => {
            let idle_timeout = Some(OrOff(Some(Span(Duration::from_secs(NEW_IDLE_TIMEOUT)))));
            ops::limits::limits(env, name, LimitChanges { idle_timeout, ..Default::default() })
                .await
                .map(drop)
        }
        Command::Restart => ops::stop::restart(env, &names, false, |_, _, _| Ok(())).await,
        Command::Stop => ops::stop::stop(env, &names, false).await.map(drop),
        Command::Terminate => {
            ops::terminate::terminate(env, &names, ops::terminate::USUAL_TIMEOUT).await?.remove(0).outcome
        }
        Command::Watch(_) => {
            let settings = ops::watch::Settings { interval: Duration::from_secs(20), ..Default::default() };
            match ops::watch::watch(env, &settings).await {
                Err(error) if error.kind == Kind::Interrupted => Ok(()),
                result => result.map(drop),
            }
        }
    }
}
