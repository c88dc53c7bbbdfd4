//! Amazon EC2.

mod account;
mod addresses;
mod backend;
mod calls;
mod catalog;
mod credentials;
mod diagnose;
mod efa;
mod errors;
mod firewall;
mod images;
mod interceptors;
mod inventory;
mod launch;
mod network;
mod own_images;
mod policy;
mod preflight;
mod prices;
mod provider;
mod quota;
mod reservations;
mod roles;
mod scores;
mod session;
mod tls;
mod volumes;

use std::sync::Arc;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_ec2::types::{Filter, ResourceType, Tag, TagSpecification};
use tokio::sync::Mutex;

pub use self::backend::Ec2Backend;
use crate::model::{Labels, Location, Result};
use crate::ports::Events;

/// How long something just made may be unknown to other calls.
const CONSISTENCY_LAG: Duration = Duration::from_secs(120);
const MOST_FILTER_VALUES: usize = 100;

#[derive(Clone)]
pub struct Ec2 {
    location: Location,
    config: SdkConfig,
    client: aws_sdk_ec2::Client,
    clock: interceptors::Clock,
    events: Events,
    prefetched: Arc<Mutex<Option<firewall::Rules>>>,
}

impl Ec2 {
    /// Every region that the account has enabled.
    pub async fn regions(&self) -> Result<Vec<Location>> {
        let reply = self.check("ec2:DescribeRegions", self.client.describe_regions().send().await)?;
        let names = reply.regions.into_iter().flatten().filter_map(|region| region.region_name);
        Ok(names.map(|region| Location { region, ..self.location.clone() }).collect())
    }

    async fn create_tags(&self, ids: Vec<String>, labels: &Labels) -> Result<()> {
        let request = self.client.create_tags().set_resources(Some(ids)).set_tags(Some(tags(labels)));
        self.check("ec2:CreateTags", calls::once_visible(|| request.clone().send()).await).map(drop)
    }
}

fn filter<S: ToString>(name: &str, values: impl IntoIterator<Item = S>) -> Filter {
    let values = values.into_iter().map(|value| value.to_string()).collect();
    Filter::builder().name(name).set_values(Some(values)).build()
}

fn tags(labels: &Labels) -> Vec<Tag> {
    labels.0.iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect()
}

fn tag_specification(resource: ResourceType, labels: &Labels) -> TagSpecification {
    TagSpecification::builder().resource_type(resource).set_tags(Some(tags(labels))).build()
}

fn labels_of(tags: &[Tag]) -> Labels {
    let pair = |tag: &Tag| Some((tag.key.clone()?, tag.value.clone().unwrap_or_default()));
    Labels(tags.iter().filter_map(pair).collect())
}
