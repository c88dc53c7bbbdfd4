//! Instance types, as the API describes them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use aws_sdk_ec2::types::{AvailabilityZone, Filter, InstanceTypeInfo, LocationType, PlacementGroupStrategy};

use super::calls::pages;
use super::{Ec2, MOST_FILTER_VALUES, efa, filter};
use crate::model::error::nearest;
use crate::model::{Error, GpuSet, Gpus, InstanceType, Result};

pub const X86: &str = "x86_64";
pub const ARM: &str = "arm64";

#[derive(Clone, Debug)]
pub struct MachineType {
    pub name: String,
    pub architecture: &'static str,
    pub vcpus: u32,
    /// NVIDIA's only.
    pub gpus: GpuSet,
    /// It has a slice of a GPU, which needs a driver that the usual images lack.
    pub fractional: bool,
    pub spot: bool,
    pub can_optimize_ebs: bool,
    pub efa_cards: Range<u32>,
    pub can_be_placed: bool,
    modern: bool,
}

impl MachineType {
    fn from_api(info: &InstanceTypeInfo) -> Self {
        let architectures = info.processor_info().map(|it| it.supported_architectures()).unwrap_or_default();
        let is_arm = architectures.iter().any(|name| name.as_str().starts_with(ARM));
        let devices = info.gpu_info().map(|gpu| gpu.gpus()).unwrap_or_default();
        let is_nvidia = |maker: &str| maker.eq_ignore_ascii_case("nvidia");
        let nvidia = devices.iter().find(|gpu| gpu.manufacturer().is_some_and(is_nvidia));
        let strategies = info.placement_group_info().map(|it| it.supported_strategies()).unwrap_or_default();
        let ebs = info.ebs_info().and_then(|ebs| ebs.ebs_optimized_support());
        Self {
            name: info.instance_type().map(ToString::to_string).unwrap_or_default(),
            architecture: if is_arm { ARM } else { X86 },
            vcpus: info.v_cpu_info().and_then(|cpu| cpu.default_v_cpus()).unwrap_or_default().unsigned_abs(),
            gpus: nvidia.map_or_else(GpuSet::default, |gpu| GpuSet {
                count: gpu.count().unwrap_or_default().unsigned_abs().max(1),
                model: gpu.name().unwrap_or("GPU").to_owned(),
                stand_in: false,
            }),
            fractional: nvidia.is_some_and(|gpu| gpu.count() == Some(0)),
            spot: info.supported_usage_classes().iter().any(|class| class.as_str() == "spot"),
            can_optimize_ebs: ebs.is_none_or(|support| support.as_str() != "unsupported"),
            efa_cards: info.network_info().map_or(0..0, efa::efa_cards),
            can_be_placed: strategies.contains(&PlacementGroupStrategy::Cluster),
            modern: info.current_generation() == Some(true)
                && info.hypervisor().is_some_and(|h| h.as_str() == "nitro"),
        }
    }

    pub fn has(&self, wanted: &Gpus) -> bool {
        self.gpus.count > 0
            && !self.fractional
            && wanted.is_model(&self.gpus.model)
            && wanted.count.is_none_or(|count| count == self.gpus.count)
    }
}

impl Ec2 {
    /// A filter, unlike a list of names, does not fail as a whole for one type that is unknown.
    async fn types_matching(&self, pattern: Option<Filter>) -> Result<Vec<MachineType>> {
        let request = self.client.describe_instance_types().set_filters(pattern.map(|pattern| vec![pattern]));
        let found = self.check("ec2:DescribeInstanceTypes", pages!(request.max_results(100)).await)?;
        Ok(found.iter().map(MachineType::from_api).collect())
    }

    /// In the order given.
    pub async fn named_types(&self, names: &[InstanceType]) -> Result<Vec<MachineType>> {
        let mut found = Vec::new();
        for batch in names.chunks(MOST_FILTER_VALUES) {
            found.extend(self.types_matching(Some(filter("instance-type", batch))).await?);
        }
        let mut ordered = Vec::new();
        for InstanceType(name) in names {
            match found.iter().find(|machine| machine.name == *name) {
                Some(machine) => ordered.push(machine.clone()),
                None => return Err(self.unknown_type(name).await),
            }
        }
        Ok(ordered)
    }

    async fn unknown_type(&self, name: &str) -> Error {
        let why = "it is misspelt, retired, or not sold there";
        let error = Error::usage(format!("{} has no instance type {name}: {why}", self.location));
        let similar = self.types_matching(Some(filter("instance-type", [format!("{}*", &name[..1])]))).await;
        let mut similar: Vec<String> = similar.into_iter().flatten().map(|machine| machine.name).collect();
        // Between equally near names, one of the same family is the likelier.
        let family = |name: &str| name.split('.').next().unwrap_or_default().to_owned();
        if similar.iter().any(|other| family(other) == family(name)) {
            similar.retain(|other| family(other) == family(name));
        }
        let error = match nearest(name, &similar) {
            Some(near) => error.hint(format!("the nearest name that it has is {near}")),
            None => error,
        };
        error.hint("`gpus = \"L4:1\"` in place of `instance_type` finds today's types by their GPU")
    }

    pub async fn types_with_gpus(&self, wanted: &Gpus) -> Result<Vec<MachineType>> {
        let mut seen = Vec::new();
        // The whole catalog is many slow pages, so look first where GPUs have always been.
        for pattern in [Some(filter("instance-type", ["g*", "p*"])), None] {
            seen = self.types_matching(pattern).await?;
            if seen.iter().any(|machine| machine.has(wanted)) {
                seen.retain(|machine| machine.has(wanted));
                return Ok(seen);
            }
        }
        seen.retain(|machine| machine.gpus.count > 0 && !machine.fractional);
        let mut sold = BTreeSet::from_iter(seen.iter().map(|it| (&it.gpus.model, it.gpus.count)));
        if sold.iter().any(|(model, _)| wanted.is_model(model)) {
            sold.retain(|(model, _)| wanted.is_model(model));
        }
        let sold: Vec<String> = sold.iter().map(|(model, count)| format!("{model}:{count}")).collect();
        Err(Error::usage(format!("{} has no instance type with the GPUs {wanted}", self.location))
            .hint(format!("it has: {}", sold.join(", "))))
    }

    /// The smallest general-purpose size that is not burstable: a master serves files all day.
    pub(super) async fn small_cpu_types(&self) -> Result<Vec<MachineType>> {
        let mut found = self.types_matching(Some(filter("instance-type", ["m*.large"]))).await?;
        found.retain(|machine| machine.modern && machine.gpus.count == 0);
        Ok(found)
    }

    /// The zones in which each type is sold.
    pub(super) async fn zones_selling(&self, types: &[String]) -> Result<BTreeMap<String, Vec<String>>> {
        let mut zones: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for batch in types.chunks(MOST_FILTER_VALUES) {
            let request =
                self.client.describe_instance_type_offerings().location_type(LocationType::AvailabilityZone);
            let found = pages!(request.filters(filter("instance-type", batch))).await;
            for offering in self.check("ec2:DescribeInstanceTypeOfferings", found)? {
                if let (Some(name), Some(zone)) = (offering.instance_type, offering.location) {
                    zones.entry(name.to_string()).or_default().push(zone);
                }
            }
        }
        Ok(zones)
    }

    pub async fn zones(&self) -> Result<Vec<AvailabilityZone>> {
        let found = self.client.describe_availability_zones().send().await;
        Ok(self.check("ec2:DescribeAvailabilityZones", found)?.availability_zones.unwrap_or_default())
    }
}
