//! What Google Cloud forbids, or gcluster cannot do there, as far as that shows without asking it.

use std::collections::BTreeMap;

use crate::model::{Access, Error, Result, Template};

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
    let lacking = [
        ("efa", template.efa, "remove it; `placement_group = true` keeps the workers close"),
        ("instance_profile", template.instance_profile.is_some(), "use `service_account`"),
        ("ebs_optimized", template.ebs_optimized.is_some(), "remove it"),
    ];
    if let Some((key, _, remedy)) = lacking.into_iter().find(|(_, is_set, _)| *is_set) {
        return Err((key, Error::usage(format!("there is no `{key}` on Google Cloud")).hint(remedy)));
    }
    if template.subnet.as_deref().is_some_and(|name| !is_name(name)) {
        return Err(("subnet", Error::usage("`subnet` is not a subnetwork's name").hint(NAME_RULE)));
    }
    if !template.scopes.is_empty() && template.service_account.is_none() {
        let error = Error::usage("`scopes` limit a service account, and none is named");
        return Err(("scopes", error.hint("set `service_account`")));
    }
    let lacks = |enough: &[&str]| {
        let mut scopes = template.scopes.iter().map(|scope| super::last(scope));
        scopes.len() > 0 && !scopes.any(|scope| scope == "cloud-platform" || enough.contains(&scope))
    };
    for bucket in &template.buckets {
        if !bucket.is_googles() {
            let error = Error::usage(format!("nodes on Google Cloud cannot be given {}", bucket.url));
            return Err((
                "buckets",
                error.hint("name a gs:// path; `stage` copies a public s3:// path without `buckets`"),
            ));
        }
        let storage = ["devstorage.read_only", "devstorage.read_write", "devstorage.full_control"];
        let enough = &storage[usize::from(bucket.access == Access::Write)..];
        if lacks(enough) {
            let error = Error::usage(format!("with these `scopes`, the nodes could not {bucket}"));
            return Err(("scopes", error.hint(format!("add \"{}\" to them", enough[0]))));
        }
    }
    if template.heal && lacks(&["compute"]) {
        let error = Error::usage("with these `scopes`, the master could not launch workers, as `heal` needs");
        return Err(("scopes", error.hint("add \"compute\" to them")));
    }
    check_labels(&template.tags.0).map_err(|error| ("tags", error))
}
