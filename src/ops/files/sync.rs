//! Sends a project's changes with rsync. gcluster chooses the files, since rsync misreads `.gitignore`.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Stdio;

use tokio::io::AsyncWriteExt;

use super::project::{Project, ProjectFlags, leads_out};
use super::{fields, list, on_node, shown};
use crate::model::{Error, ErrorContext, Result, labels, paths, shell, text};
use crate::ops::{NodeChoice, UserSession, openssh};
use crate::ports::Remote;

pub struct Sync {
    pub project: Project,
    /// On the node.
    pub target: OsString,
}

/// What rsync did.
pub(super) struct Transfer {
    pub sent: usize,
    /// Also counts links and modes.
    changed: usize,
}

fn cannot_run(program: &str, cause: &std::io::Error) -> Error {
    match cause.kind() {
        ErrorKind::NotFound => Error::failed(format!("there is no `{program}` on your PATH"))
            .hint("install it, or use `gcluster put`"),
        _ => Error::failed(format!("cannot run {program}: {cause}")),
    }
}

pub(super) async fn install_rsync(remote: &Remote) -> Result<()> {
    let install = format!(
        "command -v rsync || (source {}; gcluster_install rsync) 2>&1 | tail -n 1 >/run/gcluster/rsync ||
        refuse 'the node lacks rsync, and cannot install it' \"$(</run/gcluster/rsync)\"",
        paths::LIBRARY
    );
    remote.as_root().ask(&install, &[""], b"").await.map(drop)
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
    pub fn new(source: &Path, target: Option<&OsStr>, flags: ProjectFlags) -> Result<Self> {
        let error = Error::usage(format!("{} is not a folder", source.display()));
        let source = source.canonicalize().ok().filter(|path| path.is_dir());
        let source = source.ok_or_else(|| error.hint("`gcluster put` copies single files"))?;
        let name =
            source.file_name().ok_or_else(|| Error::usage("the whole file system cannot be synced"))?;
        let target = target.map_or_else(|| Path::new(".").join(name).into_os_string(), on_node);
        Ok(Self { project: Project::list(source, flags)?, target })
    }

    /// Deletes what is only on the node, unless it is ignored, as results usually are. Returns how much.
    async fn delete_extra(&mut self, remote: &Remote) -> Result<usize> {
        let listing = remote.ask(include_str!("scripts/list-folder.sh"), &[&self.target], b"").await?;
        let listed = fields(&listing).map(OsStr::as_bytes);
        let listed = Vec::from_iter(listed.map(|it| (Path::new(OsStr::from_bytes(&it[1..])), it[0] == b'd')));
        let (mut kept, mut extra) = (self.project.ignored_among(&listed)?, Vec::new());
        // A folder comes before what is in it.
        for (path, _) in listed {
            if path.parent().is_some_and(|it| kept.contains(it)) {
                kept.insert(path);
            } else if !kept.contains(path) && !self.project.paths.contains(path) {
                extra.push(path);
            }
        }
        remote.ask(include_str!("scripts/delete.sh"), &[&self.target], &list(extra.iter().rev())).await?;
        Ok(extra.len())
    }

    /// Returns how many files were sent, and how many paths deleted.
    pub async fn send(&mut self, session: &UserSession, deletes: bool) -> Result<(usize, usize)> {
        let (UserSession { access, node, remote }, root) = (session, self.project.root.display().to_string());
        let (events, machine) = (&remote.events, access.cx.system.machine_id());
        let (origin, target) = (format!("{machine} {root}"), shown(&self.target));
        let arguments = [self.target.clone(), origin.clone().into()];
        let begin = remote.ask(include_str!("scripts/begin-sync.sh"), &arguments, b"");
        let last = String::from_utf8_lossy(&tokio::try_join!(begin, install_rsync(remote))?.0).into_owned();
        if let Some((from, other)) = last.split_once(' ').filter(|_| last != origin) {
            let elsewhere = if from == machine { "" } else { " on another machine" };
            events.warn(format!(
                "{target} has files from {other}{elsewhere}, and now gets those of {root}; \
                 `gcluster sync DIR REMOTE` or `gcluster run --snapshot` keeps two projects apart"
            ));
        }
        let deleted = if deletes { self.delete_extra(remote).await? } else { 0 };
        // Another folder's files may have the same sizes and times.
        let flags = Vec::from_iter((last != origin).then(|| "--checksum".to_owned()));
        let Transfer { sent, changed } = self.transfer(session, &self.target, &flags).await?;
        events.status(format!("Sent {} to {target} on {}.", text::count(sent, "changed file"), node.name()));

        let has_changed = (changed + deleted > 0).to_string();
        let arguments = [&arguments[..], &[has_changed.into()]].concat();
        let finish = remote.ask(include_str!("scripts/finish-sync.sh"), &arguments, b"");
        let jobs = tokio::try_join!(finish, self.warn_of_dead_links(remote, &self.target))?.0;
        let jobs = Vec::from_iter(String::from_utf8_lossy(&jobs).lines().map(str::to_owned));
        if !jobs.is_empty() {
            events.warn(format!(
                "that changed files under {}; `gcluster run --sync DIR --snapshot` gives a job a copy of its own",
                jobs.join(", ")
            ));
        }
        Ok((sent, deleted))
    }

    /// A link may be meant for the node, such as one to a volume.
    pub(super) async fn warn_of_dead_links(&self, remote: &Remote, folder: &OsStr) -> Result<()> {
        const SHOWN: usize = 5;
        let Project { links, root, .. } = &self.project;
        if links.is_empty() {
            return Ok(());
        }
        let script = r#"cd -- "$1"; while IFS= read -rd '' link; do [[ -e $link ]] || printf '%s\0' "${link#./}"; done"#;
        let dead = remote.ask(script, &[folder], &list(links.keys())).await?;
        let dead = BTreeSet::from_iter(fields(&dead).map(Path::new));
        let dead = links.iter().filter(|(link, _)| dead.contains(link.as_path()));
        let mut dead = dead.filter(|(link, to)| leads_out(link, to) || root.join(link).exists());
        for (link, to) in dead.by_ref().take(SHOWN) {
            let advice = if leads_out(link, to) {
                "--follow-links sends what it points to"
            } else {
                "git ignores that"
            };
            let (link, to) = (link.display(), to.display());
            remote.events.warn(format!("{link} is a link to {to}, which the node does not have; {advice}"));
        }
        if let more @ 1.. = dead.count() {
            remote.events.warn(format!("the same holds for {}", text::count(more, "more link")));
        }
        Ok(())
    }

    /// Into a folder that exists.
    pub(super) async fn transfer(
        &self,
        session: &UserSession,
        folder: &OsStr,
        flags: &[String],
    ) -> Result<Transfer> {
        let (UserSession { access, node, remote }, project) = (session, &self.project);
        project.warning.iter().for_each(|warning| remote.events.warn(warning));
        let login = NodeChoice { node: &node.id, user: Some(node.label(labels::LOGIN_USER)) };
        let (cx, ssh) = (&access.cx, openssh::command(access, login, &[])?);
        let state = cx.state_of(&access.cluster)?;
        let script = state.ssh_file("rsync-shell", include_bytes!("scripts/rsync-shell.sh"))?;
        let mark = cx.random.id();
        let line = shell::command_line(&remote.user, r#"cd -- "$1"; exec "${@:2}""#, &[folder], &mark);
        let mut rsync = tokio::process::Command::new("rsync");
        // The script's `cat` fails on a socket that does not block.
        rsync
            .args(flags)
            .args(project.flags.follows_links.then_some("--copy-unsafe-links"))
            .args(["-lptz", "--blocking-io", "--from0", "--files-from=-", "--out-format=%i", "-e"])
            .arg(format!("sh '{}'", script.to_string_lossy().replace('\'', "''")))
            .args([".", "node:."])
            .current_dir(&project.root)
            .env("GCLUSTER_SSH", shlex::try_join(ssh.iter().map(String::as_str)).context("cannot run ssh")?)
            .env("GCLUSTER_REMOTE", line)
            .env("GCLUSTER_MARK", &mark);
        rsync.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut rsync = rsync.spawn().map_err(|cause| cannot_run("rsync", &cause))?;

        let waiting = cx.events.waiting();
        waiting.set(&format!("Sending the changes in {}", project.root.display()));
        let input = rsync.stdin.take();
        let feed = async { input?.write_all(&list(project.paths.iter())).await.ok() };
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
        let items = output.stdout.split(|byte| *byte == b'\n');
        let is_change =
            |item: &&[u8]| matches!(item, [b'<' | b'c', b'f' | b'L', ..] | [b'.', b'f', _, _, _, b'p', ..]);
        let sent = items.clone().filter(|item| item.starts_with(b"<f")).count();
        Ok(Transfer { sent, changed: items.filter(is_change).count() })
    }
}
