//! Where files from a node wait until they are whole.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use tokio_util::io::SyncIoBridge;

use super::{BUFFER, CopyStats, Metered};
use crate::model::{Error, ErrorContext, Result, error};
use crate::ports::{Interrupts, Progress, Remote};

const STAGE: &str = ".gcluster-get.";

/// A hidden folder on the target's own file system. Its lock shows that its `get` still runs.
pub struct Stage {
    _lock: File,
    folder: tempfile::TempDir,
}

impl Stage {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let folder = Path::new(".").join(folder);
        fs::create_dir_all(&folder)?;
        loop {
            let folder = tempfile::Builder::new().prefix(STAGE).tempdir_in(&folder)?;
            let lock = lock_file(folder.path()).inspect(|file| drop(file.lock()));
            // Until it was locked, another `get` could take it for abandoned.
            if folder.path().exists() {
                return Ok(Self { _lock: lock?, folder });
            }
        }
    }

    /// Where the copy arrives.
    pub fn top(&self) -> PathBuf {
        self.folder.path().join("it")
    }

    pub fn remove_abandoned(folder: &Path) {
        for old in subfolders(folder) {
            if old.file_name().is_some_and(|name| name.to_string_lossy().starts_with(STAGE))
                && let Ok(lock) = lock_file(&old)
                && lock.try_lock().is_ok()
            {
                make_writable(&old);
                let _ = fs::remove_dir_all(&old);
                // NFS keeps a deleted file until it is closed.
                drop(lock);
                let _ = fs::remove_dir(&old);
            }
        }
    }

    /// With the arguments and the input of `get.sh`. Returns tar's warnings.
    pub async fn fill(
        &self,
        remote: &Remote,
        arguments: [&OsStr; 3],
        input: &[u8],
        meter: &Arc<dyn Progress>,
        interrupts: &Interrupts,
    ) -> Result<Vec<String>> {
        let (stream, packed) = tokio::io::duplex(BUFFER);
        let packed = Metered(BufReader::with_capacity(BUFFER, SyncIoBridge::new(packed)), meter.clone());
        let folder = self.folder.path().to_owned();
        let unpacking = tokio::task::spawn_blocking(move || {
            // It follows no path and no link out of the folder, and keeps no set-id bit.
            let mut archive = tar::Archive::new(packed);
            archive.unpack(folder)?;
            io::copy(&mut archive.into_inner(), &mut io::sink())
        });
        let source = arguments[0];
        let fetch = remote.pipe(include_str!("scripts/get.sh"), &arguments, input, stream);
        let fetched = interrupts.until(1, fetch).await;
        match (unpacking.await.context("the copy crashed")?, fetched) {
            (Err(cause), fetched) if interrupts.count() == 0 => {
                let error =
                    Error::failed(format!("cannot copy {}: {}", source.display(), error::chain(&cause)));
                Err(fetched.err().into_iter().fold(error, Error::and))
            }
            (_, fetched) => fetched,
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        make_writable(self.folder.path());
    }
}

fn lock_file(stage: &Path) -> io::Result<File> {
    File::options().append(true).create(true).custom_flags(libc::O_NOFOLLOW).open(stage.join("lock"))
}

pub fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|facts| facts.is_dir())
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).filter(|it| is_folder(it))
}

/// A read-only folder cannot be emptied.
fn make_writable(folder: &Path) {
    let _ = fs::set_permissions(folder, PermissionsExt::from_mode(0o700));
    subfolders(folder).for_each(|child| make_writable(&child));
}

/// Gives staged files their names.
pub struct Merge<'a> {
    pub skipped: &'a BTreeSet<PathBuf>,
    /// tar keeps whole seconds only, and `--update` must see a change within one.
    pub times: BTreeMap<PathBuf, SystemTime>,
    pub stats: &'a mut CopyStats,
}

impl Merge<'_> {
    /// A link that is already at `to` is never followed: an earlier copy may have brought it.
    pub fn run(&mut self, from: &Path, to: &Path) -> Result<()> {
        if self.skipped.contains(from) {
            return Ok(());
        }
        let failed = |cause: io::Error| Error::failed(format!("cannot write {}: {cause}", to.display()));
        let facts = from.symlink_metadata().map_err(failed)?;
        if !facts.is_dir() {
            if let Some(time) = self.times.get(from).filter(|_| facts.is_file()) {
                let _ = File::open(from).and_then(|file| file.set_modified(*time));
            }
            self.stats.files += u64::from(facts.is_file());
            self.stats.bytes += if facts.is_file() { facts.len() } else { 0 };
            return fs::rename(from, to).map_err(failed);
        }
        let is_new = !is_folder(to);
        if is_new && to.symlink_metadata().is_ok() {
            let message = format!("{} is a file or a link here, but a folder on the node", to.display());
            return Err(Error::failed(message).hint("move it away, or name another target"));
        } else if is_new {
            fs::create_dir(to).map_err(failed)?;
        }
        fs::set_permissions(from, PermissionsExt::from_mode(0o700)).map_err(failed)?;
        let children: Vec<_> = fs::read_dir(from).and_then(Iterator::collect).map_err(failed)?;
        for child in children {
            self.run(&child.path(), &to.join(child.file_name()))?;
        }
        if is_new { fs::set_permissions(to, facts.permissions()).map_err(failed) } else { Ok(()) }
    }
}
