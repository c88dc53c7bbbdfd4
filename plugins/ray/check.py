"""Waits until Ray has every node with its GPUs, and then runs a task on each."""

import os
import socket
import sys
import time
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

PATIENCE = 240

members = [line.split() for line in Path(os.environ["GCLUSTER_NODES_FILE"]).read_text().splitlines()]
gpus = {address: int(count) if runs_jobs == "true" else 0 for _name, address, runs_jobs, count, *_ in members}
ray.init(address=f"{os.environ['GCLUSTER_MASTER_IP']}:6379", logging_level="error", log_to_driver=False)

deadline = time.monotonic() + PATIENCE
while True:
    alive = {node["NodeManagerAddress"]: node for node in ray.nodes() if node["Alive"]}
    absent = [name for name, address, *_ in members if address not in alive]
    if not absent:
        break
    if time.monotonic() > deadline:
        sys.exit(f"these nodes have not joined Ray; see `journalctl -u ray` on them: {' '.join(absent)}")
    time.sleep(0.5)

# A task that needs no CPU does not wait for the user's.
hostname = ray.remote(num_cpus=0)(lambda: socket.gethostname())
tasks = [
    hostname.options(scheduling_strategy=NodeAffinitySchedulingStrategy(alive[address]["NodeID"], soft=False)).remote()
    for _, address, *_ in members
]
for (name, address, *columns), found in zip(members, ray.get(tasks, timeout=PATIENCE), strict=True):
    offered = alive[address]["Resources"].get("GPU", 0)
    # An existing host has a name of its own.
    own_name = columns[5] if len(columns) > 5 else name
    if (found, offered) != (own_name, gpus[address]):
        sys.exit(f"the task for {name} ran on {found}, which offers {offered} GPUs and should have {gpus[address]}")
    print(f"a Ray task ran on {name}")
