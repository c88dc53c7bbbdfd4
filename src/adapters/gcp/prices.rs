//! Prices from the billing catalog, which sells cores, memory and GPUs apart, under names meant for people.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use google_cloud_billing_v1::model::Sku;
use serde::{Deserialize, Serialize};

use super::Gcp;
use super::calls::{CALLS_AT_ONCE, pages};
use super::catalog::Machine;
use crate::adapters::fs;
use crate::billing::spot::Quote;
use crate::billing::{HOURS_A_MONTH, Prices};
use crate::model::{Entry, Gpus, InstanceType, Market, Result, Zone};
use crate::ports::{Files, PriceQuery, Pricing};

const COMPUTE_ENGINE: &str = "services/6F81-5844-456A";
/// The catalog has tens of thousands of entries, and no filter. This is also how long a price can be over `max_price` unseen.
const CACHE_SECONDS: i64 = 3600;
/// After this long, a catalog that could not be read is asked for again.
const RETRY_SECONDS: i64 = 300;
const LOCAL_SSD_GIB: f64 = 375.0;
/// The GPUs whose products are not named after them.
const ODD_GPU_NAMES: [(&str, &str); 3] = [
    ("nvidia-rtx-pro-6000", "rtx 6000 96gb"),
    ("nvidia-h100-mega-80gb", "nvidia h100 80gb plus gpu"),
    ("nvidia-b200", "a4 nvidia b200 (1 gpu slice)"),
];
/// What may stand between the family and "core" or "ram" in a product's name.
const KINDS: [&str; 6] =
    ["", " instance", " predefined instance", " amd instance", " arm instance", " memory-optimized instance"];

/// One region's. It is empty if the catalog cannot be read.
#[derive(Default, Deserialize, Serialize)]
pub struct PriceList {
    fetched: i64,
    lines: Vec<Line>,
}

#[derive(Deserialize, Serialize)]
struct Line {
    /// In lower case, and without the words about the market and the region.
    product: String,
    is_spot: bool,
    dollars: f64,
}

fn line(sku: &Sku) -> Option<Line> {
    let is_spot = match sku.category.as_ref()?.usage_type.as_str() {
        // The B200's spot price is filed as on-demand.
        "OnDemand" => sku.description.starts_with("Spot Preemptible"),
        "Preemptible" => true,
        _ => return None,
    };
    let rates = sku.pricing_info.last()?.pricing_expression.as_ref()?.tiered_rates.iter();
    // The first tier may be a free allowance.
    let prices = rates.filter_map(|rate| rate.unit_price.as_ref());
    let dollars = prices.map(|it| it.units as f64 + f64::from(it.nanos) / 1e9);
    let description = sku.description.to_lowercase();
    let product = description.trim_start_matches("spot preemptible ");
    let ends = [" attached to spot", " running in ", " in "];
    let product = ends.iter().fold(product, |text, end| text.split(end).next().unwrap_or(text));
    let dollars = dollars.reduce(f64::max).filter(|it| *it > 0.0)?;
    Some(Line { product: product.to_owned(), is_spot, dollars })
}

fn is_gpu(product: &str, accelerator: &str) -> bool {
    fn words(text: &str) -> BTreeSet<&str> {
        text.split([' ', '-']).filter(|word| !["nvidia", "tesla", "gpu"].contains(word)).collect()
    }
    ODD_GPU_NAMES.contains(&(accelerator, product))
        || (product.ends_with(" gpu") && words(product) == words(accelerator))
}

impl PriceList {
    fn find(&self, is_spot: bool, is_it: impl Fn(&str) -> bool) -> Option<f64> {
        let lines = self.lines.iter().filter(|it| it.is_spot == is_spot && is_it(&it.product));
        lines.map(|it| it.dollars).reduce(f64::max)
    }

    /// Dollars an hour.
    pub fn of(&self, machine: &Machine, market: Market) -> Option<f64> {
        let is_spot = market == Market::Spot;
        let family = match machine.family() {
            _ if machine.is_shared || machine.is_fractional() => return None,
            "a3" if machine.name.starts_with("a3-mega") => "a3plus",
            "a3" if machine.name.starts_with("a3-ultra") => "a3ultra",
            "c2" => "compute optimized",
            family => family,
        };
        let part = |name: &str| {
            self.find(is_spot, |product| KINDS.iter().any(|kind| product == format!("{family}{kind} {name}")))
        };
        let gpus = machine.gpus.as_ref().map_or(Some(0.0), |(name, count)| {
            Some(self.find(is_spot, |product| is_gpu(product, name))? * f64::from(*count))
        })?;
        let ssd_gib = || Some(self.find(is_spot, |it| it == "ssd backed local storage")? / HOURS_A_MONTH);
        let ssds = match machine.local_ssds {
            0 => 0.0,
            count => ssd_gib()? * LOCAL_SSD_GIB * f64::from(count),
        };
        // Its GPUs' price covers cores and memory.
        if family == "a4" {
            return Some(gpus + ssds);
        }
        Some(part("core")? * f64::from(machine.vcpus) + part("ram")? * machine.memory_gib + gpus + ssds)
    }

    /// Of disks and addresses.
    pub fn extras(&self) -> Prices {
        let monthly =
            |name: &str| self.find(false, |product| product == name).map(|price| price / HOURS_A_MONTH);
        Prices {
            disk_gib: monthly("balanced pd capacity"),
            snapshot_gib: monthly("storage image"),
            address: self.find(false, |product| product == "external ip charge on a standard vm"),
            ..Prices::default()
        }
    }
}

impl Gcp {
    pub(super) async fn price_list(&self) -> Arc<PriceList> {
        let (mut kept, now) = (self.price_list.lock().await, jiff::Timestamp::now().as_second());
        let is_fresh = |list: &PriceList| {
            (0..if list.lines.is_empty() { RETRY_SECONDS } else { CACHE_SECONDS })
                .contains(&(now - list.fetched))
        };
        if let Some(list) = kept.as_ref().filter(|list| is_fresh(list)) {
            return list.clone();
        }
        let path = fs::LocalFiles.cache_file(&format!("prices-2-{}.json", self.location.region));
        let stored = path.as_ref().and_then(|path| serde_json::from_slice(&fs::LocalFiles.read(path)?).ok());
        if let Some(list) = stored.filter(is_fresh) {
            return kept.insert(Arc::new(list)).clone();
        }
        let lines = self.read_prices().await.inspect_err(|error| self.events.detail(error.details.join(" ")));
        let list = PriceList { fetched: now, lines: lines.unwrap_or_default() };
        if let Some(path) = path.filter(|_| !list.lines.is_empty()) {
            let _ = fs::LocalFiles.replace(&path, serde_json::json!(list).to_string().as_bytes());
        }
        kept.insert(Arc::new(list)).clone()
    }

    async fn read_prices(&self) -> Result<Vec<Line>> {
        let request = self.session.billing_catalog().await?.list_skus().set_parent(COMPUTE_ENGINE);
        let is_sold_here =
            |sku: &&Sku| sku.service_regions.iter().any(|it| *it == self.location.region || it == "global");
        let pages = pages!("cloudbilling.services.skus.list", request);
        Ok(pages.iter().flat_map(|page| &page.skus).filter(is_sold_here).filter_map(line).collect())
    }

    /// Each with whether it has only today's price.
    async fn quotes(
        &self,
        types: &[InstanceType],
        gpus: Option<&Gpus>,
        zone: Option<&Zone>,
        window: &Range<i64>,
    ) -> Result<Vec<(Quote, bool)>> {
        let (list, catalog) = tokio::join!(self.price_list(), self.catalog());
        let (machines, list) = (catalog?.select(types, gpus)?, &list);
        let mut quotes = Vec::new();
        for machine in &machines {
            let Some(today) = list.of(machine, Market::Spot) else { continue };
            for name in machine.zones.iter().filter(|name| zone.is_none_or(|zone| zone.0 == **name)) {
                quotes.push(async move {
                    let history = self.spot_history_of(machine, name, today).await;
                    let is_only_today = history.is_only_today();
                    let quote = Quote {
                        instance_type: machine.name.clone(),
                        gpus: machine.gpu_set(),
                        is_fractional: machine.is_fractional(),
                        zone: name.clone(),
                        preemption_rate: history.preemption_rate(window),
                        changes: history.changes,
                        on_demand: list.of(machine, Market::OnDemand),
                    };
                    (quote, is_only_today)
                });
            }
        }
        Ok(stream::iter(quotes).buffered(CALLS_AT_ONCE).collect().await)
    }
}

#[async_trait]
impl Pricing for Gcp {
    async fn prices_for(&self, entries: &[Entry]) -> Result<Prices> {
        let (list, catalog) = tokio::join!(self.price_list(), self.catalog());
        let (mut prices, catalog, mut spot) = (list.extras(), catalog?, BTreeMap::new());
        for entry in entries {
            let gpus = entry.attached_gpus.as_ref().and_then(|text| text.parse::<Gpus>().ok());
            let selected = catalog.select(&[InstanceType(entry.instance_type.clone())], gpus.as_ref());
            let Some(machine) = selected.ok().and_then(|mut types| types.pop()) else { continue };
            let on_demand = list.of(&machine, Market::OnDemand);
            prices.on_demand.extend(on_demand.map(|price| (entry.product(), price)));
            let today = list.of(&machine, Market::Spot).filter(|_| entry.market == Market::Spot);
            spot.extend(today.map(|today| ((entry.product(), entry.zone.clone()), (machine, today))));
        }
        for (key, (machine, today)) in spot {
            let changes = self.spot_history_of(&machine, &key.1, today).await.changes;
            prices.spot.insert(key, changes);
        }
        Ok(prices)
    }

    async fn spot_history(
        &self,
        query: &PriceQuery,
        zone: Option<&Zone>,
        window: Range<i64>,
    ) -> Result<Vec<Quote>> {
        let asked: Vec<_> = match query {
            PriceQuery::Types(types, gpus) => vec![self.quotes(types, gpus.as_ref(), zone, &window)],
            PriceQuery::Pools(pools) => pools
                .iter()
                .map(|it| self.quotes(&it.instance_type, it.gpus.as_ref(), zone, &window))
                .collect(),
        };
        let quotes = Vec::from_iter(try_join_all(asked).await?.into_iter().flatten());
        let without =
            BTreeSet::from_iter(quotes.iter().filter(|it| it.1).map(|it| it.0.instance_type.as_str()));
        if !without.is_empty() {
            let types = Vec::from_iter(without).join(", ");
            self.events.notice(format!(
                "Google Cloud gives no history for {types}, so that has only today's price."
            ));
        }
        Ok(quotes.into_iter().map(|it| it.0).collect())
    }
}
