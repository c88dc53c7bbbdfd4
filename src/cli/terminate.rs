//! `terminate`.

use futures::future::join_all;
use serde_json::json;

use super::Globals;
use crate::config::values::Span;
use crate::engine::{Interrupts, Teardown};
use crate::error::{self, Error, Kind, Result};
use crate::find::Found;
use crate::provider::labels;
use crate::state::Folder;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The clusters; not needed if you have only one
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Do not ask; the same as --yes
    #[arg(short, long)]
    confirm: bool,
    /// For StarCluster's scripts: terminate never depends on the state of the nodes
    #[arg(short, long)]
    force: bool,
    /// How long to wait for everything to be gone
    #[arg(long, default_value_t = Span(Teardown::DEADLINE))]
    timeout: Span,
}

pub async fn run(globals: &Globals, mut args: Args) -> Result<()> {
    let config = globals.lenient_config();
    args.names.sort();
    args.names.dedup();
    let names: Vec<Option<&str>> = match args.names.is_empty() {
        true => vec![None],
        false => args.names.iter().map(|name| Some(name.as_str())).collect(),
    };
    let clusters = error::all(join_all(names.iter().map(|name| globals.find(&config, *name, true))).await)?;
    if !globals.yes && !args.confirm {
        ui::confirm(&clusters.iter().map(what_is_lost).collect::<Vec<_>>(), "Terminate?")?;
    }
    let interrupts = Interrupts::catch()?;
    let outcomes = join_all(clusters.iter().map(|found| terminate(found, args.timeout, &interrupts))).await;
    let gone = clusters
        .iter()
        .zip(&outcomes)
        .filter(|(_, outcome)| outcome.is_ok())
        .map(|(found, _)| &found.cluster);
    if globals.json {
        let documents = gone.map(|cluster| {
            let nodes: Vec<&str> = cluster.nodes.iter().map(|node| node.id.as_str()).collect();
            json!({ "name": cluster.name, "provider": cluster.place.provider, "region": cluster.place.region, "terminated": nodes })
        });
        ui::json(&documents.collect())?;
    } else {
        for cluster in gone {
            ui::result(format!(
                "{} is terminated: nothing of it is left in {}.",
                cluster.name, cluster.place
            ))?;
        }
    }
    error::all(outcomes).map(drop)
}

fn what_is_lost(found: &Found) -> String {
    let cluster = &found.cluster;
    let (name, place) = (&cluster.name, &cluster.place);
    match cluster.alive().count() {
        0 => format!("{name} in {place} has no node left. All that remains of it will be deleted."),
        nodes => format!(
            "{name} in {place}, owned by {}, has {}. All files on them will be deleted, the home of {} included.",
            cluster.label(labels::OWNER),
            ui::count(nodes, "node"),
            cluster.label(labels::USER),
        ),
    }
}

async fn terminate(found: &Found, timeout: Span, interrupts: &Interrupts) -> Result<()> {
    let cluster = &found.cluster;
    ui::status(format!("Terminating {} in {}", cluster.name, cluster.place));
    let nodes = cluster.alive().cloned().collect();
    let mut teardown = Teardown::new(&*found.provider, &cluster.name, None, nodes, Vec::new());
    match interrupts.until(1, teardown.run(timeout.0)).await {
        Err(error) if error.kind == Kind::Interrupted => {
            Err(Error { kind: error.kind, ..teardown.leftovers(None) })
        }
        Err(error) => Err(error),
        Ok(()) => {
            Folder::of(&cluster.place, &cluster.name).iter().for_each(Folder::forget);
            Ok(())
        }
    }
}
