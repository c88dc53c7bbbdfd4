//! `selftest`: a short-lived cluster that shows what works in a real account.

mod checks;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use self::checks::TestCluster;
use crate::config::file::Layer;
use crate::config::{Config, ExtendsChain};
use crate::model::{Dollars, Error, Finding, Gpus, Kind, ProviderName, Result, Span, Template, labels, text};
use crate::ops::{Env, doctor};

#[derive(Default)]
pub struct Selftest {
    pub provider: Option<ProviderName>,
    pub gpus: Option<Gpus>,
    pub workers: Option<u32>,
    pub budget: Option<Dollars>,
}

/// Default machines and images, in the region and network of the user's default template.
pub fn template(env: &Env, args: &Selftest) -> Result<Template> {
    let own = env.config.default_template().ok().map(|name| env.configured(name)).transpose()?;
    let (flags, providers) = (env.layer(), &env.config.providers);
    let implied = env.regions.first().map(|it| providers.of_region(Some(it))).or(providers.of_project_flag());
    let implied = implied.map(|it| ProviderName(it.capabilities().name.into()));
    let named = args.provider.clone().or(env.provider.clone());
    let provider = named.or(implied).or(own.as_ref().map(|it| it.provider.clone()));
    if provider
        .as_ref()
        .is_some_and(|it| providers.named(&it.0).is_ok_and(|it| it.capabilities().has_existing_hosts))
    {
        return Err(Error::usage(
            "`selftest` tries a cloud, and powers its nodes off, so it is not for existing hosts",
        )
        .hint("`gcluster doctor` checks those; --provider names a cloud"));
    }
    // A template must name what to launch. Without GPUs, that is taken out again, which leaves the smallest types.
    let size = 1 + args.workers.unwrap_or(1);
    let plain =
        Config::from_text("selftest", &format!("[cluster.selftest]\nsize = {size}\ngpus = 'L4'"), providers)?;
    let mut template = ExtendsChain::of(&plain, "selftest")?.resolve(&Layer { provider, ..flags })?;
    template.workers.gpus.clone_from(&args.gpus);
    template.max_lifetime = Some(Span::minutes(60));
    template.budget = Some(args.budget.unwrap_or(Dollars(if args.gpus.is_some() { 3.0 } else { 1.0 })));
    if let Some(own) = own.filter(|own| own.provider == template.provider) {
        template.copy_proxy(&own);
        if template.region.is_empty() || template.region == own.region {
            let Template { region, subnet, security_groups, .. } = own;
            template = Template { region, subnet, security_groups, ..template };
        }
        let Template { key, ssh_from, public_ip, tags, boot_timeout, .. } = own;
        template = Template { key, ssh_from, public_ip, tags, boot_timeout, ..template };
    }
    Ok(template)
}

/// Returns the checks, the facts that they recorded, and the verdict.
pub async fn run(env: &Env, args: &Selftest) -> Result<(Vec<Finding>, Vec<(String, String)>, Result<()>)> {
    let template = template(env, args)?;
    let provider = env.open(&env.config.providers.location_of(&template)?).await?;
    let location = provider.location();
    env.config.providers.check_region(location)?;
    // The same each time, so that a second run clears up after a killed one.
    let mine = Sha256::digest(format!("{} {}", provider.owner().await?, env.system.machine_id()));
    let name = format!("selftest-{}", HEXLOWER.encode(&mine[..3]));
    let _lock = env.state(&location.region, &name)?.side_lock()?;
    let budget = template.budget.filter(|_| location.provider.is_billed);
    let key = env.config.key_of(&template)?;
    let record = env.new_record(&name, location, labels::SELFTEST, template, key);
    let mut test = TestCluster::new(env, &provider, record);

    test.clear_earlier_run().await?;
    test.start(true).await?;
    let cost =
        budget.map(|budget| format!(", and costs at most {}", text::dollars(budget.0))).unwrap_or_default();
    env.confirm(&[format!("The test ends this cluster when it is done{cost}.")], "Run it?").await?;

    let interrupts = env.system.interrupts()?;
    let was_interrupted = test.check_all(&interrupts).await;
    interrupts.reset();
    let ended = test.terminate(&interrupts).await;
    let (findings, facts) = test.results(ended.clone());
    let hint = format!("`gcluster doctor --report {name}` writes a file to send with a bug report");
    let verdict = match ended {
        Err(error) if error.kind == Kind::Interrupted => Err(error),
        Ok(_) if was_interrupted => Err(Error::interrupted()),
        _ => doctor::verdict(&findings).map_err(|error| error.hint(hint)),
    };
    Ok((findings, facts, verdict))
}
