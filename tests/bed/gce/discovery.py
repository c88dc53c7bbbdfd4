"""Routes each request, and checks it, by Google's published discovery documents."""

import json
import re
from collections.abc import Iterator
from functools import cache
from importlib.metadata import distribution
from typing import Any
from urllib.parse import unquote

Json = dict[str, Any]
APIS = {"/compute/": "compute", "/v1/services/": "cloudbilling", "/v1/projects/": "iam", "/v3/": "cloudresourcemanager"}
APIS |= {"/storage/v1/": "storage", "/download/storage/v1/": "storage"}
TYPES = {"string": str, "boolean": bool, "integer": int, "number": (int, float), "array": list, "object": dict}


class Refusal(Exception):
    def __init__(self, status: int, reason: str, message: str) -> None:
        self.status, self.reason, self.message = status, reason, message


def require(condition: object, message: str, status: int = 400, reason: str = "invalid") -> None:
    if not condition:
        raise Refusal(status, reason, message)


@cache
def document(api: str) -> Json:
    path = f"googleapiclient/discovery_cache/documents/{api}.{'v3' if api == 'cloudresourcemanager' else 'v1'}.json"
    return json.loads(distribution("google-api-python-client").locate_file(path).read_text())


def methods(parent: Json) -> Iterator[Json]:
    yield from parent.get("methods", {}).values()
    for child in parent.get("resources", {}).values():
        yield from methods(child)


@cache
def routes(api: str) -> list[tuple[list[str], Json]]:
    paths = [
        (re.split("[/:]", document(api)["servicePath"] + it.get("flatPath", it["path"])), it)
        for it in methods(document(api))
    ]
    # A fixed word wins over a parameter.
    return sorted(paths, key=lambda route: sum(part.startswith("{") for part in route[0]))


def route(verb: str, path: str) -> tuple[Json, Json]:
    """The method, and the parameters in its path."""
    parts = [unquote(it) for it in re.split("[/:]", path.removeprefix("/download").strip("/"))]
    for shape, method in routes(next(api for start, api in APIS.items() if path.startswith(start))):
        pairs = list(zip(shape, parts, strict=False))
        if method["httpMethod"] == verb and len(shape) == len(parts) and all(a == b or a[0] == "{" for a, b in pairs):
            return method, {name.strip("{}"): value for name, value in pairs if name[0] == "{"}
    raise ValueError(f"the API has no {verb} {path}")


def faults(method: Json, parameters: Json, body: Json | None) -> Iterator[str]:
    api = document(method["id"].partition(".")[0])
    known = api["parameters"] | method["parameters"]
    for name, value in parameters.items():
        if name not in known and name not in ("$alt", "$apiVersion", "servicesId", "projectsId", "serviceAccountsId"):
            yield f"there is no parameter {name}"
        elif not re.fullmatch(known.get(name, {}).get("pattern", ".*"), value):
            yield f"{name} cannot be {value!r}"
    uuid = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    if "requestId" in known and not re.fullmatch(uuid, parameters.get("requestId", "")):
        yield "a change needs a UUID as its requestId, or it cannot be retried"
    if "request" in method:
        # A field of the path may be repeated in the body.
        body = {key: value for key, value in (body or {}).items() if method["id"].startswith("compute.") or key not in known}
        yield from misfits(api, method["request"], body, "body")
    elif body:
        yield "it takes no body"


def misfits(api: Json, schema: Json, value: Any, where: str) -> Iterator[str]:
    if schema.get("readOnly") or schema.get("description", "").startswith("[Output Only]"):
        yield f"{where} is output only"
    schema = api["schemas"][schema["$ref"]] if "$ref" in schema else schema
    if not isinstance(value, TYPES.get(schema["type"], object)):
        yield f"{where} is no {schema['type']}"
    elif isinstance(value, list):
        for item in value:
            yield from misfits(api, schema["items"], item, f"{where}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            field = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            yield from misfits(api, field, item, f"{where}.{key}") if field else [f"{where} has no field {key}"]
    elif value not in schema.get("enum", [value]) or not re.fullmatch(schema.get("pattern", "(?s).*"), str(value)):
        yield f"{where} cannot be {value!r}"
