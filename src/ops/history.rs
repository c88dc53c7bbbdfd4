//! A cluster's jobs and events, also while it is stopped.
//!
//! A master has no credentials with which to leave them anywhere else, and a console's output lasts for an hour.
//! So they are kept here when gcluster stops a cluster, and otherwise its master is booted to be read.

use std::path::PathBuf;

use serde_json::json;

use super::jobs::deadline;
use super::jobs::details::{add_costs, priced_ledger, with_details};
use super::jobs::series::{Series, parse_id, read_accounting};
use super::start::boot_master;
use super::{Env, Found, NodeChoice, activity, stop};
use crate::engine::{ClusterAccess, MasterSession};
use crate::model::{
    Accounting, Cluster, ClusterState, Error, History, ListedJob, Node, Report, Result, is_job_id, labels,
    names,
};
use crate::ports::{Context, Remote, Request};

/// For Slurm's database, after a boot.
const SLURM_SECONDS: u32 = 120;
/// Its name in a report that is kept.
const ACCOUNTING: &str = "accounting";

fn cache_file(cx: &Context, master: &Node) -> Option<PathBuf> {
    cx.files.cache_file(&format!("history/{}.json", master.cluster()))
}

/// It holds for as long as the master is not started again.
pub(super) async fn keep(cx: &Context, session: &mut MasterSession) -> Result<()> {
    let mut report = session.call(Request::ReadHistory { jobs_within: Some(0) }).await?;
    let master = &session.ssh.node;
    let save = |report: &Report| {
        let document = json!([master.id, master.launched, report]).to_string();
        let _ = cache_file(cx, master).map(|path| cx.files.replace(&path, document.as_bytes()));
    };
    // The caller may not wait for the rest.
    save(&report);
    if report.contains_key("has_slurm") {
        let user = master.label(labels::USER).to_owned();
        let remote = Remote { session: session.ssh.session.clone(), user, events: cx.events.clone() };
        report.insert(ACCOUNTING.into(), read_accounting(&remote, None).await?);
        save(&report);
    }
    Ok(())
}

pub(super) fn forget(cx: &Context, cluster: &Cluster) {
    cluster.nodes.first().and_then(|node| cache_file(cx, node)).inspect(|path| cx.files.remove(path));
}

fn kept(cx: &Context, master: &Node) -> Option<Report> {
    let (id, launched, report): (String, i64, _) =
        serde_json::from_slice(&cx.files.read(&cache_file(cx, master)?)?).ok()?;
    (id == master.id && Some(launched) == master.launched).then_some(report)
}

/// With Slurm ready, on a master that is booted for `work` if it is stopped.
pub(super) async fn with_master<T>(
    env: &Env,
    found: &Found,
    work: impl AsyncFnOnce(&ClusterAccess) -> Result<T>,
) -> Result<T> {
    if !found.cluster.node("master")?.is_off() {
        return work(&env.connect_to_master(found).await?).await;
    }
    let when_ready = async |access: &ClusterAccess| {
        await_slurm(access).await?;
        work(access).await
    };
    with_booted_master(env, found, when_ready).await
}

/// Boots a stopped cluster's master for `work`, and then stops it again.
async fn with_booted_master<T>(
    env: &Env,
    found: &Found,
    work: impl AsyncFnOnce(&ClusterAccess) -> Result<T>,
) -> Result<T> {
    let (master, name) = (found.cluster.node("master")?, &found.cluster.name);
    let plan = format!("{name} is stopped, so its master is booted for a minute to be read");
    // Such a minute may cost more than a fraction of a cent.
    if master.gpus().are_real() && found.provider.capabilities().is_billed {
        env.confirm(&[format!("{plan}. It is a {}, with GPUs.", master.instance_type)], "Boot it?").await?;
    }
    env.events.status(format!("{plan}."));
    let interrupts = env.system.interrupts()?;
    let (access, mut session) = boot_master(env, found).await?;
    let outcome = interrupts.until(1, work(&access)).await;
    interrupts.reset();
    let booted = Found { cluster: access.cluster.clone(), ..found.clone() };
    // Someone may have started the cluster meanwhile.
    let (now, status) = (found.provider.cluster(name).await, session.status(false).await);
    let has_new_nodes = now.is_ok_and(|now| now.alive().any(|node| booted.cluster.node(&node.id).is_err()));
    if has_new_nodes || (session.guard_report.is_paused && status.is_ok_and(|it| !it.is_paused)) {
        return outcome;
    }
    let stopped = stop::stop_cluster(env, &booted, false, &interrupts).await;
    stopped
        .map_err(|error| error.hint(format!("its master may be running; `gcluster stop {name}` stops it")))?;
    outcome
}

async fn ask(access: &ClusterAccess, jobs_within: Option<u32>) -> Result<Report> {
    Ok(access.ask(access.cluster.node("master")?, &Request::ReadHistory { jobs_within }).await?.0)
}

/// Of a master that has just booted. Returns its history.
async fn await_slurm(access: &ClusterAccess) -> Result<Report> {
    ask(access, Some(SLURM_SECONDS)).await
}

async fn read(env: &Env, found: &Found, with_jobs: bool) -> Result<History> {
    let master = found.cluster.node("master")?;
    if !master.is_off() {
        let access = env.connect_to_master(found).await?;
        return Ok(History::from_report(&ask(&access, with_jobs.then_some(0)).await?));
    }
    let report = match kept(env, master) {
        Some(report) => report,
        None => with_booted_master(env, found, await_slurm).await?,
    };
    let mut history = History::from_report(&report);
    for job in history.jobs.iter_mut().flatten().filter(|job| job.exit_code.is_none()) {
        (job.state, job.reason, job.requeued) =
            ("pending".into(), Some("the cluster is stopped".into()), false);
    }
    Ok(history)
}

pub(super) fn no_slurm(name: &str) -> Error {
    Error::failed(format!("{name} has no Slurm, which jobs are submitted to")).hint(format!(
        "`gcluster runplugin slurm {name}` adds it now; add \"slurm\" to the template's `plugins` to keep it"
    ))
}

/// None for a stopped cluster of which only the list of jobs was kept.
async fn series(env: &Env, found: &Found, id: &str) -> Result<Option<Series>> {
    let master = found.cluster.node("master")?;
    let (text, prices) = if master.is_off() {
        let Some(text) = kept(env, master).and_then(|mut report| report.remove(ACCOUNTING)) else {
            return Ok(None);
        };
        (text, priced_ledger(env, found, None).await)
    } else {
        let (remote, job) = (env.log_in(found, NodeChoice::MASTER).await?.remote, parse_id(id)?.0);
        let (text, prices) =
            tokio::join!(read_accounting(&remote, Some(job)), priced_ledger(env, found, Some(&remote)));
        (text?, prices)
    };
    let mut accounting = Accounting::parse(&text);
    add_costs(&mut accounting, found, &prices);
    Series::new(accounting, id).map(Some)
}

/// The words are a cluster's name, a job's id, or both. Also returns whether they named a job.
pub async fn jobs(env: &Env, words: &[String]) -> Result<(Vec<ListedJob>, bool)> {
    let (found, id) = match words {
        // A cluster may have a number for its name.
        [word] if is_job_id(word) => match env.remembered(Some(word)).is_empty() || !names::is_valid(word) {
            true => (env.find_for_login(None).await?, Some(word)),
            false => (env.find_for_login(Some(word)).await?, None),
        },
        _ => (env.find_for_login(words.first().map(String::as_str)).await?, words.get(1)),
    };
    let cluster = &found.cluster;
    let History { jobs, has_due_job, .. } = read(env, &found, true).await?;
    let mut jobs = jobs.ok_or_else(|| no_slurm(&cluster.name))?;
    let has_due_job = has_due_job && !cluster.node("master")?.is_off();
    if has_due_job
        && let Some((due, status)) = deadline::status(&env.connect_to_master(&found).await?).await?
        && let Some(job) = jobs.iter_mut().find(|job| job.id == due)
    {
        job.deadline = Some(status);
    }
    if let Some(id) = id {
        jobs = match series(env, &found, id).await? {
            Some(series) => with_details(&jobs, &series),
            None => jobs.into_iter().filter(|job| job.is(id)).collect(),
        };
    }
    if let Some(id) = id.filter(|_| jobs.is_empty()) {
        return Err(Error::failed(format!("there is no job {id}")).hint("`gcluster jobs` lists them"));
    }
    cluster.drain_warning().iter().for_each(|warning| env.events.warn(warning));
    if let Some(recovery) =
        activity::recovery(env, &found).await.filter(|it| !has_due_job || it.healer.is_none())
    {
        let requeued = Vec::from_iter(jobs.iter().filter(|job| job.requeued).map(|job| job.id.as_str()));
        let requeued = Some(requeued.join(", ")).filter(|ids| !ids.is_empty() && !recovery.is_paused);
        let jobs = requeued.map(|ids| format!(". Requeued for that: job {ids}")).unwrap_or_default();
        env.events.warn(recovery.describe(cluster) + &jobs);
    } else if cluster.state() == ClusterState::Stopped {
        let start = cluster.start_command();
        env.events
            .status(format!("{} is stopped; `{start} --master-only` gives you its files.", cluster.name));
    }
    Ok((jobs, id.is_some()))
}

pub async fn events(env: &Env, name: Option<&str>) -> Result<History> {
    let found = env.find_for_login(name).await?;
    let history = read(env, &found, false).await?;
    if history.events.is_none() {
        return Err(Error::failed(format!(
            "{} keeps no events, since an older gcluster started it",
            found.cluster.name
        ))
        .hint(format!("it does from the next `{}` on", found.cluster.start_command())));
    }
    Ok(history)
}
