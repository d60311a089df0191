#!/usr/bin/env python3
"""Runs snug-bench and torch_peers.py on this machine's GPU, and prints the ratios, budgets and plans."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from tables import SHARED_PEERS, Row, budget_table, is_ours, model_table, plan_table, speed_table

HERE = Path(__file__).resolve().parent
WITHOUT_PEER = {"batch_buckets", "capture", "llama8b_decode", "load_permuted", "planning", "sampling"}


def rows_from(command: list[str], **environment: str) -> list[Row]:
    """The JSON lines that `command` prints, which are echoed to stderr as they come."""
    rows = []
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        for line in process.stdout or ():
            print(line, end="", file=sys.stderr, flush=True)
            if line.startswith("{"):
                rows.append(json.loads(line))
    if process.returncode != 0 and not any("error" in row for row in rows):
        rows.append(
            {"workload": Path(command[-1]).name, "variant": "", "error": f"exit status {process.returncode}"}
        )
    return rows


def run(bench: str, name: str, with_peer: bool) -> list[Row]:
    """Each side has a new process, as what one workload leaves on the card would count against the next."""
    # The planner's own speed is timed once, by the run on the GPU.
    rows = [] if name == "planning" else rows_from([bench, "--plan", name], CUDA_VISIBLE_DEVICES="")
    rows += rows_from([bench, name])
    if with_peer:
        rows += rows_from([sys.executable, str(HERE / "torch_peers.py"), name])
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="all by default")
    parser.add_argument(
        "--bench", default=str(HERE.parent / "build/bench/snug-bench"), help="the snug-bench program"
    )
    parser.add_argument("--save", type=Path, help="a file for all the results, which charts.py reads")
    arguments = parser.parse_args()
    if not Path(arguments.bench).is_file():
        parser.error(f"there is no {arguments.bench}; run ./dev build")

    listed = subprocess.run(
        [arguments.bench, "--list", *arguments.workloads], stdout=subprocess.PIPE, text=True, check=False
    )
    if listed.returncode != 0:
        return listed.returncode
    rows: list[Row] = []
    names = listed.stdout.split()
    for name in names:
        rows += run(arguments.bench, name, name not in WITHOUT_PEER and SHARED_PEERS.get(name) not in names)
        if arguments.save:
            arguments.save.write_text("".join(json.dumps(row) + "\n" for row in rows))
    print(speed_table(rows), budget_table(rows), plan_table(rows), model_table(rows), sep="\n\n")
    return int(any("error" in row and (is_ours(row) or not row["variant"]) for row in rows))


if __name__ == "__main__":
    sys.exit(main())
