"""A cluster with Slurm and MPI, from an image that lacks them: its start, a job, and a lost worker."""

import json
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from random import random
from statistics import median

from commands import SSH, in_turns, seconds
from launch import by_script, last_sshd, measure, overhead
from report import table
from stage import CACHE, GCLUSTER, TYPE, Run, Stage, stage

SIZES = (3, 8)
CONFIG = f"[cluster.lab]\nsize = 3\ninstance_type = '{TYPE}'\nplugins = ['slurm', 'mpi']\n"
# For every node, and for the master too.
LEAST = ("munge slurmd slurm-client openmpi-bin", "slurmctld")
AS_GCLUSTER = (LEAST[0], f"{LEAST[1]} slurmdbd mariadb-server")


def plain_stage() -> AbstractContextManager[Stage]:
    return stage("slow-boot", cache=CACHE / "plain", config=CONFIG)


def install(nodes: int, packages: tuple[str, str]) -> float:
    with plain_stage() as on:
        return by_script("floor", *packages)(on, nodes).seconds


def start(on: Stage, nodes: int) -> tuple[Run, dict[str, float]]:
    """Also returns the seconds of each phase."""
    with (on.home / "started").open("w+") as output:
        run = on.run(GCLUSTER, "start", "lab", "--yes", "--json", "-s", str(nodes), stdout=output)
        output.seek(0)
        return run, json.load(output)["seconds"]


def start_round(nodes: int) -> dict[str, float]:
    times = {"floor": install(nodes, LEAST), "same": install(nodes, AS_GCLUSTER)}
    times["bare"] = measure("floor", nodes).overhead
    with plain_stage() as on:
        run, phases = start(on, nodes)
        times["mpicc"] = on.gcluster("sshmaster", "lab", "--", "mpicc --version").seconds
    with plain_stage() as on:
        on.gcluster("bake", "lab", "--yes")
        times["baked"] = overhead(on, start(on, nodes)[0])
    return times | phases | {"whole": run.seconds}


def medians(runs: int, one_round: Callable[[], dict[str, float]]) -> dict[str, float]:
    rounds = [one_round() for _ in range(runs)]
    return {name: median(it[name] for it in rounds) for name in rounds[0]}


def ready(runs: int) -> None:
    results = {nodes: medians(runs, partial(start_round, nodes)) for nodes in SIZES}
    table(
        "Nodes|`start`, s|Floor, s|× floor|Floor with gcluster's packages, s|× that",
        [[nodes, it["whole"], it["floor"], it["whole"] / it["floor"], it["same"], it["whole"] / it["same"]]
         for nodes, it in results.items()],
    )  # fmt: skip
    phases = ["prepare", "launch", "boot", "set-up", "slurm", "mpi"]
    table(
        "|".join(["Nodes", *phases, "Later: the first `mpicc`"]),
        [[nodes, *(it[name] for name in phases), it["mpicc"]] for nodes, it in results.items()],
    )
    table(
        "Nodes|From a baked image, after the last sshd, s|The bare floor's overhead, s|× that",
        [[nodes, it["baked"], it["bare"], it["baked"] / it["bare"]] for nodes, it in results.items()],
    )


def lose_a_worker(on: Stage, master: str) -> dict[str, float]:
    """A job on both workers notes when it starts, and the master's journal when the replacement is ready."""
    on.gcluster("run", "lab", "--detach", "--nodes", "2", "--", "[[ $NODE_RANK != 0 ]] || date +%s.%N >>starts; sleep 1000")

    def await_start(count: int) -> float:
        deadline = time.time() + 600
        while len(starts := on.on(master, "cat ~gcluster/starts || true").split()) < count:
            assert time.time() < deadline, "the job does not start"
            time.sleep(2)
        return float(starts[-1])

    await_start(1)
    on.ask("reclaim", id=next(it["id"] for it in on.ask("instances") if it["id"] != master))
    again = await_start(2)
    ready_at = on.on(master, "sleep 5; journalctl -u gcluster-heal -o short-unix | grep 'is ready' | tail -n 1").split()[0]
    return {"set-up": float(ready_at) - last_sshd(on), "again": again - last_sshd(on)}


def run_true(on: Stage) -> Run:
    # Slurm starts batch jobs once a second, and runs must not fall in step with that.
    time.sleep(random())
    return on.gcluster("run", "lab", "--", "true")


def work_round() -> dict[str, float]:
    with stage("slow-boot", cache=CACHE / "plain", config=f"{CONFIG}heal = true\n") as on:
        on.start(3)
        master = next(it for it in on.ask("instances") if it["tags"]["Name"] == "lab-master")
        ours, theirs = in_turns(10, partial(run_true, on), lambda: on.run(*SSH.split(), master["public_ip"], "srun true"))
        return {"run": seconds(ours), "srun": seconds(theirs)} | lose_a_worker(on, master["id"])


def work(runs: int) -> None:
    it = medians(runs, work_round)
    table("Measure|Seconds|Beside|Seconds|Ratio", [
        ["`run -- true`", it["run"], "`ssh master srun true`", it["srun"], it["run"] / it["srun"]],
        ["A replacement's sshd to the job running again", it["again"],
         "Its set-up and checks", it["set-up"], it["again"] / it["set-up"]],
    ])  # fmt: skip
