//! StarCluster's listings of an EC2 account, and `showconsole`.

use serde_json::{Value, json};

use super::Globals;
use crate::config::Config;
use crate::config::values::ProviderKind;
use crate::config::values::Region;
use crate::error::{Error, Result};
use crate::provider::Provider;
use crate::provider::ec2::Ec2;
use crate::ui;

#[derive(clap::Subcommand)]
pub enum Listing {
    /// List all of the account's instances, whoever launched them
    #[command(visible_alias = "lsi")]
    Listinstances {
        /// Also those that have just ended
        #[arg(short = 't', long)]
        show_terminated: bool,
    },
    /// List the account's spot requests
    #[command(visible_alias = "ls")]
    Listspots {
        /// Also those that are closed or cancelled
        #[arg(short = 'c', long)]
        show_closed: bool,
    },
    /// List the regions that the account has enabled
    #[command(visible_alias = "lr")]
    Listregions,
    /// List a region's zones
    #[command(visible_alias = "lz")]
    Listzones {
        /// The same as --region
        #[arg(short = 'r', value_name = "REGION")]
        of_region: Option<Region>,
    },
    /// Show today's id for each image alias
    #[command(visible_alias = "lp")]
    Listpublic,
    /// List the account's EC2 key pairs
    #[command(visible_alias = "lk")]
    Listkeypairs,
}

#[derive(clap::Args)]
pub struct ConsoleArgs {
    /// An instance's id, also of one that has just ended
    instance: String,
}

/// The one region that the flags or the config name.
pub async fn open(globals: &Globals, config: &Config) -> Result<Ec2> {
    match (globals.local, &globals.region[..]) {
        (true, _) => Err(Error::usage("this command is about an EC2 account").hint("remove --local")),
        (_, [_, _, ..]) => Err(Error::usage("this command takes one region")),
        (_, [region]) if region.provider() != ProviderKind::Ec2 => {
            Err(Error::usage("this command is about an EC2 account").hint("on Google Cloud, use gcloud"))
        }
        (_, regions) => Ec2::open(&globals.ec2_place(config, regions.first())).await,
    }
}

pub async fn list(globals: &Globals, listing: Listing) -> Result<()> {
    let config = globals.lenient_config();
    let ec2 = match &listing {
        Listing::Listzones { of_region: Some(region) } => {
            Ec2::open(&globals.ec2_place(&config, Some(region))).await?
        }
        _ => open(globals, &config).await?,
    };
    let unless = |mut rows: Vec<Value>, all: bool, states: &[&str]| {
        rows.retain(|row| all || !states.iter().any(|state| row["state"] == *state));
        rows
    };
    let (what, rows) = match listing {
        Listing::Listinstances { show_terminated } => {
            ("instance", unless(ec2.instance_rows().await?, show_terminated, &["terminated"]))
        }
        Listing::Listspots { show_closed } => {
            ("spot request", unless(ec2.spot_rows().await?, show_closed, &["closed", "cancelled"]))
        }
        Listing::Listregions => {
            let mut regions = ec2.regions().await?;
            regions.sort();
            ("region", regions.iter().map(|place| json!({ "region": place.region })).collect())
        }
        Listing::Listzones { .. } => ("zone", ec2.zone_rows().await?),
        Listing::Listpublic => ("alias", ec2.alias_rows().await?),
        Listing::Listkeypairs => ("key pair", ec2.key_rows().await?),
    };
    let columns: Vec<&str> = rows
        .first()
        .and_then(Value::as_object)
        .into_iter()
        .flat_map(|row| row.keys())
        .map(String::as_str)
        .collect();
    ui::rows(globals.json, &rows, &columns, &format!("There is no {what} in {}.", ec2.place()))
}

pub async fn show_console(globals: &Globals, args: ConsoleArgs) -> Result<()> {
    let output = open(globals, &globals.lenient_config()).await?.console(&args.instance).await?;
    if globals.json {
        return ui::json(&json!({ "id": args.instance, "output": output }));
    }
    if output.trim().is_empty() {
        ui::status("EC2 has no output of it yet; that can take some minutes.");
        return Ok(());
    }
    ui::result(ui::printable(output.replace("\r\n", "\n").trim_end()))
}
