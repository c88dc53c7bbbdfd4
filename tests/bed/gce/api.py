"""Answers each method that gcluster may call. Any other is an error of the test."""

import json
import subprocess

from gce import catalog, iam, launch
from gce.discovery import Json, Refusal, require
from gce.instance import TRANSITION_SECONDS, now
from gce.project import HERE, Project, last, set_labels

REASONS = {"rateLimitExceeded": 403, "forbidden": 403, "authError": 401, "backendError": 503, "InternalError": 500}
REASONS |= {"insufficientCapacity": 503, "accessNotConfigured": 403}


def refusal(status: int, reason: str, message: str) -> tuple[int, bytes]:
    error = {"code": status, "message": message, "errors": [{"reason": reason, "domain": "global", "message": message}]}
    return status, json.dumps({"error": error}).encode()


def answer(project: Project, token: str, action: str, given: Json, body: Json) -> tuple[int, bytes]:
    try:
        if "bucket" in given:
            found = project.storage.answer(token, action, given, body)
            return 200, found if isinstance(found, bytes) else json.dumps(found).encode()
        require(project.iam.knows(token), "Invalid Credentials", 401, "authError")
        for permission, name in iam.needs(action, given, body, project.things["instanceTemplates"]):
            is_allowed = project.iam.allows(token, permission, name)
            require(is_allowed, f"Required '{permission}' permission for '{name}'", 403, "forbidden")
        if given.get("projectsId") == catalog.PROJECT:
            return 200, json.dumps(project.iam.answer(token, action, given, body)).encode()
        if action == "advice.capacityHistory":
            return 200, json.dumps(catalog.history(body)).encode()
        if action == "resourcePolicies.setIamPolicy":
            project.iam.placements[project.find("resourcePolicies", given["resource"])["name"]] = project.iam.checked(
                body["policy"]
            )
            return 200, json.dumps(body["policy"]).encode()
        is_public = action == "images.getFromFamily" or action.endswith("skus.list")
        require(is_public or given.get("project") == catalog.PROJECT, "Required permission is missing.", 403, "forbidden")
        require(given.get("zone", catalog.ZONES[0]) in catalog.ZONES, "Unknown zone.")
        operations = project.things["operations"].values()
        repeated = [it for it in operations if it["clientOperationId"] == given.get("requestId")]
        reply = repeated[0] if repeated else read(project, action, given) or change(project, action, given, body)
        return 200, json.dumps(reply).encode()
    except Refusal as error:
        return refusal(error.status, error.reason, error.message)


def read(project: Project, action: str, given: Json) -> Json | None:
    kind, zone, world = action.partition(".")[0], given.get("zone", ""), project.world
    require(given.get("region", "us-central1") in catalog.REGIONS, "The resource was not found", 404, "notFound")
    match action:
        case "services.skus.list":
            require(given["servicesId"] == "6F81-5844-456A", "No such service.", 404, "notFound")
            rise = world.fault("spot-rise")
            return project.page(catalog.skus(rise["factor"] if rise else 1), given, "skus")
        case "projects.get":
            items = [{"key": "enable-oslogin", "value": "true"}] if world.fault("os-login") else []
            quota = {"metric": "GPUS_ALL_REGIONS", "limit": 0 if world.fault("quota") else 16, "usage": 0}
            return {
                "commonInstanceMetadata": {"items": items},
                "quotas": [quota, *project.quotas({"CPUS_ALL_REGIONS": 512})],
            }
        case "regions.list":
            return project.page([{"name": name} for name in catalog.REGIONS], given)
        case "regions.get":
            zones = [f"{HERE}/zones/{it}" for it in catalog.ZONES if it.startswith(given["region"])]
            return {"zones": zones, "quotas": project.quotas(catalog.REGION_QUOTAS)}
        case "subnetworks.get":
            require(given["subnetwork"] == "default", "The resource was not found", 404, "notFound")
            return {"network": f"{HERE}/global/networks/default", "ipCidrRange": "10.128.0.0/20"}
        case "machineTypes.list":
            return project.page(catalog.types_in(zone), given)
        case "acceleratorTypes.list":
            gpus = catalog.gpus_in(zone).items()
            return project.page([{"name": name, "maximumCardsPerInstance": most} for name, most in gpus], given)
        case "images.getFromFamily":
            return launch.source_image(project, f"projects/{given['project']}/global/images/{given['family']}-v20261101")
        case "images.get" | "disks.get" | "resourcePolicies.get":
            return project.find(kind, given[iam.singular(kind)], zone)
        case "reservations.aggregatedList":
            return project.by_zone(project.reservations, given, kind)
        case "images.list" | "firewalls.list" | "instanceTemplates.list":
            return project.page(list(project.things[kind].values()), given)
        case "disks.aggregatedList":
            return project.by_zone(list(project.things[kind].values()), given, kind)
        case "instances.aggregatedList":
            return project.by_zone([it.record for it in project.living()], given, kind)
        case "instances.get":
            return project.instance(given).record
        case "instances.getSerialPortOutput":
            require(project.instance(given).status == "RUNNING", "The resource is not ready.", 400, "resourceNotReady")
            return {"contents": project.instance(given).node.read("console.log")}
        case "instances.getGuestAttributes":
            require(project.instance(given).may_query(), "Guest attributes rate limit exceeded.", 403, "rateLimitExceeded")
            keys = project.instance(given).host_keys()
            require(keys and given["queryPath"] == "hostkeys/", "The guest attribute was not found", 404, "notFound")
            return {"queryValue": {"items": keys}}
        case "zoneOperations.list":
            return project.page(
                [it for it in project.things["operations"].values() if last(it.get("zone", "")) == zone], given
            )
        case "zoneOperations.wait" | "regionOperations.wait" | "globalOperations.wait":
            return project.find("operations", given["operation"], zone)
    return None


def change(project: Project, action: str, given: Json, body: Json) -> Json:
    kind, zone = action.partition(".")[0], given.get("zone", "")
    match action:
        case "instances.bulkInsert":
            return launch.bulk_insert(project, given, body)
        case "instanceTemplates.insert":
            launch.check_template(project, body["properties"])
            (quota,) = project.quotas({"INSTANCE_TEMPLATES": 100})
            has_room = len(project.things[kind]) < quota["limit"] or body["name"] in project.things[kind]
            require(has_room, "Quota 'INSTANCE_TEMPLATES' exceeded.", 403, "quotaExceeded")
            project.add(kind, body | {"creationTimestamp": now()})
        case "firewalls.insert":
            require(body.get("targetTags"), "The bed refuses a rule for the whole network.")
            require(body.get("sourceRanges") or body.get("sourceTags"), "The bed refuses a rule that is open by default.")
            require(("allowed" in body) != ("denied" in body), "A rule either allows or denies.")
            require(len(body.get("description", "")) <= 2048, "The description is too long.")
            project.add(kind, body | {"network": f"{HERE}/global/networks/{last(body['network'])}"})
        case "resourcePolicies.insert":
            require(body["groupPlacementPolicy"] == {"collocation": "COLLOCATED"}, "The bed has only compact policies.")
            project.add(kind, body)
        case "resourcePolicies.delete":
            name = project.find(kind, given["resourcePolicy"])["name"]
            is_used = any(name in it.record.get("resourcePolicies", []) for it in project.living())
            require(not is_used, "The resource policy is in use.", 400, "resourceInUseByAnotherResource")
            del project.things[kind][name]
            project.iam.placements.pop(name, None)
        case "disks.insert":
            check_disk(body, zone)
            project.add(kind, set_labels(body | {"zone": f"{HERE}/zones/{zone}", "status": "READY"}, body["labels"]))
        case "images.insert":
            disk = project.find("disks", last(body["sourceDisk"]), body["sourceDisk"].split("/")[-3])
            source = project.instances[disk["name"]]
            require(source.status == "TERMINATED" or given.get("forceCreate") == "true", "The disk is in use.")
            made = {"status": "READY", "diskSizeGb": disk["sizeGb"], "creationTimestamp": now()}
            project.add(kind, set_labels(body | made, body["labels"]))
            # Files of a running node may vanish meanwhile.
            subprocess.run(["cp", "-aT", source.node.folder / "upper", project.world.work / body["name"]], check=False)
        case "firewalls.delete" | "instanceTemplates.delete" | "images.delete" | "disks.delete":
            found = project.find(kind, given[kind[:-1]], zone)
            require(not found.get("users"), "The disk is in use.", 400, "resourceInUseByAnotherResource")
            del project.things[kind][found["name"]]
        case "disks.resize":
            disk = project.find(kind, given["disk"], zone)
            require(int(body["sizeGb"]) > int(disk["sizeGb"]), "A disk can only grow.")
            disk["sizeGb"] = body["sizeGb"]
            if device := project.devices.get(disk["name"]):
                device.volume.size = int(disk["sizeGb"])
                device.resize()
        case "disks.setLabels" | "instances.setLabels":
            record = project.find(kind, given["resource"], zone) if kind == "disks" else project.instance(given).record
            require(body.get("labelFingerprint") == record["labelFingerprint"], "Stale fingerprint.", 412, "conditionNotMet")
            set_labels(record, body.get("labels", {}))
        case _:
            change_instance(project, action, given, body)
            return project.operation(given, TRANSITION_SECONDS)
    return project.operation(given)


def check_disk(body: Json, zone: str) -> None:
    gib, iops, throughput = (int(body.get(it, 0)) for it in ("sizeGb", "provisionedIops", "provisionedThroughput"))
    if body["type"].endswith(f"{zone}/diskTypes/hyperdisk-balanced"):
        require(3000 <= iops <= 500 * gib and 140 <= throughput <= min(2400, iops / 4), "Invalid performance.")
    else:
        require(
            gib >= 10 and not iops + throughput and body["type"].endswith(f"{zone}/diskTypes/pd-balanced"), "Invalid disk."
        )


def change_instance(project: Project, action: str, given: Json, body: Json) -> None:
    instance = project.instance(given)
    match action:
        case "instances.delete":
            instance.end("GONE")
        case "instances.stop":
            instance.end("TERMINATED")
        case "instances.start" if instance.status == "TERMINATED":
            instance.start()
        case "instances.start":
            require(instance.status != "STOPPING", "The resource is not ready.", 400, "resourceNotReady")
        case "instances.reset":
            instance.boot()
        case "instances.attachDisk":
            disk = project.find("disks", last(body["source"]), instance.zone)
            require(not disk.get("users"), "The disk is in use.", 400, "resourceInUseByAnotherResource")
            takes = catalog.disks_of(last(instance.record["machineType"]))
            require(last(disk["type"]) in takes, "That disk type does not fit this machine type.")
            disk["users"] = [f"{instance.record['zone']}/instances/{instance.name}"]
            instance.record["disks"].append(attached := body | {"index": len(instance.record["disks"])})
            instance.node.run(project.plug_script(attached)).check_returncode()
        case _:
            raise NotImplementedError(action)
