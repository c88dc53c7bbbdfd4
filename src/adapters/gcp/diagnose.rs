//! `doctor`'s questions. Compute Engine has no dry run, so only what can be read is checked.

use std::collections::BTreeMap;

use google_cloud_compute_v1::model::{Project, Quota};

use super::accounts::needs_accounts;
use super::calls::{MORE_QUOTA, read, request};
use super::preflight::GcpLauncher;
use crate::model::{Error, Finding, Launch, Market, Offer, error};

impl GcpLauncher {
    pub(super) async fn findings(&self, launches: &[Launch]) -> Vec<Finding> {
        let project = async { Ok(read!("compute.projects.get", request!(self.gcp, projects.get))?) };
        let (project, catalog) = match tokio::try_join!(project, self.gcp.catalog()) {
            Ok(both) => both,
            Err(error) => return vec![Finding::new("permissions", Err(error))],
        };
        let quotas = [&project.quotas[..], &catalog.quotas].concat();
        let allowed = "reading is allowed; Google Cloud cannot try a launch without making it";
        let mut findings = vec![Finding::new("permissions", Ok(allowed.into()))];
        findings.extend(check_quotas(&quotas, launches));
        if needs_accounts(&self.template) {
            let checked = tokio::try_join!(self.gcp.check_accounts(), self.check_buckets());
            findings.push(Finding::new("service accounts", checked.map(|_| "they can be looked up".into())));
        }
        if uses_os_login(&project) {
            let trouble = "the project uses OS Login, which gcluster turns off for its own nodes";
            let hint = "if the policy compute.requireOsLogin forbids that, ask for an exception";
            findings.push(Finding::warning("os login", Error::failed(trouble).hint(hint)));
        }
        findings
    }
}

fn uses_os_login(project: &Project) -> bool {
    let items = project.common_instance_metadata.iter().flat_map(|metadata| &metadata.items);
    let settings = items.filter(|it| it.key.as_deref() == Some("enable-oslogin"));
    settings.filter_map(|it| it.value.as_ref()).any(|value| value.eq_ignore_ascii_case("true"))
}

/// The quotas that one such node counts against, and by how much.
fn uses_of(offer: &Offer) -> Vec<(String, u32)> {
    let family = offer.instance_type.split('-').next().unwrap_or_default();
    let cpus = match family {
        "a2" | "a3" | "a4" | "a4x" | "g2" | "g4" => None,
        "e2" | "n1" | "f1" | "g1" => Some("CPUS".to_owned()),
        "n2" | "n2d" | "c2" | "c2d" | "c3" | "t2a" | "t2d" | "m1" | "m2" | "m3" => {
            Some(format!("{}_CPUS", family.to_uppercase()))
        }
        _ => Some("CPUS_PER_VM_FAMILY".to_owned()),
    };
    let gpus = match offer.gpus.model.as_str() {
        model @ ("T4" | "P4" | "V100" | "L4" | "A100" | "A100-80GB") => {
            format!("NVIDIA_{}_GPUS", model.replace('-', "_"))
        }
        _ => "GPUS_PER_GPU_FAMILY".to_owned(),
    };
    let disk = &offer.terms["disks"][0]["initializeParams"];
    let gib = disk["diskSizeGb"].as_str().and_then(|gib| gib.parse().ok()).unwrap_or_default();
    let addresses = offer.terms["networkInterfaces"][0]["accessConfigs"].as_array().map_or(0, Vec::len);
    let uses = [
        (gpus.as_str(), offer.gpus.count),
        ("GPUS_ALL_REGIONS", offer.gpus.count),
        ("CPUS_ALL_REGIONS", offer.vcpus),
        (if disk["diskType"] == "pd-balanced" { "SSD_TOTAL_GB" } else { "HDB_TOTAL_GB" }, gib),
        ("IN_USE_ADDRESSES", addresses as u32),
        ("INSTANCES", 1),
    ];
    let uses = uses.into_iter().map(|(name, amount)| (name.to_owned(), amount));
    uses.chain(cpus.map(|name| (name, offer.vcpus))).filter(|(_, amount)| *amount > 0).collect()
}

fn check_quotas(quotas: &[Quota], launches: &[Launch]) -> Vec<Finding> {
    let find =
        |name: &str| quotas.iter().find(|it| it.metric.as_ref().is_some_and(|it| it.to_string() == name));
    let mut needs: BTreeMap<String, u32> = BTreeMap::new();
    for Launch { offer, count, .. } in launches {
        for (name, each) in uses_of(offer) {
            // Spot counts against the usual quota until it has been given one of its own, which all families share.
            let is_of_family = name.ends_with("_CPUS") || name == "CPUS_PER_VM_FAMILY";
            let own = format!("PREEMPTIBLE_{}", if is_of_family { "CPUS" } else { &name });
            let has_own =
                offer.market == Market::Spot && find(&own).is_some_and(|quota| quota.limit > Some(0.0));
            *needs.entry(if has_own { own } else { name }).or_default() += count * each;
        }
    }
    let (mut verdicts, mut unread) = (Vec::new(), Vec::new());
    for (name, need) in needs {
        let Some(quota) = find(&name) else {
            // Only some projects have these two.
            unread.extend((!name.ends_with("_ALL_REGIONS")).then(|| format!("{need} {name}")));
            continue;
        };
        let (limit, used) = (quota.limit.unwrap_or_default(), quota.usage.unwrap_or_default());
        let shortage = format!("the quota {name} is {limit}, with {used} in use, and this needs {need}");
        verdicts.push(match limit < 0.0 || used + f64::from(need) <= limit {
            true => Ok(format!("{need} of {limit} {name}")),
            false => Err(Error::failed(shortage).hint(MORE_QUOTA)),
        });
    }
    let mut findings = vec![Finding::new("quota", error::all(verdicts).map(|enough| enough.join(", ")))];
    if !unread.is_empty() {
        let message =
            format!("not checked, since Compute Engine does not report them: {}", unread.join(", "));
        let trouble = Error::failed(message).hint("see https://console.cloud.google.com/iam-admin/quotas");
        findings.push(Finding::warning("quota", trouble));
    }
    findings
}
