#!/usr/bin/env python3
"""Runs snug-bench and torch_peers.py on this machine's GPU, and prints the table of ratios."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
WITHOUT_PEER = {"batch_buckets", "capture", "load_permuted", "sampling"}
Row = dict[str, Any]


def rows_from(command: list[str]) -> list[Row]:
    """The JSON lines that `command` prints, which are echoed to stderr as they come."""
    rows = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            print(line, end="", file=sys.stderr, flush=True)
            if line.startswith("{"):
                rows.append(json.loads(line))
    if process.returncode != 0 and not any("error" in row for row in rows):
        rows.append(
            {"workload": Path(command[-1]).name, "variant": "", "error": f"exit status {process.returncode}"}
        )
    return rows


def memory(row: Row) -> int:
    """The peak, except that a CUDA graph's temporaries show only in what PyTorch has reserved."""
    return int(row["reserved_MiB"] if "graph" in row["variant"] or "peak_MiB" not in row else row["peak_MiB"])


def table_line(ours: Row, peers: list[Row]) -> list[str]:
    name = ours["workload"] + ours["variant"].removeprefix("snug")
    if "error" in ours:
        return [name, f"failed: {ours['error']}"]
    rivals = [row for row in peers if row["workload"] == ours["workload"] and "error" not in row]
    if same_work := [row for row in rivals if ours["variant"].endswith(row["variant"])]:
        rivals = same_work
    cells = [name, f"{ours['ms']:.4g}" if "ms" in ours else "", "", "", "", f"{memory(ours):,}", ""]
    if rivals:
        cells[6] = f"{min(map(memory, rivals)):,}"
    if rivals and "ms" in ours:
        fastest = min(rivals, key=lambda row: float(row["ms"]))
        cells[2:5] = f"{fastest['ms']:.4g}", fastest["variant"], f"{fastest['ms'] / ours['ms']:.2f}×"
    return cells


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="all by default")
    parser.add_argument(
        "--bench", default=str(HERE.parent / "build/bench/snug-bench"), help="the snug-bench program"
    )
    arguments = parser.parse_args()
    if not Path(arguments.bench).is_file():
        parser.error(f"there is no {arguments.bench}; run ./dev build")

    listed = subprocess.run(
        [arguments.bench, "--list", *arguments.workloads], stdout=subprocess.PIPE, text=True, check=False
    )
    if listed.returncode != 0:
        return listed.returncode
    names = listed.stdout.split()
    ours = rows_from([arguments.bench, *names])
    with_peer = [name for name in names if name not in WITHOUT_PEER]
    peers = rows_from([sys.executable, str(HERE / "torch_peers.py"), *with_peer]) if with_peer else []

    header = [
        "Workload",
        "snug ms",
        "PyTorch ms",
        "Its fastest variant",
        "Speed",
        "snug MiB",
        "PyTorch's least MiB",
    ]
    for cells in (header, ["---"] * len(header), *(table_line(row, peers) for row in ours)):
        print("| " + " | ".join(cells) + " |")
    return int(
        any("error" in row for row in ours) or any("error" in row and not row["variant"] for row in peers)
    )


if __name__ == "__main__":
    sys.exit(main())
