//! The providers that this build has.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::{Events, Provider};
use crate::model::spelling::kebab_case;
use crate::model::{
    Capabilities, Error, Image, Labels, Location, ProviderSettings, Region, Result, SavedLocation, Template,
};

/// A provider before it is opened: what it makes of flags, configs and templates.
#[async_trait]
pub trait Backend: Send + Sync {
    fn capabilities(&self) -> &'static Capabilities;

    /// What else people call it.
    fn aliases(&self) -> &'static [&'static str] {
        &[]
    }

    fn has_region(&self, region: &Region) -> bool;

    /// Whether this word has the shape of a node's id, and so is no cluster's name.
    fn is_node_id(&self, _word: &str) -> bool {
        false
    }

    /// Where the settings point, in this region or else in their own.
    fn locate(&self, settings: &ProviderSettings, region: Option<&Region>) -> Location;

    /// Where to search when no flag says. `is_covered` if some other location of this provider is searched.
    fn usual_location(&self, settings: &ProviderSettings, _is_covered: bool) -> Option<Location> {
        Some(self.locate(settings, None))
    }

    fn template_defaults(&self, settings: &ProviderSettings) -> TemplateDefaults {
        TemplateDefaults { region: settings.aws.region.clone(), ..TemplateDefaults::default() }
    }

    /// A fault comes with the key that has it.
    fn check_template(&self, _template: &Template) -> Result<(), (&'static str, Error)> {
        Ok(())
    }

    /// For a region in which something new is to be made.
    fn check_region(&self, _region: &str) -> Result<()> {
        Ok(())
    }

    fn is_image_alias(&self, _name: &str) -> bool {
        false
    }

    async fn open(&self, location: &Location, registry: &Registry) -> Result<Arc<dyn Provider>>;

    /// Every region that the account at this location has enabled.
    async fn regions(&self, location: &Location, _events: &Events) -> Result<Vec<Location>> {
        Ok(vec![location.clone()])
    }

    async fn account(&self, location: &Location, _events: &Events) -> Result<Box<dyn Account>> {
        let flags = if location.provider.has_existing_hosts { "--hosts".into() } else { location.flags() };
        Err(Error::usage("this command is about a cloud account").hint(format!("remove {flags}")))
    }

    /// The least access policy for the template with this name.
    fn policy(&self, name: &str, _template: &Template, _kind: &PolicyKind, _: &Events) -> Result<Value> {
        Err(Error::usage(format!("the template {name} uses no cloud, so it needs no policy")))
    }
}

#[derive(Default)]
pub struct TemplateDefaults {
    pub region: Option<Region>,
    pub service_account: Option<String>,
    pub scopes: Vec<String>,
}

pub enum PolicyKind {
    /// For the commands that manage a cluster.
    User,
    /// For those that make images.
    Images,
    /// Of a node, in the cluster with this name.
    Role { is_master: bool, cluster: Option<String> },
}

#[derive(Clone, Copy)]
pub enum Listing {
    Instances,
    SpotRequests,
    Regions,
    Zones,
    ImageAliases,
    KeyPairs,
}

/// What an account has, whoever made it.
#[async_trait]
pub trait Account: Provider {
    async fn rows(&self, listing: Listing) -> Result<Vec<Value>>;

    /// The last 64 KB, or nothing if there is none yet.
    async fn console(&self, id: &str) -> Result<String>;

    /// Those that other accounts have shared with this one.
    async fn shared_images(&self) -> Result<Vec<Image>>;

    async fn import_key(&self, name: &str, public: &str, labels: &Labels) -> Result<()>;

    async fn delete_key(&self, name: &str) -> Result<()>;
}

#[derive(Clone)]
pub struct Registry {
    /// Never empty. The first is the default.
    pub backends: Vec<Arc<dyn Backend>>,
    pub settings: ProviderSettings,
    pub events: Events,
}

impl Registry {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.backends.iter().map(|it| it.capabilities().name)
    }

    pub fn named(&self, name: &str) -> Result<&dyn Backend> {
        let word = kebab_case(name);
        let mut backends = self.backends.iter().map(|it| &**it);
        let found = backends.find(|it| it.capabilities().name == word || it.aliases().contains(&&*word));
        found.ok_or_else(|| Error::usage(format!("unknown value `{name}`")).suggest(name, self.names()))
    }

    pub fn of_region(&self, region: Option<&Region>) -> &dyn Backend {
        let owner = self.backends.iter().find(|it| region.is_some_and(|region| it.has_region(region)));
        &**owner.unwrap_or(&self.backends[0])
    }

    /// The provider that a list of hosts can only mean.
    pub fn of_hosts(&self) -> Option<&dyn Backend> {
        self.backends.iter().map(|it| &**it).find(|it| it.capabilities().has_existing_hosts)
    }

    /// In this region, or else in the default provider's own.
    pub fn locate(&self, region: Option<&Region>) -> Location {
        self.of_region(region).locate(&self.settings, region)
    }

    pub fn location_of(&self, template: &Template) -> Result<Location> {
        Ok(self.named(&template.provider.0)?.locate(&self.settings, template.region.first()))
    }

    /// Without the config's tables.
    fn by_flags(&self, backend: &dyn Backend) -> Location {
        let ProviderSettings { profile, project, .. } = self.settings.clone();
        backend.locate(&ProviderSettings { profile, project, ..ProviderSettings::default() }, None)
    }

    /// The provider that `--project` can only mean.
    pub fn of_project_flag(&self) -> Option<&dyn Backend> {
        self.backends.iter().map(|it| &**it).find(|backend| self.by_flags(*backend).project.is_some())
    }

    /// With `as_flagged`, under the profile or project that a flag names.
    pub fn restore(&self, saved: &SavedLocation, as_flagged: bool) -> Option<Location> {
        let Location { provider, profile, project, .. } = self.by_flags(self.named(&saved.provider.0).ok()?);
        Some(Location {
            provider,
            region: saved.region.clone(),
            profile: profile.filter(|_| as_flagged).or(saved.profile.clone()),
            project: project.filter(|_| as_flagged).or(saved.project.clone()),
        })
    }

    pub async fn open(&self, location: &Location) -> Result<Arc<dyn Provider>> {
        self.named(location.provider.name)?.open(location, self).await
    }

    pub fn check_region(&self, location: &Location) -> Result<()> {
        self.named(location.provider.name)?.check_region(&location.region)
    }
}
