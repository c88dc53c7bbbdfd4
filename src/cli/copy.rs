//! `put`, `get` and `sync`.

use std::ffi::OsString;
use std::path::Path;

use indicatif::HumanBytes;
use serde_json::json;

use super::access::Visit;
use super::globals::{Globals, check_count};
use crate::error::{Error, Result};
use crate::ui;
use crate::work::put::Parcel;
use crate::work::sync::Sync;
use crate::work::{Tally, get};

#[derive(clap::Args)]
pub struct Where {
    /// The node's name, number, id or address
    #[arg(short, long, default_value = "master")]
    node: String,
    /// Act as this user instead of the cluster user
    #[arg(short, long)]
    user: Option<String>,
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

async fn visit<'a>(
    globals: &Globals,
    words: &'a [OsString],
    least: usize,
    on: &Where,
) -> Result<(Visit, &'a [OsString])> {
    let config = globals.lenient_config();
    let (found, rest) = globals.find_leading(&config, words, least).await?;
    Ok((Visit::open(found, &config, &on.node, on.user.as_deref()).await?, rest))
}

pub async fn put(globals: &Globals, args: Args) -> Result<()> {
    check_count(&args.words, 2..=usize::MAX, "put [NAME] LOCAL... REMOTE")?;
    let (visit, paths) = visit(globals, &args.words, 2, &args.on).await?;
    let (sources, target) = paths.split_at(paths.len() - 1);
    let parcel = Parcel::list(sources)?;
    let tally = parcel.tally;
    parcel.send(&visit.remote, &target[0]).await?;
    report(globals, &visit, "to", tally)
}

pub async fn get(globals: &Globals, args: Args) -> Result<()> {
    check_count(&args.words, 2..=usize::MAX, "get [NAME] REMOTE... LOCAL")?;
    let (visit, paths) = visit(globals, &args.words, 2, &args.on).await?;
    let (sources, target) = paths.split_at(paths.len() - 1);
    report(globals, &visit, "from", get::get(&visit.remote, sources, Path::new(&target[0])).await?)
}

fn report(globals: &Globals, visit: &Visit, direction: &str, Tally { files, bytes }: Tally) -> Result<()> {
    let (name, node) = (&visit.cluster.name, visit.node.name());
    if globals.json {
        return ui::json(&json!({ "name": name, "node": node, "files": files, "bytes": bytes }));
    }
    ui::status(format!(
        "Copied {} ({}) {direction} {node} of {name}.",
        ui::count(files, "file"),
        HumanBytes(bytes)
    ));
    Ok(())
}

pub async fn sync(globals: &Globals, args: SyncArgs) -> Result<()> {
    check_count(&args.words, 0..=3, "sync [NAME] [DIR] [REMOTE]")?;
    let (visit, paths) = visit(globals, &args.words, 0, &args.on).await?;
    if paths.len() > 2 {
        return Err(Error::usage(format!("there is no cluster {}", paths[0].display()))
            .hint("`gcluster listclusters` shows what there is"));
    }
    let source = paths.first().map_or(Path::new("."), Path::new);
    let mut sync = Sync::new(source, paths.get(1).map(OsString::as_os_str))?;
    let deleted = if args.delete { sync.prune(&visit.remote).await? } else { 0 };
    let sent = send(&visit, &sync).await?;
    if globals.json {
        return ui::json(
            &json!({ "name": visit.cluster.name, "node": visit.node.name(), "sent": sent, "deleted": deleted }),
        );
    }
    if args.delete {
        ui::status(format!("Deleted {} there.", ui::count(deleted, "path")));
    }
    Ok(())
}

pub async fn send(visit: &Visit, sync: &Sync) -> Result<usize> {
    let sent = sync.send(&visit.remote, &visit.ssh_command()?, &visit.folder()?).await?;
    let target = sync.target.to_string_lossy();
    let target = target.strip_prefix("./").map_or(target.to_string(), |path| format!("~/{path}"));
    ui::status(format!("Sent {} to {target} on {}.", ui::count(sent, "changed file"), visit.node.name()));
    Ok(sent)
}
