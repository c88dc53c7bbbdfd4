"""The closed network: the command, the VPC's router and bridge, and the nodes.

Addresses outside the VPC come from the ranges reserved for documentation.
"""

import collections
import contextlib
import fcntl
import itertools
import os
import select
import struct
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from sandbox import NEWNET, hurry, libc

ROUTER, CLIENT = "192.0.2.1", "192.0.2.2"
PUBLIC_IPS = itertools.cycle(f"{net}.{n}" for net in ("203.0.113", "198.51.100") for n in range(1, 255))
TUNSETIFF, TUN_NO_HEADER = 0x400454CA, 0x1001


def ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)


def open_tun() -> int:
    fd = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(fd, TUNSETIFF, struct.pack("16sH22x", b"wan", TUN_NO_HEADER))
    return fd


def relay(near: int, far: int, delay: float) -> None:
    """Carries packets both ways, each `delay` seconds late. Not every kernel has netem."""
    queue: collections.deque[tuple[float, int, bytes]] = collections.deque()
    while True:
        timeout = max(0.0, queue[0][0] - time.monotonic()) if queue else None
        for fd in select.select([near, far], [], [], timeout)[0]:
            queue.append((time.monotonic() + delay, near if fd == far else far, os.read(fd, 65536)))
        while queue and queue[0][0] <= time.monotonic():
            # The other end may not be up yet.
            with contextlib.suppress(OSError):
                os.write(*queue.popleft()[1:])


class Network:
    def __init__(self, work: Path, rtt: float) -> None:
        self.vpc = work / "vpc"
        self.vpc.touch()
        subprocess.run(["unshare", f"--net={self.vpc}", "true"], check=True)
        if rtt:
            near = open_tun()
            with self.inside_vpc():
                far = open_tun()
            if not os.fork():
                hurry()
                relay(near, far, rtt / 2)
        else:
            ip(f"link add wan type veth peer name wan netns {self.vpc}")
        up = ("link set lo up", "link set wan mtu 9001 txqueuelen 10000 up")
        ip(*up, f"address add {CLIENT}/30 dev wan")
        with self.inside_vpc():
            ip(*up, f"address add {ROUTER}/30 dev wan")
            ip("link add br0 address 02:00:00:00:00:01 type bridge nf_call_iptables 1", "link set br0 up")
            for name, value in ("ip_forward", 1), ("conf/all/send_redirects", 0), ("conf/br0/send_redirects", 0):
                Path("/proc/sys/net/ipv4", name).write_text(str(value))

    @contextlib.contextmanager
    def inside_vpc(self) -> Iterator[None]:
        with open("/proc/thread-self/ns/net") as home, self.vpc.open() as vpc:
            libc("setns", vpc.fileno(), NEWNET)
            try:
                yield
            finally:
                libc("setns", home.fileno(), NEWNET)

    def route(self, changes: dict[str, str | None]) -> None:
        """Sends each address to the node with the given private address, or drops it silently."""
        ip(*(f"route replace {address} via {ROUTER}" for address in changes))
        routes = [
            f"route replace {address} via {node} dev br0 onlink" if node else f"route replace blackhole {address}"
            for address, node in changes.items()
        ]
        with self.inside_vpc():
            ip(*routes)
