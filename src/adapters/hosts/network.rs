//! Finds the address at which each host is reached by the others, by trying.

use std::net::Ipv4Addr;
use std::time::Duration;

use futures::future::join_all;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::process::Child;
use tokio::time::timeout;

use super::client::{Client, Query, no_pipes};
use crate::adapters::env;
use crate::model::{Destination, Error, ErrorContext, Report, Result, fact};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Endpoint<'a> {
    pub host: &'a Destination,
    /// Best first, and never empty.
    pub addresses: Vec<Ipv4Addr>,
}

/// Answers on an ordinary port with a word of its own, so that a firewall shows, and so does another machine that
/// has the same address. It ends when it is dropped.
struct Listener {
    port: u16,
    token: String,
    _child: Child,
}

impl Listener {
    async fn start(client: &Client, host: &Destination) -> Result<Self> {
        for _ in 0..3 {
            let (port, token) = (rand::random_range(20_000..30_000u16), env::random_id());
            let variables = [("port", &*port.to_string()), ("token", &token)];
            let query = Query(include_str!("scripts/listen.sh"), &variables);
            let mut child = client.start(host, &[], Some(query.command()))?;
            let stdin = child.stdin.as_mut().ok_or_else(no_pipes)?;
            stdin.write_all(query.input().as_bytes()).await.context(format!("cannot reach {host}"))?;
            if says(child.stdout.as_mut(), |line| fact(line).is_some()).await {
                let mut forward = client.start(host, &["-W", &format!("127.0.0.1:{port}")], None)?;
                if says(forward.stdout.as_mut(), |line| line == token).await {
                    return Ok(Self { port, token, _child: child });
                }
                return Err(Error::failed(format!(
                    "the sshd of {host} forwards no port, which gcluster needs"
                ))
                .hint(
                    "allow `AllowTcpForwarding local` for your user, and take any `restrict` off your key",
                ));
            }
        }
        Err(Error::failed(format!("{host} cannot listen on a port with systemd-socket-activate")))
    }
}

async fn says(output: Option<&mut (impl AsyncRead + Unpin)>, is_wanted: impl Fn(&str) -> bool) -> bool {
    let search = async {
        let mut lines = BufReader::new(output?).split(b'\n');
        while !is_wanted(&String::from_utf8_lossy(&lines.next_segment().await.ok()??)) {}
        Some(())
    };
    matches!(timeout(PATIENCE, search).await, Ok(Some(())))
}

/// One for each, or its fault.
pub async fn addresses(client: &Client, endpoints: &[Endpoint<'_>]) -> Vec<Result<Ipv4Addr>> {
    let listeners = join_all(endpoints.iter().map(|it| Listener::start(client, it.host))).await;
    let targets =
        endpoints.iter().zip(&listeners).filter_map(|(it, listener)| Some((it, listener.as_ref().ok()?)));
    let targets =
        targets.flat_map(|(it, listener)| it.addresses.iter().map(|ip| format!("{ip}:{}", listener.port)));
    let targets = Vec::from_iter(targets).join(" ");
    let query = Query(include_str!("scripts/reach.sh"), &[("targets", &targets)]);
    let reports: Vec<Result<Report>> =
        join_all(endpoints.iter().map(|it| client.ask(it.host, &query, PATIENCE))).await;

    // With the address from which the caller came.
    let call = |from: usize, to: usize, ip: Ipv4Addr| {
        let (listener, report) = (listeners[to].as_ref().ok()?, reports[from].as_ref().ok()?);
        let (answer, source) = report.get(&format!("{ip}:{}", listener.port))?.split_once(' ')?;
        (answer == listener.token).then(|| source.parse::<Ipv4Addr>().ok())
    };
    let mut chosen: Vec<Result<Ipv4Addr>> = Vec::new();
    for (index, Endpoint { host, addresses }) in endpoints.iter().enumerate() {
        let cut_off = |ip: Ipv4Addr| {
            let callers = (0..endpoints.len()).filter(|from| *from != index && reports[*from].is_ok());
            Vec::from_iter(
                callers
                    .filter(|from| call(*from, index, ip).is_none())
                    .map(|from| endpoints[from].host.to_string()),
            )
        };
        // The master admits a worker by the address from which that calls it.
        let source = chosen.first().and_then(|master| call(index, 0, *master.as_ref().ok()?)).flatten();
        let best = addresses.iter().copied().min_by_key(|ip| (cut_off(*ip).len(), Some(*ip) != source));
        let best = best.unwrap_or(Ipv4Addr::LOCALHOST);
        chosen.push(match (&listeners[index], &reports[index], &cut_off(best)[..]) {
            (Err(error), ..) | (_, Err(error), _) => Err(error.clone()),
            (.., []) => Ok(best),
            (.., callers) => {
                let tried = Vec::from_iter(addresses.iter().map(ToString::to_string)).join(" or ");
                Err(Error::failed(format!("{} cannot reach {host} at {tried}", callers.join(", "))).hint(
                    "the hosts' firewalls must let each other in on all ports; `private_ip` in a host's table names its address",
                ))
            }
        });
    }
    chosen
}
