//! Google Compute Engine.

mod boot_keys;
mod calls;
mod catalog;
mod diagnose;
mod firewall;
mod gallery;
mod images;
mod inventory;
mod launch;
mod prices;
mod rules;
mod session;
mod survey;
mod volumes;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::OnceCell;

pub use self::rules::check_template;
use self::session::Session;
use super::labels::Labels;
use super::{Gallery, Node, Place, Provider, Removal, Resource, Site, Store};
use crate::config::Template;
use crate::config::values::Source;
use crate::error::Result;
use crate::money::{Entry, Prices};

/// On what is global to a project: the region of the cluster that it belongs to.
const REGION_LABEL: &str = "gcluster-region";

#[derive(Clone)]
pub struct Gcp {
    place: Place,
    project: String,
    session: Arc<Session>,
    memory: Arc<inventory::Memory>,
    catalog: Arc<OnceCell<catalog::Catalog>>,
    price_list: Arc<OnceCell<prices::PriceList>>,
    skew: Arc<AtomicI64>,
}

impl Gcp {
    pub fn open(place: &Place) -> Result<Self> {
        let session = Arc::new(Session::open()?);
        let place = session::complete(place)?;
        Ok(Self {
            project: place.project.clone().unwrap_or_default(),
            place,
            session,
            memory: Arc::default(),
            catalog: Arc::default(),
            price_list: Arc::default(),
            skew: Arc::default(),
        })
    }

    /// Every region that the project can use.
    pub async fn regions(place: &Place) -> Result<Vec<Place>> {
        let gcp = Self::open(&Place { region: "us-central1".into(), ..place.clone() })?;
        let request = gcp.session.regions().await?.list().set_project(&gcp.project);
        let names = calls::pages!("compute.regions.list", request).into_iter().flat_map(|page| page.items);
        Ok(names.filter_map(|it| it.name).map(|region| Place { region, ..gcp.place.clone() }).collect())
    }

    fn is_in_region(&self, zone: &str) -> bool {
        last(zone).rsplit_once('-').is_some_and(|(region, _)| region == self.place.region)
    }
}

#[async_trait]
impl Provider for Gcp {
    fn place(&self) -> &Place {
        &self.place
    }

    async fn owner(&self) -> Result<String> {
        Ok(self.session.owner.clone())
    }

    fn poll_interval(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn store(&self) -> &dyn Store {
        self
    }

    fn gallery(&self) -> &dyn Gallery {
        self
    }

    async fn observe(&self, cluster: Option<&str>) -> Result<Vec<Node>> {
        let (nodes, skew) = tokio::join!(self.nodes(cluster), self.session.clock_skew());
        self.skew.store(skew, Ordering::Relaxed);
        nodes
    }

    async fn resources(&self, cluster: Option<&str>) -> Result<Vec<Resource>> {
        self.other_resources(cluster).await
    }

    async fn survey(&self, template: &Template) -> Result<Box<dyn Site>> {
        Ok(Box::new(survey::GcpSite::survey(self.clone(), template).await?))
    }

    fn now(&self) -> i64 {
        jiff::Timestamp::now().as_second() + self.skew.load(Ordering::Relaxed)
    }

    async fn prices(&self, entries: &[Entry]) -> Result<Prices> {
        self.prices_for(entries).await
    }

    async fn admit(&self, cluster: &str, sources: &[Source]) -> Result<Option<String>> {
        self.admit_sources(cluster, sources).await
    }

    async fn label(&self, nodes: &[Node], labels: &Labels) -> Result<()> {
        calls::on_each(nodes, |node| self.label_node(node, labels)).await
    }

    async fn stop(&self, nodes: &[Node]) -> Result<()> {
        calls::on_each(nodes, async |node| {
            let request = self.session.instances().await?.stop().set_discard_local_ssd(true);
            let request = request.set_project(&self.project).set_zone(&node.zone).set_instance(&node.id);
            Ok(calls::begin!("compute.instances.stop", request).map(drop)?)
        })
        .await
    }

    async fn reboot(&self, nodes: &[Node]) -> Result<()> {
        calls::on_each(nodes, async |node| {
            let request = self.session.instances().await?.reset();
            let request = request.set_project(&self.project).set_zone(&node.zone).set_instance(&node.id);
            Ok(calls::change!(self, "compute.instances.reset", request)?)
        })
        .await
    }

    async fn wake(&self, nodes: &[Node]) -> Result<()> {
        calls::on_each(nodes, async |node| {
            let request = self.session.instances().await?.start();
            let request = request.set_project(&self.project).set_zone(&node.zone).set_instance(&node.id);
            Ok(calls::change!(self, "compute.instances.start", request)?)
        })
        .await
    }

    async fn terminate(&self, nodes: &[Node]) -> Result<()> {
        calls::on_each(nodes, |node| self.delete_node(node)).await
    }

    async fn remove(&self, resource: &Resource) -> Result<Removal> {
        self.remove_resource(resource).await
    }
}

/// The name at the end of a resource's address.
fn last(link: &str) -> &str {
    link.rsplit('/').next().unwrap_or_default()
}

fn labels_of(labels: &HashMap<String, String>) -> Labels {
    Labels(labels.clone().into_iter().collect())
}

fn with_label(key: &str, value: Option<&str>) -> String {
    value.map_or(format!("labels.{key}:*"), |value| format!("labels.{key} = \"{value}\""))
}

fn short_hash(text: &str, digits: usize) -> String {
    use sha2::Digest;
    data_encoding::HEXLOWER.encode(&sha2::Sha256::digest(text))[..digits].to_owned()
}
