//! The short-lived cluster of one node on which an image is prepared, so that no live node is ever scrubbed.

use std::fs::File;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use crate::cli::access::Books;
use crate::cli::{Globals, start, stop};
use crate::cluster::Cluster;
use crate::config::values::{OrOff, Span};
use crate::config::{Config, Machines, Template};
use crate::engine::{Interrupts, Scope, Teardown};
use crate::error::{Error, Kind, Result};
use crate::provider::labels::{self, Labels};
use crate::provider::{Image, Provider};
use crate::ssh::KeySource;
use crate::state::{Folder, Record};
use crate::{names, node, ui};

pub struct Builder<'a> {
    globals: &'a Globals,
    config: &'a Config,
    provider: &'a dyn Provider,
    /// The same each time for one image, so that a second try clears up after a killed one.
    cluster: String,
    /// The image's name, description and labels.
    pub wanted: Image,
    _lock: File,
}

/// EC2's rule, which also suits Docker's labels.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || " ()[]./-'@_".contains(c));
    if is_plain
        && (3..=128).contains(&name.len())
        && !name.starts_with("ami-")
        && !crate::provider::ec2::is_alias(name)
    {
        return Ok(());
    }
    Err(Error::usage(format!("{name:?} cannot name an image"))
        .hint("use 3 to 128 letters, digits, spaces and ()[]./-'@_, and not what could be an id or an alias"))
}

impl<'a> Builder<'a> {
    pub async fn open(
        globals: &'a Globals,
        config: &'a Config,
        provider: &'a dyn Provider,
        wanted: Image,
    ) -> Result<Self> {
        provider.gallery().check_name(&wanted.name)?;
        let (owner, images) = tokio::try_join!(provider.owner(), provider.gallery().images(None))?;
        let cluster =
            format!("image-{}", HEXLOWER.encode(&Sha256::digest(format!("{owner} {}", wanted.name))[..5]));
        let lock = Folder::of(provider.place(), &cluster)?.side_lock()?;
        let mut labels =
            wanted.labels.clone().with(labels::FORMAT, labels::CURRENT_FORMAT).with(labels::OWNER, owner);
        labels = labels.with(labels::IMAGE, &wanted.name).with(labels::RUN, &names::random_id()[..16]);
        let builder =
            Self { globals, config, provider, cluster, wanted: Image { labels, ..wanted }, _lock: lock };

        let namesake = images.iter().find(|image| image.name == builder.wanted.name);
        if namesake.is_none_or(Image::is_available) {
            builder.clear(&Interrupts::catch()?).await?;
        }
        match namesake {
            Some(Image { name, id, .. }) => {
                Err(Error::failed(format!("there is already an image {name}: {id}"))
                    .hint(format!("choose another name, or run `gcluster removeimage {id}`")))
            }
            None => Ok(builder),
        }
    }

    /// For a copy of a node's disk that still has its secrets. It goes with the builder.
    pub fn rough_copy(&self) -> Image {
        let name = format!("{}-rough-{}", self.cluster, &names::random_id()[..6]);
        Image {
            labels: self
                .wanted
                .labels
                .clone()
                .with(labels::CLUSTER, &self.cluster)
                .with(labels::IMAGE, &name),
            name,
            ..Image::default()
        }
    }

    /// Starts one such machine, on the template's network and with nothing else of it.
    pub async fn launch(
        &self,
        like: &Template,
        machines: Machines,
        key: KeySource,
    ) -> Result<(Cluster, Books)> {
        let mut template = Template {
            size: 1,
            min_size: 1,
            workers: machines.clone(),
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
            min_nodes: None,
            max_nodes: None,
            group: Vec::new(),
            resized: None,
            ..like.clone()
        };
        (template.master.machines, template.master.run_jobs) = (machines, None);
        let (place, name) = (self.provider.place(), self.cluster.as_str());
        let record = Record::new(name, place.clone(), labels::BUILDER, template, key);
        let (globals, config, args) = (self.globals, self.config, &start::Args::for_builder());
        start::Attempt {
            globals,
            args,
            config,
            name,
            wanted: Some(&record),
            rebooted: None,
            may_move_on: false,
        }
        .run(place)
        .await?;
        let cluster = self.look().await?;
        let books = Books::open(self.provider, &cluster, config, false).await?;
        Ok((cluster, books))
    }

    /// Listings may take a moment to show that the node is ready.
    async fn look(&self) -> Result<Cluster> {
        for _ in 0..120 {
            let cluster = Cluster::new(
                &self.cluster,
                self.provider.place(),
                self.provider.observe(Some(&self.cluster)).await?,
            );
            if cluster.state() == "ready" {
                return Ok(cluster);
            }
            tokio::time::sleep(self.provider.poll_interval()).await;
        }
        Err(Error::failed(format!("{} was ready, and no longer is", self.cluster)))
    }

    /// `secrets` are those of the cluster that the disk came from.
    pub async fn finish(
        &self,
        cluster: &Cluster,
        mut books: Books,
        secrets: Vec<String>,
        labels: Labels,
    ) -> Result<Image> {
        ui::status("Taking keys, histories and mounts off it");
        books.helm.run(&node::scrub(&secrets)).await?;
        let master = books.helm.master().clone();
        drop(books);
        stop::stop_master(self.provider, cluster.master().unwrap_or(&master)).await?;
        ui::status(format!("Saving the image {}", self.wanted.name));
        let mut wanted = self.wanted.clone();
        wanted.labels.0.extend(labels.0);
        let gallery = self.provider.gallery();
        gallery.await_image(gallery.capture(&master, &wanted).await?).await
    }

    /// Removes the builder, however `work` ends, and an image that is not whole.
    pub async fn supervise(&self, work: impl Future<Output = Result<Image>>) -> Result<Image> {
        let interrupts = Interrupts::catch()?;
        let outcome = interrupts.until(1, work).await;
        Interrupts::forgive();
        let tidy = async {
            if outcome.is_err() {
                let is_ours = |image: &&Image| {
                    image.name == self.wanted.name
                        && image.labels.get(labels::RUN) == self.wanted.labels.get(labels::RUN)
                };
                for image in self.provider.gallery().images(Some(labels::IMAGE)).await?.iter().filter(is_ours)
                {
                    self.provider.gallery().delete_image(&image.id, true).await?;
                }
            }
            Ok(())
        };
        let tidied = [tidy.await, self.clear(&interrupts).await];
        match (outcome, crate::error::all(tidied)) {
            (outcome, Ok(_)) => outcome,
            (Ok(image), Err(error)) => Err(error.detail(format!("the image {} itself is whole", image.id))),
            (Err(cause), Err(error)) => Err(Error { kind: Kind::Leftover, ..cause.and(error) }),
        }
    }

    async fn clear(&self, interrupts: &Interrupts) -> Result<()> {
        let mut teardown = Teardown::new(self.provider, &self.cluster, Scope::Whole, Vec::new(), Vec::new());
        teardown.run_until(interrupts, 1, Teardown::DEADLINE).await?;
        Folder::of(self.provider.place(), &self.cluster).map(|folder| folder.forget())
    }
}
