//! What the clouds' preflight checks share.

use std::sync::{Mutex, PoisonError};

use crate::model::{Error, GpuSet, Market, MarketChoice, NodeSpec, Resource, Result};

/// Stock images come with 8 or 10, which is too small for CUDA.
pub const DEFAULT_DISK_GIB: u32 = 100;
/// How many types gcluster tries when it chooses them itself.
const SHORTLIST: usize = 3;
/// A chosen type costs at most this many times the cheapest.
const WIDEST_SPREAD: f64 = 2.0;

/// What types are ordered by.
pub struct Rank {
    pub price: Option<f64>,
    pub vcpus: u32,
    pub name: String,
}

/// The types to try, each with its markets: all that the user named, or else the few cheapest in each market.
/// `rank` gives None where a market does not sell a type.
pub fn by_market<T>(
    spec: &NodeSpec,
    types: Vec<T>,
    rank: impl Fn(&T, Market) -> Option<Rank>,
) -> Vec<(T, Vec<Market>)> {
    let markets: &[Market] = match spec.market {
        MarketChoice::Spot => &[Market::Spot],
        MarketChoice::OnDemand => &[Market::OnDemand],
        MarketChoice::SpotFirst => &[Market::Spot, Market::OnDemand],
    };
    let mut types: Vec<(T, Vec<Market>)> = types.into_iter().map(|machine| (machine, Vec::new())).collect();
    for &market in markets {
        let sold = types.iter_mut().filter_map(|(machine, markets)| Some((rank(machine, market)?, markets)));
        let mut sold: Vec<(Rank, &mut Vec<Market>)> = sold.collect();
        if spec.instance_type.is_empty() {
            // If none is large enough, the plan says so.
            let is_large_enough = |rank: &Rank| spec.cpus.is_none_or(|least| rank.vcpus >= least.0);
            if sold.iter().any(|(rank, _)| is_large_enough(rank)) {
                sold.retain(|(rank, _)| is_large_enough(rank));
            }
            let price = |rank: &Rank| rank.price.unwrap_or(f64::INFINITY);
            sold.sort_by(|(a, _), (b, _)| {
                price(a).total_cmp(&price(b)).then((a.vcpus, &a.name).cmp(&(b.vcpus, &b.name)))
            });
            sold.truncate(SHORTLIST);
            let ceiling = sold.first().map_or(0.0, |(rank, _)| price(rank)) * WIDEST_SPREAD;
            sold.retain(|(rank, _)| price(rank) <= ceiling);
        }
        sold.into_iter().for_each(|(_, markets)| markets.push(market));
    }
    types.retain(|(_, markets)| !markets.is_empty());
    types
}

/// For an image with NVIDIA's open modules, which need Turing or later.
pub fn check_open_driver(instance_type: &str, gpus: &GpuSet, image: &str) -> Result<()> {
    let model = &gpus.model;
    if !["K520", "K80", "M60", "P4", "P100", "V100"].contains(&model.as_str()) {
        return Ok(());
    }
    Err(Error::usage(format!("the driver of the image \"{image}\" does not support the {model} of {instance_type}"))
        .hint("set `image = \"ubuntu-24.04\"` and add \"nvidia\" to `plugins`, or choose a newer GPU such as T4 or L4"))
}

/// What a listing may not show yet.
#[derive(Default)]
pub struct CreatedResources(Mutex<Vec<Resource>>);

impl CreatedResources {
    fn change<T>(&self, change: impl FnOnce(&mut Vec<Resource>) -> T) -> T {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn add(&self, resource: Resource) {
        self.change(|made| made.push(resource));
    }

    pub fn forget(&self, id: &str) {
        self.change(|made| made.retain(|resource| resource.id != id));
    }

    pub fn list(&self) -> Vec<Resource> {
        self.change(|made| made.clone())
    }
}

/// Of the image with this alias.
pub fn glibc_minor(name: &str) -> Option<u32> {
    match name {
        "deep-learning" | "ubuntu-24.04" => Some(39),
        "debian-12" => Some(36),
        "ubuntu-22.04" => Some(35),
        "al2023" => Some(34),
        _ => None,
    }
}
