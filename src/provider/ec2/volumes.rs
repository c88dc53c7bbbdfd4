//! Data volumes on EBS.

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_ec2::types::{self, Filter, ResourceType, VolumeAttachmentState, VolumeState, VolumeType};
use tokio::time::{Instant, sleep};

use super::errors::code;
use super::{Ec2, MOST_FILTER_VALUES, filter, inventory, labels_of, once_visible, tag_specification, tags};
use crate::error::{Error, Result};
use crate::provider::labels::{self, Labels};
use crate::provider::{Disk, Holder, NewVolume, Node, NodeState, Store, Volume};
use crate::ui;

/// A GPU instance can take ten minutes to shut down, and keeps its volumes until then.
const DEADLINE: Duration = Duration::from_secs(20 * 60);

fn attached_to(volume: &types::Volume) -> impl Iterator<Item = &str> {
    let attachments = volume.attachments().iter();
    attachments
        .filter(|it| it.state() != Some(&VolumeAttachmentState::Detached))
        .filter_map(|it| it.instance_id())
}

impl Ec2 {
    async fn describe_volumes(&self, filter: Filter) -> Result<Vec<types::Volume>> {
        let pages = self.client.describe_volumes().filters(filter).into_paginator().items();
        let mut found = pages.send().try_collect().await.map_err(self.failure("ec2:DescribeVolumes"))?;
        found.retain(|volume| !matches!(volume.state(), Some(VolumeState::Deleting | VolumeState::Deleted)));
        Ok(found)
    }

    async fn holders_of(&self, volumes: &[types::Volume]) -> Result<Vec<Node>> {
        let (ids, mut nodes): (Vec<&str>, _) = (volumes.iter().flat_map(attached_to).collect(), Vec::new());
        for batch in ids.chunks(MOST_FILTER_VALUES) {
            nodes.extend(self.describe(filter("instance-id", batch)).await?.map(|it| inventory::node(&it)));
        }
        Ok(nodes)
    }

    async fn volumes_matching(&self, filter: Filter) -> Result<Vec<Volume>> {
        let found = self.describe_volumes(filter).await?;
        let nodes = self.holders_of(&found).await?;
        let holder = |id: &str| {
            let node = nodes.iter().find(|node| node.id == id);
            let cluster = node.map(Node::cluster).unwrap_or_default().to_owned();
            // An instance that no listing shows may be too new for one.
            Holder { id: id.to_owned(), cluster, is_alive: node.is_none_or(Node::is_alive) }
        };
        let volume = |it: &types::Volume| Volume {
            id: it.volume_id().unwrap_or_default().to_owned(),
            labels: labels_of(it.tags()),
            zone: it.availability_zone().unwrap_or_default().to_owned(),
            gib: it.size().map(i32::unsigned_abs),
            state: it.state().map(ToString::to_string).unwrap_or_default(),
            snapshot: it.snapshot_id.clone().filter(|id| !id.is_empty()),
            holders: attached_to(it).map(holder).collect(),
        };
        Ok(found.iter().map(volume).collect())
    }

    /// Polls until `is_done` says so of the volume. One just made may not be listed yet.
    async fn await_volume<F>(&self, id: &str, what: &str, is_done: impl Fn(types::Volume) -> F) -> Result<()>
    where
        F: Future<Output = Result<bool>>,
    {
        let (deadline, mut waiting) = (Instant::now() + DEADLINE, None);
        while Instant::now() < deadline {
            match self.describe_volumes(filter("volume-id", [id])).await?.pop() {
                Some(volume) if volume.state() == Some(&VolumeState::Error) => {
                    return Err(Error::failed(format!("EC2 reports that the volume {id} has failed")).hint(
                        "restore it from a snapshot; if it is new, check the account's KMS key for EBS",
                    ));
                }
                Some(volume) if is_done(volume.clone()).await? => return Ok(()),
                _ => {}
            }
            waiting.get_or_insert_with(ui::Waiting::new).set(&format!("Waiting for {id} {what}"));
            sleep(Duration::from_secs(1)).await;
        }
        Err(Error::failed(format!("gave up waiting for {id} {what}")).hint("run this again later"))
    }

    /// Forcing is safe only once the instance is off: then no write can be cut short.
    async fn is_free(&self, volume: types::Volume) -> Result<bool> {
        for holder in self.holders_of(std::slice::from_ref(&volume)).await? {
            let id = volume.volume_id().unwrap_or_default();
            if holder.is_alive() {
                return Err(Error::failed(format!("the volume {id} is in use by {}", holder.id)));
            }
            if holder.state == NodeState::Gone {
                match self
                    .client
                    .detach_volume()
                    .volume_id(id)
                    .instance_id(&holder.id)
                    .force(true)
                    .send()
                    .await
                {
                    Err(error)
                        if !["IncorrectState", "InvalidAttachment.NotFound"].contains(&code(&error)) =>
                    {
                        return Err(self.failure("ec2:DetachVolume")(error));
                    }
                    _ => {}
                }
            }
        }
        Ok(volume.state() == Some(&VolumeState::Available))
    }
}

#[async_trait]
impl Store for Ec2 {
    async fn volumes(&self) -> Result<Vec<Volume>> {
        self.volumes_matching(filter("tag-key", [labels::VOLUME])).await
    }

    async fn volume(&self, id: &str) -> Result<Option<Volume>> {
        Ok(self.volumes_matching(filter("volume-id", [id])).await?.pop())
    }

    async fn create(&self, new: &NewVolume) -> Result<Volume> {
        let name = new.labels.get(labels::VOLUME).unwrap_or_default();
        let mut labels = Labels::default().with("Name", name).with(labels::UNUSED, true);
        labels.0.extend(new.labels.0.clone());
        let request = self
            .client
            .create_volume()
            .client_token(&new.token)
            .availability_zone(&new.zone)
            .volume_type(VolumeType::Gp3)
            .size(new.gib.cast_signed())
            .set_throughput(new.throughput.map(u32::cast_signed))
            .set_iops(new.throughput.map(|megabytes| (megabytes * 4).max(3000).cast_signed()))
            .encrypted(true)
            .tag_specifications(tag_specification(ResourceType::Volume, &labels));
        let made = request.send().await.map_err(self.failure("ec2:CreateVolume"))?;
        let volume = Volume {
            id: made.volume_id.unwrap_or_default(),
            labels,
            zone: new.zone.clone(),
            gib: Some(new.gib),
            state: "available".into(),
            snapshot: None,
            holders: Vec::new(),
        };
        let is_made = |it: types::Volume| async move { Ok(it.state() != Some(&VolumeState::Creating)) };
        self.await_volume(&volume.id, "to be made", is_made).await?;
        Ok(volume)
    }

    async fn reclaim(&self, volume: &Volume) -> Result<()> {
        if volume.state == "available" || volume.user().is_some() {
            return Ok(());
        }
        self.await_volume(&volume.id, "to come free of its last instance", |it| self.is_free(it)).await
    }

    async fn attach(&self, volume: &Volume, master: &Node, place: usize) -> Result<Option<Disk>> {
        // Images name their own disks from the start of the alphabet.
        let device = format!("/dev/sd{}", char::from(b'z' - place as u8));
        if !volume.holders.iter().any(|holder| holder.id == master.id) {
            self.reclaim(volume).await?;
            let request =
                self.client.attach_volume().volume_id(&volume.id).instance_id(&master.id).device(&device);
            let deadline = Instant::now() + Duration::from_secs(60);
            loop {
                let Err(error) = once_visible(|| request.clone().send()).await else { break };
                // The reply to an earlier try may have been lost.
                let holders = self.volume(&volume.id).await?.map(|it| it.holders).unwrap_or_default();
                if holders.iter().any(|holder| holder.id == master.id) {
                    break;
                }
                // A node can answer SSH before EC2 calls it running.
                if code(&error) != "IncorrectState" || Instant::now() > deadline {
                    return Err(self.failure("ec2:AttachVolume")(error));
                }
                sleep(Duration::from_secs(1)).await;
            }
        }
        Ok(Some(Disk { serial: volume.id.replace('-', ""), device }))
    }

    async fn mark_used(&self, volume: &Volume) -> Result<()> {
        let used = tags(&Labels::default().with(labels::UNUSED, false));
        let request = self.client.create_tags().resources(&volume.id).set_tags(Some(used));
        request.send().await.map(drop).map_err(self.failure("ec2:CreateTags"))
    }

    async fn grow(&self, volume: &Volume, gib: u32) -> Result<()> {
        let request = self.client.modify_volume().volume_id(&volume.id).size(gib.cast_signed());
        request.send().await.map_err(|error| match code(&error) {
            "VolumeModificationRateExceeded" | "IncorrectModificationState" => {
                self.failure("ec2:ModifyVolume")(error)
                    .hint("EC2 limits how often a volume may change; try later")
            }
            _ => self.failure("ec2:ModifyVolume")(error),
        })?;
        let has_grown = |it: types::Volume| async move { Ok(it.size() >= Some(gib.cast_signed())) };
        self.await_volume(&volume.id, "to grow", has_grown).await
    }

    async fn delete(&self, volume: &Volume) -> Result<()> {
        self.reclaim(volume).await?;
        let reply = self.client.delete_volume().volume_id(&volume.id).send().await;
        self.unless("InvalidVolume.NotFound", "ec2:DeleteVolume", reply).map(drop)
    }
}
