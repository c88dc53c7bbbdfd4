//! `results`.

use serde_json::json;

use super::globals::Globals;
use super::jobs::one_job;
use crate::model::{Error, Result};
use crate::ops::jobs;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster, if you have several; and the job
    #[arg(value_name = "JOB", required = true)]
    words: Vec<String>,
    /// Each task's file of JSON, JSON Lines or CSV, from the job's folder. {task} and each swept {NAME} are filled in
    #[arg(long, value_name = "PATH")]
    from: Option<String>,
    /// Sort by this column, lowest first; -COLUMN is highest first
    #[arg(long, value_name = "COLUMN", allow_hyphen_values = true)]
    sort: Option<String>,
    /// Print CSV
    #[arg(long)]
    csv: bool,
}

pub async fn run(globals: &Globals, Args { words, from, sort, csv }: Args) -> Result<()> {
    if csv && globals.json {
        return Err(Error::usage("--csv and --json cannot both be given").hint("remove one"));
    }
    let (name, id) = one_job(&words, "results [NAME] JOB --from PATH")?;
    let rows = jobs::results(&globals.lenient_env(), name, id, from.as_deref(), sort.as_deref()).await?;
    match (csv, globals.json) {
        (true, _) => ui::result(ui::jobs::results_csv(&rows)),
        (_, true) => ui::json(&json!(rows)),
        _ => ui::result(ui::jobs::results_table(&rows)),
    }
}
