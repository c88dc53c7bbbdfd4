"""Trains a small model on several nodes, and can be cut off at any moment without changing the result.

Usage: torchrun train.py FOLDER [--steps N] [--seed N] [--lr RATE] [--pause SECONDS]
"""

import argparse
import hashlib
import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

STEPS_BETWEEN_SAVES = 10


def save(state: dict[str, object], path: Path) -> None:
    """A checkpoint gets its name only once it is whole."""
    with path.with_suffix(".part").open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    path.with_suffix(".part").replace(path)


def report(step: int, steps: int) -> None:
    """Tells `gcluster run --deadline` how much is done, and how much of that is saved."""
    if path := os.environ.get("GCLUSTER_PROGRESS_FILE"):
        Path(path).write_text(f"{step}/{steps} {step}/{steps}\n")


def batch(seed: int, step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """It depends on the step alone, so a run that resumes sees the same data."""
    generator = torch.Generator().manual_seed((seed * 1_000_000 + step) * 1000 + dist.get_rank())
    inputs = torch.randn(64, 16, generator=generator)
    return inputs, inputs.sum(dim=1, keepdim=True).sin()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lr", type=float, default=0.05)
    parser.add_argument("--pause", type=float, default=0.1, help="stands in for the time of a real step")
    arguments = parser.parse_args()

    # gloo runs on CPUs. For GPUs, use "nccl", and move the model and the batches to LOCAL_RANK's device.
    dist.init_process_group("gloo")
    is_first = dist.get_rank() == 0
    torch.manual_seed(arguments.seed)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=arguments.lr, momentum=0.9)

    arguments.folder.mkdir(parents=True, exist_ok=True)
    checkpoint, first_step = arguments.folder / "checkpoint.pt", 0
    if checkpoint.exists():
        state = torch.load(checkpoint)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        first_step = state["step"]
    print(f"rank {dist.get_rank()} on {socket.gethostname()} begins at step {first_step}")

    notices: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: notices.append(number))
    parallel = DistributedDataParallel(model)
    for step in range(first_step + 1, arguments.steps + 1):
        inputs, targets = batch(arguments.seed, step)
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(parallel(inputs), targets)
        loss.backward()
        optimizer.step()
        time.sleep(arguments.pause)

        # After a spot notice, all ranks must stop at the same step.
        must_stop = torch.tensor(len(notices))
        dist.all_reduce(must_stop)
        if is_first and (must_stop or step % STEPS_BETWEEN_SAVES == 0 or step == arguments.steps):
            save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, checkpoint)
            (arguments.folder / "metrics.json").write_text(json.dumps({"step": step, "loss": loss.item()}))
            report(step, arguments.steps)
            print(f"saved step {step}, loss {loss.item():.4f}")
        if must_stop:
            dist.barrier()
            sys.exit(1)

    if is_first:
        weights = torch.cat([parameter.flatten() for parameter in model.parameters()]).tolist()
        print("weights", hashlib.sha256(repr(weights).encode()).hexdigest())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
