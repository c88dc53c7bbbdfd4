//! `start`. The flags' letters and names are StarCluster's.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::{Globals, limits, ssh};
use crate::config::file::{Layer, MasterLayer};
use crate::config::unbuilt;
use crate::model::{
    Cluster, DiskSize, Dollars, Error, Gpus, ImageName, InstanceType, MarketChoice, NodeCount, OneOrMore,
    Result, Shell, Span, UserName, Zone,
};
use crate::ops::start::{self, Options, StartRequest, Started};
use crate::ops::{NodeChoice, openssh};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name. Default: the template's
    name: Option<String>,
    /// Default: the template called NAME, or else the config's default
    #[arg(short = 'c', long, value_name = "TEMPLATE")]
    cluster_template: Option<String>,
    /// Print the plan and the price, and launch nothing
    #[arg(short = 'v', long, visible_alias = "validate-only")]
    pub dry_run: bool,
    /// If the start fails, leave the nodes running
    #[arg(long)]
    keep_on_failure: bool,
    /// While there is no capacity, keep trying for this long, such as 2h
    #[arg(long, value_name = "TIME", conflicts_with_all = ["keep_on_failure", "no_create", "master_only"])]
    wait: Option<Span>,
    /// Set the nodes up, but run no plugins
    #[arg(short = 'o', long)]
    create_only: bool,
    /// Launch nothing; set up the nodes that exist
    #[arg(short = 'x', long)]
    no_create: bool,
    /// Log in to the master when the cluster is ready
    #[arg(short = 'l', long, conflicts_with_all = ["json", "dry_run"])]
    login_master: bool,
    /// Seconds between polls while nodes boot
    #[arg(short = 'r', long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=300))]
    refresh_interval: Option<u64>,
    /// Boot only the master of a stopped cluster, to reach its files without paying for workers
    #[arg(long, conflicts_with_all = ["dry_run", "create_only", "no_create", "idle_timeout", "max_lifetime", "budget"])]
    master_only: bool,

    /// Each worker's GPUs, such as L4:1; gcluster finds the cheapest types that have them
    #[arg(long, value_name = "MODEL:N", help_heading = OVERRIDES)]
    gpus: Option<Gpus>,
    /// The plugins, such as slurm,mpi; or none
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', help_heading = OVERRIDES)]
    plugins: Option<Vec<String>>,
    /// Rent the workers on spot
    #[arg(long, help_heading = OVERRIDES)]
    spot: bool,
    /// Rent them on-demand
    #[arg(long, conflicts_with_all = ["spot", "bid"], help_heading = OVERRIDES)]
    on_demand: bool,
    /// Each node's root disk, such as 200GB
    #[arg(long, value_name = "SIZE", help_heading = OVERRIDES)]
    disk: Option<DiskSize>,
    /// Any other key of a template, or plugin.NAME.OPTION; may be repeated
    #[arg(long, value_name = "KEY=VALUE", help_heading = OVERRIDES)]
    set: Vec<String>,
    /// The number of nodes, the master included
    #[arg(short = 's', long, value_name = "N", help_heading = OVERRIDES)]
    cluster_size: Option<NodeCount>,
    /// Use spot, at no more than this many dollars a node-hour
    #[arg(short = 'b', long, value_name = "PRICE", help_heading = OVERRIDES)]
    bid: Option<Dollars>,
    /// The workers' type, or several in order of preference
    #[arg(short = 'i', long, value_name = "TYPE", value_delimiter = ',', help_heading = OVERRIDES)]
    node_instance_type: Vec<InstanceType>,
    /// The master's type
    #[arg(short = 'I', long, value_name = "TYPE", value_delimiter = ',', help_heading = OVERRIDES)]
    master_instance_type: Vec<InstanceType>,
    /// The nodes' image
    #[arg(short = 'n', long, value_name = "IMAGE", help_heading = OVERRIDES)]
    node_image_id: Option<ImageName>,
    /// The master's image
    #[arg(short = 'm', long, value_name = "IMAGE", help_heading = OVERRIDES)]
    master_image_id: Option<ImageName>,
    /// The cluster user
    #[arg(short = 'u', long, value_name = "USER", help_heading = OVERRIDES)]
    cluster_user: Option<UserName>,
    /// The cluster user's shell
    #[arg(short = 'S', long, value_name = "SHELL", help_heading = OVERRIDES)]
    cluster_shell: Option<Shell>,
    /// Launch in this zone only
    #[arg(short = 'a', long, value_name = "ZONE", help_heading = OVERRIDES)]
    availability_zone: Option<Zone>,
    /// Launch in this subnet
    #[arg(short = 'N', long, value_name = "SUBNET", help_heading = OVERRIDES)]
    subnet_id: Option<String>,
    /// Log in with the key of this [key.NAME] table
    #[arg(short = 'k', long, value_name = "NAME", help_heading = OVERRIDES)]
    keyname: Option<String>,
    /// Log in with the key in this file
    #[arg(short = 'K', long, value_name = "FILE", help_heading = OVERRIDES)]
    key_location: Option<PathBuf>,
    /// Run this script as root on each node, once, before the plugins; may be repeated
    #[arg(short = 'U', long, value_name = "FILE", help_heading = OVERRIDES)]
    userdata_script: Vec<PathBuf>,
    /// Tag everything with this Description
    #[arg(short = 'd', long, value_name = "TEXT", help_heading = OVERRIDES)]
    description: Option<String>,
    /// Put the master on spot; when reclaimed, it stops with its disk kept
    #[arg(long, help_heading = OVERRIDES)]
    force_spot_master: bool,
    /// Put the master on on-demand
    #[arg(long, conflicts_with = "force_spot_master", help_heading = OVERRIDES)]
    no_spot_master: bool,
    /// Give the nodes public addresses
    #[arg(long, help_heading = OVERRIDES)]
    public_ips: bool,
    /// Give them none, and connect to their private addresses
    #[arg(long, conflicts_with = "public_ips", help_heading = OVERRIDES)]
    no_public_ips: bool,

    /// Add the sge plugin
    #[arg(short = 'Q', long, help_heading = OVERRIDES)]
    enable_queue: bool,
    /// Leave the sge plugin out
    #[arg(short = 'q', long, conflicts_with = "enable_queue", help_heading = OVERRIDES)]
    disable_queue: bool,

    // The first asks for what gcluster does anyway; the other two are refused.
    #[arg(short = 'p', long, hide = true)]
    no_dns_prefix: bool,
    #[arg(short = 'P', long, hide = true)]
    dns_prefix: bool,
    #[arg(short = 'V', long, hide = true)]
    skip_validation: bool,

    #[command(flatten)]
    limits: limits::Flags,
}

const OVERRIDES: &str = "Instead of the template's values";

impl Args {
    fn layer(&self) -> Result<Layer> {
        if self.dns_prefix {
            return Err(unbuilt("--dns-prefix").hint("remove -P; nodes are called master, node001 and so on"));
        }
        if self.skip_validation {
            return Err(Error::usage("the checks before a launch cannot be skipped")
                .hint("remove -V; they are free and quick"));
        }
        let types = |types: &[InstanceType]| (!types.is_empty()).then(|| OneOrMore(types.to_vec()));
        let names = |list: &str| {
            let names = list.split_whitespace().filter(|name| !name.eq_ignore_ascii_case("none"));
            Vec::from_iter(names.map(str::to_owned))
        };
        let market =
            [(self.spot || self.bid.is_some(), MarketChoice::Spot), (self.on_demand, MarketChoice::OnDemand)];
        let master_market =
            [(self.force_spot_master, MarketChoice::Spot), (self.no_spot_master, MarketChoice::OnDemand)];
        Ok(Layer {
            size: self.cluster_size,
            gpus: self.gpus.clone(),
            plugins: self.plugins.as_ref().map(|lists| lists.iter().flat_map(|it| names(it)).collect()),
            disk: self.disk,
            market: market.into_iter().find_map(|(chosen, market)| chosen.then_some(market)),
            max_price: self.bid,
            instance_type: types(&self.node_instance_type),
            image: self.node_image_id.clone(),
            user: self.cluster_user.clone(),
            shell: self.cluster_shell.clone(),
            zone: self.availability_zone.clone(),
            subnet: self.subnet_id.clone(),
            // With a file, StarCluster's -k only names the key pair, and gcluster needs none.
            key: self.keyname.clone().filter(|_| self.key_location.is_none()),
            public_ip: (self.public_ips || self.no_public_ips).then_some(self.public_ips),
            master: Some(MasterLayer {
                instance_type: types(&self.master_instance_type),
                image: self.master_image_id.clone(),
                market: master_market.into_iter().find_map(|(chosen, market)| chosen.then_some(market)),
                ..MasterLayer::default()
            }),
            ..Layer::default()
        })
    }
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    if args.master_only {
        return boot_master(globals, args).await;
    }
    let (flags, mut env) = (args.layer()?, globals.env()?);
    let (set, plugins) = env.config.apply(&args.set)?;
    let options = Options {
        dry_run: args.dry_run,
        keep_on_failure: args.keep_on_failure,
        without_plugins: args.create_only,
        without_launches: args.no_create,
        poll_interval: args.refresh_interval.map(Duration::from_secs),
        limits: args.limits.changes(),
        wait: args.wait.map(|it| it.0),
        ..Options::default()
    };
    let request = StartRequest {
        layer: flags.extend(set),
        plugins,
        name: args.name,
        template: args.cluster_template,
        queue: (args.enable_queue || args.disable_queue).then_some(args.enable_queue),
        description: args.description,
        key_file: args.key_location,
        user_data: args.userdata_script,
        options,
        ..StartRequest::default()
    };
    let started = start::start(&env, &request).await?;
    print(globals, &started)?;
    let (Started::Ready(_, access), true) = (started, args.login_master) else { return Ok(()) };
    ssh::run_ssh(&openssh::command(&access, NodeChoice::MASTER, &[])?, &[])
}

async fn boot_master(globals: &Globals, args: Args) -> Result<()> {
    let access = start::master_only(&globals.lenient_env(), args.name.as_deref()).await?;
    let (cluster, name) = (&access.cluster, &access.cluster.name);
    let text = format!("{}\nThe master of {name} is up.", ui::clusters::node_table(cluster, None));
    globals.print(ui::clusters::to_json(cluster, None), text)?;
    globals.note(format!(
        "Fetch files:  gcluster get {name} PATH .\nAdd workers:  {}\nStop it:      gcluster stop {name}",
        cluster.start_command()
    ));
    match args.login_master {
        true => ssh::run_ssh(&openssh::command(&access, NodeChoice::MASTER, &[])?, &[]),
        false => Ok(()),
    }
}

pub fn print(globals: &Globals, started: &Started) -> Result<()> {
    let (outcome, access) = match started {
        Started::DryRun(preview, requests) if globals.json => {
            return ui::json(&ui::plan::to_json(preview, requests));
        }
        Started::DryRun(preview, _) => return ui::result(ui::plan::to_text(preview)),
        Started::Ready(outcome, access) => (outcome, access),
    };
    let (cluster @ Cluster { name, .. }, template) = (&outcome.cluster, &outcome.record.template);
    ui::clusters::warn_if_short(cluster, template);
    let free_gb = outcome.notes.home_free_kb.map(|kb| kb >> 20);
    if globals.json {
        let mut document = ui::clusters::to_json(cluster, None);
        document["seconds"] =
            outcome.notes.stopwatch.seconds().map(|(name, seconds)| (name, json!(seconds))).collect();
        document["home_free_gb"] = json!(free_gb);
        return ui::json(&document);
    }
    ui::result(ui::clusters::node_table(cluster, None))?;
    ui::result(format!("{name} is ready after {}.", outcome.notes.stopwatch.summary()))?;
    if access.provider.image_store().is_ok()
        && let Some(advice) = ui::clusters::bake_advice(&outcome.record, outcome.notes.stopwatch.installing)
    {
        ui::result(advice)?;
    }
    let rates: Option<Vec<_>> =
        cluster.nodes.iter().map(|node| outcome.notes.rates.get(&node.id).copied()).collect();
    if let Some(rates) = rates.filter(|_| cluster.location.provider.is_billed) {
        ui::result(format!("Its nodes: {}.", ui::hourly(rates)))?;
    }
    if let Some(free) = free_gb.filter(|_| cluster.location.provider.has_machines) {
        let advice = "Large data belongs on a volume, or in /scratch.";
        ui::result(format!("The master's home has {free} GB free. {advice}"))?;
    }
    ui::result(ui::limits::describe(template, outcome.deadline.as_ref(), access.provider.now()))?;
    ui::status(format!("Log in:  gcluster sshmaster {name}\nEnd it:  gcluster terminate {name}"));
    Ok(())
}
