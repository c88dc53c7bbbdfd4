"""The account's own images: each is a copy of all that a node has changed on its root disk."""

import base64
import re
import shutil
import subprocess
import time
from typing import Any

from moto.core import DEFAULT_ACCOUNT_ID
from moto.core.responses import ActionResult
from moto.ec2.models.amis import Ami
from moto.ec2.utils import convert_tag_spec, random_ami_id

from launch import check_tags, require
from world import GONE, Json, World

PENDING_SECONDS = 1.5


class OwnImage(Ami):
    __module__ = Ami.__module__  # moto files its models by module name
    made: float
    size: int

    @property
    def state(self) -> str:
        return "available" if time.time() > self.made + PENDING_SECONDS else "pending"

    @state.setter
    def state(self, _: str) -> None:
        pass

    @property
    def block_device_mappings(self) -> list[Json]:
        return [{"DeviceName": self.root_device_name, "Ebs": {"VolumeSize": self.size, "SnapshotId": self.ebs_snapshot.id}}]


class Images:
    """Mixed into the EC2 responder."""

    world: World
    params: Json
    ec2_backend: Any

    def create_image(self) -> ActionResult:
        ec2, name = self.ec2_backend, self.params["Name"]
        instance, tags = ec2.get_instance(self.params["InstanceId"]), self.params.get("TagSpecifications", [])
        base = ec2.amis[instance.image_id]
        require(instance.state not in ("pending", *GONE), f"The instance is {instance.state}.", "IncorrectInstanceState")
        require(re.fullmatch(r"[\w ()\[\]./'@-]{3,128}", name), "That name is not allowed.", "InvalidAMIName.Malformed")
        require(all(it.name != name for it in ec2.amis.values()), f"AMI name {name} is in use.", "InvalidAMIName.Duplicate")
        check_tags(tags)
        left_out = {it["DeviceName"] for it in self.params.get("BlockDeviceMappings", []) if "NoDevice" in it}
        if not self.params.get("NoReboot") or set(instance.block_device_mapping) - left_out != {base.root_device_name}:
            self.world.errors.append(f"{name} would reboot its instance, or hold more than its root disk")
        image = OwnImage(
            ec2, random_ami_id(), name=name, description=self.params.get("Description"), owner_id=DEFAULT_ACCOUNT_ID,
            architecture=base.architecture, root_device_type="ebs", root_device_name=base.root_device_name,
        )  # fmt: skip
        image.made, image.size = time.time(), int(instance.block_device_mapping[base.root_device_name].size)
        image.add_tags(convert_tag_spec(tags).get("image", {}))
        image.ebs_snapshot.add_tags(convert_tag_spec(tags).get("snapshot", {}))
        # Files of a running node may vanish meanwhile.
        subprocess.run(["cp", "-a", self.world.nodes[instance.id].folder / "upper", self.world.work / image.id], check=False)
        ec2.amis[image.id] = image
        return ActionResult({"ImageId": image.id})

    def deregister_image(self) -> ActionResult:
        name = self.params["ImageId"]
        require(name in self.ec2_backend.amis, f"The image id '[{name}]' does not exist", "InvalidAMIID.NotFound")
        snapshot = self.ec2_backend.amis.pop(name).ebs_snapshot.id
        if not self.params.get("DeleteAssociatedSnapshots"):
            return ActionResult({"Return": True})
        del self.ec2_backend.snapshots[snapshot]
        shutil.rmtree(self.world.work / name)
        return ActionResult({"Return": True, "DeleteSnapshotResults": [{"SnapshotId": snapshot, "ReturnCode": "success"}]})

    def get_console_output(self) -> ActionResult:
        name = self.ec2_backend.get_instance(self.params["InstanceId"]).id
        return ActionResult(
            {"InstanceId": name, "Output": base64.b64encode(self.world.nodes[name].read("console.log").encode()).decode()}
        )
