//! The `Provider` and `Power` ports.

use std::sync::atomic::Ordering;

use async_trait::async_trait;
use google_cloud_compute_v1::model::{Instance, InstancesSetLabelsRequest};

use super::accounts::SERVICE_ACCOUNT;
use super::calls::{IgnoreStatus, begin, change, on_each, read, request};
use super::inventory::{DISK, FIREWALL_RULE, TEMPORARY_IMAGE, ZONE_LABEL};
use super::placement::PLACEMENT_POLICY;
use super::preflight::GcpLauncher;
use super::{Gcp, with_label};
use crate::model::{Labels, Location, Node, Removal, Resource, Result, Template, labels};
use crate::ports::{Firewall, Images, Launcher, Power, Pricing, Provider, Volumes};

#[async_trait]
impl Provider for Gcp {
    fn location(&self) -> &Location {
        &self.location
    }

    async fn owner(&self) -> Result<String> {
        Ok(self.session.owner.clone())
    }

    async fn list(&self, cluster: Option<&str>) -> Result<Vec<Node>> {
        tokio::join!(self.nodes(cluster), self.session.measure_skew()).0
    }

    async fn resources(&self, cluster: Option<&str>) -> Result<Vec<Resource>> {
        self.other_resources(cluster).await
    }

    async fn resolve(&self, template: &Template) -> Result<Box<dyn Launcher>> {
        Ok(Box::new(GcpLauncher::new(self.clone(), template).await?))
    }

    fn now(&self) -> i64 {
        jiff::Timestamp::now().as_second() + self.session.skew.load(Ordering::Relaxed)
    }

    async fn tag(&self, nodes: &[Node], labels: &Labels) -> Result<()> {
        // One listing has the fingerprints of all.
        let cluster = nodes.first().map(Node::cluster);
        let listed = self.list_instances(Some(with_label(labels::CLUSTER, cluster))).await?;
        let find = |node: &Node| listed.iter().find(|it| it.name.as_ref() == Some(&node.id)).cloned();
        on_each(nodes, |node| self.label_node(node, find(node), labels)).await
    }

    async fn terminate(&self, nodes: &[Node]) -> Result<()> {
        on_each(nodes, async |node| {
            begin!("compute.instances.delete", request!(self, instances.delete, node)).unless(404)?;
            self.instances.mark_deleted(node);
            Ok(())
        })
        .await
    }

    fn power(&self) -> Result<&dyn Power> {
        Ok(self)
    }

    fn storage(&self) -> Result<&dyn Volumes> {
        Ok(self)
    }

    fn image_store(&self) -> Result<&dyn Images> {
        Ok(self)
    }

    fn firewall(&self) -> Option<&dyn Firewall> {
        Some(self)
    }

    fn pricing(&self) -> Option<&dyn Pricing> {
        Some(self)
    }

    async fn remove(&self, resource: &Resource) -> Result<Removal> {
        let (id, zone) = (&resource.id, resource.labels.get(ZONE_LABEL).unwrap_or_default());
        match resource.kind {
            SERVICE_ACCOUNT => self.delete_account(resource).await?,
            PLACEMENT_POLICY => return self.delete_placement(id).await,
            FIREWALL_RULE if !self.behind(&resource.labels).await?.is_empty() => {
                return Ok(Removal::InUse);
            }
            FIREWALL_RULE => self.delete_rule(id).await?,
            TEMPORARY_IMAGE => self.delete_image(id, true).await?,
            DISK => self.delete_disk(id, zone).await?,
            // The template is the only sign of a killed start's launch, whose nodes are yet to appear.
            _ if self.is_launch_done(resource).await? == Some(false) => return Ok(Removal::InUse),
            _ => self.delete_template(id).await?,
        }
        Ok(Removal::Done)
    }
}

#[async_trait]
impl Power for Gcp {
    async fn stop(&self, nodes: &[Node]) -> Result<()> {
        on_each(nodes, async |node| {
            let request = request!(self, instances.stop, node).set_discard_local_ssd(true);
            Ok(begin!("compute.instances.stop", request).map(drop)?)
        })
        .await
    }

    async fn start(&self, nodes: &[Node]) -> Result<()> {
        on_each(nodes, async |node| {
            Ok(change!(self, "compute.instances.start", request!(self, instances.start, node))?)
        })
        .await
    }

    async fn reboot(&self, nodes: &[Node]) -> Result<()> {
        on_each(nodes, async |node| {
            Ok(change!(self, "compute.instances.reset", request!(self, instances.reset, node))?)
        })
        .await
    }
}

impl Gcp {
    async fn label_node(&self, node: &Node, mut listed: Option<Instance>, labels: &Labels) -> Result<()> {
        let mut tries = 0;
        loop {
            let now = match listed.take() {
                Some(instance) => instance,
                None => read!("compute.instances.get", request!(self, instances.get, node))?,
            };
            let body = InstancesSetLabelsRequest::new().set_or_clear_label_fingerprint(now.label_fingerprint);
            let body = body.set_labels(now.labels.into_iter().chain(labels.0.clone()));
            let request = request!(self, instances.set_labels, node).set_body(body);
            match change!(self, "compute.instances.setLabels", request) {
                // Someone else has changed them since they were read.
                Err(failure) if failure.status == 412 && tries < 5 => tries += 1,
                outcome => return Ok(outcome?),
            }
        }
    }
}
