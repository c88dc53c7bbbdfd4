"""The services that moto lacks."""

import json
import re
from typing import Any

import catalog
import iam
from world import Json, World

Reply = tuple[int, bytes]
STATUS = {
    "InsufficientInstanceCapacity": 500, "InternalError": 500, "RequestLimitExceeded": 503, "Unavailable": 503,
    "DryRunOperation": 412, "UnauthorizedOperation": 403, "AuthFailure": 401, "AccessDenied": 403,
}  # fmt: skip
PRICING_FILTERS = {
    "operatingSystem": "Linux", "tenancy": "Shared", "preInstalledSw": "NA", "capacitystatus": "Used",
    "marketoption": "OnDemand",
}  # fmt: skip
QUOTAS = {
    "L-3819A6DF": ("g", "spot"), "L-DB2E81BA": ("g", "on-demand"), "L-7212CCBC": ("p", "spot"),
    "L-417A185B": ("p", "on-demand"), "L-34B43A08": ("m", "spot"), "L-1216C47A": ("m", "on-demand"),
}  # fmt: skip


def refusal(service: str, code: str, message: str) -> Reply:
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    body = {
        "ec2": f"<Response><Errors>{error}</Errors></Response>",
        "sts": f"<ErrorResponse>{error}</ErrorResponse>",
        "iam": f"<ErrorResponse>{error}</ErrorResponse>",
        "s3": error,
    }.get(service) or json.dumps({"__type": code, "message": message})
    return STATUS.get(code, 400), body.encode()


def identity(access_key: str) -> Reply:
    """Each access key is a user of that name."""
    result = f"<Arn>arn:aws:iam::123456789012:user/{access_key}</Arn><Account>123456789012</Account>"
    return 200, (
        f"<GetCallerIdentityResponse><GetCallerIdentityResult>{result}</GetCallerIdentityResult></GetCallerIdentityResponse>"
    ).encode()


def products(world: World, region: str, request: Json) -> Reply:
    if region not in ("us-east-1", "eu-central-1", "ap-south-1"):
        return refusal("pricing", "UnknownOperationException", "The Pricing API is not served here.")
    filters = {it["Field"]: it["Value"] for it in request["Filters"]}
    is_disk = (filters.get("productFamily"), filters.get("volumeApiName")) == ("Storage", "gp3")
    if is_disk:
        listed = {"": catalog.DISK_GIB_MONTH}
    else:
        if "instanceType" in filters:
            kinds = [filters["instanceType"]]
        else:
            assert filters["instanceFamily"] == "General purpose"
            general = [it for it in catalog.zones(filters["regionCode"]) if re.match(r"[amt]\d", it)]
            kinds = [it for it in general if it in catalog.INSTANCE_TYPES and str(catalog.vcpus(it)) == filters["vcpu"]]
        changed = {it: fault["price"] for it in kinds if (fault := world.fault("on-demand-price", type=it))}
        listed = {it: catalog.on_demand(it) for it in kinds} | changed
    # Without every filter, other products that cost more come first.
    is_exact = "regionCode" in filters and (is_disk or PRICING_FILTERS.items() <= filters.items())
    items = [
        {
            "product": {"attributes": {"instanceType": kind} if kind else {}},
            "terms": {"OnDemand": {"A.B": {"priceDimensions": {"A.B.C": {"pricePerUnit": {"USD": f"{usd:.10f}"}}}}}},
        }
        for kind, price in listed.items()
        for usd in ([price] if is_exact else [3 * price, price])
    ]
    return 200, json.dumps({"PriceList": list(map(json.dumps, items))}).encode()


def quota(world: World, region: str, request: Json) -> Reply:
    family, market = QUOTAS[request["QuotaCode"]]
    fault = world.fault("quota", family=family, market=market, region=region)
    return 200, json.dumps({"Quota": {"Value": float(fault["vcpus"] if fault else 1024)}}).encode()


def answer(world: World, service: str, region: str, access_key: str, request: Any) -> Reply | None:
    """None leaves the call to moto."""
    match service:
        case "sts" if request["Action"] == "AssumeRole":
            return refusal(service, "AccessDenied", "The role's trust policy needs MFA.")
        case "sts":
            return identity(access_key)
        case "pricing":
            return products(world, region, request)
        case "servicequotas":
            return quota(world, region, request)
        case "iam" if request["Action"] == "RemoveRoleFromInstanceProfile":
            profile = world.iam.instance_profiles.get(request["InstanceProfileName"])
            if profile and not profile.roles:  # moto crashes
                return refusal(service, "NoSuchEntity", f"The role with name {request['RoleName']} cannot be found.")
        case "iam" if iam.size(request.get("PolicyDocument", "")) > iam.LARGEST_INLINE:
            return refusal(service, "LimitExceeded", f"Maximum policy size of {iam.LARGEST_INLINE} bytes exceeded for role")
        case "ec2" if region not in world.backends:
            return refusal(service, "AuthFailure", "AWS was not able to validate the provided access credentials")
    return None
