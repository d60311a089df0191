"""Checks the command line of each program that it is given, and the flags that the manual gives them."""

import re
import sys
import unittest
from functools import cache
from pathlib import Path

from check_manual import PAGES, ROOT
from programs import output_of, run

PROGRAMS = {Path(path).name: path for path in sys.argv[1:]}
SCRIPTS = {path.name: path for folder in ("bench", "tests/scripts") for path in (ROOT / folder).glob("*.py")}
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")


@cache
def usage_of(name: str) -> str:
    """For a script it is the source, as it may lack its packages."""
    return output_of(PROGRAMS[name], "--help") if name in PROGRAMS else SCRIPTS[name].read_text()


def commands_in(page: Path) -> list[str]:
    """The lines of its blocks of code, and the code in its sentences."""
    parts = page.read_text().split("```")
    in_blocks = [line for block in parts[1::2] for line in block.splitlines()]
    return in_blocks + [code for prose in parts[::2] for code in re.findall(r"`([^`]+)`", prose)]


class CommandLines(unittest.TestCase):
    def test_each_has_help_and_refuses_an_unknown_flag(self) -> None:
        self.assertGreater(len(PROGRAMS), 10)
        for name, program in PROGRAMS.items():
            with self.subTest(name):
                self.assertIn("--help", usage_of(name))
                # Every required argument is given, or its absence would be the error.
                required = re.findall(r"^ +(\S+) TEXT.* REQUIRED", usage_of(name), re.MULTILINE)
                words = [f"{word}=x" if word.startswith("--") else "x" for word in required]
                refusal = run(program, *words, "--no-such-flag")
                self.assertEqual((refusal.returncode, refusal.stdout), (2, ""))
                self.assertIn("--no-such-flag", refusal.stderr)

    def test_the_commands_of_the_manual_have_the_flags_that_it_gives(self) -> None:
        checked = 0
        for page in PAGES:
            for command in commands_in(page):
                words = command.partition(" #")[0].removeprefix("$ ").removeprefix("python3 ").split()
                name = Path(words[0]).name if words else ""
                if name in PROGRAMS or name in SCRIPTS:
                    given = set(FLAG.findall(" ".join(words)))
                    self.assertLessEqual(given, set(FLAG.findall(usage_of(name))), f"{page.name}: {command}")
                    checked += len(given)
        self.assertGreater(checked, 20)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
