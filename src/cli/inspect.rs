//! `listclusters` and `health`.

use jiff::Timestamp;
use serde_json::json;

use super::Globals;
use crate::model::{Cluster, Health, Result, Span, names};
use crate::ops::inspect::{self, Listed};
use crate::ui;

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only these clusters
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Log in to each node, to see that SSH works
    #[arg(short, long)]
    show_ssh_status: bool,
}

pub async fn list(globals: &Globals, args: ListArgs) -> Result<()> {
    let (clusters, locations, failure) =
        inspect::list(&globals.lenient_env(), &args.names, args.show_ssh_status).await?;
    if globals.json {
        let documents = clusters.iter().map(|Listed { cluster, ssh, failing_probes, recovery }| {
            let mut document = ui::clusters::to_json(cluster, ssh.as_ref());
            document["failing_probes"] = json!(failing_probes);
            let lost = recovery.iter().filter(|it| !it.is_paused).flat_map(|it| &it.lost);
            document["lost"] = lost.map(|number| names::node(*number)).collect();
            document
        });
        ui::json(&documents.collect())?;
    } else if clusters.is_empty() {
        ui::result(format!("There is no cluster in {locations}."))?;
    } else {
        let blocks = clusters.iter().map(|Listed { cluster, ssh, failing_probes, recovery }| {
            let mut lines =
                vec![ui::clusters::heading(cluster), ui::clusters::node_table(cluster, ssh.as_ref())];
            lines.extend(ui::activity::failures(&cluster.name, failing_probes.iter().flatten()));
            lines.extend(recovery.iter().map(|it| format!("It is degraded: {}.", it.describe(cluster))));
            lines.join("\n")
        });
        ui::result(blocks.collect::<Vec<_>>().join("\n\n"))?;
    }
    failure
}

#[derive(clap::Args)]
pub struct HealthArgs {
    /// The cluster; not needed if you have only one
    name: Option<String>,
    /// Refresh until Ctrl-C
    #[arg(short, long)]
    watch: bool,
    /// The time between refreshes
    #[arg(long, value_name = "TIME", default_value = "5s", requires = "watch")]
    interval: Span,
}

pub async fn health(globals: &Globals, args: HealthArgs) -> Result<()> {
    if args.watch {
        globals.refuse_json("health --watch")?;
    }
    let print = |cluster: &Cluster, nodes: &[(String, Health)], verdict: Result<()>| {
        let (name, table) = (&cluster.name, ui::health::to_table(nodes));
        if args.watch {
            let summary = verdict.map_or_else(|it| it.message, |()| format!("{name} is healthy"));
            let time = ui::limits::clock(Timestamp::now().as_second());
            return ui::health::show_frame(&format!("{time} {summary}\n{table}"));
        }
        let nodes = Vec::from_iter(nodes.iter().map(|(node, health)| ui::health::to_json(node, health)));
        let document =
            json!({ "name": name, "state": cluster.state(), "healthy": verdict.is_ok(), "nodes": nodes });
        globals.print(document, table).and(verdict).map(|()| false)
    };
    let interval = args.watch.then_some(args.interval);
    inspect::health(&globals.lenient_env(), args.name.as_deref(), interval, print).await
}
