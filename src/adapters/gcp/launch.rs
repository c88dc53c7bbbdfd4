//! The paid calls: for each launch option, an instance template and one bulk launch from it.

use async_trait::async_trait;
use google_cloud_compute_v1::model::{
    BulkInsertInstanceResource, BulkInsertInstanceResourcePerInstanceProperties as PerInstance,
    InstanceProperties, InstanceTemplate,
};
use serde_json::{Value, json};

use super::accounts::{Role, needs_accounts};
use super::calls::{Failure, IgnoreStatus, MORE_QUOTA, change, request};
use super::firewall::{Kind, network_tag};
use super::inventory::{INSTANCE_TEMPLATE, ZONE_LABEL};
use super::offers::{DELETES_ITSELF, ENDS, IS_PLACED, kept_max_price};
use super::preflight::GcpLauncher;
use super::{REGION_LABEL, placement};
use crate::model::{
    Error, ErrorContext, Finding, Labels, Launch, LaunchError, Node, NodeState, Offer, Port, Preflight,
    Resource, Result, labels, names, text,
};
use crate::node;
use crate::ports::{Launcher, Provider};

/// How much of a cluster's name fits before the hash that IAM's conditions look for.
pub const LONGEST_IN_NAME: usize = 30;

#[async_trait]
impl Launcher for GcpLauncher {
    fn preflight(&self) -> &Preflight {
        &self.preflight
    }

    async fn prepare(&self, labels: &Labels, ports: &[Port], exclusive: bool) -> Result<()> {
        self.adopt(labels).await?;
        self.make_shared(labels, ports, exclusive).await
    }

    /// Also ends the workers that have powered themselves off, whose disks still bill.
    async fn adopt(&self, labels: &Labels) -> Result<()> {
        let mut nodes = self.gcp.nodes(labels.get(labels::CLUSTER)).await?;
        nodes.retain(|node| node.state == NodeState::PoweredOff);
        self.gcp.terminate(&nodes).await
    }

    fn made(&self) -> Vec<Resource> {
        self.made.list()
    }

    fn preview(&self, cluster: &str, offer: &Offer) -> Option<(&'static str, Value)> {
        let labels = Labels(self.template.tags.0.clone()).with(labels::CLUSTER, cluster);
        let has_account = self.may_make_accounts || needs_accounts(&self.template);
        Some(("instance_template", self.properties(offer, &labels, has_account, Vec::new())))
    }

    async fn diagnose(&self, launches: &[Launch]) -> Vec<Finding> {
        self.findings(launches).await
    }

    async fn launch(&self, launch: &Launch) -> Result<Vec<Node>, LaunchError> {
        let (gcp, cluster) = (&self.gcp, launch.labels.get(labels::CLUSTER).unwrap_or_default());
        let ((prefix, ending), labels) = (self.name_parts(launch), self.node_labels(launch));
        let (name, is_worker) = (format!("{prefix}-{ending}"), launch.offer.terms[DELETES_ITSELF] == true);
        let has_account = !is_worker
            || self.template.service_account.is_some()
            || self.has_workers_account(cluster).await?;
        let deletes_itself = is_worker && has_account;
        let boot = vec![
            (
                "startup-script",
                node::startup_script(&launch.boot, &launch.token, self.addresses, deletes_itself)?,
            ),
            ("user-data", node::cloud_settings()),
        ];
        let properties = serde_json::from_value::<InstanceProperties>(self.properties(
            &launch.offer,
            &labels,
            has_account,
            boot,
        ));
        let properties = properties.context("a saved launch is damaged")?;
        let template = InstanceTemplate::new().set_name(&name).set_properties(properties);
        let request = request!(gcp, instance_templates.insert).set_body(template);
        if let Err(error) = self.delete_spent_templates(launch).await {
            self.gcp.events.detail(error.message);
        }
        self.made.add(Resource::new(INSTANCE_TEMPLATE, &name, labels));
        let made = change!(gcp, "compute.instanceTemplates.create", request).unless(409);

        // Google would launch without them, into whatever the network's own rules leave open.
        if !gcp.rules(Some(cluster)).await?.iter().any(|rule| rule.kind == Kind::NoOneElse) {
            let hint = "someone may have terminated it; if not, `gcluster start` makes them again";
            return Err(Error::failed(format!("the firewall rules of {cluster} are gone")).hint(hint).into());
        }
        // Only now, since a `terminate` also takes the accounts that a template names.
        made.map_err(Error::from)?;
        let path = format!("projects/{}/global/instanceTemplates/{name}", gcp.project);
        let instances = (launch.first..launch.first + launch.count).map(|number| {
            // The guest agent sets the host's name again at each boot, and schedulers go by it.
            let host = format!("{}.gcluster.internal", names::node(number));
            (format!("{prefix}-{}-{ending}", names::node(number)), PerInstance::new().set_hostname(host))
        });
        let body = BulkInsertInstanceResource::new().set_count(launch.count).set_min_count(launch.least);
        let body = body.set_source_instance_template(&path).set_per_instance_properties(instances);
        let request = request!(gcp, instances.bulk_insert).set_zone(&launch.offer.zone).set_body(body);
        let outcome = change!(gcp, "compute.instances.create", request, &launch.token);

        // An operation that reports errors may still have made enough nodes.
        let mut nodes = gcp.nodes(Some(cluster)).await.map_err(LaunchError::Unsure)?;
        nodes.retain(|node| node.label(labels::LAUNCH) == launch.token && node.is_alive());
        if outcome.as_ref().is_err_and(was_preempted) {
            // A spot master is left stopped.
            let is_off = |node: &mut Node| matches!(node.state, NodeState::Stopping | NodeState::Stopped);
            let stopped = Vec::from_iter(nodes.extract_if(.., is_off));
            gcp.terminate(&stopped).await.map_err(LaunchError::Unsure)?;
        }
        let refusal = match outcome {
            Err(failure) if failure.is_unsure => return Err(LaunchError::Unsure(failure.into())),
            _ if !nodes.is_empty() => {
                let page = "https://console.cloud.google.com/compute/instanceTemplates/details";
                gcp.events.status(format!("  from {page}/{name}?project={}", gcp.project));
                return Ok(nodes);
            }
            Ok(()) => LaunchError::Refused("its nodes have ended".into()),
            Err(failure) => classify(launch, failure),
        };
        if gcp.delete_template(&name).await.is_ok() {
            self.made.forget(&name);
        }
        Err(refusal)
    }
}

impl GcpLauncher {
    /// What the names of a launch's template and instances begin and end with. A name has up to 63 characters.
    fn name_parts(&self, Launch { labels, token, first, offer, .. }: &Launch) -> (String, String) {
        let (cluster, token) = (labels.get(labels::CLUSTER).unwrap_or_default(), &token[..8]);
        if !self.template.heal && offer.terms[DELETES_ITSELF] != true {
            return (format!("gc-{cluster}"), token.to_owned());
        }
        let ending = Role::of(*first == names::MASTER).ending(cluster, &self.gcp.location.region);
        (format!("gc-{cluster:.LONGEST_IN_NAME$}"), format!("{token}{ending}"))
    }

    /// A project may have only a hundred or so, and healing makes one for each replacement. Those of this run's
    /// other nodes stay, since it has printed their links.
    async fn delete_spent_templates(&self, launch: &Launch) -> Result<()> {
        let (first, mine) = (launch.first.to_string(), &launch.labels);
        for (template, made) in self.gcp.templates(mine.get(labels::CLUSTER)).await? {
            let is_same = |key| template.labels.get(key) == mine.get(key);
            let is_of_other_nodes = template.labels.get(labels::FIRST_NODE) != Some(&first);
            if is_same(labels::LAUNCH) || (is_same(labels::RUN) && is_of_other_nodes) {
                continue;
            }
            // Without an operation, its launch is yet to be sent, or so old that Google has forgotten it.
            if self.gcp.is_launch_done(&template).await?.unwrap_or(self.gcp.now() - made > 600) {
                self.gcp.delete_template(&template.id).await?;
                self.made.forget(&template.id);
            }
        }
        Ok(())
    }

    fn node_labels(&self, launch: &Launch) -> Labels {
        let Launch { offer, first, .. } = launch;
        let mut labels = launch.labels.clone().with(labels::FIRST_NODE, first);
        // The image makes its own.
        labels.0.remove(labels::BOOT_KEY);
        labels.0.extend(self.template.tags.0.clone());
        let has_attached = offer.terms["guestAccelerators"].as_array().is_some_and(|list| !list.is_empty());
        let labels = if has_attached { labels.with(labels::ATTACHED_GPUS, true) } else { labels };
        let labels = if self.template.public_ip { labels } else { labels.with(labels::PRIVATE, true) };
        let pool = self.template.pools().into_iter().find(|pool| pool.numbers.contains(first));
        let cap = pool.and_then(|pool| kept_max_price(&self.template, &pool, offer.market));
        let labels =
            cap.into_iter().fold(labels, |labels, cap| labels.with(labels::CAP, labels::from_dollars(cap)));
        let labels =
            offer.terms[ENDS].as_i64().into_iter().fold(labels, |labels, it| labels.with(labels::ENDS, it));
        let gib = offer.terms["disks"][0]["initializeParams"]["diskSizeGb"].as_str().unwrap_or_default();
        labels
            .with(labels::DISK, gib)
            .with(REGION_LABEL, &self.gcp.location.region)
            .with(ZONE_LABEL, &offer.zone)
            .with(labels::ANNOUNCES, true)
    }

    fn properties(
        &self,
        offer: &Offer,
        labels: &Labels,
        has_account: bool,
        boot: Vec<(&str, String)>,
    ) -> Value {
        let settings = [
            ("enable-guest-attributes", "TRUE"),
            ("enable-oslogin", "FALSE"),
            ("block-project-ssh-keys", "TRUE"),
        ];
        let items = settings.map(|(key, value)| (key, value.to_owned())).into_iter().chain(boot);
        let (mut properties, cluster) =
            (offer.terms.clone(), labels.get(labels::CLUSTER).unwrap_or_default());
        if let Some(own) = properties.as_object_mut() {
            own.retain(|key, _| ![DELETES_ITSELF, ENDS, IS_PLACED].contains(&key.as_str()));
        }
        if let Some(email) = properties.pointer_mut("/serviceAccounts/0/email")
            && let Some(role) = Role::ALL.into_iter().find(|role| email == role.placeholder())
        {
            *email = self.gcp.email(cluster, role).into();
            if !has_account {
                properties["serviceAccounts"] = json!([]);
            }
        }
        if offer.terms[IS_PLACED] == true {
            properties["resourcePolicies"] = json!([placement::name(cluster)]);
        }
        let own_tags = self.template.security_groups.iter().map(ToString::to_string);
        let tags =
            Vec::from_iter([network_tag(cluster, &self.gcp.location.region)].into_iter().chain(own_tags));
        properties["labels"] = json!(labels);
        properties["disks"][0]["initializeParams"]["labels"] = json!(labels);
        properties["tags"] = json!({ "items": tags });
        properties["metadata"] = json!({ "items": Vec::from_iter(items.map(|(key, value)| json!({ "key": key, "value": value }))) });
        properties
    }
}

fn was_preempted(failure: &Failure) -> bool {
    failure.message.contains("preemption") || failure.says("PREEMPTED")
}

/// A failed launch also says that too few nodes were made, so every code counts.
fn classify(Launch { offer, count, .. }: &Launch, failure: Failure) -> LaunchError {
    if failure.is_stockout() {
        return LaunchError::Refused("no capacity".into());
    }
    if failure.message.contains("does not have available resources") {
        return LaunchError::Refused("its reservation is full".into());
    }
    if was_preempted(&failure) {
        return LaunchError::Refused("it was preempted while it was being made".into());
    }
    // A stockout can come with no cause, but so can a bad request, so the message is shown.
    if failure.codes == ["VM_MIN_COUNT_NOT_REACHED"] {
        return LaunchError::Refused(format!("too few nodes could be made ({})", failure.message));
    }
    if !failure.says("QUOTA_EXCEEDED") {
        return LaunchError::Fatal(failure.into());
    }
    let gpus = text::count(count * offer.gpus.count, "GPU");
    let need = format!("{gpus} and {}", text::count(count * offer.vcpus, "vCPU"));
    let message = format!("a quota is too low for {need}, as {} {}", offer.market, offer.instance_type);
    let hint = format!("{MORE_QUOTA}; a new project's GPUS_ALL_REGIONS is 0");
    LaunchError::Quota(Error::failed(message).detail(failure.message).hint(hint))
}
