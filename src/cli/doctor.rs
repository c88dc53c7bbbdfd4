//! `doctor`.

use serde_json::json;

use super::Globals;
use crate::config::{Config, Template};
use crate::engine::{Program, volumes};
use crate::error::{Error, Result};
use crate::node::Boot;
use crate::node::guard::Orders;
use crate::plan::Ladder;
use crate::provider::labels::{self, Labels};
use crate::provider::{self, Finding, Launch, Place, Provider};
use crate::ssh::{KeySource, LoginKey};
use crate::{names, plugin, ui};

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
    match args.report {
        true => super::report::write(globals, args.template.as_deref()).await,
        false => report(globals, &examine(globals, args.template.as_deref()).await?),
    }
}

pub async fn examine(globals: &Globals, template: Option<&str>) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let (config, fault) = Config::load_leniently(globals.config.as_deref());
    let template = fault.map_or_else(|| globals.template(&config, template), Err);
    let summary = template.as_ref().map(|(name, _)| format!("the template {name} in {}", config.source.name));
    findings.push(Finding::new("config", summary.map_err(Error::clone)));
    let template = template.ok().map(|(_, template)| template);
    if let Some(template) = &template {
        findings.push(Finding::new("key", key(&config, template).await));
    }
    findings.push(Finding::new("ssh", openssh().await));

    let place = template
        .as_ref()
        .map_or_else(|| globals.ec2_place(&config, None), |it| globals.place_of(&config, it));
    findings.push(match provider::open(&Place::local(), &config).await?.observe(None).await {
        Err(error) if !place.is_local() => Finding::doubt("docker", error.hint("only --local needs it")),
        outcome => Finding::new("docker", outcome.map(|_| "it answers".to_owned())),
    });
    if !place.is_local() {
        let identity = async {
            let provider = provider::open(&place, &config).await?;
            provider.place().check_supported()?;
            Ok((format!("{} in {}", provider.owner().await?, provider.place()), provider))
        };
        let identity: Result<_> = identity.await;
        findings.push(Finding::new(
            "credentials",
            identity.as_ref().map(|(who, _)| who.clone()).map_err(Error::clone),
        ));
        if let (Ok((_, provider)), Some(template)) = (identity, &template) {
            findings.extend(
                rehearse(&*provider, template, &config)
                    .await
                    .unwrap_or_else(|error| vec![Finding::new("launch", Err(error))]),
            );
        }
    }
    Ok(findings)
}

async fn key(config: &Config, template: &Template) -> Result<String> {
    match config.key_of(template)? {
        KeySource::Managed if !crate::state::managed_key()?.exists() => {
            Ok("gcluster makes one on first use".into())
        }
        source => LoginKey::load(&source).await.map(|key| format!("a usable {} key", key.public.algorithm())),
    }
}

pub async fn openssh() -> Result<String> {
    let output = tokio::process::Command::new("ssh").arg("-V").output().await;
    let missing = |_| {
        Error::failed("there is no `ssh` on your PATH").hint("install OpenSSH's client, which logins use")
    };
    Ok(String::from_utf8_lossy(&output.map_err(missing)?.stderr).trim().to_owned())
}

/// Plans the launch as `start` would, and asks the provider whether it would be allowed.
async fn rehearse(provider: &dyn Provider, template: &Template, config: &Config) -> Result<Vec<Finding>> {
    let site = provider.survey(template).await?;
    let launches = Ladder::new(template, &site.survey().offers, &[])?.forecast(&[])?;
    let labels = Labels::default().with(labels::CLUSTER, format!("doctor-{}", &names::random_id()[..8]));
    let boot = Boot::new(template, ["", ""], &Orders::new(template, None, 0, 0), false);
    let launch = |(gap, offer): (crate::plan::Gap, _)| Launch {
        token: names::random_id(),
        first: gap.first,
        count: gap.count,
        least: gap.count,
        offer,
        labels: labels.clone(),
        boot: boot.clone(),
    };
    let launches: Vec<Launch> = launches.into_iter().map(launch).collect();
    let zone = launches.first().map_or("", |launch| &launch.offer.zone);
    let network =
        format!("the types, the image and a subnet are there, in {zone}. {}", site.survey().notes.join(" "));
    let mut findings = vec![Finding::new("network", Ok(network))];
    if !template.volumes.is_empty() {
        let found = volumes::look_up(provider, template, &provider.owner().await?).await;
        let notes = |found: Vec<Option<_>>| {
            let notes = template
                .volumes
                .iter()
                .zip(&found)
                .map(|(spec, it)| ui::plan::volume_note(spec, it.as_ref()));
            notes.collect::<Vec<_>>().join(" ")
        };
        findings.push(Finding::new("volumes", found.map(notes)));
    }
    if let Some(master) = site.survey().master.as_ref().filter(|_| template.heal) {
        findings.push(Finding::new(
            "heal",
            Program::choose(template, master).await.map(|_| "the master can run gcluster".into()),
        ));
    }
    let warnings = site.survey().warnings(&plugin::load_all(config, template, &|error| error)?);
    findings.extend(warnings.iter().map(|warning| Finding::doubt("image", Error::failed(warning))));
    findings.extend(site.diagnose(&launches).await);
    Ok(findings)
}

fn status(finding: &Finding) -> &'static str {
    match (&finding.outcome, finding.is_doubt) {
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

pub fn to_table(findings: &[Finding]) -> String {
    let rows = findings.iter().flat_map(|finding| {
        let (message, details, remedies) = words(finding);
        let details = details.iter().flat_map(|detail| detail.lines().map(str::to_owned)).collect::<Vec<_>>();
        let more = details.into_iter().chain(remedies.into_iter().map(|remedy| format!("remedy: {remedy}")));
        let first = vec![finding.check.to_owned(), status(finding).to_owned(), message];
        std::iter::once(first).chain(more.map(|line| vec![String::new(), String::new(), line]))
    });
    ui::table(&["CHECK", "RESULT", "DETAIL"], rows)
}

pub fn verdict(findings: &[Finding]) -> Result<()> {
    match findings.iter().filter(|finding| status(finding) == "failed").count() {
        0 => Ok(()),
        failed => Err(Error::failed(format!("{} failed", ui::count(failed, "check")))),
    }
}

fn report(globals: &Globals, findings: &[Finding]) -> Result<()> {
    if globals.json {
        let document = |finding| {
            let (message, details, remedies) = words(finding);
            json!({ "check": finding.check, "status": status(finding), "message": message, "details": details, "remedies": remedies })
        };
        ui::json(&findings.iter().map(document).collect())?;
    } else {
        ui::result(to_table(findings))?;
    }
    verdict(findings)
}
