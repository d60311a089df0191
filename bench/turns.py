"""Runs benchmarks side by side, so that they compile and check their results at once, and are timed alone.

A process prints "turn" and waits for a line before it tunes or times anything, and prints "done" after.
In between, all the others are suspended.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from tables import Row

VARIABLE = "SNUG_BENCH_TURNS"
# For the kernels that a suspended process has queued. The warm-up covers more.
DRAIN_SECONDS = 0.02


@contextmanager
def turn() -> Iterator[None]:
    """A peer's side of it, as `bench::Turn` is snug's."""
    if VARIABLE not in os.environ:
        yield
        return
    print("turn", flush=True)
    sys.stdin.readline()
    try:
        yield
    finally:
        print("done", flush=True)


def card_gib() -> int:
    """Of the smallest card."""
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    return min(map(int, subprocess.check_output(query).split())) // 1024


class Memory:
    """Keeps the processes that run at once within the card. One that is larger runs alone."""

    def __init__(self, gib: int) -> None:
        self.gib, self.used, self.changed = gib, 0, threading.Condition()

    @contextmanager
    def reserved(self, gib: int) -> Iterator[None]:
        with self.changed:
            self.changed.wait_for(lambda: self.used == 0 or self.used + gib <= self.gib)
            self.used += gib
        try:
            yield
        finally:
            with self.changed:
                self.used -= gib
                self.changed.notify_all()


class Processes:
    def __init__(self) -> None:
        self.card = threading.Lock()
        self.groups: set[int] = set()
        self.is_killed = False

    def signal(self, number: signal.Signals, but: int = 0) -> None:
        for group in self.groups - {but}:
            with suppress(ProcessLookupError):
                os.killpg(group, number)

    def kill(self) -> None:
        """Ends them all, and starts no more."""
        self.is_killed = True
        self.signal(signal.SIGKILL)

    def rows_from(self, command: list[str], **environment: str) -> list[Row]:
        """The JSON lines that `command` prints, which are echoed to stderr as they come."""
        with self.card:
            if self.is_killed:
                return []
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | environment | {VARIABLE: "1"},
                start_new_session=True,  # torch.compile has helpers, which must be suspended too.
            )
            self.groups.add(process.pid)
        rows: list[Row] = []
        with process:
            for line in self.lines_of(process):
                print(line, end="", file=sys.stderr, flush=True)
                if line.startswith("{"):
                    rows.append(json.loads(line))
        self.groups.remove(process.pid)
        if process.returncode != 0 and not any("error" in row for row in rows):
            error = f"exit status {process.returncode}"
            rows.append({"workload": Path(command[-1]).name, "variant": "", "error": error})
        return rows

    def lines_of(self, process: "subprocess.Popen[str]") -> Iterator[str]:
        assert process.stdout
        for line in process.stdout:
            if line != "turn\n":
                yield line
                continue
            with self.card:
                self.signal(signal.SIGSTOP, but=process.pid)
                try:
                    time.sleep(DRAIN_SECONDS)
                    with suppress(BrokenPipeError):
                        print(file=process.stdin, flush=True)
                    during = list(takewhile(lambda line: line != "done\n", process.stdout))
                finally:
                    self.signal(signal.SIGCONT)
            yield from during
