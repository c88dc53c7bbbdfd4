"""What the fake AWS sells: images, types, and invented prices."""

import copy
import re
from datetime import datetime, timedelta
from functools import cache

from moto.core.utils import utcnow
from moto.ec2.models.instance_types import INSTANCE_TYPE_OFFERINGS, INSTANCE_TYPES

REGIONS = ("us-east-1", "us-west-2")
DISK_GIB_MONTH = 0.08

DEEP_LEARNING = "deeplearning/ami/{}/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
UBUNTU = "canonical/ubuntu/server/{}/stable/current/amd64/hvm/ebs-{}/ami-id"
# By id: the architecture, the root device and its size, and the SSM parameter.
IMAGES = {
    "ami-0000000000000a001": ("x86_64", "/dev/sda1", 75, DEEP_LEARNING.format("x86_64")),
    "ami-0000000000000a002": ("arm64", "/dev/sda1", 120, DEEP_LEARNING.format("arm64")),
    "ami-0000000000000a003": ("x86_64", "/dev/sda1", 8, UBUNTU.format("24.04", "gp3")),
    "ami-0000000000000a004": ("x86_64", "/dev/sda1", 8, UBUNTU.format("22.04", "gp2")),
    "ami-0000000000000a005": ("x86_64", "/dev/xvda", 8, "debian/release/12/latest/amd64"),
    "ami-0000000000000a006": ("x86_64", "/dev/xvda", 8, "ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"),
}

# A type and a GPU that no list in the code could know.
FUTURE = "z9.novel"
INSTANCE_TYPES[FUTURE] = copy.deepcopy(INSTANCE_TYPES["g6.48xlarge"]) | {"InstanceType": FUTURE}
INSTANCE_TYPES[FUTURE]["GpuInfo"]["Gpus"][0]["Name"] = "Z900"
INSTANCE_TYPE_OFFERINGS["availability-zone"]["us-east-1"].append({"InstanceType": FUTURE, "Location": "us-east-1c"})
INSTANCE_TYPE_OFFERINGS["region"]["us-east-1"].append({"InstanceType": FUTURE, "Location": "us-east-1"})

# (hour, share of the average). Most changes fall in a short spike, so that the plain mean of the
# records is far above the mean over time.
CYCLE = ((0, 0.8), (12, 0.9), (20, 1.5), (21, 2.0), (22, 1.9), (23, 1.8))
DAY_START = utcnow().replace(microsecond=0) - timedelta(hours=6)


@cache
def zones(region: str) -> dict[str, list[str]]:
    """Where each type is sold."""
    found: dict[str, list[str]] = {}
    for offer in sorted(INSTANCE_TYPE_OFFERINGS["availability-zone"][region], key=lambda o: o["Location"]):
        found.setdefault(offer["InstanceType"], []).append(offer["Location"])
    return found


def vcpus(kind: str) -> int:
    return int(INSTANCE_TYPES[kind]["VCpuInfo"]["DefaultVCpus"])


def architectures(kind: str) -> list[str]:
    return INSTANCE_TYPES[kind]["ProcessorInfo"]["SupportedArchitectures"]


def gpus(kind: str) -> list[tuple[str, int]]:
    """The name and MiB of each NVIDIA GPU."""
    return [
        (f"NVIDIA {gpu['Name']}", gpu["MemoryInfo"]["SizeInMiB"])
        for gpu in INSTANCE_TYPES[kind].get("GpuInfo", {}).get("Gpus", [])
        if gpu["Manufacturer"] == "NVIDIA"
        for _ in range(gpu.get("Count") or 1)
    ]


def has_open_driver(gpu: str) -> bool:
    """NVIDIA's open modules need Turing or later."""
    return not re.search(r"\b(K80|M60|P4|P100|V100)\b", gpu)


def efa_cards(kind: str) -> range:
    network = INSTANCE_TYPES[kind]["NetworkInfo"]
    cards, adapters = network["MaximumNetworkCards"], network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0)
    return range(cards - adapters, cards)


def can_be_placed(kind: str) -> bool:
    return "cluster" in INSTANCE_TYPES[kind]["PlacementGroupInfo"]["SupportedStrategies"]


def base_price(kind: str) -> float:
    return 0.01 * vcpus(kind) + 0.25 * len(gpus(kind))


def on_demand(kind: str) -> float:
    return round(4 * base_price(kind), 4)


def average(kind: str, zone: str) -> float:
    """Zone b is the cheapest, so that taking the first zone is not the best choice."""
    return round(base_price(kind) * (1 + 0.1 * "bdacfe".index(zone[-1])), 4)


def history(kind: str, zone: str, start: datetime, end: datetime) -> list[tuple[datetime, float]]:
    """Newest first, down to the last change before `start`, as EC2 gives them."""
    changes, mean = [], average(kind, zone)
    for day in range(92):
        for hour, share in reversed(CYCLE):
            when = DAY_START + timedelta(days=-day, hours=hour)
            if when <= end:
                changes.append((when, round(mean * share, 6)))
                if when <= start:
                    return changes
    return changes


def current(kind: str, zone: str) -> float:
    return history(kind, zone, utcnow(), utcnow())[0][1]
