"""Instance templates and bulk launches, with the rules that the discovery document states only in words."""

import copy
import re

from gce import catalog
from gce.discovery import Json, require
from gce.instance import TRANSITION_SECONDS, Instance, now
from gce.project import HERE, NAME, Project, last, set_labels

SHORT = "VM_MIN_COUNT_NOT_REACHED"


def source_image(project: Project, path: str) -> Json:
    own = path.startswith(f"projects/{catalog.PROJECT}/")
    found = project.things["images"].get(last(path)) if own else catalog.PUBLIC_IMAGES.get(path)
    require(found, f"The resource '{path}' was not found", 404, "notFound")
    return found


def gpus_of(properties: Json) -> tuple[str, int] | None:
    attached = [(it["acceleratorType"], it["acceleratorCount"]) for it in properties.get("guestAccelerators", [])]
    require(not attached or properties["machineType"].startswith("n1-"), "Accelerators attach only to N1 types.")
    return attached[0] if attached else catalog.TYPES[properties["machineType"]][2]


def check_template(project: Project, properties: Json) -> None:
    require(properties["machineType"] in catalog.TYPES, "Internal error.", 500, "INTERNAL_ERROR")
    scheduling, disk = properties.get("scheduling", {}), properties["disks"][0]["initializeParams"]
    is_spot = scheduling.get("provisioningModel") == "SPOT"
    migrates = scheduling.get("onHostMaintenance", "MIGRATE") == "MIGRATE"
    require(not migrates or not (is_spot or gpus_of(properties)), "These instances do not support live migration.")
    require(migrates or is_spot or not properties["machineType"].startswith("e2-"), "e2 instances must migrate.")
    require(not is_spot or scheduling.get("automaticRestart") is False, "Spot instances cannot restart automatically.")
    notice = scheduling.get("preemptionNoticeDuration", {}).get("seconds")
    require(notice is None or (is_spot and notice in ("0", "120")), "Only Spot has a notice, of 0 or 120 seconds.")
    may_end = is_spot or scheduling.get("provisioningModel") == "RESERVATION_BOUND"
    require(may_end or "instanceTerminationAction" not in scheduling, "A termination action needs Spot or a time limit.")
    require(
        int(disk["diskSizeGb"]) >= int(source_image(project, disk["sourceImage"])["diskSizeGb"]), "The disk is too small."
    )
    require(disk["diskType"] in catalog.disks_of(properties["machineType"]), "That disk type does not fit.")
    for account in properties.get("serviceAccounts", []):
        is_made = account["email"].startswith("gcluster-")
        require(
            not is_made or account["email"] in project.iam.accounts, "The service account was not found.", 404, "notFound"
        )
    for name in properties.get("resourcePolicies", []):
        project.find("resourcePolicies", name)
        require(not properties["machineType"].startswith(("e2-", "n1-", "n4-")), "This series cannot be placed.")
    require(all(re.fullmatch(NAME, tag) for tag in properties["tags"]["items"]), "Invalid network tag.")
    require(all(len(it["value"]) <= 256 << 10 for it in properties["metadata"]["items"]), "A metadata value is too large.")
    set_labels({}, properties["labels"])
    set_labels({}, disk["labels"])


def reserved_room(project: Project, properties: Json, zone: str) -> int | None:
    """How many more such instances the reservation that they would use holds."""
    wanted = properties.get("reservationAffinity", {}).get("values", [None])[0]
    for it in project.reservations:
        shape, model = it["specificReservation"]["instanceProperties"], properties["scheduling"]["provisioningModel"]
        matches = all(properties.get(key) == value for key, value in shape.items()) and last(it["zone"]) == zone
        matches &= model == ("RESERVATION_BOUND" if it.get("deploymentType") == "DENSE" else "STANDARD")
        if matches and wanted == (it["name"] if it.get("specificReservationRequired") else None):
            used = sum(last(other.record["machineType"]) == shape["machineType"] for other in project.living())
            return int(it["specificReservation"]["count"]) - used
    require(not wanted, "The specified reservation does not match.")
    return None


def bulk_insert(project: Project, given: Json, body: Json) -> Json:
    zone, names, world = given["zone"], body["perInstanceProperties"], project.world
    properties = project.find("instanceTemplates", last(body["sourceInstanceTemplate"]))["properties"]
    kind, gpus, count = properties["machineType"], gpus_of(properties), int(body["count"])
    market = "spot" if properties["scheduling"]["provisioningModel"] == "SPOT" else "on-demand"
    require(count == len(names) and all(re.fullmatch(NAME, name) for name in names), "Invalid instance names.")
    require(all(re.fullmatch(rf"{NAME}(\.{NAME})+", it["hostname"]) for it in names.values()), "Invalid hostname.")
    require(not gpus or gpus[0] in catalog.gpus_in(zone), f"{zone} does not have that GPU.")
    reserved = reserved_room(project, properties, zone)
    require(
        market == "spot" or reserved is not None or kind not in catalog.NOT_ON_DEMAND,
        f"{kind} needs Spot, Flex-start or a reservation.",
    )
    if gpus and (most := catalog.MOST_VCPUS_FOR_EACH.get(gpus[0])):
        require(catalog.TYPES[kind][0] <= most * gpus[1], f"{kind} has too many vCPUs for {gpus[1]} of {gpus[0]}.")
    if world.fault("os-login") and {"key": "enable-oslogin", "value": "FALSE"} in properties["metadata"]["items"]:
        require(False, "Constraint constraints/compute.requireOsLogin violated for project.", 412, "conditionNotMet")

    def effect() -> None:
        least, facts = int(body.get("minCount", count)), {"market": market, "region": zone[:-2]}
        if failure := world.fault("failed-operation", zone=zone):
            require(False, failure["message"], failure["status"], f"{SHORT} {failure['code']}")
        if gpus and (quota := world.fault("quota", **facts)) and least * catalog.TYPES[kind][0] > quota["vcpus"]:
            require(False, "Quota 'NVIDIA_L4_GPUS' exceeded. Limit: 0.0 in region.", 403, f"{SHORT} QUOTA_EXCEEDED")
        full = world.fault("no-capacity", type=kind, zone=zone, **facts)
        room = full["room"] - sum(it.zone == zone and bool(it.gpus) for it in project.living()) if full else count
        if reserved is not None:
            room = reserved
            require(
                room >= least,
                "Specified reservation does not have available resources for the request.",
                400,
                f"{SHORT} BAD",
            )
        require(room >= least, f"{zone} is full.", 503, f"{SHORT} ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS")
        require(not set(names) & {it.name for it in project.living()}, "That name is taken.", 409, "RESOURCE_ALREADY_EXISTS")
        for name in sorted(names)[-room:]:
            create(project, name, zone, copy.deepcopy(properties) | names[name], gpus)

    slow = world.fault("slow-launch")
    return project.operation(given, slow["seconds"] if slow else TRANSITION_SECONDS, effect)


def create(project: Project, name: str, zone: str, properties: Json, gpus: tuple[str, int] | None) -> None:
    place, boot = f"{HERE}/zones/{zone}", properties["disks"][0]
    disk = boot.pop("initializeParams")
    made = {
        "name": name,
        "zone": place,
        "sizeGb": disk["diskSizeGb"],
        "status": "READY",
        "users": [f"{place}/instances/{name}"],
    }
    project.add("disks", set_labels(made, disk["labels"]))
    boot["source"] = f"{place}/disks/{name}"
    kind = f"{place}/machineTypes/{properties['machineType']}"
    record = properties | {"name": name, "zone": place, "machineType": kind, "creationTimestamp": now()}
    models = [gpus[0].upper().replace("-", " ")] * gpus[1] if gpus else []
    project.instances[name] = Instance(project, set_labels(record, record["labels"]), models, last(disk["sourceImage"]))
