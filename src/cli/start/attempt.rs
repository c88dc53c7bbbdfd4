//! A `start` in one place.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::json;
use tokio::time::Instant;

use super::Args;
use super::resume::Footing;
use crate::cli::{Globals, login, ssh_config, watch};
use crate::cluster::Cluster;
use crate::config::Config;
use crate::engine::{self, Interrupts, Program, Start, Teardown, baked, volumes};
use crate::error::{Error, Kind, Result};
use crate::find::{Query, Search};
use crate::head_start::head_start;
use crate::plan::{Ladder, Present};
use crate::provider::{self, Node, NodeState, Place, Provider, Site, labels};
use crate::state::{self, Folder, Record};
use crate::ui::plan::Plan;
use crate::ui::{self, Stopwatch};
use crate::{money, names, plugin};

pub const DOLLARS_WORTH_ASKING: f64 = 10.0;
pub const LEAST_USEFUL_SECONDS: i64 = 180;

pub struct Attempt<'a> {
    pub globals: &'a Globals,
    pub args: &'a Args,
    pub config: &'a Config,
    pub name: &'a str,
    /// What the config and the flags describe; None to go only by the cluster's own record.
    pub wanted: Option<&'a Record>,
    /// When the nodes were told to reboot.
    pub rebooted: Option<Instant>,
    /// Another region is listed after this one.
    pub may_move_on: bool,
}

/// What the first look at a place has found, beside the cluster itself.
struct Scene<'a> {
    owner: &'a str,
    others: Vec<Cluster>,
    /// Of the template that is to be started, if that is under way.
    survey: Option<BoxFuture<'a, Result<Box<dyn Site>>>>,
}

impl Attempt<'_> {
    pub async fn run(&self, place: &Place) -> Result<()> {
        let (stopwatch, name) = (Stopwatch::start(), self.name);
        let provider = provider::open(place, self.config).await?;
        let (provider, place) = (&*provider, provider.place());
        let folder = Folder::of(place, name)?;
        if folder.record().is_none() {
            place.check_supported()?;
        }
        let _lock = if self.args.dry_run { None } else { Some(folder.lock(name)?) };

        let look = async { tokio::try_join!(self.observe_at_rest(provider), provider.owner()) };
        // A cluster that this machine has no record of is most likely new.
        let (seen, survey) = match self.wanted.filter(|_| place.is_cloud() && folder.record().is_none()) {
            Some(wanted) => {
                let (seen, survey) = head_start(look, provider.survey(&wanted.template)).await;
                (seen, Some(survey))
            }
            None => (look.await, None),
        };
        let (all, owner) = seen?;
        let (listed, others): (Vec<Node>, Vec<Node>) =
            all.into_iter().partition(|node| node.cluster() == name);
        let cluster = Cluster::new(name, place, listed.clone());
        let begun = folder.record().filter(|_| !folder.journal().unseen(&listed).is_empty());
        let exists = cluster.is_alive();
        let survey = survey.filter(|_| !exists && begun.is_none());
        let footing = match exists {
            true => self.resume(provider, &cluster, listed).await?,
            false if self.args.no_create => {
                return Err(Error::failed(format!("there is no cluster {name} in {place}"))
                    .hint("remove -x to launch it"));
            }
            false => {
                self.refuse_namesake(place).await?;
                self.afresh(begun, listed).await?
            }
        };
        let woken =
            cluster.master().filter(|master| master.state == NodeState::Stopped && footing.helm.is_some());
        let owner = if exists { cluster.label(labels::OWNER) } else { &owner };
        let others = Cluster::group(place, others.into_iter().filter(Node::is_alive).collect());
        let outcome =
            self.carry_out(provider, &folder, footing, Scene { owner, others, survey }, stopwatch).await;
        match (outcome, woken) {
            (Err(error), Some(_)) => {
                Err(error
                    .hint(format!("the master was booted for this; `gcluster stop {name}` stops it again")))
            }
            (outcome, _) => outcome,
        }
    }

    async fn carry_out(
        &self,
        provider: &dyn Provider,
        folder: &Folder,
        footing: Footing,
        Scene { owner, others, survey }: Scene<'_>,
        mut stopwatch: Stopwatch,
    ) -> Result<()> {
        let (globals, args, name, place) = (self.globals, self.args, self.name, provider.place());
        let Footing { mut record, dialer, helm, listed } = footing;
        record.place = place.clone();
        record.make_secrets();
        (record.login_key, record.login_key_label) =
            (dialer.login.key.to_openssh()?, dialer.login.key.fingerprint());
        (record.is_bare, record.ceiling) = (args.create_only, record.template.max_nodes.unwrap_or_default());
        let nodes: Vec<Node> = listed.iter().filter(|node| node.is_alive()).cloned().collect();
        let unseen = folder.journal().unseen_of(&record, &listed);
        let is_new = nodes.is_empty() && unseen.is_empty();

        let plugins = if args.create_only { &[] } else { &record.plugins[..] };
        let survey = async {
            let movable = |error: &Error| self.may_move_on && is_new && error.kind == Kind::Usage;
            let plain = match survey {
                Some(begun) => begun,
                None => provider.survey(&record.template),
            };
            baked::survey(provider, &record.template, plugins, owner, plain)
                .await
                .map_err(|error| if movable(&error) { Error { kind: Kind::NoRoom, ..error } } else { error })
        };
        let locate = volumes::locate(provider, &record.template, name, owner);
        let ((site, baked), volumes, ()) =
            tokio::try_join!(survey, locate, plugin::check_downloads(plugins))?;
        let healer = match &site.survey().master {
            Some(master) if record.template.heal && (self.wanted.is_some() || helm.is_none()) => {
                Some(Program::choose(&record.template, master).await?)
            }
            _ => None,
        };
        let run = names::random_id()[..16].to_owned();
        let mut present = engine::present(&nodes, &run);
        let mut ladder = Ladder::new(&record.template, &site.survey().offers, &present)?;
        if let Some(volume) = volumes.iter().flatten().find(|volume| !ladder.pin(&volume.zone)) {
            return Err(Error::usage(format!("the volume {} is in {}, where these nodes cannot be", volume.id, volume.zone))
                .hint("a volume attaches only in its own zone: remove `zone` and `subnet`, or choose types that are sold there"));
        }
        let coming = ladder.dearest(&present, |offer| offer.bound.unwrap_or_default());
        let cut_off = money::reckon(provider, &record, coming).await?;
        // Nodes power off a little early, and what they leave over is not worth starting for.
        let was_cut_off = helm.as_ref().is_some_and(|helm| helm.witness.last_cut_off.is_some());
        let least = if was_cut_off && args.limits == Default::default() { LEAST_USEFUL_SECONDS } else { 0 };
        cut_off.map(|cut_off| cut_off.check(&record, provider.now() + least)).transpose()?;
        for launch in &unseen {
            let node = |number| Present { number, zone: launch.offer.zone.clone(), expendable: false };
            present.extend((launch.first..launch.first + launch.count).map(node));
        }
        let launches = ladder.forecast(&present)?;
        if let Some((gap, _)) = launches.first().filter(|_| args.no_create) {
            let missing = names::nodes(gap.first, gap.count);
            return Err(
                Error::failed(format!("{name} lacks {missing}")).hint("remove -x to launch what is missing")
            );
        }
        let mut notes = [&site.survey().notes[..], &baked].concat();
        notes.extend(
            record
                .template
                .volumes
                .iter()
                .zip(&volumes)
                .map(|(spec, found)| ui::plan::volume_note(spec, found.as_ref())),
        );
        notes.push(ui::limits::describe(&record.template, cut_off.as_ref(), provider.now()));
        let plan = Plan {
            cluster: name,
            template: &record.template_name,
            place,
            launches: &launches,
            ladder: &ladder,
            dearest: ladder.dearest(&present, |offer| offer.floor),
            plugins: plugins.iter().map(|plugin| plugin.name.as_str()).collect(),
            notes,
        };
        site.survey().warnings(plugins).iter().filter(|_| !args.is_internal).for_each(ui::warn);
        if args.dry_run && args.is_internal {
            ui::notice(plan.to_text());
            return Ok(());
        } else if args.dry_run {
            let preview = |offer: &_| site.preview(name, offer);
            return if globals.json { ui::json(&plan.to_json(preview)) } else { ui::result(plan.to_text()) };
        }
        stopwatch.lap("prepare");
        match self.doubts(&plan, cut_off.is_some(), is_new, &others) {
            // It has shown the plan, and asked.
            _ if record.template_name == labels::SELFTEST => {}
            doubts if doubts.is_empty() || globals.yes => ui::status(plan.to_text()),
            doubts => {
                ui::notice(plan.to_text());
                ui::confirm(&doubts, "Launch?")?;
                stopwatch.skip();
            }
        }

        // While nothing bills yet.
        for volume in volumes.iter().flatten() {
            provider.store().reclaim(volume).await?;
        }
        let mut start = Start {
            provider,
            site: &*site,
            ladder,
            record,
            folder,
            dialer,
            helm,
            owner,
            run,
            nodes,
            unseen,
            retired: Vec::new(),
            refusals: Vec::new(),
            cut_off,
            run_plugins: !args.create_only,
            keep_on_failure: args.keep_on_failure,
            poll_interval: args.refresh_interval.map_or(provider.poll_interval(), Duration::from_secs),
            rates: BTreeMap::new(),
            stopwatch,
            settled: None,
            healer,
            home_free_kb: None,
        };
        let cluster = start.run(&Interrupts::catch()?).await?;
        if args.is_internal {
            return Ok(());
        }
        ssh_config::refresh(&cluster, Some(&start.dialer.login));
        if start.record.template.heal && site.survey().master.is_none() {
            watch::heal_from_here(&cluster, self.config.path.as_deref()).await?;
        }
        self.report(&cluster, &start)?;
        match args.login_master {
            true => login::hand_over(&cluster, "master", &start.dialer.login, &login::Args::default(), &[]),
            false => Ok(()),
        }
    }

    /// All clusters' nodes, once none of this one's is stopping: such a node cannot be started.
    async fn observe_at_rest(&self, provider: &dyn Provider) -> Result<Vec<Node>> {
        let (deadline, mut waiting) = (Instant::now() + Teardown::DEADLINE, None);
        loop {
            let nodes = provider.observe(None).await?;
            let Some(node) =
                nodes.iter().find(|node| node.cluster() == self.name && node.state == NodeState::Stopping)
            else {
                return Ok(nodes);
            };
            if Instant::now() > deadline {
                return Err(Error::failed(format!("{} of {} is still stopping", node.name(), self.name))
                    .hint("run this again later"));
            }
            waiting
                .get_or_insert_with(ui::Waiting::new)
                .set(&format!("Waiting for {} to finish stopping", node.name()));
            tokio::time::sleep(provider.poll_interval()).await;
        }
    }

    /// Someone who forgets `--local` or `--region` while repairing a cluster must not get a second one.
    async fn refuse_namesake(&self, place: &Place) -> Result<()> {
        let (name, mut elsewhere) = (self.name, self.globals.remembered(Some(self.name)));
        // Under the profile or project that it was started with, too: this machine keeps one record for both.
        elsewhere.extend(state::records().into_iter().filter(|it| it.name == name).map(|it| it.place));
        elsewhere.dedup();
        elsewhere.retain(|other| other != place);
        let search =
            Search::run(&elsewhere, self.config, Query { name: Some(name), ..Query::default() }).await;
        let Some(found) = search.found.iter().find(|found| found.cluster.is_alive()) else {
            return Ok(());
        };
        let there = &found.cluster.place;
        Err(Error::usage(format!("there is already a cluster {name}, in {there}"))
            .hint(format!("add `{}` to repair that one, or choose another name", there.flags())))
    }

    /// The reasons to ask before launching.
    fn doubts(&self, plan: &Plan, is_limited: bool, is_new: bool, others: &[Cluster]) -> Vec<String> {
        let (name, templates, mut doubts) = (self.name, &self.config.file.cluster, Vec::new());
        if is_new && self.config.path.is_none() && !self.args.is_internal && !plan.place.is_local() {
            doubts.push(
                "You have no config, so this is the built-in example; `gcluster init` writes it out to edit."
                    .to_owned(),
            );
        }
        if plan.dearest > DOLLARS_WORTH_ASKING && !is_limited {
            doubts.push(format!(
                "This can cost {} an hour, and has neither a budget nor a max_lifetime.",
                ui::dollars(plan.dearest)
            ));
        }
        if is_new && !templates.contains_key(name) && !self.args.is_internal {
            let running = others.iter().map(|cluster| ("running cluster", &cluster.name));
            let known = templates.keys().map(|template| ("template", template)).chain(running);
            let near = known.filter(|(_, other)| strsim::damerau_levenshtein(name, other) == 1);
            doubts.extend(
                near.map(|(kind, other)| format!("{name} is one typo away from the {kind} {other}.")),
            );
        }
        doubts
    }

    fn report(&self, cluster: &Cluster, start: &Start) -> Result<()> {
        let (name, template) = (self.name, &start.record.template);
        ui::clusters::warn_if_short(cluster, template);
        let free_gb = start.home_free_kb.map(|kb| kb >> 20);
        if self.globals.json {
            let mut document = ui::clusters::to_json(cluster, None);
            document["seconds"] =
                start.stopwatch.seconds().map(|(name, seconds)| (name, json!(seconds))).collect();
            document["home_free_gb"] = json!(free_gb);
            return ui::json(&document);
        }
        ui::result(ui::clusters::node_table(cluster, None))?;
        ui::result(format!("{name} is ready after {}.", start.stopwatch.summary()))?;
        let rates: Option<Vec<_>> =
            cluster.nodes.iter().map(|node| start.rates.get(&node.id).copied()).collect();
        if let Some(rates) = rates.filter(|_| !cluster.place.is_local()) {
            ui::result(format!("Its nodes: {}.", ui::hourly(rates)))?;
        }
        if let Some(free) = free_gb.filter(|_| cluster.place.is_cloud()) {
            ui::result(format!(
                "The master's home has {free} GB free. Large data belongs on a volume, or in /scratch."
            ))?;
        }
        ui::result(ui::limits::describe(template, start.cut_off.as_ref(), start.provider.now()))?;
        ui::status(format!("Log in:  gcluster sshmaster {name}\nEnd it:  gcluster terminate {name}"));
        Ok(())
    }
}
