//! Images: making them, `listimages` and `removeimage`.

mod builder;
pub mod make;

use std::sync::Arc;

use futures::future::try_join_all;
use serde_json::{Value, json};

use super::Globals;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::find::{Query, Search};
use crate::provider::ec2::Ec2;
use crate::provider::{self, Image, Place, Provider, labels};
use crate::ui;

#[derive(clap::Args)]
pub struct ListArgs {
    /// Instead, those that other accounts have shared with yours
    #[arg(short = 'x', long)]
    executable_by_me: bool,
}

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

fn to_json(image: &Image, place: &Place) -> Value {
    json!({
        "name": image.name, "id": image.id, "provider": place.provider, "region": place.region, "state": image.state,
        "size_gb": image.gib, "created": image.created, "owner": image.labels.get(labels::OWNER),
        "is_baked": image.labels.get(labels::RECIPE).is_some(), "description": image.description, "snapshots": image.snapshots,
    })
}

/// The account's images in every place that answers, and those places in words.
async fn search(globals: &Globals, config: &Config) -> Result<(Vec<(Arc<dyn Provider>, Image)>, String)> {
    let search = Search::run(&globals.places(config), config, Query::default()).await;
    search.failure().map_or(Ok(()), Err)?;
    let looks = search.searched.iter().map(async |place| {
        let provider = provider::open(place, config).await?;
        let images = provider.gallery().images(None).await?;
        Ok::<_, Error>(images.into_iter().map(|image| (provider.clone(), image)).collect::<Vec<_>>())
    });
    let mut found: Vec<_> = try_join_all(looks).await?.into_iter().flatten().collect();
    found.sort_by_key(|(_, image)| (image.name.clone(), image.id.clone()));
    // Two profiles may lead to one account.
    found.dedup_by_key(|(_, image)| image.id.clone());
    Ok((found, search.places()))
}

pub async fn list(globals: &Globals, args: ListArgs) -> Result<()> {
    let config = globals.lenient_config();
    let (rows, places): (Vec<Value>, _) = if args.executable_by_me {
        let ec2: Ec2 = super::account::open(globals, &config).await?;
        (
            ec2.shared_images().await?.iter().map(|image| to_json(image, ec2.place())).collect(),
            ec2.place().to_string(),
        )
    } else {
        let (found, places) = search(globals, &config).await?;
        (found.iter().map(|(provider, image)| to_json(image, provider.place())).collect(), places)
    };
    let columns = ["name", "id", "region", "state", "size_gb", "created", "owner", "description"];
    ui::rows(globals.json, &rows, &columns, &format!("There is no such image in {places}."))
}

pub async fn remove(globals: &Globals, args: RemoveArgs) -> Result<()> {
    let (found, places) = search(globals, &globals.lenient_config()).await?;
    let mut doomed = Vec::new();
    for wanted in &args.images {
        match found
            .iter()
            .filter(|(_, image)| image.id == *wanted || image.name == *wanted)
            .collect::<Vec<_>>()[..]
        {
            [only] => doomed.push(only),
            [] => {
                let error = Error::failed(format!("you have no image {wanted} in {places}"));
                return Err(error.hint(
                    "`gcluster listimages` shows what there is; --region and --profile look elsewhere",
                ));
            }
            _ => {
                return Err(Error::usage(format!("more than one image is called {wanted}"))
                    .hint("give its id, or --region"));
            }
        }
    }
    let describe = |(provider, image): &&(Arc<dyn Provider>, Image)| {
        let snapshots = match (&image.snapshots[..], args.keep_image_data) {
            ([], _) => String::new(),
            (ids, true) => format!(", but not {}", ids.join(", ")),
            (ids, false) => format!(", with {}", ids.join(", ")),
        };
        format!("{} ({}) in {}{snapshots}", image.name, image.id, provider.place())
    };
    let listing: Vec<String> = doomed.iter().map(describe).collect();
    if !args.pretend {
        if !globals.yes && !args.confirm {
            ui::confirm(
                &listing.iter().map(|it| format!("The image {it} will be deleted.")).collect::<Vec<_>>(),
                "Delete?",
            )?;
        }
        for (provider, image) in &doomed {
            provider.gallery().delete_image(&image.id, !args.keep_image_data).await?;
        }
    }
    if globals.json {
        return ui::json(
            &json!({ "deleted": Vec::from_iter(doomed.iter().map(|it| &it.1.id)), "pretend": args.pretend }),
        );
    }
    let verb = if args.pretend { "Would delete" } else { "Deleted" };
    listing.iter().try_for_each(|it| ui::result(ui::printable(&format!("{verb} the image {it}."))))
}
