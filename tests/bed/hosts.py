"""Machines that no cloud knows of: a lab's own, on one network with no firewall."""

import json
import signal
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING

from net import CLIENT
from node import Boot

if TYPE_CHECKING:
    from world import World

NETWORK = "10.99.0"


class Hosts:
    def __init__(self, world: "World") -> None:
        self.world = world
        self.boots: dict[str, Boot] = {}
        self.hidden: set[str] = set()  # the addresses that the command cannot reach

    def make(self, name: str, script: str, host_key: dict[str, str], gpus: int, hidden: bool) -> str:
        """A name that is taken is installed anew, at the same address."""
        world = self.world
        if name in self.boots:
            self.power(name, False)
        address = self.address(name) if name in self.boots else f"{NETWORK}.{len(self.boots) + 10}"
        number = max((node.number for node in world.nodes.values()), default=0) + 1
        node = world.nodes[name] = world.machine(world.work / f"{name}-{number}", number, world.cgroups, world.cache)
        (node.seed / "gpus").write_text("\n".join(f"NVIDIA L4,23034,GPU-{uuid.uuid4()}" for _ in range(gpus)))
        (node.seed / "vendor").write_text("Lab\n")
        (node.seed / "adapters").write_text("0")
        once = f"[ ! -e /var/lib/installed ] || exit 0; touch /var/lib/installed\n{script}"
        commands = [["bash", "-ec", once], ["hostname", "-F", "/etc/hostname"]]
        config = {"ssh_keys": host_key, "bootcmd": commands, "preserve_hostname": True, "manage_etc_hosts": False}
        data = f"#cloud-config\n{json.dumps(config)}".encode()
        self.boots[name] = Boot(name, data, [], world.network.vpc, f"{address}/24", [], [])
        self.hidden = self.hidden | {address} if hidden else self.hidden - {address}
        world.firewall.update()
        world.network.route({address: address})
        self.power(name, True)
        return address

    def address(self, name: str) -> str:
        return self.boots[name].private.split("/")[0]

    def power(self, name: str, on: bool) -> None:
        node = self.world.nodes[name]
        node.kill()
        if on:
            node.start(self.boots[name])

    def sync(self) -> None:
        for name in self.boots:
            process = self.world.nodes[name].process
            if process and (code := process.poll()) is not None:
                self.power(name, code == -signal.SIGHUP)

    def rules(self) -> Iterator[str]:
        yield from (f"ip saddr {CLIENT} ip daddr {address} drop" for address in self.hidden)
        yield f"ip daddr {NETWORK}.0/24 accept"
