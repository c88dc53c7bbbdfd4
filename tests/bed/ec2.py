"""The EC2 actions that moto lacks or gets wrong."""

import copy
import fnmatch
import threading
import time
from datetime import UTC, datetime
from typing import Any

import moto.ec2.models.elastic_network_interfaces
import moto.ec2.responses
from moto.core import DEFAULT_ACCOUNT_ID
from moto.core.responses import ActionResult, EmptyResult
from moto.core.utils import get_service_model, utcnow
from moto.ec2.exceptions import EC2ClientError as Refusal
from moto.ec2.models.amis import Ami
from moto.ec2.models.instance_types import INSTANCE_TYPES
from moto.ssm.models import Parameter, ssm_backends

import catalog
import net
from fabric import Fabric
from images import Images
from launch import check_tags, find_reservation, launch, require
from volumes import Volumes
from world import GONE, Json, World


def naive_utc(when: datetime) -> datetime:
    return when.astimezone(UTC).replace(tzinfo=None) if when.tzinfo else when


class Image(Ami):
    __module__ = Ami.__module__  # moto files its models by module name

    @property
    def block_device_mappings(self) -> list[Json]:
        _, device, size, _ = catalog.IMAGES[self.id]
        return [{"DeviceName": device, "Ebs": {"VolumeSize": size, "DeleteOnTermination": False, "Encrypted": False}}]


class Ec2(Fabric, Images, Volumes, moto.ec2.responses.EC2Response):
    world: World

    # --- What applies to every action: limits, idempotency, lagging reads and paging.

    def call_action(self) -> Any:
        self.request_text = repr(sorted(self.querystring.items()))
        self.action_name, token = self._get_action(), self.params.get("ClientToken")
        # With a subnet given, EC2 honours a token only within that zone.
        subnet = (self.params.get("NetworkInterfaces") or [{}])[0].get("SubnetId")
        self.token = token and (self.action_name, token, subnet)
        self.page = self.params.pop("NextToken", None), self.params.pop("MaxResults", None)
        try:
            require(len(token or "") <= 64, "ClientToken is limited to 64 characters")
            values = sum(len(it.get("Values", [])) for it in self.params.get("Filters", []))
            require(values <= 200, "There are too many filter values.", "FilterLimitExceeded")
            if self.params.get("DryRun"):
                raise Refusal("DryRunOperation", "Request would have succeeded, but DryRun flag is set.")
            if self.token in self.world.tokens:
                return self.serialized(self.replay())
            self.refuse_unseen()
        except Refusal as refusal:
            return self.serialized(ActionResult(refusal))
        return super().call_action()

    def replay(self) -> ActionResult:
        text, result = self.world.tokens[self.token]
        require(text == self.request_text, "The token was used with other parameters.", "IdempotentParameterMismatch")
        ended = [i.id for i in getattr(result.result, "instances", []) if self.ec2_backend.get_instance(i.id).state in GONE]
        require(not ended, "The token's instances are terminated.", "IdempotentInstanceTerminated")
        return result

    def refuse_unseen(self) -> None:
        named = {*self.params.get("InstanceIds", []), *self.params.get("Resources", []), self.params.get("GroupId")}
        for name in sorted(named & self.world.unseen()):
            code = "InvalidGroup.NotFound" if name.startswith("sg-") else "InvalidInstanceID.NotFound"
            raise Refusal(code, f"The ID '{name}' does not exist")

    def serialized(self, result: ActionResult) -> Any:
        if not isinstance(result.result, Exception):
            if self.token:
                self.world.tokens[self.token] = (self.request_text, result)
            if isinstance(result.result, dict) and self.action_name.startswith("Describe"):
                result = ActionResult(self.paged(result.result))
        return super().serialized(result)

    def paged(self, result: Json) -> Json:
        lists = [key for key, value in result.items() if isinstance(value, list)]
        inputs = get_service_model("ec2").operation_model(self.action_name).input_shape.members
        if len(lists) != 1 or "NextToken" not in inputs:
            return result
        (key,), (token, size) = lists, self.page
        start, size = int((token or "0").removeprefix("page-")), size or 1000
        by_name = key in self.params or any(name.endswith(("Ids", "Names")) for name in self.params)
        if (fault := self.world.fault("pages")) and not by_name:
            size = min(size, fault["size"]) if token else 0
        unseen = self.world.unseen()
        if key == "Reservations":  # pages count instances, and may split a reservation
            items = [(it, instance) for it in result[key] for instance in it.instances if instance.id not in unseen]
        else:
            items = [item for item in result[key] if getattr(item, "id", None) not in unseen]
        more = start + size < len(items) or size == 0
        items = items[start : start + size]
        if key == "Reservations":
            items = self.reservations(items)
        return {key: items, "NextToken": f"page-{start + size}" if more else None}

    def reservations(self, pairs: list[tuple[Any, Any]]) -> list[Any]:
        grouped: Json = {}
        for reservation, instance in pairs:
            if reservation.id not in grouped:
                grouped[reservation.id] = copy.copy(reservation)
                grouped[reservation.id].instances = []
            grouped[reservation.id].instances.append(instance)
        return list(grouped.values())

    # --- Instances.

    def run_instances(self) -> ActionResult:
        reservation = launch(self.world, self.ec2_backend, dict(self.params))
        # As on EC2, the reply shows pending instances that have no public address yet.
        reply = copy.copy(reservation)
        reply.instances = [copy.copy(instance) for instance in reservation.instances]
        for instance in reply.instances:
            instance._private_ips = set()
            instance._state = type(instance._state)("pending", 0)
            instance.nics = {index: copy.copy(nic) for index, nic in instance.nics.items()}
            instance.nics[0].public_ip = None
        return ActionResult(reply)

    def describe_instances(self) -> ActionResult:
        self.params["MaxResults"] = 10**6
        return ActionResult({"Reservations": list(super().describe_instances().result["Reservations"])})

    def changing(self, *barred_states: str) -> tuple[list[Any], list[Json]]:
        instances = [self.ec2_backend.get_instance(name) for name in self.params.get("InstanceIds", [])]
        require(0 < len(instances) <= 1000, "Name 1 to 1000 instances.", "InvalidParameterCombination")
        for it in instances:
            require(it.state not in barred_states, f"The instance '{it.id}' is {it.state}.", "IncorrectInstanceState")
        changes = [{"InstanceId": i.id, "PreviousState": copy.copy(i._state), "CurrentState": i._state} for i in instances]
        return instances, changes

    def terminate_instances(self) -> ActionResult:
        instances, changes = self.changing()
        for it in instances:
            require(not it.disable_api_termination, f"'{it.id}' may not be terminated.", "OperationNotPermitted")
        if live := [instance.id for instance in instances if instance.state not in GONE]:
            self.ec2_backend.terminate_instances(live)
        self.world.sync()
        return ActionResult({"TerminatingInstances": changes})

    def stop_instances(self) -> ActionResult:
        instances, changes = self.changing("pending", *GONE)
        for it in instances:
            request = self.ec2_backend.spot_instance_requests.get(getattr(it, "spot_instance_request_id", None))
            require(not request or request.type != "one-time", "One-time spot cannot stop.", "UnsupportedOperation")
        if running := [instance.id for instance in instances if instance.state == "running"]:
            self.ec2_backend.stop_instances(running)
        self.world.sync()
        return ActionResult({"StoppingInstances": changes})

    def start_instances(self) -> ActionResult:
        instances, changes = self.changing("stopping", *GONE)
        for it in instances:
            message = f"You can't start the Spot Instance '{it.id}' because its request is not in an appropriate state."
            require(it.id not in self.world.reclaimed, message, "IncorrectSpotRequestState")
        if stopped := [instance.id for instance in instances if instance.state == "stopped"]:
            self.ec2_backend.start_instances(stopped)
        for instance in instances:
            if instance.id in stopped:
                instance.launch_time = utcnow()
        self.world.sync()
        return ActionResult({"StartingInstances": changes})

    def reboot_instances(self) -> ActionResult:
        for instance in self.changing("pending", "stopping", "stopped", *GONE)[0]:
            # As on EC2, the node is still up when the reply comes.
            threading.Timer(1.5, self.world.reboot, [instance]).start()
        return EmptyResult()

    # --- Regions, types and spot.

    def describe_regions(self) -> ActionResult:
        return ActionResult({"Regions": [{"RegionName": region} for region in catalog.REGIONS]})

    def describe_instance_types(self) -> ActionResult:
        filters, sold = self._filters_from_querystring(), catalog.zones(self.region)
        require(set(filters) <= {"instance-type"}, "The bed knows only the instance-type filter.")
        require(5 <= (self.page[1] or 100) <= 100, "MaxResults must be from 5 to 100.")
        names = self.params.get("InstanceTypes") or list(sold)
        require(set(names) <= set(sold), "Some of these instance types do not exist.", "InvalidInstanceType")
        patterns = filters.get("instance-type", ["*"])
        found = sorted({name for pattern in patterns for name in fnmatch.filter(names, pattern)})
        return ActionResult({"InstanceTypes": [INSTANCE_TYPES[name] for name in found if name in INSTANCE_TYPES]})

    def get_spot_placement_scores(self) -> ActionResult:
        require(self.params.get("InstanceTypes") and self.params["TargetCapacity"] > 0, "Name types and a capacity.")
        require(self.params.get("SingleAvailabilityZone"), "The bed scores only zones.")
        require(self.params.get("RegionNames") == [self.region], "The bed scores only its own region.")
        scores = {fault["zone"]: fault["score"] for fault in self.world.faults if fault.name == "spot-score"}
        zones = [
            {"Region": self.region, "AvailabilityZoneId": zone.zone_id, "Score": scores.get(zone.name, 1)}
            for zone in self.ec2_backend.describe_availability_zones()
        ]
        return ActionResult({"SpotPlacementScores": zones})

    def describe_capacity_reservations(self) -> ActionResult:
        (name,) = self.params["CapacityReservationIds"]
        it = find_reservation(self.world, name)
        ends = datetime.fromtimestamp(it["block_ends"], UTC) if it["block_ends"] else None
        found = {
            "CapacityReservationId": name, "InstanceType": it["type"], "AvailabilityZone": it["zone"],
            "TotalInstanceCount": it["count"], "State": it["state"], "StartDate": utcnow(), "EndDate": ends,
            "ReservationType": "capacity-block" if ends else "default",
        }  # fmt: skip
        return ActionResult({"CapacityReservations": [found]})

    def cancel_spot_instance_requests(self) -> ActionResult:
        names, known = self.params["SpotInstanceRequestIds"], self.ec2_backend.spot_instance_requests
        require(set(names) <= set(known), "Unknown spot request.", "InvalidSpotInstanceRequestID.NotFound")
        for name in names:
            known[name].state = "cancelled"
            if known[name].instance.state == "stopped":
                self.ec2_backend.terminate_instances([known[name].instance.id])
        cancelled = [{"SpotInstanceRequestId": name, "State": "cancelled"} for name in names]
        return ActionResult({"CancelledSpotInstanceRequests": cancelled})

    def describe_spot_price_history(self) -> ActionResult:
        now, only_zone = utcnow(), self.params.get("AvailabilityZone")
        start = naive_utc(self.params.get("StartTime", datetime.min))
        end = min(now, naive_utc(self.params.get("EndTime", now)))
        # A caller that does not say which product it means also gets Windows.
        products = self.params.get("ProductDescriptions") or ["Linux/UNIX", "Windows"]
        records = [
            {"InstanceType": kind, "AvailabilityZone": zone, "ProductDescription": product,
             "SpotPrice": f"{price * (3 if product == 'Windows' else 1):.6f}", "Timestamp": when}
            for kind in self.params["InstanceTypes"]
            for zone in catalog.zones(self.region).get(kind, [])
            for product in products
            if only_zone in (None, zone) and product in ("Linux/UNIX", "Windows")
            for when, price in catalog.history(kind, zone, start, end)
        ]  # fmt: skip
        return ActionResult({"SpotPriceHistory": sorted(records, key=lambda r: r["Timestamp"], reverse=True)})

    # --- Networks and groups.

    def create_subnet(self) -> ActionResult:
        result = super().create_subnet()
        result.result["Subnet"].default_for_az = False
        return result

    def create_security_group(self) -> ActionResult:
        require(not self.params["GroupName"].startswith("sg-"), "Group names may not be in the format sg-*.")
        check_tags(self.params.get("TagSpecifications", []))
        result = super().create_security_group()
        for group in self.world.groups():
            if group.name == self.params["GroupName"]:
                self.world.born.setdefault(group.id, time.time())
        return result

    def delete_security_group(self) -> ActionResult:
        name = self.params["GroupId"]
        used = [g.id for i in self.ec2_backend.all_instances() if i.state != "terminated" for g in i.security_groups]
        require(name not in used, f"resource {name} has a dependent object", "DependencyViolation")
        return super().delete_security_group()


def install(world: World) -> None:
    """Puts the overrides in place and publishes the images. Call before moto's server starts."""
    Ec2.world = world
    moto.ec2.responses.EC2Response = Ec2
    moto.ec2.models.elastic_network_interfaces.random_public_ip = lambda: next(net.PUBLIC_IPS)
    for region, ec2 in world.backends.items():
        parameters = ssm_backends[DEFAULT_ACCOUNT_ID][region]._parameters
        parameters.latest_amis_loaded = True
        # All regions' nodes share one bridge, so each region takes its own stretch of addresses.
        for subnet in ec2.get_default_subnets().values():
            for _ in range(1000 * catalog.REGIONS.index(region)):
                next(subnet._subnet_ip_generator)
        for image, (architecture, device, _, path) in catalog.IMAGES.items():
            ec2.amis[image] = Image(
                ec2, image, name=path, description=path, owner_id="898082745236", owner_alias="amazon", public=True,
                virtualization_type="hvm", architecture=architecture, root_device_type="ebs", root_device_name=device,
            )  # fmt: skip
            name = f"/aws/service/{path}"
            parameters[name] = [Parameter(DEFAULT_ACCOUNT_ID, name, image, "String", None, None, None, utcnow(), 1, "text")]
