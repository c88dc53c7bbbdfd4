//! Why a cluster is not idle, as a table and as JSON.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::limits::{clock, span};
use super::table;
use crate::node::activity::Sign;

pub struct Activity {
    pub node: String,
    /// Or why the node could not be asked.
    pub sign: Result<Option<Sign>, String>,
    pub failing_probes: Vec<String>,
}

fn second_of(sign: &Sign) -> i64 {
    Timestamp::now().as_second() - sign.seconds_ago
}

pub fn describe(sign: &Sign) -> String {
    let probes = sign.probes.join(", ");
    match sign.kind.as_str() {
        "cpu" => "CPU use".to_owned(),
        "gpu" => "GPU use".to_owned(),
        "network" => "network traffic".to_owned(),
        "terminal" => "a terminal in use".to_owned(),
        "probe" => format!("the busy probe of {probes}"),
        "failing-probe" => format!("a failing probe: {probes}"),
        "boot" => "its boot and set-up".to_owned(),
        "gcluster" => "a change by gcluster".to_owned(),
        other => other.to_owned(),
    }
}

pub fn to_table(nodes: &[Activity]) -> String {
    let row = |Activity { node, sign, .. }: &Activity| match sign {
        Ok(Some(sign)) => vec![node.clone(), clock(second_of(sign)), span(sign.seconds_ago), describe(sign)],
        Ok(None) => {
            vec![node.clone(), "-".into(), "-".into(), "unknown: an older gcluster launched it".into()]
        }
        Err(cause) => vec![node.clone(), "-".into(), "-".into(), format!("unknown: {cause}")],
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
        let probes = probes.join(", ");
        super::printable(&format!(
            "A probe keeps failing on {node}: {probes}. That counts as work, so {cluster} is never idle."
        ))
    };
    failing.into_iter().filter(|(_, probes)| !probes.is_empty()).map(line).collect()
}
