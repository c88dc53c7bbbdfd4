"""Judges a call by an IAM policy: each resource that it touches needs a statement that allows it."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from world import Json, World

ACCOUNT = "123456789012"
KINDS = {"i": "instance", "sg": "security-group", "vol": "volume", "sir": "spot-instances-request", "vpc": "vpc"}
KINDS |= {"eipalloc": "elastic-ip", "eni": "network-interface"}
MADE_BY = {"CreateSecurityGroup": "security-group", "CreatePlacementGroup": "placement-group", "AllocateAddress": "elastic-ip"}
# An action, a resource, and the condition keys that hold for it.
Need = tuple[str, str, Json]


def requested_tags(request: Json) -> dict[str, Json]:
    """By the kind of resource."""
    found = {}
    for name, kind in request.items():
        if match := re.fullmatch(r"(TagSpecification\.\d+)\.ResourceType", name):
            keys = [value for key, value in request.items() if re.fullmatch(rf"{match[1]}\.Tag\.\d+\.Key", key)]
            found[kind] = {f"aws:RequestTag/{key}": "set" for key in keys}
    return found


def needs(world: World, call: Json) -> Iterator[Need]:
    service, name, request, region = call["service"], call["action"], call["request"], call["region"]
    action, prefix = f"{service}:{name}", f"arn:aws:ec2:{region}:{ACCOUNT}"
    if service == "ssm":
        yield action, f"arn:aws:ssm:{region}::parameter{request['Name']}", {}
        return
    if service != "ec2" or name.startswith("Describe"):
        yield action, "*", {}
        return
    tags = requested_tags(request)
    for kind in tags:
        yield "ec2:CreateTags", f"{prefix}:{kind}/*", {"ec2:CreateAction": name}
    if name == "RunInstances":
        spot = ["spot-instances-request"] if "InstanceMarketOptions.MarketType" in request else []
        for kind in "instance", "volume", "network-interface", "subnet", "security-group", *spot:
            yield action, f"{prefix}:{kind}/*", {} if kind in spot else tags.get(kind, {})
        yield action, f"arn:aws:ec2:{region}::image/{request['ImageId']}", {}
        if group := request.get("Placement.GroupName"):
            yield action, f"{prefix}:placement-group/{group}", {}
        if profile := request.get("IamInstanceProfile.Name"):
            yield "iam:PassRole", f"arn:aws:iam::{ACCOUNT}:role/{profile}", {"iam:PassedToService": "ec2.amazonaws.com"}
        return
    if kind := MADE_BY.get(name):
        yield action, f"{prefix}:{kind}/*", tags.get(kind, {})
    if name == "DeletePlacementGroup":
        group = world.placements.get(request["GroupName"], {"Tags": []})
        yield action, f"{prefix}:placement-group/*", {f"aws:ResourceTag/{tag['Key']}": "set" for tag in group["Tags"]}
    for key, value in request.items():
        if re.fullmatch(r"(\w+Id)(\.\d+)?", key):
            keys = {f"aws:ResourceTag/{tag}": "set" for tag in world.backends[region].tags.get(value, {})}
            yield action, f"{prefix}:{KINDS[value.split('-')[0]]}/{value}", keys


def holds(condition: Json, keys: Json) -> bool:
    for operator, tests in condition.items():
        for key, wanted in tests.items():
            met = {
                "Null": (key not in keys) == (wanted == "true"),
                "StringEquals": keys.get(key) in ([wanted] if isinstance(wanted, str) else wanted),
            }
            if not met[operator]:
                return False
    return True


def denial(world: World, call: Json) -> str | None:
    if world.policy is None or call["service"] == "sts":
        return None
    for action, resource, keys in needs(world, call):
        if not any(
            action in it["Action"]
            and any(fnmatchcase(resource, pattern) for pattern in it["Resource"])
            and holds(it.get("Condition", {}), keys)
            for it in world.policy["Statement"]
        ):
            return f"No policy allows {action} on {resource}"
    return None
