//! Copies files from a node. The node is not trusted to name paths, and nothing gets its name until it is whole.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use super::put::name_of;
use super::selection::{GetFlags, Listed, exclude};
use super::stage::{Merge, Stage, is_folder};
use super::{CopyStats, fields, list, on_node};
use crate::model::{Error, ErrorContext, Result, text};
use crate::ports::{Context, Events, ProgressKind, Remote};

const GONE: &str = "No such file or directory";
const WHEN_WRITTEN: &str = "your own copy is as it was; run this again once the node has finished writing";

/// One tar stream.
struct Part<'a> {
    source: &'a OsStr,
    to: PathBuf,
    /// As `get.sh` takes it.
    mode: &'static str,
    /// Within `source`, with their times. Empty for all of it.
    chosen: BTreeMap<PathBuf, SystemTime>,
}

pub async fn get(
    cx: &Context,
    remote: &Remote,
    sources: &[OsString],
    target: &Path,
    flags: &GetFlags,
) -> Result<CopyStats> {
    let (rules, start) = (flags.exclusions()?, flags.folder.as_deref().unwrap_or(OsStr::new(".")));
    let mut arguments = vec![start.to_owned(), flags.is_selective().to_string().into()];
    arguments.extend(sources.iter().map(|source| on_node(source)));
    let reply = remote.ask(include_str!("scripts/find.sh"), &arguments, b"").await?;
    let mut listing = Vec::from_iter(fields(&reply).filter_map(Listed::parse));
    let is_folder = target.is_dir()
        || target.as_os_str().as_encoded_bytes().ends_with(b"/")
        || flags.keeps_parents
        || listing.iter().filter(|it| it.is_source).count() > 1;
    exclude(&mut listing, &rules);
    if let Some(snapshot) = flags.snapshot.as_ref().filter(|_| flags.only_output) {
        let output = snapshot.output(remote, start).await?;
        listing.retain(|it| it.is_source || output.contains(&it.plain()));
    }
    let (parts, bytes) = match flags.keeps_parents {
        true => with_parents(&listing, target, flags)?,
        false => by_name(&listing, target, is_folder, flags)?,
    };
    let folder = if is_folder { target } else { target.parent().unwrap_or(target) };
    let stats = copy(cx, remote, start, folder, parts, bytes).await?;
    if let Some(snapshot) = &flags.snapshot {
        let files = listing.iter().filter(|it| !it.is_folder && it.path.is_relative());
        snapshot.note_fetched(remote, &Vec::from_iter(files.flat_map(Listed::to_fetched))).await;
    }
    Ok(stats)
}

/// A part for each source. Also returns their bytes.
fn by_name<'a>(
    listing: &[Listed<'a>],
    target: &Path,
    is_folder: bool,
    flags: &GetFlags,
) -> Result<(Vec<Part<'a>>, u64)> {
    let (mut parts, mut bytes, mut names) = (Vec::new(), 0_u64, BTreeSet::new());
    for group in listing.chunk_by(|_, next| !next.is_source) {
        let source = group[0].path;
        let path = name_of(source.as_os_str()).filter(|_| is_folder).map(|name| target.join(name));
        if let Some(path) = path.as_ref().filter(|path| !names.insert(path.to_path_buf())) {
            return Err(Error::usage(format!("two of these would be {}", path.display()))
                .hint("--parents keeps the folders that they are in"));
        }
        // With the dot, a target that is itself a link to a folder is followed.
        let to = path.unwrap_or(if is_folder { target.join(".") } else { target.to_owned() });
        let mut chosen = BTreeMap::new();
        for it in group {
            let inner = it.path.strip_prefix(source).unwrap_or(it.path);
            if !flags.only_changed || !it.is_at(&PathBuf::from_iter(to.iter().chain(inner))) {
                bytes = bytes.saturating_add(it.size);
                chosen.insert(inner.to_owned(), it.modified);
            }
        }
        if !chosen.is_empty() {
            chosen.retain(|_, _| flags.is_selective());
            let mode = if flags.is_selective() && group[0].is_folder { "listed" } else { "whole" };
            parts.push(Part { source: source.as_os_str(), to, mode, chosen });
        }
    }
    Ok((parts, bytes))
}

/// However many sources there are, they come in a few parts.
fn with_parents<'a>(listing: &[Listed], target: &Path, flags: &GetFlags) -> Result<(Vec<Part<'a>>, u64)> {
    let (mut groups, mut bytes) = (BTreeMap::<_, BTreeMap<_, _>>::new(), 0_u64);
    for it in listing {
        if it.path.components().any(|part| part == Component::ParentDir) {
            return Err(Error::usage(format!("--parents cannot keep the `..` in {}", it.path.display()))
                .hint("give the full path"));
        } else if !flags.only_changed || !it.is_at(&target.join(it.plain())) {
            bytes = bytes.saturating_add(it.size);
            let key = (
                if it.path.is_absolute() { "/" } else { "." },
                if it.is_source { "named" } else { "listed" },
            );
            groups.entry(key).or_default().insert(it.plain(), it.modified);
        }
    }
    let part =
        |((source, mode), chosen)| Part { source: OsStr::new(source), to: target.join("."), mode, chosen };
    // A folder comes before what is in it.
    Ok((groups.into_iter().rev().map(part).collect(), bytes))
}

async fn copy(
    cx: &Context,
    remote: &Remote,
    start: &OsStr,
    folder: &Path,
    parts: Vec<Part<'_>>,
    bytes: u64,
) -> Result<CopyStats> {
    let meter = cx.events.progress(ProgressKind::Bytes(bytes));
    let (interrupts, mut stats, mut left_out) = (cx.system.interrupts()?, CopyStats::default(), Vec::new());
    Stage::remove_abandoned(&Path::new(".").join(folder));
    for Part { source, to, mode, chosen } in parts {
        let stage = Stage::new(folder).context(format!("cannot write in {}", folder.display()))?;
        let (arguments, top) = ([source, start, OsStr::new(mode)], stage.top());
        let warnings = stage.fill(remote, arguments, &list(chosen.keys()), &meter, &interrupts).await?;
        let is_unread = |line: &&String| line.contains(": Warning: Cannot ") && !line.ends_with(GONE);
        if let Some(line) = warnings.iter().find(is_unread) {
            return Err(Error::failed(line.replace(": Warning:", ":")));
        }
        let changed = changed_files(&top, &warnings, &cx.events).ok_or_else(|| {
            let message = format!("{} changed while it was read, and was not copied", source.display());
            Error::failed(message).details(warnings.into_iter().take(10)).hint(WHEN_WRITTEN)
        })?;
        let times = chosen.into_iter().map(|(path, time)| (top.join(path), time)).collect();
        Merge { skipped: &changed, times, stats: &mut stats }.run(&top, &to)?;
        let names = changed.iter().flat_map(|path| path.strip_prefix(&top));
        left_out.extend(names.map(|name| Path::new(source).iter().chain(name).collect::<PathBuf>()));
    }
    if left_out.is_empty() {
        return Ok(stats);
    }
    let (changed, copied) = (text::count(left_out.len(), "file"), text::count(stats.files, "other file"));
    Err(Error::failed(format!("left out {changed} that changed while being read, and copied {copied}"))
        .details(left_out.iter().map(|path| path.display().to_string()))
        .hint(WHEN_WRITTEN))
}

/// The files under `top` that tar saw change. None if one of its warnings fits no file there.
fn changed_files(top: &Path, warnings: &[String], events: &Events) -> Option<BTreeSet<PathBuf>> {
    let mut changed = BTreeSet::new();
    for line in warnings {
        let (name, what) = line.split_once("tar: ")?.1.rsplit_once(": ")?;
        let path = if is_folder(top) { top.join(name) } else { top.to_owned() };
        if what.ends_with(" ignored") || what == "File removed before we read it" || what == GONE {
            events.warn(line);
        } else if !path.symlink_metadata().ok()?.is_dir() {
            changed.insert(path);
        }
    }
    Some(changed)
}
