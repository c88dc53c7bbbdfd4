//! The flags of every command, and the real ports that it gets.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use crate::adapters;
use crate::config::Config;
use crate::config::source::decode_text;
use crate::model::{Error, Hosts, Project, ProviderName, ProviderSettings, Region, Result};
use crate::ops::Env;
use crate::ports::{Context, Random, Registry, read_small};
use crate::ui::{self, Terminal, Verbosity};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// Default: $GCLUSTER_CONFIG, ./gcluster.toml, ~/.config/gcluster/config.toml, the built-in example
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The region; where a command only looks, several
    #[arg(long, global = true, value_delimiter = ',')]
    pub region: Vec<Region>,
    /// The AWS profile
    #[arg(long, global = true)]
    pub profile: Option<String>,
    /// The Google Cloud project
    #[arg(long, global = true)]
    pub project: Option<Project>,
    /// Use containers on this machine's Docker instead of a cloud
    #[arg(long, global = true)]
    pub local: bool,
    /// Use machines that you already have, such as left,gpu[01-08]; the first is the master
    #[arg(long, global = true, value_name = "HOST,…", conflicts_with = "local")]
    pub hosts: Option<Hosts>,
    /// The same from a file: an MPI hostfile, or a host on each line
    #[arg(long, global = true, value_name = "FILE", value_parser = read_hostfile, conflicts_with_all = ["local", "hosts"])]
    pub hostfile: Option<Hosts>,
    /// Print the result as one JSON document
    #[arg(long, global = true)]
    pub json: bool,
    /// Agree to whatever would be asked
    #[arg(long, short, global = true)]
    pub yes: bool,
    /// Also show all that nodes print
    #[arg(long, global = true, conflicts_with = "quiet")]
    pub verbose: bool,
    /// As --verbose, and trace each call and step; also -vv, or GCLUSTER_LOG=debug
    #[arg(long, global = true)]
    pub trace: bool,
    /// Show only results, warnings and errors
    #[arg(long, global = true)]
    pub quiet: bool,
}

#[derive(clap::Args)]
pub struct OneCluster {
    /// The cluster; not needed if you have only one
    pub name: Option<String>,
}

impl Globals {
    pub fn verbosity(&self) -> Verbosity {
        match (self.quiet, self.verbose || self.trace) {
            (true, _) => Verbosity::Quiet,
            (_, true) => Verbosity::Verbose,
            _ => Verbosity::Normal,
        }
    }

    pub fn refuse_json(&self, command: &str) -> Result<()> {
        let refusal = || Error::usage(format!("`{command}` has no JSON output")).hint("remove --json");
        if self.json { Err(refusal()) } else { Ok(()) }
    }

    /// Prints a result in the form that the flags ask for.
    pub fn print(&self, document: Value, text: impl Display) -> Result<()> {
        if self.json { ui::json(&document) } else { ui::result(text) }
    }

    /// The same for a list, which has a line for each item.
    pub fn print_lines(&self, document: Value, mut lines: impl Iterator<Item = String>) -> Result<()> {
        if self.json { ui::json(&document) } else { lines.try_for_each(ui::result) }
    }

    /// A remark on a result, which JSON goes without.
    pub fn note(&self, text: impl AsRef<str>) {
        if !self.json {
            ui::status(text);
        }
    }

    pub fn context(&self) -> Context {
        Context {
            transport: Arc::new(adapters::ssh::Ssh(ui::ask)),
            files: Arc::new(adapters::fs::LocalFiles),
            web: Arc::new(adapters::http::Http),
            system: Arc::new(adapters::system::ThisMachine),
            prompt: (!self.yes).then(|| Arc::new(Terminal) as _),
            events: Arc::new(Terminal),
            random: Random::default(),
        }
    }

    pub fn providers(&self) -> Registry {
        let (profile, project) = (self.profile.clone(), self.project.clone());
        let hosts = self.hosts.clone().or(self.hostfile.clone());
        let settings = ProviderSettings { profile, project, hosts, ..Default::default() };
        Registry { backends: adapters::backends(ui::ask), settings, events: Arc::new(Terminal) }
    }

    /// With as much of the config as can be read.
    pub fn load(&self) -> Env {
        let (cx, providers) = (self.context(), self.providers());
        let of_hosts = providers.of_hosts().filter(|_| providers.settings.hosts.is_some());
        let provider = self.local.then_some("local").or(of_hosts.map(|it| it.capabilities().name));
        let provider = provider.map(|name| ProviderName(name.into()));
        let (config, config_fault) = Config::load(self.config.as_deref(), &providers, &cx.events);
        Env { cx, config, config_fault, provider, regions: self.region.clone() }
    }

    pub fn env(&self) -> Result<Env> {
        let env = self.load();
        env.config_fault.clone().map_or(Ok(env), Err)
    }

    /// For commands that must work whatever state the config is in.
    pub fn lenient_env(&self) -> Env {
        let env = self.load();
        if let Some(fault) = &env.config_fault {
            ui::warn(format!("the config has a fault, which `gcluster show` points out: {}", fault.message));
        }
        env
    }

    /// The same, for a command that has a flag of its own for `--yes`.
    pub fn agreeing(&self, agrees: bool) -> Env {
        let mut env = self.lenient_env();
        env.cx.prompt.take_if(|_| agrees);
        env
    }
}

fn read_hostfile(path: &str) -> Result<Hosts, String> {
    let text = read_small(path.as_ref(), 1 << 20).and_then(|bytes| decode_text(path, &bytes));
    Hosts::from_hostfile(&text.map_err(|error| error.message)?)
}

/// For words that flags may stand between, which the parser cannot count.
pub fn check_count<T>(words: &[T], allowed: RangeInclusive<usize>, usage: &str) -> Result<()> {
    if allowed.contains(&words.len()) {
        return Ok(());
    }
    let fault = if words.len() < *allowed.start() { "few" } else { "many" };
    Err(Error::usage(format!("too {fault} arguments")).hint(format!("usage: gcluster {usage}")))
}
