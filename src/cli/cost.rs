use serde_json::json;

use super::globals::{Globals, OneCluster};
use crate::billing::Item;
use crate::model::{PRICE_ACCESS, Result, labels, text};
use crate::{ops, ui};

pub async fn run(globals: &Globals, args: OneCluster) -> Result<()> {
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
        ui::status("Traffic, image licences, tax and discounts are not counted.");
    }
    Ok(())
}
