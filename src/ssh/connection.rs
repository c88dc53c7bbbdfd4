//! One authenticated connection to a node whose host key has been verified.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use russh::client::{self, Handle, Msg};
use russh::keys::agent::client::AgentClient;
use russh::keys::{Algorithm, HashAlg, PrivateKeyWithHashAlg, PublicKeyOrCertificate};
use russh::{Channel, ChannelMsg, Preferred, Sig, cipher};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::process::Child;
use tokio::time::timeout;

use super::{HostKey, LoginKey, Proxy, Seat};
use crate::error::{Context, Error, Result};

const HANDSHAKE: Duration = Duration::from_secs(20);
/// A node that has proved its key is only busy, and a second connection would add to its load.
const BUSY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Target {
    pub address: SocketAddr,
    pub user: String,
    pub host_keys: Vec<HostKey>,
}

#[derive(Debug)]
pub enum ConnectError {
    Unreachable(String),
    Handshake(String),
    WrongHostKey(String),
    Rejected(String),
}

impl Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unreachable(cause) | Self::Handshake(cause) => f.write_str(cause),
            Self::WrongHostKey(shown) => write!(f, "WRONG HOST KEY {shown}; nothing was sent to it"),
            Self::Rejected(user) => write!(f, "sshd refused the key for the user {user}"),
        }
    }
}

impl From<russh::Error> for ConnectError {
    fn from(error: russh::Error) -> Self {
        Self::Handshake(format!("the SSH handshake failed: {error}"))
    }
}

trait Wire: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Wire for T {}

struct Pinned {
    keys: Vec<HostKey>,
    /// The handler lives exactly as long as the socket.
    _seat: Seat,
}

impl client::Handler for Pinned {
    type Error = ConnectError;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, ConnectError> {
        match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } if self.keys.iter().any(|pin| pin.matches(key)) => {
                Ok(true)
            }
            PublicKeyOrCertificate::PublicKey { key, .. } => {
                Err(ConnectError::WrongHostKey(key.fingerprint(HashAlg::Sha256).to_string()))
            }
            PublicKeyOrCertificate::Certificate(_) => {
                Err(ConnectError::WrongHostKey("(a certificate)".into()))
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Out,
    Err,
}

/// How this machine gets into a cluster.
#[derive(Clone)]
pub struct Login {
    pub key: LoginKey,
    pub proxy: Option<Proxy>,
    /// This machine is the master, and has the cluster's own key.
    pub is_inside: bool,
}

#[derive(Clone)]
pub struct Connection {
    handle: Arc<Handle<Pinned>>,
    _proxy: Option<Arc<Child>>,
}

impl Connection {
    pub async fn open(target: &Target, login: &Login, dial: Duration) -> Result<Self, ConnectError> {
        Self::open_on(Seat::take(login).await, target, login, dial).await
    }

    pub async fn open_on(
        seat: Seat,
        target: &Target,
        login: &Login,
        dial: Duration,
    ) -> Result<Self, ConnectError> {
        if let Some(proxy) = &login.proxy {
            return Self::through(seat, proxy, target, &login.key).await;
        }
        let address = target.address;
        let socket = timeout(dial, TcpStream::connect(address))
            .await
            .map_err(|_| ConnectError::Unreachable(format!("{address} does not answer")))?
            .map_err(|cause| ConnectError::Unreachable(format!("{address}: {cause}")))?;
        let socket = super::socket::without_delays(socket);
        Ok(Self { handle: Self::log_in(seat, socket, target, &login.key).await?, _proxy: None })
    }

    async fn through(
        seat: Seat,
        proxy: &Proxy,
        target: &Target,
        key: &LoginKey,
    ) -> Result<Self, ConnectError> {
        let failed = |cause: &dyn Display| ConnectError::Handshake(format!("the proxy failed: {cause}"));
        let mut child = proxy.spawn(target.address).map_err(|cause| failed(&cause))?;
        let (Some(input), Some(output), Some(mut errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(failed(&"it has no pipes"));
        };
        match Self::log_in(seat, tokio::io::join(output, input), target, key).await {
            Ok(handle) => {
                tokio::spawn(async move { tokio::io::copy(&mut errors, &mut tokio::io::sink()).await });
                Ok(Self { handle, _proxy: Some(Arc::new(child)) })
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

    async fn log_in(
        seat: Seat,
        stream: impl Wire,
        target: &Target,
        key: &LoginKey,
    ) -> Result<Arc<Handle<Pinned>>, ConnectError> {
        let late = |what: &str| ConnectError::Handshake(format!("{} {what}", target.address));
        let verified = timeout(HANDSHAKE, Self::verify_host(seat, stream, target));
        let handle = verified.await.map_err(|_| late("does not speak SSH"))??;
        let authenticated = timeout(BUSY, Self::authenticate(handle, target, key));
        authenticated.await.map_err(|_| late("did not answer the login"))?.map(Arc::new)
    }

    async fn verify_host(
        seat: Seat,
        socket: impl Wire,
        target: &Target,
    ) -> Result<Handle<Pinned>, ConnectError> {
        let config = client::Config {
            keepalive_interval: Some(Duration::from_secs(15)),
            keepalive_max: 6,
            // No keepalive is counted during a key exchange, and a stalled one would keep its seat.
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
        };
        let pinned = Pinned { keys: target.host_keys.clone(), _seat: seat };
        client::connect_stream(Arc::new(config), socket, pinned).await
    }

    async fn authenticate(
        mut handle: Handle<Pinned>,
        target: &Target,
        key: &LoginKey,
    ) -> Result<Handle<Pinned>, ConnectError> {
        // With no hash given, RSA signs with SHA-1, which no current server takes.
        let hash = key.public.algorithm().is_rsa().then_some(HashAlg::Sha512);
        let outcome = match &key.private {
            Some((_, private)) => {
                let private = PrivateKeyWithHashAlg::new(private.clone(), hash);
                handle.authenticate_publickey(&target.user, private).await?
            }
            None => {
                let failed =
                    |cause: &dyn Display| ConnectError::Handshake(format!("the SSH agent failed: {cause}"));
                let mut agent = AgentClient::connect_env().await.map_err(|cause| failed(&cause))?;
                let login =
                    handle.authenticate_publickey_with(&target.user, key.public.clone(), hash, &mut agent);
                login.await.map_err(|cause| failed(&cause))?
            }
        };
        match outcome.success() {
            true => Ok(handle),
            false => Err(ConnectError::Rejected(target.user.clone())),
        }
    }

    pub async fn start(&self, command: &str) -> Result<Channel<Msg>> {
        const WHAT: &str = "cannot open an SSH session";
        let channel = timeout(BUSY, self.handle.channel_open_session()).await.context(WHAT)?.context(WHAT)?;
        channel.exec(true, command).await.context(WHAT)?;
        Ok(channel)
    }

    pub fn is_open(&self) -> bool {
        !self.handle.is_closed()
    }

    /// To a port as the node sees it. None if nothing answers there.
    pub async fn tunnel(&self, host: &str, port: u16) -> Option<Channel<Msg>> {
        timeout(HANDSHAKE, self.handle.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0))
            .await
            .ok()?
            .ok()
    }

    /// Runs a command with no input and returns its status. When `stop` ends, it is sent SIGINT.
    pub async fn run(
        &self,
        command: &str,
        stop: impl Future<Output = ()>,
        mut each_piece: impl FnMut(Stream, &[u8]),
    ) -> Result<u32> {
        let mut channel = self.start(command).await?;
        let _ = channel.eof().await;
        let mut status = Err(Error::failed("the connection was lost before the command ended"));
        let mut stop = std::pin::pin!(stop);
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
                Some(ChannelMsg::Close) | None => break,
                Some(_) => {}
            }
            // A node that floods must let the others have their turn.
            tokio::task::yield_now().await;
        }
        status
    }
}
