//! Spot prices from EC2, and on-demand prices from the Pricing API.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::Region;
use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_pricing::Client;
use aws_sdk_pricing::types::{Filter, FilterType};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::Ec2;
use super::calls::{client, pages};
use super::session::retries;
use crate::billing::spot::{Histories, PriceChange, Quote};
use crate::billing::{HOURS_A_MONTH, Prices};
use crate::model::{Entry, Error, ErrorContext, Market, Result, Zone};
use crate::ports::{PriceQuery, Pricing};

/// For a public IPv4 address for an hour. AWS charges the same in every region.
pub const ADDRESS_PRICE: f64 = 0.005;

/// A snapshot's GB beside gp3's, as in us-east-1: $0.05 and $0.08 a month.
const SNAPSHOT_SHARE: f64 = 0.625;

/// Well within the bursts that EC2 and the Pricing API allow.
const CALLS_AT_ONCE: usize = 8;
const PRICING_TIMEOUT: Duration = Duration::from_secs(8);

impl Ec2 {
    /// A page's token comes only with the page before, so each type, and each stretch of time, is asked for apart.
    /// A change may be there twice.
    async fn long_spot_history(
        &self,
        types: &[String],
        zone: Option<&str>,
        start: Timestamp,
        end: Timestamp,
    ) -> Result<Histories> {
        let span = end.duration_since(start);
        let stretches =
            (CALLS_AT_ONCE.div_ceil(types.len().max(1)) as i32).min(1 + span.as_hours() as i32 / (5 * 24));
        let edge = |index: i32| start + span * index / stretches;
        let mut requests = Vec::new();
        for name in types.chunks(1) {
            let stretch = |index| self.spot_prices(name, zone, edge(index), Some(edge(index + 1)));
            requests.extend((0..stretches).map(stretch));
        }
        let mut parts = stream::iter(requests).buffer_unordered(CALLS_AT_ONCE);
        let mut histories = Histories::new();
        while let Some(part) = parts.try_next().await? {
            part.into_iter().for_each(|(key, changes)| histories.entry(key).or_default().extend(changes));
        }
        Ok(histories)
    }

    /// Each history includes the last change before `start`.
    pub async fn spot_prices(
        &self,
        types: &[String],
        zone: Option<&str>,
        start: Timestamp,
        end: Option<Timestamp>,
    ) -> Result<Histories> {
        let time = |time: Timestamp| DateTime::from_secs(time.as_second());
        let request = self.client.describe_spot_price_history();
        let request = request
            .set_instance_types(Some(types.iter().map(|name| name.as_str().into()).collect()))
            .product_descriptions("Linux/UNIX")
            .product_descriptions("Linux/UNIX (Amazon VPC)")
            .set_availability_zone(zone.map(str::to_owned))
            .start_time(time(start))
            .set_end_time(end.map(time));
        let mut histories = Histories::new();
        for row in self.check("ec2:DescribeSpotPriceHistory", pages!(request).await)? {
            let price = row.spot_price.and_then(|it| it.parse::<f64>().ok()).filter(|it| it.is_finite());
            if let (Some(name), Some(zone), Some(time), Some(price)) =
                (row.instance_type, row.availability_zone, row.timestamp, price)
            {
                let change = PriceChange { second: time.secs(), price };
                histories.entry((name.to_string(), zone)).or_default().push(change);
            }
        }
        Ok(histories)
    }

    /// Many identities may not use the Pricing API, so a type may be missing; that is no error.
    pub async fn on_demand_prices(&self, types: &[String]) -> BTreeMap<String, f64> {
        // There are dozens of small types for a master, and the API allows few calls a second.
        let is_small = |name: &&String| name.starts_with('m') && name.ends_with(".large");
        let (mut small, mut others): (Vec<&String>, Vec<&String>) = types.iter().partition(is_small);
        if small.len() <= CALLS_AT_ONCE {
            others.append(&mut small);
        }
        let mut products = Vec::from_iter(others.iter().map(|name| vec![("instanceType", name.as_str())]));
        products.extend(small.first().map(|_| vec![("instanceFamily", "General purpose"), ("vcpu", "2")]));
        let (client, mut requests) = (self.pricing(), Vec::new());
        for mut product in products {
            product.extend([
                ("operatingSystem", "Linux"),
                ("tenancy", "Shared"),
                ("preInstalledSw", "NA"),
                ("capacitystatus", "Used"),
                ("marketoption", "OnDemand"),
            ]);
            requests.push(self.list_prices(&client, product));
        }
        let deadline = sleep(2 * PRICING_TIMEOUT);
        let listed: Vec<_> =
            stream::iter(requests).buffer_unordered(CALLS_AT_ONCE).take_until(deadline).concat().await;
        listed.into_iter().rev().filter(|(name, _)| types.contains(name)).collect()
    }

    /// For a GiB of gp3 for an hour.
    pub(super) async fn disk_price(&self) -> Option<f64> {
        let product = vec![("productFamily", "Storage"), ("volumeApiName", "gp3")];
        let (_, monthly) = self.list_prices(&self.pricing(), product).await.into_iter().next()?;
        Some(monthly / HOURS_A_MONTH)
    }

    fn pricing(&self) -> Client {
        client!(aws_sdk_pricing, &self.config, .region(Region::from_static("us-east-1")).retry_config(retries(4)))
    }

    /// Each product's instance type, if it has one, and its price.
    async fn list_prices(&self, client: &Client, mut product: Vec<(&str, &str)>) -> Vec<(String, f64)> {
        product.push(("regionCode", &self.location.region));
        let term = |(field, value): &(&str, &str)| {
            Filter::builder().r#type(FilterType::TermMatch).field(*field).value(*value).build().ok()
        };
        let request = client.get_products().service_code("AmazonEC2");
        let request = request.set_filters(product.iter().map(term).collect());
        let Ok(Ok(found)) = timeout(PRICING_TIMEOUT, pages!(request)).await else { return Vec::new() };
        found.iter().filter_map(|text| price_in(text)).collect()
    }
}

fn price_in(product: &str) -> Option<(String, f64)> {
    let product: Value = serde_json::from_str(product).ok()?;
    let price = members(&product["terms"]["OnDemand"])
        .flat_map(|term| members(&term["priceDimensions"]))
        .filter_map(|dimension| dimension["pricePerUnit"]["USD"].as_str()?.parse::<f64>().ok())
        .find(|price| price.is_finite() && *price > 0.0)?;
    Some((product["product"]["attributes"]["instanceType"].as_str().unwrap_or_default().to_owned(), price))
}

fn members(object: &Value) -> impl Iterator<Item = &Value> {
    object.as_object().into_iter().flat_map(|object| object.values())
}

#[async_trait]
impl Pricing for Ec2 {
    async fn prices_for(&self, entries: &[Entry]) -> Result<Prices> {
        let types_where = |wanted: fn(&Entry) -> bool| {
            let names = entries.iter().filter(|it| wanted(it)).map(|it| it.instance_type.clone());
            Vec::from_iter(BTreeSet::from_iter(names))
        };
        let spot_types = types_where(|it| it.market == Market::Spot);
        let uncapped = types_where(|it| it.cap.is_none());
        let since =
            entries.iter().map(Entry::born).min().unwrap_or_default().max(self.clock.now() - 89 * 86_400);
        let since = Timestamp::from_second(since).unwrap_or_default();
        let spot = async {
            match spot_types.is_empty() {
                true => Ok(Histories::new()),
                false => self.spot_prices(&spot_types, None, since, None).await,
            }
        };
        let (spot, on_demand, disk_gib) =
            tokio::join!(spot, self.on_demand_prices(&uncapped), self.disk_price());
        let snapshot_gib = disk_gib.map(|price| price * SNAPSHOT_SHARE);
        Ok(Prices { spot: spot?, on_demand, disk_gib, snapshot_gib, address: Some(ADDRESS_PRICE) })
    }

    async fn spot_history(
        &self,
        query: &PriceQuery,
        zone: Option<&Zone>,
        window: Range<i64>,
    ) -> Result<Vec<Quote>> {
        let region = &self.location.region;
        if let Some(Zone(zone)) = zone {
            let zones = Vec::from_iter(self.zones().await?.into_iter().filter_map(|it| it.zone_name));
            if !zones.contains(zone) {
                return Err(Error::usage(format!("{region} has no zone {zone}"))
                    .hint(format!("it has {}; --region looks elsewhere", zones.join(", "))));
            }
        }
        let found = match query {
            PriceQuery::Pools(specs) => {
                try_join_all(specs.iter().map(|spec| self.likely_types(spec))).await?.concat()
            }
            PriceQuery::Types(types, None) => self.named_types(types).await?,
            PriceQuery::Types(types, Some(gpus)) => {
                [self.named_types(types).await?, self.types_with_gpus(gpus).await?].concat()
            }
        };
        let types: BTreeMap<String, _> = found.into_iter().map(|it| (it.name.clone(), it)).collect();
        let names: Vec<String> = types.keys().cloned().collect();
        let time = |second| Timestamp::from_second(second).context("that time is out of range");
        let (start, end) = (time(window.start)?, time(window.end)?);
        let zone = zone.map(|zone| zone.0.as_str());
        let histories = self.long_spot_history(&names, zone, start, end);
        let (histories, on_demand) = tokio::join!(histories, self.on_demand_prices(&names));
        let quotes = histories?.into_iter().filter_map(|((instance_type, zone), changes)| {
            let (machine, on_demand) = (types.get(&instance_type)?, on_demand.get(&instance_type).copied());
            let gpus = machine.gpus.clone();
            Some(Quote {
                instance_type,
                gpus,
                is_fractional: machine.fractional,
                zone,
                changes,
                on_demand,
                preemption_rate: None,
            })
        });
        Ok(quotes.collect())
    }
}
