//! The account's limits, which count vCPUs by class of type, market and region.

use std::time::Duration;

use aws_sdk_ec2::types::SpotInstanceState;

use super::Ec2;
use super::calls::{client, pages};
use super::inventory::of_cluster;
use crate::model::{Error, Market, Node, NodeState, Offer};
use crate::ports::Provider;

pub struct Quota {
    pub name: String,
    code: Option<&'static str>,
}

impl Quota {
    pub fn of(instance_type: &str, market: Market) -> Self {
        let family: String = instance_type.chars().take_while(char::is_ascii_alphabetic).collect();
        let (class, codes) = match family.as_str() {
            it if it.starts_with('g') || it == "vt" => ("G and VT", Some(("L-3819A6DF", "L-DB2E81BA"))),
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
        let workers = nodes.iter().filter(|node| !node.is_master());
        let ids: Vec<String> = workers.filter_map(|node| node.spot_request.clone()).collect();
        if ids.is_empty() {
            return;
        }
        let request = self.client.cancel_spot_instance_requests().set_spot_instance_request_ids(Some(ids));
        if let Ok(Err(error)) = tokio::time::timeout(Duration::from_secs(8), request.send()).await {
            self.events.detail(self.failure("ec2:CancelSpotInstanceRequests", error).message);
        }
    }

    /// Whether spot nodes that have ended may still count against this offer's quota.
    pub(super) async fn is_freeing_quota(&self, offer: &Offer, count: u32) -> bool {
        const JUST_NOW: i64 = 60;
        let quota = Quota::of(&offer.instance_type, Market::Spot);
        let mut ended = self.list(None).await.unwrap_or_default();
        ended.retain(|it| !it.is_alive() && Quota::of(&it.instance_type, it.market).name == quota.name);
        if ended.is_empty() || self.vcpu_limit(&quota).await.is_some_and(|it| it < offer.vcpus * count) {
            return false;
        }
        let is_recent = |node: &Node| node.ended.is_some_and(|then| self.clock.now() - then < JUST_NOW);
        if ended.iter().any(|node| node.state != NodeState::Terminated || is_recent(node)) {
            return true;
        }
        let requests = self.client.describe_spot_instance_requests().filters(of_cluster(None));
        let requests = pages!(requests).await.unwrap_or_default();
        let mut active = requests.iter().filter(|it| it.state() == Some(&SpotInstanceState::Active));
        active.any(|request| ended.iter().any(|node| node.spot_request == request.spot_instance_request_id))
    }

    pub(super) fn increase_hint(&self, code: &str, desired: usize) -> String {
        format!(
            "ask for more: aws service-quotas request-service-quota-increase --service-code ec2 \
             --quota-code {code} --desired-value {desired} {}",
            self.location.flags()
        )
    }

    pub(super) fn over_quota(&self, offer: &Offer, need: u32, limit: Option<u32>) -> Error {
        let (location, quota) = (&self.location, Quota::of(&offer.instance_type, offer.market));
        let state = match limit {
            Some(limit) if limit >= need => {
                format!("the limit is {limit}, but other instances use some of it")
            }
            Some(limit) => format!("the limit is {limit}"),
            None => "the limit is unknown without servicequotas:GetServiceQuota".to_owned(),
        };
        let error = Error::failed(format!(
            "your quota for {} in {} is too low: the {} nodes need {need} vCPUs, and {state}",
            quota.name, location.region, offer.instance_type
        ));
        let desired = need + limit.filter(|limit| *limit >= need).unwrap_or_default();
        let error = match quota.code {
            Some(code) => error.hint(self.increase_hint(code, desired as usize)),
            None => error.hint("ask for more in AWS's Service Quotas console"),
        };
        let for_gpus = "new accounts have a GPU quota of 0; spot and on-demand have one each, in each region";
        if offer.gpus.count == 0 { error } else { error.hint(for_gpus) }
    }
}
