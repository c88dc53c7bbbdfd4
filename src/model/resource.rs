//! What a provider has besides nodes.

use derive_more::Display;

use super::{Labels, Node};

#[derive(Clone, Debug, Default, Display)]
#[display("{kind} {id}")]
pub struct Resource {
    /// Such as "security group".
    pub kind: &'static str,
    pub id: String,
    pub labels: Labels,
    /// It can make nodes, so it goes before they do. All else goes after.
    pub launches_nodes: bool,
    /// The user's home folder may be on it.
    pub holds_data: bool,
    /// For a disk that should end with its node: its size, and how a user deletes it if it did not.
    pub disk: Option<(u32, String)>,
    /// For an Elastic IP: the id of the node that has it, or nothing. It bills either way.
    pub address_of: Option<String>,
}

impl Resource {
    pub fn new(kind: &'static str, id: &str, labels: Labels) -> Self {
        Self { kind, id: id.to_owned(), labels, ..Self::default() }
    }

    /// An Elastic IP that none of these nodes has.
    pub fn is_spare_address(&self, nodes: &[Node]) -> bool {
        self.address_of.as_ref().is_some_and(|id| !nodes.iter().any(|node| node.id == *id && node.is_alive()))
    }
}

pub enum Removal {
    Done,
    /// Try again soon.
    InUse,
}

/// Of an image or a volume.
#[derive(Clone, Debug, Default, PartialEq, Display)]
#[display(rename_all = "kebab-case")]
pub enum ResourceState {
    #[default]
    Pending,
    Available,
    InUse,
    /// In the provider's own word.
    Other(String),
}

impl<S: AsRef<str>> From<S> for ResourceState {
    fn from(word: S) -> Self {
        let mut known = [Self::Pending, Self::Available, Self::InUse].into_iter();
        known.find(|it| it.to_string() == word.as_ref()).unwrap_or(Self::Other(word.as_ref().into()))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Image {
    pub id: String,
    pub name: String,
    pub description: String,
    pub labels: Labels,
    pub state: ResourceState,
    pub created: String,
    pub gib: u32,
    pub snapshots: Vec<String>,
}

impl Image {
    pub fn is_available(&self) -> bool {
        self.state == ResourceState::Available
    }
}
