//! Credentials, region and SDK settings.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::default_provider::region::DefaultRegionChain;
use aws_config::identity::IdentityCache;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use aws_sdk_ec2::config::interceptors::InterceptorContext;
use aws_sdk_ec2::config::retry::{ClassifyRetry, RetryAction};
use tokio::sync::Mutex;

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
pub async fn open(place: &Place) -> Result<(SdkConfig, Renewing)> {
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
    let credentials = Renewing { kept: Arc::new(Mutex::new(Some(first))), source };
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
    Ok((loader.load().await, credentials))
}

/// Keeps credentials until they expire or AWS says that they have, and only then asks their source
/// again: a helper that prompts runs once, and a login renewed midway is picked up.
#[derive(Clone, Debug)]
pub struct Renewing {
    kept: Arc<Mutex<Option<Credentials>>>,
    source: SharedCredentialsProvider,
}

impl ProvideCredentials for Renewing {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let mut kept = self.kept.lock().await;
            let is_fresh = |it: &Credentials| {
                it.expiry().is_none_or(|expiry| expiry > SystemTime::now() + Duration::from_secs(10))
            };
            if let Some(credentials) = kept.clone().filter(is_fresh) {
                return Ok(credentials);
            }
            Ok(kept.insert(self.source.provide_credentials().await?).clone())
        })
    }
}

impl ClassifyRetry for Renewing {
    fn name(&self) -> &'static str {
        "Renewing"
    }

    fn classify_retry(&self, context: &InterceptorContext) -> RetryAction {
        let body = context
            .response()
            .filter(|reply| !reply.status().is_success())
            .and_then(|reply| reply.body().bytes());
        let body = String::from_utf8_lossy(body.unwrap_or_default());
        if !body.contains("<Code>RequestExpired<") && !body.contains("<Code>ExpiredToken<") {
            return RetryAction::NoActionIndicated;
        }
        if let Ok(mut kept) = self.kept.try_lock() {
            *kept = None;
        }
        RetryAction::transient_error()
    }
}
