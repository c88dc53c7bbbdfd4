//! The subnets that a cluster may use.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{RouteTable, Subnet};

use super::{Ec2, filter};
use crate::config::Template;
use crate::error::{Error, Result};

pub struct Network {
    pub vpc: String,
    /// By zone.
    pub subnets: BTreeMap<String, String>,
}

impl Ec2 {
    pub(super) async fn network(&self, template: &Template) -> Result<Network> {
        let pages = self.client.describe_subnets().into_paginator().items();
        let all = pages.send().try_collect().await.map_err(self.failure("ec2:DescribeSubnets"))?;
        let mut usable: Vec<&Subnet> = match &template.subnet {
            Some(id) => all.iter().filter(|subnet| subnet.subnet_id() == Some(id)).collect(),
            None => all.iter().filter(|subnet| subnet.default_for_az() == Some(true)).collect(),
        };
        let Some(&first) = usable.first() else {
            return Err(self.no_subnet(template, &all));
        };
        let vpc = first.vpc_id().unwrap_or_default().to_owned();
        if let Some(zone) = &template.zone {
            let zones: Vec<&str> = usable.iter().filter_map(|subnet| subnet.availability_zone()).collect();
            usable.retain(|subnet| subnet.availability_zone() == Some(&zone.0));
            if usable.is_empty() {
                let subnets = template.subnet.as_deref().unwrap_or("default subnet");
                return Err(Error::usage(format!("{} has no {subnets} in the zone {zone}", self.place))
                    .hint(format!("remove `zone`, or choose from: {}", zones.join(", "))));
            }
        }
        if template.public_ip && first.default_for_az() != Some(true) {
            self.check_route(&vpc, first.subnet_id().unwrap_or_default()).await?;
        }
        self.check_groups(&vpc, &template.security_groups).await?;
        let subnets =
            usable.iter().filter_map(|subnet| subnet.availability_zone.clone().zip(subnet.subnet_id.clone()));
        Ok(Network { vpc, subnets: subnets.collect() })
    }

    fn no_subnet(&self, template: &Template, all: &[Subnet]) -> Error {
        let error = Error::usage(match &template.subnet {
            Some(id) => format!("{} has no subnet {id}", self.place),
            None => format!("{} has no default VPC", self.place),
        });
        let candidates = all.iter().take(20).map(|subnet| {
            let facts =
                [subnet.subnet_id(), subnet.availability_zone(), subnet.vpc_id(), subnet.cidr_block()];
            facts.map(Option::unwrap_or_default).join("  ")
        });
        let error = match all.is_empty() {
            true => error,
            false => error.details(candidates).hint("set `subnet` in the template to one of these"),
        };
        match template.subnet {
            Some(_) => error,
            None => error.hint(format!(
                "`aws ec2 create-default-vpc {}` makes a default VPC, for free",
                self.place.flags()
            )),
        }
    }

    /// Without this, a private subnet shows only as paid minutes of waiting for SSH.
    async fn check_route(&self, vpc: &str, subnet: &str) -> Result<()> {
        let pages =
            self.client.describe_route_tables().filters(filter("vpc-id", [vpc])).into_paginator().items();
        let tables = pages.send().try_collect().await.map_err(self.failure("ec2:DescribeRouteTables"))?;
        let own =
            |table: &&RouteTable| table.associations().iter().any(|link| link.subnet_id() == Some(subnet));
        let main = |table: &&RouteTable| table.associations().iter().any(|link| link.main() == Some(true));
        let routes = tables.iter().find(own).or_else(|| tables.iter().find(main)).map(RouteTable::routes);
        if routes
            .unwrap_or_default()
            .iter()
            .any(|route| route.gateway_id().is_some_and(|id| id.starts_with("igw-")))
        {
            return Ok(());
        }
        Err(Error::usage(format!("{subnet} has no route to an internet gateway, so SSH could not reach its nodes"))
            .hint("choose a public subnet; or, if this machine reaches the VPC, set `public_ip = false` and `ssh_from`"))
    }
}
