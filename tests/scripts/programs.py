"""Runs the programs that the scripts check."""

import subprocess
import tempfile
import unittest
from pathlib import Path


def run(*words: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([str(word) for word in words], capture_output=True, text=True, check=False)


def output_of(*words: object) -> str:
    """Raises, with what the program said, if it fails."""
    result = run(*words)
    if result.returncode != 0:
        raise RuntimeError(
            f"{words[0]} ended with status {result.returncode}:\n{result.stdout}{result.stderr}"
        )
    return result.stdout


class TestInFolder(unittest.TestCase):
    """Each test has an empty folder."""

    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
