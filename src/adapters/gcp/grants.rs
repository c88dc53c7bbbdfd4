//! Changing an IAM policy that others share, of the project or of a bucket.

use backon::Retryable;
use google_cloud_iam_v1::model::{Binding, Policy};
use serde_json::json;
use tokio::time::{Duration, Instant};

use super::calls::Failure;
use crate::adapters::backoff;

/// A policy has conditions only from this version on.
pub const POLICY_VERSION: i32 = 3;

pub fn member(email: &str) -> String {
    format!("serviceAccount:{email}")
}

/// A condition is a title and an expression.
pub fn binding(role: &str, email: &str, condition: Option<(&str, &str)>) -> Binding {
    let mut binding = Binding::new().set_role(format!("roles/{role}")).set_members([member(email)]);
    binding.condition = condition.and_then(|(title, expression)| {
        serde_json::from_value(json!({ "title": title, "expression": expression })).ok()
    });
    binding
}

/// Leaves these accounts just the `wanted` bindings, and all others' as they are. None if that changes nothing.
/// The etag stays, so that setting the result fails if another has changed the policy since.
pub fn with_only(mut policy: Policy, emails: &[String], wanted: &[Binding]) -> Option<Policy> {
    let is_ours = |text: &String| {
        let plain = text.trim_start_matches("deleted:").split('?').next();
        emails.iter().any(|email| plain == Some(&member(email)))
    };
    let has = |it: &Binding| {
        let mut same =
            policy.bindings.iter().filter(|had| had.role == it.role && had.condition == it.condition);
        same.any(|had| had.members.contains(&it.members[0]))
    };
    let count = policy.bindings.iter().flat_map(|it| &it.members).filter(|it| is_ours(it)).count();
    if count == wanted.len() && wanted.iter().all(has) {
        return None;
    }
    policy.bindings.iter_mut().for_each(|binding| binding.members.retain(|member| !is_ours(member)));
    policy.bindings.retain(|binding| !binding.members.is_empty());
    policy.bindings.extend_from_slice(wanted);
    Some(policy.set_version(POLICY_VERSION))
}

/// A new account takes a while to be known everywhere, and others may change a policy at the same time.
pub async fn until_settled<T, F>(call: impl FnMut() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let began = Instant::now();
    let may_pass = |failure: &Failure| {
        let is_stale =
            failure.status == 409 || (failure.status == 412 && failure.message.contains("pre-condition"));
        let is_early = failure.status == 404 || failure.message.contains("does not exist");
        (is_stale || is_early) && began.elapsed() < Duration::from_secs(120)
    };
    call.retry(backoff()).when(may_pass).await
}
