//! `forward`.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::sync::Arc;

use futures::future::try_join_all;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

use super::Globals;
use super::access::{self, Visit};
use crate::engine::Interrupts;
use crate::error::{Context, Error, Result};
use crate::provider::Node;
use crate::ssh::{Connection, Login, Remote};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster, if you have several; then each PORT, LOCAL:PORT, or name such as jupyter
    #[arg(value_name = "PORT", required = true)]
    words: Vec<OsString>,
    /// The node that has the port
    #[arg(short, long, default_value = "master")]
    node: String,
}

struct Tunnel {
    node: Node,
    port: u16,
    login: Login,
    /// Made again after a loss, so that a tunnel outlives a laptop's sleep.
    connection: Mutex<Option<Connection>>,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    globals.refuse_json("forward")?;
    let config = globals.lenient_config();
    let (found, words) = globals.find_leading(&config, &args.words, 1).await?;
    let visit = Visit::open(found, &config, &args.node, None).await?;

    let mut tunnels = Vec::new();
    for word in words.iter().map(|word| word.to_string_lossy()) {
        let (local, wanted) =
            word.split_once(':').map_or((None, &*word), |(local, wanted)| (Some(local), wanted));
        let is_named = !wanted.starts_with(|c: char| c.is_ascii_digit());
        let (node, port, path) = match is_named {
            true => published(&visit, wanted).await?,
            false => (visit.node.clone(), parse_port(wanted)?, "/".to_owned()),
        };
        let listener = listen(local.map_or(Ok(port), parse_port)?, is_named && local.is_none()).await?;
        let address = listener.local_addr().context("cannot listen")?;
        ui::status(format!("Forwarding {address} to port {port} on {}. Ctrl-C ends it.", node.name()));
        ui::result(format!("http://{address}{}", ui::printable(&path)))?;
        let connection = Mutex::new((node.id == visit.node.id).then(|| visit.remote.connection.clone()));
        tunnels.push(Arc::new(Tunnel { node, port, login: visit.login.clone(), connection }).serve(listener));
    }
    Interrupts::catch()?.until(1, try_join_all(tunnels)).await.map(drop)
}

fn parse_port(text: &str) -> Result<u16> {
    text.parse()
        .ok()
        .filter(|port| *port > 0)
        .ok_or_else(|| Error::usage(format!("{text:?} is not a port from 1 to 65535")))
}

/// The node, the port and the path that a plugin has published under this name.
async fn published(visit: &Visit, name: &str) -> Result<(Node, u16, String)> {
    let script = "shopt -s nullglob; for file in /etc/gcluster/services/*; do echo \"${file##*/} $(<\"$file\")\"; done";
    let reply = Remote::new(visit.remote.connection.clone(), "root").ask(script, &[""], b"").await?;
    let reply = String::from_utf8_lossy(&reply);
    let services: Vec<Vec<&str>> = reply.lines().map(|line| line.splitn(4, ' ').collect()).collect();
    match services.iter().find(|service| service[0] == name).map(Vec::as_slice) {
        Some([_, node, port, path]) => {
            Ok((visit.cluster.node(node)?.clone(), parse_port(port)?, (*path).to_owned()))
        }
        _ => Err(Error::usage(format!(
            "{name:?} is not a port, and {} has no such service",
            visit.cluster.name
        ))
        .suggest(name, services.iter().map(|service| service[0]))
        .hint("a service comes with its plugin: `gcluster runplugin jupyter` adds that one")),
    }
}

async fn listen(port: u16, any_will_do: bool) -> Result<TcpListener> {
    let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
        Err(_) if any_will_do => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await,
        listener => listener,
    };
    listener.map_err(|cause| {
        Error::failed(format!("cannot listen on port {port} here: {cause}"))
            .hint("LOCAL:PORT, as in 18888:8888, takes another")
    })
}

impl Tunnel {
    async fn serve(self: Arc<Self>, listener: TcpListener) -> Result<()> {
        loop {
            let (tunnel, (client, _)) =
                (self.clone(), listener.accept().await.context("cannot accept a connection")?);
            tokio::spawn(async move { tunnel.carry(client).await.map_err(|error| ui::warn(error.message)) });
        }
    }

    async fn carry(&self, mut client: TcpStream) -> Result<()> {
        let connection = {
            let mut kept = self.connection.lock().await;
            match kept.clone().filter(Connection::is_open) {
                Some(connection) => connection,
                None => kept.insert(access::connect(&self.node, &self.login).await?).clone(),
            }
        };
        // Some servers listen only on the node's own address.
        let name = self.node.name();
        let channel = match connection.tunnel("localhost", self.port).await {
            None => connection.tunnel(&name, self.port).await,
            channel => channel,
        };
        let channel = channel
            .ok_or_else(|| Error::failed(format!("nothing answers on port {} of {name}", self.port)))?;
        let _ = client.set_nodelay(true);
        let _ = tokio::io::copy_bidirectional(&mut client, &mut channel.into_stream()).await;
        Ok(())
    }
}
