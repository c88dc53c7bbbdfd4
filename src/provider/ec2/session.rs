//! Credentials, region and SDK settings.

use std::time::Duration;

use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::default_provider::region::DefaultRegionChain;
use aws_config::identity::IdentityCache;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};

use super::credentials::Renewing;
use super::errors;
use crate::error::{Error, Result};
use crate::provider::Place;
use crate::{http, names};

/// Whether there is a metadata service to ask. Elsewhere, asking only wastes a second.
pub fn running_on_ec2() -> bool {
    let says = |file: &str, sign: &str| {
        std::fs::read_to_string(file).is_ok_and(|text| text.to_lowercase().starts_with(sign))
    };
    says("/sys/devices/virtual/dmi/id/sys_vendor", "amazon ec2") || says("/sys/hypervisor/uuid", "ec2")
}

/// Fails at once, and clearly, when there are no usable credentials or no region.
pub async fn open(place: &Place) -> Result<(SdkConfig, Renewing)> {
    let profile = place.profile.as_deref();
    let region = match (place.region.as_str(), profile) {
        ("", None) => DefaultRegionChain::builder().build().region().await,
        ("", Some(profile)) => DefaultRegionChain::builder().profile_name(profile).build().region().await,
        (region, _) => Some(Region::new(region.to_owned())),
    };
    let (files, variables, paths) = Default::default();
    let chosen = place.profile.clone().map(Into::into);
    let profiles = aws_config::profile::load(&files, &variables, &paths, chosen).await.unwrap_or_default();
    let bundle = names::variable("AWS_CA_BUNDLE").or(profiles.get("ca_bundle").map(str::to_owned));
    let client = bundle.map(|path| http::trust(path.as_ref())).transpose()?;
    let settings = ProviderConfig::without_region()
        .with_region(region.clone())
        .with_behavior_version(Some(BehaviorVersion::v2026_12_14()));
    let settings = client.iter().cloned().fold(settings, ProviderConfig::with_http_client);
    let source = match profile {
        // As in the AWS CLI, a named profile wins over keys in the environment.
        Some(profile) => {
            let builder = ProfileFileCredentialsProvider::builder().configure(&settings);
            SharedCredentialsProvider::new(builder.profile_name(profile).build())
        }
        None => SharedCredentialsProvider::new(
            DefaultCredentialsChain::builder().configure(settings).region(region.clone()).build().await,
        ),
    };
    let first = tokio::time::timeout(Duration::from_secs(120), source.provide_credentials())
        .await
        .map_err(|_| Error::failed("the AWS profile gave no credentials in two minutes"))?
        .map_err(|error| match (errors::credentials(&error, profile), profiles.get("mfa_serial")) {
            (error, Some(_)) => errors::needs_mfa(error, profiles.selected_profile()),
            (error, None) => error,
        })?;
    let region = region.ok_or_else(|| {
        Error::usage("no AWS region is set")
            .hint("pass `--region us-east-1`, set `region` under [aws] in the config, or run `aws configure`")
    })?;
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(5))
        .operation_attempt_timeout(Duration::from_secs(30))
        .operation_timeout(Duration::from_secs(90));
    let credentials = Renewing::new(first, source);
    let mut loader = aws_config::defaults(BehaviorVersion::v2026_12_14())
        .region(region)
        .credentials_provider(credentials.clone())
        .identity_cache(IdentityCache::no_cache())
        .retry_config(
            RetryConfig::standard().with_max_attempts(6).with_initial_backoff(Duration::from_millis(200)),
        )
        .timeout_config(timeouts.build());
    if let Some(profile) = profile {
        loader = loader.profile_name(profile);
    }
    if let Some(client) = client {
        loader = loader.http_client(client);
    }
    Ok((loader.load().await, credentials))
}
