//! Waiting for nodes: one poll for the whole cluster, and a dialler for each node.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::error::{Error, Result};
use crate::provider::{Node, NodeState, Provider, labels};
use crate::ssh::{ConnectError, Connection, LoginKey};
use crate::ui::{self, Bar};

/// How long polls may fail while an address is still needed from them.
const BLIND_PATIENCE: Duration = Duration::from_secs(60);
/// An image may show a key of its own for a moment, before cloud-init replaces it.
const WRONG_KEY_PATIENCE: Duration = Duration::from_secs(10);

/// Keeps `nodes` up to date, and returns only when the start cannot succeed.
pub async fn monitor(
    provider: &dyn Provider,
    cluster: &str,
    nodes: &watch::Sender<Vec<Node>>,
    interval: Duration,
) -> Error {
    let is_up =
        |node: &Node| node.state == NodeState::Running && node.ssh.is_some() && node.private_ip.is_some();
    let mut asleep: BTreeSet<String> = nodes
        .borrow()
        .iter()
        .filter(|node| node.state == NodeState::Stopped)
        .map(|node| node.id.clone())
        .collect();
    let mut last_answer = Instant::now();
    loop {
        let all_up = nodes.borrow().iter().all(is_up);
        sleep(if all_up { interval.max(Duration::from_secs(5)) } else { interval }).await;
        let listed = match provider.observe(Some(cluster)).await {
            Ok(listed) => listed,
            Err(error) if !all_up && last_answer.elapsed() > BLIND_PATIENCE => return error,
            Err(error) => {
                ui::verbose(&error.message);
                continue;
            }
        };
        last_answer = Instant::now();
        let mut known = nodes.borrow().clone();
        for seen in listed {
            // A node missing from a listing is no news: reads lag writes.
            let Some(node) = known.iter_mut().find(|node| node.id == seen.id) else { continue };
            let stopped = matches!(seen.state, NodeState::Stopping | NodeState::Stopped);
            if !stopped {
                asleep.remove(&seen.id);
            }
            if !seen.is_alive() || (stopped && !asleep.contains(&seen.id)) {
                let message =
                    format!("{} ({}) is {} before the cluster is ready", node.name(), node.id, seen.state);
                return Error::failed(message)
                    .details(seen.reason)
                    .hint("if its spot capacity was taken back, run this again");
            }
            *node = Node { labels: node.labels.clone(), ..seen };
        }
        nodes.send_replace(known);
    }
}

/// Dials the node at `index` until it lets gcluster in.
pub async fn connect(
    nodes: &watch::Sender<Vec<Node>>,
    index: usize,
    key: &LoginKey,
    deadline: Duration,
    bar: &Bar,
) -> Result<(Node, Connection)> {
    let mut last_trouble = None;
    let attempts = async {
        let mut updates = nodes.subscribe();
        let mut wrong_key_since = None;
        for attempt in 1.. {
            let node = updates.borrow_and_update()[index].clone();
            let target =
                node.ssh_target(node.label(labels::LOGIN_USER)).filter(|_| node.private_ip.is_some());
            let Some(target) = target else {
                let _ = updates.changed().await;
                continue;
            };
            // Short tries notice the boot at once; a long one now and then suits a slow link.
            let dial = Duration::from_secs(if attempt % 10 == 0 { 8 } else { 1 });
            let trouble = match Connection::open(&target, key, dial).await {
                Ok(connection) => return Some((node, connection)),
                Err(trouble) => trouble,
            };
            bar.output(&trouble.to_string());
            // sshd shuts out an address that fails too often, so only a closed port is tried often.
            let (pause, give_up) = match trouble {
                ConnectError::Unreachable(_) => (100, false),
                ConnectError::Handshake(_) => {
                    (if target.address.ip().is_loopback() { 100 } else { 1000 }, false)
                }
                ConnectError::Rejected(_) => (3000, false),
                ConnectError::WrongHostKey(_) => {
                    (2000, wrong_key_since.get_or_insert_with(Instant::now).elapsed() > WRONG_KEY_PATIENCE)
                }
            };
            last_trouble = Some(trouble);
            if give_up {
                break;
            }
            sleep(Duration::from_millis(pause)).await;
        }
        None
    };
    if let Ok(Some(connected)) = timeout(deadline, attempts).await {
        return Ok(connected);
    }
    let name = nodes.borrow()[index].name();
    let late =
        format!("{name} did not let gcluster in by SSH within {}", humantime::format_duration(deadline));
    let (message, hint) = match &last_trouble {
        Some(ConnectError::WrongHostKey(_)) => (
            format!("{name} is not the machine that gcluster launched"),
            "something may be intercepting the connection; an image of your own must run cloud-init",
        ),
        Some(ConnectError::Rejected(_)) => {
            (late, "the image must run cloud-init, and have the `login_user` if you set one")
        }
        _ => (
            late,
            "check that `ssh_from` covers this machine and that your network allows port 22, or raise `boot_timeout`",
        ),
    };
    let trouble = last_trouble.map_or("it never got an address".to_owned(), |trouble| trouble.to_string());
    Err(Error::failed(message).detail(trouble).hint(hint))
}
