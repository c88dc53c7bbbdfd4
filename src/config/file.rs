//! The config file as written, before `extends` and defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::source::TomlSource;
use crate::model::spelling::{flag, items, words};
use crate::model::{
    AwsTable, Bucket, Checksum, Count, DiskSize, Dollars, Error, GcpTable, Gpus, GroupId, Hops, Hosts,
    ImageName, IngressSource, InstanceType, LocalTable, MarketChoice, NodeCount, OneOrMore, OrOff, Port,
    ProviderName, Region, ReservationId, Result, Shell, Span, Tags, UserName, VariableName, Variables,
    VolumeTable, Webhook, Zone,
};
use crate::ports::Registry;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub default_template: Option<String>,
    pub aws: AwsTable,
    pub local: LocalTable,
    pub cluster: BTreeMap<String, Layer>,
    pub key: BTreeMap<String, Key>,
    pub plugin: BTreeMap<String, toml::Table>,
    pub gcp: Option<GcpTable>,
    pub volume: BTreeMap<String, VolumeTable>,
}

impl File {
    pub(super) fn parse(source: &TomlSource, providers: &Registry) -> Result<Self> {
        let file: Self = source.parse().map_err(|error| match source.is_starcluster() {
            true => Error::usage(format!("{} is a StarCluster config", source.name))
                .hint(format!("`gcluster import {} -o gcluster.toml` converts it", source.name)),
            false => error,
        })?;
        for (name, layer) in &file.cluster {
            let known = layer.provider.as_ref().map(|it| providers.named(&it.0)).transpose();
            let value = || source.spans(&["cluster", name, "provider"]).map(|(_, value)| value);
            known.map_err(|error| source.point(value(), error))?;
        }
        Ok(file)
    }

    /// Of a file that has a fault, what says where its clusters are.
    pub(super) fn recover(source: &TomlSource) -> Self {
        let aws =
            AwsTable { region: source.recover("aws", "region"), profile: source.recover("aws", "profile") };
        let (project, region) = (source.recover("gcp", "project"), source.recover("gcp", "region"));
        let gcp = GcpTable { project, region, ..GcpTable::default() };
        Self {
            aws,
            gcp: Some(gcp).filter(|it| it.project.is_some() || it.region.is_some()),
            ..Self::default()
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [key.NAME] table")]
pub struct Key {
    pub path: Option<PathBuf>,
    #[serde(default, deserialize_with = "flag")]
    pub agent: bool,
}

/// Declares a table of optional keys, and `over`, which fills its gaps from the table beneath.
macro_rules! layer {
    ($(#[$meta:meta])* $name:ident { $($key:ident: $value:ty $(as $reader:literal)?,)* }) => {
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        $(#[$meta])*
        pub struct $name {
            $($(#[serde(deserialize_with = $reader)])? pub $key: Option<$value>,)*
        }

        impl $name {
            fn over(self, below: Self) -> Self {
                Self { $($key: self.$key.or(below.$key),)* }
            }

            /// Those that are set.
            pub fn keys(&self) -> Vec<&'static str> {
                [$(self.$key.is_some().then_some(stringify!($key)),)*].into_iter().flatten().collect()
            }
        }
    };
}

layer! {
    /// One `[cluster.NAME]` table, or the flags of `start`.
    #[serde(expecting = "a [cluster.NAME] table")]
    Layer {
        extends: String,
        provider: ProviderName,
        hosts: Hosts,
        size: NodeCount,
        instance_type: OneOrMore<InstanceType>,
        gpus: Gpus,
        cpus: Count,
        image: ImageName,
        market: MarketChoice,
        max_price: Dollars,
        disk: DiskSize,
        reservation: ReservationId,
        user: UserName,
        shell: Shell,
        login_user: UserName,
        key: String,
        share_home: bool as "flag",
        plugins: Vec<String> as "words",
        ssh_from: OneOrMore<IngressSource>,
        ports: Vec<Port> as "words",
        tags: Tags,
        region: OneOrMore<Region>,
        zone: Zone,
        subnet: String,
        public_ip: bool as "flag",
        boot_timeout: Span,
        instance_profile: String,
        service_account: String,
        scopes: Vec<String> as "words",
        ebs_optimized: bool as "flag",
        placement_group: bool as "flag",
        efa: bool as "flag",
        security_groups: Vec<GroupId> as "words",
        idle_timeout: OrOff<Span>,
        max_lifetime: OrOff<Span>,
        budget: OrOff<Dollars>,
        proxy_jump: Hops,
        proxy_command: String,
        min_size: NodeCount,
        abandon_after: Span,
        master: MasterLayer,
        group: Vec<GroupLayer> as "items",
        user_data: Vec<PathBuf> as "items",
        volumes: Vec<String> as "words",
        buckets: Vec<Bucket> as "items",
        heal: bool as "flag",
        heal_binary: String,
        heal_checksum: Checksum,
        min_nodes: NodeCount,
        max_nodes: NodeCount,
        notify: Vec<Webhook> as "words",
        env: Variables,
        env_file: Vec<PathBuf> as "items",
        secrets: Vec<VariableName> as "words",
        snapshot: bool as "flag",
    }
}

layer! {
    #[serde(expecting = "a [cluster.NAME.master] table")]
    MasterLayer {
        instance_type: OneOrMore<InstanceType>,
        image: ImageName,
        market: MarketChoice,
        disk: DiskSize,
        run_jobs: bool as "flag",
        dedicated: bool as "flag",
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[cluster.NAME.group]] table")]
pub struct GroupLayer {
    pub count: NodeCount,
    pub instance_type: Option<OneOrMore<InstanceType>>,
    pub gpus: Option<Gpus>,
    pub image: Option<ImageName>,
    pub market: Option<MarketChoice>,
    pub max_price: Option<Dollars>,
}

impl Layer {
    /// Over a template. Hosts are counted, so a size or a provider that was meant for other nodes does not apply to them.
    pub fn inherit(self, mut parent: Self) -> Self {
        if self.hosts.is_some() {
            (parent.provider, parent.size, parent.min_size, parent.group) = (None, None, None, None);
        }
        self.extend(parent)
    }

    pub fn extend(mut self, mut parent: Self) -> Self {
        // Both keys say what to launch, so setting either replaces both.
        if self.instance_type.is_some() || self.gpus.is_some() {
            (parent.instance_type, parent.gpus) = (None, None);
        }
        if self.proxy_jump.is_some() || self.proxy_command.is_some() {
            (parent.proxy_jump, parent.proxy_command) = (None, None);
        }
        if self.heal_binary.is_some() {
            parent.heal_checksum = None;
        }
        if let Some((own, inherited)) = self.env.as_mut().zip(parent.env.clone()) {
            own.0 = inherited.0.into_iter().chain(std::mem::take(&mut own.0)).collect();
        }
        let parent_master = parent.master.take().unwrap_or_default();
        self.master = Some(self.master.unwrap_or_default().over(parent_master));
        self.over(parent)
    }
}
