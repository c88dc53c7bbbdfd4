//! `selftest`: a short-lived cluster that shows what works in a real account.

mod checks;

use data_encoding::HEXLOWER;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use self::checks::Trial;
use super::{Globals, doctor};
use crate::config::file::Layer;
use crate::config::values::{Dollars, Gpus, ProviderKind, Span};
use crate::config::{Config, Lineage, Template};
use crate::engine::Interrupts;
use crate::error::{Error, Kind, Result};
use crate::provider::{self, Finding, labels};
use crate::state::{self, Folder, Record};
use crate::ui;

#[derive(clap::Args, Default)]
pub struct Args {
    /// Default: the default template's
    #[arg(long, value_enum, ignore_case = true, conflicts_with = "local")]
    provider: Option<ProviderKind>,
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

impl Args {
    pub fn on_ec2() -> Self {
        Self { provider: Some(ProviderKind::Ec2), ..Self::default() }
    }
}

/// Default machines and images, in the region and network of the user's default template.
pub fn template(globals: &Globals, config: &Config, args: &Args) -> Result<Template> {
    let own =
        config.default_template().ok().map(|name| Lineage::of(config, name)?.resolve(&Layer::default()));
    let own = own.transpose()?;
    let flags = globals.layer();
    let of_flags = globals.region.first().map(|region| region.provider());
    let of_flags = of_flags.or(globals.project.as_ref().map(|_| ProviderKind::Gcp));
    let provider = args.provider.or(flags.provider).or(of_flags).or(own.as_ref().map(|own| own.provider));
    // A template must name what to rent. Without GPUs, that is taken out again, which leaves the smallest types.
    let size = 1 + args.workers.unwrap_or(1);
    let plain = Config::from_text("selftest", &format!("[cluster.selftest]\nsize = {size}\ngpus = 'L4'"))?;
    let mut template = Lineage::of(&plain, "selftest")?.resolve(&Layer { provider, ..flags })?;
    template.workers.gpus.clone_from(&args.gpus);
    template.max_lifetime = Some(Span::minutes(60));
    template.budget = Some(args.budget.unwrap_or(Dollars(if args.gpus.is_some() { 3.0 } else { 1.0 })));
    if let Some(own) = own.filter(|own| own.provider == template.provider) {
        template.take_way_in(&own);
        if template.region.is_empty() || template.region == own.region {
            template = Template {
                region: own.region,
                subnet: own.subnet,
                security_groups: own.security_groups,
                ..template
            };
        }
        let Template { key, ssh_from, public_ip, tags, boot_timeout, .. } = own;
        template = Template { key, ssh_from, public_ip, tags, boot_timeout, ..template };
    }
    Ok(template)
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let config = globals.config()?;
    let template = template(globals, &config, &args)?;
    let provider = provider::open(&globals.place_of(&config, &template), &config).await?;
    let place = provider.place().clone();
    place.check_supported()?;
    // The same each time, so that a second run clears up after a killed one.
    let mine = Sha256::digest(format!("{} {}", provider.owner().await?, state::machine_id()));
    let name = format!("selftest-{}", HEXLOWER.encode(&mine[..3]));
    let _lock = Folder::of(&place, &name)?.side_lock()?;
    let (budget, key) = (template.budget.map_or(0.0, |budget| budget.0), config.key_of(&template)?);
    let record = Record::new(&name, place.clone(), labels::SELFTEST, template, key);
    let mut trial = Trial::new(globals, &config, provider, record);

    trial.clear_earlier_run().await?;
    trial.start(true).await?;
    if !globals.yes {
        let cost = if place.is_cloud() {
            format!(", and costs at most {}", ui::dollars(budget))
        } else {
            String::new()
        };
        ui::confirm(&[format!("The test ends this cluster when it is done{cost}.")], "Run it?")?;
    }

    let interrupts = Interrupts::catch()?;
    let was_interrupted = trial.check_all(&interrupts).await;
    Interrupts::forgive();
    let ended = trial.terminate(&interrupts).await;
    let (findings, facts) = trial.results(ended.clone());
    findings.iter().filter_map(|finding| finding.outcome.as_ref().err()).for_each(state::trace::error);
    report(globals, &findings, facts)?;
    match ended {
        Err(error) if error.kind == Kind::Interrupted => Err(error),
        Ok(_) if was_interrupted => Err(Error::interrupted()),
        _ => doctor::verdict(&findings).map_err(|error| {
            error.hint(format!("`gcluster doctor --report {name}` writes a file to send with a bug report"))
        }),
    }
}

fn report(globals: &Globals, findings: &[Finding], facts: Vec<(String, String)>) -> Result<()> {
    if !globals.json {
        let rows = facts.into_iter().map(|(name, value)| vec![name, value]);
        return ui::result(format!(
            "{}\n\n{}",
            doctor::to_table(findings),
            ui::table(&["FACT", "FOUND"], rows)
        ));
    }
    let check = |Finding { check, outcome, .. }: &Finding| {
        let words = |error: Error| [vec![error.message], error.details, error.hints].concat().join("\n");
        json!({ "name": check, "ok": outcome.is_ok(), "detail": outcome.clone().unwrap_or_else(words) })
    };
    let facts = Value::from_iter(facts);
    ui::json(&json!({ "checks": Vec::from_iter(findings.iter().map(check)), "facts": facts }))
}
