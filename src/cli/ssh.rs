//! Reaching a node over SSH: `sshmaster`, `sshnode`, `sshinstance`, `ssh-config` and `forward`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use serde_json::json;

use super::globals::{Globals, OneCluster};
use crate::model::{Error, Result, names, shell, text};
use crate::ops::{NodeChoice, forward, openssh, ssh_config};
use crate::ui;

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

#[derive(clap::Args)]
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
    fn flags(&self) -> Vec<&'static str> {
        let flags = [(self.forward_x11, "-X"), (self.forward_agent, "-A"), (self.pseudo_tty, "-tt")];
        flags.into_iter().filter_map(|(wanted, flag)| wanted.then_some(flag)).collect()
    }

    async fn login(&self, globals: &Globals, name: Option<&String>, node: &str) -> Result<Vec<String>> {
        globals.refuse_json("ssh")?;
        let (name, choice) = (name.map(String::as_str), NodeChoice { node, user: self.user.as_deref() });
        openssh::to_node(&globals.lenient_env(), name, choice, &self.flags()).await
    }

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
    run_ssh(&args.login(globals, name.first(), "master").await?, command)
}

pub async fn to_node(globals: &Globals, NodeArgs { name, node, args }: NodeArgs) -> Result<()> {
    let (words, before_dashes) = args.words([name, node]);
    let (name, node, used) = match &words[..before_dashes] {
        [] => return Err(Error::usage("which node?").hint("for example: gcluster sshnode node001")),
        [node] => (None, node, 1),
        [node, next, ..] if names::looks_like_node(node) && !names::looks_like_node(next) => (None, node, 1),
        [name, node, ..] => (Some(name), node, 2),
    };
    run_ssh(&args.login(globals, name, node).await?, &words[used..])
}

/// The master, unless a node is named.
pub async fn to_any(globals: &Globals, NodeArgs { name, node, args }: NodeArgs) -> Result<()> {
    let (words, before_dashes) = args.words([name, node]);
    let (name, node, used) = match &words[..before_dashes] {
        [name, node, ..] if names::looks_like_node(node) => (Some(name), node.as_str(), 2),
        [node, ..] if names::looks_like_node(node) => (None, node.as_str(), 1),
        [name, ..] => (Some(name), "master", 1),
        [] => (None, "master", 0),
    };
    run_ssh(&args.login(globals, name, node).await?, &words[used..])
}

pub async fn to_instance(globals: &Globals, InstanceArgs { instance, args }: InstanceArgs) -> Result<()> {
    globals.refuse_json("ssh")?;
    let choice = NodeChoice { node: &instance, user: args.user.as_deref() };
    run_ssh(&openssh::to_instance(&globals.lenient_env(), choice, &args.flags()).await?, &args.command)
}

/// Replaces this process, so that signals and the exit status are ssh's own.
pub fn run_ssh(ssh: &[String], command: &[String]) -> Result<()> {
    let failure = std::process::Command::new(&ssh[0]).args(&ssh[1..]).args(shell::join(command)?).exec();
    Err(match failure.kind() {
        std::io::ErrorKind::NotFound => Error::failed("there is no `ssh` on your PATH")
            .hint("install OpenSSH's client, or use `gcluster exec`, which needs none"),
        _ => Error::failed(format!("cannot run ssh: {failure}")),
    })
}

pub async fn ssh_config(globals: &Globals, args: OneCluster) -> Result<()> {
    let (cluster, file) = ssh_config::install(&globals.lenient_env(), args.name.as_deref()).await?;
    let (name, path) = (&cluster.name, file.to_string_lossy());
    let mut hosts = vec![name.clone()];
    hosts.extend(cluster.alive().filter(|it| !it.is_master()).map(|it| format!("{name}-{}", it.name())));
    let text = format!("ssh, rsync and VS Code now reach {}, through {path}.", hosts.join(", "));
    globals.print(json!({ "name": name, "path": path, "hosts": hosts }), text)
}

#[derive(clap::Args)]
pub struct ForwardArgs {
    /// The cluster, if you have several; then each PORT, LOCAL:PORT, or name such as jupyter
    #[arg(value_name = "PORT", required = true)]
    words: Vec<OsString>,
    /// The node that has the port
    #[arg(short, long, default_value = "master")]
    node: String,
}

pub async fn forward(globals: &Globals, args: ForwardArgs) -> Result<()> {
    globals.refuse_json("forward")?;
    let print = |url: &str| ui::result(text::printable(url));
    forward::forward(&globals.lenient_env(), &args.words, &args.node, print).await
}
