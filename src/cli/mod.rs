//! The command line: one file for each command.

mod access;
mod account;
mod activity;
mod change;
mod copy;
mod cost;
mod doctor;
mod exec;
mod forward;
mod globals;
mod health;
mod iam_policy;
mod images;
mod import;
mod init;
mod interrupt;
mod jobs;
mod keys;
mod leftovers;
mod limits;
mod list;
mod listplugins;
mod login;
mod manual;
mod report;
mod resize;
mod restart;
mod run;
mod runplugin;
mod selftest;
mod show;
mod spothistory;
mod ssh_config;
mod starcluster;
mod start;
mod stop;
mod terminate;
mod volumes;
mod watch;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::globals::Globals;
use crate::error::Result;
use crate::state::trace;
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
    /// Add workers to a running cluster
    #[command(visible_alias = "an")]
    Addnode(resize::AddArgs),
    /// Drain workers, and terminate them
    #[command(visible_alias = "rn", override_usage = "gcluster removenode [OPTIONS] [NAME] [NODE]...")]
    Removenode(resize::RemoveArgs),
    /// Add or remove workers until the cluster has this many nodes
    #[command(override_usage = "gcluster resize [OPTIONS] [NAME] <SIZE>")]
    Resize(resize::ResizeArgs),
    /// Replace lost and unhealthy workers, and grow and shrink with the queue, until Ctrl-C
    Watch(watch::Args),
    /// `watch` with StarCluster's flags
    #[command(visible_alias = "bal")]
    Loadbalance(watch::BalanceArgs),
    /// Rehearse a spot interruption: warn a worker, and then terminate it
    #[command(override_usage = "gcluster interrupt [OPTIONS] [NAME] <NODE>")]
    Interrupt(interrupt::Args),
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
    /// Log in to a node of any cluster, by its id or address
    #[command(visible_alias = "si")]
    Sshinstance(login::InstanceArgs),
    /// Run a command on all nodes at once
    Exec(exec::Args),
    /// Run a job through Slurm, show its output, and exit as it does
    Run(run::Args),
    /// List the jobs
    Jobs(jobs::ListArgs),
    /// Print a job's output
    #[command(override_usage = "gcluster logs [OPTIONS] [NAME] [JOB]")]
    Logs(jobs::LogArgs),
    /// Cancel jobs
    #[command(override_usage = "gcluster cancel [OPTIONS] [NAME] <JOB>...")]
    Cancel(jobs::CancelArgs),
    /// Copy files and folders to a node
    #[command(override_usage = "gcluster put [OPTIONS] [NAME] <LOCAL>... <REMOTE>")]
    Put(copy::Args),
    /// Copy files and folders from a node
    #[command(override_usage = "gcluster get [OPTIONS] [NAME] <REMOTE>... <LOCAL>")]
    Get(copy::Args),
    /// Send a folder's changes, less what .gitignore names
    #[command(override_usage = "gcluster sync [OPTIONS] [NAME] [DIR] [REMOTE]")]
    Sync(copy::SyncArgs),
    /// Reach a node's port, or Jupyter, at an address of this machine
    #[command(override_usage = "gcluster forward [OPTIONS] [NAME] <PORT>...")]
    Forward(forward::Args),
    /// Let plain ssh, rsync and VS Code reach NAME and NAME-node001
    SshConfig(ssh_config::Args),
    /// Make an empty volume
    #[command(visible_alias = "cv")]
    Createvolume(volumes::CreateArgs),
    /// List the volumes that gcluster made
    #[command(visible_alias = "lv")]
    Listvolumes(volumes::ListArgs),
    /// Grow a volume and its file system
    #[command(visible_alias = "res")]
    Resizevolume(volumes::ResizeArgs),
    /// Delete volumes, with all files on them
    #[command(visible_alias = "rv")]
    Removevolume(volumes::RemoveArgs),
    /// Make an image of a node's root disk, without its secrets
    #[command(visible_alias = "eimg")]
    Ebsimage(images::make::CopyArgs),
    /// Make an image in which a template's plugins are installed, for `start` to find
    Bake(images::make::BakeArgs),
    /// List your images
    #[command(visible_alias = "li")]
    Listimages(images::ListArgs),
    /// Delete images, with their snapshots
    #[command(visible_alias = "ri")]
    Removeimage(images::RemoveArgs),
    /// Make a login key, and register it as an EC2 key pair
    #[command(visible_alias = "ck")]
    Createkey(keys::CreateArgs),
    /// Delete an EC2 key pair
    #[command(visible_alias = "rk")]
    Removekey(keys::RemoveArgs),
    #[command(flatten)]
    Listing(account::Listing),
    /// Print what an instance has written to its console
    #[command(visible_alias = "sc")]
    Showconsole(account::ConsoleArgs),
    /// Show each GPU's health, use, memory and temperature; exits 1 on a fault
    Health(health::Args),
    /// Run a plugin on a running cluster
    #[command(visible_alias = "rp")]
    Runplugin(runplugin::Args),
    /// List the plugins and their options
    Listplugins(listplugins::Args),
    /// Show or change when a cluster powers itself off, and show each node's last sign of work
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
    /// Convert a StarCluster config
    Import(import::Args),
    /// Print a template with `extends` and defaults resolved
    Show(show::Args),
    /// Check that a template could start: credentials, permissions, quotas, network, key and Docker
    Doctor(doctor::Args),
    /// Start a small cluster for a few minutes, check that all of it works in your account, and end it
    Selftest(selftest::Args),
    /// Print the least IAM policy that a template needs
    IamPolicy(iam_policy::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages to a folder, such as ~/.local/share/man/man1
    Manpages { folder: std::path::PathBuf },
}

pub async fn run() -> Result<()> {
    let words = starcluster::arguments();
    let parse = |matches: ArgMatches| Ok((Cli::from_arg_matches(&matches)?, matches));
    let (Cli { command, globals }, matches) =
        match Cli::command().try_get_matches_from(&words).and_then(parse) {
            Ok(parsed) => parsed,
            Err(refusal) => {
                return Err(
                    starcluster::advice(&refusal, &Cli::command(), &words).unwrap_or_else(|| refusal.exit())
                );
            }
        };
    ui::set_volume(globals.volume());
    // A report is about the command before it.
    if !matches!(&command, Command::Doctor(args) if args.report) {
        let is_dry_run = matches!(&command, Command::Start(args) if args.dry_run);
        trace::begin(matches.subcommand_name().unwrap_or_default(), is_dry_run);
    }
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
        Command::Addnode(args) => resize::add(&globals, args).await?,
        Command::Removenode(args) => resize::remove(&globals, args).await?,
        Command::Resize(args) => resize::resize(&globals, args).await?,
        Command::Watch(args) => watch::run(&globals, args.into()).await?,
        Command::Loadbalance(args) => watch::run(&globals, args.try_into()?).await?,
        Command::Interrupt(args) => interrupt::run(&globals, args).await?,
        Command::Run(args) => run::run(&globals, args).await?,
        Command::Jobs(args) => jobs::list(&globals, args).await?,
        Command::Logs(args) => jobs::logs(&globals, args).await?,
        Command::Cancel(args) => jobs::cancel(&globals, args).await?,
        Command::Put(args) => copy::put(&globals, args).await?,
        Command::Get(args) => copy::get(&globals, args).await?,
        Command::Sync(args) => copy::sync(&globals, args).await?,
        Command::Forward(args) => forward::run(&globals, args).await?,
        Command::SshConfig(args) => ssh_config::run(&globals, args).await?,
        Command::Createvolume(args) => volumes::create(&globals, args).await?,
        Command::Listvolumes(args) => volumes::list(&globals, args).await?,
        Command::Resizevolume(args) => volumes::resize(&globals, args).await?,
        Command::Removevolume(args) => volumes::remove(&globals, args).await?,
        Command::Sshinstance(args) => login::to_instance(&globals, args).await?,
        Command::Ebsimage(args) => images::make::copy(&globals, args).await?,
        Command::Bake(args) => images::make::bake(&globals, args).await?,
        Command::Listimages(args) => images::list(&globals, args).await?,
        Command::Removeimage(args) => images::remove(&globals, args).await?,
        Command::Createkey(args) => keys::create(&globals, args).await?,
        Command::Removekey(args) => keys::remove(&globals, args).await?,
        Command::Listing(args) => account::list(&globals, args).await?,
        Command::Showconsole(args) => account::show_console(&globals, args).await?,
        Command::Import(args) => import::run(&globals, args).await?,
        Command::Stop(args) => stop::run(&globals, args).await?,
        Command::Restart(args) => restart::run(&globals, args).await?,
        Command::Limits(args) => limits::run(&globals, args).await?,
        Command::Cost(args) => cost::run(&globals, args).await?,
        Command::Leftovers(args) => leftovers::run(&globals, args).await?,
        Command::Doctor(args) => doctor::run(&globals, args).await?,
        Command::Selftest(args) => selftest::run(&globals, args).await?,
        Command::IamPolicy(args) => iam_policy::run(&globals, args)?,
        Command::Init(args) => init::run(&globals, args)?,
        Command::Show(args) => show::run(&globals, args)?,
        Command::Completions { shell } => manual::completions(&globals, shell)?,
        Command::Manpages { folder } => manual::pages(&globals, &folder)?,
    }
    Ok(())
}
