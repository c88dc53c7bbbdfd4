//! Picking up a cluster that exists, or that a killed `start` may have begun.

use std::time::Duration;

use super::Attempt;
use crate::engine::{ClusterAccess, ClusterTxn, Dialer, MasterSession, start_master};
use crate::model::{Error, Login, Node, NodeState, Proxy, Record, Result};
use crate::ops::Found;
use crate::ports::Guard;

impl Attempt<'_> {
    pub(super) fn dialer(&self, access: &ClusterAccess, record: Option<&Record>) -> Dialer {
        let timeout =
            self.wanted.or(record).map_or(Duration::from_secs(600), |it| it.template.boot_timeout.0);
        Dialer { rebooted: self.options.rebooted, ..access.dialer(timeout) }
    }

    /// With no node in sight, only this machine's record can tell what was begun.
    pub(super) async fn afresh(
        &self,
        found: Found,
        lock: Option<Guard>,
        begun: Option<Record>,
        listed: Vec<Node>,
    ) -> Result<ClusterTxn> {
        let record = begun.map(|begun| self.update(begun)).transpose()?.or(self.wanted.cloned());
        let record = record.ok_or_else(|| Error::failed(format!("{} has no node left", self.name)))?;
        let (cx, Found { cluster, provider, .. }) = (self.env.cx.clone(), found);
        let login = Login {
            key: cx.transport.load_key(&record.key).await?,
            proxy: Proxy::of(&record.template),
            is_inside: false,
        };
        let access =
            ClusterAccess { cx, provider, cluster, login, local_template: Some(record.template.clone()) };
        ClusterTxn::new(access, lock, record, None, listed)
    }

    pub(super) async fn resume(
        &self,
        found: &Found,
        lock: Option<Guard>,
        mut listed: Vec<Node>,
        woke_master: &mut bool,
    ) -> Result<ClusterTxn> {
        let (name, Found { cluster, provider, .. }) = (self.name, found);
        if cluster.master().is_none() && cluster.alive().any(Node::was_ready) {
            return Err(Error::failed(format!("the master of {name} is gone, and the home folder with it"))
                .hint(format!("save what you need from the workers, then run `gcluster terminate {name}` and start afresh")));
        }
        let mut recalled = self.env.local_record(cluster);
        let access = self.env.access(found, self.wanted.map(|wanted| wanted.key.clone()), true).await?;
        let (dialer, events, mut session) = (self.dialer(&access, recalled.as_ref()), &self.env.events, None);
        if let Some(master) = cluster.master().filter(|master| master.was_ready() && !self.options.dry_run) {
            let follows_config = |it: &&Record| {
                cluster.is_from_template(&it.template_name) && self.follows("ssh_from", recalled.as_ref())
            };
            access.allow_ssh(self.wanted.filter(follows_config).map(|it| &it.template.ssh_from[..])).await;
            if master.state == NodeState::Stopped {
                start_master(&access, master, dialer.deadline).await?;
                *woke_master = true;
            }
            let opened = session.insert(MasterSession::open(&access, &dialer, true).await?);
            recalled = opened.read_record().await?.map(|kept| access.localize(kept)).or(recalled);
            if let Some(why) = &opened.guard_report.last_power_off {
                let ended = if provider.capabilities().has_existing_hosts {
                    "stopped itself"
                } else {
                    "powered itself off"
                };
                events.status(format!("{name} had {ended}: {why}."));
            }
            // Whoever had the lock may have changed the cluster.
            listed = provider.list(Some(name)).await?;
            listed.retain(|node| node.id != master.id);
            listed.push(Node { state: NodeState::Running, ..opened.ssh.node.clone() });
        }
        let is_known = recalled.is_some();
        let mut record = match (recalled, self.wanted) {
            (Some(record), _) => self.update(record)?,
            (None, Some(wanted)) if !cluster.alive().any(Node::was_ready) || self.options.dry_run => {
                wanted.clone()
            }
            (None, _) => {
                let message = format!("the settings of {name} are neither on this machine nor on its master");
                return Err(
                    Error::failed(message).hint("run `gcluster start` on the machine that started it")
                );
            }
        };
        if let Some(extra) = cluster.alive().find(|node| !is_known && node.number() >= record.template.size) {
            let message = format!("{name} has a {}, so it was started with a larger size", extra.name());
            return Err(Error::usage(message)
                .hint("give the template and the flags that it was started with, or terminate it"));
        }
        let guard_report = session.as_ref().map(|it| it.guard_report.clone()).unwrap_or_default();
        record.update_ledger(&listed, &guard_report, provider.now());
        ClusterTxn::new(access, lock, record, session, listed)
    }
}
