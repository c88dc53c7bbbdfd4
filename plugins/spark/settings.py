"""Prints this worker's cores and memory (`worker`), or spark-defaults.conf (`defaults`)."""

from __future__ import annotations

import json
import os
import sys
from typing import NamedTuple

LEAST_HEAP_MB = 512


class Worker(NamedTuple):
    name: str
    gpus: int
    cores: int
    memory_mb: int


def workers() -> list[Worker]:
    found = []
    with open(os.environ["GCLUSTER_NODES_FILE"]) as file:
        for name, _, runs_jobs, gpu_count, cpus, _, memory_mb, *_ in map(str.split, file):
            if runs_jobs == "true":
                gpus = int(gpu_count)
                # The rest is for Python workers, the JVMs' own needs and, on the master, the driver.
                heap_mb = int(int(memory_mb) * (0.5 if name == "master" else 0.7))
                # Each GPU needs a core and a heap of its own to be used at all.
                heap_mb = max(heap_mb, LEAST_HEAP_MB * max(gpus, 1))
                found.append(Worker(name, gpus, max(int(cpus), gpus), heap_mb))
    return found


def defaults() -> dict[str, str]:
    nodes = workers() or [Worker("", 0, 1, LEAST_HEAP_MB)]
    properties = {"spark.master": "spark://master:7077"}
    if all(node.gpus for node in nodes):
        properties["spark.executor.resource.gpu.amount"] = "1"
        properties["spark.task.resource.gpu.amount"] = "1"
        properties["spark.executor.cores"] = str(min(node.cores // node.gpus for node in nodes))
        heap_mb = min(node.memory_mb // node.gpus for node in nodes)
    else:
        heap_mb = min(node.memory_mb for node in nodes)
    properties["spark.executor.memory"] = f"{heap_mb}m"
    if " gs://" in os.environ["GCLUSTER_BUCKETS"]:
        # Both would touch the folders above those that the nodes were given.
        properties["spark.hadoop.fs.gs.create.items.conflict.check.enable"] = "false"
        properties["spark.hadoop.fs.gs.implicit.dir.repair.enable"] = "false"
    if jars := os.environ["GCLUSTER_OPT_JARS"]:
        properties["spark.jars"] = jars.replace("\n", ",")
    if folders := os.environ["GCLUSTER_OPT_LIBRARY_PATH"]:
        for process in "driver", "executor":
            properties[f"spark.{process}.extraLibraryPath"] = folders.replace("\n", ":")
    return {**properties, **json.loads(os.environ["GCLUSTER_OPT_DEFAULTS"])}


def escaped(text: str, special: str) -> str:
    """As Java's property files need it."""
    return "".join(f"\\u{ord(c):04x}" if c < " " else f"\\{c}" if c in special else c for c in text)


def main() -> None:
    if sys.argv[1] == "worker":
        own = [node for node in workers() if node.name == os.environ["GCLUSTER_NODE"]]
        print(*(own[0][2:] if own else (1, LEAST_HEAP_MB)))
        return
    lines = ["# Written by gcluster; set properties with `defaults` under [plugin.spark]."]
    for name, value in defaults().items():
        lines.append(escaped(name, "\\ =:#!") + "=" + escaped(value, "\\"))
    sys.stdout.buffer.write("\n".join(lines).encode())


if __name__ == "__main__":
    main()
