//! `init`.

use std::path::PathBuf;

use serde_json::json;

use super::Globals;
use crate::error::{Error, Result};
use crate::{config, state, ui};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write it. Default: --config, $GCLUSTER_CONFIG or ~/.config/gcluster/config.toml
    file: Option<PathBuf>,
}

pub fn run(globals: &Globals, args: Args) -> Result<()> {
    let path = args
        .file
        .or_else(|| config::named_path(globals.config.as_deref()))
        .map_or_else(state::user_config, Ok)?;
    let shown = path.display();
    if !state::create_file(&path, config::EXAMPLE.as_bytes())? {
        return Err(Error::failed(format!("{shown} exists, and was left as it is"))
            .hint("edit it, or name another file"));
    }
    if globals.json {
        return ui::json(&json!({ "path": shown.to_string() }));
    }
    ui::result(format!("Wrote {shown}"))?;
    let is_found =
        config::locate(None).and_then(|found| found.canonicalize().ok()) == path.canonicalize().ok();
    let flag = if is_found { String::new() } else { format!(" --config {shown}") };
    ui::status(format!(
        "Next: edit it, then `gcluster{flag} start smallcluster --dry-run` shows the plan and the price."
    ));
    Ok(())
}
