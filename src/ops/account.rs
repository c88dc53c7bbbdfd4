//! What concerns a whole account: listings, consoles, key pairs and access policies.

use std::path::Path;

use serde_json::Value;

use super::Env;
use super::selftest::{self, Selftest};
use crate::model::{Error, Labels, Location, ProviderName, Region, Result};
use crate::ports::{Account, Listing, PolicyKind};

/// In this region, or else the one that the flags or the config name.
pub(super) async fn open(env: &Env, region: Option<&Region>) -> Result<Box<dyn Account>> {
    if region.is_none() && env.regions.len() > 1 {
        return Err(Error::usage("this command takes one region"));
    }
    let (providers, flagged) = (&env.config.providers, env.flagged_location().filter(|_| region.is_none()));
    let region = region.or(env.regions.first());
    let of_project =
        providers.of_project_flag().filter(|it| region.is_none_or(|region| it.has_region(region)));
    let location = flagged.or(of_project.map(|it| it.locate(&providers.settings, region)));
    let location = location.unwrap_or_else(|| providers.locate(region));
    providers.named(location.provider.name)?.account(&location, &env.events).await
}

pub async fn list(env: &Env, listing: Listing, region: Option<&Region>) -> Result<(Vec<Value>, Location)> {
    let account = open(env, region).await?;
    Ok((account.rows(listing).await?, account.location().clone()))
}

pub async fn console(env: &Env, instance: &str) -> Result<String> {
    let providers = &env.config.providers;
    let owner = providers.backends.iter().find(|it| it.capabilities().is_billed && it.is_node_id(instance));
    let Some(owner) = owner.filter(|_| env.regions.len() < 2 && env.provider.is_none()) else {
        return open(env, None).await?.console(instance).await;
    };
    let region = env.regions.first().filter(|region| owner.has_region(region));
    owner.account(&owner.locate(&providers.settings, region), &env.events).await?.console(instance).await
}

pub fn policy(env: &Env, template: Option<&str>, for_selftest: bool, kind: &PolicyKind) -> Result<Value> {
    let providers = &env.config.providers;
    let (name, template) = if for_selftest {
        let flagged = providers.of_project_flag().map(|it| it.capabilities().name);
        let provider = flagged.or(providers.names().next()).map(|name| ProviderName(name.into()));
        ("selftest".to_owned(), selftest::template(env, &Selftest { provider, ..Default::default() })?)
    } else {
        env.template(template).map(|(name, template, _)| (name, template))?
    };
    providers.check_region(&providers.location_of(&template)?)?;
    providers.named(&template.provider.0)?.policy(&name, &template, kind, &env.events)
}

async fn key_names(account: &dyn Account) -> Result<Vec<String>> {
    let rows = account.rows(Listing::KeyPairs).await?;
    Ok(rows.iter().filter_map(|key| Some(key["name"].as_str()?.to_owned())).collect())
}

/// Where a key pair is, and the path of its key.
type KeyPlaces = (Location, String);

/// Unless it `imports` the key in `file`, it makes one there.
pub async fn create_key(env: &Env, name: &str, file: Option<&Path>, imports: bool) -> Result<KeyPlaces> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
    if !is_plain || !(1..=255).contains(&name.len()) {
        let error = Error::usage(format!("{name:?} cannot name a key pair"));
        return Err(error.hint("use letters, digits and -_.@"));
    }
    let imported = file.filter(|_| imports).map(|file| env.transport.public_key(file)).transpose()?;
    let made = env.random.key();
    let usual = || Some(std::env::home_dir()?.join(format!(".ssh/{name}.pem")));
    let path = file.map(Path::to_owned).or_else(usual).ok_or_else(|| Error::usage("name a file with -o"))?;
    let exists = || {
        Error::failed(format!("{} exists, and was left as it is", path.display()))
            .hint("name another file with -o, or use it with -i")
    };
    if imported.is_none() && path.symlink_metadata().is_ok() {
        return Err(exists());
    }

    let account = open(env, None).await?;
    let (known, owner) = tokio::try_join!(key_names(&*account), account.owner())?;
    if known.iter().any(|key| key == name) {
        return Err(Error::failed(format!("{} already has a key pair {name}", account.location()))
            .hint("choose another name"));
    }
    // The file comes first: a key pair without its private half would be of no use.
    if imported.is_none() && !env.files.create(&path, made.private_openssh().as_bytes())? {
        return Err(exists());
    }
    let labels = Labels::owned_by(&owner);
    let public = imported.unwrap_or_else(|| made.public().to_openssh());
    let path = std::path::absolute(&path).unwrap_or(path).display().to_string();
    let again = format!("the key is in {path}; `gcluster createkey {name} -i` with that file tries again");
    account.import_key(name, &public, &labels).await.map_err(|error| error.hint(again))?;
    Ok((account.location().clone(), path))
}

pub async fn remove_key(env: &Env, name: &str) -> Result<()> {
    let account = open(env, None).await?;
    // EC2 reports success for a name that it does not know.
    let (known, location) = (key_names(&*account).await?, account.location());
    if !known.iter().any(|key| key == name) {
        return Err(Error::failed(format!("{location} has no key pair {name}")).suggest(name, known));
    }
    let kept = "Your file, and running nodes, keep the key.";
    let loss = format!("The key pair {name} will be deleted from {location}. {kept}");
    env.confirm(&[loss], "Delete?").await?;
    account.delete_key(name).await
}
