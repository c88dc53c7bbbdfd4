//! Spot prices from EC2, and on-demand prices from the Pricing API.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_config::Region;
use aws_config::retry::RetryConfig;
use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_pricing::types::{Filter, FilterType};
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;

use super::Ec2;
use crate::error::Result;
use crate::spot::{Change, Histories};

impl Ec2 {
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

    /// Many identities may not use the Pricing API, so a type may be missing; that is no error.
    pub async fn on_demand_prices(&self, types: &[String]) -> BTreeMap<String, f64> {
        let settings = aws_sdk_pricing::config::Builder::from(&self.config)
            .region(Region::from_static("us-east-1"))
            .retry_config(
                RetryConfig::standard().with_max_attempts(3).with_initial_backoff(Duration::from_millis(200)),
            );
        let client = aws_sdk_pricing::Client::from_conf(settings.build());
        let prices = join_all(types.iter().map(|name| {
            tokio::time::timeout(Duration::from_secs(8), on_demand_price(&client, &self.place.region, name))
        }));
        let named = types.iter().cloned().zip(prices.await);
        named.filter_map(|(name, price)| Some((name, price.ok()??))).collect()
    }
}

async fn on_demand_price(client: &aws_sdk_pricing::Client, region: &str, name: &str) -> Option<f64> {
    let mut request = client.get_products().service_code("AmazonEC2");
    for (field, value) in [
        ("regionCode", region),
        ("instanceType", name),
        ("operatingSystem", "Linux"),
        ("tenancy", "Shared"),
        ("preInstalledSw", "NA"),
        ("capacitystatus", "Used"),
        ("marketoption", "OnDemand"),
    ] {
        request = request
            .filters(Filter::builder().r#type(FilterType::TermMatch).field(field).value(value).build().ok()?);
    }
    let products = request.into_paginator().items().send().try_collect().await.ok()?;
    let products: Vec<Value> = products.iter().filter_map(|text| serde_json::from_str(text).ok()).collect();
    products
        .iter()
        .flat_map(|product| members(&product["terms"]["OnDemand"]))
        .flat_map(|term| members(&term["priceDimensions"]))
        .filter_map(|dimension| dimension["pricePerUnit"]["USD"].as_str()?.parse::<f64>().ok())
        .find(|price| price.is_finite() && *price > 0.0)
}

fn members(object: &Value) -> impl Iterator<Item = &Value> {
    object.as_object().into_iter().flat_map(|object| object.values())
}
