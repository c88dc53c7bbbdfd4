//! One change to one cluster, under its locks. Nothing else writes the record or the limits.

use std::sync::Mutex;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::dialer::DialError;
use super::{ClusterAccess, ClusterView, Dialer, MasterSession};
use crate::model::{
    Cluster, Deadline, Error, GuardReport, Kind, Labels, Limits, Node, NodeState, Record, Report, Result,
    Template, error, labels, limit_labels, node_names,
};
use crate::plan::Observed;
use crate::ports::{DrainReason, Events, Guard, Provider, Request, StateDir};

/// As long as a spot notice gives.
const EVICTION: Duration = Duration::from_secs(120);

pub struct ClusterTxn {
    /// Its cluster is as it was once the lock was taken.
    pub access: ClusterAccess,
    /// What holds if this is killed or fails: nothing goes on to launch the nodes that only it wanted.
    pub record: Record,
    /// With its lock. A master that has never been ready has only the lock of its set-up.
    pub master: Option<MasterSession>,
    pub dialer: Dialer,
    pub owner: String,
    pub seen: Observed,
    /// The nodes that this change has terminated.
    pub(super) retired: Vec<Node>,
    pub(super) state: StateDir,
    /// Of the record on a master that has been ready.
    pub(super) record_hash: Option<String>,
    _lock: Option<Guard>,
}

impl ClusterTxn {
    /// `lock` is this machine's own, and `listed` the nodes as they are now, ended ones included.
    pub fn new(
        mut access: ClusterAccess,
        lock: Option<Guard>,
        record: Record,
        master: Option<MasterSession>,
        listed: Vec<Node>,
    ) -> Result<Self> {
        let state = access.cx.state_of(&access.cluster)?;
        let unconfirmed = state.journal().unseen_of(&record, &listed);
        access.cluster = Cluster::new(&record.name, &access.cluster.location, listed);
        let (nodes, run) = (access.cluster.alive().cloned().collect(), access.cx.random.id()[..16].into());
        Ok(Self {
            seen: Observed { nodes, unconfirmed, run, ..Observed::default() },
            dialer: access.dialer(record.template.boot_timeout.0),
            owner: access.cluster.label(labels::OWNER).to_owned(),
            record_hash: master.as_ref().map(|master| master.record_hash.clone()),
            retired: Vec::new(),
            _lock: lock,
            access,
            record,
            master,
            state,
        })
    }

    /// Takes the master's lock, and only then reads: whoever had it may have changed the cluster.
    pub async fn lock(access: &ClusterAccess, lock: Option<Guard>) -> Result<Self> {
        let ClusterView { master, record, listed } = access.read(true).await?;
        Self::new(access.clone(), lock, record, Some(master), listed)
    }

    /// With this machine's lock too, on a cluster that is not being stopped.
    pub async fn begin(access: &ClusterAccess) -> Result<Self> {
        let cluster = &access.cluster;
        cluster.require_master()?;
        let txn = Self::lock(access, Some(access.cx.state_of(cluster)?.lock()?)).await?;
        if txn.master.as_ref().is_some_and(|master| master.guard_report.is_paused) {
            return Err(Error::new(Kind::Locked, format!("{} is being stopped, or has been", cluster.name))
                .hint(format!("`{}` brings it back", cluster.start_command())));
        }
        Ok(txn)
    }

    pub(super) fn provider(&self) -> &dyn Provider {
        &*self.access.provider
    }

    pub(super) fn events(&self) -> &Events {
        &self.access.cx.events
    }

    pub(super) fn check_lock(&self) -> Result<()> {
        self.master.iter().try_for_each(|master| master.ssh.check_lock())
    }

    pub fn cluster(&self) -> Cluster {
        Cluster::new(&self.record.name, self.provider().location(), self.seen.nodes.clone())
    }

    /// The wanted workers that do not exist.
    pub fn missing(&self) -> Vec<u32> {
        self.record.template.worker_numbers().difference(&self.seen.numbers()).copied().collect()
    }

    pub async fn call(&mut self, request: Request<'_>) -> Result<Report> {
        let master = self.master.as_mut().ok_or_else(|| Error::failed("the master has not been set up"))?;
        master.call(request).await
    }

    pub async fn save(&mut self) -> Result<()> {
        let json = self.record.to_json()?;
        let Some((master, hash)) = self.master.as_mut().zip(self.record_hash.as_mut()) else {
            return self.state.save(&json);
        };
        let mut report = master.call(Request::WriteRecord { json: &json, replaces: hash }).await?;
        *hash = report.remove("hash").unwrap_or_default();
        self.save_copy(&json);
        Ok(())
    }

    /// Once the master has the record, this machine's copy only serves `cost` and repairs.
    pub(super) fn save_copy(&self, json: &str) {
        if let Err(error) = self.state.save(json) {
            let cause = error.message.split(" at path").next().unwrap_or_default();
            self.events().warn_once(format!("this machine's copy of the record is out of date: {cause}"));
        }
    }

    /// Enters the nodes in the ledger, and saves it.
    pub(super) async fn account(&mut self) -> Result<()> {
        let (all, now) = ([&self.seen.nodes[..], &self.retired[..]].concat(), self.provider().now());
        self.record.ledger.update(&all, &GuardReport::default(), now);
        self.record.ledger.release_addresses(now);
        self.save().await
    }

    pub(super) async fn tag(&mut self, wanted: impl Fn(&Node) -> bool, labels: Labels) -> Result<()> {
        self.check_lock()?;
        let chosen: Vec<Node> = self.seen.nodes.iter().filter(|node| wanted(node)).cloned().collect();
        if !chosen.is_empty() {
            self.provider().tag(&chosen, &labels).await?;
        }
        for node in self.seen.nodes.iter_mut().filter(|node| wanted(node)) {
            node.labels.0.extend(labels.0.clone());
        }
        Ok(())
    }

    /// Even a node that has already ended is discarded, so that nothing launches it again.
    pub(super) async fn terminate(&mut self, nodes: Vec<Node>) -> Result<()> {
        self.check_lock()?;
        match nodes.iter().all(|node| node.was_ready() && node.is_alive()) {
            _ if nodes.is_empty() => {}
            true => self.provider().terminate(&nodes).await?,
            false => self.provider().discard(&nodes).await?,
        }
        self.retire(nodes);
        Ok(())
    }

    fn retire(&mut self, nodes: Vec<Node>) {
        let now = self.provider().now();
        self.seen.nodes.retain(|kept| !nodes.iter().any(|node| node.id == kept.id));
        self.retired.extend(nodes.into_iter().map(|it| if it.is_alive() { it.terminating(now) } else { it }));
    }

    /// For workers that were terminated without this transaction.
    pub async fn note_terminated(&mut self, nodes: Vec<Node>) -> Result<()> {
        self.retire(nodes);
        self.account().await
    }

    /// Closes these workers to new jobs. Returns whether they still have any.
    pub async fn drain(&mut self, reason: DrainReason, numbers: &[u32]) -> Result<bool> {
        let Some(master) = &mut self.master else { return Ok(false) };
        master.drain(&self.record, reason, numbers).await
    }

    /// Signals the jobs on these nodes, and gives them a moment to save their work.
    pub async fn evict(&mut self, numbers: &[u32]) {
        let (began, mut reason, waiting) = (Instant::now(), DrainReason::Eviction, self.events().waiting());
        while began.elapsed() < EVICTION {
            match self.drain(reason, numbers).await {
                Ok(true) => waiting.set("Waiting for jobs to save their work"),
                Ok(false) => return,
                Err(error) => return self.events().warn(error.message),
            }
            reason = DrainReason::Removal;
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Ends these workers. Unless they are `still_wanted`, the record says so first, so that nothing replaces them.
    pub async fn remove(&mut self, numbers: &[u32], still_wanted: bool) -> Result<()> {
        let unwanted =
            Vec::from_iter(self.seen.nodes.iter().filter(|it| numbers.contains(&it.number())).cloned());
        if !still_wanted {
            self.record.template = self.record.template.without_nodes(numbers);
            self.save().await?;
            // At worst, the history then tells of a loss.
            let ids = Vec::from_iter(unwanted.iter().map(|node| node.id.as_str()));
            let _ = self.call(Request::NoteRemoval { numbers, ids: &ids }).await;
        }
        if !unwanted.is_empty() {
            self.events().status(format!("Terminating {}", node_names(&unwanted)));
        }
        self.terminate(unwanted).await
    }

    /// To every running node but the `unreached`, to whose ids it adds.
    pub(super) async fn send_limits(&mut self, limits: Limits, unreached: &mut Vec<String>) -> Result<()> {
        let began = Instant::now();
        self.call(Request::SetLimits { limits: limits.clone(), is_master: true }).await?;
        let dialer = Dialer { deadline: MasterSession::PATIENCE, rebooted: None, ..self.dialer.clone() };
        let is_due = |node: &&Node| {
            !node.is_master() && node.state == NodeState::Running && !unreached.contains(&node.id)
        };
        let workers = Vec::from_iter(self.seen.nodes.iter().filter(is_due));
        let unreached = Mutex::new(unreached);
        let sends = workers.into_iter().map(async |worker| {
            let note =
                |_: &DialError| unreached.lock().iter_mut().for_each(|ids| ids.push(worker.id.clone()));
            let mut ssh = dialer.connect(worker, |_| ()).await.inspect_err(note)?;
            ssh.call(&Request::SetLimits { limits: limits.clone().after(began.elapsed()), is_master: false })
                .await
        });
        error::all(join_all(sends).await).map(drop)
    }

    /// Changes the guards, the record and the tags, or else none of them.
    pub async fn set_limits(&mut self, template: Template) -> Result<Option<Deadline>> {
        let (provider, old) = (self.access.provider.clone(), self.record.template.clone());
        let old_deadline = provider.deadline(&self.record, 0.0).await.ok().flatten();
        let wanted = Record { template: template.clone(), ..self.record.clone() };
        let deadline = provider.deadline(&wanted, 0.0).await?;
        if let Some(Err(reached)) = deadline.map(|it| it.check(&wanted, provider.now())) {
            return Err(Error::usage(format!("that limit is already passed: {}", reached.message))
                .hint(format!("give a higher one, or run `gcluster stop {}`", wanted.name)));
        }
        let mut unreached = Vec::new();
        let Err(error) = self.write_limits(template, deadline, &mut unreached).await else {
            return Ok(deadline);
        };
        let restored = async {
            self.relock().await?;
            self.write_limits(old, old_deadline, &mut unreached).await
        };
        if let Err(also) = restored.await {
            return Err(error
                .and(also)
                .hint("some nodes may have the new limits, and others the old; run this again"));
        }
        let hint = "run this again; `gcluster removenode --force` ends a worker that stays silent";
        let error = error.detail("no limit was changed");
        Err(if unreached.is_empty() { error } else { error.hint(hint) })
    }

    async fn write_limits(
        &mut self,
        template: Template,
        deadline: Option<Deadline>,
        unreached: &mut Vec<String>,
    ) -> Result<()> {
        let limits = Limits::new(&template, deadline.as_ref(), self.provider().now(), 2);
        self.send_limits(limits, unreached).await?;
        self.record.template = template;
        self.save().await?;
        self.tag(|_| true, limit_labels(&self.record.template, deadline.as_ref())).await
    }

    /// After a failure, which may have been the connection's: takes the lock anew, and the record as it now is.
    pub(super) async fn relock(&mut self) -> Result<()> {
        self.master = None;
        let ClusterView { master, record, listed } =
            ClusterAccess { cluster: self.cluster(), ..self.access.clone() }.read(true).await?;
        let is_retired = |node: &Node| self.retired.iter().any(|it| it.id == node.id);
        self.seen.nodes = listed.into_iter().filter(|node| node.is_alive() && !is_retired(node)).collect();
        (self.record, self.record_hash, self.master) =
            (record, Some(master.record_hash.clone()), Some(master));
        Ok(())
    }
}
