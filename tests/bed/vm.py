"""An instance as a QEMU machine: its own kernel, disks and NFS, and the real cloud-init."""

import json
import socket
import subprocess
from pathlib import Path

from disks import Disk
from net import ROUTER
from node import Boot, Node


def nvme(disk: Disk, port: int) -> tuple[dict[str, str], dict[str, str]]:
    drive = {"driver": "host_device", "node-name": f"disk{port}", "filename": disk.loop.path}
    return drive, {"driver": "nvme", "drive": f"disk{port}", "bus": f"port{port}", "serial": disk.volume.id.replace("-", "")}


class Vm(Node):
    def command(self, boot: Boot) -> list[str | Path]:
        mac = "02:00:" + ":".join(f"{int(part):02x}" for part in boot.private.split("/")[0].split("."))
        interface = {
            "match": {"macaddress": mac},
            # cloud-init sets the network up only once, but a stop changes the public address.
            "addresses": [boot.private, *(f"203.0.113.{host}/32" for host in range(1, 9) if boot.public)],
            "routes": [{"to": "0.0.0.0/0", "via": ROUTER, "on-link": True}],
        }
        files = {
            "meta-data": json.dumps({"instance-id": boot.instance_id, "local-hostname": f"ip-{self.number}"}).encode(),
            "network-config": json.dumps({"version": 2, "ethernets": {"eth0": interface}}).encode(),
            "user-data": boot.user_data,
        }
        for name, content in files.items():
            (self.folder / name).write_bytes(content)
        image = self.cache / "vm"
        steps = [["genisoimage", "-quiet", "-o", "seed.iso", "-V", "cidata", "-J", "-r", *files]]
        if self.boots == 1:
            steps.append(["qemu-img", "create", "-qf", "qcow2", "-b", image / "disk.raw", "-F", "raw", "root.qcow2"])
            steps.append(["qemu-img", "create", "-qf", "raw", "store.raw", "256M"])
        in_vpc = ["nsenter", f"--net={boot.vpc}"]
        steps.append([*in_vpc, "ip", "tuntap", "add", self.link, "mode", "tap"])
        steps.append([*in_vpc, "ip", "link", "set", self.link, "master", "br0", "up"])
        for step in steps:
            subprocess.run(step, cwd=self.folder, check=True)
        self.plugged = len(boot.disks)
        disks = [word for port in range(4) for word in ("-device", f"pcie-root-port,id=port{port},chassis={port + 1}")]
        for port, disk in enumerate(boot.disks):
            drive, device = nvme(disk, port)
            disks += ["-blockdev", json.dumps(drive), "-device", json.dumps(device)]
        # Software emulation, since /dev/kvm can exist and still not work. QEMU cannot name an NVMe
        # disk's model, so the instance store is an IDE disk with Amazon's name for it.
        return [
            *in_vpc, "qemu-system-x86_64", "-accel", "tcg", "-M", "q35", "-m", "1024", "-nodefaults",
            "-display", "none", "-serial", "stdio", "-kernel", image / "vmlinuz", "-initrd", image / "initrd",
            "-append", "root=/dev/vda console=ttyS0 quiet mitigations=off",
            "-drive", "file=root.qcow2,if=virtio,cache=unsafe",
            "-drive", "file=seed.iso,if=virtio,format=raw,readonly=on",
            "-device", "piix3-ide,id=ide0", "-drive", "file=store.raw,if=none,id=store,format=raw",
            "-device", "ide-hd,bus=ide0.0,drive=store,model=Amazon EC2 NVMe Instance Storage",
            "-netdev", f"tap,id=n,ifname={self.link},script=no,downscript=no",
            "-device", f"virtio-net-pci,netdev=n,mac={mac}", *disks, "-qmp", "unix:qmp,server,nowait",
        ]  # fmt: skip

    def plug(self, disk: Disk) -> None:
        drive, device = nvme(disk, self.plugged)
        self.plugged += 1
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.folder / "qmp"))
            replies = (reply for reply in map(json.loads, connection.makefile()) if "return" in reply or "error" in reply)
            for command, arguments in ("qmp_capabilities", {}), ("blockdev-add", drive), ("device_add", device):
                connection.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
                assert "return" in (reply := next(replies)), reply
