//! `sshmaster` and `sshnode`.

use super::{Globals, access};
use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::names::looks_like_node;
use crate::ssh::{Login, openssh};
use crate::state::Folder;

#[derive(clap::Args)]
pub struct MasterArgs {
    /// The cluster; not needed if you have only one
    name: Option<String>,
    #[command(flatten)]
    args: Args,
}

#[derive(clap::Args)]
pub struct NodeArgs {
    /// The cluster; not needed if you have only one
    name: Option<String>,
    /// The node's name, number, id or address
    node: Option<String>,
    #[command(flatten)]
    args: Args,
}

#[derive(clap::Args)]
pub struct InstanceArgs {
    /// A node's instance id, address or public DNS name
    instance: String,
    #[command(flatten)]
    args: Args,
}

#[derive(clap::Args, Default)]
pub struct Args {
    /// What to run: one word is a line for the shell; several are passed as they are
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
    /// Log in as this user instead of the cluster user
    #[arg(short, long)]
    user: Option<String>,
    /// Forward X11
    #[arg(short = 'X', long)]
    forward_x11: bool,
    /// Forward your SSH agent
    #[arg(short = 'A', long)]
    forward_agent: bool,
    /// Give the command a terminal
    #[arg(short = 't', long)]
    pseudo_tty: bool,
}

impl Args {
    /// All the words, and how many of them came before `--`, which the parser does not keep.
    fn words(&self, leading: impl IntoIterator<Item = Option<String>>) -> (Vec<String>, usize) {
        let mut words: Vec<String> = leading.into_iter().flatten().collect();
        // Once the command has begun, a `--` is one of its own words.
        let own_dashes = self.command.iter().filter(|word| *word == "--").count();
        words.extend(self.command.iter().cloned());
        let typed: Vec<_> = std::env::args_os().skip_while(|word| word != "--").collect();
        let is_separator = typed.iter().filter(|word| *word == "--").count() > own_dashes;
        let before = words.len().saturating_sub(if is_separator { typed.len() - 1 } else { 0 });
        (words, before)
    }
}

pub async fn to_master(globals: &Globals, MasterArgs { name, args }: MasterArgs) -> Result<()> {
    let (words, before_dashes) = args.words([name]);
    let (name, command) = words.split_at(before_dashes.min(1));
    log_in(globals, &args, name.first(), "master", command).await
}

pub async fn to_node(globals: &Globals, NodeArgs { name, node, args }: NodeArgs) -> Result<()> {
    let (words, before_dashes) = args.words([name, node]);
    let (name, node, used) = match &words[..before_dashes] {
        [] => return Err(Error::usage("which node?").hint("for example: gcluster sshnode node001")),
        [node] => (None, node, 1),
        [node, next, ..] if looks_like_node(node) && !looks_like_node(next) => (None, node, 1),
        [name, node, ..] => (Some(name), node, 2),
    };
    log_in(globals, &args, name, node, &words[used..]).await
}

pub async fn to_instance(globals: &Globals, InstanceArgs { instance, args }: InstanceArgs) -> Result<()> {
    globals.refuse_json("ssh")?;
    let config = globals.lenient_config();
    let (found, node) = globals.find_node(&config, &instance).await?;
    hand_over(&found.cluster, &node.id, &access::open_way_in(&found, &config).await?, &args, &args.command)
}

async fn log_in(
    globals: &Globals,
    args: &Args,
    name: Option<&String>,
    node: &str,
    command: &[String],
) -> Result<()> {
    globals.refuse_json("ssh")?;
    let config = globals.lenient_config();
    let found =
        globals.find_to_enter(&config, name.map(String::as_str)).await.map_err(|error| match name {
            Some(_) => error.hint("to run a command without naming the cluster, put `--` before it"),
            None => error,
        })?;
    access::target(found.cluster.node(node)?, None)?;
    let login = access::open_way_in(&found, &config).await?;
    hand_over(&found.cluster, node, &login, args, command)
}

pub fn hand_over(
    cluster: &Cluster,
    node: &str,
    login: &Login,
    args: &Args,
    command: &[String],
) -> Result<()> {
    let target = access::target(cluster.node(node)?, args.user.as_deref())?;
    let flags = [(args.forward_x11, "-X"), (args.forward_agent, "-A"), (args.pseudo_tty, "-tt")];
    let flags: Vec<&str> = flags.into_iter().filter_map(|(wanted, flag)| wanted.then_some(flag)).collect();
    let (folder, line) = (Folder::of(&cluster.place, &cluster.name)?, access::command_line(command)?);
    match openssh::hand_over(&target, login, &folder, &flags, line.as_deref())? {}
}
