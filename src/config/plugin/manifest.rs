//! `plugin.toml`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::options::OptionSpec;
use crate::model::{Download, On, Phase, Port, Span};

pub const FORMAT: i64 = 1;

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub format: Option<i64>,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub requires: Vec<String>,
    /// Those that run first if the template has them.
    #[serde(default)]
    pub after: Vec<String>,
    #[serde(default)]
    pub installs_gpu_driver: bool,
    #[serde(default)]
    pub installs_early: bool,
    /// What it changes on an existing host, for the plan.
    #[serde(default)]
    pub changes: String,
    /// Images and providers on which it cannot work, each with the reason.
    #[serde(default)]
    pub unsupported: BTreeMap<String, String>,
    #[serde(default)]
    pub ports: Vec<Port>,
    #[serde(default)]
    pub secrets: Vec<String>,
    #[serde(default)]
    pub option: BTreeMap<String, OptionSpec>,
    #[serde(default)]
    pub download: BTreeMap<String, DownloadSpec>,
    pub phase: BTreeMap<Phase, PhaseSpec>,
}

/// Both values name options, so that a user can always point a download elsewhere.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DownloadSpec {
    pub urls: String,
    pub checksum: String,
    /// Taken instead while the options give what their defaults would.
    pub default: Option<Download>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PhaseSpec {
    pub script: String,
    #[serde(default)]
    pub on: On,
    pub user: Option<String>,
    pub timeout: Option<Span>,
}
