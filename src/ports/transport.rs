//! Logging in to nodes, and running things there.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use derive_more::Display;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

use super::{Events, Guard, Interrupts, Request, Sink, Stream};
use crate::model::{Error, FirstBoot, KeySource, Login, LoginKey, Node, Result, Target, UserData};

#[derive(Debug, Display)]
pub enum ConnectError {
    Unreachable(String),
    Handshake(String),
    #[display("WRONG HOST KEY {_0}; nothing was sent to it")]
    WrongHostKey(String),
    #[display("sshd refused the key for the user {_0}")]
    Rejected(String),
}

#[async_trait]
pub trait Transport: Send + Sync {
    /// False if `load_key` would have to make it.
    fn has_key(&self, source: &KeySource) -> bool;

    async fn load_key(&self, source: &KeySource) -> Result<LoginKey>;

    /// From `among` these, the managed key and the agent. Unless it `may_ask`, a passphrase is an error.
    async fn find_key(
        &self,
        fingerprint: &str,
        among: &[KeySource],
        may_ask: bool,
    ) -> Result<Option<LoginKey>>;

    /// The public half of the RSA or ed25519 key in this file.
    fn public_key(&self, path: &Path) -> Result<String>;

    /// What makes a new node start its guard, and accept logins.
    fn user_data(&self, boot: FirstBoot) -> UserData;

    /// The right to have one connection open. Without a login, a spare one for a visit that must not wait for long steps.
    async fn permit(&self, login: Option<&Login>) -> Guard;

    /// Whether this many connections can stay open, beside the few that a command has to the master.
    fn can_keep_open(&self, connections: usize, login: &Login) -> bool;

    async fn connect(
        &self,
        permit: Guard,
        target: &Target,
        login: &Login,
        dial: Duration,
    ) -> Result<Arc<dyn Session>, ConnectError>;

    /// On loopback. Port 0 is any.
    async fn listen(&self, port: u16) -> std::io::Result<Box<dyn Listener>>;
}

impl dyn Transport {
    pub async fn open(
        &self,
        target: &Target,
        login: &Login,
        seconds: u64,
    ) -> Result<Arc<dyn Session>, ConnectError> {
        self.connect(self.permit(Some(login)).await, target, login, Duration::from_secs(seconds)).await
    }
}

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

#[async_trait]
pub trait Listener: Send {
    fn address(&self) -> std::io::Result<SocketAddr>;

    async fn accept(&mut self) -> std::io::Result<Box<dyn Io>>;
}

pub type Input<'a> = &'a mut (dyn AsyncRead + Unpin + Send);
pub type Output<'a> = &'a mut (dyn AsyncWrite + Unpin + Send);

pub struct UserScript<'a> {
    pub user: &'a str,
    pub text: &'a str,
    pub arguments: &'a [OsString],
}

/// One authenticated connection to a node whose host key has been verified.
#[async_trait]
pub trait Session: Send + Sync {
    fn is_open(&self) -> bool;

    async fn root_shell(&self) -> Result<Box<dyn RootShell>>;

    /// None if another gcluster has the node's lock.
    async fn lock(&self) -> Result<Option<Lease>>;

    /// Shows on the master that someone is watching. Many may heal a cluster, but only one may scale it.
    async fn join_watchers(&self, scales: bool) -> Result<Guard>;

    /// Runs bash as any user, with streams that carry nothing but its own bytes. Returns the lines of its stderr;
    /// if there were too many to keep, the last says so.
    async fn pipe(&self, script: UserScript<'_>, input: Input<'_>, output: Output<'_>)
    -> Result<Vec<String>>;

    /// Runs a command with no input and returns its status. An interruption sends it SIGINT.
    async fn exec(
        &self,
        command: &str,
        interrupts: &Interrupts,
        each_piece: &mut (dyn for<'a> FnMut(Stream, &'a [u8]) + Send),
    ) -> Result<u32>;

    /// To a port as the node sees it. None if nothing answers there.
    async fn tunnel(&self, host: &str, port: u16) -> Option<Box<dyn Io>>;
}

/// Runs every step on a node, so that a step costs one round trip.
#[async_trait]
pub trait RootShell: Send + Sync {
    /// Returns the exit status. Stdout and stderr arrive merged.
    async fn call(&mut self, request: &Request<'_>, each_line: Sink<'_, str>) -> Result<i32>;

    /// With a step that was abandoned.
    fn is_busy(&self) -> bool;
}

/// A node's lock, which also keeps an unfinished launch from counting as abandoned.
/// The node frees it when the connection ends, or is silent for 90 s.
#[derive(Clone)]
pub struct Lease {
    /// The transport drops the sender when the lock is lost, and frees the lock when no receiver is left.
    pub held: watch::Receiver<()>,
}

impl Lease {
    pub fn check(&self, node: &Node) -> Result<()> {
        self.held.has_changed().map(drop).map_err(|_| {
            let (name, cluster) = (node.name(), node.cluster());
            Error::failed(format!(
                "gcluster has lost its lock on {name}, so another may be changing {cluster}"
            ))
            .hint("the connection broke, or this machine slept; run this again")
        })
    }
}

/// One user's scripts on one node.
#[derive(Clone)]
pub struct Remote {
    pub session: Arc<dyn Session>,
    pub user: String,
    pub events: Events,
}

impl Remote {
    pub fn as_root(&self) -> Self {
        Self { user: "root".into(), ..self.clone() }
    }

    /// What the script writes to stderr are warnings.
    pub async fn ask(&self, script: &str, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        let warnings = self.pipe(script, arguments, input, &mut output).await?;
        warnings.iter().for_each(|line| self.events.warn(line));
        Ok(output)
    }

    pub async fn pipe(
        &self,
        script: &str,
        arguments: &[impl AsRef<OsStr>],
        mut input: impl AsyncRead + Unpin + Send,
        mut output: impl AsyncWrite + Unpin + Send,
    ) -> Result<Vec<String>> {
        let arguments = Vec::from_iter(arguments.iter().map(|it| it.as_ref().to_owned()));
        let script = UserScript { user: &self.user, text: script, arguments: &arguments };
        self.session.pipe(script, &mut input, &mut output).await
    }
}
