//! Machines that the user already has, as nodes. To launch one is to claim it, and to terminate one is to give it back.

mod askpass;
mod client;
mod inventory;
mod launch;
mod network;
mod preflight;
mod release;
mod root;
mod roster;
mod survey;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;

pub use self::askpass::answer_for_ssh;
use self::client::Client;
use self::root::Root;
use self::roster::Roster;
use crate::adapters::{Ask, env};
use crate::model::{
    Capabilities, Destination, Error, Hosts, Labels, Location, Node, NodeState, ProviderSettings, Region,
    Removal, Report, Resource, Result, Template, error, labels, text,
};
use crate::node::Script;
use crate::ports::{Backend, Events, Launcher, Power, Provider, Registry};

/// Of gcluster's own sshd on each host.
const SSH_PORT: u16 = 12222;
/// Labels for what a cloud would know of a node by itself.
const ID: &str = "gcluster-id";
const PRIVATE_IP: &str = "gcluster-private-ip";
const SINCE: &str = "gcluster-since";

const CAPABILITIES: Capabilities = Capabilities {
    name: "ssh",
    title: "your hosts",
    flag: Some(""),
    is_billed: false,
    is_remote: true,
    has_machines: false,
    has_existing_hosts: true,
    shares_home: false,
    enforces_max_price: true,
    listings_lag: false,
    poll_interval: Duration::from_millis(500),
};

/// Its logins and its password serve all that one command does.
pub struct HostsBackend {
    client: Arc<Client>,
    root: Arc<Root>,
}

impl HostsBackend {
    pub fn new(ask: Ask) -> Self {
        Self { client: Client::new(ask).into(), root: Arc::default() }
    }
}

#[async_trait]
impl Backend for HostsBackend {
    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    fn is_node_id(&self, word: &str) -> bool {
        word.strip_prefix("h-")
            .is_some_and(|hex| hex.len() == 12 && hex.chars().all(|c| c.is_ascii_hexdigit()))
    }

    fn has_region(&self, _: &Region) -> bool {
        false
    }

    fn locate(&self, _: &ProviderSettings, _: Option<&Region>) -> Location {
        Location { provider: &CAPABILITIES, region: CAPABILITIES.name.into(), profile: None, project: None }
    }

    fn usual_location(&self, settings: &ProviderSettings, _is_covered: bool) -> Option<Location> {
        (!settings.configured_hosts.is_empty() || !Roster::saved().is_empty())
            .then(|| self.locate(settings, None))
    }

    fn check_template(&self, template: &Template) -> Result<(), (&'static str, Error)> {
        let listed = template.hosts.0.len();
        if template.size as usize > listed {
            let error = Error::usage(format!(
                "the size is {}, but only {} listed",
                template.size,
                text::count(listed, "host") + if listed == 1 { " is" } else { " are" }
            ));
            return Err(("size", error.hint("remove the size; the hosts are counted")));
        }
        let jump = "put a ProxyJump or a ProxyCommand for the hosts in ~/.ssh/config";
        let lacking = [
            ("volumes", !template.volumes.is_empty(), "remove it; the `mount` plugin mounts an NFS share"),
            ("buckets", !template.buckets.is_empty(), "remove it; hosts have no role"),
            ("efa", template.efa, "remove it"),
            ("heal", template.heal, "remove it; a host that comes back joins again by itself"),
            ("proxy_jump", template.proxy_jump.is_some(), jump),
            ("proxy_command", template.proxy_command.is_some(), jump),
        ];
        match lacking.into_iter().find(|(_, is_set, _)| *is_set) {
            Some((key, _, hint)) => {
                Err((key, Error::usage(format!("existing hosts cannot have `{key}`")).hint(hint)))
            }
            None => Ok(()),
        }
    }

    async fn open(&self, location: &Location, registry: &Registry) -> Result<Arc<dyn Provider>> {
        let ProviderSettings { hosts, configured_hosts, purges, .. } = &registry.settings;
        Ok(Arc::new(ExistingHosts {
            location: location.clone(),
            client: self.client.clone(),
            root: self.root.clone(),
            events: registry.events.clone(),
            flagged: hosts.iter().flat_map(Hosts::destinations).collect(),
            configured: configured_hosts.clone(),
            purges: *purges,
            rosters: Arc::default(),
            is_resolving: Arc::default(),
        }))
    }
}

#[derive(Clone)]
struct ExistingHosts {
    location: Location,
    client: Arc<Client>,
    root: Arc<Root>,
    events: Events,
    flagged: Vec<Destination>,
    configured: Vec<Destination>,
    purges: bool,
    /// By cluster: all that this command has learnt, also of one that is gone by now.
    rosters: Arc<Mutex<BTreeMap<String, Roster>>>,
    /// The check of a template tells of the hosts that do not answer, so a listing need not.
    is_resolving: Arc<AtomicBool>,
}

impl ExistingHosts {
    fn rosters(&self) -> BTreeMap<String, Roster> {
        self.rosters.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn with_roster<T>(&self, cluster: &str, work: impl FnOnce(&mut Roster) -> T) -> T {
        work(self.rosters.lock().unwrap_or_else(PoisonError::into_inner).entry(cluster.into()).or_default())
    }

    fn is_resolving(&self) -> bool {
        self.is_resolving.load(Ordering::Relaxed)
    }

    async fn as_root(&self, host: &Destination, what: &str, scripts: &[Script]) -> Result<Report> {
        self.client.connect(host, &self.events).await?;
        self.root.run(&self.client, host, what, scripts).await
    }

    /// On each of these nodes that answered when it was listed.
    async fn on_each(&self, nodes: &[Node], what: &str, script: Script) -> Result<()> {
        let nodes = Vec::from_iter(nodes.iter().filter(|node| node.state != NodeState::Unreachable));
        let hosts = error::all(nodes.iter().copied().map(host_of))?;
        self.root.gain(&self.client, &hosts).await;
        let runs = nodes
            .iter()
            .zip(&hosts)
            .map(async |(node, host)| self.as_root(host, what, &[script.clone().with("ID", &node.id)]).await);
        error::all(join_all(runs).await).map(drop)
    }

    async fn spread_roster(&self, cluster: &str, nodes: &[Node]) -> Result<()> {
        let members = self.with_roster(cluster, |roster| roster.for_hosts());
        self.on_each(nodes, "write the cluster's hosts on", update().with("MEMBERS", members)).await
    }

    async fn switch(&self, nodes: &[Node], stops: bool, starts: bool) -> Result<()> {
        let script =
            root::script(include_str!("scripts/power.sh")).with("STOPS", stops).with("STARTS", starts);
        self.on_each(nodes, if starts { "start the services on" } else { "stop the services on" }, script)
            .await
    }
}

fn update() -> Script {
    root::script(include_str!("scripts/update.sh"))
}

fn host_of(node: &Node) -> Result<Destination> {
    node.label(labels::HOST).parse().map_err(Error::failed)
}

fn label_lines(labels: &Labels) -> String {
    Vec::from_iter(labels.0.iter().map(|(key, value)| format!("{key}={value}"))).join("\n")
}

#[async_trait]
impl Provider for ExistingHosts {
    fn location(&self) -> &Location {
        &self.location
    }

    async fn owner(&self) -> Result<String> {
        Ok(labels::fit(&env::local_user()))
    }

    fn now(&self) -> i64 {
        jiff::Timestamp::now().as_second()
    }

    async fn list(&self, cluster: Option<&str>) -> Result<Vec<Node>> {
        let inventory = self.inventory(cluster, &[]).await;
        self.check_unknown(&inventory, cluster).map(|()| inventory.nodes)
    }

    async fn resources(&self, cluster: Option<&str>) -> Result<Vec<Resource>> {
        Ok(self.inventory(cluster, &[]).await.resources)
    }

    async fn resolve(&self, template: &Template) -> Result<Box<dyn Launcher>> {
        Ok(Box::new(self.preflight(None, template).await?))
    }

    async fn resolve_for(&self, cluster: &str, template: &Template) -> Result<Box<dyn Launcher>> {
        self.is_resolving.store(true, Ordering::Relaxed);
        Ok(Box::new(self.preflight(Some(cluster), template).await?))
    }

    async fn tag(&self, nodes: &[Node], labels: &Labels) -> Result<()> {
        self.on_each(nodes, "label", update().with("LABELS", label_lines(labels))).await
    }

    async fn terminate(&self, nodes: &[Node]) -> Result<()> {
        self.release_all(nodes).await
    }

    async fn remove(&self, resource: &Resource) -> Result<Removal> {
        let (host, label) =
            (resource.id.parse().map_err(Error::failed)?, |key| resource.labels.get(key).unwrap_or_default());
        match resource.kind {
            inventory::KEPT => self.purge(label(labels::CLUSTER), &host).await?,
            _ => self.release(label(labels::CLUSTER), &host, label(ID)).await?,
        }
        Ok(Removal::Done)
    }

    fn power(&self) -> Result<&dyn Power> {
        Ok(self)
    }
}

/// Of the cluster's services and jobs. The host itself is never touched.
#[async_trait]
impl Power for ExistingHosts {
    async fn stop(&self, nodes: &[Node]) -> Result<()> {
        self.switch(nodes, true, false).await
    }

    async fn start(&self, nodes: &[Node]) -> Result<()> {
        self.switch(nodes, false, true).await
    }

    async fn reboot(&self, nodes: &[Node]) -> Result<()> {
        self.switch(nodes, true, true).await
    }
}
