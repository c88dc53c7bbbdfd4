//! Takes the plan's first action, and plans again, until every node exists.

use tokio::time::{Instant, sleep};

use super::Teardown;
use super::apply::Apply;
use crate::model::{
    Error, FirstBoot, Kind, LEAST_DURING_SET_UP, Launch, LaunchError, Market, Node, NodeRange, NodeState,
    Offer, Result, labels, names, node_names,
};
use crate::plan::{Action, reconcile};
use crate::ports::{Interrupts, Launcher};

impl Apply {
    /// For as long as the next action `is_due`. A request in flight is never abandoned at the first interruption: its
    /// nodes must be known.
    pub async fn follow_plan(&mut self, interrupts: &Interrupts, is_due: fn(&Action) -> bool) -> Result<()> {
        let (events, mut quota, mut refusals) = (self.txn.events().clone(), None, Vec::new());
        let mut kind = Kind::OverQuota;
        loop {
            if interrupts.count() > 0 {
                return Err(Error::interrupted());
            }
            self.txn.check_lock()?;
            let plan = reconcile(&self.wanted.template, &self.txn.seen, &self.candidates);
            let Some(action) = plan.actions.into_iter().next().filter(is_due) else { return Ok(()) };
            let with_ids = |ids: &[String]| {
                Vec::from_iter(self.txn.seen.nodes.iter().filter(|it| ids.contains(&it.id)).cloned())
            };
            match action {
                Action::Resend(token) => self.resend(&token).await?,
                Action::Terminate(ids) => self.txn.terminate(with_ids(&ids)).await?,
                Action::SetLimits => {
                    self.txn.seen.has_limits = true;
                    let limits = self.limits(LEAST_DURING_SET_UP);
                    interrupts.until(1, self.txn.send_limits(limits, &mut Vec::new())).await?;
                }
                Action::Start(ids) => {
                    let nodes = with_ids(&ids);
                    let verb = if self.wanted.template.hosts.is_empty() { "Booting" } else { "Starting" };
                    events.status(format!("{verb} the stopped {}", node_names(&nodes)));
                    interrupts.until(1, self.txn.provider().power()?.start(&nodes)).await?;
                    self.txn.seen.started.extend(ids);
                }
                Action::Skip(range) => {
                    events.status(format!("Going on without {range}{}", self.why_optional()));
                    self.candidates.skip(range.numbers());
                }
                Action::LeaveZone(ids) => {
                    events.status("The rest of the cluster does not fit in that zone; giving its nodes up to try another");
                    self.txn.terminate(with_ids(&ids)).await?;
                    interrupts.until(1, self.await_retired()).await?;
                }
                Action::Fail => return Err(exhausted(refusals, quota, kind)),
                Action::Launch(range, offer) => {
                    let what = describe(range, &offer);
                    events.status(match self.wanted.template.hosts.0.get(range.first as usize) {
                        Some(host) => format!("Adding {} as {range}", host.destination),
                        None => format!("Launching {what}"),
                    });
                    let master = self.txn.seen.nodes.iter().find(|node| node.is_master());
                    let home = master.map(|it| it.zone.clone()).filter(|zone| *zone != offer.zone);
                    let refusal = match self.launch(range, &offer).await {
                        Ok(0) => return Err(Error::failed(format!("asked for {what}, but got none"))),
                        Ok(_) => {
                            home.inspect(|zone| events.warn_once(format!("the workers are in {}, and the master in {zone}: traffic between them, such as to the home folder, is slower and is billed", offer.zone)));
                            continue;
                        }
                        Err(LaunchError::Fatal(error) | LaunchError::Unsure(error)) => return Err(error),
                        Err(LaunchError::Refused(reason)) => {
                            self.candidates.refuse(range.pool, &offer);
                            kind = Kind::NoCapacity;
                            reason
                        }
                        // A node that is being replaced may still count against the quota.
                        Err(LaunchError::Quota(_)) if self.is_retiring() => {
                            interrupts.until(1, self.await_retired()).await?;
                            continue;
                        }
                        Err(LaunchError::Quota(error)) => {
                            self.candidates.refuse_quota(range.pool, &offer);
                            quota.get_or_insert(error);
                            "over the quota".to_owned()
                        }
                    };
                    events.status(format!("  refused: {refusal}"));
                    refusals.push(format!("{what}: {refusal}"));
                }
            }
        }
    }

    pub fn why_optional(&self) -> &'static str {
        if self.start.is_some() { ", as `min_size` allows" } else { "" }
    }

    async fn resend(&mut self, token: &str) -> Result<()> {
        let launches = Vec::from_iter(self.txn.seen.unconfirmed.extract_if(.., |it| it.token == token));
        for launch in launches {
            let names = names::nodes(launch.first, launch.count);
            self.txn.events().status(format!("Following up the earlier launch of {names}"));
            match self.send(&launch).await {
                Ok(mut nodes) => {
                    nodes.retain(|node| {
                        node.is_alive() && !self.txn.seen.nodes.iter().any(|it| it.id == node.id)
                    });
                    self.txn.seen.nodes.extend(nodes);
                }
                Err(LaunchError::Fatal(error) | LaunchError::Unsure(error)) => return Err(error),
                Err(LaunchError::Refused(_) | LaunchError::Quota(_)) => {}
            }
        }
        Ok(())
    }

    /// Returns how many nodes it got.
    async fn launch(&mut self, range: NodeRange, offer: &Offer) -> Result<usize, LaunchError> {
        let (cx, record) = (&self.txn.access.cx, &self.wanted);
        let (token, limits) = (cx.random.id(), self.limits(LEAST_DURING_SET_UP));
        let keys = [record.login_key.as_str(), &record.cluster_key.public().to_openssh()];
        let (template, is_master, host_key) =
            (&record.template, range.first == names::MASTER, cx.random.key());
        let boot = cx.transport.user_data(FirstBoot { template, keys, limits, is_master, host_key });
        let labels = offer
            .gpus
            .label(self.node_labels())
            .with(labels::LAUNCH, &token)
            .with(labels::BOOT_KEY, boot.host_key.public().to_label())
            .with(labels::LOGIN_USER, &boot.login_user);
        let (first, count, least) = (range.first, range.count, self.candidates.least(range));
        let launch = Launch { token, first, count, least, offer: offer.clone(), labels, boot };
        self.launcher()?.reserve_addresses(&self.txn.seen.nodes, &launch).await?;
        if self.txn.provider().capabilities().listings_lag {
            self.txn.state.journal().add(&launch)?;
        }
        let nodes = self.send(&launch).await?;
        self.notes.rates.extend(nodes.iter().map(|node| (node.id.clone(), offer.price)));
        self.txn.seen.nodes.extend(nodes.iter().cloned());
        Ok(nodes.len())
    }

    pub fn launcher(&self) -> Result<&dyn Launcher> {
        self.launcher.as_deref().ok_or_else(|| Error::failed("nothing was to be launched"))
    }

    async fn send(&self, launch: &Launch) -> Result<Vec<Node>, LaunchError> {
        let outcome = self.launcher()?.launch(launch).await;
        tracing::debug!(first = launch.first, count = launch.count, zone = launch.offer.zone, failure = ?outcome.as_ref().err(), "launch");
        let may_exist = matches!(outcome, Ok(_) | Err(LaunchError::Unsure(_)));
        if !may_exist && self.txn.provider().capabilities().listings_lag {
            self.txn.state.journal().remove(launch)?;
        }
        outcome
    }

    fn is_retiring(&self) -> bool {
        self.txn.retired.iter().any(|node| node.state != NodeState::Terminated)
    }

    /// Waits until the nodes that were given up are gone, and so free of the quota.
    async fn await_retired(&mut self) -> Result<()> {
        let deadline = Instant::now() + Teardown::DEADLINE;
        while self.is_retiring() {
            if Instant::now() > deadline {
                return Err(Error::new(Kind::Leftover, "the nodes that were given up did not end"));
            }
            let listed = self.txn.provider().list(Some(&self.wanted.name)).await?;
            for node in &mut self.txn.retired {
                let seen = listed.iter().find(|seen| seen.id == node.id);
                node.state = seen.map_or(NodeState::Terminated, |seen| seen.state);
            }
            sleep(self.txn.provider().capabilities().poll_interval).await;
        }
        Ok(())
    }
}

fn describe(range: NodeRange, offer: &Offer) -> String {
    match offer.market {
        Market::Local => range.to_string(),
        market => format!("{range} as {market} {} in {}", offer.instance_type, offer.zone),
    }
}

fn exhausted(refusals: Vec<String>, quota: Option<Error>, kind: Kind) -> Error {
    let kind = if quota.is_some() { kind } else { Kind::NoCapacity };
    let error = quota.unwrap_or_else(|| {
        Error::failed("there is no capacity for this cluster right now")
            .hint("list more types in `instance_type` or more regions in `region`, set `market = \"spot-first\"` or `min_size`, or `start --wait 2h` keeps trying")
    });
    error.details(refusals).with_kind(kind)
}
