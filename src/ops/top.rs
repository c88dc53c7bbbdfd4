//! `top`: each node's use, jobs and spending.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Env, cost};
use crate::billing::Bill;
use crate::engine::HealthProbe;
use crate::model::{Cluster, Error, Health, Result, Span, Usage};

/// Prices are asked for only this often.
const BILL_INTERVAL: Duration = Duration::from_secs(60);

pub struct Frame<'a> {
    pub cluster: &'a Cluster,
    pub health: Vec<(String, Health)>,
    pub usage: BTreeMap<String, Usage>,
    /// None if it could not be worked out.
    pub bill: Option<&'a Bill>,
    /// On the provider's clock.
    pub now: i64,
}

/// Hands on one frame, or one at this interval for as long as `each` returns true.
pub async fn top(
    env: &Env,
    name: Option<&str>,
    interval: Option<Span>,
    each: impl Fn(Frame) -> Result<bool>,
) -> Result<()> {
    let mut found = env.find_for_login(name).await?;
    let mut probe = HealthProbe::new(&env.connect_to_master(&found).await?, false);
    let (mut bill, mut next_bill) = (None, Instant::now());
    loop {
        let cluster = &found.cluster;
        let nodes = async { (probe.round(cluster).await, probe.usage(cluster).await) };
        let pricing = async {
            if Instant::now() >= next_bill {
                next_bill += BILL_INTERVAL;
                let priced = cost::bill(env, &found, cost::masters_record(env, &found).await).await;
                bill = priced.inspect_err(|error| env.events.warn_once(&error.message)).ok().map(|it| it.0);
            }
        };
        let ((health, usage), ()) = tokio::join!(nodes, pricing);
        let goes_on = each(Frame { cluster, health, usage, bill: bill.as_ref(), now: found.provider.now() })?;
        let Some(interval) = interval.filter(|_| goes_on) else { return Ok(()) };
        sleep(interval.0).await;
        match found.provider.cluster(&cluster.name).await {
            Ok(now) if now.master().is_none_or(|master| master.is_off()) => {
                return Err(Error::failed(format!("{} is {}", now.name, now.state())));
            }
            Ok(now) => found.cluster = now,
            Err(error) => env.events.warn_once(error.message),
        }
    }
}
