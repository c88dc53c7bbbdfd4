//! A job's share of what its nodes cost.

use super::Prices;
use crate::model::{Accounting, Entry, Ledger};

/// The node that had this name at that time.
fn entry_at<'a>(ledger: &'a Ledger, name: &str, time: i64) -> Option<&'a Entry> {
    // The master's clock is not the provider's.
    const SKEW: i64 = 5;
    ledger.entries.iter().filter(|it| it.name == name && it.born() <= time + SKEW).max_by_key(|it| it.born())
}

/// An attempt pays for its part of each node's GPUs, or without any for its part of the CPUs.
/// The master, idle time and volumes are nobody's share.
pub fn share_costs(accounting: &mut Accounting, ledger: &Ledger, prices: &Prices) {
    let Accounting { tasks, shapes, now, .. } = accounting;
    // A node that is gone was like any other of its type.
    let shape_of = |entry: &Entry| {
        let is_alike =
            |name: &str| entry_at(ledger, name, *now).is_some_and(|it| it.product() == entry.product());
        let own = shapes.get(&entry.name).filter(|_| is_alike(&entry.name));
        own.or_else(|| shapes.iter().find(|(name, _)| is_alike(name)).map(|(_, shape)| shape))
    };
    for attempt in tasks.values_mut().flat_map(|task| &mut task.attempts) {
        let Some(start) = attempt.started else { continue };
        let end = attempt.ended.unwrap_or(*now).max(start);
        let on_node = |name: &String| {
            let entry = entry_at(ledger, name, start)?;
            let hourly = prices.node_average(entry, start, end + 1)?;
            if hourly == 0.0 {
                return Some(0.0);
            }
            let (gpus, cpus) = *shape_of(entry)?;
            let (used, all) = if attempt.gpus > 0 { (attempt.gpus, gpus) } else { (attempt.cpus, cpus) };
            Some(hourly * (end - start) as f64 / 3600.0 * f64::from(used) / f64::from(all.max(used).max(1)))
        };
        attempt.cost =
            attempt.nodes.iter().map(on_node).sum::<Option<f64>>().map(|it| (it * 1e6).round() / 1e6);
        let first = attempt.nodes.first().and_then(|name| entry_at(ledger, name, start));
        attempt.instance_type = first.map(|entry| entry.instance_type.clone());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_attempt_pays_its_part_of_the_node_that_it_ran_on() {
        let entry = |name: &str, kind: &str, born: i64| {
            json!({
                "id": "i", "name": name, "instance_type": kind, "market": "on-demand", "zone": "z", "disk_gib": 100,
                "has_address": false, "rents_address": false, "runs": [[born, null]],
            })
        };
        let entries =
            [entry("node001", "big", 0), entry("node002", "big", 0), entry("node001", "small", 4000)];
        let ledger = serde_json::from_value(json!({ "entries": entries })).unwrap();
        let on_demand = [("big".to_owned(), 7.0), ("small".to_owned(), 2.0)].into();
        let prices = Prices { on_demand, disk_gib: Some(0.01), ..Prices::default() };
        let lines = "master|9000|/home\nnode|node001|1|4\nnode|node002|4|32\n\
            attempt|1|REQUEUED|0:0|0|0|3600|node001|cpu=8,gres/gpu=1\nattempt|1|RUNNING|0:0|3600|5400||node001|cpu=4,gres/gpu=1\n\
            attempt|2|COMPLETED|0:0|0|0|1800|node002|cpu=4\nattempt|3|PENDING|0:0|0||||\nattempt|4|COMPLETED|0:0|0|0|9|node009|cpu=1";
        let mut accounting = Accounting::parse(&lines.replace('|', "\x1f"));
        share_costs(&mut accounting, &ledger, &prices);
        let costs = Vec::from_iter(accounting.tasks.values().map(|task| task.cost()));
        assert_eq!(costs, [Some(8.0 / 4.0 + 3.0), Some(8.0 / 8.0 / 2.0), Some(0.0), None]);
    }
}
