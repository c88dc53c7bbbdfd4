use std::io::IsTerminal;

use serde_json::{Value, json};

use super::Globals;
use crate::billing::Item;
use crate::model::{Gpu, Result, Span, Usage, labels, text};
use crate::ops::top::{Frame, top};
use crate::ui::{self, or_dash};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster; not needed if you have only one
    name: Option<String>,
    /// The time between frames, in a terminal
    #[arg(long, value_name = "TIME", default_value = "3s")]
    interval: Span,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let is_live = !globals.json && std::io::stdout().is_terminal();
    let show = |frame: Frame| match is_live {
        true => ui::health::show_frame(&to_text(&frame)),
        false => globals.print(to_json(&frame), to_text(&frame)).map(|()| false),
    };
    top(&globals.lenient_env(), args.name.as_deref(), is_live.then_some(args.interval), show).await
}

/// Of the node with this name and of those that it has replaced, or of all.
fn total(frame: &Frame, node: Option<&str>, amount: fn(&Item) -> Option<f64>) -> Option<f64> {
    let items = frame.bill?.items.iter().filter(|item| node.is_none_or(|node| node == item.node));
    items.map(amount).sum::<Option<f64>>().map(|sum| sum + 0.0)
}

fn seconds_left(frame: &Frame) -> Option<i64> {
    frame.cluster.label(labels::CUT_OFF).parse().ok().map(|at: i64| (at - frame.now).max(0))
}

fn waiting(frame: &Frame) -> Option<u32> {
    frame.usage.get("master")?.waiting
}

fn to_json(frame: &Frame) -> Value {
    let nodes = frame.health.iter().map(|(name, health)| {
        let mut node = ui::health::to_json(name, health);
        let usage = json!(frame.usage.get(name).unwrap_or(&Usage::default()));
        usage.as_object().into_iter().flatten().for_each(|(key, value)| node[key] = value.clone());
        node["spent"] = json!(total(frame, Some(name), |item| item.spent));
        node["hourly"] = json!(total(frame, Some(name), |item| item.hourly));
        node
    });
    json!({
        "name": frame.cluster.name,
        "state": frame.cluster.state(),
        "spent": total(frame, None, |item| item.spent),
        "hourly": total(frame, None, |item| item.hourly),
        "limits": ui::limits::to_json(frame.cluster),
        "seconds_left": seconds_left(frame),
        "waiting_jobs": waiting(frame),
        "nodes": Vec::from_iter(nodes),
    })
}

fn share(used_mib: Option<u64>, total_mib: Option<u64>) -> String {
    let gib = |mib: u64| mib as f64 / 1024.0;
    or_dash(used_mib.zip(total_mib).map(|(used, total)| format!("{:.1}/{:.0}G", gib(used), gib(total))))
}

fn gpu_cells(gpu: Option<&Gpu>) -> Vec<String> {
    let Some(gpu) = gpu else { return ui::row!["-", "-", "-"] };
    let memory = share(gpu.memory_used_mib.map(u64::from), gpu.memory_total_mib.map(u64::from));
    let name = gpu.name.trim_start_matches("NVIDIA ");
    ui::row![
        format!("{}: {name}", gpu.index),
        or_dash(gpu.utilization_percent.map(|it| format!("{it}%"))),
        memory
    ]
}

fn to_text(frame @ Frame { cluster, .. }: &Frame) -> String {
    let (mut rows, mut faults, unknown) = (Vec::new(), Vec::new(), Usage::default());
    let dollars = |node, amount| total(frame, node, amount).map_or("unknown".into(), text::dollars);
    for (name, health) in &frame.health {
        let usage = frame.usage.get(name).unwrap_or(&unknown);
        let rest = ui::row![
            or_dash(usage.cpu_percent.map(|percent| format!("{percent}%"))),
            share(usage.memory_used_mib, usage.memory_total_mib),
            share(usage.disk_used_mib, usage.disk_total_mib),
            dollars(Some(name), |item| item.spent),
            or_dash((!usage.jobs.is_empty()).then(|| usage.jobs.join(","))),
        ];
        rows.push([ui::row![name], gpu_cells(health.gpus.first()), rest].concat());
        rows.extend(health.gpus.iter().skip(1).map(|gpu| [ui::row![name], gpu_cells(Some(gpu))].concat()));
        faults.extend(health.all_faults().iter().map(|fault| text::printable(&format!("{name}: {fault}"))));
    }
    let budget =
        labels::to_dollars(cluster.label(labels::BUDGET)).map(|it| format!(" of {}", text::dollars(it)));
    let (spent, hourly) = (dollars(None, |item| item.spent), dollars(None, |item| item.hourly));
    let left =
        seconds_left(frame).map_or("no time limit".into(), |left| format!("{} left", text::span(left)));
    let waiting = waiting(frame).map(|count| format!(", {} waiting", text::count(count, "job")));
    let (name, state, budget, waiting) =
        (&cluster.name, cluster.state(), budget.unwrap_or_default(), waiting.unwrap_or_default());
    let heading = format!("{name}: {state}, {spent}{budget} spent, {hourly} an hour, {left}{waiting}");
    let table =
        ui::table(&["NODE", "GPU", "USE", "GPU MEMORY", "CPU", "MEMORY", "DISK", "SPENT", "JOBS"], rows);
    [vec![heading, table], faults].concat().join("\n")
}
