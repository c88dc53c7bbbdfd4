//! `addnode`, `removenode`, `resize` and `interrupt`.

use serde_json::json;

use super::globals::{Globals, check_count};
use crate::model::{
    Dollars, Error, Hosts, ImageName, InstanceType, NodeCount, OrOff, Result, Span, Zone, names, text,
};
use crate::ops::Outcome;
use crate::ops::resize::{self, NewNodes};
use crate::ui;

#[derive(clap::Args)]
pub struct AddArgs {
    /// The cluster; not needed if you have only one
    name: Option<String>,
    /// How many. Default: 1
    #[arg(short, long, value_name = "N")]
    num_nodes: Option<NodeCount>,
    /// Their names, such as node007. Default: the lowest that are free
    #[arg(short, long, value_name = "NODE", value_delimiter = ',')]
    alias: Vec<String>,
    /// Their image, instead of the template's
    #[arg(short, long, value_name = "IMAGE")]
    image_id: Option<ImageName>,
    /// Their type, or several in order of preference
    #[arg(short = 'I', long, value_name = "TYPE", value_delimiter = ',')]
    instance_type: Vec<InstanceType>,
    /// Use spot, at no more than this many dollars a node-hour
    #[arg(short, long, value_name = "PRICE")]
    bid: Option<Dollars>,
    /// Must be the workers' own zone
    #[arg(short = 'z', long, value_name = "ZONE")]
    availability_zone: Option<Zone>,
    /// In a cluster of existing hosts: those to add. Default: the template's next
    #[arg(long, value_name = "HOST,…", conflicts_with_all = ["num_nodes", "alias", "image_id", "instance_type", "bid", "availability_zone"])]
    host: Option<Hosts>,
    #[arg(short = 'x', long, hide = true)]
    no_create: bool,
}

#[derive(clap::Args)]
pub struct DrainFlags {
    /// Do not wait for their jobs: signal and requeue them
    #[arg(short, long)]
    force: bool,
    /// Do not ask; the same as --yes
    #[arg(short, long)]
    confirm: bool,
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// The cluster, if you have several; then the nodes. Default: the last that have no job
    #[arg(value_name = "NODE")]
    words: Vec<String>,
    /// How many, if none is named. Default: 1
    #[arg(short, long, value_name = "N")]
    num_nodes: Option<NodeCount>,
    /// More nodes
    #[arg(short, long, value_name = "NODE", value_delimiter = ',')]
    aliases: Vec<String>,
    #[arg(short, long, hide = true)]
    keep_instance: bool,
    #[command(flatten)]
    drain: DrainFlags,
}

#[derive(clap::Args)]
pub struct ResizeArgs {
    /// The cluster, if you have several; and its new size, the master included
    #[arg(value_name = "SIZE", required = true)]
    words: Vec<String>,
    #[command(flatten)]
    drain: DrainFlags,
}

pub async fn add(globals: &Globals, args: AddArgs) -> Result<()> {
    if args.no_create {
        return Err(Error::usage("gcluster takes in only nodes that it has launched")
            .hint("remove -x; `gcluster start` sets up any that a killed command left"));
    }
    let new = NewNodes {
        count: args.num_nodes,
        names: args.alias,
        image: args.image_id,
        types: args.instance_type,
        bid: args.bid,
        zone: args.availability_zone,
        hosts: args.host,
    };
    print(globals, resize::add(&globals.lenient_env(), args.name.as_deref(), &new).await?)
}

pub async fn remove(globals: &Globals, args: RemoveArgs) -> Result<()> {
    if args.keep_instance {
        return Err(Error::usage("a node cannot be kept outside its cluster: it would bill unseen")
            .hint("remove -k; `gcluster get --node` saves its files first"));
    }
    let is_named = args.words.first().is_some_and(|first| !names::looks_like_node(first));
    let (name, nodes) = args.words.split_at(usize::from(is_named));
    let (name, nodes) = (name.first().map(String::as_str), [nodes, &args.aliases].concat());
    if !nodes.is_empty() && args.num_nodes.is_some() {
        return Err(Error::usage("both nodes and a number of them are given").hint("give one or the other"));
    }
    let (env, count) = (globals.agreeing(args.drain.confirm), args.num_nodes.map_or(1, |count| count.0));
    print(globals, resize::remove(&env, name, &nodes, count, args.drain.force).await?)
}

pub async fn resize(globals: &Globals, args: ResizeArgs) -> Result<()> {
    let (name, size) = name_and_word(&args.words, "resize [NAME] SIZE")?;
    let NodeCount(size) =
        size.parse().map_err(|fault: String| Error::usage(fault).hint("the size counts the master"))?;
    let DrainFlags { force, confirm } = args.drain;
    print(globals, resize::resize(&globals.lenient_env(), name, size, force, confirm).await?)
}

/// The cluster's name, which may be left out, and the one word after it.
fn name_and_word<'a>(words: &'a [String], usage: &str) -> Result<(Option<&'a str>, &'a str)> {
    check_count(words, 1..=2, usage)?;
    let (name, word) = words.split_at(words.len() - 1);
    Ok((name.first().map(String::as_str), &word[0]))
}

fn print(globals: &Globals, Outcome { cluster, record, .. }: Outcome) -> Result<()> {
    ui::clusters::warn_if_short(&cluster, &record.template);
    let (table, size) = (ui::clusters::node_table(&cluster, None), text::count(cluster.nodes.len(), "node"));
    let text = format!("{table}\n{} is ready, with {size}.", cluster.name);
    globals.print(ui::clusters::to_json(&cluster, None), text)
}

#[derive(clap::Args)]
pub struct InterruptArgs {
    /// The cluster, if you have several; and the worker
    #[arg(value_name = "NODE", required = true)]
    words: Vec<String>,
    /// How long before its end the node is warned; `off` ends it without a warning
    #[arg(long, value_name = "TIME", default_value = "2m")]
    notice: OrOff<Span>,
}

pub async fn interrupt(globals: &Globals, args: InterruptArgs) -> Result<()> {
    let (name, worker) = name_and_word(&args.words, "interrupt [NAME] NODE")?;
    let (cluster, node) = resize::interrupt(&globals.lenient_env(), name, worker, args.notice.0).await?;
    let (name, worker, start) = (&cluster.name, node.name(), cluster.start_command());
    let document = json!({ "name": name, "node": worker, "id": node.id });
    globals.print(document, format!("{worker} of {name} is lost."))?;
    globals.note(format!("`heal = true`, `gcluster watch {name}` or `{start}` replaces it."));
    Ok(())
}
