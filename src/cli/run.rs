//! `run` and `rerun`.

use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::globals::Globals;
use super::jobs::{one_job, shown_values};
use crate::model::{Error, Memory, Result, Span, parse_until};
use crate::ops::Env;
use crate::ops::files::ProjectFlags;
use crate::ops::jobs::{
    self, Array, DeadlineRequest, Detached, EnvironmentFlags, Folder, GpuRequest, Job, RunRequest,
    SbatchFlags, ShownValues, Sweep, Word,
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
    /// Give the job a copy of that folder of its own, which no later sync changes
    #[arg(long, requires = "sync", overrides_with = "no_snapshot")]
    snapshot: bool,
    /// Do not, though the template has `snapshot = true`
    #[arg(long)]
    no_snapshot: bool,
    /// For a link that leads out of that folder, send what it points to
    #[arg(long, requires = "sync")]
    follow_links: bool,
    /// Run in this folder of the master's, instead of the home
    #[arg(long, value_name = "DIR", conflicts_with = "sync")]
    chdir: Option<OsString>,
    /// When the job has ended, however it did, fetch this path of the project; may be repeated
    #[arg(long, value_name = "PATH")]
    get: Vec<PathBuf>,
    /// GPUs on each node: 2, or with their model L4:2. Default: 1, if the cluster has any
    #[arg(short, long, value_name = "[MODEL:]N")]
    gpus: Option<GpuRequest>,
    /// CPUs to reserve on each node. Default: the share of its GPUs, or else 1
    #[arg(long, value_name = "PER_NODE", value_parser = clap::value_parser!(u32).range(1..))]
    cpus: Option<u32>,
    /// Run once on each of this many nodes, with the variables that torchrun needs
    #[arg(short = 'N', long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    /// Print the job's id, and leave it running
    #[arg(short, long)]
    detach: bool,
    /// Give the command your terminal, as for `bash` or a debugger
    #[arg(long, conflicts_with_all = ["detach", "array", "sweep", "deadline"])]
    pty: bool,
    /// Run a task for each number, which replaces {task} in the command and is in $task
    #[arg(long, value_name = "1-20", conflicts_with = "sweep")]
    array: Option<Array>,
    /// Run a task for each value, which replaces {NAME} and is in $NAME. Several give every combination, numbered in {task}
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

    /// Its name in `jobs`, instead of the command
    #[arg(long = "name", alias = "job-name", value_name = "TEXT", help_heading = SLURM, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    job_name: Option<String>,
    /// End it, or each task, after this long, such as 2h or 1-12:00:00
    #[arg(long, value_name = "TIME", help_heading = SLURM)]
    time: Option<Span>,
    /// Memory to reserve on each node, such as 16G
    #[arg(long, value_name = "SIZE", help_heading = SLURM)]
    mem: Option<Memory>,
    /// Start once this job has succeeded, and never if it fails; may be repeated
    #[arg(long, value_name = "JOB", value_delimiter = ',', conflicts_with = "deadline", help_heading = SLURM)]
    after: Vec<String>,
    /// More of sbatch's flags, such as '--exclusive --nice=10'
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, help_heading = SLURM)]
    sbatch: Vec<SbatchFlags>,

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

const SLURM: &str = "As with sbatch";
const DEADLINE: &str = "On time, on spot where it can be";
const ENVIRONMENT: &str = "The job's environment";

pub async fn run(globals: &Globals, args: RunArgs) -> Result<()> {
    if !args.detach {
        globals.refuse_json("run").map_err(|error| error.hint("or add --detach"))?;
    }
    let RunArgs { nodes, cpus, array, sweep: sweeps, job_name: name, time, mem: memory, .. } = args;
    let (command, setup) = (args.command.into_iter().map(Word).collect(), args.setup.map(Word));
    let sbatch = args.sbatch.into_iter().flat_map(|flags| flags.0).collect();
    let flags = ProjectFlags { follows_links: args.follow_links, ..ProjectFlags::default() };
    let snapshot = (args.snapshot || args.no_snapshot).then_some(args.snapshot);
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
        job: Job { command, setup, image, nodes, cpus, array, sweeps, name, time, memory, sbatch },
        gpus: args.gpus.unwrap_or_default(),
        folder: match args.sync {
            Some(path) => Folder::Synced { path, flags, snapshot },
            None => args.chdir.map_or(Folder::Home, Folder::OnMaster),
        },
        after: args.after,
        has_terminal: args.pty,
        shown_values: shown_values(ShownValues::Nowhere),
        repeat: None,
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
    submit(globals, &env, request).await
}

async fn submit(globals: &Globals, env: &Env, request: RunRequest) -> Result<()> {
    let (detached, job) = (jobs::run(env, &request).await?, &request.job);
    let Some(Detached { cluster: name, id, is_healed, tasks }) = detached else { return Ok(()) };
    if !is_healed {
        ui::warn(format!(
            "nothing heals {name}: if a node is lost, the job waits until you run `gcluster start {name}`. \
             Set `heal = true` in the template, or keep `gcluster watch {name}` running"
        ));
    }
    ui::status(format!("Follow it:  gcluster logs {name} {id} -f"));
    let task = |task| json!({ "id": format!("{id}_{task}"), "values": Value::from_iter(job.values(task)) });
    let tasks: Vec<Value> = tasks.into_iter().map(task).collect();
    globals.print(json!({ "name": name, "id": id, "heals": is_healed, "sweep": tasks }), &id)
}

#[derive(clap::Args)]
pub struct RerunArgs {
    /// The cluster, if you have several; and the job, or one task as in 12_3
    #[arg(value_name = "JOB", required = true)]
    words: Vec<String>,
    /// Only the tasks that have failed or were cancelled, and have not succeeded since
    #[arg(long)]
    failed: bool,
    /// Print the new job's id, and leave it running
    #[arg(short, long)]
    detach: bool,
    /// When it has ended, fetch this path of its folder to the same path here; may be repeated
    #[arg(long, value_name = "PATH")]
    get: Vec<PathBuf>,
    /// Afterwards, stop the cluster once its queue is empty
    #[arg(long)]
    down: bool,
}

pub async fn rerun(
    globals: &Globals,
    RerunArgs { words, failed, detach, get, down }: RerunArgs,
) -> Result<()> {
    if !detach {
        globals.refuse_json("rerun").map_err(|error| error.hint("or add --detach"))?;
    }
    let ((name, id), env) = (one_job(&words, "rerun [NAME] JOB")?, globals.lenient_env());
    let Some(request) = jobs::plan_rerun(&env, name, id, failed).await? else {
        ui::notice(format!("No task of job {id} has failed, so nothing is run."));
        return if globals.json { ui::json(&json!({ "id": null, "sweep": [] })) } else { Ok(()) };
    };
    submit(
        globals,
        &env,
        RunRequest { detach, get, down, shown_values: shown_values(ShownValues::Nowhere), ..request },
    )
    .await
}
