//! `doctor`'s questions. Compute Engine has no dry run, so only what can be read is checked.

use std::collections::BTreeMap;

use google_cloud_compute_v1::model::{Project, Quota};

use super::calls::read;
use super::survey::GcpSite;
use crate::error::{Error, Result};
use crate::provider::{Finding, Launch, Market};

impl GcpSite {
    pub(super) async fn findings(&self, launches: &[Launch]) -> Vec<Finding> {
        let project = async {
            let request = self.gcp.session.projects().await?.get().set_project(&self.gcp.project);
            Ok::<_, Error>(read!("compute.projects.get", request)?)
        };
        let (project, catalog) = match tokio::try_join!(project, self.gcp.catalog()) {
            Ok(both) => both,
            Err(error) => return vec![Finding::new("permissions", Err(error))],
        };
        let quotas = [&project.quotas[..], &catalog.quotas].concat();
        let mut findings = vec![
            Finding::new(
                "permissions",
                Ok("reading is allowed; Google Cloud cannot try a launch without making it".into()),
            ),
            Finding::new("quota", check_quotas(&quotas, launches)),
        ];
        if uses_os_login(&project) {
            let trouble =
                Error::failed("the project uses OS Login, which gcluster turns off for its own nodes")
                    .hint("if the policy compute.requireOsLogin forbids that, ask for an exception");
            findings.push(Finding::doubt("os login", trouble));
        }
        findings
    }
}

fn uses_os_login(project: &Project) -> bool {
    let mut items = project.common_instance_metadata.iter().flat_map(|metadata| &metadata.items);
    items.any(|it| {
        it.key.as_deref() == Some("enable-oslogin")
            && it.value.as_ref().is_some_and(|it| it.eq_ignore_ascii_case("true"))
    })
}

fn check_quotas(quotas: &[Quota], launches: &[Launch]) -> Result<String> {
    let find = |name: &str| {
        quotas.iter().find(|it| it.metric.as_ref().is_some_and(|metric| metric.to_string() == name))
    };
    let mut needs: BTreeMap<String, u32> = BTreeMap::new();
    for Launch { offer, count, .. } in launches {
        let gpus = format!("NVIDIA_{}_GPUS", offer.gpus.model.replace('-', "_"));
        for (name, each) in
            [("GPUS_ALL_REGIONS", offer.gpus.count), (&gpus, offer.gpus.count), ("CPUS", offer.vcpus)]
        {
            // Spot counts against the usual quota until it has been given one of its own.
            let own = format!("PREEMPTIBLE_{name}");
            let has_own =
                offer.market == Market::Spot && find(&own).is_some_and(|quota| quota.limit > Some(0.0));
            *needs.entry(if has_own { own } else { name.to_owned() }).or_default() += count * each;
        }
    }
    let mut enough = Vec::new();
    for (name, need) in needs.into_iter().filter(|(_, need)| *need > 0) {
        let Some(quota) = find(&name) else { continue };
        let (limit, used) = (quota.limit.unwrap_or_default(), quota.usage.unwrap_or_default());
        if limit >= 0.0 && used + f64::from(need) > limit {
            return Err(Error::failed(format!(
                "the quota {name} is {limit}, with {used} in use, and this needs {need}"
            ))
            .hint("ask for more at https://console.cloud.google.com/iam-admin/quotas"));
        }
        enough.push(format!("{need} of {limit} {name}"));
    }
    Ok(enough.join(", "))
}
