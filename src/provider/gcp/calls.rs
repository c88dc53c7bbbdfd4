//! How every call is made: retries, pages, operations, and failures in the user's terms.

use std::time::Duration;

use futures::{StreamExt, stream};
use google_cloud_compute_v1::model::{Operation, operation};
use google_cloud_gax::error::Error as ApiError;
use google_cloud_gax::error::rpc::StatusDetails;
use tokio::time::{Instant, sleep};

use super::session::LOG_IN;
use super::{Gcp, last};
use crate::error::{self, Error, Result};
use crate::provider::Node;
use crate::state::trace;

const PATIENCE: Duration = Duration::from_secs(60);
/// The first image of a large disk can take hours.
const LONGEST_OPERATION: Duration = Duration::from_secs(6 * 3600);
pub const CALLS_AT_ONCE: usize = 16;
pub const MORE_QUOTA: &str = "ask for more at https://console.cloud.google.com/iam-admin/quotas";

#[derive(Clone, Debug, Default)]
pub struct Failure {
    pub action: &'static str,
    /// The HTTP status, or 0 if there was no reply.
    pub status: u16,
    pub codes: Vec<String>,
    pub message: String,
    /// The call may have taken effect.
    pub is_unsure: bool,
    /// There were no credentials to send it with.
    is_unsigned: bool,
}

impl Failure {
    fn of_call(action: &'static str, error: &ApiError) -> Self {
        let details = error.status().iter().flat_map(|status| status.details.iter()).collect::<Vec<_>>();
        let codes = details.into_iter().filter_map(|detail| match detail {
            StatusDetails::ErrorInfo(info) => Some(info.reason.clone()),
            _ => None,
        });
        let status = error.http_status_code().unwrap_or(if error.is_deserialization() { 200 } else { 0 });
        let is_unsigned = error.is_authentication();
        let failure = Self {
            action,
            status,
            codes: codes.collect(),
            message: error.status().map_or_else(|| error::chain(error), |status| status.message.clone()),
            is_unsure: status == 200
                || status >= 500
                || (status == 0 && !is_unsigned && !error.is_connect() && !error.is_binding()),
            is_unsigned,
        };
        Self { is_unsure: failure.is_unsure && !failure.is_stockout(), ..failure }
    }

    /// An operation that is done has not always worked.
    fn of_operation(action: &'static str, done: Operation) -> Option<Self> {
        let errors = done.error.map(|error| error.errors).unwrap_or_default();
        if errors.is_empty() && done.http_error_status_code.is_none() {
            return None;
        }
        let mut messages: Vec<String> = errors.iter().filter_map(|error| error.message.clone()).collect();
        messages.dedup();
        Some(Self {
            action,
            status: done.http_error_status_code.and_then(|status| status.try_into().ok()).unwrap_or(400),
            codes: errors.into_iter().filter_map(|error| error.code).collect(),
            message: if messages.is_empty() {
                done.http_error_message.unwrap_or_default()
            } else {
                messages.join(" ")
            },
            ..Self::default()
        })
    }

    fn trace(&self) {
        trace::call(self.action, &format!("{} {}", self.status, self.codes.join(" ")));
    }

    /// Calls say `quotaExceeded` where operations say `QUOTA_EXCEEDED`.
    pub fn says(&self, word: &str) -> bool {
        let plain = |code: &str| code.replace('_', "").to_lowercase();
        self.codes.iter().any(|code| plain(code).contains(&plain(word)))
    }

    pub fn is_stockout(&self) -> bool {
        ["insufficientCapacity", "RESOURCE_POOL_EXHAUSTED", "STOCKOUT"].iter().any(|word| self.says(word))
    }

    pub fn may_pass(&self) -> bool {
        (self.is_unsure && self.status != 200) || self.status == 429 || self.says("rateLimitExceeded")
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let Failure { action, status, message, .. } = &failure;
        let (summary, hint) = match status {
            _ if failure.is_unsigned || *status == 401 => {
                ("Google Cloud does not accept your credentials".to_owned(), LOG_IN)
            }
            _ if message.contains("requireOsLogin") => (
                "this project forces OS Login, under which gcluster's keys cannot log in".to_owned(),
                "ask for an exception to the policy compute.requireOsLogin, or use another project",
            ),
            _ if failure.says("accessNotConfigured") || failure.says("SERVICE_DISABLED") => (
                "the Compute Engine API is not enabled in this project".to_owned(),
                "run `gcloud services enable compute.googleapis.com`",
            ),
            _ if failure.says("quotaExceeded") => (format!("a quota is too low for {action}"), MORE_QUOTA),
            403 if !failure.may_pass() => (
                format!("Google Cloud does not allow you {action}"),
                "check `project`, and ask for the roles Compute Instance Admin (v1) and Compute Security Admin",
            ),
            200 => (format!("Google Cloud's answer to {action} cannot be read"), "upgrade gcluster"),
            0 => (format!("Google Cloud did not answer {action}"), "check your network, and run this again"),
            _ => {
                return Self::failed(format!("{action} failed: {}", failure.codes.join(", ")))
                    .detail(message);
            }
        };
        Self::failed(summary).detail(message).hint(hint)
    }
}

/// Failures that say that the thing is already as it should be.
pub trait Tolerant<T> {
    fn unless(self, status: u16) -> Result<Option<T>, Failure>;
}

impl<T> Tolerant<T> for Result<T, Failure> {
    fn unless(self, status: u16) -> Result<Option<T>, Failure> {
        match self {
            Err(failure) if failure.status == status => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

pub async fn send_once<T>(
    action: &'static str,
    call: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, Failure> {
    let outcome = call.await.map_err(|error| Failure::of_call(action, &error));
    outcome.inspect(|_| trace::call(action, "200")).inspect_err(Failure::trace)
}

/// Each change carries a request id, so that any call can be sent again.
pub async fn send<T, F>(action: &'static str, call: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, ApiError>>,
{
    let (began, mut pause, mut is_unsure) = (Instant::now(), Duration::from_millis(250), false);
    loop {
        let failure = match send_once(action, call()).await {
            Ok(reply) => return Ok(reply),
            Err(failure) => failure,
        };
        is_unsure |= failure.is_unsure;
        if !failure.may_pass() || began.elapsed() > PATIENCE {
            return Err(Failure { is_unsure, ..failure });
        }
        sleep(pause.mul_f64(rand::random_range(0.5..1.5))).await;
        pause = (pause * 2).min(Duration::from_secs(8));
    }
}

/// A request id must be a UUID.
pub fn request_id(token: &str) -> String {
    let hex = super::short_hash(token, 30);
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..])
}

macro_rules! read {
    ($action:expr, $request:expr) => {{
        let request = $request;
        $crate::provider::gcp::calls::send($action, || request.clone().send()).await
    }};
}

/// All the pages of a listing.
macro_rules! pages {
    ($action:expr, $request:expr) => {{
        let (mut request, mut pages) = ($request, Vec::new());
        loop {
            let page = $crate::provider::gcp::calls::read!($action, request.clone())?;
            let token =
                Option::<String>::from(page.next_page_token.clone()).filter(|token| !token.is_empty());
            pages.push(page);
            match token {
                Some(token) => request = request.set_page_token(token),
                None => break pages,
            }
        }
    }};
}

/// Starts a change, and returns its operation. Changes with one token are one change.
macro_rules! begin {
    ($action:expr, $request:expr) => {
        $crate::provider::gcp::calls::begin!($action, $request, &$crate::names::random_id())
    };
    ($action:expr, $request:expr, $token:expr) => {
        $crate::provider::gcp::calls::read!(
            $action,
            $request.set_request_id($crate::provider::gcp::calls::request_id($token))
        )
    };
}

/// Makes a change, and waits for its outcome.
macro_rules! change {
    ($gcp:expr, $action:expr, $($request:tt)*) => {
        match $crate::provider::gcp::calls::begin!($action, $($request)*) {
            Ok(operation) => $gcp.finish($action, operation).await,
            Err(failure) => Err(failure),
        }
    };
}

pub(super) use {begin, change, pages, read};

impl Gcp {
    pub(super) async fn finish(&self, action: &'static str, mut operation: Operation) -> Result<(), Failure> {
        let (began, name) = (Instant::now(), operation.name.clone().unwrap_or_default());
        let unsure = |message: String| Failure { action, message, is_unsure: true, ..Failure::default() };
        while operation.status != Some(operation::Status::Done) {
            if began.elapsed() > LONGEST_OPERATION {
                return Err(unsure(format!("the operation {name} does not end")));
            }
            let waited = match &operation.zone {
                Some(zone) => {
                    let client =
                        self.session.zone_operations().await.map_err(|error| unsure(error.message))?;
                    let request = client.wait().set_project(&self.project).set_zone(last(zone));
                    read!("compute.zoneOperations.get", request.set_operation(&name))
                }
                None => {
                    let client =
                        self.session.global_operations().await.map_err(|error| unsure(error.message))?;
                    read!(
                        "compute.globalOperations.get",
                        client.wait().set_project(&self.project).set_operation(&name)
                    )
                }
            };
            operation = waited.map_err(|failure| Failure { is_unsure: true, ..failure })?;
        }
        Failure::of_operation(action, operation).inspect(Failure::trace).map_or(Ok(()), Err)
    }
}

/// Compute Engine takes one instance a call. A failure spares none of the others.
pub async fn on_each<'a, F>(nodes: &'a [Node], call: impl Fn(&'a Node) -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let calls: Vec<F> = nodes.iter().map(call).collect();
    error::all(stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).collect::<Vec<_>>().await).map(drop)
}
