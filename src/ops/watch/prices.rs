//! Keeps spot workers to `max_price`, where the provider takes no bid.

use crate::model::{Cluster, Entry, Market, Result, Template};
use crate::ports::Provider;

const SECONDS_APART: i64 = 300;

#[derive(Default)]
pub struct PriceCheck {
    next: i64,
}

impl PriceCheck {
    /// The workers to replace, by number, each with the reason. One whose price is unknown stays.
    pub async fn round(
        &mut self,
        provider: &dyn Provider,
        cluster: &Cluster,
        template: &Template,
    ) -> Result<Vec<(u32, String)>> {
        let (now, pools) = (provider.now(), template.worker_pools());
        if provider.capabilities().enforces_max_price || now < self.next {
            return Ok(Vec::new());
        }
        let limited = cluster
            .workers()
            .filter(|node| node.market == Market::Spot && node.was_ready())
            .filter_map(|node| {
                let limit = pools.iter().find(|pool| pool.numbers.contains(&node.number()))?.spec.max_price?;
                Some(((node.number(), limit.0), Entry::new(node, now)))
            });
        let (limits, entries): (Vec<_>, Vec<_>) = limited.unzip();
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        self.next = now + SECONDS_APART;
        let prices = provider.prices(&entries).await?;
        let over = Vec::from_iter(limits.into_iter().zip(&entries).filter_map(|((number, limit), entry)| {
            let price = prices.instance_now(entry).filter(|price| *price > limit)?;
            Some((number, format!("its price of ${price:.4} an hour is over the `max_price` of ${limit}")))
        }));
        // Another command may keep this round from ending them.
        if !over.is_empty() {
            self.next = now;
        }
        Ok(over)
    }
}
