"""One instance's machine: systemd in its own namespaces, on an overlay of the image."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import userdata
from disks import Disk
from net import CLIENT

BOOT = Path(__file__).with_name("node-boot")


@dataclass
class Boot:
    instance_id: str
    user_data: bytes | None  # None for an image without cloud-init
    scripts: list[str]
    vpc: Path
    private: str  # with its prefix length
    public: list[str]
    disks: list[Disk]


class Node:
    def __init__(self, folder: Path, number: int, cgroups: list[Path], cache: Path) -> None:
        self.folder, self.number, self.cgroups, self.cache = folder, number, cgroups, cache
        self.seed = folder / "seed"  # the node's /var/lib/bed
        self.seed.mkdir(parents=True)
        self.process: subprocess.Popen[bytes] | None = None
        self.starter: threading.Thread | None = None
        self.boots = 0

    @property
    def on(self) -> bool:
        return self.starter is not None

    def read(self, name: str) -> str:
        path = self.seed / name
        return path.read_text(errors="replace") if path.exists() else ""

    def start(self, boot: Boot) -> None:
        self.boots += 1
        self.link, self.vpc = f"n{self.number}b{self.boots}", boot.vpc
        # In the background, so that no API reply waits for a boot.
        self.starter = threading.Thread(target=self.spawn, args=[self.command(boot)])
        self.starter.start()

    def command(self, boot: Boot) -> list[str | Path]:
        script = []
        if boot.user_data is not None:
            script = userdata.interpret(boot.user_data, f"ip-{self.number}", boot.instance_id, self.boots == 1)
        self.plugged = len(boot.disks)
        script += [disk.plug_script(f"nvme{index}n1") for index, disk in enumerate(boot.disks, 1)]
        if boot.disks:
            script.append("blkid /dev/nvme* >/dev/null; mount --all --types nonfs4")
        (self.seed / "early.sh").write_text("\n".join([*script, *boot.scripts, ""]))
        self.cgroup = self.cgroups[0] / self.link
        self.cgroup.mkdir()
        join = "".join(f"echo 0 >{group}/cgroup.procs; " for group in [self.cgroup, *self.cgroups[1:]])
        unshare = ["unshare", "--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--kill-child"]
        arguments = [self.cache / "rootfs", boot.vpc, self.link, boot.private, *boot.public]
        return ["sh", "-ec", join + 'exec "$@"', "sh", *unshare, BOOT, *arguments]

    def spawn(self, command: list[str | Path]) -> None:
        os.setpriority(os.PRIO_PROCESS, 0, 0)  # this thread's; the API's threads run above normal
        with (self.seed / "console.log").open("ab") as console:
            self.process = subprocess.Popen(
                command, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}, cwd=self.folder,
                stdin=subprocess.DEVNULL, stdout=console, stderr=console, start_new_session=True,
            )  # fmt: skip

    def pid(self) -> int | None:
        """The node's init, while the node is on."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            return int((self.folder / "pid").read_text())
        return None

    def add_address(self, address: str) -> None:
        """Waits for the node to have a network of its own."""
        while not self.pid():
            time.sleep(0.02)
        subprocess.run(
            ["nsenter", "-t", str(self.pid()), "--net", "ip", "address", "replace", address, "dev", "lo"], check=True
        )

    def plug(self, disk: Disk) -> None:
        self.plugged += 1
        self.run(disk.plug_script(f"nvme{self.plugged}n1")).check_returncode()

    def kill(self) -> None:
        if self.starter:
            self.starter.join()
        if self.process and self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                if pid := self.pid():
                    os.kill(pid, signal.SIGKILL)
            os.killpg(self.process.pid, signal.SIGKILL)
        if self.on:
            # Open sockets keep a dead node's network alive, and it would answer for its address's next owner.
            subprocess.run(["nsenter", f"--net={self.vpc}", "ip", "link", "delete", self.link], capture_output=True)
        (self.folder / "pid").unlink(missing_ok=True)
        self.process = self.starter = None

    def discard(self) -> None:
        """A node's disk is in memory, and with PyTorch or Spark on it takes gigabytes."""
        threading.Thread(target=shutil.rmtree, args=[self.folder / "upper", True]).start()

    def run(self, script: str) -> subprocess.CompletedProcess[str]:
        """As root, without SSH."""
        # systemd leaves no room for processes at the top of a node's tree.
        top = self.cgroup if (self.seed / "bare").exists() else self.cgroup / "init.scope"
        groups = [top, *self.cgroups[1:]]
        join = "".join(f"echo 0 >{group}/cgroup.procs; " for group in groups)
        enter = ["nsenter", "-t", str(self.pid()), "--all", "setpriv", "--bounding-set", "-sys_module,-sys_time,-sys_rawio"]
        command = ["sh", "-ec", join + 'exec "$@"', "sh", *enter, "bash", "-c", script]
        environment = {"HOME": "/root", "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"}
        return subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=300
        )

    def logins(self) -> int:
        """By the command under test."""
        return re.findall(r"^Accepted \S+ for \S+ from (\S+)", self.read("sshd.log"), re.MULTILINE).count(CLIENT)
