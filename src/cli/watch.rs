//! `watch`, and `loadbalance` with StarCluster's flags.

use std::path::PathBuf;
use std::time::Duration;

use super::Globals;
use crate::model::{Error, Result, Span};
use crate::ops::watch::{self, Settings};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster; not needed if you have only one
    name: Option<String>,
    /// Shrink to no fewer nodes, the master included. Default: the template's `min_nodes`, or 1
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(0..=1000))]
    min_nodes: Option<u32>,
    /// Grow to no more nodes. Default: the template's `max_nodes`, or its size. With neither limit, it only heals
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    max_nodes: Option<u32>,
    /// The time between rounds
    #[arg(long, value_name = "TIME", default_value = "10s")]
    interval: Span,
    /// Grow once jobs have waited this long
    #[arg(long, value_name = "TIME", default_value = "20s")]
    grow_after: Span,
    /// Remove a worker that has had no job for this long
    #[arg(long, value_name = "TIME", default_value = "5m")]
    shrink_after: Span,
    /// As the service on the master, with the cluster's own key
    #[arg(long, hide = true)]
    on_master: bool,
    /// Only see that the master could do its work
    #[arg(long, hide = true, requires = "on_master")]
    check: bool,
}

#[derive(clap::Args)]
pub struct BalanceArgs {
    /// The cluster; not needed if you have only one
    name: Option<String>,
    /// Seconds between rounds
    #[arg(short, long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    interval: u32,
    /// The most nodes, the master included. Default: the cluster's size
    #[arg(short, long = "max_nodes", alias = "max-nodes", value_parser = clap::value_parser!(u32).range(1..=1000))]
    max_nodes: Option<u32>,
    /// The fewest nodes, the master included
    #[arg(short = 'n', long = "min_nodes", alias = "min-nodes", default_value_t = 1)]
    min_nodes: u32,
    /// Seconds that jobs wait before the cluster grows
    #[arg(short = 'w', long = "job_wait_time", default_value_t = 900)]
    job_wait_time: u32,
    /// The most nodes to add at once
    #[arg(short, long = "add_nodes_per_iter", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    add_nodes_per_iter: u32,
    /// Remove an idle worker only this many minutes or more into an hour of its life. Default: at once
    #[arg(short, long = "kill_after", default_value_t = 0, hide_default_value = true, value_parser = clap::value_parser!(u32).range(0..60))]
    kill_after: u32,
    /// Seconds to wait after each change
    #[arg(short, long = "stabilization_time", default_value_t = 180)]
    stabilization_time: u32,
    /// Add a line for each round to gcluster-stats.csv
    #[arg(short, long)]
    dump_stats: bool,
    /// The same, to this file
    #[arg(short = 'D', long, value_name = "FILE")]
    dump_stats_file: Option<PathBuf>,
    #[arg(short, long = "lookback_window", hide = true)]
    lookback_window: Option<u32>,
    #[arg(short = 'K', long, hide = true)]
    kill_cluster: bool,
    #[arg(short, long, hide = true)]
    plot_stats: bool,
    #[arg(short = 'P', long, hide = true)]
    plot_output_dir: Option<PathBuf>,
}

pub async fn watch(globals: &Globals, args: Args) -> Result<()> {
    let settings = Settings {
        name: args.name,
        interval: args.interval.0,
        on_master: args.on_master,
        check_only: args.check,
        min_nodes: args.min_nodes,
        max_nodes: args.max_nodes,
        step: u32::MAX,
        grow_after: args.grow_after.0.as_secs().cast_signed(),
        shrink_after: args.shrink_after.0.as_secs().cast_signed(),
        ..Settings::default()
    };
    run(globals, settings).await
}

pub async fn balance(globals: &Globals, args: BalanceArgs) -> Result<()> {
    if args.kill_cluster {
        return Err(Error::usage("nothing but `terminate` deletes a master, since the home folder is on it")
            .hint("remove -K; `idle_timeout` stops an idle cluster, and keeps its files"));
    }
    if args.plot_stats || args.plot_output_dir.is_some() {
        return Err(Error::usage("`loadbalance` draws no plots").hint("-D FILE writes the figures as CSV"));
    }
    if args.lookback_window.is_some() {
        ui::warn("-l has no effect: only the jobs that wait now are counted");
    }
    let settings = Settings {
        name: args.name,
        interval: Duration::from_secs(args.interval.into()),
        kill_after: args.kill_after,
        stats: args.dump_stats_file.or(args.dump_stats.then(|| "gcluster-stats.csv".into())),
        min_nodes: Some(args.min_nodes),
        max_nodes: args.max_nodes,
        step: args.add_nodes_per_iter,
        grow_after: args.job_wait_time.into(),
        pause: args.stabilization_time.into(),
        ..Settings::default()
    };
    run(globals, settings).await
}

async fn run(globals: &Globals, settings: Settings) -> Result<()> {
    globals.refuse_json("watch")?;
    watch::watch(&globals.lenient_env(), &settings).await?.into_iter().try_for_each(ui::result)
}
