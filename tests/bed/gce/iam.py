"""Service accounts, the project's policy, and who may make which call."""

import json
import re
import time
from collections.abc import Iterator

from gce.catalog import PROJECT
from gce.discovery import Json, require

USER_TOKEN = "bed-access-token"
# A token with this prefix is that of the account whose address follows.
ACCOUNT_TOKEN = "bed-account-"
OWN_BINDINGS = [
    {"role": "roles/owner", "members": ["user:owner@example.invalid"]},
    {"role": "roles/viewer", "members": ["user:guest@example.invalid"], "condition": {"title": "t", "expression": "false"}},
]
# Of each predefined role, as a pattern over the permissions that matter here.
ROLES = {
    "roles/compute.viewer": r"compute\.\w+\.(get\w*|list|capacityHistory)",
    "roles/compute.networkUser": r"compute\.subnetworks\.(get|use|useExternalIp)",
    "roles/compute.imageUser": r"compute\.images\.(get|getFromFamily|list|useReadOnly)",
    "roles/compute.instanceAdmin.v1": r"compute\.(instances|disks|instanceTemplates|images|resourcePolicies)\.\w+",
    "roles/storage.objectViewer": r"storage\.objects\.(get|list)",
    "roles/storage.objectUser": r"storage\.(objects\.(get|list|create|delete)|multipartUploads\.\w+)",
    "roles/iam.serviceAccountUser": r"iam\.serviceAccounts\.(actAs|get)",
    "roles/iam.serviceAccountViewer": r"iam\.serviceAccounts\.get",
}
VERBS = {"insert": "create", "aggregatedList": "list", "wait": "get"}
# The kinds that a condition can tell apart.
TYPES = {"instances": "Instance", "disks": "Disk", "instanceTemplates": "InstanceTemplate", "images": "Image"}

# A permission, and the name of what it is needed on, if that is not the whole project.
Need = tuple[str, str]


def singular(kind: str) -> str:
    return "resourcePolicy" if kind == "resourcePolicies" else kind[:-1]


def needs(action: str, given: Json, body: Json, templates: dict[str, Json]) -> Iterator[Need]:
    kind, _, verb = action.rpartition(".")
    if kind == "projects.serviceAccounts":
        yield f"iam.serviceAccounts.{verb}", given.get("serviceAccountsId", "")
    elif kind == "projects" and verb == "testIamPermissions":
        return
    elif kind == "projects" and verb.endswith("IamPolicy"):
        yield f"resourcemanager.projects.{verb}", ""
    elif verb == "bulkInsert":
        template = body["sourceInstanceTemplate"].rpartition("/")[2]
        yield "compute.instanceTemplates.useReadOnly", template
        if template in templates:
            yield from launch_needs(templates[template]["properties"], list(body["perInstanceProperties"]))
    elif kind != "services.skus" and given.get("project") == PROJECT:
        yield (
            f"compute.{kind}.{VERBS.get(verb, verb)}",
            given.get(singular(kind)) or given.get("resource") or body.get("name", ""),
        )
        if kind == "instanceTemplates" and verb == "insert":
            yield from (("iam.serviceAccounts.actAs", it["email"]) for it in body["properties"].get("serviceAccounts", []))
        if kind == "firewalls" and verb != "list":
            yield "compute.networks.updatePolicy", ""
        if verb == "insert" and kind in ("disks", "images"):
            yield f"compute.{kind}.setLabels", body["name"]
        if source := body.get("source") or body.get("sourceDisk"):
            yield "compute.disks.use" + ("ReadOnly" if kind == "images" else ""), source


def launch_needs(properties: Json, names: list[str]) -> Iterator[Need]:
    accounts = [it["email"] for it in properties.get("serviceAccounts", [])]
    # Users' reports show the last of these, and Google's docs neither.
    for name in [*names, "instances/unusedName"]:
        verbs = ["create", "setLabels", "setMetadata", "setTags"] + ["setServiceAccount"] * bool(accounts)
        yield from ((f"compute.instances.{verb}", name) for verb in verbs)
        yield from ((f"compute.disks.{verb}", name) for verb in ("create", "setLabels"))
    yield from (("iam.serviceAccounts.actAs", email) for email in accounts)
    yield "compute.subnetworks.use", ""
    yield from (("compute.resourcePolicies.use", name) for name in properties.get("resourcePolicies", []))
    if properties["networkInterfaces"][0].get("accessConfigs"):
        yield "compute.subnetworks.useExternalIp", ""
    if (image := properties["disks"][0]["initializeParams"]["sourceImage"]).startswith(f"projects/{PROJECT}/"):
        yield "compute.images.useReadOnly", image


def holds(expression: str, permission: str, name: str) -> bool:
    """For the little of the condition language that names and types need."""
    kind = TYPES.get(permission.split(".")[1]) if name else None
    facts = {
        "name": name if kind or permission.startswith("storage.") else "",
        "type": f"compute.googleapis.com/{kind}" if kind else "",
    }
    tests = {".endsWith(": facts["name"].endswith, ".startsWith(": facts["name"].startswith, " == ": facts["name"].__eq__}
    on_name = r'resource\.name(\.\w+\(| == )("(?:[^"\\]|\\.)*")\)?'
    text = re.sub(on_name, lambda it: str(tests[it[1]](json.loads(it[2]))), expression)
    text = re.sub(r'resource\.type ([=!])= "([^"]+)"', lambda it: str((facts["type"] == it[2]) == (it[1] == "=")), text)
    text = text.replace("&&", "and").replace("||", "or")
    require(re.fullmatch(r"(True|False|and|or|[() ])+", text), f"The bed cannot read the condition {expression}.")
    return bool(eval(text))


def grants(bindings: list[Json], token: str, permission: str, name: str) -> bool:
    return any(
        f"serviceAccount:{token.removeprefix(ACCOUNT_TOKEN)}" in it["members"]
        and re.fullmatch(ROLES[it["role"]], permission)
        and holds(it.get("condition", {}).get("expression", "True"), permission, name)
        for it in bindings
    )


class Iam:
    def __init__(self) -> None:
        self.accounts: dict[str, Json] = {}
        self.policy: Json = {"version": 3, "etag": "0000", "bindings": OWN_BINDINGS}
        # The bindings on each placement policy.
        self.placements: dict[str, list[Json]] = {}
        # Until a test gives the user a role, all is allowed.
        self.user_may: set[str] | None = None
        # For accounts that the test has made: the permissions of each, and a condition.
        self.custom: dict[str, tuple[set[str], str]] = {}

    def knows(self, token: str) -> bool:
        return token == USER_TOKEN or token.removeprefix(ACCOUNT_TOKEN) in self.accounts | self.custom

    def allows(self, token: str, permission: str, name: str) -> bool:
        if token == USER_TOKEN:
            return self.user_may is None or permission in self.user_may
        email = token.removeprefix(ACCOUNT_TOKEN)
        if email in self.custom:
            return permission in self.custom[email][0] and holds(self.custom[email][1], permission, name)
        on_it = self.accounts.get(name, {}).get("bindings", []) + self.placements.get(name, [])
        return grants(self.policy["bindings"] + on_it, token, permission, name)

    def answer(self, token: str, action: str, given: Json, body: Json) -> Json | None:
        email = given.get("serviceAccountsId", "")
        require(not email or email in self.accounts, "Unknown service account", 404, "notFound")
        match action:
            case "projects.serviceAccounts.create":
                require(re.fullmatch("[a-z][-a-z0-9]{4,28}[a-z0-9]", body["accountId"]), "Invalid account id.")
                require(len(body["serviceAccount"]["displayName"]) <= 100, "The display name is too long.")
                email = f"{body['accountId']}@{PROJECT}.iam.gserviceaccount.com"
                require(email not in self.accounts, "The service account already exists.", 409, "alreadyExists")
                self.accounts[email] = {"bindings": [], "made": time.time()}
                return {"email": email}
            case "projects.serviceAccounts.get":
                return {"email": email}
            case "projects.serviceAccounts.delete":
                del self.accounts[email]
                return {}
            case "projects.serviceAccounts.setIamPolicy":
                self.accounts[email]["bindings"] = self.checked(body["policy"])
                return body["policy"]
            case "projects.testIamPermissions":
                return {"permissions": [it for it in body["permissions"] if self.allows(token, it, "")]}
            case "projects.getIamPolicy":
                require(body["options"]["requestedPolicyVersion"] == 3, "An older version would lose the conditions.")
                return self.policy
            case "projects.setIamPolicy":
                policy = body["policy"]
                require(policy["etag"] == self.policy["etag"], "There were concurrent policy changes.", 409, "aborted")
                require(policy["version"] == 3, "Conditions need version 3.")
                require(all(it in policy["bindings"] for it in OWN_BINDINGS), "The bed refuses to drop others' bindings.")
                self.policy = policy | {"bindings": self.checked(policy), "etag": f"{int(policy['etag']) + 1:04}"}
                return self.policy
        return None

    def checked(self, policy: Json) -> list[Json]:
        """An account can be named only once it is a moment old."""
        for binding in (it for it in policy["bindings"] if it not in OWN_BINDINGS):
            require(binding["role"] in ROLES and binding["members"], f"Invalid binding of {binding['role']}.")
            require(len(binding.get("condition", {}).get("title", "")) <= 100, "The title is too long.")
            for email in (it.removeprefix("serviceAccount:") for it in binding["members"]):
                made = self.accounts.get(email, {}).get("made")
                require(made and made < time.time() - 0.3, f"Service account {email} does not exist.")
        return policy["bindings"]

    def leaks(self) -> list[str]:
        return [
            *self.accounts,
            *(f"{it['role']} of {it['members']}" for it in self.policy["bindings"] if it not in OWN_BINDINGS),
        ]
