//! Decides what to launch next. Values in, values out: no I/O, clock or randomness.

pub mod scale;

use std::collections::BTreeSet;
use std::ops::Range;

use crate::config::{Pool, Template};
use crate::error::{Error, Kind, Result};
use crate::money;
use crate::provider::{Node, Offer};

/// A run of node numbers that one request can fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub pool: usize,
    pub first: u32,
    pub count: u32,
}

impl Gap {
    pub fn numbers(self) -> Range<u32> {
        self.first..self.first + self.count
    }
}

/// A node that exists.
#[derive(Clone, Debug)]
pub struct Present {
    pub number: u32,
    pub zone: String,
    /// It was launched just now, so nothing is lost by giving it up.
    pub expendable: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Launch(Gap, Box<Offer>),
    /// The nodes' zone cannot hold the rest, but another zone may hold them all.
    LeaveZone,
    /// These workers cannot be had, and `min_size` lets the cluster do without them.
    Forgo(Gap),
    Done,
    Stuck,
}

/// The rungs not yet refused, best first, for each pool.
#[derive(Clone, Debug)]
pub struct Ladder {
    pools: Vec<Pool>,
    rungs: Vec<Vec<Offer>>,
    /// How many workers the cluster can do without, and those that it does.
    slack: u32,
    forgone: BTreeSet<u32>,
}

impl Ladder {
    /// Spot comes before on-demand, then the user's order of types, then price.
    pub fn new(template: &Template, offers: &[Vec<Offer>], present: &[Present]) -> Result<Self> {
        let (pools, mut rungs) = (template.pools(), Vec::new());
        for (pool, offers) in pools.iter().zip(offers) {
            let mut affordable = offers.clone();
            // Today's prices are no obstacle to nodes that already run.
            let is_full = pool.numbers.iter().all(|number| present.iter().any(|node| node.number == *number));
            if let Some(limit) = pool.machines.max_price {
                affordable.retain(|offer| offer.price.is_some_and(|price| price <= limit.0));
                if affordable.is_empty() && !is_full {
                    return Err(Error { kind: Kind::NoRoom, ..too_dear(offers, limit.0) });
                }
            }
            if template.budget.is_some() {
                affordable.retain(|offer| offer.bound.is_some());
                if affordable.is_empty() && !is_full {
                    return Err(money::unpriced());
                }
            }
            affordable.sort_by(|a, b| {
                let by_choice = (a.market, a.preference).cmp(&(b.market, b.preference));
                by_choice.then(a.floor.total_cmp(&b.floor)).then(a.zone.cmp(&b.zone))
            });
            rungs.push(affordable);
        }
        Ok(Self { pools, rungs, slack: template.size - template.min_size, forgone: BTreeSet::new() })
    }

    pub fn spare(&self) -> u32 {
        self.slack.saturating_sub(self.forgone.len() as u32)
    }

    pub fn allow_shortfall(&mut self, workers: u32) {
        self.slack = workers;
    }

    /// Keeps only the rungs in this zone. Returns false if that leaves some nodes without any.
    pub fn pin(&mut self, zone: &str) -> bool {
        let is_served = |rungs: &Vec<Offer>| rungs.is_empty() || rungs.iter().any(|rung| rung.zone == zone);
        let fits = self.rungs.iter().all(is_served);
        self.rungs.iter_mut().for_each(|rungs| rungs.retain(|rung| rung.zone == zone));
        fits
    }

    pub fn forgo(&mut self, numbers: impl IntoIterator<Item = u32>) {
        self.forgone.extend(numbers);
    }

    /// The fewest nodes that make a launch for this gap worth having.
    pub fn least(&self, gap: Gap) -> u32 {
        gap.count.saturating_sub(self.spare()).max(1)
    }

    /// Puts last the rung that keeps giving nodes that die.
    pub fn demote(&mut self, node: &Node) {
        let is_its_rung = |rung: &Offer| {
            (rung.market, &rung.instance_type, &rung.zone) == (node.market, &node.instance_type, &node.zone)
        };
        self.rungs.iter_mut().for_each(|rungs| rungs.sort_by_key(is_its_rung));
    }

    pub fn rungs(&self, pool: usize) -> &[Offer] {
        &self.rungs[pool]
    }

    pub fn refuse(&mut self, pool: usize, offer: &Offer) {
        self.rungs[pool].retain(|rung| rung != offer);
    }

    /// A quota holds in every zone, though a smaller type may still fit under it.
    pub fn refuse_quota(&mut self, pool: usize, offer: &Offer) {
        self.rungs[pool].retain(|rung| rung.quota != offer.quota || rung.vcpus < offer.vcpus);
    }

    pub fn next(&self, present: &[Present]) -> Step {
        let gaps = self.gaps(present);
        let Some(&gap) = gaps.first() else { return Step::Done };
        let mut zones = self.zones_for(gaps.iter().map(|gap| gap.pool));
        if let Some(node) = present.iter().min_by_key(|node| node.number) {
            zones.retain(|zone| *zone == node.zone);
        }
        if let Some(offer) = self.rungs[gap.pool].iter().find(|offer| zones.contains(offer.zone.as_str())) {
            return Step::Launch(gap, Box::new(offer.clone()));
        }
        let zone = present.iter().min_by_key(|node| node.number).map(|node| &node.zone);
        let is_hopeless = |gap: &&Gap| {
            !self.rungs[gap.pool].iter().any(|offer| zone.is_none_or(|zone| *zone == offer.zone))
        };
        let movable = !present.is_empty() && present.iter().all(|node| node.expendable);
        match gaps.iter().rfind(is_hopeless) {
            Some(&gap) if !self.pools[gap.pool].is_master() && gap.count <= self.spare() => Step::Forgo(gap),
            _ if movable && !self.zones_for(0..self.pools.len()).is_empty() => Step::LeaveZone,
            _ => Step::Stuck,
        }
    }

    /// The launches that happen if none is refused.
    pub fn forecast(&self, present: &[Present]) -> Result<Vec<(Gap, Offer)>> {
        let (mut ladder, mut present, mut launches) = (self.clone(), present.to_vec(), Vec::new());
        loop {
            match ladder.next(&present) {
                Step::Done => return Ok(launches),
                Step::Forgo(gap) => ladder.forgo(gap.numbers()),
                Step::LeaveZone | Step::Stuck => {
                    return Err(Error::new(Kind::NoRoom, "no one zone offers every node of this cluster")
                        .hint("choose other types, or raise `max_price`"));
                }
                Step::Launch(gap, offer) => {
                    let node = |number| Present { number, zone: offer.zone.clone(), expendable: true };
                    present.extend(gap.numbers().map(node));
                    launches.push((gap, *offer));
                }
            }
        }
    }

    /// Dollars an hour if every gap ends up on its dearest rung, by this measure of price.
    pub fn dearest(&self, present: &[Present], price: impl Fn(&Offer) -> f64) -> f64 {
        let dearest = |gap: &Gap| self.rungs[gap.pool].iter().map(&price).fold(0.0, f64::max);
        self.gaps(present).iter().map(|gap| dearest(gap) * f64::from(gap.count)).sum()
    }

    fn gaps(&self, present: &[Present]) -> Vec<Gap> {
        let taken: BTreeSet<u32> =
            present.iter().map(|node| node.number).chain(self.forgone.clone()).collect();
        let mut gaps: Vec<Gap> = Vec::new();
        for (pool, wanted) in self.pools.iter().enumerate() {
            for number in wanted.numbers.iter().copied().filter(|number| !taken.contains(number)) {
                match gaps.last_mut() {
                    Some(gap) if gap.pool == pool && gap.first + gap.count == number => gap.count += 1,
                    _ => gaps.push(Gap { pool, first: number, count: 1 }),
                }
            }
        }
        gaps
    }

    /// The zones in which every one of these pools still has a rung.
    fn zones_for(&self, pools: impl Iterator<Item = usize>) -> BTreeSet<&str> {
        let zones = pools.map(|pool| self.rungs[pool].iter().map(|offer| offer.zone.as_str()).collect());
        zones.reduce(|common: BTreeSet<&str>, zones| &common & &zones).unwrap_or_default()
    }
}

fn too_dear(offers: &[Offer], limit: f64) -> Error {
    let priced = offers.iter().filter_map(|offer| Some((offer.price?, offer)));
    match priced.min_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((price, offer)) => Error::failed(format!(
            "nothing is on offer at the limit of ${limit} an hour; the cheapest is {} {} in {} at ${price:.4}",
            offer.market, offer.instance_type, offer.zone
        ))
        .hint("raise `max_price` (or --bid), or remove it: spot never costs more than on-demand"),
        None => Error::failed(format!("the on-demand price is unknown, so the limit of ${limit} an hour cannot be kept"))
            .hint(format!("allow {}; or remove `max_price`", money::PRICE_ACCESS)),
    }
}
