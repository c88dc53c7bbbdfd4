//! `restart`.

use serde_json::json;
use tokio::time::Instant;

use super::access::Books;
use super::{Globals, start};
use crate::config::Config;
use crate::error::{Kind, Result};
use crate::find::Found;
use crate::provider::{Node, NodeState};
use crate::state::Folder;
use crate::{node, ui};

#[derive(clap::Args)]
pub struct Args {
    /// The clusters; not needed if you have only one
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Only reboot; do not wait, set up or check
    #[arg(short = 'o', long)]
    reboot_only: bool,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let config = globals.lenient_config();
    if args.names.len() > 1 {
        globals.refuse_json("restart of several clusters")?;
    }
    for found in globals.find_each(&config, &args.names, false).await? {
        restart(globals, &config, &found, &args).await?;
    }
    Ok(())
}

async fn restart(globals: &Globals, config: &Config, found: &Found, args: &Args) -> Result<()> {
    let (provider, cluster) = (&*found.provider, &found.cluster);
    let lock = Folder::of(&cluster.place, &cluster.name)?.lock(&cluster.name)?;
    // A master that does not answer is a good reason to reboot; one that is being changed is not.
    match Books::open(provider, cluster, config, true).await {
        Err(error) if error.kind == Kind::Locked => return Err(error),
        // Some providers' reboot is a hard reset.
        Ok(mut books) => drop(books.helm.run(&node::flush()).await),
        Err(_) => {}
    }
    let running: Vec<Node> =
        cluster.alive().filter(|node| node.state == NodeState::Running).cloned().collect();
    let rebooted = Some(Instant::now());
    if !running.is_empty() {
        ui::status(format!("Rebooting {} of {}", ui::count(running.len(), "node"), cluster.name));
        provider.reboot(&running).await?;
    }
    drop(lock);
    match (args.reboot_only, globals.json) {
        (true, true) => ui::json(
            &json!({ "name": cluster.name, "rebooted": running.iter().map(Node::name).collect::<Vec<_>>() }),
        ),
        (true, false) => {
            ui::result(format!("{} of {} will reboot.", ui::count(running.len(), "node"), cluster.name))
        }
        (false, _) => {
            let (args, name) = (&start::Args::default(), &cluster.name);
            start::Attempt { globals, args, config, name, wanted: None, rebooted, may_move_on: false }
                .run(&cluster.place)
                .await
        }
    }
}
