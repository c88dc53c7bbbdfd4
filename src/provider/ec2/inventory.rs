//! Finding what gcluster made, by its tags, and removing it.

use std::net::{IpAddr, SocketAddr};

use aws_sdk_ec2::types::{Filter, Instance, InstanceLifecycleType, InstanceStateName, Tag, VolumeState};

use super::addresses::ADDRESS;
use super::errors::code;
use super::fabric::PLACEMENT_GROUP;
use super::roles::ROLE;
use super::{Ec2, filter, labels_of};
use crate::error::{self, Result};
use crate::provider::{Gallery, Market, Node, NodeState, Removal, Resource, labels};

pub const SECURITY_GROUP: &str = "security group";
const SPOT_REQUEST: &str = "spot request";
const DISK: &str = "disk";
/// A copy of a node's disk from which an image is being made.
const ROUGH_IMAGE: &str = "image";

const DISK_KEY: &str = "EC2 ends a new node so when its disk cannot be encrypted: `aws ec2 get-ebs-default-kms-key-id` \
    shows the account's key, whose policy must allow you kms:CreateGrant, kms:Decrypt and kms:GenerateDataKeyWithoutPlaintext";

pub fn of_cluster(cluster: Option<&str>) -> Filter {
    match cluster {
        Some(cluster) => filter(&format!("tag:{}", labels::CLUSTER), [cluster]),
        None => filter("tag-key", [labels::CLUSTER]),
    }
}

impl Ec2 {
    pub(super) async fn describe(&self, filter: Filter) -> Result<impl Iterator<Item = Instance>> {
        let pages = self.client.describe_instances().filters(filter).into_paginator();
        let reservations =
            pages.items().send().try_collect().await.map_err(self.failure("ec2:DescribeInstances"))?;
        Ok(reservations.into_iter().flat_map(|reservation| reservation.instances.unwrap_or_default()))
    }

    pub(super) async fn instances(&self, cluster: Option<&str>) -> Result<Vec<Node>> {
        Ok(self.describe(of_cluster(cluster)).await?.map(|instance| node(&instance)).collect())
    }

    /// Each node, with the id of the interface that has its private address.
    pub(super) async fn first_interfaces(&self, cluster: &str) -> Result<Vec<(Node, Option<String>)>> {
        let first = |instance: &Instance| {
            let mut interfaces = instance.network_interfaces().iter();
            let first = interfaces.find(|it| it.private_ip_address() == instance.private_ip_address())?;
            first.network_interface_id.clone()
        };
        Ok(self
            .describe(of_cluster(Some(cluster)))
            .await?
            .map(|instance| (node(&instance), first(&instance)))
            .collect())
    }

    pub(super) async fn other_resources(&self, cluster: Option<&str>) -> Result<Vec<Resource>> {
        let requests = self.client.describe_spot_instance_requests().filters(of_cluster(cluster));
        let disks = self.client.describe_volumes().filters(of_cluster(cluster));
        let (requests, groups, disks, addresses, placements, images) = tokio::join!(
            requests.into_paginator().items().send().try_collect(),
            self.groups(cluster),
            disks.into_paginator().items().send().try_collect(),
            self.addresses(cluster),
            self.placement_groups(cluster),
            self.own_images(Some(of_cluster(cluster))),
        );
        let resource = |kind, id: Option<&str>, tags: &[Tag]| Resource {
            launches_nodes: kind == SPOT_REQUEST,
            ..Resource::new(kind, id.unwrap_or_default(), labels_of(tags))
        };
        let mut found = Vec::new();
        for request in requests.map_err(self.failure("ec2:DescribeSpotInstanceRequests"))? {
            // A one-time request that has its instance is spent, and closes with it.
            let persistent = request.r#type().is_some_and(|kind| kind.as_str() == "persistent");
            let state = request.state().map(|state| state.as_str()).unwrap_or_default();
            if state == "open" || (persistent && ["active", "disabled"].contains(&state)) {
                found.push(resource(SPOT_REQUEST, request.spot_instance_request_id(), request.tags()));
            }
        }
        for group in groups? {
            let group = resource(SECURITY_GROUP, group.group_id(), group.tags());
            found.extend(self.roles_behind(&group).await?);
            found.push(group);
        }
        for disk in disks.map_err(self.failure("ec2:DescribeVolumes"))? {
            if !matches!(disk.state(), Some(VolumeState::Deleting | VolumeState::Deleted)) {
                let mut resource = resource(DISK, disk.volume_id(), disk.tags());
                let removal =
                    format!("aws ec2 delete-volume --volume-id {} {}", resource.id, self.place.flags());
                resource.disk = Some((disk.size().unwrap_or_default().unsigned_abs(), removal));
                resource.holds_data = resource.labels.is_of_masters_disk();
                found.push(resource);
            }
        }
        found.extend(images?.into_iter().map(|image| Resource::new(ROUGH_IMAGE, &image.id, image.labels)));
        Ok([found, addresses?, placements?].concat())
    }

    pub(super) async fn terminate_instances(&self, ids: Vec<String>) -> Result<()> {
        let terminate = |ids| self.client.terminate_instances().set_instance_ids(Some(ids)).send();
        let one_bad_id = ["InvalidInstanceID.NotFound", "OperationNotPermitted", "UnauthorizedOperation"];
        match terminate(ids.clone()).await {
            // One instance that cannot be ended spares all the others in its request.
            Err(error) if ids.len() > 1 && one_bad_id.contains(&code(&error)) => {
                let mut outcomes = Vec::new();
                for id in ids {
                    outcomes.push(terminate(vec![id]).await.map_err(self.failure("ec2:TerminateInstances")));
                }
                error::all(outcomes).map(drop)
            }
            outcome => outcome.map(drop).map_err(self.failure("ec2:TerminateInstances")),
        }
    }

    pub(super) async fn remove_resource(&self, resource: &Resource) -> Result<Removal> {
        let id = &resource.id;
        match resource.kind {
            SPOT_REQUEST => {
                let request = self.client.cancel_spot_instance_requests().spot_instance_request_ids(id);
                request.send().await.map_err(self.failure("ec2:CancelSpotInstanceRequests"))?;
                Ok(Removal::Done)
            }
            ADDRESS => self.release_address(id).await,
            PLACEMENT_GROUP => self.delete_placement(id).await,
            ROUGH_IMAGE => self.delete_image(id, true).await.map(|()| Removal::Done),
            ROLE => self.delete_role(id).await.map(|()| Removal::Done),
            SECURITY_GROUP if !self.roles_behind(resource).await?.is_empty() => Ok(Removal::InUse),
            SECURITY_GROUP => match self.client.delete_security_group().group_id(id).send().await {
                Err(error) if code(&error) == "DependencyViolation" => Ok(Removal::InUse),
                Err(error) if code(&error) != "InvalidGroup.NotFound" => {
                    Err(self.failure("ec2:DeleteSecurityGroup")(error))
                }
                _ => Ok(Removal::Done),
            },
            _ => match self.client.delete_volume().volume_id(id).send().await {
                Err(error) if code(&error) == "VolumeInUse" => Ok(Removal::InUse),
                Err(error) if code(&error) != "InvalidVolume.NotFound" => {
                    Err(self.failure("ec2:DeleteVolume")(error))
                }
                _ => Ok(Removal::Done),
            },
        }
    }
}

pub fn node(instance: &Instance) -> Node {
    let labels = labels_of(instance.tags());
    let address = |text: Option<&str>| text.and_then(|text| text.parse::<IpAddr>().ok());
    let (public_ip, private_ip) =
        (address(instance.public_ip_address()), address(instance.private_ip_address()));
    let reachable = if labels.get(labels::PRIVATE).is_some() { private_ip } else { public_ip };
    let is_up = instance
        .state()
        .and_then(|it| it.name())
        .is_none_or(|name| ["pending", "running"].contains(&name.as_str()));
    let cause = instance.state_reason().and_then(|it| it.code()).filter(|_| !is_up).unwrap_or_default();
    let is_off = matches!(
        instance.state().and_then(|it| it.name()),
        Some(InstanceStateName::Stopping | InstanceStateName::Stopped)
    );
    Node {
        id: instance.instance_id().unwrap_or_default().to_owned(),
        launch_index: instance.ami_launch_index().unwrap_or_default().unsigned_abs(),
        instance_type: instance.instance_type().map(ToString::to_string).unwrap_or_default(),
        market: match instance.instance_lifecycle() {
            Some(InstanceLifecycleType::Spot) => Market::Spot,
            _ => Market::OnDemand,
        },
        zone: instance.placement().and_then(|place| place.availability_zone()).unwrap_or_default().to_owned(),
        state: match instance.state().and_then(|state| state.name()) {
            Some(InstanceStateName::Running) => NodeState::Running,
            Some(InstanceStateName::Stopping) => NodeState::Stopping,
            Some(InstanceStateName::Stopped) => NodeState::Stopped,
            Some(InstanceStateName::ShuttingDown) => NodeState::Ending,
            Some(InstanceStateName::Terminated) => NodeState::Gone,
            _ => NodeState::Pending,
        },
        reason: instance
            .state_reason()
            .and_then(|reason| reason.message.clone())
            .filter(|text| !text.is_empty()),
        ended_on_request: cause == "Client.UserInitiatedShutdown",
        restarts_itself: is_off && cause == "Server.SpotInstanceShutdown",
        remedy: (cause == "Client.InternalError" || cause.contains("KMS")).then_some(DISK_KEY),
        spot_request: instance.spot_instance_request_id.clone(),
        launched: instance.launch_time().map(|time| time.secs()),
        ended: instance.state_transition_reason().and_then(time_in).filter(|_| !is_up),
        public_ip,
        private_ip,
        ssh: reachable.map(|ip| SocketAddr::new(ip, 22)),
        labels,
    }
}

/// From text such as "User initiated (2026-01-31 14:00:00 GMT)".
fn time_in(reason: &str) -> Option<i64> {
    let time: jiff::civil::DateTime = reason.split_once('(')?.1.get(..19)?.parse().ok()?;
    Some(jiff::tz::TimeZone::UTC.to_timestamp(time).ok()?.as_second())
}
