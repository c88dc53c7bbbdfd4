//! From an alias, an id or a name to one image.

use aws_sdk_ec2::types::{DeviceType, ImageState};

use super::calls::{client, pages};
use super::catalog::ARM;
use super::errors::code;
use super::{Ec2, filter};
use crate::model::{Error, Result};

/// Each alias with its public SSM parameter. `{x86_64}` and `{amd64}` become `arm64` on Arm.
pub const ALIASES: [(&str, &str); 5] = [
    ("deep-learning", "deeplearning/ami/{x86_64}/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"),
    ("ubuntu-24.04", "canonical/ubuntu/server/24.04/stable/current/{amd64}/hvm/ebs-gp3/ami-id"),
    ("ubuntu-22.04", "canonical/ubuntu/server/22.04/stable/current/{amd64}/hvm/ebs-gp2/ami-id"),
    ("debian-12", "debian/release/12/latest/{amd64}"),
    ("al2023", "ami-amazon-linux-latest/al2023-ami-kernel-default-{x86_64}"),
];

#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub struct Ami {
    pub id: String,
    pub architecture: String,
    pub root_device: String,
    pub root_gib: u32,
    /// The image's other EBS disks.
    pub other_devices: Vec<String>,
}

pub fn is_alias(name: &str) -> bool {
    ALIASES.iter().any(|(alias, _)| *alias == name)
}

pub fn has_open_driver(name: &str) -> bool {
    name == ALIASES[0].0
}

pub fn lacks_driver(name: &str) -> bool {
    is_alias(name) && !has_open_driver(name)
}

impl Ec2 {
    /// An alias follows `architecture`; an id or a name has its own.
    pub(super) async fn image(&self, name: &str, architecture: &str) -> Result<Ami> {
        let request = self.client.describe_images();
        let request = match ALIASES.iter().find(|(alias, _)| *alias == name) {
            Some((_, parameter)) => request.image_ids(self.alias_id(name, parameter, architecture).await?),
            None if name.starts_with("ami-") => request.image_ids(name),
            // Anyone can publish an image under any name.
            None => request.owners("self").filters(filter("name", [name])),
        };
        let found = match pages!(request).await {
            Err(error) if code(&error).starts_with("InvalidAMIID") => Vec::new(),
            found => self.check("ec2:DescribeImages", found)?,
        };
        let Some(image) = found.first() else {
            let error = Error::usage(format!("{} has no image {name:?} that you may use", self.location));
            let hint =
                "an image's id holds in one region only; an alias such as \"deep-learning\" works in all";
            return Err(match name.starts_with("ami-") {
                true => error.hint(hint),
                false => error.suggest(name, ALIASES.map(|(alias, _)| alias)),
            });
        };
        let id = image.image_id().unwrap_or_default().to_owned();
        if let Some(state) = image.state().filter(|state| **state != ImageState::Available) {
            let error = Error::failed(format!("the image {id} is {state}"));
            return Err(error.hint("wait until it is available"));
        }
        if image.root_device_type() == Some(&DeviceType::InstanceStore)
            || image.platform().is_some_and(|os| os.as_str().eq_ignore_ascii_case("windows"))
        {
            return Err(Error::usage(format!("{id} is not a Linux image with an EBS root disk"))
                .hint("choose another `image`"));
        }
        let root_device = image.root_device_name().unwrap_or("/dev/sda1").to_owned();
        let disks = image.block_device_mappings().iter().filter_map(|it| it.device_name().zip(it.ebs()));
        let (root, others): (Vec<_>, Vec<_>) = disks.partition(|(device, _)| *device == root_device);
        Ok(Ami {
            id,
            architecture: image.architecture().map(ToString::to_string).unwrap_or_default(),
            root_gib: root.last().and_then(|(_, ebs)| ebs.volume_size()).unwrap_or_default().unsigned_abs(),
            root_device,
            other_devices: others.iter().map(|(device, _)| device.to_string()).collect(),
        })
    }

    pub(super) async fn alias_id(&self, alias: &str, parameter: &str, architecture: &str) -> Result<String> {
        let path = ["x86_64", "amd64"].iter().fold(format!("/aws/service/{parameter}"), |path, word| {
            path.replace(&format!("{{{word}}}"), if architecture == ARM { ARM } else { word })
        });
        let reply = client!(aws_sdk_ssm, &self.config).get_parameter().name(path).send().await;
        let reply = self.unless("ParameterNotFound", "ssm:GetParameter", reply)?.ok_or_else(|| {
            Error::usage(format!("{} has no {architecture} build of the image \"{alias}\"", self.location))
                .hint("choose another `image`, or an instance type of another architecture")
        })?;
        Ok(reply.parameter.and_then(|parameter| parameter.value).unwrap_or_default())
    }
}
