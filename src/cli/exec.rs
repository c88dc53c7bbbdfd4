use serde_json::json;

use super::Globals;
use crate::model::Result;
use crate::ops::exec::{Exec, NodeOutput, exec};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster; not needed if you have only one
    name: Option<String>,
    /// What to run: one word is a line for the shell; several are passed as they are
    #[arg(last = true, required = true)]
    command: Vec<String>,
    /// Leave the master out
    #[arg(long, conflicts_with = "node")]
    workers: bool,
    /// Only this node; may be repeated
    #[arg(short, long, value_delimiter = ',')]
    node: Vec<String>,
    /// Run as this user instead of the cluster user
    #[arg(short, long)]
    user: Option<String>,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let request = Exec {
        command: &args.command,
        nodes: &args.node,
        only_workers: args.workers,
        user: args.user.as_deref(),
        captures: globals.json,
    };
    let (outputs, verdict) = exec(&globals.lenient_env(), args.name.as_deref(), request).await?;
    let document = |(node, status, captured): &NodeOutput| {
        json!({
            "node": node,
            "exit_code": status.as_ref().ok(),
            "error": status.as_ref().err().map(|error| &error.message),
            "stdout": String::from_utf8_lossy(&captured.stdout),
            "stderr": String::from_utf8_lossy(&captured.stderr),
            "truncated": captured.truncated,
        })
    };
    if globals.json {
        ui::json(&outputs.iter().map(document).collect())?;
    }
    verdict
}
