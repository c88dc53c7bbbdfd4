//! Credentials, region and SDK settings.

use std::sync::Mutex;
use std::time::Duration;

use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::default_provider::region::DefaultRegionChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};

use super::errors;
use crate::error::{Error, Result};
use crate::provider::Place;

/// Whether there is a metadata service to ask. Elsewhere, asking only wastes a second.
pub fn running_on_ec2() -> bool {
    let says = |file: &str, sign: &str| {
        std::fs::read_to_string(file).is_ok_and(|text| text.to_lowercase().starts_with(sign))
    };
    says("/sys/devices/virtual/dmi/id/sys_vendor", "amazon ec2") || says("/sys/hypervisor/uuid", "ec2")
}

/// Fails at once, and clearly, when there are no usable credentials or no region.
pub async fn open(place: &Place) -> Result<SdkConfig> {
    let profile = place.profile.as_deref();
    let region = match (place.region.as_str(), profile) {
        ("", None) => DefaultRegionChain::builder().build().region().await,
        ("", Some(profile)) => DefaultRegionChain::builder().profile_name(profile).build().region().await,
        (region, _) => Some(Region::new(region.to_owned())),
    };
    let source = match profile {
        // As in the AWS CLI, a named profile wins over keys in the environment.
        Some(profile) => {
            let settings = ProviderConfig::without_region().with_region(region.clone());
            let builder = ProfileFileCredentialsProvider::builder().configure(&settings);
            SharedCredentialsProvider::new(builder.profile_name(profile).build())
        }
        None => SharedCredentialsProvider::new(
            DefaultCredentialsChain::builder().region(region.clone()).build().await,
        ),
    };
    let first = tokio::time::timeout(Duration::from_secs(120), source.provide_credentials())
        .await
        .map_err(|_| Error::failed("the AWS profile gave no credentials in two minutes"))?
        .map_err(|error| errors::credentials(&error, profile))?;
    let region = region.ok_or_else(|| {
        Error::usage("no AWS region is set")
            .hint("pass `--region us-east-1`, set `region` under [aws] in the config, or run `aws configure`")
    })?;
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(5))
        .operation_attempt_timeout(Duration::from_secs(30))
        .operation_timeout(Duration::from_secs(90));
    let mut loader = aws_config::defaults(BehaviorVersion::v2026_12_14())
        .region(region)
        .credentials_provider(Primed { first: Mutex::new(Some(first)), source })
        .retry_config(
            RetryConfig::standard().with_max_attempts(6).with_initial_backoff(Duration::from_millis(200)),
        )
        .timeout_config(timeouts.build());
    if let Some(profile) = profile {
        loader = loader.profile_name(profile);
    }
    Ok(loader.load().await)
}

/// Hands out the credentials already fetched, so that a helper that prompts runs only once.
#[derive(Debug)]
struct Primed {
    first: Mutex<Option<Credentials>>,
    source: SharedCredentialsProvider,
}

impl ProvideCredentials for Primed {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        match self.first.lock().ok().and_then(|mut first| first.take()) {
            Some(credentials) => future::ProvideCredentials::ready(Ok(credentials)),
            None => self.source.provide_credentials(),
        }
    }
}
