//! The command line: flags in, one operation, output.

mod account;
mod config;
mod copy;
mod cost;
mod deadline_policy;
mod doctor;
mod exec;
mod globals;
mod help;
mod images;
mod inspect;
mod jobs;
mod leftovers;
mod limits;
mod manual;
mod plugins;
mod resize;
mod results;
mod run;
mod spothistory;
mod ssh;
mod starcluster;
mod start;
mod stop;
mod top;
mod trace;
mod volumes;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::globals::{Globals, OneCluster};
use crate::adapters::fs::command_log;
use crate::model::{ErrorContext, Result};
use crate::{adapters, ui};

/// Start a spot GPU cluster with SSH trust, a shared home, and Slurm, MPI, Ray or Spark ready.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
}

#[derive(Subcommand)]
enum Command {
    /// Start a cluster, or finish or repair one that exists
    #[command(visible_alias = "up")]
    Start(Box<start::Args>),
    /// End the workers and stop the master, which keeps its files
    Stop(stop::StopArgs),
    /// Reboot the nodes, then set them up and check them again
    #[command(visible_alias = "reboot")]
    Restart(stop::RestartArgs),
    /// End clusters and delete their disks
    #[command(visible_alias = "down")]
    Terminate(stop::TerminateArgs),
    /// Add workers to a running cluster
    #[command(visible_alias = "an")]
    Addnode(resize::AddArgs),
    /// Drain workers, and terminate them
    #[command(visible_alias = "rn", override_usage = "gcluster removenode [OPTIONS] [NAME] [NODE]...")]
    Removenode(resize::RemoveArgs),
    /// Add or remove workers until the cluster has this many nodes
    #[command(override_usage = "gcluster resize [OPTIONS] [NAME] <SIZE>")]
    Resize(resize::ResizeArgs),
    /// Replace lost and unhealthy workers, and follow the queue, until Ctrl-C
    Watch(watch::Args),
    /// `watch` with StarCluster's flags
    #[command(visible_alias = "bal")]
    Loadbalance(watch::BalanceArgs),
    /// Simulate a spot interruption: warn a worker, and then terminate it
    #[command(override_usage = "gcluster interrupt [OPTIONS] [NAME] <NODE>")]
    Interrupt(resize::InterruptArgs),
    /// List clusters and their nodes
    #[command(visible_aliases = ["status", "list", "lc"])]
    Listclusters(inspect::ListArgs),
    /// Log in to the master or to a node, or run a command there
    #[command(override_usage = "gcluster ssh [OPTIONS] [NAME] [NODE] [--] [COMMAND]...")]
    Ssh(ssh::NodeArgs),
    /// Log in to the master, or run a command on it
    #[command(visible_alias = "sm", override_usage = "gcluster sshmaster [OPTIONS] [NAME] [--] [COMMAND]...")]
    Sshmaster(ssh::MasterArgs),
    /// Log in to a node, or run a command on it
    #[command(visible_alias = "sn")]
    #[command(override_usage = "gcluster sshnode [OPTIONS] [NAME] <NODE> [--] [COMMAND]...")]
    Sshnode(ssh::NodeArgs),
    /// Log in to a node of any cluster, by its id or address
    #[command(visible_alias = "si")]
    Sshinstance(ssh::InstanceArgs),
    /// Run a command on all nodes at once
    Exec(exec::Args),
    /// Run a job, on a new cluster if you have none, and exit as it does
    Run(Box<run::RunArgs>),
    /// Run a job again, or its tasks that failed, with the same code and values
    #[command(override_usage = "gcluster rerun [OPTIONS] [NAME] <JOB>")]
    Rerun(run::RerunArgs),
    /// Show each task of a sweep with its values, cost and metrics
    #[command(override_usage = "gcluster results [OPTIONS] [NAME] <JOB>")]
    Results(results::Args),
    /// Show each node's GPUs, CPU, disk, jobs and spending, live
    Top(top::Args),
    /// Show what has happened: jobs' ends, lost nodes, the budget and power-offs
    Events(OneCluster),
    /// List the jobs, or tell all about one; also of a stopped cluster
    #[command(override_usage = "gcluster jobs [OPTIONS] [NAME] [JOB]")]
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
    Get(copy::GetArgs),
    /// Send a folder's changes, less what git ignores
    #[command(override_usage = "gcluster sync [OPTIONS] [NAME] [DIR] [REMOTE]")]
    Sync(copy::SyncArgs),
    /// Reach a node's port, or Jupyter, at an address of this machine
    #[command(override_usage = "gcluster forward [OPTIONS] [NAME] <PORT>...")]
    Forward(ssh::ForwardArgs),
    /// Let plain ssh, rsync and VS Code reach NAME and NAME-node001
    SshConfig(OneCluster),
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
    Ebsimage(images::CopyArgs),
    /// Make an image in which a template's plugins are installed, for `start` to find
    Bake(images::BakeArgs),
    /// List your images
    #[command(visible_alias = "li")]
    Listimages {
        /// Instead, those that other accounts have shared with yours
        #[arg(short = 'x', long)]
        executable_by_me: bool,
    },
    /// Delete images, with their snapshots
    #[command(visible_alias = "ri")]
    Removeimage(images::RemoveArgs),
    /// Make a login key, and register it as an EC2 key pair
    #[command(visible_alias = "ck")]
    Createkey(account::CreateKeyArgs),
    /// Delete an EC2 key pair
    #[command(visible_alias = "rk")]
    Removekey(account::RemoveKeyArgs),
    #[command(flatten)]
    Listing(account::Command),
    /// Print what an instance has written to its console
    #[command(visible_alias = "sc")]
    Showconsole {
        /// An instance's id, also of one that has just ended
        instance: String,
    },
    /// Show each GPU's health, use, memory and temperature; exits 1 on a fault
    Health(inspect::HealthArgs),
    /// Run a plugin on a running cluster
    #[command(visible_alias = "rp")]
    Runplugin(plugins::RunArgs),
    /// List the plugins and their options
    Listplugins {
        /// Only these plugins
        #[arg(value_name = "PLUGIN")]
        names: Vec<String>,
    },
    /// Show or change when a cluster powers itself off, and why it has not yet
    Limits(limits::Args),
    /// Show what a cluster has cost and costs now, or what all have since a date
    Cost(cost::Args),
    /// List all that gcluster made and that is still there, with its monthly cost
    Leftovers(leftovers::Args),
    /// Show spot prices by zone
    #[command(visible_alias = "shi")]
    Spothistory(spothistory::Args),
    /// Write a config to start from
    Init {
        /// Where to write it. Default: --config, $GCLUSTER_CONFIG or ~/.config/gcluster/config.toml
        file: Option<PathBuf>,
    },
    /// Convert a StarCluster config
    Import(config::ImportArgs),
    /// Print a template with `extends` and defaults resolved
    Show {
        /// Default: the config's default template
        template: Option<String>,
    },
    /// Check credentials, permissions, quotas, network and key against a template
    Doctor(doctor::Args),
    /// Check in your own account that all of a small cluster works, for cents
    Selftest(doctor::SelftestArgs),
    /// Print the least IAM policy, or custom role, that a template needs
    IamPolicy(account::PolicyArgs),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages to a folder, such as ~/.local/share/man/man1
    Manpages { folder: PathBuf },
    /// Answer JSON lines with where a job with a deadline should run
    #[command(hide = true)]
    DeadlinePolicy,
}

pub fn main() -> ExitCode {
    if let Some(answer) = adapters::hosts::answer_for_ssh() {
        return if answer.and_then(ui::result).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    adapters::prepare_process();
    let outcome = tokio::runtime::Runtime::new().context("cannot start worker threads").and_then(|runtime| {
        let outcome = runtime.block_on(run());
        // A name look-up that hangs must not delay the exit.
        runtime.shutdown_background();
        outcome
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if !error.message.is_empty() {
        ui::report(&error);
    }
    ExitCode::from(error.exit_code())
}

async fn run() -> Result<()> {
    let mut words = starcluster::arguments();
    // `-v` is taken, so `-vv` counts wherever it would be an error.
    if let Some(at) = words.iter().take_while(|word| *word != "--").position(|word| word == "-vv")
        && Cli::command().try_get_matches_from(&words).is_err()
    {
        words[at] = "--trace".into();
    }
    let matches = help::command().try_get_matches_from(&words).map_err(|refusal| {
        starcluster::advice(&refusal, &Cli::command(), &words).unwrap_or_else(|| refusal.exit())
    })?;
    let Cli { command, globals } = Cli::from_arg_matches(&matches).unwrap_or_else(|refusal| refusal.exit());
    let recorder = ui::Recorder { warning: command_log::warning, error: command_log::error };
    ui::set_up(globals.verbosity(), recorder);
    trace::set_up(globals.trace)?;
    // A report is about the command before it.
    if !matches!(&command, Command::Doctor(args) if args.report) {
        let is_dry_run = matches!(&command, Command::Start(args) if args.dry_run);
        command_log::begin(matches.subcommand_name().unwrap_or_default(), is_dry_run);
    }
    match command {
        Command::Start(args) => start::run(&globals, *args).await,
        Command::Terminate(args) => stop::terminate(&globals, args).await,
        Command::Listclusters(args) => inspect::list(&globals, args).await,
        Command::Sshmaster(args) => ssh::to_master(&globals, args).await,
        Command::Sshnode(args) => ssh::to_node(&globals, args).await,
        Command::Exec(args) => exec::run(&globals, args).await,
        Command::Spothistory(args) => spothistory::run(&globals, args).await,
        Command::Health(args) => inspect::health(&globals, args).await,
        Command::Runplugin(args) => plugins::run(&globals, args).await,
        Command::Listplugins { names } => plugins::list(&globals, &names),
        Command::Addnode(args) => resize::add(&globals, args).await,
        Command::Removenode(args) => resize::remove(&globals, args).await,
        Command::Resize(args) => resize::resize(&globals, args).await,
        Command::Watch(args) => watch::watch(&globals, args).await,
        Command::Loadbalance(args) => watch::balance(&globals, args).await,
        Command::Interrupt(args) => resize::interrupt(&globals, args).await,
        Command::Run(args) => run::run(&globals, *args).await,
        Command::Rerun(args) => run::rerun(&globals, args).await,
        Command::Results(args) => results::run(&globals, args).await,
        Command::Top(args) => top::run(&globals, args).await,
        Command::Events(args) => jobs::events(&globals, args).await,
        Command::Ssh(args) => ssh::to_any(&globals, args).await,
        Command::Jobs(args) => jobs::list(&globals, args).await,
        Command::Logs(args) => jobs::logs(&globals, args).await,
        Command::Cancel(args) => jobs::cancel(&globals, args).await,
        Command::Put(args) => copy::put(&globals, args).await,
        Command::Get(args) => copy::get(&globals, args).await,
        Command::Sync(args) => copy::sync(&globals, args).await,
        Command::Forward(args) => ssh::forward(&globals, args).await,
        Command::SshConfig(args) => ssh::ssh_config(&globals, args).await,
        Command::Createvolume(args) => volumes::create(&globals, args).await,
        Command::Listvolumes(args) => volumes::list(&globals, args).await,
        Command::Resizevolume(args) => volumes::resize(&globals, args).await,
        Command::Removevolume(args) => volumes::remove(&globals, args).await,
        Command::Sshinstance(args) => ssh::to_instance(&globals, args).await,
        Command::Ebsimage(args) => images::copy(&globals, args).await,
        Command::Bake(args) => images::bake(&globals, args).await,
        Command::Listimages { executable_by_me } => images::list(&globals, executable_by_me).await,
        Command::Removeimage(args) => images::remove(&globals, args).await,
        Command::Createkey(args) => account::create_key(&globals, args).await,
        Command::Removekey(args) => account::remove_key(&globals, args).await,
        Command::Listing(args) => account::list(&globals, args).await,
        Command::Showconsole { instance } => account::show_console(&globals, &instance).await,
        Command::Import(args) => config::import(&globals, args).await,
        Command::Stop(args) => stop::stop(&globals, args).await,
        Command::Restart(args) => stop::restart(&globals, args).await,
        Command::Limits(args) => limits::run(&globals, args).await,
        Command::Cost(args) => cost::run(&globals, args).await,
        Command::Leftovers(args) => leftovers::run(&globals, args).await,
        Command::Doctor(args) => doctor::run(&globals, args).await,
        Command::Selftest(args) => doctor::selftest(&globals, args).await,
        Command::IamPolicy(args) => account::policy(&globals, args),
        Command::Init { file } => config::init(&globals, file),
        Command::Show { template } => config::show(&globals, template.as_deref()),
        Command::Completions { shell } => manual::completions(&globals, shell),
        Command::Manpages { folder } => manual::pages(&globals, &folder),
        Command::DeadlinePolicy => deadline_policy::run(),
    }
}
