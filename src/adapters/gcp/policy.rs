//! `iam-policy`: a custom role, in the form that `gcloud iam roles create --file` takes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::accounts::{Role, makes_accounts};
use crate::adapters::env::variable;
use crate::model::{Error, Result, Template};
use crate::ports::{Events, PolicyKind};

/// Each is a kind of resource and its verbs.
type Permissions = &'static [(&'static str, &'static str)];

/// To find, launch and end nodes.
const NODES: Permissions = &[
    ("compute.acceleratorTypes", "list"),
    ("compute.advice", "capacityHistory"),
    ("compute.disks", "create list setLabels"),
    ("compute.firewalls", "list"),
    ("compute.globalOperations", "get"),
    ("compute.images", "get getFromFamily list useReadOnly"),
    ("compute.instanceTemplates", "create delete list useReadOnly"),
    ("compute.instances", "create delete get getGuestAttributes list setLabels setMetadata setTags"),
    ("compute.machineTypes", "list"),
    ("compute.regions", "get"),
    ("compute.subnetworks", "get use"),
    ("compute.zoneOperations", "get list"),
];
const USER: Permissions = &[
    ("compute.disks", "delete"),
    ("compute.firewalls", "create delete"),
    ("compute.instances", "getSerialPortOutput reset start stop"),
    ("compute.networks", "updatePolicy"),
    ("compute.projects", "get"),
    ("compute.regions", "list"),
];
const PUBLIC_ADDRESSES: Permissions = &[("compute.subnetworks", "useExternalIp")];
const WITH_ACCOUNT: Permissions =
    &[("compute.instances", "setServiceAccount"), ("iam.serviceAccounts", "actAs")];
const MAKES_ACCOUNTS: Permissions = &[
    ("iam.serviceAccounts", "create delete get setIamPolicy"),
    ("resourcemanager.projects", "getIamPolicy setIamPolicy"),
];
const VOLUMES: Permissions = &[("compute.disks", "get resize use"), ("compute.instances", "attachDisk")];
const IMAGES: Permissions =
    &[("compute.disks", "get useReadOnly"), ("compute.images", "create delete setLabels")];
const DELETES_ITSELF: Permissions = &[("compute.instances", "delete")];

pub fn role(name: &str, template: &Template, kind: &PolicyKind, events: &Events) -> Result<Value> {
    let has_account = template.heal || template.service_account.is_some();
    let launches = [(true, NODES), (template.public_ip, PUBLIC_ADDRESSES), (has_account, WITH_ACCOUNT)];
    let (title, parts) = match kind {
        PolicyKind::User => {
            let own = [
                (true, USER),
                (makes_accounts(template), MAKES_ACCOUNTS),
                (!template.volumes.is_empty(), VOLUMES),
            ];
            if makes_accounts(template) {
                events.warn("whoever may set the project's policy can give themselves any role; with a `service_account` of your own, `heal` needs no such right");
            }
            ("gcluster", [&launches[..], &own].concat())
        }
        PolicyKind::Images => ("gcluster images", vec![(true, IMAGES)]),
        PolicyKind::Role { .. } if !template.heal => {
            return Err(Error::usage(format!("the nodes of the template {name} need no role"))
                .hint("only `heal = true` does"));
        }
        PolicyKind::Role { is_master, cluster } => {
            let region =
                template.region.first().map(|it| it.0.clone()).or(variable("CLOUDSDK_COMPUTE_REGION"));
            let names = |region: String| {
                Role::ALL.map(|role| role.has_name(cluster.as_deref().unwrap_or(name), &region))
            };
            if let Some([masters, workers]) = region.map(names) {
                let others = ["Instance", "Disk", "InstanceTemplate"]
                    .map(|it| format!("resource.type != \"compute.googleapis.com/{it}\""));
                events.status(format!(
                    "To confine it to the cluster, grant it under this condition:\n({}) || {masters} || {workers}",
                    others.join(" && ")
                ));
            }
            if *is_master {
                ("gcluster master", launches.to_vec())
            } else {
                ("gcluster worker", vec![(true, DELETES_ITSELF)])
            }
        }
    };
    let rows = parts.into_iter().filter(|(is_needed, _)| *is_needed).flat_map(|(_, rows)| rows);
    let permissions =
        rows.flat_map(|(kind, verbs)| verbs.split(' ').map(move |verb| format!("{kind}.{verb}")));
    Ok(json!({ "title": title, "stage": "GA", "includedPermissions": BTreeSet::from_iter(permissions) }))
}
