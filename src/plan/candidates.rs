//! The launch order: for each pool, the options that have not been refused.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Observed;
use crate::model::{
    Count, Error, Kind, Market, Node, NodeRange, Offer, PRICE_ACCESS, Pool, Result, Template, unpriced,
};

/// How many of its missing workers a cluster may do without.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortfall {
    UpTo(u32),
    Any,
    /// None is launched.
    All,
}

#[derive(Clone, Debug)]
pub struct Candidates {
    pub(super) pools: Vec<Pool>,
    /// Best first.
    options: Vec<Vec<Offer>>,
    /// How many workers the cluster can do without, and those that it does.
    slack: u32,
    skipped: BTreeSet<u32>,
    pub(super) workers_may_move: bool,
    /// Where the master is, or must be.
    pub(super) home: Option<String>,
}

impl Candidates {
    /// Spot comes before on-demand, then the master's zone, then the user's order of types, then price.
    pub fn new(
        template: &Template,
        offers: &[Vec<Offer>],
        seen: &Observed,
        shortfall: Shortfall,
    ) -> Result<Self> {
        let (pools, mut options) = (template.pools(), Vec::new());
        for (index, pool) in pools.iter().enumerate() {
            let offers =
                offers.get(index).filter(|_| shortfall != Shortfall::All).map_or(&[][..], Vec::as_slice);
            let mut affordable = offers.to_vec();
            // Today's prices are no obstacle to nodes that already run.
            let is_full = shortfall == Shortfall::All || !seen.lacks(pool);
            // A container has the machine's processors, and its offer names none.
            if let Some(Count(least)) = pool.spec.cpus {
                affordable.retain(|offer| offer.vcpus == 0 || offer.vcpus >= least);
                if affordable.is_empty() && !is_full {
                    return Err(Error::usage(format!("no type that these nodes could be has {least} CPUs"))
                        .hint("ask for fewer CPUs or more GPUs, or name a larger `instance_type`"));
                }
            }
            if let Some(limit) = pool.spec.max_price {
                affordable.retain(|offer| offer.price.is_some_and(|price| price <= limit.0));
                if affordable.is_empty() && !is_full {
                    return Err(too_expensive(offers, limit.0).with_kind(Kind::NoCapacity));
                }
            }
            if template.budget.is_some() {
                affordable.retain(|offer| offer.bound.is_some());
                if affordable.is_empty() && !is_full {
                    return Err(unpriced());
                }
            }
            affordable.sort_by(|a, b| {
                let by_choice = (a.market, a.preference).cmp(&(b.market, b.preference));
                by_choice.then(a.floor.total_cmp(&b.floor)).then(a.zone.cmp(&b.zone))
            });
            // A move to where the workers are would gain nothing.
            let is_taken = |it: &Offer| {
                seen.leaving.iter().any(|node| (node.market, &node.zone) == (it.market, &it.zone))
            };
            options.push(affordable.into_iter().filter(|it| !is_taken(it)).collect());
        }
        let slack = if let Shortfall::UpTo(count) = shortfall { count } else { u32::MAX };
        let workers_may_move = template.workers_may_move();
        let mut candidates =
            Self { pools, options, slack, skipped: BTreeSet::new(), workers_may_move, home: None };
        if let Some(master) = seen.nodes.iter().find(|node| node.is_master() && !seen.is_new(node)) {
            candidates.set_home(&master.zone);
        }
        Ok(candidates)
    }

    fn set_home(&mut self, zone: &str) {
        self.options.iter_mut().for_each(|options| options.sort_by_key(|it| (it.market, it.zone != zone)));
        self.home = Some(zone.to_owned());
    }

    /// Puts first the zones that are likelier to have spot. The master's own stays ahead of them.
    pub fn rank_zones(&mut self, scores: &BTreeMap<String, u32>) {
        let score = |offer: &Offer| scores.get(&offer.zone).filter(|_| offer.market == Market::Spot).copied();
        let is_away = |offer: &Offer| self.home.as_ref().is_some_and(|home| *home != offer.zone);
        for options in &mut self.options {
            options.sort_by_key(|it| (it.market, is_away(it), it.preference, Reverse(score(it))));
        }
    }

    /// Keeps only the options in these zones, in this order.
    pub fn keep_zones(&mut self, zones: &[String]) {
        for options in &mut self.options {
            options.retain(|option| zones.contains(&option.zone));
            options.sort_by_key(|option| zones.iter().position(|zone| *zone == option.zone));
        }
    }

    pub fn spare(&self) -> u32 {
        self.slack.saturating_sub(self.skipped.len() as u32)
    }

    /// Ties the master to this zone, and so the workers too unless they may move. Returns false if that leaves
    /// some nodes without any option.
    pub fn pin(&mut self, zone: &str) -> bool {
        self.set_home(zone);
        let mut fits = true;
        for (pool, options) in self.pools.iter().zip(&mut self.options) {
            if !options.is_empty() && (pool.is_master() || !self.workers_may_move) {
                options.retain(|option| option.zone == zone);
                fits &= !options.is_empty();
            }
        }
        fits
    }

    pub fn skip(&mut self, numbers: impl IntoIterator<Item = u32>) {
        self.skipped.extend(numbers);
    }

    /// The fewest nodes that make a launch for this range worth having.
    pub fn least(&self, range: NodeRange) -> u32 {
        range.count.saturating_sub(self.spare()).max(1)
    }

    /// Puts last the option that keeps giving nodes that die.
    pub fn demote(&mut self, node: &Node) {
        let is_its_option = |option: &Offer| {
            (option.market, &option.instance_type, &option.zone)
                == (node.market, &node.instance_type, &node.zone)
        };
        self.options.iter_mut().for_each(|options| options.sort_by_key(is_its_option));
    }

    pub fn options(&self, pool: usize) -> &[Offer] {
        &self.options[pool]
    }

    pub fn refuse(&mut self, pool: usize, offer: &Offer) {
        self.options[pool].retain(|option| option != offer);
    }

    /// A quota holds in every zone, though a smaller type may still fit under it.
    pub fn refuse_quota(&mut self, pool: usize, offer: &Offer) {
        self.options[pool].retain(|option| option.quota != offer.quota || option.vcpus < offer.vcpus);
    }

    /// Dollars an hour if every missing node ends up on its most expensive option, by this measure of price.
    pub fn max_hourly(&self, taken: &BTreeSet<u32>, price: impl Fn(&Offer) -> f64) -> f64 {
        let max_hourly = |range: &NodeRange| self.options[range.pool].iter().map(&price).fold(0.0, f64::max);
        self.missing(taken).iter().map(|range| max_hourly(range) * f64::from(range.count)).sum()
    }

    /// In launch order.
    pub(super) fn missing(&self, taken: &BTreeSet<u32>) -> Vec<NodeRange> {
        let taken = taken | &self.skipped;
        let mut ranges: Vec<NodeRange> = Vec::new();
        for (pool, wanted) in self.pools.iter().enumerate() {
            for number in wanted.numbers.iter().copied().filter(|number| !taken.contains(number)) {
                match ranges.last_mut() {
                    Some(range) if range.pool == pool && range.first + range.count == number => {
                        range.count += 1
                    }
                    _ => ranges.push(NodeRange { pool, first: number, count: 1 }),
                }
            }
        }
        ranges
    }

    /// The zones in which every one of these pools still has an option.
    pub(super) fn zones_for(&self, pools: impl Iterator<Item = usize>) -> BTreeSet<&str> {
        let zones = pools.map(|pool| self.options[pool].iter().map(|offer| offer.zone.as_str()).collect());
        zones.reduce(|common: BTreeSet<&str>, zones| &common & &zones).unwrap_or_default()
    }
}

fn too_expensive(offers: &[Offer], limit: f64) -> Error {
    let priced = offers.iter().filter_map(|offer| Some((offer.price?, offer)));
    match priced.min_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((price, offer)) => Error::failed(format!(
            "nothing is on offer at the limit of ${limit} an hour; the cheapest is {} {} in {} at ${price:.4}",
            offer.market, offer.instance_type, offer.zone
        ))
        .hint("raise `max_price` (or --bid), or remove it: spot never costs more than on-demand"),
        None => Error::failed(format!("the on-demand price is unknown, so the limit of ${limit} an hour cannot be kept"))
            .hint(format!("allow {}; or remove `max_price`", PRICE_ACCESS)),
    }
}
