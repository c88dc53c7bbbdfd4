//! What the commands that log in to a running cluster share.

use std::time::Duration;

use crate::cluster::Cluster;
use crate::config::values::Source;
use crate::config::{Config, Lineage, Template};
use crate::engine::{Dialer, Helm};
use crate::error::{Context, Error, Result};
use crate::find::Found;
use crate::provider::{Node, NodeState, Provider, labels};
use crate::ssh::{Connection, KeySource, Login, LoginKey, Proxy, Remote, Target, openssh};
use crate::state::{Folder, Record};
use crate::ui;

pub fn local_record(cluster: &Cluster) -> Option<Record> {
    let record = Folder::of(&cluster.place, &cluster.name).ok()?.record()?;
    cluster.nodes.iter().any(|node| record.describes(node)).then_some(record)
}

pub fn is_template_of(name: &str, cluster: &Cluster) -> bool {
    labels::fit(name) == cluster.label(labels::TEMPLATE)
}

/// The template that says which proxy to use. A proxy is a command that runs here, so it comes only
/// from this machine's own files, and never from a node.
fn own_template(cluster: &Cluster, config: &Config) -> Option<Template> {
    let name = config.file.cluster.keys().find(|name| config.path.is_some() && is_template_of(name, cluster));
    let configured = name.and_then(|name| Lineage::of(config, name).ok()?.resolve(&Default::default()).ok());
    configured.or_else(|| Some(local_record(cluster)?.template)).filter(|_| !cluster.place.is_local())
}

/// The master's record, with this machine's own key and proxy.
pub fn with_own_way_in(mut record: Record, cluster: &Cluster, config: &Config) -> Record {
    (record.template.proxy_jump, record.template.proxy_command) = (None, None);
    own_template(cluster, config).iter().for_each(|own| record.template.take_way_in(own));
    record.key = local_record(cluster).map_or(record.key, |local| local.key);
    (record.place, record.name) = (cluster.place.clone(), cluster.name.clone());
    record
}

/// The key that the cluster was started with, and its proxy. `extra` is another place to look for the key.
pub async fn login(cluster: &Cluster, config: &Config, extra: Option<KeySource>) -> Result<Login> {
    cluster.check_format()?;
    let recorded = local_record(cluster).map(|record| record.key);
    let configured = config.file.key.keys().filter_map(|name| config.key(name).ok());
    let sources: Vec<KeySource> = extra.into_iter().chain(recorded).chain(configured).collect();
    let key = LoginKey::find(cluster.label(labels::LOGIN_KEY), &sources).await?.ok_or_else(|| {
        Error::failed(format!("this machine does not have the key that {} was started with", cluster.name))
            .hint("add that key to your agent with `ssh-add`, or name its file in a [key.NAME] table of the config")
            .hint("the key that gcluster makes is ~/.local/share/gcluster/id_ed25519 on the machine that ran `start`")
    })?;
    Ok(Login { key, proxy: own_template(cluster, config).as_ref().and_then(Proxy::of), is_inside: false })
}

/// Follows the caller to a new address, if `sources` or else the cluster's `ssh_from` has `auto`.
/// The old rule may still do, so a failure is only a warning.
pub async fn admit(provider: &dyn Provider, cluster: &Cluster, sources: Option<&[Source]>) {
    let as_started = (cluster.label(labels::ADMITS_CALLER) == "true").then_some(&[Source::Auto][..]);
    let Some(sources) = sources.or(as_started) else { return };
    match provider.admit(&cluster.name, sources).await {
        Ok(news) => news.iter().for_each(ui::notice),
        Err(error) => {
            ui::warn(format!("cannot check that {} admits this machine: {}", cluster.name, error.message))
        }
    }
}

/// Only someone who has the key gets a way in.
pub async fn open_way_in(found: &Found, config: &Config) -> Result<Login> {
    let login = login(&found.cluster, config, None).await?;
    admit(&*found.provider, &found.cluster, None).await;
    Ok(login)
}

/// The record on a running master, with its ledger up to date.
pub struct Books {
    pub helm: Helm,
    pub record: Record,
    pub dialer: Dialer,
    /// The cluster's nodes, as they were once the master had answered.
    pub listed: Vec<Node>,
}

impl Books {
    pub async fn open(
        provider: &dyn Provider,
        cluster: &Cluster,
        config: &Config,
        lock: bool,
    ) -> Result<Self> {
        target(cluster.node("master")?, None)?;
        let login = login(cluster, config, None).await?;
        admit(provider, cluster, None).await;
        Self::enter(provider, cluster, config, login, lock).await
    }

    /// For a caller who has been admitted.
    pub async fn enter(
        provider: &dyn Provider,
        cluster: &Cluster,
        config: &Config,
        login: Login,
        lock: bool,
    ) -> Result<Self> {
        let (master, dialer) = (cluster.node("master")?, Dialer::new(login, Helm::PATIENCE));
        let (helm, record) = Helm::open(provider, master, &dialer, lock).await?;
        let record = record.ok_or_else(|| Error::failed("the master has not been set up"))?;
        let mut record = with_own_way_in(record, cluster, config);
        let listed = provider.observe(Some(&cluster.name)).await?;
        record.settle(&listed, &helm.witness, provider.now());
        Ok(Self { helm, record, dialer, listed })
    }

    /// This machine's copy lets `cost` see the whole past while the master is stopped.
    pub async fn save(&mut self, cluster: &Cluster) -> Result<()> {
        self.helm.save(&self.record).await?;
        Folder::of(&cluster.place, &cluster.name)?.save(&self.record)
    }
}

/// The master runs, and has been ready, whatever has become of the workers since.
pub fn require_checked(cluster: &Cluster) -> Result<()> {
    match cluster.master() {
        Some(master) if master.was_checked() => target(master, None).map(drop),
        _ => require_ready(cluster),
    }
}

/// Through gcluster's own account.
pub async fn connect(node: &Node, login: &Login) -> Result<Connection> {
    let target = target(node, Some(node.label(labels::LOGIN_USER)))?;
    Connection::open(&target, login, Duration::from_secs(15))
        .await
        .context(format!("cannot log in to {}", node.name()))
}

/// One node, on which scripts run as one user.
pub struct Visit {
    pub cluster: Cluster,
    pub node: Node,
    pub login: Login,
    pub remote: Remote,
}

impl Visit {
    /// As the cluster user, unless another is named.
    pub async fn open(found: Found, config: &Config, node: &str, user: Option<&str>) -> Result<Self> {
        let node = found.cluster.node(node)?.clone();
        let user = target(&node, user)?.user;
        let login = open_way_in(&found, config).await?;
        let remote = Remote::new(connect(&node, &login).await?, &user);
        Ok(Self { cluster: found.cluster, node, login, remote })
    }

    pub fn folder(&self) -> Result<Folder> {
        Folder::of(&self.cluster.place, &self.cluster.name)
    }

    /// The same way in, for the user's OpenSSH.
    pub fn ssh_command(&self) -> Result<Vec<String>> {
        let target = target(&self.node, Some(self.node.label(labels::LOGIN_USER)))?;
        openssh::command(&target, &self.login, &self.folder()?, &[])
    }
}

pub fn require_ready(cluster: &Cluster) -> Result<()> {
    let repair = cluster.nodes.first().map(Node::start_command).unwrap_or_default();
    match cluster.state() {
        "ready" => Ok(()),
        state => {
            Err(Error::failed(format!("{} is {state}", cluster.name))
                .hint(format!("`{repair}` makes it ready")))
        }
    }
}

/// As the cluster user, unless another is named.
pub fn target(node: &Node, user: Option<&str>) -> Result<Target> {
    let target = node.ssh_target(user.unwrap_or(node.label(labels::USER)));
    target.filter(|_| node.state == NodeState::Running).ok_or_else(|| {
        Error::failed(format!("{} is {}", node.name(), node.state))
            .hint(format!("`{}` brings the cluster up", node.start_command()))
    })
}

/// One word is a line for the shell, with its pipes and variables. Several stay as they were typed.
pub fn command_line(words: &[String]) -> Result<Option<String>> {
    match words {
        [] => Ok(None),
        [line] => Ok(Some(line.clone())),
        _ => shlex::try_join(words.iter().map(String::as_str)).map(Some).context("cannot send the command"),
    }
}
