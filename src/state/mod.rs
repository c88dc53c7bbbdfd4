//! Files on the user's machine. Listing and terminating need none of them.

mod journal;
mod record;
pub mod trace;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

pub use self::journal::Journal;
pub use self::record::Record;
use crate::error::{Context, Error, Kind, Result};
use crate::provider::Place;

fn xdg() -> Result<Xdg> {
    Xdg::new().context("cannot find your home folder")
}

pub fn user_config() -> Result<PathBuf> {
    Ok(xdg()?.config_dir().join("gcluster/config.toml"))
}

pub fn managed_key() -> Result<PathBuf> {
    Ok(xdg()?.data_dir().join("gcluster/id_ed25519"))
}

/// For what can be fetched again.
pub fn cache_file(name: &str) -> Option<PathBuf> {
    Some(xdg().ok()?.cache_dir().join("gcluster").join(name))
}

/// Tells this machine's firewall rules from other machines'. It is made on first use.
pub fn machine_id() -> String {
    let stored = || {
        let path = xdg().ok()?.data_dir().join("gcluster/machine-id");
        if !path.exists() {
            create_file(&path, &crate::names::random_id().as_bytes()[..12]).ok()?;
        }
        std::fs::read_to_string(path).ok().filter(|id| id.chars().all(|c| c.is_ascii_hexdigit()))
    };
    stored().unwrap_or_else(|| "unknown".to_owned())
}

fn clusters() -> Result<PathBuf> {
    let xdg = xdg()?;
    Ok(xdg.state_dir().unwrap_or_else(|| xdg.data_dir()).join("gcluster/clusters"))
}

pub fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// A complete file of mode 0600 beside `path`, ready to be renamed to it.
fn stage(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    make_private_folder(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file)
}

pub fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    let written = stage(path, content).and_then(|file| Ok(file.persist(path)?));
    written.map(drop).context(format!("cannot write {}", path.display()))
}

/// Returns false, and changes nothing, if the file exists.
pub fn create_file(path: &Path, content: &[u8]) -> Result<bool> {
    match stage(path, content).map(|file| file.persist_noclobber(path)) {
        Ok(Ok(_)) => Ok(true),
        Ok(Err(failure)) if failure.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Ok(Err(failure)) => Err(failure.error),
        Err(error) => Err(error),
    }
    .context(format!("cannot write {}", path.display()))
}

/// One cluster's record, logs and lock.
#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn of(place: &Place, cluster: &str) -> Result<Self> {
        Ok(Self(clusters()?.join(format!("{cluster}@{}", place.region))))
    }

    pub fn log(&self, node: &str) -> PathBuf {
        self.0.join("logs").join(format!("{node}.log"))
    }

    /// Named after its content, so that logins running at once never change each other's pins.
    pub fn known_hosts(&self, pins: &str) -> PathBuf {
        self.0.join("ssh").join(HEXLOWER.encode(&Sha256::digest(pins)[..8]))
    }

    pub fn ssh_file(&self, name: &str) -> PathBuf {
        self.0.join("ssh").join(name)
    }

    pub fn journal(&self) -> Journal {
        Journal(self.0.join("launches.json"))
    }

    fn record_path(&self) -> PathBuf {
        self.0.join("cluster.json")
    }

    /// A record that cannot be read counts as lost: the master has another copy.
    pub fn record(&self) -> Option<Record> {
        Record::parse(&std::fs::read_to_string(self.record_path()).ok()?).ok()
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        replace_file(&self.record_path(), record.to_json()?.as_bytes())
    }

    /// Drops the keys of a cluster that is gone. Its logs stay until the name is used again.
    pub fn forget(&self) {
        self.journal().clear();
        let _ = std::fs::remove_file(self.record_path());
        let _ = std::fs::remove_dir_all(self.0.join("ssh"));
    }

    /// Each node's log, by its name.
    pub fn logs(&self) -> BTreeMap<String, PathBuf> {
        let paths =
            std::fs::read_dir(self.0.join("logs")).into_iter().flatten().flatten().map(|it| it.path());
        paths.filter_map(|path| Some((path.file_stem()?.to_str()?.to_owned(), path))).collect()
    }

    /// The folders of clusters of this name, or of all, whether or not they still exist; the last used first.
    pub fn all_of(cluster: Option<&str>) -> Vec<(String, Self)> {
        let entries = clusters().ok().and_then(|folder| std::fs::read_dir(folder).ok());
        let mut entries = Vec::from_iter(entries.into_iter().flatten().flatten());
        entries.sort_by_key(|entry| Reverse(entry.metadata().and_then(|it| it.modified()).ok()));
        let named = entries.iter().filter_map(|entry| {
            let name = entry.file_name().to_str()?.split_once('@')?.0.to_owned();
            cluster.is_none_or(|wanted| wanted == name).then(|| (name, Self(entry.path())))
        });
        named.collect()
    }

    pub fn clear_logs(&self) {
        let _ = std::fs::remove_dir_all(self.0.join("logs"));
    }

    pub fn lock(&self, cluster: &str) -> Result<File> {
        try_lock(&self.0.join("lock"))?.ok_or_else(|| {
            Error::new(Kind::Locked, format!("another gcluster on this machine is changing {cluster}"))
                .hint("wait for it to end, then run this again")
        })
    }

    /// For long work beside the cluster's own commands, such as healing it from this machine.
    pub fn side_lock(&self) -> Result<File> {
        try_lock(&self.0.join("side-lock"))?.ok_or_else(|| {
            Error::new(Kind::Locked, "another gcluster on this machine is already at this work")
        })
    }
}

fn lock_file(path: &Path) -> Result<File> {
    let made = path.parent().map_or(Ok(()), make_private_folder);
    made.and_then(|()| File::create(path)).context(format!("cannot write {}", path.display()))
}

/// Held until the file is dropped, or the process dies.
fn try_lock(path: &Path) -> Result<Option<File>> {
    let file = lock_file(path)?;
    // Some network file systems have no locks, which is no reason to refuse to work.
    Ok((!matches!(file.try_lock(), Err(TryLockError::WouldBlock))).then_some(file))
}

/// For a file that commands on different clusters all rewrite.
pub fn await_lock(name: &str) -> Result<File> {
    lock_file(&clusters()?.with_file_name(name)).inspect(|file| drop(file.lock()))
}

/// The clusters that were started from this machine and are not known to be gone.
pub fn records() -> Vec<Record> {
    let entries = clusters().ok().and_then(|folder| std::fs::read_dir(folder).ok());
    entries.into_iter().flatten().flatten().filter_map(|entry| Folder(entry.path()).record()).collect()
}
