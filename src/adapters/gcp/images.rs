//! From a template's `image` to an image.

use super::Gcp;
use super::calls::{IgnoreStatus, read};
use crate::model::{Error, Result};

const DEEP_LEARNING: &str = "deep-learning";

/// The alias, the project, and the family for x86 and for Arm.
const ALIASES: [(&str, &str, &str, Option<&str>); 4] = [
    (DEEP_LEARNING, "deeplearning-platform-release", "common-cu129-ubuntu-2404-nvidia-580", None),
    ("ubuntu-24.04", "ubuntu-os-cloud", "ubuntu-2404-lts-amd64", Some("ubuntu-2404-lts-arm64")),
    ("ubuntu-22.04", "ubuntu-os-cloud", "ubuntu-2204-lts", Some("ubuntu-2204-lts-arm64")),
    ("debian-12", "debian-cloud", "debian-12", Some("debian-12-arm64")),
];

pub fn lacks_driver(name: &str) -> bool {
    name != DEEP_LEARNING && is_alias(name)
}

/// Deep Learning images with the driver 580 have NVIDIA's open modules.
pub fn has_open_driver(path: &str) -> bool {
    let branch = path.split_once("-nvidia-").and_then(|(_, rest)| rest.get(..3)?.parse::<u32>().ok());
    path.starts_with("projects/deeplearning-platform-release/") && branch >= Some(580)
}

pub fn aliases() -> impl Iterator<Item = &'static str> {
    ALIASES.iter().map(|alias| alias.0)
}

pub fn is_alias(name: &str) -> bool {
    aliases().any(|alias| alias == name)
}

pub struct BootImage {
    pub path: String,
    pub gib: u32,
}

impl Gcp {
    /// A family is resolved once, so that all nodes get the same image.
    pub(super) async fn boot_image(&self, name: &str, is_arm: bool) -> Result<BootImage> {
        let forms = "give deep-learning, ubuntu-24.04, ubuntu-22.04, debian-12, PROJECT/FAMILY, projects/PROJECT/global/images/NAME, or the name of an image of yours";
        let absent =
            || Error::usage(format!("Google Cloud has no image {name} for these machines")).hint(forms);
        let alias = ALIASES.iter().find(|alias| alias.0 == name);
        let (project, is_family, wanted) = match (alias, &name.split('/').collect::<Vec<_>>()[..]) {
            (Some(&(_, project, _, arm)), _) if is_arm => (project, true, arm.ok_or_else(absent)?),
            (Some(&(_, project, x86, _)), _) => (project, true, x86),
            (_, &[project, family] | &["projects", project, "global", "images", "family", family]) => {
                (project, true, family)
            }
            (_, &["projects", project, "global", "images", image]) => (project, false, image),
            (_, &[image]) => (self.project.as_str(), false, image),
            _ => return Err(absent()),
        };
        if !super::rules::is_name(wanted) {
            return Err(absent());
        }
        let client = self.session.images().await?;
        let image = if is_family {
            let request = client.get_from_family().set_project(project).set_family(wanted);
            read!("compute.images.getFromFamily", request)
        } else {
            read!("compute.images.get", client.get().set_project(project).set_image(wanted))
        };
        let image = image.unless(404)?.ok_or_else(absent)?;
        if (image.architecture.as_ref().and_then(|it| it.name()) == Some("ARM64")) != is_arm {
            let message = format!("the image {name} and the machine type are of different architectures");
            return Err(Error::usage(message).hint("an alias such as \"debian-12\" follows the type"));
        }
        let path = format!("projects/{project}/global/images/{}", image.name.unwrap_or_default());
        Ok(BootImage {
            path,
            gib: image.disk_size_gb.and_then(|gib| gib.try_into().ok()).unwrap_or_default(),
        })
    }
}
