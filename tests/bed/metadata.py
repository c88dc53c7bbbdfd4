"""The instance metadata service, version 2. The nodes' image points AWS's own variable at it."""

import json
from datetime import UTC, datetime, timedelta
from email.message import Message

from world import World

TOKEN = "bed-token"
# An access key with this prefix is the role of that name.
ROLE_KEY = "role-"


def answer(world: World, method: str, path: str, headers: Message, address: str) -> tuple[int, str]:
    if (method, path) == ("PUT", "/latest/api/token"):
        return (200, TOKEN) if headers.get("X-aws-ec2-metadata-token-ttl-seconds") else (400, "")
    if headers.get("X-aws-ec2-metadata-token") != TOKEN:
        return 401, ""
    with world.lock:
        asking = [it for it in world.instances() if it.state == "running" and address in world.addresses[it.id]]
    if not asking:
        return 403, ""
    instance = asking[0]
    pages = {"placement/region": instance.region_name, "placement/availability-zone": instance.availability_zone}
    if instance.id in world.noticed:
        pages["spot/instance-action"] = json.dumps({"action": "terminate", "time": in_time(2)})
    if instance.profile:
        keys = {"AccessKeyId": ROLE_KEY + instance.profile, "SecretAccessKey": "none", "Token": "none"}
        times = {"LastUpdated": in_time(0), "Expiration": in_time(360)}
        pages["iam/security-credentials"] = instance.profile
        pages[f"iam/security-credentials/{instance.profile}"] = json.dumps(
            {"Code": "Success", "Type": "AWS-HMAC"} | keys | times
        )
    page = pages.get(path.removeprefix("/latest/meta-data/").rstrip("/"))
    return (200, page) if page else (404, "")


def in_time(minutes: int) -> str:
    return (datetime.now(UTC) + timedelta(minutes=minutes)).strftime("%FT%TZ")
