//! `createvolume`, `listvolumes`, `resizevolume` and `removevolume`.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use serde_json::{Value, json};

use super::Globals;
use super::access::Visit;
use crate::config::values::{DiskSize, Region, Tags, Zone};
use crate::config::{Config, check_throughput};
use crate::engine::volumes;
use crate::error::{self, Error, Result};
use crate::find::{Query, Search};
use crate::provider::{self, NewVolume, Provider, Volume};
use crate::{names, node, ui};

#[derive(clap::Args)]
pub struct CreateArgs {
    /// Such as 100GB; a bare number is GB
    #[arg(value_parser = parse_size)]
    size: DiskSize,
    /// Clusters that use the volume will be in this zone. Not needed with --local
    zone: Option<Zone>,
    /// The NAME of the [volume.NAME] table that will find it
    #[arg(short, long)]
    name: Option<String>,
    /// May be repeated
    #[arg(short, long, value_name = "KEY=VALUE")]
    tag: Vec<String>,
    /// MB a second, instead of the 125 that are included in the price
    #[arg(long, value_name = "MB")]
    throughput: Option<u32>,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only the volume of this name
    #[arg(short, long)]
    name: Option<String>,
    /// Only this volume, whoever made it
    #[arg(short, long, value_name = "ID")]
    volume_id: Option<String>,
    /// Only those of this size
    #[arg(short, long, value_parser = parse_size)]
    size: Option<DiskSize>,
    /// Only those in this state, such as available or in-use
    #[arg(short = 'S', long)]
    status: Option<String>,
    /// Only those in this zone
    #[arg(short, long)]
    zone: Option<Zone>,
    /// Only those with this tag
    #[arg(short, long, value_name = "KEY[=VALUE]")]
    tag: Vec<String>,
}

#[derive(clap::Args)]
pub struct ResizeArgs {
    /// Its name or id
    volume: String,
    /// The new, larger size
    #[arg(value_parser = parse_size)]
    size: DiskSize,
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// Their names or ids
    #[arg(required = true, value_name = "VOLUME")]
    volumes: Vec<String>,
    /// Do not ask; the same as --yes
    #[arg(short, long)]
    confirm: bool,
}

fn parse_size(text: &str) -> Result<DiskSize, String> {
    if text.parse::<f64>().is_ok() { format!("{text}GB").parse() } else { text.parse() }
}

struct Kept {
    provider: Arc<dyn Provider>,
    volume: Volume,
}

/// Each place that answers, with gcluster's volumes there, or else with the one that has this id.
async fn search(globals: &Globals, config: &Config, id: Option<&str>) -> Result<(Vec<Kept>, Search)> {
    let search = Search::run(&globals.places(config), config, Query::default()).await;
    if let Some(failure) = search.failure() {
        return Err(failure);
    }
    let looks = search.searched.iter().map(async |place| {
        let provider = provider::open(place, config).await?;
        let volumes = match id {
            Some(id) => Vec::from_iter(provider.store().volume(id).await?),
            None => provider.store().volumes().await?,
        };
        Ok(volumes.into_iter().map(|volume| Kept { provider: provider.clone(), volume }).collect::<Vec<_>>())
    });
    let mut found: Vec<Kept> = error::all(join_all(looks).await)?.into_iter().flatten().collect();
    found.sort_by_key(|it| (it.volume.name().to_owned(), it.volume.id.clone()));
    // Two profiles may lead to one account.
    found.dedup_by_key(|it| it.volume.id.clone());
    Ok((found, search))
}

async fn find(globals: &Globals, config: &Config, wanted: &str) -> Result<Kept> {
    let configured =
        config.file.volume.get(wanted).and_then(|table| table.id.as_ref()).filter(|_| !globals.local);
    let id = configured
        .map(|id| id.0.as_str())
        .or(Some(wanted).filter(|it| it.starts_with("vol-") || it.contains('.')));
    let (mut found, search) = search(globals, config, id).await?;
    if id.is_none() {
        found.retain(|it| it.volume.name() == wanted);
    }
    match &found[..] {
        [] => Err(Error::failed(format!("there is no volume {wanted} in {}", search.places()))
            .hint("`gcluster listvolumes` shows what there is; --region and --profile look elsewhere")),
        [only] => {
            if id.is_none() {
                volumes::named(std::slice::from_ref(&only.volume), wanted, &only.provider.owner().await?)?;
            }
            Ok(found.remove(0))
        }
        several => Err(Error::usage(format!("more than one volume is called {wanted}"))
            .details(several.iter().map(Kept::describe))
            .hint("give the id of the one that you mean")),
    }
}

impl Kept {
    fn describe(&self) -> String {
        let Volume { id, gib, zone, .. } = &self.volume;
        let size = gib.map(|gib| format!(", {gib} GB")).unwrap_or_default();
        format!("{} ({id}{size}, in {zone})", self.volume.name()).trim_start().to_owned()
    }

    fn to_json(&self) -> Value {
        let (volume, place) = (&self.volume, self.provider.place());
        let cluster =
            volume.holders.iter().find(|it| it.is_alive && !it.cluster.is_empty()).map(|it| &it.cluster);
        json!({
            "name": Some(volume.name()).filter(|name| !name.is_empty()), "id": volume.id, "provider": place.provider,
            "region": place.region, "zone": volume.zone, "size_gb": volume.gib, "state": volume.state,
            "owner": volume.owner(), "cluster": cluster, "snapshot": volume.snapshot,
        })
    }
}

pub async fn create(globals: &Globals, args: CreateArgs) -> Result<()> {
    let name = args.name.unwrap_or_else(|| format!("volume-{}", &names::random_id()[..6]));
    if !names::is_valid(&name.replace('_', "-")) {
        return Err(Error::usage(format!("{name:?} cannot name a volume")).hint(names::NAME_RULE));
    }
    check_throughput(args.throughput, args.size)?;
    let tags = args.tag.iter().map(|tag| tag.split_once('=').unwrap_or((tag, "")));
    let tags: BTreeMap<String, String> =
        tags.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    let tags = Tags::try_from(tags).map_err(Error::usage)?;

    let config = globals.lenient_config();
    let (place, zone) = match (globals.local, args.zone) {
        (true, _) => (provider::Place::local(), "local".to_owned()),
        (false, Some(Zone(zone))) => {
            let region =
                zone.trim_end_matches(char::is_alphabetic).trim_end_matches('-').parse::<Region>().ok();
            let place =
                globals.region.first().or(region.as_ref()).map(|region| globals.place_in(&config, region));
            (place.unwrap_or_else(|| globals.ec2_place(&config, None)), zone)
        }
        (false, None) => {
            return Err(Error::usage("in which zone?")
                .hint("name one, as in us-east-1a; or let `start` make the volume where it finds GPUs"));
        }
    };
    let provider = provider::open(&place, &config).await?;
    let owner = provider.owner().await?;
    if let Some(volume) = volumes::named(&provider.store().volumes().await?, &name, &owner)? {
        return Err(Error::failed(format!("there is already a volume {name}: {}", volume.id))
            .hint("choose another name"));
    }
    let mut labels = volumes::labels(&name, &owner, None);
    labels.0.extend(tags.0);
    let new = NewVolume {
        zone,
        gib: args.size.gib,
        throughput: args.throughput,
        labels,
        token: names::random_id(),
    };
    let made = Kept { volume: provider.store().create(&new).await?, provider };
    if globals.json {
        return ui::json(&made.to_json());
    }
    ui::result(format!("Made the volume {}.", made.describe()))?;
    ui::status(format!(
        "To use it, add volumes = [\"{name}\"] to a template, and:\n[volume.{name}]\nsize = \"{}\"\nmount = \"/{name}\"",
        args.size
    ));
    Ok(())
}

pub async fn list(globals: &Globals, args: ListArgs) -> Result<()> {
    let (mut found, search) = search(globals, &globals.lenient_config(), args.volume_id.as_deref()).await?;
    found.retain(|Kept { volume, .. }| {
        let has_tag = |tag: &String| match tag.split_once('=') {
            Some((key, value)) => volume.labels.get(key) == Some(value),
            None => volume.labels.get(tag).is_some(),
        };
        args.name.as_ref().is_none_or(|name| name == volume.name())
            && args.size.is_none_or(|size| Some(size.gib) == volume.gib)
            && args.status.as_ref().is_none_or(|state| *state == volume.state)
            && args.zone.as_ref().is_none_or(|zone| zone.0 == volume.zone)
            && args.tag.iter().all(has_tag)
    });
    if globals.json {
        return ui::json(&found.iter().map(Kept::to_json).collect());
    }
    if found.is_empty() {
        return ui::result(format!("There is no such volume in {}.", search.places()));
    }
    let rows = found.iter().map(|Kept { volume, .. }| {
        let (size, user) =
            (volume.gib.map_or("-".into(), |gib| format!("{gib} GB")), volume.user().unwrap_or("-".into()));
        [volume.name(), &volume.id, &volume.zone, &size, &volume.state, volume.owner(), &user]
            .map(str::to_owned)
            .to_vec()
    });
    ui::result(ui::table(&["NAME", "ID", "ZONE", "SIZE", "STATE", "OWNER", "USED BY"], rows))
}

pub async fn resize(globals: &Globals, args: ResizeArgs) -> Result<()> {
    let config = globals.lenient_config();
    let mut kept = find(globals, &config, &args.volume).await?;
    if kept.volume.gib > Some(args.size.gib) {
        return Err(Error::usage(format!("the volume {} cannot shrink", kept.describe()))
            .hint("make a smaller one, and copy the files across"));
    }
    if kept.volume.gib != Some(args.size.gib) {
        kept.provider.store().grow(&kept.volume, args.size.gib).await?;
        kept.volume.gib = Some(args.size.gib);
    }
    match kept.volume.holders.iter().find(|holder| holder.is_alive && !holder.cluster.is_empty()) {
        Some(holder) => {
            grow_in_place(globals, &config, &kept.volume, &holder.cluster).await.unwrap_or_else(|error| {
                ui::warn(format!(
                    "its file system has not grown yet: {}. `gcluster start {}` tries again",
                    error.message, holder.cluster
                ))
            })
        }
        None => ui::status("Its file system grows when a cluster next mounts it."),
    }
    match globals.json {
        true => ui::json(&kept.to_json()),
        false => ui::result(format!("The volume is now {}.", kept.describe())),
    }
}

async fn grow_in_place(globals: &Globals, config: &Config, volume: &Volume, cluster: &str) -> Result<()> {
    let visit =
        Visit::open(globals.find(config, Some(cluster), false).await?, config, "master", Some("root"))
            .await?;
    let arguments = [volume.id.replace('-', ""), volume.gib.unwrap_or_default().to_string()];
    visit.remote.ask(node::GROW_VOLUME, &arguments, b"").await.map(drop)
}

pub async fn remove(globals: &Globals, args: RemoveArgs) -> Result<()> {
    let config = globals.lenient_config();
    let mut doomed =
        error::all(join_all(args.volumes.iter().map(|wanted| find(globals, &config, wanted))).await)?;
    doomed.sort_by_key(|it| it.volume.id.clone());
    doomed.dedup_by_key(|it| it.volume.id.clone());
    for kept in &doomed {
        if let Some(user) = kept.volume.user() {
            return Err(Error::failed(format!("the volume {} is in use by {user}", kept.describe()))
                .hint("terminate that first"));
        }
    }
    if !globals.yes && !args.confirm {
        let loss =
            |kept: &Kept| format!("The volume {} will be deleted, with all files on it.", kept.describe());
        ui::confirm(&doomed.iter().map(loss).collect::<Vec<_>>(), "Delete?")?;
    }
    error::all(join_all(doomed.iter().map(|kept| kept.provider.store().delete(&kept.volume))).await)?;
    match globals.json {
        true => {
            ui::json(&json!({ "deleted": doomed.iter().map(|kept| &kept.volume.id).collect::<Vec<_>>() }))
        }
        false => {
            doomed.iter().try_for_each(|kept| ui::result(format!("Deleted the volume {}.", kept.describe())))
        }
    }
}
