//! Data volumes as Docker volumes, which every container of a cluster mounts.

use async_trait::async_trait;
use futures::future::try_join_all;
use serde_json::Value;

use super::command::{docker, labels_of};
use super::{Docker, text};
use crate::model::{Attachment, Error, NewVolume, Result, Volume, labels};
use crate::ports::Volumes;

pub fn docker_name(name: &str) -> String {
    format!("gcluster-volume.{name}")
}

async fn with_attachments(volume: &Value) -> Result<Volume> {
    let id = text(&volume["Name"]).to_owned();
    let format = format!("--format={{{{.ID}}}} {{{{.Label \"{}\"}}}}", labels::CLUSTER);
    let listing = docker(&["ps", "--all", &format!("--filter=volume={id}"), &format]).run().await?;
    let attachment = |line: &str| {
        let (id, cluster) = line.split_once(' ').unwrap_or((line, ""));
        Attachment { id: id.to_owned(), cluster: cluster.to_owned(), is_alive: true }
    };
    Ok(Volume {
        id,
        labels: labels_of(&volume["Labels"]),
        zone: "local".into(),
        gib: None,
        state: if listing.is_empty() { "available" } else { "in-use" }.into(),
        snapshot: None,
        attachments: listing.lines().map(attachment).collect(),
    })
}

#[async_trait]
impl Volumes for Docker {
    async fn volumes(&self) -> Result<Vec<Volume>> {
        let listing = docker(&["volume", "ls", &format!("--filter=label={}", labels::VOLUME)]);
        try_join_all(listing.inspect_as("volume").await?.iter().map(with_attachments)).await
    }

    async fn volume(&self, id: &str) -> Result<Option<Volume>> {
        Ok(self.volumes().await?.into_iter().find(|volume| volume.id == id))
    }

    async fn create(&self, new: &NewVolume) -> Result<Volume> {
        let id = docker_name(new.labels.get(labels::VOLUME).unwrap_or_default());
        docker(&["volume", "create"]).labels(&new.labels).args([&id]).run().await?;
        self.volume(&id).await?.ok_or_else(|| {
            Error::failed(format!("the Docker volume {id} exists, and gcluster did not make it"))
                .hint("give the volume another name")
        })
    }

    async fn grow(&self, volume: &Volume, _gib: u32) -> Result<()> {
        Err(Error::usage(format!("{} is a Docker volume, which has no size to change", volume.name()))
            .hint("it can take all the space that Docker has"))
    }

    async fn delete(&self, volume: &Volume) -> Result<()> {
        docker(&["volume", "rm", &volume.id]).run().await.map(drop)
    }
}
