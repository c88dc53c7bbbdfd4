//! Images: making them, `listimages` and `removeimage`.

mod builder;
mod make;

use std::sync::Arc;

pub use self::make::{bake, copy};
use crate::model::{Error, Image, Location, Result};
use crate::ops::{Env, account};
use crate::ports::Provider;

/// The account's images in every location that answers, and those locations in words.
async fn search(env: &Env) -> Result<(Vec<(Arc<dyn Provider>, Image)>, String)> {
    let list = async |provider: &Arc<dyn Provider>| {
        Ok(provider.images(None).await?.into_iter().map(|it| (provider.clone(), it)).collect())
    };
    env.list_everywhere(list, |(_, image)| (image.name.clone(), image.id.clone())).await
}

/// The account's own, or those that others have `shared` with it.
pub async fn list(env: &Env, shared: bool) -> Result<(Vec<(Location, Image)>, String)> {
    if !shared {
        let (found, locations) = search(env).await?;
        let images = found.into_iter().map(|(provider, it)| (provider.location().clone(), it));
        return Ok((images.collect(), locations));
    }
    let account = account::open(env, None).await?;
    let images = account.shared_images().await?.into_iter().map(|it| (account.location().clone(), it));
    Ok((images.collect(), account.location().to_string()))
}

/// Each image's id, and what goes in words.
type Removals = Vec<(String, String)>;

pub async fn remove(env: &Env, names: &[String], with_snapshots: bool, dry_run: bool) -> Result<Removals> {
    let (found, locations) = search(env).await?;
    let find = |wanted: &String| {
        let mut matches = found.iter().filter(|(_, image)| image.id == *wanted || image.name == *wanted);
        match (matches.next(), matches.next()) {
            (Some(only), None) => Ok(only),
            (None, _) => Err(Error::failed(format!("you have no image {wanted} in {locations}"))
                .hint("`gcluster listimages` shows what there is; --region and --profile look elsewhere")),
            _ => Err(Error::usage(format!("more than one image is called {wanted}"))
                .hint("give its id, or --region")),
        }
    };
    let chosen = names.iter().map(find).collect::<Result<Vec<_>>>()?;
    let listing = Vec::from_iter(chosen.iter().map(|(provider, image)| {
        let snapshots = match &image.snapshots[..] {
            [] => String::new(),
            ids if with_snapshots => format!(", with {}", ids.join(", ")),
            ids => format!(", but not {}", ids.join(", ")),
        };
        (image.id.clone(), format!("{} ({}) in {}{snapshots}", image.name, image.id, provider.location()))
    }));
    if !dry_run {
        let losses = listing.iter().map(|(_, it)| format!("The image {it} will be deleted."));
        env.confirm(&Vec::from_iter(losses), "Delete?").await?;
        for (provider, image) in chosen {
            provider.image_store()?.delete_image(&image.id, with_snapshots).await?;
        }
    }
    Ok(listing)
}
