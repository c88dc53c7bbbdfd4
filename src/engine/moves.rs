//! Exchanges workers for others, in another zone or market.
//!
//! The new ones are launched first, under the same numbers, so a refusal costs nothing and disturbs no job. After a
//! kill, the planner takes them for doubles if the old ones are still there, and for the workers if not.

use super::ClusterTxn;
use super::apply::Apply;
use crate::model::{
    Demand, Error, Kind, Labels, MarketChoice, Node, Result, Template, labels, names, node_names,
};
use crate::ports::{DrainReason, Interrupts, Request};

#[derive(Clone)]
pub struct Move {
    /// As it is afterwards.
    pub template: Template,
    pub leaving: Vec<u32>,
    /// Instead of the template's, for this launch alone.
    pub market: Option<MarketChoice>,
    /// The only zones to try, in order.
    pub zones: Option<Vec<String>>,
    /// Jobs are signalled and requeued. Otherwise one that has just begun keeps the old workers.
    pub evicts: bool,
}

impl Move {
    /// To wherever the template allows.
    pub fn of_idle(template: Template, leaving: Vec<u32>) -> Self {
        Self { template, leaving, market: None, zones: None, evicts: false }
    }
}

impl ClusterTxn {
    /// All of the workers, if they may change zones and nobody uses any. Also returns the queue's demand.
    pub async fn movable_workers(&mut self) -> Result<Option<(Vec<u32>, Demand)>> {
        let numbers = Vec::from_iter(self.cluster().workers().map(Node::number));
        let may_move = !numbers.is_empty() && self.record.template.workers_may_move();
        let Some(master) = self.master.as_mut().filter(|_| may_move) else { return Ok(None) };
        let demand = master.status(true).await?.demand;
        let Some(demand) = demand.filter(|it| !numbers.iter().any(|number| it.busy.contains(number))) else {
            return Ok(None);
        };
        Ok(master.find_in_use(&numbers).await?.is_empty().then_some((numbers, demand)))
    }
}

impl Apply {
    pub async fn retire_leaving(&mut self, interrupts: &Interrupts) -> Result<()> {
        let leaving = self.txn.seen.leaving.clone();
        let Some(evicts) = self.moving.as_ref().map(|it| it.evicts).filter(|_| !leaving.is_empty()) else {
            return Ok(());
        };
        self.follow_plan(interrupts, |_| true).await?;
        // If this goes no further, something must open the drained workers again.
        self.txn.tag(Node::is_master, Labels::default().with(labels::READY, labels::MOVING)).await?;
        let numbers = Vec::from_iter(leaving.iter().map(Node::number));
        let is_busy = async {
            if !evicts {
                return self.txn.drain(DrainReason::Removal, &numbers).await;
            }
            self.txn.evict(&numbers).await;
            Ok(false)
        };
        if interrupts.until(1, is_busy).await? {
            return Err(Error::new(
                Kind::Locked,
                format!("work has just begun on {}", names::list(&numbers)),
            ));
        }
        let ids = Vec::from_iter(leaving.iter().map(|node| node.id.as_str()));
        // At worst, the history then tells of a loss.
        let _ = self.txn.call(Request::NoteRemoval { numbers: &numbers, ids: &ids }).await;
        self.txn.events().status(format!("Terminating the old {}", node_names(&leaving)));
        self.txn.terminate(leaving).await
    }
}
