"""How long each launcher takes, from the last node's sshd to its exit."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from report import table
from stage import CACHE, CLIENT, HERE, IMAGE, TYPE, Run, Stage, stage

SIZES = (2, 8, 32)


@dataclass
class Launch:
    run: Run
    overhead: float
    to_request: float
    calls: int
    connections: int


def peer_boot(on: Stage, *commands: str) -> str:
    """Returns the subnet. A cloud image has this account, with sudo and the user's key."""
    on.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "login")
    sudo = "echo 'ubuntu ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/ubuntu"
    config = {"ssh_authorized_keys": [(on.home / "login.pub").read_text()], "bootcmd": [sudo, *commands]}
    (on.home / "user-data").write_text(f"#cloud-config\n{json.dumps(config)}")
    subnets = on.ask("ec2", action="describe_subnets")["Subnets"]
    return str(next(it["SubnetId"] for it in subnets if it["AvailabilityZone"] == "us-east-1b"))


def check_trust(on: Stage, user: str, names: list[str]) -> None:
    first = on.ask("instances")[0]["id"]
    for name in names:
        ssh = f"runuser -u {user} -- ssh -q {name} 'test -c /dev/nvidia0 && hostname'"
        assert on.on(first, ssh).split() == [name]


def by_gcluster(on: Stage, nodes: int) -> Run:
    run = on.start(nodes)
    check_trust(on, "gcluster", sorted({"node001", f"node{nodes - 1:03}"}))
    return run


def by_script(peer: str, *packages: str) -> Callable[[Stage, int], Run]:
    def launch(on: Stage, nodes: int) -> Run:
        run = on.run(sys.executable, "-B", HERE / "peer.py", peer, str(nodes), IMAGE, TYPE, peer_boot(on), CLIENT, *packages)
        check_trust(on, "cluster", sorted({"node001", f"node{nodes - 1:03}"}))
        return run

    return launch


def by_flintrock(on: Stage, nodes: int) -> Run:
    # It expects Amazon Linux with Java. Here yum and java cost it nothing.
    java = """printf '#!/bin/sh\\necho openjdk version 17.0.1\\n' | install /dev/stdin /usr/bin/java"""
    subnet = peer_boot(on, "ln -s /bin/true /usr/bin/yum", "ln -sf python3 /usr/bin/python", java)
    flags = (
        f"--num-slaves {nodes - 1} --no-install-spark --no-install-hdfs --java-version 17 --assume-yes --ec2-key-name peer "
        f"--ec2-identity-file login --ec2-user ubuntu --ec2-ami {IMAGE} --ec2-instance-type {TYPE} --ec2-spot-price 1 "
        f"--ec2-user-data user-data --ec2-authorize-access-from {CLIENT}/32 --ec2-subnet-id {subnet}"
    )
    return on.run(CACHE / "flintrock/bin/flintrock", "launch", "peer", *flags.split())


LAUNCHERS = {
    "floor": by_script("floor"), "gcluster": by_gcluster, "Flintrock": by_flintrock, "Ansible": by_script("ansible"),
}  # fmt: skip


def last_sshd(on: Stage) -> float:
    return max(float(node["sshd_times"][0]) for node in on.ask("instances") if node["sshd_times"])


def overhead(on: Stage, run: Run) -> float:
    return run.began + run.seconds - last_sshd(on)


def measure(launcher: str, nodes: int, *faults: str) -> Launch:
    with stage("slow-boot", *faults) as on:
        run = LAUNCHERS[launcher](on, nodes)
        instances = on.ask("instances")
        assert len(instances) == nodes, "a node was replaced"
        calls = [call for call in on.ask("calls") if call.get("at", 0) > run.began]
        return Launch(
            run,
            overhead=overhead(on, run),
            to_request=next(call["at"] for call in calls if call["action"] == "RunInstances") - run.began,
            calls=sum(call["action"] != "DescribeInstances" for call in calls),
            connections=max(node["logins"] for node in instances),
        )


def launch(runs: int, chart: Path | None) -> None:
    rows, lines = [], {name: dict[int, float]() for name in LAUNCHERS}
    for nodes in SIZES:
        # Ansible's own processes would be all that two cores measured at 32.
        names = [name for name in LAUNCHERS if name != "Ansible" or nodes <= 8]
        # In turns, so that a slow minute of the machine's hits all alike.
        rounds = [{name: measure(name, nodes) for name in names} for _ in range(runs)]
        wall = {name: median(it[name].run.seconds for it in rounds) for name in names}
        for name in names:
            all_runs = [it[name] for it in rounds]
            overheads = [it.overhead for it in all_runs]
            lines[name][nodes] = usual = median(overheads)
            rows.append([
                nodes, name, f"{usual:.2f} ({min(overheads):.2f} to {max(overheads):.2f})",
                usual / lines["floor"][nodes],
                wall[name], wall[name] / wall["floor"], median(it.to_request for it in all_runs),
                max(it.calls for it in all_runs), max(it.connections for it in all_runs),
            ])  # fmt: skip
    table("Nodes|Launcher|Overhead, s|× floor|Whole command, s|× floor|To the launch request, s|Calls|Connections", rows)
    if chart:
        draw(lines, chart)


def draw(lines: dict[str, dict[int, float]], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gcluster"})
    figure, axes = pyplot.subplots(figsize=(6.5, 3.6), layout="constrained")
    for name, points in lines.items():
        axes.plot(list(points), list(points.values()), "o--" if name == "floor" else "o-", label=name)
    axes.set_xscale("log")
    axes.set_xticks(SIZES, map(str, SIZES))
    axes.minorticks_off()
    axes.set(xlabel="Nodes", ylabel="Seconds from the last sshd to ready", ylim=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def scale() -> None:
    """One run each: what it measures is gcluster's own use, which waiting does not change much."""
    results = {nodes: measure("gcluster", nodes, "bare") for nodes in (25, 256)}
    base = results[25].run.cpu_seconds
    table(
        "Bare nodes|Own CPU, s|× that at 25|Resident, MB|Calls|Connections",
        [[nodes, it.run.cpu_seconds, it.run.cpu_seconds / base, round(it.run.resident_mb), it.calls, it.connections]
         for nodes, it in results.items()],
    )  # fmt: skip
