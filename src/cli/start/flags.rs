//! The flags of `start`. Letters and names are StarCluster's.

use std::path::PathBuf;

use crate::cli::{Globals, limits};
use crate::config::file::{Layer, MasterLayer};
use crate::config::source::{decode_text, read_small};
use crate::config::values::{
    Dollars, Image, InstanceType, MarketChoice, NodeCount, OneOrMore, Shell, UserName, Zone,
};
use crate::config::{Template, unbuilt};
use crate::error::{Error, Result};

#[derive(clap::Args, Default)]
pub struct Args {
    /// The cluster's name. Default: the template's
    pub name: Option<String>,
    /// Default: the template called NAME, or else the config's default
    #[arg(short = 'c', long, value_name = "TEMPLATE")]
    pub cluster_template: Option<String>,
    /// Print the plan and the price, and launch nothing
    #[arg(short = 'v', long, visible_alias = "validate-only")]
    pub dry_run: bool,
    /// If the start fails, leave the nodes running
    #[arg(long)]
    pub keep_on_failure: bool,
    /// Set the nodes up, but run no plugins
    #[arg(short = 'o', long)]
    pub create_only: bool,
    /// Launch nothing; set up the nodes that exist
    #[arg(short = 'x', long)]
    pub no_create: bool,
    /// Log in to the master when the cluster is ready
    #[arg(short = 'l', long, conflicts_with_all = ["json", "dry_run"])]
    pub login_master: bool,
    /// Seconds between polls while nodes boot
    #[arg(short = 'r', long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=300))]
    pub refresh_interval: Option<u64>,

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
    node_image_id: Option<Image>,
    /// The master's image
    #[arg(short = 'm', long, value_name = "IMAGE", help_heading = OVERRIDES)]
    master_image_id: Option<Image>,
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
    pub key_location: Option<PathBuf>,
    /// Run this script as root on each node, once, before the plugins; may be repeated
    #[arg(short = 'U', long, value_name = "FILE", help_heading = OVERRIDES)]
    userdata_script: Vec<PathBuf>,
    /// Tag everything with this Description
    #[arg(short = 'd', long, value_name = "TEXT", help_heading = OVERRIDES)]
    pub description: Option<String>,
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

    /// The cluster is only a step of another command, which asks the questions and prints the result.
    #[arg(skip)]
    pub is_internal: bool,
    #[command(flatten)]
    pub limits: limits::Flags,
}

const OVERRIDES: &str = "Instead of the template's values";

impl Args {
    pub fn for_builder() -> Self {
        Self { create_only: true, is_internal: true, ..Self::default() }
    }

    pub fn for_selftest(dry_run: bool) -> Self {
        // It terminates the cluster itself, and so gets the cause of a failure and not the rollback's last word.
        Self { dry_run, keep_on_failure: true, is_internal: true, ..Self::default() }
    }

    pub fn layer(&self, globals: &Globals) -> Result<Layer> {
        if self.dns_prefix {
            return Err(unbuilt("--dns-prefix").hint("remove -P; nodes are called master, node001 and so on"));
        }
        if self.skip_validation {
            return Err(Error::usage("the checks before a launch cannot be skipped")
                .hint("remove -V; they are free and quick"));
        }
        let types = |types: &[InstanceType]| (!types.is_empty()).then(|| OneOrMore(types.to_vec()));
        let master_market =
            [(self.force_spot_master, MarketChoice::Spot), (self.no_spot_master, MarketChoice::OnDemand)];
        Ok(Layer {
            size: self.cluster_size,
            market: self.bid.map(|_| MarketChoice::Spot),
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
            ..globals.layer()
        })
    }

    pub fn choose_queue(&self, plugins: &mut Vec<String>) {
        const QUEUE: &str = "sge";
        plugins.retain(|name| name != QUEUE || !self.disable_queue);
        if self.enable_queue && !plugins.iter().any(|name| name == QUEUE) {
            plugins.push(QUEUE.to_owned());
        }
    }

    /// The template's scripts, and then those of the flags.
    pub fn user_data(&self, template: &Template) -> Result<Vec<String>> {
        let read = |path: &PathBuf| {
            let text = decode_text(&path.display().to_string(), &read_small(path, 1 << 20)?)?;
            match text.starts_with("#cloud-") {
                true => {
                    Err(Error::usage(format!("{} is for cloud-init; gcluster takes scripts", path.display())))
                }
                false => Ok(text),
            }
        };
        template.user_data.iter().chain(&self.userdata_script).map(read).collect()
    }
}
