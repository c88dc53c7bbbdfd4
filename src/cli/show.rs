//! `show`.

use std::collections::BTreeMap;

use serde_json::json;

use super::Globals;
use crate::error::{Context, Result};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// Default: the config's default template
    template: Option<String>,
}

pub fn run(globals: &Globals, args: Args) -> Result<()> {
    let config = globals.config()?;
    let (name, template) = globals.template(&config, args.template.as_deref())?;
    if globals.json {
        return ui::json(&json!(template));
    }
    let mut table = toml::Table::try_from(&template).context("cannot print the template")?;
    table["volumes"] = Vec::from_iter(template.volumes.iter().map(|volume| volume.name.clone())).into();
    drop_unset(&mut table);
    let cluster = toml::Table::from_iter([(name, table.into())]);
    ui::status(format!("# from {}", config.source.name));
    let volumes = BTreeMap::from_iter(template.volumes.iter().map(|volume| (&volume.name, &volume.table)));
    let volumes = toml::Table::try_from(volumes).context("cannot print the volumes")?;
    let mut file = toml::Table::from_iter([
        ("cluster".to_owned(), cluster.into()),
        ("volume".to_owned(), volumes.into()),
    ]);
    drop_unset(&mut file);
    ui::result(file.to_string().trim_end())
}

/// Leaves what a config could say, so that the output can be pasted into one.
fn drop_unset(table: &mut toml::Table) {
    table.retain(|_, value| {
        !value.as_array().is_some_and(Vec::is_empty) && !value.as_table().is_some_and(toml::Table::is_empty)
    });
    for (key, value) in table.iter_mut() {
        match value {
            toml::Value::Table(master) if key == "master" => {
                master.retain(|key, _| key != "gpus" && key != "max_price");
                drop_unset(master);
            }
            toml::Value::Array(groups) if key == "group" => {
                for group in groups.iter_mut().filter_map(toml::Value::as_table_mut) {
                    group.remove("disk");
                    drop_unset(group);
                }
            }
            _ => {}
        }
    }
}
