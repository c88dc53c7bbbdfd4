//! Files on the user's machine. Listing and terminating need none of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Context, Guard};
use crate::billing::EndedCluster;
use crate::model::{Cluster, Error, Kind, Market, Record, Result, labels};

pub trait Files: Send + Sync {
    /// gcluster's own folder for state.
    fn home(&self) -> Result<PathBuf>;

    /// For what can be fetched again.
    fn cache_file(&self, name: &str) -> Option<PathBuf>;

    fn read(&self, path: &Path) -> Option<Vec<u8>>;

    /// Whole or not at all, and for its owner alone.
    fn replace(&self, path: &Path, content: &[u8]) -> Result<()>;

    /// Returns false, and changes nothing, if the file exists.
    fn create(&self, path: &Path, content: &[u8]) -> Result<bool>;

    fn append(&self, path: &Path) -> Option<Box<dyn std::io::Write + Send + Sync>>;

    /// A file or a folder.
    fn remove(&self, path: &Path);

    /// The last changed first.
    fn list(&self, folder: &Path) -> Vec<PathBuf>;

    /// None if another process has it, and this one does not wait. Where no lock can be made, none is needed.
    fn lock(&self, path: &Path, waits: bool) -> Option<Guard>;
}

/// In [`Files::home`]: the calls, warnings and errors of the last command, and of the last that failed.
pub const LAST_COMMAND: &str = "last-command.log";
pub const LAST_FAILURE: &str = "last-failure.log";

/// One cluster's record, logs and lock.
#[derive(Clone)]
pub struct StateDir {
    pub(super) cx: Context,
    pub(super) path: PathBuf,
    pub cluster: String,
}

impl Context {
    pub fn state(&self, region: &str, cluster: &str) -> Result<StateDir> {
        let path = self.files.home()?.join(format!("clusters/{cluster}@{region}"));
        Ok(StateDir { cx: self.clone(), path, cluster: cluster.to_owned() })
    }

    pub fn state_of(&self, cluster: &Cluster) -> Result<StateDir> {
        self.state(&cluster.location.region, &cluster.name)
    }

    /// Whether or not their clusters still exist; the last used first.
    pub fn all_states(&self) -> Vec<StateDir> {
        let paths = self.files.home().into_iter().flat_map(|home| self.files.list(&home.join("clusters")));
        let state = |path: PathBuf| {
            let cluster = path.file_name()?.to_str()?.split_once('@')?.0.to_owned();
            Some(StateDir { cx: self.clone(), path, cluster })
        };
        paths.filter_map(state).collect()
    }

    /// The clusters that were started from this machine and are not known to be gone.
    pub fn records(&self) -> Vec<Record> {
        self.all_states().iter().filter_map(StateDir::record).collect()
    }

    /// None for a cluster that has cost nothing.
    fn ended_path(&self, ended: &EndedCluster) -> Option<PathBuf> {
        let master = ended.ledger.entries.iter().min_by_key(|entry| (entry.name != "master", &entry.id));
        let id = labels::fit(&master.filter(|entry| entry.market != Market::Local)?.id);
        Some(self.files.home().ok()?.join(format!("ended/{}@{id}.json", ended.name)))
    }

    /// Only `cost` reads it, so nothing fails for its sake.
    pub fn keep_ended(&self, ended: &EndedCluster) {
        if let Some((path, json)) = self.ended_path(ended).zip(serde_json::to_vec(ended).ok()) {
            let _ = self.files.replace(&path, &json);
        }
    }

    /// Each with its file, which may be damaged.
    pub fn ended_clusters(&self) -> Vec<(PathBuf, Option<EndedCluster>)> {
        let paths = self.files.home().into_iter().flat_map(|home| self.files.list(&home.join("ended")));
        let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "json"));
        paths
            .map(|path| (path.clone(), self.files.read(&path).and_then(|it| EndedCluster::parse(&it))))
            .collect()
    }

    pub fn local_record(&self, cluster: &Cluster) -> Option<Record> {
        let record = self.state_of(cluster).ok()?.record()?;
        cluster.nodes.iter().any(|node| record.describes(node)).then_some(record)
    }
}

impl StateDir {
    pub fn log(&self, node: &str) -> PathBuf {
        self.path.join(format!("logs/{node}.log"))
    }

    /// Each node's log, by its name.
    pub fn logs(&self) -> BTreeMap<String, PathBuf> {
        let paths = self.cx.files.list(&self.path.join("logs")).into_iter();
        paths.filter_map(|path| Some((path.file_stem()?.to_str()?.to_owned(), path))).collect()
    }

    pub fn clear_logs(&self) {
        self.cx.files.remove(&self.path.join("logs"));
    }

    /// A file for OpenSSH, which is written only if it differs.
    pub fn ssh_file(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.path.join("ssh").join(name);
        if self.cx.files.read(&path).as_deref() != Some(content) {
            self.cx.files.replace(&path, content)?;
        }
        Ok(path)
    }

    pub fn record_path(&self) -> PathBuf {
        self.path.join("cluster.json")
    }

    /// A record that cannot be read counts as lost: the master has another copy.
    pub fn record(&self) -> Option<Record> {
        Record::parse(&self.cx.files.read(&self.record_path())?).ok()?
    }

    pub fn save(&self, json: &str) -> Result<()> {
        self.cx.files.replace(&self.record_path(), json.as_bytes())
    }

    /// Drops the keys of a cluster that is gone. Its ledger stays, and so do its logs until the name is used again.
    pub fn forget(&self) {
        if let Some(Record { name, location, ledger, .. }) = self.record() {
            let ended = EndedCluster::new(&name, location, &ledger, self.cx.system.now(), true);
            if self.cx.ended_path(&ended).is_some_and(|path| self.cx.files.read(&path).is_none()) {
                self.cx.keep_ended(&ended);
            }
        }
        self.journal().clear();
        self.cx.files.remove(&self.record_path());
        self.cx.files.remove(&self.path.join("ssh"));
    }

    pub fn lock(&self) -> Result<Guard> {
        self.cx.files.lock(&self.path.join("lock"), false).ok_or_else(|| {
            Error::new(Kind::Locked, format!("another gcluster on this machine is changing {}", self.cluster))
                .hint("wait for it to end, then run this again")
        })
    }

    /// Held by a `run` that will terminate the cluster, which is therefore no other's to use. None if it is taken.
    pub fn run_lock(&self) -> Option<Guard> {
        self.cx.files.lock(&self.path.join("run-lock"), false)
    }

    /// For long work beside the cluster's own commands, such as healing it from this machine.
    pub fn side_lock(&self) -> Result<Guard> {
        let taken = || Error::new(Kind::Locked, "another gcluster on this machine is already at this work");
        self.cx.files.lock(&self.path.join("side-lock"), false).ok_or_else(taken)
    }
}

/// Reads a file that must be small, such as a config or a key, whatever the path really names.
pub fn read_small(path: &Path, largest: u64) -> Result<Vec<u8>> {
    use std::io::Read;

    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(largest + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::usage(format!("cannot read {}: {cause}", path.display())))?;
    if bytes.len() as u64 > largest {
        let limit = largest / 1024;
        return Err(Error::usage(format!("{} is larger than the limit of {limit} KB", path.display())));
    }
    Ok(bytes)
}
