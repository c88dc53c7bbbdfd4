//! The service accounts of a cluster that heals itself.
//!
//! IAM's conditions see only a resource's name, and a prefix such as `gc-lab-` also fits the cluster `lab-x`. So such
//! a cluster's names end in a hash of its own. Listing accounts needs a permission that others lack, so its
//! firewall rules say whether it has any, and go last.

use backon::Retryable;
use google_cloud_iam_admin_v1::model::ServiceAccount;
use google_cloud_iam_v1::model::{Binding, GetPolicyOptions, Policy};
use serde_json::json;
use tokio::time::{Duration, Instant};

use super::Gcp;
use super::calls::{Failure, IgnoreStatus, read};
use crate::adapters::{backoff, short_hash};
use crate::model::{ErrorContext, Labels, Resource, Result, Template, labels};

pub const SERVICE_ACCOUNT: &str = "service account";
/// A policy has conditions only from this version on.
const POLICY_VERSION: i32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Master,
    Worker,
}

impl Role {
    pub const ALL: [Self; 2] = [Self::Master, Self::Worker];

    pub fn of(is_master: bool) -> Self {
        if is_master { Self::Master } else { Self::Worker }
    }

    /// Stands for its account in an offer, which knows no cluster.
    pub fn placeholder(self) -> &'static str {
        if self == Self::Master { "{master}" } else { "{worker}" }
    }

    /// Of the names of its instances, disks and templates.
    pub fn ending(self, cluster: &str, region: &str) -> String {
        short_hash(&format!("{region} {cluster}"), 11) + if self == Self::Master { "m" } else { "w" }
    }

    /// For an IAM condition.
    pub fn has_name(self, cluster: &str, region: &str) -> String {
        format!("resource.name.endsWith(\"{}\")", self.ending(cluster, region))
    }
}

/// The user's own account takes the place of both.
pub fn makes_accounts(template: &Template) -> bool {
    template.heal && template.service_account.is_none()
}

fn is_member(member: &str, email: &str) -> bool {
    member.trim_start_matches("deleted:").split('?').next() == Some(&format!("serviceAccount:{email}"))
}

/// A new account takes a while to be known everywhere, and others may change a policy at the same time.
async fn until_settled<T, F>(call: impl FnMut() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let began = Instant::now();
    let may_pass = |failure: &Failure| {
        let is_early = matches!(failure.status, 404 | 409) || failure.message.contains("does not exist");
        is_early && began.elapsed() < Duration::from_secs(120)
    };
    call.retry(backoff()).when(may_pass).await
}

impl Gcp {
    fn account_id(&self, cluster: &str, role: Role) -> String {
        format!("gcluster-{}", role.ending(cluster, &self.location.region))
    }

    pub(super) fn email(&self, cluster: &str, role: Role) -> String {
        let project = Vec::from_iter(self.project.rsplit(':')).join(".");
        format!("{}@{project}.iam.gserviceaccount.com", self.account_id(cluster, role))
    }

    fn account_path(&self, email: &str) -> String {
        format!("projects/{}/serviceAccounts/{email}", self.project)
    }

    /// Those of the cluster that a firewall rule with these labels belongs to.
    pub(super) async fn accounts_behind(&self, rule: &Labels) -> Result<Vec<Resource>> {
        let mut found = Vec::new();
        let Some(cluster) = rule.get(labels::ROLES).and(rule.get(labels::CLUSTER)) else { return Ok(found) };
        for email in Role::ALL.map(|role| self.email(cluster, role)) {
            let request = self.session.iam().await?.get_service_account().set_name(self.account_path(&email));
            let account = read!("iam.serviceAccounts.get", request).unless(404)?;
            found.extend(account.map(|_| Resource::new(SERVICE_ACCOUNT, &email, rule.clone())));
        }
        Ok(found)
    }

    /// Fails if accounts may not even be looked up, as `terminate` will have to.
    pub(super) async fn check_accounts(&self, labels: &Labels) -> Result<()> {
        self.accounts_behind(labels).await?;
        self.set_grants(&[], &[]).await
    }

    pub(super) async fn make_accounts(&self, cluster: &str) -> Result<()> {
        let (iam, region) = (self.session.iam().await?, &self.location.region);
        let emails @ [master, worker] = &Role::ALL.map(|role| self.email(cluster, role));
        let member = |email: &str| [format!("serviceAccount:{email}")];
        for role in Role::ALL {
            let whose = if role == Role::Master { "master" } else { "workers" };
            let account = ServiceAccount::new()
                .set_display_name(format!("The {whose} of gcluster's {cluster} in {region}"));
            let request = iam.create_service_account().set_name(format!("projects/{}", self.project));
            let request = request.set_account_id(self.account_id(cluster, role)).set_service_account(account);
            read!("iam.serviceAccounts.create", request).unless(409)?;
        }
        // The master gives the workers their account, and looks both up when it removes a worker.
        for (email, role) in
            [(master, "roles/iam.serviceAccountViewer"), (worker, "roles/iam.serviceAccountUser")]
        {
            let policy =
                Policy::new().set_bindings([Binding::new().set_role(role).set_members(member(master))]);
            let request = iam.set_iam_policy().set_resource(self.account_path(email)).set_policy(policy);
            until_settled(|| async { read!("iam.serviceAccounts.setIamPolicy", &request) }).await?;
        }

        let [is_masters, is_workers] = Role::ALL.map(|role| role.has_name(cluster, region));
        let is_worker = format!("resource.type == \"compute.googleapis.com/Instance\" && {is_workers}");
        let grants = [
            (master, "viewer", None),
            (master, "networkUser", None),
            (master, "imageUser", None),
            (master, "instanceAdmin.v1", Some(format!("{is_masters} || {is_workers}"))),
            // So that a worker that powers off can delete itself, and its disk.
            (worker, "instanceAdmin.v1", Some(is_worker)),
        ];
        let binding = |(email, role, condition): (&String, &str, Option<String>)| {
            let condition = condition
                .map(|it| json!({ "title": format!("gcluster {cluster} {region}"), "expression": it }));
            let binding = json!({ "role": format!("roles/compute.{role}"), "members": member(email), "condition": condition });
            serde_json::from_value(binding).context("cannot make a role binding")
        };
        self.set_grants(emails, &grants.into_iter().map(binding).collect::<Result<Vec<_>>>()?).await
    }

    /// Leaves these accounts just these bindings in the project's policy, and all others' as they are.
    async fn set_grants(&self, emails: &[String], wanted: &[Binding]) -> Result<()> {
        let (projects, project) =
            (self.session.resource_manager().await?, format!("projects/{}", self.project));
        let is_ours = |member: &String| emails.iter().any(|email| is_member(member, email));
        let change = || async {
            let options = GetPolicyOptions::new().set_requested_policy_version(POLICY_VERSION);
            let request = projects.get_iam_policy().set_resource(&project).set_options(options);
            let mut policy = read!("resourcemanager.projects.getIamPolicy", request)?;
            let has = |it: &Binding| {
                let mut same =
                    policy.bindings.iter().filter(|had| had.role == it.role && had.condition == it.condition);
                same.any(|had| had.members.contains(&it.members[0]))
            };
            let count = policy.bindings.iter().flat_map(|it| &it.members).filter(|it| is_ours(it)).count();
            if count == wanted.len() && wanted.iter().all(has) {
                return Ok(());
            }
            policy.bindings.iter_mut().for_each(|binding| binding.members.retain(|member| !is_ours(member)));
            policy.bindings.retain(|binding| !binding.members.is_empty());
            policy.bindings.extend_from_slice(wanted);
            // Its etag makes this fail if another has changed it since.
            let request = projects
                .set_iam_policy()
                .set_resource(&project)
                .set_policy(policy.set_version(POLICY_VERSION));
            read!("resourcemanager.projects.setIamPolicy", request).map(drop)
        };
        Ok(until_settled(change).await?)
    }

    /// Its bindings go first, since nothing would lead to them afterwards.
    pub(super) async fn delete_account(&self, email: &str) -> Result<()> {
        self.set_grants(&[email.to_owned()], &[]).await?;
        let request = self.session.iam().await?.delete_service_account().set_name(self.account_path(email));
        read!("iam.serviceAccounts.delete", request).unless(404)?;
        Ok(())
    }
}
