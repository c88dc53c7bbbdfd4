//! The `.gitignore` rules of a folder for which git has no list: one outside any repository, or one that it ignores.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

pub struct Ignored {
    /// The repository's top, or else the folder itself.
    top: PathBuf,
    /// Each folder's own rules.
    rules: BTreeMap<PathBuf, Gitignore>,
    /// The user's own, for all repositories.
    global: Gitignore,
}

impl Ignored {
    /// `folder` is a full path.
    pub fn new(folder: &Path, is_in_repository: bool) -> Self {
        let top = folder.ancestors().find(|it| it.join(".git").exists()).unwrap_or(folder);
        let global =
            if is_in_repository { GitignoreBuilder::new(top).build_global().0 } else { Gitignore::empty() };
        Self { top: top.to_owned(), rules: BTreeMap::new(), global }
    }

    /// Judges the path alone, and not the folders above it. The nearest rule wins.
    pub fn has(&mut self, path: &Path, is_folder: bool) -> bool {
        if path.file_name().is_some_and(|name| name == ".git") {
            return true;
        }
        for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.top)) {
            let rules = self.rules.entry(folder.to_owned()).or_insert_with(|| {
                let mut rules = GitignoreBuilder::new(folder);
                // As in git, a line that is no pattern matches nothing.
                for file in [".git/info/exclude", ".gitignore"] {
                    rules.add(folder.join(file));
                }
                rules.build().unwrap_or_else(|_| Gitignore::empty())
            });
            match rules.matched(path, is_folder) {
                matched if matched.is_none() => {}
                matched => return matched.is_ignore(),
            }
        }
        self.global.matched(path, is_folder).is_ignore()
    }
}
