//! Plugins are data: a manifest and scripts. Built-ins have no powers that a user's lack.

mod folder;
mod load;
mod manifest;
mod options;

use std::collections::BTreeMap;

use futures::future::join_all;
use serde::{Deserialize, Serialize};

use self::load::Settings;
pub use self::manifest::{On, Phase};
use crate::config::Config;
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

/// The named plugins and all that they require, each after its requirements.
/// `at_list` points an error at the template's `plugins`.
pub fn load_all(config: &Config, names: &[String], at_list: &dyn Fn(Error) -> Error) -> Result<Vec<Plugin>> {
    // Options under a misspelt heading would otherwise be ignored without a word.
    if let Some(name) = config.file.plugin.keys().find(|name| !Settings::of(config, name).names_a_plugin()) {
        let error =
            Error::usage(format!("[plugin.{name}] is not a built-in, and has neither `run` nor `path`"));
        return Err(config.source.at(&["plugin", name], error.suggest(name, folder::built_in_names())));
    }
    let mut ordered = Vec::new();
    for name in names {
        visit(config, name, &mut Vec::new(), &mut ordered, at_list)?;
    }
    Ok(ordered)
}

fn visit(
    config: &Config,
    name: &str,
    waiting: &mut Vec<String>,
    ordered: &mut Vec<Plugin>,
    at_list: &dyn Fn(Error) -> Error,
) -> Result<()> {
    if ordered.iter().any(|plugin| plugin.name == name) {
        return Ok(());
    }
    if waiting.iter().any(|other| other == name) {
        let message = format!("plugins require each other in a circle: {} -> {name}", waiting.join(" -> "));
        return Err(Error::usage(message).hint("remove one from a `requires` list"));
    }
    let settings = Settings::of(config, name);
    if !settings.names_a_plugin() {
        let mut known = folder::built_in_names();
        known.extend(
            config.file.plugin.keys().filter(|name| !known.contains(name)).cloned().collect::<Vec<_>>(),
        );
        let required = waiting.last().map(|other| format!(", which {other} requires")).unwrap_or_default();
        return Err(at_list(
            Error::usage(format!("there is no plugin `{name}`{required}")).suggest(name, known),
        ));
    }
    let (plugin, requires) = settings.load()?;
    waiting.push(name.to_owned());
    for required in &requires {
        visit(config, required, waiting, ordered, at_list)?;
    }
    waiting.pop();
    ordered.push(plugin);
    Ok(())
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
