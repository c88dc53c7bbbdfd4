//! Making, listing and deleting the project's own images.

use async_trait::async_trait;
use google_cloud_compute_v1::model;

use super::calls::{Tolerant, change, pages, read};
use super::{Gcp, REGION_LABEL, labels_of, rules, with_label};
use crate::error::{Error, Result};
use crate::provider::{Gallery, Image, Node};
use crate::ui;

fn image(it: model::Image) -> Image {
    let name = it.name.unwrap_or_default();
    Image {
        id: name.clone(),
        name,
        description: it.description.unwrap_or_default(),
        labels: labels_of(&it.labels),
        state: match it.status.as_ref().and_then(|status| status.name()).unwrap_or_default() {
            "READY" => "available".into(),
            other => other.to_lowercase(),
        },
        created: it.creation_timestamp.unwrap_or_default(),
        gib: it.disk_size_gb.and_then(|gib| gib.try_into().ok()).unwrap_or_default(),
        snapshots: Vec::new(),
    }
}

#[async_trait]
impl Gallery for Gcp {
    fn check_name(&self, name: &str) -> Result<()> {
        match rules::is_name(name) {
            true => Ok(()),
            false => {
                Err(Error::usage(format!("{name:?} cannot name an image on Google Cloud"))
                    .hint(rules::NAME_RULE))
            }
        }
    }

    async fn images(&self, label: Option<&str>) -> Result<Vec<Image>> {
        let request = self.session.images().await?.list().set_project(&self.project);
        let pages = pages!(
            "compute.images.list",
            request.set_or_clear_filter(label.map(|key| with_label(key, None)))
        );
        Ok(pages.into_iter().flat_map(|page| page.items).map(image).collect())
    }

    async fn capture(&self, node: &Node, wanted: &Image) -> Result<Image> {
        let (client, waiting) = (self.session.images().await?, ui::Waiting::new());
        // A boot disk has its instance's name.
        let disk = format!("projects/{}/zones/{}/disks/{}", self.project, node.zone, node.id);
        let body = model::Image::new()
            .set_name(&wanted.name)
            .set_description(&wanted.description)
            .set_source_disk(disk);
        let body = body.set_labels(wanted.labels.clone().with(REGION_LABEL, &self.place.region).0);
        waiting.set(&format!("Google Cloud is saving {}", wanted.name));
        change!(
            self,
            "compute.images.create",
            client.insert().set_project(&self.project).set_force_create(true).set_body(body)
        )?;
        Ok(image(read!(
            "compute.images.get",
            client.get().set_project(&self.project).set_image(&wanted.name)
        )?))
    }

    async fn delete_image(&self, id: &str, _with_snapshots: bool) -> Result<()> {
        let request = self.session.images().await?.delete().set_project(&self.project).set_image(id);
        change!(self, "compute.images.delete", request).unless(404)?;
        Ok(())
    }
}
