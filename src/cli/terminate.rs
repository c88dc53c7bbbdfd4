//! `terminate`.

use futures::future::join_all;
use serde_json::json;
use tokio::time::{Duration, Instant, sleep};

use super::globals::{Globals, Targets};
use crate::config::Config;
use crate::config::values::Span;
use crate::engine::{Interrupts, Scope, Teardown};
use crate::error::{self, Kind, Result};
use crate::find::Found;
use crate::provider::labels;
use crate::state::{self, Folder, Record};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    /// For StarCluster's scripts: terminate never depends on the state of the nodes
    #[arg(short, long)]
    force: bool,
    /// How long to wait for everything to be gone
    #[arg(long, default_value_t = Span(Teardown::DEADLINE))]
    timeout: Span,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let config = globals.lenient_config();
    let clusters = find(globals, &config, &args.targets.names).await?;
    if !globals.yes && !args.targets.confirm {
        ui::confirm(&clusters.iter().map(what_is_lost).collect::<Vec<_>>(), "Terminate?")?;
    }
    let kept = join_all(clusters.iter().map(volumes_of)).await;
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
    for name in kept.iter().flatten() {
        ui::notice(format!(
            "The volume {name} is kept, with its files, until `gcluster removevolume {name}`."
        ));
    }
    error::all(outcomes).map(drop)
}

/// What a killed start has just launched may not be listed yet, and must not be taken for absent.
async fn find(globals: &Globals, config: &Config, names: &[String]) -> Result<Vec<Found>> {
    let deadline = Instant::now() + Duration::from_secs(30);
    let is_due = |record: &Record| {
        let journal = Folder::of(&record.place, &record.name).map(|folder| folder.journal().unseen(&[]));
        (names.is_empty() || names.contains(&record.name))
            && journal.is_ok_and(|launches| !launches.is_empty())
    };
    loop {
        match globals.find_each(config, names, true).await {
            Err(error)
                if error.kind == Kind::Failed
                    && Instant::now() < deadline
                    && state::records().iter().any(is_due) => {}
            outcome => return outcome,
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// Only for the user's information, so nothing here may hold up the end.
async fn volumes_of(found: &Found) -> Vec<String> {
    if found.cluster.label(labels::VOLUMES).is_empty() {
        return Vec::new();
    }
    let volumes = tokio::time::timeout(Duration::from_secs(5), found.provider.store().volumes()).await;
    let volumes = volumes.ok().and_then(Result::ok).unwrap_or_default().into_iter();
    volumes
        .filter(|it| it.holders.iter().any(|holder| holder.cluster == found.cluster.name))
        .map(|it| it.name().to_owned())
        .collect()
}

fn what_is_lost(found: &Found) -> String {
    let cluster = &found.cluster;
    let (name, place) = (&cluster.name, &cluster.place);
    match cluster.alive().count() {
        0 => format!("{name} in {place} has no node left. All that remains of it will be deleted."),
        nodes => format!(
            "{name} in {place}, owned by {}, has {}. All files on them will be deleted, the home of {} included.{}",
            cluster.label(labels::OWNER),
            ui::count(nodes, "node"),
            cluster.label(labels::USER),
            if cluster.label(labels::VOLUMES).is_empty() { "" } else { " Its volumes are kept." },
        ),
    }
}

async fn terminate(found: &Found, timeout: Span, interrupts: &Interrupts) -> Result<()> {
    let cluster = &found.cluster;
    ui::status(format!("Terminating {} in {}", cluster.name, cluster.place));
    let nodes = cluster.alive().cloned().collect();
    let mut teardown = Teardown::new(&*found.provider, &cluster.name, Scope::Whole, nodes, Vec::new());
    teardown.run_until(interrupts, 1, timeout.0).await?;
    super::ssh_config::refresh(cluster, None);
    Folder::of(&cluster.place, &cluster.name).iter().for_each(Folder::forget);
    Ok(())
}
