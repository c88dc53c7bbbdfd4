//! `doctor`'s checks of permissions and quotas. None of them changes anything.

use std::collections::BTreeMap;

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

use super::errors::code;
use super::quota::Quota;
use super::survey::Ec2Site;
use crate::error::{self, Error, Result};
use crate::provider::{Finding, Launch, Offer, Provider};

impl Ec2Site {
    pub(super) async fn findings(&self, launches: &[Launch]) -> Vec<Finding> {
        let mut findings = vec![
            Finding::new("permissions", self.permissions(launches).await),
            self.teardown_permissions().await,
        ];
        let mut needs: BTreeMap<&str, (&Offer, u32)> = BTreeMap::new();
        for Launch { offer, count, .. } in launches {
            needs.entry(&offer.quota).or_insert((offer, 0)).1 += offer.vcpus * count;
        }
        for (name, (offer, need)) in needs {
            findings.push(match self.ec2.vcpu_limit(&Quota::of(&offer.instance_type, offer.market)).await {
                Some(limit) if limit >= need => {
                    Finding::new("quota", Ok(format!("{name}: {need} vCPUs needed of {limit}")))
                }
                Some(limit) => Finding::new("quota", Err(self.ec2.over_quota(offer, need, Some(limit)))),
                None => Finding::doubt(
                    "quota",
                    Error::failed(format!("{name}: {need} vCPUs needed; the limit is unknown"))
                        .hint("allow servicequotas:GetServiceQuota, or look in AWS's Service Quotas console"),
                ),
            });
        }
        findings
    }

    fn verdict<T, E>(&self, action: &'static str, dry_run: Result<T, SdkError<E>>) -> Result<()>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        match dry_run {
            Err(error) if code(&error) != "DryRunOperation" => Err(self.ec2.failure(action)(error)),
            _ => Ok(()),
        }
    }

    async fn permissions(&self, launches: &[Launch]) -> Result<String> {
        let mut verdicts = vec![self.ec2.resources(None).await.map(drop)];
        for launch in launches {
            verdicts.push(self.verdict("ec2:RunInstances", self.request(launch)?.dry_run(true).send().await));
        }
        if let Some(launch) = launches.first() {
            let request = self.ec2.group_request(&self.network.vpc, &self.with_user_tags(&launch.labels, ""));
            verdicts.push(self.verdict("ec2:CreateSecurityGroup", request.dry_run(true).send().await));
        }
        verdicts.dedup_by(|a, b| {
            a.as_ref().err().map(|it| &it.message) == b.as_ref().err().map(|it| &it.message)
        });
        error::all(verdicts).map(|_| "dry runs of the launch are allowed".to_owned())
    }

    /// A policy may allow this only on gcluster's own nodes, so only one of those can settle it.
    async fn teardown_permissions(&self) -> Finding {
        let nodes = self.ec2.observe(None).await.unwrap_or_default();
        let node = nodes.iter().find(|node| node.is_alive()).map(|node| node.id.as_str());
        let request =
            self.ec2.client.terminate_instances().dry_run(true).instance_ids(node.unwrap_or("i-00000000"));
        match self.verdict("ec2:TerminateInstances", request.send().await) {
            Err(_) if node.is_none() => Finding::doubt(
                "permissions",
                Error::failed("ec2:TerminateInstances cannot be tried until a cluster exists")
                    .hint("see that your policy covers what `gcluster iam-policy` prints"),
            ),
            verdict => Finding::new(
                "permissions",
                verdict.map(|()| "a dry run of terminating is allowed".to_owned()),
            ),
        }
    }
}
