//! Finding an image in which a template's plugins are already installed.

use data_encoding::HEXLOWER;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::ClusterTxn;
use super::propose::Resolving;
use crate::model::{Image, ImageName, NodeSpec, Plugin, Result, Template, labels};
use crate::ports::Launcher;

/// Stands for a base image with these plugins installed. None if they install nothing.
pub fn recipe(base: &str, plugins: &[Plugin], workers: &NodeSpec) -> Option<String> {
    let installs: Vec<String> = plugins.iter().filter_map(Plugin::install_hash).collect();
    // A driver suits only some GPUs.
    let gpus =
        plugins.iter().any(|it| it.installs_gpu_driver).then_some((&workers.instance_type, &workers.gpus));
    (!installs.is_empty())
        .then(|| HEXLOWER.encode(&Sha256::digest(json!([base, installs, gpus]).to_string())[..16]))
}

impl ClusterTxn {
    /// Gives each pool the baked image of its base, if the owner has one, and says so.
    pub(super) async fn resolve_baked(
        &self,
        template: &Template,
        plugins: &[Plugin],
        prefetched: Option<Resolving<'_>>,
    ) -> Result<(Box<dyn Launcher>, Vec<String>)> {
        let provider = self.provider();
        let plain = async {
            if let Some(begun) = prefetched {
                begun.await
            } else {
                provider.resolve_for(&self.record.name, template).await
            }
        };
        let installs = plugins.iter().any(|plugin| plugin.install_hash().is_some());
        let Some(store) = provider.image_store().ok().filter(|_| installs) else {
            return Ok((plain.await?, Vec::new()));
        };
        let (launcher, mut images) = tokio::try_join!(plain, store.images(Some(labels::RECIPE)))?;
        images.retain(|image| image.is_available() && image.labels.get(labels::OWNER) == Some(&self.owner));
        let (mut pools, mut notes) = (template.pools(), Vec::new());
        for (pool, base) in pools.iter_mut().zip(&launcher.preflight().images) {
            let recipe = recipe(base, plugins, if pool.is_master() { &template.workers } else { &pool.spec });
            let fits = |gib| {
                !provider.capabilities().has_machines || pool.spec.disk.is_none_or(|disk| disk.gib >= gib)
            };
            if let Some(image) =
                images.iter().find(|it| it.labels.get(labels::RECIPE) == recipe.as_deref() && fits(it.gib))
            {
                pool.spec.image = ImageName(image.id.clone());
                let Image { name, id, .. } = image;
                notes.push(format!(
                    "The baked image {name} ({id}) has the plugins installed, so that step is skipped."
                ));
            }
        }
        notes.dedup();
        let launcher = if notes.is_empty() {
            launcher
        } else {
            provider.resolve(&template.with_all_pools(pools)).await?
        };
        Ok((launcher, notes))
    }
}
