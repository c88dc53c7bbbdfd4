//! Spot prices from EC2, and on-demand prices from the Pricing API.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use aws_config::Region;
use aws_config::retry::RetryConfig;
use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_pricing::types::{Filter, FilterType};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;

use super::Ec2;
use super::trace::client;
use crate::error::Result;
use crate::money::spot::{Change, Histories};
use crate::money::{Entry, HOURS_A_MONTH, Prices};
use crate::provider::Market;

/// For a public IPv4 address for an hour. AWS charges the same in every region.
pub const ADDRESS_PRICE: f64 = 0.005;

/// A snapshot's GB beside gp3's, as in us-east-1: $0.05 and $0.08 a month.
const SNAPSHOT_SHARE: f64 = 0.625;

/// Well within the bursts that EC2 and the Pricing API allow.
const CALLS_AT_ONCE: usize = 8;
const PRICING_PATIENCE: Duration = Duration::from_secs(8);

impl Ec2 {
    /// A page's token comes only with the page before, so each type, and each stretch of time, is asked for apart.
    /// A change may be there twice.
    pub async fn long_spot_history(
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
        let mut asks = Vec::new();
        for name in types.chunks(1) {
            asks.extend(
                (0..stretches).map(|index| self.spot_prices(name, zone, edge(index), Some(edge(index + 1)))),
            );
        }
        let (mut parts, mut histories) =
            (stream::iter(asks).buffer_unordered(CALLS_AT_ONCE), Histories::new());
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
        let mut rows = self
            .client
            .describe_spot_price_history()
            .set_instance_types(Some(types.iter().map(|name| name.as_str().into()).collect()))
            .product_descriptions("Linux/UNIX")
            .product_descriptions("Linux/UNIX (Amazon VPC)")
            .set_availability_zone(zone.map(str::to_owned))
            .start_time(time(start))
            .set_end_time(end.map(time))
            .into_paginator()
            .items()
            .send();
        let mut histories = Histories::new();
        while let Some(row) = rows.try_next().await.map_err(self.failure("ec2:DescribeSpotPriceHistory"))? {
            let price =
                row.spot_price.and_then(|price| price.parse::<f64>().ok()).filter(|price| price.is_finite());
            if let (Some(name), Some(zone), Some(time), Some(price)) =
                (row.instance_type, row.availability_zone, row.timestamp, price)
            {
                histories
                    .entry((name.to_string(), zone))
                    .or_default()
                    .push(Change { second: time.secs(), price });
            }
        }
        Ok(histories)
    }

    pub(super) async fn prices_for(&self, entries: &[Entry]) -> Result<Prices> {
        let types_where = |wanted: fn(&Entry) -> bool| {
            let names: BTreeSet<&str> =
                entries.iter().filter(|it| wanted(it)).map(|it| it.instance_type.as_str()).collect();
            names.into_iter().map(str::to_owned).collect::<Vec<_>>()
        };
        let (spot_types, uncapped) =
            (types_where(|it| it.market == Market::Spot), types_where(|it| it.cap.is_none()));
        let since =
            entries.iter().map(Entry::born).min().unwrap_or_default().max(self.clock.now() - 89 * 86_400);
        let since = Timestamp::from_second(since).unwrap_or_default();
        let spot = async {
            if spot_types.is_empty() {
                Ok(Histories::new())
            } else {
                self.spot_prices(&spot_types, None, since, None).await
            }
        };
        let (spot, on_demand, disk_gib) =
            tokio::join!(spot, self.on_demand_prices(&uncapped), self.disk_price());
        Ok(Prices {
            spot: spot?,
            on_demand,
            disk_gib,
            snapshot_gib: disk_gib.map(|price| price * SNAPSHOT_SHARE),
            address: Some(ADDRESS_PRICE),
        })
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
        let (client, mut asks) = (self.pricing(), Vec::new());
        for mut product in products {
            product.extend([
                ("operatingSystem", "Linux"),
                ("tenancy", "Shared"),
                ("preInstalledSw", "NA"),
                ("capacitystatus", "Used"),
                ("marketoption", "OnDemand"),
            ]);
            asks.push(self.list_prices(&client, product));
        }
        let deadline = tokio::time::sleep(2 * PRICING_PATIENCE);
        let listed: Vec<_> =
            stream::iter(asks).buffer_unordered(CALLS_AT_ONCE).take_until(deadline).concat().await;
        listed.into_iter().rev().filter(|(name, _)| types.contains(name)).collect()
    }

    /// For a GiB of gp3 for an hour.
    pub(super) async fn disk_price(&self) -> Option<f64> {
        let product = vec![("productFamily", "Storage"), ("volumeApiName", "gp3")];
        let (_, monthly) = self.list_prices(&self.pricing(), product).await.into_iter().next()?;
        Some(monthly / HOURS_A_MONTH)
    }

    fn pricing(&self) -> aws_sdk_pricing::Client {
        let retries =
            RetryConfig::standard().with_max_attempts(4).with_initial_backoff(Duration::from_millis(200));
        client!(aws_sdk_pricing, &self.config, .region(Region::from_static("us-east-1")).retry_config(retries))
    }

    async fn list_prices(
        &self,
        client: &aws_sdk_pricing::Client,
        mut product: Vec<(&str, &str)>,
    ) -> Vec<(String, f64)> {
        let region = self.place.region.as_str();
        product.push(("regionCode", region));
        tokio::time::timeout(PRICING_PATIENCE, matching(client, &product))
            .await
            .ok()
            .flatten()
            .unwrap_or_default()
    }
}

/// Each product's instance type, if it has one, and its price.
async fn matching(client: &aws_sdk_pricing::Client, product: &[(&str, &str)]) -> Option<Vec<(String, f64)>> {
    let mut request = client.get_products().service_code("AmazonEC2");
    for &(field, value) in product {
        request = request
            .filters(Filter::builder().r#type(FilterType::TermMatch).field(field).value(value).build().ok()?);
    }
    let products = request.into_paginator().items().send().try_collect().await.ok()?;
    let priced = |text: &String| {
        let product: Value = serde_json::from_str(text).ok()?;
        let price = members(&product["terms"]["OnDemand"])
            .flat_map(|term| members(&term["priceDimensions"]))
            .filter_map(|dimension| dimension["pricePerUnit"]["USD"].as_str()?.parse::<f64>().ok())
            .find(|price| price.is_finite() && *price > 0.0)?;
        Some((
            product["product"]["attributes"]["instanceType"].as_str().unwrap_or_default().to_owned(),
            price,
        ))
    };
    Some(products.iter().filter_map(priced).collect())
}

fn members(object: &Value) -> impl Iterator<Item = &Value> {
    object.as_object().into_iter().flat_map(|object| object.values())
}
