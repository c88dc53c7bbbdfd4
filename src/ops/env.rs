//! What every operation is given.

use std::sync::Arc;

use crate::config::file::Layer;
use crate::config::{Config, ExtendsChain, plugin};
use crate::model::{
    Error, KeySource, Location, OneOrMore, Plugin, ProviderName, Record, Region, Result, Template,
};
use crate::ports::{Context, Provider};

#[derive(derive_more::Deref)]
pub struct Env {
    #[deref]
    pub cx: Context,
    pub config: Config,
    /// Why the config could be read only in part.
    pub config_fault: Option<Error>,
    /// Where flags confine the command to.
    pub provider: Option<ProviderName>,
    pub regions: Vec<Region>,
}

impl Env {
    pub async fn open(&self, location: &Location) -> Result<Arc<dyn Provider>> {
        self.config.providers.open(location).await
    }

    /// What the flags change in any template.
    pub fn layer(&self) -> Layer {
        let region = (!self.regions.is_empty()).then(|| OneOrMore(self.regions.clone()));
        let hosts = self.config.providers.settings.hosts.clone();
        Layer { provider: self.provider.clone(), region, hosts, ..Layer::default() }
    }

    /// The named template or the default one, with its name and its plugins.
    pub fn template(&self, name: Option<&str>) -> Result<(String, Template, Vec<Plugin>)> {
        let name = name.map_or_else(|| self.config.default_template(), Ok)?;
        let chain = ExtendsChain::of(&self.config, name)?;
        let template = chain.resolve(&self.layer())?;
        let plugins = plugin::load_all(&self.config, &template, &|error| chain.at("plugins", error))?;
        Ok((name.to_owned(), template, plugins))
    }

    /// As the config has it, whatever the flags say.
    pub(super) fn configured(&self, name: &str) -> Result<Template> {
        ExtendsChain::of(&self.config, name)?.resolve(&Layer::default())
    }

    pub(super) fn new_record(
        &self,
        name: &str,
        location: &Location,
        template_name: &str,
        template: Template,
        key: KeySource,
    ) -> Record {
        Record::new(name, location, template_name, template, key, [self.random.key(), self.random.key()])
    }
}
