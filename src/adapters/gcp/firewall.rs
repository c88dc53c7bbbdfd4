//! Firewall rules, which select a cluster's nodes by a network tag. A rule is named after its content, and never changed.

use std::collections::BTreeSet;

use async_trait::async_trait;
use futures::future::join_all;
use google_cloud_compute_v1::model::Firewall;
use google_cloud_compute_v1::model::firewall::{Allowed, Denied};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::calls::{IgnoreStatus, change, items, request};
use super::inventory::FIREWALL_RULE;
use super::{Gcp, REGION_LABEL, last};
use crate::adapters::{fs, public_ip, short_hash};
use crate::model::{Error, GroupId, IngressSource, Labels, Port, Protocol, Resource, Result, error, labels};
use crate::ports;

/// Lower numbers win. The default network's own rules, which open SSH to the world, have 65534.
const ALLOW: i32 = 900;
const DENY: i32 = 901;
const USUAL: i32 = 1000;

/// Rules take no labels, so this is their description.
#[derive(Clone, Deserialize, Serialize)]
pub struct Rule {
    pub labels: Labels,
    #[serde(skip)]
    pub network: String,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Members,
    NoOneElse,
    /// `machine` is the id of the one whose address this is, so that each deletes only its own.
    Port {
        port: Port,
        from: IngressSource,
        machine: Option<String>,
    },
}

impl Kind {
    pub fn new(port: &Port, source: IngressSource, own_ip: Option<IpNet>) -> Option<Self> {
        let (from, machine) = match source {
            IngressSource::Network(network) => (network, None),
            IngressSource::Auto => (own_ip?, Some(fs::machine_id())),
        };
        let port = Port { from: None, ..port.clone() };
        Some(Self::Port { port, from: IngressSource::Network(from), machine })
    }

    fn is_another_machines(&self) -> bool {
        matches!(self, Self::Port { machine: Some(machine), .. } if *machine != fs::machine_id())
    }
}

/// Rules belong to the whole project, in which each region may have a cluster of this name.
pub fn network_tag(cluster: &str, region: &str) -> String {
    format!("gc-{cluster}-{}", short_hash(region, 4))
}

impl Rule {
    fn tag(&self) -> String {
        let [cluster, region] =
            [labels::CLUSTER, REGION_LABEL].map(|key| self.labels.get(key).unwrap_or_default());
        network_tag(cluster, region)
    }

    fn name(&self) -> String {
        let content = serde_json::json!([last(&self.network), self.kind]).to_string();
        format!("{}-{}", self.tag(), short_hash(&content, 10))
    }

    pub fn resource(&self) -> Resource {
        Resource::new(FIREWALL_RULE, &self.name(), self.labels.clone())
    }

    fn to_api(&self) -> Firewall {
        let rule =
            Firewall::new().set_name(self.name()).set_network(&self.network).set_target_tags([self.tag()]);
        let rule = rule.set_description(serde_json::json!(self).to_string()).set_priority(ALLOW);
        let allow = |protocol: &str| Allowed::new().set_ip_protocol(protocol);
        match &self.kind {
            Kind::Members => rule.set_source_tags([self.tag()]).set_allowed([allow("all")]),
            Kind::NoOneElse => rule
                .set_priority(DENY)
                .set_source_ranges(["0.0.0.0/0"])
                .set_denied([Denied::new().set_ip_protocol("all")]),
            Kind::Port { port, from, .. } => {
                let protocol = match (port.protocol, from) {
                    (Protocol::Tcp, _) => "tcp",
                    (Protocol::Udp, _) => "udp",
                    (Protocol::Icmp, IngressSource::Network(IpNet::V6(_))) => "58",
                    (Protocol::Icmp, _) => "icmp",
                };
                let allowed = allow(protocol).set_ports(port.port.map(|it| it.to_string()));
                rule.set_source_ranges([from.to_string()]).set_allowed([allowed])
            }
        }
    }
}

impl Gcp {
    pub(super) async fn rules(&self, cluster: Option<&str>) -> Result<Vec<Rule>> {
        let request = request!(self, firewalls.list).set_filter("name eq gc-.*");
        let rules = items!("compute.firewalls.list", request).filter_map(|it| {
            let rule = Rule { network: it.network?, ..serde_json::from_str(&it.description?).ok()? };
            (self.is_of(&rule.labels, cluster) && it.name? == rule.name()).then_some(rule)
        });
        Ok(rules.collect())
    }

    /// For `security_groups`: each tag must have rules of the user's, and the cluster's own must not override them.
    pub(super) async fn check_network_tags(&self, tags: &[GroupId], network: &str) -> Result<()> {
        if tags.is_empty() {
            return Ok(());
        }
        let all = Vec::from_iter(items!("compute.firewalls.list", request!(self, firewalls.list)));
        let in_network = all.iter().filter(|it| it.network.as_deref() == Some(network));
        for GroupId(tag) in tags {
            let rules = Vec::from_iter(in_network.clone().filter(|it| it.target_tags.contains(tag)));
            if rules.is_empty() {
                let message =
                    format!("no firewall rule of the network {} is for the tag {tag}", last(network));
                return Err(Error::usage(message).hint(
                    "on Google Cloud, `security_groups` lists network tags; `gcloud compute firewall-rules list` shows the rules",
                ));
            }
            let lets_in = |it: &Firewall| {
                let is_egress = it.direction.as_ref().and_then(|it| it.name()) == Some("EGRESS");
                !it.allowed.is_empty() && !is_egress && it.disabled != Some(true)
            };
            if let Some(rule) = rules.iter().find(|it| lets_in(it) && it.priority.unwrap_or(USUAL) > ALLOW) {
                let name = rule.name.as_deref().unwrap_or_default();
                let message = format!(
                    "the firewall rule {name} would lose to the cluster's own, which denies all else"
                );
                let hint = format!(
                    "run `gcloud compute firewall-rules update {name} --priority {ALLOW}`, or use `ports`"
                );
                return Err(Error::usage(message).hint(hint));
            }
        }
        Ok(())
    }

    pub(super) async fn delete_rule(&self, name: &str) -> Result<()> {
        let request = request!(self, firewalls.delete).set_firewall(name);
        change!(self, "compute.firewalls.delete", request).unless(404)?;
        Ok(())
    }

    /// Makes those of `wanted` that are missing, and then deletes the `stale`. Returns whether any was missing.
    async fn change_rules(&self, existing: &[Rule], wanted: &[Rule], stale: &[&Rule]) -> Result<bool> {
        let mut names: BTreeSet<String> = existing.iter().map(Rule::name).collect();
        let missing: Vec<&Rule> = wanted.iter().filter(|rule| names.insert(rule.name())).collect();
        let insert = async |rule: &Rule| {
            let request = request!(self, firewalls.insert).set_body(rule.to_api());
            Ok(change!(self, "compute.firewalls.insert", request).unless(409)?)
        };
        error::all(join_all(missing.iter().map(|rule| insert(rule)).collect::<Vec<_>>()).await)?;
        let stale: Vec<String> = stale.iter().map(|rule| rule.name()).collect();
        error::all(join_all(stale.iter().map(|name| self.delete_rule(name))).await)?;
        Ok(!missing.is_empty())
    }

    /// Other machines' rules are kept, unless they are `exclusive`ly an earlier cluster's.
    pub(super) async fn set_rules(&self, cluster: &str, wanted: &[Rule], exclusive: bool) -> Result<()> {
        let existing = self.rules(Some(cluster)).await?;
        let ours = existing.iter().filter(|rule| exclusive || !rule.kind.is_another_machines());
        let stale = Vec::from_iter(ours.filter(|rule| !wanted.iter().any(|it| it.name() == rule.name())));
        self.change_rules(&existing, wanted, &stale).await.map(drop)
    }
}

#[async_trait]
impl ports::Firewall for Gcp {
    async fn allow(&self, cluster: &str, sources: &[IngressSource]) -> Result<Option<String>> {
        let own_ip = public_ip::address_if(sources.contains(&IngressSource::Auto));
        let (existing, own_ip) = tokio::try_join!(self.rules(Some(cluster)), own_ip)?;
        let Some(model) = existing.first() else { return Ok(None) };
        let mut kinds: Vec<Kind> =
            sources.iter().filter_map(|source| Kind::new(&Port::SSH, *source, own_ip)).collect();
        let (mut stale, mut old_address) = (Vec::new(), None);
        for rule in existing.iter().filter(|rule| !rule.kind.is_another_machines()) {
            if let Kind::Port { port, from: IngressSource::Network(from), machine: Some(_) } = &rule.kind
                && own_ip.is_some_and(|now| now != *from)
            {
                kinds.extend(Kind::new(port, IngressSource::Auto, own_ip));
                stale.push(rule);
                old_address = Some(*from);
            }
        }
        let wanted: Vec<Rule> = kinds.into_iter().map(|kind| Rule { kind, ..model.clone() }).collect();
        let added = self.change_rules(&existing, &wanted, &stale).await?;
        Ok(own_ip.and_then(|now| public_ip::change_notice(cluster, now, old_address, added)))
    }
}
