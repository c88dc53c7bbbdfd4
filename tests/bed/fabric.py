"""Placement groups and Elastic IP addresses, which moto lacks or takes too lightly."""

import time
from typing import Any

from moto.core.responses import ActionResult, EmptyResult

import net
from launch import check_tags, require
from world import Json, World

ADDRESS_QUOTA = 5


def matches(group: Json, filters: Json) -> bool:
    tags = {tag["Key"]: tag["Value"] for tag in group["Tags"]}
    facts = {"group-name": [group["GroupName"]], "tag-key": list(tags)} | {f"tag:{k}": [v] for k, v in tags.items()}
    return all(set(values) & set(facts.get(name, [])) for name, values in filters.items())


class Fabric:
    """Mixed into the EC2 responder."""

    world: World
    params: Json
    region: str
    ec2_backend: Any
    _filters_from_querystring: Any

    def create_placement_group(self) -> ActionResult:
        name, specifications = self.params["GroupName"], self.params.get("TagSpecifications", [])
        require(name not in self.world.placements, f"'{name}' already exists.", "InvalidPlacementGroup.Duplicate")
        check_tags(specifications)
        group = {"GroupName": name, "State": "available", "Strategy": self.params["Strategy"], "Region": self.region}
        self.world.placements[name] = group | {"Tags": [tag for it in specifications for tag in it["Tags"]]}
        self.world.born[name] = time.time()
        return ActionResult({"PlacementGroup": self.world.placements[name]})

    def describe_placement_groups(self) -> ActionResult:
        seen = [it for name, it in self.world.placements.items() if name not in self.world.unseen()]
        found = [it for it in seen if it["Region"] == self.region and matches(it, self._filters_from_querystring())]
        return ActionResult({"PlacementGroups": found})

    def delete_placement_group(self) -> ActionResult:
        name = self.params["GroupName"]
        require(name in self.world.placements, f"'{name}' is unknown.", "InvalidPlacementGroup.Unknown")
        require(not self.world.placed_in(name), f"'{name}' is in use.", "InvalidPlacementGroup.InUse")
        del self.world.placements[name]
        return EmptyResult()

    def allocate_address(self) -> ActionResult:
        require(len(self.ec2_backend.addresses) < ADDRESS_QUOTA, "There are too many addresses.", "AddressLimitExceeded")
        check_tags(self.params.get("TagSpecifications", []))
        self.params["Address"] = next(net.PUBLIC_IPS)
        result = super().allocate_address()
        self.world.born[result.result["AllocationId"]] = time.time()
        return result

    def associate_address(self) -> ActionResult:
        require("InstanceId" not in self.params, "Name an interface when there are several.", "InvalidInstanceID")
        interface = self.ec2_backend.get_network_interface(self.params["NetworkInterfaceId"])
        instance = interface.instance
        require(instance.state in ("running", "stopped"), f"It is {instance.state}.", "IncorrectInstanceState")
        result = super().associate_address()
        (address,) = self.ec2_backend.address_by_allocation([self.params["AllocationId"]])
        address.instance = instance
        if instance.state == "running":
            self.world.addresses[instance.id] = [instance.private_ip, address.public_ip]
            self.world.nodes[instance.id].add_address(address.public_ip)
            self.world.network.route({address.public_ip: instance.private_ip})
        return result

    def release_address(self) -> ActionResult:
        (address,) = self.ec2_backend.address_by_allocation([self.params["AllocationId"]])
        require(not address.association_id, "The address is in use.", "InvalidIPAddress.InUse")
        return super().release_address()
