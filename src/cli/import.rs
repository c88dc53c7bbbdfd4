//! `import`.

use std::path::PathBuf;

use serde_json::json;

use super::Globals;
use crate::error::{Error, Result};
use crate::{import, state, ui};

#[derive(clap::Args)]
pub struct Args {
    /// A path or a URL. Default: $STARCLUSTER_CONFIG, or ~/.starcluster/config
    file: Option<String>,
    /// Write the result to this new file, instead of printing it
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let file = args.file.or_else(|| Some(import::usual_file()?.display().to_string()));
    let converted = import::convert(&file.ok_or_else(|| Error::usage("which file?"))?).await?;
    if let Some(path) = &args.output
        && !state::create_file(path, converted.text.as_bytes())?
    {
        return Err(Error::failed(format!("{} exists, and was left as it is", path.display()))
            .hint("name another file"));
    }
    converted.warnings.iter().for_each(ui::warn);
    match (globals.json, args.output.map(|path| path.display().to_string())) {
        (true, path) => {
            ui::json(&json!({ "path": path, "config": converted.text, "warnings": converted.warnings }))
        }
        (false, Some(path)) => ui::result(format!(
            "Wrote {path}. `gcluster --config {path} doctor` checks it against your account."
        )),
        (false, None) => ui::result(converted.text.trim_end()),
    }
}
