//! The way into one node while it is set up.
//!
//! It stays open, unless the process may not have that many files. Workers then take turns: each
//! connects for a step, and lets go after it.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::Helm;
use super::dialer::{Dialer, Entered, Unentered};
use crate::provider::Node;
use crate::ssh::{Script, Seat};
use crate::state::Record;

pub struct Link {
    dialer: Dialer,
    updates: watch::Receiver<Vec<Node>>,
    lock: bool,
    takes_turns: bool,
    /// How long the node's guard lets an unfinished launch go without a sign of life.
    lease: Duration,
    entered: Option<Entered>,
    /// Renews that lease between turns.
    renewer: JoinSet<()>,
    /// Reads an abandoned step to its end: unread, it would stall the connection, and cut off, it would run on.
    finisher: JoinSet<Option<Entered>>,
}

impl Link {
    /// `nodes` is how many are being set up together.
    pub fn new(
        dialer: &Dialer,
        updates: watch::Receiver<Vec<Node>>,
        lock: bool,
        record: &Record,
        nodes: usize,
    ) -> Self {
        // However large the cluster, its closed ports are tried at most 500 times a second.
        let redial = dialer.redial.max(Duration::from_millis(2 * nodes as u64));
        Self {
            dialer: Dialer { redial, ..dialer.clone() },
            updates,
            lock,
            takes_turns: !Seat::suffice_for(nodes, &dialer.login),
            lease: record.template.abandon_after.0,
            entered: None,
            renewer: JoinSet::new(),
            finisher: JoinSet::new(),
        }
    }

    pub async fn open(&mut self, node: &Node, say: impl Fn(&str)) -> Result<&mut Entered, Unentered> {
        if let Some(Ok(entered)) = self.finisher.join_next().await {
            self.entered = entered;
        }
        let entered = match self.entered.take() {
            Some(entered) => entered,
            None => {
                self.keep_alive(node);
                self.dialer.enter(self.updates.clone(), node, self.lock, say).await?
            }
        };
        (self.dialer.rebooted, self.renewer) = (None, JoinSet::new());
        Ok(self.entered.insert(entered))
    }

    /// From now on, only the node's next boot will do.
    pub fn expect_reboot(&mut self, ordered: Instant) {
        (self.entered, self.finisher) = (None, JoinSet::new());
        (self.lock, self.dialer.rebooted) = (true, Some(ordered));
    }

    /// Ends this node's turn, if it takes turns. The master never does: its lock is the cluster's.
    pub fn rest(&mut self) {
        let Some(mut entered) = self.entered.take() else { return };
        self.keep_alive(&entered.node);
        let stays = !self.takes_turns || entered.node.is_master();
        if entered.shell.is_busy() {
            self.finisher.spawn(async move {
                let _ = entered.shell.run(&Script::new("", Helm::PATIENCE), |_| ()).await;
                stays.then_some(entered)
            });
        } else {
            self.entered = stays.then_some(entered);
        }
    }

    fn keep_alive(&mut self, node: &Node) {
        if self.takes_turns && self.lock && !node.is_master() && self.renewer.is_empty() {
            let dialer = Dialer { deadline: Helm::PATIENCE, rebooted: None, ..self.dialer.clone() };
            self.renewer.spawn(renew(dialer, self.updates.clone(), node.clone(), self.lease / 3));
        }
    }
}

async fn renew(dialer: Dialer, updates: watch::Receiver<Vec<Node>>, node: Node, period: Duration) {
    loop {
        sleep(period).await;
        let _ = dialer.enter_on(Seat::spare().await, updates.clone(), &node, true, |_| ()).await;
    }
}
