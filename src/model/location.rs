//! Where a cluster is, and what the provider there is like.

use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Destination, Hosts, Project, ProviderName, Region};

/// All that code outside an adapter may know of a provider without opening it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Capabilities {
    /// As a template's `provider` has it.
    pub name: &'static str,
    pub title: &'static str,
    /// What sends a command to a provider that has no regions. Empty if none is needed.
    pub flag: Option<&'static str>,
    pub is_billed: bool,
    /// Nodes are reached over a network, perhaps through a proxy.
    pub is_remote: bool,
    /// Nodes have the template's types, images, disks and roles.
    pub has_machines: bool,
    /// Nodes are the template's `hosts`. None can be exchanged for another, and each stays, with the user's files.
    pub has_existing_hosts: bool,
    /// The provider itself gives all nodes the same home folder and volumes, and so needs them at launch.
    pub shares_home: bool,
    /// The provider itself ends a spot node whose price rises above `max_price`.
    pub enforces_max_price: bool,
    /// A node that was just launched can be missing from a listing.
    pub listings_lag: bool,
    /// How often a cluster may be polled while its nodes change state.
    pub poll_interval: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub provider: &'static Capabilities,
    /// Empty for the account's default, until the provider is opened.
    pub region: String,
    pub profile: Option<String>,
    pub project: Option<String>,
}

/// As a record has it. Its provider may be one that this build lacks.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct SavedLocation {
    pub provider: ProviderName,
    pub region: String,
    pub profile: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
}

impl Location {
    pub fn saved(&self) -> SavedLocation {
        let Self { provider, region, profile, project } = self.clone();
        SavedLocation { provider: ProviderName(provider.name.into()), region, profile, project }
    }

    /// The flags that send a command here.
    pub fn flags(&self) -> String {
        match (self.provider.flag, &self.profile, &self.project) {
            (Some(flag), ..) => flag.to_owned(),
            (_, Some(profile), _) => format!("--region {} --profile {profile}", self.region),
            (.., Some(project)) => format!("--region {} --project {project}", self.region),
            _ => format!("--region {}", self.region),
        }
    }

    /// A command line for the cluster of this name here.
    pub fn command(&self, verb: &str, cluster: &str) -> String {
        format!("gcluster {verb} {cluster} {}", self.flags()).trim_end().to_owned()
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.provider.title)?;
        if !self.region.is_empty() && self.provider.flag.is_none() {
            write!(f, " {}", self.region)?;
        }
        self.project.iter().try_for_each(|project| write!(f, " (project {project})"))?;
        self.profile.iter().try_for_each(|profile| write!(f, " (profile {profile})"))
    }
}

/// The config's tables for providers, and the flags that override them. Only adapters read them.
#[derive(Clone, Debug, Default)]
pub struct ProviderSettings {
    pub aws: AwsTable,
    pub gcp: Option<GcpTable>,
    pub local: LocalTable,
    pub profile: Option<String>,
    pub project: Option<Project>,
    /// Those that a flag names, and those of the config's templates.
    pub hosts: Option<Hosts>,
    pub configured_hosts: Vec<Destination>,
    /// What would stay on existing hosts is removed with the cluster.
    pub purges: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [aws] table")]
pub struct AwsTable {
    pub region: Option<Region>,
    pub profile: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [gcp] table")]
pub struct GcpTable {
    pub project: Option<Project>,
    pub region: Option<Region>,
    pub service_account: Option<String>,
    #[serde(default, deserialize_with = "super::spelling::words")]
    pub scopes: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [local] table")]
pub struct LocalTable {
    pub base_image: Option<String>,
}
