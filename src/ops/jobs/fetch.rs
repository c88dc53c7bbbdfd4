//! `run --get`: paths of the project that come back when the job has ended.

use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

use indicatif::HumanBytes;

use crate::model::{Error, ErrorContext, Kind, Result, error, text};
use crate::ops::files::{self, GetFlags, Snapshot};
use crate::ports::{Context, Remote};

pub struct Fetch {
    project: PathBuf,
    /// Within the project, here and on the master.
    paths: Vec<PathBuf>,
}

impl Fetch {
    /// Refuses now all that could not be fetched once the job has been paid for.
    pub fn new(project: &Path, wanted: &[PathBuf]) -> Result<Self> {
        let project = project.canonicalize().context(format!("cannot find {}", project.display()))?;
        let paths = wanted.iter().map(|path| within(&project, path)).collect::<Result<_>>()?;
        Ok(Self { project, paths })
    }

    /// Each is tried, whatever becomes of the others. `folder` is the project on the master.
    pub async fn run(
        &self,
        cx: &Context,
        master: &Remote,
        folder: &OsStr,
        snapshot: Option<&Snapshot>,
    ) -> Result<()> {
        let mut outcomes = Vec::new();
        let (start, folder) =
            if snapshot.is_some() { (Some(folder.to_owned()), OsStr::new(".")) } else { (None, folder) };
        let flags = GetFlags { folder: start, snapshot: snapshot.cloned(), ..GetFlags::default() };
        for path in &self.paths {
            let (source, target) = self.ends(folder, path);
            let fetched = files::fetch(cx, master, &[source], &target, &flags).await.map(|stats| {
                let (files, size) = (text::count(stats.files, "file"), HumanBytes(stats.bytes));
                cx.events
                    .status(format!("Fetched {files} ({size}) to {}.", self.project.join(path).display()));
            });
            outcomes.push(fetched.map_err(|error| match error.kind {
                Kind::Interrupted => error,
                _ => Error {
                    message: format!("cannot fetch {}: {}", path.display(), error.message),
                    hints: Vec::new(),
                    ..error
                },
            }));
            if outcomes.iter().any(|it| it.as_ref().is_err_and(|error| error.kind == Kind::Interrupted)) {
                return Err(Error::interrupted());
            }
        }
        error::all(outcomes).map(drop)
    }

    /// The same, for the user to run. With a `job`, paths start in its folder.
    pub fn commands(&self, cluster: &str, folder: &OsStr, job: Option<&str>) -> Vec<String> {
        let command = |path: &PathBuf| {
            let (source, target) = self.ends(if job.is_some() { OsStr::new(".") } else { folder }, path);
            let (source, target) = (source.to_string_lossy(), target.to_string_lossy());
            let job = job.into_iter().flat_map(|id| ["--job", id]);
            let words = ["gcluster", "get", cluster].into_iter().chain(job);
            shlex::try_join(words.chain([source.trim_start_matches("./"), &target])).ok()
        };
        self.paths.iter().filter_map(command).collect()
    }

    /// The target ends in a slash, and so is a folder.
    fn ends(&self, folder: &OsStr, path: &Path) -> (OsString, PathBuf) {
        let source = Path::new(folder).join(if path.file_name().is_some() { path } else { Path::new(".") });
        (source.into_os_string(), self.project.join(path.parent().unwrap_or(path)).join(""))
    }
}

fn within(project: &Path, path: &Path) -> Result<PathBuf> {
    let outside = || {
        Error::usage(format!("--get {} is outside the project, {}", path.display(), project.display()))
            .hint("name a path inside it, such as `out`; `gcluster get` fetches any other")
    };
    let mut inner = PathBuf::new();
    for part in path.strip_prefix(project).unwrap_or(path).components() {
        match part {
            Component::Normal(name) if name != "~" => inner.push(name),
            Component::CurDir => {}
            Component::ParentDir if inner.pop() => {}
            _ => return Err(outside()),
        }
    }
    if inner.ancestors().any(|part| project.join(part).is_symlink()) {
        return Err(outside().detail("it is, or is under, a symbolic link"));
    }
    if inner.parent().is_some_and(|folder| folder.to_string_lossy().contains(['*', '?', '['])) {
        return Err(Error::usage(format!("--get {} has a pattern in a folder's name", path.display()))
            .hint("only the last part may be one; name the folder above instead"));
    }
    Ok(inner)
}
