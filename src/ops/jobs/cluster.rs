//! The cluster that `run` uses: one that runs, one that it starts again, or the smallest that fits the job.

use super::run::RunRequest;
use crate::config::ExtendsChain;
use crate::config::file::Layer;
use crate::engine::{ClusterAccess, ClusterTxn};
use crate::model::{Cluster, Count, Error, Gpus, Kind, NodeCount, Result, Template, names, text};
use crate::ops::start::{self, Attempt, Caller, Options, StartRequest, Started};
use crate::ops::{Env, Found, Query, plugins, ssh_config, watch};
use crate::ports::{Event, Guard, Interrupts, Preview};

/// A cluster that this command has started.
pub struct Launched {
    pub found: Found,
    /// For all of its nodes, if that is known.
    pub hourly: Option<f64>,
    /// From here on, an interruption must say what bills.
    pub interrupts: Interrupts,
    _lock: Option<Guard>,
}

/// None if one is to be made.
pub async fn find(env: &Env, request: &RunRequest) -> Result<Option<Found>> {
    let name = request.name.as_deref();
    let mut search = env.search_for(Query { name, for_login: true, ..Query::default() }).await?;
    let is_anothers = |found: &Found| {
        found.mine && name.is_none() && env.state_of(&found.cluster).is_ok_and(|it| it.run_lock().is_none())
    };
    search.found.retain(|found| found.cluster.is_alive() && !is_anothers(found));
    if search.failure().is_some() || search.found.iter().any(|found| found.mine || name.is_some()) {
        return search.single(name, &env.events).map(Some);
    }
    // A name that says nothing else is more likely mistyped than new.
    let describes_cluster = request.template.is_some()
        || request.gpus.model.is_some()
        || request.down
        || env.layer().hosts.is_some();
    match name.filter(|name| !describes_cluster && !env.config.file.cluster.contains_key(*name)) {
        Some(_) => search.single(name, &env.events).map(Some).map_err(|error| {
            error.hint("to have `run` start it, say what it needs, as with `--gpus L4:1` or `-c TEMPLATE`")
        }),
        None => Ok(None),
    }
}

/// What the keys for jobs are taken from: the config as it is today, but for those that flags of `start` have set.
pub async fn template_of(env: &Env, found: &Found) -> Option<Template> {
    let record = match env.local_record(&found.cluster) {
        None => async { env.connect_to_master(found).await?.view().await }.await.ok().map(|view| view.record),
        record => record,
    };
    let today = env.template_of(&found.cluster);
    let Some(mut record) = record else { return today };
    if let Some(today) = today {
        let (template, follows) = (&mut record.template, |key: &str| !record.flag_keys.contains(key));
        follows("env").then(|| template.env = today.env);
        follows("env_file").then(|| template.env_file = today.env_file);
        follows("secrets").then(|| template.secrets = today.secrets);
        follows("snapshot").then(|| template.snapshot = today.snapshot);
    }
    Some(record.template)
}

/// For a new cluster: its template's name, and that template with the job's size.
pub fn new_template(env: &Env, request: &RunRequest) -> Result<(String, Template)> {
    env.config_fault.clone().map_or(Ok(()), Err)?;
    let name = template_name(env, request)?;
    let flags = env.layer().extend(layer(env, request, request.gpus.model.clone(), request.gpus.count)?);
    let template = ExtendsChain::of(&env.config, &name)?.resolve(&flags)?;
    Ok((name, template))
}

fn template_name(env: &Env, request: &RunRequest) -> Result<String> {
    let named =
        StartRequest { name: request.name.clone(), template: request.template.clone(), ..Default::default() };
    start::template_name(env, &named, None).map(String::from)
}

fn has_hosts(env: &Env, request: &RunRequest) -> bool {
    let template = |name: String| {
        ExtendsChain::of(&env.config, &name)?.resolve(&env.layer().extend(request.settings.clone()))
    };
    template_name(env, request).and_then(template).is_ok_and(|it| !it.hosts.is_empty())
}

/// The master holds the files and has no GPU, so the workers can be spot, and can end without it.
fn layer(env: &Env, request: &RunRequest, model: Option<String>, count: Option<u32>) -> Result<Layer> {
    let size = NodeCount::try_from(i64::from(request.job.nodes) + 1).map_err(Error::usage)?;
    // Existing hosts are all used, as they cost nothing and may differ.
    let size = Some(size).filter(|_| !has_hosts(env, request));
    let needed = Layer {
        size,
        min_size: size,
        group: Some(Vec::new()),
        gpus: model.map(|model| Gpus { model, count }),
        cpus: request.job.cpus.map(Count),
        share_home: Some(true),
        heal: request.deadline.map(|_| true),
        market: request.deadline.map(|it| it.first_market(env.system.now())),
        ..Layer::default()
    };
    Ok(needed.extend(request.settings.clone()))
}

/// Shows the price, asks, and starts it.
pub async fn create(
    env: &Env,
    request: &RunRequest,
    template_name: &str,
    template: &Template,
) -> Result<Launched> {
    let name = request.name.clone().unwrap_or_else(|| format!("run-{}", &env.random.id()[..6]));
    let (model, asked) = (template.workers.gpus.clone().map(|it| it.model), request.gpus.count);
    let start_request = |count: Option<u32>, options| {
        let without_gpus = count == Some(0) && model.is_some();
        let mut layer = layer(env, request, model.clone().filter(|_| count > Some(0)), count)?;
        // Then the master can do the work itself.
        if without_gpus
            && template.hosts.is_empty()
            && request.job.nodes == 1
            && request.deadline.is_none()
            && template.master.run_jobs != Some(false)
        {
            (layer.size, layer.min_size) = (Some(NodeCount(1)), Some(NodeCount(1)));
        }
        Ok::<_, Error>(StartRequest {
            name: Some(name.clone()),
            template: Some(template_name.to_owned()),
            layer,
            plugins: request.plugins().map(String::from).chain(request.set_plugins.clone()).collect(),
            without_gpus,
            options,
            ..StartRequest::default()
        })
    };
    // Few types have two GPUs, so the smallest that fits may have more.
    let larger = [2, 4, 8]
        .into_iter()
        .filter(|count| model.is_some() && asked.is_some_and(|it| (1..*count).contains(&it)));
    let (mut chosen, mut refusal) = (None, None);
    for count in [asked].into_iter().chain(larger.map(Some)) {
        match start::start(env, &start_request(count, Options { dry_run: true, ..Options::default() })?).await
        {
            Ok(Started::DryRun(preview, _)) => chosen = Some((count, preview)),
            Err(error) if error.kind != Kind::Usage => return Err(error),
            outcome => refusal = refusal.or(outcome.err()),
        }
        if chosen.is_some() {
            break;
        }
    }
    let Some((count, preview)) = chosen else {
        return Err(refusal.unwrap_or(Error::failed("nothing fits the job")));
    };
    let workers = preview.launches.iter().filter(|(range, _)| range.first != names::MASTER);
    let mut offers = workers.flat_map(|(range, _)| preview.candidates.options(range.pool));
    if let Some(small) = offers.find(|offer| Some(offer.gpus.count) < asked && template.hosts.is_empty()) {
        let (kind, has) = (&small.instance_type, text::count(small.gpus.count, "GPU"));
        return Err(Error::usage(format!("the template {template_name} rents {kind}, which has {has}"))
            .hint("name a model too, as in `--gpus L4:4`"));
    }
    let end = match (request.down, request.detach) {
        (true, false) if !template.hosts.is_empty() => "Its hosts are given back once the job has ended.",
        (true, false) => "It is terminated once the job has ended, with all files that --get does not fetch.",
        (true, true) => "It stops itself once the job has ended, and keeps its files.",
        (false, _) => "It stays up after the job; --down would end it.",
    };
    let mut reason = format!("There is no cluster to use, so {name} is started for this job. {end}");
    if let Some(deadline) = &request.deadline {
        let provider = env.open(&preview.location).await?;
        reason += &format!(
            "\n{}",
            deadline.quote(&*provider, &preview.record, &request.job, env.system.now()).await?.1
        );
    }
    ask(env, &preview, reason).await?;
    let lock =
        env.state(&preview.location.region, &name)?.run_lock().filter(|_| request.down && !request.detach);
    let interrupts = env.system.interrupts()?;
    let options = Options { caller: Caller::ApprovedCommand, wait: request.wait, ..Options::default() };
    launched(env, start::start(env, &start_request(count, options)?).await?, interrupts, lock).await
}

/// The same for one that is stopped, or whose start was cut short.
pub async fn resume(
    env: &Env,
    request: &RunRequest,
    Found { cluster, provider, .. }: &Found,
) -> Result<Launched> {
    let Cluster { name, location, .. } = cluster;
    let attempt = |options| Attempt { env, name, wanted: None, options };
    let state = cluster.master().filter(|it| it.is_off()).map_or("not ready", |_| "stopped");
    let not_up = Error::failed(format!("{name} is {state}"))
        .hint(format!("`{}` brings it up", cluster.start_command()));
    let plan = attempt(Options { dry_run: true, ..Options::default() }).run(location).await;
    if let Started::DryRun(preview, _) = plan.map_err(|error| not_up.clone().and(error))? {
        if let Some(deadline) = &request.deadline {
            deadline.quote(&**provider, &preview.record, &request.job, env.system.now()).await?;
        }
        let asked = ask(env, &preview, format!("{name} is {state}, so it is started for this job.")).await;
        asked.map_err(|error| offered(not_up, error))?;
    }
    let interrupts = env.system.interrupts()?;
    let options = Options { caller: Caller::ApprovedCommand, wait: request.wait, ..Options::default() };
    let started = attempt(options).run_in_any(std::slice::from_ref(location)).await?;
    launched(env, started, interrupts, None).await
}

/// Without a terminal to make an offer on, the command fails for the reason that it was made for.
fn offered(reason: Error, refusal: Error) -> Error {
    if refusal.kind == Kind::Usage {
        reason.hint("or pass --yes, and `run` does that first")
    } else {
        refusal
    }
}

async fn ask(env: &Env, preview: &Preview, reason: String) -> Result<()> {
    env.events.emit(Event::Plan { preview, is_question: env.prompt.is_some() });
    if env.prompt.is_none() {
        env.events.status(&reason);
    }
    env.confirm(&[reason], "Launch?").await
}

async fn launched(
    env: &Env,
    started: Started,
    interrupts: Interrupts,
    lock: Option<Guard>,
) -> Result<Launched> {
    let Started::Ready(outcome, access) = started else { return Err(Error::failed("nothing was started")) };
    ssh_config::refresh(&access);
    if outcome.needs_healer {
        watch::heal_from_here(env, &outcome.cluster).await?;
    }
    let (ClusterAccess { cluster, provider, .. }, notes) = (*access, &outcome.notes);
    env.events.status(format!("{} is ready after {}.", cluster.name, notes.stopwatch.summary()));
    let hourly = cluster.nodes.iter().map(|node| *notes.rates.get(&node.id)?).sum();
    Ok(Launched { found: Found { cluster, provider, mine: true }, hourly, interrupts, _lock: lock })
}

pub async fn offer_plugin(env: &Env, cluster: &Cluster, plugin: &str, lack: Error) -> Result<()> {
    cluster.require_ready().map_err(|error| lack.clone().and(error))?;
    let asked = env.confirm(&[format!("{}.", lack.message)], &format!("Add the plugin {plugin} now?")).await;
    asked.map_err(|error| offered(lack, error))
}

/// Later starts keep it.
pub async fn add_plugin(env: &Env, access: &ClusterAccess, plugin: &str) -> Result<()> {
    let cluster = &access.cluster;
    let mut txn = ClusterTxn::lock(access, Some(env.state_of(cluster)?.lock()?)).await?;
    txn.record.flag_keys.insert(format!("plugin.{plugin}"));
    plugins::add(&mut txn, &env.config, plugin).await?;
    env.events.status(format!("Added {plugin} to {}.", cluster.name));
    Ok(())
}
