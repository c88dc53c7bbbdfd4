//! GPU health, as a table and as JSON.

use std::io::IsTerminal;

use serde_json::{Value, json};

use super::{raw_stdout, table};
use crate::error::Result;
use crate::node::gpus::{Gpu, Health};

pub fn to_json(node: &str, health: &Health) -> Value {
    let faults = health.all_faults();
    json!({ "name": node, "healthy": faults.is_empty(), "faults": faults, "gpus": health.gpus })
}

pub fn to_table(nodes: &[(String, Health)]) -> String {
    let mut rows = Vec::new();
    for (node, health) in nodes {
        if health.gpus.is_empty() || !health.faults.is_empty() {
            let blanks = std::iter::repeat_n("-".to_owned(), 5);
            rows.push(
                [node.clone()].into_iter().chain(blanks).chain([verdict(&health.faults, &[])]).collect(),
            );
        }
        rows.extend(health.gpus.iter().map(|gpu| row(node, gpu)));
    }
    table(&["NODE", "GPU", "MODEL", "USE", "MEMORY", "TEMP", "HEALTH"], rows)
}

fn row(node: &str, gpu: &Gpu) -> Vec<String> {
    let memory = gpu.memory_used_mib.zip(gpu.memory_total_mib);
    let readings = [
        gpu.utilization_percent.map(|percent| format!("{percent}%")),
        memory.map(|(used, total)| format!("{used}/{total} MiB")),
        gpu.temperature_c.map(|degrees| format!("{degrees} C")),
    ];
    let mut row = vec![node.to_owned(), gpu.index.to_string(), gpu.name.clone()];
    row.extend(readings.map(|reading| reading.unwrap_or("-".to_owned())));
    row.push(verdict(&gpu.faults, &gpu.warnings));
    row
}

fn verdict(faults: &[String], warnings: &[String]) -> String {
    match (faults, warnings) {
        ([], []) => "ok".to_owned(),
        ([], _) => format!("ok, but {}", warnings.join("; ")),
        _ => format!("FAULT: {}", faults.join("; ")),
    }
}

/// Takes the last one's place in a terminal, and follows it in a pipe. Returns false if the reader has gone.
pub fn show_frame(text: &str) -> Result<bool> {
    let frame = match std::io::stdout().is_terminal() {
        true => format!("\x1b[H\x1b[2J{text}\n"),
        false => format!("{text}\n\n"),
    };
    raw_stdout(frame.as_bytes())
}
