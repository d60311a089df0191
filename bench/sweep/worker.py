"""A process that answers a line of JSON with another, and is replaced if it crashes or hangs."""

import json
import os
import subprocess
import threading
from contextlib import suppress

from sweep.summary import Row


class Worker:
    def __init__(self, command: list[str], limit: float, **environment: str) -> None:
        """It is killed if an answer takes more than `limit` seconds."""
        self.command, self.limit, self.environment = command, limit, os.environ | environment
        self.process: subprocess.Popen[str] | None = None

    def ask(self, request: Row) -> Row:
        """A failure of the process is an answer too, with an "error"."""
        process = self.process = self.process or subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=self.environment
        )
        assert process.stdin and process.stdout
        is_late = threading.Event()

        def kill() -> None:
            is_late.set()
            process.kill()

        timer = threading.Timer(self.limit, kill)
        timer.start()
        try:
            with suppress(BrokenPipeError):
                print(json.dumps(request), file=process.stdin, flush=True)
            # A library may print other lines.
            line = next(
                (line for line in process.stdout if line.startswith("{") and line.endswith("\n")), None
            )
            status = None if line else process.wait()
        finally:
            timer.cancel()
        why = f"no answer in {self.limit:g} s" if is_late.is_set() else f"exit status {status}"
        reply: Row = json.loads(line) if line else {"error": why, "restart": True}
        if reply.pop("restart", False) or is_late.is_set():
            self.close()
        return reply

    def close(self) -> None:
        if self.process:
            self.process.kill()
            with suppress(BrokenPipeError):
                self.process.communicate()
        self.process = None
