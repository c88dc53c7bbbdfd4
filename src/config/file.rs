//! The config file as written, before `extends` and defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::source::TomlSource;
use crate::model::{
    AwsTable, Bucket, Checksum, DiskSize, Dollars, Error, GcpTable, Gpus, GroupId, Hops, ImageName,
    IngressSource, InstanceType, LocalTable, MarketChoice, NodeCount, OneOrMore, OrOff, Port, ProviderName,
    Region, Result, Shell, Span, Tags, UserName, VolumeTable, Zone,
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
    #[serde(default)]
    pub agent: bool,
}

/// Declares a table of optional keys, and `over`, which fills its gaps from the table beneath.
macro_rules! layer {
    ($(#[$meta:meta])* $name:ident { $($key:ident: $value:ty,)* }) => {
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        $(#[$meta])*
        pub struct $name {
            $(pub $key: Option<$value>,)*
        }

        impl $name {
            fn over(self, below: Self) -> Self {
                Self { $($key: self.$key.or(below.$key),)* }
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
        size: NodeCount,
        instance_type: OneOrMore<InstanceType>,
        gpus: Gpus,
        image: ImageName,
        market: MarketChoice,
        max_price: Dollars,
        disk: DiskSize,
        user: UserName,
        shell: Shell,
        login_user: UserName,
        key: String,
        share_home: bool,
        plugins: Vec<String>,
        ssh_from: OneOrMore<IngressSource>,
        ports: Vec<Port>,
        tags: Tags,
        region: OneOrMore<Region>,
        zone: Zone,
        subnet: String,
        public_ip: bool,
        boot_timeout: Span,
        instance_profile: String,
        service_account: String,
        scopes: Vec<String>,
        ebs_optimized: bool,
        placement_group: bool,
        efa: bool,
        security_groups: Vec<GroupId>,
        idle_timeout: OrOff<Span>,
        max_lifetime: OrOff<Span>,
        budget: OrOff<Dollars>,
        proxy_jump: Hops,
        proxy_command: String,
        min_size: NodeCount,
        abandon_after: Span,
        master: MasterLayer,
        group: Vec<GroupLayer>,
        user_data: Vec<PathBuf>,
        volumes: Vec<String>,
        buckets: Vec<Bucket>,
        heal: bool,
        heal_binary: String,
        heal_checksum: Checksum,
        min_nodes: NodeCount,
        max_nodes: NodeCount,
    }
}

layer! {
    #[serde(expecting = "a [cluster.NAME.master] table")]
    MasterLayer {
        instance_type: OneOrMore<InstanceType>,
        image: ImageName,
        market: MarketChoice,
        disk: DiskSize,
        run_jobs: bool,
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
        let parent_master = parent.master.take().unwrap_or_default();
        self.master = Some(self.master.unwrap_or_default().over(parent_master));
        self.over(parent)
    }
}
