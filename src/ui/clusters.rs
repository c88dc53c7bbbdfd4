//! Clusters, as tables and as JSON.

use std::time::Duration;

use serde_json::{Value, json};

use super::{or_dash, row, table};
use crate::model::{Cluster, Node, Record, SshStatus, Template, labels, text};

pub fn to_json(cluster: &Cluster, ssh: Option<&SshStatus>) -> Value {
    let node = |node: &Node| {
        let gpus = node.gpus();
        let mut value = json!({
            "name": node.name(),
            "id": node.id,
            "instance_type": node.instance_type,
            "market": node.market,
            "state": node.state.to_string(),
            "restarts_itself": node.restarts_itself,
            "draining": node.is_draining(),
            "zone": node.zone,
            "public_ip": node.public_ip,
            "private_ip": node.private_ip,
            "ssh_address": node.ssh,
            "gpus": gpus.count,
            "gpu_model": (gpus.count > 0).then_some(&gpus.model),
            "gpus_are_stand_ins": gpus.stand_in,
        });
        node.labels.get(labels::HOST).iter().for_each(|host| value["host"] = json!(host));
        if let Some(status) = ssh.and_then(|ssh| ssh.get(&node.id)) {
            value["ssh"] = json!(if status.is_ok() { "up" } else { "down" });
            value["ssh_error"] = json!(status.as_ref().err());
        }
        value
    };
    json!({
        "name": cluster.name,
        "provider": cluster.location.provider.name,
        "region": cluster.location.region,
        "state": cluster.state(),
        "owner": cluster.label(labels::OWNER),
        "limits": super::limits::to_json(cluster),
        "nodes": cluster.nodes.iter().map(node).collect::<Vec<_>>(),
    })
}

pub fn heading(cluster @ Cluster { name, location, nodes }: &Cluster) -> String {
    let first = nodes.first().filter(|_| location.provider.flag.is_none());
    let zone = first.map(|node| format!(", zone {}", node.zone)).unwrap_or_default();
    let limits = super::limits::summary(cluster).map(|text| format!("\nLimits: {text}")).unwrap_or_default();
    let (state, owner) = (cluster.state(), cluster.label(labels::OWNER));
    text::printable(&format!("{name}: {state}, in {location}{zone}, owned by {owner}{limits}"))
}

pub fn node_table(cluster: &Cluster, ssh: Option<&SshStatus>) -> String {
    let are_hosts = cluster.location.provider.has_existing_hosts;
    let mut header = match are_hosts {
        true => vec!["NODE", "HOST", "STATE", "PRIVATE IP", "GPUS"],
        false => vec!["NODE", "ID", "TYPE", "MARKET", "STATE", "PUBLIC IP", "PRIVATE IP", "GPUS"],
    };
    header.extend(ssh.map(|_| "SSH"));
    let rows = cluster.nodes.iter().map(|node @ Node { id, instance_type, market, state, .. }| {
        let [public, private] = [node.public_ip, node.private_ip].map(or_dash);
        let mut row = match are_hosts {
            true => row![node.name(), node.label(labels::HOST), state, private, node.gpus()],
            false => row![node.name(), id, instance_type, market, state, public, private, node.gpus()],
        };
        row.extend(ssh.and_then(|ssh| ssh.get(&node.id)).map(|status| match status {
            Ok(()) => "up".to_owned(),
            Err(cause) => format!("down: {cause}"),
        }));
        row
    });
    table(&header, rows)
}

pub fn warn_if_short(cluster: &Cluster, template: &Template) {
    let (name, has, wanted) = (&cluster.name, cluster.nodes.len(), template.wanted_size());
    if has < wanted as usize {
        let remedy = format!("`gcluster start {name}` tries for the rest");
        super::warn(format!("{name} is short: it has {has} of its {wanted} nodes. {remedy}"));
    }
}

pub fn bake_advice(record: &Record, installing: Duration) -> Option<String> {
    const LONG: Duration = Duration::from_secs(20);
    // An image is found by these, and `bake` reads only the config.
    let has_driver = record.plugins.iter().any(|plugin| plugin.installs_gpu_driver);
    let is_in_recipe = |key: &String| {
        key.starts_with("plugin")
            || key == "image"
            || (has_driver && (key == "gpus" || key == "instance_type"))
    };
    let how = match record.flag_keys.iter().any(is_in_recipe) {
        true => "With this command's flags in a template, `gcluster bake TEMPLATE`".to_owned(),
        false => format!("`gcluster bake {}`", record.template_name),
    };
    let time = humantime::format_duration(Duration::from_secs(installing.as_secs()));
    (installing >= LONG).then(|| {
        format!("Installs took {time}. {how} would save that at each start, and for each new worker.")
    })
}
