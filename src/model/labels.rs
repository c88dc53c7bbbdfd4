//! The tags that are gcluster's memory in the cloud. Keys and values fit every provider's rules.

use std::collections::BTreeMap;

pub const FORMAT: &str = "gcluster-format";
pub const CURRENT_FORMAT: &str = "1";
pub const CLUSTER: &str = "gcluster-cluster";
pub const OWNER: &str = "gcluster-owner";
/// The `start` that made the resource, and so may roll it back.
pub const RUN: &str = "gcluster-run";
/// A node's number is this plus its index in the launch.
pub const FIRST_NODE: &str = "gcluster-first-node";
/// The number itself, on a node whose launch gave several the same index.
pub const NODE: &str = "gcluster-node";
/// The client token of the request that made the node.
pub const LAUNCH: &str = "gcluster-launch";
pub const TEMPLATE: &str = "gcluster-template";
/// Whether `ssh_from` has `auto`.
pub const ALLOWS_PUBLIC_IP: &str = "gcluster-admits-caller";
pub const DISK: &str = "gcluster-disk-gib";
/// The most that a spot request pays an hour.
pub const CAP: &str = "gcluster-cap";
/// The limits, for listings only: the nodes' own files decide.
pub const IDLE_TIMEOUT: &str = "gcluster-idle-timeout";
pub const MAX_LIFETIME: &str = "gcluster-max-lifetime";
pub const BUDGET: &str = "gcluster-budget";
pub const CUT_OFF: &str = "gcluster-cut-off";
pub const USER: &str = "gcluster-user";
pub const LOGIN_USER: &str = "gcluster-login-user";
pub const LOGIN_KEY: &str = "gcluster-login-key";
/// A prefix, where the image makes the key and may show either of two.
pub const BOOT_KEY: &str = "gcluster-boot-key";
/// A prefix: a start that has lost the first permanent key adds another.
pub const HOST_KEY: &str = "gcluster-host-key";
/// The node's startup script reports when it can be logged in to.
pub const ANNOUNCES: &str = "gcluster-announces";
pub const GPUS: &str = "gcluster-gpus";
pub const GPU_MODEL: &str = "gcluster-gpu-model";
/// The GPUs are rented apart from the instance type.
pub const ATTACHED_GPUS: &str = "gcluster-attached-gpus";
pub const STAND_IN: &str = "gcluster-stand-in-gpus";
/// How many EFA adapters the node has.
pub const EFA_CARDS: &str = "gcluster-fabric-cards";
/// The node's public address is an Elastic IP, which does not end with it.
pub const ELASTIC_IP: &str = "gcluster-rented-address";
/// On a node of a capacity block, which is paid for in advance: when the provider begins to terminate it.
pub const ENDS: &str = "gcluster-ends";
pub const PRIVATE: &str = "gcluster-private";
/// On an existing host: the name by which the user reaches it, and the one that it has for itself.
pub const HOST: &str = "gcluster-host";
pub const HOSTNAME: &str = "gcluster-hostname";
/// On a data volume, which belongs to no cluster: its name, and whether it is as empty as it was made.
pub const VOLUME: &str = "gcluster-volume";
pub const UNUSED: &str = "gcluster-unused";
/// The value of `TEMPLATE` on a node that exists only to be imaged.
pub const BUILDER: &str = "gcluster-image-builder";
/// The value of `TEMPLATE` on the nodes of `selftest`.
pub const SELFTEST: &str = "gcluster-selftest";
/// On an image: its name, and if it is baked, the hash of its base and its plugins' installs.
pub const IMAGE: &str = "gcluster-image";
pub const RECIPE: &str = "gcluster-recipe";
/// On a node whose cluster has volumes: how many.
pub const VOLUMES: &str = "gcluster-volumes";
/// On a cluster's firewall: the cluster has roles, which no listing would find.
pub const ROLES: &str = "gcluster-roles";
/// On each checked node: a hash of the ids of all the nodes checked with it.
pub const READY: &str = "gcluster-ready";
/// The value of `READY` on a once-checked node whose cluster is being set up again.
pub const UNCHECKED: &str = "no";
/// Its value on a worker that is closed to new jobs, until the cluster is next checked.
pub const DRAINING: &str = "draining";
/// Its value on a master whose workers are being exchanged. Any watcher then checks the cluster again.
pub const MOVING: &str = "moving";

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub struct Labels(pub BTreeMap<String, String>);

impl Labels {
    /// What all that gcluster makes has.
    pub fn owned_by(owner: &str) -> Self {
        Self::default().with(FORMAT, CURRENT_FORMAT).with(OWNER, owner)
    }

    /// Whether the disk with these labels may have a user's home folder.
    pub fn is_of_masters_disk(&self) -> bool {
        self.get(FIRST_NODE).is_none_or(|first| first == "0") && !self.is_temporary()
    }

    /// Whether it belongs to a cluster that one command makes for itself, and that holds none of the user's files.
    pub fn is_temporary(&self) -> bool {
        matches!(self.get(TEMPLATE), Some(BUILDER | SELFTEST))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.0.insert(key.to_owned(), value.to_string());
        self
    }
}

/// Bends free text to the rules for a value.
pub fn fit(text: &str) -> String {
    let fitted = text.chars().map(|c| match c {
        'a'..='z' | 'A'..='Z' | '0'..='9' | '_' => c.to_ascii_lowercase(),
        _ => '-',
    });
    fitted.take(63).collect()
}

/// A value cannot hold a point, so money is in millionths of a dollar.
pub fn from_dollars(dollars: f64) -> String {
    format!("{:.0}", dollars * 1e6)
}

pub fn to_dollars(value: &str) -> Option<f64> {
    value.parse::<u64>().ok().map(|millionths| millionths as f64 / 1e6)
}
