//! `--set KEY=VALUE`.

use std::collections::BTreeSet;

use toml::{Table, Value};

use super::Config;
use super::file::Layer;
use super::source::explain;
use crate::model::{Error, Result};

impl Config {
    /// Puts plugins' options in this config, and returns what the other settings change in a template, and those plugins.
    pub fn apply(&mut self, settings: &[String]) -> Result<(Layer, Vec<String>)> {
        let (mut all, mut plugins) = (Table::new(), BTreeSet::new());
        for setting in settings {
            let (key, value) = parse(setting)?;
            let path = Vec::from_iter(key.splitn(if key.starts_with("plugin.") { 3 } else { 2 }, '.'));
            match path[..] {
                ["plugin", name, option] => {
                    plugins.insert(name.to_lowercase());
                    self.file
                        .plugin
                        .entry(name.to_lowercase())
                        .or_default()
                        .insert(snake_case(option), value);
                }
                _ => {
                    insert(&mut all, &path, value).map_err(|error| error.detail(format!("in --set {key}")))?
                }
            }
        }
        let mut layer = read(all)?;
        let paths = layer.user_data.iter_mut().chain(&mut layer.env_file).flatten();
        for path in paths.filter(|path| !path.starts_with("~")) {
            *path = std::path::absolute(&path).unwrap_or_default();
        }
        Ok((layer, Vec::from_iter(plugins)))
    }
}

/// Every key takes its value as text too, so only what looks like TOML is read as that.
fn parse(setting: &str) -> Result<(&str, Value)> {
    let example = "for example: --set idle_timeout=30m, or --set master.instance_type=m7i.xlarge";
    let (key, text) =
        setting.split_once('=').ok_or_else(|| Error::usage("--set takes KEY=VALUE").hint(example))?;
    let (key, text) = (key.trim(), text.trim());
    if !text.starts_with(['[', '{', '"', '\'']) {
        return Ok((key, text.into()));
    }
    let value = text.parse().map_err(|error: toml::de::Error| {
        Error::usage(format!("the value of --set {key} is not TOML: {}", error.message()))
            .hint("your shell may have removed its quotes; a list can also be written a,b")
    })?;
    Ok((key, value))
}

fn snake_case(key: &str) -> String {
    key.to_lowercase().replace('-', "_")
}

fn insert(all: &mut Table, path: &[&str], value: Value) -> Result<()> {
    let key = snake_case(path[0]);
    if key == "extends" {
        return Err(Error::usage("`extends` cannot be set by a flag").hint("-c names the template"));
    }
    let value = match path.get(1) {
        Some(inner) => {
            let mut table = all.get(&key).and_then(Value::as_table).cloned().unwrap_or_default();
            table.insert(if key == "master" { snake_case(inner) } else { (*inner).to_owned() }, value);
            table.into()
        }
        None => value,
    };
    all.insert(key, value);
    read(all.clone()).map(drop)
}

fn read(table: Table) -> Result<Layer> {
    table.try_into().map_err(|error: toml::de::Error| explain(error.message()))
}
