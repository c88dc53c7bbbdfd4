//! The fast interconnect: network cards for EFA, and the placement group.

use std::ops::Range;

use aws_sdk_ec2::types::builders::InstanceNetworkInterfaceSpecificationBuilder as InterfaceBuilder;
use aws_sdk_ec2::types::{
    Filter, InstanceNetworkInterfaceSpecification as Interface, NetworkInfo, PlacementGroup,
    PlacementStrategy, ResourceType,
};

use super::catalog::MachineType;
use super::inventory::of_cluster;
use super::{Ec2, filter, labels_of, tag_specification};
use crate::adapters::name_taken;
use crate::model::{Error, Labels, Pool, Resource, Result, Template, labels};

pub const PLACEMENT_GROUP: &str = "placement group";

/// The indexes of the network cards that take an adapter.
pub fn efa_cards(network: &NetworkInfo) -> Range<u32> {
    let count = |number: Option<i32>| number.unwrap_or(1).unsigned_abs();
    if network.efa_supported() != Some(true) {
        return 0..0;
    }
    let adapters = count(network.efa_info().and_then(|efa| efa.maximum_efa_interfaces()));
    // Where one card takes none, as on p6-b300, it is the first.
    let first = u32::from(adapters < count(network.maximum_network_cards()));
    first..first + adapters
}

/// Only the first interface has an address, so that a node has one route and one name.
pub fn interfaces(common: &InterfaceBuilder, cards: &Range<u32>, public_ip: bool) -> Vec<Interface> {
    let first = common
        .clone()
        .device_index(0)
        .set_interface_type(cards.contains(&0).then(|| "efa".to_owned()))
        .set_associate_public_ip_address((!has_several(cards)).then_some(public_ip));
    let other = |card: u32| {
        common.clone().network_card_index(card.cast_signed()).device_index(1).interface_type("efa-only")
    };
    let others = cards.clone().filter(|card| *card > 0).map(other);
    std::iter::once(first).chain(others).map(InterfaceBuilder::build).collect()
}

/// EC2 gives no automatic public address to a node with several interfaces.
pub fn has_several(cards: &Range<u32>) -> bool {
    cards.end > 1
}

/// The master is left out, since a group's capacity is scarce and it may be of another family.
pub fn is_placed(template: &Template, pool: &Pool) -> bool {
    template.placement_group && !pool.is_master()
}

pub fn group_name(labels: &Labels) -> String {
    format!("gcluster-{}", labels.get(labels::CLUSTER).unwrap_or_default())
}

/// Drops the types that cannot do what the template asks, or refuses if the user named one.
pub fn retain_capable(
    template: &Template,
    pool: &Pool,
    with_efa: bool,
    types: &mut Vec<MachineType>,
) -> Result<()> {
    let lack = |machine: &MachineType| match () {
        () if with_efa && machine.efa_cards.is_empty() => Some(("has no EFA", "efa")),
        () if is_placed(template, pool) && !machine.can_be_placed => {
            Some(("cannot be in a placement group", "placement_group"))
        }
        () => None,
    };
    let is_fatal = !pool.spec.instance_type.is_empty() || types.iter().all(|machine| lack(machine).is_some());
    if is_fatal && let Some((name, (lack, key))) = types.iter().find_map(|it| Some((&it.name, lack(it)?))) {
        let error = Error::usage(format!("{name} {lack}"));
        return Err(match pool.is_master() && template.size > 1 {
            true => error.hint("a master that runs jobs needs it too; set `run_jobs = false` in its table"),
            false => error.hint(format!("choose a larger size or another family, or set `{key} = false`")),
        });
    }
    types.retain(|machine| lack(machine).is_none());
    Ok(())
}

fn resource(group: &PlacementGroup) -> Resource {
    Resource::new(PLACEMENT_GROUP, group.group_name().unwrap_or_default(), labels_of(group.tags()))
}

impl Ec2 {
    pub(super) async fn create_or_adopt_placement(&self, labels: &Labels) -> Result<Resource> {
        let name = group_name(labels);
        let request =
            self.client.create_placement_group().group_name(&name).strategy(PlacementStrategy::Cluster);
        let request = request.tag_specifications(tag_specification(ResourceType::PlacementGroup, labels));
        let reply = request.send().await;
        // A duplicate that no listing shows yet was made a moment ago, by a try whose reply was lost.
        if self.unless("InvalidPlacementGroup.Duplicate", "ec2:CreatePlacementGroup", reply)?.is_none()
            && let Some(group) = self.describe_placements(filter("group-name", [&name])).await?.first()
        {
            let found = resource(group);
            let is_ours = found.labels.get(labels::CLUSTER) == labels.get(labels::CLUSTER);
            return if is_ours { Ok(found) } else { Err(name_taken(PLACEMENT_GROUP, &name)) };
        }
        Ok(Resource::new(PLACEMENT_GROUP, &name, labels.clone()))
    }

    async fn describe_placements(&self, filter: Filter) -> Result<Vec<PlacementGroup>> {
        let reply = self.client.describe_placement_groups().filters(filter).send().await;
        Ok(self.check("ec2:DescribePlacementGroups", reply)?.placement_groups.unwrap_or_default())
    }

    pub(super) async fn placement_groups(&self, cluster: Option<&str>) -> Result<Vec<Resource>> {
        let mut groups = self.describe_placements(of_cluster(cluster)).await?;
        groups.retain(|it| it.state().is_none_or(|state| !state.as_str().starts_with("delet")));
        Ok(groups.iter().map(resource).collect())
    }
}
