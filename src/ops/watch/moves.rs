//! A watcher's exchanges of idle workers: out of a full zone, and back to spot.

use super::watcher::Watcher;
use crate::engine::{ClusterTxn, Goal, Move, Outcome, Stopwatch};
use crate::model::{Kind, Market, MarketChoice, Result, members_hash, names};

/// None if the workers cannot be had, or the old ones have got work meanwhile.
pub(super) async fn try_move(mut txn: ClusterTxn, wanted: Move) -> Result<Option<Outcome>> {
    let moved = async {
        let proposal = txn.propose(Goal::Move(wanted.into()), None).await?;
        txn.apply(proposal, Stopwatch::start()).await
    };
    match Box::pin(moved).await {
        Err(error) if error.kind.is_shortage() || error.kind == Kind::Locked => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Watcher<'_> {
    /// None if another gcluster has the cluster, or has changed it since this round looked.
    pub(super) async fn begin_unchanged(&mut self) -> Result<Option<ClusterTxn>> {
        self.health.disconnect();
        match ClusterTxn::begin(&self.access).await {
            Err(error) if error.kind == Kind::Locked => Ok(None),
            txn => Ok(Some(txn?)
                .filter(|it| members_hash(&it.seen.nodes) == members_hash(self.access.cluster.alive()))),
        }
    }

    /// On-demand workers may have been chosen for the sake of their disks, so they go only for a job that waits.
    pub(super) async fn leave_full_zone(&mut self) -> Result<Option<Outcome>> {
        let mut txn = match ClusterTxn::begin(&self.access).await {
            Err(error) if error.kind == Kind::Locked => return Ok(None),
            txn => txn?,
        };
        let are_spot = txn.cluster().workers().all(|node| node.market == Market::Spot);
        let movable = txn.movable_workers().await?.filter(|(_, demand)| are_spot || demand.more.is_some());
        let Some((numbers, _)) = movable else { return Ok(None) };
        self.say(format!(
            "The workers' zone has no more; trying another, for the idle {} too.",
            names::list(&numbers)
        ));
        let template = txn.record.template.clone();
        try_move(txn, Move::of_idle(template, numbers)).await
    }

    pub(super) async fn return_to_spot(&mut self, mut numbers: Vec<u32>) -> Result<()> {
        let outcome = async {
            if let Some(session) = &mut self.session {
                let used = session.view.master.find_in_use(&numbers).await?;
                numbers.retain(|number| !used.contains(number));
            }
            let txn = if numbers.is_empty() { None } else { self.begin_unchanged().await? };
            let Some(txn) = txn else { return Ok(None) };
            self.say(format!("Asking for spot in place of the on-demand {}.", names::list(&numbers)));
            let wanted = Move::of_idle(txn.record.template.clone(), numbers.clone());
            try_move(txn, Move { market: Some(MarketChoice::Spot), ..wanted }).await
        };
        let outcome = outcome.await;
        self.returner.note_try(matches!(outcome, Ok(Some(_))), self.access.provider.now());
        outcome?.inspect(|_| self.say(format!("Back on spot: {}.", names::list(&numbers))));
        Ok(())
    }
}
