//! Copies files from a node. The node is not trusted to name paths, and nothing gets its name until it is whole.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_util::io::SyncIoBridge;

use super::put::name_of;
use super::{BUFFER, CopyStats, Metered, fields, on_node};
use crate::model::{Error, ErrorContext, Result, error, text};
use crate::ports::{Context, Events, Interrupts, Progress, ProgressKind, Remote};

const STAGE: &str = ".gcluster-get.";
const WHEN_WRITTEN: &str = "your own copy is as it was; run this again once the node has finished writing";

pub async fn get(cx: &Context, remote: &Remote, sources: &[OsString], target: &Path) -> Result<CopyStats> {
    let patterns: Vec<OsString> = sources.iter().map(|source| on_node(source)).collect();
    let listing = remote.ask(include_str!("scripts/find.sh"), &patterns, b"").await?;
    let listing: Vec<&OsStr> = fields(&listing).collect();
    let (found, _) = listing.as_chunks::<2>();
    let sizes = found.iter().filter_map(|[_, size]| size.to_str()?.parse().ok());
    let meter = cx.events.progress(ProgressKind::Bytes(sizes.fold(0, u64::saturating_add)));

    let is_folder =
        target.is_dir() || target.as_os_str().as_encoded_bytes().ends_with(b"/") || found.len() > 1;
    let folder = if is_folder { target } else { target.parent().unwrap_or(target) };
    let mut copies: Vec<(&OsStr, PathBuf)> = Vec::new();
    for [source, _] in found {
        let path = name_of(source).filter(|_| is_folder).map(|name| target.join(name));
        if let Some(path) = path.as_ref().filter(|path| copies.iter().any(|(_, other)| other == *path)) {
            return Err(Error::usage(format!("two of these would be {}", path.display()))
                .hint("copy them one by one"));
        }
        // With the dot, a target that is itself a link to a folder is followed.
        let whole = if is_folder { target.join(".") } else { target.to_owned() };
        copies.push((source, path.unwrap_or(whole)));
    }

    let (interrupts, mut stats, mut left_out) = (cx.system.interrupts()?, CopyStats::default(), Vec::new());
    Stage::remove_abandoned(&Path::new(".").join(folder));
    for (source, path) in copies {
        let stage = Stage::new(folder).context(format!("cannot write in {}", folder.display()))?;
        let warnings = stage.fill(remote, source, &meter, &interrupts).await?;
        let top = stage.folder.path().join("it");
        let changed = changed_files(&top, &warnings, &cx.events).ok_or_else(|| {
            let message = format!("{} changed while it was read, and was not copied", source.display());
            Error::failed(message).details(warnings.into_iter().take(10)).hint(WHEN_WRITTEN)
        })?;
        merge(&top, &path, &changed, &mut stats)?;
        let names = changed.iter().flat_map(|path| path.strip_prefix(&top));
        left_out.extend(names.map(|name| Path::new(source).iter().chain(name).collect::<PathBuf>()));
    }
    if left_out.is_empty() {
        return Ok(stats);
    }
    let (changed, copied) = (text::count(left_out.len(), "file"), text::count(stats.files, "other file"));
    Err(Error::failed(format!("left out {changed} that changed while being read, and copied {copied}"))
        .details(left_out.iter().map(|path| path.display().to_string()))
        .hint(WHEN_WRITTEN))
}

/// The files under `top` that tar saw change. None if one of its warnings fits no file there.
fn changed_files(top: &Path, warnings: &[String], events: &Events) -> Option<BTreeSet<PathBuf>> {
    let mut changed = BTreeSet::new();
    for line in warnings {
        let (name, what) = line.split_once("tar: ")?.1.rsplit_once(": ")?;
        let path = if is_folder(top) { top.join(name) } else { top.to_owned() };
        if what.ends_with(" ignored") || what == "File removed before we read it" {
            events.warn(line);
        } else if !path.symlink_metadata().ok()?.is_dir() {
            changed.insert(path);
        }
    }
    Some(changed)
}

/// A hidden folder on the target's own file system. Its lock shows that its `get` still runs.
struct Stage {
    _lock: File,
    folder: tempfile::TempDir,
}

impl Stage {
    fn new(folder: &Path) -> io::Result<Self> {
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

    fn remove_abandoned(folder: &Path) {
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

    /// Returns tar's warnings.
    async fn fill(
        &self,
        remote: &Remote,
        source: &OsStr,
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
        let arguments = [source];
        let fetch = remote.pipe(include_str!("scripts/get.sh"), &arguments, tokio::io::empty(), stream);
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

fn is_folder(path: &Path) -> bool {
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

/// A link that is already at `to` is never followed: an earlier copy may have brought it.
fn merge(from: &Path, to: &Path, changed: &BTreeSet<PathBuf>, stats: &mut CopyStats) -> Result<()> {
    if changed.contains(from) {
        return Ok(());
    }
    let failed = |cause: io::Error| Error::failed(format!("cannot write {}: {cause}", to.display()));
    let facts = from.symlink_metadata().map_err(failed)?;
    if !facts.is_dir() {
        stats.files += u64::from(facts.is_file());
        stats.bytes += if facts.is_file() { facts.len() } else { 0 };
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
        merge(&child.path(), &to.join(child.file_name()), changed, stats)?;
    }
    if is_new { fs::set_permissions(to, facts.permissions()).map_err(failed) } else { Ok(()) }
}
