//! `doctor` and `selftest`, which print findings.

use clap::builder::PossibleValuesParser;
use serde_json::{Value, json};

use super::Globals;
use crate::adapters;
use crate::adapters::fs::command_log;
use crate::model::{Activity, Cluster, Dollars, Finding, Gpus, ProviderName, Result};
use crate::ops::selftest::{self, Selftest};
use crate::ops::{doctor, report};
use crate::ui::{self, row};

#[derive(clap::Args)]
pub struct Args {
    /// A template, or with --report also a cluster. Default: the config's default template
    #[arg(value_name = "NAME")]
    template: Option<String>,
    /// Write a file to send with a bug report: versions, the template, the last calls and errors, and node logs
    #[arg(long)]
    pub report: bool,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let (env, name) = (globals.load(), args.template.as_deref());
    if !args.report {
        let findings = doctor::examine(&env, name).await?;
        globals.print(findings.iter().map(to_json).collect(), to_table(&findings))?;
        return doctor::verdict(&findings);
    }
    let overview = |cluster: &Cluster, nodes: &[Activity]| {
        let tables = [ui::clusters::node_table(cluster, None), ui::activity::to_table(nodes)];
        format!("{}\n{}", ui::clusters::heading(cluster), tables.join("\n"))
    };
    let path = report::write(&env, name, (to_table, overview)).await?;
    ui::status(
        "Keys and known secrets are removed. It names your account, addresses and paths, so read it before you send it.",
    );
    globals.print(json!({ "report": path }), &path)
}

fn status(finding: &Finding) -> &'static str {
    match (&finding.outcome, finding.is_warning) {
        (Ok(_), _) => "ok",
        (Err(_), true) => "warning",
        (Err(_), false) => "failed",
    }
}

/// The message, the details and the remedies.
fn words(finding: &Finding) -> (String, Vec<String>, Vec<String>) {
    match finding.outcome.clone() {
        Ok(message) => (message, Vec::new(), Vec::new()),
        Err(error) => (error.message, error.details, error.hints),
    }
}

fn to_table(findings: &[Finding]) -> String {
    let mut rows = Vec::new();
    for finding in findings {
        let (message, details, remedies) = words(finding);
        rows.push(row![finding.check, status(finding), message]);
        rows.extend(details.iter().flat_map(|detail| detail.lines()).map(|line| row!["", "", line]));
        rows.extend(remedies.iter().map(|remedy| row!["", "", format!("remedy: {remedy}")]));
    }
    ui::table(&["CHECK", "RESULT", "DETAIL"], rows)
}

fn to_json(finding: &Finding) -> Value {
    let (message, details, remedies) = words(finding);
    json!({ "check": finding.check, "status": status(finding), "message": message, "details": details, "remedies": remedies })
}

#[derive(clap::Args)]
pub struct SelftestArgs {
    /// Default: the default template's
    #[arg(long, value_parser = PossibleValuesParser::new(provider_names()), ignore_case = true, conflicts_with = "local")]
    provider: Option<String>,
    /// Give the workers these GPUs
    #[arg(long, value_name = "MODEL[:N]", num_args = 0..=1, default_missing_value = "L4:1")]
    gpus: Option<Gpus>,
    /// Two or more also show whether one spot launch numbers its nodes. Default: 1
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=8))]
    workers: Option<u32>,
    /// The most that it may cost. Default: 1, or 3 with GPUs
    #[arg(long, value_name = "DOLLARS")]
    budget: Option<Dollars>,
}

pub async fn selftest(globals: &Globals, args: SelftestArgs) -> Result<()> {
    let SelftestArgs { provider, gpus, workers, budget } = args;
    let provider = provider.map(|name| ProviderName(name.to_lowercase()));
    let request = Selftest { provider, gpus, workers, budget };
    let (findings, facts, verdict) = selftest::run(&globals.env()?, &request).await?;
    findings.iter().filter_map(|finding| finding.outcome.as_ref().err()).for_each(command_log::error);
    let check = |finding: &Finding| {
        let (message, details, hints) = words(finding);
        json!({ "name": finding.check, "ok": finding.outcome.is_ok(), "detail": ([vec![message], details, hints].concat().join("\n")) })
    };
    let table = ui::table(&["FACT", "FOUND"], facts.iter().map(|(name, value)| row![name, value]));
    let document =
        json!({ "checks": Value::from_iter(findings.iter().map(check)), "facts": Value::from_iter(facts) });
    globals.print(document, format!("{}\n\n{table}", to_table(&findings))).and(verdict)
}

fn provider_names() -> Vec<&'static str> {
    let providers = adapters::backends(ui::ask).into_iter().map(|it| it.capabilities());
    providers.filter(|it| !it.has_existing_hosts).map(|it| it.name).collect()
}
