//! Finding and reading the config.

pub mod file;
mod resolve;
mod roster;
pub mod source;
mod storage;
mod template;
pub mod values;

use std::path::{Path, PathBuf};

pub use self::resolve::{Lineage, unbuilt};
use self::source::TomlSource;
pub use self::storage::{Access, VolumeId, VolumeSpec, check_throughput};
pub use self::template::{Machines, Pool, Template};
use crate::error::{Error, Result};
use crate::ssh::KeySource;
use crate::{import, state, ui};

pub const EXAMPLE: &str = include_str!("../../config.example.toml");

#[derive(Debug)]
pub struct Config {
    pub file: file::File,
    pub source: TomlSource,
    /// None for the embedded example.
    pub path: Option<PathBuf>,
}

impl Config {
    pub fn load(flag: Option<&Path>) -> Result<Self> {
        let path = locate(flag);
        let source = match &path {
            Some(path) => TomlSource::read(path)
                .map_err(|error| error.hint("`gcluster init FILE` writes a config to start from"))?,
            None => {
                if let Some(old) = import::usual_file().filter(|file| file.exists()) {
                    let advice = format!(
                        "you have no config, but StarCluster has one in {}; `gcluster import` converts it",
                        old.display()
                    );
                    ui::warn_once("import", advice);
                }
                TomlSource::new("the built-in example config", EXAMPLE)
            }
        };
        Self::read(source, path)
    }

    pub fn from_text(name: &str, text: &str) -> Result<Self> {
        Self::read(TomlSource::new(name, text), None)
    }

    fn read(source: TomlSource, path: Option<PathBuf>) -> Result<Self> {
        let file: file::File =
            source.parse().map_err(|error| match source.has_line_like(&["[cluster ", "[aws info]"]) {
                true => Error::usage(format!("{} is a StarCluster config", source.name))
                    .hint(format!("`gcluster import {} -o gcluster.toml` converts it", source.name)),
                false => error,
            })?;
        Ok(Self { file, source, path })
    }

    /// As much as can be read, with the fault if there is one: it must not keep a cluster billing.
    pub fn load_leniently(flag: Option<&Path>) -> (Self, Option<Error>) {
        let fault = match Self::load(flag) {
            Ok(config) => return (config, None),
            Err(fault) => fault,
        };
        let path = locate(flag);
        let source = path.as_deref().and_then(|path| TomlSource::read(path).ok());
        let source = source.unwrap_or_else(|| TomlSource::new("", ""));
        let aws = file::Aws {
            region: source.salvage(&["aws", "region"]).and_then(|region| region.parse().ok()),
            profile: source.salvage(&["aws", "profile"]),
        };
        let project = source.salvage(&["gcp", "project"]).and_then(|project| project.parse().ok());
        let region = source.salvage(&["gcp", "region"]).and_then(|region| region.parse().ok());
        let gcp = (project.is_some() || region.is_some()).then(|| file::Gcp {
            project,
            region,
            ..Default::default()
        });
        (Self { file: file::File { aws, gcp, ..Default::default() }, source, path }, Some(fault))
    }

    pub fn default_template(&self) -> Result<&str> {
        let mut names = self.file.cluster.keys();
        match (&self.file.default_template, names.len()) {
            (Some(name), _) if self.file.cluster.contains_key(name) => Ok(name),
            (Some(name), _) => Err(self.source.at(&["default_template"], self.no_such_template(name))),
            (None, 1) => Ok(names.next().map_or("", String::as_str)),
            (None, 0) => Err(Error::usage(format!("{} has no template", self.source.name))
                .hint("add a [cluster.NAME] table; `gcluster init FILE` writes an example")),
            (None, _) => Err(Error::usage(format!("{} has no default template", self.source.name))
                .hint("name a template, or set `default_template` at the top of the file")
                .suggest("", names)),
        }
    }

    fn no_such_template(&self, name: &str) -> Error {
        Error::usage(format!("there is no template `{name}` in {}", self.source.name))
            .suggest(name, self.file.cluster.keys())
    }

    pub fn key_of(&self, template: &Template) -> Result<KeySource> {
        template.key.as_deref().map_or(Ok(KeySource::Managed), |name| self.key(name))
    }

    pub fn key(&self, name: &str) -> Result<KeySource> {
        match self.file.key.get(name) {
            Some(file::Key { path: Some(path), .. }) => Ok(KeySource::File(self.resolve_path(path))),
            Some(file::Key { agent: true, .. }) => Ok(KeySource::Agent),
            Some(_) => Err(Error::usage(format!("[key.{name}] names no key"))
                .hint("add `path = \"~/.ssh/id_ed25519\"` or `agent = true` to it")),
            None => Err(Error::usage(format!("there is no [key.{name}] in {}", self.source.name))
                .suggest(name, self.file.key.keys())
                .hint("add that table with a `path`, or remove `key` and gcluster makes its own")),
        }
    }

    /// Expands `~`, and takes a relative path from the config's own folder.
    pub fn resolve_path(&self, path: &Path) -> PathBuf {
        let path = match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.path.as_deref().and_then(Path::parent).unwrap_or(Path::new("")).join(path),
        };
        std::path::absolute(&path).unwrap_or(path)
    }
}

/// The file that `--config` or the environment names.
pub fn named_path(flag: Option<&Path>) -> Option<PathBuf> {
    let variable = std::env::var_os("GCLUSTER_CONFIG").filter(|value| !value.is_empty());
    flag.map(Path::to_owned).or(variable.map(PathBuf::from))
}

pub fn locate(flag: Option<&Path>) -> Option<PathBuf> {
    let usual = [Some(PathBuf::from("gcluster.toml")), state::user_config().ok()];
    named_path(flag).or_else(|| usual.into_iter().flatten().find(|path| path.symlink_metadata().is_ok()))
}
