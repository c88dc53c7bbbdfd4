//! From the name that a user gives, or leaves out, to a cluster.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::sync::Arc;

use futures::future::join_all;

use super::{Env, Found, Query, Search};
use crate::model::{Error, Kind, Location, Node, Result, error, names};
use crate::ports::Provider;

impl Env {
    /// The one that a flag such as `--local` names.
    pub(super) fn flagged_location(&self) -> Option<Location> {
        let providers = &self.config.providers;
        Some(providers.named(&self.provider.as_ref()?.0).ok()?.locate(&providers.settings, None))
    }

    /// Where the flags say to look; without any, everywhere that a cluster is likely to be.
    pub(super) fn locations(&self) -> Vec<Location> {
        let providers = &self.config.providers;
        let locate = |region| providers.locate(Some(region));
        if let Some(location) = self.flagged_location() {
            return vec![location];
        } else if !self.regions.is_empty() {
            return self.regions.iter().map(locate).collect();
        }
        let in_templates =
            self.config.file.cluster.values().flat_map(|layer| &layer.region).flat_map(|it| &it.0);
        let mut locations = BTreeSet::from_iter(in_templates.map(locate).chain(self.remembered(None)));
        for backend in &providers.backends {
            let is_covered = locations.iter().any(|it| it.provider == backend.capabilities());
            locations.extend(backend.usual_location(&providers.settings, is_covered));
        }
        locations.into_iter().collect()
    }

    /// Where this machine started clusters.
    pub(super) fn remembered(&self, name: Option<&str>) -> Vec<Location> {
        let records = self.records().into_iter().filter(|record| name.is_none_or(|name| record.name == name));
        records.filter_map(|record| self.config.providers.restore(&record.location, true)).collect()
    }

    pub(super) async fn search_all(&self) -> Search {
        Search::run(self, &self.locations(), Query::default()).await
    }

    /// What `list` gives in each location that answers. Two profiles may lead to one account, so `key` drops repeats.
    pub(super) async fn list_in<T, K: Ord>(
        &self,
        locations: &[Location],
        list: impl AsyncFn(&Arc<dyn Provider>) -> Result<Vec<T>>,
        key: impl Fn(&T) -> K,
    ) -> Result<Vec<T>> {
        let lists =
            error::all(join_all(locations.iter().map(async |it| list(&self.open(it).await?).await)).await)?;
        let mut seen = BTreeSet::new();
        Ok(lists.into_iter().flatten().filter(|it| seen.insert(key(it))).collect())
    }

    /// The same wherever a cluster is looked for, sorted by `key`. Also returns those locations in words.
    pub(super) async fn list_everywhere<T, K: Ord>(
        &self,
        list: impl AsyncFn(&Arc<dyn Provider>) -> Result<Vec<T>>,
        key: impl Fn(&T) -> K,
    ) -> Result<(Vec<T>, String)> {
        let search = self.search_all().await;
        search.failure().map_or(Ok(()), Err)?;
        let mut found = self.list_in(&search.searched, list, &key).await?;
        found.sort_by_key(key);
        Ok((found, search.locations()))
    }

    /// Each named cluster, or with no name the caller's only one.
    pub(super) async fn find_each(&self, names: &[String], remains: bool) -> Result<Vec<Found>> {
        let mut names: BTreeSet<Option<&str>> = names.iter().map(|name| Some(name.as_str())).collect();
        if names.is_empty() {
            names.insert(None);
        }
        error::all(join_all(names.into_iter().map(|name| self.find(name, remains))).await)
    }

    /// By a node's id, address or public DNS name, or else a cluster's master.
    pub(super) async fn find_node(&self, word: &str) -> Result<(Found, Node)> {
        let host = word.strip_prefix("ec2-").and_then(|rest| rest.split_once('.'));
        let from_dns = host.map(|(address, _)| address.replace('-', "."));
        let wanted = from_dns.as_deref().unwrap_or(word);
        let is_id = self.config.providers.backends.iter().any(|it| it.is_node_id(wanted));
        if !is_id && names::is_valid(wanted) {
            let found = self.find(Some(wanted), false).await?;
            return found.cluster.node("master").cloned().map(|master| (found, master));
        }
        let search = self.search_all().await;
        let (failure, locations) = (search.failure(), search.locations());
        let with_node = |found: Found| found.cluster.node(wanted).ok().cloned().map(|node| (found, node));
        let mut matches = search.found.into_iter().filter_map(with_node);
        let Some(first) = matches.next() else {
            let absence = Error::failed(format!("no cluster in {locations} has a node {word}"));
            let hint = "`gcluster listclusters` shows the nodes that gcluster launched";
            return Err(failure.unwrap_or(absence.hint(hint)));
        };
        let ambiguity = Error::usage(format!("more than one node is {word}")).hint("give its instance id");
        if matches.next().is_none() { Ok(first) } else { Err(ambiguity) }
    }

    /// The first word names the cluster if there is one of that name, and `least` words are left without it.
    pub(super) async fn find_leading<'a>(
        &self,
        words: &'a [OsString],
        least: usize,
    ) -> Result<(Found, &'a [OsString])> {
        let first = words.first().filter(|_| words.len() > least).and_then(|word| word.to_str());
        let Some(name) = first.filter(|name| names::is_valid(name)) else {
            return Ok((self.find_for_login(None).await?, words));
        };
        match self.find_for_login(Some(name)).await {
            Ok(found) => Ok((found, &words[1..])),
            Err(error) if error.kind == Kind::Usage => Err(error),
            Err(error) => Ok((self.find_for_login(None).await.map_err(|other| error.and(other))?, words)),
        }
    }

    /// The named cluster, or the caller's only one.
    pub(super) async fn find(&self, name: Option<&str>, remains: bool) -> Result<Found> {
        self.search_for(Query { name, remains, ..Query::default() }).await?.single(name, &self.events)
    }

    /// The same, for a command that logs in at once.
    pub(super) async fn find_for_login(&self, name: Option<&str>) -> Result<Found> {
        self.search_for(Query { name, for_login: true, ..Query::default() }).await?.single(name, &self.events)
    }

    pub(super) async fn search_for(&self, query: Query<'_>) -> Result<Search> {
        query.name.map(names::check_cluster).transpose()?;
        let query = Query { owners: query.name.is_none(), ..query };
        let remembered = self.remembered(query.name);
        let is_flagged = self.provider.is_some() || !self.regions.is_empty();
        // A cluster that is where it was left is found without waiting for any other location.
        if query.name.is_some() && !is_flagged && !remembered.is_empty() {
            let search = Search::run(self, &remembered, query).await;
            if !search.found.is_empty() {
                return Ok(search);
            }
        }
        Ok(Search::run(self, &self.locations(), query).await)
    }
}
