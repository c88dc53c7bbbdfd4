//! The cluster's security group.

use aws_sdk_ec2::types::{IpPermission, IpRange, Ipv6Range, ResourceType, SecurityGroup, UserIdGroupPair};
use ipnet::IpNet;
use tokio::time::{Duration, Instant, sleep};

use super::errors::code;
use super::fabric::group_name;
use super::inventory::of_cluster;
use super::{CONSISTENCY_LAG, Ec2, filter, labels_of, once_visible, tag_specification};
use crate::config::values::{GroupId, Port, Protocol, Source};
use crate::error::{Error, Result};
use crate::provider::caller;
use crate::provider::labels::{self, Labels};
use crate::state;

/// The description of a rule that the template spells out. One for a caller's address adds that
/// machine's id, so that each machine retires only its own.
const FROM_TEMPLATE: &str = "gcluster";

#[derive(Clone, Debug)]
pub struct Rule {
    protocol: String,
    ports: (Option<i32>, Option<i32>),
    from: IpNet,
    description: String,
}

impl Rule {
    pub fn new(port: &Port, source: Source, caller: Option<IpNet>) -> Option<Self> {
        let (from, description) = match source {
            Source::Network(network) => (network, FROM_TEMPLATE.to_owned()),
            Source::Auto => (caller?, this_machine()),
        };
        let protocol = match (port.protocol, from) {
            (Protocol::Tcp, _) => "tcp",
            (Protocol::Udp, _) => "udp",
            (Protocol::Icmp, IpNet::V4(_)) => "icmp",
            (Protocol::Icmp, IpNet::V6(_)) => "icmpv6",
        };
        let (first, last) = port.port.map_or((-1, -1), |range| (range.first.into(), range.last.into()));
        Some(Self { protocol: protocol.to_owned(), ports: (Some(first), Some(last)), from, description })
    }

    fn is_like(&self, other: &Self) -> bool {
        (&self.protocol, self.ports, self.from) == (&other.protocol, other.ports, other.from)
    }

    fn all_in(group: &SecurityGroup) -> Vec<Self> {
        let mut rules = Vec::new();
        for permission in group.ip_permissions() {
            let v4 = permission.ip_ranges().iter().map(|range| (range.cidr_ip(), range.description()));
            let v6 = permission.ipv6_ranges().iter().map(|range| (range.cidr_ipv6(), range.description()));
            rules.extend(v4.chain(v6).filter_map(|(from, description)| {
                Some(Self {
                    protocol: permission.ip_protocol.clone()?,
                    ports: (permission.from_port, permission.to_port),
                    from: from?.parse().ok()?,
                    description: description.unwrap_or_default().to_owned(),
                })
            }));
        }
        rules
    }

    fn to_api(&self, described: bool) -> IpPermission {
        let (from, description) = (self.from.to_string(), described.then(|| self.description.clone()));
        let permission = IpPermission::builder()
            .ip_protocol(&self.protocol)
            .set_from_port(self.ports.0)
            .set_to_port(self.ports.1);
        match self.from {
            IpNet::V4(_) => {
                permission.ip_ranges(IpRange::builder().cidr_ip(from).set_description(description).build())
            }
            IpNet::V6(_) => permission
                .ipv6_ranges(Ipv6Range::builder().cidr_ipv6(from).set_description(description).build()),
        }
        .build()
    }
}

fn this_machine() -> String {
    format!("{FROM_TEMPLATE} {}", state::machine_id())
}

/// The clusters' groups, and this machine's address.
pub type Admission = Result<(Vec<SecurityGroup>, Option<IpNet>)>;

pub struct Group {
    pub id: String,
    /// None if it has just been made.
    pub found: Option<SecurityGroup>,
}

impl Ec2 {
    pub(super) async fn create_or_adopt_group(&self, vpc: &str, labels: &Labels) -> Result<Group> {
        let cluster = labels.get(labels::CLUSTER).unwrap_or_default();
        let name = group_name(labels);
        let deadline = Instant::now() + CONSISTENCY_LAG;
        loop {
            match self.group_request(vpc, labels).send().await {
                Ok(made) => return Ok(Group { id: made.group_id.unwrap_or_default(), found: None }),
                Err(error) if code(&error) == "InvalidGroup.Duplicate" && Instant::now() < deadline => {}
                Err(error) => return Err(self.failure("ec2:CreateSecurityGroup")(error)),
            }
            let request = self.client.describe_security_groups().filters(filter("group-name", [&name]));
            let found =
                request.filters(filter("vpc-id", [vpc])).into_paginator().items().send().try_collect().await;
            match found.map_err(self.failure("ec2:DescribeSecurityGroups"))?.pop() {
                Some(group) if labels_of(group.tags()).get(labels::CLUSTER) == Some(cluster) => {
                    return Ok(Group { id: group.group_id.clone().unwrap_or_default(), found: Some(group) });
                }
                Some(_) => {
                    return Err(Error::failed(format!(
                        "the security group {name} exists, and gcluster did not make it"
                    ))
                    .hint("give the cluster another name"));
                }
                None => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    pub(super) fn group_request(
        &self,
        vpc: &str,
        labels: &Labels,
    ) -> aws_sdk_ec2::operation::create_security_group::builders::CreateSecurityGroupFluentBuilder {
        let cluster = labels.get(labels::CLUSTER).unwrap_or_default();
        let request = self.client.create_security_group().group_name(group_name(labels)).vpc_id(vpc);
        let request = request.description(format!("Nodes of the gcluster cluster {cluster}"));
        request.tag_specifications(tag_specification(ResourceType::SecurityGroup, labels))
    }

    /// Makes the group open between its members and as `wanted`. Rules that others added are kept,
    /// unless the group is `exclusive`: left over from an earlier cluster of the same name.
    pub(super) async fn set_rules(&self, group: &Group, wanted: &[Rule], exclusive: bool) -> Result<()> {
        let existing = group.found.as_ref().map(Rule::all_in).unwrap_or_default();
        let members = UserIdGroupPair::builder().group_id(&group.id).build();
        let permissions = group.found.iter().flat_map(SecurityGroup::ip_permissions);
        let has_members = permissions
            .flat_map(IpPermission::user_id_group_pairs)
            .any(|pair| pair.group_id == members.group_id);
        let members = IpPermission::builder().ip_protocol("-1").user_id_group_pairs(members).build();
        self.authorize(&group.id, (!has_members).then_some(members), wanted, &existing).await?;

        let ours = [FROM_TEMPLATE.to_owned(), this_machine()];
        let is_stale = |rule: &&Rule| {
            (exclusive || ours.contains(&rule.description)) && !wanted.iter().any(|it| it.is_like(rule))
        };
        self.revoke(&group.id, &existing.iter().filter(is_stale).collect::<Vec<_>>()).await
    }

    /// EFA's packets are not IP, so the usual rule that lets everything out does not cover them.
    pub(super) async fn open_egress_to_members(&self, group: &Group) -> Result<()> {
        let members = UserIdGroupPair::builder().group_id(&group.id).build();
        let members = IpPermission::builder().ip_protocol("-1").user_id_group_pairs(members).build();
        let request =
            self.client.authorize_security_group_egress().group_id(&group.id).ip_permissions(members);
        let reply = once_visible(|| request.clone().send()).await;
        self.unless("InvalidPermission.Duplicate", "ec2:AuthorizeSecurityGroupEgress", reply).map(drop)
    }

    /// Fails unless the user's own groups are all in this VPC.
    pub(super) async fn check_groups(&self, vpc: &str, wanted: &[GroupId]) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        let request = self.client.describe_security_groups().filters(filter("vpc-id", [vpc]));
        let found =
            request.filters(filter("group-id", wanted)).into_paginator().items().send().try_collect().await;
        let found = found.map_err(self.failure("ec2:DescribeSecurityGroups"))?;
        match wanted.iter().find(|id| !found.iter().any(|group| group.group_id() == Some(&id.0))) {
            Some(id) => {
                Err(Error::usage(format!("the VPC {vpc} in {} has no security group {id}", self.place))
                    .hint("correct `security_groups`, or set `subnet` to one in that group's VPC"))
            }
            None => Ok(()),
        }
    }

    pub(super) async fn groups(&self, cluster: Option<&str>) -> Result<Vec<SecurityGroup>> {
        let pages = self.client.describe_security_groups().filters(of_cluster(cluster)).into_paginator();
        pages.items().send().try_collect().await.map_err(self.failure("ec2:DescribeSecurityGroups"))
    }

    pub(super) async fn read_admission(&self, cluster: Option<&str>, with_caller: bool) -> Admission {
        tokio::try_join!(self.groups(cluster), caller::address_if(with_caller))
    }

    /// Opens SSH to `sources`, and moves this machine's rules if its address has changed.
    /// Returns what the user should be told.
    pub(super) async fn admit_sources(&self, cluster: &str, sources: &[Source]) -> Result<Option<String>> {
        let with_caller = sources.contains(&Source::Auto);
        let foreseen = self.foreseen.lock().await.take().filter(|_| with_caller);
        let (groups, caller) = match foreseen {
            Some(admission) => admission?,
            None => self.read_admission(Some(cluster), with_caller).await?,
        };
        let mut news = None;
        for group in groups.iter().filter(|it| labels_of(it.tags()).get(labels::CLUSTER) == Some(cluster)) {
            let (id, existing) = (group.group_id().unwrap_or_default(), Rule::all_in(group));
            let mut wanted: Vec<Rule> =
                sources.iter().filter_map(|source| Rule::new(&Port::SSH, *source, caller)).collect();
            let is_stale = |rule: &&Rule| {
                rule.description == this_machine() && caller.is_some_and(|now| now != rule.from)
            };
            let stale: Vec<&Rule> = existing.iter().filter(is_stale).collect();
            wanted.extend(stale.iter().filter_map(|rule| Some(Rule { from: caller?, ..(*rule).clone() })));
            let added = self.authorize(id, None, &wanted, &existing).await?;
            self.revoke(id, &stale).await?;
            news = caller
                .and_then(|now| caller::news(cluster, now, stale.first().map(|old| old.from), added))
                .or(news);
        }
        Ok(news)
    }

    /// Returns whether anything was missing.
    async fn authorize(
        &self,
        group: &str,
        first: Option<IpPermission>,
        wanted: &[Rule],
        existing: &[Rule],
    ) -> Result<bool> {
        let mut missing: Vec<&Rule> = Vec::new();
        for rule in wanted {
            if !existing.iter().chain(missing.iter().copied()).any(|other| other.is_like(rule)) {
                missing.push(rule);
            }
        }
        let permissions: Vec<IpPermission> =
            first.into_iter().chain(missing.iter().map(|rule| rule.to_api(true))).collect();
        if !permissions.is_empty() && !self.authorize_all(group, &permissions).await? {
            // One rule that is already there fails the whole request.
            for permission in permissions.chunks(1) {
                self.authorize_all(group, permission).await?;
            }
        }
        Ok(!permissions.is_empty())
    }

    async fn authorize_all(&self, group: &str, permissions: &[IpPermission]) -> Result<bool> {
        let request = self
            .client
            .authorize_security_group_ingress()
            .group_id(group)
            .set_ip_permissions(Some(permissions.to_vec()));
        match once_visible(|| request.clone().send()).await {
            Ok(_) => Ok(true),
            Err(error) if code(&error) == "InvalidPermission.Duplicate" => Ok(false),
            Err(error) => Err(self.failure("ec2:AuthorizeSecurityGroupIngress")(error)),
        }
    }

    async fn revoke(&self, group: &str, rules: &[&Rule]) -> Result<()> {
        if rules.is_empty() {
            return Ok(());
        }
        let permissions = rules.iter().map(|rule| rule.to_api(false)).collect();
        let request =
            self.client.revoke_security_group_ingress().group_id(group).set_ip_permissions(Some(permissions));
        self.unless("InvalidPermission.NotFound", "ec2:RevokeSecurityGroupIngress", request.send().await)
            .map(drop)
    }
}
