use super::{Env, openssh};
use crate::config::Config;
use crate::engine::{HealerBinary, volumes};
use crate::model::{
    Error, Finding, FirstBoot, Labels, Launch, Limits, NodeRange, Plugin, Record, Result, Template, labels,
    text,
};
use crate::plan::{Candidates, Observed, Shortfall, reconcile};
use crate::ports::Provider;

pub async fn examine(env: &Env, template: Option<&str>) -> Result<Vec<Finding>> {
    let Config { providers, source, .. } = &env.config;
    // Hosts that a flag has named are in no template, but in their cluster's record.
    let is_meant = |it: &Record| template.map_or(env.config.path.is_none(), |name| name == it.name);
    let mut records =
        env.records().into_iter().filter(|it| !it.template.hosts.is_empty() && env.provider.is_none());
    let record = records.find(|it| is_meant(it) && !env.config.file.cluster.contains_key(&it.name));
    let origin = record.as_ref().map(|it| format!("the record of the cluster {}", it.name));
    let recorded = record.map(|it| Ok((it.name, it.template, it.plugins)));
    let template = env.config_fault.clone().map(Err).or(recorded).unwrap_or_else(|| env.template(template));
    let summary = template
        .clone()
        .map(|(name, ..)| origin.unwrap_or(format!("the template {name} in {}", source.name)));
    let mut findings = vec![Finding::new("config", summary)];
    let mut location = providers.locate(None);
    if let Ok((_, template, _)) = &template {
        findings.push(Finding::new("key", key(env, template).await));
        location = providers.location_of(template)?;
    }
    findings.push(Finding::new("ssh", openssh::version().await));
    // Those on this machine are tried whatever the template says.
    for backend in providers.backends.iter().filter(|it| !it.capabilities().is_remote) {
        let local = backend.locate(&providers.settings, None);
        let hint = format!("only {} needs it", local.flags());
        findings.push(match env.open(&local).await?.list(None).await {
            Err(error) if local != location => Finding::warning("docker", error.hint(hint)),
            outcome => Finding::new("docker", outcome.map(|_| "it answers".to_owned())),
        });
    }
    if location.provider.is_remote {
        let identity = async {
            let provider = env.open(&location).await?;
            providers.check_region(provider.location())?;
            Ok((format!("{} in {}", provider.owner().await?, provider.location()), provider))
        };
        let identity: Result<_> = identity.await;
        findings.extend(
            location
                .provider
                .is_billed
                .then(|| Finding::new("credentials", identity.clone().map(|(who, _)| who))),
        );
        if let (Ok((_, provider)), Ok((_, template, plugins))) = (identity, &template) {
            let checks = check_launch(env, &*provider, template, plugins).await;
            findings.extend(checks.unwrap_or_else(|error| vec![Finding::new("launch", Err(error))]));
        }
    }
    Ok(findings)
}

async fn key(env: &Env, template: &Template) -> Result<String> {
    let source = env.config.key_of(template)?;
    if !env.transport.has_key(&source) {
        return Ok("gcluster makes one on first use".into());
    }
    Ok(format!("a usable {} key", env.transport.load_key(&source).await?.public.algorithm()))
}

/// Plans the launch as `start` would, and asks the provider whether it would be allowed.
async fn check_launch(
    env: &Env,
    provider: &dyn Provider,
    template: &Template,
    plugins: &[Plugin],
) -> Result<Vec<Finding>> {
    let launcher = provider.resolve(template).await?;
    let preflight = launcher.preflight();
    let (seen, shortfall) = (Observed::default(), Shortfall::UpTo(template.size - template.min_size));
    let candidates = Candidates::new(template, &preflight.offers, &seen, shortfall)?;
    let launches = reconcile(template, &seen, &candidates).launches()?;
    let labels = Labels::default().with(labels::CLUSTER, format!("doctor-{}", &env.random.id()[..8]));
    let (limits, host_key) = (Limits::new(template, None, 0, 0), env.random.key());
    let boot =
        env.transport.user_data(FirstBoot { template, keys: ["", ""], limits, is_master: false, host_key });
    let launch = |(range, offer): (NodeRange, _)| Launch {
        token: env.random.id(),
        first: range.first,
        count: range.count,
        least: range.count,
        offer,
        labels: labels.clone(),
        boot: boot.clone(),
    };
    let launches: Vec<Launch> = launches.into_iter().map(launch).collect();
    let zone = launches.first().map_or("", |launch| &launch.offer.zone);
    let notes = preflight.notes.join(" ");
    let network = format!("the types, the image and a subnet are there, in {zone}. {notes}");
    let mut findings =
        Vec::from_iter(provider.capabilities().has_machines.then(|| Finding::new("network", Ok(network))));
    if !template.volumes.is_empty() {
        let found = volumes::look_up(provider, template, &provider.owner().await?).await;
        findings.push(Finding::new("volumes", found.map(|it| volumes::describe(template, &it).join(" "))));
    }
    if let Some(master) = preflight.master.as_ref().filter(|_| template.heal) {
        let binary = HealerBinary::choose(env, template, master).await;
        findings.push(Finding::new("heal", binary.map(|_| "the master can run gcluster".into())));
    }
    let warnings = preflight.warnings(plugins);
    findings.extend(warnings.iter().map(|warning| Finding::warning("image", Error::failed(warning))));
    findings.extend(launcher.diagnose(&launches).await);
    Ok(findings)
}

pub fn verdict(findings: &[Finding]) -> Result<()> {
    match findings.iter().filter(|finding| finding.outcome.is_err() && !finding.is_warning).count() {
        0 => Ok(()),
        failed => Err(Error::failed(format!("{} failed", text::count(failed, "check")))),
    }
}
