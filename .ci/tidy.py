"""Runs clang-tidy on the project's files in a build, with their headers."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Clang cannot read GCC's precompiled headers.
PRECOMPILED_HEADER = re.compile(r" -include \S*cmake_pch\.hxx")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("paths", type=Path, nargs="*", default=[Path()], help="only these files and folders")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()

    commands = json.loads((arguments.build / "compile_commands.json").read_text())
    for entry in commands:
        entry["command"] = PRECOMPILED_HEADER.sub("", entry["command"])
    sources = {
        source
        for source in (Path(entry["file"]).resolve() for entry in commands)
        if any(source.is_relative_to(path.resolve()) for path in arguments.paths)
        and not source.is_relative_to(arguments.build.resolve())
    }
    if not sources:
        parser.error("the build has no such files")

    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(arguments.jobs) as pool:
        Path(database, "compile_commands.json").write_text(json.dumps(commands))

        def is_clean(source: Path) -> bool:
            command = ["clang-tidy", "--quiet", "-p", database, "--extra-arg=-w", str(source)]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
            return result.returncode == 0

        # The largest first, so that no core is left alone with one at the end.
        clean = sum(pool.map(is_clean, sorted(sources, key=lambda source: -source.stat().st_size)))

    print(f"clang-tidy: {clean} of {len(sources)} files are clean")
    return 0 if clean == len(sources) else 1


if __name__ == "__main__":
    sys.exit(main())
