//! When a cluster powers itself off. Times are Unix seconds on the provider's clock.

use std::time::Duration;

use super::{Error, Labels, Record, Result, Span, Template, labels, text};

/// Of a budget: once this much is spent, the master says so.
pub const WARNING_SHARE: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// Counted from the first launch.
    Lifetime,
    /// With the dollars an hour that were assumed, and those already spent.
    Budget { rate: f64, spent: f64 },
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
pub struct Deadline {
    pub at: i64,
    pub cause: Cause,
    /// When 80% of the budget is spent, if there is one.
    pub budget_warning: Option<i64>,
}

impl Deadline {
    /// Fails if the limit is already reached.
    pub fn check(&self, record: &Record, now: i64) -> Result<()> {
        if self.at > now {
            return Ok(());
        }
        let (name, budget) = (&record.name, record.template.budget.map_or(0.0, |it| it.0));
        Err(match self.cause {
            Cause::Lifetime => Error::failed(format!("{name} has reached its max_lifetime")).hint(format!(
                "`gcluster start {name} --max-lifetime TIME` raises it; it counts from the first launch"
            )),
            Cause::Budget { rate, spent } if budget - spent > budget * (1.0 - WARNING_SHARE) => {
                let (left, lasts) = (budget - spent, text::span(((budget - spent) / rate * 3600.0) as i64));
                let [budget, rate, left] = [budget, rate, left].map(text::dollars);
                Error::failed(format!("the budget of {budget} is too small for these nodes of {name}"))
                    .detail(format!("they can cost {rate} an hour, at which the {left} that is left lasts {lasts}"))
                    .hint(format!("ask for fewer or cheaper nodes, or raise it with `gcluster start {name} --budget DOLLARS`"))
            }
            Cause::Budget { spent, .. } => {
                Error::failed(format!("{name} has used its budget, with ${spent:.4} spent")).hint(format!(
                    "`gcluster start {name} --budget DOLLARS` raises it; it is for the cluster's whole life"
                ))
            }
        })
    }
}

/// A node is billed for its first minute anyway, so a shorter limit may as well let set-up finish.
pub const LEAST_DURING_SET_UP: i64 = 60;

/// The limits as the guard takes them: durations, since the clocks may differ.
#[derive(Clone)]
pub struct Limits {
    pub idle: u64,
    pub abandon: u64,
    pub deadline: Option<(i64, &'static str)>,
    /// With the budget.
    pub budget_warning: Option<(i64, f64)>,
}

impl Limits {
    /// The cut-off comes no sooner than in `least` seconds.
    pub fn new(template: &Template, deadline: Option<&Deadline>, now: i64, least: i64) -> Self {
        let warning = deadline.and_then(|it| it.budget_warning);
        Self {
            idle: template.idle_timeout.0.map_or(0, |span| span.0.as_secs()),
            abandon: template.abandon_after.0.as_secs(),
            deadline: deadline.map(|deadline| ((deadline.at - now).max(least), deadline.cause.reached())),
            budget_warning: warning.zip(template.budget).map(|(at, budget)| (at - now, budget.0)),
        }
    }

    pub fn after(mut self, delay: Duration) -> Self {
        if let Some((left, _)) = &mut self.deadline {
            *left = (*left - delay.as_secs().cast_signed()).max(LEAST_DURING_SET_UP.min(*left));
        }
        self
    }
}

/// Lets a listing show the limits without logging in. Times are in seconds.
pub fn limit_labels(template: &Template, deadline: Option<&Deadline>) -> Labels {
    let or_off = |value: Option<String>| value.unwrap_or_else(|| "off".to_owned());
    let seconds = |span: Option<Span>| or_off(span.map(|span| span.0.as_secs().to_string()));
    Labels::default()
        .with(labels::IDLE_TIMEOUT, seconds(template.idle_timeout.0))
        .with(labels::MAX_LIFETIME, seconds(template.max_lifetime))
        .with(labels::BUDGET, or_off(template.budget.map(|budget| labels::from_dollars(budget.0))))
        .with(labels::CUT_OFF, or_off(deadline.map(|deadline| deadline.at.to_string())))
}

/// What the caller must be allowed, for prices to be known.
pub const PRICE_ACCESS: &str = "pricing:GetProducts on AWS, or the Cloud Billing API on Google Cloud";

pub fn unpriced() -> Error {
    Error::failed("a budget cannot be kept, since some of the cluster's prices are unknown")
        .hint(format!("allow {}; or use `max_lifetime` instead of `budget`", PRICE_ACCESS))
}
