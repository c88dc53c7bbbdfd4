//! A cluster with the means to log in to it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::dialer::SshSession;
use super::{Dialer, MasterSession, Scope, Teardown};
use crate::model::{
    Cluster, Error, ErrorContext, IngressSource, Login, Node, NodeState, Record, Report, Result, Template,
    labels, paths,
};
use crate::ports::{Context, Provider, Remote, Request};

#[derive(Clone)]
pub struct ClusterAccess {
    pub cx: Context,
    pub provider: Arc<dyn Provider>,
    pub cluster: Cluster,
    pub login: Login,
    /// Says which proxy to use. A proxy is a command that runs here, so it never comes from a node.
    pub local_template: Option<Template>,
}

/// What a running master says, read without its lock.
pub struct ClusterView {
    pub master: MasterSession,
    /// With its ledger up to date.
    pub record: Record,
    /// The cluster's nodes, as they were once the master had answered.
    pub listed: Vec<Node>,
}

impl ClusterAccess {
    pub fn dialer(&self, deadline: Duration) -> Dialer {
        let (transport, login) = (self.cx.transport.clone(), self.login.clone());
        let (redial, listing) = (Duration::from_millis(50), watch::channel(Vec::new()).1);
        Dialer { transport, login, deadline, redial, rebooted: None, listing, takes_lock: false }
    }

    /// Follows the caller to a new address, if `sources` or else the cluster's `ssh_from` has `auto`.
    /// The old rule may still do, so a failure is only a warning.
    pub async fn allow_ssh(&self, sources: Option<&[IngressSource]>) {
        let (name, events) = (&self.cluster.name, &self.cx.events);
        let as_started =
            (self.cluster.label(labels::ALLOWS_PUBLIC_IP) == "true").then_some(&[IngressSource::Auto][..]);
        let Some((firewall, sources)) = self.provider.firewall().zip(sources.or(as_started)) else { return };
        match firewall.allow(name, sources).await {
            Ok(news) => news.iter().for_each(|news| events.notice(news)),
            Err(error) => {
                events.warn(format!("cannot check that {name} admits this machine: {}", error.message))
            }
        }
    }

    /// Through gcluster's own account.
    pub async fn remote(&self, node: &Node, user: &str) -> Result<Remote> {
        let target = self.cluster.target(node, Some(node.label(labels::LOGIN_USER)))?;
        let opened = self.cx.transport.open(&target, &self.login, 15).await;
        let session = opened.context(format!("cannot log in to {}", node.name()))?;
        Ok(Remote { session, user: user.to_owned(), events: self.cx.events.clone() })
    }

    /// With no lock and no second try.
    pub(super) async fn open_once(&self, node: &Node) -> Result<SshSession> {
        let target = node.own_target(&self.login).filter(|_| node.state == NodeState::Running);
        let target = target.ok_or_else(|| Error::failed(format!("it is {}", node.state)))?;
        let session = self.cx.transport.open(&target, &self.login, 10).await.context("no SSH")?;
        Ok(SshSession { node: node.clone(), shell: session.root_shell().await?, session, lease: None })
    }

    /// Returns what the node reports, and its other lines.
    pub async fn ask(&self, node: &Node, request: &Request<'_>) -> Result<(Report, Vec<String>)> {
        self.open_once(node).await?.call(request).await
    }

    /// The master's record, with this machine's own key and proxy.
    pub fn localize(&self, mut record: Record) -> Record {
        (record.template.proxy_jump, record.template.proxy_command) = (None, None);
        self.local_template.iter().for_each(|own| record.template.copy_proxy(own));
        record.key = self.cx.local_record(&self.cluster).map_or(record.key, |local| local.key);
        (record.location, record.name) = (self.cluster.location.saved(), self.cluster.name.clone());
        record
    }

    pub fn teardown<'a>(&'a self, scope: Scope<'a>) -> Teardown<'a> {
        Teardown::new(&self.cx.events, &*self.provider, &self.cluster.name, scope)
    }

    pub async fn view(&self) -> Result<ClusterView> {
        self.read(false).await
    }

    pub(super) async fn read(&self, lock: bool) -> Result<ClusterView> {
        let mut master = MasterSession::open(self, &self.dialer(MasterSession::PATIENCE), lock).await?;
        let name = &self.cluster.name;
        let record = master.read_record().await?.ok_or_else(|| {
            let (path, start) = (paths::RECORD, self.cluster.start_command());
            Error::failed(format!("the record {path} on the master of {name} is missing or damaged"))
                .hint(format!("`{start}` repairs it, on a machine that has started or changed the cluster"))
        })?;
        let (mut record, listed) = (self.localize(record), self.provider.list(Some(name)).await?);
        record.update_ledger(&listed, &master.guard_report, self.provider.now());
        Ok(ClusterView { master, record, listed })
    }
}
