"""One instance: its record in the API, and a machine with a stand-in for Google's guest agent."""

import base64
import signal
import subprocess
import time
import uuid
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import TYPE_CHECKING

import userdata
from catalog import has_open_driver
from disks import Disk
from gce.catalog import LOCAL_SSDS
from gce.discovery import Json
from net import PUBLIC_IPS, ROUTER
from node import Boot, Node

if TYPE_CHECKING:
    from gce.project import Project
    from world import World

STATES = {"STAGING": "pending", "RUNNING": "running", "STOPPING": "stopping", "TERMINATED": "stopped", "GONE": "terminated"}
TRANSITION_SECONDS = 0.3
KEY = "/etc/ssh/ssh_host_ed25519_key"
AGENT_SETTINGS = "/etc/default/instance_configs.cfg"


def now(world: "World | None" = None) -> str:
    """With a world, as its `clock` fault has it."""
    clock = world and world.fault("clock")
    return datetime.fromtimestamp(time.time() - (clock["backdate"] if clock else 0), UTC).isoformat(timespec="milliseconds")


class Instance:
    def __init__(self, project: "Project", record: Json, gpus: list[str], image: str) -> None:
        self.project, self.world, self.record, self.name = project, project.world, record, record["name"]
        self.zone, self.gpus = record["zone"].rpartition("/")[2], gpus
        number = len(self.world.nodes) + 1
        self.node = self.world.nodes[self.name] = Node(
            self.world.work / self.name, number, self.world.cgroups, self.world.cache
        )
        rows = [f"{name},16384,GPU-{uuid.uuid4()}" for name in gpus]
        if "nvidia-580" in image:
            rows = [row if has_open_driver(row) else "missing" for row in rows]
        (self.node.seed / "gpus").write_text("\n".join(rows))
        self.metadata = {it["key"]: it["value"] for it in record["metadata"]["items"]}
        self.has_guest_attributes = self.metadata.get("enable-guest-attributes") == "TRUE"
        self.published: dict[str, str] = {}
        self.queries: list[float] = []
        count = LOCAL_SSDS.get(record["machineType"].rpartition("/")[2], 0)
        ssds = [SimpleNamespace(id=f"{self.name}-ssd{index}", size=1, encrypted=False) for index in range(count)]
        self.local_ssds = [Disk(self.world, ssd) for ssd in ssds]
        (self.node.seed / "adapters").write_text("0")
        (self.node.seed / "vendor").write_text("Google")
        if (self.world.work / image).is_dir():
            subprocess.run(["cp", "-a", self.world.work / image, self.node.folder / "upper"], check=True)
        self.interface = record["networkInterfaces"][0]
        self.interface["networkIP"] = f"10.128.0.{number + 1}"
        self.due: tuple[float, str] | None = None
        self.start()

    @property
    def status(self) -> str:
        return self.record["status"]

    @property
    def is_spot(self) -> bool:
        return self.record["scheduling"].get("provisioningModel") == "SPOT"

    def addresses(self) -> list[str]:
        return [
            self.interface["networkIP"],
            *(it["natIP"] for it in self.interface.get("accessConfigs", []) if "natIP" in it),
        ]

    def start(self) -> None:
        for access in self.interface.get("accessConfigs", []):
            access["natIP"] = next(PUBLIC_IPS)
        self.record |= {"status": "STAGING", "lastStartTimestamp": now(self.world)}
        self.due = (time.time() + TRANSITION_SECONDS, "RUNNING")
        self.world.network.route(dict.fromkeys(self.addresses(), self.interface["networkIP"]))
        self.boot()

    def boot(self) -> None:
        self.node.kill()
        host = self.record.get("hostname", self.name).partition(".")[0]
        script = [userdata.PRELUDE, f"hostname {host}"]
        late = [f"export GCE_METADATA_HOST={ROUTER}:4566"]
        if self.node.boots == 0:
            services = ("COMPUTE", "CLOUDBILLING", "IAM", "CLOUDRESOURCEMANAGER", "STORAGE")
            ends = [f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{it}=http://{ROUTER}:4566/" for it in services]
            ends[0] += "compute/v1/"
            script.append(
                f"printf '%s\\n' GCE_METADATA_HOST={ROUTER}:4566 {' '.join(ends)} | tee -a /etc/{{,bed-}}environment"
            )
            new_key = f"rm -f {KEY}*; ssh-keygen -q -N '' -t ed25519 -f {KEY}"
            new_key += f"; cp {KEY}.pub /var/lib/bed/guest-attributes" if self.has_guest_attributes else ""
            script += [*userdata.written_files(self.metadata.get("user-data", "").encode()), new_key]
            if second := self.world.fault("second-key"):
                is_barred = f"grep -qsx 'set_host_keys = false' {AGENT_SETTINGS}" if second["obeys_settings"] else "false"
                late.append(f"{is_barred} || {{ sleep {second['seconds']}; {new_key}; }}")
        late += [f"sleep {it['seconds']}" for it in self.world.faults if it.name == "late-script"]
        for index, disk in enumerate(self.local_ssds):
            device, link = f"/dev/nvme1n{index + 1}", f"/dev/disk/by-id/google-local-nvme-ssd-{index}"
            script.append(f"mknod {device} b {disk.loop.numbers}; mkdir -p /dev/disk/by-id; ln -s {device} {link}")
        script += [self.project.plug_script(it) for it in self.record["disks"][1:]]
        script.append("blkid /dev/sd? >/dev/null; mount --all --types nonfs4 || true")
        script += [it["script"] for it in self.world.faults if it.matches("boot-script", node=self.node.number)]
        # The agent runs this once sshd is up, and not before.
        (self.node.seed / "late.sh").write_text("\n".join([*late, self.metadata.get("startup-script", "")]))
        private, *public = self.addresses()
        self.node.start(Boot(self.name, None, script, self.world.network.vpc, f"{private}/32", public, []))

    def end(self, status: str) -> None:
        if self.status != "GONE":
            self.node.kill()
            self.world.network.route(dict.fromkeys(self.addresses()))
            if self.status != "TERMINATED":
                self.record |= {"status": "STOPPING", "lastStopTimestamp": now(self.world)}
            self.due = (time.time() + TRANSITION_SECONDS, status)

    def preempt(self) -> None:
        assert self.is_spot
        self.end("GONE" if self.record["scheduling"].get("instanceTerminationAction") == "DELETE" else "TERMINATED")

    def sync(self) -> None:
        code = self.node.process and self.node.process.poll()
        if code == -signal.SIGHUP:  # how the kernel reports a reboot from inside
            self.boot()
        elif code is not None:
            self.end("TERMINATED")
        if self.due and self.due[0] <= time.time():
            self.record["status"], self.due = self.due[1], None
            if self.status != "RUNNING":
                for access in self.interface.get("accessConfigs", []):
                    access.pop("natIP", None)
            self.world.firewall.update()
            if self.status == "GONE":
                self.project.release_disks(self.record)

    def host_keys(self) -> list[Json]:
        words = self.node.read("guest-attributes").split()
        keys = ({words[0]: words[1]} if words else {}) | self.published
        if self.world.fault("wrong-guest-key"):
            keys = {
                name: base64.b64encode(base64.b64decode(it)[:-32] + bytes(range(32))).decode() for name, it in keys.items()
            }
        return [{"namespace": "hostkeys", "key": name, "value": value} for name, value in keys.items()]

    def may_query(self) -> bool:
        """Guest attributes take ten queries a minute."""
        self.queries = [it for it in self.queries if it > time.time() - 60]
        self.queries += [time.time()] * (is_allowed := len(self.queries) < 10)
        return is_allowed

    def summary(self) -> Json:
        return {
            "id": self.name, "state": STATES[self.status], "zone": self.zone, "spot": self.is_spot, "record": self.record,
            "logins": self.node.logins(), "boots": self.node.boots, "sshd_starts": len(self.node.read("sshd-up").split()),
        }  # fmt: skip
