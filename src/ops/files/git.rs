//! What git says of a folder in a repository.

use std::collections::BTreeSet;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use super::{fields, list};
use crate::model::{Commit, Error, ErrorContext, Result};

/// Paths are relative to this folder, which is a full path without links.
#[derive(Clone)]
pub struct Git(PathBuf);

impl Git {
    /// None outside any repository, where git need not be installed.
    pub fn of(folder: &Path) -> Result<Option<Self>> {
        if !folder.ancestors().any(|it| it.join(".git").exists()) {
            return Ok(None);
        }
        let git = Self(folder.to_owned());
        let output = git.run(&["rev-parse", "--is-inside-work-tree"], b"")?;
        if String::from_utf8_lossy(&output.stderr).contains("not a git repository") {
            return Ok(None);
        }
        Ok((git.checked(output)? == b"true\n").then_some(git))
    }

    pub fn is_top(&self) -> bool {
        self.0.join(".git").exists()
    }

    fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Output> {
        let stdin =
            tempfile::tempfile().and_then(|mut file| file.write_all(input).and(file.rewind()).map(|()| file));
        let mut git = Command::new("git");
        git.arg("--no-optional-locks").args(arguments).current_dir(&self.0).env("LC_ALL", "C");
        // A hook's variables are those of its own repository.
        for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
            git.env_remove(name);
        }
        git.stdin(stdin.context("cannot write a temporary file")?).output().map_err(|cause| {
            Error::failed(format!("cannot run git, which says what belongs to {}: {cause}", self.0.display()))
                .hint("install git, or use `gcluster sync --no-ignore`")
        })
    }

    /// Status 1 is git's "none".
    fn checked(&self, output: Output) -> Result<Vec<u8>> {
        if matches!(output.status.code(), Some(0 | 1)) {
            return Ok(output.stdout);
        }
        let said = String::from_utf8_lossy(&output.stderr);
        Err(Error::failed(format!("git cannot say what belongs to {}", self.0.display()))
            .details(said.lines().filter(|line| !line.is_empty()).take(10).map(str::to_owned)))
    }

    fn ask(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        self.checked(self.run(arguments, input)?)
    }

    fn paths(&self, arguments: &[&str], input: &[u8]) -> Result<BTreeSet<PathBuf>> {
        let reply = self.ask(arguments, input)?;
        let paths = fields(&reply).map(|path| Path::new(path).iter().filter(|part| *part != ".").collect());
        Ok(paths.filter(|path: &PathBuf| path.file_name().is_some()).collect())
    }

    /// A submodule is one path. Some may have been deleted.
    pub fn tracked(&self) -> Result<BTreeSet<PathBuf>> {
        self.paths(&["ls-files", "-z", "--cached"], b"")
    }

    /// Those that are not ignored. A repository inside this one is one path.
    pub fn untracked(&self) -> Result<BTreeSet<PathBuf>> {
        self.paths(&["ls-files", "-z", "--others", "--exclude-standard"], b"")
    }

    /// Those of these that a rule ignores. A folder that does not exist here needs a slash at its end.
    pub fn ignored(&self, paths: impl Iterator<Item = impl AsRef<Path>>) -> Result<BTreeSet<PathBuf>> {
        self.paths(&["check-ignore", "-z", "--stdin", "--no-index"], &list(paths))
    }

    /// The rule that ignores this path, in words.
    pub fn rule_for(&self, path: &Path) -> Result<Option<String>> {
        let reply =
            self.ask(&["check-ignore", "-z", "--stdin", "--no-index", "--verbose"], &list([path].iter()))?;
        Ok(match &Vec::from_iter(fields(&reply).map(|it| it.to_string_lossy()))[..] {
            [file, line, rule, _] if !rule.starts_with('!') => {
                Some(format!("`{rule}`, line {line} of {file}"))
            }
            _ => None,
        })
    }

    pub fn ignores_own_folder(&self) -> Result<bool> {
        match self.0.file_name().filter(|_| !self.is_top()) {
            Some(name) => Ok(self.rule_for(&Path::new("..").join(name))?.is_some()),
            None => Ok(false),
        }
    }

    /// None before the first commit.
    pub fn commit(&self) -> Result<Option<Commit>> {
        let head = self.ask(&["rev-parse", "--quiet", "--verify", "HEAD"], b"")?;
        let status = ["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none", "."];
        let (id, is_clean) =
            (String::from_utf8_lossy(&head).trim().to_owned(), self.ask(&status, b"")?.is_empty());
        Ok((!id.is_empty()).then_some(Commit { id, is_clean }))
    }
}
