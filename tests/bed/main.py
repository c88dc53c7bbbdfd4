"""Runs a fake AWS in a closed network until stdin closes. See README.md."""

import argparse
import gc
import json
import os
import sys
import threading
from pathlib import Path

import net
import sandbox


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("cache", type=Path)
    parser.add_argument("--vms", action="store_true")
    parser.add_argument("--rtt", type=float, default=0, help="seconds, between the command and the VPC")
    arguments = parser.parse_args()
    # Whatever moto or a child prints must not be taken for a reply.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    work, cgroups = sandbox.enter()
    network = net.Network(work, arguments.rtt)

    # moto is imported only here: inside the closed network, and after the forks.
    os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    gc.disable()
    import ec2
    import front
    from control import Control
    from node import Node
    from vm import Vm
    from world import World

    world = World(work, cgroups, arguments.cache.resolve(), network, Vm if arguments.vms else Node)
    ec2.install(world)
    front.start(world)
    gc.freeze()
    gc.enable()
    threading.Thread(target=world.keep_in_sync, daemon=True).start()

    control = Control(world)
    for line in sys.stdin:
        verb, arguments = json.loads(line)
        try:
            reply = {"value": getattr(control, verb)(**arguments)}
        except Exception as error:
            reply = {"error": repr(error)}
        print(json.dumps(reply, default=str), file=replies, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
