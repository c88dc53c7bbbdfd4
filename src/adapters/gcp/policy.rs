//! `iam-policy`: a custom role, in the form that `gcloud iam roles create --file` takes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::accounts::Role;
use super::buckets;
use crate::adapters::env::variable;
use crate::model::{Result, Template};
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
const GRANTS_BUCKETS: Permissions = &[("storage.buckets", "get getIamPolicy setIamPolicy")];
const RESERVED: Permissions = &[("compute.reservations", "list"), ("compute.resourcePolicies", "use")];
const PLACED: Permissions = &[("compute.resourcePolicies", "get use useReadOnly")];
const MAKES_PLACEMENT: Permissions =
    &[("compute.regionOperations", "get"), ("compute.resourcePolicies", "create delete setIamPolicy")];
const VOLUMES: Permissions = &[("compute.disks", "get resize use"), ("compute.instances", "attachDisk")];
const IMAGES: Permissions =
    &[("compute.disks", "get useReadOnly"), ("compute.images", "create delete setLabels")];
const DELETES_ITSELF: Permissions = &[("compute.instances", "delete")];

fn spelled_out(parts: impl IntoIterator<Item = Permissions>) -> BTreeSet<String> {
    let rows = parts.into_iter().flatten();
    rows.flat_map(|(kind, verbs)| verbs.split(' ').map(move |verb| format!("{kind}.{verb}"))).collect()
}

/// To make, use and remove a cluster's service accounts.
pub fn account_permissions() -> BTreeSet<String> {
    spelled_out([WITH_ACCOUNT, MAKES_ACCOUNTS])
}

pub fn role(name: &str, template: &Template, kind: &PolicyKind, events: &Events) -> Result<Value> {
    let launches = [
        (true, NODES),
        (true, WITH_ACCOUNT),
        (template.public_ip, PUBLIC_ADDRESSES),
        (template.workers.reservation.is_some(), RESERVED),
        (template.placement_group, PLACED),
    ];
    let (title, parts) = match kind {
        PolicyKind::User => {
            let makes_accounts = Role::Worker.is_made(template);
            let own = [
                (true, USER),
                (makes_accounts, MAKES_ACCOUNTS),
                (makes_accounts && !template.buckets.is_empty(), GRANTS_BUCKETS),
                (template.placement_group, MAKES_PLACEMENT),
                (!template.volumes.is_empty(), VOLUMES),
            ];
            if makes_accounts {
                events.warn("whoever may set the project's policy can give themselves any role; with a `service_account` of your own, gcluster needs no such right");
            }
            ("gcluster", [&launches[..], &own].concat())
        }
        PolicyKind::Images => ("gcluster images", vec![(true, IMAGES)]),
        PolicyKind::Role { is_master, cluster } => {
            // One account serves both, so the master's role is the workers' unless it heals.
            let role = Role::of(*is_master && template.heal);
            describe_grants(template, role, cluster.as_deref().unwrap_or(name), events);
            match role {
                Role::Master => ("gcluster master", launches.to_vec()),
                Role::Worker => ("gcluster worker", vec![(true, DELETES_ITSELF)]),
            }
        }
    };
    let needed = parts.into_iter().filter(|(is_needed, _)| *is_needed).map(|(_, rows)| rows);
    Ok(json!({ "title": title, "stage": "GA", "includedPermissions": spelled_out(needed) }))
}

/// What a role cannot say by itself.
fn describe_grants(template: &Template, role: Role, cluster: &str, events: &Events) {
    for bucket in buckets::names(&template.buckets) {
        for (role, condition) in buckets::roles(&template.buckets, bucket) {
            let condition = condition.map(|it| format!(", under this condition:\n{it}")).unwrap_or_default();
            events.status(format!("On gs://{bucket}, also grant roles/{role}{condition}"));
        }
    }
    let region = template.region.first().map(|it| it.0.clone()).or(variable("CLOUDSDK_COMPUTE_REGION"));
    let Some(mut condition) = region.map(|region| role.condition(cluster, &region)) else { return };
    if role == Role::Master {
        let others = ["Instance", "Disk", "InstanceTemplate"]
            .map(|it| format!("resource.type != \"compute.googleapis.com/{it}\""));
        condition = format!("({}) || {condition}", others.join(" && "));
    }
    events.status(format!("To confine the role to the cluster, grant it under this condition:\n{condition}"));
}
