//! The service accounts of a cluster's nodes.
//!
//! IAM's conditions see only a resource's name, and a prefix such as `gc-lab-` also fits the cluster `lab-x`. So the
//! names that an account may touch end in a hash of its cluster's. Listing accounts needs a permission that others
//! lack, so a cluster's firewall rules say whether it may have any, and go last.

use google_cloud_iam_admin_v1::model::ServiceAccount;
use google_cloud_iam_v1::model::{Binding, GetPolicyOptions, Policy};

use super::Gcp;
use super::calls::{Failure, IgnoreStatus, read};
use super::grants::{POLICY_VERSION, binding, until_settled, with_only};
use super::{buckets, policy};
use crate::adapters::short_hash;
use crate::model::{Labels, Resource, Result, Template, labels};

pub const SERVICE_ACCOUNT: &str = "service account";
/// IAM judges a bulk launch under this name, which nothing can have.
const IN_BULK: &str = "resource.name.endsWith(\"/unusedName\")";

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

    /// Workers always get one where that is allowed, with which to delete themselves.
    pub fn is_made(self, template: &Template) -> bool {
        needs_accounts(template) || (self == Self::Worker && template.service_account.is_none())
    }

    /// Stands for its account in an offer, which knows no cluster.
    pub fn placeholder(self) -> &'static str {
        if self == Self::Master { "{master}" } else { "{worker}" }
    }

    /// Of the names of its instances, disks and templates.
    pub fn ending(self, cluster: &str, region: &str) -> String {
        short_hash(&format!("{region} {cluster}"), 11) + if self == Self::Master { "m" } else { "w" }
    }

    /// An IAM condition for what it may change.
    pub fn condition(self, cluster: &str, region: &str) -> String {
        let [masters, workers] =
            Self::ALL.map(|role| format!("resource.name.endsWith(\"{}\")", role.ending(cluster, region)));
        match self {
            Self::Master => format!("{masters} || {workers} || {IN_BULK}"),
            Self::Worker => format!("resource.type == \"compute.googleapis.com/Instance\" && {workers}"),
        }
    }
}

/// Whether the cluster cannot do without them. The user's own account takes the place of both.
pub fn needs_accounts(template: &Template) -> bool {
    (template.heal || !template.buckets.is_empty()) && template.service_account.is_none()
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

    async fn has_account(&self, email: &str) -> Result<Result<bool, Failure>> {
        let request = self.session.iam().await?.get_service_account().set_name(self.account_path(email));
        Ok(read!("iam.serviceAccounts.get", request).unless(404).map(|it| it.is_some()))
    }

    /// Those of the cluster that a firewall rule with these labels belongs to.
    pub(super) async fn accounts_behind(&self, rule: &Labels) -> Result<Vec<Resource>> {
        let mut found = Vec::new();
        let Some(cluster) = rule.get(labels::ROLES).and(rule.get(labels::CLUSTER)) else { return Ok(found) };
        for email in Role::ALL.map(|role| self.email(cluster, role)) {
            // A colleague who may not look at them can still list the cluster, and change its nodes.
            let exists = self.has_account(&email).await?.unless(403)?.unwrap_or(true);
            found.extend(exists.then(|| Resource::new(SERVICE_ACCOUNT, &email, rule.clone())));
        }
        Ok(found)
    }

    /// Fails if accounts may not even be looked up, as `terminate` will have to.
    pub(super) async fn check_accounts(&self) -> Result<()> {
        self.has_account(&self.email("", Role::Worker)).await??;
        self.set_grants(&[], &[]).await
    }

    /// Whether accounts can be made, used and removed, as far as Google tells before it is tried.
    pub(super) async fn may_make_accounts(&self) -> bool {
        let is_allowed = async {
            let (project, wanted) = (format!("projects/{}", self.project), policy::account_permissions());
            let request = self.session.resource_manager().await?.test_iam_permissions().set_resource(project);
            let reply =
                read!("resourcemanager.projects.testIamPermissions", request.set_permissions(&wanted))?;
            Ok(wanted.iter().all(|it| reply.permissions.contains(it)))
        };
        let outcome = tokio::try_join!(is_allowed, self.check_accounts());
        outcome
            .inspect_err(|error| self.events.detail(&error.message))
            .is_ok_and(|(is_allowed, ())| is_allowed)
    }

    pub(super) async fn make_accounts(&self, cluster: &str, template: &Template) -> Result<()> {
        let (iam, region) = (self.session.iam().await?, &self.location.region);
        let emails @ [master, worker] = &Role::ALL.map(|role| self.email(cluster, role));
        for role in Role::ALL.into_iter().filter(|role| role.is_made(template)) {
            let whose = if role == Role::Master { "master" } else { "workers" };
            let account = ServiceAccount::new()
                .set_display_name(format!("The {whose} of gcluster's {cluster} in {region}"));
            let request = iam.create_service_account().set_name(format!("projects/{}", self.project));
            let request = request.set_account_id(self.account_id(cluster, role)).set_service_account(account);
            read!("iam.serviceAccounts.create", request).unless(409)?;
        }
        let title = format!("gcluster {cluster} {region}");
        let admin = |email, role: Role| {
            binding("compute.instanceAdmin.v1", email, Some((&title, &role.condition(cluster, region))))
        };
        let mut grants = vec![admin(worker, Role::Worker)];
        if template.heal {
            // The master gives the workers their account, and looks both up when it removes a worker.
            for (email, role) in [(master, "iam.serviceAccountViewer"), (worker, "iam.serviceAccountUser")] {
                let policy = Policy::new().set_bindings([binding(role, master, None)]);
                let request = iam.set_iam_policy().set_resource(self.account_path(email)).set_policy(policy);
                until_settled(|| async { read!("iam.serviceAccounts.setIamPolicy", &request) }).await?;
            }
            let roles = ["compute.viewer", "compute.networkUser", "compute.imageUser"];
            grants.extend(roles.map(|role| binding(role, master, None)));
            grants.push(admin(master, Role::Master));
        }
        self.set_grants(emails, &grants).await?;
        for (bucket, wanted) in buckets::bindings(&template.buckets, emails, &title) {
            self.set_bucket_grants(bucket, emails, &wanted).await?;
        }
        Ok(())
    }

    async fn set_grants(&self, emails: &[String], wanted: &[Binding]) -> Result<()> {
        let (projects, project) =
            (self.session.resource_manager().await?, format!("projects/{}", self.project));
        let change = || async {
            let options = GetPolicyOptions::new().set_requested_policy_version(POLICY_VERSION);
            let request = projects.get_iam_policy().set_resource(&project).set_options(options);
            let policy = read!("resourcemanager.projects.getIamPolicy", request)?;
            let Some(policy) = with_only(policy, emails, wanted) else { return Ok(()) };
            let request = projects.set_iam_policy().set_resource(&project).set_policy(policy);
            read!("resourcemanager.projects.setIamPolicy", request).map(drop)
        };
        Ok(until_settled(change).await?)
    }

    /// Its bindings go first, since nothing would lead to them afterwards.
    pub(super) async fn delete_account(&self, account: &Resource) -> Result<()> {
        let emails = std::slice::from_ref(&account.id);
        for bucket in account.labels.get(buckets::LABEL).unwrap_or_default().split_whitespace() {
            self.set_bucket_grants(bucket, emails, &[]).await?;
        }
        self.set_grants(emails, &[]).await?;
        let request = self.session.iam().await?.delete_service_account();
        read!("iam.serviceAccounts.delete", request.set_name(self.account_path(&account.id))).unless(404)?;
        Ok(())
    }
}
