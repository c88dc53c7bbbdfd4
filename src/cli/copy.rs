//! `put`, `get` and `sync`.

use std::ffi::OsString;

use indicatif::HumanBytes;
use serde_json::json;

use super::globals::{Globals, check_count};
use crate::model::{Result, text};
use crate::ops::files::{self, CopyStats};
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
pub struct SyncArgs {
    /// The cluster, if you have several; the folder (default: this one); and the one on the node (default: of
    /// the same name, in the home)
    #[arg(value_name = "PATH")]
    words: Vec<OsString>,
    /// Also delete what is only on the node, unless .gitignore names it
    #[arg(long)]
    delete: bool,
    #[command(flatten)]
    on: Where,
}

pub async fn put(globals: &Globals, args: Args) -> Result<()> {
    check_count(&args.words, 2..=usize::MAX, "put [NAME] LOCAL... REMOTE")?;
    let (session, stats) = files::put(&globals.lenient_env(), &args.words, args.on.choice()).await?;
    print(globals, "to", &session, stats)
}

pub async fn get(globals: &Globals, args: Args) -> Result<()> {
    check_count(&args.words, 2..=usize::MAX, "get [NAME] REMOTE... LOCAL")?;
    let (session, stats) = files::get(&globals.lenient_env(), &args.words, args.on.choice()).await?;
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

pub async fn sync(globals: &Globals, SyncArgs { words, delete, on }: SyncArgs) -> Result<()> {
    check_count(&words, 0..=3, "sync [NAME] [DIR] [REMOTE]")?;
    let (session, sent, deleted) = files::sync(&globals.lenient_env(), &words, on.choice(), delete).await?;
    let (name, node) = (&session.access.cluster.name, session.node.name());
    if globals.json {
        return ui::json(&json!({ "name": name, "node": node, "sent": sent, "deleted": deleted }));
    } else if delete {
        ui::status(format!("Deleted {} there.", text::count(deleted, "path")));
    }
    Ok(())
}
