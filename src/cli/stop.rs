//! `stop`, `restart` and `terminate`.

use serde_json::json;

use super::{Globals, start};
use crate::model::{Cluster, ClusterState, Node, Result, Span, error, text};
use crate::ops::{stop, terminate};
use crate::ui;

/// The arguments of a command that takes nodes away.
#[derive(clap::Args)]
pub struct Targets {
    /// The clusters; not needed if you have only one
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Do not ask; the same as --yes
    #[arg(short, long)]
    confirm: bool,
}

#[derive(clap::Args)]
pub struct StopArgs {
    #[command(flatten)]
    targets: Targets,
    /// Stop even while another gcluster is changing the cluster
    #[arg(short, long)]
    force: bool,
    /// StarCluster's flag for what gcluster does anyway: workers are terminated
    #[arg(short, long, hide = true)]
    terminate_unstoppable: bool,
}

pub async fn stop(globals: &Globals, args: StopArgs) -> Result<()> {
    let Targets { names, confirm } = args.targets;
    let clusters = stop::stop(&globals.agreeing(confirm), &names, args.force).await?;
    let documents = clusters.iter().map(|it| json!({ "name": it.name, "state": ClusterState::Stopped }));
    let lines = clusters.iter().map(|cluster| {
        let disk = if cluster.location.provider.is_billed { " The master's disk still bills." } else { "" };
        format!("{} is stopped.{disk} `{}` brings it back.", cluster.name, cluster.start_command())
    });
    globals.print_lines(documents.collect(), lines)
}

#[derive(clap::Args)]
pub struct RestartArgs {
    /// The clusters; not needed if you have only one
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Only reboot; do not wait, set up or check
    #[arg(short = 'o', long)]
    reboot_only: bool,
}

pub async fn restart(globals: &Globals, args: RestartArgs) -> Result<()> {
    if args.names.len() > 1 {
        globals.refuse_json("restart of several clusters")?;
    }
    let print = |Cluster { name, location, .. }: &Cluster, rebooted: &[Node], started| match started {
        Some(started) => start::print(globals, &started),
        None => globals.print(
            json!({ "name": name, "rebooted": Vec::from_iter(rebooted.iter().map(Node::name)) }),
            match location.provider.has_existing_hosts {
                true => format!("The services of {name} are restarted. No host was rebooted."),
                false => format!("{} of {name} will reboot.", text::count(rebooted.len(), "node")),
            },
        ),
    };
    stop::restart(&globals.lenient_env(), &args.names, args.reboot_only, print).await
}

#[derive(clap::Args)]
pub struct TerminateArgs {
    #[command(flatten)]
    targets: Targets,
    /// For StarCluster's scripts: terminate never depends on the state of the nodes
    #[arg(short, long)]
    force: bool,
    /// On existing hosts, also remove the packages that gcluster installed, and the cluster user's files
    #[arg(long)]
    purge: bool,
    /// How long to wait for everything to be gone
    #[arg(long, default_value_t = terminate::USUAL_TIMEOUT)]
    timeout: Span,
}

pub async fn terminate(globals: &Globals, args: TerminateArgs) -> Result<()> {
    let Targets { names, confirm } = args.targets;
    let mut env = globals.agreeing(confirm);
    env.config.providers.settings.purges = args.purge;
    let ended = terminate::terminate(&env, &names, args.timeout).await?;
    let gone = ended.iter().filter(|it| it.outcome.is_ok()).map(|it| &it.cluster);
    let documents = gone.clone().map(|Cluster { name, location, nodes }| {
        let ids = Vec::from_iter(nodes.iter().map(|node| &node.id));
        json!({ "name": name, "provider": location.provider.name, "region": location.region, "terminated": ids })
    });
    let lines = gone.map(|Cluster { name, location, .. }| match location.provider.has_existing_hosts {
        true => format!("{name} is terminated, and its hosts are given back."),
        false => format!("{name} is terminated: nothing of it is left in {location}."),
    });
    globals.print_lines(documents.collect(), lines)?;
    for name in ended.iter().flat_map(|it| &it.kept_volumes) {
        let remove = format!("gcluster removevolume {name}");
        ui::notice(format!("The volume {name} is kept, with its files, until `{remove}`."));
    }
    error::all(ended.into_iter().map(|it| it.outcome)).map(drop)
}
