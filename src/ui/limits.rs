//! A cluster's limits, in words and as JSON.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::dollars;
use crate::cluster::Cluster;
use crate::config::Template;
use crate::money::{Cause, CutOff};
use crate::provider::labels;

pub fn span(seconds: i64) -> String {
    // To the minute, where seconds no longer matter.
    let seconds = if seconds > 600 { seconds / 60 * 60 } else { seconds };
    humantime::format_duration(Duration::from_secs(seconds.unsigned_abs())).to_string()
}

pub fn clock(second: i64) -> String {
    let time =
        Timestamp::from_second(second).unwrap_or_default().to_zoned_datetime(jiff::tz::TimeZone::system());
    time.strftime("%F %T %Z").to_string()
}

/// What the guard will do, as a start or a change of limits announces it.
pub fn describe(template: &Template, cut_off: Option<&CutOff>, now: i64) -> String {
    let idle = template.idle_timeout.0.map(|limit| format!("after {limit} idle"));
    let hard = cut_off.map(|CutOff { at, cause }| {
        let why = match (cause, template.budget) {
            (Cause::Budget { rate, .. }, Some(budget)) => {
                format!(
                    "when the budget of {} is spent at an assumed {} an hour",
                    dollars(budget.0),
                    dollars(*rate)
                )
            }
            _ => format!("its {}", cause.name()),
        };
        format!("at {} (in {}), {why}", clock(*at), span((at - now).max(0)))
    });
    match idle.into_iter().chain(hard).collect::<Vec<_>>() {
        limits if limits.is_empty() => "No limit is set: it runs until you stop or terminate it.".to_owned(),
        limits => format!("It powers itself off {}.", limits.join(", or ")),
    }
}

fn number(cluster: &Cluster, key: &str) -> Option<i64> {
    cluster.label(key).parse().ok()
}

/// None until the cluster has been ready.
pub fn summary(cluster: &Cluster) -> Option<String> {
    cluster.master()?.labels.get(labels::CUT_OFF)?;
    let or_off = |text: Option<String>| text.unwrap_or_else(|| "off".to_owned());
    let idle = or_off(number(cluster, labels::IDLE_TIMEOUT).map(span));
    let lifetime = or_off(number(cluster, labels::MAX_LIFETIME).map(span));
    let budget = or_off(labels::to_dollars(cluster.label(labels::BUDGET)).map(dollars));
    let cut_off = number(cluster, labels::CUT_OFF).filter(|_| cluster.state() != "stopped");
    let cut_off = cut_off.map(|at| format!("; cut-off at {}", clock(at))).unwrap_or_default();
    Some(format!("idle_timeout {idle}, max_lifetime {lifetime}, budget {budget}{cut_off}"))
}

pub fn to_json(cluster: &Cluster) -> Value {
    let cut_off = number(cluster, labels::CUT_OFF).and_then(|at| Timestamp::from_second(at).ok());
    json!({
        "idle_timeout_seconds": number(cluster, labels::IDLE_TIMEOUT),
        "max_lifetime_seconds": number(cluster, labels::MAX_LIFETIME),
        "budget": labels::to_dollars(cluster.label(labels::BUDGET)),
        "cut_off": cut_off.map(|time| time.to_string()),
    })
}
