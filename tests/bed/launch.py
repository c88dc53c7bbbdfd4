"""RunInstances, with the checks that EC2 makes and moto does not."""

import base64
import time
from datetime import timedelta
from typing import Any

from moto.core.utils import utcnow
from moto.ec2.exceptions import EC2ClientError as Refusal
from moto.ec2.models.instances import Instance
from moto.ec2.models.spot_requests import SpotInstanceRequest
from moto.ec2.utils import convert_tag_spec, random_spot_request_id

import catalog
from world import GONE, Json, World

PROFILES = ("trainer",)


class SpotRequest(SpotInstanceRequest):
    """Follows its instance's state. A persistent one opens again when its instance ends."""

    __module__ = SpotInstanceRequest.__module__  # moto files its models by module name
    state: str

    def __init__(self, ec2: Any, spec: Json, instance: Instance) -> None:
        options = spec["InstanceMarketOptions"].get("SpotOptions", {})
        self.instance, self.ended = instance, None
        super().__init__(
            ec2, random_spot_request_id(), options.get("MaxPrice"), spec["ImageId"],
            options.get("SpotInstanceType", "one-time"), None, None, None, None, None,
            [group.id for group in instance.security_groups], None, spec["InstanceType"],
            instance.availability_zone, None, None, False, None,
            convert_tag_spec(spec.get("TagSpecifications", [])), None, options.get("InstanceInterruptionBehavior"),
        )  # fmt: skip
        ec2.spot_instance_requests[self.id] = self
        instance.spot_instance_request_id = self.id

    def launch_instance(self) -> Any:
        return self.instance

    @property
    def instance_id(self) -> str:
        return self.instance.id

    def refresh(self, lag: float) -> None:
        if self.state not in ("active", "disabled"):
            return
        if self.instance.state in GONE:
            self.ended = self.ended or time.time()
            if self.type == "persistent" or time.time() >= self.ended + lag:
                self.state = "open" if self.type == "persistent" else "closed"
        else:
            self.state = "disabled" if self.instance.state in ("stopping", "stopped") else "active"


def require(condition: object, message: str, code: str = "InvalidParameterValue") -> None:
    if not condition:
        raise Refusal(code, message)


def check_tags(specifications: list[Json]) -> None:
    for specification in specifications:
        tags = specification.get("Tags", [])
        require(0 < len(tags) <= 50, "A tag specification needs 1 to 50 tags.")
        for tag in tags:
            require(len(tag["Key"]) <= 127 and len(tag.get("Value", "")) <= 256, "A tag is too long.")
            require(not tag["Key"].startswith("aws:"), "Tag keys starting with 'aws:' are reserved.")


def spot_options(spec: Json) -> Json | None:
    market = spec.get("InstanceMarketOptions")
    return None if not market or market.get("MarketType") == "capacity-block" else market


def find_reservation(world: World, name: str) -> Any:
    found = [fault for fault in world.faults if fault.matches("reservation", id=name)]
    require(found, f"The capacity reservation '{name}' was not found.", "InvalidCapacityReservationId.NotFound")
    return found[-1]


def reserved_room(world: World, ec2: Any, spec: Json, name: str, zone: str) -> tuple[int, Refusal]:
    it, market = find_reservation(world, name), spec.get("InstanceMarketOptions", {}).get("MarketType")
    require(it["state"] == "active", "The capacity reservation is not active.")
    require((it["type"], it["zone"]) == (spec["InstanceType"], zone), "The reservation's attributes do not match.")
    require(market == ("capacity-block" if it["block_ends"] else None), "The market type does not match.")
    require("GroupName" not in spec.get("Placement", {}), "The reservation is not in that placement group.")
    used = sum(getattr(i, "reserved_in", None) == name and i.state not in GONE for i in ec2.all_instances())
    return it["count"] - used, Refusal("ReservationCapacityExceeded", "The reservation has too little capacity.")


def check(ec2: Any, spec: Json) -> None:
    kind, image = spec["InstanceType"], spec["ImageId"]
    require(image in ec2.amis, f"The image id '[{image}]' does not exist", "InvalidAMIID.NotFound")
    require(ec2.amis[image].state == "available", f"The image {image} is pending.", "InvalidAMIID.Unavailable")
    require(kind in catalog.zones(ec2.region_name), f"Invalid value '{kind}' for InstanceType.")
    require(ec2.amis[image].architecture in catalog.architectures(kind), "The architectures do not match.")
    require(1 <= spec["MinCount"] <= spec["MaxCount"], "MinCount must be between 1 and MaxCount.")
    require(len(base64.b64decode(spec["UserData"], validate=True)) <= 16384, "User data is limited to 16384 bytes")
    check_tags(spec.get("TagSpecifications", []))

    mixed = "InvalidParameterCombination"
    top_level = any(map(spec.get, ("SubnetId", "SecurityGroupIds", "SecurityGroups")))
    require(not (spec.get("NetworkInterfaces") and top_level), "Subnet and groups go in the interface.", mixed)
    if market := spot_options(spec):
        spot = market.get("SpotOptions", {})
        stops = spot.get("InstanceInterruptionBehavior", "terminate") != "terminate"
        require(stops == (spot.get("SpotInstanceType") == "persistent"), "Only persistent requests stop.", mixed)
        require("InstanceInitiatedShutdownBehavior" not in spec, "Spot has no shutdown behavior.", mixed)
        require(float(spot.get("MaxPrice", 1)) > 0.001, "MaxPrice must be above 0.001.")
    else:
        tagged = [it["ResourceType"] for it in spec.get("TagSpecifications", [])]
        require("spot-instances-request" not in tagged, "There is no spot request to tag.")


def check_profile(world: World, name: str) -> None:
    """EC2 takes a moment to hear of a new one, and another to hear of its role."""
    if name in PROFILES:
        return
    made = [it for it in world.iam.instance_profiles.values() if it.name == name and it.roles]
    is_known = made and utcnow() > made[0].create_date + timedelta(seconds=1)
    require(is_known, f"Value ({name}) for parameter iamInstanceProfile.name is invalid.")
    has_role, made[0].was_asked_for = hasattr(made[0], "was_asked_for"), True
    require(
        has_role, f"IAM Instance Profile 'arn:aws:iam::123456789012:instance-profile/{name}' has no associated IAM Roles"
    )


def check_interfaces(spec: Json) -> None:
    interfaces, cards = spec.get("NetworkInterfaces", []), catalog.efa_cards(spec["InstanceType"])
    places = [(it.get("NetworkCardIndex", 0), it["DeviceIndex"]) for it in interfaces]
    require(len(set(places)) == len(places), "Each interface needs its own card or device index.")
    for interface, (card, device) in zip(interfaces, places, strict=True):
        kind = interface.get("InterfaceType", "interface")
        require(kind == "interface" or card in cards, f"Card {card} does not support EFA.", "UnsupportedOperation")
        require(kind != "efa-only" or (card, device) != (0, 0), "The primary interface cannot be EFA-only.")
        require(
            len(interface.get("Groups", [])) <= 5, "There are too many groups.", "SecurityGroupsPerInterfaceLimitExceeded"
        )
        require(
            len(interfaces) == 1 or not interface.get("AssociatePublicIpAddress"),
            "associatePublicIPAddress cannot be specified with multiple network interfaces.",
            "InvalidParameterCombination",
        )


def check_placement(world: World, ec2: Any, name: str, kind: str, zone: str) -> None:
    known = name in world.placements and name not in world.unseen()
    require(known, f"The placement group '{name}' is unknown.", "InvalidPlacementGroup.Unknown")
    require(catalog.can_be_placed(kind), f"Cluster groups do not support {kind}.", "InvalidParameterCombination")
    require(all(it.availability_zone == zone for it in world.placed_in(name)), "The group is in another zone.")


def market_of(instance: Instance) -> str:
    return instance.lifecycle or "on-demand"


def room(world: World, ec2: Any, kind: str, zone: str, market: str) -> tuple[int, Refusal]:
    """How many more instances the faults allow, and the refusal beyond that."""
    live = [i for i in ec2.all_instances() if i.state in ("pending", "running") and market_of(i) == market]
    requests = ec2.spot_instance_requests.values() if market == "spot" and world.fault("late-close") else []
    counted = live + [it.instance for it in requests if it.state == "active" and it.instance.state in GONE]
    no_capacity = Refusal("InsufficientInstanceCapacity", f"There is not enough {kind} capacity in {zone}.")
    limits = [(10**6, no_capacity)]
    for fault in world.faults:
        if fault.matches("quota", family=kind[0], market=market, region=ec2.region_name):
            used = sum(catalog.vcpus(i.instance_type) for i in counted if i.instance_type.startswith(fault["family"]))
            code = "MaxSpotInstanceCountExceeded" if market == "spot" else "VcpuLimitExceeded"
            limits.append(((fault["vcpus"] - used) // catalog.vcpus(kind), Refusal(code, "The limit is exceeded.")))
        elif fault.matches("no-capacity", type=kind, zone=zone, market=market, region=ec2.region_name):
            used = sum((i.instance_type, i.availability_zone) == (kind, zone) for i in live)
            limits.append((fault["room"] - used, no_capacity))
    return min(limits, key=lambda limit: limit[0])


def disks(image: Any, spec: Json) -> list[Json]:
    """Unless the request says otherwise, the root disk outlives its instance, as on some images."""
    (root,) = image.block_device_mappings
    given = {m["DeviceName"]: dict(m["Ebs"]) for m in spec.get("BlockDeviceMappings", []) if "Ebs" in m}
    smallest = root["Ebs"]["VolumeSize"]
    given[root["DeviceName"]] = {"VolumeSize": smallest} | given.get(root["DeviceName"], {})
    require(given[root["DeviceName"]]["VolumeSize"] >= smallest, "Smaller than its snapshot.", "InvalidBlockDeviceMapping")
    return [{"DeviceName": name, "Ebs": ebs} for name, ebs in given.items()]


def launch(world: World, ec2: Any, spec: Json) -> Any:
    user_data = spec.get("UserData") or ""
    spec = spec | {"UserData": user_data.decode() if isinstance(user_data, bytes) else str(user_data)}
    check(ec2, spec)
    check_interfaces(spec)
    free = "The specified instance type is not eligible for Free Tier."
    require(not world.fault("free-plan"), free, "InvalidParameterCombination")
    if profile := spec.get("IamInstanceProfile", {}).get("Name"):
        check_profile(world, profile)
    kind, spot = spec["InstanceType"], spot_options(spec)
    nic = dict((spec.get("NetworkInterfaces") or [{"DeviceIndex": 0, "SubnetId": spec.get("SubnetId")}])[0])
    subnet = ec2.get_subnet(nic["SubnetId"])
    zone = subnet.availability_zone
    require(zone in catalog.zones(ec2.region_name)[kind], f"{kind} is not offered in {zone}.", "Unsupported")
    if placement := spec.get("Placement", {}).get("GroupName"):
        check_placement(world, ec2, placement, kind, zone)
    interfaces = spec.get("NetworkInterfaces", [])
    groups = []
    for name in nic.pop("Groups", spec.get("SecurityGroupIds", ["default"])):
        groups.append(group := ec2.get_security_group_by_name_or_id(name, subnet.vpc_id))
        require(group and name not in world.unseen(), f"The group '{name}' does not exist", "InvalidGroup.NotFound")
    if bid := spot and spot.get("SpotOptions", {}).get("MaxPrice"):
        require(float(bid) >= catalog.current(kind, zone), f"{bid} is below the Spot price.", "SpotMaxPriceTooLow")
    count, refusal = room(world, ec2, kind, zone, "spot" if spot else "on-demand")
    target = spec.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
    if reserved_in := target.get("CapacityReservationId"):
        count, refusal = reserved_room(world, ec2, spec, reserved_in, zone)
    if count < spec["MinCount"]:
        raise refusal

    reservation = ec2.run_instances(
        spec["ImageId"], min(spec["MaxCount"], count), spec["UserData"] or None, [],
        instance_type=kind, is_instance_type_default=True, region_name=ec2.region_name,
        subnet_id=subnet.id, nics=[nic], security_group_ids=groups, associate_public_ip=None,
        tags=convert_tag_spec(spec.get("TagSpecifications", [])), client_token=spec.get("ClientToken"),
        lifecycle="spot" if spot else None, metadata_options=spec.get("MetadataOptions", {}),
        instance_initiated_shutdown_behavior=spec.get("InstanceInitiatedShutdownBehavior"),
        ebs_optimized=spec.get("EbsOptimized", False), block_device_mappings=disks(ec2.amis[spec["ImageId"]], spec),
    )  # fmt: skip
    for instance in reservation.instances:
        world.born[instance.id] = time.time()
        if clock := world.fault("clock"):
            instance.launch_time -= timedelta(seconds=clock["backdate"])
        if spot and world.fault("same-index"):
            instance.ami_launch_index = 0
        instance.placement_group, instance.profile, instance.reserved_in = placement, profile, reserved_in
        instance.adapters = sum(it.get("InterfaceType", "").startswith("efa") for it in interfaces)
        # moto leaves these out, and a policy may depend on them.
        instance.nics[0].add_tags(convert_tag_spec(spec.get("TagSpecifications", [])).get("network-interface", {}))
        if nic.get("AssociatePublicIpAddress") is False or len(interfaces) > 1:
            instance.nics[0].public_ip, instance.nics[0].public_ip_auto_assign = None, False
        if spot and SpotRequest(ec2, spec, instance).type == "one-time":
            instance.instance_initiated_shutdown_behavior = "terminate"
    return reservation
