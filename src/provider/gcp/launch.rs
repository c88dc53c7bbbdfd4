//! The paid calls: for each rung, an instance template and one bulk launch from it.

use async_trait::async_trait;
use google_cloud_compute_v1::model::{
    BulkInsertInstanceResource, BulkInsertInstanceResourcePerInstanceProperties, InstanceProperties,
    InstanceTemplate,
};
use serde_json::{Value, json};

use super::REGION_LABEL;
use super::calls::{Failure, MORE_QUOTA, Tolerant, change};
use super::firewall::{Kind, Rule, network_tag};
use super::inventory::{INSTANCE_TEMPLATE, ZONE_LABEL, instance_name};
use super::survey::GcpSite;
use crate::config::values::Port;
use crate::error::{Context, Error, Result};
use crate::provider::labels::{self, Labels};
use crate::provider::{
    Finding, Launch, LaunchError, Node, NodeState, Offer, Provider, Resource, Site, Survey,
};
use crate::{names, ui};

#[async_trait]
impl Site for GcpSite {
    fn survey(&self) -> &Survey {
        &self.survey
    }

    async fn prepare(&self, labels: &Labels, ports: &[Port], exclusive: bool) -> Result<()> {
        self.adopt(labels).await?;
        let mut kinds = vec![Kind::Members, Kind::NoOneElse];
        for port in std::iter::once(&Port::SSH).chain(ports) {
            let sources = port.from.map_or_else(|| self.template.ssh_from.clone(), |source| vec![source]);
            kinds.extend(sources.into_iter().filter_map(|source| Kind::new(port, source, self.caller)));
        }
        let labels = labels.clone().with(REGION_LABEL, &self.gcp.place.region);
        let rule = |kind| Rule { labels: labels.clone(), network: self.network.clone(), kind };
        let rules: Vec<Rule> = kinds.into_iter().map(rule).collect();
        if exclusive {
            rules.iter().for_each(|rule| self.made.add(rule.resource()));
        }
        self.gcp.set_rules(labels.get(labels::CLUSTER).unwrap_or_default(), &rules, exclusive).await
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
        Some(("instance_template", self.properties(offer, &labels, Vec::new())))
    }

    async fn diagnose(&self, launches: &[Launch]) -> Vec<Finding> {
        self.findings(launches).await
    }

    async fn launch(&self, launch: &Launch) -> Result<Vec<Node>, LaunchError> {
        let (gcp, cluster) = (&self.gcp, launch.labels.get(labels::CLUSTER).unwrap_or_default());
        let (name, labels) = (format!("gc-{cluster}-{}", &launch.token[..8]), self.node_labels(launch));
        let boot = vec![
            ("startup-script", launch.boot.script(&launch.token, self.addresses)?),
            ("user-data", launch.boot.cloud_settings()),
        ];
        let properties =
            serde_json::from_value::<InstanceProperties>(self.properties(&launch.offer, &labels, boot));
        let template = InstanceTemplate::new()
            .set_name(&name)
            .set_properties(properties.context("a saved launch is damaged")?);
        let request =
            gcp.session.instance_templates().await?.insert().set_project(&gcp.project).set_body(template);
        if let Err(error) = self.delete_spent_templates(launch).await {
            ui::verbose(error.message);
        }
        self.made.add(Resource::new(INSTANCE_TEMPLATE, &name, labels));
        change!(gcp, "compute.instanceTemplates.create", request).unless(409).map_err(Error::from)?;

        // Google would launch without them, into whatever the network's own rules leave open.
        if !gcp.rules(Some(cluster)).await?.iter().any(|rule| rule.kind == Kind::NoOneElse) {
            let error = Error::failed(format!("the firewall rules of {cluster} are gone"));
            return Err(error
                .hint("someone may have terminated it; if not, `gcluster start` makes them again")
                .into());
        }
        let path = format!("projects/{}/global/instanceTemplates/{name}", gcp.project);
        let instances = (launch.first..launch.first + launch.count).map(|number| {
            // The guest agent sets the host's name again at each boot, and schedulers go by it.
            let host = format!("{}.gcluster.internal", names::node(number));
            (
                instance_name(cluster, number, &launch.token),
                BulkInsertInstanceResourcePerInstanceProperties::new().set_hostname(host),
            )
        });
        let body = BulkInsertInstanceResource::new()
            .set_source_instance_template(&path)
            .set_per_instance_properties(instances);
        let request = gcp
            .session
            .instances()
            .await?
            .bulk_insert()
            .set_project(&gcp.project)
            .set_zone(&launch.offer.zone);
        let request = request.set_body(body.set_count(launch.count).set_min_count(launch.least));
        let outcome = change!(gcp, "compute.instances.create", request, &launch.token);

        // An operation that reports errors may still have made enough nodes.
        let mut nodes = gcp.nodes(Some(cluster)).await.map_err(LaunchError::Unsure)?;
        nodes.retain(|node| node.label(labels::LAUNCH) == launch.token && node.is_alive());
        if outcome.as_ref().is_err_and(was_preempted) {
            // A spot master is left stopped.
            let is_off = |node: &mut Node| matches!(node.state, NodeState::Stopping | NodeState::Stopped);
            gcp.terminate(&Vec::from_iter(nodes.extract_if(.., is_off)))
                .await
                .map_err(LaunchError::Unsure)?;
        }
        let refusal = match outcome {
            Err(failure) if failure.is_unsure && !failure.is_stockout() => {
                return Err(LaunchError::Unsure(failure.into()));
            }
            _ if !nodes.is_empty() => {
                ui::status(format!(
                    "  from https://console.cloud.google.com/compute/instanceTemplates/details/{name}?project={}",
                    gcp.project
                ));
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

impl GcpSite {
    /// A project may have only a hundred or so, and healing makes one for each replacement. Those of this run's
    /// other nodes stay, since it has printed their links.
    async fn delete_spent_templates(&self, launch: &Launch) -> Result<()> {
        let (first, mine) = (launch.first.to_string(), &launch.labels);
        for (template, made) in self.gcp.templates(mine.get(labels::CLUSTER)).await? {
            let is_same = |key| template.labels.get(key) == mine.get(key);
            if is_same(labels::LAUNCH)
                || (is_same(labels::RUN) && template.labels.get(labels::FIRST_NODE) != Some(&first))
            {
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
        let flags = [(labels::ATTACHED_GPUS, has_attached), (labels::PRIVATE, !self.template.public_ip)];
        flags
            .into_iter()
            .filter(|(_, is_set)| *is_set)
            .fold(labels, |labels, (key, _)| labels.with(key, true))
            .with(
                labels::DISK,
                offer.terms["disks"][0]["initializeParams"]["diskSizeGb"].as_str().unwrap_or_default(),
            )
            .with(REGION_LABEL, &self.gcp.place.region)
            .with(ZONE_LABEL, &offer.zone)
            .with(labels::ANNOUNCES, true)
    }

    fn properties(&self, offer: &Offer, labels: &Labels, boot: Vec<(&str, String)>) -> Value {
        let settings = [
            ("enable-guest-attributes", "TRUE"),
            ("enable-oslogin", "FALSE"),
            ("block-project-ssh-keys", "TRUE"),
        ];
        let items = settings.map(|(key, value)| (key, value.to_owned())).into_iter().chain(boot);
        let mut properties = offer.terms.clone();
        properties["labels"] = json!(labels);
        properties["disks"][0]["initializeParams"]["labels"] = json!(labels);
        properties["tags"] = json!({ "items": [network_tag(labels.get(labels::CLUSTER).unwrap_or_default(), &self.gcp.place.region)] });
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
    let need = format!(
        "{} and {}",
        ui::count(count * offer.gpus.count, "GPU"),
        ui::count(count * offer.vcpus, "vCPU")
    );
    LaunchError::Quota(
        Error::failed(format!("a quota is too low for {need}, as {} {}", offer.market, offer.instance_type))
            .detail(failure.message)
            .hint(format!("{MORE_QUOTA}; a new project's GPUS_ALL_REGIONS is 0")),
    )
}
