//! `runplugin`.

use serde_json::json;

use super::Globals;
use super::access::{self, Books};
use crate::engine::{self, Dialer, Interrupts};
use crate::error::{Error, Result};
use crate::plugin::{self, Plugin};
use crate::provider::labels::{self, Labels};
use crate::state::{Folder, Record};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// A built-in, or a plugin of the config's
    plugin: String,
    /// The cluster; not needed if you have only one
    name: Option<String>,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let config = globals.config()?;
    if !plugin::known_names(&config).contains(&args.plugin) {
        let error = Error::usage(format!("there is no plugin `{}`", args.plugin));
        return Err(error.suggest(&args.plugin, plugin::known_names(&config)));
    }
    let found = globals.find(&config, args.name.as_deref(), false).await?;
    let (provider, cluster, name) = (&*found.provider, &found.cluster, &found.cluster.name);
    let _lock = Folder::of(&cluster.place, name)?.lock(name)?;
    access::require_ready(cluster)?;
    let Books { helm: _helm, mut record, dialer, .. } = Books::open(provider, cluster, &config, true).await?;

    let is_new = !record.plugins.iter().any(|plugin| plugin.name == args.plugin);
    let loaded =
        plugin::load_for(&config, &record.template, std::slice::from_ref(&args.plugin), &|error| error)?;
    let plugins = adopt(&mut record, loaded, &args.plugin);
    plugin::check_downloads(&plugins).await?;
    if plugins.iter().any(|plugin| !plugin.ports.is_empty()) {
        let shared = [labels::FORMAT, labels::CLUSTER, labels::OWNER, labels::RUN];
        let labels = shared.iter().fold(Labels::default(), |all, key| all.with(key, cluster.label(key)));
        provider.survey(&record.template).await?.prepare(&labels, &record.ports(), false).await?;
    }
    let dialer = Dialer { deadline: record.template.boot_timeout.0, ..dialer };
    let work = engine::run_plugins(provider, cluster, &record, &plugins, &dialer);
    Interrupts::catch()?.until(1, work).await.map_err(|error| {
        error.hint(format!("{name} is still running, with whatever the plugin had changed until then"))
    })?;

    let ran: Vec<&str> = plugins.iter().map(|plugin| plugin.name.as_str()).collect();
    if is_new {
        ui::status(format!(
            "To keep it at the next `start`, add \"{}\" to the template's `plugins`.",
            args.plugin
        ));
    }
    match globals.json {
        true => ui::json(&json!({ "name": name, "plugins": ran })),
        false => ui::result(format!("Ran {} on {name}.", ran.join(", "))),
    }
}

/// Enters the wanted plugin in the record, with any requirement that the cluster lacks, and returns those.
fn adopt(record: &mut Record, mut plugins: Vec<Plugin>, wanted: &str) -> Vec<Plugin> {
    plugins
        .retain(|plugin| plugin.name == wanted || !record.plugins.iter().any(|had| had.name == plugin.name));
    let place = record.plugins.iter().position(|plugin| plugin.name == wanted);
    let replaced = place.map_or(record.plugins.len()..record.plugins.len(), |place| place..place + 1);
    record.plugins.splice(replaced, plugins.clone());
    record.make_secrets();
    plugins
}
