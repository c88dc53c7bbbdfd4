//! `watch` and `loadbalance`: in the foreground, as a service on the master, or behind a local cluster.

mod flags;
mod triage;
mod watcher;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

pub use self::flags::{Args, BalanceArgs, Settings};
use self::watcher::Watcher;
use super::Globals;
use super::access::{self, Visit};
use crate::cluster::Cluster;
use crate::config::source::read_small;
use crate::engine::Interrupts;
use crate::error::{Context, Error, Kind, Result};
use crate::provider::Provider;
use crate::ssh::{KeySource, Login, LoginKey, Remote};
use crate::state::{self, Folder, Record};
use crate::{node, ui};

/// Tells the `watch` that `start` leaves behind for a local cluster from one that a user runs.
const BACKGROUND: &str = "GCLUSTER_HEALS";
const READY_WORD: &str = "Watching";

pub async fn run(globals: &Globals, settings: Settings) -> Result<()> {
    globals.refuse_json("watch")?;
    let config = globals.lenient_config();
    let found = globals.find(&config, settings.name.as_deref(), false).await?;
    if settings.check_only {
        return rehearse(&*found.provider).await;
    }
    let login = match settings.on_master {
        true => {
            let key = LoginKey::load(&KeySource::File(node::CLUSTER_KEY.into())).await?;
            Login { key, proxy: None, is_inside: true }
        }
        false => {
            access::require_checked(&found.cluster)?;
            access::open_way_in(&found, &config).await?
        }
    };
    let is_the_healer = settings.on_master || std::env::var_os(BACKGROUND).is_some();
    let _only_one = if is_the_healer {
        Some(Folder::of(&found.cluster.place, &found.cluster.name)?.side_lock()?)
    } else {
        None
    };
    let watcher = Watcher::new(&found, &config, login, &settings, is_the_healer);
    match watcher.run(&Interrupts::catch()?).await {
        // An exit status other than 0 would have systemd start it again.
        Err(error) if settings.on_master && error.kind != Kind::Usage => {
            ui::report(&error);
            Ok(())
        }
        outcome => outcome,
    }
}

/// The reads that a launch begins with, under the master's role.
async fn rehearse(provider: &dyn Provider) -> Result<()> {
    let record =
        Record::parse(&String::from_utf8_lossy(&read_small(Path::new(node::RECORD_FILE), 1 << 30)?))?;
    provider.survey(&record.template.without_way_in()).await.map(drop)
}

/// Whether anything would replace a lost worker.
pub async fn is_watched(visit: &Visit) -> Result<bool> {
    let script = format!(
        "if systemctl is-active --quiet gcluster-heal || ! flock -n {} true; then echo yes; fi",
        node::WATCHERS
    );
    Ok(!Remote::new(visit.remote.connection.clone(), "root").ask(&script, &[""], b"").await?.is_empty())
}

/// A container cannot be trusted with Docker, so a local cluster is healed from this machine.
pub async fn heal_from_here(cluster: &Cluster, config: Option<&Path>) -> Result<()> {
    const WHAT: &str = "cannot start `gcluster watch`";
    let folder = Folder::of(&cluster.place, &cluster.name)?;
    if folder.side_lock().is_err() {
        return Ok(());
    }
    let log = folder.log("watch");
    state::replace_file(&log, b"")?;
    let output = std::fs::File::options().append(true).open(&log).context(WHAT)?;
    let mut watch = Command::new(std::env::current_exe().context(WHAT)?);
    watch.args(["watch", &cluster.name, "--local", "--interval=3s"]).env(BACKGROUND, "true");
    watch.args(config.iter().flat_map(|path| [Path::new("--config"), path]));
    watch.process_group(0).stdin(Stdio::null()).stdout(output.try_clone().context(WHAT)?).stderr(output);
    let mut watch = watch.spawn().context(WHAT)?;
    loop {
        let said = std::fs::read_to_string(&log).unwrap_or_default();
        if said.contains(READY_WORD) {
            ui::status(format!(
                "Process {} on this machine heals it, until it stops. Its log: {}",
                watch.id(),
                log.display()
            ));
            return Ok(());
        }
        if watch.try_wait().context(WHAT)?.is_some() {
            return Err(
                Error::failed(format!("{} is ready, but nothing heals it", cluster.name)).detail(said)
            );
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
