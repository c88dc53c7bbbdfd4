//! A copy of the project for one job, which no sync changes.
//!
//! `~/.gcluster/snapshots/ID` has the job's folder, and beside it `.sent`: the files as they arrived. Those are
//! what the next snapshot links to, and what tells the job's output from its code.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::sync::{Sync, install_rsync};
use super::{fields, list, shown};
use crate::model::{Result, paths, text};
use crate::ops::UserSession;
use crate::ports::Remote;

/// Defines `output`.
pub const SNAPSHOT_OUTPUT: &str = include_str!("scripts/snapshot-output.sh");

#[derive(Clone)]
pub struct Snapshot {
    pub id: String,
}

impl Snapshot {
    fn top(&self) -> PathBuf {
        Path::new(".").join(paths::SNAPSHOTS).join(&self.id)
    }

    /// The job's.
    pub fn folder(&self, sync: &Sync) -> OsString {
        self.top().join(sync.project.root.file_name().unwrap_or_default()).into()
    }

    pub async fn make(&self, sync: &Sync, session: &UserSession) -> Result<()> {
        // A job may well write again a result that was fetched into the project, but seldom a file that git tracks.
        const LEAST_SHARED: u64 = 1 << 20;
        let (project, remote) = (&sync.project, &session.remote);
        let name = project.root.file_name().unwrap_or_default();
        let arguments = [self.top().into_os_string(), name.to_owned()];
        let begin = remote.ask(include_str!("scripts/begin-snapshot.sh"), &arguments, b"");
        let bases = tokio::try_join!(begin, install_rsync(remote))?.0;
        // An edit may keep a file's size and its second. A shared file is read-only, or one job could change another's.
        let mut flags = vec!["--checksum".to_owned(), "--chmod=Fa-w,Du+w".to_owned()];
        flags.extend(String::from_utf8_lossy(&bases).lines().map(|base| format!("--link-dest={base}")));
        let sent = sync.transfer(session, self.top().join(".sent").as_os_str(), &flags).await?.sent;

        let is_small = |path: &Path| {
            project.root.join(path).metadata().is_ok_and(|it| it.is_file() && it.len() < LEAST_SHARED)
        };
        let own = project.paths.difference(&project.tracked);
        let own = own.filter(|path| !project.links.contains_key(*path) && is_small(path));
        remote.ask(include_str!("scripts/finish-snapshot.sh"), &arguments, &list(own)).await?;
        let (files, folder) = (text::count(sent, "changed file"), self.folder(sync));
        remote.events.status(format!("Sent {files} to the snapshot {}.", shown(&folder)));
        if !flags.iter().any(|flag| flag.ends_with("/.sent")) {
            remote
                .events
                .status("Its jobs reach data and checkpoints outside it by full paths, such as a volume's.");
        }
        sync.warn_of_dead_links(remote, &folder).await
    }

    /// Unless a job has got it after all, which a lost reply would hide.
    pub async fn discard(&self, remote: &Remote) {
        let script = r#"grep -qsF "$2" .gcluster/logs/*.{json,record} || rm -rf -- "$1""#;
        let _ = remote.ask(script, &[self.top(), self.id.clone().into()], b"").await;
    }

    /// The files that jobs have made or changed in its folder.
    pub(super) async fn output(&self, remote: &Remote, folder: &OsStr) -> Result<BTreeSet<PathBuf>> {
        let script = format!("{SNAPSHOT_OUTPUT}\noutput \"$1\" | cut -z -d' ' -f3-");
        Ok(fields(&remote.ask(&script, &[folder], b"").await?).map(PathBuf::from).collect())
    }

    /// So that `jobs --prune` need not ask. Each is as `output` prints it.
    pub(super) async fn note_fetched(&self, remote: &Remote, files: &[u8]) {
        let _ = remote.pipe(r#"cat >>"$1/.fetched""#, &[self.top()], files, tokio::io::sink()).await;
    }
}
