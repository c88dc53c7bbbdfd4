use serde_json::json;

use super::Globals;
use crate::billing::Item;
use crate::model::{PRICE_ACCESS, Result, labels, parse_past, text};
use crate::ops::cost::ClusterSpending;
use crate::{ops, ui};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster; not needed if you have only one, or with --since
    name: Option<String>,
    /// Total all of your clusters, ended ones too, from this date or for this long: 2026-12-01, or 30d
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| parse_past(text, &jiff::ZonedDateTime::now()))]
    since: Option<i64>,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    if let Some(second) = args.since {
        return since(globals, args.name.as_deref(), second).await;
    }
    let (cluster, bill, is_complete) = ops::cost::cost(&globals.lenient_env(), args.name.as_deref()).await?;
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
        ui::row![node, id, kind, detail, format!("{hours:.2}"), ui::exact(*hourly), ui::exact(*spent)]
    });
    ui::result(ui::table(&["NODE", "ID", "ITEM", "DETAIL", "HOURS", "HOURLY NOW", "SPENT"], rows))?;
    let bound = if is_complete { "" } else { "up to " };
    let spent = ui::total(bill.items.iter().map(|item| item.spent));
    let budget =
        budget.map(|budget| format!(" of a budget of {}", text::dollars(budget))).unwrap_or_default();
    let hourly = ui::total(bill.items.iter().map(|item| item.hourly));
    ui::result(format!("Spent so far: {bound}{spent}{budget}. Each hour now: {hourly}."))?;
    if bill.spent().is_none() {
        ui::status(format!("The prices that are unknown need {PRICE_ACCESS}."));
    }
    if cluster.location.provider.is_billed {
        if bill.items.iter().any(|item| item.kind == "volume") {
            let counted = "Volumes are counted since the cluster began, as the kind that gcluster makes.";
            ui::status(format!("{counted} They outlive it, and so are no part of a budget."));
        }
        if bill.spans_zones {
            ui::status(
                "Its nodes have been in several zones. The traffic between zones is billed, and is not counted.",
            );
        }
        ui::status("Traffic, image licences, tax and discounts are not counted.");
    }
    Ok(())
}

async fn since(globals: &Globals, name: Option<&str>, since: i64) -> Result<()> {
    let (clusters, failure) = ops::cost::since(&globals.lenient_env(), name, since).await?;
    let state = |it: &ClusterSpending| it.state.map_or("ended".to_owned(), |state| state.to_string());
    let (spent, saved) =
        (clusters.iter().map(|it| it.spending.spent), clusters.iter().map(|it| it.spending.saved));
    let is_complete = failure.is_ok() && clusters.iter().all(|it| it.is_complete);
    if globals.json {
        let time = |second: Option<i64>| Some(jiff::Timestamp::from_second(second?).ok()?.to_string());
        let documents = clusters.iter().map(|it @ ClusterSpending { location, spending, .. }| {
            json!({
                "name": it.name, "provider": location.provider, "region": location.region, "state": state(it),
                "began": time(it.began), "ended": time(it.ended), "node_hours": spending.node_hours,
                "spent": spending.spent, "saved": spending.saved, "complete": it.is_complete,
            })
        });
        let [spent, saved] = [spent.sum::<Option<f64>>(), saved.sum()].map(|sum| sum.map(|it| it + 0.0));
        let clusters = Vec::from_iter(documents);
        ui::json(&json!({
            "since": time(Some(since)), "spent": spent, "saved": saved, "complete": is_complete, "clusters": clusters,
        }))?;
        return failure;
    }
    let rows = clusters.iter().map(|it @ ClusterSpending { location, spending, .. }| {
        let (began, hours) =
            (ui::or_dash(it.began.map(ui::limits::clock)), format!("{:.2}", spending.node_hours));
        ui::row![
            it.name,
            location.region,
            state(it),
            began,
            hours,
            ui::exact(spending.spent),
            ui::exact(spending.saved)
        ]
    });
    if !clusters.is_empty() {
        ui::result(ui::table(
            &["CLUSTER", "REGION", "STATE", "BEGAN", "NODE-HOURS", "SPENT", "SPOT SAVED"],
            rows,
        ))?;
    }
    let (since, about) = (ui::limits::clock(since), if is_complete { "" } else { "about " });
    ui::result(format!(
        "Spent since {since}: {about}{}. Spot saved {}.",
        ui::total(spent),
        ui::total(saved)
    ))?;
    ui::status(
        "Of ended clusters, only this machine's are known. Volumes, images, traffic and tax are not counted.",
    );
    failure
}
