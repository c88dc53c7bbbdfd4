//! The connection to one node while it is set up.
//!
//! It stays open, unless the process may not have that many files. Workers then take turns: each
//! connects for a step, and lets go after it.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::dialer::{DialError, SshSession};
use super::{Dialer, MasterSession};
use crate::model::{Node, Record, Result};
use crate::ports::{Lease, Request};

pub struct LazySession {
    dialer: Dialer,
    /// The lock, if another session holds it for this one.
    borrowed: Option<Lease>,
    takes_turns: bool,
    /// How long the node's guard lets an unfinished launch go without a sign of life.
    abandon_after: Duration,
    ssh: Option<SshSession>,
    /// Gives that sign between turns.
    renewer: JoinSet<()>,
    /// Reads an abandoned step to its end: unread, it would stall the connection, and cut off, it would run on.
    finisher: JoinSet<Option<SshSession>>,
}

impl LazySession {
    /// `nodes` is how many are being set up together.
    pub fn new(dialer: Dialer, borrowed: Option<Lease>, record: &Record, nodes: usize) -> Self {
        // However large the cluster, its closed ports are tried at most 500 times a second.
        let redial = dialer.redial.max(Duration::from_millis(2 * nodes as u64));
        Self {
            takes_turns: !dialer.transport.can_keep_open(nodes, &dialer.login),
            dialer: Dialer { redial, ..dialer },
            borrowed,
            abandon_after: record.template.abandon_after.0,
            ssh: None,
            renewer: JoinSet::new(),
            finisher: JoinSet::new(),
        }
    }

    pub async fn open(&mut self, node: &Node, say: impl Fn(&str)) -> Result<&mut SshSession, DialError> {
        if let Some(Ok(ssh)) = self.finisher.join_next().await {
            self.ssh = ssh;
        }
        let ssh = match self.ssh.take() {
            Some(ssh) => ssh,
            None => {
                self.keep_alive(node);
                let ssh = self.dialer.connect(node, say).await?;
                SshSession { lease: ssh.lease.or(self.borrowed.clone()), ..ssh }
            }
        };
        (self.dialer.rebooted, self.renewer) = (None, JoinSet::new());
        Ok(self.ssh.insert(ssh))
    }

    /// From now on, only the node's next boot will do.
    pub fn expect_reboot(&mut self, ordered: Instant) {
        (self.ssh, self.borrowed, self.finisher) = (None, None, JoinSet::new());
        (self.dialer.takes_lock, self.dialer.rebooted) = (true, Some(ordered));
    }

    /// Ends this node's turn, if it takes turns. The master never does: its lock is the cluster's.
    pub fn release(&mut self) {
        let Some(mut ssh) = self.ssh.take() else { return };
        self.keep_alive(&ssh.node);
        let stays = !self.takes_turns || ssh.node.is_master();
        if ssh.shell.is_busy() {
            self.finisher.spawn(async move {
                let _ = ssh.shell.call(&Request::Nothing, &mut |_| ()).await;
                stays.then_some(ssh)
            });
        } else {
            self.ssh = stays.then_some(ssh);
        }
    }

    fn keep_alive(&mut self, node: &Node) {
        if self.takes_turns && self.dialer.takes_lock && !node.is_master() && self.renewer.is_empty() {
            let dialer = Dialer { deadline: MasterSession::PATIENCE, rebooted: None, ..self.dialer.clone() };
            self.renewer.spawn(renew(dialer, node.clone(), self.abandon_after / 3));
        }
    }
}

async fn renew(dialer: Dialer, node: Node, period: Duration) {
    loop {
        sleep(period).await;
        let _ = dialer.connect_on(dialer.transport.permit(None).await, &node, |_| ()).await;
    }
}
