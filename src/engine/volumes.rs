//! Finds a template's volumes, makes those that are missing, and mounts them on the master.

use std::collections::BTreeMap;

use super::Start;
use super::session::Session;
use crate::config::{Template, VolumeSpec};
use crate::error::{Error, Result};
use crate::provider::labels::{self, Labels};
use crate::provider::{NewVolume, Provider, Volume};
use crate::{node, ui};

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

/// Each of the template's volumes, where it exists in this place.
pub async fn look_up(
    provider: &dyn Provider,
    template: &Template,
    owner: &str,
) -> Result<Vec<Option<Volume>>> {
    if template.volumes.is_empty() {
        return Ok(Vec::new());
    }
    let (store, mut found) = (provider.store(), Vec::new());
    let all = store.volumes().await?;
    for VolumeSpec { name, table } in &template.volumes {
        found.push(match table.id.as_ref().filter(|_| provider.place().is_cloud()) {
            Some(id) => store.volume(&id.0).await?,
            None => named(&all, name, owner)?.cloned(),
        });
    }
    Ok(found)
}

/// The same, checked for use by this cluster.
pub async fn locate(
    provider: &dyn Provider,
    template: &Template,
    cluster: &str,
    owner: &str,
) -> Result<Vec<Option<Volume>>> {
    let (found, place) = (look_up(provider, template, owner).await?, provider.place());
    for (VolumeSpec { name, table }, volume) in template.volumes.iter().zip(&found) {
        let Some(volume) = volume else {
            if let Some(id) = table.id.as_ref().filter(|_| place.is_cloud()) {
                return Err(Error::usage(format!("{place} has no volume {id}"))
                    .hint(format!("correct `id` under [volume.{name}], or set `region` to the volume's")));
            }
            continue;
        };
        let is_elsewhere = volume.holders.iter().any(|holder| holder.is_alive && holder.cluster != cluster);
        if let Some(user) = volume.user().filter(|_| is_elsewhere) {
            return Err(Error::failed(format!("the volume {name} ({}) is in use by {user}", volume.id))
                .hint("a volume serves one machine at a time, even a stopped one: terminate that, or detach the volume"));
        }
        if let Some(other) = found.iter().flatten().find(|other| other.zone != volume.zone) {
            let (one, other) =
                (format!("{} is in {}", volume.id, volume.zone), format!("{} in {}", other.id, other.zone));
            return Err(Error::usage(format!("the volume {one}, but {other}")).hint(
                "a cluster is in one zone, and so must its volumes be; a snapshot can carry one across",
            ));
        }
        if let Some((wanted, gib)) = table.size.zip(volume.gib).filter(|(wanted, gib)| wanted.gib > *gib) {
            let advice = format!(
                "the volume {name} has {gib}GB, and keeps that; `gcluster resizevolume {name} {wanted}` grows it"
            );
            ui::warn_once(&advice.clone(), advice);
        }
    }
    Ok(found)
}

pub fn labels(name: &str, owner: &str, template: Option<&Template>) -> Labels {
    Labels(template.map(|template| template.tags.0.clone()).unwrap_or_default())
        .with(labels::FORMAT, labels::CURRENT_FORMAT)
        .with(labels::OWNER, owner)
        .with(labels::VOLUME, name)
}

impl Start<'_> {
    /// No rollback removes what this makes.
    pub(super) async fn make_volumes(&mut self, zone: &str) -> Result<Vec<Volume>> {
        let (template, mut volumes) = (&self.record.template, Vec::new());
        let found = locate(self.provider, template, &self.record.name, self.owner).await?;
        for (index, (VolumeSpec { name, table }, volume)) in template.volumes.iter().zip(found).enumerate() {
            if let Some(volume) = volume {
                volumes.push(volume);
                continue;
            }
            let new = NewVolume {
                zone: zone.to_owned(),
                gib: table.size.map_or(0, |size| size.gib),
                throughput: table.throughput,
                labels: labels(name, self.owner, Some(template)),
                token: format!("{}-{index}", self.record.host_key.public().to_label()),
            };
            let volume = self.provider.store().create(&new).await?;
            ui::notice(format!(
                "Made the volume {name} ({}). It stays until `gcluster removevolume {name}`.",
                volume.id
            ));
            self.ladder.pin(zone);
            volumes.push(volume);
        }
        Ok(volumes)
    }

    pub(super) async fn mount_volumes(&mut self, master: &mut Session) -> Result<()> {
        let (volumes, store) = (self.make_volumes(&master.node.zone).await?, self.provider.store());
        // By folder, so that an outer one is mounted first.
        let (mut disks, mut lines) = (BTreeMap::new(), BTreeMap::new());
        for (place, (spec, volume)) in self.record.template.volumes.iter().zip(&volumes).enumerate() {
            // Several partitions of one volume are one disk.
            if !disks.contains_key(&volume.id) {
                disks.insert(&volume.id, store.attach(volume, &master.node, place).await?);
            }
            lines.insert(
                &spec.table.mount,
                node::volume_line(spec, disks[&volume.id].as_ref(), volume.is_unused()),
            );
        }
        let lines: Vec<String> = lines.into_values().collect();
        master.step("volumes", &node::mount_volumes(&self.record, &master.facts.home, &lines)).await?;
        for volume in volumes.iter().filter(|volume| volume.is_unused()) {
            store.mark_used(volume).await?;
        }
        Ok(())
    }
}
