//! Images of containers. Each is one layer and has no settings, so nothing that was deleted lingers in it.

use std::process::Stdio;

use async_trait::async_trait;
use serde_json::Value;

use super::command::{docker, labels_of, says, says_missing};
use super::{Docker, text};
use crate::adapters::env;
use crate::model::{Error, ErrorContext, Image, Node, Result, labels};
use crate::ports::Images;

const DESCRIPTION: &str = "gcluster-description";

fn image(it: &Value) -> Image {
    let labels = labels_of(&it["Config"]["Labels"]);
    Image {
        id: text(&it["RepoTags"][0]).to_owned(),
        name: labels.get(labels::IMAGE).unwrap_or_default().to_owned(),
        description: labels.get(DESCRIPTION).unwrap_or_default().to_owned(),
        state: "available".into(),
        created: text(&it["Created"]).to_owned(),
        gib: it["Size"].as_u64().unwrap_or_default().div_ceil(1 << 30) as u32,
        snapshots: Vec::new(),
        labels,
    }
}

pub async fn with_label(label: &str) -> Result<Vec<Image>> {
    let listing =
        docker(&["image", "ls", "--filter=reference=gcluster-image", &format!("--filter=label={label}")]);
    Ok(listing.inspect_as("image").await?.iter().map(image).collect())
}

#[async_trait]
impl Images for Docker {
    async fn images(&self, label: Option<&str>) -> Result<Vec<Image>> {
        with_label(label.unwrap_or(labels::IMAGE)).await
    }

    async fn capture(&self, node: &Node, wanted: &Image) -> Result<Image> {
        const WHAT: &str = "`docker export` failed";
        let id = format!("gcluster-image:{}", &env::random_id()[..12]);
        let mut export = tokio::process::Command::new("docker");
        export.args(["export", &node.id]).stdout(Stdio::piped()).kill_on_drop(true);
        let mut export = export.spawn().context(WHAT)?;
        let files: Stdio =
            export.stdout.take().ok_or_else(|| Error::failed(WHAT))?.try_into().context(WHAT)?;
        let labels = wanted.labels.clone().with(DESCRIPTION, &wanted.description);
        let quoted = |text: &str| text.replace('\\', r"\\").replace('"', r#"\""#).replace('$', r"\$");
        let change = |(key, value): (&String, &String)| {
            format!("--change=LABEL \"{}\"=\"{}\"", quoted(key), quoted(value))
        };
        let import = docker(&["import", "--change=ENV container=docker"]).args(labels.0.iter().map(change));
        import.args(["-", &id]).slow().reading(files).run().await?;
        if !export.wait().await.context(WHAT)?.success() {
            self.delete_image(&id, true).await?;
            return Err(Error::failed(WHAT));
        }
        let made = with_label(labels::IMAGE).await?.into_iter().find(|image| image.id == id);
        made.ok_or_else(|| Error::failed(format!("Docker has lost the image {id}")))
    }

    async fn delete_image(&self, id: &str, _with_snapshots: bool) -> Result<()> {
        match docker(&["image", "rm", id]).run().await {
            Err(error) if says(&error, &["conflict"]) => {
                Err(error.hint("a cluster runs on it; terminate that first"))
            }
            Err(error) if !says_missing(&error) => Err(error),
            _ => Ok(()),
        }
    }
}
