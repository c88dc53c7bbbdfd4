//! `jobs`, `logs`, `cancel` and `events`.

use std::io::IsTerminal;

use serde_json::json;

use super::globals::{Globals, OneCluster, check_count};
use crate::model::{Error, History, Result, Span, is_job_id, text};
use crate::ops::history;
use crate::ops::jobs::{self, ShownValues};
use crate::ui;

/// How many ended jobs a table shows unasked.
const RECENT: usize = 30;

#[derive(clap::Args)]
pub struct ListArgs {
    /// The cluster, if you have several; and a job, for all that is known of it
    #[arg(value_name = "JOB")]
    words: Vec<String>,
    /// Show every job that has ended, and not only the latest
    #[arg(short, long)]
    all: bool,
    /// Remove the snapshots of jobs that have ended, or of that job. Asks about output that was not fetched
    #[arg(long, conflicts_with = "all")]
    prune: bool,
    /// Only those that no job has used for this long, such as 7d
    #[arg(long, value_name = "TIME", requires = "prune")]
    older_than: Option<Span>,
}

#[derive(clap::Args)]
pub struct LogArgs {
    /// The cluster, if you have several; and the job, or one task as in 12_3. Default: the latest job
    #[arg(value_name = "JOB")]
    words: Vec<String>,
    /// Go on until the job ends, and exit as it did
    #[arg(short, long)]
    follow: bool,
    /// Begin each line of a sweep with its task's values, as in a terminal
    #[arg(long)]
    values: bool,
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

pub fn one_job<'a>(words: &'a [String], usage: &str) -> Result<(Option<&'a str>, &'a str)> {
    check_count(words, 1..=2, usage)?;
    match split(words, 1)? {
        (name, [id]) => Ok((name, id)),
        _ => Err(Error::usage("which job?").hint("give its id, such as 12; `gcluster jobs` lists them")),
    }
}

/// Scripts read the lines of a pipe by their task's id.
pub fn shown_values(in_a_pipe: ShownValues) -> ShownValues {
    if std::io::stdout().is_terminal() { ShownValues::OnEachLine } else { in_a_pipe }
}

async fn prune(globals: &Globals, args: &ListArgs) -> Result<()> {
    let ((name, ids), age) = (split(&args.words, 1)?, args.older_than.map(|it| it.0).unwrap_or_default());
    let [removed, kept] =
        jobs::prune(&globals.lenient_env(), name, ids.first().map(String::as_str), age).await?;
    let mut said = format!("Removed {}.", text::count(removed.len(), "snapshot"));
    if !kept.is_empty() {
        said += &format!(" Kept {} with output that was not fetched; --yes removes that too.", kept.len());
    }
    globals.print(json!({ "removed": removed, "kept": kept }), said)
}

pub async fn list(globals: &Globals, args: ListArgs) -> Result<()> {
    check_count(&args.words, 0..=2, "jobs [NAME] [JOB]")?;
    if args.prune {
        return prune(globals, &args).await;
    }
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
    let details = ui::jobs::details(&jobs);
    let rows = jobs.into_iter().map(|job| {
        let nodes = match job.reason.as_deref() {
            Some("BeginTime" | "None") if job.requeued => "(requeued)".to_owned(),
            Some(reason) if job.requeued => format!("(requeued; {reason})"),
            reason => reason.map_or(job.nodes, |reason| format!("({reason})")),
        };
        vec![job.id, job.state, ui::or_dash(job.exit_code), job.elapsed, nodes, job.name]
    });
    ui::result(ui::table(&["JOB", "STATE", "EXIT", "TIME", "NODES", "NAME"], rows))?;
    deadline.into_iter().chain(details).try_for_each(ui::result)?;
    if hidden > 0 {
        ui::status(format!("--all also shows {}.", text::count(hidden, "older job")));
    }
    Ok(())
}

pub async fn logs(globals: &Globals, args: LogArgs) -> Result<()> {
    globals.refuse_json("logs")?;
    check_count(&args.words, 0..=2, "logs [NAME] [JOB]")?;
    let (name, ids) = split(&args.words, 1)?;
    let values = if args.values { ShownValues::OnEachLine } else { shown_values(ShownValues::Once) };
    jobs::logs(&globals.lenient_env(), name, ids.first().map(String::as_str), args.follow, values).await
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
