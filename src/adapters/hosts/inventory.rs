//! Finding clusters on hosts. A host's claim is the truth about it; the roster speaks only for one that is down.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use futures::future::join_all;

use super::client::Query;
use super::roster::{Member, Roster, Standing};
use super::{ExistingHosts, ID, PRIVATE_IP, SINCE, SSH_PORT};
use crate::model::{
    Destination, Error, Kind, Labels, Market, Node, NodeState, Report, Resource, Result, labels, names,
};

/// A host that has yet to be given back, though it is no node any more.
pub const UNRELEASED: &str = "host";
/// What only `--purge` removes.
pub const KEPT: &str = "files on";

pub struct Look {
    pub claim: Option<Claim>,
    /// The clusters that have left something there.
    kept: Vec<String>,
}

pub struct Claim {
    pub labels: Labels,
    roster: Roster,
    /// Otherwise it is being made or undone, or that was cut short.
    is_complete: bool,
    is_stopped: bool,
}

impl Claim {
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).unwrap_or_default()
    }
}

impl Look {
    fn from_report(report: &Report) -> Self {
        let found =
            report.iter().filter_map(|(key, it)| Some((key.strip_prefix("label.")?.into(), it.clone())));
        let claim = Claim {
            labels: Labels(found.collect()),
            roster: report.get("members").and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default(),
            is_complete: report.contains_key("complete"),
            is_stopped: report.contains_key("stopped"),
        };
        let kept = report.get("kept").into_iter().flat_map(|it| it.split_whitespace()).map(String::from);
        Self {
            claim: Some(claim).filter(|it| names::is_valid(it.label(labels::CLUSTER))),
            kept: kept.collect(),
        }
    }
}

#[derive(Default)]
pub struct Inventory {
    pub looks: BTreeMap<Destination, Result<Look>>,
    pub nodes: Vec<Node>,
    pub resources: Vec<Resource>,
}

impl Inventory {
    /// Each once, though its host may have answered to several names.
    fn claims(&self) -> BTreeMap<&str, (&Destination, &Claim)> {
        let mut claims = BTreeMap::new();
        for (host, look) in &self.looks {
            let Ok(Look { claim: Some(claim), .. }) = look else { continue };
            if host.to_string() == claim.label(labels::HOST) || !claims.contains_key(claim.label(ID)) {
                claims.insert(claim.label(ID), (host, claim));
            }
        }
        claims
    }

    fn failure(&self, host: &Destination) -> Option<&Error> {
        self.looks.get(host)?.as_ref().err()
    }
}

impl ExistingHosts {
    async fn look(&self, host: &Destination) -> Result<Look> {
        self.client.connect(host, &self.events).await?;
        let query = Query(include_str!("scripts/look.sh"), &[]);
        Ok(Look::from_report(&self.client.ask(host, &query, Duration::from_secs(30)).await?))
    }

    /// Looks at the hosts that are known to have this cluster or any, at `also`, and at all that those name.
    pub(super) async fn inventory(&self, cluster: Option<&str>, also: &[Destination]) -> Inventory {
        let is_meant = |name: &str| cluster.is_none_or(|it| it == name);
        for (name, saved) in Roster::saved() {
            self.with_roster(&name, |roster| roster.merge(saved));
        }
        let mut rosters = self.rosters();
        rosters.retain(|name, _| is_meant(name));
        let mut wanted = BTreeSet::from_iter(also.iter().chain(&self.flagged).cloned());
        if self.flagged.is_empty() && also.is_empty() && (cluster.is_none() || rosters.is_empty()) {
            wanted.extend(self.configured.clone());
        }
        let mut inventory = Inventory::default();
        loop {
            // The names that flags and the config give come first: one of them may lead to the same host.
            if wanted.is_empty() {
                let claims = inventory.claims();
                let is_sought = |it: &&Member| {
                    !claims.contains_key(&*it.id) && (self.purges || it.standing != Standing::Released)
                };
                wanted.extend(
                    rosters.values().flat_map(|it| &it.members).filter(is_sought).map(|it| it.host.clone()),
                );
                wanted.retain(|host| !inventory.looks.contains_key(host));
            }
            if wanted.is_empty() {
                break;
            }
            let looks = std::mem::take(&mut wanted)
                .into_iter()
                .map(async |host| (host.clone(), self.look(&host).await));
            inventory.looks.extend(join_all(looks).await);
            for (id, (host, claim)) in inventory.claims() {
                let name = claim.label(labels::CLUSTER);
                let Some(roster) = is_meant(name).then(|| rosters.entry(name.into()).or_default()) else {
                    continue;
                };
                roster.merge(claim.roster.clone());
                roster.members.iter_mut().filter(|it| it.id == id).for_each(|it| it.host = host.clone());
                roster.labels = claim.labels.clone();
            }
        }
        for (name, roster) in rosters {
            let (nodes, resources) = self.of_cluster(&inventory, &name, &roster);
            if nodes.is_empty() && resources.is_empty() {
                Roster::forget(&name)
            } else {
                roster.save(&name)
            }
            self.with_roster(&name, |own| {
                let known = std::mem::replace(own, roster);
                own.merge(known);
            });
            inventory.nodes.extend(nodes);
            inventory.resources.extend(resources);
        }
        if let Some(name) = cluster.filter(|_| self.purges) {
            let is_left = |look: &Look| look.claim.is_none() && look.kept.iter().any(|it| it == name);
            let hosts = inventory.looks.iter().filter(|(_, look)| look.as_ref().is_ok_and(is_left));
            let labels = Labels::default().with(labels::CLUSTER, name);
            let kept = hosts.map(|(host, _)| Resource::new(KEPT, &host.to_string(), labels.clone()));
            inventory.resources.extend(Vec::from_iter(kept));
        }
        inventory
    }

    fn of_cluster(&self, inventory: &Inventory, name: &str, roster: &Roster) -> (Vec<Node>, Vec<Resource>) {
        let (claims, mut nodes, mut resources) = (inventory.claims(), Vec::<Node>::new(), Vec::new());
        for (id, (host, claim)) in claims.iter().filter(|(_, (_, it))| it.label(labels::CLUSTER) == name) {
            match claim.is_complete && roster.standing(id) == Standing::Member {
                true if claim.is_stopped => {
                    nodes.push(self.node(host, claim.labels.clone(), NodeState::Stopped))
                }
                true => nodes.push(self.node(host, claim.labels.clone(), NodeState::Running)),
                false => resources.push(Resource::new(UNRELEASED, &host.to_string(), claim.labels.clone())),
            }
        }
        for Member { id, number, host, private_ip, standing } in roster.members.iter().rev() {
            let Some(failure) = inventory.failure(host).filter(|_| !claims.contains_key(&**id)) else {
                continue;
            };
            let mut labels = roster.labels.clone().with(labels::CLUSTER, name);
            labels.0.retain(|key, _| ![labels::GPUS, labels::GPU_MODEL, labels::HOSTNAME].contains(&&**key));
            let labels = labels.with(ID, id).with(labels::NODE, number).with(PRIVATE_IP, private_ip);
            let is_listed = nodes.iter().any(|it| it.label(labels::HOST) == host.to_string())
                || resources.iter().any(|it| it.id == host.to_string());
            match standing {
                _ if is_listed => {}
                Standing::Member if nodes.iter().any(|it| it.number() == *number) => {}
                Standing::Member => {
                    let reason = Some(failure.message.clone());
                    nodes.push(Node { reason, ..self.node(host, labels, NodeState::Unreachable) });
                }
                Standing::Removed => resources.push(Resource::new(UNRELEASED, &host.to_string(), labels)),
                Standing::Released if self.purges => {
                    resources.push(Resource::new(KEPT, &host.to_string(), labels))
                }
                Standing::Released => {}
            }
        }
        (nodes, resources)
    }

    pub(super) fn node(&self, host: &Destination, labels: Labels, state: NodeState) -> Node {
        let private_ip = labels.get(PRIVATE_IP).and_then(|it| it.parse::<Ipv4Addr>().ok());
        Node {
            id: labels::fit(labels.get(ID).unwrap_or_default()),
            launch_index: 0,
            instance_type: "host".into(),
            market: Market::Local,
            zone: self.location.region.clone(),
            state,
            reason: None,
            ended_on_request: false,
            restarts_itself: false,
            remedy: None,
            spot_request: None,
            launched: labels.get(SINCE).and_then(|it| it.parse().ok()),
            ended: None,
            public_ip: None,
            private_ip: private_ip.map(Into::into),
            ssh: private_ip.map(|ip| (ip, SSH_PORT).into()),
            proxy: Some(self.client.proxy(host, SSH_PORT)),
            labels: labels.with(labels::HOST, host),
        }
    }

    /// A host that does not answer, and that no roster has, may have a cluster all the same.
    pub(super) fn check_unknown(&self, inventory: &Inventory, cluster: Option<&str>) -> Result<()> {
        let rosters = self.rosters();
        let is_known =
            |host: &Destination| rosters.values().flat_map(|it| &it.members).any(|it| it.host == *host);
        let unknown =
            inventory.looks.keys().filter(|host| !is_known(host)).filter_map(|it| inventory.failure(it));
        match cluster {
            Some(name) if rosters.contains_key(name) || !inventory.resources.is_empty() => {}
            Some(_) => {
                let kind = if self.flagged.is_empty() { Kind::Unavailable } else { Kind::Failed };
                unknown.cloned().reduce(Error::and).map_or(Ok(()), |error| Err(error.with_kind(kind)))?;
            }
            None if self.is_resolving() => {}
            None => unknown.for_each(|it| {
                self.events.warn_once(format!("{}; a cluster there is not listed", it.message))
            }),
        }
        Ok(())
    }
}
