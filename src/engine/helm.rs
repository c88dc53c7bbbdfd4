//! The master of a cluster that exists. It keeps the record, and every writer takes its lock.

use std::time::Duration;

use data_encoding::BASE64;
use futures::future::join_all;
use tokio::sync::watch;

use super::dialer::{Dialer, Entered};
use super::monitor::{self, Monitor};
use crate::cluster::Cluster;
use crate::error::{self, Context, Error, Result};
use crate::money::Witness;
use crate::node::guard::{self, Orders};
use crate::node::{self, REPORT_MARK};
use crate::provider::{Node, NodeState, Provider};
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
        let mut master = tokio::select! {
            entered = dialer.enter(updates, master, lock, say) => entered?,
            lost = monitor.await_loss() => return Err(monitor::lost(&lost?)),
        };
        drop(waiting);
        let (mut encoded, mut witness) = (String::new(), Witness::default());
        let each_line =
            |line: &str| match line.strip_prefix(REPORT_MARK).and_then(|it| it.strip_prefix("record ")) {
                Some(part) => encoded += part,
                None => guard::add_to_witness(&mut witness, line),
            };
        master.shell.run(&node::read_record(), each_line).await?;
        let bytes = BASE64.decode(encoded.as_bytes()).context("the master's record is damaged")?;
        let record =
            (!bytes.is_empty()).then(|| Record::parse(&String::from_utf8_lossy(&bytes))).transpose()?;
        Ok((Self { master, witness }, record))
    }

    /// Boots a stopped master. It holds the user's files, so no failure leads to another in its place.
    pub async fn wake(provider: &dyn Provider, master: &Node) -> Result<()> {
        ui::status(format!("Booting the stopped master of {}", master.cluster()));
        provider.wake(std::slice::from_ref(master)).await.map_err(|error| {
            Error::failed(format!(
                "the master of {} cannot be started; it and its files are kept",
                master.cluster()
            ))
            .detail(error.message)
            .details(error.details)
            .hint(format!(
                "run this again later, or change the type of {} in your cloud's console",
                master.id
            ))
        })
    }

    pub fn master(&self) -> &Node {
        &self.master.node
    }

    pub async fn save(&mut self, record: &Record) -> Result<()> {
        run(&mut self.master.shell, &node::write_record(record)?).await
    }

    /// Gives every running node new limits.
    pub async fn give_orders(&mut self, cluster: &Cluster, orders: &Orders, dialer: &Dialer) -> Result<()> {
        let began = tokio::time::Instant::now();
        run(&mut self.master.shell, &orders.script(&self.master.node)).await?;
        let workers = cluster.alive().filter(|node| !node.is_master() && node.state == NodeState::Running);
        let outcomes = workers.map(async |worker| {
            let mut entered = dialer.enter(watch::channel(Vec::new()).1, worker, false, |_| ()).await?;
            run(&mut entered.shell, &orders.clone().after(began.elapsed()).script(worker)).await
        });
        error::all(join_all(outcomes).await).map(drop)
    }
}

async fn run(shell: &mut RootShell, script: &Script) -> Result<()> {
    let mut last_line = String::new();
    match shell
        .run(script, |line| {
            if !line.is_empty() {
                line.clone_into(&mut last_line)
            }
        })
        .await?
    {
        0 => Ok(()),
        status => Err(Error::failed(format!("a node could not take the change: exit status {status}"))
            .detail(last_line)),
    }
}
