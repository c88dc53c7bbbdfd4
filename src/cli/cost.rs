//! `cost`.

use serde_json::json;

use super::Globals;
use super::access::{self, Books};
use crate::cluster::Cluster;
use crate::engine::volumes;
use crate::error::Result;
use crate::money::{Bill, Item, Ledger, Witness};
use crate::provider::{Node, labels};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster; not needed if you have only one
    name: Option<String>,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let config = globals.lenient_config();
    let found = globals.find(&config, args.name.as_deref(), false).await?;
    let (provider, cluster) = (&*found.provider, &found.cluster);
    let books = Books::open(provider, cluster, &config, false).await;
    let is_complete = books.is_ok();
    let template = books.as_ref().ok().map(|books| books.record.template.clone());
    let volumes: Vec<_> = match template.or_else(|| Some(access::local_record(cluster)?.template)) {
        Some(template) => volumes::look_up(provider, &template, cluster.label(labels::OWNER))
            .await?
            .into_iter()
            .flatten()
            .collect(),
        None => Vec::new(),
    };
    let mut ledger = match books {
        Ok(books) => books.record.ledger,
        Err(error) => {
            let (listed, local) =
                (provider.observe(Some(&cluster.name)).await?, access::local_record(cluster));
            let source =
                if local.is_some() { "this machine's record" } else { "the nodes that are still listed" };
            ui::warn(format!(
                "the master's books cannot be read ({}), so this goes by {source}",
                error.message
            ));
            let mut ledger = local.map_or_else(Ledger::default, |record| record.ledger);
            let is_ours = |node: &Node| {
                cluster
                    .nodes
                    .iter()
                    .any(|kin| kin.host_keys().iter().any(|key| node.host_keys().contains(key)))
            };
            let witness = by_cut_off(cluster, &ledger);
            ledger.settle(&listed.into_iter().filter(is_ours).collect::<Vec<_>>(), &witness, provider.now());
            ledger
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
    for volume in &volumes {
        bill.add_volume(volume, &prices, hours);
    }
    let budget = labels::to_dollars(cluster.label(labels::BUDGET));
    if globals.json {
        let item = |Item { node, id, kind, detail, hours, spent, hourly, .. }: &Item| json!({ "node": node, "id": id, "kind": kind, "detail": detail, "hours": hours, "spent": spent, "hourly": hourly });
        return ui::json(&json!({
            "name": cluster.name,
            "spent": bill.spent(),
            "hourly": bill.hourly(),
            "budget": budget,
            "complete": is_complete,
            "items": bill.items.iter().map(item).collect::<Vec<_>>(),
        }));
    }
    let rows = bill.items.iter().map(|Item { node, id, kind, detail, hours, spent, hourly, .. }| {
        vec![
            node.clone(),
            id.clone(),
            (*kind).to_owned(),
            detail.clone(),
            format!("{hours:.2}"),
            ui::exact(*hourly),
            ui::exact(*spent),
        ]
    });
    ui::result(ui::table(&["NODE", "ID", "ITEM", "DETAIL", "HOURS", "HOURLY NOW", "SPENT"], rows))?;
    let bound = if is_complete { "" } else { "up to " };
    let spent = ui::total(bill.items.iter().map(|item| item.spent));
    let budget = budget.map(|budget| format!(" of a budget of {}", ui::dollars(budget))).unwrap_or_default();
    ui::result(format!(
        "Spent so far: {bound}{spent}{budget}. Each hour now: {}.",
        ui::total(bill.items.iter().map(|item| item.hourly))
    ))?;
    if bill.spent().is_none() {
        ui::status(format!("The prices that are unknown need {}.", crate::money::PRICE_ACCESS));
    }
    if !volumes.is_empty() && !cluster.place.is_local() {
        ui::status(
            "Volumes are counted since the cluster began, as the kind that gcluster makes. They outlive it, and so are no part of a budget.",
        );
    }
    if !cluster.place.is_local() {
        ui::status("Traffic, image licences, tax and discounts are not counted.");
    }
    Ok(())
}

/// No node that was up before the cluster's cut-off has run much past it.
fn by_cut_off(cluster: &Cluster, ledger: &Ledger) -> Witness {
    const SHUTDOWN: i64 = 120;
    let cut_off = cluster.label(labels::CUT_OFF).parse::<i64>().ok();
    let cut_off = cut_off.filter(|at| cluster.nodes.iter().all(|node| node.launched < Some(*at)));
    let until = ledger.entries.iter().filter_map(|entry| Some((entry.id.clone(), cut_off? + SHUTDOWN)));
    Witness { until: until.collect(), ..Witness::default() }
}
