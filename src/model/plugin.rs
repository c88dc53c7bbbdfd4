//! A plugin as a record has it.

use std::collections::BTreeMap;

use data_encoding::HEXLOWER;
use derive_more::Display;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::spelling::in_any_case;
use super::{Port, Span};

in_any_case!(Phase, On);

/// A plugin with its options filled in: all that is needed to run it, from any machine.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Plugin {
    pub name: String,
    pub tasks: BTreeMap<Phase, Task>,
    pub options: BTreeMap<String, String>,
    pub downloads: BTreeMap<String, Download>,
    pub secrets: Vec<String>,
    pub ports: Vec<Port>,
    /// In base64, by path within the plugin's folder.
    pub files: BTreeMap<String, String>,
    /// The text of the files that options name, by path within [`Self::inputs_folder`].
    pub inputs: BTreeMap<String, String>,
    pub installs_gpu_driver: bool,
    /// Its `install` needs no other node and nothing shared.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub installs_early: bool,
    pub requires: Vec<String>,
    /// What it says that it changes on an existing host.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub changes: String,
}

impl Plugin {
    /// Stands for all that its `install` phase is given. None if it has none.
    pub fn install_hash(&self) -> Option<String> {
        let given =
            json!([self.tasks.get(&Phase::Install)?, self.options, self.downloads, self.files, self.inputs]);
        Some(HEXLOWER.encode(&Sha256::digest(given.to_string())[..16]))
    }

    /// The phases that such a node runs by itself.
    pub fn hooks(&self, is_master: bool) -> impl Iterator<Item = Phase> {
        let tasks = self.tasks.range(Phase::Drain..);
        tasks.filter(move |(_, task)| task.on.includes(is_master)).map(|(phase, _)| *phase)
    }

    pub fn folder(&self) -> String {
        format!("/var/lib/gcluster/plugins/{}", self.name)
    }

    pub fn inputs_folder(&self) -> String {
        format!("/var/lib/gcluster/inputs/{}", self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Task {
    pub script: String,
    pub on: On,
    /// Root if None. `cluster` stands for the cluster user.
    pub user: Option<String>,
    pub timeout: Span,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Download {
    pub urls: Vec<String>,
    pub checksum: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, Display)]
#[display(rename_all = "kebab-case")]
#[serde(remote = "Self", rename_all = "lowercase")]
pub enum Phase {
    Install,
    Configure,
    Members,
    Check,
    Drain,
    Busy,
    Demand,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(remote = "Self", rename_all = "lowercase")]
pub enum On {
    #[default]
    All,
    Master,
    Workers,
}

impl On {
    pub fn includes(self, is_master: bool) -> bool {
        self == Self::All || (self == Self::Master) == is_master
    }
}
