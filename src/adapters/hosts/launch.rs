//! Taking hosts into a cluster.

use async_trait::async_trait;
use futures::future::join_all;

use super::inventory::{Inventory, UNRELEASED};
use super::roster::{Member, Roster, Standing};
use super::{ExistingHosts, ID, PRIVATE_IP, SINCE, SSH_PORT, label_lines, root};
use crate::model::{
    Error, Finding, Labels, Launch, LaunchError, Node, NodeState, Port, Preflight, Resource, Result, labels,
    text,
};
use crate::node;
use crate::ports::{Launcher, Provider};

pub struct Joining {
    pub member: Member,
    /// Of the GPUs, if the cluster is not to have them all.
    pub indexes: Option<Vec<u32>>,
    pub hostname: String,
    pub uid: u32,
}

pub struct HostsLauncher {
    provider: ExistingHosts,
    cluster: String,
    members: Vec<Node>,
    /// Hosts that answer, and still have a claim from an earlier time in this cluster.
    stale: Vec<Resource>,
    pub joining: Vec<Joining>,
    pub preflight: Preflight,
    pub checked: usize,
}

impl HostsLauncher {
    pub fn new(provider: ExistingHosts, cluster: &str, inventory: &Inventory) -> Self {
        let answers = |it: &Resource| {
            inventory.looks.iter().any(|(host, look)| look.is_ok() && host.to_string() == it.id)
        };
        let stale = inventory.resources.iter().filter(|it| it.kind == UNRELEASED && answers(it));
        let (members, stale) = (inventory.nodes.clone(), stale.cloned().collect());
        Self {
            provider,
            cluster: cluster.into(),
            members,
            stale,
            joining: Vec::new(),
            preflight: Preflight::default(),
            checked: 0,
        }
    }

    /// All hosts hear of the new ones first, so that any of them leads to all that a killed command has changed.
    async fn announce(&self, labels: &Labels) -> Result<()> {
        for outcome in join_all(self.stale.iter().map(|it| self.provider.remove(it))).await {
            outcome?;
        }
        if self.joining.is_empty() {
            return Ok(());
        }
        self.provider.with_roster(&self.cluster, |roster| {
            for Joining { member, .. } in &self.joining {
                let is_outdated = |it: &&mut Member| {
                    it.id != member.id
                        && (it.host == member.host
                            || (it.number == member.number && it.standing == Standing::Member))
                };
                roster.members.iter_mut().filter(is_outdated).for_each(|it| it.standing = Standing::Released);
                roster.merge(Roster::of(member.clone(), labels));
            }
            roster.save(&self.cluster);
        });
        self.provider.spread_roster(&self.cluster, &self.members).await
    }
}

#[async_trait]
impl Launcher for HostsLauncher {
    fn preflight(&self) -> &Preflight {
        &self.preflight
    }

    async fn prepare(&self, labels: &Labels, _ports: &[Port], _exclusive: bool) -> Result<()> {
        self.announce(labels).await
    }

    async fn adopt(&self, labels: &Labels) -> Result<()> {
        self.announce(labels).await
    }

    fn made(&self) -> Vec<Resource> {
        Vec::new()
    }

    async fn launch(&self, launch: &Launch) -> Result<Vec<Node>, LaunchError> {
        let joining = self.joining.iter().find(|it| it.member.number == launch.first);
        let Joining { member: Member { id, number, host, private_ip, .. }, indexes, hostname, uid } = joining
            .ok_or_else(|| Error::failed("a host has left the cluster meanwhile").hint("run this again"))?;
        let provider = &self.provider;
        let labels = (launch.labels.clone().with(ID, id).with(labels::NODE, number).with(labels::HOST, host))
            .with(PRIVATE_IP, private_ip)
            .with(SINCE, provider.now());
        let gpus = match indexes.as_deref() {
            None => String::new(),
            Some([]) => "none".into(),
            Some(indexes) => Vec::from_iter(indexes.iter().map(u32::to_string)).join(","),
        };
        let claim = root::script(include_str!("scripts/claim.sh"))
            .with("CLUSTER", &self.cluster)
            .with("LABELS", label_lines(&labels))
            .with("MEMBERS", provider.with_roster(&self.cluster, |roster| roster.for_hosts()));
        let settings = format!("host_ssh_port={SSH_PORT} host_uid={uid} gcluster_host_gpus={gpus}\n");
        let admit = node::with_host_library(include_str!("scripts/admit.sh"))
            .with_file("/etc/gcluster/host", 0o644, settings)
            .with_file("/etc/ssh/gcluster/sshd_key", 0o600, launch.boot.host_key.private_openssh())
            .with("CLUSTER", &self.cluster)
            .with("ID", id)
            .with("BOOT", node::shell_lines(&launch.boot)?);
        provider.as_root(host, "set up", &[claim, admit]).await?;
        Ok(vec![provider.node(host, labels.with(labels::HOSTNAME, hostname), NodeState::Running)])
    }

    async fn diagnose(&self, _launches: &[Launch]) -> Vec<Finding> {
        let hosts = text::count(self.checked, "host");
        vec![Finding::new(
            "hosts",
            Ok(format!("{hosts}: logins, sudo, systems, clocks and the network between them are in order")),
        )]
    }
}
