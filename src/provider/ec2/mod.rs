//! Amazon EC2.

mod account;
mod addresses;
mod catalog;
mod clock;
mod credentials;
mod diagnose;
mod errors;
mod fabric;
mod firewall;
mod gallery;
mod images;
mod inventory;
mod launch;
mod network;
mod policy;
mod prices;
mod quota;
mod roles;
mod session;
mod survey;
mod trace;
mod volumes;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ec2::types::{Filter, ResourceType, Tag, TagSpecification};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

pub use self::images::is_alias;
pub use self::policy::{check_policy_size, iam_policy, image_policy, role_policy};
pub use self::roles::Role;
pub use self::session::running_on_ec2;
use self::trace::client;
use super::labels::{self, Labels};
use super::{Gallery, Market, Node, Place, Provider, Removal, Resource, Site, Store};
use crate::config::Template;
use crate::config::values::Source;
use crate::error::{Error, Result};
use crate::money::{Entry, Prices};
use crate::names;

/// How long something just made may be unknown to other calls.
const CONSISTENCY_LAG: Duration = Duration::from_secs(120);
const MOST_FILTER_VALUES: usize = 100;

#[derive(Clone)]
pub struct Ec2 {
    place: Place,
    config: SdkConfig,
    client: aws_sdk_ec2::Client,
    clock: clock::Clock,
    foreseen: Arc<Mutex<Option<firewall::Admission>>>,
}

impl Ec2 {
    pub async fn open(place: &Place) -> Result<Self> {
        let (config, credentials) = session::open(place).await?;
        let region = config.region().map(ToString::to_string).unwrap_or_default();
        let clock = clock::Clock::default();
        let client = client!(aws_sdk_ec2, &config, .interceptor(clock.clone()).retry_classifier(credentials));
        Ok(Self { place: Place { region, ..place.clone() }, client, clock, config, foreseen: Arc::default() })
    }

    /// Every region that the account has enabled.
    pub async fn regions(&self) -> Result<Vec<Place>> {
        let reply =
            self.client.describe_regions().send().await.map_err(self.failure("ec2:DescribeRegions"))?;
        let names = reply.regions.into_iter().flatten().filter_map(|region| region.region_name);
        Ok(names.map(|region| Place { region, ..self.place.clone() }).collect())
    }

    /// Turns a failure of the named call into the user's terms.
    fn failure<E>(&self, action: &'static str) -> impl Fn(SdkError<E>) -> Error
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        move |error| errors::explain(action, &error, self.place.profile.as_deref())
    }
}

#[async_trait]
impl Provider for Ec2 {
    fn place(&self) -> &Place {
        &self.place
    }

    async fn owner(&self) -> Result<String> {
        let request = client!(aws_sdk_sts, &self.config).get_caller_identity();
        let identity = request.send().await.map_err(self.failure("sts:GetCallerIdentity"))?;
        Ok(labels::fit(&person_behind(identity.arn().unwrap_or_default(), &names::local_user())))
    }

    fn poll_interval(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn store(&self) -> &dyn Store {
        self
    }

    fn gallery(&self) -> &dyn Gallery {
        self
    }

    async fn observe(&self, cluster: Option<&str>) -> Result<Vec<Node>> {
        self.instances(cluster).await
    }

    async fn resources(&self, cluster: Option<&str>) -> Result<Vec<Resource>> {
        self.other_resources(cluster).await
    }

    async fn survey(&self, template: &Template) -> Result<Box<dyn Site>> {
        Ok(Box::new(survey::Ec2Site::survey(self.clone(), template).await?))
    }

    fn now(&self) -> i64 {
        self.clock.now()
    }

    async fn prices(&self, entries: &[Entry]) -> Result<Prices> {
        self.prices_for(entries).await
    }

    async fn foresee_admission(&self, cluster: Option<&str>) {
        let admission = self.read_admission(cluster, true).await;
        *self.foreseen.lock().await = Some(admission);
    }

    async fn admit(&self, cluster: &str, sources: &[Source]) -> Result<Option<String>> {
        self.admit_sources(cluster, sources).await
    }

    async fn stop(&self, nodes: &[Node]) -> Result<()> {
        let request = self.client.stop_instances().set_instance_ids(Some(ids(nodes)));
        request.send().await.map(drop).map_err(self.failure("ec2:StopInstances"))
    }

    async fn reboot(&self, nodes: &[Node]) -> Result<()> {
        let request = self.client.reboot_instances().set_instance_ids(Some(ids(nodes)));
        request.send().await.map(drop).map_err(self.failure("ec2:RebootInstances"))
    }

    async fn discard(&self, nodes: &[Node]) -> Result<()> {
        for master in nodes.iter().filter(|node| node.is_master() && node.market == Market::Spot) {
            let is_its_request = |it: &Resource| {
                it.launches_nodes && it.labels.get(labels::LAUNCH) == master.labels.get(labels::LAUNCH)
            };
            for request in self.resources(Some(master.cluster())).await?.into_iter().filter(is_its_request) {
                self.remove(&request).await?;
            }
        }
        let request = self.client.terminate_instances().set_instance_ids(Some(ids(nodes)));
        once_visible(|| request.clone().send()).await.map_err(self.failure("ec2:TerminateInstances"))?;
        self.cancel_requests_of(nodes).await;
        Ok(())
    }

    async fn label(&self, nodes: &[Node], labels: &Labels) -> Result<()> {
        let request = self.client.create_tags().set_resources(Some(ids(nodes))).set_tags(Some(tags(labels)));
        once_visible(|| request.clone().send()).await.map(drop).map_err(self.failure("ec2:CreateTags"))
    }

    async fn wake(&self, nodes: &[Node]) -> Result<()> {
        let request = self.client.start_instances().set_instance_ids(Some(ids(nodes)));
        request.send().await.map(drop).map_err(self.failure("ec2:StartInstances"))
    }

    async fn terminate(&self, nodes: &[Node]) -> Result<()> {
        self.terminate_instances(ids(nodes)).await?;
        self.cancel_requests_of(nodes).await;
        Ok(())
    }

    async fn remove(&self, resource: &Resource) -> Result<Removal> {
        self.remove_resource(resource).await
    }
}

/// GovCloud and China have their own ARNs, and no prices that a budget could be kept by.
pub fn check_region(region: &str) -> Result<()> {
    match ["us-gov-", "cn-", "us-iso", "eu-iso", "eusc-"].iter().any(|start| region.starts_with(start)) {
        true => Err(Error::usage(format!(
            "gcluster does not support {region}, which is outside AWS's commercial partition"
        ))
        .detail("its ARNs and prices differ, so neither the IAM policies nor a budget would hold")
        .hint("choose a commercial region, such as `--region us-east-1`")),
        false => Ok(()),
    }
}

/// The part of an ARN that stays the same for one person from login to login.
fn person_behind(arn: &str, local_user: &str) -> String {
    let path: Vec<&str> = arn.rsplit(':').next().unwrap_or_default().split('/').collect();
    match path[..] {
        ["assumed-role", role, person] if role.starts_with("AWSReservedSSO_") => person.to_owned(),
        // Many people share a role, and its session names are made up afresh.
        ["assumed-role", role, _] => format!("{local_user}-as-{role}"),
        [.., last] => last.to_owned(),
        [] => String::new(),
    }
}

/// Repeats a call on something just made until EC2 has heard of it.
async fn once_visible<T, E, F>(call: impl Fn() -> F) -> Result<T, SdkError<E>>
where
    E: ProvideErrorMetadata,
    F: Future<Output = Result<T, SdkError<E>>>,
{
    let deadline = Instant::now() + CONSISTENCY_LAG;
    loop {
        match call().await {
            Err(error) if errors::code(&error).ends_with(".NotFound") && Instant::now() < deadline => {}
            outcome => return outcome,
        }
        sleep(Duration::from_millis(500)).await;
    }
}

fn ids(nodes: &[Node]) -> Vec<String> {
    nodes.iter().map(|node| node.id.clone()).collect()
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
    Labels(
        tags.iter()
            .filter_map(|tag| Some((tag.key.clone()?, tag.value.clone().unwrap_or_default())))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::person_behind;

    #[test]
    fn the_owner_survives_a_new_session() {
        for (arn, owner) in [
            ("arn:aws:iam::1:user/lab/trainer", "trainer"),
            ("arn:aws:iam::1:root", "root"),
            (
                "arn:aws:sts::1:assumed-role/AWSReservedSSO_Admin_9f/trainer@example.org",
                "trainer@example.org",
            ),
            ("arn:aws:sts::1:assumed-role/research/session-1700000000", "me-as-research"),
        ] {
            assert_eq!(person_behind(arn, "me"), owner);
        }
    }
}
