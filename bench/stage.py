"""A test bed behind a slow link, and a user who times commands in it."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

HERE = Path(__file__).resolve().parent
CACHE, GCLUSTER = Path(os.environ["GCLUSTER_CACHE"]), os.environ["GCLUSTER_BIN"]
RTT, BOOT = 0.040, 5.0
API, CLIENT = "http://192.0.2.1:4566", "192.0.2.2"
IMAGE, TYPE = "ami-0000000000000a001", "g4dn.xlarge"
CONFIG = f"[cluster.lab]\nsize = 2\ninstance_type = '{TYPE}'\nshare_home = false\n"


@dataclass
class Run:
    began: float
    seconds: float
    cpu_seconds: float
    resident_mb: float


class Stage:
    def __init__(self, home: Path, bed: "subprocess.Popen[str]") -> None:
        self.home, self.bed = home, bed
        # The bed has its closed network only once it answers, and no command may run outside that.
        self.ask("instances")
        self.variables = {
            "HOME": str(home), "PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8", "GCLUSTER_CACHE": str(CACHE),
            "AWS_ENDPOINT_URL": API, "GCLUSTER_ADDRESS_URL": f"{API}/address", "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "researcher", "AWS_SECRET_ACCESS_KEY": "not-a-real-secret",
            "AWS_DEFAULT_REGION": "us-east-1", "DOCKER_HOST": "unix:///nonexistent/docker.sock",
        }  # fmt: skip

    def ask(self, verb: str, **arguments: object) -> Any:
        assert self.bed.stdin and self.bed.stdout
        print(json.dumps([verb, arguments]), file=self.bed.stdin, flush=True)
        reply = json.loads(self.bed.stdout.readline())
        assert "error" not in reply, reply
        return reply["value"]

    def on(self, node: str, script: str) -> str:
        result = self.ask("run", id=node, script=script)
        assert result["status"] == 0, result
        return str(result["stdout"])

    def run(self, *command: str | Path, stdout: IO[str] | int = subprocess.DEVNULL) -> Run:
        """Fails unless the command works."""
        usage = self.home / "usage"
        timed = ["nsenter", f"--net=/proc/{self.bed.pid}/ns/net", "time", "-f", "%U %S %M", "-o", str(usage)]
        with (self.home / "said").open("w+") as said:
            began = time.time()
            status = subprocess.call(
                [*timed, *command], env=self.variables, cwd=self.home,
                stdin=subprocess.DEVNULL, stdout=stdout, stderr=said,
            )  # fmt: skip
            seconds = time.time() - began
            said.seek(0)
            assert status == 0, f"{command} failed:\n{said.read()[-3000:]}\n{self.ask('errors')}"
        user, system, resident_kb = map(float, usage.read_text().split())
        return Run(began, seconds, user + system, resident_kb * 1024 / 1e6)

    def gcluster(self, *arguments: str) -> Run:
        return self.run(GCLUSTER, *arguments)

    def start(self, nodes: int) -> Run:
        return self.gcluster("start", "lab", "--yes", "-s", str(nodes))


@contextlib.contextmanager
def stage(*faults: str, cache: Path = CACHE, config: str = CONFIG) -> Iterator[Stage]:
    command = [str(CACHE / "venv/bin/python"), "-B", str(HERE.parent / "tests/bed/main.py"), str(cache), f"--rtt={RTT}"]
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/nonexistent"}
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as home,
        subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as bed,
    ):
        made = Stage(Path(home), bed)
        (made.home / "gcluster.toml").write_text(config)
        for name in faults:
            made.ask("fault", name=name, **({"seconds": BOOT} if name == "slow-boot" else {}))
        # moto loads each service on its first call.
        made.gcluster("start", "lab", "--dry-run")
        yield made
        assert not (errors := made.ask("errors")), errors
