//! Which of a node's files `get` fetches, when it is not to fetch all.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::Snapshot;
use crate::model::{Error, Result};

#[derive(Clone, Default)]
pub struct GetFlags {
    pub keeps_parents: bool,
    /// As in `.gitignore`, but each matches at any depth unless it begins with a slash.
    pub excluded: Vec<String>,
    pub only_changed: bool,
    /// Where relative paths start, instead of the home.
    pub folder: Option<OsString>,
    /// The one that has that folder.
    pub snapshot: Option<Snapshot>,
    /// Only what jobs have written there.
    pub only_output: bool,
}

impl GetFlags {
    pub(super) fn is_selective(&self) -> bool {
        self.keeps_parents || !self.excluded.is_empty() || self.only_changed || self.snapshot.is_some()
    }

    pub(super) fn exclusions(&self) -> Result<Gitignore> {
        let (mut rules, fault) =
            (GitignoreBuilder::new("."), |cause| Error::usage(format!("in --exclude, {cause}")));
        for pattern in &self.excluded {
            let rule = match pattern.trim_start_matches("./") {
                anchored if anchored.starts_with('/') => anchored.to_owned(),
                pattern => format!("**/{pattern}"),
            };
            rules.allow_unclosed_class(false).add_line(None, &rule).map_err(fault)?;
        }
        rules.build().map_err(fault)
    }
}

/// A path on the node, as `find.sh` lists it.
pub struct Listed<'a> {
    pub path: &'a Path,
    /// It was named or matched, and is not only inside such a folder.
    pub is_source: bool,
    pub is_folder: bool,
    is_link: bool,
    pub size: u64,
    pub modified: SystemTime,
    stamp: [&'a [u8]; 2],
}

impl<'a> Listed<'a> {
    pub fn parse(line: &'a OsStr) -> Option<Self> {
        let [kind, depth, size, time, path] = Vec::from_iter(line.as_bytes().splitn(5, |it| *it == b' '))[..]
        else {
            return None;
        };
        let (seconds, fraction) = str::from_utf8(time).ok()?.split_once('.')?;
        let since =
            Duration::new(seconds.parse::<u32>().unwrap_or(0).into(), fraction.get(..9)?.parse().ok()?);
        let listed = Self {
            path: Path::new(OsStr::from_bytes(path)),
            is_source: depth == b"0",
            is_folder: kind == b"d",
            is_link: kind == b"l",
            size: if kind == b"f" { str::from_utf8(size).ok()?.parse().ok()? } else { 0 },
            modified: SystemTime::UNIX_EPOCH + since,
            stamp: [size, time],
        };
        Some(listed)
    }

    /// Without `/` and `.`.
    pub fn plain(&self) -> PathBuf {
        self.path.components().filter(|it| !matches!(it, Component::RootDir | Component::CurDir)).collect()
    }

    /// A copy that plain `get` has made has its time to the second only.
    pub fn is_at(&self, copy: &Path) -> bool {
        copy.symlink_metadata().is_ok_and(|facts| {
            let apart = facts.modified().ok().and_then(|own| self.modified.duration_since(own).ok());
            let is_as_old =
                apart.is_some_and(|it| it.is_zero() || (facts.mtime_nsec() == 0 && it.as_secs() == 0));
            match self.is_folder {
                true => facts.is_dir(),
                false => !self.is_link && facts.is_file() && facts.len() == self.size && is_as_old,
            }
        })
    }

    /// As a snapshot's list of fetched files has it.
    pub fn to_fetched(&self) -> Vec<u8> {
        [self.stamp[0], b" ", self.stamp[1], b" ", self.plain().as_os_str().as_bytes(), b"\0"].concat()
    }
}

/// Drops what is excluded, with all that is in it.
pub fn exclude(listing: &mut Vec<Listed>, rules: &Gitignore) {
    let mut dropped = BTreeSet::new();
    listing.retain(|it| {
        let is_below = !it.is_source && it.path.parent().is_some_and(|parent| dropped.contains(parent));
        let plain = it.plain();
        let is_dropped =
            is_below || (plain.file_name().is_some() && rules.matched(plain, it.is_folder).is_ignore());
        dropped.extend(is_dropped.then_some(it.path));
        !is_dropped
    });
}
