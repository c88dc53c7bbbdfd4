//! Dials a node until it lets gcluster in.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::model::{Error, Kind, Login, Node, Report, Result, fact, labels};
use crate::ports::{ConnectError, Guard, Lease, Request, RootShell, Session, Transport};

/// An image may show a key of its own for a moment, before cloud-init replaces it.
const WRONG_KEY_PATIENCE: Duration = Duration::from_secs(10);
/// An image that makes its own key may make a second, which only a later listing brings.
const NEW_KEY_PATIENCE: Duration = Duration::from_secs(25);

#[derive(Clone)]
pub struct Dialer {
    pub transport: Arc<dyn Transport>,
    pub login: Login,
    pub deadline: Duration,
    /// The time between tries of a closed port.
    pub redial: Duration,
    /// Only a node that has booted since then will do.
    pub rebooted: Option<Instant>,
    /// Brings a node's address, which may not be known yet.
    pub listing: watch::Receiver<Vec<Node>>,
    pub takes_lock: bool,
}

pub struct SshSession {
    pub node: Node,
    pub session: Arc<dyn Session>,
    pub shell: Box<dyn RootShell>,
    pub lease: Option<Lease>,
}

impl SshSession {
    /// The master's lock is the cluster's.
    pub fn check_lock(&self) -> Result<()> {
        self.lease.iter().filter(|_| self.node.is_master()).try_for_each(|lease| lease.check(&self.node))
    }

    /// Returns what the node reports, and its other lines.
    pub async fn call(&mut self, request: &Request<'_>) -> Result<(Report, Vec<String>)> {
        self.check_lock()?;
        let (status, report, mut lines) = self.collect(request).await?;
        if status == 0 {
            return Ok((report, lines));
        }
        let error = Error::failed(format!("a step on {} ended with status {status}", self.node.name()));
        let error = error.details(lines.split_off(lines.len().saturating_sub(10)));
        Err(self.check_disk().await.err().into_iter().fold(error, Error::and))
    }

    pub async fn check_disk(&mut self) -> Result<()> {
        let report = self.collect(&Request::FindFullDisk).await.unwrap_or_default().1;
        let Some(full) = report.get("full_disk") else { return Ok(()) };
        let (cluster, name) = (self.node.cluster(), self.node.name());
        Err(Error::failed(format!("on {name}, the disk at {full}"))
            .hint(format!("log in with `gcluster sshnode {cluster} {name}`, make room, and run this again")))
    }

    async fn collect(&mut self, request: &Request<'_>) -> Result<(i32, Report, Vec<String>)> {
        const MOST_LINES: usize = 20_000;
        let (mut report, mut lines) = (Report::new(), Vec::new());
        let mut each_line = |line: &str| match fact(line) {
            _ if line.is_empty() || report.len() + lines.len() > MOST_LINES => {}
            Some((name, value)) => drop(report.insert(name.to_owned(), value.to_owned())),
            None => lines.push(line.to_owned()),
        };
        let status = self.shell.call(request, &mut each_line).await?;
        Ok((status, report, lines))
    }
}

pub enum DialError {
    /// Another node might do better.
    Silent(Error),
    Fatal(Error),
}

impl From<DialError> for Error {
    fn from(failure: DialError) -> Self {
        let (DialError::Silent(error) | DialError::Fatal(error)) = failure;
        error
    }
}

fn awaits_script(node: &Node) -> bool {
    node.labels.get(labels::ANNOUNCES).is_some() && !node.was_ready()
}

impl Dialer {
    pub async fn connect(&self, node: &Node, say: impl Fn(&str)) -> Result<SshSession, DialError> {
        self.connect_on(self.transport.permit(Some(&self.login)).await, node, say).await
    }

    pub(super) async fn connect_on(
        &self,
        permit: Guard,
        node: &Node,
        say: impl Fn(&str),
    ) -> Result<SshSession, DialError> {
        let (mut updates, mut last_trouble) = (self.listing.clone(), None);
        let key_patience = if awaits_script(node) { NEW_KEY_PATIENCE } else { WRONG_KEY_PATIENCE };
        let attempts = async {
            let mut wrong_key_since = None;
            for attempt in 1.. {
                updates.mark_unchanged();
                let node = self.latest(node);
                let target = node.own_target(&self.login).filter(|_| node.private_ip.is_some());
                let Some(target) = target else {
                    updates.changed().await.ok()?;
                    continue;
                };
                // Short tries notice the boot at once; a long one now and then suits a slow link.
                let dial = Duration::from_secs(if attempt % 5 == 0 { 8 } else { 1 });
                let trouble = match self.transport.connect(permit.clone(), &target, &self.login, dial).await {
                    Ok(connection) => match self.open_shell(connection, node).await {
                        Ok(ssh) => return Some(ssh),
                        Err(trouble) => ConnectError::Handshake(trouble),
                    },
                    Err(trouble) => trouble,
                };
                if last_trouble.as_ref().map(ToString::to_string) != Some(trouble.to_string()) {
                    say(&trouble.to_string());
                }
                // sshd bans an address that fails too often, so only a closed port is tried often.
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
                let was_rejected = matches!(last_trouble, Some(ConnectError::Rejected(_)));
                if !(was_rejected && matches!(trouble, ConnectError::Unreachable(_))) {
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
            Ok(Some(Some(ssh))) => Ok(ssh),
            Ok(Some(None)) => Err(DialError::Fatal(
                Error::new(Kind::Locked, format!("another gcluster is changing {}", node.cluster())).hint(
                    "wait for it to end, then run this again; a lost one's lock lapses within two minutes",
                ),
            )),
            _ => Err(self.explain(&self.latest(node), last_trouble)),
        }
    }

    /// None if another gcluster has the node's lock.
    async fn open_shell(&self, session: Arc<dyn Session>, node: Node) -> Result<Option<SshSession>, String> {
        let lease = async { if self.takes_lock { session.lock().await.map(Some) } else { Ok(None) } };
        let in_words =
            |error: Error| std::iter::once(error.message).chain(error.details).collect::<Vec<_>>().join(": ");
        let (lease, shell) = tokio::try_join!(lease, session.root_shell()).map_err(in_words)?;
        let is_locked_out = matches!(lease, Some(None));
        let mut ssh = SshSession { node, session, shell, lease: lease.flatten() };
        if let Some(ordered) = self.rebooted {
            // Taken before asking, so that the old boot is older than this however slow the reply.
            let since = ordered.elapsed().as_micros();
            let (report, _) = ssh.call(&Request::ReadUptime).await.map_err(in_words)?;
            let uptime = report.get("uptime_us").and_then(|it| it.parse::<u128>().ok());
            if is_locked_out || uptime.is_none_or(|uptime| uptime > since) {
                return Err("it has not rebooted yet".into());
            }
        }
        Ok((!is_locked_out).then_some(ssh))
    }

    fn latest(&self, node: &Node) -> Node {
        self.listing.borrow().iter().find(|it| it.id == node.id).unwrap_or(node).clone()
    }

    fn explain(&self, node: &Node, trouble: Option<ConnectError>) -> DialError {
        let (name, limit) = (node.name(), humantime::format_duration(self.deadline));
        let cause = trouble.as_ref().map_or("it gave no answer".to_owned(), ToString::to_string);
        let late =
            Error::failed(format!("{name} did not let gcluster in by SSH within {limit}")).detail(&cause);
        match trouble {
            _ if node.proxy.is_some() => {
                let hint = format!("on {}, `journalctl -u gcluster-sshd` may say why", node.label(labels::HOST));
                let without = format!("`gcluster removenode {} {name} --force` goes on without it", node.cluster());
                let error = late.details(node.reason.clone()).hint(hint);
                DialError::Fatal(if node.is_master() { error } else { error.hint(without) })
            }
            Some(ConnectError::WrongHostKey(_)) => DialError::Fatal(
                Error::failed(format!("{name} is not the machine that gcluster launched"))
                    .detail(cause)
                    .hint("something may be intercepting the connection; an image of your own must run cloud-init"),
            ),
            Some(ConnectError::Rejected(_)) => {
                DialError::Silent(late.hint("the image must run cloud-init, and have the `login_user` if you set one"))
            }
            None if awaits_script(node) && node.ssh.is_none() => DialError::Silent(late.hint(
                "its startup script has not reported: the image needs Google's guest agent and curl, and the project must allow guest attributes",
            )),
            _ => DialError::Silent(late.hint(
                "check that `ssh_from` covers this machine and that your network allows port 22, or raise `boot_timeout`",
            )),
        }
    }
}
