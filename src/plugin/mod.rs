//! Plugins are data: a manifest and scripts. Built-ins have no powers that a user's lack.

mod folder;
mod load;
mod manifest;
mod options;
mod order;

use std::collections::BTreeMap;

use data_encoding::HEXLOWER;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

pub use self::folder::built_in_names;
pub use self::load::Settings;
pub use self::manifest::{On, Phase};
pub use self::order::{known_names, load_all, load_for};
use crate::config::values::{Port, Span};
use crate::error::{Error, Result};
use crate::http;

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
    pub requires: Vec<String>,
}

impl Plugin {
    /// Stands for all that its `install` phase is given. None if it has none.
    pub fn install_hash(&self) -> Option<String> {
        let given =
            json!([self.tasks.get(&Phase::Install)?, self.options, self.downloads, self.files, self.inputs]);
        Some(HEXLOWER.encode(&Sha256::digest(given.to_string())[..16]))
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

/// Refuses a download that all of its servers deny having. One that does not answer this machine
/// may still answer the nodes.
pub async fn check_downloads(plugins: &[Plugin]) -> Result<()> {
    for plugin in plugins {
        for (name, download) in &plugin.downloads {
            if join_all(download.urls.iter().map(|url| http::is_missing(url)))
                .await
                .iter()
                .all(|missing| *missing)
            {
                return Err(Error::usage(format!(
                    "the {name} of the plugin {} is at none of its addresses",
                    plugin.name
                ))
                .details(download.urls.iter().map(|url| format!("not found: {}", http::without_secrets(url))))
                .hint(format!("check the version and the addresses under [plugin.{}]", plugin.name)));
            }
        }
    }
    Ok(())
}
