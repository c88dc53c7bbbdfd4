//! `interrupt`: a rehearsal of what the cloud does to a spot worker.

use serde_json::json;

use super::access::Visit;
use super::globals::{Globals, check_count};
use crate::config::values::{OrOff, Span};
use crate::error::{Error, Result};
use crate::{node, ui};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster, if you have several; and the worker
    #[arg(value_name = "NODE", required = true)]
    words: Vec<String>,
    /// How long before its end the node is warned; `off` ends it without a warning
    #[arg(long, value_name = "TIME", default_value = "2m")]
    notice: OrOff<Span>,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    check_count(&args.words, 1..=2, "interrupt [NAME] NODE")?;
    let (config, (name, worker)) = (globals.lenient_config(), args.words.split_at(args.words.len() - 1));
    let found = globals.find(&config, name.first().map(String::as_str), false).await?;
    let (provider, doomed) = (found.provider.clone(), found.cluster.node(&worker[0])?.clone());
    let (name, worker) = (doomed.cluster(), doomed.name());
    if doomed.is_master() {
        return Err(Error::usage("only a worker can be interrupted: the home folder is on the master"));
    }
    if !globals.yes && !provider.place().is_local() {
        ui::confirm(
            &[format!("{worker} of {name} will be terminated, with all files on it.")],
            "Interrupt?",
        )?;
    }
    if let Some(notice) = args.notice.0 {
        let visit = Visit::open(found, &config, &doomed.id, Some("root")).await?;
        visit.remote.ask(node::GIVE_NOTICE, &[""], b"").await?;
        ui::status(format!(
            "{worker} has its notice: it takes no new job, and its jobs get SIGTERM. It ends in {notice}."
        ));
        // As with a real notice, nothing takes it back.
        tokio::select! { () = tokio::time::sleep(notice.0) => {}, _ = tokio::signal::ctrl_c() => {} }
    }
    provider.terminate(std::slice::from_ref(&doomed)).await?;
    if globals.json {
        return ui::json(&json!({ "name": name, "node": worker, "id": doomed.id }));
    }
    ui::result(format!("{worker} of {name} is lost."))?;
    ui::status(format!(
        "`heal = true`, `gcluster watch {name}` or `{}` replaces it.",
        doomed.start_command()
    ));
    Ok(())
}
