//! How every call is made: retries, pages, operations, and failures in the user's terms.

use std::time::Duration;

use backon::Retryable;
use futures::{StreamExt, stream};
use google_cloud_compute_v1::model::{Operation, operation};
use google_cloud_gax::error::Error as ApiError;
use google_cloud_gax::error::rpc::StatusDetails;
use tokio::time::Instant;

use super::session::LOG_IN;
use super::{Gcp, last};
use crate::adapters::fs::command_log;
use crate::adapters::{backoff, short_hash};
use crate::model::{Error, Node, Result, error};

const RETRY_PERIOD: Duration = Duration::from_secs(60);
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
        let details = error.status().into_iter().flat_map(|status| &status.details);
        let codes = details.filter_map(|detail| match detail {
            StatusDetails::ErrorInfo(info) => Some(info.reason.clone()),
            _ => None,
        });
        let status = error.http_status_code().unwrap_or(if error.is_deserialization() { 200 } else { 0 });
        let is_unsigned = error.is_authentication();
        let message = error.status().map_or_else(|| error::chain(error), |status| status.message.clone());
        let is_unsent = is_unsigned || error.is_connect() || error.is_binding();
        let is_unsure = status == 200 || status >= 500 || (status == 0 && !is_unsent);
        let failure = Self { action, status, codes: codes.collect(), message, is_unsure, is_unsigned };
        Self { is_unsure: is_unsure && !failure.is_stockout(), ..failure }
    }

    /// An operation that is done has not always worked.
    fn of_operation(action: &'static str, done: Operation) -> Option<Self> {
        let errors = done.error.map(|error| error.errors).unwrap_or_default();
        if errors.is_empty() && done.http_error_status_code.is_none() {
            return None;
        }
        let mut messages: Vec<String> = errors.iter().filter_map(|error| error.message.clone()).collect();
        messages.dedup();
        if messages.is_empty() {
            messages.extend(done.http_error_message);
        }
        let status = done.http_error_status_code.and_then(|status| status.try_into().ok()).unwrap_or(400);
        let codes = errors.into_iter().filter_map(|error| error.code).collect();
        Some(Self { action, status, codes, message: messages.join(" "), ..Self::default() })
    }

    fn trace(&self) {
        command_log::call(self.action, &format!("{} {}", self.status, self.codes.join(" ")));
    }

    /// Calls say `quotaExceeded` where operations say `QUOTA_EXCEEDED`.
    pub fn says(&self, word: &str) -> bool {
        let plain = |code: &str| code.replace('_', "").to_lowercase();
        self.codes.iter().any(|code| plain(code).contains(&plain(word)))
    }

    pub fn is_stockout(&self) -> bool {
        ["insufficientCapacity", "RESOURCE_POOL_EXHAUSTED", "STOCKOUT"].iter().any(|word| self.says(word))
    }

    fn is_disabled(&self) -> bool {
        self.says("accessNotConfigured") || self.says("SERVICE_DISABLED")
    }

    /// A permission is missing.
    pub fn is_denial(&self) -> bool {
        self.status == 403 && !self.is_transient() && !self.is_disabled()
    }

    pub fn is_transient(&self) -> bool {
        (self.is_unsure && self.status != 200) || self.status == 429 || self.says("rateLimitExceeded")
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let Failure { action, status, codes, message, .. } = &failure;
        let (summary, hint) = match status {
            _ if failure.is_unsigned || *status == 401 => {
                ("Google Cloud does not accept your credentials".to_owned(), LOG_IN)
            }
            _ if message.contains("requireOsLogin") => (
                "this project forces OS Login, under which gcluster's keys cannot log in".to_owned(),
                "ask for an exception to the policy compute.requireOsLogin, or use another project",
            ),
            _ if message.contains("disableServiceAccountCreation")
                || message.contains("creation is not allowed") =>
            {
                (
                    "your organisation forbids new service accounts".to_owned(),
                    "set `service_account` to one that exists, or have an administrator run `gcloud resource-manager \
                 org-policies disable-enforce iam.disableServiceAccountCreation --project PROJECT`",
                )
            }
            _ if message.contains("vmExternalIpAccess") => (
                "your organisation forbids external addresses".to_owned(),
                "set `public_ip = false` and `proxy_jump`, or have an administrator run \
                 `gcloud org-policies reset compute.vmExternalIpAccess --project PROJECT`",
            ),
            _ if failure.is_disabled() => {
                let (title, service) = match action.split('.').next() {
                    Some("iam") => ("IAM", "iam"),
                    Some("resourcemanager") => ("Cloud Resource Manager", "cloudresourcemanager"),
                    Some("cloudbilling") => ("Cloud Billing", "cloudbilling"),
                    Some("storage") => ("Cloud Storage", "storage"),
                    _ => ("Compute Engine", "compute"),
                };
                let error =
                    Self::failed(format!("the {title} API is not enabled in this project")).detail(message);
                return error.hint(format!("run `gcloud services enable {service}.googleapis.com`"));
            }
            _ if failure.says("quotaExceeded") => (format!("a quota is too low for {action}"), MORE_QUOTA),
            _ if failure.is_denial() => (
                format!("Google Cloud does not allow you {action}"),
                "check `project`; `gcluster iam-policy >role.json` writes the role that you need, which an administrator grants with \
                 `gcloud iam roles create gcluster --project PROJECT --file role.json` and `gcloud projects \
                 add-iam-policy-binding PROJECT --member user:YOU --role projects/PROJECT/roles/gcluster`",
            ),
            200 => (format!("Google Cloud's answer to {action} cannot be read"), "upgrade gcluster"),
            0 => (format!("Google Cloud did not answer {action}"), "check your network, and run this again"),
            _ => return Self::failed(format!("{action} failed: {}", codes.join(", "))).detail(message),
        };
        Self::failed(summary).detail(message).hint(hint)
    }
}

/// Failures that say that the thing is already as it should be.
pub trait IgnoreStatus<T> {
    fn unless(self, status: u16) -> Result<Option<T>, Failure>;
}

impl<T> IgnoreStatus<T> for Result<T, Failure> {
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
    outcome.inspect(|_| command_log::call(action, "200")).inspect_err(Failure::trace)
}

/// Each change carries a request id, so that any call can be sent again.
pub async fn send<T, F>(action: &'static str, call: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, ApiError>>,
{
    let (began, mut is_unsure) = (Instant::now(), false);
    let is_transient = |failure: &Failure| {
        is_unsure |= failure.is_unsure;
        failure.is_transient() && began.elapsed() < RETRY_PERIOD
    };
    let outcome = (|| send_once(action, call())).retry(backoff()).when(is_transient).await;
    // A stockout decides what an earlier try with the same request id left open.
    outcome.map_err(|failure| Failure { is_unsure: is_unsure && !failure.is_stockout(), ..failure })
}

/// A request id must be a UUID.
pub fn request_id(token: &str) -> String {
    let hex = short_hash(token, 30);
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..])
}

macro_rules! read {
    ($action:expr, $request:expr) => {{
        let request = $request;
        super::calls::send($action, || request.clone().send()).await
    }};
}

/// All the pages of a listing.
macro_rules! pages {
    ($action:expr, $request:expr) => {{
        let (mut request, mut pages) = ($request, Vec::new());
        loop {
            let page = super::calls::read!($action, request.clone())?;
            let token = Option::<String>::from(page.next_page_token.clone());
            pages.push(page);
            match token.filter(|token| !token.is_empty()) {
                Some(token) => request = request.set_page_token(token),
                None => break pages,
            }
        }
    }};
}

/// The items on all the pages of a listing.
macro_rules! items {
    ($action:expr, $request:expr) => {
        super::calls::pages!($action, $request).into_iter().flat_map(|page| page.items)
    };
}

/// A request to one of the session's clients, in the project. With a node, it is about that instance.
macro_rules! request {
    ($gcp:expr, $client:ident.$method:ident) => {
        $gcp.session.$client().await?.$method().set_project(&$gcp.project)
    };
    ($gcp:expr, instances.$method:ident, $node:expr) => {
        super::calls::request!($gcp, instances.$method).set_zone(&$node.zone).set_instance(&$node.id)
    };
}

/// Starts a change, and returns its operation. Changes with one token are one change.
macro_rules! begin {
    ($action:expr, $request:expr) => {
        super::calls::begin!($action, $request, &$crate::adapters::env::random_id())
    };
    ($action:expr, $request:expr, $token:expr) => {
        super::calls::read!($action, $request.set_request_id(super::calls::request_id($token)))
    };
}

/// Makes a change, and waits for its outcome.
macro_rules! change {
    ($gcp:expr, $action:expr, $($request:tt)*) => {
        match super::calls::begin!($action, $($request)*) {
            Ok(operation) => $gcp.finish($action, operation).await,
            Err(failure) => Err(failure),
        }
    };
}

pub(super) use {begin, change, items, pages, read, request};

impl Gcp {
    pub(super) async fn finish(&self, action: &'static str, mut operation: Operation) -> Result<(), Failure> {
        let (began, name) = (Instant::now(), operation.name.clone().unwrap_or_default());
        let unsure = |message: String| Failure { action, message, is_unsure: true, ..Failure::default() };
        let no_client = |error: Error| unsure(error.message);
        while operation.status != Some(operation::Status::Done) {
            if began.elapsed() > LONGEST_OPERATION {
                return Err(unsure(format!("the operation {name} does not end")));
            }
            let waited = match (&operation.zone, &operation.region) {
                (Some(zone), _) => {
                    let request = self.session.zone_operations().await.map_err(no_client)?.wait();
                    let request = request.set_project(&self.project).set_zone(last(zone));
                    read!("compute.zoneOperations.get", request.set_operation(&name))
                }
                (None, Some(region)) => {
                    let request = self.session.region_operations().await.map_err(no_client)?.wait();
                    let request = request.set_project(&self.project).set_region(last(region));
                    read!("compute.regionOperations.get", request.set_operation(&name))
                }
                (None, None) => {
                    let request = self.session.global_operations().await.map_err(no_client)?.wait();
                    let request = request.set_project(&self.project);
                    read!("compute.globalOperations.get", request.set_operation(&name))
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
