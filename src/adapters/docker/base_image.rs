//! The node image: a base image with systemd, sshd and sudo added.

use super::command::{docker, says_missing};
use crate::adapters::short_hash;
use crate::model::{Error, Kind, Result};
use crate::ports::Events;

const DOCKERFILE: &str = include_str!("node.dockerfile");
const OFFICIAL_BASE: &str = "debian:12";
/// What `scripts/demo` makes, for machines that reach no registry.
const HOME_MADE_BASE: &str = "gcluster-base:debian-12";

pub async fn id_of(image: &str) -> Result<Option<String>> {
    match docker(&["image", "inspect", "--format={{.Id}}", "--", image]).run().await {
        Err(error) if says_missing(&error) => Ok(None),
        id => id.map(Some),
    }
}

pub async fn default_base() -> Result<String> {
    let home_made = id_of(OFFICIAL_BASE).await?.is_none() && id_of(HOME_MADE_BASE).await?.is_some();
    Ok(if home_made { HOME_MADE_BASE } else { OFFICIAL_BASE }.to_owned())
}

/// The node image's name, which changes with the base and the Dockerfile. It is built if absent.
pub async fn ensure(base: &str, events: &Events) -> Result<String> {
    let base_id = match id_of(base).await? {
        Some(id) => id,
        None => {
            events.status(format!("Pulling {base}"));
            let hint = "name an image that Docker has in `[local] base_image`, or make one with scripts/demo";
            docker(&["pull", "--", base]).slow().run().await.map_err(|error| with_hint(error, hint))?;
            id_of(base).await?.unwrap_or_default()
        }
    };
    let image = format!("gcluster-node:{}", short_hash(&(base_id + DOCKERFILE), 12));
    if id_of(&image).await?.is_none() {
        events.status(format!("Building the node image from {base}; this happens once"));
        let dockerfile = format!("FROM {base}\n{DOCKERFILE}");
        let build = docker(&["build", "--force-rm", "--tag", &image, "-"]).slow();
        let hint = "the base must be a Debian or Ubuntu image whose containers can reach its packages";
        build.input(dockerfile).run().await.map_err(|error| with_hint(error, hint))?;
    }
    Ok(image)
}

fn with_hint(error: Error, hint: &str) -> Error {
    if error.kind == Kind::Unavailable { error } else { error.hint(hint) }
}
