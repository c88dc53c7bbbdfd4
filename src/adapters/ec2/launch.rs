//! The paid calls: one `RunInstances` for each launch option.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::retry::RetryConfig;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ec2::operation::run_instances::RunInstancesError;
use aws_sdk_ec2::operation::run_instances::builders::RunInstancesFluentBuilder;
use aws_sdk_ec2::types::{
    BlockDeviceMapping, CapacityReservationSpecification, CapacityReservationTarget, EbsBlockDevice,
    HttpTokensState, IamInstanceProfileSpecification, InstanceInterruptionBehavior,
    InstanceMarketOptionsRequest, InstanceMetadataEndpointState, InstanceMetadataOptionsRequest,
    InstanceNetworkInterfaceSpecification, MarketType, Placement, ResourceType, ShutdownBehavior,
    SpotInstanceType, SpotMarketOptions, VolumeType,
};
use backon::Retryable;
use data_encoding::BASE64;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::errors::code;
use super::firewall::Rule;
use super::images::Ami;
use super::policy::{check_policy_size, role_policy};
use super::preflight::Ec2Launcher;
use super::quota::Quota;
use super::reservations::Reservation;
use super::roles::{self, Role};
use super::{CONSISTENCY_LAG, efa, inventory, tag_specification};
use crate::adapters::backoff;
use crate::model::{
    Error, ErrorContext, Finding, IngressSource, Labels, Launch, LaunchError, Market, Node, Port, Preflight,
    Resource, Result, labels, names,
};
use crate::node;
use crate::ports::{Launcher, Provider};

type RunError = SdkError<RunInstancesError>;

/// Once rules have been added to a group, a launch that still cannot find it soon means that a
/// `terminate` has deleted it.
const GROUP_LAG: Duration = Duration::from_secs(15);

/// What an offer fixes beyond the template, since an alias or a price may change before a replay.
#[derive(Deserialize, Serialize)]
pub struct LaunchParams {
    pub image: Ami,
    pub subnet: String,
    pub disk_gib: u32,
    pub cap: Option<f64>,
    pub efa_cards: Range<u32>,
    pub is_placed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reservation: Option<Reservation>,
}

#[async_trait]
impl Launcher for Ec2Launcher {
    fn preflight(&self) -> &Preflight {
        &self.preflight
    }

    async fn prepare(&self, labels: &Labels, ports: &[Port], exclusive: bool) -> Result<()> {
        let labels = self.with_user_tags(labels, "");
        let group = self.ec2.create_or_adopt_group(&self.network.vpc, &labels).await?;
        let _ = self.group.set(group.id.clone());
        if group.found.is_none() {
            self.made.add(Resource::new(inventory::SECURITY_GROUP, &group.id, labels.clone()));
        }
        if self.template.placement_group {
            self.made.add(self.ec2.create_or_adopt_placement(&labels).await?);
        }
        if self.template.efa {
            self.ec2.open_egress_to_members(&group).await?;
        }
        if Role::Master.is_made(&self.template) {
            self.make_roles(&group.id, &labels).await?;
        }
        let _ = self.labels.set(labels);
        let mut rules = Vec::new();
        for port in std::iter::once(&Port::SSH).chain(ports) {
            let mut sources = port.from.map_or_else(|| self.template.ssh_from.clone(), |source| vec![source]);
            // A network that is spelt out must outlast this machine's move away from it.
            sources.sort_by_key(|source| *source == IngressSource::Auto);
            rules.extend(sources.into_iter().filter_map(|source| Rule::new(port, source, self.own_ip)));
        }
        self.ec2.set_rules(&group, &rules, exclusive).await
    }

    async fn adopt(&self, labels: &Labels) -> Result<()> {
        let cluster = labels.get(labels::CLUSTER).unwrap_or_default();
        let mut groups = self.ec2.groups([inventory::of_cluster(Some(cluster))]).await?.into_iter();
        let group = groups.find(|it| it.vpc_id() == Some(&self.network.vpc)).and_then(|it| it.group_id);
        let group = group.ok_or_else(|| Error::failed(format!("the security group of {cluster} is gone")))?;
        let _ = self.group.set(group);
        let _ = self.labels.set(self.with_user_tags(labels, ""));
        Ok(())
    }

    async fn spot_scores(&self) -> BTreeMap<String, u32> {
        let scores = self.placement_scores().await;
        scores.inspect_err(|error| self.ec2.events.detail(&error.message)).unwrap_or_default()
    }

    async fn diagnose(&self, launches: &[Launch]) -> Vec<Finding> {
        self.findings(launches).await
    }

    fn made(&self) -> Vec<Resource> {
        self.made.list()
    }

    async fn reserve_addresses(&self, nodes: &[Node], launch: &Launch) -> Result<()> {
        if self.node_labels(launch)?.get(labels::ELASTIC_IP).is_some() {
            let kept = nodes.iter().filter(|node| node.has_elastic_ip()).count();
            self.address_pool(kept + launch.count as usize).await?;
        }
        Ok(())
    }

    async fn assign_addresses(&self, nodes: &[Node]) -> Result<()> {
        if self.template.efa && self.template.public_ip {
            self.associate_addresses(nodes).await?;
        }
        Ok(())
    }

    async fn launch(&self, launch: &Launch) -> Result<Vec<Node>, LaunchError> {
        let (request, labels) = (self.request(launch)?, self.node_labels(launch)?);
        let (began, mut is_unsure) = (Instant::now(), false);
        // The same token and parameters cannot launch twice, whatever became of an earlier try.
        let send = || async {
            // The SDK would retry a refusal for capacity, which comes as HTTP 500.
            let no_retries = aws_sdk_ec2::config::Builder::default().retry_config(RetryConfig::disabled());
            let error = match request.clone().customize().config_override(no_retries).send().await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let is_transient = began.elapsed() < retry_period(&error)
                || (began.elapsed() < CONSISTENCY_LAG && self.is_lagging(&error, launch).await);
            Err((error, is_transient))
        };
        let should_retry = |(error, is_transient): &(RunError, bool)| {
            is_unsure |= may_have_launched(error);
            *is_transient
        };
        match send.retry(backoff()).when(should_retry).await {
            Ok(reply) => {
                // The reply need not repeat the tags.
                let node = |instance| Node { labels: labels.clone(), ..inventory::node(instance) };
                let nodes = reply.instances().iter().map(node).collect();
                self.tag_numbers(nodes, launch.first).await.map_err(LaunchError::Unsure)
            }
            Err((error, _)) => Err(match self.classify(launch, error).await {
                LaunchError::Fatal(error) if is_unsure => LaunchError::Unsure(error),
                verdict => verdict,
            }),
        }
    }
}

fn refusal(code: &str) -> Option<&'static str> {
    Some(match code {
        // Only a launch saved by a killed start can meet these two.
        "IdempotentInstanceTerminated" => "its nodes have ended",
        "IdempotentParameterMismatch" => "its security group has been replaced",
        "InsufficientInstanceCapacity" | "InsufficientHostCapacity" | "UnfulfillableCapacity" => {
            "no capacity"
        }
        "InsufficientFreeAddressesInSubnet" => "the subnet is full",
        "ReservationCapacityExceeded" => "the reservation is full",
        "SpotMaxPriceTooLow" => "the spot price is above the limit",
        "Unsupported" | "InvalidInstanceType" => "not supported there",
        _ => return None,
    })
}

fn may_have_launched(error: &RunError) -> bool {
    match error {
        SdkError::ServiceError(it) => it.raw().status().is_server_error() && refusal(code(error)).is_none(),
        SdkError::DispatchFailure(it) => it.is_io() || it.is_timeout() || it.as_other().is_some(),
        SdkError::TimeoutError(_) | SdkError::ResponseError(_) => true,
        _ => false,
    }
}

fn retry_period(error: &RunError) -> Duration {
    match code(error) {
        "InvalidGroup.NotFound" | "InvalidPlacementGroup.Unknown" => GROUP_LAG,
        // Long enough for a try with renewed credentials.
        "RequestExpired" | "ExpiredToken" => Duration::from_secs(3),
        code if code == "RequestLimitExceeded" || may_have_launched(error) => CONSISTENCY_LAG,
        _ => Duration::ZERO,
    }
}

fn is_about_profile(error: &RunError) -> bool {
    let says = |text| error.message().is_some_and(|message| message.contains(text));
    code(error) == "InvalidParameterValue"
        && (says("iamInstanceProfile") || says("has no associated IAM Roles"))
}

fn params(launch: &Launch) -> Result<LaunchParams> {
    LaunchParams::deserialize(&launch.offer.terms).context("a saved launch is damaged")
}

impl Ec2Launcher {
    async fn make_roles(&self, group: &str, labels: &Labels) -> Result<()> {
        let (cluster, region) = (labels.get(labels::CLUSTER).unwrap_or_default(), &self.ec2.location.region);
        self.ec2.mark_for_roles(group, cluster).await?;
        for role in Role::ALL.into_iter().filter(|role| role.is_made(&self.template)) {
            let (name, policy) =
                (role.name(cluster, region), role_policy(&self.template, role, cluster, Some(region)));
            check_policy_size(&policy, true)?;
            self.ec2.ensure_role(&name, labels, &policy).await?;
            self.made.add(Resource::new(roles::ROLE, &name, labels.clone()));
        }
        Ok(())
    }

    /// Whether the launch failed only because EC2 has yet to hear of a change.
    async fn is_lagging(&self, error: &RunError, launch: &Launch) -> bool {
        let is_over_quota = code(error) == "MaxSpotInstanceCountExceeded";
        if is_over_quota && self.ec2.is_freeing_quota(&launch.offer, launch.count).await {
            let warning = "EC2 still counts spot nodes that have ended against the quota; waiting";
            self.ec2.events.warn_once(warning);
            return true;
        }
        // It takes some seconds to hear of a new instance profile, and then of its role.
        is_about_profile(error) && Role::Master.is_made(&self.template)
    }

    /// AWS documents the launch index only for on-demand. Where it would not give each node a number of its own,
    /// a tag does. After a kill in between, the next start replaces the nodes that share one.
    async fn tag_numbers(&self, mut nodes: Vec<Node>, first: u32) -> Result<Vec<Node>> {
        nodes.sort_by(|a, b| (a.launch_index, &a.id).cmp(&(b.launch_index, &b.id)));
        for (node, number) in nodes.iter_mut().zip(first..).filter(|(it, number)| it.number() != *number) {
            self.ec2.tag(std::slice::from_ref(node), &Labels::default().with(labels::NODE, number)).await?;
            node.labels = node.labels.clone().with(labels::NODE, number);
        }
        Ok(nodes)
    }

    /// A dry run comes before any role is made.
    fn profile(&self, launch: &Launch) -> Option<String> {
        let role = if launch.first == names::MASTER { Role::Master } else { Role::Worker };
        if !role.is_made(&self.template) {
            return self.template.instance_profile.clone();
        }
        Some(role.name(self.labels.get()?.get(labels::CLUSTER)?, &self.ec2.location.region))
    }

    /// Adds a `Name` for AWS's console, and the user's tags, which may replace it.
    pub(super) fn with_user_tags(&self, labels: &Labels, name_suffix: &str) -> Labels {
        let cluster = labels.get(labels::CLUSTER).unwrap_or_default();
        let mut labels = labels.clone().with("Name", format!("{cluster}{name_suffix}"));
        labels.0.extend(self.template.tags.0.clone());
        labels
    }

    fn node_labels(&self, launch: &Launch) -> Result<Labels> {
        let LaunchParams { disk_gib, cap, efa_cards, reservation, .. } = params(launch)?;
        let role = if launch.first == names::MASTER { "-master" } else { "-worker" };
        let labels = self.with_user_tags(&launch.labels, role);
        let labels = labels.with(labels::FIRST_NODE, launch.first).with(labels::DISK, disk_gib);
        let labels =
            cap.into_iter().fold(labels, |labels, cap| labels.with(labels::CAP, labels::from_dollars(cap)));
        let ends = reservation.and_then(|it| it.ends);
        let labels = ends.into_iter().fold(labels, |labels, ends| labels.with(labels::ENDS, ends));
        let labels =
            if efa_cards.is_empty() { labels } else { labels.with(labels::EFA_CARDS, efa_cards.len()) };
        Ok(match (self.template.public_ip, efa::has_several(&efa_cards)) {
            (false, _) => labels.with(labels::PRIVATE, true),
            (true, true) => labels.with(labels::ELASTIC_IP, true),
            (true, false) => labels,
        })
    }

    pub(super) fn request(&self, launch: &Launch) -> Result<RunInstancesFluentBuilder> {
        let (offer, labels) = (&launch.offer, self.node_labels(launch)?);
        let LaunchParams { image, subnet, disk_gib, cap, efa_cards, is_placed, reservation } =
            params(launch)?;
        let users_groups = self.template.security_groups.iter().map(ToString::to_string);
        let groups: Vec<String> = self.group.get().cloned().into_iter().chain(users_groups).collect();
        let interface = InstanceNetworkInterfaceSpecification::builder()
            .subnet_id(subnet)
            .set_groups((!groups.is_empty()).then_some(groups))
            .delete_on_termination(true);
        // A dry run comes before any group is made.
        let placement = self.labels.get().filter(|_| is_placed).map(efa::group_name);
        let metadata = InstanceMetadataOptionsRequest::builder()
            .http_endpoint(InstanceMetadataEndpointState::Enabled)
            .http_tokens(HttpTokensState::Required)
            // The second hop lets containers on the node use its instance profile.
            .http_put_response_hop_limit(2);
        let profile = self.profile(launch).map(|profile| match profile.starts_with("arn:") {
            true => IamInstanceProfileSpecification::builder().arn(profile).build(),
            false => IamInstanceProfileSpecification::builder().name(profile).build(),
        });
        let request = self.ec2.client.run_instances().client_token(&launch.token).image_id(&image.id);
        let mut request = request
            .instance_type(offer.instance_type.as_str().into())
            .min_count(launch.least.cast_signed())
            .max_count(launch.count.cast_signed())
            .set_network_interfaces(Some(efa::interfaces(&interface, &efa_cards, self.template.public_ip)))
            .set_placement(placement.map(|name| Placement::builder().group_name(name).build()))
            .metadata_options(metadata.build())
            .set_iam_instance_profile(profile)
            .set_ebs_optimized(self.template.ebs_optimized)
            .user_data(BASE64.encode(node::cloud_config(&launch.boot).as_bytes()));

        for device in std::iter::once(&image.root_device).chain(&image.other_devices) {
            let size = (*device == image.root_device).then_some(disk_gib.cast_signed());
            let disk = EbsBlockDevice::builder().volume_type(VolumeType::Gp3).set_volume_size(size);
            let disk = disk.encrypted(true).delete_on_termination(true).build();
            request = request
                .block_device_mappings(BlockDeviceMapping::builder().device_name(device).ebs(disk).build());
        }
        for resource in [ResourceType::Instance, ResourceType::Volume, ResourceType::NetworkInterface] {
            request = request.tag_specifications(tag_specification(resource, &labels));
        }
        if let Some(Reservation { id, ends, .. }) = reservation {
            let target = CapacityReservationTarget::builder().capacity_reservation_id(id).build();
            let target = CapacityReservationSpecification::builder().capacity_reservation_target(target);
            let block = InstanceMarketOptionsRequest::builder().market_type(MarketType::CapacityBlock);
            request = request
                .capacity_reservation_specification(target.build())
                .set_instance_market_options(ends.map(|_| block.build()));
        }
        // The master holds the user's files: it stops where a worker would end.
        let is_master = launch.first == names::MASTER;
        if offer.market != Market::Spot {
            let behavior = if is_master { ShutdownBehavior::Stop } else { ShutdownBehavior::Terminate };
            return Ok(request.instance_initiated_shutdown_behavior(behavior));
        }
        let (kind, behavior) = match is_master {
            true => (SpotInstanceType::Persistent, InstanceInterruptionBehavior::Stop),
            false => (SpotInstanceType::OneTime, InstanceInterruptionBehavior::Terminate),
        };
        let spot = SpotMarketOptions::builder()
            .spot_instance_type(kind)
            .instance_interruption_behavior(behavior)
            .set_max_price(cap.map(|price| format!("{price:.6}")));
        let market =
            InstanceMarketOptionsRequest::builder().market_type(MarketType::Spot).spot_options(spot.build());
        Ok(request
            .instance_market_options(market.build())
            .tag_specifications(tag_specification(ResourceType::SpotInstancesRequest, &labels)))
    }

    async fn classify(&self, launch: &Launch, error: RunError) -> LaunchError {
        let (code, message) = (code(&error), error.message().unwrap_or_default());
        if let Some(meaning) = refusal(code) {
            let said = if code == "Unsupported" { format!(": {message}") } else { String::new() };
            return LaunchError::Refused(format!("{meaning} ({code}{said})"));
        }
        if ["MaxSpotInstanceCountExceeded", "VcpuLimitExceeded", "InstanceLimitExceeded"].contains(&code) {
            let offer = &launch.offer;
            let limit = self.ec2.vcpu_limit(&Quota::of(&offer.instance_type, offer.market)).await;
            let error = self.ec2.over_quota(offer, offer.vcpus * launch.count, limit);
            return LaunchError::Quota(error.detail(format!("{code}: {message}")));
        }
        let about_profile = is_about_profile(&error);
        let error = self.ec2.failure("ec2:RunInstances", error);
        let hint = "check `instance_profile`: `aws iam list-instance-profiles` shows the account's";
        LaunchError::Fatal(if about_profile { error.hint(hint) } else { error })
    }
}
