//! A node as its provider reports it.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{HostKey, Labels, Login, Proxy, Target, labels, names};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display(rename_all = "kebab-case")]
pub enum NodeState {
    Pending,
    Running,
    Stopping,
    Stopped,
    /// An existing host that does not answer.
    Unreachable,
    /// A worker that has ended, but whose disk the provider keeps until it is terminated.
    PoweredOff,
    #[display("shutting-down")]
    Terminating,
    Terminated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, Display)]
#[display(rename_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Market {
    Spot,
    OnDemand,
    Local,
}

/// The GPUs of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct GpuSet {
    pub count: u32,
    pub model: String,
    pub stand_in: bool,
}

impl GpuSet {
    pub fn are_real(&self) -> bool {
        self.count > 0 && !self.stand_in
    }

    pub fn label(&self, labels: Labels) -> Labels {
        let labels = labels.with(labels::GPUS, self.count).with(labels::GPU_MODEL, labels::fit(&self.model));
        if self.stand_in { labels.with(labels::STAND_IN, true) } else { labels }
    }
}

impl fmt::Display for GpuSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self { count: 0, .. } => f.write_str("-"),
            Self { count, model, stand_in: true } => write!(f, "{count} x {model} (stand-in)"),
            Self { count, model, .. } => write!(f, "{count} x {model}"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub id: String,
    pub launch_index: u32,
    pub instance_type: String,
    pub market: Market,
    pub zone: String,
    pub state: NodeState,
    /// Why the node stopped or ended.
    pub reason: Option<String>,
    /// Someone asked the provider to stop or end it.
    pub ended_on_request: bool,
    /// The provider has stopped it, and starts it again unasked once there is room.
    pub restarts_itself: bool,
    /// If it ended for a fault of the account, which would end a replacement too: what mends that.
    pub remedy: Option<&'static str>,
    pub spot_request: Option<String>,
    /// When it last started, and when it stopped or ended, on the provider's clock.
    pub launched: Option<i64>,
    pub ended: Option<i64>,
    pub public_ip: Option<IpAddr>,
    pub private_ip: Option<IpAddr>,
    /// Where this machine finds the node's sshd.
    pub ssh: Option<SocketAddr>,
    /// The way there, if the node has one of its own. It runs here, so it is never taken from a label.
    pub proxy: Option<Proxy>,
    pub labels: Labels,
}

impl Node {
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).unwrap_or_default()
    }

    pub fn cluster(&self) -> &str {
        self.label(labels::CLUSTER)
    }

    pub fn number(&self) -> u32 {
        let first: u32 = self.label(labels::FIRST_NODE).parse().unwrap_or_default();
        self.label(labels::NODE).parse().unwrap_or(first.saturating_add(self.launch_index))
    }

    pub fn name(&self) -> String {
        names::node(self.number())
    }

    pub fn private_address(&self) -> String {
        self.private_ip.map(|ip| ip.to_string()).unwrap_or_default()
    }

    pub fn is_master(&self) -> bool {
        self.number() == names::MASTER
    }

    /// Neither gone nor going.
    pub fn is_alive(&self) -> bool {
        !matches!(self.state, NodeState::PoweredOff | NodeState::Terminating | NodeState::Terminated)
    }

    /// It bills until someone terminates it.
    pub fn is_billed(&self) -> bool {
        self.is_alive() || self.state == NodeState::PoweredOff
    }

    pub fn is_off(&self) -> bool {
        matches!(self.state, NodeState::Stopping | NodeState::Stopped)
    }

    pub fn is_on(&self) -> bool {
        matches!(self.state, NodeState::Pending | NodeState::Running)
    }

    pub fn is_draining(&self) -> bool {
        self.label(labels::READY) == labels::DRAINING
    }

    /// As it is once it has been told to end.
    pub fn terminating(self, now: i64) -> Self {
        Self { state: NodeState::Terminating, ended: Some(now), ..self }
    }

    pub fn was_ready(&self) -> bool {
        self.labels.get(labels::READY).is_some()
    }

    pub fn may_hold_files(&self) -> bool {
        self.was_ready() && self.state != NodeState::PoweredOff && !self.labels.is_temporary()
    }

    pub fn gpus(&self) -> GpuSet {
        GpuSet {
            count: self.label(labels::GPUS).parse().unwrap_or_default(),
            model: self.label(labels::GPU_MODEL).to_uppercase(),
            stand_in: self.labels.get(labels::STAND_IN).is_some(),
        }
    }

    pub fn efa_cards(&self) -> u32 {
        self.label(labels::EFA_CARDS).parse().unwrap_or_default()
    }

    pub fn has_elastic_ip(&self) -> bool {
        self.labels.get(labels::ELASTIC_IP).is_some()
    }

    /// Anything on the node could have read the boot key, so it counts only until the node is ready.
    pub fn host_keys(&self) -> Vec<HostKey> {
        let trusted = |key: &str| {
            key.starts_with(labels::HOST_KEY) || (key.starts_with(labels::BOOT_KEY) && !self.was_ready())
        };
        let entries = self.labels.0.iter().filter(|(key, _)| trusted(key));
        entries.filter_map(|(_, value)| HostKey::from_label(value)).collect()
    }

    /// For gcluster's own logins. The master has root's key to every node that is set up.
    pub fn own_target(&self, login: &Login) -> Option<Target> {
        if !login.is_inside {
            return self.ssh_target(self.label(labels::LOGIN_USER));
        }
        let user = if self.was_ready() { "root" } else { self.label(labels::LOGIN_USER) };
        let address = (self.private_ip?, 22).into();
        Some(Target { address, user: user.to_owned(), host_keys: self.host_keys(), proxy: None })
    }

    pub fn ssh_target(&self, user: &str) -> Option<Target> {
        Some(Target {
            address: self.ssh?,
            user: user.to_owned(),
            host_keys: self.host_keys(),
            proxy: self.proxy.clone(),
        })
    }
}

pub const RESTARTS_ITSELF: &str = "EC2 has reclaimed the spot master. Only EC2 can start it again, and it does so unasked once there is capacity";

pub fn node_names(nodes: &[Node]) -> String {
    Vec::from_iter(nodes.iter().map(Node::name)).join(", ")
}
