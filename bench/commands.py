"""Everyday commands, each beside the tool that a user would otherwise run."""

import os
import subprocess
import time
from collections.abc import Callable
from statistics import median

from report import table
from stage import API, CACHE, GCLUSTER, Run, Stage, stage

SSH = (
    "ssh -F none -i .local/share/gcluster/id_ed25519 -l gcluster -oStrictHostKeyChecking=accept-new "
    "-oUserKnownHostsFile=known_hosts -oUpdateHostKeys=no -oLogLevel=ERROR"
)


def in_turns(runs: int, *commands: Callable[[], Run]) -> list[list[Run]]:
    rounds = [[command() for command in commands] for _ in range(runs)]
    return [list(column) for column in zip(*rounds, strict=True)]


def seconds(runs: list[Run]) -> float:
    return median(run.seconds for run in runs)


def compare(title: str, ours: list[Run], peer: str, theirs: list[Run]) -> list[object]:
    resident = round(max(run.resident_mb for run in ours))
    return [title, seconds(ours), peer, seconds(theirs), seconds(ours) / seconds(theirs), resident]


HEADER = "Command|Seconds|Beside|Seconds|Ratio|gcluster's resident MB"


def commands(runs: int) -> None:
    with stage() as on:
        on.start(32)
        addresses = [node["public_ip"] for node in on.ask("instances")]
        fan_out = f"printf '%s\\n' \"$@\" | xargs -P 0 -I @ {SSH} -oKexAlgorithms=curve25519-sha256 @ true"
        ours, theirs, look_up = in_turns(
            5 * runs,
            lambda: on.gcluster("exec", "lab", "--", "true"),
            lambda: on.run("sh", "-c", fan_out, "sh", *addresses),
            lambda: on.gcluster("listclusters"),
        )
        rows = [compare("`exec -- true`, 32 nodes", ours, "parallel `ssh`", theirs)]
        rows.append(["Its look-up alone, as `listclusters`", seconds(look_up), "", "", "", ""])
    with stage() as on:
        on.start(2)
        master = on.ask("instances")[-1]["public_ip"]
        call = f"curl -qsf {API} --aws-sigv4 aws:amz:us-east-1:ec2 -u a:b -d Action=DescribeInstances -d Version=2016-11-15"
        ours, theirs, one_call = in_turns(
            5 * runs, lambda: on.gcluster("sshmaster", "lab", "--", "true"),
            lambda: on.run(*SSH.split(), master, "true"), lambda: on.run(*call.split()),
        )  # fmt: skip
        rows.append(compare("`sshmaster -- true`", ours, "`ssh`", theirs))
        rows.append(
            ["That, less `ssh`", seconds(ours) - seconds(theirs), "one API call by `curl`", seconds(one_call), "", ""]
        )
        flood = on.gcluster("exec", "lab", "--workers", "--", "head -c 2G /dev/zero")
        rows.append(["`exec` of a command that prints 2 GB", flood.seconds, "", "", "", round(flood.resident_mb)])
    table(HEADER, rows)


def copy(runs: int) -> None:
    rows = []
    with stage() as on:
        on.start(2)
        master = on.ask("instances")[-1]
        on.on(master["id"], "apt-get update && apt-get install -y rsync")
        on.run("sh", "-c", "mkdir large && head -c 1000000000 /dev/urandom >large/file")
        for number in range(10_000):
            (folder := on.home / f"small/{number // 100}").mkdir(parents=True, exist_ok=True)
            (folder / str(number)).write_bytes(os.urandom(4096))
        for name, title in ("large", "one 1 GB file"), ("small", "10,000 files of 4 KB"):
            rows += copy_both_ways(on, runs, master, name, title)
        rows.append(first_sync(on, runs, master))
    table(HEADER, rows)


def first_sync(on: Stage, runs: int, master: dict[str, str]) -> list[object]:
    for number in range(20_000):
        (folder := on.home / f"project/{number // 100}").mkdir(parents=True, exist_ok=True)
        (folder / str(number)).write_bytes(os.urandom(100))

    def send(*command: str) -> Run:
        on.on(master["id"], "rm -rf /home/gcluster/project")
        return on.run(*command)

    theirs, ours = in_turns(
        runs,
        lambda: send("rsync", "-a", "-e", SSH, "project", f"{master['public_ip']}:"),
        lambda: send(GCLUSTER, "sync", "lab", "project"),
    )
    return compare("`sync`, 20,000 new files of 100 bytes", ours, "`rsync -a`", theirs)


def copy_both_ways(on: Stage, runs: int, master: dict[str, str], name: str, title: str) -> list[list[object]]:
    rsync, there = ("rsync", "-a", "-e", SSH), f"{master['public_ip']}:copy"

    def put(*command: str) -> Run:
        on.on(master["id"], "rm -rf /home/gcluster/copy")
        return on.run(*command)

    def get(*command: str) -> Run:
        run = on.run(*command)
        on.run("sh", "-c", f"diff -r {name} back && rm -r back")
        return run

    theirs, ours = in_turns(runs, lambda: put(*rsync, f"{name}/", there), lambda: put(GCLUSTER, "put", "lab", name, "copy"))
    sent = compare(f"`put`, {title}", ours, "`rsync -a`", theirs)
    theirs, ours = in_turns(
        runs, lambda: get(*rsync, f"{there}/", "back"), lambda: get(GCLUSTER, "get", "lab", "copy", "back")
    )
    return [sent, compare(f"`get`, {title}", ours, "`rsync -a`", theirs)]


def results(runs: int) -> None:
    with stage() as on:
        # With more CPUs to give out, Slurm gets through the tasks sooner.
        on.ask("fault", name="boot-script", node=0, script="echo 'echo 50' | install /dev/stdin /usr/local/bin/nproc")
        on.gcluster("start", "lab", "--yes", "--plugins", "slurm", "--set", "share_home=true")
        master = on.ask("instances")[-1]
        task = """mkdir -p out/$task; echo '{"loss": 0.'$RANDOM', "step": 1000}' >out/$task/metrics.json"""
        sweeps = [word for name in "abc" for word in ("--sweep", f"{name}=0,1,2,3,4,5,6,7,8,9")]
        on.gcluster("run", "lab", "--gpus", "0", *sweeps, "--", task)
        job = on.on(master["id"], "basename /home/gcluster/.gcluster/logs/*.json .json").strip()
        ours, theirs = in_turns(
            5 * runs,
            lambda: on.gcluster("results", "lab", job, "--from", "out/{task}/metrics.json", "--sort", "loss"),
            lambda: on.run(*SSH.split(), master["public_ip"], "cat out/*/metrics.json"),
        )
    table(HEADER, [compare("`results`, 1,000 tasks", ours, "`ssh master cat`", theirs)])


def offline(runs: int) -> None:
    def milliseconds(*command: str) -> float:
        began = time.perf_counter()
        subprocess.run(command, env={"HOME": "/nonexistent"}, capture_output=True, check=True)
        return (time.perf_counter() - began) * 1000

    lines = {
        "flintrock --help": [str(CACHE / "flintrock/bin/flintrock"), "--help"],
        "gcluster --help": [GCLUSTER, "--help"],
        "gcluster show": [GCLUSTER, "show", "--config", "config.example.toml"],
    }
    times = {title: median(milliseconds(*line) for _ in range(5 * runs)) for title, line in lines.items()}
    slowest = times["flintrock --help"]
    table(
        "Command|Milliseconds|Times faster",
        [[f"`{title}`", f"{it:.1f}", round(slowest / it)] for title, it in times.items()],
    )


def history() -> None:
    """The bed has six changes a day for each type and zone."""
    with stage() as on:
        offers = on.ask(
            "ec2", action="describe_instance_types", Filters=[{"Name": "instance-type", "Values": ["m6*", "c6a*"]}]
        )
        types = [offer["InstanceType"] for offer in offers["InstanceTypes"]]
        run = on.gcluster("spothistory", "--days", "90", *types)
        rows = sum(call.get("rows", 0) for call in on.ask("calls") if call.get("at", 0) > run.began)
        assert rows >= 200_000, rows
    table(
        "Command|Rows|Own CPU, s|Resident, MB",
        [["`spothistory --days 90`", f"{rows:,}", run.cpu_seconds, round(run.resident_mb)]],
    )
