//! The command line: one file for each command.

mod access;
mod cost;
mod doctor;
mod exec;
mod globals;
mod health;
mod iam_policy;
mod init;
mod leftovers;
mod limits;
mod list;
mod listplugins;
mod login;
mod restart;
mod runplugin;
mod show;
mod spothistory;
mod start;
mod stop;
mod terminate;

use clap::{CommandFactory, Parser, Subcommand};

use self::globals::Globals;
use crate::error::Result;
use crate::ui;

/// Start a spot GPU cluster with SSH trust, a shared home, and Slurm, MPI or Spark ready.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "\
Try it for free on Docker:  gcluster start --local smallcluster
On EC2:                     gcluster start smallcluster"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
}

#[derive(Subcommand)]
enum Command {
    /// Start a cluster, or finish or repair one that exists
    Start(Box<start::Args>),
    /// End the workers and stop the master, which keeps its files
    Stop(stop::Args),
    /// Reboot the nodes, then set them up and check them again
    #[command(visible_alias = "reboot")]
    Restart(restart::Args),
    /// End clusters and delete their disks
    Terminate(terminate::Args),
    /// List clusters and their nodes
    #[command(visible_aliases = ["list", "lc"])]
    Listclusters(list::Args),
    /// Log in to the master, or run a command on it
    #[command(visible_alias = "sm", override_usage = "gcluster sshmaster [OPTIONS] [NAME] [--] [COMMAND]...")]
    Sshmaster(login::MasterArgs),
    /// Log in to a node, or run a command on it
    #[command(
        visible_alias = "sn",
        override_usage = "gcluster sshnode [OPTIONS] [NAME] <NODE> [--] [COMMAND]..."
    )]
    Sshnode(login::NodeArgs),
    /// Run a command on all nodes at once
    Exec(exec::Args),
    /// Show each GPU's health, use, memory and temperature; exits 1 on a fault
    Health(health::Args),
    /// Run a plugin on a running cluster
    #[command(visible_alias = "rp")]
    Runplugin(runplugin::Args),
    /// List the plugins and their options
    Listplugins(listplugins::Args),
    /// Show or change when a cluster powers itself off
    Limits(limits::Args),
    /// Show what a cluster has cost, and costs now
    Cost(cost::Args),
    /// List all that gcluster made and that is still there, with its monthly cost
    Leftovers(leftovers::Args),
    /// Show spot prices by zone
    #[command(visible_alias = "shi")]
    Spothistory(spothistory::Args),
    /// Write a config to start from
    Init(init::Args),
    /// Print a template with `extends` and defaults resolved
    Show(show::Args),
    /// Check that a template could start: credentials, permissions, quotas, network, key and Docker
    Doctor(doctor::Args),
    /// Print the least IAM policy that a template needs
    IamPolicy(iam_policy::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

pub async fn run() -> Result<()> {
    let Cli { command, globals } = Cli::parse();
    ui::set_volume(globals.volume());
    match command {
        Command::Start(args) => start::run(&globals, *args).await?,
        Command::Terminate(args) => terminate::run(&globals, args).await?,
        Command::Listclusters(args) => list::run(&globals, args).await?,
        Command::Sshmaster(args) => login::to_master(&globals, args).await?,
        Command::Sshnode(args) => login::to_node(&globals, args).await?,
        Command::Exec(args) => exec::run(&globals, args).await?,
        Command::Spothistory(args) => spothistory::run(&globals, args).await?,
        Command::Health(args) => health::run(&globals, args).await?,
        Command::Runplugin(args) => runplugin::run(&globals, args).await?,
        Command::Listplugins(args) => listplugins::run(&globals, args)?,
        Command::Stop(args) => stop::run(&globals, args).await?,
        Command::Restart(args) => restart::run(&globals, args).await?,
        Command::Limits(args) => limits::run(&globals, args).await?,
        Command::Cost(args) => cost::run(&globals, args).await?,
        Command::Leftovers(args) => leftovers::run(&globals, args).await?,
        Command::Doctor(args) => doctor::run(&globals, args).await?,
        Command::IamPolicy(args) => iam_policy::run(&globals, args)?,
        Command::Init(args) => init::run(&globals, args)?,
        Command::Show(args) => show::run(&globals, args)?,
        Command::Completions { shell } => {
            globals.refuse_json("completions")?;
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "gcluster", &mut script);
            ui::raw_stdout(&script)?;
        }
    }
    Ok(())
}
