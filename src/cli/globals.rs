//! The flags of every command, and where they send it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use futures::future::join_all;

use crate::config::file::Layer;
use crate::config::values::{OneOrMore, Project, ProviderKind, Region};
use crate::config::{Config, Lineage, Template};
use crate::error::{self, Error, Result};
use crate::find::{Found, Query, Search};
use crate::provider::{Node, Place};
use crate::ui::{self, Volume};
use crate::{names, plugin, state};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// Default: $GCLUSTER_CONFIG, ./gcluster.toml, ~/.config/gcluster/config.toml, the built-in example
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The region; where a command only looks, several
    #[arg(long, global = true, value_delimiter = ',')]
    pub region: Vec<Region>,
    /// The AWS profile
    #[arg(long, global = true)]
    pub profile: Option<String>,
    /// The Google Cloud project
    #[arg(long, global = true)]
    pub project: Option<Project>,
    /// Use containers on this machine's Docker instead of a cloud
    #[arg(long, global = true)]
    pub local: bool,
    /// Print the result as one JSON document
    #[arg(long, global = true)]
    pub json: bool,
    /// Agree to whatever would be asked
    #[arg(long, short, global = true)]
    pub yes: bool,
    /// Also show all that nodes print
    #[arg(long, global = true, conflicts_with = "quiet")]
    pub verbose: bool,
    /// Show only results, warnings and errors
    #[arg(long, global = true)]
    pub quiet: bool,
}

/// The arguments of a command that takes nodes away.
#[derive(clap::Args)]
pub struct Targets {
    /// The clusters; not needed if you have only one
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Do not ask; the same as --yes
    #[arg(short, long)]
    pub confirm: bool,
}

impl Globals {
    pub fn volume(&self) -> Volume {
        match (self.quiet, self.verbose) {
            (true, _) => Volume::Quiet,
            (_, true) => Volume::Verbose,
            _ => Volume::Normal,
        }
    }

    pub fn refuse_json(&self, command: &str) -> Result<()> {
        match self.json {
            true => Err(Error::usage(format!("`{command}` has no JSON output")).hint("remove --json")),
            false => Ok(()),
        }
    }

    pub fn config(&self) -> Result<Config> {
        Config::load(self.config.as_deref())
    }

    /// For commands that must work whatever state the config is in.
    pub fn lenient_config(&self) -> Config {
        let (config, fault) = Config::load_leniently(self.config.as_deref());
        if let Some(fault) = fault {
            ui::warn(format!("the config has a fault, which `gcluster show` points out: {}", fault.message));
        }
        config
    }

    /// What these flags change in any template.
    pub fn layer(&self) -> Layer {
        Layer {
            provider: self.local.then_some(ProviderKind::Local),
            region: (!self.region.is_empty()).then(|| OneOrMore(self.region.clone())),
            ..Layer::default()
        }
    }

    /// The named template or the default one, checked with its plugins, and its name.
    pub fn template(&self, config: &Config, name: Option<&str>) -> Result<(String, Template)> {
        let name = name.map_or_else(|| config.default_template(), Ok)?;
        let lineage = Lineage::of(config, name)?;
        let template = lineage.resolve(&self.layer())?;
        plugin::load_all(config, &template, &|error| lineage.at("plugins", error))?;
        Ok((name.to_owned(), template))
    }

    pub fn ec2_place(&self, config: &Config, region: Option<&Region>) -> Place {
        Place {
            provider: ProviderKind::Ec2,
            region: region.or(config.file.aws.region.as_ref()).map(ToString::to_string).unwrap_or_default(),
            profile: self.profile.clone().or(config.file.aws.profile.clone()),
            project: None,
        }
    }

    fn gcp_place(&self, config: &Config, region: Option<&Region>) -> Place {
        let table = config.file.gcp.clone().unwrap_or_default();
        Place {
            provider: ProviderKind::Gcp,
            region: region.cloned().or(table.region).map(|it| it.0).unwrap_or_default(),
            profile: None,
            project: self.project.clone().or(table.project).map(|it| it.0),
        }
    }

    /// A region's name tells its cloud.
    pub fn place_in(&self, config: &Config, region: &Region) -> Place {
        match region.provider() {
            ProviderKind::Gcp => self.gcp_place(config, Some(region)),
            _ => self.ec2_place(config, Some(region)),
        }
    }

    /// Google Cloud is looked at only for those who have named it.
    pub fn usual_gcp_place(&self, config: &Config) -> Option<Place> {
        (self.project.is_some() || config.file.gcp.is_some()).then(|| self.gcp_place(config, None))
    }

    pub fn place_of(&self, config: &Config, template: &Template) -> Place {
        match template.provider {
            ProviderKind::Local => Place::local(),
            ProviderKind::Ec2 => self.ec2_place(config, template.region.first()),
            ProviderKind::Gcp => self.gcp_place(config, template.region.first()),
        }
    }

    /// Where the flags say to look; without any, everywhere that a cluster is likely to be.
    pub fn places(&self, config: &Config) -> Vec<Place> {
        if self.local {
            return vec![Place::local()];
        }
        if !self.region.is_empty() {
            return self.region.iter().map(|region| self.place_in(config, region)).collect();
        }
        let mut places = vec![Place::local(), self.ec2_place(config, None)];
        let in_templates =
            config.file.cluster.values().flat_map(|layer| &layer.region).flat_map(|regions| &regions.0);
        places.extend(in_templates.map(|region| self.place_in(config, region)));
        places.extend(self.remembered(None));
        // A [gcp] table may leave the region to its templates.
        let has_gcp = places.iter().any(|place| place.provider == ProviderKind::Gcp);
        places.extend(self.usual_gcp_place(config).filter(|place| !has_gcp || !place.region.is_empty()));
        places.sort();
        places.dedup();
        places
    }

    /// Where this machine started clusters.
    pub fn remembered(&self, name: Option<&str>) -> Vec<Place> {
        let records =
            state::records().into_iter().filter(|record| name.is_none_or(|name| record.name == name));
        let with_profile = |place: Place| match place.provider {
            ProviderKind::Local => place,
            ProviderKind::Ec2 => Place { profile: self.profile.clone().or(place.profile), ..place },
            ProviderKind::Gcp => {
                Place { project: self.project.clone().map(|it| it.0).or(place.project), ..place }
            }
        };
        records.map(|record| with_profile(record.place)).collect()
    }

    /// Each named cluster, or with no name the caller's only one.
    pub async fn find_each(&self, config: &Config, names: &[String], remains: bool) -> Result<Vec<Found>> {
        let mut names: BTreeSet<Option<&str>> = names.iter().map(|name| Some(name.as_str())).collect();
        if names.is_empty() {
            names.insert(None);
        }
        error::all(join_all(names.into_iter().map(|name| self.find(config, name, remains))).await)
    }

    /// By a node's id, address or public DNS name, or else a cluster's master.
    pub async fn find_node(&self, config: &Config, word: &str) -> Result<(Found, Node)> {
        let from_dns = word
            .strip_prefix("ec2-")
            .and_then(|rest| rest.split_once('.'))
            .map(|(address, _)| address.replace('-', "."));
        let wanted = from_dns.as_deref().unwrap_or(word);
        let is_id = wanted.starts_with("i-")
            || (wanted.len() == 12 && wanted.chars().all(|c| c.is_ascii_hexdigit()))
            || (wanted.starts_with("gc-")
                && wanted.rsplit('-').nth(1).is_some_and(|it| names::number(it).is_some()));
        if !is_id && names::is_valid(wanted) {
            let found = self.find(config, Some(wanted), false).await?;
            return found.cluster.node("master").cloned().map(|master| (found, master));
        }
        let search = Search::run(&self.places(config), config, Query::default()).await;
        let (failure, places) = (search.failure(), search.places());
        let mut holders = search
            .found
            .into_iter()
            .filter_map(|found| found.cluster.node(wanted).ok().cloned().map(|node| (found, node)));
        match (holders.next(), holders.next()) {
            (Some(only), None) => Ok(only),
            (Some(_), _) => {
                Err(Error::usage(format!("more than one node is {word}")).hint("give its instance id"))
            }
            (None, _) => Err(failure.unwrap_or_else(|| {
                Error::failed(format!("no cluster in {places} has a node {word}"))
                    .hint("`gcluster listclusters` shows the nodes that gcluster launched")
            })),
        }
    }

    /// The first word names the cluster if there is one of that name, and `least` words are left without it.
    pub async fn find_leading<'a>(
        &self,
        config: &Config,
        words: &'a [OsString],
        least: usize,
    ) -> Result<(Found, &'a [OsString])> {
        let first = words.first().filter(|_| words.len() > least).and_then(|word| word.to_str());
        let named = match first.filter(|name| names::is_valid(name)) {
            Some(name) => self.find_to_enter(config, Some(name)).await,
            None => return Ok((self.find_to_enter(config, None).await?, words)),
        };
        match named {
            Ok(found) => Ok((found, &words[1..])),
            Err(error) if error.kind == error::Kind::Usage => Err(error),
            Err(error) => {
                Ok((self.find_to_enter(config, None).await.map_err(|other| error.and(other))?, words))
            }
        }
    }

    /// The named cluster, or the caller's only one.
    pub async fn find(&self, config: &Config, name: Option<&str>, remains: bool) -> Result<Found> {
        self.find_one(config, Query { name, owners: name.is_none(), remains, to_enter: false }).await
    }

    /// The same, for a command that logs in at once.
    pub async fn find_to_enter(&self, config: &Config, name: Option<&str>) -> Result<Found> {
        self.find_one(config, Query { name, owners: name.is_none(), remains: false, to_enter: true }).await
    }

    async fn find_one(&self, config: &Config, query: Query<'_>) -> Result<Found> {
        let name = query.name;
        name.map(names::check_cluster).transpose()?;
        let remembered = self.remembered(name);
        // A cluster that is where it was left is found without waiting for any other place.
        if name.is_some() && !self.local && self.region.is_empty() && !remembered.is_empty() {
            let search = Search::run(&remembered, config, query).await;
            if !search.found.is_empty() {
                return search.single(name);
            }
        }
        Search::run(&self.places(config), config, query).await.single(name)
    }
}

/// For words that flags may stand between, which the parser cannot count.
pub fn check_count<T>(words: &[T], allowed: RangeInclusive<usize>, usage: &str) -> Result<()> {
    if allowed.contains(&words.len()) {
        return Ok(());
    }
    let fault = if words.len() < *allowed.start() { "few" } else { "many" };
    Err(Error::usage(format!("too {fault} arguments")).hint(format!("usage: gcluster {usage}")))
}
