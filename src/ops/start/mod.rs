//! `start`: what is wanted, and in which locations to try.

mod attempt;
mod boot;
mod resume;
mod update;
mod wait;

use std::path::{Path, PathBuf};

use futures::future::try_join_all;

pub use self::attempt::{Attempt, Caller, Options, Started};
pub use self::boot::{boot_master, master_only};
use crate::config::file::Layer;
use crate::config::source::decode_text;
use crate::config::{ExtendsChain, plugin};
use crate::engine;
use crate::model::{
    Cluster, Error, ErrorContext, KeySource, Location, NodeCount, Record, Result, Tags, labels, names,
};
use crate::ops::{Env, Lookup, Query, Search};
use crate::ports::read_small;

#[derive(Default)]
pub struct StartRequest {
    pub name: Option<String>,
    pub template: Option<String>,
    /// Instead of the template's values.
    pub layer: Layer,
    /// Those that a flag has given options, or that a job needs. The cluster gets them, and keeps them.
    pub plugins: Vec<String>,
    /// The smallest types will do, unless the template names some.
    pub without_gpus: bool,
    /// Adds or leaves out the sge plugin.
    pub queue: Option<bool>,
    pub description: Option<String>,
    pub key_file: Option<PathBuf>,
    pub user_data: Vec<PathBuf>,
    pub options: Options,
}

pub async fn start(env: &Env, request: &StartRequest) -> Result<Started> {
    request.name.as_deref().map(names::check_cluster).transpose()?;
    let (known, options) = (known_cluster(env, request).await?, request.options);
    let wanted = match (template_name(env, request, known.as_ref()), &known) {
        (Ok(name), _) => wanted(env, request, name, known.as_ref())?,
        (Err(_), Some(Cluster { name, location, .. })) => {
            return Attempt { env, name, wanted: None, options }
                .run_in_any(std::slice::from_ref(location))
                .await;
        }
        (Err(error), None) => return Err(error),
    };
    let locations = match known.filter(|it| it.location.provider.name == wanted.location.provider.0) {
        Some(cluster) => vec![cluster.location],
        None => beside_volumes(env, &wanted, locations(env, &wanted).await?).await?,
    };
    Attempt { env, name: &wanted.name, wanted: Some(&wanted), options }.run_in_any(&locations).await
}

/// A cluster that exists needs no flags to say again where it is or what it was made from. It is
/// looked for only if this machine has started it, or if nothing else names a template.
async fn known_cluster(env: &Env, request: &StartRequest) -> Result<Option<Cluster>> {
    let Some(name) = request.name.as_deref() else { return Ok(None) };
    let (remembered, has_template) = (env.remembered(Some(name)), template_name(env, request, None).is_ok());
    if remembered.is_empty() && has_template {
        return Ok(None);
    }
    let mut search = env.search_for(Query { name: Some(name), ..Query::default() }).await?;
    search.failed.retain(|(location, _)| !has_template || remembered.contains(location));
    match search.live_cluster() {
        Lookup::Found(cluster) => Ok(Some(*cluster).filter(|_| search.found.len() == 1)),
        Lookup::Absent => Ok(None),
        Lookup::Unknown(error) => Err(may_exist(env, name, error)),
    }
}

/// A second cluster of one name would bill unseen.
fn may_exist(env: &Env, name: &str, error: Error) -> Error {
    let states = env.all_states().into_iter().filter(|it| it.cluster == name && it.record().is_some());
    states.fold(error.detail(format!("{name} may be there, so nothing was launched")), |error, state| {
        let path = state.record_path().display().to_string();
        error.hint(format!("or choose another name; or if you know that it is gone, delete {path}"))
    })
}

pub(super) fn template_name<'a>(
    env: &'a Env,
    request: &'a StartRequest,
    known: Option<&Cluster>,
) -> Result<&'a str> {
    let config = &env.config;
    let mut templates = config.file.cluster.keys().map(String::as_str);
    let its_own = known.and_then(|cluster| templates.find(|name| cluster.is_from_template(name)));
    let namesake = request.name.as_deref().filter(|name| config.file.cluster.contains_key(*name));
    request.template.as_deref().or(its_own).or(namesake).map_or_else(|| config.default_template(), Ok)
}

/// The cluster that the config and the flags describe.
fn wanted(env: &Env, request: &StartRequest, template_name: &str, known: Option<&Cluster>) -> Result<Record> {
    const QUEUE: &str = "sge";
    let (config, chain) = (&env.config, ExtendsChain::of(&env.config, template_name)?);
    let name = request.name.as_deref().unwrap_or(template_name);
    names::check_cluster(name)?;
    let mut flags = env.layer().extend(request.layer.clone());
    // The hosts that a flag has named need not be named again.
    if let Some(cluster) = known.filter(|it| it.location.provider.has_existing_hosts && flags.hosts.is_none())
        && env.configured(template_name).is_ok_and(|it| it.hosts.is_empty())
    {
        let names = Vec::from_iter(cluster.alive().map(|node| node.label(labels::HOST)));
        let recorded = env.local_record(cluster).map(|record| record.template);
        flags.size = flags.size.or(recorded.as_ref().map(|it| NodeCount(it.wanted_size())));
        flags.hosts =
            Some(recorded.map_or_else(|| names.join(",").parse(), |it| Ok(it.hosts)).map_err(Error::failed)?);
    }
    let mut template = chain.resolve(&flags)?;
    request.options.limits.apply(&mut template);
    if request.without_gpus {
        (template.workers.gpus, template.master.spec.gpus) = (None, None);
    }
    template.plugins.retain(|name| name != QUEUE || request.queue != Some(false));
    if request.queue == Some(true) && !template.plugins.iter().any(|name| name == QUEUE) {
        template.plugins.push(QUEUE.to_owned());
    }
    let added = Vec::from_iter(request.plugins.iter().filter(|it| !template.plugins.contains(it)).cloned());
    template.plugins.extend(added);
    if let Some(text) = &request.description {
        template.tags.0.insert("Description".into(), text.clone());
        template.tags = Tags::try_from(template.tags.0).map_err(Error::usage)?;
    }
    let key = match &request.key_file {
        Some(path) => KeySource::File(std::path::absolute(path).context("cannot find the key")?),
        None => config.key_of(&template)?,
    };
    let at_list = |error| if request.layer.plugins.is_some() { error } else { chain.at("plugins", error) };
    let plugins = plugin::load_all(config, &template, &at_list)?;
    let has_master = request.layer.master.as_ref().is_some_and(|it| !it.keys().is_empty());
    let keys =
        request.layer.keys().into_iter().filter(|key| *key != "master" || has_master).map(String::from);
    let keys = keys.chain(request.without_gpus.then(|| "gpus".into()));
    let flag_keys = keys.chain(request.plugins.iter().map(|name| format!("plugin.{name}"))).collect();
    let scripts = template.user_data.iter().chain(&request.user_data);
    let user_data = scripts.map(|path| read_script(path)).collect::<Result<_>>()?;
    let location = config.providers.location_of(&template)?;
    Ok(Record {
        plugins,
        user_data,
        flag_keys,
        ..env.new_record(name, &location, template_name, template, key)
    })
}

fn read_script(path: &Path) -> Result<String> {
    match decode_text(&path.display().to_string(), &read_small(path, 1 << 20)?)? {
        text if text.starts_with("#cloud-") => {
            Err(Error::usage(format!("{} is for cloud-init; gcluster takes scripts", path.display())))
        }
        text => Ok(text),
    }
}

/// The locations to try, in order. Of several regions, one that has the cluster is the only one.
async fn locations(env: &Env, Record { name, template, .. }: &Record) -> Result<Vec<Location>> {
    let first = env.config.providers.location_of(template)?;
    if first.provider.flag.is_some() || template.region.len() < 2 {
        return Ok(vec![first]);
    }
    let mut locations =
        Vec::from_iter(template.region.iter().map(|it| env.config.providers.locate(Some(it))));
    match Search::run(env, &locations, Query { name: Some(name), ..Query::default() }).await.live_cluster() {
        Lookup::Found(cluster) => return Ok(vec![cluster.location]),
        Lookup::Unknown(error) => return Err(error),
        Lookup::Absent => {}
    }
    // A killed start's nodes may not be listed yet.
    let remembered = env.remembered(Some(name));
    locations.sort_by_key(|location| !remembered.contains(location));
    Ok(locations)
}

/// A volume that exists decides the region. It is also looked for in regions that a flag has ruled out:
/// an empty namesake would pass for lost data.
async fn beside_volumes(env: &Env, wanted: &Record, locations: Vec<Location>) -> Result<Vec<Location>> {
    let template = &wanted.template;
    if template.volumes.is_empty() || locations.iter().any(|it| it.provider.flag.is_some()) {
        return Ok(locations);
    }
    let listed = env.configured(&wanted.template_name).map(|it| it.region);
    let mut others: Vec<Location> =
        listed.iter().flatten().map(|region| env.config.providers.locate(Some(region))).collect();
    others.retain(|location| !locations.contains(location));
    if locations.len() + others.len() == 1 {
        return Ok(locations);
    }
    let looks = locations.iter().chain(&others).map(async |location| {
        let provider = env.open(location).await?;
        let found = engine::volumes::look_up(&*provider, template, &provider.owner().await?).await?;
        Ok::<_, Error>((location, found.iter().flatten().count()))
    });
    let mut homes = try_join_all(looks).await?;
    homes.retain(|(_, count)| *count > 0);
    let most = homes.iter().map(|(_, count)| *count).max();
    let best = homes.iter().filter(|it| locations.contains(it.0) && Some(it.1) == most);
    let allowed = Vec::from_iter(best.map(|it| it.0.clone()));
    match (&homes[..], &allowed[..]) {
        ([], _) => Ok(locations),
        ([_], [_]) => Ok(allowed),
        (_, [_]) if locations.len() == 1 && most == Some(template.volumes.len()) => Ok(allowed),
        _ => {
            let homes: Vec<&str> = homes.iter().map(|(location, _)| location.region.as_str()).collect();
            Err(Error::usage(format!("the template's volumes are in {}", homes.join(" and ")))
                .hint("start in the one region that has them all, or give the volumes other names"))
        }
    }
}
