//! `createvolume`, `listvolumes`, `resizevolume` and `removevolume`.

use std::sync::Arc;

use futures::future::join_all;

use super::{Env, NodeChoice};
use crate::engine::volumes;
use crate::model::{
    DiskSize, Error, NewVolume, Region, Result, Tags, Volume, Zone, check_throughput, error, names,
};
use crate::ports::Provider;

pub struct FoundVolume {
    pub provider: Arc<dyn Provider>,
    pub volume: Volume,
}

impl FoundVolume {
    /// The one that has it attached.
    pub fn cluster(&self) -> Option<&str> {
        self.volume.attachments.iter().find(|it| it.is_alive && !it.cluster.is_empty()).map(|it| &*it.cluster)
    }

    pub fn describe(&self) -> String {
        let Volume { id, gib, zone, .. } = &self.volume;
        let size = gib.map(|gib| format!(", {gib} GB")).unwrap_or_default();
        format!("{} ({id}{size}, in {zone})", self.volume.name()).trim_start().to_owned()
    }
}

/// gcluster's volumes, or else the one that has this id; and where it looked.
pub async fn list(env: &Env, id: Option<&str>) -> Result<(Vec<FoundVolume>, String)> {
    let list = async |provider: &Arc<dyn Provider>| {
        let volumes = match id {
            Some(id) if provider.storage().is_ok() => Vec::from_iter(provider.storage()?.volume(id).await?),
            _ => provider.volumes().await?,
        };
        Ok(volumes.into_iter().map(|volume| FoundVolume { provider: provider.clone(), volume }).collect())
    };
    env.list_everywhere(list, |it| (it.volume.name().to_owned(), it.volume.id.clone())).await
}

async fn find(env: &Env, wanted: &str) -> Result<FoundVolume> {
    let has_ids = env.flagged_location().is_none_or(|it| it.provider.has_machines);
    let configured = env.config.file.volume.get(wanted).and_then(|it| it.id.as_ref()).filter(|_| has_ids);
    let looks_like_id = wanted.starts_with("vol-") || wanted.contains('.');
    let id = configured.map(|id| id.0.as_str()).or(looks_like_id.then_some(wanted));
    let (mut found, locations) = list(env, id).await?;
    if id.is_none() {
        found.retain(|it| it.volume.name() == wanted);
    }
    match &found[..] {
        [] => Err(Error::failed(format!("there is no volume {wanted} in {locations}"))
            .hint("`gcluster listvolumes` shows what there is; --region and --profile look elsewhere")),
        [only] => {
            if id.is_none() {
                volumes::named(std::slice::from_ref(&only.volume), wanted, &only.provider.owner().await?)?;
            }
            Ok(found.remove(0))
        }
        several => Err(Error::usage(format!("more than one volume is called {wanted}"))
            .details(several.iter().map(FoundVolume::describe))
            .hint("give the id of the one that you mean")),
    }
}

pub async fn create(
    env: &Env,
    name: Option<String>,
    size: DiskSize,
    zone: Option<Zone>,
    throughput: Option<u32>,
    tags: Tags,
) -> Result<FoundVolume> {
    let name = name.unwrap_or_else(|| format!("volume-{}", &env.random.id()[..6]));
    if !names::is_valid(&name.replace('_', "-")) {
        return Err(Error::usage(format!("{name:?} cannot name a volume")).hint(names::NAME_RULE));
    }
    check_throughput(throughput, size)?;
    let (location, zone) = match (env.flagged_location(), zone) {
        (Some(location), _) => (location.clone(), location.region),
        (None, Some(Zone(zone))) => {
            let region =
                zone.trim_end_matches(char::is_alphabetic).trim_end_matches('-').parse::<Region>().ok();
            (env.config.providers.locate(env.regions.first().or(region.as_ref())), zone)
        }
        (None, None) => {
            return Err(Error::usage("in which zone?")
                .hint("name one, as in us-east-1a; or let `start` make the volume where it finds GPUs"));
        }
    };
    let provider = env.open(&location).await?;
    let owner = provider.owner().await?;
    if let Some(volume) = volumes::named(&provider.storage()?.volumes().await?, &name, &owner)? {
        return Err(Error::failed(format!("there is already a volume {name}: {}", volume.id))
            .hint("choose another name"));
    }
    let mut labels = volumes::labels(&name, &owner, None);
    labels.0.extend(tags.0);
    let new = NewVolume { zone, gib: size.gib, throughput, labels, token: env.random.id() };
    Ok(FoundVolume { volume: provider.storage()?.create(&new).await?, provider })
}

pub async fn resize(env: &Env, name: &str, size: DiskSize) -> Result<FoundVolume> {
    let mut found = find(env, name).await?;
    if found.volume.gib > Some(size.gib) {
        return Err(Error::usage(format!("the volume {} cannot shrink", found.describe()))
            .hint("make a smaller one, and copy the files across"));
    }
    if found.volume.gib != Some(size.gib) {
        found.provider.storage()?.grow(&found.volume, size.gib).await?;
        found.volume.gib = Some(size.gib);
    }
    let Some(cluster) = found.cluster() else {
        env.events.status("Its file system grows when a cluster next mounts it.");
        return Ok(found);
    };
    if let Err(Error { message, .. }) = grow_file_system(env, &found.volume, cluster).await {
        let retry = format!("`gcluster start {cluster}` tries again");
        env.events.warn(format!("its file system has not grown yet: {message}. {retry}"));
    }
    Ok(found)
}

async fn grow_file_system(env: &Env, volume: &Volume, cluster: &str) -> Result<()> {
    let session = env.log_in(&env.find(Some(cluster), false).await?, NodeChoice::MASTER).await?;
    let arguments = [volume.id.replace('-', ""), volume.gib.unwrap_or_default().to_string()];
    session.remote.as_root().ask(include_str!("grow-volume.sh"), &arguments, b"").await.map(drop)
}

pub async fn remove(env: &Env, names: &[String]) -> Result<Vec<FoundVolume>> {
    let mut chosen = error::all(join_all(names.iter().map(|wanted| find(env, wanted))).await)?;
    chosen.sort_by_key(|it| it.volume.id.clone());
    chosen.dedup_by_key(|it| it.volume.id.clone());
    if let Some((found, user)) = chosen.iter().find_map(|it| Some((it, it.volume.user()?))) {
        return Err(Error::failed(format!("the volume {} is in use by {user}", found.describe()))
            .hint("terminate that first"));
    }
    let loss =
        |it: &FoundVolume| format!("The volume {} will be deleted, with all files on it.", it.describe());
    env.confirm(&Vec::from_iter(chosen.iter().map(loss)), "Delete?").await?;
    let deletions = chosen.iter().map(async |it| it.provider.storage()?.delete(&it.volume).await);
    error::all(join_all(deletions).await)?;
    Ok(chosen)
}
