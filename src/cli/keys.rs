//! `createkey` and `removekey`. gcluster itself needs no EC2 key pair; these are for those who keep one.

use std::path::PathBuf;

use serde_json::json;

use super::{Globals, account};
use crate::error::{Error, Result};
use crate::provider::Provider;
use crate::provider::labels::{self, Labels};
use crate::ssh::{self, KeyPair};
use crate::{state, ui};

#[derive(clap::Args)]
pub struct CreateArgs {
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
pub struct RemoveArgs {
    /// The key pair's name in EC2
    name: String,
    /// Do not ask; the same as --yes
    #[arg(short, long)]
    confirm: bool,
}

pub async fn create(globals: &Globals, args: CreateArgs) -> Result<()> {
    let name = &args.name;
    if !(1..=255).contains(&name.len())
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c))
    {
        return Err(
            Error::usage(format!("{name:?} cannot name a key pair")).hint("use letters, digits and -_.@")
        );
    }
    let (imported, made) =
        (args.import_key.as_deref().map(ssh::public_half_of).transpose()?, KeyPair::generate());
    let usual = || Some(std::env::home_dir()?.join(format!(".ssh/{name}.pem")));
    let path = args
        .import_key
        .or(args.output_file)
        .or_else(usual)
        .ok_or_else(|| Error::usage("name a file with -o"))?;
    let exists = || {
        Error::failed(format!("{} exists, and was left as it is", path.display()))
            .hint("name another file with -o, or use it with -i")
    };
    if imported.is_none() && path.symlink_metadata().is_ok() {
        return Err(exists());
    }

    let ec2 = account::open(globals, &globals.lenient_config()).await?;
    let (known, owner) = tokio::try_join!(ec2.key_rows(), ec2.owner())?;
    if known.iter().any(|key| key["name"] == *name) {
        return Err(Error::failed(format!("{} already has a key pair {name}", ec2.place()))
            .hint("choose another name"));
    }
    // The file comes first: a key pair without its private half would be of no use.
    if imported.is_none() && !state::create_file(&path, made.private_openssh().as_bytes())? {
        return Err(exists());
    }
    let labels = Labels::default().with(labels::FORMAT, labels::CURRENT_FORMAT).with(labels::OWNER, owner);
    let public = imported.unwrap_or_else(|| made.public().to_openssh());
    let path = std::path::absolute(&path).unwrap_or(path).display().to_string();
    let again = format!("the key is in {path}; `gcluster createkey {name} -i` with that file tries again");
    ec2.import_key(name, &public, &labels).await.map_err(|error| error.hint(again))?;

    if globals.json {
        return ui::json(&json!({ "name": name, "region": ec2.place().region, "path": path }));
    }
    ui::result(format!("The key pair {name} is in {}, and its key in {path}.", ec2.place()))?;
    ui::status(format!(
        "To log in with it, add key = \"{name}\" to a template, and:\n[key.\"{name}\"]\npath = {path:?}"
    ));
    Ok(())
}

pub async fn remove(globals: &Globals, args: RemoveArgs) -> Result<()> {
    let (ec2, name) = (account::open(globals, &globals.lenient_config()).await?, &args.name);
    // EC2 reports success for a name that it does not know.
    let known: Vec<String> =
        ec2.key_rows().await?.iter().filter_map(|key| Some(key["name"].as_str()?.to_owned())).collect();
    if !known.contains(name) {
        return Err(Error::failed(format!("{} has no key pair {name}", ec2.place())).suggest(name, known));
    }
    if !globals.yes && !args.confirm {
        ui::confirm(
            &[format!(
                "The key pair {name} will be deleted from {}. Your file, and running nodes, keep the key.",
                ec2.place()
            )],
            "Delete?",
        )?;
    }
    ec2.delete_key(name).await?;
    match globals.json {
        true => ui::json(&json!({ "deleted": [name] })),
        false => ui::result(format!("Deleted the key pair {name}.")),
    }
}
