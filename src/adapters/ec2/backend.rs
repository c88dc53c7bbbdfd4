//! EC2 in the registry.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::roles::Role;
use super::{policy, session};
use crate::adapters::cloud;
use crate::model::{Capabilities, Error, Location, ProviderSettings, Region, Result, Template};
use crate::ports::{Account, Backend, Events, PolicyKind, Provider, Registry};

const CAPABILITIES: Capabilities = cloud("ec2", "EC2");

pub struct Ec2Backend;

#[async_trait]
impl Backend for Ec2Backend {
    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    fn aliases(&self) -> &'static [&'static str] {
        &["aws", "amazon"]
    }

    fn is_node_id(&self, word: &str) -> bool {
        word.starts_with("i-")
    }

    /// Such as us-east-1.
    fn has_region(&self, region: &Region) -> bool {
        region.0.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with('-')
    }

    fn locate(&self, settings: &ProviderSettings, region: Option<&Region>) -> Location {
        let region = region.or(settings.aws.region.as_ref()).map(ToString::to_string).unwrap_or_default();
        let profile = settings.profile.clone().or(settings.aws.profile.clone());
        Location { provider: &CAPABILITIES, region, profile, project: None }
    }

    fn check_template(&self, template: &Template) -> Result<(), (&'static str, Error)> {
        if template.service_account.is_some() || !template.scopes.is_empty() {
            let error = Error::usage("`service_account` and `scopes` are for Google Cloud");
            return Err(("service_account", error.hint("on EC2, use `instance_profile` or `buckets`")));
        }
        if template.subnet.as_ref().is_some_and(|id| !id.starts_with("subnet-")) {
            let error = Error::usage("`subnet` is not a subnet's id");
            return Err(("subnet", error.hint("an id looks like \"subnet-0123456789abcdef0\"")));
        }
        if template.security_groups.iter().any(|id| !id.0.starts_with("sg-")) {
            let error = Error::usage("`security_groups` has what is not a security group's id");
            return Err(("security_groups", error.hint("an id looks like \"sg-0123456789abcdef0\"")));
        }
        if template
            .pools()
            .iter()
            .filter_map(|pool| pool.spec.reservation.as_ref())
            .any(|id| !id.0.starts_with("cr-"))
        {
            let error = Error::usage("`reservation` is not a capacity reservation's id");
            return Err(("reservation", error.hint("an id looks like \"cr-0123456789abcdef0\"")));
        }
        if let Some(bucket) = template.buckets.iter().find(|it| it.is_googles()) {
            let error = Error::usage(format!("nodes on EC2 cannot be given {}", bucket.url));
            return Err((
                "buckets",
                error.hint("name a path in S3; `stage` copies a public gs:// path without `buckets`"),
            ));
        }
        Ok(())
    }

    /// GovCloud and China have their own ARNs, and no prices that a budget could be kept by.
    fn check_region(&self, region: &str) -> Result<()> {
        if !["us-gov-", "cn-", "us-iso", "eu-iso", "eusc-"].iter().any(|start| region.starts_with(start)) {
            return Ok(());
        }
        let why = "which is outside AWS's commercial partition";
        Err(Error::usage(format!("gcluster does not support {region}, {why}"))
            .detail("its ARNs and prices differ, so neither the IAM policies nor a budget would hold")
            .hint("choose a commercial region, such as `--region us-east-1`"))
    }

    fn is_image_alias(&self, name: &str) -> bool {
        super::images::is_alias(name)
    }

    async fn open(&self, location: &Location, registry: &Registry) -> Result<Arc<dyn Provider>> {
        Ok(Arc::new(session::open(location, &registry.events).await?))
    }

    async fn regions(&self, location: &Location, events: &Events) -> Result<Vec<Location>> {
        session::open(location, events).await?.regions().await
    }

    async fn account(&self, location: &Location, events: &Events) -> Result<Box<dyn Account>> {
        Ok(Box::new(session::open(location, events).await?))
    }

    fn policy(&self, name: &str, template: &Template, kind: &PolicyKind, events: &Events) -> Result<Value> {
        template.region.iter().try_for_each(|region| self.check_region(&region.0))?;
        if template.instance_profile.is_some() {
            events.warn("PassNodeRole assumes that the instance profile's role has the profile's name; correct it if not");
        }
        let policy = match kind {
            PolicyKind::Images => policy::image_policy(template),
            PolicyKind::User => {
                if Role::Master.is_made(template) {
                    events.warn("whoever may make roles can give them any right; with `instance_profile`, gcluster makes none");
                }
                policy::iam_policy(template)
            }
            PolicyKind::Role { is_master, cluster } => {
                let role = if *is_master { Role::Master } else { Role::Worker };
                if !role.is_needed(template) {
                    return Err(Error::usage(format!("such a node of {name} needs no role"))
                        .hint("only `buckets` and `heal` call for one"));
                }
                let region =
                    template.region.first().filter(|_| template.region.len() == 1).map(|it| it.0.as_str());
                policy::role_policy(template, role, cluster.as_deref().unwrap_or(name), region)
            }
        };
        policy::check_policy_size(&policy, matches!(kind, PolicyKind::Role { .. })).map(|()| policy)
    }
}
