//! The time at which a cluster's lifetime or budget runs out.

use super::{Bill, Prices};
use crate::error::{Error, Result};
use crate::provider::Provider;
use crate::state::Record;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Lifetime,
    /// With the dollars an hour that were assumed, and those already spent.
    Budget {
        rate: f64,
        spent: f64,
    },
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lifetime => "max_lifetime",
            Self::Budget { .. } => "budget",
        }
    }

    pub fn reached(self) -> &'static str {
        match self {
            Self::Lifetime => "max_lifetime is reached",
            Self::Budget { .. } => "the budget is spent",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct CutOff {
    pub at: i64,
    pub cause: Cause,
}

impl CutOff {
    /// Fails if the limit is already reached.
    pub fn check(&self, record: &Record, now: i64) -> Result<()> {
        if self.at > now {
            return Ok(());
        }
        let name = &record.name;
        Err(match self.cause {
            Cause::Lifetime => Error::failed(format!("{name} has reached its max_lifetime")).hint(format!(
                "`gcluster start {name} --max-lifetime TIME` raises it; it counts from the first launch"
            )),
            Cause::Budget { spent, .. } => {
                Error::failed(format!("{name} has used its budget, with ${spent:.4} spent")).hint(format!(
                    "`gcluster start {name} --budget DOLLARS` raises it; it is for the cluster's whole life"
                ))
            }
        })
    }
}

/// The earlier of the two limits. `coming` is the most that nodes not yet launched can cost an hour.
pub async fn reckon(provider: &dyn Provider, record: &Record, coming: f64) -> Result<Option<CutOff>> {
    let (template, ledger, now) = (&record.template, &record.ledger, provider.now());
    let mut cut_offs = Vec::new();
    if let Some(lifetime) = template.max_lifetime {
        let at = ledger.began().unwrap_or(now) + lifetime.0.as_secs().cast_signed();
        cut_offs.push(CutOff { at, cause: Cause::Lifetime });
    }
    if let Some(budget) = template.budget {
        let prices = if ledger.entries.is_empty() {
            Prices::default()
        } else {
            provider.prices(&ledger.entries).await?
        };
        let bill = Bill::new(ledger, &prices, now);
        let (spent, rate) = bill.spent_at_most().zip(bill.hourly_at_most()).ok_or_else(unpriced)?;
        let rate = rate + coming;
        if rate > 0.0 {
            cut_offs.push(CutOff {
                at: now + affordable_seconds(budget.0 - spent, rate),
                cause: Cause::Budget { rate, spent },
            });
        }
    }
    Ok(cut_offs.into_iter().min_by_key(|cut_off| cut_off.at))
}

pub fn unpriced() -> Error {
    Error::failed("a budget cannot be kept, since some of the cluster's prices are unknown")
        .hint(format!("allow {}; or use `max_lifetime` instead of `budget`", super::PRICE_ACCESS))
}

/// Leaves a margin for the shutdown, which is billed too.
fn affordable_seconds(dollars: f64, rate: f64) -> i64 {
    const TEN_YEARS: f64 = 3650.0 * 86_400.0;
    let seconds = (dollars / rate * 3600.0).clamp(0.0, TEN_YEARS);
    (seconds - (seconds / 10.0).min(180.0)) as i64
}
