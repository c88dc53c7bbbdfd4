//! Data volumes as zonal disks: balanced persistent disks, or Hyperdisk Balanced for a chosen throughput.

use async_trait::async_trait;
use google_cloud_compute_v1::model::{self, AttachedDisk, DisksResizeRequest, ZoneSetLabelsRequest};

use super::calls::{IgnoreStatus, change, pages, read, request};
use super::catalog::Machine;
use super::launch::LONGEST_IN_NAME;
use super::{Gcp, labels_of, last, rules, with_label};
use crate::adapters::short_hash;
use crate::model::{Attachment, Disk, Error, NewVolume, Node, Result, Volume, VolumeSpec, labels};
use crate::ports::Volumes;

const SMALLEST_GIB: u32 = 10;
/// What a Hyperdisk has at least, and at no extra cost.
const LEAST_THROUGHPUT: u32 = 140;
const LEAST_IOPS: u32 = 3000;

/// What a template's volumes are, or will be.
#[derive(Clone, Copy, Default)]
pub struct DiskKinds {
    has_persistent_disk: bool,
    pub has_hyperdisk: bool,
}

impl DiskKinds {
    pub fn check(self, master @ Machine { name, .. }: &Machine) -> Result<()> {
        let (takes, hint) = match (self.has_persistent_disk, self.has_hyperdisk) {
            (true, true) if !(master.takes_persistent_disks() && master.takes_hyperdisk()) => (
                "cannot have both a persistent disk and a Hyperdisk, which a volume with a `throughput` is",
                "give the master a type that takes both, such as c3-standard-4",
            ),
            (true, _) if !master.takes_persistent_disks() => (
                "takes only Hyperdisk, and a volume is a persistent disk",
                "give the master an older type, such as e2-standard-4; or give a new volume `throughput = 140`",
            ),
            (_, true) if !master.takes_hyperdisk() => (
                "takes no Hyperdisk Balanced, which a volume with a `throughput` is",
                "give the master a newer type, such as n4-standard-2",
            ),
            _ => return Ok(()),
        };
        Err(Error::usage(format!("{name} {takes}")).hint(hint))
    }
}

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
    async fn list_disks(&self, filter: String) -> Result<Vec<model::Disk>> {
        let request = request!(self, disks.aggregated_list);
        let mut found = Vec::new();
        for page in pages!("compute.disks.list", request.set_filter(filter)) {
            self.check_reached(&page.unreachables)?;
            let in_region = page.items.into_iter().filter(|(scope, _)| self.is_in_region(scope));
            found.extend(in_region.flat_map(|(_, list)| list.disks));
        }
        Ok(found)
    }

    pub(super) async fn disks(&self, filter: String) -> Result<Vec<Volume>> {
        let mut found = Vec::from_iter(self.list_disks(filter).await?.iter().map(volume));
        let users = found.iter_mut().flat_map(|it| &mut it.attachments);
        // An instance's name may have only the start of its cluster's.
        let unsure = Vec::from_iter(users.filter(|it| it.cluster.len() == LONGEST_IN_NAME));
        let nodes = if unsure.is_empty() { Vec::new() } else { self.nodes(None).await? };
        for user in unsure {
            if let Some(node) = nodes.iter().find(|node| node.id == user.id) {
                node.cluster().clone_into(&mut user.cluster);
            }
        }
        Ok(found)
    }

    pub(super) async fn disk_kinds(&self, volumes: &[VolumeSpec]) -> Result<DiskKinds> {
        let mut kinds = DiskKinds::default();
        for VolumeSpec { name, table } in volumes {
            let by_id = table.id.as_ref().map(|id| format!("name = \"{id}\""));
            let found = self.list_disks(by_id.unwrap_or(with_label(labels::VOLUME, Some(name)))).await?;
            let found =
                found.iter().max_by_key(|it| it.labels.get(labels::OWNER) == Some(&self.session.owner));
            let kind = found.and_then(|it| it.r#type.as_deref()).map(last);
            match kind.map_or(table.throughput.is_some(), |kind| kind.starts_with("hyperdisk")) {
                true => kinds.has_hyperdisk = true,
                false => kinds.has_persistent_disk = true,
            }
        }
        Ok(kinds)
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
        let name = format!("vol-{}", short_hash(&new.token, 16));
        let disk = model::Disk::new().set_name(&name).set_size_gb(new.gib.max(SMALLEST_GIB));
        let kind = |kind| format!("projects/{}/zones/{}/diskTypes/{kind}", self.project, new.zone);
        let disk = match new.throughput.map(|it| it.max(LEAST_THROUGHPUT)) {
            // Each MB a second needs 4 IOPS.
            Some(throughput) => disk
                .set_type(kind("hyperdisk-balanced"))
                .set_provisioned_throughput(throughput)
                .set_provisioned_iops((4 * throughput).max(LEAST_IOPS)),
            None => disk.set_type(kind("pd-balanced")),
        };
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
