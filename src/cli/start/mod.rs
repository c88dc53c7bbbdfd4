//! `start`: gather, plan, confirm, apply, report.

mod attempt;
mod flags;
mod resume;

use futures::future::try_join_all;

pub use self::attempt::{Attempt, DOLLARS_WORTH_ASKING, LEAST_USEFUL_SECONDS};
pub use self::flags::Args;
use super::{Globals, access};
use crate::cluster::Cluster;
use crate::config::values::{ProviderKind, Tags};
use crate::config::{Config, Lineage};
use crate::engine::volumes;
use crate::error::{Context, Error, Kind, Result};
use crate::find::{Query, Search};
use crate::provider::{self, Place};
use crate::ssh::KeySource;
use crate::state::Record;
use crate::{names, plugin, ui};

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let config = globals.config()?;
    args.name.as_deref().map(names::check_cluster).transpose()?;
    let known = known_cluster(globals, &config, &args).await;
    let template_name = match (template_name(&config, &args, known.as_ref()), &known) {
        (Ok(name), _) => name,
        (Err(_), Some(Cluster { name, place, .. })) => {
            let (args, config) = (&args, &config);
            return Attempt { globals, args, config, name, wanted: None, rebooted: None, may_move_on: false }
                .run(place)
                .await;
        }
        (Err(error), None) => return Err(error),
    };
    let wanted = wanted(globals, &config, &args, template_name)?;
    let places = match known.filter(|cluster| cluster.place.provider == wanted.place.provider) {
        Some(cluster) => vec![cluster.place],
        None => beside_volumes(globals, &config, &wanted, places(globals, &config, &wanted).await?).await?,
    };
    let attempt = |may_move_on| Attempt {
        globals,
        args: &args,
        config: &config,
        name: &wanted.name,
        wanted: Some(&wanted),
        rebooted: None,
        may_move_on,
    };
    let Some((last, others)) = places.split_last() else { return Ok(()) };
    for place in others {
        match attempt(true).run(place).await {
            Err(error) if error.kind == Kind::NoRoom => {
                ui::warn(format!("{place}: {}; trying the next region", error.message))
            }
            outcome => return outcome,
        }
    }
    attempt(false).run(last).await
}

/// A cluster that exists needs no flags to say again where it is or what it was made from. It is
/// looked for only if this machine has started it, or if nothing else names a template.
async fn known_cluster(globals: &Globals, config: &Config, args: &Args) -> Option<Cluster> {
    let name = args.name.as_deref()?;
    if globals.remembered(Some(name)).is_empty() && template_name(config, args, None).is_ok() {
        return None;
    }
    let cluster = globals.find(config, Some(name), false).await.ok()?.cluster;
    Some(cluster).filter(Cluster::is_alive)
}

fn template_name<'a>(config: &'a Config, args: &'a Args, known: Option<&Cluster>) -> Result<&'a str> {
    let mut templates = config.file.cluster.keys().map(String::as_str);
    let its_own = known.and_then(|cluster| templates.find(|name| access::is_template_of(name, cluster)));
    let namesake = args.name.as_deref().filter(|name| config.file.cluster.contains_key(*name));
    args.cluster_template.as_deref().or(its_own).or(namesake).map_or_else(|| config.default_template(), Ok)
}

/// The cluster that the config and the flags describe.
fn wanted(globals: &Globals, config: &Config, args: &Args, template_name: &str) -> Result<Record> {
    let lineage = Lineage::of(config, template_name)?;
    let name = args.name.as_deref().unwrap_or(template_name);
    names::check_cluster(name)?;
    let mut template = lineage.resolve(&args.layer(globals)?)?;
    args.limits.apply(&mut template);
    args.choose_queue(&mut template.plugins);
    if let Some(text) = &args.description {
        template.tags.0.insert("Description".into(), text.clone());
        template.tags = Tags::try_from(template.tags.0).map_err(Error::usage)?;
    }
    let key = match &args.key_location {
        Some(path) => KeySource::File(std::path::absolute(path).context("cannot find the key")?),
        None => config.key_of(&template)?,
    };
    let plugins = plugin::load_all(config, &template, &|error| lineage.at("plugins", error))?;
    let mut record = Record::new(name, globals.place_of(config, &template), template_name, template, key);
    (record.plugins, record.user_data) = (plugins, args.user_data(&record.template)?);
    Ok(record)
}

/// The places to try, in order. Of several regions, one that has the cluster is the only one.
async fn places(globals: &Globals, config: &Config, wanted: &Record) -> Result<Vec<Place>> {
    let template = &wanted.template;
    if template.provider == ProviderKind::Local || template.region.len() < 2 {
        return Ok(vec![wanted.place.clone()]);
    }
    let mut places: Vec<Place> =
        template.region.iter().map(|region| globals.place_in(config, region)).collect();
    let search = Search::run(&places, config, Query { name: Some(&wanted.name), ..Query::default() }).await;
    if let Some(found) = search.found.iter().find(|found| found.cluster.is_alive()) {
        return Ok(vec![found.cluster.place.clone()]);
    }
    // A killed start's nodes may not be listed yet.
    let remembered = globals.remembered(Some(&wanted.name));
    places.sort_by_key(|place| !remembered.contains(place));
    search.failure().map_or(Ok(places), Err)
}

/// A volume that exists decides the region. It is also looked for in regions that a flag has ruled out:
/// an empty namesake would pass for lost data.
async fn beside_volumes(
    globals: &Globals,
    config: &Config,
    wanted: &Record,
    places: Vec<Place>,
) -> Result<Vec<Place>> {
    let template = &wanted.template;
    if template.volumes.is_empty() || template.provider == ProviderKind::Local {
        return Ok(places);
    }
    let listed = Lineage::of(config, &wanted.template_name)?.resolve(&Default::default()).map(|it| it.region);
    let mut others: Vec<Place> =
        listed.iter().flatten().map(|region| globals.place_in(config, region)).collect();
    others.retain(|place| !places.contains(place));
    if places.len() + others.len() == 1 {
        return Ok(places);
    }
    let looks = places.iter().chain(&others).map(async |place| {
        let provider = provider::open(place, config).await?;
        let found = volumes::look_up(&*provider, template, &provider.owner().await?).await?;
        Ok::<_, Error>((place, found.iter().flatten().count()))
    });
    let mut homes = try_join_all(looks).await?;
    homes.retain(|(_, count)| *count > 0);
    let most = homes.iter().map(|(_, count)| *count).max();
    let allowed: Vec<Place> = homes
        .iter()
        .filter(|it| places.contains(it.0) && Some(it.1) == most)
        .map(|it| it.0.clone())
        .collect();
    match (&homes[..], &allowed[..]) {
        ([], _) => Ok(places),
        ([_], [_]) => Ok(allowed),
        (_, [_]) if places.len() == 1 && most == Some(template.volumes.len()) => Ok(allowed),
        _ => {
            let homes: Vec<&str> = homes.iter().map(|(place, _)| place.region.as_str()).collect();
            Err(Error::usage(format!("the template's volumes are in {}", homes.join(" and ")))
                .hint("start in the one region that has them all, or give the volumes other names"))
        }
    }
}
