"""Runs bench/run_sweep.py without a GPU: every cell at its small size, and the plans of the full ones."""

import json
import sys
import unittest
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from programs import TestInFolder, output_of, run
from skipping import skip

if not find_spec("torch"):
    skip("the Python package torch")

BENCH = Path(__file__).resolve().parents[2] / "bench"
PROGRAM = sys.argv[1]

# It stands for snug-sweep, and spoils some of its answers.
FAULTY = """#!{python}
import json, os, subprocess, sys
if "--list" in sys.argv:
    os.execv({program!r}, sys.argv)
pipe = subprocess.PIPE
real = subprocess.Popen([{program!r}, *sys.argv[1:]], stdin=pipe, stdout=pipe, text=True)
others = {{"cos": "tanh/f32/rows", "rand": "randn/f32/rows", "tan": "?"}}
for line in sys.stdin:
    request = json.loads(line)
    op = request["cell"].partition("/")[0]
    if op == "sin":
        os._exit(3)
    request["cell"] = others.get(op, request["cell"])
    print(json.dumps(request), file=real.stdin, flush=True)
    reply = json.loads(real.stdout.readline())
    if op == "argmax":
        reply["samples"]["real"][-1] += "1"
    if op == "max":
        reply["result"]["shape"] += [1]
    if op == "softplus":
        reply["samples"]["real"][0] = "nan"
    print(json.dumps(reply), flush=True)
"""


class Sweep(TestInFolder):
    def setUp(self) -> None:
        super().setUp()
        self.saved = self.folder / "rows.jsonl"

    def sweep(self, *words: str, program: str = PROGRAM) -> tuple[int, str, dict[str, Any]]:
        """The exit status, the summary, and the cells' rows by name."""
        done = run(sys.executable, BENCH / "run_sweep.py", "--program", program, "--save", self.saved, *words)
        self.assertTrue(done.stdout, done.stderr)
        _, *cells = map(json.loads, self.saved.read_text().splitlines())
        return done.returncode, done.stdout, {cell["cell"]: cell for cell in cells}

    def test_the_grid_keeps_every_committed_cell(self) -> None:
        committed = set((BENCH / "sweep/grid.txt").read_text().splitlines())
        self.assertGreater(len(committed), 1000)
        self.assertEqual(committed - set(output_of(PROGRAM, "--list").splitlines()), set())

    def test_each_cell_agrees_with_pytorch_and_is_timed(self) -> None:
        status, summary, cells = self.sweep("--small")
        self.assertEqual({name: cell["error"] for name, cell in cells.items() if "error" in cell}, {})
        self.assertEqual(status, 0)
        self.assertEqual(list(cells), [line.split()[0] for line in output_of(PROGRAM, "--list").splitlines()])
        self.assertGreater(sum("speed" in cell for cell in cells.values()), 1000)
        for cell in cells.values():
            self.assertTrue(0 < cell["snug"]["min_ms"] <= cell["snug"]["ms"] <= cell["snug"]["max_ms"])
            self.assertGreater(cell["roofline_ms"], 0)
        self.assertIn("Geometric mean", summary)

    def test_each_full_cell_plans_and_has_the_shape_of_pytorchs(self) -> None:
        status, _, cells = self.sweep("--plan")
        self.assertEqual({name: cell["error"] for name, cell in cells.items() if "error" in cell}, {})
        self.assertEqual(status, 0)
        self.assertEqual(cells["add/f32/rows"]["bytes"], 3 * 2**27)
        self.assertEqual(cells["matmul/bf16/rows"]["flops"], 2 * 4096**3)

    def test_a_cell_that_fails_is_reported_without_a_time_and_the_rest_run(self) -> None:
        faulty = self.folder / "faulty"
        faulty.write_text(FAULTY.format(python=sys.executable, program=PROGRAM))
        faulty.chmod(0o755)
        reasons = {
            "sin": "exit status 3",
            "cos": "is off by",
            "tan": "no such cell",
            "softplus": "is off by",
            "max": "shape",
            "argmax": "is off by",
            "rand": "distribution",
        }
        status, summary, cells = self.sweep(
            "--small", f"^({'|'.join(reasons)}|erf)/f32/rows", program=str(faulty)
        )
        self.assertEqual(status, 1)
        self.assertIn("speed", cells["erf/f32/rows"])
        for op, reason in reasons.items():
            self.assertIn(reason, cells[f"{op}/f32/rows"]["error"])
            self.assertNotIn("snug", cells[f"{op}/f32/rows"])
            self.assertIn(f"{op}/f32/rows: ", summary)

    def test_a_side_that_hangs_is_replaced(self) -> None:
        sys.path.append(str(BENCH))
        from sweep.worker import Worker

        echo = (
            "import sys, time\nfor line in sys.stdin: time.sleep(99 * ('hang' in line)); print(line, end='')"
        )
        worker = Worker([sys.executable, "-u", "-c", echo], limit=0.2)
        self.addCleanup(worker.close)
        self.assertEqual(worker.ask({"hang": 1}), {"error": "no answer in 0.2 s"})
        worker.limit = 60
        self.assertEqual(worker.ask({"next": 2}), {"next": 2})

    def test_families_weigh_the_same_and_cliffs_are_listed(self) -> None:
        def cell(name: str, family: str, speed: float) -> dict[str, Any]:
            times = {"snug": {"ms": 1}, "pytorch": {"ms": speed, "eager": False}, "roofline_ms": 0.5}
            return {"cell": name, "family": family, "speed": speed, "implementations": [], **times}

        fast = [cell(f"fast{i}", "many", 8) for i in range(9)]
        rows = [{"device": "card", "cells": 11}, *fast, cell("slow", "one", 0.5)]
        self.saved.write_text("".join(json.dumps(row) + "\n" for row in rows))
        done = run(sys.executable, BENCH / "run_sweep.py", "--load", self.saved)
        self.assertEqual(done.returncode, 1)
        for text in ("families: 2.00×", "Under 0.8×: 1\n   0.50×  slow", "1 were not run"):
            self.assertIn(text, done.stdout)


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
