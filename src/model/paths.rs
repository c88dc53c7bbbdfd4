//! Files on nodes.

pub const LIBRARY: &str = "/usr/local/lib/gcluster/lib.sh";
pub const GUARD: &str = "/usr/local/lib/gcluster/guard";
/// On the master: it records events, and stops the cluster for `run --down`.
pub const EVENTS: &str = "/usr/local/lib/gcluster/events";
/// The master's own gcluster.
pub const HEALER: &str = "/usr/local/lib/gcluster/gcluster";
/// In the home.
pub const SNAPSHOTS: &str = ".gcluster/snapshots";
pub const RECORD: &str = "/etc/gcluster/cluster.json";
pub const CLUSTER_KEY: &str = "/etc/ssh/gcluster/id/root";
/// Each watcher holds a shared lock on this file.
pub const WATCHERS: &str = "/run/gcluster/watchers";
