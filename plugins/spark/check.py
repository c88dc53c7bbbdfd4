"""Waits for Spark's workers (`workers`), says if it has work (`busy`), or is a test job (`job`)."""

from __future__ import annotations

import json
import os
import sys
import time
import urllib.request
from collections.abc import Iterable
from typing import Any

from settings import workers

PATIENCE_SECONDS = 240


def master_status() -> Any:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open("http://master:8080/json/", timeout=10) as reply:
        return json.load(reply)


def say_if_busy() -> None:
    print("busy" if master_status()["activeapps"] else "idle")


def await_workers() -> None:
    """Spark takes half a minute to give up on a lost worker."""
    wanted, alive = sorted(node.name for node in workers()), []
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            alive = sorted(it["host"] for it in master_status()["workers"] if it["state"] == "ALIVE")
            if alive == wanted:
                return say_if_busy()
        except (OSError, ValueError):
            pass
        time.sleep(1)
    sys.exit(f"Spark should have the workers {wanted}, but has {alive}; see `journalctl -u 'spark-*'` on them")


def where(_rows: Iterable[int]) -> list[tuple[str, list[str]]]:
    from pyspark import TaskContext

    time.sleep(0.5)  # so that one quick executor does not take every task
    gpu = TaskContext.get().resources().get("gpu")
    return [(os.environ["SPARK_LOCAL_HOSTNAME"], gpu.addresses if gpu else [])]


def run_job() -> None:
    """Uses the cluster's own defaults, so that a setting that starves jobs fails here."""
    from pyspark import SparkContext

    context = SparkContext(appName="gcluster check")
    nodes = workers()
    asks_for_gpus = float(context.getConf().get("spark.task.resource.gpu.amount", "0")) > 0
    wanted = {node.name for node in nodes if node.gpus or not asks_for_gpus}
    # With a cap on its cores or executors, one job is not meant to reach every node.
    limits = "spark.cores.max", "spark.dynamicAllocation.maxExecutors"
    capped = any(context.getConf().contains(name) for name in limits)
    tasks = sum(node.gpus if asks_for_gpus and node.gpus else node.cores for node in nodes) + 1
    seen: dict[str, set[str]] = {}
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (seen and capped) and wanted - set(seen) and time.monotonic() < deadline:
        for node, gpus in context.parallelize(range(tasks), tasks).mapPartitions(where).collect():
            seen.setdefault(node, set()).update(gpus)
    context.stop()
    for node, assigned in sorted(seen.items()):
        print(f"tasks ran on {node} with GPUs {sorted(assigned)}")
    if not capped and (missing := wanted - set(seen)):
        sys.exit(f"no task ran on {', '.join(sorted(missing))}; do the executors fit there?")
    if asks_for_gpus and not all(seen.values()):
        sys.exit("a task was given no GPU")


if __name__ == "__main__":
    {"workers": await_workers, "busy": say_if_busy, "job": run_job}[sys.argv[1]]()
