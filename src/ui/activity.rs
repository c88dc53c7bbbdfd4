//! Why a cluster is not idle, as a table and as JSON.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::limits::clock;
use super::{row, table};
use crate::model::{Activity, Sign, text};

fn second_of(sign: &Sign) -> i64 {
    Timestamp::now().as_second() - sign.seconds_ago
}

pub fn to_table(nodes: &[Activity]) -> String {
    let row = |Activity { node, sign, .. }: &Activity| match sign {
        Ok(Some(sign)) => row![node, clock(second_of(sign)), text::span(sign.seconds_ago), sign],
        Ok(None) => row![node, "-", "-", "unknown: an older gcluster launched it"],
        Err(cause) => row![node, "-", "-", format!("unknown: {cause}")],
    };
    table(&["NODE", "LAST WORK", "AGO", "SIGN"], nodes.iter().map(row))
}

pub fn to_json(Activity { node, sign, failing_probes }: &Activity) -> Value {
    let last_work = sign.as_ref().ok().and_then(Option::as_ref).map(|sign| {
        let time = Timestamp::from_second(second_of(sign)).ok().map(|time| time.to_string());
        json!({ "sign": sign.kind, "probes": sign.probes, "time": time, "seconds_ago": sign.seconds_ago })
    });
    json!({ "name": node, "last_work": last_work, "failing_probes": failing_probes, "error": sign.as_ref().err() })
}

/// A line for each node.
pub fn failures<'a>(
    cluster: &str,
    failing: impl IntoIterator<Item = (&'a String, &'a Vec<String>)>,
) -> Vec<String> {
    let line = |(node, probes): (&String, &Vec<String>)| {
        let trouble = format!("A probe keeps failing on {node}: {}", probes.join(", "));
        text::printable(&format!("{trouble}. That counts as work, so {cluster} is never idle."))
    };
    failing.into_iter().filter(|(_, probes)| !probes.is_empty()).map(line).collect()
}
