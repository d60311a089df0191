"""Runs clang-tidy on the project's files in a build, with their headers.

Most of clang-tidy's time goes to the system's headers, so files with the same flags are first checked as one
source that includes them all. Their private names may clash there, so a file that is blamed for anything is
checked again alone, and only that result counts for it.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BATCH_SIZE = 20

# The output, the input, and a precompiled header, as Clang cannot read GCC's.
NOT_FLAGS = re.compile(r' -(o|c) ("[^"]*"|\S+)| -include ("[^"]*cmake_pch\.hxx"|\S*cmake_pch\.hxx)')
START_OF_ERROR = re.compile(r"^(?=(?:.*:\d+:\d+: )?error: )", re.MULTILINE)
ENDS_PRIVATE = re.compile(r"\n}  // namespace\n}  // namespace \S+\n\Z")
IN_A_HEADER = re.compile(r".*\.h:\d+:\d+: error: ")


def sources_by_flags(build: Path, paths: list[Path]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if not source.is_relative_to(build) and any(source.is_relative_to(path.resolve()) for path in paths):
            groups[NOT_FLAGS.sub("", entry["command"])].append(source)
    return groups


def findings(source: Path, command: str, build: Path) -> list[str]:
    flags = [*shlex.split(command)[1:], "-w", "-ferror-limit=0"]
    tidy = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(source), "--", *flags]
    result = subprocess.run(tidy, cwd=build, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return []
    errors = [error.strip() for error in START_OF_ERROR.split(result.stdout) if error.strip()]
    return errors or [f"clang-tidy failed: {result.stderr}"]


def isolated(source: Path, scratch: Path, number: int) -> Path:
    """A file with only private names, as a test is, keeps them to itself in a copy."""
    text = source.read_text()
    if text.count("\nnamespace {\n") != 1 or not ENDS_PRIVATE.search(text):
        return source
    copy = scratch / source.relative_to(ROOT)
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_text(text.replace("\nnamespace {\n", f"\nnamespace file_{number} {{\n"))
    return copy


def check(batch: list[Path], command: str, build: Path) -> set[str]:
    if len(batch) == 1:
        return set(findings(batch[0], command, build))
    with tempfile.TemporaryDirectory() as scratch:
        parts = {isolated(source, Path(scratch), number): source for number, source in enumerate(batch)}
        whole = Path(scratch, "whole.cpp")
        whole.write_text("".join(f'#include "{part}"  // NOLINT(*-suspicious-include)\n' for part in parts))
        beside_originals = shlex.join(f"-iquote{source.parent}" for source in batch)
        errors = findings(whole, f"{command} {beside_originals}", build)

    # After a clash, findings in headers may be false. After a missing file, nothing more was read.
    compiles = not any("[clang-diagnostic-error]" in error for error in errors)
    found = set(filter(IN_A_HEADER.match, errors)) if compiles else set()
    blamed = set(batch) if any("file not found" in error for error in errors) else set()
    for error in set(errors) - found:
        named = {error.index(f"{part}:"): source for part, source in parts.items() if f"{part}:" in error}
        blamed.update([named[min(named)]] if named else batch)
    return found.union(*(findings(source, command, build) for source in blamed))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT], help="only these files and folders")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    build = arguments.build.resolve()

    groups = sources_by_flags(build, arguments.paths)
    if not groups:
        parser.error("the build has no such files")
    batches = [
        (sources[first : first + BATCH_SIZE], command)
        for command, sources in groups.items()
        for first in range(0, len(sources), BATCH_SIZE)
    ]

    shown: set[str] = set()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for found in pool.map(lambda batch: check(batch[0], batch[1], build), batches):
            for finding in sorted(found - shown):
                print(finding, flush=True)
            shown |= found
    print(f"clang-tidy: {len(shown)} findings in {sum(map(len, groups.values()))} files")
    return 1 if shown else 0


if __name__ == "__main__":
    sys.exit(main())
