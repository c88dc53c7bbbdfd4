//! What an account has in a region, whoever made it, as rows for a listing.

use aws_sdk_ec2::primitives::Blob;
use aws_sdk_ec2::types::ResourceType;
use data_encoding::BASE64;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::catalog::{ARM, X86};
use super::errors::code;
use super::{Ec2, filter, images, inventory, labels_of, tag_specification};
use crate::error::{Error, Kind, Result};
use crate::provider::labels::{self, Labels};

impl Ec2 {
    pub async fn instance_rows(&self) -> Result<Vec<Value>> {
        let states = ["pending", "running", "stopping", "stopped", "shutting-down", "terminated"];
        let row = |instance: aws_sdk_ec2::types::Instance| {
            let node = inventory::node(&instance);
            let cluster = node.labels.get(labels::CLUSTER);
            json!({
                "id": node.id, "cluster": cluster, "name": cluster.map(|_| node.name()).or(node.labels.get("Name").map(str::to_owned)),
                "instance_type": node.instance_type, "market": node.market, "state": node.state.to_string(), "zone": node.zone,
                "public_ip": node.public_ip, "private_ip": node.private_ip, "image": instance.image_id(),
            })
        };
        Ok(self.describe(filter("instance-state-name", states)).await?.map(row).collect())
    }

    pub async fn spot_rows(&self) -> Result<Vec<Value>> {
        let found =
            self.client.describe_spot_instance_requests().into_paginator().items().send().try_collect().await;
        let rows = found.map_err(self.failure("ec2:DescribeSpotInstanceRequests"))?.into_iter().map(|it| {
            json!({
                "id": it.spot_instance_request_id(), "cluster": labels_of(it.tags()).get(labels::CLUSTER),
                "state": it.state().map(|it| it.as_str()), "type": it.r#type().map(|it| it.as_str()),
                "instance_type": it.launch_specification().and_then(|it| it.instance_type()).map(|it| it.as_str()),
                "max_price": it.spot_price().and_then(|price| price.parse::<f64>().ok()), "instance": it.instance_id(),
            })
        });
        Ok(rows.collect())
    }

    pub async fn zone_rows(&self) -> Result<Vec<Value>> {
        let found = self
            .client
            .describe_availability_zones()
            .send()
            .await
            .map_err(self.failure("ec2:DescribeAvailabilityZones"))?;
        let rows = found.availability_zones().iter().map(|it| {
            json!({ "zone": it.zone_name(), "zone_id": it.zone_id(), "state": it.state().map(|it| it.as_str()) })
        });
        Ok(rows.collect())
    }

    /// Today's id of each alias, where the region has one.
    pub async fn alias_rows(&self) -> Result<Vec<Value>> {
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

    pub async fn key_rows(&self) -> Result<Vec<Value>> {
        let found =
            self.client.describe_key_pairs().send().await.map_err(self.failure("ec2:DescribeKeyPairs"))?;
        let rows = found.key_pairs().iter().map(|it| {
            json!({
                "name": it.key_name(), "id": it.key_pair_id(), "type": it.key_type().map(|it| it.as_str()),
                "fingerprint": it.key_fingerprint(), "owner": labels_of(it.tags()).get(labels::OWNER),
            })
        });
        Ok(rows.collect())
    }

    pub async fn import_key(&self, name: &str, public: &str, labels: &Labels) -> Result<()> {
        let request = self.client.import_key_pair().key_name(name).public_key_material(Blob::new(public));
        let request = request.tag_specifications(tag_specification(ResourceType::KeyPair, labels));
        request.send().await.map(drop).map_err(self.failure("ec2:ImportKeyPair"))
    }

    pub async fn delete_key(&self, name: &str) -> Result<()> {
        self.client
            .delete_key_pair()
            .key_name(name)
            .send()
            .await
            .map(drop)
            .map_err(self.failure("ec2:DeleteKeyPair"))
    }

    /// The last 64 KB, or nothing if EC2 has none yet.
    pub async fn console(&self, id: &str) -> Result<String> {
        let ask = |latest| self.client.get_console_output().instance_id(id).set_latest(latest).send();
        // Only a Nitro instance gives what it has printed just now.
        let reply = match ask(Some(true)).await {
            Err(error) if code(&error) == "UnsupportedOperation" => ask(None).await,
            reply => reply,
        };
        match reply {
            Err(error) if code(&error).starts_with("InvalidInstanceID") => {
                Err(Error::failed(format!("{} has no instance {id}", self.place))
                    .hint("`gcluster listinstances` lists them"))
            }
            reply => {
                let encoded = reply.map_err(self.failure("ec2:GetConsoleOutput"))?.output.unwrap_or_default();
                let bytes = BASE64.decode(encoded.split_whitespace().collect::<String>().as_bytes());
                Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
            }
        }
    }
}
