//! Past spot prices and preemption rates, from `advice.capacityHistory`.

use std::ops::Range;

use google_cloud_compute_v1::model::{CapacityHistoryRequest, CapacityHistoryResponse, Interval};
use serde_json::json;

use super::Gcp;
use super::calls::{read, request};
use super::catalog::Machine;
use crate::billing::spot::{PriceChange, latest};
use crate::model::{ErrorContext, Result};

pub struct SpotHistory {
    /// The last is today's, from the catalog.
    pub changes: Vec<PriceChange>,
    /// The share of spot instances that ended by preemption, for each period that starts then.
    preemptions: Vec<(i64, f64)>,
}

impl SpotHistory {
    pub fn is_only_today(&self) -> bool {
        self.changes.len() == 1
    }

    pub fn preemption_rate(&self, window: &Range<i64>) -> Option<f64> {
        let rates =
            Vec::from_iter(self.preemptions.iter().filter(|it| window.contains(&it.0)).map(|it| it.1));
        (!rates.is_empty()).then(|| rates.iter().sum::<f64>() / rates.len() as f64)
    }
}

fn start(interval: &Option<Interval>) -> Option<i64> {
    Some(interval.as_ref()?.start_time.as_ref()?.seconds())
}

impl Gcp {
    async fn capacity_history(&self, machine: &Machine, zone: &str) -> Result<CapacityHistoryResponse> {
        let body = json!({
            "instanceProperties": { "machineType": machine.name, "scheduling": { "provisioningModel": "SPOT" } },
            "locationPolicy": { "location": format!("zones/{zone}") },
            "types": ["PRICE", "PREEMPTION"],
        });
        let body: CapacityHistoryRequest = serde_json::from_value(body).context("cannot ask for prices")?;
        let request =
            request!(self, advice.capacity_history).set_region(&self.location.region).set_body(body);
        Ok(read!("compute.advice.capacityHistory", request)?)
    }

    /// Where Google has none, as for GPUs that are attached, `today` stands for all time.
    pub(super) async fn spot_history_of(&self, machine: &Machine, zone: &str, today: f64) -> SpotHistory {
        let reply = match machine.gpus_are_attached {
            true => None,
            false => self
                .capacity_history(machine, zone)
                .await
                .inspect_err(|it| self.events.detail(&it.message))
                .ok(),
        };
        let (prices, preemptions) =
            reply.map(|it| (it.price_history, it.preemption_history)).unwrap_or_default();
        let mut changes = Vec::from_iter(prices.iter().filter_map(|record| {
            let money = record
                .list_price
                .as_ref()
                .filter(|it| it.currency_code.as_deref().is_none_or(|it| it == "USD"))?;
            let price = money.units.unwrap_or(0) as f64 + f64::from(money.nanos.unwrap_or(0)) / 1e9;
            Some(PriceChange { second: start(&record.interval)?, price })
        }));
        // The API does not say what its price covers, so it must agree roughly with the catalog's.
        if !latest(&changes).is_some_and(|last| (0.5..=2.0).contains(&(last / today))) {
            changes.clear();
        }
        let recent = jiff::Timestamp::now().as_second() - 60;
        let second = changes.iter().map(|it| recent.max(it.second + 1)).max().unwrap_or(0);
        changes.push(PriceChange { second, price: today });
        let preemptions =
            preemptions.iter().filter_map(|it| start(&it.interval).zip(it.preemption_rate)).collect();
        SpotHistory { changes, preemptions }
    }
}
