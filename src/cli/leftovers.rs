//! `leftovers`.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use serde_json::json;

use super::Globals;
use crate::config::Config;
use crate::config::values::ProviderKind;
use crate::engine::{Interrupts, Scope, Teardown};
use crate::error::{self, Kind, Result};
use crate::find::{Query, Search};
use crate::money::{Entry, HOURS_A_MONTH};
use crate::provider::ec2::Ec2;
use crate::provider::gcp::Gcp;
use crate::provider::labels::{self, Labels};
use crate::provider::{self, Node, NodeState, Place, Provider};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// Look in every region that the account has enabled
    #[arg(long, conflicts_with_all = ["region", "local"])]
    all_regions: bool,
    /// Remove what is yours and belongs to no live or stopped cluster
    #[arg(long)]
    clean: bool,
}

struct Thing {
    provider: Arc<dyn Provider>,
    cluster: String,
    owner: String,
    kind: &'static str,
    id: String,
    detail: String,
    monthly: Option<f64>,
    /// `live`, `stopped`, `data` or `orphan`.
    standing: &'static str,
    cleanable: bool,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let config = globals.lenient_config();
    let places = match args.all_regions {
        true => all_regions(globals, &config).await?,
        false => globals.places(&config),
    };
    let search = Search::run(&places, &config, Query::default()).await;
    search
        .skipped
        .iter()
        .zip(search.skipped_notes())
        .filter(|((place, _), _)| !place.is_local())
        .for_each(|(_, note)| ui::warn(note));
    let mut things = look(&search.searched, &config).await?;
    if let Some(failure) = search.failure().filter(|_| things.is_empty()) {
        return Err(failure);
    }
    if args.clean {
        clean(globals, &things).await?;
        things = look(&search.searched, &config).await?;
    }
    report(globals, &things, &search)?;
    search.failure().map_or(Ok(()), Err)
}

async fn all_regions(globals: &Globals, config: &Config) -> Result<Vec<Place>> {
    let mut projects = globals.places(config);
    projects.retain(|place| place.provider == ProviderKind::Gcp);
    let mut places = match Ec2::open(&globals.ec2_place(config, None)).await {
        Err(error) if error.kind == Kind::Unavailable && !projects.is_empty() => Vec::new(),
        ec2 => ec2?.regions().await?,
    };
    for project in &projects {
        places.extend(Gcp::regions(project).await?);
    }
    places.sort();
    places.dedup();
    Ok([places, vec![Place::local()]].concat())
}

async fn look(places: &[Place], config: &Config) -> Result<Vec<Thing>> {
    let mut things: Vec<Thing> =
        error::all(join_all(places.iter().map(|place| look_in(place, config))).await)?
            .into_iter()
            .flatten()
            .collect();
    // Two profiles may lead to one account.
    let mut seen = BTreeSet::new();
    things.retain(|thing| seen.insert((thing.kind, thing.id.clone())));
    things.sort_by_key(|thing| (thing.provider.place().region.clone(), thing.cluster.clone()));
    Ok(things)
}

async fn look_in(place: &Place, config: &Config) -> Result<Vec<Thing>> {
    let provider = provider::open(place, config).await?;
    let (mut nodes, resources, volumes, images, caller) = tokio::try_join!(
        provider.observe(None),
        provider.resources(None),
        provider.store().volumes(),
        provider.gallery().images(Some(labels::IMAGE)),
        provider.owner()
    )?;
    nodes.retain(Node::stands);
    nodes.sort_by_key(Node::number);
    let entries: Vec<Entry> = nodes
        .iter()
        .map(|node| Entry { runs: vec![(provider.now(), None)], ..Entry::new(node, 0) })
        .collect();
    let bills = !nodes.is_empty()
        || !volumes.is_empty()
        || !images.is_empty()
        || resources.iter().any(|it| it.disk.is_some() || it.address_of.is_some());
    let prices = if bills { provider.prices(&entries).await? } else { Default::default() };

    let is_on = |node: &Node| matches!(node.state, NodeState::Pending | NodeState::Running);
    let thing = |labels: &Labels, kind, id: &str, detail, hourly: Option<f64>, holds_data: bool| {
        let [cluster, owner] =
            [labels::CLUSTER, labels::OWNER].map(|key| labels.get(key).unwrap_or_default().to_owned());
        let kin = || nodes.iter().filter(|node| node.cluster() == cluster);
        let goes_with_node = kin().any(|node| labels.get(labels::LAUNCH) == Some(node.label(labels::LAUNCH)));
        // Such a node's disk has its id.
        let is_spent = kin().any(|node| node.id == id && node.state == NodeState::PoweredOff);
        let standing = match () {
            () if is_spent => "orphan",
            () if kin().any(is_on) => "live",
            () if kin().any(Node::may_hold_files) => "stopped",
            () if holds_data && !goes_with_node => "data",
            () => "orphan",
        };
        let (monthly, cleanable) =
            (hourly.map(|price| price * HOURS_A_MONTH), standing == "orphan" && owner == caller);
        Thing {
            provider: provider.clone(),
            cluster,
            owner,
            kind,
            id: id.to_owned(),
            detail,
            monthly,
            standing,
            cleanable,
        }
    };
    let mut things = Vec::new();
    for (node, entry) in nodes.iter().zip(&entries) {
        let detail = format!("{}, {} {}, {}", node.name(), node.market, node.instance_type, node.state);
        things.push(thing(
            &node.labels,
            "node",
            &node.id,
            detail,
            if is_on(node) { prices.instance_now(entry) } else { Some(0.0) },
            false,
        ));
        if let Some(address) = node.public_ip.filter(|_| is_on(node) && !node.has_rented_address()) {
            things.push(thing(
                &node.labels,
                "address",
                &address.to_string(),
                node.name(),
                prices.address,
                false,
            ));
        }
    }
    for resource in &resources {
        let gib = resource.disk.as_ref().map(|(gib, _)| *gib);
        let detail = gib.map(|gib| format!("{gib} GB")).unwrap_or_default();
        let hourly =
            if resource.address_of.is_some() { prices.address } else { prices.disk(gib.unwrap_or(0)) };
        let mut thing =
            thing(&resource.labels, resource.kind, &resource.id, detail, hourly, resource.holds_data);
        // A worker that powers itself off cannot give its address back.
        if thing.standing == "stopped" && resource.is_spare_address(&nodes) {
            (thing.standing, thing.cleanable) = ("orphan", thing.owner == caller);
        }
        things.push(thing);
    }
    for image in &images {
        let (is_rough, detail) =
            (image.labels.get(labels::CLUSTER).is_some(), format!("{}, up to {} GB", image.name, image.gib));
        let hourly = if place.is_local() {
            Some(0.0)
        } else {
            prices.snapshot_gib.map(|price| price * f64::from(image.gib))
        };
        things.retain(|thing| thing.id != image.id);
        things.push(thing(&image.labels, "image", &image.id, detail, hourly, !is_rough));
    }
    for volume in &volumes {
        let detail =
            volume.gib.map_or(volume.name().to_owned(), |gib| format!("{}, {gib} GB", volume.name()));
        let thing =
            thing(&volume.labels, "volume", &volume.id, detail, prices.disk(volume.gib.unwrap_or(0)), true);
        let cluster =
            volume.holders.iter().find(|holder| holder.is_alive).map(|holder| holder.cluster.clone());
        things.push(Thing { cluster: cluster.unwrap_or_default(), ..thing });
    }
    Ok(things)
}

async fn clean(globals: &Globals, things: &[Thing]) -> Result<()> {
    let mut doomed: Vec<&Thing> = things.iter().filter(|thing| thing.cleanable).collect();
    if doomed.is_empty() {
        ui::status("None of it is an orphan of yours, so there is nothing to clean.");
        return Ok(());
    }
    let listing: Vec<String> =
        doomed.iter().map(|it| format!("{} {} of {} {}", it.kind, it.id, it.cluster, it.detail)).collect();
    if !globals.yes {
        ui::confirm(
            &[vec!["These will be deleted, with any files on them:".to_owned()], listing.clone()].concat(),
            "Delete?",
        )?;
    }
    doomed.dedup_by_key(|thing| (thing.provider.place().clone(), thing.cluster.clone()));
    let interrupts = Interrupts::catch()?;
    let removals = doomed.iter().map(async |thing| {
        let mut teardown =
            Teardown::new(&*thing.provider, &thing.cluster, Scope::Remains, Vec::new(), Vec::new());
        teardown.run_until(&interrupts, 1, Teardown::DEADLINE).await
    });
    error::all(join_all(removals).await)?;
    ui::status(format!("Removed {}.", ui::count(listing.len(), "thing")));
    Ok(())
}

fn report(globals: &Globals, things: &[Thing], search: &Search) -> Result<()> {
    if globals.json {
        let document = |Thing {
                            provider,
                            cluster,
                            owner,
                            kind,
                            id,
                            detail,
                            monthly,
                            standing,
                            cleanable,
                        }: &Thing| {
            let place = provider.place();
            json!({
                "provider": place.provider, "region": place.region, "cluster": cluster, "owner": owner, "kind": kind,
                "id": id, "detail": detail, "monthly": monthly, "standing": standing, "cleanable": cleanable,
            })
        };
        return ui::json(&things.iter().map(document).collect());
    }
    if things.is_empty() {
        return ui::result(format!("Nothing that gcluster made is left in {}.", search.places()));
    }
    let rows = things.iter().map(|it| {
        let monthly = it.monthly.map_or("unknown".to_owned(), |price| format!("${price:.2}"));
        [
            &it.provider.place().region,
            &it.cluster,
            &it.owner,
            it.standing,
            it.kind,
            &it.id,
            &it.detail,
            &monthly,
        ]
        .map(str::to_owned)
        .to_vec()
    });
    ui::result(ui::table(
        &["REGION", "CLUSTER", "OWNER", "STANDING", "KIND", "ID", "DETAIL", "MONTHLY"],
        rows,
    ))?;
    ui::result(format!(
        "Each month, as it stands: {}.",
        ui::total(things.iter().map(|thing| thing.monthly))
    ))?;
    if things.iter().any(|thing| thing.cleanable) {
        ui::status("`gcluster leftovers --clean` removes your orphans.");
    }
    if things.iter().any(|thing| thing.kind == "volume") {
        ui::status("`gcluster removevolume NAME` deletes a volume.");
    }
    if things.iter().any(|thing| thing.kind == "image" && thing.standing == "data") {
        ui::status(
            "`gcluster removeimage NAME` deletes an image. It bills only for the blocks in use, so its figure is the most.",
        );
    }
    if things.iter().any(|thing| thing.standing != "orphan" && !["volume", "image"].contains(&thing.kind)) {
        ui::status(
            "`gcluster terminate NAME` removes a cluster, or says how to delete a disk that may hold data.",
        );
    }
    Ok(())
}
