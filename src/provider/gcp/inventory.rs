//! Finding a cluster's instances and all else that it has, and removing them.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::{StreamExt, stream};
use google_cloud_compute_v1::model::{Instance, InstancesSetLabelsRequest, operation};
use tokio::time::Instant;

use super::boot_keys::BootKeys;
use super::calls::{CALLS_AT_ONCE, Tolerant, begin, change, pages, read, request_id};
use super::{Gcp, REGION_LABEL, labels_of, last, with_label};
use crate::error::{Error, Result};
use crate::names;
use crate::provider::labels::{self, Labels};
use crate::provider::{Gallery, Market, Node, NodeState, Removal, Resource};

pub const FIREWALL_RULE: &str = "firewall rule";
pub const INSTANCE_TEMPLATE: &str = "instance template";
const DISK: &str = "disk";
const ROUGH_IMAGE: &str = "image";
/// On a template and a disk, whose removal needs it.
pub const ZONE_LABEL: &str = "gcluster-zone";
/// After this long, a node that was told to go and is still there is told again.
const DELETION: Duration = Duration::from_secs(180);

/// What listings do not tell. A deleted instance leaves no trace in them.
#[derive(Default)]
pub struct Memory(Mutex<BTreeMap<String, Remembered>>);

struct Remembered {
    node: Node,
    listed: Instant,
    boot_keys: BootKeys,
    doomed: Option<Instant>,
}

impl Memory {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Remembered>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn instance_name(cluster: &str, number: u32, token: &str) -> String {
    format!("gc-{cluster}-{}-{}", names::node(number), &token[..8])
}

fn time(text: &Option<String>) -> Option<i64> {
    Some(text.as_ref()?.parse::<jiff::Timestamp>().ok()?.as_second())
}

fn node(instance: &Instance) -> Node {
    let (id, labels) = (instance.name.clone().unwrap_or_default(), labels_of(&instance.labels));
    let number = id.rsplit('-').nth(1).and_then(names::number).unwrap_or_default();
    let first = labels.get(labels::FIRST_NODE).and_then(|first| first.parse().ok()).unwrap_or_default();
    let is_worker = number != names::MASTER;
    let state = match instance.status.as_ref().and_then(|status| status.name()).unwrap_or_default() {
        "RUNNING" => NodeState::Running,
        // Deletion and a power-off look alike, and either is the end of a worker.
        "STOPPING" | "PENDING_STOP" | "DEPROVISIONING" | "SUSPENDING" if is_worker => NodeState::Ending,
        "STOPPING" | "PENDING_STOP" | "DEPROVISIONING" | "SUSPENDING" => NodeState::Stopping,
        "TERMINATED" | "STOPPED" | "SUSPENDED" if is_worker => NodeState::PoweredOff,
        "TERMINATED" | "STOPPED" | "SUSPENDED" => NodeState::Stopped,
        _ => NodeState::Pending,
    };
    let model = instance.scheduling.as_ref().and_then(|it| it.provisioning_model.as_ref()?.name());
    let market = if model == Some("SPOT") { Market::Spot } else { Market::OnDemand };
    let interface = instance.network_interfaces.first();
    let private_ip = interface.and_then(|it| it.network_ip.as_ref()?.parse().ok());
    let public_ip = interface.and_then(|it| it.access_configs.first()?.nat_ip.as_ref()?.parse().ok());
    let is_off = matches!(state, NodeState::Stopped | NodeState::PoweredOff);
    Node {
        launch_index: number.saturating_sub(first),
        instance_type: last(instance.machine_type.as_deref().unwrap_or_default()).to_owned(),
        market,
        zone: last(instance.zone.as_deref().unwrap_or_default()).to_owned(),
        state,
        reason: instance.status_message.clone(),
        // Google does not say who ended an instance, but it takes only spot ones by itself.
        ended_on_request: market != Market::Spot && !matches!(state, NodeState::Pending | NodeState::Running),
        restarts_itself: false,
        remedy: None,
        spot_request: None,
        launched: time(&instance.last_start_timestamp).or(time(&instance.creation_timestamp)),
        ended: time(&instance.last_stop_timestamp).filter(|_| is_off),
        public_ip,
        private_ip,
        ssh: if labels.get(labels::PRIVATE).is_some() { private_ip } else { public_ip }
            .map(|ip| (ip, 22).into()),
        id,
        labels,
    }
}

impl Gcp {
    /// A listing that has missed one of the region's zones must not pass for the whole.
    pub(super) fn check_reached(&self, unreachables: &[String]) -> Result<()> {
        match unreachables.iter().find(|scope| self.is_in_region(scope)) {
            Some(zone) => {
                Err(Error::failed(format!("Google Cloud cannot reach {zone} now"))
                    .hint("run this again later"))
            }
            None => Ok(()),
        }
    }

    pub(super) async fn nodes(&self, cluster: Option<&str>) -> Result<Vec<Node>> {
        let request = self.session.instances().await?.aggregated_list().set_project(&self.project);
        let request = request.set_filter(with_label(labels::CLUSTER, cluster));
        let (asked, mut nodes) = (Instant::now(), Vec::new());
        for page in pages!("compute.instances.list", request) {
            self.check_reached(&page.unreachables)?;
            let in_region = page.items.iter().filter(|(scope, _)| self.is_in_region(scope));
            nodes.extend(in_region.flat_map(|(_, list)| &list.instances).map(node));
        }
        let known =
            |node: &Node| self.memory.lock().get(&node.id).map(|it| it.boot_keys.clone()).unwrap_or_default();
        let asks: Vec<_> = nodes.iter().map(|node| self.boot_keys(node, known(node))).collect();
        let keys: Vec<_> = stream::iter(asks).buffered(CALLS_AT_ONCE).collect().await;

        let mut memory = self.memory.lock();
        for (node, boot_keys) in nodes.iter_mut().zip(keys) {
            let doomed =
                memory.get(&node.id).and_then(|it| it.doomed).filter(|when| when.elapsed() < DELETION);
            if doomed.is_some() {
                node.state = NodeState::Ending;
            }
            for (index, key) in boot_keys.keys.iter().enumerate() {
                node.labels.0.insert(format!("{}-{index}", labels::BOOT_KEY), key.to_label());
            }
            // Until its key is known, a new node is not to be dialled.
            if boot_keys.keys.is_empty() && !node.was_checked() {
                node.ssh = None;
            }
            memory.insert(
                node.id.clone(),
                Remembered { node: node.clone(), listed: Instant::now(), boot_keys, doomed },
            );
        }
        let is_gone =
            |it: &&Remembered| it.listed < asked && cluster.is_none_or(|name| name == it.node.cluster());
        let gone = memory.values().filter(is_gone).map(|Remembered { node, .. }| Node {
            state: NodeState::Gone,
            reason: Some(
                if node.market == Market::Spot { "it was preempted or deleted" } else { "it was deleted" }
                    .into(),
            ),
            ended_on_request: node.market != Market::Spot,
            ..node.clone()
        });
        nodes.extend(gone);
        Ok(nodes)
    }

    pub(super) async fn label_node(&self, node: &Node, labels: &Labels) -> Result<()> {
        let (client, mut tries) = (self.session.instances().await?, 0);
        loop {
            let request = client.get().set_project(&self.project).set_zone(&node.zone).set_instance(&node.id);
            let now = read!("compute.instances.get", request)?;
            let body = InstancesSetLabelsRequest::new().set_or_clear_label_fingerprint(now.label_fingerprint);
            let request =
                client.set_labels().set_body(body.set_labels(now.labels.into_iter().chain(labels.0.clone())));
            let request = request.set_project(&self.project).set_zone(&node.zone).set_instance(&node.id);
            match change!(self, "compute.instances.setLabels", request) {
                // Someone else has changed them since they were read.
                Err(failure) if failure.status == 412 && tries < 5 => tries += 1,
                outcome => return Ok(outcome?),
            }
        }
    }

    pub(super) async fn delete_node(&self, node: &Node) -> Result<()> {
        let request = self.session.instances().await?.delete();
        let request = request.set_project(&self.project).set_zone(&node.zone).set_instance(&node.id);
        begin!("compute.instances.delete", request).unless(404)?;
        self.memory.lock().entry(node.id.clone()).and_modify(|it| it.doomed = Some(Instant::now()));
        Ok(())
    }

    /// For what is global to the project.
    fn is_of(&self, resource: &Resource, cluster: Option<&str>) -> bool {
        resource.labels.get(REGION_LABEL) == Some(&self.place.region)
            && cluster.is_none_or(|name| resource.labels.get(labels::CLUSTER) == Some(name))
    }

    /// Each with the time at which it was made.
    pub(super) async fn templates(&self, cluster: Option<&str>) -> Result<Vec<(Resource, i64)>> {
        let request = self.session.instance_templates().await?.list().set_project(&self.project);
        let pages = pages!("compute.instanceTemplates.list", request.set_filter("name eq gc-.*"));
        let templates = pages.into_iter().flat_map(|page| page.items).map(|template| {
            let labels = labels_of(&template.properties.unwrap_or_default().labels);
            let made = time(&template.creation_timestamp).unwrap_or_default();
            (Resource::new(INSTANCE_TEMPLATE, &template.name.unwrap_or_default(), labels), made)
        });
        Ok(templates.filter(|(template, _)| self.is_of(template, cluster)).collect())
    }

    pub(super) async fn other_resources(&self, cluster: Option<&str>) -> Result<Vec<Resource>> {
        let (templates, rules, disks, images) = tokio::try_join!(
            self.templates(cluster),
            self.rules(cluster),
            self.disks(with_label(labels::CLUSTER, cluster)),
            self.images(Some(labels::CLUSTER))
        )?;
        let mut found = Vec::from_iter(templates.into_iter().map(|(template, _)| template));
        let images = images.into_iter().map(|image| Resource::new(ROUGH_IMAGE, &image.id, image.labels));
        found.extend(images.filter(|image| self.is_of(image, cluster)));
        found.extend(rules.iter().map(|rule| rule.resource()));
        for disk in disks.into_iter().filter(|disk| disk.state != "deleting") {
            let removal = format!(
                "gcloud compute disks delete {} --zone {} --project {}",
                disk.id, disk.zone, self.project
            );
            let holds_data = disk.labels.is_of_masters_disk();
            let resource = Resource::new(DISK, &disk.id, disk.labels.with(ZONE_LABEL, disk.zone));
            found.push(Resource { holds_data, disk: Some((disk.gib.unwrap_or(0), removal)), ..resource });
        }
        Ok(found)
    }

    pub(super) async fn remove_resource(&self, resource: &Resource) -> Result<Removal> {
        let (id, zone) = (&resource.id, resource.labels.get(ZONE_LABEL).unwrap_or_default());
        match resource.kind {
            FIREWALL_RULE => self.delete_rule(id).await?,
            ROUGH_IMAGE => self.delete_image(id, true).await?,
            DISK => self.delete_disk(id, zone).await?,
            // The template is the only sign of a killed start's launch, whose nodes are yet to appear.
            _ if self.is_launch_done(resource).await? == Some(false) => return Ok(Removal::InUse),
            _ => self.delete_template(id).await?,
        }
        Ok(Removal::Done)
    }

    /// None if Google knows of no launch from this template.
    pub(super) async fn is_launch_done(&self, template: &Resource) -> Result<Option<bool>> {
        let [zone, token] =
            [ZONE_LABEL, labels::LAUNCH].map(|key| template.labels.get(key).unwrap_or_default());
        let request = self.session.zone_operations().await?.list().set_project(&self.project).set_zone(zone);
        let pages = pages!(
            "compute.zoneOperations.list",
            request.set_filter(format!("clientOperationId = \"{}\"", request_id(token)))
        );
        Ok(pages
            .iter()
            .flat_map(|page| &page.items)
            .map(|it| it.status == Some(operation::Status::Done))
            .min())
    }

    pub(super) async fn delete_template(&self, name: &str) -> Result<()> {
        let request = self.session.instance_templates().await?.delete().set_project(&self.project);
        change!(self, "compute.instanceTemplates.delete", request.set_instance_template(name)).unless(404)?;
        Ok(())
    }
}
