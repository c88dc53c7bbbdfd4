//! The free checks before a launch, which end in a list of offers.

use futures::future::try_join_all;
use ipnet::IpNet;
use tokio::sync::OnceCell;

use super::accounts::needs_accounts;
use super::calls::{IgnoreStatus, read, request};
use super::catalog::{Catalog, Machine};
use super::images::{self, BootImage};
use super::offers::PoolRequest;
use super::prepare::KEEPS_DISK;
use super::reservations::Reservation;
use super::volumes::DiskKinds;
use super::{Gcp, placement};
use crate::adapters::offers::{
    CreatedResources, DEFAULT_DISK_GIB, Rank, by_market, check_open_driver, glibc_minor,
};
use crate::adapters::public_ip;
use crate::model::{Error, Market, MarketChoice, Platform, Pool, Preflight, Result, Template, error};

pub struct GcpLauncher {
    pub gcp: Gcp,
    pub template: Template,
    pub preflight: Preflight,
    pub network: String,
    /// The subnetwork's.
    pub addresses: IpNet,
    pub own_ip: Option<IpNet>,
    pub made: CreatedResources,
    /// Asked only for a cluster that can do without them.
    pub may_make_accounts: bool,
    pub workers_account: OnceCell<bool>,
}

impl GcpLauncher {
    pub async fn new(gcp: Gcp, template: &Template) -> Result<Self> {
        let subnet = template.subnet.as_deref().unwrap_or("default");
        let own_ip = public_ip::address_for(template);
        let mut pools = template.pools();
        let reservations = try_join_all(pools.iter_mut().map(|pool| gcp.reservation(template, pool)));
        let accounts_are_optional = template.service_account.is_none() && !needs_accounts(template);
        let may_make_accounts = async { accounts_are_optional && gcp.may_make_accounts().await };
        let (catalog, network, own_ip, prices, reservations, disks, may_make_accounts) = tokio::join!(
            gcp.catalog(),
            gcp.network_of(subnet),
            own_ip,
            gcp.price_list(),
            reservations,
            gcp.disk_kinds(&template.volumes),
            may_make_accounts
        );
        let (catalog, (network, addresses), own_ip, reservations) =
            (catalog?, network?, own_ip?, reservations?);
        gcp.check_network_tags(&template.security_groups, &network).await?;
        let types = choose_types(template, &pools, &reservations, disks?, catalog)?;
        let is_arm = types[0][0].is_arm;
        let images =
            try_join_all(pools.iter().map(|pool| gcp.boot_image(&pool.spec.image.0, is_arm))).await?;

        let subnet = format!("projects/{}/regions/{}/subnetworks/{subnet}", gcp.project, gcp.location.region);
        let master = Some(Platform { is_arm, glibc_minor: glibc_minor(&template.master.spec.image.0) });
        let (mut preflight, prices) = (Preflight { master, ..Preflight::default() }, &*prices);
        for (((pool, types), image), reservation) in pools.iter().zip(&types).zip(&images).zip(&reservations)
        {
            let (name, disk_gib) =
                (&pool.spec.image.0, pool.spec.disk.map_or(DEFAULT_DISK_GIB.max(image.gib), |it| it.gib));
            if disk_gib < image.gib {
                let hint = format!("set `disk` to at least \"{}GB\"", image.gib);
                let message = format!("a disk of {disk_gib}GB is too small for the image {name}");
                return Err(Error::usage(message).hint(hint));
            }
            let tried = by_market(&pool.spec, types.clone(), |it, market| {
                let rank = Rank { price: prices.of(it, market), vcpus: it.vcpus, name: it.name.clone() };
                (it.is_sold(market) || reservation.is_some()).then_some(rank)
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
            let reservation = reservation.as_ref();
            preflight.notes.extend(reservation.map(Reservation::note));
            let request =
                PoolRequest { template, pool, reservation, image, disk_gib, subnet: &subnet, prices };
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
        if template.size > 1 && accounts_are_optional && !may_make_accounts {
            let why =
                "You may not make service accounts here, or the IAM or Cloud Resource Manager API is off";
            preflight.notes.push(format!("{why}. So a worker that powers itself off {KEEPS_DISK}. `gcluster iam-policy` prints the role, and `gcloud services enable iam.googleapis.com cloudresourcemanager.googleapis.com` turns both on."));
        } else if template.size > 1 && template.service_account.is_some() {
            preflight.notes.push("A worker that powers itself off deletes its disk only if `service_account` has the role of `gcluster iam-policy --role worker`.".into());
        }
        preflight.notes.push(public_ip::describe(&template.ssh_from, own_ip));
        let (gcp, template) = (gcp.clone(), template.clone());
        let (made, workers_account) = Default::default();
        Ok(Self {
            gcp,
            template,
            preflight,
            network,
            addresses,
            own_ip,
            made,
            may_make_accounts,
            workers_account,
        })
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
fn choose_types(
    template: &Template,
    pools: &[Pool],
    reservations: &[Option<Reservation>],
    disks: DiskKinds,
    catalog: &Catalog,
) -> Result<Vec<Vec<Machine>>> {
    let zone = template.zone.as_ref().map(|zone| &zone.0);
    if let Some(zone) = zone.filter(|zone| !catalog.zones.contains(zone)) {
        return Err(Error::usage(format!("this region has no zone {zone}")).suggest(zone, &catalog.zones));
    }
    let mut chosen: Vec<Vec<Machine>> = Vec::new();
    for (pool, reservation) in pools.iter().zip(reservations) {
        let zone = reservation.as_ref().map(|it| &it.zone).or(zone);
        let disks = if pool.is_master() { disks } else { DiskKinds::default() };
        let (names, gpus) = (&pool.spec.instance_type, pool.spec.exact_gpus());
        let is_automatic = pool.spec.is_automatic();
        let suits_master = |it: &Machine| it.gpus.is_none() && disks.check(it).is_ok();
        let mut types = match chosen.last() {
            Some(workers) if is_automatic && chosen.iter().flatten().all(suits_master) => workers.clone(),
            _ if is_automatic && disks.has_hyperdisk => catalog.small(Machine::takes_hyperdisk),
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
        types.iter().try_for_each(|machine| disks.check(machine))?;
        if placement::is_placed(template, pool) {
            placement::retain_capable(pool, &mut types)?;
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
