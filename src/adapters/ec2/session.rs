//! Credentials, region and SDK settings.

use std::time::Duration;

use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::default_provider::region::DefaultRegionChain;
use aws_config::identity::IdentityCache;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};

use super::calls::client;
use super::credentials::CachedCredentials;
use super::interceptors::Clock;
use super::{Ec2, errors};
use crate::adapters::env;
use crate::model::{Error, Location, Result};
use crate::ports::Events;

/// Fails at once, and clearly, when there are no usable credentials or no region.
pub async fn open(location: &Location, events: &Events) -> Result<Ec2> {
    let profile = location.profile.as_deref();
    let region = match (location.region.as_str(), profile) {
        ("", None) => DefaultRegionChain::builder().build().region().await,
        ("", Some(profile)) => DefaultRegionChain::builder().profile_name(profile).build().region().await,
        (region, _) => Some(Region::new(region.to_owned())),
    };
    let (files, variables, paths) = Default::default();
    let chosen = location.profile.clone().map(Into::into);
    let profiles = aws_config::profile::load(&files, &variables, &paths, chosen).await.unwrap_or_default();
    let bundle = env::variable("AWS_CA_BUNDLE").or(profiles.get("ca_bundle").map(str::to_owned));
    let http = bundle.map(|path| super::tls::trust(path.as_ref())).transpose()?;
    let settings = ProviderConfig::without_region()
        .with_region(region.clone())
        .with_behavior_version(Some(BehaviorVersion::v2026_12_14()));
    let settings = http.iter().cloned().fold(settings, ProviderConfig::with_http_client);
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
    let credentials = CachedCredentials::new(first, source);
    let mut loader = aws_config::defaults(BehaviorVersion::v2026_12_14())
        .region(region.clone())
        .credentials_provider(credentials.clone())
        .identity_cache(IdentityCache::no_cache())
        .retry_config(retries(6))
        .timeout_config(timeouts.build());
    if let Some(profile) = profile {
        loader = loader.profile_name(profile);
    }
    if let Some(http) = http {
        loader = loader.http_client(http);
    }
    let (config, clock) = (loader.load().await, Clock::default());
    let client = client!(aws_sdk_ec2, &config, .interceptor(clock.clone()).retry_classifier(credentials));
    let location = Location { region: region.to_string(), ..location.clone() };
    Ok(Ec2 { location, config, client, clock, events: events.clone(), prefetched: Default::default() })
}

pub fn retries(attempts: u32) -> RetryConfig {
    RetryConfig::standard().with_max_attempts(attempts).with_initial_backoff(Duration::from_millis(200))
}
