//! Walks the ladder until every node exists.

use tokio::time::{Instant, sleep};

use super::start::{Start, present};
use super::{Interrupts, Teardown};
use crate::error::{Error, Result};
use crate::names;
use crate::node::Boot;
use crate::plan::{Gap, Step};
use crate::provider::{Launch, LaunchError, NodeState, Offer, labels};
use crate::ui;

impl Start<'_> {
    /// A request in flight is never abandoned at the first interruption: its nodes must be known.
    pub(super) async fn launch_missing(&mut self, interrupts: &Interrupts) -> Result<()> {
        let boot = Boot::new(&self.record.template, &self.key.to_openssh()?)?;
        let (mut refusals, mut quota) = (Vec::new(), None);
        loop {
            if interrupts.count() > 0 {
                return Err(Error::interrupted());
            }
            let (gap, offer) = match self.ladder.next(&present(&self.nodes, &self.run)) {
                Step::Done => return Ok(()),
                Step::Launch(gap, offer) => (gap, offer),
                Step::LeaveZone => {
                    interrupts.until(1, self.leave_zone()).await?;
                    continue;
                }
                Step::Stuck => return Err(exhausted(refusals, quota)),
            };
            let rung = describe(gap, &offer);
            ui::status(format!("Launching {rung}"));
            let labels = self
                .labels()
                .with(labels::BOOT_KEY, boot.host_key.public().to_label())
                .with(labels::LOGIN_USER, &boot.login_user);
            let Gap { pool, first, count } = gap;
            let launch =
                Launch { pool, first, count, offer: &offer, labels: offer.gpus.label(labels), boot: &boot };
            let refusal = match self.site.launch(&launch).await {
                Ok(nodes) if nodes.len() == count as usize => {
                    self.nodes.extend(nodes);
                    self.rates.extend((first..first + count).map(|number| (number, offer.price)));
                    continue;
                }
                Ok(nodes) => return Err(Error::failed(format!("asked for {rung}, but got {}", nodes.len()))),
                Err(LaunchError::Fatal(error)) => return Err(error),
                Err(LaunchError::Refused(reason)) => {
                    self.ladder.refuse(pool, &offer);
                    reason
                }
                Err(LaunchError::Quota(error)) => {
                    self.ladder.refuse_quota(pool, &offer);
                    quota.get_or_insert(error);
                    "over the quota".to_owned()
                }
            };
            ui::status(format!("  refused: {refusal}"));
            refusals.push(format!("{rung}: {refusal}"));
        }
    }

    /// Waits until the nodes are gone, since they count against the quota until then.
    async fn leave_zone(&mut self) -> Result<()> {
        ui::status("The rest of the cluster does not fit in that zone; giving its nodes up to try another");
        let deadline = Instant::now() + Teardown::DEADLINE;
        let mut ended = false;
        while Instant::now() < deadline {
            ended = ended || self.provider.terminate(&self.nodes).await.is_ok();
            let listed = self.provider.observe(Some(&self.record.name)).await?;
            let standing =
                |id: &str| listed.iter().any(|node| node.id == id && node.state != NodeState::Gone);
            if ended && !self.nodes.iter().any(|node| standing(&node.id)) {
                self.nodes.clear();
                return Ok(());
            }
            sleep(self.provider.poll_interval()).await;
        }
        Err(Error::failed("the nodes in the abandoned zone did not end"))
    }
}

fn describe(gap: Gap, offer: &Offer) -> String {
    let nodes = names::nodes(gap.first, gap.count);
    match offer.market {
        crate::provider::Market::Local => nodes,
        market => format!("{nodes} as {market} {} in {}", offer.instance_type, offer.zone),
    }
}

fn exhausted(refusals: Vec<String>, quota: Option<Error>) -> Error {
    match quota {
        Some(error) => error.details(refusals),
        None => Error::failed("there is no capacity for this cluster right now")
            .details(refusals)
            .hint("list more types in `instance_type`, set `market = \"spot-first\"`, or try another region or a later time"),
    }
}
