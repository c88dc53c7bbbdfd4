//! `runplugin` and `listplugins`.

use serde_json::{Value, json};

use super::Env;
use crate::config::Config;
use crate::config::plugin::{self, Settings};
use crate::engine::{ClusterAccess, ClusterTxn, check_downloads};
use crate::model::{Error, Labels, Result, labels};

fn check_known(config: &Config, name: &str) -> Result<()> {
    match plugin::known_names(config) {
        known if known.iter().any(|it| it == name) => Ok(()),
        known => Err(Error::usage(format!("there is no plugin `{name}`")).suggest(name, known)),
    }
}

/// Returns the cluster's name, and those of the plugins that ran.
pub async fn run(env: &Env, cluster: Option<&str>, wanted: &str) -> Result<(String, Vec<String>)> {
    check_known(&env.config, wanted)?;
    let found = env.find(cluster, false).await?;
    let lock = env.state_of(&found.cluster)?.lock()?;
    found.cluster.require_ready()?;
    let mut txn = ClusterTxn::lock(&env.connect(&found).await?, Some(lock)).await?;
    let is_new = !txn.record.plugins.iter().any(|plugin| plugin.name == wanted);
    let ran = add(&mut txn, &env.config, wanted).await?;
    if is_new {
        env.events
            .status(format!("To keep it at the next `start`, add \"{wanted}\" to the template's `plugins`."));
    }
    Ok((found.cluster.name, ran))
}

/// Runs a plugin, with any requirement that the cluster lacks, and enters those in the record.
pub(super) async fn add(txn: &mut ClusterTxn, config: &Config, wanted: &str) -> Result<Vec<String>> {
    let (ClusterAccess { cx, provider, cluster, .. }, mut record) = (txn.access.clone(), txn.record.clone());
    let mut plugins = plugin::load_for(config, &record.template, &[wanted.to_owned()], &|error| error)?;
    plugins
        .retain(|plugin| plugin.name == wanted || !record.plugins.iter().any(|had| had.name == plugin.name));
    let (at, end) = (record.plugins.iter().position(|plugin| plugin.name == wanted), record.plugins.len());
    record.plugins.splice(at.map_or(end..end, |at| at..at + 1), plugins.clone());
    record.make_secrets(|| cx.random.id());
    check_downloads(&*cx.web, &plugins).await?;
    if plugins.iter().any(|plugin| !plugin.ports.is_empty()) {
        let shared = [labels::FORMAT, labels::CLUSTER, labels::OWNER, labels::RUN];
        let labels = shared.iter().fold(Labels::default(), |all, key| all.with(key, cluster.label(key)));
        provider.resolve(&record.template).await?.prepare(&labels, &record.ports(), false).await?;
    }
    let hint = format!("{} is still running, with whatever the plugin had changed until then", cluster.name);
    let ran = cx.system.interrupts()?.until(1, txn.run_plugins(&record, &plugins)).await;
    ran.map_err(|error| error.hint(hint))?;
    Ok(plugins.into_iter().map(|plugin| plugin.name).collect())
}

/// These, or else all.
pub fn list(config: &Config, names: &[String]) -> Result<Vec<Value>> {
    names.iter().try_for_each(|name| check_known(config, name))?;
    let known = plugin::known_names(config);
    if names.is_empty() { &known } else { names }.iter().map(|name| describe(config, name)).collect()
}

fn describe(config: &Config, name: &str) -> Result<Value> {
    let settings = Settings::of(config, name);
    let Some(package) = settings.open()? else {
        return Ok(json!({
            "name": name, "source": "config", "description": "One script.", "requires": [], "options": [],
        }));
    };
    let manifest = &package.manifest;
    // The config's own values are not shown: they may be secrets.
    let options = manifest.option.iter().map(|(key, spec)| {
        json!({
            "name": key,
            "type": spec.kind,
            "default": spec.default,
            "required": spec.default.is_none(),
            "is_set": settings.sets(key),
            "description": spec.description,
        })
    });
    Ok(json!({
        "name": name,
        "source": if package.is_built_in { "built-in" } else { &package.origin },
        "description": manifest.description,
        "requires": manifest.requires,
        "options": options.collect::<Vec<_>>(),
    }))
}
