//! Credentials that are renewed while a command runs.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use aws_sdk_ec2::config::interceptors::InterceptorContext;
use aws_sdk_ec2::config::retry::{ClassifyRetry, RetryAction};
use tokio::sync::Mutex;

/// Keeps credentials until they expire or AWS says that they have, and only then asks their source
/// again: a helper that prompts runs once, and a login renewed midway is picked up.
#[derive(Clone, Debug)]
pub struct CachedCredentials {
    cached: Arc<Mutex<Option<Credentials>>>,
    source: SharedCredentialsProvider,
}

impl CachedCredentials {
    pub fn new(first: Credentials, source: SharedCredentialsProvider) -> Self {
        Self { cached: Arc::new(Mutex::new(Some(first))), source }
    }
}

impl ProvideCredentials for CachedCredentials {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let mut cached = self.cached.lock().await;
            let soon = SystemTime::now() + Duration::from_secs(10);
            let is_fresh = |it: &Credentials| it.expiry().is_none_or(|expiry| expiry > soon);
            if let Some(credentials) = cached.clone().filter(is_fresh) {
                return Ok(credentials);
            }
            Ok(cached.insert(self.source.provide_credentials().await?).clone())
        })
    }
}

impl ClassifyRetry for CachedCredentials {
    fn name(&self) -> &'static str {
        "CachedCredentials"
    }

    fn classify_retry(&self, context: &InterceptorContext) -> RetryAction {
        let failure = context.response().filter(|reply| !reply.status().is_success());
        let body = String::from_utf8_lossy(failure.and_then(|it| it.body().bytes()).unwrap_or_default());
        if !body.contains("<Code>RequestExpired<") && !body.contains("<Code>ExpiredToken<") {
            return RetryAction::NoActionIndicated;
        }
        if let Ok(mut cached) = self.cached.try_lock() {
            *cached = None;
        }
        RetryAction::transient_error()
    }
}
