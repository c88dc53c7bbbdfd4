//! Instance types, as the API describes them.

use std::collections::BTreeMap;
use std::ops::Range;

use aws_sdk_ec2::types::{Filter, InstanceTypeInfo, LocationType, PlacementGroupStrategy};

use super::{Ec2, MOST_FILTER_VALUES, fabric, filter};
use crate::config::values::{Gpus, InstanceType};
use crate::error::{Error, Result, nearest};
use crate::provider::GpuSet;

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
        let architectures =
            info.processor_info().map(|cpu| cpu.supported_architectures()).unwrap_or_default();
        let devices = info.gpu_info().map(|gpu| gpu.gpus()).unwrap_or_default();
        let nvidia = devices
            .iter()
            .find(|gpu| gpu.manufacturer().is_some_and(|maker| maker.eq_ignore_ascii_case("nvidia")));
        let ebs = info.ebs_info().and_then(|ebs| ebs.ebs_optimized_support());
        Self {
            name: info.instance_type().map(ToString::to_string).unwrap_or_default(),
            architecture: if architectures.iter().any(|name| name.as_str().starts_with(ARM)) {
                ARM
            } else {
                X86
            },
            vcpus: info.v_cpu_info().and_then(|cpu| cpu.default_v_cpus()).unwrap_or_default().unsigned_abs(),
            gpus: nvidia.map_or_else(GpuSet::default, |gpu| GpuSet {
                count: gpu.count().unwrap_or_default().unsigned_abs().max(1),
                model: gpu.name().unwrap_or("GPU").to_owned(),
                stand_in: false,
            }),
            fractional: nvidia.is_some_and(|gpu| gpu.count() == Some(0)),
            spot: info.supported_usage_classes().iter().any(|class| class.as_str() == "spot"),
            can_optimize_ebs: ebs.is_none_or(|support| support.as_str() != "unsupported"),
            efa_cards: info.network_info().map_or(0..0, fabric::efa_cards),
            can_be_placed: info.placement_group_info().is_some_and(|placement| {
                placement.supported_strategies().contains(&PlacementGroupStrategy::Cluster)
            }),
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
        let found = request.max_results(100).into_paginator().items().send().try_collect().await;
        Ok(found
            .map_err(self.failure("ec2:DescribeInstanceTypes"))?
            .iter()
            .map(MachineType::from_api)
            .collect())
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
        let error = Error::usage(format!(
            "{} has no instance type {name}: it is misspelt, retired, or not sold there",
            self.place
        ));
        let kin = self.types_matching(Some(filter("instance-type", [format!("{}*", &name[..1])]))).await;
        let mut kin: Vec<String> = kin.unwrap_or_default().into_iter().map(|machine| machine.name).collect();
        // Between equally near names, one of the same family is the likelier.
        let family = |name: &str| name.split('.').next().unwrap_or_default().to_owned();
        if kin.iter().any(|other| family(other) == family(name)) {
            kin.retain(|other| family(other) == family(name));
        }
        let error = match nearest(name, &kin) {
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
        let mut sold: Vec<(String, u32)> = seen
            .iter()
            .filter(|machine| machine.gpus.count > 0 && !machine.fractional)
            .map(|machine| (machine.gpus.model.clone(), machine.gpus.count))
            .collect();
        if sold.iter().any(|(model, _)| wanted.is_model(model)) {
            sold.retain(|(model, _)| wanted.is_model(model));
        }
        sold.sort();
        sold.dedup();
        let sold: Vec<String> = sold.iter().map(|(model, count)| format!("{model}:{count}")).collect();
        Err(Error::usage(format!("{} has no instance type with the GPUs {wanted}", self.place))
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
            let found = request
                .filters(filter("instance-type", batch))
                .into_paginator()
                .items()
                .send()
                .try_collect()
                .await;
            for offering in found.map_err(self.failure("ec2:DescribeInstanceTypeOfferings"))? {
                if let (Some(name), Some(zone)) = (offering.instance_type, offering.location) {
                    zones.entry(name.to_string()).or_default().push(zone);
                }
            }
        }
        Ok(zones)
    }

    pub async fn zones(&self) -> Result<Vec<String>> {
        let found = self.client.describe_availability_zones().send().await;
        let found = found.map_err(self.failure("ec2:DescribeAvailabilityZones"))?;
        Ok(found.availability_zones().iter().filter_map(|zone| zone.zone_name.clone()).collect())
    }
}
