//! Elastic IP addresses, for nodes whose several network cards rule out an automatic one.

use std::time::Duration;

use aws_sdk_ec2::types::{Address, DomainType, ResourceType};
use tokio::time::{Instant, sleep};

use super::errors::code;
use super::inventory::of_cluster;
use super::survey::Ec2Site;
use super::{Ec2, labels_of, once_visible, tag_specification};
use crate::error::{Error, Kind, Result};
use crate::provider::labels::{self, Labels};
use crate::provider::{Node, NodeState, Removal, Resource};

pub const ADDRESS: &str = "elastic address";
const QUOTA_CODE: &str = "L-0263D0A3";

fn resource(id: Option<&str>, labels: Labels, node: Option<&str>) -> Resource {
    let address_of = Some(node.unwrap_or_default().to_owned());
    Resource { address_of, ..Resource::new(ADDRESS, id.unwrap_or_default(), labels) }
}

impl Ec2 {
    pub(super) async fn addresses(&self, cluster: Option<&str>) -> Result<Vec<Resource>> {
        let found = self.client.describe_addresses().filters(of_cluster(cluster)).send().await;
        let listed = |it: &Address| resource(it.allocation_id(), labels_of(it.tags()), it.instance_id());
        Ok(found.map_err(self.failure("ec2:DescribeAddresses"))?.addresses().iter().map(listed).collect())
    }

    async fn allocate_address(&self, labels: &Labels, need: usize) -> Result<Resource> {
        let request = self.client.allocate_address().domain(DomainType::Vpc);
        match request.tag_specifications(tag_specification(ResourceType::ElasticIp, labels)).send().await {
            Ok(made) => Ok(resource(made.allocation_id(), labels.clone(), None)),
            Err(error) if code(&error) == "AddressLimitExceeded" => Err(Error::new(
                Kind::NoRoom,
                format!(
                    "your quota of Elastic IP addresses in {} is too low: the nodes need {need}",
                    self.place.region
                ),
            )
            .hint(format!(
                "ask for more: aws service-quotas request-service-quota-increase --service-code ec2 \
                 --quota-code {QUOTA_CODE} --desired-value {} {}",
                need + 5,
                self.place.flags()
            ))
            .hint("or use a `subnet` that has a NAT gateway, with `public_ip = false` and `proxy_jump`")),
            Err(error) => Err(self.failure("ec2:AllocateAddress")(error)),
        }
    }

    pub(super) async fn release_address(&self, id: &str) -> Result<Removal> {
        match self.client.release_address().allocation_id(id).send().await {
            Err(error) if code(&error) == "InvalidIPAddress.InUse" => Ok(Removal::InUse),
            Err(error) if code(&error) != "InvalidAllocationID.NotFound" => {
                Err(self.failure("ec2:ReleaseAddress")(error))
            }
            _ => Ok(Removal::Done),
        }
    }

    /// Returns false if the node cannot take it yet.
    async fn associate(&self, address: &str, interface: &str) -> Result<bool> {
        // The address may still be on a node that is shutting down.
        let request = self.client.associate_address().allow_reassociation(true);
        let request = request.allocation_id(address).network_interface_id(interface);
        match once_visible(|| request.clone().send()).await {
            Ok(_) => Ok(true),
            Err(error) if code(&error) == "IncorrectInstanceState" => Ok(false),
            Err(error) => Err(self.failure("ec2:AssociateAddress")(error)),
        }
    }
}

impl Ec2Site {
    /// The cluster's addresses, at least `need` of them. Any node can have any, so none is made twice.
    pub(super) async fn address_pool(&self, need: usize) -> Result<Vec<Resource>> {
        let Some(labels) = self.labels.get() else { return Ok(Vec::new()) };
        let mut pool = self.ec2.addresses(labels.get(labels::CLUSTER)).await?;
        let mut unlisted = self.made.list();
        unlisted.retain(|made| made.kind == ADDRESS && !pool.iter().any(|listed| listed.id == made.id));
        pool.append(&mut unlisted);
        while pool.len() < need {
            let address = self.ec2.allocate_address(labels, need).await?;
            self.made.add(address.clone());
            pool.push(address);
        }
        Ok(pool)
    }

    pub(super) async fn hand_out_addresses(&self, nodes: &[Node]) -> Result<()> {
        let mut waiting: Vec<&Node> = nodes.iter().filter(|node| node.has_rented_address()).collect();
        let (mut spare, assigned): (Vec<Resource>, Vec<Resource>) =
            self.address_pool(waiting.len()).await?.into_iter().partition(|it| it.is_spare_address(nodes));
        waiting.retain(|node| !assigned.iter().any(|it| it.address_of.as_ref() == Some(&node.id)));
        // A node that is still pending after this has its boot time out, and is replaced.
        let deadline = Instant::now() + self.template.boot_timeout.0;
        while let Some(first) = waiting.first().filter(|_| Instant::now() < deadline) {
            for (seen, interface) in self.ec2.first_interfaces(first.cluster()).await? {
                let Some(place) = waiting.iter().position(|node| node.id == seen.id) else { continue };
                let is_settled = match (seen.state, interface.zip(spare.last())) {
                    (NodeState::Pending, _) => false,
                    (NodeState::Ending | NodeState::Gone, _) | (_, None) => true,
                    (_, Some((interface, address))) => {
                        self.ec2.associate(&address.id, &interface).await? && spare.pop().is_some()
                    }
                };
                if is_settled {
                    waiting.swap_remove(place);
                }
            }
            if !waiting.is_empty() {
                sleep(Duration::from_secs(1)).await;
            }
        }
        for address in spare {
            if let Removal::Done = self.ec2.release_address(&address.id).await? {
                self.made.forget(&address.id);
            }
        }
        Ok(())
    }
}
