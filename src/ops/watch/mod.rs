//! `watch`: in the foreground, as a service on the master, or behind a local cluster.

mod deadline;
mod health;
mod moves;
mod prices;
mod watcher;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::time::sleep;

use self::watcher::Watcher;
use crate::engine::ClusterAccess;
use crate::model::{Cluster, Error, ErrorContext, KeySource, Kind, Login, Record, Result, Template, paths};
use crate::ops::{Env, Found};
use crate::plan::ScaleLimits;
use crate::ports::{Event, read_small};

/// Tells the `watch` that `start` leaves behind for a local cluster from one that a user runs.
const BACKGROUND: &str = "GCLUSTER_HEALS";

const READY_WORD: &str = "Watching";

#[derive(Default)]
pub struct Settings {
    pub name: Option<String>,
    pub interval: Duration,
    pub on_master: bool,
    pub check_only: bool,
    /// It says nothing until it acts.
    pub is_quiet: bool,
    /// Minutes into an hour of a node's life before which it is not removed.
    pub kill_after: u32,
    pub stats: Option<PathBuf>,
    pub min_nodes: Option<u32>,
    pub max_nodes: Option<u32>,
    pub step: u32,
    pub grow_after: i64,
    pub shrink_after: i64,
    pub pause: i64,
}

impl Settings {
    /// None if the cluster is only to be healed. The template's limits are the service's if there is one.
    pub fn policy(&self, template: &Template, is_the_healer: bool) -> Result<Option<ScaleLimits>> {
        let is_asked = self.min_nodes.or(self.max_nodes).is_some();
        let is_configured = template.min_nodes.or(template.max_nodes).is_some();
        if !is_asked && (!is_configured || (template.heal && !is_the_healer)) {
            return Ok(None);
        }
        let least = self.min_nodes.or(template.min_nodes).unwrap_or(1).max(1);
        let size = template.size.max(template.wanted_size());
        let most = self.max_nodes.or(template.max_nodes).unwrap_or(size.max(least));
        if least > most {
            return Err(Error::usage(format!("the fewest nodes, {least}, are more than the most, {most}")));
        }
        let Self { step, grow_after, shrink_after, pause, .. } = *self;
        Ok(Some(ScaleLimits { least, most, step, grow_after, shrink_after, pause }))
    }
}

/// Returns why it has ended, unless it was only a check.
pub async fn watch(env: &Env, settings: &Settings) -> Result<Option<String>> {
    watch_cluster(env, env.find(settings.name.as_deref(), false).await?, settings).await
}

pub(super) async fn watch_cluster(env: &Env, found: Found, settings: &Settings) -> Result<Option<String>> {
    if settings.check_only {
        // The reads that a launch begins with, under the master's role.
        let record = Record::parse(&read_small(Path::new(paths::RECORD), 1 << 30)?)?;
        let template = record.ok_or_else(|| Error::failed(format!("{} is damaged", paths::RECORD)))?.template;
        return found.provider.resolve(&template.without_ssh_access()).await.map(|_| None);
    }
    let access = if settings.on_master {
        let key = env.transport.load_key(&KeySource::File(paths::CLUSTER_KEY.into())).await?;
        let (login, Found { cluster, provider, .. }) = (Login { key, proxy: None, is_inside: true }, found);
        ClusterAccess { cx: env.cx.clone(), provider, cluster, login, local_template: None }
    } else {
        found.cluster.require_master()?;
        env.connect(&found).await?
    };
    let is_the_healer = settings.on_master || std::env::var_os(BACKGROUND).is_some();
    let _only_one = is_the_healer.then(|| env.state_of(&access.cluster)?.side_lock()).transpose()?;
    match Watcher::new(access, settings, is_the_healer).run(&env.system.interrupts()?).await {
        // An exit status other than 0 would have systemd start it again.
        Err(error) if settings.on_master && error.kind != Kind::Usage => {
            env.events.emit(Event::Error(&error));
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// A container cannot be trusted with Docker, so a local cluster is healed from this machine.
pub async fn heal_from_here(env: &Env, cluster: &Cluster) -> Result<()> {
    const WHAT: &str = "cannot start `gcluster watch`";
    let folder = env.state_of(cluster)?;
    if folder.side_lock().is_err() {
        return Ok(());
    }
    let log = folder.log("watch");
    env.files.replace(&log, b"")?;
    let output = std::fs::File::options().append(true).open(&log).context(WHAT)?;
    let mut watch = Command::new(std::env::current_exe().context(WHAT)?);
    watch.args(["watch", &cluster.name, "--interval=3s"]).env(BACKGROUND, "true");
    watch.args(cluster.location.flags().split(' '));
    watch.args(env.config.path.iter().flat_map(|path| [Path::new("--config"), path]));
    watch.process_group(0).stdin(Stdio::null()).stdout(output.try_clone().context(WHAT)?).stderr(output);
    let mut watch = watch.spawn().context(WHAT)?;
    loop {
        let said = std::fs::read_to_string(&log).unwrap_or_default();
        if said.contains(READY_WORD) {
            let (id, log) = (watch.id(), log.display());
            env.events
                .status(format!("Process {id} on this machine heals it, until it stops. Its log: {log}"));
            return Ok(());
        }
        if watch.try_wait().context(WHAT)?.is_some() {
            let message = format!("{} is ready, but nothing heals it", cluster.name);
            return Err(Error::failed(message).detail(said));
        }
        sleep(Duration::from_millis(100)).await;
    }
}
