//! What Google Cloud forbids, or gcluster cannot do there, as far as that shows without asking it.

use std::collections::BTreeMap;

use crate::model::{Error, Result, Template};

pub const NAME_RULE: &str =
    "Google's names are up to 63 lower-case letters, digits and `-`, with a letter first";

pub fn is_name(text: &str) -> bool {
    is_key(text) && !text.contains('_') && !text.ends_with('-')
}

fn is_key(text: &str) -> bool {
    is_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase())
}

fn is_label(text: &str) -> bool {
    text.len() <= 63 && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-".contains(c))
}

pub fn check_labels(labels: &BTreeMap<String, String>) -> Result<()> {
    match labels.iter().find(|(key, value)| !is_key(key) || !is_label(value)) {
        Some((key, value)) => Err(Error::usage(format!("Google Cloud forbids the label {key:?} = {value:?}"))
            .hint("keys and values are up to 63 lower-case letters, digits, `_` and `-`, and a key starts with a letter")),
        None => Ok(()),
    }
}

/// A fault comes with the key that has it.
pub fn check_template(template: &Template) -> Result<(), (&'static str, Error)> {
    let has_throughput = template.volumes.iter().any(|volume| volume.table.throughput.is_some());
    let has_buckets = !template.buckets.is_empty();
    let lacking = [
        ("efa", template.efa, "remove it"),
        ("placement_group", template.placement_group, "remove it"),
        (
            "reservation",
            template.workers.reservation.is_some(),
            "remove it; nodes use any reservation that matches them",
        ),
        ("buckets", has_buckets, "give the nodes a `service_account` that may read your data"),
        ("instance_profile", template.instance_profile.is_some(), "use `service_account`"),
        ("security_groups", !template.security_groups.is_empty(), "use `ports`"),
        ("ebs_optimized", template.ebs_optimized.is_some(), "remove it"),
        ("throughput", has_throughput, "a persistent disk's follows its size"),
    ];
    if let Some((key, _, remedy)) = lacking.into_iter().find(|(_, is_set, _)| *is_set) {
        return Err((key, Error::usage(format!("gcluster has no `{key}` on Google Cloud")).hint(remedy)));
    }
    if template.subnet.as_deref().is_some_and(|name| !is_name(name)) {
        return Err(("subnet", Error::usage("`subnet` is not a subnetwork's name").hint(NAME_RULE)));
    }
    if !template.scopes.is_empty() && template.service_account.is_none() {
        let error = Error::usage("`scopes` limit a service account, and none is named");
        return Err(("scopes", error.hint("set `service_account`")));
    }
    let reaches_compute = |scope: &String| ["cloud-platform", "compute"].contains(&super::last(scope));
    if template.heal && !template.scopes.is_empty() && !template.scopes.iter().any(reaches_compute) {
        let error = Error::usage("with these `scopes`, the master could not launch workers, as `heal` needs");
        return Err(("scopes", error.hint("add \"compute\" to them")));
    }
    check_labels(&template.tags.0).map_err(|error| ("tags", error))
}
