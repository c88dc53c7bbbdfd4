//! What a region's zones sell: machine types, and GPUs that are built in or attached.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use google_cloud_compute_v1::model::{MachineType, Quota};

use super::calls::{IgnoreStatus, pages, read, request};
use super::{Gcp, last};
use crate::model::error::nearest;
use crate::model::{Error, GpuSet, Gpus, InstanceType, Market, Result};

/// The only family to which GPUs can be attached.
const ATTACHABLE: &str = "n1";
/// The API does not tell which disks a type takes. Every later family needs Hyperdisk.
const WITH_PERSISTENT_DISK: [&str; 19] = [
    "a2-", "a3-edge", "a3-high", "a3-mega", "c2-", "c2d-", "c3-", "c3d-", "e2-", "f1-", "g1-", "g2-", "m1-",
    "m2-", "m3-", "n1-", "n2", "t2", "z3-",
];
/// Those of them that take Hyperdisk Balanced too.
const WITH_EITHER_DISK: [&str; 7] = ["a3-", "c3-", "c3d-", "m1-", "m2-", "m3-", "z3-"];
const NOT_ON_DEMAND: [&str; 5] = ["a3-highgpu-1g", "a3-highgpu-2g", "a3-highgpu-4g", "a3-ultra", "a4"];

#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    pub vcpus: u32,
    pub memory_gib: f64,
    pub is_arm: bool,
    pub is_shared: bool,
    pub local_ssds: u32,
    /// Google's name for its GPUs, and how many.
    pub gpus: Option<(String, u32)>,
    pub gpus_are_attached: bool,
    pub zones: BTreeSet<String>,
}

impl Machine {
    fn new(it: &MachineType) -> Self {
        let number = |value: Option<i32>| value.unwrap_or_default().unsigned_abs();
        let gpus = it
            .accelerators
            .first()
            .and_then(|it| Some((it.guest_accelerator_type.clone()?, number(it.guest_accelerator_count))));
        Self {
            name: it.name.clone().unwrap_or_default(),
            vcpus: number(it.guest_cpus),
            memory_gib: f64::from(number(it.memory_mb)) / 1024.0,
            is_arm: it.architecture.as_ref().and_then(|it| it.name()) == Some("ARM64"),
            is_shared: it.is_shared_cpu.unwrap_or_default(),
            local_ssds: number(it.bundled_local_ssds.as_ref().and_then(|it| it.partition_count)),
            gpus: gpus.filter(|(name, _)| name.starts_with("nvidia-")),
            gpus_are_attached: false,
            zones: BTreeSet::new(),
        }
    }

    pub fn family(&self) -> &str {
        self.name.split('-').next().unwrap_or_default()
    }

    pub fn takes_persistent_disks(&self) -> bool {
        WITH_PERSISTENT_DISK.iter().any(|start| self.name.starts_with(start))
    }

    pub fn takes_hyperdisk(&self) -> bool {
        !self.takes_persistent_disks() || WITH_EITHER_DISK.iter().any(|start| self.name.starts_with(start))
    }

    /// The API counts its part of a GPU as one. That needs a vGPU driver.
    pub fn is_fractional(&self) -> bool {
        self.family() == "g4" && self.vcpus < 48
    }

    /// Some types need spot, a reservation or a queued request, and the API does not tell which.
    pub fn is_sold(&self, market: Market) -> bool {
        market != Market::OnDemand || !NOT_ON_DEMAND.iter().any(|start| self.name.starts_with(start))
    }

    pub fn gpu_set(&self) -> GpuSet {
        let Some((name, count)) = &self.gpus else { return GpuSet::default() };
        GpuSet { count: *count, model: model_of(name), stand_in: false }
    }

    fn has(&self, wanted: &Gpus) -> bool {
        let Some((name, count)) = &self.gpus else { return false };
        !self.is_fractional() && is_model(name, wanted) && wanted.count.is_none_or(|it| it == *count)
    }
}

pub fn model_of(accelerator: &str) -> String {
    accelerator.trim_start_matches("nvidia-").trim_start_matches("tesla-").to_uppercase()
}

/// "H100" also stands for Google's "H100-80GB".
fn is_model(accelerator: &str, wanted: &Gpus) -> bool {
    let model = model_of(accelerator);
    wanted.is_model(&model) || model.split_once('-').is_some_and(|(first, _)| wanted.is_model(first))
}

pub struct Catalog {
    region: String,
    pub zones: Vec<String>,
    pub quotas: Vec<Quota>,
    types: BTreeMap<String, Machine>,
    /// The GPUs that no type has built in: the zones of each, and the most that a node can have there.
    attachable: BTreeMap<String, BTreeMap<String, u32>>,
}

impl Gcp {
    pub(super) async fn catalog(&self) -> Result<&Catalog> {
        self.catalog.get_or_try_init(|| self.read_catalog()).await
    }

    async fn read_catalog(&self) -> Result<Catalog> {
        let request = request!(self, regions.get).set_region(&self.location.region);
        let region = read!("compute.regions.get", request).unless(404)?.ok_or_else(|| {
            Error::usage(format!("there is no {}", self.location))
                .hint("check `project` and `region` under [gcp]")
        })?;
        let zones: Vec<String> = region.zones.iter().map(|zone| last(zone).to_owned()).collect();
        let types = try_join_all(zones.iter().map(async |zone| {
            let request = request!(self, machine_types.list).set_zone(zone);
            Ok::<_, Error>(pages!("compute.machineTypes.list", request))
        }));
        let gpus = try_join_all(zones.iter().map(async |zone| {
            let request = request!(self, accelerator_types.list).set_zone(zone);
            Ok::<_, Error>(pages!("compute.acceleratorTypes.list", request))
        }));
        let (listed, gpus) = tokio::try_join!(types, gpus)?;

        let (mut types, mut attachable) = (BTreeMap::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
        for (zone, pages) in zones.iter().zip(listed) {
            for machine in pages.iter().flat_map(|page| &page.items).map(Machine::new) {
                types.entry(machine.name.clone()).or_insert(machine).zones.insert(zone.clone());
            }
        }
        for (zone, pages) in zones.iter().zip(gpus) {
            for gpu in pages.into_iter().flat_map(|page| page.items) {
                let (name, most) =
                    (gpu.name.unwrap_or_default(), gpu.maximum_cards_per_instance.unwrap_or_default());
                let is_built_in =
                    types.values().any(|it: &Machine| it.gpus.as_ref().is_some_and(|gpus| gpus.0 == name));
                // A virtual workstation's needs a licence and another driver.
                if name.starts_with("nvidia-") && !name.ends_with("-vws") && !is_built_in {
                    attachable.entry(name).or_default().insert(zone.clone(), most.unsigned_abs());
                }
            }
        }
        Ok(Catalog { region: self.location.region.clone(), zones, quotas: region.quotas, types, attachable })
    }
}

impl Catalog {
    /// The named types with these GPUs; or with no names, all that have them; or with neither, the small ones.
    pub fn select(&self, names: &[InstanceType], gpus: Option<&Gpus>) -> Result<Vec<Machine>> {
        match (names, gpus) {
            ([], None) => Ok(self.small(Machine::takes_persistent_disks)),
            ([], Some(gpus)) => {
                let built_in: Vec<Machine> = self.types.values().filter(|it| it.has(gpus)).cloned().collect();
                match self.types.get(&format!("{ATTACHABLE}-standard-{}", 4 * gpus.per_node())) {
                    _ if !built_in.is_empty() => Ok(built_in),
                    Some(host) => Ok(vec![self.attach(host, gpus)?]),
                    None => Err(self.lacks(gpus)),
                }
            }
            _ => names.iter().map(|name| self.named(&name.0, gpus)).collect(),
        }
    }

    /// The types for a master beside GPU workers.
    pub fn small(&self, takes_disks: fn(&Machine) -> bool) -> Vec<Machine> {
        let small = self.types.values().filter(|it| it.vcpus == 2 && it.memory_gib >= 7.0);
        small.filter(|it| !it.is_shared && it.gpus.is_none() && takes_disks(it)).cloned().collect()
    }

    fn named(&self, name: &str, gpus: Option<&Gpus>) -> Result<Machine> {
        let machine = self.types.get(name).ok_or_else(|| {
            let error = Error::usage(format!("{} has no machine type {name}", self.region));
            let forms = "Google's types are named like g2-standard-4; or write only `gpus = \"L4:1\"`";
            let names = Vec::from_iter(self.types.keys().cloned());
            let suggestion = nearest(name, &names).map(|near| format!("did you mean `{near}`?"));
            error.hint(suggestion.as_deref().unwrap_or(forms))
        })?;
        match gpus {
            Some(gpus) if machine.family() == ATTACHABLE => self.attach(machine, gpus),
            Some(gpus) if !machine.has(gpus) => {
                let hint = "GPUs are attached only to N1 types; for any other, keep either `instance_type` or `gpus`";
                Err(Error::usage(format!("{name} does not come with {gpus}")).hint(hint))
            }
            _ => Ok(machine.clone()),
        }
    }

    fn attach(&self, host: &Machine, gpus: &Gpus) -> Result<Machine> {
        let count = gpus.per_node();
        let (name, zones) =
            self.attachable.iter().find(|(name, _)| is_model(name, gpus)).ok_or_else(|| self.lacks(gpus))?;
        let mut machine =
            Machine { gpus: Some((name.clone(), count)), gpus_are_attached: true, ..host.clone() };
        let fits = |most: &u32| *most >= count && count.is_power_of_two();
        machine.zones.retain(|zone| zones.get(zone).is_some_and(fits));
        if machine.zones.is_empty() { Err(self.lacks(gpus)) } else { Ok(machine) }
    }

    fn lacks(&self, gpus: &Gpus) -> Error {
        let built_in = self.types.values().map(Machine::gpu_set).filter(|it| it.count > 0);
        let built_in = BTreeSet::from_iter(built_in.map(|it| format!("{}:{}", it.model, it.count)));
        let attachable = Vec::from_iter(self.attachable.keys().map(|name| model_of(name)));
        Error::usage(format!("no zone of {} has {gpus} for such a node", self.region))
            .detail(format!("built in: {}", Vec::from_iter(built_in).join(", ")))
            .detail(format!("to attach to an N1 type, in powers of two: {}", attachable.join(", ")))
            .hint("choose one of those, or another region")
    }
}
