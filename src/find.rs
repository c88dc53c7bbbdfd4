//! Looking for clusters in several places, without ever taking "could not look" for "not there".

use std::sync::Arc;

use futures::future::join_all;

use crate::cluster::Cluster;
use crate::config::Config;
use crate::config::values::Source;
use crate::error::{Error, Kind, Result};
use crate::provider::{self, Place, Provider, labels};
use crate::state::{self, Record};
use crate::ui;

#[derive(Clone, Copy, Default)]
pub struct Query<'a> {
    pub name: Option<&'a str>,
    /// Also learn whether each cluster is the caller's.
    pub owners: bool,
    /// Also find clusters that have no node left, but something else.
    pub remains: bool,
    /// A login follows.
    pub to_enter: bool,
}

pub struct Found {
    pub cluster: Cluster,
    pub provider: Arc<dyn Provider>,
    pub mine: bool,
}

#[derive(Default)]
pub struct Search {
    pub found: Vec<Found>,
    pub searched: Vec<Place>,
    /// Providers that are not set up on this machine.
    pub skipped: Vec<(Place, Error)>,
    pub failed: Vec<(Place, Error)>,
}

impl Search {
    pub async fn run(places: &[Place], config: &Config, query: Query<'_>) -> Self {
        let records = state::records();
        let outcomes = join_all(places.iter().map(|place| look(place, config, query, &records))).await;
        let mut search = Self::default();
        for (place, outcome) in places.iter().cloned().zip(outcomes) {
            let used_here = records.iter().any(|record| record.place.provider == place.provider);
            match outcome {
                Ok((place, found)) => search.add(place, found),
                Err(error) if error.kind == Kind::Unavailable && !used_here => {
                    search.skipped.push((place, error))
                }
                Err(error) => search.failed.push((place, error)),
            }
        }
        if search.searched.is_empty() && search.failed.is_empty() {
            search.failed.append(&mut search.skipped);
        }
        search
    }

    fn add(&mut self, place: Place, found: Vec<Found>) {
        if self.searched.contains(&place) {
            return;
        }
        self.searched.push(place);
        // Two profiles may lead to one account.
        let identity = |found: &Found| {
            let Cluster { name, place, nodes } = &found.cluster;
            (name.clone(), place.region.clone(), nodes.first().map(|node| node.id.clone()))
        };
        for new in found {
            if !self.found.iter().any(|old| identity(old) == identity(&new)) {
                self.found.push(new);
            }
        }
    }

    pub fn places(&self) -> String {
        self.searched.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ")
    }

    pub fn failure(&self) -> Option<Error> {
        let mut seen = Vec::new();
        let distinct = self.failed.iter().filter(|(_, error)| {
            let repeated = seen.contains(&&error.message);
            seen.push(&error.message);
            !repeated
        });
        let errors = distinct.map(|(place, error)| Error {
            message: format!("cannot look in {place}: {}", error.message),
            ..error.clone()
        });
        errors.reduce(Error::and)
    }

    pub fn skipped_notes(&self) -> Vec<String> {
        let notes = self.skipped.iter().map(|(place, error)| {
            let remedy = error.hints.first().map(|hint| format!("; {hint}")).unwrap_or_default();
            format!("{place} was not searched: {}{remedy}", error.message)
        });
        notes.collect()
    }

    /// The cluster of that name, or with no name the caller's only one.
    pub fn single(mut self, name: Option<&str>) -> Result<Found> {
        let describe = |found: &Found| {
            let cluster = &found.cluster;
            let owner = if found.mine || name.is_some() {
                String::new()
            } else {
                format!(", owned by {}", cluster.label(labels::OWNER))
            };
            format!("{} in {}{owner}", cluster.name, cluster.place)
        };
        let listing: Vec<String> = self.found.iter().map(describe).collect();
        self.found.retain(|found| name.is_some() || found.mine);
        // What is already on its way out does not make a live cluster ambiguous.
        if name.is_none() && self.found.iter().any(|found| found.cluster.is_alive()) {
            self.found.retain(|found| found.cluster.is_alive());
        }
        match (self.failure(), name, self.found.len()) {
            (Some(failure), None, _) | (Some(failure), _, 0) => return Err(failure),
            (Some(failure), ..) => ui::warn(failure.message),
            (None, ..) => {}
        }
        let error = match (self.found.len(), name) {
            (1, _) => return Ok(self.found.remove(0)),
            (0, Some(name)) => Error::failed(format!("there is no cluster {name} in {}", self.places()))
                .details(self.skipped_notes())
                .hint("`gcluster listclusters` shows what there is; --region and --profile look elsewhere"),
            (0, None) => Error::failed(format!("you have no cluster in {}", self.places()))
                .details(self.skipped_notes())
                .hint("`gcluster start NAME` starts one; --region and --profile look elsewhere"),
            (_, Some(name)) => Error::usage(format!("more than one cluster is called {name}"))
                .hint("pick one with --local, --region or --profile"),
            (count, None) => {
                Error::usage(format!("you have {count} clusters")).hint("name the one that you mean")
            }
        };
        Err(error.details(listing))
    }
}

async fn look(
    place: &Place,
    config: &Config,
    query: Query<'_>,
    records: &[Record],
) -> Result<(Place, Vec<Found>)> {
    let provider = provider::open(place, config).await?;
    // Only a record here can tell in advance that this machine's address is wanted.
    let admits_caller = |record: &Record| {
        record.place == *provider.place()
            && query.name.is_none_or(|name| name == record.name)
            && record.template.ssh_from.contains(&Source::Auto)
    };
    let foresee = async {
        if query.to_enter && records.iter().any(admits_caller) {
            provider.foresee_admission(query.name).await;
        }
        Ok(())
    };
    let (nodes, owner, resources, ()) = tokio::try_join!(
        provider.observe(query.name),
        async { if query.owners { provider.owner().await } else { Ok(String::new()) } },
        async { if query.remains { provider.resources(query.name).await } else { Ok(Vec::new()) } },
        foresee,
    )?;
    let place = provider.place().clone();
    let found = |mine, cluster| Found { cluster, provider: provider.clone(), mine };
    let clusters = Cluster::group(&place, nodes).into_iter();
    let mut all: Vec<Found> =
        clusters.map(|cluster| found(cluster.label(labels::OWNER) == owner, cluster)).collect();
    for resource in resources {
        let name = resource.labels.get(labels::CLUSTER).unwrap_or_default();
        if !all.iter().any(|known| known.cluster.name == name) {
            let mine = resource.labels.get(labels::OWNER) == Some(&owner);
            all.push(found(mine, Cluster::new(name, &place, Vec::new())));
        }
    }
    Ok((place, all))
}
