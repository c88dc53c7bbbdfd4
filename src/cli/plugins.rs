//! `listplugins` and `runplugin`.

use serde_json::json;

use super::Globals;
use crate::model::Result;
use crate::{ops, ui};

pub fn list(globals: &Globals, names: &[String]) -> Result<()> {
    let plugins = ops::plugins::list(&globals.env()?.config, names)?;
    globals.print(json!(plugins), Vec::from_iter(plugins.iter().map(ui::plugins::to_text)).join("\n\n"))
}

#[derive(clap::Args)]
pub struct RunArgs {
    /// A built-in, or a plugin of the config's
    plugin: String,
    /// The cluster; not needed if you have only one
    name: Option<String>,
}

pub async fn run(globals: &Globals, args: RunArgs) -> Result<()> {
    let (name, ran) = ops::plugins::run(&globals.env()?, args.name.as_deref(), &args.plugin).await?;
    globals.print(json!({ "name": name, "plugins": ran }), format!("Ran {} on {name}.", ran.join(", ")))
}
