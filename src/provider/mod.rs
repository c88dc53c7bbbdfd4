//! What gcluster needs from a cloud. The provider is the truth; local files are only a cache.

mod caller;
pub mod ec2;
pub mod gcp;
mod image;
pub mod labels;
mod local;
mod node;
mod offers;
mod volume;

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub use self::image::{Gallery, Image};
use self::labels::Labels;
pub use self::node::{GpuSet, Market, Node, NodeState};
pub use self::volume::{Disk, Holder, NewVolume, Store, Volume};
use crate::config::values::{Port, ProviderKind, Source};
use crate::config::{Config, Template};
use crate::error::{Error, Result};
use crate::money::{Entry, Prices};
use crate::node::Boot;
use crate::plugin::Plugin;

/// Where clusters can be.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Place {
    pub provider: ProviderKind,
    /// Empty for the account's default, until the provider is opened.
    pub region: String,
    pub profile: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
}

impl Place {
    pub fn local() -> Self {
        Self { provider: ProviderKind::Local, region: "local".into(), profile: None, project: None }
    }

    pub fn is_local(&self) -> bool {
        self.provider == ProviderKind::Local
    }

    /// Whether nodes here cost money, and have disks and zones of their own.
    pub fn is_cloud(&self) -> bool {
        !self.is_local()
    }

    /// For a place in which something new is to be made.
    pub fn check_supported(&self) -> Result<()> {
        if self.provider == ProviderKind::Ec2 { ec2::check_region(&self.region) } else { Ok(()) }
    }

    /// The flags that send a command here.
    pub fn flags(&self) -> String {
        match (self.is_local(), &self.profile, &self.project) {
            (true, ..) => "--local".to_owned(),
            (_, Some(profile), _) => format!("--region {} --profile {profile}", self.region),
            (.., Some(project)) => format!("--region {} --project {project}", self.region),
            _ => format!("--region {}", self.region),
        }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.provider {
            ProviderKind::Local => return f.write_str("local Docker"),
            ProviderKind::Ec2 => "EC2",
            ProviderKind::Gcp => "Google Cloud",
        })?;
        if !self.region.is_empty() {
            write!(f, " {}", self.region)?;
        }
        self.project.iter().try_for_each(|project| write!(f, " (project {project})"))?;
        self.profile.iter().try_for_each(|profile| write!(f, " (profile {profile})"))
    }
}

pub async fn open(place: &Place, config: &Config) -> Result<Arc<dyn Provider>> {
    Ok(match place.provider {
        ProviderKind::Ec2 => Arc::new(ec2::Ec2::open(place).await?),
        ProviderKind::Local => Arc::new(local::Local::new(config)),
        ProviderKind::Gcp => Arc::new(gcp::Gcp::open(place)?),
    })
}

#[async_trait]
pub trait Provider: Send + Sync {
    fn place(&self) -> &Place;

    /// Who the caller is, fit for a label.
    async fn owner(&self) -> Result<String>;

    /// How often a cluster may be polled while its nodes change state.
    fn poll_interval(&self) -> Duration;

    /// Whether a node that was just launched can be missing from a listing.
    fn listings_lag(&self) -> bool {
        true
    }

    /// Whether the provider itself gives all nodes the same home folder and volumes, and so needs them at launch.
    fn shares_home(&self) -> bool {
        false
    }

    fn store(&self) -> &dyn Store;

    fn gallery(&self) -> &dyn Gallery;

    /// The nodes of one cluster or of all, recently ended ones included.
    async fn observe(&self, cluster: Option<&str>) -> Result<Vec<Node>>;

    /// What a cluster has besides nodes.
    async fn resources(&self, cluster: Option<&str>) -> Result<Vec<Resource>>;

    /// Makes every check that can fail for free, and changes nothing.
    async fn survey(&self, template: &Template) -> Result<Box<dyn Site>>;

    /// Unix time, on the clock that the nodes' times are from.
    fn now(&self) -> i64;

    async fn prices(&self, entries: &[Entry]) -> Result<Prices>;

    /// Reads now what the next `admit` of this machine needs, while the cluster is still being looked for.
    async fn foresee_admission(&self, _cluster: Option<&str>) {}

    /// Lets `sources` reach the cluster's SSH. Returns what the user should be told.
    async fn admit(&self, cluster: &str, sources: &[Source]) -> Result<Option<String>>;

    async fn label(&self, nodes: &[Node], labels: &Labels) -> Result<()>;

    async fn stop(&self, nodes: &[Node]) -> Result<()>;

    async fn reboot(&self, nodes: &[Node]) -> Result<()>;

    /// Terminates nodes that may be too new to be known, with whatever would launch them again.
    async fn discard(&self, nodes: &[Node]) -> Result<()> {
        self.terminate(nodes).await
    }

    /// Boots stopped nodes.
    async fn wake(&self, nodes: &[Node]) -> Result<()>;

    async fn terminate(&self, nodes: &[Node]) -> Result<()>;

    async fn remove(&self, resource: &Resource) -> Result<Removal>;
}

/// A place, surveyed for one template.
#[async_trait]
pub trait Site: Send + Sync {
    fn survey(&self) -> &Survey;

    /// Slow work that costs nothing and is safe to abandon.
    async fn warm_up(&self) -> Result<()> {
        Ok(())
    }

    /// Makes what the nodes share, or adopts it. With `exclusive`, no node is using it yet.
    async fn prepare(&self, labels: &Labels, ports: &[Port], exclusive: bool) -> Result<()>;

    /// Finds what the nodes of a running cluster share, and makes nothing.
    async fn adopt(&self, _labels: &Labels) -> Result<()> {
        Ok(())
    }

    /// What this site has made, which a listing may not show yet.
    fn made(&self) -> Vec<Resource>;

    /// Rents the addresses that a launch will need beside `nodes`, while a refusal still costs nothing.
    async fn reserve_addresses(&self, _nodes: &[Node], _launch: &Launch) -> Result<()> {
        Ok(())
    }

    /// Gives each node that needs a rented address one, and gives back those that are left over.
    async fn assign_addresses(&self, _nodes: &[Node]) -> Result<()> {
        Ok(())
    }

    /// Tries one rung. Sending the same launch again returns the same nodes.
    async fn launch(&self, launch: &Launch) -> Result<Vec<Node>, LaunchError>;

    /// What this rung would ask of the provider, and the name under which a dry run shows that.
    fn preview(&self, _cluster: &str, _offer: &Offer) -> Option<(&'static str, serde_json::Value)> {
        None
    }

    /// Says whether these launches would be allowed, and changes nothing.
    async fn diagnose(&self, _launches: &[Launch]) -> Vec<Finding> {
        Vec::new()
    }
}

/// One of `doctor`'s verdicts.
pub struct Finding {
    pub check: &'static str,
    pub outcome: Result<String>,
    /// The trouble does not keep a cluster from starting.
    pub is_doubt: bool,
}

impl Finding {
    pub fn new(check: &'static str, outcome: Result<String>) -> Self {
        Self { check, outcome, is_doubt: false }
    }

    pub fn doubt(check: &'static str, trouble: Error) -> Self {
        Self { check, outcome: Err(trouble), is_doubt: true }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// One list for each of the template's pools, in no order.
    pub offers: Vec<Vec<Offer>>,
    /// What identifies each pool's image.
    pub images: Vec<String>,
    /// What else the user should know before launch.
    pub notes: Vec<String>,
    /// Those of nodes with GPUs that are known to have no driver.
    pub images_without_driver: BTreeSet<String>,
    /// None if the master cannot manage its own cluster.
    pub master: Option<Platform>,
}

/// What a program must be built for.
#[derive(Clone, Debug)]
pub struct Platform {
    pub is_arm: bool,
    /// The 39 of glibc 2.39, where the image is a known one.
    pub glibc_minor: Option<u32>,
}

impl Survey {
    pub fn warnings(&self, plugins: &[Plugin]) -> Vec<String> {
        let images =
            self.images_without_driver.iter().filter(|_| !plugins.iter().any(|it| it.installs_gpu_driver));
        let warning = |image| {
            format!(
                "the image \"{image}\" has no NVIDIA driver; the GPU check fails unless a plugin such as `nvidia` installs one"
            )
        };
        images.map(warning).collect()
    }
}

/// One way to rent a node: a rung of the ladder.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Offer {
    pub market: Market,
    pub zone: String,
    pub instance_type: String,
    /// The type's place in the user's list. Types that gcluster chose all have the same.
    pub preference: usize,
    pub vcpus: u32,
    pub gpus: GpuSet,
    /// Dollars an hour, if known.
    pub price: Option<f64>,
    /// Never above the real price: it ranks the offers whose price is unknown.
    pub floor: f64,
    /// The account's limit that this offer counts against.
    pub quota: String,
    /// The most that the node, its disk and its address can cost an hour, if that is known.
    pub bound: Option<f64>,
    pub image: String,
    /// All else that the provider needs to send the same request twice.
    pub terms: serde_json::Value,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Launch {
    pub token: String,
    pub first: u32,
    pub count: u32,
    /// Below this many, none is launched.
    pub least: u32,
    pub offer: Offer,
    pub labels: Labels,
    pub boot: Boot,
}

#[derive(Debug)]
pub enum LaunchError {
    /// This rung will not do, but another may.
    Refused(String),
    /// No rung that counts against the same quota will do.
    Quota(Error),
    /// The launch may have happened.
    Unsure(Error),
    Fatal(Error),
}

impl From<Error> for LaunchError {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

#[derive(Clone, Debug)]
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
    /// For a rented address: the id of the node that has it, or nothing. It bills either way.
    pub address_of: Option<String>,
}

impl Resource {
    pub fn new(kind: &'static str, id: &str, labels: Labels) -> Self {
        Self {
            kind,
            id: id.to_owned(),
            labels,
            launches_nodes: false,
            holds_data: false,
            disk: None,
            address_of: None,
        }
    }

    /// A rented address that none of these nodes has.
    pub fn is_spare_address(&self, nodes: &[Node]) -> bool {
        self.address_of.as_ref().is_some_and(|id| !nodes.iter().any(|node| node.id == *id && node.is_alive()))
    }
}

impl Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.id)
    }
}

pub enum Removal {
    Done,
    /// Try again soon.
    InUse,
}
