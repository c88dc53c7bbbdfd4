//! `run`, `jobs`, `logs`, `cancel` and `events`.

use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::globals::{Globals, OneCluster, check_count};
use crate::model::{Error, History, Result, Span, is_job_id, parse_until, text};
use crate::ops::history;
use crate::ops::jobs::{
    self, Array, DeadlineRequest, Detached, EnvironmentFlags, Folder, GpuRequest, Job, RunRequest, Sweep,
};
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
    /// When the job has ended, however it did, fetch this path of the project; may be repeated
    #[arg(long, value_name = "PATH")]
    get: Vec<PathBuf>,
    /// GPUs on each node: 2, or with their model L4:2. Default: 1, if the cluster has any
    #[arg(short, long, value_name = "[MODEL:]N")]
    gpus: Option<GpuRequest>,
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
    /// Afterwards, terminate a cluster that was started for this job, and stop any other once its queue is empty
    #[arg(long)]
    down: bool,
    /// The template for a cluster that has to be started. Default: the one called NAME, or else the config's default
    #[arg(short = 'c', long, value_name = "TEMPLATE")]
    cluster_template: Option<String>,
    /// Instead of a value of that template, such as budget=20 or market=on-demand; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// While there is no capacity for it, keep trying for this long, such as 2h
    #[arg(long, value_name = "TIME")]
    wait: Option<Span>,

    /// End by then, at the least cost: 60h from now, or "2027-01-15 18:00". The job must resume from checkpoints
    #[arg(long, value_name = "WHEN", requires = "work", help_heading = DEADLINE, value_parser = |text: &str| parse_until(text, &jiff::ZonedDateTime::now()))]
    deadline: Option<i64>,
    /// How long the job takes on its nodes, if nothing interrupts it
    #[arg(long, value_name = "TIME", requires = "deadline", help_heading = DEADLINE)]
    work: Option<Span>,
    /// The work that it loses when it moves. Default: 2% of --work, and at most 5m
    #[arg(long, value_name = "TIME", requires = "deadline", help_heading = DEADLINE)]
    move_loss: Option<Span>,

    /// Set a variable; NAME alone passes on your own. May be repeated
    #[arg(short, long, value_name = "NAME=VALUE", help_heading = ENVIRONMENT)]
    env: Vec<String>,
    /// Set those of this .env file
    #[arg(long, value_name = "FILE", help_heading = ENVIRONMENT)]
    env_file: Vec<PathBuf>,
    /// Pass on this variable of yours, which is kept in memory only and hidden in the job's output
    #[arg(long, value_name = "NAME", help_heading = ENVIRONMENT)]
    secret: Vec<String>,
    /// First run this line once on each of the job's nodes, such as 'pip install -r requirements.txt'
    #[arg(long, value_name = "COMMAND", help_heading = ENVIRONMENT)]
    setup: Option<OsString>,
    /// Run in this container image, such as docker://ubuntu:24.04
    #[arg(long, value_name = "URL", help_heading = ENVIRONMENT)]
    image: Option<String>,
}

const DEADLINE: &str = "On time, on spot where it can be";
const ENVIRONMENT: &str = "The job's environment";

pub async fn run(globals: &Globals, args: RunArgs) -> Result<()> {
    if !args.detach {
        globals.refuse_json("run").map_err(|error| error.hint("or add --detach"))?;
    }
    let RunArgs { command, setup, nodes, cpus, array, sweep: sweeps, .. } = args;
    // The parser would repeat a password that is in it.
    let image = args.image.map(|text| text.parse()).transpose();
    let image = image.map_err(|hint: String| Error::usage("--image is not an image's address").hint(hint))?;
    let mut env = globals.lenient_env();
    let (settings, set_plugins) = env.config.apply(&args.set)?;
    let request = RunRequest {
        settings,
        set_plugins,
        name: args.name,
        template: args.cluster_template,
        job: Job { command, setup, image, nodes, cpus, array, sweeps },
        gpus: args.gpus.unwrap_or_default(),
        folder: args.sync.map_or(Folder::OnMaster(args.chdir.unwrap_or_default()), Folder::Synced),
        environment: EnvironmentFlags { variables: args.env, files: args.env_file, secrets: args.secret },
        get: args.get,
        detach: args.detach,
        down: args.down,
        wait: args.wait.map(|it| it.0),
        deadline: args.deadline.zip(args.work).map(|(left, work)| DeadlineRequest {
            due: env.system.now() + left,
            work: work.0.as_secs().cast_signed(),
            loss: args.move_loss.map(|it| it.0),
        }),
    };
    let (detached, job) = (jobs::run(&env, &request).await?, &request.job);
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
    /// The cluster, if you have several; and a job, for that one alone
    #[arg(value_name = "JOB")]
    words: Vec<String>,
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
    check_count(&args.words, 0..=2, "jobs [NAME] [JOB]")?;
    split(&args.words, 1)?;
    let (mut jobs, is_one) = history::jobs(&globals.lenient_env(), &args.words).await?;
    if globals.json {
        return ui::json(&json!(jobs));
    }
    if jobs.is_empty() {
        return ui::result("There is no job yet.");
    }
    let ended = jobs.iter().filter(|job| job.exit_code.is_some()).count();
    let hidden = if args.all || is_one { 0 } else { ended.saturating_sub(RECENT) };
    jobs.extract_if(.., |job| job.exit_code.is_some()).take(hidden).for_each(drop);
    let deadline = jobs.iter().find_map(|job| Some(ui::limits::deadline(&job.id, job.deadline.as_ref()?)));
    let rows = jobs.into_iter().map(|job| {
        let nodes = match job.reason.as_deref() {
            Some("BeginTime" | "None") if job.requeued => "(requeued)".to_owned(),
            Some(reason) if job.requeued => format!("(requeued; {reason})"),
            reason => reason.map_or(job.nodes, |reason| format!("({reason})")),
        };
        vec![job.id, job.state, ui::or_dash(job.exit_code), job.elapsed, nodes, job.name]
    });
    ui::result(ui::table(&["JOB", "STATE", "EXIT", "TIME", "NODES", "NAME"], rows))?;
    deadline.into_iter().try_for_each(ui::result)?;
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

pub async fn events(globals: &Globals, args: OneCluster) -> Result<()> {
    let History { events, undelivered, .. } =
        history::events(&globals.lenient_env(), args.name.as_deref()).await?;
    if let Some((time, host, status)) = undelivered {
        let cause = if status == 0 { "did not answer".to_owned() } else { format!("answered {status}") };
        ui::warn(format!("at {}, {host} of `notify` {cause}", ui::limits::clock(time)));
    }
    let events = events.unwrap_or_default();
    let rows = events.iter().map(|event| {
        let [time, kind, text] = ["time", "event", "text"].map(|key| event[key].as_str().unwrap_or_default());
        let time =
            time.parse().map_or(time.to_owned(), |it: jiff::Timestamp| ui::limits::clock(it.as_second()));
        ui::row![time, kind, text.split_once(": ").map_or(text, |(_cluster, rest)| rest)]
    });
    let table = if events.is_empty() {
        "Nothing has happened yet.".into()
    } else {
        ui::table(&["TIME", "EVENT", "WHAT"], rows)
    };
    globals.print(json!(events), table)
}
