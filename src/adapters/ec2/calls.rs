//! How every call is made: clients, pages, retries, and the failures that are expected.

use std::time::Duration;

use aws_sdk_ec2::error::SdkError;
use backon::Retryable;
use tokio::time::Instant;

use super::errors::{self, ApiError, code};
use super::{CONSISTENCY_LAG, Ec2};
use crate::adapters::backoff;
use crate::model::{Error, Removal, Result};

/// A service's client, with its calls logged. More settings follow as method calls.
macro_rules! client {
    ($sdk:ident, $config:expr $(, $($settings:tt)+)?) => {
        $sdk::Client::from_conf(
            $sdk::config::Builder::from($config).interceptor(super::interceptors::CallLog) $($($settings)+)? .build(),
        )
    };
}

/// The items on all the pages of a listing.
macro_rules! pages {
    ($request:expr) => {
        $request.into_paginator().items().send().try_collect()
    };
}

pub(super) use {client, pages};

pub type Reply<T, E> = Result<T, SdkError<E>>;

impl Ec2 {
    /// `action` is the IAM name of the call, such as `ec2:RunInstances`.
    pub(super) fn failure(&self, action: &str, error: SdkError<impl ApiError>) -> Error {
        errors::explain(action, &error, self.location.profile.as_deref())
    }

    pub(super) fn check<T>(&self, action: &str, reply: Reply<T, impl ApiError>) -> Result<T> {
        reply.map_err(|error| self.failure(action, error))
    }

    /// None for the one error code that is `expected`.
    pub(super) fn unless<T>(
        &self,
        expected: &str,
        action: &str,
        reply: Reply<T, impl ApiError>,
    ) -> Result<Option<T>> {
        match reply {
            Err(error) if code(&error) == expected => Ok(None),
            reply => self.check(action, reply).map(Some),
        }
    }

    /// `in_use` and `gone` are the codes by which this call says so.
    pub(super) fn removal<T>(
        &self,
        [in_use, gone]: [&str; 2],
        action: &str,
        reply: Reply<T, impl ApiError>,
    ) -> Result<Removal> {
        match reply {
            Err(error) if code(&error) == in_use => Ok(Removal::InUse),
            reply => self.unless(gone, action, reply).map(|_| Removal::Done),
        }
    }
}

/// Repeats a call on something just made until EC2 has heard of it.
pub async fn once_visible<T, E: ApiError, F: Future<Output = Reply<T, E>>>(
    call: impl FnMut() -> F,
) -> Reply<T, E> {
    let deadline = Instant::now() + CONSISTENCY_LAG;
    let is_not_visible =
        |error: &SdkError<E>| code(error).ends_with(".NotFound") && Instant::now() < deadline;
    call.retry(backoff().with_max_delay(Duration::from_millis(500))).when(is_not_visible).await
}
