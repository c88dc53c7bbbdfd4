//! The subnets that a cluster may use.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{RouteTable, Subnet};

use super::calls::pages;
use super::{Ec2, filter};
use crate::model::{Error, Result, Template};

pub struct Network {
    pub vpc: String,
    /// By zone.
    pub subnets: BTreeMap<String, String>,
    /// This account's name for each zone, by its id.
    pub zones: BTreeMap<String, String>,
}

impl Ec2 {
    pub(super) async fn network(&self, template: &Template) -> Result<Network> {
        let all = self.check("ec2:DescribeSubnets", pages!(self.client.describe_subnets()).await)?;
        let mut usable: Vec<&Subnet> = match &template.subnet {
            Some(id) => all.iter().filter(|subnet| subnet.subnet_id() == Some(id)).collect(),
            None => all.iter().filter(|subnet| subnet.default_for_az() == Some(true)).collect(),
        };
        let first = *usable.first().ok_or_else(|| self.no_subnet(template, &all))?;
        let vpc = first.vpc_id().unwrap_or_default().to_owned();
        if let Some(zone) = &template.zone {
            let zones: Vec<&str> = usable.iter().filter_map(|subnet| subnet.availability_zone()).collect();
            usable.retain(|subnet| subnet.availability_zone() == Some(&zone.0));
            if usable.is_empty() {
                let subnets = template.subnet.as_deref().unwrap_or("default subnet");
                return Err(Error::usage(format!("{} has no {subnets} in the zone {zone}", self.location))
                    .hint(format!("remove `zone`, or choose from: {}", zones.join(", "))));
            }
        }
        if template.public_ip && first.default_for_az() != Some(true) {
            self.check_route(&vpc, first.subnet_id().unwrap_or_default()).await?;
        }
        self.check_groups(&vpc, &template.security_groups).await?;
        let subnets = usable.iter().filter_map(|it| it.availability_zone.clone().zip(it.subnet_id.clone()));
        let zones =
            usable.iter().filter_map(|it| it.availability_zone_id.clone().zip(it.availability_zone.clone()));
        Ok(Network { vpc, subnets: subnets.collect(), zones: zones.collect() })
    }

    fn no_subnet(&self, template: &Template, all: &[Subnet]) -> Error {
        let lacking = template.subnet.as_ref().map_or("default VPC".into(), |id| format!("subnet {id}"));
        let mut error = Error::usage(format!("{} has no {lacking}", self.location));
        for it in all.iter().take(20) {
            let facts = [it.subnet_id(), it.availability_zone(), it.vpc_id(), it.cidr_block()];
            error = error.detail(facts.map(Option::unwrap_or_default).join("  "));
        }
        if !all.is_empty() {
            error = error.hint("set `subnet` in the template to one of these");
        }
        if template.subnet.is_none() {
            let flags = self.location.flags();
            error = error.hint(format!("`aws ec2 create-default-vpc {flags}` makes a default VPC, for free"));
        }
        error
    }

    /// Without this, a private subnet shows only as paid minutes of waiting for SSH.
    async fn check_route(&self, vpc: &str, subnet: &str) -> Result<()> {
        let request = self.client.describe_route_tables().filters(filter("vpc-id", [vpc]));
        let tables = self.check("ec2:DescribeRouteTables", pages!(request).await)?;
        let own = |table: &&RouteTable| table.associations().iter().any(|it| it.subnet_id() == Some(subnet));
        let main = |table: &&RouteTable| table.associations().iter().any(|it| it.main() == Some(true));
        let table = tables.iter().find(own).or_else(|| tables.iter().find(main));
        let mut gateways = table.into_iter().flat_map(RouteTable::routes).filter_map(|it| it.gateway_id());
        if gateways.any(|id| id.starts_with("igw-")) {
            return Ok(());
        }
        Err(Error::usage(format!("{subnet} has no route to an internet gateway, so SSH could not reach its nodes"))
            .hint("choose a public subnet; or, if this machine reaches the VPC, set `public_ip = false` and `ssh_from`"))
    }
}
