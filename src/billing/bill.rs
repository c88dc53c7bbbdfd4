//! A ledger, priced; and when its lifetime or budget runs out.

use std::collections::BTreeMap;

use super::spot::{self, Histories, Series};
use crate::model::{Cause, Deadline, Entry, Ledger, Market, Record, Result, Volume, WARNING_SHARE, unpriced};

/// All in dollars an hour. What is missing is unknown.
#[derive(Clone, Debug, Default)]
pub struct Prices {
    pub spot: Histories,
    pub on_demand: BTreeMap<String, f64>,
    pub disk_gib: Option<f64>,
    pub snapshot_gib: Option<f64>,
    pub address: Option<f64>,
}

impl Prices {
    pub fn instance_now(&self, entry: &Entry) -> Option<f64> {
        match entry.market {
            _ if entry.is_prepaid => Some(0.0),
            Market::Local => Some(0.0),
            Market::OnDemand => self.on_demand.get(&entry.product()).copied(),
            Market::Spot => spot::latest(self.history(entry)?),
        }
    }

    pub fn disk(&self, gib: u32) -> Option<f64> {
        if gib == 0 { Some(0.0) } else { self.disk_gib.map(|price| price * f64::from(gib)) }
    }

    /// Spot with no cap of its own never costs more than on-demand.
    fn instance_bound(&self, entry: &Entry) -> Option<f64> {
        match entry.market {
            Market::Spot => entry.cap.or_else(|| self.on_demand.get(&entry.product()).copied()),
            _ => self.instance_now(entry),
        }
    }

    fn instance_average(&self, entry: &Entry, start: i64, end: i64) -> Option<f64> {
        match entry.market {
            Market::Spot => Some(Series::new(self.history(entry)?.to_vec(), start..end)?.average()),
            _ => self.instance_now(entry),
        }
    }

    /// With its disk and its address.
    pub(super) fn node_average(&self, entry: &Entry, start: i64, end: i64) -> Option<f64> {
        let address = if entry.has_address || entry.rents_address { self.address? } else { 0.0 };
        Some(self.instance_average(entry, start, end)? + self.disk(entry.disk_gib)? + address)
    }

    fn history(&self, entry: &Entry) -> Option<&[spot::PriceChange]> {
        self.spot.get(&(entry.product(), entry.zone.clone())).map(Vec::as_slice)
    }
}

#[derive(Clone, Debug)]
pub struct Item {
    pub node: String,
    pub id: String,
    /// `node`, `disk`, `address` or `volume`.
    pub kind: &'static str,
    pub detail: String,
    pub hours: f64,
    pub spent: Option<f64>,
    pub hourly: Option<f64>,
    /// The most that it can cost an hour while it exists, running or not.
    bound: Option<f64>,
    exists: bool,
}

pub struct Bill {
    pub items: Vec<Item>,
    pub spans_zones: bool,
}

impl Bill {
    pub fn new(ledger: &Ledger, prices: &Prices, now: i64) -> Self {
        let items = ledger.entries.iter().flat_map(|entry| items(entry, prices, now)).collect();
        Self { items, spans_zones: ledger.entries.iter().any(|it| it.zone != ledger.entries[0].zone) }
    }

    pub fn add_volume(&mut self, volume: &Volume, prices: &Prices, hours: f64) {
        let hourly = prices.disk(volume.gib.unwrap_or(0));
        self.items.push(Item {
            node: "master".into(),
            id: volume.id.clone(),
            kind: "volume",
            detail: volume.gib.map(|gib| format!("{gib} GB")).unwrap_or_default(),
            hours,
            spent: hourly.map(|price| price * hours),
            hourly,
            bound: hourly,
            exists: true,
        });
    }

    pub fn spent(&self) -> Option<f64> {
        self.items.iter().map(|item| item.spent).sum()
    }

    pub fn hourly(&self) -> Option<f64> {
        self.items.iter().map(|item| item.hourly).sum()
    }

    /// Where the real prices are unknown, the time is counted at the bound.
    pub fn spent_at_most(&self) -> Option<f64> {
        self.items.iter().map(|item| item.spent.or(item.bound.map(|bound| bound * item.hours))).sum()
    }

    pub fn hourly_at_most(&self) -> Option<f64> {
        self.items.iter().filter(|item| item.exists).map(|item| item.bound).sum()
    }
}

fn items(entry: &Entry, prices: &Prices, now: i64) -> Vec<Item> {
    let hours = |start: i64, end: i64| (end - start).max(0) as f64 / 3600.0;
    // Each start is billed for at least a minute.
    let runs: Vec<(i64, i64)> =
        entry.runs.iter().map(|&(start, end)| (start, end.map_or(now, |end| end.max(start + 60)))).collect();
    let run_hours: f64 = runs.iter().map(|&(start, end)| hours(start, end)).sum();
    let exists = entry.gone.is_none();
    let flat = |kind, detail, hours: f64, price: Option<f64>, billing: bool| Item {
        node: entry.name.clone(),
        id: entry.id.clone(),
        kind,
        detail,
        hours,
        spent: price.map(|price| price * hours),
        hourly: if billing { price } else { Some(0.0) },
        bound: price,
        exists,
    };
    let cost_of_run =
        |&(from, to): &(i64, i64)| Some(prices.instance_average(entry, from, to)? * hours(from, to));
    let detail = format!("{} {}", entry.market, entry.product());
    let mut items = vec![Item {
        spent: runs.iter().map(cost_of_run).sum(),
        bound: prices.instance_bound(entry),
        ..flat("node", detail, run_hours, prices.instance_now(entry), entry.is_running())
    }];
    if entry.disk_gib > 0 {
        let kept = hours(entry.born(), entry.gone.unwrap_or(now)).max(run_hours);
        items.push(flat("disk", format!("{} GB", entry.disk_gib), kept, prices.disk(entry.disk_gib), exists));
    }
    if entry.rents_address {
        let (kept, is_held) =
            (hours(entry.born(), entry.address_released.unwrap_or(now)), entry.address_released.is_none());
        let item = flat("address", "rented IPv4".into(), kept, prices.address, is_held);
        items.push(Item { exists: is_held, ..item });
    } else if entry.has_address {
        items.push(flat("address", "public IPv4".into(), run_hours, prices.address, entry.is_running()));
    }
    items
}

/// The earlier of the two limits. `coming` is the most that nodes not yet launched can cost an hour.
pub fn deadline(record: &Record, prices: &Prices, coming: f64, now: i64) -> Result<Option<Deadline>> {
    let (template, ledger, mut deadlines) = (&record.template, &record.ledger, Vec::new());
    let mut budget_warning = None;
    if let Some(lifetime) = template.max_lifetime {
        let at = ledger.began().unwrap_or(now) + lifetime.0.as_secs().cast_signed();
        deadlines.push((at, Cause::Lifetime));
    }
    if let Some(budget) = template.budget {
        let bill = Bill::new(ledger, prices, now);
        let (spent, rate) = bill.spent_at_most().zip(bill.hourly_at_most()).ok_or_else(unpriced)?;
        let rate = rate + coming;
        if rate > 0.0 {
            let at = now + affordable_seconds(budget.0 - spent, rate);
            deadlines.push((at, Cause::Budget { rate, spent }));
            budget_warning = Some(now + seconds_for(budget.0 * WARNING_SHARE - spent, rate) as i64);
        }
    }
    Ok(deadlines.into_iter().min_by_key(|(at, _)| *at).map(|(at, cause)| Deadline {
        at,
        cause,
        budget_warning,
    }))
}

fn seconds_for(dollars: f64, rate: f64) -> f64 {
    const TEN_YEARS: f64 = 3650.0 * 86_400.0;
    (dollars / rate * 3600.0).clamp(0.0, TEN_YEARS)
}

/// Leaves a margin for the shutdown, which is billed too.
fn affordable_seconds(dollars: f64, rate: f64) -> i64 {
    let seconds = seconds_for(dollars, rate);
    (seconds - (seconds / 10.0).min(180.0)) as i64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::billing::spot::PriceChange;

    #[test]
    fn spot_is_billed_at_the_prices_that_applied_and_a_stopped_node_only_for_its_disk() {
        const HOUR: i64 = 3600;
        let entry = Entry {
            id: "i-1".into(),
            name: "master".into(),
            instance_type: "g".into(),
            attached_gpus: None,
            market: Market::Spot,
            zone: "z".into(),
            disk_gib: 100,
            has_address: true,
            rents_address: false,
            is_prepaid: false,
            address_released: None,
            cap: Some(5.0),
            runs: vec![(0, Some(2 * HOUR)), (5 * HOUR, Some(5 * HOUR + 1))],
            gone: None,
        };
        let changes = [(-9, 1.0), (HOUR, 3.0), (3 * HOUR, 99.0), (4 * HOUR, 6.0)]
            .map(|(second, price)| PriceChange { second, price });
        let spot = Histories::from([(("g".into(), "z".into()), changes.to_vec())]);
        let mut prices = Prices { spot, disk_gib: Some(0.001), address: Some(0.0), ..Prices::default() };
        let ledger = Ledger { entries: vec![entry] };

        let bill = Bill::new(&ledger, &prices, 10 * HOUR);
        assert!((bill.spent().unwrap() - (1.0 + 3.0 + 0.1 + 1.0)).abs() < 1e-9);
        assert_eq!((bill.hourly(), bill.hourly_at_most()), (Some(0.1), Some(5.1)));

        prices.spot.clear();
        let bill = Bill::new(&ledger, &prices, 10 * HOUR);
        assert_eq!(bill.spent(), None);
        assert!((bill.spent_at_most().unwrap() - (5.0 * 121.0 / 60.0 + 1.0)).abs() < 1e-9);
    }
}
