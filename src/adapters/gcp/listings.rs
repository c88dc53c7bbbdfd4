//! What a project has in a region, whoever made it, as rows for a listing.

use async_trait::async_trait;
use futures::future::try_join_all;
use google_cloud_compute_v1::model::Instance;
use serde_json::{Value, json};

use super::calls::{items, read, request};
use super::{Gcp, images, inventory, last};
use crate::model::{Error, Image, Kind, Labels, Result, labels};
use crate::ports::{Account, Listing};

fn instance_row(instance: &Instance) -> Value {
    let node = inventory::node(instance);
    let cluster = node.labels.get(labels::CLUSTER);
    json!({
        "id": node.id, "cluster": cluster, "name": cluster.map(|_| node.name()), "instance_type": node.instance_type,
        "market": node.market, "state": node.state.to_string(), "zone": node.zone,
        "public_ip": node.public_ip, "private_ip": node.private_ip,
    })
}

fn no_key_pairs() -> Error {
    Error::usage("Google Cloud has no key pairs")
        .hint("gcluster needs none; a template's `key` may name a file of yours")
}

impl Gcp {
    pub(super) async fn region_names(&self) -> Result<Vec<String>> {
        Ok(items!("compute.regions.list", request!(self, regions.list)).filter_map(|it| it.name).collect())
    }

    async fn alias_row(&self, alias: &str) -> Result<Value> {
        let name = async |is_arm| match self.boot_image(alias, is_arm).await {
            Err(error) if error.kind == Kind::Usage => Ok(None),
            image => image.map(|it| Some(last(&it.path).to_owned())),
        };
        let (x86, arm) = tokio::try_join!(name(false), name(true))?;
        Ok(
            json!({ "alias": alias, "x86_64": x86, "arm64": arm, "has_gpu_driver": !images::lacks_driver(alias) }),
        )
    }
}

#[async_trait]
impl Account for Gcp {
    async fn rows(&self, listing: Listing) -> Result<Vec<Value>> {
        match listing {
            Listing::Instances => Ok(self.list_instances(None).await?.iter().map(instance_row).collect()),
            Listing::Regions => {
                Ok(self.region_names().await?.iter().map(|it| json!({ "region": it })).collect())
            }
            Listing::Zones => {
                Ok(self.catalog().await?.zones.iter().map(|it| json!({ "zone": it })).collect())
            }
            Listing::ImageAliases => try_join_all(images::aliases().map(|alias| self.alias_row(alias))).await,
            Listing::SpotRequests => Err(Error::usage("Google Cloud has no spot requests")
                .hint("`gcluster listinstances` shows which instances are spot")),
            Listing::KeyPairs => Err(no_key_pairs()),
        }
    }

    async fn console(&self, id: &str) -> Result<String> {
        let found = self.list_instances(None).await?;
        let Some(node) = found.iter().map(inventory::node).find(|node| node.id == id) else {
            return Err(Error::failed(format!("{} has no node {id}", self.location))
                .hint("Google keeps no console of an instance that is deleted; --region looks elsewhere"));
        };
        if node.is_off() {
            return Err(Error::failed(format!("{id} is off, and Google keeps a console only while it runs")));
        }
        let request = request!(self, instances.get_serial_port_output, node);
        Ok(read!("compute.instances.getSerialPortOutput", request)?.contents.unwrap_or_default())
    }

    async fn shared_images(&self) -> Result<Vec<Image>> {
        Err(Error::usage("Google Cloud cannot list the images that others have shared with you")
            .hint("`gcloud compute images list --project PROJECT` shows one project's"))
    }

    async fn import_key(&self, _: &str, _: &str, _: &Labels) -> Result<()> {
        Err(no_key_pairs())
    }

    async fn delete_key(&self, _: &str) -> Result<()> {
        Err(no_key_pairs())
    }
}
