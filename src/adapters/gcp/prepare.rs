//! What a cluster's nodes share: firewall rules, and behind them service accounts and a placement policy.

use super::accounts::{Role, SERVICE_ACCOUNT, needs_accounts};
use super::firewall::{Kind, Rule};
use super::placement::{self, PLACEMENT_POLICY};
use super::preflight::GcpLauncher;
use super::{Gcp, REGION_LABEL, buckets};
use crate::model::{Error, Labels, Port, Removal, Resource, Result, labels};
use crate::ports::Provider;

/// The labels by which rules lead to what no listing would find.
const MARKS: [&str; 3] = [labels::ROLES, buckets::LABEL, placement::LABEL];

pub const KEEPS_DISK: &str = "keeps its disk, which bills until you run `stop`, `start` or `terminate`";

impl Gcp {
    /// What a firewall rule with these labels must outlast.
    pub(super) async fn behind(&self, rule: &Labels) -> Result<Vec<Resource>> {
        let (accounts, placement) =
            tokio::try_join!(self.accounts_behind(rule), self.placement_behind(rule))?;
        Ok(accounts.into_iter().chain(placement).collect())
    }
}

impl GcpLauncher {
    /// Only what gcluster will grant: the user's own account is tried by the nodes.
    pub(super) async fn check_buckets(&self) -> Result<()> {
        self.gcp
            .check_buckets(if needs_accounts(&self.template) { &self.template.buckets } else { &[] })
            .await
    }

    fn marked(&self, labels: &Labels, has_accounts: bool) -> Labels {
        let (mut labels, template) =
            (labels.clone().with(REGION_LABEL, &self.gcp.location.region), &self.template);
        let granted = Vec::from_iter(buckets::names(&template.buckets)).join(" ");
        let values = [
            has_accounts.then_some("true"),
            (has_accounts && !granted.is_empty()).then_some(&*granted),
            template.placement_group.then_some("true"),
        ];
        labels
            .0
            .extend(MARKS.iter().zip(values).filter_map(|(key, value)| Some(((*key).into(), value?.into()))));
        labels
    }

    pub(super) async fn make_shared(&self, labels: &Labels, ports: &[Port], exclusive: bool) -> Result<()> {
        let (gcp, template) = (&self.gcp, &self.template);
        let (cluster, is_needed) =
            (labels.get(labels::CLUSTER).unwrap_or_default(), needs_accounts(template));
        if is_needed {
            tokio::try_join!(gcp.check_accounts(), self.check_buckets())?;
        }
        let earlier = gcp.rules(Some(cluster)).await?.into_iter().next().map(|rule| rule.labels);
        // A rule is never changed, so a cluster that began without accounts stays so.
        let kept = earlier.as_ref().filter(|_| !exclusive).map(|it| it.get(labels::ROLES).is_some());
        let labels = self.marked(labels, is_needed || kept.unwrap_or(self.may_make_accounts));
        // An earlier cluster's rules would stay as they are, and lead to other things.
        if let Some(earlier) =
            earlier.filter(|it| exclusive && MARKS.iter().any(|key| it.get(key) != labels.get(key)))
        {
            for resource in gcp.behind(&earlier).await? {
                if let Removal::InUse = gcp.remove(&resource).await? {
                    return Err(Error::failed(format!(
                        "the {resource} of an earlier {cluster} is still in use"
                    ))
                    .hint(format!("run `gcluster terminate {cluster}` first")));
                }
            }
            gcp.set_rules(cluster, &[], true).await?;
        }

        let mut kinds = vec![Kind::Members, Kind::NoOneElse];
        for port in std::iter::once(&Port::SSH).chain(ports) {
            let sources = port.from.map_or_else(|| template.ssh_from.clone(), |source| vec![source]);
            kinds.extend(sources.into_iter().filter_map(|source| Kind::new(port, source, self.own_ip)));
        }
        let rule = |kind| Rule { labels: labels.clone(), network: self.network.clone(), kind };
        let rules: Vec<Rule> = kinds.into_iter().map(rule).collect();
        if exclusive {
            rules.iter().for_each(|rule| self.made.add(rule.resource()));
        }
        gcp.set_rules(cluster, &rules, exclusive).await?;
        if is_needed {
            self.make_accounts(&labels).await?;
        }
        if template.placement_group {
            self.made.add(Resource::new(PLACEMENT_POLICY, &placement::name(cluster), labels.clone()));
            gcp.make_placement(cluster, template).await?;
        }
        Ok(())
    }

    async fn make_accounts(&self, rule: &Labels) -> Result<()> {
        let cluster = rule.get(labels::CLUSTER).unwrap_or_default();
        for role in Role::ALL.into_iter().filter(|role| role.is_made(&self.template)) {
            self.made.add(Resource::new(SERVICE_ACCOUNT, &self.gcp.email(cluster, role), rule.clone()));
        }
        self.gcp.make_accounts(cluster, &self.template).await
    }

    /// Where a cluster can do without it, the workers' account is made for the first of them, and a failure is a warning.
    pub(super) async fn has_workers_account(&self, cluster: &str) -> Result<bool> {
        let make = async || {
            if needs_accounts(&self.template) || !self.may_make_accounts {
                return Ok(needs_accounts(&self.template));
            }
            let rules = self.gcp.rules(Some(cluster)).await?;
            let Some(rule) = rules.iter().find(|it| it.labels.get(labels::ROLES).is_some()) else {
                self.gcp.events.warn(format!(
                    "{cluster} was first started without service accounts, so a worker that powers itself off {KEEPS_DISK}"
                ));
                return Ok(false);
            };
            let Err(error) = self.make_accounts(&rule.labels).await else { return Ok(true) };
            let hint = error.hints.first().map(|hint| format!(": {hint}")).unwrap_or_default();
            self.gcp.events.warn(format!(
                "a worker that powers itself off will keep its disk, which bills, since {}{hint}",
                error.message
            ));
            Ok(false)
        };
        self.workers_account.get_or_try_init(make).await.copied()
    }
}
