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
pub struct Renewing {
    kept: Arc<Mutex<Option<Credentials>>>,
    source: SharedCredentialsProvider,
}

impl Renewing {
    pub fn new(first: Credentials, source: SharedCredentialsProvider) -> Self {
        Self { kept: Arc::new(Mutex::new(Some(first))), source }
    }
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
