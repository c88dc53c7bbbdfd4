//! The master of a cluster that exists. It keeps the record, and every writer takes its lock.

use std::time::Duration;

use data_encoding::BASE64;
use futures::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::dialer::{Dialer, Entered};
use super::hold::Presence;
use super::monitor::{self, Monitor};
use crate::cluster::Cluster;
use crate::error::{self, Context, Error, Result};
use crate::money::Witness;
use crate::node::guard::{self, Orders};
use crate::node::{self, Leaving, REPORT_MARK, Report, Sight};
use crate::provider::{Market, Node, NodeState, Provider};
use crate::ssh::{RootShell, Script};
use crate::state::Record;
use crate::ui;

pub struct Helm {
    master: Entered,
    pub witness: Witness,
}

impl Helm {
    /// For commands that must not wait long for a master that is down.
    pub const PATIENCE: Duration = Duration::from_secs(20);

    /// Also returns the record, which a master that was never set up lacks.
    pub async fn open(
        provider: &dyn Provider,
        master: &Node,
        dialer: &Dialer,
        lock: bool,
    ) -> Result<(Self, Option<Record>)> {
        let mut monitor = Monitor::new(provider, master.cluster(), None, provider.poll_interval());
        monitor.follow(std::slice::from_ref(master));
        let updates = monitor.nodes.subscribe();
        let waiting = ui::Waiting::new();
        let say = |trouble: &str| waiting.set(&format!("Waiting for the master: {trouble}"));
        let master = tokio::select! {
            entered = dialer.enter(updates, master, lock, say) => entered?,
            lost = monitor.await_loss() => return Err(monitor::lost(&lost?)),
        };
        drop(waiting);
        let mut helm = Self { master, witness: Witness::default() };
        helm.read_record().await.map(|record| (helm, record))
    }

    pub async fn read_record(&mut self) -> Result<Option<Record>> {
        let (mut encoded, mut witness) = (String::new(), Witness::default());
        let each_line =
            |line: &str| match line.strip_prefix(REPORT_MARK).and_then(|it| it.strip_prefix("record ")) {
                Some(part) => encoded += part,
                None => guard::add_to_witness(&mut witness, line),
            };
        self.master.shell.run(&node::read_record(), each_line).await?;
        self.witness = witness;
        let bytes = BASE64.decode(encoded.as_bytes()).context("the master's record is damaged")?;
        (!bytes.is_empty()).then(|| Record::parse(&String::from_utf8_lossy(&bytes))).transpose()
    }

    /// Boots a stopped master. It holds the user's files, so no failure leads to another in its place.
    pub async fn wake(provider: &dyn Provider, master: &Node, patience: Duration) -> Result<()> {
        let name = master.cluster();
        ui::status(format!("Booting the stopped master of {name}"));
        let Err(refusal) = provider.wake(std::slice::from_ref(master)).await else { return Ok(()) };
        let error =
            Error::failed(format!("the master of {name} cannot be started; it and its files are kept"))
                .detail(refusal.message)
                .details(refusal.details);
        if !master.restarts_itself {
            return Err(error.hint(match master.market {
                Market::Spot => "run this again later; a spot instance's type cannot be changed".to_owned(),
                _ => format!(
                    "run this again later, or change the type of {} in your cloud's console",
                    master.id
                ),
            }));
        }
        ui::status(format!("Waiting: {}", ui::clusters::RESTARTS_ITSELF));
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            sleep(5 * provider.poll_interval()).await;
            let listed = provider.observe(Some(name)).await?;
            if listed.iter().any(|node| node.id == master.id && node.state != NodeState::Stopped) {
                return Ok(());
            }
        }
        Err(error.detail(ui::clusters::RESTARTS_ITSELF).hint(format!(
            "run this again once `gcluster listclusters {name}` shows it running; do not cancel its spot request, which would terminate it"
        )))
    }

    pub fn master(&self) -> &Node {
        &self.master.node
    }

    pub async fn save(&mut self, record: &Record) -> Result<()> {
        self.run(&node::write_record(record)?).await.map(drop)
    }

    pub async fn run(&mut self, script: &Script) -> Result<Report> {
        run(&mut self.master.shell, script).await
    }

    /// Closes these workers to new jobs. Returns whether they still have any.
    pub async fn drain(&mut self, record: &Record, reason: Leaving, numbers: &[u32]) -> Result<bool> {
        Ok(self.run(&node::drain(record, reason, numbers)).await?.contains_key("busy"))
    }

    pub async fn look_out(&mut self, with_demand: bool) -> Result<Sight> {
        Ok(Sight::from_report(&self.run(&Sight::script(with_demand)).await?))
    }

    /// Those of these workers on which someone works outside the queue.
    pub async fn find_in_use(&mut self, numbers: &[u32]) -> Result<Vec<u32>> {
        Ok(node::in_use(&self.run(&node::find_in_use(numbers)).await?))
    }

    pub async fn stand_watch(&self, scales: bool) -> Result<Presence> {
        Presence::announce(&self.master.shell.connection, scales).await
    }

    /// Ends all healing until the next start. Returns whether some watcher has yet to notice.
    pub async fn pause(&mut self) -> Result<bool> {
        Ok(self.run(&node::pause()).await?.contains_key("watched"))
    }

    /// Gives every running node new limits.
    pub async fn give_orders(&mut self, cluster: &Cluster, orders: &Orders, dialer: &Dialer) -> Result<()> {
        let began = Instant::now();
        run(&mut self.master.shell, &orders.script(&self.master.node)).await?;
        let workers = cluster.alive().filter(|node| !node.is_master() && node.state == NodeState::Running);
        let outcomes = workers.map(async |worker| {
            let mut entered = dialer.enter(watch::channel(Vec::new()).1, worker, false, |_| ()).await?;
            run(&mut entered.shell, &orders.clone().after(began.elapsed()).script(worker)).await
        });
        error::all(join_all(outcomes).await).map(drop)
    }
}

async fn run(shell: &mut RootShell, script: &Script) -> Result<Report> {
    let (mut report, mut tail) = (Report::new(), Vec::new());
    let each_line = |line: &str| {
        node::note(&mut report, line);
        if !line.is_empty() && !line.starts_with(REPORT_MARK) {
            tail.push(line.to_owned());
            tail.drain(..tail.len().saturating_sub(5));
        }
    };
    match shell.run(script, each_line).await? {
        0 => Ok(report),
        status => {
            Err(Error::failed(format!("a node could not take the change: exit status {status}"))
                .details(tail))
        }
    }
}
