//! Sends a folder's changes with rsync. gcluster chooses the files, since rsync misreads `.gitignore`.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::AsyncWriteExt;

use super::ignored::Ignored;
use super::{fields, on_node};
use crate::model::{Error, ErrorContext, Result, labels, paths, shell, text};
use crate::ops::{NodeChoice, UserSession, openssh};
use crate::ports::Remote;

const LIST_FOLDER: &str = include_str!("scripts/list-folder.sh");

pub struct Sync {
    pub source: PathBuf,
    /// On the node.
    pub target: OsString,
    ignored: Ignored,
    /// Within `source`.
    paths: BTreeSet<PathBuf>,
}

fn list(paths: impl Iterator<Item = impl AsRef<Path>>) -> Vec<u8> {
    paths.flat_map(|path| [b"./", path.as_ref().as_os_str().as_bytes(), b"\0"].concat()).collect()
}

fn cannot_run(program: &str, cause: &std::io::Error) -> Error {
    match cause.kind() {
        ErrorKind::NotFound => Error::failed(format!("there is no `{program}` on your PATH"))
            .hint("install it, or use `gcluster put`"),
        _ => Error::failed(format!("cannot run {program}: {cause}")),
    }
}

impl Sync {
    /// For a command that would otherwise find out only after it has launched a cluster.
    pub async fn check_programs() -> Result<()> {
        for (program, flag) in [("rsync", "--version"), ("ssh", "-V")] {
            let output = tokio::process::Command::new(program).arg(flag).output().await;
            output.map_err(|cause| cannot_run(program, &cause))?;
        }
        Ok(())
    }

    /// The target is by default a folder of the same name in the home.
    pub fn new(source: &Path, target: Option<&OsStr>) -> Result<Self> {
        let error = Error::usage(format!("{} is not a folder", source.display()));
        let source = source.canonicalize().ok().filter(|path| path.is_dir());
        let source = source.ok_or_else(|| error.hint("`gcluster put` copies single files"))?;
        let name =
            source.file_name().ok_or_else(|| Error::usage("the whole file system cannot be synced"))?;
        let target = target.map_or_else(|| Path::new(".").join(name).into_os_string(), on_node);
        let mut sync = Self { ignored: Ignored::new(&source), source, target, paths: BTreeSet::new() };
        sync.walk(Path::new(""))?;
        Ok(sync)
    }

    fn walk(&mut self, within: &Path) -> Result<()> {
        let folder = self.source.join(within);
        let what = format!("cannot read {}", folder.display());
        for entry in std::fs::read_dir(&folder).context(&what)? {
            let entry = entry.context(&what)?;
            let (path, kind) = (within.join(entry.file_name()), entry.file_type().context(&what)?);
            let is_plain = kind.is_file() || kind.is_dir() || kind.is_symlink();
            if is_plain && !self.ignored.has(&entry.path(), kind.is_dir()) {
                if kind.is_dir() {
                    self.walk(&path)?;
                }
                self.paths.insert(path);
            }
        }
        Ok(())
    }

    /// Deletes what is only on the node, unless it is ignored, as results usually are. Returns how much.
    pub async fn prune(&mut self, remote: &Remote) -> Result<usize> {
        let listing = remote.ask(LIST_FOLDER, &[&self.target, OsStr::new("list")], b"").await?;
        let (mut kept, mut extra) = (BTreeSet::new(), Vec::new());
        // A folder comes before what is in it.
        for field in fields(&listing).map(OsStr::as_bytes) {
            let path = Path::new(OsStr::from_bytes(&field[1..]));
            if path.parent().is_some_and(|it| kept.contains(it))
                || self.ignored.has(&self.source.join(path), field[0] == b'd')
            {
                kept.insert(path);
            } else if !self.paths.contains(path) {
                extra.push(path);
            }
        }
        remote.ask(include_str!("scripts/delete.sh"), &[&self.target], &list(extra.iter().rev())).await?;
        Ok(extra.len())
    }

    /// Returns how many files were sent.
    pub async fn send(&self, UserSession { access, node, remote }: &UserSession) -> Result<usize> {
        let login = NodeChoice { node: &node.id, user: Some(node.label(labels::LOGIN_USER)) };
        let (cx, ssh) = (&access.cx, openssh::command(access, login, &[])?);
        let install = format!(
            "command -v rsync || (source {}; gcluster_install rsync) 2>&1 | tail -n 1 >/run/gcluster/rsync ||
            refuse 'the node lacks rsync, and cannot install it' \"$(</run/gcluster/rsync)\"",
            paths::LIBRARY
        );
        remote.as_root().ask(&install, &[""], b"").await?;
        remote.ask(LIST_FOLDER, &[&self.target], b"").await?;

        let state = cx.state_of(&access.cluster)?;
        let script = state.ssh_file("rsync-shell", include_bytes!("scripts/rsync-shell.sh"))?;
        let mark = cx.random.id();
        let line = shell::command_line(&remote.user, r#"cd -- "$1"; exec "${@:2}""#, &[&self.target], &mark);
        let mut rsync = tokio::process::Command::new("rsync");
        rsync
            .args(["-lptz", "--from0", "--files-from=-", "--out-format=%i", "-e"])
            .arg(format!("sh '{}'", script.to_string_lossy().replace('\'', "''")))
            .args([".", "node:."])
            .current_dir(&self.source)
            .env("GCLUSTER_SSH", shlex::try_join(ssh.iter().map(String::as_str)).context("cannot run ssh")?)
            .env("GCLUSTER_REMOTE", line)
            .env("GCLUSTER_MARK", &mark);
        rsync.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut rsync = rsync.spawn().map_err(|cause| cannot_run("rsync", &cause))?;

        let waiting = cx.events.waiting();
        waiting.set(&format!("Sending the changes in {}", self.source.display()));
        let input = rsync.stdin.take();
        let feed = async { input?.write_all(&list(self.paths.iter())).await.ok() };
        let output = tokio::join!(feed, rsync.wait_with_output()).1.context("cannot run rsync")?;
        // 24 is a file that was deleted here meanwhile.
        if !matches!(output.status.code(), Some(0 | 24)) {
            let said = String::from_utf8_lossy(&output.stderr);
            let said = said.rsplit(&mark).next().unwrap_or_default().trim().lines().take(10);
            let is_silent =
                said.clone().any(|line| line.ends_with("not responding.") || line.contains("timed out"));
            let message =
                if is_silent { format!("{} stopped answering", node.name()) } else { "rsync failed".into() };
            return Err(Error::failed(message).details(said.map(str::to_owned)));
        }
        let sent = output.stdout.split(|byte| *byte == b'\n').filter(|line| line.starts_with(b"<f")).count();
        let target = self.target.to_string_lossy();
        let target = target.strip_prefix("./").map_or(target.to_string(), |path| format!("~/{path}"));
        let files = text::count(sent, "changed file");
        cx.events.status(format!("Sent {files} to {target} on {}.", node.name()));
        Ok(sent)
    }
}
