//! What a cluster has cost since some time, also after it has ended.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::spot::PriceChange;
use super::{Bill, Prices};
use crate::model::{Entry, Ledger, Market, SavedLocation};

const FORMAT: u64 = 1;

/// What stays of a cluster.
#[derive(Deserialize, Serialize)]
pub struct EndedCluster {
    format: u64,
    pub name: String,
    pub location: SavedLocation,
    pub ended: i64,
    /// With no node left running.
    pub ledger: Ledger,
    /// The ledger was the master's.
    pub is_complete: bool,
    /// A cloud keeps its history of prices for three months.
    prices: Option<SavedPrices>,
}

#[derive(Deserialize, Serialize)]
struct SavedPrices {
    /// By product and zone.
    spot: Vec<((String, String), Vec<PriceChange>)>,
    on_demand: BTreeMap<String, f64>,
    disk_gib: Option<f64>,
    address: Option<f64>,
}

impl EndedCluster {
    /// Whatever still ran or was kept has ended by `ended`.
    pub fn new(name: &str, location: SavedLocation, ledger: &Ledger, ended: i64, is_complete: bool) -> Self {
        let mut ledger = ledger.clone();
        for entry in &mut ledger.entries {
            entry.runs.iter_mut().for_each(|(start, end)| *end = end.or(Some(ended.max(*start))));
            entry.gone.get_or_insert(ended);
        }
        ledger.release_addresses(ended);
        Self { format: FORMAT, name: name.to_owned(), location, ended, ledger, is_complete, prices: None }
    }

    /// None if it is damaged, or a newer gcluster's.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok().filter(|it: &Self| it.format == FORMAT)
    }

    pub fn prices(&self) -> Option<Prices> {
        let SavedPrices { spot, on_demand, disk_gib, address } = self.prices.as_ref()?;
        let (spot, on_demand) = (spot.iter().cloned().collect(), on_demand.clone());
        Some(Prices { spot, on_demand, disk_gib: *disk_gib, address: *address, snapshot_gib: None })
    }

    /// Unless some are unknown, and so worth asking for again.
    pub fn keep_prices(&mut self, prices: &Prices) {
        let Prices { spot, on_demand, disk_gib, address, .. } = prices.clone();
        if Spending::new(&self.ledger, prices, i64::MIN, self.ended).spent.is_some() {
            self.prices = Some(SavedPrices { spot: Vec::from_iter(spot), on_demand, disk_gib, address });
        }
    }
}

/// In dollars. What is None is unknown.
pub struct Spending {
    pub node_hours: f64,
    pub spent: Option<f64>,
    /// How much more the spot nodes would have cost on-demand.
    pub saved: Option<f64>,
}

impl Spending {
    pub fn new(ledger: &Ledger, prices: &Prices, since: i64, now: i64) -> Self {
        let (whole, before) =
            (Self::until(ledger, prices, now), Self::until(&as_of(ledger, since), prices, since));
        // Adding 0 turns the -0 of an empty sum into 0.
        let less = |whole: Option<f64>, before: Option<f64>| Some(whole? - before? + 0.0);
        Self {
            node_hours: (whole.node_hours - before.node_hours).max(0.0),
            spent: less(whole.spent, before.spent),
            saved: less(whole.saved, before.saved),
        }
    }

    fn until(ledger: &Ledger, prices: &Prices, now: i64) -> Self {
        let bill = Bill::new(ledger, prices, now);
        let nodes = || ledger.entries.iter().zip(bill.items.iter().filter(|item| item.kind == "node"));
        let saved = nodes()
            .filter(|(entry, _)| entry.market == Market::Spot)
            .map(|(entry, item)| Some(prices.on_demand.get(&entry.product())? * item.hours - item.spent?));
        Self {
            node_hours: nodes().map(|(_, item)| item.hours).sum(),
            spent: bill.spent(),
            saved: saved.sum(),
        }
    }
}

/// As it was at that time.
fn as_of(ledger: &Ledger, time: i64) -> Ledger {
    let by_then = |second: Option<i64>| second.filter(|second| *second <= time);
    let entries = ledger.entries.iter().filter(|entry| entry.born() < time).map(|entry| {
        let runs = entry.runs.iter().filter(|run| run.0 < time).map(|&(start, end)| (start, by_then(end)));
        let (gone, address_released) = (by_then(entry.gone), by_then(entry.address_released));
        Entry { runs: runs.collect(), gone, address_released, ..entry.clone() }
    });
    Ledger { entries: entries.collect() }
}
