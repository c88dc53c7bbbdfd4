"""Keeps the machines in step with moto's instances."""

import base64
import signal
import subprocess
import threading
import time
import uuid
from pathlib import Path
from typing import Any

from moto.core import DEFAULT_ACCOUNT_ID
from moto.core.utils import utcnow
from moto.ec2.models import ec2_backends
from moto.ec2.models.instances import Instance, StateReason
from moto.iam.models import iam_backends

import catalog
import sandbox
from disks import Disk
from faults import Fault
from firewall import Firewall
from gce.project import Project
from hosts import Hosts
from net import CLIENT, Network
from node import Boot, Node

STATE_CODES = {"pending": 0, "running": 16, "shutting-down": 32, "terminated": 48, "stopping": 64, "stopped": 80}
GONE = ("shutting-down", "terminated")
TRANSITION_SECONDS = 0.3
RESTART_SECONDS = 10
Json = dict[str, Any]


def set_state(instance: Instance, name: str) -> None:
    instance._state.name, instance._state.code = name, STATE_CODES[name]


class World:
    def __init__(self, work: Path, cgroups: list[Path], cache: Path, network: Network, machine: type[Node]) -> None:
        self.work, self.cgroups, self.cache, self.network, self.machine = work, cgroups, cache, network, machine
        self.backends: Json = {region: ec2_backends[DEFAULT_ACCOUNT_ID][region] for region in catalog.REGIONS}
        self.lock = threading.RLock()
        self.faults: list[Fault] = []
        self.nodes: dict[str, Node] = {}
        self.born: dict[str, float] = {}
        self.due: dict[str, tuple[float, str]] = {}  # the next state of instances in transition
        self.addresses: dict[str, list[str]] = {}
        self.placements: dict[str, Json] = {}
        self.disks: dict[str, Disk] = {}
        self.noticed: set[str] = set()  # instances that have had their spot notice
        self.tokens: dict[Any, Any] = {}
        self.calls: list[Json] = []
        self.posts: list[Json] = []
        self.errors: list[str] = []  # what the bed could not honour; any fails the test
        self.held = 0
        self.open_calls: list[str] = []
        self.released = threading.Event()
        self.files: dict[str, Json] = {"/address": {"text": f"{CLIENT}\n"}}
        self.policy: Json | None = None
        self.project = Project(self)
        self.firewall = Firewall(self)
        self.hosts = Hosts(self)
        self.reclaimed: dict[str, float] = {}  # when each stopped instance that EC2 will start again was taken

    def fault(self, name: str, **facts: object) -> Fault | None:
        return next((fault for fault in self.faults if fault.matches(name, **facts)), None)

    def unseen(self) -> set[str]:
        lag = self.fault("lag")
        recent = {name for name, born in self.born.items() if lag and time.time() < born + lag["seconds"]}
        return {name for name in recent if lag["groups"] or name.startswith("i-")}

    def instances(self) -> list[Instance]:
        return [instance for ec2 in self.backends.values() for instance in ec2.all_instances()]

    def groups(self) -> list[Any]:
        return [group for ec2 in self.backends.values() for vpc in ec2.groups.values() for group in vpc.values()]

    def placed_in(self, group: str) -> list[Instance]:
        return [it for it in self.instances() if it.placement_group == group and it.state != "terminated"]

    def elastic_addresses(self) -> list[Any]:
        return [address for ec2 in self.backends.values() for address in ec2.addresses]

    @property
    def iam(self) -> Any:
        return iam_backends[DEFAULT_ACCOUNT_ID]["aws"]

    def spot_requests(self) -> list[Any]:
        return [request for ec2 in self.backends.values() for request in ec2.spot_instance_requests.values()]

    def new_node(self, instance: Instance) -> Node:
        node = self.machine(self.work / instance.id, len(self.nodes) + 1, self.cgroups, self.cache)
        if (image := self.work / instance.image_id).exists():
            subprocess.run(["cp", "-a", image, node.folder / "upper"], check=True)
        gpus = [f"{name},{memory},GPU-{uuid.uuid4()}" for name, memory in catalog.gpus(instance.instance_type)]
        if gpus and self.fault("missing-gpu", node=node.number):
            gpus[-1] = "missing"
        if "oss-nvidia" in catalog.IMAGES.get(instance.image_id, [""])[-1]:
            gpus = [gpu if catalog.has_open_driver(gpu) else "missing" for gpu in gpus]
        (node.seed / "gpus").write_text("\n".join(gpus))
        (node.seed / "adapters").write_text(str(instance.adapters))
        if self.fault("bare"):
            (node.seed / "bare").touch()
        return node

    def boot(self, instance: Instance) -> None:
        node, (private, *public) = self.nodes[instance.id], self.addresses[instance.id]
        scripts = [fault["script"] for fault in self.faults if fault.matches("boot-script", node=node.number)]
        if slow := self.fault("slow-boot"):
            due = int((self.born[instance.id] + slow["seconds"]) * 1e6)
            scripts.append(f"left=$(({due} - ${{EPOCHREALTIME/./}})); ((left < 0)) || sleep ${{left}}e-6")
        private += f"/{instance.nics[0].subnet.cidr.prefixlen}"
        data = base64.b64decode(str(instance.user_data or ""))
        disks = [it for it in self.disks.values() if it.volume.attachment and it.volume.attachment.instance is instance]
        node.start(Boot(instance.id, data, scripts, self.network.vpc, private, public, disks))

    def reboot(self, instance: Instance) -> None:
        with self.lock:
            if instance.state == "running":
                self.nodes[instance.id].kill()
                self.boot(instance)

    def shut_down(self, instance: Instance, terminate: bool, code: str) -> None:
        ec2 = instance.ec2_backend
        (ec2.terminate_instances if terminate else ec2.stop_instances)([instance.id])
        instance.state_reason = StateReason(f"{code}: the instance was shut down", code)
        if code == "Client.InstanceInitiatedShutdown":
            instance._reason = "User initiated"  # with no time

    def reclaim(self, instance: Instance) -> None:
        request = instance.ec2_backend.spot_instance_requests[instance.spot_instance_request_id]
        terminate = request.type == "one-time"
        self.shut_down(instance, terminate, "Server.SpotInstance" + ("Termination" if terminate else "Shutdown"))
        if not terminate:
            self.reclaimed[instance.id] = time.time()
        self.sync()

    def restart_if_reclaimed(self, instance: Instance) -> None:
        """Only EC2 can, and it does once there is room."""
        if instance.state == "stopped" and time.time() > self.reclaimed.get(instance.id, float("inf")) + RESTART_SECONDS:
            place = {"type": instance.instance_type, "zone": instance.availability_zone, "region": instance.region_name}
            if not self.fault("no-capacity", market="spot", **place):
                del self.reclaimed[instance.id]
                instance.ec2_backend.start_instances([instance.id])
                instance.launch_time = utcnow()

    def sync(self) -> None:
        """moto changes state at once; this gives each change its time, and acts on it. Hold the lock."""
        self.project.sync()
        self.hosts.sync()
        routes: dict[str, str | None] = {}
        to_boot = []
        for instance in self.instances():
            if instance.id not in self.nodes:
                self.nodes[instance.id] = self.new_node(instance)
            node = self.nodes[instance.id]
            self.restart_if_reclaimed(instance)
            code = node.process and node.process.poll()
            if code is not None and instance.state in ("pending", "running"):
                if code == -signal.SIGHUP:  # how the kernel reports a reboot from inside
                    node.kill()
                    to_boot.append(instance)
                    continue
                if code > 0:
                    self.errors.append(f"{instance.id} failed to boot: {node.read('console.log')[-500:]}")
                terminate = instance.instance_initiated_shutdown_behavior == "terminate"
                self.shut_down(instance, terminate, "Client.InstanceInitiatedShutdown")

            if instance.state == "running" and not node.on:
                self.addresses[instance.id] = list(filter(None, (instance.private_ip, instance.public_ip)))
                routes |= dict.fromkeys(self.addresses[instance.id])
                self.transition(instance, "pending", TRANSITION_SECONDS)
                to_boot.append(instance)
            elif instance.state in ("stopped", "terminated") and node.on:
                node.kill()
                if instance.state == "terminated":
                    node.discard()
                routes |= dict.fromkeys(self.addresses[instance.id])
                slow = self.fault("slow-shutdown")
                interim = "stopping" if instance.state == "stopped" else "shutting-down"
                self.transition(instance, interim, slow["seconds"] if slow else TRANSITION_SECONDS)
            elif instance.state in ("running", "stopped", "terminated") and instance.id in self.due:
                self.due[instance.id] = (0, instance.state)

            if instance.id in self.due and self.due[instance.id][0] <= time.time():
                set_state(instance, self.due.pop(instance.id)[1])
                if instance.state == "running" and (death := self.fault("die-pending", node=node.number)):
                    self.shut_down(instance, True, death["code"])
                elif instance.state == "running":
                    routes |= dict.fromkeys(self.addresses[instance.id], instance.private_ip)
        for address in self.elastic_addresses():
            if address.instance and address.instance.state == "terminated":
                address.instance = address.eni = address.association_id = None
        for volume in (disk.volume for disk in self.disks.values() if disk.volume.attachment):
            if volume.attachment.instance.state == "terminated" and not self.fault("stuck-volumes"):
                volume.attachment = None
        for request in self.spot_requests():
            request.refresh(late["seconds"] if (late := self.fault("late-close")) else 0)
        if routes:
            self.firewall.update()
            self.network.route(routes)
        for instance in to_boot:
            self.boot(instance)

    def transition(self, instance: Instance, interim: str, seconds: float) -> None:
        self.due[instance.id] = (time.time() + seconds, instance.state)
        set_state(instance, interim)

    def keep_in_sync(self) -> None:
        sandbox.hurry()
        while True:
            time.sleep(0.1)
            with self.lock:
                try:
                    self.sync()
                except Exception as error:
                    self.errors.append(f"sync: {error!r}")
