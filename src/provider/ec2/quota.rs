//! The account's limits, which count vCPUs by class of type, market and region.

use std::time::Duration;

use super::Ec2;
use crate::error::Error;
use crate::provider::{Market, Offer};

pub struct Quota {
    pub name: String,
    code: Option<&'static str>,
}

impl Quota {
    pub fn of(instance_type: &str, market: Market) -> Self {
        let family: String = instance_type.chars().take_while(char::is_ascii_alphabetic).collect();
        let (class, codes) = match family.as_str() {
            _ if family.starts_with('g') || family == "vt" => {
                ("G and VT", Some(("L-3819A6DF", "L-DB2E81BA")))
            }
            "p" => ("P", Some(("L-7212CCBC", "L-417A185B"))),
            "a" | "c" | "d" | "h" | "i" | "m" | "r" | "t" | "z" => {
                ("Standard", Some(("L-34B43A08", "L-1216C47A")))
            }
            other => (other, None),
        };
        let code = codes.map(|(spot, on_demand)| if market == Market::Spot { spot } else { on_demand });
        Self { name: format!("{market} {class} instances"), code }
    }
}

impl Ec2 {
    /// None if the identity may not ask.
    pub(super) async fn vcpu_limit(&self, quota: &Quota) -> Option<u32> {
        let client = aws_sdk_servicequotas::Client::new(&self.config);
        let request = client.get_service_quota().service_code("ec2").quota_code(quota.code?).send();
        let reply = tokio::time::timeout(Duration::from_secs(8), request).await.ok()?.ok()?;
        Some(reply.quota?.value? as u32)
    }

    pub(super) fn over_quota(&self, offer: &Offer, need: u32, limit: Option<u32>) -> Error {
        let (place, quota) = (&self.place, Quota::of(&offer.instance_type, offer.market));
        let standing = match limit {
            Some(limit) if limit >= need => {
                format!("the limit is {limit}, but other instances use some of it")
            }
            Some(limit) => format!("the limit is {limit}"),
            None => "the limit is unknown without servicequotas:GetServiceQuota".to_owned(),
        };
        let error = Error::failed(format!(
            "your quota for {} in {} is too low: the {} nodes need {need} vCPUs, and {standing}",
            quota.name, place.region, offer.instance_type
        ));
        let desired = need + limit.filter(|limit| *limit >= need).unwrap_or_default();
        let error = match quota.code {
            Some(code) => error.hint(format!(
                "ask for more: aws service-quotas request-service-quota-increase --service-code ec2 \
                 --quota-code {code} --desired-value {desired} {}",
                place.flags()
            )),
            None => error.hint("ask for more in AWS's Service Quotas console"),
        };
        match offer.gpus.count {
            0 => error,
            _ => error
                .hint("new accounts have a GPU quota of 0; spot and on-demand have one each, in each region"),
        }
    }
}
