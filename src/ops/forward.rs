use std::ffi::OsString;
use std::sync::Arc;

use futures::future::try_join_all;
use tokio::sync::Mutex;

use super::{Env, NodeChoice, UserSession};
use crate::engine::ClusterAccess;
use crate::model::{Error, ErrorContext, Node, Result};
use crate::ports::{Io, Listener, Session};

/// Until Ctrl-C. `each` gets every tunnel's address once it listens.
pub async fn forward(
    env: &Env,
    words: &[OsString],
    node: &str,
    each: impl Fn(&str) -> Result<()>,
) -> Result<()> {
    let (found, words) = env.find_leading(words, 1).await?;
    let session = env.log_in(&found, NodeChoice { node, user: None }).await?;

    let mut tunnels = Vec::new();
    for word in words.iter().map(|word| word.to_string_lossy()) {
        let (local, wanted) =
            word.split_once(':').map_or((None, &*word), |(local, wanted)| (Some(local), wanted));
        let is_named = !wanted.starts_with(|c: char| c.is_ascii_digit());
        let (node, port, path) = match is_named {
            true => published(&session, wanted).await?,
            false => (session.node.clone(), parse_port(wanted)?, "/".to_owned()),
        };
        let listener = listen(env, local.map_or(Ok(port), parse_port)?, is_named && local.is_none()).await?;
        let address = listener.address().context("cannot listen")?;
        env.events.status(format!("Forwarding {address} to port {port} on {}. Ctrl-C ends it.", node.name()));
        each(&format!("http://{address}{path}"))?;
        let connection = Mutex::new((node.id == session.node.id).then(|| session.remote.session.clone()));
        let tunnel = Arc::new(Tunnel { node, port, access: session.access.clone(), connection });
        tunnels.push(tunnel.serve(listener));
    }
    env.system.interrupts()?.until(1, try_join_all(tunnels)).await.map(drop)
}

struct Tunnel {
    node: Node,
    port: u16,
    access: ClusterAccess,
    /// Made again after a loss, so that a tunnel outlives a laptop's sleep.
    connection: Mutex<Option<Arc<dyn Session>>>,
}

fn parse_port(text: &str) -> Result<u16> {
    let port = text.parse().ok().filter(|port| *port > 0);
    port.ok_or_else(|| Error::usage(format!("{text:?} is not a port from 1 to 65535")))
}

/// The node, the port and the path that a plugin has published under this name.
async fn published(session: &UserSession, name: &str) -> Result<(Node, u16, String)> {
    let script = "shopt -s nullglob; for file in /etc/gcluster/services/*; do echo \"${file##*/} $(<\"$file\")\"; done";
    let reply = session.remote.as_root().ask(script, &[""], b"").await?;
    let reply = String::from_utf8_lossy(&reply);
    let services: Vec<Vec<&str>> = reply.lines().map(|line| line.splitn(4, ' ').collect()).collect();
    let cluster = &session.access.cluster;
    match services.iter().find(|service| service[0] == name).map(Vec::as_slice) {
        Some(&[_, node, port, path]) => Ok((cluster.node(node)?.clone(), parse_port(port)?, path.to_owned())),
        _ => Err(Error::usage(format!("{name:?} is not a port, and {} has no such service", cluster.name))
            .suggest(name, services.iter().map(|service| service[0]))
            .hint("a service comes with its plugin: `gcluster runplugin jupyter` adds that one")),
    }
}

async fn listen(env: &Env, port: u16, any_will_do: bool) -> Result<Box<dyn Listener>> {
    let listener = match env.transport.listen(port).await {
        Err(_) if any_will_do => env.transport.listen(0).await,
        listener => listener,
    };
    let hint = "LOCAL:PORT, as in 18888:8888, takes another";
    listener.map_err(|cause| Error::failed(format!("cannot listen on port {port} here: {cause}")).hint(hint))
}

impl Tunnel {
    async fn serve(self: Arc<Self>, mut listener: Box<dyn Listener>) -> Result<()> {
        loop {
            let client = listener.accept().await.context("cannot accept a connection")?;
            let tunnel = self.clone();
            tokio::spawn(async move {
                tunnel.carry(client).await.map_err(|error| tunnel.access.cx.events.warn(error.message))
            });
        }
    }

    async fn carry(&self, mut client: Box<dyn Io>) -> Result<()> {
        let connection = {
            let mut kept = self.connection.lock().await;
            match kept.clone().filter(|it| it.is_open()) {
                Some(connection) => connection,
                None => kept.insert(self.access.remote(&self.node, "root").await?.session).clone(),
            }
        };
        // Some servers listen only on the node's own address.
        let name = self.node.name();
        let channel = match connection.tunnel("localhost", self.port).await {
            None => connection.tunnel(&name, self.port).await,
            channel => channel,
        };
        let mut channel = channel
            .ok_or_else(|| Error::failed(format!("nothing answers on port {} of {name}", self.port)))?;
        let _ = tokio::io::copy_bidirectional(&mut client, &mut channel).await;
        Ok(())
    }
}
