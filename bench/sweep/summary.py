"""What the rows of a sweep come to. The first row describes the run, and each of the others a cell."""

from collections import defaultdict
from statistics import geometric_mean
from typing import Any

Row = dict[str, Any]
CLIFF = 0.8


def speeds_by_family(cells: list[Row]) -> dict[str, list[float]]:
    speeds = defaultdict(list)
    for cell in cells:
        if "speed" in cell:
            speeds[cell["family"]].append(cell["speed"])
    return dict(sorted(speeds.items()))


def overall_speed(cells: list[Row]) -> float:
    """Each family weighs the same, however many cells it has."""
    return geometric_mean(map(geometric_mean, speeds_by_family(cells).values()))


def section(title: str, lines: list[str]) -> list[str]:
    return [f"{title}: {len(lines)}", *(f"  {line}" for line in lines), ""] if lines else []


def describe_cliff(cell: Row) -> str:
    ours, theirs = cell["snug"], cell["pytorch"]
    return (
        f"{cell['speed']:5.2f}×  {cell['cell']:<44} {ours['ms']:9.4f} ms against {theirs['ms']:9.4f}"
        f"  {cell['roofline_ms'] / ours['ms']:6.1%} of the roofline  {', '.join(cell['implementations'])}"
    )


def family_table(cells: list[Row]) -> list[str]:
    lines = [f"{'family':<16}{'cells':>6}{'cliffs':>8}{'least':>8}{'mean':>8}{'roofline':>10}"]
    for family, speeds in speeds_by_family(cells).items():
        share = geometric_mean(
            cell["roofline_ms"] / cell["snug"]["ms"]
            for cell in cells
            if cell["family"] == family and "speed" in cell
        )
        cliffs = sum(speed < CLIFF for speed in speeds)
        lines.append(
            f"{family:<16}{len(speeds):>6}{cliffs:>8}{min(speeds):>7.2f}×{geometric_mean(speeds):>7.2f}×{share:>10.0%}"
        )
    return [*lines, "", f"Geometric mean of the families: {overall_speed(cells):.2f}× PyTorch"]


def summary(run: Row, cells: list[Row]) -> str:
    """What matters most comes last, where a terminal leaves it."""
    timed = sorted((cell for cell in cells if "speed" in cell), key=lambda cell: -cell["speed"])
    failed = [f"{cell['cell']}: {cell['error'].splitlines()[0][:200]}" for cell in cells if "error" in cell]
    lines = [
        *section(
            "On a general kernel",
            [c["cell"] for c in cells if "general kernel" in c.get("implementations", ())],
        ),
        *section("With no PyTorch call", [c["cell"] for c in cells if not c.get("has_peer", True)]),
        *section("Timed eagerly in PyTorch", [c["cell"] for c in timed if c["pytorch"]["eager"]]),
        *section(f"Under {CLIFF}×", [describe_cliff(c) for c in timed if c["speed"] < CLIFF]),
        *section("Failed", failed),
        *(family_table(cells) if timed else []),
        f"{run['device']}: {run['cells']} cells, of which {len(timed)} were compared in time,"
        f" {len(failed)} failed and {run['cells'] - len(cells)} were not run",
    ]
    return "\n".join(lines)
