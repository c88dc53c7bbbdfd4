//! The IAM roles of a cluster's nodes. Each has an instance profile of the same name, which goes first.
//!
//! IAM cannot be searched by tag, so the cluster's security group says whether it has roles, and goes last.

use aws_sdk_iam::types::Tag;
use serde_json::{Value, json};

use super::Ec2;
use super::calls::client;
use crate::adapters::{name_taken, short_hash};
use crate::model::{Labels, Resource, Result, Template, labels};

pub const ROLE: &str = "IAM role";
pub const PATH: &str = "/gcluster/";
const POLICY: &str = "gcluster";

/// Only the master's role may launch and end nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Master,
    Worker,
}

impl Role {
    pub const ALL: [Self; 2] = [Self::Master, Self::Worker];

    pub fn is_needed(self, template: &Template) -> bool {
        !template.buckets.is_empty() || (template.heal && self == Self::Master)
    }

    /// The user's own profile takes the place of both.
    pub fn is_made(self, template: &Template) -> bool {
        self.is_needed(template) && template.instance_profile.is_none()
    }

    /// Roles are the whole account's, and have up to 64 characters.
    pub fn name(self, cluster: &str, region: &str) -> String {
        let region = short_hash(region, 6);
        format!("gcluster-{cluster}-{region}-{}", if self == Self::Master { "master" } else { "worker" })
    }
}

/// IAM allows fewer characters in a tag than EC2 does.
fn tags(labels: &Labels) -> Vec<Tag> {
    let fits = |text: &str| text.chars().all(|c| c.is_alphanumeric() || " _.:/=+-@".contains(c));
    let fitting = labels.0.iter().filter(|(key, value)| fits(key) && fits(value));
    fitting.filter_map(|(key, value)| Tag::builder().key(key).value(value).build().ok()).collect()
}

impl Ec2 {
    fn iam(&self) -> aws_sdk_iam::Client {
        client!(aws_sdk_iam, &self.config)
    }

    async fn role_labels(&self, name: &str) -> Result<Option<Labels>> {
        let reply = self.iam().get_role().role_name(name).send().await;
        let role = self.unless("NoSuchEntity", "iam:GetRole", reply)?.and_then(|reply| reply.role);
        Ok(role.map(|it| Labels(it.tags.into_iter().flatten().map(|tag| (tag.key, tag.value)).collect())))
    }

    pub(super) async fn roles_behind(&self, group: &Resource) -> Result<Vec<Resource>> {
        let mut found = Vec::new();
        let Some(cluster) = group.labels.get(labels::ROLES).and(group.labels.get(labels::CLUSTER)) else {
            return Ok(found);
        };
        for name in Role::ALL.map(|role| role.name(cluster, &self.location.region)) {
            let labels = self.role_labels(&name).await?.filter(|it| it.get(labels::CLUSTER) == Some(cluster));
            found.extend(labels.map(|labels| Resource::new(ROLE, &name, labels)));
        }
        Ok(found)
    }

    /// Says so on the group before any role is made, and only if roles may be looked up: `terminate` will have to.
    pub(super) async fn mark_for_roles(&self, group: &str, cluster: &str) -> Result<()> {
        self.role_labels(&Role::Master.name(cluster, &self.location.region)).await?;
        self.create_tags(vec![group.to_owned()], &Labels::default().with(labels::ROLES, true)).await
    }

    pub(super) async fn ensure_role(&self, name: &str, labels: &Labels, policy: &Value) -> Result<()> {
        const EXISTS: &str = "EntityAlreadyExists";
        let (iam, tags) = (self.iam(), Some(tags(labels)));
        let trust = json!({
            "Version": "2012-10-17",
            "Statement": [{ "Effect": "Allow", "Principal": { "Service": "ec2.amazonaws.com" }, "Action": "sts:AssumeRole" }],
        });
        let role =
            iam.create_role().path(PATH).role_name(name).assume_role_policy_document(trust.to_string());
        if self.unless(EXISTS, "iam:CreateRole", role.set_tags(tags.clone()).send().await)?.is_none()
            && let Some(found) = self.role_labels(name).await?
            && found.get(labels::CLUSTER) != labels.get(labels::CLUSTER)
        {
            return Err(name_taken(ROLE, name));
        }
        let grant =
            iam.put_role_policy().role_name(name).policy_name(POLICY).policy_document(policy.to_string());
        self.check("iam:PutRolePolicy", grant.send().await)?;
        let profile = iam.create_instance_profile().path(PATH).instance_profile_name(name).set_tags(tags);
        self.unless(EXISTS, "iam:CreateInstanceProfile", profile.send().await)?;
        // A profile holds one role.
        let link = iam.add_role_to_instance_profile().instance_profile_name(name).role_name(name);
        self.unless("LimitExceeded", "iam:AddRoleToInstanceProfile", link.send().await).map(drop)
    }

    pub(super) async fn delete_role(&self, name: &str) -> Result<()> {
        const GONE: &str = "NoSuchEntity";
        let iam = self.iam();
        let unlink = iam.remove_role_from_instance_profile().instance_profile_name(name).role_name(name);
        // A kill can leave the profile without its role, so a refusal counts only if the profile then stays.
        let unlinked = self.unless(GONE, "iam:RemoveRoleFromInstanceProfile", unlink.send().await);
        let profile = iam.delete_instance_profile().instance_profile_name(name);
        self.unless(GONE, "iam:DeleteInstanceProfile", profile.send().await)
            .map_err(|error| unlinked.err().unwrap_or(error))?;
        let policy = iam.delete_role_policy().role_name(name).policy_name(POLICY);
        self.unless(GONE, "iam:DeleteRolePolicy", policy.send().await)?;
        self.unless(GONE, "iam:DeleteRole", iam.delete_role().role_name(name).send().await).map(drop)
    }
}
