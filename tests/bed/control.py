"""What a test can ask of the bed. Each public method is a verb."""

import json
import subprocess
import threading
from functools import cache
from typing import Any

import boto3
from moto.core import DEFAULT_ACCOUNT_ID

import catalog
import faults
import iam
from front import ADMIN, PORT, serve_tls
from world import Json, World


@cache
def client(service: str, region: str = catalog.REGIONS[0]) -> Any:
    keys = {"aws_access_key_id": ADMIN, "aws_secret_access_key": ADMIN}
    return boto3.client(service, region_name=region, endpoint_url=f"http://127.0.0.1:{PORT}", **keys)


class Control:
    def __init__(self, world: World) -> None:
        self.world = world

    def fault(self, name: str, **options: Any) -> None:
        with self.world.lock:
            self.world.faults.append(faults.make(name, **options))

    def clear(self) -> int:
        """Drops all faults, and returns how many calls they hit."""
        with self.world.lock:
            fired = sum(fault.fired for fault in self.world.faults)
            self.world.faults[:] = [fault for fault in self.world.faults if fault.options.get("lasting")]
        return fired

    def held(self) -> int:
        return self.world.held

    def working(self) -> int:
        """How many calls have come, and are neither answered nor held."""
        return len(self.world.open_calls) - self.world.held

    def release(self) -> None:
        released, self.world.released, self.world.held = self.world.released, threading.Event(), 0
        released.set()

    def serve(self, path: str, **content: str) -> None:
        """Takes `text`, `file`, `redirect`, or a `folder` to serve below the path."""
        with self.world.lock:
            self.world.files[path] = content
            self.world.firewall.update()

    def tls(self) -> str:
        return serve_tls(self.world)

    def policy(self, document: Json) -> None:
        """From now on, only what this IAM policy allows is allowed."""
        self.world.policy = document

    def attach(self, documents: list[Json]) -> None:
        """The same for several managed policies, each of which IAM must accept."""
        if (size := max(iam.size(json.dumps(it)) for it in documents)) > iam.LARGEST_MANAGED:
            raise ValueError(f"LimitExceeded: Cannot exceed quota for PolicySize: {iam.LARGEST_MANAGED}; it is {size}")
        self.policy({"Statement": [statement for it in documents for statement in it["Statement"]]})

    def grant(self, roles: list[Json], account: str = "", condition: str = "True") -> None:
        """From now on, the user of Google Cloud, or a new service account with this address, has just these custom roles."""
        permissions = {permission for role in roles for permission in role["includedPermissions"]}
        if account:
            self.world.project.iam.custom[account] = permissions, condition
        else:
            self.world.project.iam.user_may = permissions

    def unknown_words(self, document: Json) -> list[str]:
        return iam.unknown_words(document)

    def calls(self) -> list[Json]:
        return self.world.calls

    def posts(self) -> list[Json]:
        """What has been posted to the webhooks."""
        return self.world.posts

    def errors(self) -> list[str]:
        return self.world.errors

    def ec2(self, action: str, region: str = catalog.REGIONS[0], **parameters: Any) -> Json:
        """Calls the API as boto3 spells it, as someone else in the account would."""
        return getattr(client("ec2", region), action)(**parameters)

    def objects(self, texts: dict[str, str]) -> None:
        """Puts each text in S3, at its `bucket/key`."""
        for path, text in texts.items():
            bucket, _, key = path.partition("/")
            client("s3").create_bucket(Bucket=bucket)
            client("s3").put_object(Bucket=bucket, Key=key, Body=text.encode())

    def bucket(self, name: str, **options: Any) -> None:
        """Makes a bucket of `objects` one of Cloud Storage's. Takes `uniform`, `public`, and what the `user_may`."""
        self.world.project.storage.add(name, **options)

    def reservations(self, records: list[Json]) -> None:
        """The Google project now has just these, as its API lists them."""
        self.world.project.reservations = records

    def disk(self, id: str, script: str) -> str:
        """Runs a script outside any node, with the volume's block device as $1."""
        command = ["unshare", "--mount", "bash", "-ec", script, "bash", self.world.disks[id].loop.path]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def in_image(self, id: str, script: str) -> str:
        """Runs a script in the folder of all that the image has changed of the bed's own."""
        return subprocess.run(["bash", "-c", script], cwd=self.world.work / id, stdout=subprocess.PIPE, text=True).stdout

    def notice(self, id: str) -> None:
        self.world.noticed.add(id)

    def price(self, kind: str, zone: str) -> Json:
        spot = {"average": catalog.average(kind, zone), "current": catalog.current(kind, zone)}
        return spot | {"on_demand": catalog.on_demand(kind)}

    def run(self, id: str, script: str) -> Json:
        result = self.world.nodes[id].run(script)
        return {"status": result.returncode, "stdout": result.stdout, "stderr": result.stderr}

    def host(self, name: str, script: str, host_key: dict[str, str], gpus: int = 0, hidden: bool = False) -> str:
        """Installs a machine that no cloud knows of, and returns its address. Its name is its id for `run`."""
        with self.world.lock:
            return self.world.hosts.make(name, script, host_key, gpus, hidden)

    def power(self, name: str, on: bool) -> None:
        """Cuts that machine's power, and with `on` boots it."""
        with self.world.lock:
            self.world.hosts.power(name, on)

    def console(self, id: str) -> str:
        return self.world.nodes[id].read("console.log")

    def reclaim(self, id: str) -> None:
        with self.world.lock:
            if id in self.world.project.instances:
                self.world.project.instances[id].preempt()
            else:
                self.world.reclaim(next(instance for instance in self.world.instances() if instance.id == id))

    def gce(self, kind: str) -> list[Json]:
        """The Google project's `firewalls`, `instanceTemplates`, `disks`, `images` or `resourcePolicies`."""
        return list(self.world.project.things[kind].values())

    def instances(self) -> list[Json]:
        with self.world.lock:
            return [
                {
                    "id": it.id, "state": it.state, "type": it.instance_type, "zone": it.availability_zone,
                    "spot": it.lifecycle == "spot", "profile": it.profile, "image": it.image_id, "public_ip": it.public_ip,
                    "reason": it.state_reason.code, "tags": {tag["key"]: tag["value"] for tag in it.get_tags()},
                    "logins": self.world.nodes[it.id].logins(), "boots": self.world.nodes[it.id].boots,
                    "sshd_starts": len(starts := self.world.nodes[it.id].read("sshd-up").split()), "sshd_times": starts,
                }
                for it in self.world.instances()
            ] + [it.summary() for it in self.world.project.instances.values()]  # fmt: skip

    def leaks(self) -> list[str]:
        """All that the account has and did not have at first."""
        with self.world.lock:
            found = [it.id for it in self.world.instances() if it.state != "terminated"]
            # A one-time request closes by itself after its instance.
            requests = [it for it in self.world.spot_requests() if it.type == "persistent"]
            found += [it.id for it in requests if it.state in ("open", "active", "disabled")]
            found += [group.id for group in self.world.groups() if group.name != "default"]
            found += [*self.world.placements, *(it.id for it in self.world.elastic_addresses())]
            found += [it.name for it in [*self.world.iam.roles.values(), *self.world.iam.instance_profiles.values()]]
            for ec2 in self.world.backends.values():
                found += [*ec2.key_pairs, *ec2.volumes, *ec2.enis, *ec2.launch_templates]
                found += [it.id for it in [*ec2.amis.values(), *ec2.snapshots.values()] if it.owner_id == DEFAULT_ACCOUNT_ID]
            return found + self.world.project.leaks()
