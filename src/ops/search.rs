//! Looking for clusters in several locations, without ever taking "could not look" for "not there".

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::Env;
use crate::model::{Cluster, ClusterState, Error, IngressSource, Kind, Location, Record, Result, labels};
use crate::ports::{Events, Provider};

#[derive(Clone, Copy, Default)]
pub struct Query<'a> {
    pub name: Option<&'a str>,
    /// Also learn whether each cluster is the caller's.
    pub owners: bool,
    /// Also find clusters that have no node left, but something else.
    pub remains: bool,
    /// A login follows.
    pub for_login: bool,
}

#[derive(Clone)]
pub struct Found {
    pub cluster: Cluster,
    pub provider: Arc<dyn Provider>,
    pub mine: bool,
}

impl Found {
    /// Listings may take a moment to show that a cluster is ready.
    pub async fn once_ready(provider: &Arc<dyn Provider>, name: &str) -> Result<Self> {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let cluster = provider.cluster(name).await?;
            match cluster.state() {
                ClusterState::Ready => return Ok(Self { cluster, provider: provider.clone(), mine: true }),
                state if Instant::now() > deadline => {
                    return Err(Error::failed(format!("{name} was ready, and now is {state}"))
                        .hint("a spot node may have been reclaimed; run this again"));
                }
                _ => sleep(provider.capabilities().poll_interval).await,
            }
        }
    }
}

pub enum Lookup {
    Found(Box<Cluster>),
    Absent,
    /// It may be where the search failed.
    Unknown(Error),
}

#[derive(Default)]
pub struct Search {
    pub found: Vec<Found>,
    pub searched: Vec<Location>,
    /// Providers that are not set up on this machine.
    pub skipped: Vec<(Location, Error)>,
    pub failed: Vec<(Location, Error)>,
}

impl Search {
    pub async fn run(env: &Env, locations: &[Location], query: Query<'_>) -> Self {
        let records = env.records();
        let outcomes = join_all(locations.iter().map(|location| look(env, location, query, &records))).await;
        let mut search = Self::default();
        for (location, outcome) in locations.iter().cloned().zip(outcomes) {
            let used_here = records.iter().any(|record| record.location.provider.0 == location.provider.name);
            let is_skipped = |error: &Error| error.kind == Kind::Unavailable && !used_here;
            match outcome {
                Ok((location, found)) => search.add(location, found),
                Err(error) if is_skipped(&error) => search.skipped.push((location, error)),
                Err(error) => search.failed.push((location, error)),
            }
        }
        if search.searched.is_empty() && search.failed.is_empty() {
            search.failed.append(&mut search.skipped);
        }
        search
    }

    fn add(&mut self, location: Location, found: Vec<Found>) {
        if self.searched.contains(&location) {
            return;
        }
        self.searched.push(location);
        // Two profiles may lead to one account.
        let identity = |found: &Found| {
            let Cluster { name, location, nodes } = &found.cluster;
            (name.clone(), location.region.clone(), nodes.first().map(|node| node.id.clone()))
        };
        for new in found {
            if !self.found.iter().any(|old| identity(old) == identity(&new)) {
                self.found.push(new);
            }
        }
    }

    pub fn locations(&self) -> String {
        self.searched.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ")
    }

    pub fn failure(&self) -> Option<Error> {
        let mut seen = BTreeSet::new();
        let distinct = self.failed.iter().filter(|(_, error)| seen.insert(error.message.clone()));
        let errors = distinct.map(|(location, error)| Error {
            message: format!("cannot look in {location}: {}", error.message),
            ..error.clone()
        });
        errors.reduce(Error::and)
    }

    /// The first cluster that has nodes.
    pub fn live_cluster(&self) -> Lookup {
        match self.found.iter().find(|found| found.cluster.is_alive()) {
            Some(found) => Lookup::Found(found.cluster.clone().into()),
            None => self.failure().map_or(Lookup::Absent, Lookup::Unknown),
        }
    }

    pub fn skipped_notes(&self) -> Vec<String> {
        let notes = self.skipped.iter().map(|(location, error)| {
            let remedy = error.hints.first().map(|hint| format!("; {hint}")).unwrap_or_default();
            format!("{location} was not searched: {}{remedy}", error.message)
        });
        notes.collect()
    }

    /// The cluster of that name, or with no name the caller's only one.
    pub fn single(mut self, name: Option<&str>, events: &Events) -> Result<Found> {
        let describe = |Found { cluster, mine, .. }: &Found| {
            let owner = format!(", owned by {}", cluster.label(labels::OWNER));
            let owner = if *mine || name.is_some() { "" } else { &owner };
            format!("{} in {}{owner}", cluster.name, cluster.location)
        };
        let listing: Vec<String> = self.found.iter().map(describe).collect();
        self.found.retain(|found| name.is_some() || found.mine);
        // What is already on its way out does not make a live cluster ambiguous.
        if name.is_none() && self.found.iter().any(|found| found.cluster.is_alive()) {
            self.found.retain(|found| found.cluster.is_alive());
        }
        match (self.failure(), name, self.found.len()) {
            (Some(failure), None, _) | (Some(failure), _, 0) => return Err(failure),
            (Some(failure), ..) => events.warn(failure.message),
            (None, ..) => {}
        }
        let error = match (self.found.len(), name) {
            (1, _) => return Ok(self.found.remove(0)),
            (0, Some(name)) => Error::failed(format!("there is no cluster {name} in {}", self.locations()))
                .details(self.skipped_notes())
                .hint("`gcluster listclusters` shows what there is; --region, --profile and --hosts look elsewhere"),
            (0, None) => Error::failed(format!("you have no cluster in {}", self.locations()))
                .details(self.skipped_notes())
                .hint("`gcluster start NAME` starts one; --region, --profile and --hosts look elsewhere"),
            (_, Some(name)) => Error::usage(format!("more than one cluster is called {name}"))
                .hint("pick one with --local, --region or --profile"),
            (count, None) => {
                Error::usage(format!("you have {count} clusters")).hint("name the one that you mean")
            }
        };
        Err(error.details(listing))
    }
}

/// A location as its provider names it, and the clusters there.
type Findings = (Location, Vec<Found>);

async fn look(env: &Env, location: &Location, query: Query<'_>, records: &[Record]) -> Result<Findings> {
    let provider = env.open(location).await?;
    // Only a record here can tell in advance that this machine's address is wanted.
    let allows_this_machine = |record: &Record| {
        record.location == provider.location().saved()
            && query.name.is_none_or(|name| name == record.name)
            && record.template.ssh_from.contains(&IngressSource::Auto)
    };
    let prefetch = async {
        let is_wanted = query.for_login && records.iter().any(allows_this_machine);
        if let Some(firewall) = provider.firewall().filter(|_| is_wanted) {
            firewall.prefetch_rules(query.name).await;
        }
        Ok(())
    };
    let (nodes, owner, resources, ()) = tokio::try_join!(
        provider.list(query.name),
        async { if query.owners { provider.owner().await } else { Ok(String::new()) } },
        async { if query.remains { provider.resources(query.name).await } else { Ok(Vec::new()) } },
        prefetch,
    )?;
    let location = provider.location().clone();
    let found = |mine, cluster| Found { cluster, provider: provider.clone(), mine };
    let clusters = Cluster::group(&location, nodes).into_iter();
    let mut all: Vec<Found> =
        clusters.map(|cluster| found(cluster.label(labels::OWNER) == owner, cluster)).collect();
    for resource in resources {
        let name = resource.labels.get(labels::CLUSTER).unwrap_or_default();
        if !all.iter().any(|known| known.cluster.name == name) {
            let mine = resource.labels.get(labels::OWNER) == Some(&owner);
            all.push(found(mine, Cluster::new(name, &location, Vec::new())));
        }
    }
    Ok((location, all))
}
