//! The paid calls: one `RunInstances` for each rung.

use std::time::Duration;

use async_trait::async_trait;
use aws_config::retry::RetryConfig;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ec2::operation::run_instances::RunInstancesError;
use aws_sdk_ec2::operation::run_instances::builders::RunInstancesFluentBuilder;
use aws_sdk_ec2::types::{
    BlockDeviceMapping, EbsBlockDevice, HttpTokensState, IamInstanceProfileSpecification,
    InstanceInterruptionBehavior, InstanceMarketOptionsRequest, InstanceMetadataEndpointState,
    InstanceMetadataOptionsRequest, InstanceNetworkInterfaceSpecification, MarketType, ResourceType,
    ShutdownBehavior, SpotInstanceType, SpotMarketOptions, VolumeType,
};
use data_encoding::BASE64;
use tokio::time::{Instant, sleep};

use super::errors::code;
use super::firewall::Rule;
use super::survey::Ec2Site;
use super::{CONSISTENCY_LAG, inventory, tag_specification};
use crate::config::values::{Port, PortRange, Protocol};
use crate::error::{Error, Result};
use crate::names;
use crate::provider::labels::{self, Labels};
use crate::provider::{Launch, LaunchError, Market, Node, Resource, Site, Survey};

/// Stock images come with 8, which is too small for CUDA.
const DEFAULT_DISK_GIB: u32 = 100;

/// The name of the vCPU quota that a type counts against, and its code where that is known.
pub fn quota(instance_type: &str, market: Market) -> (String, Option<&'static str>) {
    let family: String = instance_type.chars().take_while(char::is_ascii_alphabetic).collect();
    let (class, codes) = match family.as_str() {
        "vt" => ("G and VT", Some(("L-3819A6DF", "L-DB2E81BA"))),
        _ if family.starts_with('g') => ("G and VT", Some(("L-3819A6DF", "L-DB2E81BA"))),
        "p" => ("P", Some(("L-7212CCBC", "L-417A185B"))),
        "a" | "c" | "d" | "h" | "i" | "m" | "r" | "t" | "z" => {
            ("Standard", Some(("L-34B43A08", "L-1216C47A")))
        }
        other => (other, None),
    };
    let code = codes.map(|(spot, on_demand)| if market == Market::Spot { spot } else { on_demand });
    (format!("{market} {class} instances"), code)
}

#[async_trait]
impl Site for Ec2Site {
    fn survey(&self) -> &Survey {
        &self.survey
    }

    async fn prepare(&self, labels: &Labels, ports: &[Port], exclusive: bool) -> Result<()> {
        let labels = self.with_user_tags(labels, "");
        let group = self.ec2.create_or_adopt_group(&self.network.vpc, &labels).await?;
        let _ = self.group.set(group.id.clone());
        match &group.found {
            Some(found) if exclusive => self.ec2.revoke_all(found).await?,
            Some(_) => {}
            None => {
                let (kind, id) = (inventory::SECURITY_GROUP, group.id.clone());
                let _ = self.made.set(Resource { kind, id, labels, launches_nodes: false });
            }
        }
        let ssh = Port { port: PortRange { first: 22, last: 22 }, protocol: Protocol::Tcp, from: None };
        let mut rules = vec![Rule::Members];
        for port in std::iter::once(&ssh).chain(ports) {
            let sources = port.from.map_or_else(|| self.template.ssh_from.clone(), |source| vec![source]);
            for rule in
                self.networks(&sources).into_iter().map(|from| Rule::Open(port.protocol, port.port, from))
            {
                if !rules.contains(&rule) {
                    rules.push(rule);
                }
            }
        }
        self.ec2.authorize(&group.id, &rules).await
    }

    fn made(&self) -> Vec<Resource> {
        Vec::from_iter(self.made.get().cloned())
    }

    async fn launch(&self, launch: &Launch<'_>) -> Result<Vec<Node>, LaunchError> {
        let request = self.request(launch);
        let deadline = Instant::now() + CONSISTENCY_LAG;
        let mut pause = Duration::from_millis(250);
        loop {
            // The SDK would retry a refusal for capacity, which comes as HTTP 500.
            let no_retries = aws_sdk_ec2::config::Builder::default().retry_config(RetryConfig::disabled());
            match request.clone().customize().config_override(no_retries).send().await {
                Ok(reply) => {
                    // The reply need not repeat the tags.
                    let node =
                        |instance| Node { labels: self.node_labels(launch), ..inventory::node(instance) };
                    return Ok(reply.instances().iter().map(node).collect());
                }
                // The same token and parameters cannot launch twice, whatever became of this try.
                Err(error) if worth_replaying(&error) && Instant::now() < deadline => {
                    sleep(pause.mul_f64(rand::random_range(0.5..1.5))).await;
                    pause = (pause * 2).min(Duration::from_secs(8));
                }
                Err(error) => return Err(self.classify(launch, error)),
            }
        }
    }
}

const REFUSALS: [(&str, &str); 7] = [
    ("InsufficientInstanceCapacity", "no capacity"),
    ("InsufficientHostCapacity", "no capacity"),
    ("UnfulfillableCapacity", "no capacity"),
    ("InsufficientFreeAddressesInSubnet", "the subnet is full"),
    ("SpotMaxPriceTooLow", "the spot price is above the limit"),
    ("Unsupported", "not supported there"),
    ("InvalidInstanceType", "not supported there"),
];

fn refusal(code: &str) -> Option<&'static str> {
    REFUSALS.iter().find(|(known, _)| *known == code).map(|(_, meaning)| *meaning)
}

fn worth_replaying(error: &SdkError<RunInstancesError>) -> bool {
    match error {
        SdkError::ServiceError(reply) => {
            let unsure = reply.raw().status().is_server_error() && refusal(code(error)).is_none();
            unsure || ["RequestLimitExceeded", "InvalidGroup.NotFound"].contains(&code(error))
        }
        SdkError::DispatchFailure(failure) => !failure.is_user(),
        SdkError::TimeoutError(_) | SdkError::ResponseError(_) => true,
        _ => false,
    }
}

impl Ec2Site {
    /// Adds a `Name` for AWS's console, and the user's tags, which may replace it.
    fn with_user_tags(&self, labels: &Labels, name_suffix: &str) -> Labels {
        let cluster = labels.get(labels::CLUSTER).unwrap_or_default();
        let mut labels = labels.clone().with("Name", format!("{cluster}{name_suffix}"));
        labels.0.extend(self.template.tags.0.clone());
        labels
    }

    fn node_labels(&self, launch: &Launch<'_>) -> Labels {
        let role = if launch.first == names::MASTER { "-master" } else { "-worker" };
        let labels = self.with_user_tags(&launch.labels, role).with(labels::FIRST_NODE, launch.first);
        if self.template.public_ip { labels } else { labels.with(labels::PRIVATE, true) }
    }

    fn request(&self, launch: &Launch<'_>) -> RunInstancesFluentBuilder {
        let (facts, offer, labels) = (&self.pools[launch.pool], launch.offer, self.node_labels(launch));
        let (machines, image) = (&facts.pool.machines, &facts.image);
        let interface = InstanceNetworkInterfaceSpecification::builder()
            .device_index(0)
            .set_subnet_id(self.network.subnets.get(&offer.zone).cloned())
            .set_groups(Some(Vec::from_iter(self.group.get().cloned())))
            .associate_public_ip_address(self.template.public_ip)
            .delete_on_termination(true);
        let metadata = InstanceMetadataOptionsRequest::builder()
            .http_endpoint(InstanceMetadataEndpointState::Enabled)
            .http_tokens(HttpTokensState::Required)
            // The second hop lets containers on the node use its instance profile.
            .http_put_response_hop_limit(2);
        let profile =
            self.template.instance_profile.as_deref().map(|profile| match profile.starts_with("arn:") {
                true => IamInstanceProfileSpecification::builder().arn(profile).build(),
                false => IamInstanceProfileSpecification::builder().name(profile).build(),
            });
        let mut request = self
            .ec2
            .client
            .run_instances()
            .client_token(names::random_id())
            .image_id(&image.id)
            .instance_type(offer.instance_type.as_str().into())
            .min_count(launch.count.cast_signed())
            .max_count(launch.count.cast_signed())
            .network_interfaces(interface.build())
            .metadata_options(metadata.build())
            .set_iam_instance_profile(profile)
            .set_ebs_optimized(self.template.ebs_optimized)
            .user_data(BASE64.encode(launch.boot.cloud_config().as_bytes()));

        let root_gib = machines.disk.map_or(DEFAULT_DISK_GIB.max(image.root_gib), |disk| disk.gib);
        for device in std::iter::once(&image.root_device).chain(&image.other_devices) {
            let size = (*device == image.root_device).then_some(root_gib.cast_signed());
            let disk = EbsBlockDevice::builder().volume_type(VolumeType::Gp3).set_volume_size(size);
            let disk = disk.encrypted(true).delete_on_termination(true).build();
            request = request
                .block_device_mappings(BlockDeviceMapping::builder().device_name(device).ebs(disk).build());
        }
        for resource in [ResourceType::Instance, ResourceType::Volume, ResourceType::NetworkInterface] {
            request = request.tag_specifications(tag_specification(resource, &labels));
        }
        // The master holds the user's files: it stops where a worker would end.
        let is_master = facts.pool.is_master();
        if offer.market != Market::Spot {
            let behavior = if is_master { ShutdownBehavior::Stop } else { ShutdownBehavior::Terminate };
            return request.instance_initiated_shutdown_behavior(behavior);
        }
        let (kind, behavior) = match is_master {
            true => (SpotInstanceType::Persistent, InstanceInterruptionBehavior::Stop),
            false => (SpotInstanceType::OneTime, InstanceInterruptionBehavior::Terminate),
        };
        let spot = SpotMarketOptions::builder()
            .spot_instance_type(kind)
            .instance_interruption_behavior(behavior)
            .set_max_price(machines.max_price.map(|price| format!("{:.6}", price.0)));
        let market =
            InstanceMarketOptionsRequest::builder().market_type(MarketType::Spot).spot_options(spot.build());
        request
            .instance_market_options(market.build())
            .tag_specifications(tag_specification(ResourceType::SpotInstancesRequest, &labels))
    }

    fn classify(&self, launch: &Launch<'_>, error: SdkError<RunInstancesError>) -> LaunchError {
        let (code, message) = (code(&error), error.message().unwrap_or_default());
        if let Some(meaning) = refusal(code) {
            let said = if code == "Unsupported" { format!(": {message}") } else { String::new() };
            return LaunchError::Refused(format!("{meaning} ({code}{said})"));
        }
        if ["MaxSpotInstanceCountExceeded", "VcpuLimitExceeded", "InstanceLimitExceeded"].contains(&code) {
            return LaunchError::Quota(self.over_quota(launch).detail(format!("{code}: {message}")));
        }
        let about_profile = message.contains("iamInstanceProfile");
        let error = self.ec2.failure("ec2:RunInstances")(error);
        LaunchError::Fatal(match about_profile {
            true => {
                error.hint("check `instance_profile`: `aws iam list-instance-profiles` shows the account's")
            }
            false => error,
        })
    }

    fn over_quota(&self, launch: &Launch<'_>) -> Error {
        let (offer, place) = (launch.offer, &self.ec2.place);
        let need = offer.vcpus * launch.count;
        let (name, code) = quota(&offer.instance_type, offer.market);
        let error = Error::failed(format!(
            "your quota for {name} in {} is too low: {} x {} need {need} vCPUs of it",
            place.region, launch.count, offer.instance_type
        ));
        let error = match code {
            Some(code) => error.hint(format!(
                "ask for more: aws service-quotas request-service-quota-increase --service-code ec2 \
                 --quota-code {code} --desired-value {need} {}",
                place.flags()
            )),
            None => error.hint("ask for more in AWS's Service Quotas console"),
        };
        match offer.gpus.count {
            0 => error,
            _ => error
                .hint("new accounts have a GPU quota of 0; spot and on-demand have one each, in each region"),
        }
    }
}
