//! The cluster's security group.

use aws_sdk_ec2::types::{IpPermission, IpRange, Ipv6Range, ResourceType, SecurityGroup, UserIdGroupPair};
use ipnet::IpNet;
use tokio::time::{Duration, Instant, sleep};

use super::errors::code;
use super::{CONSISTENCY_LAG, Ec2, filter, labels_of, once_visible, tag_specification};
use crate::config::values::{PortRange, Protocol};
use crate::error::{Error, Result};
use crate::provider::labels::{self, Labels};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    /// All traffic between the group's own members.
    Members,
    Open(Protocol, PortRange, IpNet),
}

impl Rule {
    fn to_api(&self, group: &str) -> IpPermission {
        let permission = IpPermission::builder();
        let Self::Open(protocol, ports, from) = self else {
            let members = UserIdGroupPair::builder().group_id(group).build();
            return permission.ip_protocol("-1").user_id_group_pairs(members).build();
        };
        let protocol = if *protocol == Protocol::Tcp { "tcp" } else { "udp" };
        let permission =
            permission.ip_protocol(protocol).from_port(ports.first.into()).to_port(ports.last.into());
        match from {
            IpNet::V4(_) => permission.ip_ranges(IpRange::builder().cidr_ip(from.to_string()).build()),
            IpNet::V6(_) => permission.ipv6_ranges(Ipv6Range::builder().cidr_ipv6(from.to_string()).build()),
        }
        .build()
    }
}

pub struct Group {
    pub id: String,
    /// None if it has just been made.
    pub found: Option<SecurityGroup>,
}

impl Ec2 {
    pub(super) async fn create_or_adopt_group(&self, vpc: &str, labels: &Labels) -> Result<Group> {
        let cluster = labels.get(labels::CLUSTER).unwrap_or_default();
        let name = format!("gcluster-{cluster}");
        let deadline = Instant::now() + CONSISTENCY_LAG;
        loop {
            let request = self.client.create_security_group().group_name(&name).vpc_id(vpc);
            let request = request.description(format!("Nodes of the gcluster cluster {cluster}"));
            match request
                .tag_specifications(tag_specification(ResourceType::SecurityGroup, labels))
                .send()
                .await
            {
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

    /// Drops the rules that an earlier cluster of the same name left behind.
    pub(super) async fn revoke_all(&self, group: &SecurityGroup) -> Result<()> {
        if group.ip_permissions().is_empty() {
            return Ok(());
        }
        let request = self.client.revoke_security_group_ingress().set_group_id(group.group_id.clone());
        let request = request.set_ip_permissions(group.ip_permissions.clone());
        request.send().await.map(drop).map_err(self.failure("ec2:RevokeSecurityGroupIngress"))
    }

    pub(super) async fn authorize(&self, group: &str, rules: &[Rule]) -> Result<()> {
        if self.authorize_all(group, rules).await? {
            return Ok(());
        }
        // One rule that is already there fails the whole request.
        for rule in rules.chunks(1) {
            self.authorize_all(group, rule).await?;
        }
        Ok(())
    }

    async fn authorize_all(&self, group: &str, rules: &[Rule]) -> Result<bool> {
        let permissions = rules.iter().map(|rule| rule.to_api(group)).collect();
        let request = self
            .client
            .authorize_security_group_ingress()
            .group_id(group)
            .set_ip_permissions(Some(permissions));
        match once_visible(|| request.clone().send()).await {
            Ok(_) => Ok(true),
            Err(error) if code(&error) == "InvalidPermission.Duplicate" => Ok(false),
            Err(error) => Err(self.failure("ec2:AuthorizeSecurityGroupIngress")(error)),
        }
    }
}
