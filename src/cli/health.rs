//! `health`.

use serde_json::json;

use super::{Globals, access};
use crate::cluster::Cluster;
use crate::config::values::Span;
use crate::engine::{Checkup, Interrupts};
use crate::error::{Error, Result};
use crate::node::gpus::Health;
use crate::provider::Provider;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster; not needed if you have only one
    name: Option<String>,
    /// Refresh until Ctrl-C
    #[arg(short, long)]
    watch: bool,
    /// The time between refreshes
    #[arg(long, value_name = "TIME", default_value = "5s", requires = "watch")]
    interval: Span,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    if args.watch {
        globals.refuse_json("health --watch")?;
    }
    let config = globals.lenient_config();
    let found = globals.find_to_enter(&config, args.name.as_deref()).await?;
    let checkup = Checkup::new(access::open_way_in(&found, &config).await?);
    let cluster = found.cluster;
    if args.watch {
        return Interrupts::catch()?.until(1, watch(&*found.provider, cluster, checkup, args.interval)).await;
    }
    let nodes = checkup.with_cuda().round(&cluster).await;
    let verdict = verdict(&cluster, &nodes);
    if globals.json {
        let nodes: Vec<_> = nodes.iter().map(|(node, health)| ui::health::to_json(node, health)).collect();
        let (name, state) = (&cluster.name, cluster.state());
        ui::json(&json!({ "name": name, "state": state, "healthy": verdict.is_ok(), "nodes": nodes }))?;
    } else {
        ui::result(ui::health::to_table(&nodes))?;
    }
    verdict
}

fn verdict(cluster: &Cluster, nodes: &[(String, Health)]) -> Result<()> {
    let faults = nodes
        .iter()
        .flat_map(|(node, health)| health.all_faults().into_iter().map(move |it| format!("{node}: {it}")));
    let faults: Vec<String> = faults.collect();
    // A lost node is in no listing, and shows only in the cluster's state.
    match (access::require_ready(cluster), faults.is_empty()) {
        (state, true) => state,
        (state, false) => {
            let error = Error::failed(format!("{} has {}", cluster.name, ui::count(faults.len(), "fault")));
            Err(state.err().into_iter().fold(error.details(faults), Error::and))
        }
    }
}

async fn watch(
    provider: &dyn Provider,
    mut cluster: Cluster,
    mut checkup: Checkup,
    interval: Span,
) -> Result<()> {
    loop {
        let nodes = checkup.round(&cluster).await;
        let summary = verdict(&cluster, &nodes)
            .map_or_else(|it| it.message, |()| format!("{} is healthy", cluster.name));
        let time = ui::limits::clock(jiff::Timestamp::now().as_second());
        if !ui::health::show_frame(&format!("{time} {summary}\n{}", ui::health::to_table(&nodes)))? {
            return Ok(());
        }
        tokio::time::sleep(interval.0).await;
        match provider.observe(Some(&cluster.name)).await {
            Ok(listed) => cluster = Cluster::new(&cluster.name, &cluster.place, listed),
            Err(error) => ui::warn(error.message),
        }
        if !cluster.is_alive() {
            return Err(Error::failed(format!("{} has been terminated", cluster.name)));
        }
    }
}
