//! Files on the user's machine.

pub mod command_log;

use std::cmp::Reverse;
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
use tempfile::NamedTempFile;

use crate::adapters::env;
use crate::model::{ErrorContext, Result};
use crate::ports::{Files, Guard};

fn xdg() -> Result<Xdg> {
    Xdg::new().context("cannot find your home folder")
}

pub fn managed_key() -> Result<PathBuf> {
    Ok(xdg()?.data_dir().join("gcluster/id_ed25519"))
}

/// Tells this machine's firewall rules from other machines'. It is made on first use.
pub fn machine_id() -> String {
    let stored = || {
        let path = xdg().ok()?.data_dir().join("gcluster/machine-id");
        if !path.exists() {
            LocalFiles.create(&path, &env::random_id().as_bytes()[..12]).ok()?;
        }
        std::fs::read_to_string(path).ok().filter(|id| id.chars().all(|c| c.is_ascii_hexdigit()))
    };
    stored().unwrap_or_else(|| "unknown".to_owned())
}

/// A complete file of mode 0600 beside `path`, ready to be renamed to it.
fn stage(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(make_parent(path)?)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn make_parent(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map(|()| folder)
}

pub struct LocalFiles;

impl Files for LocalFiles {
    fn home(&self) -> Result<PathBuf> {
        let xdg = xdg()?;
        Ok(xdg.state_dir().unwrap_or_else(|| xdg.data_dir()).join("gcluster"))
    }

    fn cache_file(&self, name: &str) -> Option<PathBuf> {
        Some(xdg().ok()?.cache_dir().join("gcluster").join(name))
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        std::fs::read(path).ok()
    }

    fn replace(&self, path: &Path, content: &[u8]) -> Result<()> {
        let written = stage(path, content).and_then(|file| Ok(file.persist(path)?));
        written.map(drop).context(format!("cannot write {}", path.display()))
    }

    fn create(&self, path: &Path, content: &[u8]) -> Result<bool> {
        let what = format!("cannot write {}", path.display());
        match stage(path, content).context(&what)?.persist_noclobber(path) {
            Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            outcome => outcome.map(|_| true).map_err(|failure| failure.error).context(what),
        }
    }

    fn append(&self, path: &Path) -> Option<Box<dyn Write + Send + Sync>> {
        make_parent(path).ok()?;
        Some(Box::new(File::options().create(true).append(true).open(path).ok()?))
    }

    fn remove(&self, path: &Path) {
        let _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path));
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        let mut entries = Vec::from_iter(std::fs::read_dir(folder).into_iter().flatten().flatten());
        entries.sort_by_key(|entry| Reverse(entry.metadata().and_then(|it| it.modified()).ok()));
        entries.iter().map(|entry| entry.path()).collect()
    }

    /// A full or read-only disk, or one without locks, must not keep a cluster billing.
    fn lock(&self, path: &Path, waits: bool) -> Option<Guard> {
        let file = make_parent(path).and_then(|_| File::create(path)).or_else(|_| File::open(path)).ok();
        let take =
            |file: &File| if waits { file.lock().map_err(TryLockError::Error) } else { file.try_lock() };
        (!matches!(file.as_ref().map(take), Some(Err(TryLockError::WouldBlock))))
            .then(|| Arc::new(file) as Guard)
    }
}
