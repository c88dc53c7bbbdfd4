//! What an account has in a region, whoever made it, as rows for a listing.

use std::collections::BTreeSet;

use async_trait::async_trait;
use aws_sdk_ec2::primitives::Blob;
use aws_sdk_ec2::types::{Instance, ResourceType};
use data_encoding::BASE64;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::calls::pages;
use super::catalog::{ARM, X86};
use super::errors::code;
use super::{Ec2, filter, images, inventory, labels_of, tag_specification};
use crate::model::{Error, Image, Kind, Labels, Result, labels};
use crate::ports::{Account, Listing};

impl Ec2 {
    async fn instance_rows(&self) -> Result<Vec<Value>> {
        let states = ["pending", "running", "stopping", "stopped", "shutting-down", "terminated"];
        let row = |instance: &Instance| {
            let node = inventory::node(instance);
            let cluster = node.labels.get(labels::CLUSTER);
            json!({
                "id": node.id, "cluster": cluster, "name": cluster.map(|_| node.name()).or(node.labels.get("Name").map(str::to_owned)),
                "instance_type": node.instance_type, "market": node.market, "state": node.state.to_string(), "zone": node.zone,
                "public_ip": node.public_ip, "private_ip": node.private_ip, "image": instance.image_id(),
            })
        };
        Ok(self.describe(filter("instance-state-name", states)).await?.iter().map(row).collect())
    }

    async fn spot_rows(&self) -> Result<Vec<Value>> {
        let found = pages!(self.client.describe_spot_instance_requests()).await;
        let rows = self.check("ec2:DescribeSpotInstanceRequests", found)?.into_iter().map(|it| {
            json!({
                "id": it.spot_instance_request_id(), "cluster": labels_of(it.tags()).get(labels::CLUSTER),
                "state": it.state().map(|it| it.as_str()), "type": it.r#type().map(|it| it.as_str()),
                "instance_type": it.launch_specification().and_then(|it| it.instance_type()).map(|it| it.as_str()),
                "max_price": it.spot_price().and_then(|price| price.parse::<f64>().ok()), "instance": it.instance_id(),
            })
        });
        Ok(rows.collect())
    }

    async fn zone_rows(&self) -> Result<Vec<Value>> {
        let rows = self.zones().await?.into_iter().map(|it| {
            json!({ "zone": it.zone_name(), "zone_id": it.zone_id(), "state": it.state().map(|it| it.as_str()) })
        });
        Ok(rows.collect())
    }

    /// Today's id of each alias, where the region has one.
    async fn alias_rows(&self) -> Result<Vec<Value>> {
        let rows = images::ALIASES.iter().map(async |(alias, parameter)| {
            let id = async |architecture| match self.alias_id(alias, parameter, architecture).await {
                Err(error) if error.kind == Kind::Usage => Ok(None),
                id => id.map(Some),
            };
            let (x86, arm) = tokio::try_join!(id(X86), id(ARM))?;
            Ok(json!({ "alias": alias, "x86_64": x86, "arm64": arm, "has_gpu_driver": !images::lacks_driver(alias) }))
        });
        try_join_all(rows).await
    }

    async fn key_rows(&self) -> Result<Vec<Value>> {
        let found = self.check("ec2:DescribeKeyPairs", self.client.describe_key_pairs().send().await)?;
        let rows = found.key_pairs().iter().map(|it| {
            json!({
                "name": it.key_name(), "id": it.key_pair_id(), "type": it.key_type().map(|it| it.as_str()),
                "fingerprint": it.key_fingerprint(), "owner": labels_of(it.tags()).get(labels::OWNER),
            })
        });
        Ok(rows.collect())
    }
}

#[async_trait]
impl Account for Ec2 {
    async fn rows(&self, listing: Listing) -> Result<Vec<Value>> {
        match listing {
            Listing::Instances => self.instance_rows().await,
            Listing::SpotRequests => self.spot_rows().await,
            Listing::Zones => self.zone_rows().await,
            Listing::ImageAliases => self.alias_rows().await,
            Listing::KeyPairs => self.key_rows().await,
            Listing::Regions => {
                let regions = BTreeSet::from_iter(self.regions().await?);
                Ok(regions.iter().map(|location| json!({ "region": location.region })).collect())
            }
        }
    }

    async fn shared_images(&self) -> Result<Vec<Image>> {
        self.list_images(self.client.describe_images().executable_users("self")).await
    }

    async fn import_key(&self, name: &str, public: &str, labels: &Labels) -> Result<()> {
        let request = self.client.import_key_pair().key_name(name).public_key_material(Blob::new(public));
        let request = request.tag_specifications(tag_specification(ResourceType::KeyPair, labels));
        self.check("ec2:ImportKeyPair", request.send().await).map(drop)
    }

    async fn delete_key(&self, name: &str) -> Result<()> {
        self.check("ec2:DeleteKeyPair", self.client.delete_key_pair().key_name(name).send().await).map(drop)
    }

    async fn console(&self, id: &str) -> Result<String> {
        let ask = |latest| self.client.get_console_output().instance_id(id).set_latest(latest).send();
        // Only a Nitro instance gives what it has printed just now.
        let reply = match ask(Some(true)).await {
            Err(error) if code(&error) == "UnsupportedOperation" => ask(None).await,
            reply => reply,
        };
        if reply.as_ref().is_err_and(|error| code(error).starts_with("InvalidInstanceID")) {
            return Err(Error::failed(format!("{} has no instance {id}", self.location))
                .hint("`gcluster listinstances` lists them"));
        }
        let encoded = self.check("ec2:GetConsoleOutput", reply)?.output.unwrap_or_default();
        let bytes = BASE64.decode(encoded.split_whitespace().collect::<String>().as_bytes());
        Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
    }
}
