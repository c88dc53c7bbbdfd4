//! Plugins' scripts, with their variables and files.

use std::time::Duration;

use data_encoding::BASE64;

use super::{NODES_FILE, QUICK, SPARE_FILE, Script, node_names, role, script};
use crate::model::{Member, Node, On, Phase, Plugin, Record, Result, labels, paths};
use crate::ports::DrainReason;

pub fn install(record: &Record, plugin: &Plugin, node: &Node, as_master: bool) -> Script {
    let script = plugin_script(record, plugin, Phase::Install, node).with("ROLE", role(as_master));
    let script = script.with("BAKING", record.template_name == labels::BUILDER);
    with_mark(script.with("PHASE", Phase::Install), plugin, "")
}

/// An install leaves its hash if it is for an image, and otherwise nothing.
pub fn with_mark(script: Script, plugin: &Plugin, hash: &str) -> Script {
    script.with_file(&format!("/var/lib/gcluster/baked/{}", plugin.name), 0o644, hash)
}

pub fn install_hooks(record: &Record, member: &Member, master: &Node) -> Result<Script> {
    let mut script = Script::new(include_str!("scripts/install-hooks.sh"), QUICK);
    for plugin in &record.plugins {
        for kind in plugin.hooks(member.node.is_master()) {
            let mut hook = phase(record, plugin, kind, member, master);
            let path = format!("/var/lib/gcluster/hooks.new/{kind}/{}", plugin.name);
            script = script.with_files_of(&mut hook).with_file(&path, 0o700, hook.to_program()?);
        }
    }
    Ok(script)
}

pub fn drain(record: &Record, reason: DrainReason, numbers: &[u32]) -> Script {
    let tasks = || record.plugins.iter().filter_map(|plugin| plugin.tasks.get(&Phase::Drain));
    let everywhere = if tasks().any(|task| task.on != On::Master) { "--everywhere" } else { "" };
    let reason = if let DrainReason::Removal = reason { "removal" } else { "eviction" };
    let timeout = tasks().map(|task| task.timeout.0).sum::<Duration>() + QUICK;
    script(&format!("/usr/local/lib/gcluster/drain {everywhere} {reason} {}", node_names(numbers)), timeout)
}

pub fn download_path(plugin: &Plugin, name: &str) -> String {
    format!("/var/cache/gcluster/{}/{name}", plugin.name)
}

fn plugin_script(record: &Record, plugin: &Plugin, phase: Phase, node: &Node) -> Script {
    let (task, folder, inputs) = (&plugin.tasks[&phase], plugin.folder(), plugin.inputs_folder());
    let user = match task.user.as_deref() {
        Some("cluster") => &record.template.user.0,
        user => user.unwrap_or("root"),
    };
    let mut script = Script::of_plugin(&task.script, task.timeout.0, user)
        .with("LIB", paths::LIBRARY)
        .with("PLUGIN", &plugin.name)
        .with("PLUGIN_DIR", &folder)
        .with("GPUS", node.gpus().count)
        .with("FABRIC_CARDS", node.efa_cards())
        .with_private_folder(&inputs);
    for (path, text) in &plugin.inputs {
        script = script.with_file(&format!("{inputs}/{path}"), 0o644, text);
    }
    for (path, content) in &plugin.files {
        let content = BASE64.decode(content.as_bytes()).unwrap_or_default();
        script = script.with_file(&format!("{folder}/{path}"), 0o755, content);
    }
    for (name, value) in &plugin.options {
        script = script.with(&format!("OPT_{}", name.to_uppercase()), value);
    }
    for name in plugin.downloads.keys() {
        script = script.with(&format!("DOWNLOAD_{}", name.to_uppercase()), download_path(plugin, name));
    }
    script
}

pub fn phase(record: &Record, plugin: &Plugin, phase: Phase, member: &Member, master: &Node) -> Script {
    let Member { node, facts, runs_jobs } = member;
    let mut script = plugin_script(record, plugin, phase, node);
    for name in &plugin.secrets {
        let secret = record.secrets.get(&format!("{}/{name}", plugin.name));
        script = script.with(&format!("SECRET_{}", name.to_uppercase()), secret.map_or("", String::as_str));
    }
    script
        .with("ROLE", role(node.is_master()))
        .with("CLUSTER", &record.name)
        .with("USER", &record.template.user)
        .with("HOME", &facts.home)
        .with("SHARE_HOME", record.template.share_home)
        .with("MASTER_IP", master.private_address())
        .with("NODES_FILE", NODES_FILE)
        .with("SPARE_FILE", SPARE_FILE)
        .with("BUCKETS", Vec::from_iter(record.template.buckets.iter().map(ToString::to_string)).join("\n"))
        .with("NODE", node.name())
        .with("NODE_IP", node.private_address())
        .with("RUNS_JOBS", runs_jobs)
        .with("CPUS", facts.cpus)
        .with("CORES", facts.cores)
        .with("MEMORY_MB", facts.memory_mb)
}
