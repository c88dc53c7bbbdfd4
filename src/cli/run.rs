//! `run`.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::access::Visit;
use super::{Globals, copy, jobs, watch};
use crate::error::{Error, Result};
use crate::ui;
use crate::work::job::{Array, Job, Sweep};
use crate::work::on_node;
use crate::work::queue::Queue;
use crate::work::sync::Sync;

#[derive(clap::Args)]
pub struct Args {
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

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    if !args.detach {
        globals.refuse_json("run").map_err(|error| error.hint("or add --detach"))?;
    }
    let Args { command, nodes, cpus, array, sweep: sweeps, .. } = args;
    let mut job = Job { command, nodes, gpus: 0, cpus, array, sweeps };
    job.check()?;
    let sync = args.sync.as_deref().map(|folder| Sync::new(folder, None)).transpose()?;

    let config = globals.lenient_config();
    let visit =
        Visit::open(globals.find_to_enter(&config, args.name.as_deref()).await?, &config, "master", None)
            .await?;
    let queue = jobs::queue(&visit).await?;
    job.gpus = fit(&visit, &job, args.gpus).await?;
    if let Some(sync) = &sync {
        copy::send(&visit, sync).await?;
    }
    let folder =
        sync.map_or_else(|| on_node(args.chdir.as_deref().unwrap_or(OsStr::new(""))), |sync| sync.target);
    let id = queue.submit(&job, &folder).await?;

    let tasks = (1..=job.sweep_size())
        .filter(|_| !job.sweeps.is_empty())
        .map(|task| (format!("{id}_{task}"), job.values(task)));
    ui::status(format!("Submitted job {id}."));
    for (task, values) in tasks.clone().take(50) {
        let values: Vec<String> = values.iter().map(|(name, value)| format!("{name}={value}")).collect();
        ui::status(format!("  {task}: {}", values.join(" ")));
    }
    let name = &visit.cluster.name;
    if !args.detach {
        return follow(&queue, &id).await;
    }
    let is_healed = watch::is_watched(&visit).await?;
    if !is_healed {
        ui::warn(format!(
            "nothing heals {name}: if a node is lost, the job waits until you run `gcluster start {name}`. \
             Set `heal = true` in the template, or keep `gcluster watch {name}` running"
        ));
    }
    ui::status(format!("Follow it:  gcluster logs {name} {id} -f"));
    if !globals.json {
        return ui::result(id);
    }
    let values = |values: Vec<(&str, &str)>| {
        values.iter().map(|(name, value)| ((*name).to_owned(), json!(value))).collect::<Map<_, _>>()
    };
    let tasks: Vec<Value> = tasks.map(|(id, its)| json!({ "id": id, "values": values(its) })).collect();
    ui::json(&json!({ "name": name, "id": id, "heals": is_healed, "sweep": tasks }))
}

/// Only Ctrl-C cancels the job. A closed lid or terminal leaves it running.
async fn follow(queue: &Queue, id: &str) -> Result<()> {
    tokio::select! {
        outcome = queue.show_log(Some(id), true) => outcome,
        _ = tokio::signal::ctrl_c() => {
            let cancelled = queue.cancel(&[id.to_owned()]).await;
            let note = cancelled.map_or_else(|it| format!("job {id} was not cancelled: {}", it.message), |_| format!("job {id} was cancelled"));
            Err(Error::interrupted().detail(note))
        }
    }
}

/// Refuses a job that the cluster could never run, and returns its GPUs for each node.
async fn fit(visit: &Visit, job: &Job, asked: Option<u32>) -> Result<u32> {
    let script = r#"cat /etc/gcluster/{spare-,}nodes
        if mountpoint -q /home || grep -qsxF "$HOME" /etc/gcluster/shared; then echo shared; fi"#;
    let (reply, name) = (visit.remote.ask(script, &[""], b"").await?, &visit.cluster.name);
    let reply = String::from_utf8_lossy(&reply);
    let rows: Vec<Vec<&str>> = reply.lines().map(|line| line.split(' ').collect()).collect();
    let number = |text: &str| text.parse::<u32>().unwrap_or_default();
    let shapes: Vec<(u32, u32)> = rows
        .iter()
        .filter_map(|row| {
            if let [_, _, "true", gpus, cpus, ..] = row[..] {
                Some((number(gpus), number(cpus)))
            } else {
                None
            }
        })
        .collect();

    if visit.cluster.alive().count() > 1 && !reply.ends_with("shared\n") {
        return Err(Error::usage(format!(
            "{name} has no shared home, where a job's code and output are kept"
        ))
        .hint("start a cluster without `share_home = false`, or use `sbatch` yourself"));
    }
    let most_gpus = shapes.iter().map(|shape| shape.0).max().unwrap_or_default();
    let (gpus, cpus) = (asked.unwrap_or(most_gpus.min(1)), job.cpus.unwrap_or(1));
    let fitting = shapes.iter().filter(|shape| shape.0 >= gpus && shape.1 >= cpus).count();
    if fitting < job.nodes as usize {
        let needs = format!(
            "{} with {} and {}",
            ui::count(job.nodes, "node"),
            ui::count(gpus, "GPU"),
            ui::count(cpus, "CPU")
        );
        return Err(Error::usage(format!("the job needs {needs}, and {name} has {fitting}"))
            .hint(format!("ask for less, or add nodes with `gcluster addnode {name}`")));
    }
    Ok(gpus)
}
