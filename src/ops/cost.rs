//! `cost`, of one cluster or of all since some time.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use super::{Env, Found, Query, Search};
use crate::billing::{Bill, EndedCluster, Prices, Spending};
use crate::engine;
use crate::model::{
    Cluster, ClusterState, Entry, Error, GuardReport, Ledger, Node, Record, Result, SavedLocation, error,
    labels,
};
use crate::ports::Provider;

/// Also returns whether the master's ledger could be read.
pub async fn cost(env: &Env, name: Option<&str>) -> Result<(Cluster, Bill, bool)> {
    let has_ended = |name| {
        env.ended_clusters().iter().flat_map(|it| &it.1).any(|it| Some(&*it.name) == name || name.is_none())
    };
    let found = env.find(name, false).await.map_err(|error| match has_ended(name) {
        true => error.hint("`gcluster cost --since 30d` also counts clusters that have ended"),
        false => error,
    })?;
    let (bill, is_complete) = bill(env, &found, masters_record(env, &found).await).await?;
    Ok((found.cluster, bill, is_complete))
}

pub(super) async fn masters_record(env: &Env, found: &Found) -> Result<Record> {
    Ok(env.connect_to_master(found).await?.view().await?.record)
}

pub(super) async fn bill(env: &Env, found: &Found, record: Result<Record>) -> Result<(Bill, bool)> {
    let (provider, cluster, is_complete) = (&*found.provider, &found.cluster, record.is_ok());
    let volumes = match record.clone().ok().or(env.local_record(cluster)) {
        Some(it) => engine::volumes::look_up(provider, &it.template, cluster.label(labels::OWNER)).await?,
        None => Vec::new(),
    };
    let ledger = ledger(env, found, record).await?;
    let prices = provider.prices(&ledger.entries).await?;
    let mut bill = Bill::new(&ledger, &prices, provider.now());
    bill.items.sort_by(|a, b| (a.node.len(), &a.node).cmp(&(b.node.len(), &b.node)));
    let hours = (provider.now() - ledger.began().unwrap_or(provider.now())) as f64 / 3600.0;
    for volume in volumes.iter().flatten() {
        bill.add_volume(volume, &prices, hours);
    }
    Ok((bill, is_complete))
}

async fn ledger(env: &Env, found: &Found, record: Result<Record>) -> Result<Ledger> {
    let Found { provider, cluster, .. } = found;
    let mut ledger = match record {
        Ok(record) => record.ledger,
        Err(Error { message, .. }) => {
            let has_copy = env.local_record(cluster).is_some();
            let source = if has_copy { "this machine's record" } else { "the nodes that are still listed" };
            let name = &cluster.name;
            env.events.warn_once(format!(
                "the ledger on the master of {name} cannot be read ({message}), so this goes by {source}"
            ));
            estimate(env, found).await?
        }
    };
    if ledger.entries.iter().any(|entry| entry.rents_address) {
        let resources = provider.resources(Some(&cluster.name)).await?;
        if !resources.iter().any(|resource| resource.is_spare_address(&cluster.nodes)) {
            ledger.release_addresses(provider.now());
        }
    }
    Ok(ledger)
}

/// Brings this machine's ledger, or an empty one, up to date without the guards' report.
async fn estimate(env: &Env, Found { provider, cluster, .. }: &Found) -> Result<Ledger> {
    const SHUTDOWN: i64 = 120;
    let local = env.local_record(cluster);
    // No node that was up before the cluster's cut-off has run much past it, and no worker long without its master.
    let deadline = cluster.label(labels::CUT_OFF).parse::<i64>().ok();
    let deadline = deadline.filter(|at| cluster.nodes.iter().all(|node| node.launched < Some(*at)));
    let master_ended = cluster.master().filter(|it| it.is_off()).and_then(|it| it.ended);
    let alone = local.as_ref().map(|it| it.template.abandon_after.0.as_secs().cast_signed());
    let end = deadline.into_iter().chain(master_ended.zip(alone).map(|(end, alone)| end + alone)).min();

    let mut ledger = local.map(|it| it.ledger).unwrap_or_default();
    let until = ledger.entries.iter().filter_map(|entry| Some((entry.id.clone(), end? + SHUTDOWN)));
    let report = GuardReport { until: until.collect(), ..GuardReport::default() };
    let host_keys = Vec::from_iter(cluster.nodes.iter().flat_map(Node::host_keys));
    let mut listed = provider.list(Some(&cluster.name)).await?;
    listed.retain(|node| node.host_keys().iter().any(|key| host_keys.contains(key)));
    ledger.update(&listed, &report, provider.now());
    Ok(ledger)
}

/// For a cluster that is about to be terminated, which nothing here may hold up for long. True if it is the master's.
pub(super) async fn last_ledger(env: &Env, found: &Found) -> Option<(Ledger, bool)> {
    const PATIENCE: Duration = Duration::from_secs(3);
    if !found.provider.capabilities().is_billed || found.cluster.nodes.is_empty() {
        return None;
    }
    let read = async {
        found.cluster.require_master().ok()?;
        Some((env.quiet_access(found).await?.view().await.ok()?.record.ledger, true))
    };
    match timeout(PATIENCE, read).await {
        Ok(Some(ledger)) => Some(ledger),
        _ => Some((timeout(PATIENCE, estimate(env, found)).await.ok()?.ok()?, false)),
    }
}

/// With on-demand's, for each spot node too.
async fn all_prices(provider: &dyn Provider, ledger: &Ledger) -> Result<Prices> {
    provider.prices(&Vec::from_iter(ledger.entries.iter().map(|it| Entry { cap: None, ..it.clone() }))).await
}

/// Keeps it with the prices that applied, if those can be had.
pub(super) async fn price_ended(
    env: &Env,
    provider: &dyn Provider,
    ended: &mut EndedCluster,
) -> Result<Prices> {
    let prices = all_prices(provider, &ended.ledger).await?;
    ended.keep_prices(&prices);
    env.keep_ended(ended);
    Ok(prices)
}

pub struct ClusterSpending {
    pub name: String,
    pub location: SavedLocation,
    /// None once it has ended.
    pub state: Option<ClusterState>,
    pub began: Option<i64>,
    pub ended: Option<i64>,
    pub spending: Spending,
    /// The ledger was the master's.
    pub is_complete: bool,
}

/// The caller's clusters, or those of that name, oldest first. Also returns why some may be missing.
pub async fn since(env: &Env, name: Option<&str>, since: i64) -> Result<(Vec<ClusterSpending>, Result<()>)> {
    let mut search = env.search_for(Query { name, ..Query::default() }).await?;
    let is_paid = |found: &Found| found.provider.capabilities().is_billed && found.cluster.is_alive();
    let mut ended = ended_clusters(env, &search, name);
    search.found.retain(|found| is_paid(found) && (found.mine || name.is_some()));
    ended.retain(|it| it.ended > since && name.is_none_or(|name| name == it.name));

    let running = search.found.iter().map(async |found @ Found { provider, cluster, .. }| {
        let record = masters_record(env, found).await;
        let (is_complete, ledger) = (record.is_ok(), ledger(env, found, record).await?);
        let spending =
            Spending::new(&ledger, &all_prices(&**provider, &ledger).await?, since, provider.now());
        let (name, location, state) = (cluster.name.clone(), cluster.location.saved(), Some(cluster.state()));
        Ok(ClusterSpending {
            name,
            location,
            state,
            began: ledger.began(),
            ended: None,
            spending,
            is_complete,
        })
    });
    let mut all = error::all(join_all(running).await)?;
    for mut it in ended {
        let prices = match (it.prices(), env.config.providers.restore(&it.location, false)) {
            (None, Some(location)) => {
                async { price_ended(env, &*env.open(&location).await?, &mut it).await }.await
            }
            (prices, _) => Ok(prices.unwrap_or_default()),
        };
        let prices = prices.inspect_err(|error| env.events.warn_once(&error.message)).unwrap_or_default();
        let spending = Spending::new(&it.ledger, &prices, since, it.ended);
        let EndedCluster { name, location, ended, is_complete, ledger, .. } = it;
        let (began, ended) = (ledger.began(), Some(ended));
        all.push(ClusterSpending { name, location, state: None, began, ended, spending, is_complete });
    }
    all.sort_by_key(|it| it.began);
    Ok((all, search.failure().map_or(Ok(()), Err)))
}

/// Those that this machine has terminated, and those that it started and that another has.
fn ended_clusters(env: &Env, search: &Search, name: Option<&str>) -> Vec<EndedCluster> {
    let mut all = Vec::new();
    for (path, ended) in env.ended_clusters() {
        match ended {
            Some(ended) => all.push(ended),
            None => env
                .events
                .warn(format!("{} is damaged or of a newer format, and is left out", path.display())),
        }
    }
    for record in env.records().into_iter().filter(|it| name.is_none_or(|name| name == it.name)) {
        let is_there = |found: &Found| found.cluster.alive().any(|node| record.describes(node));
        let was_searched =
            search.searched.iter().any(|it| it.saved() == record.location && it.provider.is_billed);
        let ids = Vec::from_iter(record.ledger.entries.iter().map(|entry| &entry.id));
        let is_counted = all.iter().flat_map(|it| &it.ledger.entries).any(|entry| ids.contains(&&entry.id));
        let times =
            record.ledger.entries.iter().flat_map(|it| &it.runs).map(|(start, end)| end.unwrap_or(*start));
        if let Some(last) =
            times.max().filter(|_| was_searched && !is_counted && !search.found.iter().any(is_there))
        {
            env.events.warn(format!(
                "{} was ended elsewhere, so it is counted only until this machine last changed it",
                record.name
            ));
            all.push(EndedCluster::new(&record.name, record.location, &record.ledger, last, false));
        }
    }
    all
}
