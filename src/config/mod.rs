//! Finding and reading the config.

pub mod file;
pub mod import;
mod overrides;
pub mod plugin;
mod resolve;
pub mod source;
mod volumes;

use std::path::{Path, PathBuf};

use self::file::File;
pub use self::resolve::{ExtendsChain, unbuilt};
use self::source::TomlSource;
use crate::model::{Error, ErrorContext, Hosts, KeySource, Result, Template};
use crate::ports::{Events, Registry};

pub const EXAMPLE: &str = include_str!("../../config.example.toml");

pub struct Config {
    /// With this file's tables.
    pub providers: Registry,
    pub file: File,
    pub source: TomlSource,
    /// None for the embedded example.
    pub path: Option<PathBuf>,
}

impl Config {
    /// As much as can be read, with the fault if there is one: it must not keep a cluster billing.
    pub fn load(flag: Option<&Path>, providers: &Registry, events: &Events) -> (Self, Option<Error>) {
        let path = locate(flag);
        let source = match &path {
            Some(path) => TomlSource::read(path)
                .map_err(|error| error.hint("`gcluster init FILE` writes a config to start from")),
            None => {
                if let Some(old) = import::usual_file().filter(|file| file.exists()) {
                    events.warn_once(format!(
                        "you have no config, but StarCluster has one in {}; `gcluster import` converts it",
                        old.display()
                    ));
                }
                Ok(TomlSource::new("the built-in example config", EXAMPLE))
            }
        };
        let file = source.clone().and_then(|source| File::parse(&source, providers));
        let (fault, source) = (file.as_ref().err().cloned(), source.unwrap_or_default());
        (Self::new(file.unwrap_or_else(|_| File::recover(&source)), source, path, providers), fault)
    }

    pub fn from_text(name: &str, text: &str, providers: &Registry) -> Result<Self> {
        let source = TomlSource::new(name, text);
        Ok(Self::new(File::parse(&source, providers)?, source, None, providers))
    }

    fn new(file: File, source: TomlSource, path: Option<PathBuf>, providers: &Registry) -> Self {
        let mut providers = providers.clone();
        providers.settings.aws = file.aws.clone();
        providers.settings.gcp = file.gcp.clone();
        providers.settings.local = file.local.clone();
        let hosts = file.cluster.values().flat_map(|layer| &layer.hosts);
        providers.settings.configured_hosts = hosts.flat_map(Hosts::destinations).collect();
        Self { providers, file, source, path }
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

pub fn user_file() -> Result<PathBuf> {
    use etcetera::base_strategy::{BaseStrategy, Xdg};
    Ok(Xdg::new().context("cannot find your home folder")?.config_dir().join("gcluster/config.toml"))
}

/// The file that `--config` or the environment names.
pub fn named_path(flag: Option<&Path>) -> Option<PathBuf> {
    let variable = std::env::var_os("GCLUSTER_CONFIG").filter(|value| !value.is_empty());
    flag.map(Path::to_owned).or(variable.map(PathBuf::from))
}

pub fn locate(flag: Option<&Path>) -> Option<PathBuf> {
    let usual = [Some(PathBuf::from("gcluster.toml")), user_file().ok()];
    named_path(flag).or_else(|| usual.into_iter().flatten().find(|path| path.symlink_metadata().is_ok()))
}
