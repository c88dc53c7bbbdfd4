//! What gcluster needs from a cloud. The provider is the truth; local files are only a cache.

use std::collections::BTreeMap;
use std::ops::Range;

use async_trait::async_trait;

use crate::billing::{Prices, deadline, spot};
use crate::model::{
    Capabilities, Cluster, Deadline, Disk, Entry, Error, Finding, Gpus, Image, IngressSource, InstanceType,
    Labels, Launch, LaunchError, Location, NewVolume, Node, NodeSpec, Offer, Port, Preflight, Record,
    Removal, Resource, Result, Template, Volume, Zone,
};

#[async_trait]
pub trait Provider: Send + Sync {
    fn location(&self) -> &Location;

    /// Who the caller is, fit for a label.
    async fn owner(&self) -> Result<String>;

    /// Unix time, on the clock that the nodes' times are from.
    fn now(&self) -> i64;

    /// The nodes of one cluster or of all, recently ended ones included.
    async fn list(&self, cluster: Option<&str>) -> Result<Vec<Node>>;

    /// What a cluster has besides nodes.
    async fn resources(&self, cluster: Option<&str>) -> Result<Vec<Resource>>;

    /// Makes every check that can fail for free, and changes nothing.
    async fn resolve(&self, template: &Template) -> Result<Box<dyn Launcher>>;

    /// The same for the cluster of this name, where it matters which nodes are its own already.
    async fn resolve_for(&self, _cluster: &str, template: &Template) -> Result<Box<dyn Launcher>> {
        self.resolve(template).await
    }

    async fn tag(&self, nodes: &[Node], labels: &Labels) -> Result<()>;

    async fn terminate(&self, nodes: &[Node]) -> Result<()>;

    /// Terminates nodes that may be too new to be known, with whatever would launch them again.
    async fn discard(&self, nodes: &[Node]) -> Result<()> {
        self.terminate(nodes).await
    }

    async fn remove(&self, resource: &Resource) -> Result<Removal>;

    fn power(&self) -> Result<&dyn Power> {
        Err(unsupported(self.location(), "stop or start nodes"))
    }

    fn storage(&self) -> Result<&dyn Volumes> {
        Err(unsupported(self.location(), "keep volumes"))
    }

    fn image_store(&self) -> Result<&dyn Images> {
        Err(unsupported(self.location(), "make images"))
    }

    fn firewall(&self) -> Option<&dyn Firewall> {
        None
    }

    /// None where all is free.
    fn pricing(&self) -> Option<&dyn Pricing> {
        None
    }
}

fn unsupported(location: &Location, what: &str) -> Error {
    Error::usage(format!("{location} cannot {what}"))
}

impl dyn Provider + '_ {
    pub fn capabilities(&self) -> &'static Capabilities {
        self.location().provider
    }

    pub async fn cluster(&self, name: &str) -> Result<Cluster> {
        Ok(Cluster::new(name, self.location(), self.list(Some(name)).await?))
    }

    /// All that gcluster made, which is none where there can be none.
    pub async fn volumes(&self) -> Result<Vec<Volume>> {
        let Ok(storage) = self.storage() else { return Ok(Vec::new()) };
        storage.volumes().await
    }

    pub async fn images(&self, label: Option<&str>) -> Result<Vec<Image>> {
        let Ok(store) = self.image_store() else { return Ok(Vec::new()) };
        store.images(label).await
    }

    pub async fn prices(&self, entries: &[Entry]) -> Result<Prices> {
        let Some(pricing) = self.pricing() else { return Ok(Prices::default()) };
        pricing.prices_for(entries).await
    }

    /// `coming` is the most that nodes not yet launched can cost an hour.
    pub async fn deadline(&self, record: &Record, coming: f64) -> Result<Option<Deadline>> {
        let entries = &record.ledger.entries;
        let is_needed = record.template.budget.is_some() && !entries.is_empty();
        let prices = if is_needed { self.prices(entries).await? } else { Prices::default() };
        deadline(record, &prices, coming, self.now())
    }
}

#[async_trait]
pub trait Power: Send + Sync {
    async fn stop(&self, nodes: &[Node]) -> Result<()>;

    async fn start(&self, nodes: &[Node]) -> Result<()>;

    async fn reboot(&self, nodes: &[Node]) -> Result<()>;
}

#[async_trait]
pub trait Firewall: Send + Sync {
    /// Reads now what the next `allow` of this machine needs, while the cluster is still being looked for.
    async fn prefetch_rules(&self, _cluster: Option<&str>) {}

    /// Lets `sources` reach the cluster's SSH. Returns what the user should be told.
    async fn allow(&self, cluster: &str, sources: &[IngressSource]) -> Result<Option<String>>;
}

pub enum PriceQuery {
    /// These types, and every type with such GPUs.
    Types(Vec<InstanceType>, Option<Gpus>),
    /// The types that a launch would try.
    Pools(Vec<NodeSpec>),
}

#[async_trait]
pub trait Pricing: Send + Sync {
    async fn prices_for(&self, entries: &[Entry]) -> Result<Prices>;

    async fn spot_history(
        &self,
        query: &PriceQuery,
        zone: Option<&Zone>,
        window: Range<i64>,
    ) -> Result<Vec<spot::Quote>>;
}

/// A location, resolved for one template.
#[async_trait]
pub trait Launcher: Send + Sync {
    fn preflight(&self) -> &Preflight;

    /// By zone, higher where the workers are likelier to be had on spot. Empty if that is not known.
    async fn spot_scores(&self) -> BTreeMap<String, u32> {
        BTreeMap::new()
    }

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

    /// What it has made, which a listing may not show yet.
    fn made(&self) -> Vec<Resource>;

    /// Allocates the Elastic IPs that a launch will need beside `nodes`, while a refusal still costs nothing.
    async fn reserve_addresses(&self, _nodes: &[Node], _launch: &Launch) -> Result<()> {
        Ok(())
    }

    /// Gives each node that needs an Elastic IP one, and releases those that are left over.
    async fn assign_addresses(&self, _nodes: &[Node]) -> Result<()> {
        Ok(())
    }

    /// Tries one option. Sending the same launch again returns the same nodes.
    async fn launch(&self, launch: &Launch) -> Result<Vec<Node>, LaunchError>;

    /// What this option would ask of the provider, and the name under which a dry run shows that.
    fn preview(&self, _cluster: &str, _offer: &Offer) -> Option<(&'static str, serde_json::Value)> {
        None
    }

    /// Says whether these launches would be allowed, and changes nothing.
    async fn diagnose(&self, _launches: &[Launch]) -> Vec<Finding> {
        Vec::new()
    }
}

#[async_trait]
pub trait Volumes: Send + Sync {
    /// All that gcluster made.
    async fn volumes(&self) -> Result<Vec<Volume>>;

    async fn volume(&self, id: &str) -> Result<Option<Volume>>;

    async fn create(&self, new: &NewVolume) -> Result<Volume>;

    /// Waits until no machine that has ended has the volume any more.
    async fn reclaim(&self, _volume: &Volume) -> Result<()> {
        Ok(())
    }

    /// `index` is the volume's in the cluster's list. None if every node has it mounted from its launch.
    async fn attach(&self, _volume: &Volume, _master: &Node, _index: usize) -> Result<Option<Disk>> {
        Ok(None)
    }

    async fn mark_used(&self, _volume: &Volume) -> Result<()> {
        Ok(())
    }

    /// Returns once the new size can be used.
    async fn grow(&self, volume: &Volume, gib: u32) -> Result<()>;

    async fn delete(&self, volume: &Volume) -> Result<()>;
}

#[async_trait]
pub trait Images: Send + Sync {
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
