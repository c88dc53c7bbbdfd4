//! Firewall rules, which select a cluster's nodes by a network tag. A rule is named after its content, and never changed.

use std::collections::BTreeSet;

use futures::future::join_all;
use google_cloud_compute_v1::model::Firewall;
use google_cloud_compute_v1::model::firewall::{Allowed, Denied};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::calls::{Tolerant, change, pages};
use super::inventory::FIREWALL_RULE;
use super::{Gcp, REGION_LABEL, last, short_hash};
use crate::config::values::{Port, Protocol, Source};
use crate::error::{self, Result};
use crate::provider::labels::{self, Labels};
use crate::provider::{Resource, caller};
use crate::state;

/// Lower numbers win. The default network's own rules, which open SSH to the world, have 65534.
const ALLOW: i32 = 900;
const DENY: i32 = 901;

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
    /// `machine` is the id of the one whose address this is, so that each retires only its own.
    Port {
        port: Port,
        from: Source,
        machine: Option<String>,
    },
}

impl Kind {
    pub fn new(port: &Port, source: Source, caller: Option<IpNet>) -> Option<Self> {
        let (from, machine) = match source {
            Source::Network(network) => (network, None),
            Source::Auto => (caller?, Some(state::machine_id())),
        };
        Some(Self::Port { port: Port { from: None, ..port.clone() }, from: Source::Network(from), machine })
    }

    fn is_another_machines(&self) -> bool {
        matches!(self, Self::Port { machine: Some(machine), .. } if *machine != state::machine_id())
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
        format!(
            "{}-{}",
            self.tag(),
            short_hash(&serde_json::json!([last(&self.network), self.kind]).to_string(), 10)
        )
    }

    pub fn resource(&self) -> Resource {
        Resource::new(FIREWALL_RULE, &self.name(), self.labels.clone())
    }

    fn to_api(&self) -> Firewall {
        let rule =
            Firewall::new().set_name(self.name()).set_network(&self.network).set_target_tags([self.tag()]);
        let rule = rule.set_description(serde_json::json!(self).to_string()).set_priority(ALLOW);
        match &self.kind {
            Kind::Members => {
                rule.set_source_tags([self.tag()]).set_allowed([Allowed::new().set_ip_protocol("all")])
            }
            Kind::NoOneElse => rule
                .set_priority(DENY)
                .set_source_ranges(["0.0.0.0/0"])
                .set_denied([Denied::new().set_ip_protocol("all")]),
            Kind::Port { port, from, .. } => {
                let protocol = match (port.protocol, from) {
                    (Protocol::Tcp, _) => "tcp",
                    (Protocol::Udp, _) => "udp",
                    (Protocol::Icmp, Source::Network(IpNet::V6(_))) => "58",
                    (Protocol::Icmp, _) => "icmp",
                };
                let allowed =
                    Allowed::new().set_ip_protocol(protocol).set_ports(port.port.map(|it| it.to_string()));
                rule.set_source_ranges([from.to_string()]).set_allowed([allowed])
            }
        }
    }
}

impl Gcp {
    pub(super) async fn rules(&self, cluster: Option<&str>) -> Result<Vec<Rule>> {
        let request =
            self.session.firewalls().await?.list().set_project(&self.project).set_filter("name eq gc-.*");
        let rules = pages!("compute.firewalls.list", request)
            .into_iter()
            .flat_map(|page| page.items)
            .filter_map(|it| {
                let rule = Rule { network: it.network?, ..serde_json::from_str(&it.description?).ok()? };
                let is_wanted = cluster.is_none_or(|name| rule.labels.get(labels::CLUSTER) == Some(name));
                (is_wanted
                    && rule.labels.get(REGION_LABEL) == Some(&self.place.region)
                    && it.name? == rule.name())
                .then_some(rule)
            });
        Ok(rules.collect())
    }

    pub(super) async fn delete_rule(&self, name: &str) -> Result<()> {
        let request = self.session.firewalls().await?.delete().set_project(&self.project).set_firewall(name);
        change!(self, "compute.firewalls.delete", request).unless(404)?;
        Ok(())
    }

    /// Makes those of `wanted` that are missing, and then deletes the `stale`. Returns whether any was missing.
    async fn change_rules(&self, existing: &[Rule], wanted: &[Rule], stale: &[&Rule]) -> Result<bool> {
        let mut names: BTreeSet<String> = existing.iter().map(Rule::name).collect();
        let missing: Vec<&Rule> = wanted.iter().filter(|rule| names.insert(rule.name())).collect();
        let insert = async |rule: &Rule| {
            let request =
                self.session.firewalls().await?.insert().set_project(&self.project).set_body(rule.to_api());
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
        let is_stale = |rule: &&Rule| {
            (exclusive || !rule.kind.is_another_machines())
                && !wanted.iter().any(|it| it.name() == rule.name())
        };
        self.change_rules(&existing, wanted, &existing.iter().filter(is_stale).collect::<Vec<_>>())
            .await
            .map(drop)
    }

    pub(super) async fn admit_sources(&self, cluster: &str, sources: &[Source]) -> Result<Option<String>> {
        let (existing, caller) =
            tokio::try_join!(self.rules(Some(cluster)), caller::address_if(sources.contains(&Source::Auto)))?;
        let Some(model) = existing.first() else { return Ok(None) };
        let mut kinds: Vec<Kind> =
            sources.iter().filter_map(|source| Kind::new(&Port::SSH, *source, caller)).collect();
        let (mut stale, mut old_address) = (Vec::new(), None);
        for rule in existing.iter().filter(|rule| !rule.kind.is_another_machines()) {
            if let Kind::Port { port, from: Source::Network(from), machine: Some(_) } = &rule.kind
                && caller.is_some_and(|now| now != *from)
            {
                kinds.extend(Kind::new(port, Source::Auto, caller));
                stale.push(rule);
                old_address = Some(*from);
            }
        }
        let wanted: Vec<Rule> = kinds.into_iter().map(|kind| Rule { kind, ..model.clone() }).collect();
        let added = self.change_rules(&existing, &wanted, &stale).await?;
        Ok(caller.and_then(|now| caller::news(cluster, now, old_address, added)))
    }
}
