"""The actions on data volumes, with the refusals that moto lacks."""

import time
from typing import Any

from moto.core.responses import ActionResult
from moto.ec2.models.elastic_block_store import VolumeAttachment

from disks import Disk
from launch import check_tags, require
from world import Json, World


class Volumes:
    """Mixed into the EC2 responder."""

    world: World
    params: Json
    region: str
    ec2_backend: Any

    def create_volume(self) -> ActionResult:
        zone, iops, throughput = self.params["AvailabilityZone"], self.params.get("Iops"), self.params.get("Throughput")
        require(
            zone.startswith(self.region) and self.ec2_backend.get_zone_by_name(zone), f"No {zone}.", "InvalidZone.NotFound"
        )
        require((throughput or 0) * 4 <= (iops or 3000) <= max(3000, 500 * self.params["Size"]), "Wrong IOPS for that.")
        check_tags(self.params.get("TagSpecifications", []))
        before = set(self.ec2_backend.volumes)
        result = super().create_volume()
        (name,) = set(self.ec2_backend.volumes) - before
        self.world.disks[name], self.world.born[name] = Disk(self.world, self.ec2_backend.volumes[name]), time.time()
        return result

    def attach_volume(self) -> ActionResult:
        volume, device = self.ec2_backend.get_volume(self.params["VolumeId"]), self.params["Device"]
        instance = self.ec2_backend.get_instance(self.params["InstanceId"])
        taken = [
            it.attachment.device
            for it in self.ec2_backend.volumes.values()
            if it.attachment and it.attachment.instance is instance
        ]
        require(not volume.attachment, f"{volume.id} is already attached to an instance", "VolumeInUse")
        require(volume.availability_zone == instance.availability_zone, "The zones differ.", "InvalidVolume.ZoneMismatch")
        require(instance.state in ("running", "stopped"), f"Instance '{instance.id}' is not 'running'.", "IncorrectState")
        require(device not in taken, f"Attachment point {device} is already in use")
        volume.attachment = VolumeAttachment(volume, instance, device, "attached")
        if instance.state == "running":
            self.world.nodes[instance.id].plug(self.world.disks[volume.id])
        return ActionResult({"VolumeId": volume.id, "InstanceId": instance.id, "Device": device, "State": "attaching"})

    def detach_volume(self) -> ActionResult:
        volume = self.ec2_backend.get_volume(self.params["VolumeId"])
        require(volume.attachment, f"Volume '{volume.id}' is in the 'available' state.", "IncorrectState")
        if volume.attachment.instance.state != "terminated":
            self.world.errors.append(f"{volume.id} was torn from an instance that may still write to it")
        volume.attachment = None
        return ActionResult({"VolumeId": volume.id, "State": "detaching"})

    def modify_volume(self) -> ActionResult:
        volume = self.ec2_backend.get_volume(self.params["VolumeId"])
        require(self.params["Size"] > volume.size, "New size cannot be smaller than existing size")
        result = super().modify_volume()
        self.world.disks[volume.id].resize()
        return result

    def delete_volume(self) -> ActionResult:
        volume = self.ec2_backend.get_volume(self.params["VolumeId"])
        require(not volume.attachment, f"{volume.id} is attached to an instance", "VolumeInUse")
        self.world.disks.pop(volume.id, None)
        return super().delete_volume()
