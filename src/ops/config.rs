//! `init` and `import`, which write a new config.

use std::path::{Path, PathBuf};

use crate::config::{self, import};
use crate::model::{Error, Result};
use crate::ports::{Context, Registry};

fn create(cx: &Context, path: &Path, text: &str, hint: &str) -> Result<()> {
    let exists = || Error::failed(format!("{} exists, and was left as it is", path.display())).hint(hint);
    if cx.files.create(path, text.as_bytes())? { Ok(()) } else { Err(exists()) }
}

/// Returns the file's path, and whether commands find it without `--config`.
pub fn init(cx: &Context, file: Option<PathBuf>) -> Result<(PathBuf, bool)> {
    let path = config::named_path(file.as_deref()).map_or_else(config::user_file, Ok)?;
    create(cx, &path, config::EXAMPLE, "edit it, or name another file")?;
    let is_default = config::locate(None).and_then(|it| it.canonicalize().ok()) == path.canonicalize().ok();
    Ok((path, is_default))
}

pub async fn import(
    cx: &Context,
    providers: &Registry,
    file: Option<String>,
    output: Option<&Path>,
) -> Result<import::Document> {
    let file = file.or_else(|| Some(import::usual_file()?.display().to_string()));
    let config =
        import::convert(&file.ok_or_else(|| Error::usage("which file?"))?, &*cx.web, providers).await?;
    output.map_or(Ok(()), |path| create(cx, path, &config.text, "name another file"))?;
    config.warnings.iter().for_each(|warning| cx.events.warn(warning));
    Ok(config)
}
