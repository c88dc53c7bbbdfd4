//! Changing which workers a running cluster has, under the master's lock.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::access::{self, Books};
use super::start::{DOLLARS_WORTH_ASKING, LEAST_USEFUL_SECONDS};
use crate::cluster::Cluster;
use crate::config::{Config, Template};
use crate::engine::{self, Helm, Interrupts, Scope, Start, Teardown, baked};
use crate::error::{Error, Kind, Result};
use crate::node::Leaving;
use crate::plan::{Ladder, Present};
use crate::provider::{Node, Provider, labels};
use crate::ssh::Login;
use crate::state::{Folder, Record};
use crate::ui::plan::Plan;
use crate::ui::{self, Stopwatch};
use crate::{money, names};

/// As long as a spot notice gives.
const EVICTION: Duration = Duration::from_secs(120);

/// How many of the missing workers the cluster may do without.
#[derive(Clone, Copy, PartialEq)]
pub enum Shortfall {
    UpTo(u32),
    Any,
    /// None is launched.
    All,
}

pub struct Outcome {
    pub cluster: Cluster,
    pub record: Record,
    /// How many new machines were launched and did not pass.
    pub failures: u32,
}

pub struct Change<'a> {
    provider: &'a dyn Provider,
    pub cluster: Cluster,
    pub books: Books,
    /// Ended by this change.
    retired: Vec<Node>,
    folder: Folder,
    _lock: File,
}

impl<'a> Change<'a> {
    pub async fn begin(
        provider: &'a dyn Provider,
        cluster: &Cluster,
        config: &Config,
        login: &Login,
    ) -> Result<Self> {
        access::require_checked(cluster)?;
        let (name, folder) = (&cluster.name, Folder::of(&cluster.place, &cluster.name)?);
        let lock = folder.lock(name)?;
        let books = Books::enter(provider, cluster, config, login.clone(), true).await?;
        if books.helm.witness.is_paused {
            return Err(Error::new(Kind::Locked, format!("{name} is being stopped, or has been"))
                .hint(format!("`{}` brings it back", books.helm.master().start_command())));
        }
        // Whoever had the lock may have changed the cluster.
        let cluster = Cluster::new(name, &cluster.place, books.listed.clone());
        Ok(Self { provider, cluster, books, retired: Vec::new(), folder, _lock: lock })
    }

    /// The wanted workers that do not exist.
    pub fn missing(&self) -> Vec<u32> {
        let is_missing = |number: &u32| !self.cluster.alive().any(|node| node.number() == *number);
        self.books.record.template.roster().into_iter().filter(is_missing).collect()
    }

    /// Signals the jobs on these nodes, and gives them a moment to save their work.
    pub async fn evict(&mut self, numbers: &[u32]) {
        let (began, mut reason, waiting) = (Instant::now(), Leaving::Eviction, ui::Waiting::new());
        while began.elapsed() < EVICTION {
            match self.books.helm.drain(&self.books.record, reason, numbers).await {
                Ok(true) => waiting.set("Waiting for jobs to save their work"),
                Ok(false) => return,
                Err(error) => return ui::warn(error.message),
            }
            reason = Leaving::Removal;
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Ends these nodes. Unless they are `still_wanted`, the record says so first, so that nothing replaces them.
    pub async fn end(&mut self, numbers: &[u32], still_wanted: bool) -> Result<()> {
        if !still_wanted {
            self.books.record.template = self.books.record.template.without_nodes(numbers);
            self.books.save(&self.cluster).await?;
        }
        let doomed: Vec<Node> =
            self.cluster.alive().filter(|node| numbers.contains(&node.number())).cloned().collect();
        if !doomed.is_empty() {
            ui::status(format!(
                "Terminating {}",
                doomed.iter().map(Node::name).collect::<Vec<_>>().join(", ")
            ));
            self.provider.terminate(&doomed).await?;
        }
        self.cluster.nodes.retain(|node| !numbers.contains(&node.number()));
        self.retired.extend(doomed.into_iter().map(|node| node.ending(self.provider.now())));
        Ok(())
    }

    /// Brings the workers in line with `wanted`. Only if that works does the record take it.
    pub async fn apply(self, wanted: Template, shortfall: Shortfall, may_ask: bool) -> Result<Outcome> {
        let Self {
            provider,
            cluster,
            books: Books { helm, mut record, mut dialer, listed },
            retired,
            folder,
            _lock,
        } = self;
        let (settled, run) =
            (std::mem::replace(&mut record.template, wanted), names::random_id()[..16].to_owned());
        let (template, nodes): (_, Vec<Node>) = (&record.template, cluster.alive().cloned().collect());
        dialer.deadline = template.boot_timeout.0;

        let plugins = if record.is_bare { &[] } else { &record.plugins[..] };
        let (inside, owner) = (template.without_way_in(), cluster.label(labels::OWNER));
        let (site, baked) =
            baked::survey(provider, &inside, plugins, owner, provider.survey(&inside)).await?;
        let mut present = engine::present(&nodes, &run);
        let forgone: Vec<u32> =
            template.roster().into_iter().filter(|_| shortfall == Shortfall::All).collect();
        let zone = helm.master().zone.clone();
        present.extend(forgone.iter().map(|&number| Present {
            number,
            zone: zone.clone(),
            expendable: false,
        }));
        let mut ladder = Ladder::new(template, &site.survey().offers, &present)?;
        ladder.forgo(forgone.into_iter().filter(|number| !nodes.iter().any(|node| node.number() == *number)));
        ladder.allow_shortfall(if let Shortfall::UpTo(count) = shortfall { count } else { u32::MAX });

        let launches = ladder.forecast(&present).map_err(|error| match error.kind {
            Kind::NoRoom => Error {
                message: format!("those nodes are not sold in {zone}, where the cluster is"),
                ..error
            },
            _ => error,
        })?;
        let coming = ladder.dearest(&present, |offer| offer.bound.unwrap_or_default());
        let cut_off = money::reckon(provider, &record, coming).await?;
        if !launches.is_empty() {
            cut_off
                .map(|cut_off| cut_off.check(&record, provider.now() + LEAST_USEFUL_SECONDS))
                .transpose()?;
            let dearest = ladder.dearest(&present, |offer| offer.floor);
            let plan = Plan {
                cluster: &cluster.name,
                template: &record.template_name,
                place: &cluster.place,
                launches: &launches,
                ladder: &ladder,
                dearest,
                plugins: Vec::new(),
                notes: [baked, vec![ui::limits::describe(template, cut_off.as_ref(), provider.now())]]
                    .concat(),
            };
            if may_ask && dearest > DOLLARS_WORTH_ASKING && cut_off.is_none() {
                let doubt = format!(
                    "This can add {} an hour, with neither a budget nor a max_lifetime.",
                    ui::dollars(dearest)
                );
                ui::confirm(&[plan.to_text(), doubt], "Launch?")?;
            } else {
                ui::status(plan.to_text());
            }
        }

        let mut start = Start {
            provider,
            site: &*site,
            ladder,
            unseen: folder.journal().unseen_of(&record, &listed),
            run_plugins: !record.is_bare,
            record,
            folder: &folder,
            dialer,
            helm: Some(helm),
            owner: cluster.label(labels::OWNER),
            run,
            nodes,
            retired,
            refusals: Vec::new(),
            cut_off,
            keep_on_failure: false,
            poll_interval: provider.poll_interval(),
            rates: BTreeMap::new(),
            stopwatch: Stopwatch::start(),
            settled: Some(settled),
            healer: None,
            home_free_kb: None,
        };
        let cluster = start.run(&Interrupts::catch()?).await?;
        let failures =
            start.retired.iter().filter(|node| node.label(labels::RUN) == start.run).count() as u32;
        Ok(Outcome { cluster, record: start.record, failures })
    }

    /// The same with nothing launched, and with a wait until the nodes that were ended are gone.
    pub async fn finish_removal(self) -> Result<Outcome> {
        let (provider, name, ended) = (self.provider, self.cluster.name.clone(), self.retired.clone());
        let wanted = self.books.record.template.clone();
        let outcome = self.apply(wanted, Shortfall::All, false).await?;
        let ids: Vec<String> = ended.iter().map(|node| node.id.clone()).collect();
        let mut teardown = Teardown::new(provider, &name, Scope::Nodes(&ids), Vec::new(), Vec::new());
        teardown.run_until(&Interrupts::catch()?, 1, Teardown::DEADLINE).await?;
        Ok(outcome)
    }
}

/// Closes these nodes to new jobs, and waits for those that they have. It holds no lock, so healing goes on.
pub async fn await_jobs(helm: &mut Helm, record: &Record, numbers: &[u32]) -> Result<()> {
    let (names, mut waiting) = (names::list(numbers), None);
    while helm
        .drain(record, Leaving::Removal, numbers)
        .await
        .map_err(|it| it.hint("--force removes the nodes regardless"))?
    {
        waiting.get_or_insert_with(|| {
            ui::status(format!(
                "Waiting for the jobs on {names} to end. Ctrl-C keeps the nodes; --force requeues the jobs."
            ));
            let waiting = ui::Waiting::new();
            waiting.set(&format!("Draining {names}"));
            waiting
        });
        sleep(Duration::from_secs(2)).await;
    }
    Ok(())
}
