//! The master of a cluster that exists. It keeps the record, and every writer takes its lock.

use std::time::Duration;

use data_encoding::BASE64;
use tokio::time::{Instant, sleep};

use super::dialer::SshSession;
use super::monitor::{self, Monitor};
use super::{ClusterAccess, Dialer, Teardown};
use crate::model::{
    DueJob, Error, ErrorContext, GuardReport, Kind, Market, MasterStatus, Node, NodeState, RESTARTS_ITSELF,
    Record, Report, Result, names,
};
use crate::ports::{DrainReason, Provider, Request};

pub struct MasterSession {
    pub ssh: SshSession,
    pub guard_report: GuardReport,
    /// Of the record as it was last read. A write names it, and so cannot undo another command's.
    pub(super) record_hash: String,
}

impl MasterSession {
    /// For commands that must not wait long for a master that is down.
    pub const PATIENCE: Duration = Duration::from_secs(20);

    pub async fn open(access: &ClusterAccess, dialer: &Dialer, lock: bool) -> Result<Self> {
        let (master, mut monitor) = (access.cluster.node("master")?, Monitor::new(access, None));
        monitor.follow(std::slice::from_ref(master));
        let dialer = Dialer { listing: monitor.nodes.subscribe(), takes_lock: lock, ..dialer.clone() };
        let waiting = access.cx.events.waiting();
        let say = |trouble: &str| waiting.set(&format!("Waiting for the master: {trouble}"));
        tokio::select! {
            biased;
            ssh = dialer.connect(master, say) => Ok(Self { ssh: ssh?, guard_report: GuardReport::default(), record_hash: String::new() }),
            lost = monitor.await_loss() => Err(monitor::lost(&lost?)),
        }
    }

    pub async fn call(&mut self, request: Request<'_>) -> Result<Report> {
        Ok(self.ssh.call(&request).await?.0)
    }

    /// None if it is missing or damaged.
    pub async fn read_record(&mut self) -> Result<Option<Record>> {
        let mut report = self.call(Request::ReadRecord).await?;
        self.guard_report = GuardReport::from_report(&report);
        self.record_hash = report.remove("hash").unwrap_or_default();
        let parts = report.iter().filter(|(name, _)| name.starts_with("record."));
        let encoded: String = parts.map(|(_, part)| part.as_str()).collect();
        Record::parse(&BASE64.decode(encoded.as_bytes()).context("cannot read the master's record")?)
    }

    /// Closes these workers to new jobs. Returns whether they still have any.
    pub async fn drain(&mut self, record: &Record, reason: DrainReason, numbers: &[u32]) -> Result<bool> {
        Ok(self.call(Request::Drain { record, reason, numbers }).await?.contains_key("busy"))
    }

    pub async fn due_job(&mut self) -> Result<Option<DueJob>> {
        Ok(DueJob::from_report(&self.call(Request::ReadDueJob).await?))
    }

    /// Those of these workers on which someone works outside the queue.
    pub async fn find_in_use(&mut self, numbers: &[u32]) -> Result<Vec<u32>> {
        let used = self.call(Request::FindInUse(numbers)).await?.remove("used").unwrap_or_default();
        Ok(names::numbers(&used).collect())
    }

    pub async fn status(&mut self, with_demand: bool) -> Result<MasterStatus> {
        Ok(MasterStatus::from_report(&self.call(Request::Status { with_demand }).await?))
    }
}

/// Boots a stopped master. It holds the user's files, so no failure leads to another in its place.
pub async fn start_master(access: &ClusterAccess, master: &Node, patience: Duration) -> Result<()> {
    let (events, provider, name) = (&access.cx.events, &access.provider, master.cluster());
    let verb = if provider.capabilities().has_existing_hosts { "Starting" } else { "Booting" };
    events.status(format!("{verb} the stopped master of {name}"));
    let Err(refusal) = provider.power()?.start(std::slice::from_ref(master)).await else { return Ok(()) };
    let error = Error::failed(format!("the master of {name} cannot be started; it and its files are kept"))
        .detail(refusal.message)
        .details(refusal.details);
    if !master.restarts_itself {
        return Err(error.hint(match master.market {
            Market::Spot => "run this again later; a spot instance's type cannot be changed".to_owned(),
            _ => format!("run this again later, or change the type of {} in your cloud's console", master.id),
        }));
    }
    events.status(format!("Waiting: {}", RESTARTS_ITSELF));
    let deadline = Instant::now() + patience;
    while Instant::now() < deadline {
        sleep(5 * provider.capabilities().poll_interval).await;
        let listed = provider.list(Some(name)).await?;
        if listed.iter().any(|node| node.id == master.id && node.state != NodeState::Stopped) {
            return Ok(());
        }
    }
    Err(error.detail(RESTARTS_ITSELF).hint(format!(
            "run this again once `gcluster listclusters {name}` shows it running; do not cancel its spot request, which would terminate it"
        )))
}

pub async fn stop_master(provider: &dyn Provider, master: &Node) -> Result<()> {
    let (began, mut state, mut refusal) = (Instant::now(), master.state, None);
    let mut restarts_itself = master.restarts_itself;
    while state != NodeState::Stopped {
        if state == NodeState::Running {
            refusal = provider.power()?.stop(std::slice::from_ref(master)).await.err();
        }
        if began.elapsed() > if refusal.is_some() { Duration::from_secs(20) } else { Teardown::DEADLINE } {
            let message = format!("the master {} is still {state}, and may be billing", master.id);
            return Err(refusal.into_iter().fold(Error::new(Kind::Leftover, message), Error::and));
        }
        sleep(provider.capabilities().poll_interval).await;
        let listed = provider.list(Some(master.cluster())).await.unwrap_or_default();
        match listed.iter().find(|node| node.id == master.id) {
            Some(node) if !node.is_alive() => {
                return Err(Error::failed(format!("the master {} was terminated meanwhile", master.id)));
            }
            Some(node) => (state, restarts_itself) = (node.state, node.restarts_itself),
            None => {}
        }
    }
    if restarts_itself {
        let name = master.cluster();
        return Err(Error::new(Kind::Leftover, format!("the master of {name} is off, but will not stay so"))
            .detail(RESTARTS_ITSELF)
            .detail("it then bills until one of its limits powers it off")
            .hint(format!("run `gcluster stop {name}` again once it is back; `gcluster terminate {name}` ends it now, with its files")));
    }
    Ok(())
}
