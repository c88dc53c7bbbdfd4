//! Walks the ladder until every node exists.

use tokio::time::{Instant, sleep};

use super::start::{Start, present};
use super::{Interrupts, Teardown};
use crate::error::{Error, Kind, Result};
use crate::node::{Boot, guard};
use crate::plan::{Gap, Step};
use crate::provider::{Launch, LaunchError, Market, Node, NodeState, Offer, labels};
use crate::{names, ui};

impl Start<'_> {
    /// Learns what became of a killed start's launches, by sending them again.
    pub(super) async fn replay(&mut self) -> Result<()> {
        for launch in std::mem::take(&mut self.unseen) {
            ui::status(format!(
                "Following up the earlier launch of {}",
                names::nodes(launch.first, launch.count)
            ));
            match self.send(&launch).await {
                Ok(nodes) => self.nodes.extend(nodes.into_iter().filter(Node::is_alive)),
                Err(LaunchError::Fatal(error) | LaunchError::Unsure(error)) => return Err(error),
                Err(LaunchError::Refused(_) | LaunchError::Quota(_)) => {}
            }
        }
        Ok(())
    }

    async fn send(&self, launch: &Launch) -> Result<Vec<Node>, LaunchError> {
        let outcome = self.site.launch(launch).await;
        if !matches!(outcome, Ok(_) | Err(LaunchError::Unsure(_))) {
            self.folder.journal().remove(launch)?;
        }
        outcome
    }

    /// A request in flight is never abandoned at the first interruption: its nodes must be known.
    pub(super) async fn launch_missing(&mut self, interrupts: &Interrupts) -> Result<()> {
        let mut quota = None;
        loop {
            if interrupts.count() > 0 {
                return Err(Error::interrupted());
            }
            let (gap, offer) = match self.ladder.next(&present(&self.nodes, &self.run)) {
                Step::Done => return Ok(()),
                Step::Launch(gap, offer) => (gap, offer),
                Step::Forgo(gap) => {
                    let why = if self.settled.is_none() { ", as `min_size` allows" } else { "" };
                    ui::status(format!("Going on without {}{why}", names::nodes(gap.first, gap.count)));
                    self.ladder.forgo(gap.numbers());
                    continue;
                }
                Step::LeaveZone => {
                    ui::status(
                        "The rest of the cluster does not fit in that zone; giving its nodes up to try another",
                    );
                    self.give_up(self.nodes.clone()).await?;
                    interrupts.until(1, self.await_retired()).await?;
                    continue;
                }
                Step::Stuck => return Err(exhausted(std::mem::take(&mut self.refusals), quota)),
            };
            let rung = describe(gap, &offer);
            ui::status(format!("Launching {rung}"));
            let launch = self.compose(gap, &offer);
            self.site.reserve_addresses(&self.nodes, &launch).await?;
            if self.provider.listings_lag() {
                self.folder.journal().add(&launch)?;
            }
            let refusal = match self.send(&launch).await {
                Ok(nodes) if nodes.is_empty() => {
                    return Err(Error::failed(format!("asked for {rung}, but got none")));
                }
                Ok(nodes) => {
                    self.rates.extend(nodes.iter().map(|node| (node.id.clone(), offer.price)));
                    self.nodes.extend(nodes);
                    continue;
                }
                Err(LaunchError::Fatal(error) | LaunchError::Unsure(error)) => return Err(error),
                Err(LaunchError::Refused(reason)) => {
                    self.ladder.refuse(gap.pool, &offer);
                    reason
                }
                // A node that is being replaced may still count against the quota.
                Err(LaunchError::Quota(_))
                    if self.retired.iter().any(|node| node.state != NodeState::Gone) =>
                {
                    interrupts.until(1, self.await_retired()).await?;
                    continue;
                }
                Err(LaunchError::Quota(error)) => {
                    self.ladder.refuse_quota(gap.pool, &offer);
                    quota.get_or_insert(error);
                    "over the quota".to_owned()
                }
            };
            ui::status(format!("  refused: {refusal}"));
            self.refusals.push(format!("{rung}: {refusal}"));
        }
    }

    fn compose(&self, gap: Gap, offer: &Offer) -> Launch {
        let (token, is_master) = (names::random_id(), gap.first == names::MASTER);
        let orders = self.orders(guard::LEAST_DURING_SET_UP);
        let cluster_key = self.record.cluster_key.public().to_openssh();
        let boot =
            Boot::new(&self.record.template, [&self.record.login_key, &cluster_key], &orders, is_master);
        let labels = self
            .labels()
            .with(labels::LAUNCH, &token)
            .with(labels::BOOT_KEY, boot.host_key.public().to_label())
            .with(labels::LOGIN_USER, &boot.login_user);
        let (first, count, least) = (gap.first, gap.count, self.ladder.least(gap));
        Launch { token, first, count, least, offer: offer.clone(), labels: offer.gpus.label(labels), boot }
    }

    /// Waits until the nodes that were given up are gone, and so free of the quota.
    async fn await_retired(&mut self) -> Result<()> {
        let deadline = Instant::now() + Teardown::DEADLINE;
        while self.retired.iter().any(|node| node.state != NodeState::Gone) {
            if Instant::now() > deadline {
                return Err(Error::new(Kind::Leftover, "the nodes that were given up did not end"));
            }
            let listed = self.provider.observe(Some(&self.record.name)).await?;
            for node in &mut self.retired {
                node.state =
                    listed.iter().find(|seen| seen.id == node.id).map_or(NodeState::Gone, |seen| seen.state);
            }
            sleep(self.provider.poll_interval()).await;
        }
        Ok(())
    }

    /// Even a node that has already ended is discarded, so that nothing launches it again.
    pub(super) async fn give_up(&mut self, mut nodes: Vec<Node>) -> Result<()> {
        if nodes.is_empty() {
            return Ok(());
        }
        self.provider.discard(&nodes).await?;
        self.nodes.retain(|kept| !nodes.iter().any(|node| node.id == kept.id));
        for node in nodes.iter_mut().filter(|node| node.is_alive()) {
            (node.state, node.ended) = (NodeState::Ending, Some(self.provider.now()));
        }
        self.retired.append(&mut nodes);
        Ok(())
    }
}

fn describe(gap: Gap, offer: &Offer) -> String {
    let nodes = names::nodes(gap.first, gap.count);
    match offer.market {
        Market::Local => nodes,
        market => format!("{nodes} as {market} {} in {}", offer.instance_type, offer.zone),
    }
}

fn exhausted(refusals: Vec<String>, quota: Option<Error>) -> Error {
    let error = quota.unwrap_or_else(|| {
        Error::failed("there is no capacity for this cluster right now")
            .hint("list more types in `instance_type` or more regions in `region`, set `market = \"spot-first\"` or `min_size`, or try later")
    });
    Error { kind: Kind::NoRoom, ..error.details(refusals) }
}
