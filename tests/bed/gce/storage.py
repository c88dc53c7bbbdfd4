"""Cloud Storage: buckets' policies and objects by the JSON API, and who may use the XML API, which is moto's S3."""

import hashlib
from typing import TYPE_CHECKING, Any

from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends

from gce import iam
from gce.discovery import Json, require

if TYPE_CHECKING:
    from gce.iam import Iam

OWNERS = {"role": "roles/storage.legacyBucketOwner", "members": ["projectOwner:data"]}
BUCKET_RIGHTS = ("storage.buckets.get", "storage.buckets.getIamPolicy", "storage.buckets.setIamPolicy")


def objects_of(bucket: str) -> Any:
    return s3_backends[DEFAULT_ACCOUNT_ID]["aws"].get_bucket(bucket).keys


class Storage:
    def __init__(self, accounts: "Iam") -> None:
        self.iam = accounts
        self.buckets: dict[str, Json] = {}

    def add(self, name: str, uniform: bool = True, public: bool = False, user_may: tuple[str, ...] = BUCKET_RIGHTS) -> None:
        policy = {"kind": "storage#policy", "resourceId": f"projects/_/buckets/{name}", "version": 1, "etag": "0000"}
        self.buckets[name] = {"uniform": uniform, "public": public, "user_may": user_may}
        self.buckets[name]["policy"] = policy | {"bindings": [OWNERS]}

    def allows(self, token: str, permission: str, name: str, key: str = "") -> bool:
        bucket, path = self.buckets[name], f"projects/_/buckets/{name}" + f"/objects/{key}" * bool(key)
        if token == iam.USER_TOKEN:
            return permission in bucket["user_may"] and self.iam.allows(token, permission, name)
        if bucket["public"] and permission in ("storage.objects.get", "storage.objects.list"):
            return True
        return self.iam.knows(token) and iam.grants(bucket["policy"]["bindings"], token, permission, path)

    def need(self, token: str, permission: str, name: str, key: str = "") -> None:
        require(name in self.buckets, "The specified bucket does not exist.", 404, "notFound")
        require(self.allows(token, permission, name, key), f"The caller does not have {permission}.", 403, "forbidden")

    def check_xml(self, token: str, verb: str, path: str, query: Json) -> None:
        name, _, key = path.lstrip("/").partition("/")
        if "uploads" in query or "uploadId" in query:
            permission = "multipartUploads.abort" if verb == "DELETE" else "multipartUploads.create"
        else:
            permission = "objects." + ({"PUT": "create", "DELETE": "delete"}.get(verb, "get") if key else "list")
        self.need(token, f"storage.{permission}", name, key)

    def answer(self, token: str, action: str, given: Json, body: Json) -> Json | bytes:
        name = given["bucket"]
        if action == "buckets.testIamPermissions":
            return {"permissions": [it for it in given["permissions"].split(",") if self.allows(token, it, name)]}
        self.need(token, f"storage.{action}", name, given.get("object", ""))
        bucket = self.buckets[name]
        match action:
            case "buckets.get":
                return {"iamConfiguration": {"uniformBucketLevelAccess": {"enabled": bucket["uniform"]}}}
            case "buckets.getIamPolicy":
                require(given.get("optionsRequestedPolicyVersion") == "3", "An older version would lose the conditions.")
                return bucket["policy"]
            case "buckets.setIamPolicy":
                stale = "At least one of the pre-conditions you specified did not hold."
                require(body["etag"] == bucket["policy"]["etag"], stale, 412, "conditionNotMet")
                require(OWNERS in body["bindings"], "The bed refuses to drop others' bindings.")
                self.iam.checked({"bindings": [it for it in body["bindings"] if it != OWNERS]})
                if any("condition" in it for it in body["bindings"]):
                    require(bucket["uniform"] and body["version"] == 3, "Enable uniform bucket-level access.", 412)
                bucket["policy"] = body | {"etag": f"{int(body['etag']) + 1:04}"}
                return bucket["policy"]
            case "objects.get":
                require(given["object"] in objects_of(name), "No such object.", 404, "notFound")
                return (
                    objects_of(name)[given["object"]].value if given.get("alt") == "media" else item(name, given["object"])
                )
            case "objects.list":
                prefix = given.get("prefix", "")
                rests = [key.removeprefix(prefix) for key in sorted(objects_of(name)) if key.startswith(prefix)]
                deeper = [it for it in rests if given.get("delimiter") and "/" in it]
                folders = sorted({f"{prefix}{it.partition('/')[0]}/" for it in deeper})
                return {"items": [item(name, prefix + it) for it in rests if it not in deeper], "prefixes": folders}
        raise NotImplementedError(action)

    def leaks(self) -> list[str]:
        bindings = [(name, it) for name, bucket in self.buckets.items() for it in bucket["policy"]["bindings"]]
        return [f"{it['role']} of {it['members']} on {name}" for name, it in bindings if it != OWNERS]


def item(bucket: str, key: str) -> Json:
    found = objects_of(bucket)[key]
    changed = found.last_modified.strftime("%FT%TZ")
    sizes = {"size": str(found.size), "generation": "1", "metageneration": "1", "etag": hashlib.md5(found.value).hexdigest()}
    return {"bucket": bucket, "name": key, "timeCreated": changed, "updated": changed} | sizes
