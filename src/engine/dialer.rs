//! Dials a node until it lets gcluster in.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::hold::{self, Hold};
use crate::error::Error;
use crate::provider::{Node, labels};
use crate::ssh::{ConnectError, Connection, Login, RootShell, Seat};

/// An image may show a key of its own for a moment, before cloud-init replaces it.
const WRONG_KEY_PATIENCE: Duration = Duration::from_secs(10);
/// An image that makes its own key may make a second, which only a later listing brings.
const NEW_KEY_PATIENCE: Duration = Duration::from_secs(25);

#[derive(Clone)]
pub struct Dialer {
    pub login: Login,
    pub deadline: Duration,
    /// The time between tries of a closed port.
    pub redial: Duration,
    /// Only a node that has booted since then will do.
    pub rebooted: Option<Instant>,
}

pub struct Entered {
    pub node: Node,
    pub shell: RootShell,
    _hold: Option<Hold>,
}

pub enum Unentered {
    /// Another node might do better.
    Silent(Error),
    Fatal(Error),
}

impl From<Unentered> for Error {
    fn from(failure: Unentered) -> Self {
        let (Unentered::Silent(error) | Unentered::Fatal(error)) = failure;
        error
    }
}

fn awaits_script(node: &Node) -> bool {
    node.labels.get(labels::ANNOUNCES).is_some() && !node.was_checked()
}

impl Dialer {
    pub fn new(login: Login, deadline: Duration) -> Self {
        Self { login, deadline, redial: Duration::from_millis(50), rebooted: None }
    }

    /// `updates` brings the node's address, which may not be known yet.
    pub async fn enter(
        &self,
        updates: watch::Receiver<Vec<Node>>,
        node: &Node,
        lock: bool,
        say: impl Fn(&str),
    ) -> Result<Entered, Unentered> {
        self.enter_on(Seat::take(&self.login).await, updates, node, lock, say).await
    }

    pub(super) async fn enter_on(
        &self,
        seat: Seat,
        mut updates: watch::Receiver<Vec<Node>>,
        node: &Node,
        lock: bool,
        say: impl Fn(&str),
    ) -> Result<Entered, Unentered> {
        let mut last_trouble = None;
        let key_patience = if awaits_script(node) { NEW_KEY_PATIENCE } else { WRONG_KEY_PATIENCE };
        let attempts = async {
            let mut wrong_key_since = None;
            for attempt in 1.. {
                let latest = updates.borrow_and_update().iter().find(|it| it.id == node.id).cloned();
                let node = latest.unwrap_or_else(|| node.clone());
                let target = node.own_target(&self.login).filter(|_| node.private_ip.is_some());
                let Some(target) = target else {
                    updates.changed().await.ok()?;
                    continue;
                };
                // Short tries notice the boot at once; a long one now and then suits a slow link.
                let dial = Duration::from_secs(if attempt % 5 == 0 { 8 } else { 1 });
                let trouble = match Connection::open_on(seat.clone(), &target, &self.login, dial).await {
                    Ok(connection) => match self.settle_in(connection, node, lock).await {
                        Ok(entered) => return Some(entered),
                        Err(trouble) => ConnectError::Handshake(trouble),
                    },
                    Err(trouble) => trouble,
                };
                say(&trouble.to_string());
                // sshd shuts out an address that fails too often, so only a closed port is tried often.
                let (pause, give_up) = match trouble {
                    ConnectError::Unreachable(_) => (self.redial.as_millis() as u64, false),
                    ConnectError::Handshake(_) => {
                        (if target.address.ip().is_loopback() { 200 } else { 1000 }, false)
                    }
                    ConnectError::Rejected(_) => (3000, false),
                    ConnectError::WrongHostKey(_) => {
                        let waited = wrong_key_since.get_or_insert_with(Instant::now).elapsed();
                        (2000.max(waited.as_millis() as u64 / 3), waited > key_patience)
                    }
                };
                // sshguard closes the port to whoever is refused a few times, which would hide the cause.
                let is_shut_out = matches!(
                    (&last_trouble, &trouble),
                    (Some(ConnectError::Rejected(_)), ConnectError::Unreachable(_))
                );
                if !is_shut_out {
                    last_trouble = Some(trouble);
                }
                if give_up {
                    break;
                }
                sleep(Duration::from_millis(pause)).await;
            }
            None
        };
        match timeout(self.deadline, attempts).await {
            Ok(Some(Some(entered))) => Ok(entered),
            Ok(Some(None)) => Err(Unentered::Fatal(hold::locked(node.cluster()))),
            _ => Err(self
                .explain(updates.borrow().iter().find(|it| it.id == node.id).unwrap_or(node), last_trouble)),
        }
    }

    /// None if another gcluster has the node's lock.
    async fn settle_in(
        &self,
        connection: Connection,
        node: Node,
        lock: bool,
    ) -> Result<Option<Entered>, String> {
        let hold = async { if lock { Hold::take(&connection).await.map(Some) } else { Ok(None) } };
        let (hold, shell) = tokio::try_join!(hold, RootShell::open(connection.clone())).map_err(|error| {
            std::iter::once(error.message).chain(error.details).collect::<Vec<_>>().join(": ")
        })?;
        match hold {
            Some(None) if self.rebooted.is_some() => Err("it has not rebooted yet".into()),
            Some(None) => Ok(None),
            Some(Some(hold))
                if self
                    .rebooted
                    .is_some_and(|then| hold.uptime > then.elapsed() + Duration::from_secs(1)) =>
            {
                Err("it has not rebooted yet".into())
            }
            hold => Ok(Some(Entered { node, shell, _hold: hold.flatten() })),
        }
    }

    fn explain(&self, node: &Node, trouble: Option<ConnectError>) -> Unentered {
        let (name, limit) = (node.name(), humantime::format_duration(self.deadline));
        let cause = trouble.as_ref().map_or("it gave no answer".to_owned(), ToString::to_string);
        let late =
            Error::failed(format!("{name} did not let gcluster in by SSH within {limit}")).detail(&cause);
        match trouble {
            Some(ConnectError::WrongHostKey(_)) => Unentered::Fatal(
                Error::failed(format!("{name} is not the machine that gcluster launched"))
                    .detail(cause)
                    .hint("something may be intercepting the connection; an image of your own must run cloud-init"),
            ),
            Some(ConnectError::Rejected(_)) => {
                Unentered::Silent(late.hint("the image must run cloud-init, and have the `login_user` if you set one"))
            }
            None if awaits_script(node) && node.ssh.is_none() => Unentered::Silent(late.hint(
                "its startup script has not reported: the image needs Google's guest agent and curl, and the project must allow guest attributes",
            )),
            _ => Unentered::Silent(late.hint(
                "check that `ssh_from` covers this machine and that your network allows port 22, or raise `boot_timeout`",
            )),
        }
    }
}
