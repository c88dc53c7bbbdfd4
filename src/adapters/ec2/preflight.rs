//! The free checks before a launch, which end in a list of offers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use futures::FutureExt;
use futures::future::try_join_all;
use ipnet::IpNet;
use jiff::Timestamp;

use super::catalog::{MachineType, X86};
use super::images::{self, Ami};
use super::launch::LaunchParams;
use super::network::Network;
use super::prices::ADDRESS_PRICE;
use super::quota::Quota;
use super::reservations::Reservation;
use super::{Ec2, efa};
use crate::adapters::offers::{CreatedResources, DEFAULT_DISK_GIB, Rank, by_market, check_open_driver};
use crate::adapters::public_ip;
use crate::billing::{Prices, spot};
use crate::model::{
    Error, Labels, Market, MarketChoice, NodeSpec, Offer, Platform, Pool, Preflight, Result, Template,
};
use crate::ports::prefetch;

/// Under a budget, spot is capped at this many times today's price.
const SPOT_HEADROOM: f64 = 1.25;

pub struct Ec2Launcher {
    pub ec2: Ec2,
    pub template: Template,
    pub preflight: Preflight,
    pub network: Network,
    pub own_ip: Option<IpNet>,
    pub group: OnceLock<String>,
    /// For what the nodes share.
    pub labels: OnceLock<Labels>,
    pub made: CreatedResources,
}

struct PoolFacts {
    pool: Pool,
    /// Each with the markets in which it is tried.
    types: Vec<(MachineType, Vec<Market>)>,
    image: Ami,
    with_efa: bool,
    reservation: Option<Reservation>,
}

/// Today's spot price of each type in each usable zone that sells it; none if it is not on spot.
type SpotPrices = BTreeMap<String, BTreeMap<String, Option<f64>>>;

impl Ec2Launcher {
    pub async fn new(ec2: Ec2, template: &Template) -> Result<Self> {
        let mut pools = template.pools();
        let reservations = try_join_all(pools.iter_mut().map(|pool| ec2.reservation(pool))).await?;
        let basics = async {
            tokio::try_join!(
                try_join_all(pools.iter().map(|pool| ec2.candidates(&pool.spec))),
                ec2.network(template),
                public_ip::address_for(template),
            )
        };
        // An alias follows the types' architecture, which is seldom any other.
        let names = Vec::from_iter(pools.iter().map(|pool| pool.spec.image.0.clone()));
        let (basics, x86_images) = prefetch(basics, ec2.clone().images(names.clone(), X86).boxed()).await;
        let ((mut types, network, own_ip), x86_images) = (basics?, x86_images.shared());
        if let Some((master, workers)) = types.split_last_mut()
            && !workers.is_empty()
            && template.master.spec.is_automatic()
            && workers.iter().flatten().all(|machine| machine.gpus.count == 0)
        {
            *master = workers.last().cloned().unwrap_or_default();
        }
        let preferred = match images::is_alias(&names[0]) {
            true => X86.to_owned(),
            false => x86_images.clone().await?.swap_remove(0).architecture,
        };
        let architecture = ec2.choose_architecture(&pools, &mut types, &preferred)?;
        let images = match architecture == X86 || !names.iter().any(|name| images::is_alias(name)) {
            true => x86_images.boxed(),
            false => ec2.clone().images(names, architecture).boxed(),
        };
        let names: Vec<String> = type_names(types.iter().flatten());
        let priced = pools.iter().zip(&types).filter(|(pool, _)| pool.spec.market != MarketChoice::Spot);
        let priced = type_names(priced.flat_map(|(_, types)| types));
        let disk_price = async { if template.budget.is_some() { ec2.disk_price().await } else { None } };
        let list_prices = async { Ok(tokio::join!(ec2.on_demand_prices(&priced), disk_price)) };
        let (images, spot_by_zone, (on_demand, disk_gib)) =
            tokio::try_join!(images, ec2.spot_by_zone(&names, &network), list_prices)?;

        let has_gpus = |types: &[Vec<MachineType>]| types.iter().flatten().any(|it| it.gpus.count > 0);
        let (workers, master) = types.split_at(types.len() - 1);
        let master_runs_jobs = template.master_runs_jobs(has_gpus(master), has_gpus(workers));
        let mut facts = Vec::new();
        for (((pool, mut types), image), reservation) in
            pools.into_iter().zip(types).zip(images).zip(reservations)
        {
            if let Some(Reservation { id, zone, .. }) =
                reservation.as_ref().filter(|it| !network.subnets.contains_key(&it.zone))
            {
                return Err(Error::usage(format!(
                    "the reservation {id} is in {zone}, where the cluster has no subnet"
                ))
                .hint("remove `zone`, or name a `subnet` there"));
            }
            check(template, &pool, &types, &image)?;
            let with_efa = template.efa && (master_runs_jobs || !pool.is_master());
            efa::retain_capable(template, &pool, with_efa, &mut types)?;
            let all = type_names(&types).join(", ");
            types.retain(|machine| spot_by_zone.contains_key(&machine.name));
            if types.is_empty() {
                let zones: Vec<&str> = network.subnets.keys().map(String::as_str).collect();
                return Err(Error::usage(format!("{all} is not sold in {}", zones.join(", ")))
                    .hint("choose another type, `zone`, `subnet` or region"));
            }
            let spot = |name: &str| spot_by_zone[name].values().flatten().copied().reduce(f64::min);
            let types = worth_trying(&pool.spec, types, spot, &on_demand);
            facts.push(PoolFacts { pool, types, image, with_efa, reservation });
        }

        let address = Some(if template.public_ip { ADDRESS_PRICE } else { 0.0 });
        let prices = Prices { on_demand, disk_gib, address, ..Prices::default() };
        let glibc_minor = crate::adapters::offers::glibc_minor(&template.master.spec.image.0);
        let master = Some(Platform { is_arm: architecture != X86, glibc_minor });
        let mut preflight = Preflight { master, ..Preflight::default() };
        for facts in &facts {
            preflight.offers.push(offers(template, facts, &spot_by_zone, &prices, &network)?);
            preflight.notes.extend(facts.reservation.as_ref().map(Reservation::note));
            preflight.images.push(facts.image.id.clone());
            let image = &facts.pool.spec.image.0;
            if images::lacks_driver(image) && facts.types.iter().any(|(machine, _)| machine.gpus.count > 0) {
                preflight.images_without_driver.insert(image.clone());
            }
        }
        let has_several_cards = |facts: &PoolFacts| {
            facts.with_efa && facts.types.iter().any(|(it, _)| efa::has_several(&it.efa_cards))
        };
        if template.public_ip && facts.iter().any(has_several_cards) {
            preflight.notes.push(format!(
                "Nodes with several network cards get an Elastic IP address. If a node powers itself off, its \
                 address bills ${ADDRESS_PRICE} an hour until you run `stop`, `start` or `terminate`."
            ));
        }
        let (group, labels, made) = (OnceLock::new(), OnceLock::new(), CreatedResources::default());
        preflight.notes.push(public_ip::describe(&template.ssh_from, own_ip));
        Ok(Self { ec2, template: template.clone(), preflight, network, own_ip, group, labels, made })
    }
}

/// Where no on-demand price is known, the spot prices rank that market too.
fn worth_trying(
    spec: &NodeSpec,
    types: Vec<MachineType>,
    spot: impl Fn(&str) -> Option<f64>,
    on_demand: &BTreeMap<String, f64>,
) -> Vec<(MachineType, Vec<Market>)> {
    let has_list_prices = types.iter().any(|machine| on_demand.contains_key(&machine.name));
    by_market(spec, types, |machine, market| {
        let price = match market {
            Market::OnDemand if has_list_prices => on_demand.get(&machine.name).copied(),
            _ => spot(&machine.name),
        };
        Some(Rank { price, vcpus: machine.vcpus, name: machine.name.clone() })
    })
}

fn type_names<'a>(types: impl IntoIterator<Item = &'a MachineType>) -> Vec<String> {
    Vec::from_iter(BTreeSet::from_iter(types.into_iter().map(|machine| machine.name.clone())))
}

impl Ec2 {
    /// The types that a launch would try, zones aside.
    pub async fn likely_types(&self, spec: &NodeSpec) -> Result<Vec<MachineType>> {
        let types = self.candidates(spec).await?;
        if !spec.instance_type.is_empty() {
            return Ok(types);
        }
        let names = type_names(&types);
        let priced = if spec.market == MarketChoice::Spot { &[] } else { &names[..] };
        let (histories, on_demand) = tokio::join!(self.spot_now(&names), self.on_demand_prices(priced));
        let histories = histories?;
        let spot = |wanted: &str| {
            let zones = histories.iter().filter(|((name, _), _)| name == wanted);
            zones.filter_map(|(_, changes)| spot::latest(changes)).reduce(f64::min)
        };
        Ok(worth_trying(spec, types, spot, &on_demand).into_iter().map(|(machine, _)| machine).collect())
    }

    /// The types that could serve, before prices are known.
    async fn candidates(&self, spec: &NodeSpec) -> Result<Vec<MachineType>> {
        match (&spec.instance_type[..], spec.exact_gpus()) {
            ([], None) => self.small_cpu_types().await,
            ([], Some(gpus)) => self.types_with_gpus(&gpus).await,
            (names, gpus) => {
                let types = self.named_types(names).await?;
                if let Some(gpus) = gpus
                    && let Some(odd) = types.iter().find(|machine| !machine.has(&gpus))
                {
                    let has = if odd.gpus.count == 0 { "no GPU".to_owned() } else { odd.gpus.to_string() };
                    return Err(Error::usage(format!("{} has {has}, not {gpus}", odd.name))
                        .hint("keep either `instance_type` or `gpus`"));
                }
                Ok(types)
            }
        }
    }

    /// One architecture for all nodes, since they run the same programs from one home folder.
    /// It is the `preferred` one if no type is named.
    fn choose_architecture(
        &self,
        pools: &[Pool],
        types: &mut [Vec<MachineType>],
        preferred: &str,
    ) -> Result<&'static str> {
        let no_master_type = || {
            Error::usage(format!("gcluster found no small type for the master in {}", self.location))
                .hint("set `instance_type` in the template's [master] table")
        };
        let is_named = |pool: &Pool| !pool.spec.instance_type.is_empty();
        let named = pools.iter().position(is_named).and_then(|index| types[index].first());
        let fitting = types[0].iter().find(|machine| machine.architecture == preferred);
        let deciding = named.or(fitting).or(types[0].first()).cloned().ok_or_else(no_master_type)?;
        for (pool, types) in pools.iter().zip(types) {
            let odd = types.iter().find(|machine| machine.architecture != deciding.architecture).cloned();
            types.retain(|machine| machine.architecture == deciding.architecture);
            match odd {
                _ if types.is_empty() && pool.spec.is_automatic() => return Err(no_master_type()),
                Some(odd) if is_named(pool) || types.is_empty() => {
                    let [one, other] =
                        [&deciding, &odd].map(|it| format!("{} is {}", it.name, it.architecture));
                    return Err(Error::usage(format!("{one} but {other}"))
                        .hint("choose types of one architecture for the whole cluster"));
                }
                _ => {}
            }
        }
        Ok(deciding.architecture)
    }

    /// Each pool's image, with each name looked up once.
    async fn images(self, names: Vec<String>, architecture: &'static str) -> Result<Vec<Ami>> {
        let distinct: BTreeSet<String> = names.iter().cloned().collect();
        let found = try_join_all(distinct.iter().map(|name| self.image(name, architecture))).await?;
        let by_name: BTreeMap<String, Ami> = distinct.into_iter().zip(found).collect();
        Ok(names.iter().map(|name| by_name[name].clone()).collect())
    }

    async fn spot_now(&self, types: &[String]) -> Result<spot::Histories> {
        self.spot_prices(types, None, Timestamp::now(), None).await
    }

    async fn spot_by_zone(&self, types: &[String], network: &Network) -> Result<SpotPrices> {
        let (sold, prices) = tokio::try_join!(self.zones_selling(types), self.spot_now(types))?;
        let mut spot_by_zone = SpotPrices::new();
        for (name, zones) in sold {
            for zone in zones.into_iter().filter(|zone| network.subnets.contains_key(zone)) {
                let price = prices.get(&(name.clone(), zone.clone())).and_then(|it| spot::latest(it));
                spot_by_zone.entry(name.clone()).or_default().insert(zone, price);
            }
        }
        Ok(spot_by_zone)
    }
}

fn check(template: &Template, pool: &Pool, types: &[MachineType], image: &Ami) -> Result<()> {
    let (Ami { id, architecture, root_gib, .. }, name) = (image, &pool.spec.image.0);
    let refuse = |message: String, hint: &str| Err(Error::usage(message).hint(hint));
    if let Some(odd) = types.iter().find(|machine| machine.architecture != architecture) {
        let needed = odd.architecture;
        let message = format!("{} is an {needed} type, but the image {id} is {architecture}", odd.name);
        let hint = format!("choose an {needed} image; an alias such as \"deep-learning\" follows the type");
        return refuse(message, &hint);
    }
    if let Some(disk) = pool.spec.disk.filter(|disk| disk.gib < *root_gib) {
        let message = format!("a disk of {disk} is too small for the image {name}, which needs {root_gib}GB");
        return refuse(message, &format!("set `disk` to at least \"{root_gib}GB\""));
    }
    if let Some(odd) = types.iter().find(|it| template.ebs_optimized == Some(true) && !it.can_optimize_ebs) {
        return refuse(format!("{} cannot be EBS-optimized", odd.name), "remove `ebs_optimized`");
    }
    if let Some(odd) = types.iter().find(|machine| machine.fractional && images::is_alias(name)) {
        let hint = "choose a type with a whole GPU, or an `image` of your own that has that driver";
        return refuse(format!("{} has a slice of a GPU, which needs NVIDIA's GRID driver", odd.name), hint);
    }
    if images::has_open_driver(name) {
        types.iter().try_for_each(|machine| check_open_driver(&machine.name, &machine.gpus, name))?;
    }
    Ok(())
}

fn offers(
    template: &Template,
    facts: &PoolFacts,
    spot_by_zone: &SpotPrices,
    prices: &Prices,
    network: &Network,
) -> Result<Vec<Offer>> {
    let (spec, image) = (&facts.pool.spec, &facts.image);
    let disk_gib = spec.disk.map_or(DEFAULT_DISK_GIB.max(image.root_gib), |disk| disk.gib);
    let mut offers = Vec::new();
    for (index, (machine, markets)) in facts.types.iter().enumerate() {
        let is_open = |zone: &String| facts.reservation.as_ref().is_none_or(|it| it.zone == *zone);
        for (zone, spot_price) in spot_by_zone[&machine.name].iter().filter(|(zone, _)| is_open(zone)) {
            let offer = |market, price: Option<f64>| {
                // A budget is a hard bound only if the rate is.
                let headroom = template.budget.as_ref().and(price).map(|it| (it * SPOT_HEADROOM).max(0.002));
                let cap = spec.max_price.map(|limit| limit.0).or(headroom).filter(|_| market == Market::Spot);
                let most = if market == Market::Spot { cap } else { price };
                Offer {
                    market,
                    zone: zone.clone(),
                    instance_type: machine.name.clone(),
                    preference: if spec.instance_type.is_empty() { 0 } else { index },
                    vcpus: machine.vcpus,
                    gpus: machine.gpus.clone(),
                    price,
                    floor: price.or(*spot_price).unwrap_or_default(),
                    quota: Quota::of(&machine.name, market).name,
                    bound: [most, prices.disk(disk_gib), prices.address].into_iter().sum(),
                    image: format!("{} ({})", spec.image, image.id),
                    terms: serde_json::json!(LaunchParams {
                        image: image.clone(),
                        subnet: network.subnets[zone].clone(),
                        disk_gib,
                        cap,
                        efa_cards: if facts.with_efa { machine.efa_cards.clone() } else { 0..0 },
                        is_placed: efa::is_placed(template, &facts.pool),
                        reservation: facts.reservation.clone(),
                    }),
                }
            };
            if markets.contains(&Market::Spot) && machine.spot && spot_price.is_some() {
                offers.push(offer(Market::Spot, *spot_price));
            }
            if markets.contains(&Market::OnDemand) {
                let prepaid = facts.reservation.as_ref().and_then(|it| it.ends).map(|_| 0.0);
                offers
                    .push(offer(Market::OnDemand, prepaid.or(prices.on_demand.get(&machine.name).copied())));
            }
        }
    }
    if offers.is_empty() {
        let names = type_names(facts.types.iter().map(|(machine, _)| machine)).join(", ");
        return Err(Error::usage(format!("{names} is not sold as spot here"))
            .hint("set `market = \"on-demand\"`, or choose another type or region"));
    }
    Ok(offers)
}
