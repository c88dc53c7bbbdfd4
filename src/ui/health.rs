//! GPU health, as a table and as JSON.

use std::io::IsTerminal;

use serde_json::{Value, json};

use super::{or_dash, raw_stdout, row, table};
use crate::model::{Gpu, Health, Result};

pub fn to_json(node: &str, health: &Health) -> Value {
    let faults = health.all_faults();
    json!({ "name": node, "healthy": faults.is_empty(), "faults": faults, "gpus": health.gpus })
}

pub fn to_table(nodes: &[(String, Health)]) -> String {
    let mut rows = Vec::new();
    for (node, health) in nodes {
        if health.gpus.is_empty() || !health.faults.is_empty() {
            rows.push(row![node, "-", "-", "-", "-", "-", verdict(&health.faults, &[])]);
        }
        rows.extend(health.gpus.iter().map(|gpu| gpu_row(node, gpu)));
    }
    table(&["NODE", "GPU", "MODEL", "USE", "MEMORY", "TEMP", "HEALTH"], rows)
}

fn gpu_row(node: &str, gpu: &Gpu) -> Vec<String> {
    let usage = or_dash(gpu.utilization_percent.map(|percent| format!("{percent}%")));
    let memory = gpu.memory_used_mib.zip(gpu.memory_total_mib);
    let memory = or_dash(memory.map(|(used, total)| format!("{used}/{total} MiB")));
    let temperature = or_dash(gpu.temperature_c.map(|degrees| format!("{degrees} C")));
    row![node, gpu.index, gpu.name, usage, memory, temperature, verdict(&gpu.faults, &gpu.warnings)]
}

fn verdict(faults: &[String], warnings: &[String]) -> String {
    match (faults, warnings) {
        ([], []) => "ok".to_owned(),
        ([], _) => format!("ok, but {}", warnings.join("; ")),
        _ => format!("FAULT: {}", faults.join("; ")),
    }
}

/// Replaces the last one in a terminal, and follows it in a pipe. Returns false if the reader has gone.
pub fn show_frame(text: &str) -> Result<bool> {
    let is_terminal = std::io::stdout().is_terminal();
    let frame = if is_terminal { format!("\x1b[H\x1b[2J{text}\n") } else { format!("{text}\n\n") };
    raw_stdout(frame.as_bytes())
}
