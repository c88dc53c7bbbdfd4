//! The compact placement policy that stands for `placement_group`. It takes no labels, so the firewall rules lead to it.

use google_cloud_compute_v1::model::resource_policy_group_placement_policy::Collocation;
use google_cloud_compute_v1::model::{
    Binding, Policy, RegionSetPolicyRequest, ResourcePolicy, ResourcePolicyGroupPlacementPolicy,
};

use super::Gcp;
use super::accounts::{Role, needs_accounts};
use super::calls::{IgnoreStatus, change, read, request};
use super::catalog::Machine;
use super::grants::{member, until_settled};
use crate::model::{Error, Labels, Pool, Removal, Resource, Result, Template, labels};

pub const PLACEMENT_POLICY: &str = "placement policy";
/// On a firewall rule: the cluster may have one.
pub const LABEL: &str = "gcluster-placed";
/// The API does not tell which series can be placed.
const SERIES: [&str; 23] = [
    "a2", "a3", "a4", "a4x", "c2", "c2d", "c3", "c3d", "c4", "c4d", "c4n", "g2", "g4", "h3", "h4d", "m1",
    "m2", "m3", "m4", "m4n", "n2", "n2d", "z4d",
];

pub fn is_placed(template: &Template, pool: &Pool) -> bool {
    template.placement_group && !pool.is_master()
}

pub fn name(cluster: &str) -> String {
    format!("gc-{cluster}-workers")
}

/// Types that gcluster chose are dropped in silence, and those that the user named are not.
pub fn retain_capable(pool: &Pool, types: &mut Vec<Machine>) -> Result<()> {
    let others = Vec::from_iter(types.extract_if(.., |it| !SERIES.contains(&it.family())).map(|it| it.name));
    if others.is_empty() || (pool.spec.instance_type.is_empty() && !types.is_empty()) {
        return Ok(());
    }
    Err(Error::usage(format!("{} cannot have a compact placement policy", others.join(", ")))
        .hint("remove `placement_group`, or choose a series such as G2, A2, A3 or N2"))
}

impl Gcp {
    pub(super) async fn make_placement(&self, cluster: &str, template: &Template) -> Result<()> {
        let (name, region) = (name(cluster), &self.location.region);
        let compact = ResourcePolicyGroupPlacementPolicy::new().set_collocation(Collocation::Collocated);
        let body = ResourcePolicy::new().set_name(&name).set_group_placement_policy(compact);
        let request = request!(self, resource_policies.insert).set_region(region).set_body(body);
        change!(self, "compute.resourcePolicies.create", request).unless(409)?;
        if !(template.heal && needs_accounts(template)) {
            return Ok(());
        }
        // No condition can name a policy, so the master's right to use it is bound to the policy itself.
        let master = member(&self.email(cluster, Role::Master));
        let grant = Binding::new().set_role("roles/compute.instanceAdmin.v1").set_members([master]);
        let body = RegionSetPolicyRequest::new().set_policy(Policy::new().set_bindings([grant]));
        let request = request!(self, resource_policies.set_iam_policy).set_region(region);
        let request = request.set_resource(&name).set_body(body);
        until_settled(|| async { read!("compute.resourcePolicies.setIamPolicy", &request) }).await?;
        Ok(())
    }

    pub(super) async fn placement_behind(&self, rule: &Labels) -> Result<Option<Resource>> {
        let Some(name) = rule.get(LABEL).and(rule.get(labels::CLUSTER)).map(name) else { return Ok(None) };
        let request = request!(self, resource_policies.get).set_region(&self.location.region);
        let found = read!("compute.resourcePolicies.get", request.set_resource_policy(&name)).unless(404)?;
        Ok(found.map(|_| Resource::new(PLACEMENT_POLICY, &name, rule.clone())))
    }

    pub(super) async fn delete_placement(&self, name: &str) -> Result<Removal> {
        let request = request!(self, resource_policies.delete).set_region(&self.location.region);
        match change!(self, "compute.resourcePolicies.delete", request.set_resource_policy(name)).unless(404)
        {
            Err(failure) if failure.says("resourceInUse") => Ok(Removal::InUse),
            outcome => Ok(outcome.map(|_| Removal::Done)?),
        }
    }
}
