use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;

use super::{Env, Query, Search};
use crate::billing::HOURS_A_MONTH;
use crate::engine::{Scope, Teardown};
use crate::model::{Entry, Error, Kind, Labels, Location, Node, NodeState, Result, error, labels, text};
use crate::ports::Provider;

/// What was found, where it looked, and why some may be missing.
type Listing = (Vec<Leftover>, String, Result<()>);

/// With `clean`, what is left after that.
pub async fn leftovers(env: &Env, all_regions: bool, clean: bool) -> Result<Listing> {
    let locations = if all_regions { enabled_regions(env).await? } else { env.locations() };
    let search = Search::run(env, &locations, Query::default()).await;
    let notes =
        search.skipped.iter().zip(search.skipped_notes()).filter(|((it, _), _)| it.provider.is_billed);
    notes.for_each(|(_, note)| env.events.warn(note));
    let look = async || {
        let mut leftovers = env.list_in(&search.searched, look_in, |it| (it.kind, it.id.clone())).await?;
        leftovers.sort_by_key(|it| (it.provider.location().region.clone(), it.cluster.clone()));
        Ok::<_, Error>(leftovers)
    };
    let mut leftovers = look().await?;
    search.failure().filter(|_| leftovers.is_empty()).map_or(Ok(()), Err)?;
    if clean {
        remove_orphans(env, &leftovers).await?;
        leftovers = look().await?;
    }
    Ok((leftovers, search.locations(), search.failure().map_or(Ok(()), Err)))
}

/// Of each account that would be searched. One that is not set up matters only if no other cloud is.
async fn enabled_regions(env: &Env) -> Result<Vec<Location>> {
    let mut accounts = env.locations();
    accounts.dedup_by_key(|it| (it.provider, it.profile.clone(), it.project.clone()));
    let (mut locations, mut unavailable) = (BTreeSet::new(), None);
    for account in &accounts {
        match env.config.providers.named(account.provider.name)?.regions(account, &env.events).await {
            Err(error) if error.kind == Kind::Unavailable => unavailable = Some(error),
            regions => locations.extend(regions?),
        }
    }
    let has_cloud = locations.iter().any(|it| it.provider.is_billed);
    unavailable.filter(|_| !has_cloud).map_or(Ok(Vec::from_iter(locations)), Err)
}

pub struct Leftover {
    pub provider: Arc<dyn Provider>,
    pub cluster: String,
    pub owner: String,
    pub kind: &'static str,
    pub id: String,
    pub detail: String,
    pub monthly: Option<f64>,
    /// `live`, `stopped`, `data` or `orphan`.
    pub standing: &'static str,
    pub cleanable: bool,
}

async fn look_in(provider: &Arc<dyn Provider>) -> Result<Vec<Leftover>> {
    let (mut nodes, resources, volumes, images, caller) = tokio::try_join!(
        provider.list(None),
        provider.resources(None),
        provider.volumes(),
        provider.images(Some(labels::IMAGE)),
        provider.owner()
    )?;
    nodes.retain(Node::is_billed);
    nodes.sort_by_key(Node::number);
    let running = |node| Entry { runs: vec![(provider.now(), None)], ..Entry::new(node, 0) };
    let entries = Vec::from_iter(nodes.iter().map(running));
    let has_priced = resources.iter().any(|it| it.disk.is_some() || it.address_of.is_some());
    let bills = has_priced || !nodes.is_empty() || !volumes.is_empty() || !images.is_empty();
    let prices = if bills { provider.prices(&entries).await? } else { Default::default() };

    let leftover = |labels: &Labels, kind, id: &str, detail, hourly: Option<f64>, holds_data: bool| {
        let [cluster, owner] =
            [labels::CLUSTER, labels::OWNER].map(|key| labels.get(key).unwrap_or_default().to_owned());
        let members = || nodes.iter().filter(|node| node.cluster() == cluster);
        let goes_with_node =
            members().any(|node| labels.get(labels::LAUNCH) == Some(node.label(labels::LAUNCH)));
        // Such a node's disk has its id.
        let is_powered_off = members().any(|node| node.id == id && node.state == NodeState::PoweredOff);
        let standing = match () {
            () if is_powered_off => "orphan",
            () if members().any(|node| node.state == NodeState::Unreachable) => "live",
            () if members().any(Node::is_on) => "live",
            () if members().any(Node::may_hold_files) => "stopped",
            () if holds_data && !goes_with_node => "data",
            () => "orphan",
        };
        let monthly = hourly.map(|price| price * HOURS_A_MONTH);
        let cleanable = standing == "orphan" && owner == caller;
        let (provider, id) = (provider.clone(), id.to_owned());
        Leftover { provider, cluster, owner, kind, id, detail, monthly, standing, cleanable }
    };
    let mut leftovers = Vec::new();
    for (node, entry) in nodes.iter().zip(&entries) {
        let kind = format!("{} {}", node.market, node.instance_type);
        let detail =
            format!("{}, {}, {}", node.name(), node.labels.get(labels::HOST).unwrap_or(&kind), node.state);
        let hourly = if node.is_on() { prices.instance_now(entry) } else { Some(0.0) };
        leftovers.push(leftover(&node.labels, "node", &node.id, detail, hourly, false));
        if let Some(ip) = node.public_ip.filter(|_| node.is_on() && !node.has_elastic_ip()) {
            let (ip, hourly) = (ip.to_string(), prices.address);
            leftovers.push(leftover(&node.labels, "address", &ip, node.name(), hourly, false));
        }
    }
    for resource in &resources {
        let gib = resource.disk.as_ref().map(|(gib, _)| *gib);
        let detail = gib.map(|gib| format!("{gib} GB")).unwrap_or_default();
        let hourly =
            if resource.address_of.is_some() { prices.address } else { prices.disk(gib.unwrap_or(0)) };
        let mut leftover =
            leftover(&resource.labels, resource.kind, &resource.id, detail, hourly, resource.holds_data);
        // A worker that powers itself off cannot give its address back.
        if leftover.standing == "stopped" && resource.is_spare_address(&nodes) {
            (leftover.standing, leftover.cleanable) = ("orphan", leftover.owner == caller);
        }
        leftovers.push(leftover);
    }
    for image in &images {
        let is_temporary = image.labels.get(labels::CLUSTER).is_some();
        let detail = format!("{}, up to {} GB", image.name, image.gib);
        let per_gib = if provider.capabilities().is_billed { prices.snapshot_gib } else { Some(0.0) };
        let hourly = per_gib.map(|price| price * f64::from(image.gib));
        leftovers.retain(|leftover| leftover.id != image.id);
        leftovers.push(leftover(&image.labels, "image", &image.id, detail, hourly, !is_temporary));
    }
    for volume in &volumes {
        let detail =
            volume.gib.map_or(volume.name().to_owned(), |gib| format!("{}, {gib} GB", volume.name()));
        let hourly = prices.disk(volume.gib.unwrap_or(0));
        let leftover = leftover(&volume.labels, "volume", &volume.id, detail, hourly, true);
        let cluster = volume.attachments.iter().find(|it| it.is_alive).map(|it| it.cluster.clone());
        leftovers.push(Leftover { cluster: cluster.unwrap_or_default(), ..leftover });
    }
    Ok(leftovers)
}

async fn remove_orphans(env: &Env, leftovers: &[Leftover]) -> Result<()> {
    let mut orphans: Vec<&Leftover> = leftovers.iter().filter(|leftover| leftover.cleanable).collect();
    if orphans.is_empty() {
        env.events.status("None of it is an orphan of yours, so there is nothing to clean.");
        return Ok(());
    }
    let mut losses = vec!["These will be deleted, with any files on them:".to_owned()];
    losses.extend(orphans.iter().map(|it| format!("{} {} of {} {}", it.kind, it.id, it.cluster, it.detail)));
    env.confirm(&losses, "Delete?").await?;
    let count = text::count(orphans.len(), "thing");
    orphans.dedup_by_key(|leftover| (leftover.provider.location().clone(), leftover.cluster.clone()));
    let interrupts = env.system.interrupts()?;
    let removals =
        orphans.iter().map(|it| Teardown::new(&env.events, &*it.provider, &it.cluster, Scope::Remains));
    error::all(join_all(removals.map(|it| it.finish(&interrupts))).await)?;
    env.events.status(format!("Removed {count}."));
    Ok(())
}
