//! Finding what gcluster made, by its tags.

use std::net::{IpAddr, SocketAddr};

use aws_sdk_ec2::types::{Filter, Instance, InstanceLifecycleType, InstanceStateName, Tag};

use super::calls::pages;
use super::{Ec2, filter, labels_of};
use crate::model::{Market, Node, NodeState, Resource, Result, labels};

pub const SECURITY_GROUP: &str = "security group";
pub const SPOT_REQUEST: &str = "spot request";
const DISK: &str = "disk";
/// A copy of a node's disk from which an image is being made.
pub const TEMPORARY_IMAGE: &str = "image";

const DISK_KEY: &str = "EC2 ends a new node so when its disk cannot be encrypted: `aws ec2 get-ebs-default-kms-key-id` \
    shows the account's key, whose policy must allow you kms:CreateGrant, kms:Decrypt and kms:GenerateDataKeyWithoutPlaintext";

pub fn of_cluster(cluster: Option<&str>) -> Filter {
    match cluster {
        Some(cluster) => filter(&format!("tag:{}", labels::CLUSTER), [cluster]),
        None => filter("tag-key", [labels::CLUSTER]),
    }
}

impl Ec2 {
    pub(super) async fn describe(&self, filter: Filter) -> Result<Vec<Instance>> {
        let reply = pages!(self.client.describe_instances().filters(filter)).await;
        let reservations = self.check("ec2:DescribeInstances", reply)?.into_iter();
        Ok(reservations.flat_map(|reservation| reservation.instances.unwrap_or_default()).collect())
    }

    pub(super) async fn other_resources(&self, cluster: Option<&str>) -> Result<Vec<Resource>> {
        let requests = self.client.describe_spot_instance_requests().filters(of_cluster(cluster));
        let (requests, groups, disks, addresses, placements, images) = tokio::join!(
            pages!(requests),
            self.groups([of_cluster(cluster)]),
            self.describe_volumes(of_cluster(cluster)),
            self.addresses(cluster),
            self.placement_groups(cluster),
            self.own_images(Some(of_cluster(cluster))),
        );
        let resource = |kind, id: Option<&str>, tags: &[Tag]| Resource {
            launches_nodes: kind == SPOT_REQUEST,
            ..Resource::new(kind, id.unwrap_or_default(), labels_of(tags))
        };
        let mut found = Vec::new();
        for request in self.check("ec2:DescribeSpotInstanceRequests", requests)? {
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
        for disk in disks? {
            let mut resource = resource(DISK, disk.volume_id(), disk.tags());
            let removal =
                format!("aws ec2 delete-volume --volume-id {} {}", resource.id, self.location.flags());
            resource.disk = Some((disk.size().unwrap_or_default().unsigned_abs(), removal));
            resource.holds_data = resource.labels.is_of_masters_disk();
            found.push(resource);
        }
        found.extend(images?.into_iter().map(|it| Resource::new(TEMPORARY_IMAGE, &it.id, it.labels)));
        Ok([found, addresses?, placements?].concat())
    }
}

pub fn node(instance: &Instance) -> Node {
    let labels = labels_of(instance.tags());
    let address = |text: Option<&str>| text.and_then(|text| text.parse::<IpAddr>().ok());
    let public_ip = address(instance.public_ip_address());
    let private_ip = address(instance.private_ip_address());
    let reachable = if labels.get(labels::PRIVATE).is_some() { private_ip } else { public_ip };
    let state = match instance.state().and_then(|state| state.name()) {
        Some(InstanceStateName::Running) => NodeState::Running,
        Some(InstanceStateName::Stopping) => NodeState::Stopping,
        Some(InstanceStateName::Stopped) => NodeState::Stopped,
        Some(InstanceStateName::ShuttingDown) => NodeState::Terminating,
        Some(InstanceStateName::Terminated) => NodeState::Terminated,
        _ => NodeState::Pending,
    };
    let is_up = matches!(state, NodeState::Pending | NodeState::Running);
    let is_off = matches!(state, NodeState::Stopping | NodeState::Stopped);
    let reason = instance.state_reason();
    let cause = reason.and_then(|it| it.code()).filter(|_| !is_up).unwrap_or_default();
    Node {
        id: instance.instance_id().unwrap_or_default().to_owned(),
        launch_index: instance.ami_launch_index().unwrap_or_default().unsigned_abs(),
        instance_type: instance.instance_type().map(ToString::to_string).unwrap_or_default(),
        market: match instance.instance_lifecycle() {
            Some(InstanceLifecycleType::Spot) => Market::Spot,
            _ => Market::OnDemand,
        },
        zone: instance.placement().and_then(|it| it.availability_zone.clone()).unwrap_or_default(),
        state,
        reason: reason.and_then(|it| it.message.clone()).filter(|text| !text.is_empty()),
        ended_on_request: cause == "Client.UserInitiatedShutdown",
        restarts_itself: is_off && cause == "Server.SpotInstanceShutdown",
        proxy: None,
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
