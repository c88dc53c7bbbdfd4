//! A cluster's limits, in words and as JSON.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::model::{Cause, Cluster, ClusterState, Deadline, DeadlineStatus, Template, labels, text};

pub fn clock(second: i64) -> String {
    let time = Timestamp::from_second(second).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T %Z").to_string()
}

/// What the guard will do, as a start or a change of limits announces it.
pub fn describe(template: &Template, deadline: Option<&Deadline>, now: i64) -> String {
    let idle = template.idle_timeout.0.map(|limit| format!("after {limit} idle"));
    let hard = deadline.map(|Deadline { at, cause, .. }| {
        let why = match (cause, template.budget) {
            (Cause::Budget { rate, .. }, Some(budget)) => {
                let [budget, rate] = [budget.0, *rate].map(text::dollars);
                format!("when the budget of {budget} is spent at an assumed {rate} an hour")
            }
            _ => format!("its {}", cause.name()),
        };
        format!("at {} (in {}), {why}", clock(*at), text::span((at - now).max(0)))
    });
    match idle.into_iter().chain(hard).collect::<Vec<_>>() {
        limits if limits.is_empty() => "No limit is set: it runs until you stop or terminate it.".to_owned(),
        limits if !template.hosts.is_empty() => {
            format!("Its jobs and services are stopped {}. The hosts stay up.", limits.join(", or "))
        }
        limits => format!("It powers itself off {}.", limits.join(", or ")),
    }
}

/// How a job with a deadline is getting on.
pub fn deadline(job: &str, status: &DeadlineStatus) -> String {
    let due = status.due.parse().map_or(status.due.clone(), |it: Timestamp| clock(it.as_second()));
    let [left, slack, changeover] =
        [status.work_left_seconds, status.slack_seconds, status.changeover_seconds].map(text::span);
    let slack = if status.slack_seconds < 0 {
        format!("so it will be {slack} late")
    } else {
        format!("and {slack} of slack")
    };
    let place = match (status.market, &status.zone) {
        (Some(market), Some(zone)) => format!("is on {market} workers in {zone}"),
        _ => "waits for workers".to_owned(),
    };
    let verb = if status.saving < 0.0 { "cost" } else { "saved" };
    let (amount, more) = (text::dollars(status.saving.abs()), if status.saving < 0.0 { " more" } else { "" });
    [
        format!(
            "Job {job} is due at {due}. It has {left} of work left, {slack}; a move is allowed {changeover}."
        ),
        format!("It {place}: {}.", status.why),
        format!(
            "Against on-demand it has {verb} about {amount}{more} so far, and has asked for spot {}.",
            text::count(status.spot_tries, "time")
        ),
    ]
    .join("\n")
}

fn number(cluster: &Cluster, key: &str) -> Option<i64> {
    cluster.label(key).parse().ok()
}

/// None until the cluster has been ready.
pub fn summary(cluster: &Cluster) -> Option<String> {
    cluster.master()?.labels.get(labels::CUT_OFF)?;
    let or_off = |text: Option<String>| text.unwrap_or_else(|| "off".to_owned());
    let idle = or_off(number(cluster, labels::IDLE_TIMEOUT).map(text::span));
    let lifetime = or_off(number(cluster, labels::MAX_LIFETIME).map(text::span));
    let budget = or_off(labels::to_dollars(cluster.label(labels::BUDGET)).map(text::dollars));
    let deadline = number(cluster, labels::CUT_OFF).filter(|_| cluster.state() != ClusterState::Stopped);
    let deadline = deadline.map(|at| format!("; cut-off at {}", clock(at))).unwrap_or_default();
    Some(format!("idle_timeout {idle}, max_lifetime {lifetime}, budget {budget}{deadline}"))
}

pub fn to_json(cluster: &Cluster) -> Value {
    let deadline = number(cluster, labels::CUT_OFF).and_then(|at| Timestamp::from_second(at).ok());
    json!({
        "idle_timeout_seconds": number(cluster, labels::IDLE_TIMEOUT),
        "max_lifetime_seconds": number(cluster, labels::MAX_LIFETIME),
        "budget": labels::to_dollars(cluster.label(labels::BUDGET)),
        "cut_off": deadline.map(|time| time.to_string()),
    })
}
