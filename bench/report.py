"""Results as Markdown tables."""

from collections.abc import Sequence


def table(header: str, rows: Sequence[Sequence[object]]) -> None:
    lines = [header.split("|"), ["---"] * len(header.split("|"))]
    lines += [[f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    print("".join(f"| {' | '.join(line)} |\n" for line in lines), flush=True)
