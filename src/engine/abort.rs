//! Undoes a change that has failed: the wanted size, then its nodes, then the limits.

use super::apply::{Apply, Stage};
use super::{ClusterAccess, Scope, Teardown};
use crate::model::{Error, Kind, LEAST_DURING_SET_UP, Limits, Node, Result, labels};
use crate::plan::Observed;
use crate::ports::{Event, Interrupts};

impl Apply {
    /// Returns what the user must read last.
    pub async fn abort(mut self, failure: Error, is_new: bool, interrupts: &Interrupts) -> Error {
        let ClusterAccess { cx, provider, .. } = self.txn.access.clone();
        let (name, has_nodes) = (self.wanted.name.clone(), !self.txn.seen.nodes.is_empty());
        let [start, terminate] = ["start", "terminate"].map(|verb| provider.location().command(verb, &name));
        let choices = format!("`{start}` tries again; `{terminate}` ends it");
        if self.start.is_some_and(|it| it.keep_on_failure) && (has_nodes || !is_new) {
            let lease = self.wanted.template.abandon_after;
            let state = if provider.capabilities().is_billed { "billing" } else { "running" };
            let ends =
                if provider.capabilities().has_existing_hosts { "stops its services" } else { "powers off" };
            return failure.hint(format!("{name} was kept, and is still {state}: {choices}")).hint(format!(
                "each node that was never ready {ends} after {lease} without a terminal in use"
            ));
        }
        // Such a refusal is an answer that the caller has asked for.
        let tries_again = self.moving.is_some() || self.start.is_some_and(|it| it.waits);
        let is_expected = tries_again && failure.kind.is_shortage();
        if !is_expected {
            // The cause goes out now, since removal can take minutes.
            cx.events.emit(Event::Error(&failure));
            cx.events.status("Removing what this run made. Ctrl-C stops that at once.");
        }
        let was_interrupted = failure.kind == Kind::Interrupted;
        let stop_at = if was_interrupted || is_expected { 2 } else { interrupts.count() + 1 };

        let Observed { run, nodes, .. } = self.txn.seen.clone();
        let ours = Vec::from_iter(nodes.into_iter().filter(|node| node.label(labels::RUN) == run));
        let made = self.launcher.as_ref().map(|it| it.made()).unwrap_or_default();
        let with_ready = self.stage == Stage::Tagging && self.txn.check_lock().is_ok();
        let scope = Scope::Run { run: &run, with_ready };
        let mut teardown = Teardown::new(&cx.events, &*provider, &name, scope).knowing(ours.clone(), made);
        let size = interrupts.until(stop_at, self.restore_size()).await;
        if let Err(error) = teardown.run_until(interrupts, stop_at, Teardown::DEADLINE).await {
            return size.err().into_iter().fold(error, Error::and);
        }
        let limits = interrupts.until(stop_at, self.restore_limits(ours)).await;

        let kind = if is_expected && interrupts.count() > 0 { Kind::Interrupted } else { failure.kind };
        let says = |message: String| Error::new(kind, message);
        let error = if self.start.is_none() {
            says(format!("no node was added to {name}"))
        } else if !is_new {
            says(format!("{name} is not ready; the nodes that it had before are kept")).hint(choices)
        } else if teardown.spared_nodes {
            self.txn.state.forget();
            says(format!("this start of {name} was undone; the other one's nodes are untouched"))
        } else {
            self.txn.state.forget();
            let kept = match self.wanted.template.volumes.is_empty() {
                false => " but any volume",
                true if provider.capabilities().has_existing_hosts => {
                    " but any packages and files that are named above"
                }
                true => "",
            };
            let hint = (has_nodes && !was_interrupted)
                .then_some("--keep-on-failure leaves the nodes running, so that you can look");
            hint.into_iter()
                .fold(says(format!("{name} did not start, and nothing of it is left{kept}")), Error::hint)
        };
        let error = if is_expected {
            Error { hints: failure.hints, ..error.detail(failure.message).details(failure.details) }
        } else {
            error
        };
        let undone = [
            (size, "the cluster may still want the new nodes"),
            (limits, "its nodes may power off before the budget is spent"),
        ];
        undone.into_iter().fold(error, |error, (outcome, risk)| match outcome {
            Ok(()) => error,
            Err(also) => error.and(also).detail(risk),
        })
    }

    async fn restore_size(&mut self) -> Result<()> {
        let before = self.txn.record.template.clone();
        if self.stage < Stage::Committing || before == self.wanted.template {
            return Ok(());
        }
        self.txn.relock().await?;
        // Anything else is another command's work.
        if self.txn.record.template.resized == self.wanted.template.resized {
            self.txn.record.template.resized = before.resized;
            self.txn.save().await?;
        }
        Ok(())
    }

    async fn restore_limits(&mut self, mut ended: Vec<Node>) -> Result<()> {
        if !self.txn.seen.has_limits {
            return Ok(());
        }
        self.txn.relock().await?;
        // A node that no listing has shown would count as running.
        ended.retain(|node| !self.txn.seen.nodes.iter().any(|kept| kept.id == node.id));
        self.txn.note_terminated(ended).await?;
        let (provider, record) = (self.txn.provider(), &self.txn.record);
        let deadline = provider.deadline(record, 0.0).await?;
        let limits = Limits::new(&record.template, deadline.as_ref(), provider.now(), LEAST_DURING_SET_UP);
        self.txn.send_limits(limits, &mut Vec::new()).await
    }
}
