//! One poll for the whole cluster, while its nodes come up.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::ClusterAccess;
use crate::model::{Error, Labels, Node, NodeState, Result, labels};

/// How long polls may fail while an address is still needed from them.
const POLL_FAILURE_PATIENCE: Duration = Duration::from_secs(60);

pub struct Monitor {
    access: ClusterAccess,
    /// The run whose nodes are watched, if they are the whole cluster.
    run: Option<String>,
    pub nodes: watch::Sender<Vec<Node>>,
    pub interval: Duration,
    last_poll: Instant,
    last_answer: Instant,
    /// Told to start, though listings may not show it yet.
    starting: BTreeSet<String>,
    /// Once watched, and so no rival's.
    known: BTreeSet<String>,
}

impl Monitor {
    pub fn new(access: &ClusterAccess, run: Option<&str>) -> Self {
        Self {
            access: access.clone(),
            run: run.map(str::to_owned),
            nodes: watch::Sender::new(Vec::new()),
            interval: access.provider.capabilities().poll_interval,
            last_poll: Instant::now(),
            last_answer: Instant::now(),
            starting: BTreeSet::new(),
            known: BTreeSet::new(),
        }
    }

    /// Watches exactly these, keeping what it has learnt of those that it knows.
    pub fn follow(&mut self, nodes: &[Node]) {
        self.nodes.send_modify(|watched| {
            watched.retain(|old| nodes.iter().any(|node| node.id == old.id));
            for node in nodes.iter().filter(|node| self.known.insert(node.id.clone())) {
                if node.state == NodeState::Stopped {
                    self.starting.insert(node.id.clone());
                }
                watched.push(node.clone());
            }
        });
        self.last_answer = Instant::now();
    }

    /// Polls until a node stops or ends, and returns it.
    pub async fn await_loss(&mut self) -> Result<Node> {
        loop {
            let is_up = |node: &Node| {
                node.state == NodeState::Running && node.ssh.is_some() && node.private_ip.is_some()
            };
            let all_up = self.nodes.borrow().iter().all(is_up);
            let pause = if all_up { self.interval.max(Duration::from_secs(5)) } else { self.interval };
            sleep_until(self.last_poll + pause).await;
            // Also before, so that a poll which is abandoned is not repeated at once.
            self.last_poll = Instant::now();
            let listing = self.access.provider.list(Some(&self.access.cluster.name)).await;
            self.last_poll = Instant::now();
            match listing {
                Ok(listed) => {
                    if let Some(lost) = self.digest(listed).await? {
                        return Ok(lost);
                    }
                }
                Err(error) if !all_up && self.last_answer.elapsed() > POLL_FAILURE_PATIENCE => {
                    return Err(error);
                }
                Err(error) => self.access.cx.events.detail(&error.message),
            }
        }
    }

    /// Looks once, now.
    pub async fn find_loss(&mut self) -> Result<Option<Node>> {
        match self.access.provider.list(Some(&self.access.cluster.name)).await {
            Ok(listed) => self.digest(listed).await,
            Err(_) => Ok(None),
        }
    }

    async fn digest(&mut self, listed: Vec<Node>) -> Result<Option<Node>> {
        self.last_answer = Instant::now();
        self.resolve_race(&listed).await?;
        let mut lost = None;
        self.nodes.send_modify(|watched| {
            for seen in listed {
                // A node missing from a listing is no news: reads lag writes.
                let Some(node) = watched.iter_mut().find(|node| node.id == seen.id) else { continue };
                let stopped = seen.is_off();
                if !stopped {
                    self.starting.remove(&seen.id);
                }
                // A listing's labels may be older than these, but only it can know a key that the image made.
                let boot_keys =
                    seen.labels.0.into_iter().filter(|(key, _)| key.starts_with(labels::BOOT_KEY));
                let labels = Labels(node.labels.0.clone().into_iter().chain(boot_keys).collect());
                *node = Node { labels, ..seen };
                if !node.is_alive() || (stopped && !self.starting.contains(&node.id)) {
                    lost.get_or_insert_with(|| node.clone());
                }
            }
        });
        Ok(lost)
    }

    /// Of two starts that launch at once, the older wins. Both reach that verdict from the same
    /// listing. The winner ends the loser's nodes too, in case the loser has been killed.
    async fn resolve_race(&self, listed: &[Node]) -> Result<()> {
        let Some(run) = self.run.as_deref() else { return Ok(()) };
        let is_rivals = |node: &&Node| {
            node.is_alive() && node.label(labels::RUN) != run && !self.known.contains(&node.id)
        };
        let rivals: Vec<Node> = listed.iter().filter(is_rivals).cloned().collect();
        if rivals.is_empty() {
            return Ok(());
        }
        let watched = self.nodes.borrow().clone();
        let age = |run: &str| {
            let of_run = listed.iter().chain(&watched).filter(|node| node.label(labels::RUN) == run);
            (of_run.filter_map(|node| node.launched).min().unwrap_or(i64::MAX), run.to_owned())
        };
        if rivals.iter().any(|rival| rival.was_ready() || age(rival.label(labels::RUN)) < age(run)) {
            let name = &self.access.cluster.name;
            return Err(Error::failed(format!("another gcluster is starting {name} too, and began first"))
                .hint("wait for it to end; if it was killed, run this again to finish its work"));
        }
        self.access.provider.discard(&rivals).await.or_else(|error| {
            self.access.cx.events.detail(&error.message);
            Ok(())
        })
    }
}

pub fn lost(node: &Node) -> Error {
    let message = format!("{} ({}) is {} before the cluster is ready", node.name(), node.id, node.state);
    node.remedy.into_iter().fold(Error::failed(message).details(node.reason.clone()), Error::hint)
}
