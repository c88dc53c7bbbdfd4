//! `run`, `jobs`, `logs` and `cancel`.

use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::globals::{Globals, check_count};
use crate::model::{Error, Result, text};
use crate::ops::jobs::{self, Array, Detached, Folder, Job, Sweep, is_job_id};
use crate::ui;

#[derive(clap::Args)]
pub struct RunArgs {
    /// The cluster; not needed if you have only one
    name: Option<String>,
    /// What to run: one word is a line for the shell; several are passed as they are
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    /// First send this folder's changes, as `sync` does, and run in its copy
    #[arg(long, value_name = "DIR")]
    sync: Option<PathBuf>,
    /// Run in this folder of the master's, instead of the home
    #[arg(long, value_name = "DIR", conflicts_with = "sync")]
    chdir: Option<OsString>,
    /// GPUs on each node. Default: 1, if the cluster has any
    #[arg(short, long, value_name = "PER_NODE")]
    gpus: Option<u32>,
    /// CPUs to reserve on each node
    #[arg(long, value_name = "PER_NODE", value_parser = clap::value_parser!(u32).range(1..))]
    cpus: Option<u32>,
    /// Run once on each of this many nodes, with the variables that torchrun needs
    #[arg(short = 'N', long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    /// Print the job's id, and leave it running
    #[arg(short, long)]
    detach: bool,
    /// Run a task for each number, which replaces {task} in the command and is in $task
    #[arg(long, value_name = "1-20", conflicts_with = "sweep")]
    array: Option<Array>,
    /// Run a task for each value, which replaces {NAME} and is in $NAME. Several give every combination
    #[arg(long, value_name = "NAME=A,B")]
    sweep: Vec<Sweep>,
}

pub async fn run(globals: &Globals, args: RunArgs) -> Result<()> {
    if !args.detach {
        globals.refuse_json("run").map_err(|error| error.hint("or add --detach"))?;
    }
    let RunArgs { command, nodes, cpus, array, sweep: sweeps, .. } = args;
    let mut job = Job { command, nodes, gpus: 0, cpus, array, sweeps };
    let folder = args.sync.map_or(Folder::OnMaster(args.chdir.unwrap_or_default()), Folder::Synced);
    let env = globals.lenient_env();
    let detached = jobs::run(&env, args.name.as_deref(), &mut job, args.gpus, folder, args.detach).await?;
    let Some(Detached { cluster: name, id, is_healed }) = detached else { return Ok(()) };
    if !is_healed {
        ui::warn(format!(
            "nothing heals {name}: if a node is lost, the job waits until you run `gcluster start {name}`. \
             Set `heal = true` in the template, or keep `gcluster watch {name}` running"
        ));
    }
    ui::status(format!("Follow it:  gcluster logs {name} {id} -f"));
    let task = |task| json!({ "id": format!("{id}_{task}"), "values": Value::from_iter(job.values(task)) });
    let tasks: Vec<Value> = job.sweep_tasks().map(task).collect();
    globals.print(json!({ "name": name, "id": id, "heals": is_healed, "sweep": tasks }), &id)
}

/// How many ended jobs a table shows unasked.
const RECENT: usize = 30;

#[derive(clap::Args)]
pub struct ListArgs {
    /// The cluster; not needed if you have only one
    name: Option<String>,
    /// Show every job that has ended, and not only the latest
    #[arg(short, long)]
    all: bool,
}

#[derive(clap::Args)]
pub struct LogArgs {
    /// The cluster, if you have several; and the job, or one task as in 12_3. Default: the latest job
    #[arg(value_name = "JOB")]
    words: Vec<String>,
    /// Go on until the job ends, and exit as it did
    #[arg(short, long)]
    follow: bool,
}

#[derive(clap::Args)]
pub struct CancelArgs {
    /// The cluster, if you have several; and the jobs, or tasks as in 12_3
    #[arg(value_name = "JOB")]
    words: Vec<String>,
    /// All of the cluster user's jobs
    #[arg(short, long)]
    all: bool,
}

/// The cluster's name that the words may begin with, and the jobs that follow.
fn split(words: &[String], most: usize) -> Result<(Option<&str>, &[String])> {
    let is_named = words.first().is_some_and(|first| !is_job_id(first) || words.len() > most);
    let (name, ids) = words.split_at(usize::from(is_named));
    if let Some(odd) = ids.iter().find(|id| !is_job_id(id)) {
        return Err(Error::usage(format!("{odd:?} is not a job's id, such as 12 or 12_3"))
            .hint("`gcluster jobs` lists them"));
    }
    Ok((name.first().map(String::as_str), ids))
}

pub async fn list(globals: &Globals, args: ListArgs) -> Result<()> {
    let mut jobs = jobs::list(&globals.lenient_env(), args.name.as_deref()).await?;
    if globals.json {
        return ui::json(&json!(jobs));
    }
    if jobs.is_empty() {
        return ui::result("There is no job yet.");
    }
    let ended = jobs.iter().filter(|job| job.exit_code.is_some()).count();
    let hidden = if args.all { 0 } else { ended.saturating_sub(RECENT) };
    jobs.extract_if(.., |job| job.exit_code.is_some()).take(hidden).for_each(drop);
    let rows = jobs.into_iter().map(|job| {
        let nodes = job.reason.map_or(job.nodes, |reason| format!("({reason})"));
        vec![job.id, job.state, ui::or_dash(job.exit_code), job.elapsed, nodes, job.name]
    });
    ui::result(ui::table(&["JOB", "STATE", "EXIT", "TIME", "NODES", "NAME"], rows))?;
    if hidden > 0 {
        ui::status(format!("--all also shows {}.", text::count(hidden, "older job")));
    }
    Ok(())
}

pub async fn logs(globals: &Globals, args: LogArgs) -> Result<()> {
    globals.refuse_json("logs")?;
    check_count(&args.words, 0..=2, "logs [NAME] [JOB]")?;
    let (name, ids) = split(&args.words, 1)?;
    jobs::logs(&globals.lenient_env(), name, ids.first().map(String::as_str), args.follow).await
}

pub async fn cancel(globals: &Globals, args: CancelArgs) -> Result<()> {
    let (name, ids) = split(&args.words, usize::MAX)?;
    if ids.is_empty() != args.all {
        let hint = "give either their ids, which `gcluster jobs` lists, or --all";
        return Err(Error::usage("which jobs?").hint(hint));
    }
    let cancelled = jobs::cancel(&globals.lenient_env(), name, ids).await?;
    let done = format!("Cancelled {}.", cancelled.join(", "));
    let text = if cancelled.is_empty() { "There was no job to cancel." } else { &done };
    globals.print(json!({ "cancelled": cancelled }), text)
}
