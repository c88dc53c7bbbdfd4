//! Google Cloud in the registry.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::{Gcp, policy, rules};
use crate::adapters::cloud;
use crate::model::{
    Capabilities, Error, GcpTable, Location, ProviderSettings, Region, Result, Template, names,
};
use crate::ports::{Account, Backend, Events, PolicyKind, Provider, Registry, TemplateDefaults};

const CAPABILITIES: Capabilities = Capabilities { enforces_max_price: false, ..cloud("gcp", "Google Cloud") };

pub struct GcpBackend;

#[async_trait]
impl Backend for GcpBackend {
    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    fn aliases(&self) -> &'static [&'static str] {
        &["gce", "google", "google-cloud"]
    }

    fn is_node_id(&self, word: &str) -> bool {
        word.starts_with("gc-") && word.rsplit('-').nth(1).and_then(names::number).is_some()
    }

    /// Such as us-central1.
    fn has_region(&self, region: &Region) -> bool {
        let Some((_, rest)) = region.0.split_once('-') else { return false };
        !rest.contains('-') && rest.starts_with(char::is_alphabetic)
    }

    fn locate(&self, settings: &ProviderSettings, region: Option<&Region>) -> Location {
        let table = settings.gcp.clone().unwrap_or_default();
        let region = region.cloned().or(table.region).map(|it| it.0).unwrap_or_default();
        let project = settings.project.clone().or(table.project).map(|it| it.0);
        Location { provider: &CAPABILITIES, region, profile: None, project }
    }

    /// Only for those who have named it. A [gcp] table may leave the region to its templates.
    fn usual_location(&self, settings: &ProviderSettings, is_covered: bool) -> Option<Location> {
        let is_named = settings.project.is_some() || settings.gcp.is_some();
        Some(self.locate(settings, None)).filter(|it| is_named && !(is_covered && it.region.is_empty()))
    }

    fn template_defaults(&self, settings: &ProviderSettings) -> TemplateDefaults {
        let GcpTable { region, service_account, scopes, .. } = settings.gcp.clone().unwrap_or_default();
        TemplateDefaults { region, service_account, scopes: scopes.unwrap_or_default() }
    }

    fn check_template(&self, template: &Template) -> Result<(), (&'static str, Error)> {
        rules::check_template(template)
    }

    async fn open(&self, location: &Location, registry: &Registry) -> Result<Arc<dyn Provider>> {
        Ok(Arc::new(Gcp::open(location, &registry.events)?))
    }

    async fn account(&self, location: &Location, events: &Events) -> Result<Box<dyn Account>> {
        Ok(Box::new(Gcp::open(location, events)?))
    }

    fn policy(&self, name: &str, template: &Template, kind: &PolicyKind, events: &Events) -> Result<Value> {
        policy::role(name, template, kind, events)
    }

    async fn regions(&self, location: &Location, events: &Events) -> Result<Vec<Location>> {
        let gcp = Gcp::open(&Location { region: "us-central1".into(), ..location.clone() }, events)?;
        let names = gcp.region_names().await?.into_iter();
        Ok(names.map(|region| Location { region, ..gcp.location.clone() }).collect())
    }
}
