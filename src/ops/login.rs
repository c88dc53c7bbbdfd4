//! Finding the key and the proxy with which this machine logs in to a cluster.

use super::{Env, Found};
use crate::engine::ClusterAccess;
use crate::model::{Cluster, Error, KeySource, Login, Node, Proxy, Result, Template, labels};
use crate::ports::Remote;

/// A node, by name, number, id or address; and a user other than the cluster's.
#[derive(Clone, Copy)]
pub struct NodeChoice<'a> {
    pub node: &'a str,
    pub user: Option<&'a str>,
}

impl NodeChoice<'_> {
    pub const MASTER: Self = Self { node: "master", user: None };
}

/// One node, on which scripts run as one user.
pub struct UserSession {
    pub access: ClusterAccess,
    pub node: Node,
    pub remote: Remote,
}

impl Env {
    /// With the key that the cluster was started with. `extra` is one more source to try.
    pub(super) async fn access(
        &self,
        found: &Found,
        extra: Option<KeySource>,
        may_ask: bool,
    ) -> Result<ClusterAccess> {
        let (Found { cluster, provider, .. }, config) = (found.clone(), &self.config);
        cluster.check_format()?;
        let record = self.local_record(&cluster);
        let configured = config.file.key.keys().filter_map(|name| config.key(name).ok());
        let recorded = record.as_ref().map(|it| it.key.clone());
        let sources = Vec::from_iter(extra.into_iter().chain(recorded).chain(configured));
        let key = self.transport.find_key(cluster.label(labels::LOGIN_KEY), &sources, may_ask).await?;
        let key = key.ok_or_else(|| {
            Error::failed(format!("this machine does not have the key that {} was started with", cluster.name))
                .hint("add that key to your agent with `ssh-add`, or name its file in a [key.NAME] table of the config")
                .hint("the key that gcluster makes is ~/.local/share/gcluster/id_ed25519 on the machine that ran `start`")
        })?;
        let configured_template = self.template_of(&cluster);
        let has_own_proxy = record.iter().flat_map(|it| &it.flag_keys).any(|key| key.starts_with("proxy_"));
        let template = configured_template.filter(|_| !has_own_proxy).or(record.map(|it| it.template));
        let local_template = template.filter(|_| cluster.location.provider.is_remote);
        let login = Login { key, proxy: local_template.as_ref().and_then(Proxy::of), is_inside: false };
        Ok(ClusterAccess { cx: self.cx.clone(), provider, cluster, login, local_template })
    }

    /// For what is only worth knowing if nobody is asked for it. A proxy may ask for a password of its own.
    pub(super) async fn quiet_access(&self, found: &Found) -> Option<ClusterAccess> {
        self.access(found, None, false).await.ok().filter(|it| it.login.proxy.is_none())
    }

    /// The config's template that the cluster was started from, as it is today.
    pub(super) fn template_of(&self, cluster: &Cluster) -> Option<Template> {
        let mut names = self.config.file.cluster.keys().filter(|_| self.config.path.is_some());
        self.configured(names.find(|name| cluster.is_from_template(name))?).ok()
    }

    /// Also lets this machine through the firewall, which only someone who has the key gets.
    pub(super) async fn connect(&self, found: &Found) -> Result<ClusterAccess> {
        let access = self.access(found, None, true).await?;
        access.allow_ssh(None).await;
        Ok(access)
    }

    /// The same, if the master runs.
    pub(super) async fn connect_to_master(&self, found: &Found) -> Result<ClusterAccess> {
        found.cluster.target(found.cluster.node("master")?, None)?;
        self.connect(found).await
    }

    pub(super) async fn log_in(&self, found: &Found, choice: NodeChoice<'_>) -> Result<UserSession> {
        let node = found.cluster.node(choice.node)?.clone();
        let user = found.cluster.target(&node, choice.user)?.user;
        let access = self.connect(found).await?;
        Ok(UserSession { remote: access.remote(&node, &user).await?, access, node })
    }
}
