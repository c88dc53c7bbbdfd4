"""Replays recorded spot availability against gcluster's deadline policy, the published ones and hindsight.

The model, greedy and Uniform Progress are those of "Can't Be Late" (Wu et al., NSDI 2024).
"""

import argparse
import json
import math
import os
import random
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import numpy as np
from numpy.typing import NDArray

from report import table

ON_DEMAND = "on-demand"
Place = int | str | None  # a spot zone's index, ON_DEMAND, or no workers
Ticks = list[tuple[bool, ...]]


@dataclass(frozen=True)
class Job:
    work_s: int
    deadline_s: int
    changeover_s: int
    tick_s: int
    zones: int
    spot_price: float = 0.918
    on_demand_price: float = 3.06

    def per_second(self, place: Place) -> float:
        return (self.on_demand_price if place == ON_DEMAND else self.spot_price) / 3600


@dataclass(frozen=True)
class View:
    now_s: int
    done_s: int
    on: Place
    spot: tuple[bool, ...]


Policy = Callable[[Job, View], Place]


def greedy(job: Job, view: View) -> Place:
    """Takes any spot, and waits for it until no slack is left."""
    if isinstance(view.on, int):
        return view.on
    if job.deadline_s - view.now_s - job.tick_s < job.work_s - view.done_s + 2 * job.changeover_s:
        return ON_DEMAND
    return view.spot.index(True) if any(view.spot) else None


def uniform_progress(job: Job, view: View) -> Place:
    """Greedy, but it keeps a steady pace, and leaves on-demand only for spot and when two changeovers ahead."""
    pace = job.work_s / job.deadline_s
    if view.on == ON_DEMAND and not (any(view.spot) and view.done_s >= pace * (view.now_s + 2 * job.changeover_s)):
        return ON_DEMAND
    place = greedy(job, view)
    return ON_DEMAND if place is None and view.done_s < pace * view.now_s else place


def asking(child: "subprocess.Popen[str]") -> Policy:
    def ask(job: Job, view: View) -> Place:
        assert child.stdin and child.stdout
        if view.now_s == 0:
            print(json.dumps(vars(job)), file=child.stdin)
        print(json.dumps(vars(view)), file=child.stdin, flush=True)
        place: Place = json.loads(child.stdout.readline())
        return place

    return ask


def replay(job: Job, ticks: Ticks, policy: Policy) -> float:
    """What the job costs. None of these policies may be late, so that ends the benchmark."""
    on: Place = None
    done = changeover = 0
    dollars = 0.0
    for number, spot in enumerate(ticks):
        if isinstance(on, int) and not spot[on]:
            on = None
        wanted = policy(job, View(number * job.tick_s, done, on, spot))
        assert not isinstance(wanted, int) or spot[wanted]
        if wanted != on:
            on, changeover = wanted, job.changeover_s
        if on is not None:
            lost = min(changeover, job.tick_s)
            worked = min(job.tick_s - lost, job.work_s - done)
            changeover, done = changeover - lost, done + worked
            dollars += (lost + worked) * job.per_second(on)
        if done == job.work_s:
            return dollars
    raise SystemExit(f"a policy was late, with {done} s done of {job}")


def hindsight(job: Job, ticks: Ticks) -> float:
    """The least cost for one who knows the future: by place and changeover left, over the work done."""
    unit = math.gcd(job.tick_s, job.changeover_s)
    tick, change, work = job.tick_s // unit, job.changeover_s // unit, math.ceil(job.work_s / unit)
    idle = np.full(work, np.inf)
    idle[0] = 0
    costs: dict[tuple[Place, int], NDArray[np.float64]] = {}
    best = math.inf
    for spot in ticks:
        idle = np.minimum.reduce([idle, *costs.values()])
        places: list[Place] = [ON_DEMAND, *(zone for zone, up in enumerate(spot) if up)]
        before = {key: cost for key, cost in costs.items() if key[0] in places} | {(it, change): idle for it in places}
        costs = {}
        for (place, changeover), cost in before.items():
            rate, lost = unit * job.per_second(place), min(changeover, tick)
            gain = tick - lost
            if gain:
                best = min(best, (cost[-gain:] + rate * (lost + np.arange(gain, 0, -1))).min())
            moved = np.full(work, np.inf)
            moved[gain:] = cost[: work - gain] + rate * tick
            key = place, changeover - lost
            costs[key] = np.minimum(costs[key], moved) if key in costs else moved
    return best


def savings(files: list[Path], given: argparse.Namespace, policy: Policy) -> list[float]:
    """The percent saved on on-demand by each column's policy, when the job may move between these zones."""
    traces = [json.loads(file.read_text()) for file in files]
    ticks = list(zip(*([count > 0 for count in trace["data"]] for trace in traces), strict=True))
    (tick_s,) = {trace["metadata"]["gap_seconds"] for trace in traces}
    # A whole number of fifths of a tick keeps hindsight's table small.
    changeover_s = round(given.changeover * 3600 / tick_s * 5) * tick_s // 5
    length = int(given.deadline * 3600) // tick_s
    job = Job(int(given.work * 3600), length * tick_s, changeover_s, tick_s, len(files))
    if len(ticks) - length < given.starts:
        raise ValueError(f"it is too short for {given.starts} starts with this deadline")
    runs = [ticks[start : start + length] for start in random.Random(1).sample(range(len(ticks) - length), given.starts)]
    costs = [mean(replay(job, run, it) for run in runs) for it in (policy, greedy, uniform_progress)]
    costs.append(mean(hindsight(job, run) for run in runs))
    return [100 - 100 * cost / ((given.work + given.changeover) * job.on_demand_price) for cost in costs]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench deadline")
    parser.add_argument("traces", nargs="+", metavar="TRACE", help="a file, or several zones' files joined by commas")
    parser.add_argument("--starts", type=int, default=100, choices=range(1, 10_001), metavar="N")
    for flag, hours in (("--work", 48), ("--deadline", 60), ("--changeover", 0.2)):
        parser.add_argument(flag, type=float, default=hours, metavar="HOURS")
    given = parser.parse_args()
    if not (given.work >= 1 and 0 <= given.changeover < given.deadline - given.work):
        parser.error("the work must be an hour or more, and the deadline longer than the work and a changeover")
    names, rows = [], []
    command = [os.environ["GCLUSTER_BIN"], "deadline-policy"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        for trace in given.traces:
            files = [Path(os.environ["CALLED_FROM"], it) for it in trace.split(",")]
            names.append(files[0].stem if len(files) == 1 else f"{len(files)} zones")
            try:
                rows.append(savings(files, given, asking(child)))
            except (OSError, ValueError, KeyError, TypeError) as error:
                parser.error(f"cannot replay {trace}: {error!r}; docs/performance.md describes a trace")
    rows.append([mean(column) for column in zip(*rows, strict=True)])
    cells = [[name, *(f"{it:.1f}" for it in row)] for name, row in zip([*names, "Mean"], rows, strict=True)]
    table("Percent saved|gcluster|Greedy|Uniform Progress|Hindsight", cells)


if __name__ == "__main__":
    main()
