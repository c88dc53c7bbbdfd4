//! `init`, `import` and `show`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::json;

use super::Globals;
use crate::model::{ErrorContext, Result};
use crate::{ops, ui};

pub fn init(globals: &Globals, file: Option<PathBuf>) -> Result<()> {
    let (path, is_default) = ops::config::init(&globals.context(), file.or(globals.config.clone()))?;
    let path = path.display().to_string();
    globals.print(json!({ "path": path }), format!("Wrote {path}"))?;
    let flag = if is_default { String::new() } else { format!(" --config {path}") };
    let command = format!("gcluster{flag} start smallcluster --dry-run");
    globals.note(format!("Next: edit it, then `{command}` shows the plan and the price."));
    Ok(())
}

#[derive(clap::Args)]
pub struct ImportArgs {
    /// A path or a URL. Default: $STARCLUSTER_CONFIG, or ~/.starcluster/config
    file: Option<String>,
    /// Write the result to this new file, instead of printing it
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub async fn import(globals: &Globals, ImportArgs { file, output }: ImportArgs) -> Result<()> {
    let config =
        ops::config::import(&globals.context(), &globals.providers(), file, output.as_deref()).await?;
    let path = output.map(|path| path.display().to_string());
    let wrote =
        |path| format!("Wrote {path}. `gcluster --config {path} doctor` checks it against your account.");
    let text = path.as_ref().map_or_else(|| config.text.trim_end().to_owned(), wrote);
    globals.print(json!({ "path": path, "config": config.text, "warnings": config.warnings }), text)
}

pub fn show(globals: &Globals, template: Option<&str>) -> Result<()> {
    let env = globals.env()?;
    let (name, template, _) = env.template(template)?;
    let template = template.redacted();
    if globals.json {
        return ui::json(&json!(template));
    }
    let mut table = toml::Table::try_from(&template).context("cannot print the template")?;
    table["volumes"] = Vec::from_iter(template.volumes.iter().map(|volume| volume.name.clone())).into();
    drop_unset(&mut table);
    let cluster = toml::Table::from_iter([(name, table.into())]);
    ui::status(format!("# from {}", env.config.source.name));
    let volumes = BTreeMap::from_iter(template.volumes.iter().map(|volume| (&volume.name, &volume.table)));
    let volumes = toml::Table::try_from(volumes).context("cannot print the volumes")?;
    let mut file =
        toml::Table::from_iter([("cluster".into(), cluster.into()), ("volume".into(), volumes.into())]);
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
                master.retain(|key, _| !["gpus", "cpus", "max_price"].contains(&key));
                drop_unset(master);
            }
            toml::Value::Array(groups) if key == "group" => {
                for group in groups.iter_mut().filter_map(toml::Value::as_table_mut) {
                    group.retain(|key, _| key != "disk" && key != "cpus");
                    drop_unset(group);
                }
            }
            _ => {}
        }
    }
}
