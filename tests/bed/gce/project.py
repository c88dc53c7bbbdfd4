"""The project's state, with what all calls share: look-ups, listings, labels and operations."""

import base64
import hashlib
import json
import re
import time
from collections.abc import Callable
from email.message import Message
from types import SimpleNamespace
from typing import TYPE_CHECKING

from disks import Disk
from gce.catalog import BASE, PROJECT
from gce.discovery import Json, Refusal, require
from gce.iam import ACCOUNT_TOKEN, Iam
from gce.instance import Instance
from gce.storage import Storage

if TYPE_CHECKING:
    from world import World

HERE = f"{BASE}/{PROJECT}"
NAME = "[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
WORLDWIDE_SSH = {
    "name": "default-allow-ssh", "network": f"{HERE}/global/networks/default", "priority": 65534,
    "sourceRanges": ["0.0.0.0/0"], "allowed": [{"IPProtocol": "tcp", "ports": ["22"]}],
}  # fmt: skip


def last(link: str) -> str:
    return link.rpartition("/")[2]


def set_labels(record: Json, labels: Json) -> Json:
    require(len(labels) <= 64, "There are too many labels.")
    for key, value in labels.items():
        require(re.fullmatch("[a-z][-_a-z0-9]{0,62}", key), f"Label key '{key}' violates format constraints.")
        require(re.fullmatch("[-_a-z0-9]{0,63}", value), f"Label value '{value}' violates format constraints.")
    digest = hashlib.sha256(repr(sorted(labels.items())).encode()).digest()
    record |= {"labels": labels, "labelFingerprint": base64.urlsafe_b64encode(digest[:8]).decode()}
    return record


def passes(record: Json, expression: str) -> bool:
    if found := re.fullmatch(r"labels\.([\w-]+):\*", expression):
        return found[1] in record.get("labels", {})
    if found := re.fullmatch(r'(labels\.)?([\w-]+) = "(.*)"', expression):
        return (record.get("labels", {}) if found[1] else record).get(found[2]) == found[3]
    if found := re.fullmatch(r"name eq (\S+)", expression):
        return bool(re.fullmatch(found[1], record["name"]))
    require(not expression, f"Invalid list filter expression {expression}.")
    return True


class Project:
    def __init__(self, world: "World") -> None:
        self.world, self.iam = world, Iam()
        self.instances: dict[str, Instance] = {}
        self.things: dict[str, dict[str, Json]] = {"instanceTemplates": {}, "disks": {}, "images": {}, "operations": {}}
        self.storage = Storage(self.iam)
        self.reservations: list[Json] = []
        self.things["resourcePolicies"] = {}
        self.things["firewalls"] = {WORLDWIDE_SSH["name"]: WORLDWIDE_SSH}
        self.devices: dict[str, Disk] = {}
        self.pending: dict[str, tuple[float, Callable[[], None]]] = {}

    def living(self) -> list[Instance]:
        return [it for it in self.instances.values() if it.status != "GONE"]

    def instance(self, given: Json) -> Instance:
        found = [it for it in self.living() if (it.name, it.zone) == (given["instance"], given["zone"])]
        require(found, f"The resource '{given['instance']}' was not found", 404, "notFound")
        return found[0]

    def find(self, kind: str, name: str, zone: str = "") -> Json:
        found = self.things[kind].get(name)
        require(found and last(found.get("zone", "")) == zone, f"The resource '{name}' was not found", 404, "notFound")
        return found

    def add(self, kind: str, record: Json) -> Json:
        require(re.fullmatch(NAME, record["name"]), f"Invalid value for field 'resource.name': '{record['name']}'.")
        require(record["name"] not in self.things[kind], f"'{record['name']}' already exists", 409, "alreadyExists")
        self.things[kind][record["name"]] = record
        return record

    def quotas(self, usual: dict[str, int]) -> list[Json]:
        changed = {name: fault["limit"] for name in usual if (fault := self.world.fault("google-quota", metric=name))}
        return [{"metric": name, "limit": limit, "usage": 0} for name, limit in (usual | changed).items()]

    def publish(self, address: str, path: str, headers: Message, value: str) -> int:
        """The metadata server, as far as a node writes guest attributes to it. Returns the status."""
        found = re.fullmatch(r"/computeMetadata/v1/instance/guest-attributes/hostkeys/([\w-]+)", path)
        asking = [it for it in self.living() if address in it.addresses()]
        if not (found and asking and headers.get("Metadata-Flavor") == "Google" and asking[0].has_guest_attributes):
            return 403
        if not asking[0].may_query():
            return 429
        asking[0].published[found[1]] = value
        return 200

    def describe(self, address: str, path: str, headers: Message) -> str | None:
        """The metadata server, as far as a node reads it."""
        asking = next((it for it in self.living() if address in it.addresses()), None)
        if not asking or headers.get("Metadata-Flavor") != "Google":
            return None
        has_notice = asking.name in self.world.noticed and "preemptionNoticeDuration" in asking.record["scheduling"]
        pages = {"instance/name": asking.name, "instance/zone": f"projects/1/zones/{asking.zone}"}
        pages |= {"project/project-id": PROJECT, "instance/preempted": str(has_notice).upper()}
        for account in asking.record.get("serviceAccounts", []):
            grant = {"access_token": ACCOUNT_TOKEN + account["email"], "expires_in": 3599, "token_type": "Bearer"}
            pages["instance/service-accounts/default/token"] = json.dumps(grant)
        return pages.get(path.removeprefix("/computeMetadata/v1/"))

    def page(self, records: list[Json], given: Json, field: str = "items") -> Json:
        """Pages are short, so that every listing has several."""
        records, start = [it for it in records if passes(it, given.get("filter", ""))], int(given.get("pageToken") or 0)
        size = fault["size"] if (fault := self.world.fault("pages")) else 25
        return {field: records[start : start + size]} | (
            {"nextPageToken": str(start + size)} if records[start + size :] else {}
        )

    def by_zone(self, records: list[Json], given: Json, field: str) -> Json:
        page, scopes = self.page(records, given), {"zones/asia-east1-a": {"warning": {"code": "NO_RESULTS_ON_PAGE"}}}
        for record in page["items"]:
            scopes.setdefault(f"zones/{last(record['zone'])}", {field: []})[field].append(record)
        return page | {"items": scopes}

    def operation(self, given: Json, seconds: float = 0, effect: Callable[[], None] = lambda: None) -> Json:
        """`effect` happens when it ends, and may fail."""
        record = {
            "name": f"operation-{len(self.things['operations'])}",
            "status": "RUNNING",
            "clientOperationId": given["requestId"],
        }
        record |= {"zone": f"{HERE}/zones/{given['zone']}"} if "zone" in given else {}
        record |= {"region": f"{HERE}/regions/{given['region']}"} if "region" in given else {}
        self.pending[record["name"]] = (time.time() + seconds, effect)
        return self.add("operations", record)

    def sync(self) -> None:
        for name in [name for name, (due, _) in self.pending.items() if due <= time.time()]:
            record = self.things["operations"][name]
            try:
                self.pending.pop(name)[1]()
            except Refusal as refusal:
                errors = [{"code": code, "message": refusal.message} for code in refusal.reason.split()]
                record |= {"httpErrorStatusCode": refusal.status, "error": {"errors": errors}}
            record["status"] = "DONE"
        for instance in self.living():
            instance.sync()

    def plug_script(self, attached: Json) -> str:
        """A SCSI disk has no serial in sysfs; Google's udev rules name it."""
        name = last(attached["source"])
        if name not in self.devices:
            volume = SimpleNamespace(id=name, size=int(self.things["disks"][name]["sizeGb"]), encrypted=False)
            self.devices[name] = Disk(self.world, volume)
        device, link = f"/dev/sd{chr(ord('a') + attached['index'])}", f"/dev/disk/by-id/google-{attached['deviceName']}"
        return f"mknod {device} b {self.devices[name].loop.numbers}; mkdir -p /dev/disk/by-id; ln -s {device} {link}"

    def release_disks(self, instance: Json) -> None:
        for attached in instance["disks"]:
            self.things["disks"][last(attached["source"])]["users"] = []
            if attached.get("autoDelete"):
                del self.things["disks"][last(attached["source"])]

    def leaks(self) -> list[str]:
        kept = [name for kind, things in self.things.items() for name in things if kind != "operations"]
        kept.remove(WORLDWIDE_SSH["name"])
        return [it.name for it in self.living()] + kept + self.iam.leaks() + self.storage.leaks()
