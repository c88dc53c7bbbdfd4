//! `stop`.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::access::Books;
use super::globals::{Globals, Targets};
use crate::config::Config;
use crate::engine::{Interrupts, Scope, Teardown};
use crate::error::{self, Error, Kind, Result};
use crate::find::Found;
use crate::provider::{Node, NodeState, Provider};
use crate::state::Folder;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    /// Stop even while another gcluster is changing the cluster
    #[arg(short, long)]
    force: bool,
    /// StarCluster's flag for what gcluster does anyway: workers are terminated
    #[arg(short, long, hide = true)]
    terminate_unstoppable: bool,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let config = globals.lenient_config();
    let clusters = globals.find_each(&config, &args.targets.names, false).await?;
    let mut losses = Vec::new();
    for Found { cluster, .. } in &clusters {
        let (name, workers) = (&cluster.name, cluster.alive().filter(|node| !node.is_master()).count());
        if cluster.master().is_none() {
            return Err(Error::failed(format!("{name} has no master to keep"))
                .hint(format!("`gcluster terminate {name}` ends it")));
        }
        losses.push(format!(
            "Jobs on {name} will end, and {} will be terminated with all files on them. The master keeps its disk, but not its /scratch.",
            ui::count(workers, "worker")
        ));
    }
    if !globals.yes && !args.targets.confirm {
        ui::confirm(&losses, "Stop?")?;
    }
    let interrupts = Interrupts::catch()?;
    let stops = clusters.iter().map(|found| stop(found, &config, args.force, &interrupts));
    error::all(futures::future::join_all(stops).await)?;
    if globals.json {
        return ui::json(
            &clusters.iter().map(|found| json!({ "name": found.cluster.name, "state": "stopped" })).collect(),
        );
    }
    for Found { cluster, .. } in &clusters {
        let disk = if cluster.place.is_local() { "" } else { " The master's disk still bills." };
        let again = cluster.master().map(Node::start_command).unwrap_or_default();
        ui::result(format!("{} is stopped.{disk} `{again}` brings it back.", cluster.name))?;
    }
    Ok(())
}

pub async fn stop(found: &Found, config: &Config, force: bool, interrupts: &Interrupts) -> Result<()> {
    let (provider, cluster) = (&*found.provider, &found.cluster);
    let Some(master) = cluster.master() else { return Ok(()) };
    // Healing ends first: it would replace the workers, and may have the locks.
    let pause = async { Books::open(provider, cluster, config, false).await?.helm.pause().await };
    let is_watched = match interrupts.until(1, pause).await {
        Err(error) if error.kind == Kind::Interrupted => return Err(error),
        paused => paused.inspect_err(|error| ui::verbose(&error.message)).ok(),
    };
    let (is_reachable, force) = (is_watched.is_some(), force || is_watched == Some(true));
    let refused = |error: Error| match is_reachable {
        true => error.hint("healing and resizing are off until the next `gcluster start`"),
        false => error,
    };
    let _lock = if force {
        None
    } else {
        Some(Folder::of(&cluster.place, &cluster.name)?.lock(&cluster.name).map_err(refused)?)
    };
    // Stopping saves money, so it must not depend on SSH. The books then only err on the high side.
    let open = async {
        if is_reachable { Books::open(provider, cluster, config, true).await.map(Some) } else { Ok(None) }
    };
    let mut books = match interrupts.until(1, open).await {
        Err(error) if error.kind == Kind::Interrupted || (error.kind == Kind::Locked && !force) => {
            return Err(refused(error));
        }
        books => books.inspect_err(|error| ui::verbose(&error.message)).ok().flatten(),
    };
    ui::status(format!("Stopping {}", cluster.name));
    super::ssh_config::refresh(cluster, None);
    let workers: Vec<Node> = cluster.alive().filter(|node| !node.is_master()).cloned().collect();
    // The master stops as soon as the workers are on their way: their shutdown can take minutes.
    if !workers.is_empty()
        && provider.terminate(&workers).await.is_ok()
        && let Some(books) = &mut books
    {
        let ended = workers.iter().map(|node| node.clone().ending(provider.now()));
        books.record.settle(
            &ended.chain([master.clone()]).collect::<Vec<_>>(),
            &books.helm.witness,
            provider.now(),
        );
        books.record.ledger.release_addresses(provider.now());
        let _ = books.save(cluster).await;
    }
    drop(books);
    let mut teardown = Teardown::new(provider, &cluster.name, Scope::Workers, workers, Vec::new());
    let (stopped, ended) = tokio::join!(
        interrupts.until(1, stop_master(provider, master)),
        teardown.run_until(interrupts, 1, Teardown::DEADLINE)
    );
    error::all([stopped, ended]).map(drop)
}

pub async fn stop_master(provider: &dyn Provider, master: &Node) -> Result<()> {
    let (began, mut state, mut refusal) = (Instant::now(), master.state, None);
    let mut restarts_itself = master.restarts_itself;
    while state != NodeState::Stopped {
        if state == NodeState::Running {
            refusal = provider.stop(std::slice::from_ref(master)).await.err();
        }
        if began.elapsed() > if refusal.is_some() { Duration::from_secs(20) } else { Teardown::DEADLINE } {
            let error = Error::new(
                Kind::Leftover,
                format!("the master {} is still {state}, and may be billing", master.id),
            );
            return Err(refusal.into_iter().fold(error, Error::and));
        }
        sleep(provider.poll_interval()).await;
        let listed = provider.observe(Some(master.cluster())).await.unwrap_or_default();
        match listed.iter().find(|node| node.id == master.id) {
            Some(node) if !node.is_alive() => {
                return Err(Error::failed(format!("the master {} was terminated meanwhile", master.id)));
            }
            Some(node) => (state, restarts_itself) = (node.state, node.restarts_itself),
            None => {}
        }
    }
    if restarts_itself {
        let name = master.cluster();
        return Err(Error::new(Kind::Leftover, format!("the master of {name} is off, but will not stay so"))
            .detail(ui::clusters::RESTARTS_ITSELF)
            .detail("it then bills until one of its limits powers it off")
            .hint(format!("run `gcluster stop {name}` again once it is back; `gcluster terminate {name}` ends it now, with its files")));
    }
    Ok(())
}
