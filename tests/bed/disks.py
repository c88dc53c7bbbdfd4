"""Data volumes, each a real block device: a loop device that is plugged into the node that has it."""

import os
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from world import World

GIB = 1 << 30


def output(*command: str | Path, **options: Any) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout.strip()


class Loop:
    def __init__(self, file: Path, cgroups: list[Path], *options: str) -> None:
        self.path = output("losetup", "--find", "--show", *options, file)
        # A device that is detached while it is open goes when it is closed: with this process.
        self.handle = os.open(self.path, os.O_RDONLY)
        output("losetup", "--detach", self.path)
        number = os.fstat(self.handle).st_rdev
        self.numbers = f"{os.major(number)} {os.minor(number)}"
        for group in cgroups:
            if (group / "devices.allow").exists():
                (group / "devices.allow").write_text(f"b {self.numbers.replace(' ', ':')} rwm")


class Disk:
    def __init__(self, world: "World", volume: Any) -> None:
        self.volume, self.file, self.cgroups = volume, world.work / volume.id, world.cgroups
        with self.file.open("wb") as file:
            # As on EBS, where an encrypted volume's unwritten blocks need not read as zeros.
            file.write(os.urandom(8 << 20) if volume.encrypted else b"")
            file.truncate(volume.size * GIB)
        self.loop = Loop(self.file, self.cgroups)

    def resize(self) -> None:
        os.truncate(self.file, self.volume.size * GIB)
        output("losetup", "--set-capacity", self.loop.path)

    def partitions(self) -> list[Loop]:
        """The host's kernel need not know partition tables, so each partition is a loop device of its own."""
        listing = subprocess.run(["partx", "-gro", "START,SECTORS", self.loop.path], capture_output=True, text=True)
        spans = [[int(sectors) * 512 for sectors in line.split()] for line in listing.stdout.splitlines()]
        return [
            Loop(Path(self.loop.path), self.cgroups, f"--offset={start}", f"--sizelimit={size}") for start, size in spans
        ]

    def plug_script(self, name: str) -> str:
        """Makes a namespace node see what the kernel shows of an NVMe disk."""
        lines = [
            f"mkdir -p /sys/block/{name}/device",
            f"echo '{self.volume.id.replace('-', '')}' >/sys/block/{name}/device/serial",
            f"mknod /dev/{name} b {self.loop.numbers}",
        ]
        for number, loop in enumerate(self.partitions(), 1):
            part = f"{name}p{number}"
            lines.append(f"mkdir /sys/block/{name}/{part}; echo {number} >/sys/block/{name}/{part}/partition")
            lines.append(f"mknod /dev/{part} b {loop.numbers}")
        return "\n".join(lines)
