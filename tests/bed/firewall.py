"""Enforces security groups and Google's firewall rules on what enters a node, with nftables in the VPC."""

import contextlib
import ipaddress
import subprocess
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from net import CLIENT

if TYPE_CHECKING:
    from world import World


def sources(networks: Iterable[str], caller: str) -> set[str]:
    """The command is behind a NAT: the cloud sees the address that the look-up service gives."""
    found = set(map(ipaddress.ip_network, networks))
    client = ipaddress.IPv4Network(CLIENT)
    routed = [it for it in found if isinstance(it, ipaddress.IPv4Network)]
    others = [part for it in routed for part in (it.address_exclude(client) if client.subnet_of(it) else [it])]
    return {*map(str, others), *(CLIENT for it in found if ipaddress.ip_address(caller) in it)}


def rule(origins: set[str], targets: set[str], protocol: str, ports: list[str], verdict: str) -> Iterator[str]:
    if origins and targets:
        what = "" if protocol in ("-1", "all") else f"meta l4proto {protocol}"
        what += f" th dport {{ {','.join(ports)} }}" if ports and protocol in ("tcp", "udp") else ""
        yield f"ip saddr {{ {','.join(sorted(origins))} }} ip daddr {{ {','.join(sorted(targets))} }} {what} {verdict}"


def ec2_rules(world: "World", caller: str) -> Iterator[str]:
    members: dict[str, set[str]] = {}
    for instance in world.instances():
        if instance.state != "terminated":
            for group in instance.security_groups:
                members.setdefault(group.id, set()).update(filter(None, (instance.private_ip, instance.public_ip)))
    for group in world.groups():
        for it in group.ingress_rules:
            origins = sources(filter(None, map(it.ip_range.get, ("CidrIp", "CidrIpv6"))), caller)
            origins |= members.get(it.source_group.get("GroupId"), set())
            ports = [f"{it.from_port}-{it.to_port}" if it.from_port != it.to_port else str(it.to_port)]
            yield from rule(origins, members.get(group.id, set()), it.ip_protocol, ports, "accept")


def google_rules(world: "World", caller: str) -> Iterator[str]:
    def tagged(tags: Any) -> set[str]:
        living = world.project.living()
        return {at for it in living if tags is None or set(tags) & set(it.record["tags"]["items"]) for at in it.addresses()}

    for it in sorted(world.project.things["firewalls"].values(), key=lambda it: (it.get("priority", 1000), "allowed" in it)):
        origins = sources(it.get("sourceRanges", []), caller) | tagged(it.get("sourceTags", []))
        for what in it.get("allowed") or it["denied"]:
            verdict = "accept" if "allowed" in it else "drop"
            yield from rule(origins, tagged(it.get("targetTags")), what["IPProtocol"], what.get("ports", []), verdict)


class Firewall:
    def __init__(self, world: "World") -> None:
        self.world, self.applied, self.caller = world, "", CLIENT

    def update(self) -> None:
        # A look-up service that fails does not move the caller.
        with contextlib.suppress(ValueError):
            self.caller = str(ipaddress.ip_address(self.world.files["/address"].get("text", "").strip()))
        caller = self.caller
        rules = ["ct state established,related accept", *ec2_rules(self.world, caller), *google_rules(self.world, caller)]
        rules += [*self.world.hosts.rules(), f"ip daddr {CLIENT} accept"]
        head = "flush ruleset\ntable ip cloud { chain entry { type filter hook forward priority 0; policy drop;"
        if (text := "\n".join([head, *rules, "}", "}", ""])) != self.applied:
            subprocess.run(
                ["nsenter", f"--net={self.world.network.vpc}", "nft", "-f", "-"], input=text, text=True, check=True
            )
            self.applied = text
