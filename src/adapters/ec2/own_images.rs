//! Making, listing and deleting the account's own AMIs.

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_ec2::operation::describe_images::builders::DescribeImagesFluentBuilder;
use aws_sdk_ec2::types::{self, BlockDeviceMapping, ResourceType, SnapshotReturnCodes};
use tokio::time::{Instant, sleep};

use super::calls::pages;
use super::errors::code;
use super::{Ec2, filter, labels_of, tag_specification};
use crate::model::{Error, Image, Kind, Node, ResourceState, Result};
use crate::ports::Images;

/// The first snapshot of a large disk can take hours.
const DEADLINE: Duration = Duration::from_secs(6 * 3600);

fn image(it: &types::Image) -> Image {
    let disks = || it.block_device_mappings().iter().filter_map(|mapping| mapping.ebs());
    Image {
        id: it.image_id().unwrap_or_default().to_owned(),
        name: it.name().unwrap_or_default().to_owned(),
        description: it.description().unwrap_or_default().to_owned(),
        labels: labels_of(it.tags()),
        state: it.state().map_or("", |state| state.as_str()).into(),
        created: it.creation_date().unwrap_or_default().to_owned(),
        gib: disks().filter_map(|disk| disk.volume_size()).map(i32::unsigned_abs).sum(),
        snapshots: disks().filter_map(|disk| disk.snapshot_id.clone()).collect(),
    }
}

impl Ec2 {
    pub(super) async fn list_images(&self, request: DescribeImagesFluentBuilder) -> Result<Vec<Image>> {
        let found = self.check("ec2:DescribeImages", pages!(request).await)?;
        Ok(found.iter().map(image).filter(|image| image.state != "deregistered".into()).collect())
    }

    pub(super) async fn own_images(&self, filter: Option<types::Filter>) -> Result<Vec<Image>> {
        self.list_images(self.client.describe_images().owners("self").set_filters(filter.map(|it| vec![it])))
            .await
    }

    /// Only for show, so a failure is none.
    async fn progress(&self, image: &Image) -> Option<String> {
        let request = self.client.describe_snapshots().snapshot_ids(image.snapshots.first()?);
        request.send().await.ok()?.snapshots?.pop()?.progress
    }
}

#[async_trait]
impl Images for Ec2 {
    async fn images(&self, label: Option<&str>) -> Result<Vec<Image>> {
        self.own_images(label.map(|key| filter("tag-key", [key]))).await
    }

    async fn capture(&self, node: &Node, wanted: &Image) -> Result<Image> {
        let instance = self.describe(filter("instance-id", [&node.id])).await?.pop();
        let instance = instance.ok_or_else(|| Error::failed(format!("{} is gone", node.id)))?;
        let labels = wanted.labels.clone().with("Name", &wanted.name);
        let request = self.client.create_image().instance_id(&node.id).name(&wanted.name).no_reboot(true);
        let mut request = request
            .set_description(Some(wanted.description.clone()).filter(|text| !text.is_empty()))
            .tag_specifications(tag_specification(ResourceType::Image, &labels))
            .tag_specifications(tag_specification(ResourceType::Snapshot, &labels));
        let devices = instance.block_device_mappings().iter().filter_map(|mapping| mapping.device_name());
        for device in devices.filter(|device| Some(*device) != instance.root_device_name()) {
            let left_out = BlockDeviceMapping::builder().device_name(device).no_device("");
            request = request.block_device_mappings(left_out.build());
        }
        let reply = request.send().await;
        // The call has no token, so a duplicate may be the work of a try whose reply was lost.
        if reply.as_ref().is_err_and(|error| code(error) == "InvalidAMIName.Duplicate")
            && let Some(existing) = self.own_images(Some(filter("name", [&wanted.name]))).await?.pop()
            && existing.labels == labels
        {
            return Ok(existing);
        }
        let id = self.check("ec2:CreateImage", reply)?.image_id.unwrap_or_default();
        Ok(Image { id, state: ResourceState::Pending, ..wanted.clone() })
    }

    async fn await_image(&self, mut image: Image) -> Result<Image> {
        let (began, waiting) = (Instant::now(), self.events.waiting());
        while image.state == ResourceState::Pending && began.elapsed() < DEADLINE {
            let progress = self.progress(&image).await.map(|done| format!(": {done}")).unwrap_or_default();
            waiting.set(&format!("EC2 is saving {}{progress}", image.id));
            sleep((began.elapsed() / 10).clamp(Duration::from_secs(1), Duration::from_secs(15))).await;
            // A wait of an hour must outlast a lapse in the network, and a new image may not be listed at once.
            match self.own_images(Some(filter("image-id", [&image.id]))).await.map(|mut found| found.pop()) {
                Ok(Some(seen)) => image = seen,
                Ok(None) if began.elapsed() > super::CONSISTENCY_LAG => image.state = "gone".into(),
                Ok(None) => {}
                Err(error) => self.events.warn_once(error.message),
            }
        }
        if image.is_available() {
            return Ok(image);
        }
        Err(Error::failed(format!("the image {} is {}", image.id, image.state)).hint("run this again"))
    }

    async fn delete_image(&self, id: &str, with_snapshots: bool) -> Result<()> {
        let request = self.client.deregister_image().image_id(id).delete_associated_snapshots(with_snapshots);
        let reply = match request.send().await {
            Err(error) if code(&error).starts_with("InvalidAMIID") => return Ok(()),
            reply => self.check("ec2:DeregisterImage", reply)?,
        };
        // One that another image also has is skipped, and rightly.
        let is_done = |code: &SnapshotReturnCodes| ["success", "skipped"].contains(&code.as_str());
        let left = reply.delete_snapshot_results().iter().find(|it| !it.return_code().is_none_or(is_done));
        let Some(snapshot) = left.and_then(|it| it.snapshot_id()) else { return Ok(()) };
        let message = format!("{id} is gone, but its snapshot {snapshot} is not, and bills");
        Err(Error::new(Kind::Leftover, message)
            .hint(format!("aws ec2 delete-snapshot --snapshot-id {snapshot} {}", self.location.flags())))
    }
}
