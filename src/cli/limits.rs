//! `limits`, and the same flags of `start`.

use super::Globals;
use crate::model::{Dollars, OrOff, Result, Span};
use crate::ops::limits::{LimitChanges, LimitReport, limits};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster; not needed if you have only one
    name: Option<String>,
    #[command(flatten)]
    limits: Flags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits, each of which can be `off`")]
pub struct Flags {
    /// Power off when the whole cluster has been idle this long, such as 30m
    #[arg(long, value_name = "TIME")]
    idle_timeout: Option<OrOff<Span>>,
    /// Power off this long after the first launch
    #[arg(long, value_name = "TIME")]
    max_lifetime: Option<OrOff<Span>>,
    /// Power off before the cluster's whole life has cost this much
    #[arg(long, value_name = "DOLLARS")]
    budget: Option<OrOff<Dollars>>,
}

impl Flags {
    pub fn changes(&self) -> LimitChanges {
        LimitChanges { idle_timeout: self.idle_timeout, max_lifetime: self.max_lifetime, budget: self.budget }
    }
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let LimitReport { cluster, change, nodes } =
        limits(&globals.lenient_env(), args.name.as_deref(), args.limits.changes()).await?;
    if let Some((template, deadline, now)) = change {
        ui::status(ui::limits::describe(&template, deadline.as_ref(), now));
    }
    let name = &cluster.name;
    let mut document = ui::limits::to_json(&cluster);
    document["nodes"] = nodes.iter().map(ui::activity::to_json).collect();
    let mut lines = vec![format!("{name}: {}", ui::limits::summary(&cluster).unwrap_or_default())];
    lines.extend((!nodes.is_empty()).then(|| ui::activity::to_table(&nodes)));
    lines.extend(ui::activity::failures(name, nodes.iter().map(|it| (&it.node, &it.failing_probes))));
    globals.print(document, lines.join("\n"))
}
