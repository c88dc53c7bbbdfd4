//! `createvolume`, `listvolumes`, `resizevolume` and `removevolume`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Globals;
use crate::model::{DiskSize, Error, Result, Tags, Zone};
use crate::ops::volumes::{self, FoundVolume};
use crate::ui;

#[derive(clap::Args)]
pub struct CreateArgs {
    /// Such as 100GB; a bare number is GB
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
    #[arg(short, long)]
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

fn to_json(found @ FoundVolume { provider, volume }: &FoundVolume) -> Value {
    let location = provider.location();
    json!({
        "name": Some(volume.name()).filter(|name| !name.is_empty()), "id": volume.id, "provider": location.provider.name,
        "region": location.region, "zone": volume.zone, "size_gb": volume.gib, "state": volume.state.to_string(),
        "owner": volume.owner(), "cluster": found.cluster(), "snapshot": volume.snapshot,
    })
}

pub async fn create(globals: &Globals, args: CreateArgs) -> Result<()> {
    let tags = args.tag.iter().map(|tag| tag.split_once('=').unwrap_or((tag, "")));
    let tags = BTreeMap::from_iter(tags.map(|(key, value)| (key.into(), value.into())));
    let tags = Tags::try_from(tags).map_err(Error::usage)?;
    let CreateArgs { name, size, zone, throughput, .. } = args;
    let made = volumes::create(&globals.lenient_env(), name, size, zone, throughput, tags).await?;
    globals.print(to_json(&made), format!("Made the volume {}.", made.describe()))?;
    let name = made.volume.name();
    let table = format!("[volume.{name}]\nsize = \"{size}\"\nmount = \"/{name}\"");
    globals.note(format!("To use it, add volumes = [\"{name}\"] to a template, and:\n{table}"));
    Ok(())
}

pub async fn list(globals: &Globals, args: ListArgs) -> Result<()> {
    let (mut found, locations) = volumes::list(&globals.lenient_env(), args.volume_id.as_deref()).await?;
    found.retain(|FoundVolume { volume, .. }| {
        let has_tag = |tag: &String| match tag.split_once('=') {
            Some((key, value)) => volume.labels.get(key) == Some(value),
            None => volume.labels.get(tag).is_some(),
        };
        args.name.as_ref().is_none_or(|name| name == volume.name())
            && args.size.is_none_or(|size| Some(size.gib) == volume.gib)
            && args.status.as_ref().is_none_or(|state| volume.state == state.into())
            && args.zone.as_ref().is_none_or(|zone| zone.0 == volume.zone)
            && args.tag.iter().all(has_tag)
    });
    let rows = found.iter().map(|FoundVolume { volume: it, .. }| {
        let size = ui::or_dash(it.gib.map(|gib| format!("{gib} GB")));
        ui::row![it.name(), it.id, it.zone, size, it.state, it.owner(), ui::or_dash(it.user())]
    });
    let text = match found.is_empty() {
        true => format!("There is no such volume in {locations}."),
        false => ui::table(&["NAME", "ID", "ZONE", "SIZE", "STATE", "OWNER", "USED BY"], rows),
    };
    globals.print(found.iter().map(to_json).collect(), text)
}

pub async fn resize(globals: &Globals, args: ResizeArgs) -> Result<()> {
    let found = volumes::resize(&globals.lenient_env(), &args.volume, args.size).await?;
    globals.print(to_json(&found), format!("The volume is now {}.", found.describe()))
}

pub async fn remove(globals: &Globals, args: RemoveArgs) -> Result<()> {
    let removed = volumes::remove(&globals.agreeing(args.confirm), &args.volumes).await?;
    let lines = removed.iter().map(|it| format!("Deleted the volume {}.", it.describe()));
    globals.print_lines(json!({ "deleted": Vec::from_iter(removed.iter().map(|it| &it.volume.id)) }), lines)
}
