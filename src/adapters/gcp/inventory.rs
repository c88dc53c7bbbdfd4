//! Finding a cluster's instances and all else that it has.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::{StreamExt, stream};
use google_cloud_compute_v1::model::{Instance, operation};
use tokio::time::Instant;

use super::boot_keys::BootKeys;
use super::calls::{CALLS_AT_ONCE, IgnoreStatus, change, items, pages, request, request_id};
use super::{Gcp, REGION_LABEL, labels_of, last, time, with_label};
use crate::model::{Error, Labels, Market, Node, NodeState, Resource, Result, labels, names};
use crate::ports::Images;

pub const FIREWALL_RULE: &str = "firewall rule";
pub const INSTANCE_TEMPLATE: &str = "instance template";
pub const DISK: &str = "disk";
pub const TEMPORARY_IMAGE: &str = "image";
/// On a template and a disk, whose removal needs it.
pub const ZONE_LABEL: &str = "gcluster-zone";
/// After this long, a node that was told to go and is still there is told again.
const DELETION: Duration = Duration::from_secs(180);

/// What listings do not tell. A deleted instance leaves no trace in them.
#[derive(Default)]
pub struct InstanceCache(Mutex<BTreeMap<String, CachedInstance>>);

struct CachedInstance {
    node: Node,
    listed: Instant,
    boot_keys: BootKeys,
    deleted: Option<Instant>,
}

impl InstanceCache {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, CachedInstance>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn mark_deleted(&self, node: &Node) {
        self.lock().entry(node.id.clone()).and_modify(|it| it.deleted = Some(Instant::now()));
    }
}

pub fn node(instance: &Instance) -> Node {
    let (id, labels) = (instance.name.clone().unwrap_or_default(), labels_of(&instance.labels));
    let number =
        labels.get(labels::CLUSTER).and_then(|_| names::number(id.rsplit('-').nth(1)?)).unwrap_or_default();
    let first = labels.get(labels::FIRST_NODE).and_then(|first| first.parse().ok()).unwrap_or_default();
    let is_worker = number != names::MASTER;
    let state = match instance.status.as_ref().and_then(|status| status.name()).unwrap_or_default() {
        "RUNNING" => NodeState::Running,
        // Deletion and a power-off look alike, and either is the end of a worker.
        "STOPPING" | "PENDING_STOP" | "DEPROVISIONING" | "SUSPENDING" if is_worker => NodeState::Terminating,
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
    let ssh_ip = if labels.get(labels::PRIVATE).is_some() { private_ip } else { public_ip };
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
        proxy: None,
        remedy: None,
        spot_request: None,
        launched: time(&instance.last_start_timestamp).or(time(&instance.creation_timestamp)),
        ended: time(&instance.last_stop_timestamp).filter(|_| is_off),
        public_ip,
        private_ip,
        ssh: ssh_ip.map(|ip| (ip, 22).into()),
        id,
        labels,
    }
}

impl Gcp {
    /// A listing that has missed one of the region's zones must not pass for the whole.
    pub(super) fn check_reached(&self, unreachables: &[String]) -> Result<()> {
        let Some(zone) = unreachables.iter().find(|scope| self.is_in_region(scope)) else { return Ok(()) };
        Err(Error::failed(format!("Google Cloud cannot reach {zone} now")).hint("run this again later"))
    }

    /// The region's.
    pub(super) async fn list_instances(&self, filter: Option<String>) -> Result<Vec<Instance>> {
        let (request, mut found) =
            (request!(self, instances.aggregated_list).set_or_clear_filter(filter), Vec::new());
        for page in pages!("compute.instances.list", request) {
            self.check_reached(&page.unreachables)?;
            let in_region = page.items.into_iter().filter(|(scope, _)| self.is_in_region(scope));
            found.extend(in_region.flat_map(|(_, list)| list.instances));
        }
        Ok(found)
    }

    pub(super) async fn nodes(&self, cluster: Option<&str>) -> Result<Vec<Node>> {
        let asked = Instant::now();
        let listed = self.list_instances(Some(with_label(labels::CLUSTER, cluster))).await?;
        let mut nodes = Vec::from_iter(listed.iter().map(node));
        let known = |id: &str| self.instances.lock().get(id).map(|it| it.boot_keys.clone());
        let reads: Vec<_> =
            nodes.iter().map(|node| self.boot_keys(node, known(&node.id).unwrap_or_default())).collect();
        let keys: Vec<_> = stream::iter(reads).buffered(CALLS_AT_ONCE).collect().await;

        let mut cache = self.instances.lock();
        for (node, boot_keys) in nodes.iter_mut().zip(keys) {
            let deleted =
                cache.get(&node.id).and_then(|it| it.deleted).filter(|when| when.elapsed() < DELETION);
            if deleted.is_some() {
                node.state = NodeState::Terminating;
            }
            for (index, key) in boot_keys.keys.iter().enumerate() {
                node.labels.0.insert(format!("{}-{index}", labels::BOOT_KEY), key.to_label());
            }
            // Until its key is known, a new node gets no connection.
            if boot_keys.keys.is_empty() && !node.was_ready() {
                node.ssh = None;
            }
            let cached = CachedInstance { node: node.clone(), listed: Instant::now(), boot_keys, deleted };
            cache.insert(node.id.clone(), cached);
        }
        let is_gone =
            |it: &&CachedInstance| it.listed < asked && cluster.is_none_or(|name| name == it.node.cluster());
        for CachedInstance { node, .. } in cache.values().filter(is_gone) {
            let ended_on_request = node.market != Market::Spot;
            let reason = if ended_on_request { "it was deleted" } else { "it was preempted or deleted" };
            let reason = Some(reason.into());
            nodes.push(Node { state: NodeState::Terminated, reason, ended_on_request, ..node.clone() });
        }
        Ok(nodes)
    }

    /// For what is global to the project.
    pub(super) fn is_of(&self, labels: &Labels, cluster: Option<&str>) -> bool {
        labels.get(REGION_LABEL) == Some(&self.location.region)
            && cluster.is_none_or(|name| labels.get(labels::CLUSTER) == Some(name))
    }

    /// Each with the time at which it was made.
    pub(super) async fn templates(&self, cluster: Option<&str>) -> Result<Vec<(Resource, i64)>> {
        let request = request!(self, instance_templates.list).set_filter("name eq gc-.*");
        let templates = items!("compute.instanceTemplates.list", request).map(|template| {
            let labels = labels_of(&template.properties.unwrap_or_default().labels);
            let made = time(&template.creation_timestamp).unwrap_or_default();
            (Resource::new(INSTANCE_TEMPLATE, &template.name.unwrap_or_default(), labels), made)
        });
        Ok(templates.filter(|(template, _)| self.is_of(&template.labels, cluster)).collect())
    }

    pub(super) async fn other_resources(&self, cluster: Option<&str>) -> Result<Vec<Resource>> {
        let disks = self.disks(with_label(labels::CLUSTER, cluster));
        let images = self.images(Some(labels::CLUSTER));
        let (templates, rules, disks, images) =
            tokio::try_join!(self.templates(cluster), self.rules(cluster), disks, images)?;
        let mut found = Vec::from_iter(templates.into_iter().map(|(template, _)| template));
        let images = images.into_iter().map(|image| Resource::new(TEMPORARY_IMAGE, &image.id, image.labels));
        found.extend(images.filter(|image| self.is_of(&image.labels, cluster)));
        found.extend(rules.iter().map(|rule| rule.resource()));
        let by_cluster =
            BTreeMap::from_iter(rules.iter().map(|it| (it.labels.get(labels::CLUSTER), &it.labels)));
        for labels in by_cluster.values() {
            found.extend(self.behind(labels).await?);
        }
        for disk in disks.into_iter().filter(|disk| disk.state != "deleting".into()) {
            let (id, zone) = (&disk.id, &disk.zone);
            let removal =
                format!("gcloud compute disks delete {id} --zone {zone} --project {}", self.project);
            let holds_data = disk.labels.is_of_masters_disk();
            let resource = Resource::new(DISK, id, disk.labels.with(ZONE_LABEL, zone));
            found.push(Resource { holds_data, disk: Some((disk.gib.unwrap_or(0), removal)), ..resource });
        }
        Ok(found)
    }

    /// None if Google knows of no launch from this template.
    pub(super) async fn is_launch_done(&self, template: &Resource) -> Result<Option<bool>> {
        let [zone, token] =
            [ZONE_LABEL, labels::LAUNCH].map(|key| template.labels.get(key).unwrap_or_default());
        let filter = format!("clientOperationId = \"{}\"", request_id(token));
        let request = request!(self, zone_operations.list).set_zone(zone).set_filter(filter);
        let operations = items!("compute.zoneOperations.list", request);
        Ok(operations.map(|it| it.status == Some(operation::Status::Done)).min())
    }

    pub(super) async fn delete_template(&self, name: &str) -> Result<()> {
        let request = request!(self, instance_templates.delete);
        change!(self, "compute.instanceTemplates.delete", request.set_instance_template(name)).unless(404)?;
        Ok(())
    }
}
