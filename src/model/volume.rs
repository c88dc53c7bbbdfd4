//! Data volumes, which outlive clusters.

use super::{Labels, ResourceState, labels};

#[derive(Clone, Debug)]
pub struct Volume {
    pub id: String,
    pub labels: Labels,
    pub zone: String,
    /// None where a volume has no size of its own.
    pub gib: Option<u32>,
    pub state: ResourceState,
    pub snapshot: Option<String>,
    pub attachments: Vec<Attachment>,
}

/// A machine to which a volume is attached.
#[derive(Clone, Debug)]
pub struct Attachment {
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
        let Attachment { id, cluster, .. } = self.attachments.iter().find(|it| it.is_alive)?;
        Some(if cluster.is_empty() { id.clone() } else { format!("the cluster {cluster}") })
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
