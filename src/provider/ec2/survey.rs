//! The free checks before a launch, which end in a list of offers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use futures::FutureExt;
use futures::future::try_join_all;
use ipnet::IpNet;
use jiff::Timestamp;

use super::catalog::{MachineType, X86};
use super::images::{self, Ami};
use super::launch::Terms;
use super::network::Network;
use super::prices::ADDRESS_PRICE;
use super::quota::Quota;
use super::{Ec2, fabric};
use crate::config::values::MarketChoice;
use crate::config::{Machines, Pool, Template};
use crate::error::{Error, Result};
use crate::head_start::head_start;
use crate::money::Prices;
use crate::money::spot;
use crate::provider::labels::Labels;
use crate::provider::offers::{DEFAULT_DISK_GIB, Made, Rank, by_market, check_open_driver};
use crate::provider::{Market, Offer, Platform, Survey, caller};

/// Under a budget, spot is capped at this many times today's price.
const SPOT_HEADROOM: f64 = 1.25;

pub struct Ec2Site {
    pub ec2: Ec2,
    pub template: Template,
    pub survey: Survey,
    pub network: Network,
    pub caller: Option<IpNet>,
    pub group: OnceLock<String>,
    /// For what the nodes share.
    pub labels: OnceLock<Labels>,
    pub made: Made,
}

struct PoolFacts {
    pool: Pool,
    /// Each with the markets in which it is tried.
    types: Vec<(MachineType, Vec<Market>)>,
    image: Ami,
    with_efa: bool,
}

/// Today's spot price of each type in each usable zone that sells it; none if it is not on spot.
type Shelf = BTreeMap<String, BTreeMap<String, Option<f64>>>;

impl Ec2Site {
    pub async fn survey(ec2: Ec2, template: &Template) -> Result<Self> {
        let pools = template.pools();
        let basics = async {
            tokio::try_join!(
                try_join_all(pools.iter().map(|pool| ec2.candidates(&pool.machines))),
                ec2.network(template),
                caller::address_for(template),
            )
        };
        // An alias follows the types' architecture, which is seldom any other.
        let names = Vec::from_iter(pools.iter().map(|pool| pool.machines.image.0.clone()));
        let (basics, x86_images) = head_start(basics, ec2.clone().images(names.clone(), X86).boxed()).await;
        let ((mut types, network, caller), x86_images) = (basics?, x86_images.shared());
        if let Some((master, workers)) = types.split_last_mut()
            && !workers.is_empty()
            && template.master.machines.is_automatic()
            && workers.iter().flatten().all(|machine| machine.gpus.count == 0)
        {
            *master = workers.last().cloned().unwrap_or_default();
        }
        let preferred = match images::is_alias(&names[0]) {
            true => X86.to_owned(),
            false => x86_images.clone().await?.swap_remove(0).architecture,
        };
        let architecture = ec2.settle_architecture(&pools, &mut types, &preferred)?;
        let images = match architecture == X86 || !names.iter().any(|name| images::is_alias(name)) {
            true => x86_images.boxed(),
            false => ec2.clone().images(names, architecture).boxed(),
        };
        let names: Vec<String> = type_names(types.iter().flatten());
        let priced = pools.iter().zip(&types).filter(|(pool, _)| pool.machines.market != MarketChoice::Spot);
        let priced = type_names(priced.flat_map(|(_, types)| types));
        let disk_price = async { if template.budget.is_some() { ec2.disk_price().await } else { None } };
        let list_prices = async { Ok(tokio::join!(ec2.on_demand_prices(&priced), disk_price)) };
        let (images, shelf, (on_demand, disk_gib)) =
            tokio::try_join!(images, ec2.shelf(&names, &network), list_prices)?;

        let has_gpus =
            |types: &[Vec<MachineType>]| types.iter().flatten().any(|machine| machine.gpus.count > 0);
        let (workers, master) = types.split_at(types.len() - 1);
        let master_runs_jobs = template.master_runs_jobs(has_gpus(master), has_gpus(workers));
        let mut facts = Vec::new();
        for ((pool, mut types), image) in pools.into_iter().zip(types).zip(images) {
            check(template, &pool, &types, &image)?;
            let with_efa = template.efa && (master_runs_jobs || !pool.is_master());
            fabric::keep_able(template, &pool, with_efa, &mut types)?;
            let all = type_names(&types).join(", ");
            types.retain(|machine| shelf.contains_key(&machine.name));
            if types.is_empty() {
                let zones: Vec<&str> = network.subnets.keys().map(String::as_str).collect();
                return Err(Error::usage(format!("{all} is not sold in {}", zones.join(", ")))
                    .hint("choose another type, `zone`, `subnet` or region"));
            }
            let spot = |name: &str| shelf[name].values().flatten().copied().reduce(f64::min);
            let types = worth_trying(&pool.machines, types, spot, &on_demand);
            facts.push(PoolFacts { pool, types, image, with_efa });
        }

        let address = Some(if template.public_ip { ADDRESS_PRICE } else { 0.0 });
        let prices = Prices { on_demand, disk_gib, address, ..Prices::default() };
        let glibc_minor = images::glibc_minor(&template.master.machines.image.0);
        let mut survey = Survey {
            master: Some(Platform { is_arm: architecture != X86, glibc_minor }),
            ..Survey::default()
        };
        for facts in &facts {
            survey.offers.push(offers(template, facts, &shelf, &prices, &network)?);
            survey.images.push(facts.image.id.clone());
            let image = &facts.pool.machines.image.0;
            if images::lacks_driver(image) && facts.types.iter().any(|(machine, _)| machine.gpus.count > 0) {
                survey.images_without_driver.insert(image.clone());
            }
        }
        let has_several_cards = |facts: &PoolFacts| {
            facts.with_efa && facts.types.iter().any(|(it, _)| fabric::has_several(&it.efa_cards))
        };
        if template.public_ip && facts.iter().any(has_several_cards) {
            survey.notes.push(format!(
                "Nodes with several network cards get an Elastic IP address. If a node powers itself off, its \
                 address bills ${ADDRESS_PRICE} an hour until you run `stop`, `start` or `terminate`."
            ));
        }
        let (group, labels, made) = (OnceLock::new(), OnceLock::new(), Made::default());
        survey.notes.push(caller::describe(&template.ssh_from, caller));
        Ok(Self { ec2, template: template.clone(), survey, network, caller, group, labels, made })
    }
}

/// Where no on-demand price is known, the spot prices rank that market too.
fn worth_trying(
    machines: &Machines,
    types: Vec<MachineType>,
    spot: impl Fn(&str) -> Option<f64>,
    on_demand: &BTreeMap<String, f64>,
) -> Vec<(MachineType, Vec<Market>)> {
    let has_list_prices = types.iter().any(|machine| on_demand.contains_key(&machine.name));
    by_market(machines, types, |machine, market| {
        let price = match market {
            Market::OnDemand if has_list_prices => on_demand.get(&machine.name).copied(),
            _ => spot(&machine.name),
        };
        Some(Rank { price, vcpus: machine.vcpus, name: machine.name.clone() })
    })
}

fn type_names<'a>(types: impl IntoIterator<Item = &'a MachineType>) -> Vec<String> {
    let names: BTreeSet<String> = types.into_iter().map(|machine| machine.name.clone()).collect();
    names.into_iter().collect()
}

impl Ec2 {
    /// The types that a launch would try, zones aside.
    pub async fn likely_types(&self, machines: &Machines) -> Result<Vec<MachineType>> {
        let types = self.candidates(machines).await?;
        if !machines.instance_type.is_empty() {
            return Ok(types);
        }
        let names = type_names(&types);
        let priced = if machines.market == MarketChoice::Spot { &[] } else { &names[..] };
        let (histories, on_demand) = tokio::join!(
            self.spot_prices(&names, None, Timestamp::now(), None),
            self.on_demand_prices(priced)
        );
        let histories = histories?;
        let spot = |wanted: &str| {
            let zones = histories.iter().filter(|((name, _), _)| name == wanted);
            zones.filter_map(|(_, changes)| spot::latest(changes)).reduce(f64::min)
        };
        Ok(worth_trying(machines, types, spot, &on_demand).into_iter().map(|(machine, _)| machine).collect())
    }

    /// The types that could serve, before prices are known.
    async fn candidates(&self, machines: &Machines) -> Result<Vec<MachineType>> {
        match (&machines.instance_type[..], machines.exact_gpus()) {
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
    fn settle_architecture(
        &self,
        pools: &[Pool],
        types: &mut [Vec<MachineType>],
        preferred: &str,
    ) -> Result<&'static str> {
        let is_named = |pool: &Pool| !pool.machines.instance_type.is_empty();
        let named: Vec<&MachineType> = pools
            .iter()
            .zip(&*types)
            .filter(|(pool, _)| is_named(pool))
            .flat_map(|(_, types)| types)
            .collect();
        let deciding = match named.first() {
            Some(first) => (*first).clone(),
            None => {
                let fitting = types[0].iter().find(|machine| machine.architecture == preferred);
                fitting.or(types[0].first()).cloned().ok_or_else(|| no_master_type(self))?
            }
        };
        for (pool, types) in pools.iter().zip(types) {
            let odd = types.iter().find(|machine| machine.architecture != deciding.architecture).cloned();
            types.retain(|machine| machine.architecture == deciding.architecture);
            match odd {
                _ if types.is_empty() && pool.machines.is_automatic() => return Err(no_master_type(self)),
                Some(odd) if is_named(pool) || types.is_empty() => {
                    let (one, other) = (&deciding, &odd);
                    return Err(Error::usage(format!(
                        "{} is {} but {} is {}",
                        one.name, one.architecture, other.name, other.architecture
                    ))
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

    async fn shelf(&self, types: &[String], network: &Network) -> Result<Shelf> {
        let (sold, prices) = tokio::try_join!(
            self.zones_selling(types),
            self.spot_prices(types, None, Timestamp::now(), None)
        )?;
        let mut shelf = Shelf::new();
        for (name, zones) in sold {
            for zone in zones.into_iter().filter(|zone| network.subnets.contains_key(zone)) {
                let price =
                    prices.get(&(name.clone(), zone.clone())).and_then(|changes| spot::latest(changes));
                shelf.entry(name.clone()).or_default().insert(zone, price);
            }
        }
        Ok(shelf)
    }
}

fn no_master_type(ec2: &Ec2) -> Error {
    Error::usage(format!("gcluster found no small type for the master in {}", ec2.place))
        .hint("set `instance_type` in the template's [master] table")
}

fn check(template: &Template, pool: &Pool, types: &[MachineType], image: &Ami) -> Result<()> {
    let machines = &pool.machines;
    if let Some(odd) = types.iter().find(|machine| machine.architecture != image.architecture) {
        let (name, needed) = (&odd.name, odd.architecture);
        return Err(Error::usage(format!(
            "{name} is an {needed} type, but the image {} is {}",
            image.id, image.architecture
        ))
        .hint(format!("choose an {needed} image; an alias such as \"deep-learning\" follows the type")));
    }
    if let Some(disk) = machines.disk.filter(|disk| disk.gib < image.root_gib) {
        let needed = image.root_gib;
        return Err(Error::usage(format!(
            "a disk of {disk} is too small for the image {}, which needs {needed}GB",
            machines.image
        ))
        .hint(format!("set `disk` to at least \"{needed}GB\"")));
    }
    if let Some(odd) =
        types.iter().find(|machine| template.ebs_optimized == Some(true) && !machine.can_optimize_ebs)
    {
        return Err(
            Error::usage(format!("{} cannot be EBS-optimized", odd.name)).hint("remove `ebs_optimized`")
        );
    }
    if let Some(odd) = types.iter().find(|machine| machine.fractional && images::is_alias(&machines.image.0))
    {
        return Err(Error::usage(format!(
            "{} has a slice of a GPU, which needs NVIDIA's GRID driver",
            odd.name
        ))
        .hint("choose a type with a whole GPU, or an `image` of your own that has that driver"));
    }
    if images::has_open_driver(&machines.image.0) {
        types
            .iter()
            .try_for_each(|machine| check_open_driver(&machine.name, &machine.gpus, &machines.image.0))?;
    }
    Ok(())
}

fn offers(
    template: &Template,
    facts: &PoolFacts,
    shelf: &Shelf,
    prices: &Prices,
    network: &Network,
) -> Result<Vec<Offer>> {
    let (machines, image) = (&facts.pool.machines, &facts.image);
    let disk_gib = machines.disk.map_or(DEFAULT_DISK_GIB.max(image.root_gib), |disk| disk.gib);
    let mut offers = Vec::new();
    for (index, (machine, markets)) in facts.types.iter().enumerate() {
        for (zone, spot_price) in &shelf[&machine.name] {
            let offer = |market, price: Option<f64>| {
                // A budget is a hard bound only if the rate is.
                let headroom = price
                    .filter(|_| template.budget.is_some())
                    .map(|price| (price * SPOT_HEADROOM).max(0.002));
                let cap =
                    machines.max_price.map(|limit| limit.0).or(headroom).filter(|_| market == Market::Spot);
                let most = if market == Market::Spot { cap } else { price };
                Offer {
                    market,
                    zone: zone.clone(),
                    instance_type: machine.name.clone(),
                    preference: if machines.instance_type.is_empty() { 0 } else { index },
                    vcpus: machine.vcpus,
                    gpus: machine.gpus.clone(),
                    price,
                    floor: price.or(*spot_price).unwrap_or_default(),
                    quota: Quota::of(&machine.name, market).name,
                    bound: [most, prices.disk(disk_gib), prices.address].into_iter().sum(),
                    image: format!("{} ({})", machines.image, image.id),
                    terms: serde_json::json!(Terms {
                        image: image.clone(),
                        subnet: network.subnets[zone].clone(),
                        disk_gib,
                        cap,
                        efa_cards: if facts.with_efa { machine.efa_cards.clone() } else { 0..0 },
                        is_placed: fabric::is_placed(template, &facts.pool),
                    }),
                }
            };
            if markets.contains(&Market::Spot) && machine.spot && spot_price.is_some() {
                offers.push(offer(Market::Spot, *spot_price));
            }
            if markets.contains(&Market::OnDemand) {
                offers.push(offer(Market::OnDemand, prices.on_demand.get(&machine.name).copied()));
            }
        }
    }
    if offers.is_empty() {
        return Err(Error::usage(format!(
            "{} is not sold as spot here",
            type_names(facts.types.iter().map(|(machine, _)| machine)).join(", ")
        ))
        .hint("set `market = \"on-demand\"`, or choose another type or region"));
    }
    Ok(offers)
}
