//! Finding an image in which a template's plugins are already installed.

use data_encoding::HEXLOWER;
use futures::future::BoxFuture;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::config::values::Image;
use crate::config::{Machines, Template};
use crate::error::Result;
use crate::plugin::Plugin;
use crate::provider::{Provider, Site, labels};

/// Stands for a base image with these plugins installed. None if they install nothing.
pub fn recipe(base: &str, plugins: &[Plugin], workers: &Machines) -> Option<String> {
    let installs: Vec<String> = plugins.iter().filter_map(Plugin::install_hash).collect();
    // A driver suits only some GPUs.
    let gpus =
        plugins.iter().any(|it| it.installs_gpu_driver).then_some((&workers.instance_type, &workers.gpus));
    (!installs.is_empty())
        .then(|| HEXLOWER.encode(&Sha256::digest(json!([base, installs, gpus]).to_string())[..16]))
}

/// A survey in which each pool has the baked image of its base, if the owner has one, and what to say of that.
/// `plain` is the provider's survey of `template`.
pub async fn survey(
    provider: &dyn Provider,
    template: &Template,
    plugins: &[Plugin],
    owner: &str,
    plain: BoxFuture<'_, Result<Box<dyn Site>>>,
) -> Result<(Box<dyn Site>, Vec<String>)> {
    if !plugins.iter().any(|plugin| plugin.install_hash().is_some()) {
        return Ok((plain.await?, Vec::new()));
    }
    let (site, mut images) = tokio::try_join!(plain, provider.gallery().images(Some(labels::RECIPE)))?;
    images.retain(|image| image.is_available() && image.labels.get(labels::OWNER) == Some(owner));
    let (mut pools, mut notes) = (template.pools(), Vec::new());
    for (pool, base) in pools.iter_mut().zip(&site.survey().images) {
        let recipe = recipe(base, plugins, if pool.is_master() { &template.workers } else { &pool.machines });
        let fits =
            |gib| !provider.place().is_cloud() || pool.machines.disk.is_none_or(|disk| disk.gib >= gib);
        if let Some(image) =
            images.iter().find(|it| it.labels.get(labels::RECIPE) == recipe.as_deref() && fits(it.gib))
        {
            pool.machines.image = Image(image.id.clone());
            notes.push(format!(
                "The baked image {} ({}) has the plugins installed, so that step is skipped.",
                image.name, image.id
            ));
        }
    }
    notes.dedup();
    let Some(master) = pools.pop().filter(|_| !notes.is_empty()) else { return Ok((site, notes)) };
    let mut baked = Template { resized: Some(pools), ..template.clone() };
    baked.master.machines = master.machines;
    Ok((provider.survey(&baked).await?, notes))
}
