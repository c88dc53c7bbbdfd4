//! Images of nodes' root disks.

use async_trait::async_trait;

use super::Node;
use super::labels::Labels;
use crate::error::Result;

#[derive(Clone, Debug, Default)]
pub struct Image {
    pub id: String,
    pub name: String,
    pub description: String,
    pub labels: Labels,
    /// `available` once it can be launched.
    pub state: String,
    pub created: String,
    pub gib: u32,
    pub snapshots: Vec<String>,
}

impl Image {
    pub fn is_available(&self) -> bool {
        self.state == "available"
    }
}

#[async_trait]
pub trait Gallery: Send + Sync {
    /// For rules beyond those that hold everywhere.
    fn check_name(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// The account's own, or only those that have a label with this key.
    async fn images(&self, label: Option<&str>) -> Result<Vec<Image>>;

    /// Of the root disk as it is now, without disturbing the node. `wanted` gives its name, description and labels.
    async fn capture(&self, node: &Node, wanted: &Image) -> Result<Image>;

    async fn await_image(&self, image: Image) -> Result<Image> {
        Ok(image)
    }

    async fn delete_image(&self, id: &str, with_snapshots: bool) -> Result<()>;
}
