//! Data volumes, which outlive clusters.

use async_trait::async_trait;

use super::Node;
use super::labels::{self, Labels};
use crate::error::Result;

#[derive(Clone, Debug)]
pub struct Volume {
    pub id: String,
    pub labels: Labels,
    pub zone: String,
    /// None where a volume has no size of its own.
    pub gib: Option<u32>,
    pub state: String,
    pub snapshot: Option<String>,
    pub holders: Vec<Holder>,
}

/// A machine to which a volume is attached.
#[derive(Clone, Debug)]
pub struct Holder {
    pub id: String,
    /// Empty if gcluster did not launch it.
    pub cluster: String,
    pub is_alive: bool,
}

impl Volume {
    /// Empty if gcluster did not make it.
    pub fn name(&self) -> &str {
        self.labels.get(labels::VOLUME).unwrap_or_default()
    }

    pub fn owner(&self) -> &str {
        self.labels.get(labels::OWNER).unwrap_or_default()
    }

    /// gcluster made it empty, and no cluster has mounted it since.
    pub fn is_unused(&self) -> bool {
        self.labels.get(labels::UNUSED) == Some("true")
    }

    /// Who has it now, in words.
    pub fn user(&self) -> Option<String> {
        self.holders.iter().find(|holder| holder.is_alive).map(|holder| match holder.cluster.as_str() {
            "" => holder.id.clone(),
            cluster => format!("the cluster {cluster}"),
        })
    }
}

pub struct NewVolume {
    pub zone: String,
    pub gib: u32,
    pub throughput: Option<u32>,
    pub labels: Labels,
    /// Asking again with the same token gives the same volume.
    pub token: String,
}

/// How the master tells a volume's disk from its others.
pub struct Disk {
    pub serial: String,
    pub device: String,
}

#[async_trait]
pub trait Store: Send + Sync {
    /// All that gcluster made.
    async fn volumes(&self) -> Result<Vec<Volume>>;

    async fn volume(&self, id: &str) -> Result<Option<Volume>>;

    async fn create(&self, new: &NewVolume) -> Result<Volume>;

    /// Waits until no machine that has ended has the volume any more.
    async fn reclaim(&self, _volume: &Volume) -> Result<()> {
        Ok(())
    }

    /// `place` is the volume's in the cluster's list. None if every node has it mounted from its launch.
    async fn attach(&self, _volume: &Volume, _master: &Node, _place: usize) -> Result<Option<Disk>> {
        Ok(None)
    }

    async fn mark_used(&self, _volume: &Volume) -> Result<()> {
        Ok(())
    }

    /// Returns once the new size can be used.
    async fn grow(&self, volume: &Volume, gib: u32) -> Result<()>;

    async fn delete(&self, volume: &Volume) -> Result<()>;
}
