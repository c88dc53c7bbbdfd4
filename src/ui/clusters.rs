//! Clusters, as tables and as JSON.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::{Value, json};

use super::{printable, table};
use crate::cluster::Cluster;
use crate::config::Template;
use crate::provider::{Node, labels};

pub const RESTARTS_ITSELF: &str = "EC2 has reclaimed the spot master. Only EC2 can start it again, and it does so unasked once there is capacity";

/// By node id: `up`, or why not.
pub type SshStatus = BTreeMap<String, Result<(), String>>;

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
            "zone": node.zone,
            "public_ip": node.public_ip,
            "private_ip": node.private_ip,
            "ssh_address": node.ssh,
            "gpus": gpus.count,
            "gpu_model": (gpus.count > 0).then_some(&gpus.model),
            "gpus_are_stand_ins": gpus.stand_in,
        });
        if let Some(status) = ssh.and_then(|ssh| ssh.get(&node.id)) {
            value["ssh"] = json!(if status.is_ok() { "up" } else { "down" });
            value["ssh_error"] = json!(status.as_ref().err());
        }
        value
    };
    json!({
        "name": cluster.name,
        "provider": cluster.place.provider,
        "region": cluster.place.region,
        "state": cluster.state(),
        "owner": cluster.label(labels::OWNER),
        "limits": super::limits::to_json(cluster),
        "nodes": cluster.nodes.iter().map(node).collect::<Vec<_>>(),
    })
}

pub fn heading(cluster: &Cluster) -> String {
    let zone = cluster
        .nodes
        .first()
        .filter(|_| !cluster.place.is_local())
        .map(|node| format!(", zone {}", node.zone));
    let limits = super::limits::summary(cluster).map(|text| format!("\nLimits: {text}")).unwrap_or_default();
    let (state, owner) = (cluster.state(), cluster.label(labels::OWNER));
    printable(&format!(
        "{}: {state}, in {}{}, owned by {owner}{limits}",
        cluster.name,
        cluster.place,
        zone.unwrap_or_default()
    ))
}

pub fn node_table(cluster: &Cluster, ssh: Option<&SshStatus>) -> String {
    let mut header = vec!["NODE", "ID", "TYPE", "MARKET", "STATE", "PUBLIC IP", "PRIVATE IP", "GPUS"];
    header.extend(ssh.map(|_| "SSH"));
    let address = |ip: Option<IpAddr>| ip.map_or("-".to_owned(), |ip| ip.to_string());
    let rows = cluster.nodes.iter().map(|node| {
        let mut row = vec![
            node.name(),
            node.id.clone(),
            node.instance_type.clone(),
            node.market.to_string(),
            node.state.to_string(),
            address(node.public_ip),
            address(node.private_ip),
            node.gpus().to_string(),
        ];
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
        super::warn(format!(
            "{name} is short: it has {has} of its {wanted} nodes. `gcluster start {name}` tries for the rest"
        ));
    }
}
