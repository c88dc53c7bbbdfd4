//! Commands about a whole cloud account: StarCluster's listings, consoles, key pairs and IAM policies.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::Globals;
use crate::model::{Region, Result, text};
use crate::ports::{Listing, PolicyKind};
use crate::{ops, ui};

#[derive(clap::Subcommand)]
pub enum Command {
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

pub async fn list(globals: &Globals, command: Command) -> Result<()> {
    let (what, listing, hidden, region): (_, _, &[&str], _) = match command {
        Command::Listinstances { show_terminated: all } => {
            ("instance", Listing::Instances, if all { &[] } else { &["terminated"] }, None)
        }
        Command::Listspots { show_closed: all } => {
            ("spot request", Listing::SpotRequests, if all { &[] } else { &["closed", "cancelled"] }, None)
        }
        Command::Listregions => ("region", Listing::Regions, &[], None),
        Command::Listzones { of_region } => ("zone", Listing::Zones, &[], of_region),
        Command::Listpublic => ("alias", Listing::ImageAliases, &[], None),
        Command::Listkeypairs => ("key pair", Listing::KeyPairs, &[], None),
    };
    let (mut rows, location) = ops::account::list(&globals.lenient_env(), listing, region.as_ref()).await?;
    rows.retain(|row| !hidden.iter().any(|state| row["state"] == *state));
    let first = rows.first().and_then(Value::as_object);
    let columns: Vec<&str> = first.iter().flat_map(|row| row.keys()).map(String::as_str).collect();
    ui::rows(globals.json, &rows, &columns, &format!("There is no {what} in {location}."))
}

pub async fn show_console(globals: &Globals, instance: &str) -> Result<()> {
    let output = ops::account::console(&globals.lenient_env(), instance).await?;
    if globals.json {
        return ui::json(&json!({ "id": instance, "output": output }));
    }
    if output.trim().is_empty() {
        ui::status("There is no output of it yet; that can take some minutes.");
        return Ok(());
    }
    ui::result(text::printable(output.replace("\r\n", "\n").trim_end()))
}

#[derive(clap::Args)]
pub struct CreateKeyArgs {
    /// The key pair's name in EC2
    name: String,
    /// The new file for its private half. Default: ~/.ssh/NAME.pem
    #[arg(short, long, value_name = "FILE")]
    output_file: Option<PathBuf>,
    /// Make no key, and take the public half of this RSA or ed25519 one
    #[arg(short, long, value_name = "FILE", conflicts_with = "output_file")]
    import_key: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct RemoveKeyArgs {
    /// The key pair's name in EC2
    name: String,
    /// Do not ask; the same as --yes
    #[arg(short, long)]
    confirm: bool,
}

/// gcluster itself needs no key pair; this is for those who keep one.
pub async fn create_key(globals: &Globals, args: CreateKeyArgs) -> Result<()> {
    let (name, file) = (&args.name, args.import_key.as_deref().or(args.output_file.as_deref()));
    let (location, path) =
        ops::account::create_key(&globals.lenient_env(), name, file, args.import_key.is_some()).await?;
    let document = json!({ "name": name, "region": location.region, "path": path });
    globals.print(document, format!("The key pair {name} is in {location}, and its key in {path}."))?;
    let table = format!("[key.\"{name}\"]\npath = {path:?}");
    globals.note(format!("To log in with it, add key = \"{name}\" to a template, and:\n{table}"));
    Ok(())
}

pub async fn remove_key(globals: &Globals, RemoveKeyArgs { name, confirm }: RemoveKeyArgs) -> Result<()> {
    ops::account::remove_key(&globals.agreeing(confirm), &name).await?;
    globals.print(json!({ "deleted": [name] }), format!("Deleted the key pair {name}."))
}

#[derive(clap::Args)]
pub struct PolicyArgs {
    /// Default: the config's default template
    template: Option<String>,
    /// Print the policy of a node's role instead, for an `instance_profile` or a `service_account` of your own
    #[arg(long, value_parser = ["master", "worker"])]
    role: Option<String>,
    /// Print a second policy instead, which the commands for images, key pairs and consoles also need
    #[arg(long, conflicts_with = "role")]
    images: bool,
    /// Print the policy that `selftest` needs, in the default template's region and network
    #[arg(long, conflicts_with_all = ["template", "role", "images"])]
    selftest: bool,
    /// The cluster that the master's role is for. Default: one with the template's name
    #[arg(long, value_name = "NAME", requires = "role")]
    cluster: Option<String>,
}

pub fn policy(globals: &Globals, args: PolicyArgs) -> Result<()> {
    let kind = match args.role {
        Some(role) => PolicyKind::Role { is_master: role == "master", cluster: args.cluster },
        None if args.images => PolicyKind::Images,
        None => PolicyKind::User,
    };
    ui::json(&ops::account::policy(&globals.env()?, args.template.as_deref(), args.selftest, &kind)?)
}
