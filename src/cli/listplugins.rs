//! `listplugins`.

use serde_json::{Value, json};

use super::Globals;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::plugin::{self, Settings};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// Only these plugins
    #[arg(value_name = "PLUGIN")]
    names: Vec<String>,
}

pub fn run(globals: &Globals, args: Args) -> Result<()> {
    let config = globals.config()?;
    let known = plugin::known_names(&config);
    if let Some(name) = args.names.iter().find(|name| !known.contains(name)) {
        return Err(Error::usage(format!("there is no plugin `{name}`")).suggest(name, &known));
    }
    let names = if args.names.is_empty() { &known } else { &args.names };
    let plugins = names.iter().map(|name| describe(&config, name)).collect::<Result<Vec<_>>>()?;
    match globals.json {
        true => ui::json(&json!(plugins)),
        false => ui::result(plugins.iter().map(ui::plugins::to_text).collect::<Vec<_>>().join("\n\n")),
    }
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
