//! The short-lived cluster of one node on which an image is prepared, so that no live node is ever scrubbed.

use std::sync::Arc;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use crate::engine::{ClusterAccess, Scope, Teardown, stop_master};
use crate::model::{
    Error, Image, KeySource, Kind, Labels, NodeSpec, OrOff, Result, Span, Template, error, labels,
};
use crate::ops::start::{Attempt, Caller, Options};
use crate::ops::{Env, Found};
use crate::ports::{Guard, Interrupts, Provider, Request};

pub struct Builder<'a> {
    env: &'a Env,
    provider: &'a Arc<dyn Provider>,
    /// The same each time for one image, so that a second try clears up after a killed one.
    cluster: String,
    /// The image's name, description and labels.
    pub wanted: Image,
    _lock: Guard,
}

/// EC2's rule, which also suits Docker's labels.
pub fn check_name(env: &Env, name: &str) -> Result<()> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || " ()[]./-'@_".contains(c));
    let is_alias = env.config.providers.backends.iter().any(|it| it.is_image_alias(name));
    if is_plain && (3..=128).contains(&name.len()) && !name.starts_with("ami-") && !is_alias {
        return Ok(());
    }
    Err(Error::usage(format!("{name:?} cannot name an image"))
        .hint("use 3 to 128 letters, digits, spaces and ()[]./-'@_, and not what could be an id or an alias"))
}

impl<'a> Builder<'a> {
    pub async fn open(env: &'a Env, provider: &'a Arc<dyn Provider>, wanted: Image) -> Result<Self> {
        provider.image_store()?.check_name(&wanted.name)?;
        let (owner, images) = tokio::try_join!(provider.owner(), provider.image_store()?.images(None))?;
        let cluster =
            format!("image-{}", HEXLOWER.encode(&Sha256::digest(format!("{owner} {}", wanted.name))[..5]));
        let lock = env.state(&provider.location().region, &cluster)?.side_lock()?;
        let run = env.random.id();
        let labels = Labels::owned_by(&owner).with(labels::IMAGE, &wanted.name).with(labels::RUN, &run[..16]);
        let builder = Self { env, provider, cluster, wanted: Image { labels, ..wanted }, _lock: lock };

        let existing = images.iter().find(|image| image.name == builder.wanted.name);
        if existing.is_none_or(Image::is_available) {
            builder.clear(&env.system.interrupts()?).await?;
        }
        let Some(Image { name, id, .. }) = existing else { return Ok(builder) };
        Err(Error::failed(format!("there is already an image {name}: {id}"))
            .hint(format!("choose another name, or run `gcluster removeimage {id}`")))
    }

    /// For a copy of a node's disk that still has its secrets. It goes with the builder.
    pub fn temporary_copy(&self) -> Image {
        let name = format!("{}-rough-{}", self.cluster, &self.env.random.id()[..6]);
        let labels = self.wanted.labels.clone().with(labels::CLUSTER, &self.cluster);
        Image { labels: labels.with(labels::IMAGE, &name), name, ..Image::default() }
    }

    /// Starts one such node, on the template's network and with nothing else of it.
    pub async fn launch(&self, like: &Template, spec: NodeSpec, key: KeySource) -> Result<()> {
        let spec = NodeSpec { reservation: None, ..spec };
        let mut template = Template {
            size: 1,
            min_size: 1,
            workers: spec.clone(),
            share_home: false,
            plugins: Vec::new(),
            ports: Vec::new(),
            user_data: Vec::new(),
            idle_timeout: OrOff(Some(Span::minutes(30))),
            max_lifetime: Some(Span::minutes(6 * 60)),
            budget: None,
            placement_group: false,
            efa: false,
            volumes: Vec::new(),
            buckets: Vec::new(),
            heal: false,
            notify: Vec::new(),
            min_nodes: None,
            max_nodes: None,
            group: Vec::new(),
            resized: None,
            ..like.clone()
        };
        (template.master.spec, template.master.run_jobs) = (spec, None);
        let (location, name) = (self.provider.location(), self.cluster.as_str());
        let record = self.env.new_record(name, location, labels::BUILDER, template, key);
        let options = Options { caller: Caller::Command, without_plugins: true, ..Options::default() };
        Attempt { env: self.env, name, wanted: Some(&record), options }.run(location).await.map(drop)
    }

    /// `secrets` are those of the cluster that the disk came from.
    pub async fn finish(&self, secrets: &[String], labels: Labels) -> Result<Image> {
        self.env.events.status("Taking keys, histories and mounts off it");
        let access = self.access().await?;
        access.view().await?.master.call(Request::Scrub(secrets)).await?;
        let master = access.cluster.node("master")?;
        stop_master(&**self.provider, master).await?;
        self.env.events.status(format!("Saving the image {}", self.wanted.name));
        let (store, mut wanted) = (self.provider.image_store()?, self.wanted.clone());
        wanted.labels.0.extend(labels.0);
        store.await_image(store.capture(master, &wanted).await?).await
    }

    pub async fn access(&self) -> Result<ClusterAccess> {
        self.env.connect(&Found::once_ready(self.provider, &self.cluster).await?).await
    }

    /// Removes the builder, however `work` ends, and an image that is not whole.
    pub async fn supervise(&self, work: impl Future<Output = Result<Image>>) -> Result<Image> {
        let interrupts = self.env.system.interrupts()?;
        let outcome = interrupts.until(1, work).await;
        interrupts.reset();
        let partial = if outcome.is_err() { self.delete_partial_image().await } else { Ok(()) };
        let cleanup = [partial, self.clear(&interrupts).await];
        match (outcome, error::all(cleanup)) {
            (outcome, Ok(_)) => outcome,
            (Ok(image), Err(error)) => Err(error.detail(format!("the image {} itself is whole", image.id))),
            (Err(cause), Err(error)) => Err(cause.and(error).with_kind(Kind::Leftover)),
        }
    }

    async fn delete_partial_image(&self) -> Result<()> {
        let (store, run) = (self.provider.image_store()?, self.wanted.labels.get(labels::RUN));
        for image in store.images(Some(labels::IMAGE)).await? {
            if image.name == self.wanted.name && image.labels.get(labels::RUN) == run {
                store.delete_image(&image.id, true).await?;
            }
        }
        Ok(())
    }

    async fn clear(&self, interrupts: &Interrupts) -> Result<()> {
        let teardown = Teardown::new(&self.env.events, &**self.provider, &self.cluster, Scope::Whole);
        teardown.finish(interrupts).await?;
        self.env.state(&self.provider.location().region, &self.cluster).map(|state| state.forget())
    }
}
