//! `listclusters`.

use std::time::Duration;

use futures::future::join_all;

use super::{Globals, access, activity};
use crate::cluster::Cluster;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::find::{Found, Query, Search};
use crate::provider::NodeState;
use crate::provider::{Node, labels};
use crate::ssh::Connection;
use crate::ui::clusters::SshStatus;
use crate::{names, ui};

#[derive(clap::Args)]
pub struct Args {
    /// Only these clusters
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Log in to each node, to see that SSH works
    #[arg(short, long)]
    show_ssh_status: bool,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    args.names.iter().try_for_each(|name| names::check_cluster(name))?;
    let config = globals.lenient_config();
    let search = Search::run(&globals.places(&config), &config, Query::default()).await;
    let is_wanted = |cluster: &Cluster| args.names.is_empty() || args.names.contains(&cluster.name);
    let clusters: Vec<&Cluster> =
        search.found.iter().map(|found| &found.cluster).filter(|it| is_wanted(it)).collect();
    let missing = args.names.iter().find(|name| !clusters.iter().any(|cluster| cluster.name == **name));
    let failure = search.failure().or_else(|| {
        missing.map(|name| Error::failed(format!("there is no cluster {name} in {}", search.places())))
    });
    // Not having Docker is no news to someone who uses only a cloud.
    for ((place, _), note) in search.skipped.iter().zip(search.skipped_notes()) {
        if place.is_local() && missing.is_none() { ui::verbose(note) } else { ui::warn(note) }
    }
    for Cluster { name, nodes, .. } in &clusters {
        if nodes.iter().any(|node| node.restarts_itself) {
            ui::warn(format!("{name}: {}", ui::clusters::RESTARTS_ITSELF));
        }
        let spent = nodes.iter().filter(|node| node.state == NodeState::PoweredOff).count();
        if spent > 0 {
            let workers = ui::count(spent, "powered-off worker");
            ui::warn(format!(
                "{name} has {workers}, whose disks still bill; `gcluster leftovers --clean` deletes them"
            ));
        }
    }
    if let Some(failure) = failure.clone().filter(|_| clusters.is_empty()) {
        return Err(failure);
    }

    let mut statuses = Vec::new();
    for found in search.found.iter().filter(|found| is_wanted(&found.cluster)) {
        statuses.push(if args.show_ssh_status { Some(ssh_status(found, &config).await) } else { None });
    }
    let failing = join_all(clusters.iter().map(|cluster| activity::failing_probes(cluster, &config))).await;
    let listing = clusters.iter().zip(statuses.iter().map(Option::as_ref)).zip(&failing);
    if globals.json {
        let documents = listing.map(|((cluster, ssh), failing)| {
            let mut document = ui::clusters::to_json(cluster, ssh);
            document["failing_probes"] = serde_json::json!(failing);
            document
        });
        ui::json(&documents.collect())?;
    } else if clusters.is_empty() {
        ui::result(format!("There is no cluster in {}.", search.places()))?;
    } else {
        let blocks = listing.map(|((cluster, ssh), failing)| {
            let lines = vec![ui::clusters::heading(cluster), ui::clusters::node_table(cluster, ssh)];
            [lines, ui::activity::failures(&cluster.name, failing.iter().flatten())].concat().join("\n")
        });
        ui::result(blocks.collect::<Vec<_>>().join("\n\n"))?;
    }
    failure.map_or(Ok(()), Err)
}

async fn ssh_status(found: &Found, config: &Config) -> SshStatus {
    let (cluster, login) = (&found.cluster, access::open_way_in(found, config).await);
    let probe = async |node: &Node| {
        let login = login.as_ref().map_err(|error| error.message.clone())?;
        let target =
            access::target(node, Some(node.label(labels::LOGIN_USER))).map_err(|error| error.message)?;
        Connection::open(&target, login, Duration::from_secs(5))
            .await
            .map(drop)
            .map_err(|cause| cause.to_string())
    };
    let statuses = join_all(cluster.nodes.iter().map(probe)).await;
    cluster.nodes.iter().map(|node| node.id.clone()).zip(statuses).collect()
}
