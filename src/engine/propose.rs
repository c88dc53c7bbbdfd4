//! Plans a change, with every check that can fail for free. `--dry-run` ends here.

use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};

use super::{ClusterTxn, HealerBinary, Move, check_downloads, volumes};
use crate::model::{Error, Kind, Node, Plugin, Preflight, Result, Template, Volume};
use crate::plan::{Candidates, Shortfall, reconcile};
use crate::ports::{Launcher, Preview};

/// Nodes power off a little early, and what they leave over is not worth starting for.
const LEAST_USEFUL_SECONDS: i64 = 180;

pub(super) type Resolving<'a> = BoxFuture<'a, Result<Box<dyn Launcher>>>;

pub enum Goal {
    /// Every node is set up and checked, and what they share is made.
    Start(StartOptions),
    /// Only the workers change. Those that are at work only learn the new members.
    Resize(Box<Template>, Shortfall),
    /// A resize that gets all of its workers or none, and may exchange some for others.
    Move(Box<Move>),
}

#[derive(Clone, Copy, Default)]
pub struct StartOptions {
    pub keep_on_failure: bool,
    /// Otherwise the master keeps the gcluster that it has.
    pub sends_healer: bool,
    /// The user has just given limits.
    pub has_new_limits: bool,
    /// Another region is listed after this one.
    pub may_move_on: bool,
    pub poll_interval: Option<Duration>,
    /// It will try again and again, so the provider is asked where spot is likeliest.
    pub waits: bool,
}

pub struct Proposal {
    pub preview: Preview,
    /// None if nothing is to be launched.
    pub launcher: Option<Box<dyn Launcher>>,
    /// None for a resize.
    pub(super) start: Option<StartOptions>,
    pub(super) moving: Option<Box<Move>>,
    pub(super) volumes: Vec<Volume>,
    pub(super) healer: Option<HealerBinary>,
}

impl ClusterTxn {
    pub fn is_new(&self) -> bool {
        self.seen.nodes.is_empty() && self.seen.unconfirmed.is_empty()
    }

    /// `prefetched` resolves the record's template.
    pub async fn propose(&mut self, goal: Goal, prefetched: Option<Resolving<'_>>) -> Result<Proposal> {
        let (mut record, mut healer, mut moving) = (self.record.clone(), None, None);
        let (start, mut shortfall) = match goal {
            Goal::Start(options) => {
                (Some(options), Shortfall::UpTo(record.template.size - record.template.min_size))
            }
            Goal::Resize(template, shortfall) => {
                record.template = *template;
                (None, shortfall)
            }
            Goal::Move(wanted) => {
                let is_leaving =
                    |node: &mut Node| node.was_ready() && wanted.leaving.contains(&node.number());
                self.seen.leaving = self.seen.nodes.extract_if(.., is_leaving).collect();
                record.template = moving.insert(wanted).template.clone();
                (None, Shortfall::UpTo(0))
            }
        };
        let on_market =
            moving.as_ref().and_then(|it| it.market).map(|it| record.template.with_workers_on(it));
        let (template, plugins) = (on_market.as_ref().unwrap_or(&record.template), record.active_plugins());
        if start.is_none() && !template.pools().iter().any(|pool| self.seen.lacks(pool)) {
            shortfall = Shortfall::All;
        }
        let launches = shortfall != Shortfall::All;
        if let Some(master) = self.master.as_mut().filter(|_| launches) {
            master.ssh.check_disk().await?;
        }

        let (cx, provider, seen) = (&self.access.cx, self.provider(), &self.seen);
        let resolved = async {
            let template = if start.is_some() { template.clone() } else { template.without_ssh_access() };
            let may_move_on = start.is_some_and(|it| it.may_move_on) && self.is_new();
            let is_needed = launches || !seen.unconfirmed.is_empty();
            let resolving =
                OptionFuture::from(is_needed.then(|| self.resolve(&template, plugins, prefetched)));
            resolving.await.transpose().map_err(|error| match error.kind {
                Kind::Usage if may_move_on => error.with_kind(Kind::NoCapacity),
                _ => error,
            })
        };
        let volumes = async {
            let Some(_) = start else { return Ok(Vec::new()) };
            let found = self.locate_volumes(template);
            Ok(tokio::try_join!(found, check_downloads(&*cx.web, plugins))?.0)
        };
        let (resolved, volumes) = tokio::try_join!(resolved, volumes)?;
        let (launcher, preflight) = resolved.unzip();
        let Preflight { offers, mut notes, master, .. } = preflight.unwrap_or_default();
        if let Some(master) = master.filter(|_| template.heal && start.is_some_and(|it| it.sends_healer)) {
            healer = Some(HealerBinary::choose(cx, template, &master).await?);
        }

        let mut candidates = Candidates::new(template, &offers, seen, shortfall)?;
        if let Some(volume) = volumes.iter().flatten().find(|volume| !candidates.pin(&volume.zone)) {
            return Err(Error::usage(format!("the volume {} is in {}, where these nodes cannot be", volume.id, volume.zone))
                .hint("a volume attaches only in its own zone: remove `zone` and `subnet`, or choose types that are sold there"));
        }
        if let Some(zones) = moving.as_ref().and_then(|it| it.zones.as_ref()) {
            candidates.keep_zones(zones);
        }
        if let Some(launcher) = launcher.as_ref().filter(|_| start.is_some_and(|it| it.waits)) {
            candidates.rank_zones(&launcher.spot_scores().await);
        }
        let plan = reconcile(template, seen, &candidates);
        let deadline = provider.deadline(&record, plan.hourly_bound).await?;
        let was_cut_off = self.master.as_ref().is_some_and(|it| it.guard_report.last_power_off.is_some());
        let least = match start {
            Some(options) if was_cut_off && !options.has_new_limits => Some(LEAST_USEFUL_SECONDS),
            Some(_) => Some(0),
            None => plan.launches().is_ok_and(|it| !it.is_empty()).then_some(LEAST_USEFUL_SECONDS),
        };
        if let Some((deadline, least)) = deadline.zip(least) {
            deadline.check(&record, provider.now() + least)?;
        }
        let launches = plan.launches().map_err(|error| {
            let cluster = &self.access.cluster;
            let Some(Node { zone, .. }) =
                cluster.workers().next().or(cluster.master()).filter(|_| start.is_none())
            else {
                return error;
            };
            Error { message: format!("those nodes are not sold in {zone}, where the cluster is"), ..error }
        })?;

        notes.extend(volumes::describe(template, &volumes));
        let plugins = plugins.iter().filter(|_| start.is_some()).map(|it| it.name.clone()).collect();
        let (location, now, max_hourly) = (provider.location().clone(), provider.now(), plan.max_hourly);
        let preview =
            Preview { location, record, launches, candidates, max_hourly, plugins, notes, deadline, now };
        Ok(Proposal {
            preview,
            launcher,
            start,
            moving,
            volumes: volumes.into_iter().flatten().collect(),
            healer,
        })
    }

    /// A pool that has all of its nodes needs its image only to replace one, so a deleted image is no obstacle.
    async fn resolve(
        &self,
        template: &Template,
        plugins: &[Plugin],
        prefetched: Option<Resolving<'_>>,
    ) -> Result<(Box<dyn Launcher>, Preflight)> {
        let mut pools = template.pools();
        let mut outcome = self.resolve_baked(template, plugins, prefetched).await;
        let short = pools.iter().find(|pool| self.seen.lacks(pool));
        let image = short.map(|it| it.spec.image.clone()).unwrap_or_default();
        let mut replaced = Vec::new();
        if outcome.as_ref().is_err_and(|error| error.kind == Kind::Usage) {
            replaced.extend(
                (0..pools.len()).filter(|it| !self.seen.lacks(&pools[*it]) && pools[*it].spec.image != image),
            );
        }
        if !replaced.is_empty() && !self.is_new() {
            replaced.iter().for_each(|index| pools[*index].spec.image = image.clone());
            outcome = self.resolve_baked(&template.with_all_pools(pools), plugins, None).await.or(outcome);
        }
        let (launcher, baked) = outcome?;
        let mut preflight = launcher.preflight().clone();
        replaced.iter().for_each(|index| preflight.offers[*index].clear());
        // A resize leaves the firewall alone, and the user has seen the rest.
        preflight
            .notes
            .retain(|_| !template.ssh_from.is_empty() || self.provider().capabilities().has_existing_hosts);
        preflight.notes.extend(baked);
        Ok((launcher, preflight))
    }
}
