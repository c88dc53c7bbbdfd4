use super::Env;
use crate::billing::Bill;
use crate::engine;
use crate::model::{Cluster, Error, GuardReport, Ledger, Node, Result, labels};

/// Also returns whether the master's ledger could be read.
pub async fn cost(env: &Env, name: Option<&str>) -> Result<(Cluster, Bill, bool)> {
    let found = env.find(name, false).await?;
    let (provider, cluster) = (&*found.provider, &found.cluster);
    let record = async { Ok::<_, Error>(env.connect_to_master(&found).await?.view().await?.record) }.await;
    let is_complete = record.is_ok();
    let local = env.local_record(cluster);
    let volumes = match record.as_ref().ok().or(local.as_ref()) {
        Some(it) => engine::volumes::look_up(provider, &it.template, cluster.label(labels::OWNER)).await?,
        None => Vec::new(),
    };
    let mut ledger = match record {
        Ok(record) => record.ledger,
        Err(Error { message, .. }) => {
            let listed = provider.list(Some(&cluster.name)).await?;
            let source =
                if local.is_some() { "this machine's record" } else { "the nodes that are still listed" };
            env.events
                .warn(format!("the master's books cannot be read ({message}), so this goes by {source}"));
            estimate(cluster, local.map(|it| it.ledger).unwrap_or_default(), listed, provider.now())
        }
    };
    if ledger.entries.iter().any(|entry| entry.rents_address) {
        let resources = provider.resources(Some(&cluster.name)).await?;
        if !resources.iter().any(|resource| resource.is_spare_address(&cluster.nodes)) {
            ledger.release_addresses(provider.now());
        }
    }
    let prices = provider.prices(&ledger.entries).await?;
    let mut bill = Bill::new(&ledger, &prices, provider.now());
    bill.items.sort_by(|a, b| (a.node.len(), &a.node).cmp(&(b.node.len(), &b.node)));
    let hours = (provider.now() - ledger.began().unwrap_or(provider.now())) as f64 / 3600.0;
    for volume in volumes.iter().flatten() {
        bill.add_volume(volume, &prices, hours);
    }
    Ok((found.cluster, bill, is_complete))
}

/// Brings an old or empty ledger up to date without the guards' report.
fn estimate(cluster: &Cluster, mut ledger: Ledger, mut listed: Vec<Node>, now: i64) -> Ledger {
    // No node that was up before the cluster's cut-off has run much past it.
    const SHUTDOWN: i64 = 120;
    let deadline = cluster.label(labels::CUT_OFF).parse::<i64>().ok();
    let deadline = deadline.filter(|at| cluster.nodes.iter().all(|node| node.launched < Some(*at)));
    let until = ledger.entries.iter().filter_map(|entry| Some((entry.id.clone(), deadline? + SHUTDOWN)));
    let report = GuardReport { until: until.collect(), ..GuardReport::default() };
    let host_keys = Vec::from_iter(cluster.nodes.iter().flat_map(Node::host_keys));
    listed.retain(|node| node.host_keys().iter().any(|key| host_keys.contains(key)));
    ledger.update(&listed, &report, now);
    ledger
}
