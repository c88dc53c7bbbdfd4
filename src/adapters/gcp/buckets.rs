//! The nodes' access to Cloud Storage, by bindings in each bucket's own policy, which may be another project's.

use std::collections::{BTreeMap, BTreeSet};

use google_cloud_iam_v1::model::{Binding, Policy};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Gcp;
use super::calls::{Failure, IgnoreStatus, send};
use super::grants::{POLICY_VERSION, binding, until_settled, with_only};
use crate::model::{Access, Bucket, Error, Result};

/// On a firewall rule: the buckets in which the cluster's accounts may have bindings.
pub const LABEL: &str = "gcluster-buckets";

pub fn names(buckets: &[Bucket]) -> BTreeSet<&str> {
    buckets.iter().map(|bucket| bucket.parts().0).collect()
}

/// The roles that the nodes need on one bucket, each with its condition.
///
/// A listing is judged by the bucket's name alone, and the attribute for its prefix does not work in a binding. So who may
/// read a folder can list all names in its bucket.
pub fn roles(buckets: &[Bucket], name: &str) -> Vec<(&'static str, Option<String>)> {
    let is_bucket = format!("resource.name == \"projects/_/buckets/{name}\"");
    let role = |role, least: Access, also: Option<&String>| {
        let fits = |it: &&Bucket| it.parts().0 == name && (least == Access::Read || it.access == least);
        let folders = BTreeSet::from_iter(buckets.iter().filter(fits).map(|it| it.parts().1));
        // A JSON string is one of the condition's language too.
        let is_within = |folder: &&str| {
            format!(
                "resource.name.startsWith({})",
                json!(format!("projects/_/buckets/{name}/objects/{folder}/"))
            )
        };
        let parts = Vec::from_iter(also.cloned().into_iter().chain(folders.iter().map(is_within)));
        (!folders.is_empty()).then(|| (role, (!folders.contains("")).then(|| parts.join(" || "))))
    };
    let roles = [
        role("storage.objectViewer", Access::Read, Some(&is_bucket)),
        role("storage.objectUser", Access::Write, None),
    ];
    roles.into_iter().flatten().collect()
}

pub fn bindings<'a>(
    buckets: &'a [Bucket],
    emails: &[String],
    title: &str,
) -> BTreeMap<&'a str, Vec<Binding>> {
    let of_bucket = |name| {
        let each = roles(buckets, name).into_iter().flat_map(|(role, condition)| {
            emails.iter().map(move |email| binding(role, email, condition.as_deref().map(|it| (title, it))))
        });
        (name, each.collect())
    };
    names(buckets).into_iter().map(of_bucket).collect()
}

impl Gcp {
    /// Google's Rust client reaches buckets only over gRPC, and these few calls are plain JSON.
    async fn bucket_call<T: DeserializeOwned>(
        &self,
        action: &'static str,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, Failure> {
        let path = format!("storage/v1/b/{path}");
        send(action, || self.session.send_json("storage", method.clone(), &path, body.as_ref())).await
    }

    pub(super) async fn check_buckets(&self, buckets: &[Bucket]) -> Result<()> {
        for name in names(buckets) {
            let found = self.bucket_call::<Value>("storage.buckets.get", Method::GET, name, None).await;
            let found = found.unless(404).map_err(|failure| on_bucket(failure, name))?.ok_or_else(|| {
                Error::usage(format!("there is no bucket gs://{name}")).hint("check its name in `buckets`")
            })?;
            let is_uniform = found["iamConfiguration"]["uniformBucketLevelAccess"]["enabled"] == true;
            if !is_uniform && roles(buckets, name).iter().any(|(_, condition)| condition.is_some()) {
                let enable =
                    format!("gcloud storage buckets update gs://{name} --uniform-bucket-level-access");
                let message =
                    format!("gs://{name} has fine-grained access, so a folder of it cannot be granted");
                return Err(Error::usage(message).hint(format!(
                    "name the whole bucket; or run `{enable}`, which turns its objects' ACLs off"
                )));
            }
            let wanted = ["storage.buckets.getIamPolicy", "storage.buckets.setIamPolicy"];
            let path = format!("{name}/iam/testPermissions?permissions={}", wanted.join("&permissions="));
            let action = "storage.buckets.testIamPermissions";
            let allowed = self.bucket_call::<Value>(action, Method::GET, &path, None).await?;
            if allowed["permissions"].as_array().map_or(0, Vec::len) < wanted.len() {
                return Err(not_allowed(name));
            }
        }
        Ok(())
    }

    pub(super) async fn set_bucket_grants(
        &self,
        name: &str,
        emails: &[String],
        wanted: &[Binding],
    ) -> Result<()> {
        let change = || async {
            let path = format!("{name}/iam?optionsRequestedPolicyVersion={POLICY_VERSION}");
            let policy = self.bucket_call("storage.buckets.getIamPolicy", Method::GET, &path, None).await;
            // A bucket that has been deleted has no bindings left.
            let changed = policy.unless(404)?.and_then(|policy: Policy| with_only(policy, emails, wanted));
            let Some(policy) = changed else { return Ok(()) };
            let (action, path) = ("storage.buckets.setIamPolicy", format!("{name}/iam"));
            self.bucket_call::<Value>(action, Method::PUT, &path, Some(json!(policy))).await.map(drop)
        };
        until_settled(change).await.map_err(|failure| on_bucket(failure, name))
    }
}

fn on_bucket(failure: Failure, name: &str) -> Error {
    if failure.is_denial() { not_allowed(name).detail(failure.message) } else { failure.into() }
}

fn not_allowed(name: &str) -> Error {
    Error::failed(format!("you may not change who can use gs://{name}")).hint(format!(
        "its owner allows that with `gcloud storage buckets add-iam-policy-binding gs://{name} --member user:YOU \
         --role roles/storage.admin`; or set `service_account` to one that may use it. A public bucket needs no `buckets`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_stays_text_in_a_condition_and_a_whole_bucket_needs_none() {
        let listed = json!([
            { "url": "gs://data/a\") || (\"" }, { "url": "gs://data/out/", "access": "write" },
            { "url": "gs://all" }, { "url": "gs://all/out", "access": "write" },
        ]);
        let buckets: Vec<Bucket> = serde_json::from_value(listed).unwrap();
        let within = |path| format!("resource.name.startsWith(\"projects/_/buckets/{path}/\")");
        let read = [
            "resource.name == \"projects/_/buckets/data\"".to_owned(),
            within(r#"data/objects/a\") || (\""#),
            within("data/objects/out"),
        ];
        assert_eq!(
            roles(&buckets, "data"),
            [
                ("storage.objectViewer", Some(read.join(" || "))),
                ("storage.objectUser", Some(read[2].clone()))
            ]
        );
        assert_eq!(
            roles(&buckets, "all"),
            [("storage.objectViewer", None), ("storage.objectUser", Some(within("all/objects/out")))]
        );
    }
}
