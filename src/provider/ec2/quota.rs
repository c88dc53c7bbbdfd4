//! The account's limits, which count vCPUs by class of type, market and region.

use std::time::Duration;

use aws_sdk_ec2::types::SpotInstanceState;

use super::Ec2;
use super::inventory::of_cluster;
use super::trace::client;
use crate::error::Error;
use crate::provider::{Market, Node, NodeState, Offer};
use crate::ui;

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
        let client = client!(aws_sdk_servicequotas, &self.config);
        let request = client.get_service_quota().service_code("ec2").quota_code(quota.code?).send();
        let reply = tokio::time::timeout(Duration::from_secs(8), request).await.ok()?.ok()?;
        Some(reply.quota?.value? as u32)
    }

    /// A spot request counts until EC2 notices that its node has ended. Failing to cancel it only costs that time.
    pub(super) async fn cancel_requests_of(&self, nodes: &[Node]) {
        // Cancelling the request of a stopped master would terminate it.
        let ids: Vec<String> = nodes
            .iter()
            .filter(|node| !node.is_master())
            .filter_map(|node| node.spot_request.clone())
            .collect();
        if ids.is_empty() {
            return;
        }
        let request = self.client.cancel_spot_instance_requests().set_spot_instance_request_ids(Some(ids));
        if let Ok(Err(error)) = tokio::time::timeout(Duration::from_secs(8), request.send()).await {
            ui::verbose(self.failure("ec2:CancelSpotInstanceRequests")(error).message);
        }
    }

    /// Whether spot nodes that have ended may still count against this offer's quota.
    pub(super) async fn is_freeing_quota(&self, offer: &Offer, count: u32) -> bool {
        const JUST_NOW: i64 = 60;
        let quota = Quota::of(&offer.instance_type, Market::Spot);
        let mut ended = self.instances(None).await.unwrap_or_default();
        ended.retain(|node| {
            !node.is_alive() && Quota::of(&node.instance_type, node.market).name == quota.name
        });
        if ended.is_empty() || self.vcpu_limit(&quota).await.is_some_and(|limit| limit < offer.vcpus * count)
        {
            return false;
        }
        let is_recent = |node: &Node| node.ended.is_some_and(|then| self.clock.now() - then < JUST_NOW);
        if ended.iter().any(|node| node.state != NodeState::Gone || is_recent(node)) {
            return true;
        }
        let requests = self.client.describe_spot_instance_requests().filters(of_cluster(None));
        let requests = requests.into_paginator().items().send().try_collect().await.unwrap_or_default();
        let mut active =
            requests.iter().filter(|request| request.state() == Some(&SpotInstanceState::Active));
        active.any(|request| ended.iter().any(|node| node.spot_request == request.spot_instance_request_id))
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
