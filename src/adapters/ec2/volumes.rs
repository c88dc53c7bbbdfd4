//! Data volumes on EBS.

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_ec2::types::{self, Filter, ResourceType, VolumeAttachmentState, VolumeState, VolumeType};
use tokio::time::{Instant, sleep};

use super::calls::{once_visible, pages};
use super::errors::code;
use super::{Ec2, MOST_FILTER_VALUES, filter, inventory, labels_of, tag_specification, tags};
use crate::model::{
    Attachment, Disk, Error, Labels, NewVolume, Node, NodeState, ResourceState, Result, Volume, labels,
};
use crate::ports::Volumes;

/// A GPU instance can take ten minutes to shut down, and keeps its volumes until then.
const DEADLINE: Duration = Duration::from_secs(20 * 60);

fn attached_to(volume: &types::Volume) -> impl Iterator<Item = &str> {
    let current = volume.attachments().iter().filter(|it| it.state != Some(VolumeAttachmentState::Detached));
    current.filter_map(|it| it.instance_id())
}

impl Ec2 {
    pub(super) async fn describe_volumes(&self, filter: Filter) -> Result<Vec<types::Volume>> {
        let request = self.client.describe_volumes().filters(filter);
        let mut found = self.check("ec2:DescribeVolumes", pages!(request).await)?;
        found.retain(|volume| !matches!(volume.state(), Some(VolumeState::Deleting | VolumeState::Deleted)));
        Ok(found)
    }

    async fn attached_nodes(&self, volumes: &[types::Volume]) -> Result<Vec<Node>> {
        let (ids, mut nodes): (Vec<&str>, _) = (volumes.iter().flat_map(attached_to).collect(), Vec::new());
        for batch in ids.chunks(MOST_FILTER_VALUES) {
            nodes.extend(self.describe(filter("instance-id", batch)).await?.iter().map(inventory::node));
        }
        Ok(nodes)
    }

    async fn volumes_matching(&self, filter: Filter) -> Result<Vec<Volume>> {
        let found = self.describe_volumes(filter).await?;
        let nodes = self.attached_nodes(&found).await?;
        let attachment = |id: &str| {
            let node = nodes.iter().find(|node| node.id == id);
            let cluster = node.map(Node::cluster).unwrap_or_default().to_owned();
            // An instance that no listing shows may be too new for one.
            Attachment { id: id.to_owned(), cluster, is_alive: node.is_none_or(Node::is_alive) }
        };
        let volume = |it: &types::Volume| Volume {
            id: it.volume_id().unwrap_or_default().to_owned(),
            labels: labels_of(it.tags()),
            zone: it.availability_zone().unwrap_or_default().to_owned(),
            gib: it.size().map(i32::unsigned_abs),
            state: it.state().map(ToString::to_string).unwrap_or_default().into(),
            snapshot: it.snapshot_id.clone().filter(|id| !id.is_empty()),
            attachments: attached_to(it).map(attachment).collect(),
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
            waiting.get_or_insert_with(|| self.events.waiting()).set(&format!("Waiting for {id} {what}"));
            sleep(Duration::from_secs(1)).await;
        }
        Err(Error::failed(format!("gave up waiting for {id} {what}")).hint("run this again later"))
    }

    /// Forcing is safe only once the instance is off: then no write can be cut short.
    async fn is_free(&self, volume: types::Volume) -> Result<bool> {
        let id = volume.volume_id().unwrap_or_default();
        for node in self.attached_nodes(std::slice::from_ref(&volume)).await? {
            if node.is_alive() {
                return Err(Error::failed(format!("the volume {id} is in use by {}", node.id)));
            }
            let detach = self.client.detach_volume().volume_id(id).instance_id(&node.id).force(true);
            if node.state == NodeState::Terminated
                && let Err(error) = detach.send().await
                && !["IncorrectState", "InvalidAttachment.NotFound"].contains(&code(&error))
            {
                return Err(self.failure("ec2:DetachVolume", error));
            }
        }
        Ok(volume.state() == Some(&VolumeState::Available))
    }
}

#[async_trait]
impl Volumes for Ec2 {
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
        let request = self.client.create_volume().client_token(&new.token).availability_zone(&new.zone);
        let request = request
            .volume_type(VolumeType::Gp3)
            .size(new.gib.cast_signed())
            .set_throughput(new.throughput.map(u32::cast_signed))
            .set_iops(new.throughput.map(|megabytes| (megabytes * 4).max(3000).cast_signed()))
            .encrypted(true)
            .tag_specifications(tag_specification(ResourceType::Volume, &labels));
        let made = self.check("ec2:CreateVolume", request.send().await)?;
        let volume = Volume {
            id: made.volume_id.unwrap_or_default(),
            labels,
            zone: new.zone.clone(),
            gib: Some(new.gib),
            state: "available".into(),
            snapshot: None,
            attachments: Vec::new(),
        };
        let is_made = |it: types::Volume| async move { Ok(it.state() != Some(&VolumeState::Creating)) };
        self.await_volume(&volume.id, "to be made", is_made).await?;
        Ok(volume)
    }

    async fn reclaim(&self, volume: &Volume) -> Result<()> {
        if volume.state == ResourceState::Available || volume.user().is_some() {
            return Ok(());
        }
        self.await_volume(&volume.id, "to come free of its last instance", |it| self.is_free(it)).await
    }

    async fn attach(&self, volume: &Volume, master: &Node, index: usize) -> Result<Option<Disk>> {
        // Images name their own disks from the start of the alphabet.
        let device = format!("/dev/sd{}", char::from(b'z' - index as u8));
        let is_attached = |it: &Volume| it.attachments.iter().any(|attachment| attachment.id == master.id);
        if !is_attached(volume) {
            self.reclaim(volume).await?;
            let request =
                self.client.attach_volume().volume_id(&volume.id).instance_id(&master.id).device(&device);
            let deadline = Instant::now() + Duration::from_secs(60);
            while let Err(error) = once_visible(|| request.clone().send()).await {
                // The reply to an earlier try may have been lost.
                if self.volume(&volume.id).await?.as_ref().is_some_and(is_attached) {
                    break;
                }
                // A node can answer SSH before EC2 calls it running.
                if code(&error) != "IncorrectState" || Instant::now() > deadline {
                    return Err(self.failure("ec2:AttachVolume", error));
                }
                sleep(Duration::from_secs(1)).await;
            }
        }
        Ok(Some(Disk { serial: volume.id.replace('-', ""), device }))
    }

    async fn mark_used(&self, volume: &Volume) -> Result<()> {
        let used = tags(&Labels::default().with(labels::UNUSED, false));
        let request = self.client.create_tags().resources(&volume.id).set_tags(Some(used));
        self.check("ec2:CreateTags", request.send().await).map(drop)
    }

    async fn grow(&self, volume: &Volume, gib: u32) -> Result<()> {
        let request = self.client.modify_volume().volume_id(&volume.id).size(gib.cast_signed());
        let too_soon = "EC2 limits how often a volume may change; try later";
        request.send().await.map_err(|error| match code(&error) {
            "VolumeModificationRateExceeded" | "IncorrectModificationState" => {
                self.failure("ec2:ModifyVolume", error).hint(too_soon)
            }
            _ => self.failure("ec2:ModifyVolume", error),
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
