//! `doctor`'s checks of permissions and quotas. None of them changes anything.

use std::collections::BTreeMap;

use super::calls::Reply;
use super::errors::ApiError;
use super::preflight::Ec2Launcher;
use super::quota::Quota;
use crate::model::{Error, Finding, Launch, Offer, Result, error};
use crate::ports::Provider;

impl Ec2Launcher {
    pub(super) async fn findings(&self, launches: &[Launch]) -> Vec<Finding> {
        let permissions = Finding::new("permissions", self.permissions(launches).await);
        let mut findings = vec![permissions, self.teardown_permissions().await];
        let mut needs: BTreeMap<&str, (&Offer, u32)> = BTreeMap::new();
        for Launch { offer, count, .. } in launches {
            needs.entry(&offer.quota).or_insert((offer, 0)).1 += offer.vcpus * count;
        }
        for (name, (offer, need)) in needs {
            let needed = format!("{name}: {need} vCPUs needed");
            findings.push(match self.ec2.vcpu_limit(&Quota::of(&offer.instance_type, offer.market)).await {
                Some(limit) if limit >= need => Finding::new("quota", Ok(format!("{needed} of {limit}"))),
                Some(limit) => Finding::new("quota", Err(self.ec2.over_quota(offer, need, Some(limit)))),
                None => Finding::warning(
                    "quota",
                    Error::failed(format!("{needed}; the limit is unknown"))
                        .hint("allow servicequotas:GetServiceQuota, or look in AWS's Service Quotas console"),
                ),
            });
        }
        findings
    }

    fn verdict<T>(&self, action: &str, dry_run: Reply<T, impl ApiError>) -> Result<()> {
        self.ec2.unless("DryRunOperation", action, dry_run).map(drop)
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
        verdicts.dedup_by_key(|verdict| verdict.as_ref().err().map(|it| it.message.clone()));
        error::all(verdicts).map(|_| "dry runs of the launch are allowed".to_owned())
    }

    /// A policy may allow this only on gcluster's own nodes, so only one of those can test it.
    async fn teardown_permissions(&self) -> Finding {
        let nodes = self.ec2.list(None).await.unwrap_or_default();
        let node = nodes.iter().find(|node| node.is_alive()).map(|node| node.id.as_str());
        let request =
            self.ec2.client.terminate_instances().dry_run(true).instance_ids(node.unwrap_or("i-00000000"));
        let verdict = self.verdict("ec2:TerminateInstances", request.send().await);
        if verdict.is_err() && node.is_none() {
            let untried = Error::failed("ec2:TerminateInstances cannot be tried until a cluster exists");
            let hint = "see that your policy covers what `gcluster iam-policy` prints";
            return Finding::warning("permissions", untried.hint(hint));
        }
        Finding::new("permissions", verdict.map(|()| "a dry run of terminating is allowed".into()))
    }
}
