//! Data volumes as zonal persistent disks.

use async_trait::async_trait;
use google_cloud_compute_v1::model::{self, AttachedDisk, DisksResizeRequest, ZoneSetLabelsRequest};

use super::calls::{IgnoreStatus, change, pages, read, request};
use super::{Gcp, labels_of, last, rules, with_label};
use crate::adapters::short_hash;
use crate::model::{Attachment, Disk, Error, NewVolume, Node, Result, Volume, labels};
use crate::ports::Volumes;

const SMALLEST_GIB: u32 = 10;

fn volume(disk: &model::Disk) -> Volume {
    let attachment = |link: &String| {
        let name = last(link).strip_prefix("gc-").and_then(|rest| rest.rsplitn(3, '-').nth(2));
        Attachment { id: last(link).to_owned(), cluster: name.unwrap_or_default().to_owned(), is_alive: true }
    };
    Volume {
        id: disk.name.clone().unwrap_or_default(),
        labels: labels_of(&disk.labels),
        zone: last(disk.zone.as_deref().unwrap_or_default()).to_owned(),
        gib: disk.size_gb.and_then(|gib| gib.try_into().ok()),
        state: match disk.status.as_ref().and_then(|status| status.name()).unwrap_or_default() {
            "READY" if disk.users.is_empty() => "available".into(),
            "READY" => "in-use".into(),
            other => other.to_lowercase().into(),
        },
        snapshot: disk.source_snapshot.as_deref().map(|link| last(link).to_owned()),
        attachments: disk.users.iter().map(attachment).collect(),
    }
}

impl Gcp {
    pub(super) async fn disks(&self, filter: String) -> Result<Vec<Volume>> {
        let request = request!(self, disks.aggregated_list);
        let mut found = Vec::new();
        for page in pages!("compute.disks.list", request.set_filter(filter)) {
            self.check_reached(&page.unreachables)?;
            let in_region = page.items.iter().filter(|(scope, _)| self.is_in_region(scope));
            found.extend(in_region.flat_map(|(_, list)| &list.disks).map(volume));
        }
        Ok(found)
    }

    async fn disk(&self, name: &str, zone: &str) -> Result<model::Disk> {
        Ok(read!("compute.disks.get", request!(self, disks.get).set_zone(zone).set_disk(name))?)
    }

    pub(super) async fn delete_disk(&self, name: &str, zone: &str) -> Result<()> {
        let request = request!(self, disks.delete).set_zone(zone).set_disk(name);
        change!(self, "compute.disks.delete", request).unless(404)?;
        Ok(())
    }
}

#[async_trait]
impl Volumes for Gcp {
    async fn volumes(&self) -> Result<Vec<Volume>> {
        self.disks(with_label(labels::VOLUME, None)).await
    }

    async fn volume(&self, id: &str) -> Result<Option<Volume>> {
        let mut found =
            if rules::is_name(id) { self.disks(format!("name = \"{id}\"")).await? } else { Vec::new() };
        match found.len() {
            0 | 1 => Ok(found.pop()),
            _ => Err(Error::usage(format!("several zones of {} have a disk {id}", self.location))
                .hint("copy one to another name")),
        }
    }

    async fn create(&self, new: &NewVolume) -> Result<Volume> {
        rules::check_labels(&new.labels.0)?;
        if new.throughput.is_some() {
            return Err(Error::usage("a persistent disk's throughput follows its size")
                .hint("leave the throughput out"));
        }
        let name = format!("vol-{}", short_hash(&new.token, 16));
        let disk = model::Disk::new().set_name(&name).set_size_gb(new.gib.max(SMALLEST_GIB));
        let disk =
            disk.set_type(format!("projects/{}/zones/{}/diskTypes/pd-balanced", self.project, new.zone));
        let request = request!(self, disks.insert).set_zone(&new.zone);
        let request = request.set_body(disk.set_labels(new.labels.clone().with(labels::UNUSED, true).0));
        change!(self, "compute.disks.create", request).unless(409)?;
        Ok(volume(&self.disk(&name, &new.zone).await?))
    }

    async fn attach(&self, volume: &Volume, master: &Node, _index: usize) -> Result<Option<Disk>> {
        let serial = volume.id.replace('-', "");
        if !volume.attachments.iter().any(|attachment| attachment.id == master.id) {
            let source = format!("projects/{}/zones/{}/disks/{}", self.project, volume.zone, volume.id);
            let disk = AttachedDisk::new().set_source(source).set_device_name(&serial).set_auto_delete(false);
            let request = request!(self, instances.attach_disk, master).set_body(disk);
            change!(self, "compute.instances.attachDisk", request)?;
        }
        Ok(Some(Disk { device: format!("/dev/disk/by-id/google-{serial}"), serial }))
    }

    async fn mark_used(&self, volume: &Volume) -> Result<()> {
        let mut disk = self.disk(&volume.id, &volume.zone).await?;
        disk.labels.remove(labels::UNUSED);
        let body = ZoneSetLabelsRequest::new().set_labels(disk.labels);
        let body = body.set_or_clear_label_fingerprint(disk.label_fingerprint);
        let request = request!(self, disks.set_labels).set_zone(&volume.zone).set_resource(&volume.id);
        Ok(change!(self, "compute.disks.setLabels", request.set_body(body))?)
    }

    async fn grow(&self, volume: &Volume, gib: u32) -> Result<()> {
        let body = DisksResizeRequest::new().set_size_gb(gib);
        let request = request!(self, disks.resize).set_zone(&volume.zone).set_disk(&volume.id);
        Ok(change!(self, "compute.disks.resize", request.set_body(body))?)
    }

    async fn delete(&self, volume: &Volume) -> Result<()> {
        self.delete_disk(&volume.id, &volume.zone).await
    }
}
