//! `jobs`, `logs` and `cancel`.

use serde_json::json;

use super::access::Visit;
use super::globals::{Globals, check_count};
use crate::error::{Error, Result};
use crate::ui;
use crate::work::queue::{Queue, is_job_id};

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

pub async fn queue(visit: &Visit) -> Result<Queue> {
    let (name, script) = (&visit.cluster.name, "[[ ! -e /etc/slurm/slurm.conf ]] || echo Slurm");
    if visit.remote.ask(script, &[""], b"").await?.is_empty() {
        return Err(Error::failed(format!("{name} has no Slurm, which jobs are submitted to")).hint(format!(
            "`gcluster runplugin slurm {name}` adds it now; add \"slurm\" to the template's `plugins` to keep it"
        )));
    }
    Ok(Queue(visit.remote.clone()))
}

/// The queue of the cluster that the words may begin with, and the jobs that follow.
async fn open<'a>(globals: &Globals, words: &'a [String], most: usize) -> Result<(Queue, &'a [String])> {
    let is_named = words.first().is_some_and(|first| !is_job_id(first) || words.len() > most);
    let (name, ids) = words.split_at(usize::from(is_named));
    if let Some(odd) = ids.iter().find(|id| !is_job_id(id)) {
        return Err(Error::usage(format!("{odd:?} is not a job's id, such as 12 or 12_3"))
            .hint("`gcluster jobs` lists them"));
    }
    let config = globals.lenient_config();
    let found = globals.find_to_enter(&config, name.first().map(String::as_str)).await?;
    Ok((queue(&Visit::open(found, &config, "master", None).await?).await?, ids))
}

pub async fn list(globals: &Globals, args: ListArgs) -> Result<()> {
    let mut jobs = open(globals, args.name.as_slice(), 0).await?.0.list().await?;
    jobs.retain(|job| job.name != "gcluster-check");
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
        let code = job.exit_code.map_or("-".to_owned(), |code| code.to_string());
        let place = job.reason.map_or(job.nodes, |reason| format!("({reason})"));
        vec![job.id, job.state, code, job.elapsed, place, job.name]
    });
    ui::result(ui::table(&["JOB", "STATE", "EXIT", "TIME", "NODES", "NAME"], rows))?;
    if hidden > 0 {
        ui::status(format!("--all also shows {}.", ui::count(hidden, "older job")));
    }
    Ok(())
}

pub async fn logs(globals: &Globals, args: LogArgs) -> Result<()> {
    globals.refuse_json("logs")?;
    check_count(&args.words, 0..=2, "logs [NAME] [JOB]")?;
    let (queue, ids) = open(globals, &args.words, 1).await?;
    queue.show_log(ids.first().map(String::as_str), args.follow).await
}

pub async fn cancel(globals: &Globals, args: CancelArgs) -> Result<()> {
    let (queue, ids) = open(globals, &args.words, usize::MAX).await?;
    if ids.is_empty() != args.all {
        return Err(
            Error::usage("which jobs?").hint("give either their ids, which `gcluster jobs` lists, or --all")
        );
    }
    let cancelled = queue.cancel(ids).await?;
    match (globals.json, cancelled.is_empty()) {
        (true, _) => ui::json(&json!({ "cancelled": cancelled })),
        (false, true) => ui::result("There was no job to cancel."),
        (false, false) => ui::result(format!("Cancelled {}.", cancelled.join(", "))),
    }
}
