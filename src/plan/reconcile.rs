//! The one planner: from the nodes that exist to the nodes that a template wants.

use std::collections::{BTreeMap, BTreeSet};

use super::Candidates;
use crate::model::{
    Error, Kind, Launch, Node, NodeRange, NodeState, Offer, Pool, Result, Template, labels, names,
};

#[derive(Clone, Default)]
pub struct Observed {
    /// Those that are not terminating.
    pub nodes: Vec<Node>,
    /// Workers that end once new ones of the same numbers have been launched. They are not among `nodes`.
    pub leaving: Vec<Node>,
    /// A killed command's launches, whose nodes may exist though no listing shows them.
    pub unconfirmed: Vec<Launch>,
    /// Marks what this command makes. Nothing is lost by giving that up.
    pub run: String,
    /// The stopped nodes that have been told to start, by id.
    pub started: BTreeSet<String>,
    /// The nodes know the deadline that holds once the missing ones are there.
    pub has_limits: bool,
}

impl Observed {
    pub fn numbers(&self) -> BTreeSet<u32> {
        self.nodes.iter().map(Node::number).collect()
    }

    pub fn lacks(&self, pool: &Pool) -> bool {
        !pool.numbers.is_subset(&self.numbers())
    }

    pub fn is_new(&self, node: &Node) -> bool {
        node.label(labels::RUN) == self.run
    }

    /// Workers that are not wanted, and what a killed start or move can leave: doubles, and strays in another zone.
    pub fn surplus(&self, wanted: &Template) -> Vec<Node> {
        let (mut nodes, mut taken, workers) =
            (Vec::from_iter(&self.nodes), BTreeSet::new(), wanted.worker_numbers());
        nodes.sort_by_key(|node| (!node.was_ready(), node.launched));
        let zone = nodes.iter().find(|node| !node.is_master()).map(|node| node.zone.clone());
        nodes.retain(|node| {
            let is_stray = !node.is_master() && Some(&node.zone) != zone.as_ref();
            let is_double = (is_stray || !taken.insert(node.number())) && !node.was_ready();
            is_double || !(node.is_master() || workers.contains(&node.number()))
        });
        nodes.into_iter().cloned().collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Sends the unconfirmed launch with this token again, to learn what became of it.
    Resend(String),
    /// By id.
    Terminate(Vec<String>),
    /// More nodes spend a budget sooner, and the old ones must know that before any is launched.
    SetLimits,
    Start(Vec<String>),
    Launch(NodeRange, Box<Offer>),
    /// These workers cannot be had, and the cluster can do without them.
    Skip(NodeRange),
    /// The zone of these nodes, by id, cannot hold the rest, but another zone may hold them all. It ends a plan.
    LeaveZone(Vec<String>),
    /// No option is left. It ends a plan.
    Fail,
}

/// The actions in their order, if each succeeds. The engine takes the first, and plans again.
#[derive(Debug, Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// Dollars an hour for what is launched, on the most expensive options: by known prices, and at the very most.
    pub max_hourly: f64,
    pub hourly_bound: f64,
}

impl Plan {
    /// Fails if no launch could complete the cluster.
    pub fn launches(&self) -> Result<Vec<(NodeRange, Offer)>> {
        if let Some(Action::LeaveZone(_) | Action::Fail) = self.actions.last() {
            return Err(Error::new(Kind::NoCapacity, "no one zone offers every node of this cluster")
                .hint("choose other types, or raise `max_price`"));
        }
        let launch = |action: &Action| match action {
            Action::Launch(range, offer) => Some((*range, (**offer).clone())),
            _ => None,
        };
        Ok(self.actions.iter().filter_map(launch).collect())
    }
}

pub fn reconcile(wanted: &Template, seen: &Observed, candidates: &Candidates) -> Plan {
    let ids = |nodes: &[&Node]| Vec::from_iter(nodes.iter().map(|node| node.id.clone()));
    let surplus = seen.surplus(wanted);
    let (unwanted, kept): (Vec<&Node>, Vec<&Node>) =
        seen.nodes.iter().partition(|node| surplus.iter().any(|it| it.id == node.id));
    let mut taken: BTreeSet<u32> = kept.iter().map(|node| node.number()).collect();
    let hourly_bound = candidates.max_hourly(&taken, |offer| offer.bound.unwrap_or_default());
    let has_been_ready = kept.iter().any(|it| it.is_master() && it.was_ready());
    let shortens_deadline = has_been_ready && wanted.budget.is_some() && hourly_bound > 0.0;
    let is_stopped = |node: &&Node| node.state == NodeState::Stopped && !seen.started.contains(&node.id);
    let stopped = Vec::from_iter(kept.iter().copied().filter(is_stopped));

    let mut actions = Vec::from_iter(seen.unconfirmed.iter().map(|it| Action::Resend(it.token.clone())));
    actions.extend((!unwanted.is_empty()).then(|| Action::Terminate(ids(&unwanted))));
    actions.extend((shortens_deadline && !seen.has_limits).then_some(Action::SetLimits));
    actions.extend((!stopped.is_empty()).then(|| Action::Start(ids(&stopped))));

    taken.extend(seen.unconfirmed.iter().flat_map(|it| it.first..it.first + it.count));
    let max_hourly = candidates.max_hourly(&taken, |offer| offer.floor);
    let mut zones = BTreeMap::from_iter(seen.unconfirmed.iter().map(|it| (it.first, it.offer.zone.clone())));
    zones.extend(kept.iter().map(|node| (node.number(), node.zone.clone())));
    let mut candidates = candidates.clone();
    while let Some(action) = next_launch(&candidates, &taken, &zones, seen, &kept) {
        actions.push(action.clone());
        match action {
            Action::Launch(range, offer) => {
                taken.extend(range.numbers());
                zones.insert(range.first, offer.zone);
            }
            Action::Skip(range) => candidates.skip(range.numbers()),
            _ => break,
        }
    }
    Plan { actions, max_hourly, hourly_bound }
}

/// The workers share one zone, which their first launch chooses among those that could hold them all. The master
/// is there too, unless its own zone is settled and the workers may move. `zones` is by node number.
fn next_launch(
    candidates: &Candidates,
    taken: &BTreeSet<u32>,
    zones: &BTreeMap<u32, String>,
    seen: &Observed,
    kept: &[&Node],
) -> Option<Action> {
    let mut missing = candidates.missing(taken);
    let range = *missing.first()?;
    let is_apart = candidates.workers_may_move && candidates.home.is_some();
    let shares_zone = |is_master: bool| !is_apart || is_master == (range.first == names::MASTER);
    missing.retain(|it| shares_zone(it.first == names::MASTER));
    let zone = zones.iter().find(|(number, _)| shares_zone(**number == names::MASTER)).map(|(_, zone)| zone);

    let is_here = |other: &str| zone.is_none_or(|zone| zone == other);
    let common = candidates.zones_for(missing.iter().map(|range| range.pool));
    let fits = |offer: &&Offer| is_here(&offer.zone) && common.contains(offer.zone.as_str());
    if let Some(offer) = candidates.options(range.pool).iter().find(fits) {
        return Some(Action::Launch(range, Box::new(offer.clone())));
    }

    let is_hopeless = |range: &&NodeRange| !candidates.options(range.pool).iter().any(|it| is_here(&it.zone));
    let pools = (0..candidates.pools.len()).filter(|pool| shares_zone(candidates.pools[*pool].is_master()));
    let has_other_zone = !candidates.zones_for(pools).is_empty();
    let there = Vec::from_iter(kept.iter().filter(|node| shares_zone(node.is_master())));
    let holds_no_files = |node: &Node| seen.is_new(node) || !(node.is_master() || node.was_ready());
    let can_leave =
        !there.is_empty() && seen.unconfirmed.is_empty() && there.iter().all(|it| holds_no_files(it));
    // Each pool may still have some zone, and no zone all pools.
    Some(match missing.iter().rfind(is_hopeless).or(missing.last().filter(|_| is_apart)) {
        Some(&range) if range.first != names::MASTER && range.count <= candidates.spare() => {
            Action::Skip(range)
        }
        _ if can_leave && has_other_zone => Action::LeaveZone(there.iter().map(|it| it.id.clone()).collect()),
        _ => Action::Fail,
    })
}
