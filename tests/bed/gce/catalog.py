"""What the project can buy. The names are Google's; the prices are invented."""

from datetime import UTC, datetime, timedelta

from gce.discovery import Json, require

PROJECT = "research"
BASE = "https://www.googleapis.com/compute/v1/projects"
REGIONS = {"us-central1": "abc", "europe-west4": "ab"}
ZONES = [f"{region}-{letter}" for region, letters in REGIONS.items() for letter in letters]
# Each type's vCPUs, GiB and built-in GPUs.
TYPES = {
    "e2-standard-2": (2, 8, None), "n2-standard-2": (2, 8, None), "n4-standard-2": (2, 8, None),
    "n1-standard-4": (4, 15, None), "n1-standard-8": (8, 30, None), "n1-standard-32": (32, 120, None),
    "g2-standard-4": (4, 16, ("nvidia-l4", 1)), "g2-standard-8": (8, 32, ("nvidia-l4", 1)),
    "g2-standard-24": (24, 96, ("nvidia-l4", 2)),
    "g4-standard-6": (6, 22, ("nvidia-rtx-pro-6000", 1)), "g4-standard-12": (12, 45, ("nvidia-rtx-pro-6000", 1)),
    "g4-standard-24": (24, 90, ("nvidia-rtx-pro-6000", 1)), "g4-standard-48": (48, 180, ("nvidia-rtx-pro-6000", 1)),
    "a3-highgpu-1g": (26, 234, ("nvidia-h100-80gb", 1)), "a3-highgpu-8g": (208, 1872, ("nvidia-h100-80gb", 8)),
    "a3-megagpu-8g": (208, 1872, ("nvidia-h100-mega-80gb", 8)), "a4-highgpu-8g": (224, 3968, ("nvidia-b200", 8)),
}  # fmt: skip
PAST_PRICES = [(100, 10, 300_000_000), (10, 0, 200_000_000)]
LOCAL_SSDS = {"a3-highgpu-1g": 2}
NOT_ON_DEMAND = ("a3-highgpu-1g", "a4-highgpu-8g")
MOST_VCPUS_FOR_EACH = {"nvidia-tesla-v100": 12, "nvidia-tesla-t4": 48}
REGION_QUOTAS = {
    "CPUS": 200, "N2_CPUS": 200, "PREEMPTIBLE_CPUS": 0, "NVIDIA_L4_GPUS": 1, "PREEMPTIBLE_NVIDIA_L4_GPUS": 8,
    "SSD_TOTAL_GB": 4096, "IN_USE_ADDRESSES": 69, "INSTANCES": 240,
}  # fmt: skip
# Each GPU's zones, by their letters, and the most on one instance.
GPUS = {"nvidia-l4": ("ab", 8), "nvidia-tesla-v100": ("a", 8), "nvidia-tesla-t4": ("abc", 4), "nvidia-l4-vws": ("ab", 8)}
GPUS |= {name: ("a", 8) for name in ("nvidia-rtx-pro-6000", "nvidia-h100-80gb", "nvidia-h100-mega-80gb", "nvidia-b200")}
FAMILIES = {
    ("deeplearning-platform-release", "common-cu129-ubuntu-2404-nvidia-580"): 50,
    ("deeplearning-platform-release", "common-cu129-ubuntu-2204-nvidia-580"): 50,
    ("ubuntu-os-cloud", "ubuntu-2404-lts-amd64"): 10,
    ("debian-cloud", "debian-12"): 10,
}
PUBLIC_IMAGES = {
    f"projects/{project}/global/images/{family}-v20261101": {"name": f"{family}-v20261101", "diskSizeGb": str(gib)}
    for (project, family), gib in FAMILIES.items()
}


def disks_of(kind: str) -> list[str]:
    """The first is for booting."""
    if kind.startswith(("n4-", "g4-", "a4-")):
        return ["hyperdisk-balanced"]
    return ["pd-balanced"] + ["hyperdisk-balanced"] * kind.startswith("a3-")


def gpus_in(zone: str) -> dict[str, int]:
    return {name: most for name, (letters, most) in GPUS.items() if zone[-1] in letters}


def types_in(zone: str) -> list[Json]:
    return [
        {"name": name, "guestCpus": vcpus, "memoryMb": gib * 1024, "zone": zone}
        | ({"accelerators": [{"guestAcceleratorType": gpus[0], "guestAcceleratorCount": gpus[1]}]} if gpus else {})
        | ({"bundledLocalSsds": {"partitionCount": LOCAL_SSDS[name]}} if name in LOCAL_SSDS else {})
        for name, (vcpus, gib, gpus) in TYPES.items()
        if not gpus or gpus[0] in gpus_in(zone)
    ]


def sku(description: str, tiers: list[float], usage: str = "OnDemand", regions: tuple[str, ...] = tuple(REGIONS)) -> Json:
    rates = [{"unitPrice": {"units": str(int(price)), "nanos": round(price % 1 * 1e9)}} for price in tiers]
    pricing = [{"pricingExpression": {"tieredRates": rates}}]
    return {"description": description, "category": {"usageType": usage}, "serviceRegions": regions, "pricingInfo": pricing}


def skus(rise: float) -> list[Json]:
    """Spot costs a quarter, and for GPUs `rise` times that. Look-alikes, which must not be taken, cost 9."""
    found = [sku("Balanced PD Capacity", [0.073]), sku("Regional Balanced PD Capacity", [9]), sku("Storage Image", [0.0365])]
    found.append(sku("External IP Charge on a Standard VM", [0, 0.005], regions=("global",)))
    found += [
        sku("SSD backed Local Storage", [0.073]),
        sku("SSD backed Local Storage attached to Spot Preemptible VMs", [0.0365], "Preemptible"),
    ]
    # This one covers cores and memory too, and the catalog files its spot price as on-demand.
    found += [
        sku(f"{market}A4 Nvidia B200 (1 gpu slice) running in Americas", [price])
        for market, price in [("", 16), ("Spot Preemptible ", 4), ("DWS Calendar Mode ", 9)]
    ]
    cores = {
        "E2": 0.02,
        "N2": 0.03,
        "N4": 0.01,
        "G2": 0.04,
        "G4": 0.04,
        "A3": 0.024,
        "A3Plus": 0.032,
        "N1 Predefined": 0.032,
    }
    for series, core in cores.items():
        for part, price in [("Core", core), ("Ram", core / 8)]:
            name = f"{series} Instance {part} running in Americas"
            found += [sku(name, [price]), sku(f"Spot Preemptible {name}", [price / 4], "Preemptible")]
            found += [sku(name, [9], "Commit1Yr"), sku(name, [9], regions=("asia-east1",))]
            found.append(sku(name.replace("Instance", "Custom Instance"), [9]))
    models = {"L4": 0.56, "Tesla V100": 2.4, "Tesla T4": 0.36, "H100 80GB": 9.6, "H100 80GB Plus": 10.4}
    for name, price in ({f"Nvidia {model} GPU": it for model, it in models.items()} | {"RTX 6000 96GB": 1.2}).items():
        found.append(sku(f"{name} running in Americas", [price]))
        found.append(sku(f"{name} attached to Spot Preemptible VMs running in Americas", [price / 4 * rise], "Preemptible"))
        found.append(sku(f"{name} attached to DWS Defined Duration VMs running in Americas", [9]))
    return found


def history(body: Json) -> Json:
    """Only g2-standard-4 has one: it cost half as much again until ten days ago, and a tenth or a fifth are preempted."""
    properties, zone = body["instanceProperties"], body["locationPolicy"]["location"]
    require(properties["scheduling"]["provisioningModel"] == "SPOT" and zone.removeprefix("zones/") in ZONES, "Invalid.")
    require(not properties["machineType"].startswith("n1-"), "N1 with GPUs has no history.")
    if properties["machineType"] != "g2-standard-4":
        return {}

    def days(first: int, last: int) -> Json:
        start, end = ((datetime.now(UTC) - timedelta(days=it)).strftime("%FT%TZ") for it in (first, last))
        return {"interval": {"startTime": start, "endTime": end}}

    prices = [days(*it) | {"listPrice": {"currencyCode": "USD", "nanos": nanos}} for *it, nanos in PAST_PRICES]
    rates = [days(day + 1, day) | {"preemptionRate": 0.1 if zone.endswith("a") else 0.2} for day in range(29)]
    return {"priceHistory": prices, "preemptionHistory": rates}
