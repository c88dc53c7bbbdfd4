//! What a change is about to launch, and the price.

use serde_json::{Value, json};

use super::{exact, hourly, row, table};
use crate::model::{NodeRange, Offer, PRICE_ACCESS, Record, names, text};
use crate::ports::Preview;

fn prices(plan: &Preview) -> impl Iterator<Item = Option<f64>> {
    plan.launches.iter().flat_map(|(range, offer)| std::iter::repeat_n(offer.price, range.count as usize))
}

fn workers(plan: &Preview) -> u32 {
    plan.launches.iter().filter(|(range, _)| range.first != names::MASTER).map(|(range, _)| range.count).sum()
}

fn gpus(plan: &Preview) -> u32 {
    plan.launches.iter().map(|(range, offer)| range.count * offer.gpus.count).sum()
}

fn headline(plan: &Preview) -> String {
    let has_master = plan.launches.iter().any(|(range, _)| range.first == names::MASTER);
    let mut parts = Vec::from_iter(has_master.then(|| "1 master".to_owned()));
    let stand_in = plan.launches.iter().any(|(_, offer)| offer.gpus.stand_in);
    parts.push(text::count(workers(plan), "worker"));
    parts.push(text::count(gpus(plan), if stand_in { "stand-in GPU" } else { "GPU" }));
    parts.push(hourly(prices(plan)));
    parts.join(", ")
}

fn nodes(plan: &Preview) -> String {
    if plan.location.provider.has_existing_hosts {
        let hosts = plan.record.template.hosts.destinations().zip(0..).filter_map(|(host, number)| {
            let (range, it) = plan.launches.iter().find(|(range, _)| range.first == number)?;
            Some(row![range, host, it.gpus, it.image])
        });
        return table(&["NODE", "HOST", "GPUS", "SYSTEM"], hosts);
    }
    let rows = plan.launches.iter().map(|(range, it)| {
        row![range, it.instance_type, it.market, it.zone, it.gpus, exact(it.price), it.image]
    });
    table(&["NODES", "TYPE", "MARKET", "ZONE", "GPUS EACH", "HOURLY EACH", "IMAGE"], rows)
}

fn plugin_changes(plan: &Preview) -> impl Iterator<Item = String> {
    let plugins = plan.record.active_plugins().iter().filter(|_| plan.location.provider.has_existing_hosts);
    plugins.map(|plugin| match plugin.changes.as_str() {
        "" => format!("The plugin {} does not say what it changes; only what it does through gcluster's helpers is undone.", plugin.name),
        changes => format!("The plugin {} changes: {changes}.", plugin.name),
    })
}

pub fn to_text(plan: &Preview) -> String {
    let Preview { location, record: Record { name: cluster, template_name: template, .. }, .. } = plan;
    if plan.launches.is_empty() {
        return format!("{cluster} in {location} has all of its nodes; it is only set up and checked again.");
    }
    let mut lines =
        vec![format!("{cluster} (template {template}) in {location}: {}", headline(plan)), nodes(plan)];
    let planned: f64 = plan.launches.iter().map(|(range, offer)| offer.floor * f64::from(range.count)).sum();
    if plan.max_hourly > planned + 0.005 {
        let more = text::dollars(plan.max_hourly - planned);
        lines.push(format!("Without capacity there, other zones or types may add up to {more} an hour."));
    }
    let mut options = plan.launches.iter().flat_map(|(range, _)| plan.candidates.options(range.pool));
    if options.any(|offer| offer.price.is_none()) {
        lines.push(format!("Some prices are unknown. They need {PRICE_ACCESS}."));
    }
    if location.provider.is_billed {
        lines.push("Disks, public addresses and traffic are extra.".to_owned());
    }
    lines.extend(plan.notes.iter().cloned());
    lines.extend(plugin_changes(plan));
    lines.push(super::limits::describe(&plan.record.template, plan.deadline.as_ref(), plan.now));
    if !plan.plugins.is_empty() {
        lines.push(format!("Plugins: {}.", plan.plugins.join(", ")));
    }
    lines.join("\n")
}

pub fn to_json(plan: &Preview, requests: &[Option<(&'static str, Value)>]) -> Value {
    let option = |offer: &Offer| {
        json!({
            "instance_type": offer.instance_type,
            "market": offer.market,
            "zone": offer.zone,
            "gpus": offer.gpus.count,
            "price": offer.price,
            "image": offer.image,
        })
    };
    let launch = |((range, offer), request): (&(NodeRange, Offer), &Option<(&str, Value)>)| {
        let mut value = option(offer);
        value["nodes"] = range.numbers().map(names::node).collect();
        value["ladder"] = plan.candidates.options(range.pool).iter().map(option).collect();
        plan.record
            .template
            .hosts
            .0
            .get(range.first as usize)
            .iter()
            .for_each(|it| value["host"] = json!(it.destination));
        request.iter().for_each(|(name, request)| value[*name] = request.clone());
        value
    };
    json!({
        "name": plan.record.name,
        "template": plan.record.template_name,
        "provider": plan.location.provider.name,
        "region": plan.location.region,
        "workers": workers(plan),
        "gpus": gpus(plan),
        "hourly_price": prices(plan).sum::<Option<f64>>(),
        "plugins": plan.plugins,
        "notes": Vec::from_iter(plan.notes.iter().cloned().chain(plugin_changes(plan))),
        "launches": plan.launches.iter().zip(requests).map(launch).collect::<Vec<_>>(),
    })
}
