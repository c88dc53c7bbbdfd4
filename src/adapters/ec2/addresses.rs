//! Elastic IP addresses, for nodes whose several network cards rule out an automatic one.

use std::time::Duration;

use aws_sdk_ec2::types::{Address, DomainType, Instance, ResourceType};
use tokio::time::{Instant, sleep};

use super::calls::once_visible;
use super::inventory::{self, of_cluster};
use super::preflight::Ec2Launcher;
use super::{Ec2, labels_of, tag_specification};
use crate::model::{Error, Kind, Labels, Node, NodeState, Removal, Resource, Result, labels};

pub const ADDRESS: &str = "elastic address";
const QUOTA_CODE: &str = "L-0263D0A3";

fn resource(id: Option<&str>, labels: Labels, node: Option<&str>) -> Resource {
    let address_of = Some(node.unwrap_or_default().to_owned());
    Resource { address_of, ..Resource::new(ADDRESS, id.unwrap_or_default(), labels) }
}

/// The one that has the node's private address.
fn primary_interface(instance: &Instance) -> Option<&str> {
    let mut interfaces = instance.network_interfaces().iter();
    interfaces.find(|it| it.private_ip_address() == instance.private_ip_address())?.network_interface_id()
}

impl Ec2 {
    pub(super) async fn addresses(&self, cluster: Option<&str>) -> Result<Vec<Resource>> {
        let found = self.client.describe_addresses().filters(of_cluster(cluster)).send().await;
        let listed = |it: &Address| resource(it.allocation_id(), labels_of(it.tags()), it.instance_id());
        Ok(self.check("ec2:DescribeAddresses", found)?.addresses().iter().map(listed).collect())
    }

    async fn allocate_address(&self, labels: &Labels, need: usize) -> Result<Resource> {
        let request = self.client.allocate_address().domain(DomainType::Vpc);
        let reply =
            request.tag_specifications(tag_specification(ResourceType::ElasticIp, labels)).send().await;
        if let Some(made) = self.unless("AddressLimitExceeded", "ec2:AllocateAddress", reply)? {
            return Ok(resource(made.allocation_id(), labels.clone(), None));
        }
        let region = &self.location.region;
        let message =
            format!("your quota of Elastic IP addresses in {region} is too low: the nodes need {need}");
        Err(Error::new(Kind::OverQuota, message)
            .hint(self.increase_hint(QUOTA_CODE, need + 5))
            .hint("or use a `subnet` that has a NAT gateway, with `public_ip = false` and `proxy_jump`"))
    }

    pub(super) async fn release_address(&self, id: &str) -> Result<Removal> {
        let reply = self.client.release_address().allocation_id(id).send().await;
        self.removal(["InvalidIPAddress.InUse", "InvalidAllocationID.NotFound"], "ec2:ReleaseAddress", reply)
    }

    /// Returns false if the node cannot take it yet.
    async fn associate(&self, address: &str, interface: &str) -> Result<bool> {
        // The address may still be on a node that is shutting down.
        let request = self.client.associate_address().allow_reassociation(true);
        let request = request.allocation_id(address).network_interface_id(interface);
        let reply = once_visible(|| request.clone().send()).await;
        Ok(self.unless("IncorrectInstanceState", "ec2:AssociateAddress", reply)?.is_some())
    }
}

impl Ec2Launcher {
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

    pub(super) async fn associate_addresses(&self, nodes: &[Node]) -> Result<()> {
        let mut waiting: Vec<&Node> = nodes.iter().filter(|node| node.has_elastic_ip()).collect();
        let (mut spare, assigned): (Vec<Resource>, Vec<Resource>) =
            self.address_pool(waiting.len()).await?.into_iter().partition(|it| it.is_spare_address(nodes));
        waiting.retain(|node| !assigned.iter().any(|it| it.address_of.as_ref() == Some(&node.id)));
        // A node that is still pending after this has its boot time out, and is replaced.
        let deadline = Instant::now() + self.template.boot_timeout.0;
        while let Some(first) = waiting.first().filter(|_| Instant::now() < deadline) {
            for instance in self.ec2.describe(of_cluster(Some(first.cluster()))).await? {
                let seen = inventory::node(&instance);
                let Some(index) = waiting.iter().position(|node| node.id == seen.id) else { continue };
                let is_done = match (seen.state, primary_interface(&instance).zip(spare.last())) {
                    (NodeState::Pending, _) => false,
                    (NodeState::Terminating | NodeState::Terminated, _) | (_, None) => true,
                    (_, Some((interface, address))) => {
                        self.ec2.associate(&address.id, interface).await? && spare.pop().is_some()
                    }
                };
                if is_done {
                    waiting.swap_remove(index);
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
