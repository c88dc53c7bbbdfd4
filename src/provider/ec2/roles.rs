//! The IAM roles of a cluster's nodes. Each has an instance profile of the same name, which goes first.
//!
//! IAM cannot be searched by tag, so the cluster's security group says whether it has roles, and goes last.

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_iam::types::Tag;
use data_encoding::HEXLOWER;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Ec2;
use super::errors::code;
use super::trace::client;
use crate::config::Template;
use crate::error::{Error, Result};
use crate::provider::Resource;
use crate::provider::labels::{self, Labels};

pub const ROLE: &str = "IAM role";
pub const PATH: &str = "/gcluster/";
const POLICY: &str = "gcluster";

/// Only the master's role may launch and end nodes.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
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
        let place = HEXLOWER.encode(&Sha256::digest(region)[..3]);
        format!("gcluster-{cluster}-{place}-{}", if self == Self::Master { "master" } else { "worker" })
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

    /// None for the one refusal that means that the work is already done.
    pub(super) fn unless<T, E>(
        &self,
        done: &str,
        action: &'static str,
        reply: Result<T, SdkError<E>>,
    ) -> Result<Option<T>>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        match reply {
            Err(error) if code(&error) == done => Ok(None),
            reply => reply.map(Some).map_err(self.failure(action)),
        }
    }

    async fn role_labels(&self, name: &str) -> Result<Option<Labels>> {
        let reply =
            self.unless("NoSuchEntity", "iam:GetRole", self.iam().get_role().role_name(name).send().await)?;
        let role = reply.and_then(|reply| reply.role);
        Ok(role
            .map(|role| Labels(role.tags().iter().map(|tag| (tag.key.clone(), tag.value.clone())).collect())))
    }

    pub(super) async fn roles_behind(&self, group: &Resource) -> Result<Vec<Resource>> {
        let mut found = Vec::new();
        let Some(cluster) = group.labels.get(labels::ROLES).and(group.labels.get(labels::CLUSTER)) else {
            return Ok(found);
        };
        for name in Role::ALL.map(|role| role.name(cluster, &self.place.region)) {
            let labels = self.role_labels(&name).await?.filter(|it| it.get(labels::CLUSTER) == Some(cluster));
            found.extend(labels.map(|labels| Resource::new(ROLE, &name, labels)));
        }
        Ok(found)
    }

    /// Says so on the group before any role is made, and only if roles may be looked up: `terminate` will have to.
    pub(super) async fn mark_for_roles(&self, group: &str, labels: &Labels) -> Result<()> {
        self.role_labels(
            &Role::Master.name(labels.get(labels::CLUSTER).unwrap_or_default(), &self.place.region),
        )
        .await?;
        let mark = super::tags(&Labels::default().with(labels::ROLES, true));
        let request = self.client.create_tags().resources(group).set_tags(Some(mark));
        super::once_visible(|| request.clone().send()).await.map(drop).map_err(self.failure("ec2:CreateTags"))
    }

    pub(super) async fn create_or_adopt_role(
        &self,
        name: &str,
        labels: &Labels,
        policy: &Value,
    ) -> Result<()> {
        const EXISTS: &str = "EntityAlreadyExists";
        let (iam, tags) = (self.iam(), Some(tags(labels)));
        let trust = json!({
            "Version": "2012-10-17",
            "Statement": [{ "Effect": "Allow", "Principal": { "Service": "ec2.amazonaws.com" }, "Action": "sts:AssumeRole" }],
        });
        let role =
            iam.create_role().path(PATH).role_name(name).assume_role_policy_document(trust.to_string());
        if self.unless(EXISTS, "iam:CreateRole", role.set_tags(tags.clone()).send().await)?.is_none()
            && self
                .role_labels(name)
                .await?
                .is_some_and(|its| its.get(labels::CLUSTER) != labels.get(labels::CLUSTER))
        {
            return Err(Error::failed(format!("the IAM role {name} exists, and gcluster did not make it"))
                .hint("give the cluster another name"));
        }
        let grant =
            iam.put_role_policy().role_name(name).policy_name(POLICY).policy_document(policy.to_string());
        grant.send().await.map_err(self.failure("iam:PutRolePolicy"))?;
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
