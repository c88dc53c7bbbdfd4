//! The free checks before a launch, which end in a list of offers.

use futures::future::try_join_all;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::Gcp;
use super::calls::{Tolerant, read};
use super::catalog::{Catalog, Machine};
use super::images::{self, BootImage};
use super::prices::PriceList;
use crate::config::values::MarketChoice;
use crate::config::{Pool, Template};
use crate::error::{self, Error, Result};
use crate::provider::offers::{DEFAULT_DISK_GIB, Made, Rank, by_market, check_open_driver};
use crate::provider::{Market, Offer, Survey, caller};

pub struct GcpSite {
    pub gcp: Gcp,
    pub template: Template,
    pub survey: Survey,
    pub network: String,
    /// The subnetwork's.
    pub addresses: IpNet,
    pub caller: Option<IpNet>,
    pub made: Made,
}

impl GcpSite {
    pub async fn survey(gcp: Gcp, template: &Template) -> Result<Self> {
        let subnet = template.subnet.as_deref().unwrap_or("default");
        let (catalog, network, caller, prices) = tokio::join!(
            gcp.catalog(),
            gcp.network_of(subnet),
            caller::address_for(template),
            gcp.price_list()
        );
        let (catalog, (network, addresses), caller) = (catalog?, network?, caller?);
        let pools = template.pools();
        let types = choose_types(template, &pools, catalog)?;
        let is_arm = types[0][0].is_arm;
        let images =
            try_join_all(pools.iter().map(|pool| gcp.boot_image(&pool.machines.image.0, is_arm))).await?;

        let subnet = format!("projects/{}/regions/{}/subnetworks/{subnet}", gcp.project, gcp.place.region);
        let mut survey = Survey::default();
        for ((pool, types), image) in pools.iter().zip(&types).zip(&images) {
            let (name, disk_gib) = (
                &pool.machines.image.0,
                pool.machines.disk.map_or(DEFAULT_DISK_GIB.max(image.gib), |it| it.gib),
            );
            if disk_gib < image.gib {
                return Err(Error::usage(format!(
                    "a disk of {disk_gib}GB is too small for the image {name}"
                ))
                .hint(format!("set `disk` to at least \"{}GB\"", image.gib)));
            }
            let tried = by_market(&pool.machines, types.clone(), |it, market| {
                let rank = Rank { price: prices.of(it, market), vcpus: it.vcpus, name: it.name.clone() };
                it.is_sold(market).then_some(rank)
            });
            if tried.is_empty() {
                return Err(not_on_demand(template, pool, types));
            }
            for (machine, _) in &tried {
                error::all([check_cores(machine), check_driver(machine, name, image)])?;
                if pool.machines.market == MarketChoice::SpotFirst && !machine.is_sold(Market::OnDemand) {
                    survey.notes.push(format!(
                        "Google sells {} only as spot, so it has no on-demand fallback.",
                        machine.name
                    ));
                }
            }
            let order = Order { template, pool, image, disk_gib, subnet: &subnet, prices };
            let offers = tried
                .iter()
                .enumerate()
                .flat_map(|(index, (machine, markets))| order.offers(machine, markets, index));
            survey.offers.push(offers.collect());
            survey.images.push(image.path.clone());
            if images::lacks_driver(name) && types.iter().any(|machine| machine.gpus.is_some()) {
                survey.images_without_driver.insert(name.clone());
            }
        }
        if template.size > 1 {
            survey.notes.push("A worker that powers itself off keeps its disk, which bills until you run `stop`, `start` or `terminate`.".into());
        }
        survey.notes.push(caller::describe(&template.ssh_from, caller));
        let (gcp, template) = (gcp.clone(), template.clone());
        Ok(Self { gcp, template, survey, network, addresses, caller, made: Made::default() })
    }
}

impl Gcp {
    async fn network_of(&self, subnet: &str) -> Result<(String, IpNet)> {
        let request =
            self.session.subnetworks().await?.get().set_project(&self.project).set_region(&self.place.region);
        let found = read!("compute.subnetworks.get", request.set_subnetwork(subnet)).unless(404)?;
        found.and_then(|it| Some((it.network?, it.ip_cidr_range?.parse().ok()?))).ok_or_else(|| {
            Error::usage(format!("{} has no subnetwork called {subnet}", self.place))
                .hint("set `subnet` to one that `gcloud compute networks subnets list` shows in this region")
        })
    }
}

/// For each pool, at least one type; all of one architecture.
fn choose_types(template: &Template, pools: &[Pool], catalog: &Catalog) -> Result<Vec<Vec<Machine>>> {
    let zone = template.zone.as_ref().map(|zone| &zone.0);
    if let Some(zone) = zone.filter(|zone| !catalog.zones.contains(zone)) {
        return Err(Error::usage(format!("this region has no zone {zone}")).suggest(zone, &catalog.zones));
    }
    let mut chosen: Vec<Vec<Machine>> = Vec::new();
    for pool in pools {
        let (names, gpus) = (&pool.machines.instance_type, pool.machines.exact_gpus());
        let is_automatic = pool.machines.is_automatic();
        let mut types = match chosen.last() {
            Some(workers) if is_automatic && chosen.iter().flatten().all(|it| it.gpus.is_none()) => {
                workers.clone()
            }
            _ => catalog.select(names, gpus.as_ref())?,
        };
        let is_arm = chosen.first().map_or(!names.is_empty() && types[0].is_arm, |first| first[0].is_arm);
        let wanted = gpus.map_or_else(
            || names.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
            |it| it.to_string(),
        );
        if !names.is_empty() && types.iter().any(|machine| machine.is_arm != is_arm) {
            return Err(Error::usage("these types are of different architectures")
                .hint("choose x86 or Arm for the whole cluster"));
        }
        types.iter_mut().for_each(|machine| machine.zones.retain(|it| zone.is_none_or(|zone| zone == it)));
        types.retain(|machine| machine.is_arm == is_arm && !machine.zones.is_empty());
        if types.is_empty() {
            let (wanted, zone) = (
                if is_automatic { "a small master" } else { &wanted },
                zone.map_or("this region", String::as_str),
            );
            return Err(Error::usage(format!("{zone} does not have {wanted}"))
                .hint("remove `zone`, or choose another type"));
        }
        if let Some(odd) = types
            .iter()
            .find(|it| pool.is_master() && !template.volumes.is_empty() && !it.takes_persistent_disks())
        {
            return Err(Error::usage(format!(
                "{} takes only Hyperdisk, and volumes are persistent disks",
                odd.name
            ))
            .hint("give the master an older type, such as e2-standard-4"));
        }
        chosen.push(types);
    }
    Ok(chosen)
}

/// Google documents this limit, but its API does not tell it.
fn check_cores(machine: &Machine) -> Result<()> {
    let gpus = machine.gpu_set();
    let most = match gpus.model.as_str() {
        "V100" => 12 * gpus.count,
        "P4" => 24 * gpus.count,
        "T4" if gpus.count < 4 => 48,
        _ => return Ok(()),
    };
    if machine.vcpus <= most {
        return Ok(());
    }
    Err(Error::usage(format!(
        "Google allows at most {most} vCPUs beside {gpus}, and {} has {}",
        machine.name, machine.vcpus
    ))
    .hint("choose a smaller N1 type or more GPUs, or remove `instance_type`"))
}

fn check_driver(machine: &Machine, name: &str, image: &BootImage) -> Result<()> {
    let has_open_driver = images::has_open_driver(&image.path);
    if machine.is_fractional() && (has_open_driver || images::is_alias(name)) {
        return Err(Error::usage(format!("{} has a part of a GPU, which needs NVIDIA's vGPU driver", machine.name))
            .hint("choose a type with a whole GPU, such as g4-standard-48, or an `image` of your own that has that driver"));
    }
    if has_open_driver { check_open_driver(&machine.name, &machine.gpu_set(), name) } else { Ok(()) }
}

fn not_on_demand(template: &Template, pool: &Pool, types: &[Machine]) -> Error {
    let names = Vec::from_iter(types.iter().map(|machine| machine.name.as_str())).join(", ");
    let table = if pool.is_master() && template.size > 1 { " in the template's [master] table" } else { "" };
    Error::usage(format!("Google does not sell {names} on demand")).hint(format!(
        "set `market = \"spot\"`{table}, or choose a type that it does sell so, such as a3-highgpu-8g"
    ))
}

struct Order<'a> {
    template: &'a Template,
    pool: &'a Pool,
    image: &'a BootImage,
    disk_gib: u32,
    subnet: &'a str,
    prices: &'a PriceList,
}

impl Order<'_> {
    fn offers(&self, machine: &Machine, markets: &[Market], index: usize) -> Vec<Offer> {
        let (wanted, extras) = (&self.pool.machines, self.prices.extras());
        let address = if self.template.public_ip { extras.address } else { Some(0.0) };
        let offer = |market: Market, zone: &String| Offer {
            market,
            zone: zone.clone(),
            instance_type: machine.name.clone(),
            preference: if wanted.instance_type.is_empty() { 0 } else { index },
            vcpus: machine.vcpus,
            gpus: machine.gpu_set(),
            price: self.prices.of(machine, market),
            floor: self.prices.of(machine, market).unwrap_or_default(),
            quota: format!("{market} {}", machine.gpus.as_ref().map_or(machine.family(), |gpus| &gpus.0)),
            // Google takes no bid, so nothing but the standard price bounds a spot one.
            bound: [self.prices.of(machine, Market::OnDemand), extras.disk(self.disk_gib), address]
                .into_iter()
                .sum(),
            image: format!("{} ({})", wanted.image, super::last(&self.image.path)),
            terms: self.properties(machine, market),
        };
        markets.iter().flat_map(|market| machine.zones.iter().map(|zone| offer(*market, zone))).collect()
    }

    /// An instance template's, less what only a launch knows. Types are bare names there.
    fn properties(&self, machine: &Machine, market: Market) -> Value {
        let disk_type = if machine.takes_persistent_disks() { "pd-balanced" } else { "hyperdisk-balanced" };
        let disk = json!({ "sourceImage": self.image.path, "diskSizeGb": self.disk_gib.to_string(), "diskType": disk_type });
        let access =
            self.template.public_ip.then(|| json!({ "name": "external-nat", "type": "ONE_TO_ONE_NAT" }));
        let attached = machine.gpus.iter().filter(|_| machine.gpus_are_attached);
        let attached =
            attached.map(|(name, count)| json!({ "acceleratorType": name, "acceleratorCount": count }));
        let scope = |name: &str| {
            if name.contains('/') {
                name.to_owned()
            } else {
                format!("https://www.googleapis.com/auth/{name}")
            }
        };
        let mut scopes = Vec::from_iter(self.template.scopes.iter().map(|name| scope(name)));
        if scopes.is_empty() {
            scopes.push(scope("cloud-platform"));
        }
        let account =
            self.template.service_account.iter().map(|email| json!({ "email": email, "scopes": scopes }));
        let scheduling = match market {
            Market::Spot => json!({
                "provisioningModel": "SPOT",
                "onHostMaintenance": "TERMINATE",
                "automaticRestart": false,
                // The master holds the user's files.
                "instanceTerminationAction": if self.pool.is_master() { "STOP" } else { "DELETE" },
            }),
            _ => json!({
                "provisioningModel": "STANDARD",
                "onHostMaintenance": if machine.gpus.is_some() { "TERMINATE" } else { "MIGRATE" },
                "automaticRestart": true,
            }),
        };
        json!({
            "machineType": machine.name,
            "guestAccelerators": Vec::from_iter(attached),
            "scheduling": scheduling,
            "disks": [{ "boot": true, "autoDelete": true, "initializeParams": disk }],
            "networkInterfaces": [{ "subnetwork": self.subnet, "accessConfigs": Vec::from_iter(access) }],
            "serviceAccounts": Vec::from_iter(account),
        })
    }
}
