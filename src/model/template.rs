//! A template with `extends`, flags and defaults resolved. It is written under the TOML's own keys.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{
    Bucket, Checksum, Count, DiskSize, Dollars, Error, Gpus, GroupId, Hops, Hosts, ImageName, IngressSource,
    InstanceType, MarketChoice, OrOff, Port, ProviderName, Region, ReservationId, Result, Shell, Span, Tags,
    UserName, VariableName, Variables, VolumeSpec, Webhook, Zone, names,
};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Template {
    pub provider: ProviderName,
    /// By node number. Those past the cluster's size are there for it to grow into.
    #[serde(default, skip_serializing_if = "Hosts::is_empty")]
    pub hosts: Hosts,
    pub size: u32,
    pub min_size: u32,
    #[serde(flatten)]
    pub workers: NodeSpec,
    pub user: UserName,
    pub shell: Shell,
    pub login_user: Option<UserName>,
    pub key: Option<String>,
    pub share_home: bool,
    pub plugins: Vec<String>,
    pub ssh_from: Vec<IngressSource>,
    pub ports: Vec<Port>,
    pub tags: Tags,
    pub region: Vec<Region>,
    pub zone: Option<Zone>,
    pub subnet: Option<String>,
    pub public_ip: bool,
    pub proxy_jump: Option<Hops>,
    pub proxy_command: Option<String>,
    pub boot_timeout: Span,
    pub abandon_after: Span,
    pub idle_timeout: OrOff<Span>,
    pub max_lifetime: Option<Span>,
    pub budget: Option<Dollars>,
    pub instance_profile: Option<String>,
    #[serde(default)]
    pub service_account: Option<String>,
    #[serde(default)]
    pub scopes: Vec<String>,
    pub ebs_optimized: Option<bool>,
    pub placement_group: bool,
    pub efa: bool,
    pub security_groups: Vec<GroupId>,
    pub user_data: Vec<PathBuf>,
    pub volumes: Vec<VolumeSpec>,
    pub buckets: Vec<Bucket>,
    pub heal: bool,
    pub heal_binary: Option<String>,
    pub heal_checksum: Option<Checksum>,
    pub min_nodes: Option<u32>,
    pub max_nodes: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<Webhook>,
    /// What the jobs of `run` get. Of the secrets, only the names are ever stored.
    #[serde(default, skip_serializing_if = "Variables::is_empty")]
    pub env: Variables,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env_file: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<VariableName>,
    /// Each `run --sync` takes one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub snapshot: bool,
    pub master: Master,
    pub group: Vec<Group>,
    /// The workers, once nodes have been added or removed. `size` and `group` stay as they were at the start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resized: Option<Vec<Pool>>,
}

/// What to rent for some nodes.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct NodeSpec {
    /// In order of preference. When empty, `gpus` decides, or for a master the workers do.
    pub instance_type: Vec<InstanceType>,
    pub gpus: Option<Gpus>,
    /// The fewest vCPUs of a type that gcluster chooses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Count>,
    pub image: ImageName,
    pub market: MarketChoice,
    pub max_price: Option<Dollars>,
    pub disk: Option<DiskSize>,
    /// It decides the type and the zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reservation: Option<ReservationId>,
}

impl NodeSpec {
    /// They name no type, GPU or reservation.
    pub fn is_automatic(&self) -> bool {
        self.instance_type.is_empty() && self.gpus.is_none() && self.reservation.is_none()
    }

    pub fn exact_gpus(&self) -> Option<Gpus> {
        self.gpus.as_ref().map(|gpus| Gpus { count: Some(gpus.per_node()), ..gpus.clone() })
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Master {
    #[serde(flatten)]
    pub spec: NodeSpec,
    pub run_jobs: Option<bool>,
    /// It has its own settings even in a cluster of size 1.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dedicated: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Group {
    pub count: u32,
    #[serde(flatten)]
    pub spec: NodeSpec,
}

/// Nodes that are rented alike.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Pool {
    pub numbers: BTreeSet<u32>,
    #[serde(rename = "machines")]
    pub spec: NodeSpec,
}

impl Pool {
    pub fn is_master(&self) -> bool {
        self.numbers.contains(&names::MASTER)
    }
}

impl Template {
    /// In launch order: scarce workers choose the zone, and the master follows them.
    pub fn pools(&self) -> Vec<Pool> {
        // No two existing hosts are alike.
        let split = |pool: Pool| match self.hosts.is_empty() || pool.numbers.is_empty() {
            true => vec![pool],
            false => pool.numbers.iter().map(|it| Pool { numbers: [*it].into(), ..pool.clone() }).collect(),
        };
        self.pools_by_spec().into_iter().flat_map(split).collect()
    }

    fn pools_by_spec(&self) -> Vec<Pool> {
        let master = Pool { numbers: [names::MASTER].into(), spec: self.master.spec.clone() };
        if let Some(workers) = &self.resized {
            return workers.iter().cloned().chain([master]).collect();
        }
        let (mut pools, mut next) = (Vec::new(), 1);
        for group in &self.group {
            pools.push(Pool { numbers: (next..next + group.count).collect(), spec: group.spec.clone() });
            next += group.count;
        }
        if next < self.size {
            pools.push(Pool { numbers: (next..self.size).collect(), spec: self.workers.clone() });
        }
        pools.push(master);
        pools
    }

    /// For work that leaves the firewall as it is, and so need not know the caller's address.
    pub fn without_ssh_access(&self) -> Self {
        Self { ssh_from: Vec::new(), ports: Vec::new(), ..self.clone() }
    }

    /// A master without GPUs leaves the work to workers that have some.
    pub fn master_runs_jobs(&self, has_gpus: bool, workers_have_gpus: bool) -> bool {
        self.master.run_jobs.unwrap_or(self.size == 1 || has_gpus || !workers_have_gpus)
    }

    /// Whether the workers may be in another zone than the master. A `zone` or a `subnet` offers no other.
    pub fn workers_may_move(&self) -> bool {
        let is_placed = self.efa || self.placement_group || self.workers.reservation.is_some();
        !is_placed && self.zone.is_none() && self.subnet.is_none()
    }

    pub fn copy_proxy(&mut self, other: &Self) {
        self.proxy_jump.clone_from(&other.proxy_jump);
        self.proxy_command.clone_from(&other.proxy_command);
    }

    /// As it may be shown.
    pub fn redacted(self) -> Self {
        Self { notify: self.notify.iter().map(Webhook::redacted).collect(), ..self }
    }

    /// The keys whose values differ.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let (ours, theirs) = (serde_json::json!(self), serde_json::json!(other));
        let only_theirs = theirs.as_object().into_iter().flatten().filter(|(key, _)| ours.get(key).is_none());
        let keys = ours.as_object().into_iter().flatten().chain(only_theirs).map(|(key, _)| key);
        keys.filter(|key| ours[key] != theirs[key]).cloned().collect()
    }
}

impl Template {
    /// The workers' numbers.
    pub fn worker_numbers(&self) -> BTreeSet<u32> {
        self.worker_pools().into_iter().flat_map(|pool| pool.numbers).collect()
    }

    /// The master included.
    pub fn wanted_size(&self) -> u32 {
        self.worker_numbers().len() as u32 + 1
    }

    /// The numbers that new nodes would take, lowest first.
    pub fn free_numbers(&self) -> impl Iterator<Item = u32> + use<> {
        let taken = self.worker_numbers();
        (1..).filter(move |number| !taken.contains(number))
    }

    /// Without `machines`, a node is rented as its number was at the start.
    pub fn with_nodes(&self, numbers: &[u32], spec: Option<&NodeSpec>) -> Self {
        let (mut pools, first) = (self.worker_pools(), Self { resized: None, ..self.clone() }.worker_pools());
        for &number in numbers {
            let usual = first.iter().find(|pool| pool.numbers.contains(&number)).map(|pool| &pool.spec);
            let spec = spec.or(usual).unwrap_or(&self.workers);
            match pools.iter_mut().find(|pool| pool.spec == *spec) {
                Some(pool) => {
                    pool.numbers.insert(number);
                }
                None => pools.push(Pool { numbers: BTreeSet::from([number]), spec: spec.clone() }),
            }
        }
        self.with_pools(pools)
    }

    /// With a worker on each of these. One that is listed keeps its number, and any other goes at the end.
    pub fn with_hosts(&self, added: &Hosts) -> Result<Self> {
        let (mut hosts, mut numbers) = (self.hosts.clone(), Vec::new());
        for host in &added.0 {
            let listed = hosts.destinations().position(|it| it == host.destination);
            let number = listed.unwrap_or(hosts.0.len()) as u32;
            if number == names::MASTER || self.worker_numbers().contains(&number) {
                return Err(Error::usage(format!("{} is already {}", host.destination, names::node(number))));
            }
            if listed.is_none() {
                hosts.0.push(host.clone());
            }
            numbers.push(number);
        }
        Ok(Self { hosts, ..self.with_nodes(&numbers, None) })
    }

    pub fn without_nodes(&self, numbers: &[u32]) -> Self {
        let mut pools = self.worker_pools();
        pools.iter_mut().for_each(|pool| pool.numbers.retain(|number| !numbers.contains(number)));
        self.with_pools(pools)
    }

    /// With these in the place of its [`Self::pools`], whose last is the master's.
    pub fn with_all_pools(&self, mut pools: Vec<Pool>) -> Self {
        let spec = pools.pop().map_or(self.master.spec.clone(), |master| master.spec);
        Self { resized: Some(pools), master: Master { spec, ..self.master.clone() }, ..self.clone() }
    }

    pub fn with_workers_on(&self, market: MarketChoice) -> Self {
        let mut pools = self.worker_pools();
        pools.iter_mut().for_each(|pool| pool.spec.market = market);
        self.with_pools(pools)
    }

    pub fn worker_pools(&self) -> Vec<Pool> {
        self.pools().into_iter().filter(|pool| !pool.is_master()).collect()
    }

    fn with_pools(&self, mut pools: Vec<Pool>) -> Self {
        pools.retain(|pool| !pool.numbers.is_empty());
        // The master's type and work are chosen by the kind of workers, even while there is none.
        if pools.is_empty() {
            pools.push(Pool { numbers: BTreeSet::new(), spec: self.workers.clone() });
        }
        Self { resized: Some(pools), ..self.clone() }
    }
}
