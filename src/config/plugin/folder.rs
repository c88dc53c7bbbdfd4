//! A plugin's files: embedded in the binary, or in a folder of the user's.

use std::collections::BTreeMap;
use std::path::Path;

use rust_embed::Embed;

use crate::model::{Error, Result};
use crate::ports::read_small;

pub const MANIFEST: &str = "plugin.toml";
const LARGEST: usize = 1 << 20;

#[derive(Embed)]
#[folder = "plugins"]
struct BuiltIns;

/// By path within the folder.
pub type Files = BTreeMap<String, Vec<u8>>;

pub fn built_in_names() -> Vec<String> {
    let suffix = format!("/{MANIFEST}");
    BuiltIns::iter().filter_map(|path| path.strip_suffix(&suffix).map(str::to_owned)).collect()
}

pub fn built_in(name: &str) -> Files {
    let prefix = format!("{name}/");
    let file =
        |path: &str| Some((path.strip_prefix(&prefix)?.to_owned(), BuiltIns::get(path)?.data.into_owned()));
    BuiltIns::iter().filter_map(|path| file(&path)).collect()
}

/// Everything but hidden files.
pub fn read(root: &Path) -> Result<Files> {
    if !root.join(MANIFEST).is_file() {
        return Err(Error::usage(format!("{} has no {MANIFEST}", root.display()))
            .hint("`path` names a plugin's folder, from the folder of the config"));
    }
    let (mut files, mut size) = (Files::new(), 0);
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let unreadable = |cause| Error::usage(format!("cannot read {}: {cause}", folder.display()));
        for entry in std::fs::read_dir(&folder).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let path = entry.path();
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            if entry.file_type().map_err(unreadable)?.is_dir() {
                folders.push(path);
            } else if path.is_file() {
                let content = read_small(&path, LARGEST as u64)?;
                size += content.len();
                files
                    .insert(path.strip_prefix(root).unwrap_or(&path).to_string_lossy().into_owned(), content);
            }
            if size > LARGEST {
                return Err(Error::usage(format!("{} holds more than the limit of 1 MB", root.display()))
                    .hint("declare large files as downloads in the manifest"));
            }
        }
    }
    Ok(files)
}
