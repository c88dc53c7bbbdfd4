//! `ebsimage`, `bake`, `listimages` and `removeimage`.

use serde_json::{Value, json};

use super::Globals;
use crate::model::{Image, Location, Result, labels, text};
use crate::ops::images;
use crate::ui;

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// Their ids or names
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<String>,
    /// Only say what would be deleted
    #[arg(short, long, visible_alias = "dry-run")]
    pretend: bool,
    /// Do not ask; the same as --yes
    #[arg(short, long)]
    confirm: bool,
    /// Keep their snapshots, which go on billing
    #[arg(short, long)]
    keep_image_data: bool,
}

#[derive(clap::Args)]
pub struct CopyArgs {
    /// A node's instance id, or a cluster
    #[arg(value_name = "INSTANCE|CLUSTER")]
    source: String,
    /// What to call the image; a template's `image` takes this name
    name: String,
    /// Of a cluster, this node instead of the master
    #[arg(short, long)]
    node: Option<String>,
    /// Shown by `listimages`
    #[arg(short, long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    description: String,
}

#[derive(clap::Args)]
pub struct BakeArgs {
    /// Default: the config's default template
    template: Option<String>,
    /// What to call the image, so that another template's `image` can build on it. Default: after the template
    #[arg(short, long)]
    name: Option<String>,
}

fn to_json(image: &Image, location: &Location) -> Value {
    json!({
        "name": image.name, "id": image.id, "provider": location.provider.name, "region": location.region, "state": image.state.to_string(),
        "size_gb": image.gib, "created": image.created, "owner": image.labels.get(labels::OWNER),
        "is_baked": image.labels.get(labels::RECIPE).is_some(), "description": image.description, "snapshots": image.snapshots,
    })
}

pub async fn list(globals: &Globals, shared: bool) -> Result<()> {
    let (found, locations) = images::list(&globals.lenient_env(), shared).await?;
    let rows = Vec::from_iter(found.iter().map(|(location, image)| to_json(image, location)));
    let columns = ["name", "id", "region", "state", "size_gb", "created", "owner", "description"];
    ui::rows(globals.json, &rows, &columns, &format!("There is no such image in {locations}."))
}

pub async fn remove(globals: &Globals, args: RemoveArgs) -> Result<()> {
    let env = globals.agreeing(args.confirm);
    let removed = images::remove(&env, &args.images, !args.keep_image_data, args.pretend).await?;
    let ids = Vec::from_iter(removed.iter().map(|(id, _)| id));
    let verb = if args.pretend { "Would delete" } else { "Deleted" };
    let lines = removed.iter().map(|(_, it)| text::printable(&format!("{verb} the image {it}.")));
    globals.print_lines(json!({ "deleted": ids, "pretend": args.pretend }), lines)
}

pub async fn copy(globals: &Globals, args: CopyArgs) -> Result<()> {
    let wanted = Image { name: args.name, description: args.description, ..Image::default() };
    let (image, location, user, has_home) =
        images::copy(&globals.lenient_env(), &args.source, args.node.as_deref(), wanted).await?;
    let note = match has_home {
        true => format!("The home of {user} is in it, less its keys, cloud credentials and shell history."),
        false => format!("The home of {user} is not in it, since that is not on this node's root disk."),
    };
    print(globals, &image, &location, ("has_home", has_home), &note)
}

pub async fn bake(globals: &Globals, args: BakeArgs) -> Result<()> {
    let (image, location, name, is_new) =
        images::bake(&globals.env()?, args.template.as_deref(), args.name.as_deref()).await?;
    let note = format!(
        "`gcluster start {name}` uses it for as long as the base image and the plugins stay as they are."
    );
    print(globals, &image, &location, ("is_new", is_new), &note)
}

/// `flag` is one more field of the JSON.
fn print(globals: &Globals, image: &Image, at: &Location, flag: (&str, bool), note: &str) -> Result<()> {
    let (mut document, Image { name, id, .. }) = (to_json(image, at), image);
    document[flag.0] = flag.1.into();
    globals.print(document, format!("The image {name} is {id}, in {at}.\n{note}"))?;
    let remove = format!("gcluster removeimage {id}");
    globals.note(format!("A template takes it as image = \"{name}\". It stays until `{remove}`."));
    Ok(())
}
