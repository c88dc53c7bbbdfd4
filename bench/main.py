"""Runs the benchmarks, and prints their tables. Start it with scripts/bench."""

import argparse
from collections.abc import Callable
from pathlib import Path

import commands
import launch
import ready


def main() -> None:
    parts: dict[str, Callable[[], None]] = {
        "ready": lambda: ready.ready(arguments.runs),
        "work": lambda: ready.work(arguments.runs),
        "launch": lambda: launch.launch(arguments.runs, arguments.chart),
        "scale": launch.scale,
        "commands": lambda: commands.commands(arguments.runs),
        "copy": lambda: commands.copy(arguments.runs),
        "results": lambda: commands.results(arguments.runs),
        "offline": lambda: commands.offline(arguments.runs),
        "history": commands.history,
    }
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("parts", nargs="*", help=f"of: {', '.join(parts)}; default: all")
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="where to draw overhead against size")
    arguments: argparse.Namespace = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}; there are: {', '.join(parts)}")
    for name in arguments.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
