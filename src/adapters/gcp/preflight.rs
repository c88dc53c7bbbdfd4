//! The free checks before a launch, which end in a list of offers.

use futures::future::try_join_all;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::Gcp;
use super::accounts::{Role, makes_accounts};
use super::calls::{IgnoreStatus, read, request};
use super::catalog::{Catalog, Machine};
use super::images::{self, BootImage};
use super::prices::PriceList;
use crate::adapters::offers::{
    CreatedResources, DEFAULT_DISK_GIB, Rank, by_market, check_open_driver, glibc_minor,
};
use crate::adapters::public_ip;
use crate::model::{Error, Market, MarketChoice, Offer, Platform, Pool, Preflight, Result, Template, error};

pub struct GcpLauncher {
    pub gcp: Gcp,
    pub template: Template,
    pub preflight: Preflight,
    pub network: String,
    /// The subnetwork's.
    pub addresses: IpNet,
    pub own_ip: Option<IpNet>,
    pub made: CreatedResources,
}

impl GcpLauncher {
    pub async fn new(gcp: Gcp, template: &Template) -> Result<Self> {
        let subnet = template.subnet.as_deref().unwrap_or("default");
        let own_ip = public_ip::address_for(template);
        let (catalog, network, own_ip, prices) =
            tokio::join!(gcp.catalog(), gcp.network_of(subnet), own_ip, gcp.price_list());
        let (catalog, (network, addresses), own_ip) = (catalog?, network?, own_ip?);
        let pools = template.pools();
        let types = choose_types(template, &pools, catalog)?;
        let is_arm = types[0][0].is_arm;
        let images =
            try_join_all(pools.iter().map(|pool| gcp.boot_image(&pool.spec.image.0, is_arm))).await?;

        let subnet = format!("projects/{}/regions/{}/subnetworks/{subnet}", gcp.project, gcp.location.region);
        let master = Some(Platform { is_arm, glibc_minor: glibc_minor(&template.master.spec.image.0) });
        let (mut preflight, prices) = (Preflight { master, ..Preflight::default() }, &*prices);
        for ((pool, types), image) in pools.iter().zip(&types).zip(&images) {
            let (name, disk_gib) =
                (&pool.spec.image.0, pool.spec.disk.map_or(DEFAULT_DISK_GIB.max(image.gib), |it| it.gib));
            if disk_gib < image.gib {
                let hint = format!("set `disk` to at least \"{}GB\"", image.gib);
                let message = format!("a disk of {disk_gib}GB is too small for the image {name}");
                return Err(Error::usage(message).hint(hint));
            }
            let tried = by_market(&pool.spec, types.clone(), |it, market| {
                let rank = Rank { price: prices.of(it, market), vcpus: it.vcpus, name: it.name.clone() };
                it.is_sold(market).then_some(rank)
            });
            if tried.is_empty() {
                return Err(not_on_demand(template, pool, types));
            }
            for (machine, _) in &tried {
                error::all([check_cores(machine), check_driver(machine, name, image)])?;
                if pool.spec.market == MarketChoice::SpotFirst && !machine.is_sold(Market::OnDemand) {
                    let name = &machine.name;
                    let note = format!("Google sells {name} only as spot, so it has no on-demand fallback.");
                    preflight.notes.push(note);
                }
            }
            let request = PoolRequest { template, pool, image, disk_gib, subnet: &subnet, prices };
            let ranked = tried.iter().enumerate();
            let offers =
                ranked.flat_map(|(index, (machine, markets))| request.offers(machine, markets, index));
            preflight.offers.push(offers.collect());
            preflight.images.push(image.path.clone());
            if images::lacks_driver(name) && types.iter().any(|machine| machine.gpus.is_some()) {
                preflight.images_without_driver.insert(name.clone());
            }
        }
        if !template.heal && pools.iter().any(|pool| pool.spec.max_price.is_some()) {
            preflight.notes.push("Google takes no bid, so after the launch `max_price` holds only with `heal = true`, or while `gcluster watch` runs.".into());
        }
        if template.size > 1 && !template.heal {
            preflight.notes.push("A worker that powers itself off keeps its disk, which bills until you run `stop`, `start` or `terminate`; with `heal = true` it deletes itself.".into());
        }
        preflight.notes.push(public_ip::describe(&template.ssh_from, own_ip));
        let (gcp, template) = (gcp.clone(), template.clone());
        Ok(Self { gcp, template, preflight, network, addresses, own_ip, made: CreatedResources::default() })
    }
}

impl Gcp {
    async fn network_of(&self, subnet: &str) -> Result<(String, IpNet)> {
        let request = request!(self, subnetworks.get).set_region(&self.location.region);
        let found = read!("compute.subnetworks.get", request.set_subnetwork(subnet)).unless(404)?;
        found.and_then(|it| Some((it.network?, it.ip_cidr_range?.parse().ok()?))).ok_or_else(|| {
            Error::usage(format!("{} has no subnetwork called {subnet}", self.location))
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
        let (names, gpus) = (&pool.spec.instance_type, pool.spec.exact_gpus());
        let is_automatic = pool.spec.is_automatic();
        let mut types = match chosen.last() {
            Some(workers) if is_automatic && chosen.iter().flatten().all(|it| it.gpus.is_none()) => {
                workers.clone()
            }
            _ => catalog.select(names, gpus.as_ref())?,
        };
        let is_arm = chosen.first().map_or(!names.is_empty() && types[0].is_arm, |first| first[0].is_arm);
        if !names.is_empty() && types.iter().any(|machine| machine.is_arm != is_arm) {
            return Err(Error::usage("these types are of different architectures")
                .hint("choose x86 or Arm for the whole cluster"));
        }
        types.iter_mut().for_each(|machine| machine.zones.retain(|it| zone.is_none_or(|zone| zone == it)));
        types.retain(|machine| machine.is_arm == is_arm && !machine.zones.is_empty());
        if types.is_empty() {
            let wanted = match gpus {
                _ if is_automatic => "a small master".to_owned(),
                Some(gpus) => gpus.to_string(),
                None => Vec::from_iter(names.iter().map(ToString::to_string)).join(", "),
            };
            let zone = zone.map_or("this region", String::as_str);
            return Err(Error::usage(format!("{zone} does not have {wanted}"))
                .hint("remove `zone`, or choose another type"));
        }
        let has_volumes = pool.is_master() && !template.volumes.is_empty();
        if let Some(odd) = types.iter().find(|it| has_volumes && !it.takes_persistent_disks()) {
            let message = format!("{} takes only Hyperdisk, and volumes are persistent disks", odd.name);
            return Err(Error::usage(message).hint("give the master an older type, such as e2-standard-4"));
        }
        chosen.push(types);
    }
    Ok(chosen)
}

/// Google documents this limit, but its API does not tell it.
fn check_cores(machine @ Machine { name, vcpus, .. }: &Machine) -> Result<()> {
    let gpus = machine.gpu_set();
    let most = match gpus.model.as_str() {
        "V100" => 12 * gpus.count,
        "P4" => 24 * gpus.count,
        "T4" if gpus.count < 4 => 48,
        _ => return Ok(()),
    };
    if *vcpus <= most {
        return Ok(());
    }
    Err(Error::usage(format!("Google allows at most {most} vCPUs beside {gpus}, and {name} has {vcpus}"))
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

/// Google takes no bid, so only a master that heals keeps spot workers to it. For all else, the standard price is the bound.
pub fn kept_max_price(template: &Template, pool: &Pool, market: Market) -> Option<f64> {
    pool.spec
        .max_price
        .map(|it| it.0)
        .filter(|_| template.heal && !pool.is_master() && market == Market::Spot)
}

struct PoolRequest<'a> {
    template: &'a Template,
    pool: &'a Pool,
    image: &'a BootImage,
    disk_gib: u32,
    subnet: &'a str,
    prices: &'a PriceList,
}

impl PoolRequest<'_> {
    fn offers(&self, machine: &Machine, markets: &[Market], index: usize) -> Vec<Offer> {
        let (wanted, extras) = (&self.pool.spec, self.prices.extras());
        let address = if self.template.public_ip { extras.address } else { Some(0.0) };
        let most = |market| {
            kept_max_price(self.template, self.pool, market).or(self.prices.of(machine, Market::OnDemand))
        };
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
            bound: [most(market), extras.disk(self.disk_gib), address].into_iter().sum(),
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
        let scope = |name: &str| match name.contains('/') {
            true => name.to_owned(),
            false => format!("https://www.googleapis.com/auth/{name}"),
        };
        let mut scopes = Vec::from_iter(self.template.scopes.iter().map(|name| scope(name)));
        if scopes.is_empty() {
            scopes.push(scope("cloud-platform"));
        }
        let made = makes_accounts(self.template).then(|| Role::of(self.pool.is_master()).placeholder());
        let account = self
            .template
            .service_account
            .as_deref()
            .or(made)
            .map(|email| json!({ "email": email, "scopes": scopes }));
        let scheduling = match market {
            Market::Spot => json!({
                "provisioningModel": "SPOT",
                "onHostMaintenance": "TERMINATE",
                "automaticRestart": false,
                // The longest that Google offers. Without it there is none.
                "preemptionNoticeDuration": { "seconds": "120" },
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
