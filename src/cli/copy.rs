//! `put`, `get` and `sync`.

use std::ffi::OsString;

use indicatif::HumanBytes;
use serde_json::json;

use super::globals::{Globals, check_count};
use crate::model::{Result, text};
use crate::ops::files::{self, CopyStats, GetFlags, ProjectFlags};
use crate::ops::{NodeChoice, UserSession};
use crate::ui;

#[derive(clap::Args)]
pub struct Where {
    /// The node's name, number, id or address
    #[arg(short, long, default_value = "master")]
    node: String,
    /// Act as this user instead of the cluster user
    #[arg(short, long)]
    user: Option<String>,
}

impl Where {
    fn choice(&self) -> NodeChoice<'_> {
        NodeChoice { node: &self.node, user: self.user.as_deref() }
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// The cluster, if you have several; what to copy; and where to. On the node, paths start at the home
    #[arg(value_name = "PATH", required = true)]
    words: Vec<OsString>,
    #[command(flatten)]
    on: Where,
}

#[derive(clap::Args)]
pub struct GetArgs {
    #[command(flatten)]
    paths: Args,
    /// Paths start in this job's folder, and may have its {task} and {NAME}. With LOCAL alone: all that it wrote in its snapshot
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// Keep each path's folders, as `cp --parents` does
    #[arg(long)]
    parents: bool,
    /// Leave out what matches, at any depth, such as '*.pt'; may be repeated
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// Fetch only the files whose size or time differs from your copy's
    #[arg(long)]
    update: bool,
}

#[derive(clap::Args)]
pub struct SyncArgs {
    /// The cluster, if you have several; the folder (default: this one); and the one on the node (default: of
    /// the same name, in the home)
    #[arg(value_name = "PATH")]
    words: Vec<OsString>,
    /// Also delete what is only on the node, unless git ignores it
    #[arg(long)]
    delete: bool,
    /// Also send what git ignores
    #[arg(long, conflicts_with = "delete")]
    no_ignore: bool,
    /// For a link that leads out of the folder, send what it points to
    #[arg(long)]
    follow_links: bool,
    #[command(flatten)]
    on: Where,
}

pub async fn put(globals: &Globals, args: Args) -> Result<()> {
    check_count(&args.words, 2..=usize::MAX, "put [NAME] LOCAL... REMOTE")?;
    let (session, stats) = files::put(&globals.lenient_env(), &args.words, args.on.choice()).await?;
    print(globals, "to", &session, stats)
}

pub async fn get(globals: &Globals, args: GetArgs) -> Result<()> {
    let GetArgs { paths: Args { words, on }, job, parents, exclude, update } = args;
    check_count(&words, if job.is_some() { 1 } else { 2 }..=usize::MAX, "get [NAME] REMOTE... LOCAL")?;
    let flags =
        GetFlags { keeps_parents: parents, excluded: exclude, only_changed: update, ..GetFlags::default() };
    let (session, stats) =
        files::get(&globals.lenient_env(), &words, on.choice(), job.as_deref(), flags).await?;
    print(globals, "from", &session, stats)
}

fn print(globals: &Globals, direction: &str, session: &UserSession, stats: CopyStats) -> Result<()> {
    let (name, node) = (&session.access.cluster.name, session.node.name());
    if globals.json {
        return ui::json(&json!({ "name": name, "node": node, "files": stats.files, "bytes": stats.bytes }));
    }
    let files = text::count(stats.files, "file");
    ui::status(format!("Copied {files} ({}) {direction} {node} of {name}.", HumanBytes(stats.bytes)));
    Ok(())
}

pub async fn sync(globals: &Globals, args: SyncArgs) -> Result<()> {
    let SyncArgs { words, delete, no_ignore: sends_ignored, follow_links: follows_links, on } = args;
    let flags = ProjectFlags { sends_ignored, follows_links };
    check_count(&words, 0..=3, "sync [NAME] [DIR] [REMOTE]")?;
    let (session, sent, deleted) =
        files::sync(&globals.lenient_env(), &words, on.choice(), flags, delete).await?;
    let (name, node) = (&session.access.cluster.name, session.node.name());
    if globals.json {
        return ui::json(&json!({ "name": name, "node": node, "sent": sent, "deleted": deleted }));
    } else if delete {
        ui::status(format!("Deleted {} there.", text::count(deleted, "path")));
    }
    Ok(())
}
