//! The cluster's security group.

use async_trait::async_trait;
use aws_sdk_ec2::operation::create_security_group::builders::CreateSecurityGroupFluentBuilder;
use aws_sdk_ec2::types::{self, Filter, IpPermission, IpRange, Ipv6Range, ResourceType, SecurityGroup};
use ipnet::IpNet;
use tokio::time::{Duration, Instant, sleep};

use super::calls::{once_visible, pages};
use super::efa::group_name;
use super::errors::code;
use super::inventory::of_cluster;
use super::{CONSISTENCY_LAG, Ec2, filter, labels_of, tag_specification};
use crate::adapters::{fs, name_taken, public_ip};
use crate::model::{Error, GroupId, IngressSource, Labels, Port, Protocol, Result, labels};
use crate::ports::Firewall;

/// The description of a rule that the template spells out. One for this machine's public IP adds the
/// machine's id, so that each machine revokes only its own.
const FROM_TEMPLATE: &str = "gcluster";

#[derive(Clone, Debug)]
pub struct Rule {
    protocol: String,
    ports: (Option<i32>, Option<i32>),
    from: IpNet,
    description: String,
}

impl Rule {
    pub fn new(port: &Port, source: IngressSource, own_ip: Option<IpNet>) -> Option<Self> {
        let (from, description) = match source {
            IngressSource::Network(network) => (network, FROM_TEMPLATE.to_owned()),
            IngressSource::Auto => (own_ip?, this_machine()),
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
        let permission = IpPermission::builder().ip_protocol(&self.protocol);
        let permission = permission.set_from_port(self.ports.0).set_to_port(self.ports.1);
        if let IpNet::V4(_) = self.from {
            let range = IpRange::builder().cidr_ip(from).set_description(description);
            return permission.ip_ranges(range.build()).build();
        }
        let range = Ipv6Range::builder().cidr_ipv6(from).set_description(description);
        permission.ipv6_ranges(range.build()).build()
    }
}

fn this_machine() -> String {
    format!("{FROM_TEMPLATE} {}", fs::machine_id())
}

/// The clusters' groups, and this machine's address.
pub type Rules = Result<(Vec<SecurityGroup>, Option<IpNet>)>;

pub struct Group {
    pub id: String,
    /// None if it has just been made.
    pub found: Option<SecurityGroup>,
}

impl Group {
    /// All traffic with the group's own members.
    fn members(&self) -> IpPermission {
        let members = types::UserIdGroupPair::builder().group_id(&self.id).build();
        IpPermission::builder().ip_protocol("-1").user_id_group_pairs(members).build()
    }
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
                Err(error) => return Err(self.failure("ec2:CreateSecurityGroup", error)),
            }
            match self.groups([filter("group-name", [&name]), filter("vpc-id", [vpc])]).await?.pop() {
                Some(group) if labels_of(group.tags()).get(labels::CLUSTER) == Some(cluster) => {
                    return Ok(Group { id: group.group_id.clone().unwrap_or_default(), found: Some(group) });
                }
                Some(_) => return Err(name_taken("security group", &name)),
                None => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    pub(super) fn group_request(&self, vpc: &str, labels: &Labels) -> CreateSecurityGroupFluentBuilder {
        let cluster = labels.get(labels::CLUSTER).unwrap_or_default();
        let request = self.client.create_security_group().group_name(group_name(labels)).vpc_id(vpc);
        let request = request.description(format!("Nodes of the gcluster cluster {cluster}"));
        request.tag_specifications(tag_specification(ResourceType::SecurityGroup, labels))
    }

    /// Makes the group open between its members and as `wanted`. Rules that others added are kept,
    /// unless the group is `exclusive`: left over from an earlier cluster of the same name.
    pub(super) async fn set_rules(&self, group: &Group, wanted: &[Rule], exclusive: bool) -> Result<()> {
        let existing = group.found.as_ref().map(Rule::all_in).unwrap_or_default();
        let permissions = group.found.iter().flat_map(SecurityGroup::ip_permissions);
        let mut pairs = permissions.flat_map(IpPermission::user_id_group_pairs);
        let has_members = pairs.any(|pair| pair.group_id() == Some(&group.id));
        self.authorize(&group.id, (!has_members).then(|| group.members()), wanted, &existing).await?;

        let ours = [FROM_TEMPLATE.to_owned(), this_machine()];
        let is_stale = |rule: &&Rule| {
            (exclusive || ours.contains(&rule.description)) && !wanted.iter().any(|it| it.is_like(rule))
        };
        self.revoke(&group.id, &existing.iter().filter(is_stale).collect::<Vec<_>>()).await
    }

    /// EFA's packets are not IP, so the usual rule that lets everything out does not cover them.
    pub(super) async fn open_egress_to_members(&self, group: &Group) -> Result<()> {
        let request =
            self.client.authorize_security_group_egress().group_id(&group.id).ip_permissions(group.members());
        let reply = once_visible(|| request.clone().send()).await;
        self.unless("InvalidPermission.Duplicate", "ec2:AuthorizeSecurityGroupEgress", reply).map(drop)
    }

    /// Fails unless the user's own groups are all in this VPC.
    pub(super) async fn check_groups(&self, vpc: &str, wanted: &[GroupId]) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        let found = self.groups([filter("vpc-id", [vpc]), filter("group-id", wanted)]).await?;
        let is_missing = |id: &&GroupId| !found.iter().any(|group| group.group_id() == Some(&id.0));
        let Some(id) = wanted.iter().find(is_missing) else { return Ok(()) };
        Err(Error::usage(format!("the VPC {vpc} in {} has no security group {id}", self.location))
            .hint("correct `security_groups`, or set `subnet` to one in that group's VPC"))
    }

    pub(super) async fn groups(&self, filters: impl Into<Vec<Filter>>) -> Result<Vec<SecurityGroup>> {
        let request = self.client.describe_security_groups().set_filters(Some(filters.into()));
        self.check("ec2:DescribeSecurityGroups", pages!(request).await)
    }

    async fn read_rules(&self, cluster: Option<&str>, with_own_ip: bool) -> Rules {
        tokio::try_join!(self.groups([of_cluster(cluster)]), public_ip::address_if(with_own_ip))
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
        let permissions = Vec::from_iter(first.into_iter().chain(missing.iter().map(|it| it.to_api(true))));
        if !permissions.is_empty() && !self.authorize_all(group, &permissions).await? {
            // One rule that is already there fails the whole request.
            for permission in permissions.chunks(1) {
                self.authorize_all(group, permission).await?;
            }
        }
        Ok(!permissions.is_empty())
    }

    /// Returns false if one of them is there already.
    async fn authorize_all(&self, group: &str, permissions: &[IpPermission]) -> Result<bool> {
        let request = self.client.authorize_security_group_ingress().group_id(group);
        let request = request.set_ip_permissions(Some(permissions.to_vec()));
        let reply = once_visible(|| request.clone().send()).await;
        Ok(self.unless("InvalidPermission.Duplicate", "ec2:AuthorizeSecurityGroupIngress", reply)?.is_some())
    }

    async fn revoke(&self, group: &str, rules: &[&Rule]) -> Result<()> {
        if rules.is_empty() {
            return Ok(());
        }
        let permissions = rules.iter().map(|rule| rule.to_api(false)).collect();
        let request = self.client.revoke_security_group_ingress().group_id(group);
        let reply = request.set_ip_permissions(Some(permissions)).send().await;
        self.unless("InvalidPermission.NotFound", "ec2:RevokeSecurityGroupIngress", reply).map(drop)
    }
}

#[async_trait]
impl Firewall for Ec2 {
    async fn prefetch_rules(&self, cluster: Option<&str>) {
        let rules = self.read_rules(cluster, true).await;
        *self.prefetched.lock().await = Some(rules);
    }

    /// Also moves this machine's rules if its address has changed.
    async fn allow(&self, cluster: &str, sources: &[IngressSource]) -> Result<Option<String>> {
        let with_own_ip = sources.contains(&IngressSource::Auto);
        let prefetched = self.prefetched.lock().await.take().filter(|_| with_own_ip);
        let (groups, own_ip) = match prefetched {
            Some(rules) => rules?,
            None => self.read_rules(Some(cluster), with_own_ip).await?,
        };
        let mut notice = None;
        for group in groups.iter().filter(|it| labels_of(it.tags()).get(labels::CLUSTER) == Some(cluster)) {
            let (id, existing) = (group.group_id().unwrap_or_default(), Rule::all_in(group));
            let mut wanted = Vec::from_iter(sources.iter().flat_map(|it| Rule::new(&Port::SSH, *it, own_ip)));
            let is_stale =
                |it: &&Rule| it.description == this_machine() && own_ip.is_some_and(|now| now != it.from);
            let stale: Vec<&Rule> = existing.iter().filter(is_stale).collect();
            wanted.extend(stale.iter().filter_map(|rule| Some(Rule { from: own_ip?, ..(*rule).clone() })));
            let added = self.authorize(id, None, &wanted, &existing).await?;
            self.revoke(id, &stale).await?;
            let old = stale.first().map(|rule| rule.from);
            notice = own_ip.and_then(|now| public_ip::change_notice(cluster, now, old, added)).or(notice);
        }
        Ok(notice)
    }
}
