//! Making, listing and deleting the project's own images.

use async_trait::async_trait;
use google_cloud_compute_v1::model;

use super::calls::{IgnoreStatus, change, items, read, request};
use super::{Gcp, REGION_LABEL, labels_of, rules, with_label};
use crate::model::{Error, Image, Node, Result};
use crate::ports::Images;

fn image(it: model::Image) -> Image {
    let name = it.name.unwrap_or_default();
    Image {
        id: name.clone(),
        name,
        description: it.description.unwrap_or_default(),
        labels: labels_of(&it.labels),
        state: match it.status.as_ref().and_then(|status| status.name()).unwrap_or_default() {
            "READY" => "available".into(),
            other => other.to_lowercase().into(),
        },
        created: it.creation_timestamp.unwrap_or_default(),
        gib: it.disk_size_gb.and_then(|gib| gib.try_into().ok()).unwrap_or_default(),
        snapshots: Vec::new(),
    }
}

#[async_trait]
impl Images for Gcp {
    fn check_name(&self, name: &str) -> Result<()> {
        if rules::is_name(name) {
            return Ok(());
        }
        Err(Error::usage(format!("{name:?} cannot name an image on Google Cloud")).hint(rules::NAME_RULE))
    }

    async fn images(&self, label: Option<&str>) -> Result<Vec<Image>> {
        let request = request!(self, images.list).set_or_clear_filter(label.map(|key| with_label(key, None)));
        Ok(items!("compute.images.list", request).map(image).collect())
    }

    async fn capture(&self, node: &Node, wanted: &Image) -> Result<Image> {
        let waiting = self.events.waiting();
        // A boot disk has its instance's name.
        let disk = format!("projects/{}/zones/{}/disks/{}", self.project, node.zone, node.id);
        let labels = wanted.labels.clone().with(REGION_LABEL, &self.location.region);
        let body = model::Image::new().set_name(&wanted.name).set_description(&wanted.description);
        let body = body.set_source_disk(disk).set_labels(labels.0);
        waiting.set(&format!("Google Cloud is saving {}", wanted.name));
        let request = request!(self, images.insert).set_force_create(true).set_body(body);
        change!(self, "compute.images.create", request)?;
        Ok(image(read!("compute.images.get", request!(self, images.get).set_image(&wanted.name))?))
    }

    async fn delete_image(&self, id: &str, _with_snapshots: bool) -> Result<()> {
        let request = request!(self, images.delete).set_image(id);
        change!(self, "compute.images.delete", request).unless(404)?;
        Ok(())
    }
}
