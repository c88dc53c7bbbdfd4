//! `start`: gather, plan, confirm, apply, report.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use super::start_flags::Args;
use super::{Globals, access, login};
use crate::cluster::Cluster;
use crate::config::values::Tags;
use crate::config::{Config, Lineage};
use crate::engine::{self, Start};
use crate::error::{Context, Error, Result};
use crate::find::{Query, Search};
use crate::plan::Ladder;
use crate::provider::{self, Node, NodeState, Place, labels};
use crate::ssh::{KeySource, LoginKey};
use crate::state::{Folder, Record};
use crate::ui::plan::Plan;
use crate::ui::{self, Stopwatch};
use crate::{names, plugin};

const DOLLARS_WORTH_ASKING: f64 = 10.0;

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let mut stopwatch = Stopwatch::start();
    let config = globals.config()?;
    let mut wanted = wanted(globals, &config, &args)?;
    let name = wanted.name.clone();
    let provider = provider::open(&wanted.place, &config).await?;
    wanted.place = provider.place().clone();
    let (place, folder) = (provider.place(), Folder::of(provider.place(), &name)?);
    let _lock = if args.dry_run { None } else { Some(folder.lock(&name)?) };

    let (nodes, owner) = tokio::try_join!(provider.observe(None), provider.owner())?;
    let mut others = Cluster::group(place, nodes);
    others.retain(|cluster| cluster.alive().next().is_some());
    let existing = others.iter().position(|cluster| cluster.name == name).map(|index| others.remove(index));
    let (mut record, key) = match &existing {
        Some(cluster) => resume(cluster, wanted, &config, &folder).await?,
        None if args.no_create => {
            return Err(Error::failed(format!("there is no cluster {name} in {place}"))
                .hint("remove -x to launch it"));
        }
        None => {
            refuse_namesake(globals, &config, &name, place).await?;
            let key = LoginKey::load(&wanted.key).await?;
            (wanted, key)
        }
    };
    for secret in record
        .plugins
        .iter()
        .flat_map(|it| it.secrets.iter().map(move |secret| format!("{}/{secret}", it.name)))
    {
        record.secrets.entry(secret).or_insert_with(|| names::random_id() + &names::random_id());
    }

    let plugins = if args.create_only { &[] } else { &record.plugins[..] };
    let (site, ()) = tokio::try_join!(provider.survey(&record.template), plugin::check_downloads(plugins))?;
    let nodes: Vec<Node> = existing.iter().flat_map(Cluster::alive).cloned().collect();
    let run = names::random_id()[..16].to_owned();
    let present = engine::present(&nodes, &run);
    let ladder = Ladder::new(record.template.pools(), &site.survey().offers)?;
    let launches = ladder.forecast(&present).ok_or_else(|| {
        Error::failed("no one zone offers every node of this cluster")
            .hint("choose other types, or raise `max_price`")
    })?;
    if let Some((gap, _)) = launches.first().filter(|_| args.no_create) {
        let missing = names::nodes(gap.first, gap.count);
        return Err(
            Error::failed(format!("{name} lacks {missing}")).hint("remove -x to launch what is missing")
        );
    }
    let plan = Plan {
        cluster: &name,
        template: &record.template_name,
        place,
        launches: &launches,
        ladder: &ladder,
        dearest: ladder.dearest(&present),
        plugins: plugins.iter().map(|plugin| plugin.name.as_str()).collect(),
        notes: &site.survey().notes,
    };
    site.survey().warnings.iter().for_each(ui::warn);
    if args.dry_run {
        return if globals.json { ui::json(&plan.to_json()) } else { ui::result(plan.to_text()) };
    }
    let doubts = if globals.yes { Vec::new() } else { doubts(&plan, &config, existing.is_none(), &others) };
    stopwatch.lap("prepare");
    if doubts.is_empty() {
        ui::status(plan.to_text());
    } else {
        ui::notice(plan.to_text());
        ui::confirm(&doubts, "Launch?")?;
        stopwatch.skip();
    }

    let mut start = Start {
        provider: &*provider,
        site: &*site,
        ladder,
        record: &record,
        folder: &folder,
        key: &key,
        owner: existing.as_ref().map_or(&owner, |cluster| cluster.label(labels::OWNER)),
        run,
        nodes,
        run_plugins: !args.create_only,
        keep_on_failure: args.keep_on_failure,
        poll_interval: args.refresh_interval.map_or(provider.poll_interval(), Duration::from_secs),
        rates: BTreeMap::new(),
        stopwatch,
    };
    let cluster = start.run().await?;
    report(globals, &cluster, &start)?;
    match args.login_master {
        true => login::hand_over(&cluster, "master", &key, &login::Args::default(), &[]),
        false => Ok(()),
    }
}

/// The cluster that the config and the flags describe.
fn wanted(globals: &Globals, config: &Config, args: &Args) -> Result<Record> {
    args.name.as_deref().map(names::check_cluster).transpose()?;
    let namesake = args.name.as_deref().filter(|name| config.file.cluster.contains_key(*name));
    let template_name =
        args.cluster_template.as_deref().or(namesake).map_or_else(|| config.default_template(), Ok)?;
    let lineage = Lineage::of(config, template_name)?;
    let name = args.name.as_deref().unwrap_or(template_name);
    names::check_cluster(name)?;
    let mut template = lineage.resolve(&args.layer(globals)?)?;
    if let Some(text) = &args.description {
        template.tags.0.insert("Description".into(), text.clone());
        template.tags = Tags::try_from(template.tags.0).map_err(Error::usage)?;
    }
    let key = match (&args.key_location, &template.key) {
        (Some(path), _) => KeySource::File(std::path::absolute(path).context("cannot find the key")?),
        (None, Some(name)) => config.key(name)?,
        (None, None) => KeySource::Managed,
    };
    let plugins = plugin::load_all(config, &template.plugins, &|error| lineage.at("plugins", error))?;
    let mut record = Record::new(name, globals.place_of(config, &template), template_name, template, key);
    (record.plugins, record.user_data) = (plugins, args.user_data()?);
    Ok(record)
}

/// A cluster keeps the machines that it was started with. Its plugins, and who may reach it, follow
/// the config, so that a fault in those can be mended.
async fn resume(
    cluster: &Cluster,
    wanted: Record,
    config: &Config,
    folder: &Folder,
) -> Result<(Record, LoginKey)> {
    let name = &cluster.name;
    if cluster.master().is_none() && cluster.alive().any(Node::was_checked) {
        return Err(Error::failed(format!("the master of {name} is gone, and the home folder with it"))
            .hint(format!(
                "save what you need from the workers, then run `gcluster terminate {name}` and start afresh"
            )));
    }
    if let Some(node) = cluster.alive().find(|node| node.state == NodeState::Stopping) {
        return Err(Error::failed(format!("{} of {name} is still stopping", node.name()))
            .hint("run this again in a minute"));
    }
    let key = access::login_key(cluster, config, Some(wanted.key.clone())).await?;
    let Some(mut record) = engine::recall(cluster, folder, &key).await? else {
        if let Some(extra) = cluster.alive().find(|node| node.number() >= wanted.template.size) {
            return Err(Error::usage(format!(
                "{name} has a {}, so it was started with a larger size",
                extra.name()
            ))
            .hint("give the template and the flags that it was started with, or terminate it"));
        }
        return Ok((wanted, key));
    };
    record.place = wanted.place;
    record.template.region.clone_from(&wanted.template.region);
    if wanted.template_name != record.template_name {
        ui::status(format!(
            "{name} was started from the template {}, and keeps its settings.",
            record.template_name
        ));
        return Ok((record, key));
    }
    if config.path.is_some() {
        record.plugins = wanted.plugins;
        record.template.plugins.clone_from(&wanted.template.plugins);
        record.template.ssh_from.clone_from(&wanted.template.ssh_from);
        record.template.ports.clone_from(&wanted.template.ports);
        record.template.boot_timeout = wanted.template.boot_timeout;
    }
    let mut kept = record.template.differences(&wanted.template);
    if !wanted.user_data.is_empty() && wanted.user_data != record.user_data {
        kept.push("user data scripts".into());
    }
    if !kept.is_empty() {
        ui::warn(format!(
            "{name} exists, and keeps these as it was started; to change them, terminate it: {}",
            kept.join(", ")
        ));
    }
    Ok((record, key))
}

/// Someone who forgets `--local` or `--region` while repairing a cluster must not get a second one.
async fn refuse_namesake(globals: &Globals, config: &Config, name: &str, place: &Place) -> Result<()> {
    let mut elsewhere = globals.remembered(Some(name));
    elsewhere.retain(|other| other != place);
    let search = Search::run(&elsewhere, config, Query { name: Some(name), ..Query::default() }).await;
    let Some(found) = search.found.iter().find(|found| found.cluster.alive().next().is_some()) else {
        return Ok(());
    };
    let there = &found.cluster.place;
    Err(Error::usage(format!("there is already a cluster {name}, in {there}"))
        .hint(format!("add `{}` to repair that one, or choose another name", there.flags())))
}

/// The reasons to ask before launching.
fn doubts(plan: &Plan, config: &Config, is_new: bool, others: &[Cluster]) -> Vec<String> {
    let (name, mut doubts) = (plan.cluster, Vec::new());
    if is_new && config.path.is_none() && !plan.place.is_local() {
        doubts.push(
            "You have no config, so this is the built-in example; `gcluster init` writes it out to edit."
                .to_owned(),
        );
    }
    if plan.dearest > DOLLARS_WORTH_ASKING {
        doubts.push(format!("This can cost {} an hour, until you terminate it.", ui::dollars(plan.dearest)));
    }
    if is_new && !config.file.cluster.contains_key(name) {
        let templates = config.file.cluster.keys().map(|template| ("template", template));
        let running = others.iter().map(|cluster| ("running cluster", &cluster.name));
        let near =
            templates.chain(running).filter(|(_, other)| strsim::damerau_levenshtein(name, other) == 1);
        doubts.extend(near.map(|(kind, other)| format!("{name} is one typo away from the {kind} {other}.")));
    }
    doubts
}

fn report(globals: &Globals, cluster: &Cluster, start: &Start) -> Result<()> {
    if globals.json {
        let mut document = ui::clusters::to_json(cluster, None);
        document["seconds"] =
            start.stopwatch.seconds().map(|(name, seconds)| (name, json!(seconds))).collect();
        return ui::json(&document);
    }
    let name = &cluster.name;
    ui::result(ui::clusters::node_table(cluster, None))?;
    ui::result(format!("{name} is ready after {}.", start.stopwatch.summary()))?;
    if !cluster.place.is_local() && start.rates.len() == cluster.nodes.len() {
        ui::result(format!(
            "Its nodes bill until you terminate it: {}.",
            ui::hourly(start.rates.values().copied())
        ))?;
    }
    ui::status(format!("Log in:  gcluster sshmaster {name}\nEnd it:  gcluster terminate {name}"));
    Ok(())
}
