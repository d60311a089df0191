"""The sweep as a picture for the manual: a dot for each cell, and a line of them for each family."""

from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt
from charts import OURS, THEIRS
from sweep.summary import CLIFF, Row, overall_speed, speeds_by_family


def draw(run: Row, cells: list[Row], path: Path) -> None:
    families = sorted(speeds_by_family(cells).items(), key=lambda family: geometric_mean(family[1]))
    plt.rcParams.update({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False})
    figure, axes = plt.subplots(figsize=(7.5, 1.2 + 0.3 * len(families)), layout="constrained")
    for place, (_, speeds) in enumerate(families):
        # Steps of the golden ratio spread the dots evenly over the line's height.
        heights = [place + 0.6 * (0.618 * i % 1 - 0.5) for i in range(len(speeds))]
        colours = [THEIRS if speed < CLIFF else OURS for speed in speeds]
        axes.scatter(speeds, heights, s=8, c=colours, alpha=0.6, linewidths=0)
        axes.vlines(geometric_mean(speeds), place - 0.4, place + 0.4, color="black")
    axes.axvline(1, color=THEIRS, linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda speed, _: f"{speed:g}×" if speed >= 1 else f"1/{1 / speed:g}")
    axes.set_yticks(range(len(families)), [name for name, _ in families])
    unmeasured = run["cells"] - sum(len(speeds) for _, speeds in families)
    axes.set(
        xlabel="speed, as a multiple of eager PyTorch's; a bar is a family's geometric mean",
        title=f"{run['device']}: {overall_speed(cells):.2f}× over {run['cells'] - unmeasured} cells"
        + (f", and {unmeasured} without a ratio" if unmeasured else ""),
    )
    figure.savefig(path, metadata={"Date": None})
