//! One authenticated connection to a node whose host key has been verified.

use std::borrow::Cow;
use std::fmt::Display;
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use russh::client::{self, Handle, Msg};
use russh::keys::agent::client::AgentClient;
use russh::keys::{Algorithm, HashAlg, PrivateKeyWithHashAlg, PublicKeyOrCertificate};
use russh::{Channel, ChannelMsg, Preferred, Sig, cipher};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::shell::Shell;
use super::{lease, remote};
use crate::model::{Error, ErrorContext, HostKey, Login, LoginKey, Proxy, Result, Target};
use crate::ports::{
    ConnectError, Guard, Input, Interrupts, Io, Lease, Output, RootShell, Session, Stream, UserScript,
};

const HANDSHAKE: Duration = Duration::from_secs(20);
/// A node that has proved its key is only busy, and a second connection would add to its load.
const BUSY: Duration = Duration::from_secs(60);

type Attempt<T> = Result<T, ConnectError>;

impl From<russh::Error> for ConnectError {
    fn from(error: russh::Error) -> Self {
        Self::Handshake(format!("the SSH handshake failed: {error}"))
    }
}

struct HostKeyVerifier {
    keys: Vec<HostKey>,
    /// The handler lives exactly as long as the socket.
    _permit: Guard,
}

impl client::Handler for HostKeyVerifier {
    type Error = ConnectError;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Attempt<bool> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = shown else {
            return Err(ConnectError::WrongHostKey("(a certificate)".into()));
        };
        match self.keys.iter().any(|pin| pin.matches(key)) {
            true => Ok(true),
            false => Err(ConnectError::WrongHostKey(key.fingerprint(HashAlg::Sha256).to_string())),
        }
    }
}

fn config() -> client::Config {
    client::Config {
        keepalive_interval: Some(Duration::from_secs(15)),
        keepalive_max: 6,
        // No keepalive is counted during a key exchange, and a stalled one would keep its permit.
        inactivity_timeout: Some(Duration::from_secs(120)),
        // What a node may send unacknowledged, which bounds a download's speed over a long link.
        window_size: 8 << 20,
        preferred: Preferred {
            key: Cow::Borrowed(&[Algorithm::Ed25519]),
            // Processors do AES in hardware.
            cipher: Cow::Borrowed(&[cipher::AES_256_GCM, cipher::CHACHA20_POLY1305, cipher::AES_256_CTR]),
            ..Preferred::default()
        },
        ..client::Config::default()
    }
}

#[derive(Clone)]
pub struct Connection {
    handle: Arc<Handle<HostKeyVerifier>>,
    _proxy: Option<Arc<Child>>,
}

impl Connection {
    pub async fn open(permit: Guard, target: &Target, login: &Login, dial: Duration) -> Attempt<Self> {
        if let Some(proxy) = login.proxy_to(target) {
            return Self::through(permit, proxy, target, &login.key).await;
        }
        let address = target.address;
        let socket = timeout(dial, TcpStream::connect(address))
            .await
            .map_err(|_| ConnectError::Unreachable(format!("{address} does not answer")))?
            .map_err(|cause| ConnectError::Unreachable(format!("{address}: {cause}")))?;
        Self::log_in(permit, super::socket::without_delays(socket), target, &login.key).await
    }

    async fn through(permit: Guard, proxy: &Proxy, target: &Target, key: &LoginKey) -> Attempt<Self> {
        let failed = |cause: &dyn Display| ConnectError::Handshake(format!("the proxy failed: {cause}"));
        let mut child = spawn_proxy(proxy, target.address).map_err(|cause| failed(&cause))?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(input), Some(output), Some(mut errors)) = pipes else {
            return Err(failed(&"it has no pipes"));
        };
        match Self::log_in(permit, tokio::io::join(output, input), target, key).await {
            Ok(connection) => {
                tokio::spawn(async move { tokio::io::copy(&mut errors, &mut tokio::io::sink()).await });
                Ok(Self { _proxy: Some(Arc::new(child)), ..connection })
            }
            Err(ConnectError::Handshake(cause)) => {
                let mut said = Vec::new();
                let _ = timeout(Duration::from_millis(500), errors.take(2000).read_to_end(&mut said)).await;
                let said = String::from_utf8_lossy(&said).split_whitespace().collect::<Vec<_>>().join(" ");
                Err(failed(if said.is_empty() { &cause } else { &said }))
            }
            Err(other) => Err(other),
        }
    }

    async fn log_in(permit: Guard, io: impl Io + 'static, target: &Target, key: &LoginKey) -> Attempt<Self> {
        let late = |what: &str| ConnectError::Handshake(format!("{} {what}", target.address));
        let verifier = HostKeyVerifier { keys: target.host_keys.clone(), _permit: permit };
        let verified = timeout(HANDSHAKE, client::connect_stream(Arc::new(config()), io, verifier));
        let handle = verified.await.map_err(|_| late("does not speak SSH"))??;
        let authenticated = timeout(BUSY, Self::authenticate(handle, &target.user, key));
        authenticated.await.map_err(|_| late("did not answer the login"))?
    }

    async fn authenticate(mut handle: Handle<HostKeyVerifier>, user: &str, key: &LoginKey) -> Attempt<Self> {
        // With no hash given, RSA signs with SHA-1, which no current server takes.
        let hash = key.public.algorithm().is_rsa().then_some(HashAlg::Sha512);
        let outcome = match &key.private {
            Some((_, private)) => {
                let private = PrivateKeyWithHashAlg::new(private.clone(), hash);
                handle.authenticate_publickey(user, private).await?
            }
            None => {
                let failed =
                    |cause: &dyn Display| ConnectError::Handshake(format!("the SSH agent failed: {cause}"));
                let mut agent = AgentClient::connect_env().await.map_err(|cause| failed(&cause))?;
                let login = handle.authenticate_publickey_with(user, key.public.clone(), hash, &mut agent);
                login.await.map_err(|cause| failed(&cause))?
            }
        };
        match outcome.success() {
            true => Ok(Self { handle: Arc::new(handle), _proxy: None }),
            false => Err(ConnectError::Rejected(user.to_owned())),
        }
    }

    pub async fn start(&self, command: &str) -> Result<Channel<Msg>> {
        const WHAT: &str = "cannot open an SSH session";
        let channel = timeout(BUSY, self.handle.channel_open_session()).await.context(WHAT)?.context(WHAT)?;
        channel.exec(true, command).await.context(WHAT)?;
        Ok(channel)
    }
}

#[async_trait]
impl Session for Connection {
    async fn root_shell(&self) -> Result<Box<dyn RootShell>> {
        Ok(Box::new(Shell::open(self).await?))
    }

    async fn lock(&self) -> Result<Option<Lease>> {
        lease::take(self).await
    }

    async fn join_watchers(&self, scales: bool) -> Result<Guard> {
        lease::join_watchers(self, scales).await
    }

    async fn pipe(&self, step: UserScript<'_>, input: Input<'_>, output: Output<'_>) -> Result<Vec<String>> {
        remote::pipe(self, step, input, output).await
    }

    fn is_open(&self) -> bool {
        !self.handle.is_closed()
    }

    async fn tunnel(&self, host: &str, port: u16) -> Option<Box<dyn Io>> {
        let opening = self.handle.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0);
        Some(Box::new(timeout(HANDSHAKE, opening).await.ok()?.ok()?.into_stream()))
    }

    async fn exec(
        &self,
        command: &str,
        interrupts: &Interrupts,
        each_piece: &mut (dyn for<'a> FnMut(Stream, &'a [u8]) + Send),
    ) -> Result<u32> {
        let mut channel = self.start(command).await?;
        let _ = channel.eof().await;
        let mut status = Err(Error::failed("the connection was lost before the command ended"));
        let mut stop = std::pin::pin!(interrupts.reach(1));
        loop {
            let message = tokio::select! {
                message = channel.wait() => message,
                () = &mut stop => {
                    let _ = channel.signal(Sig::INT).await;
                    // The reply proves that the signal has left this machine.
                    let _ = timeout(Duration::from_secs(2), self.handle.send_ping()).await;
                    return Err(Error::interrupted());
                }
            };
            match message {
                Some(ChannelMsg::Data { data }) => each_piece(Stream::Out, &data),
                Some(ChannelMsg::ExtendedData { data, .. }) => each_piece(Stream::Err, &data),
                Some(ChannelMsg::ExitStatus { exit_status }) => status = Ok(exit_status),
                Some(ChannelMsg::ExitSignal { signal_name, .. }) => {
                    status = Err(Error::failed(format!("killed by signal {signal_name:?}")));
                }
                Some(ChannelMsg::Failure) => return Err(Error::failed("sshd refused to run the command")),
                Some(ChannelMsg::Close) | None => return status,
                Some(_) => {}
            }
            // A node that floods must let the others have their turn.
            tokio::task::yield_now().await;
        }
    }
}

/// Runs it as OpenSSH runs a `ProxyCommand`.
fn spawn_proxy(proxy: &Proxy, address: SocketAddr) -> std::io::Result<Child> {
    let fill =
        |part: &str| part.replace("%h", &address.ip().to_string()).replace("%p", &address.port().to_string());
    let line = proxy.0.split("%%").map(fill).collect::<Vec<_>>().join("%");
    let mut command = Command::new("sh");
    // In a group of its own, Ctrl-C leaves it for gcluster to end.
    command.args(["-c", &format!("exec {line}")]).process_group(0).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
}
