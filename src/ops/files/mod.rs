//! `put`, `get` and `sync`.

mod get;
mod git;
mod ignored;
mod project;
mod put;
mod selection;
mod snapshot;
mod stage;
mod sync;

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

pub(super) use self::get::get as fetch;
pub use self::project::ProjectFlags;
use self::put::Upload;
pub use self::selection::GetFlags;
pub use self::snapshot::{SNAPSHOT_OUTPUT, Snapshot};
pub use self::sync::Sync;
use crate::model::{Error, Result};
use crate::ops::{Env, NodeChoice, UserSession, jobs};
use crate::ports::{Progress, Update};

/// Between the SSH channel and the thread that packs or unpacks.
pub(super) const BUFFER: usize = 256 << 10;

/// A path on a node as a script can take it: from the home folder unless it is full, and never like a flag.
pub fn on_node(path: &OsStr) -> OsString {
    let relative = match path.as_bytes() {
        [b'/', ..] => return path.to_owned(),
        b"~" => b"",
        [b'~', b'/', rest @ ..] | rest => rest,
    };
    OsStr::from_bytes(&[b"./", relative].concat()).to_owned()
}

/// Such a path, as the user would write it.
pub fn shown(path: &OsStr) -> String {
    let path = path.to_string_lossy();
    path.strip_prefix("./").map_or(path.to_string(), |path| format!("~/{path}"))
}

/// For a program's stdin.
fn list(paths: impl Iterator<Item = impl AsRef<Path>>) -> Vec<u8> {
    paths.flat_map(|path| [b"./", path.as_ref().as_os_str().as_bytes(), b"\0"].concat()).collect()
}

pub(super) fn fields(bytes: &[u8]) -> impl Iterator<Item = &OsStr> {
    bytes.split(|byte| *byte == 0).filter(|field| !field.is_empty()).map(OsStr::from_bytes)
}

struct Metered<R>(R, Arc<dyn Progress>);

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.update(Update::Copied(*count as u64)))
    }
}

/// What a copy carried.
#[derive(Clone, Copy, Default)]
pub struct CopyStats {
    pub files: u64,
    pub bytes: u64,
}

/// The words may begin with the cluster's name, and end with the target.
pub async fn put(env: &Env, words: &[OsString], on: NodeChoice<'_>) -> Result<(UserSession, CopyStats)> {
    let (found, paths) = env.find_leading(words, 2).await?;
    let (session, (sources, target)) = (env.log_in(&found, on).await?, paths.split_at(paths.len() - 1));
    let upload = Upload::list(sources, &env.events)?;
    let stats = upload.stats;
    upload.send(&session.remote, &target[0]).await.map(|()| (session, stats))
}

/// With a `job`, paths start in its folder, and a target alone gets its output.
pub async fn get(
    env: &Env,
    words: &[OsString],
    on: NodeChoice<'_>,
    job: Option<&str>,
    mut flags: GetFlags,
) -> Result<(UserSession, CopyStats)> {
    flags.exclusions()?;
    let (found, paths) = env.find_leading(words, if job.is_some() { 1 } else { 2 }).await?;
    let (session, (sources, target)) = (env.log_in(&found, on).await?, paths.split_at(paths.len() - 1));
    let sources = match job {
        Some(id) => jobs::locate_files(&session.remote, id, sources, &mut flags).await?,
        None => sources.to_vec(),
    };
    get::get(env, &session.remote, &sources, Path::new(&target[0]), &flags)
        .await
        .map(|stats| (session, stats))
}

/// With how many files were sent, and how many paths deleted.
type Synced = (UserSession, usize, usize);

pub async fn sync(
    env: &Env,
    words: &[OsString],
    on: NodeChoice<'_>,
    flags: ProjectFlags,
    deletes: bool,
) -> Result<Synced> {
    let (found, paths) = env.find_leading(words, 0).await?;
    if paths.len() > 2 {
        return Err(Error::usage(format!("there is no cluster {}", paths[0].display()))
            .hint("`gcluster listclusters` shows what there is"));
    }
    let session = env.log_in(&found, on).await?;
    let (source, target) =
        (paths.first().map_or(Path::new("."), Path::new), paths.get(1).map(OsString::as_os_str));
    let (sent, deleted) = Sync::new(source, target, flags)?.send(&session, deletes).await?;
    Ok((session, sent, deleted))
}
