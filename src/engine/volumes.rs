//! Finds a template's volumes, makes those that are missing, and mounts them on the master.

use std::collections::BTreeMap;

use super::apply::Apply;
use super::steps::StepRunner;
use super::{ClusterAccess, ClusterTxn};
use crate::model::{Disk, Error, Labels, NewVolume, Result, Template, Volume, VolumeSpec, labels};
use crate::ports::{Provider, Request};

/// The caller's volume of this name. Someone else's is never taken, nor passed over in silence.
pub fn named<'a>(all: &'a [Volume], name: &str, owner: &str) -> Result<Option<&'a Volume>> {
    let (mine, others): (Vec<&Volume>, Vec<&Volume>) =
        all.iter().filter(|volume| volume.name() == name).partition(|volume| volume.owner() == owner);
    let listing = |volumes: &[&Volume]| -> Vec<String> {
        volumes.iter().map(|it| format!("{} in {}, owned by {}", it.id, it.zone, it.owner())).collect()
    };
    match (&mine[..], &others[..]) {
        ([only], _) => Ok(Some(only)),
        ([], []) => Ok(None),
        ([], _) => Err(Error::usage(format!("the volume {name} is someone else's"))
            .details(listing(&others))
            .hint("give its `id` to use it, or choose another name")),
        _ => Err(Error::usage(format!("more than one volume is called {name}"))
            .details(listing(&mine))
            .hint("give the `id` of the one that you mean")),
    }
}

/// Each of the template's volumes, where it exists in this location.
pub async fn look_up(
    provider: &dyn Provider,
    template: &Template,
    owner: &str,
) -> Result<Vec<Option<Volume>>> {
    if template.volumes.is_empty() {
        return Ok(Vec::new());
    }
    let (store, mut found) = (provider.storage()?, Vec::new());
    let all = store.volumes().await?;
    for VolumeSpec { name, table } in &template.volumes {
        found.push(match table.id.as_ref().filter(|_| provider.capabilities().has_machines) {
            Some(id) => store.volume(&id.0).await?,
            None => named(&all, name, owner)?.cloned(),
        });
    }
    Ok(found)
}

pub fn labels(name: &str, owner: &str, template: Option<&Template>) -> Labels {
    let own = Labels::owned_by(owner).with(labels::VOLUME, name);
    Labels(template.into_iter().flat_map(|it| it.tags.0.clone()).chain(own.0).collect())
}

impl ClusterTxn {
    /// The template's volumes, checked for use by this cluster.
    pub(super) async fn locate_volumes(&self, template: &Template) -> Result<Vec<Option<Volume>>> {
        let found = look_up(self.provider(), template, &self.owner).await?;
        let (location, cluster) = (self.provider().location(), &self.record.name);
        for (VolumeSpec { name, table }, volume) in template.volumes.iter().zip(&found) {
            let Some(volume) = volume else {
                if let Some(id) = table.id.as_ref().filter(|_| location.provider.has_machines) {
                    return Err(Error::usage(format!("{location} has no volume {id}")).hint(format!(
                        "correct `id` under [volume.{name}], or set `region` to the volume's"
                    )));
                }
                continue;
            };
            let is_elsewhere = volume.attachments.iter().any(|it| it.is_alive && it.cluster != *cluster);
            if let Some(user) = volume.user().filter(|_| is_elsewhere) {
                return Err(Error::failed(format!("the volume {name} ({}) is in use by {user}", volume.id))
                .hint("a volume serves one machine at a time, even a stopped one: terminate that, or detach the volume"));
            }
            if let Some(other) = found.iter().flatten().find(|other| other.zone != volume.zone) {
                let Volume { id, zone, .. } = volume;
                let message = format!("the volume {id} is in {zone}, but {} in {}", other.id, other.zone);
                return Err(Error::usage(message).hint(
                    "a cluster is in one zone, and so must its volumes be; a snapshot can carry one across",
                ));
            }
            if let Some((wanted, gib)) = table.size.zip(volume.gib).filter(|(wanted, gib)| wanted.gib > *gib)
            {
                let advice = format!(
                    "the volume {name} has {gib}GB, and keeps that; `gcluster resizevolume {name} {wanted}` grows it"
                );
                self.events().warn_once(advice);
            }
        }
        Ok(found)
    }
}

impl Apply {
    /// No rollback removes what this makes.
    pub(super) async fn make_volumes(&mut self, zone: &str) -> Result<Vec<Volume>> {
        let ClusterTxn { access: ClusterAccess { cx, provider, .. }, owner, .. } = &self.txn;
        let (template, mut volumes) = (&self.wanted.template, Vec::new());
        let found = self.txn.locate_volumes(template).await?;
        for (index, (VolumeSpec { name, table }, volume)) in template.volumes.iter().zip(found).enumerate() {
            if let Some(volume) = volume {
                volumes.push(volume);
                continue;
            }
            let new = NewVolume {
                zone: zone.to_owned(),
                gib: table.size.map_or(0, |size| size.gib),
                throughput: table.throughput,
                labels: labels(name, owner, Some(template)),
                token: format!("{}-{index}", self.wanted.host_key.public().to_label()),
            };
            let volume = provider.storage()?.create(&new).await?;
            let remove = format!("`gcluster removevolume {name}`");
            cx.events.notice(format!("Made the volume {name} ({}). It stays until {remove}.", volume.id));
            self.candidates.pin(zone);
            volumes.push(volume);
        }
        Ok(volumes)
    }

    pub(super) async fn mount_volumes(&mut self, master: &mut StepRunner) -> Result<()> {
        let (volumes, store) =
            (self.make_volumes(&master.node().zone).await?, self.txn.access.provider.storage()?);
        // By folder, so that an outer one is mounted first.
        let (mut disks, mut lines) = (BTreeMap::new(), BTreeMap::new());
        for (index, (spec, volume)) in self.wanted.template.volumes.iter().zip(&volumes).enumerate() {
            // Several partitions of one volume are one disk.
            if !disks.contains_key(&volume.id) {
                disks.insert(&volume.id, store.attach(volume, master.node(), index).await?);
            }
            lines.insert(&spec.table.mount, mount_line(spec, disks[&volume.id].as_ref(), volume.is_unused()));
        }
        let (lines, home) = (Vec::from_iter(lines.into_values()), master.member.facts.home.clone());
        let request = Request::MountVolumes { record: &self.wanted, home: &home, lines: &lines };
        master.step("volumes", request).await?;
        for volume in volumes.iter().filter(|volume| volume.is_unused()) {
            store.mark_used(volume).await?;
        }
        Ok(())
    }
}

fn mount_line(VolumeSpec { name, table }: &VolumeSpec, disk: Option<&Disk>, is_unused: bool) -> String {
    let disk = disk.map_or("- -".to_owned(), |disk| format!("{} {}", disk.serial, disk.device));
    format!("{name} {disk} {is_unused} {} {}", table.partition.unwrap_or(0), table.mount)
}

pub fn describe(template: &Template, found: &[Option<Volume>]) -> Vec<String> {
    let describe = |(VolumeSpec { name, table }, found): (&VolumeSpec, &Option<Volume>)| {
        let (mount, size) = (&table.mount, table.size.map(|size| format!(" of {size}")).unwrap_or_default());
        match found {
            Some(Volume { id, zone, .. }) => format!("{mount} is the volume {name}, {id} in {zone}."),
            None => format!("{mount} is a new volume{size}, {name}, which outlives the cluster."),
        }
    };
    template.volumes.iter().zip(found).map(describe).collect()
}
