//! `run`, `jobs`, `logs` and `cancel`.

mod job;
mod queue;

use std::ffi::OsString;
use std::path::PathBuf;

pub use self::job::{Array, Job, Sweep};
use self::queue::Queue;
pub use self::queue::{Listed, is_job_id};
use crate::model::{Error, Result, paths, text};
use crate::ops::files::{Sync, on_node};
use crate::ops::{Env, NodeChoice, UserSession};

async fn open(env: &Env, name: Option<&str>) -> Result<(UserSession, Queue)> {
    let session = env.log_in(&env.find_for_login(name).await?, NodeChoice::MASTER).await?;
    let (name, queue) = (&session.access.cluster.name, Queue(session.remote.clone()));
    if queue.0.ask("[[ ! -e /etc/slurm/slurm.conf ]] || echo Slurm", &[""], b"").await?.is_empty() {
        return Err(Error::failed(format!("{name} has no Slurm, which jobs are submitted to")).hint(format!(
            "`gcluster runplugin slurm {name}` adds it now; add \"slurm\" to the template's `plugins` to keep it"
        )));
    }
    Ok((session, queue))
}

pub async fn list(env: &Env, name: Option<&str>) -> Result<Vec<Listed>> {
    let (session, queue) = open(env, name).await?;
    session.access.cluster.drain_warning().iter().for_each(|warning| env.events.warn(warning));
    Ok(queue.list().await?.into_iter().filter(|job| job.name != "gcluster-check").collect())
}

pub async fn logs(env: &Env, name: Option<&str>, id: Option<&str>, follows: bool) -> Result<()> {
    open(env, name).await?.1.show_log(id, follows).await
}

/// With no ids, all of the user's. Returns those that it cancelled.
pub async fn cancel(env: &Env, name: Option<&str>, ids: &[String]) -> Result<Vec<String>> {
    open(env, name).await?.1.cancel(ids).await
}

/// Where a job runs.
pub enum Folder {
    /// In the copy of this one, once its changes are sent.
    Synced(PathBuf),
    OnMaster(OsString),
}

pub struct Detached {
    pub cluster: String,
    pub id: String,
    /// Whether anything would replace a lost worker.
    pub is_healed: bool,
}

/// Unless it is to `detach`, follows the job to its end.
pub async fn run(
    env: &Env,
    name: Option<&str>,
    job: &mut Job,
    gpus: Option<u32>,
    folder: Folder,
    detach: bool,
) -> Result<Option<Detached>> {
    job.check()?;
    let (folder, sync) = match folder {
        Folder::Synced(path) => Sync::new(&path, None).map(|sync| (sync.target.clone(), Some(sync)))?,
        Folder::OnMaster(path) => (on_node(&path), None),
    };
    let (session, queue) = open(env, name).await?;
    job.gpus = fit(&session, job, gpus).await?;
    if let Some(sync) = sync {
        sync.send(&session).await?;
    }
    let id = queue.submit(job, &folder).await?;
    env.events.status(format!("Submitted job {id}."));
    for task in job.sweep_tasks().take(50) {
        let values = Vec::from_iter(job.values(task).iter().map(|(name, value)| format!("{name}={value}")));
        env.events.status(format!("  {id}_{task}: {}", values.join(" ")));
    }
    if !detach {
        return follow(&queue, &id).await.map(|()| None);
    }
    let has_healer =
        format!("systemctl is-active --quiet gcluster-heal || ! flock -n {} true", paths::WATCHERS);
    let script = format!("if {has_healer}; then echo yes; fi");
    let is_healed = !session.remote.as_root().ask(&script, &[""], b"").await?.is_empty();
    Ok(Some(Detached { cluster: session.access.cluster.name, id, is_healed }))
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
async fn fit(session: &UserSession, job: &Job, asked: Option<u32>) -> Result<u32> {
    let script = r#"cat /etc/gcluster/{spare-,}nodes
        if mountpoint -q /home || grep -qsxF "$HOME" /etc/gcluster/shared; then echo shared; fi"#;
    let (reply, name) = (session.remote.ask(script, &[""], b"").await?, &session.access.cluster.name);
    let reply = String::from_utf8_lossy(&reply);
    let number = |text: &str| text.parse::<u32>().unwrap_or_default();
    let shape = |line: &str| match Vec::from_iter(line.split(' '))[..] {
        [_, _, "true", gpus, cpus, ..] => Some((number(gpus), number(cpus))),
        _ => None,
    };
    let shapes = Vec::from_iter(reply.lines().filter_map(shape));

    if session.access.cluster.alive().count() > 1 && !reply.ends_with("shared\n") {
        let error =
            Error::usage(format!("{name} has no shared home, where a job's code and output are kept"));
        return Err(error.hint("start a cluster without `share_home = false`, or use `sbatch` yourself"));
    }
    let most_gpus = shapes.iter().map(|shape| shape.0).max().unwrap_or_default();
    let (gpus, cpus) = (asked.unwrap_or(most_gpus.min(1)), job.cpus.unwrap_or(1));
    let fitting = shapes.iter().filter(|shape| shape.0 >= gpus && shape.1 >= cpus).count();
    if fitting < job.nodes as usize {
        let each = format!("{} and {}", text::count(gpus, "GPU"), text::count(cpus, "CPU"));
        let needs = format!("{} with {each}", text::count(job.nodes, "node"));
        return Err(Error::usage(format!("the job needs {needs}, and {name} has {fitting}"))
            .hint(format!("ask for less, or add nodes with `gcluster addnode {name}`")));
    }
    Ok(gpus)
}
