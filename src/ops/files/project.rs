//! Which files of a folder are the project. In a repository, git decides.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, FileType};
use std::path::{Component, Path, PathBuf};

use super::git::Git;
use super::ignored::Ignored;
use crate::model::{Commit, Error, ErrorContext, Result};

#[derive(Clone, Copy, Default)]
pub struct ProjectFlags {
    pub sends_ignored: bool,
    /// Those that lead out of the project.
    pub follows_links: bool,
}

enum Rules {
    Git(Git),
    /// With the folder's real path.
    Patterns(Ignored, PathBuf),
}

/// Its paths are relative to `root`.
pub struct Project {
    pub root: PathBuf,
    pub flags: ProjectFlags,
    /// Files, folders and links.
    pub paths: BTreeSet<PathBuf>,
    pub tracked: BTreeSet<PathBuf>,
    /// Those that are sent as links, and where they point.
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub warning: Option<String>,
    /// For the top, each repository inside it, and each link that is followed.
    rules: BTreeMap<PathBuf, Rules>,
}

const WAY_ROUND: &str = "`gcluster sync --no-ignore` sends all of a folder";

impl Project {
    pub fn list(root: PathBuf, flags: ProjectFlags) -> Result<Self> {
        let (paths, tracked, links, rules) = Default::default();
        let mut project = Self { root, flags, paths, tracked, links, warning: None, rules };
        if let Some(git) = project.add_tree(Path::new(""))? {
            project.explain_gaps(&git)?;
        }
        Ok(project)
    }

    /// None for a folder that no repository has.
    pub fn commit(&self) -> Result<Option<Commit>> {
        match self.rules.get(Path::new("")) {
            Some(Rules::Git(git)) => git.commit(),
            _ => Ok(None),
        }
    }

    fn real(&self, within: &Path) -> Result<PathBuf> {
        let path = self.root.join(within);
        path.canonicalize().context(format!("cannot follow {}", path.display()))
    }

    fn add_tree(&mut self, within: &Path) -> Result<Option<Git>> {
        let folder = self.real(within)?;
        let git = if self.flags.sends_ignored { None } else { Git::of(&folder)? };
        let rules = match &git {
            Some(git) if !git.ignores_own_folder()? => {
                self.add_listed(within, git.untracked()?)?;
                self.add_folders(within, git)?;
                Rules::Git(git.clone())
            }
            // A folder that git ignores as a whole has been asked for by name.
            _ => {
                let mut ignored = Ignored::new(&folder, git.is_some());
                self.walk(within, &folder, &mut ignored)?;
                Rules::Patterns(ignored, folder)
            }
        };
        self.rules.insert(within.to_owned(), rules);
        if let Some(tracked) = git.as_ref().map(Git::tracked).transpose()? {
            self.tracked.extend(tracked.iter().map(|path| within.join(path)));
            self.add_listed(within, tracked)?;
        }
        Ok(git)
    }

    fn children(&self, within: &Path) -> Result<Vec<(PathBuf, FileType)>> {
        let folder = self.root.join(within);
        let entries = fs::read_dir(&folder).and_then(|entries| {
            let child = |entry: fs::DirEntry| Ok((within.join(entry.file_name()), entry.file_type()?));
            entries.map(|entry| child(entry?)).collect::<Result<Vec<_>, _>>()
        });
        let entries = entries.context(format!("cannot read {}", folder.display()))?;
        Ok(entries.into_iter().filter(|(path, _)| !path.ends_with(".git")).collect())
    }

    fn walk(&mut self, within: &Path, real: &Path, ignored: &mut Ignored) -> Result<()> {
        for (path, kind) in self.children(within)? {
            let real = real.join(path.file_name().unwrap_or_default());
            if self.flags.sends_ignored || !ignored.has(&real, kind.is_dir()) {
                self.add(&path, kind)?;
                if kind.is_dir() && !self.rules.contains_key(&path) {
                    self.walk(&path, &real, ignored)?;
                }
            }
        }
        Ok(())
    }

    fn add_listed(&mut self, within: &Path, listed: BTreeSet<PathBuf>) -> Result<()> {
        for path in listed.iter().map(|path| within.join(path)) {
            let above = path.ancestors().skip(1).take_while(|it| *it != within);
            let is_folder = |path: &Path| self.root.join(path).symlink_metadata().is_ok_and(|it| it.is_dir());
            // The index also has what was deleted, or has become a link to a folder.
            if let Ok(facts) = self.root.join(&path).symlink_metadata()
                && above.clone().all(is_folder)
            {
                self.paths.extend(above.map(Path::to_owned));
                self.add(&path, facts.file_type())?;
            }
        }
        Ok(())
    }

    /// git lists no empty folder, but a job may expect one to write in.
    fn add_folders(&mut self, within: &Path, git: &Git) -> Result<()> {
        let mut level = vec![within.to_owned()];
        while !level.is_empty() {
            let mut below = Vec::new();
            for folder in &level {
                below.extend(self.children(folder)?.into_iter().filter(|it| it.1.is_dir()).map(|it| it.0));
            }
            let ignored = git.ignored(below.iter().flat_map(|path| path.strip_prefix(within)))?;
            below.retain(|path| !path.strip_prefix(within).is_ok_and(|it| ignored.contains(it)));
            self.paths.extend(below.iter().cloned());
            below.retain(|path| !self.root.join(path).join(".git").exists());
            level = below;
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, kind: FileType) -> Result<()> {
        if !(kind.is_file() || kind.is_dir() || kind.is_symlink()) || self.rules.contains_key(path) {
            return Ok(());
        }
        self.paths.insert(path.to_owned());
        let full = self.root.join(path);
        if kind.is_dir() && full.join(".git").exists() {
            self.add_tree(path)?;
        } else if kind.is_symlink() {
            let target = fs::read_link(&full).context(format!("cannot read {}", full.display()))?;
            if self.flags.follows_links && leads_out(path, &target) {
                return self.follow(path);
            }
            self.links.insert(path.to_owned(), target);
        }
        Ok(())
    }

    fn follow(&mut self, link: &Path) -> Result<()> {
        let hint = "mend the link, have git ignore it, or remove --follow-links";
        let target = self.real(link).map_err(|error| error.hint(hint))?;
        if link.ancestors().skip(1).any(|above| self.real(above).is_ok_and(|it| it.starts_with(&target))) {
            return Err(
                Error::usage(format!("{} points to a folder that it is in", link.display())).hint(hint)
            );
        }
        if target.is_dir() { self.add_tree(link).map(drop) } else { Ok(()) }
    }

    /// A folder that is asked for by name never seems to have been sent when a rule has stopped it.
    fn explain_gaps(&mut self, git: &Git) -> Result<()> {
        let is_empty =
            self.paths.iter().all(|path| self.root.join(path).is_dir() && !self.links.contains_key(path));
        // A rule that ignores any name at all here is about this folder, and not about a kind of file.
        if !is_empty && (git.is_top() || git.rule_for(Path::new("gcluster-any-name"))?.is_none()) {
            return Ok(());
        }
        let folders = [PathBuf::new()].into_iter().chain(self.paths.iter().filter(|_| is_empty).cloned());
        let children = folders.map(|folder| self.children(&folder)).collect::<Result<Vec<_>>>()?.concat();
        let Some((path, _)) = children.iter().find(|(path, _)| !self.paths.contains(path)) else {
            return Ok(());
        };
        let Some(rule) = git.rule_for(path)? else { return Ok(()) };
        let (root, path) = (self.root.display(), path.display());
        if is_empty {
            return Err(Error::usage(format!("git ignores all that is in {root}, such as {path} by {rule}"))
                .hint(WAY_ROUND));
        }
        self.warning = Some(format!("{path} and its like in {root} are left out, by {rule}; {WAY_ROUND}"));
        Ok(())
    }

    /// Those of these paths on a node that are ignored here. Each says whether it is a folder.
    pub fn ignored_among<'a>(&mut self, paths: &[(&'a Path, bool)]) -> Result<BTreeSet<&'a Path>> {
        let (mut ignored, mut left) = (BTreeSet::new(), paths.to_vec());
        for (within, rules) in self.rules.iter_mut().rev() {
            let own =
                Vec::from_iter(left.extract_if(.., |(path, _)| path.starts_with(within) && path != within));
            let inner = |path: &'a Path| path.strip_prefix(within).unwrap_or(path);
            match rules {
                Rules::Patterns(rules, real) => ignored.extend(
                    own.iter()
                        .filter(|(path, is_folder)| rules.has(&real.join(inner(path)), *is_folder))
                        .map(|it| it.0),
                ),
                Rules::Git(git) => {
                    // git refuses to judge what is under a link, so that stays.
                    let (beyond, own): (Vec<_>, Vec<_>) = own.into_iter().partition(|(path, is_folder)| {
                        let mut above =
                            path.ancestors().skip(usize::from(!is_folder)).take_while(|it| it != within);
                        above.any(|it| self.root.join(it).is_symlink())
                    });
                    let asked = own.iter().map(|(path, is_folder)| match is_folder {
                        true => inner(path).join(""),
                        false => inner(path).to_owned(),
                    });
                    let found = git.ignored(asked)?;
                    let own = own.into_iter().filter(|(path, _)| found.contains(inner(path)));
                    ignored.extend(own.chain(beyond).map(|it| it.0));
                }
            }
        }
        Ok(ignored)
    }
}

/// By its text alone, as rsync judges it.
pub fn leads_out(link: &Path, target: &Path) -> bool {
    let depth = target.components().try_fold(link.iter().count() - 1, |depth, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        _ => None,
    });
    depth.is_none()
}
