use serde_json::json;

use super::Globals;
use crate::model::Result;
use crate::ops::leftovers::{Leftover, leftovers};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// Look in every region that the account has enabled
    #[arg(long, conflicts_with_all = ["region", "local"])]
    all_regions: bool,
    /// Remove what is yours and belongs to no live or stopped cluster
    #[arg(long)]
    clean: bool,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let (found, locations, failure) = leftovers(&globals.lenient_env(), args.all_regions, args.clean).await?;
    report(globals, &found, &locations).and(failure)
}

fn report(globals: &Globals, leftovers: &[Leftover], locations: &str) -> Result<()> {
    if globals.json {
        let document = |it: &Leftover| {
            let location = it.provider.location();
            json!({
                "provider": location.provider.name, "region": location.region, "cluster": it.cluster, "owner": it.owner,
                "kind": it.kind, "id": it.id, "detail": it.detail, "monthly": it.monthly, "standing": it.standing,
                "cleanable": it.cleanable,
            })
        };
        return ui::json(&leftovers.iter().map(document).collect());
    }
    if leftovers.is_empty() {
        return ui::result(format!("Nothing that gcluster made is left in {locations}."));
    }
    let rows = leftovers.iter().map(|it| {
        let monthly = it.monthly.map_or("unknown".to_owned(), |price| format!("${price:.2}"));
        let region = &it.provider.location().region;
        ui::row![region, it.cluster, it.owner, it.standing, it.kind, it.id, it.detail, monthly]
    });
    let header = ["REGION", "CLUSTER", "OWNER", "STANDING", "KIND", "ID", "DETAIL", "MONTHLY"];
    let total = ui::total(leftovers.iter().map(|it| it.monthly));
    ui::result(format!("{}\nEach month, as it stands: {total}.", ui::table(&header, rows)))?;
    let advise = |applies: fn(&Leftover) -> bool, advice: &str| {
        if leftovers.iter().any(applies) {
            ui::status(advice);
        }
    };
    advise(|it| it.cleanable, "`gcluster leftovers --clean` removes your orphans.");
    advise(|it| it.kind == "volume", "`gcluster removevolume NAME` deletes a volume.");
    advise(
        |it| it.kind == "image" && it.standing == "data",
        "`gcluster removeimage NAME` deletes an image. It bills only for the blocks in use, so its figure is the most.",
    );
    advise(
        |it| it.standing != "orphan" && !["volume", "image"].contains(&it.kind),
        "`gcluster terminate NAME` removes a cluster, or says how to delete a disk that may hold data.",
    );
    Ok(())
}
