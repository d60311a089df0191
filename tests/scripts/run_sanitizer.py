"""Runs every GPU test of ordinary size under compute-sanitizer. A report that no test asks for fails it.

Each tool must also report a kernel with a planted fault, eager and captured.
"""

import argparse
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from programs import output_of
from skipping import skip

# For each tool, a fault of faulty_kernel.cpp and how it is reported.
PLANTED = {
    "memcheck": ("overrun", r"Invalid __global__ read"),
    "initcheck": ("unset", r"Uninitialized __global__ memory read"),
    "racecheck": ("race", r"Race reported between"),
}
BATCH_SIZE = 20
# Details are indented further.
FIRST_LINE_OF_REPORT = re.compile(r"========= (?!COMPUTE-SANITIZER|\w+ SUMMARY)(\S.*)")
OUTCOME = re.compile(r"\[ +(OK|SKIPPED|FAILED) +\] (\S+?)(?:, where .*)? \(\d+ ms\)")
# Hazards inside this kernel of cuDNN are counted, and fail nothing. PyTorch's use of it has them too.
INSIDE_CUDNN = re.compile(r"Race reported between \w+ access at cudnn_generated_\w+_sdpa_sm90_flash_bprop_")


@dataclass(frozen=True)
class Special:
    """Tests that need more options, ask for a report, or are beyond a tool."""

    tool: str = ""
    tests: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    expected: str | None = None
    is_left_out: bool = False


THREADED = ("Threads*", "Pools.*Thread*")
SPECIALS = [
    Special("memcheck", ("Memory.MoreThanTheDeviceHas*",), expected=r"cudaErrorMemoryAllocation"),
    # With several threads it makes false reports, hangs or crashes, in programs without snug too.
    Special("initcheck", THREADED, is_left_out=True),
    # The tool waits for the stream, which this test blocks to show that snug does not.
    Special("initcheck", ("Queueing.*",), is_left_out=True),
    # It loses track of launches. It looks only within a block, where the host's threads change nothing.
    Special("racecheck", THREADED, is_left_out=True),
    # Its grids must be as large as they are, and following every block of them takes too long.
    Special("racecheck", ("CuBlasLt.SplitsCallsAtTheGridsLimits*",), ("--racecheck-filter-cluster-id=0",)),
]


@dataclass
class Job:
    """One process under a tool."""

    tool: str
    name: str
    command: list[str]
    tests: list[str] = field(default_factory=list)
    options: tuple[str, ...] = ()
    expected: str | None = None


@dataclass
class Verdict:
    outcomes: Counter[str]
    problems: list[str]
    inside_cudnn: int


def tests_of(program: Path, wanted: str) -> list[str]:
    tests, suite = [], ""
    for line in output_of(program, "--gtest_list_tests", f"--gtest_filter={wanted}").splitlines():
        if line.startswith(" "):
            tests.append(suite + line.split()[0])
        elif line:
            suite = line.split()[0]
    return [test for test in tests if "/gpu" in test and not test.startswith("Large")]


def special_for(tool: str, test: str) -> Special:
    matches = (s for s in SPECIALS if s.tool == tool and any(fnmatch(test, tests) for tests in s.tests))
    return next(matches, Special())


def test_jobs(tool: str, program: Path, tests: list[str]) -> list[Job]:
    groups: dict[Special, list[str]] = {}
    for test in tests:
        groups.setdefault(special_for(tool, test), []).append(test)
    # The tool follows a death test's child only through fork.
    command = [str(program), "--gtest_death_test_use_fork", "--gtest_color=no", "--gtest_brief=0"]
    jobs: list[Job] = []
    for special, group in groups.items():
        count = 0 if special.is_left_out else math.ceil(len(group) / BATCH_SIZE)
        for batch in (group[i::count] for i in range(count)):
            filtered = [*command, f"--gtest_filter={':'.join(batch)}"]
            jobs.append(
                Job(tool, f"{program.name}-{len(jobs)}", filtered, batch, special.options, special.expected)
            )
    return jobs


def planted_jobs(tool: str, program: Path) -> list[Job]:
    fault, report = PLANTED[tool]
    return [
        Job(tool, f"{fault}-{mode}", [str(program), fault, mode], expected=report)
        for mode in ("eager", "captured")
    ]


def judge(job: Job, log: str, status: int | None) -> Verdict:
    """`status` is None if the process ran out of time."""
    reports = FIRST_LINE_OF_REPORT.findall(log)
    asked_for = [report for report in reports if job.expected and re.search(job.expected, report)]
    inside_cudnn = [report for report in reports if INSIDE_CUDNN.search(report)]
    outcomes = {test: outcome for outcome, test in OUTCOME.findall(log)}
    problems = [f"{test} failed" for test, outcome in outcomes.items() if outcome == "FAILED"]
    if job.expected and not asked_for:
        problems.append(f"the tool did not report '{job.expected}'")
    # A planted fault may take its process down, with more reports.
    if job.tests:
        allowed = {*asked_for, *inside_cudnn}
        problems += dict.fromkeys(report for report in reports if report not in allowed)
        if unfinished := [test for test in job.tests if test not in outcomes]:
            problems.append(f"{len(unfinished)} did not finish, from {unfinished[0]} on")
            outcomes |= dict.fromkeys(unfinished, "FAILED")
        if status and not problems:
            problems.append(f"it ended with status {status}")
    if status is None:
        problems.append("it ran out of time")
    return Verdict(Counter(outcomes.values()), problems, len(inside_cudnn))


def run_job(job: Job, arguments: argparse.Namespace) -> Verdict:
    path = arguments.logs / f"{job.tool}-{job.name}.log"
    # Each instance of the tool takes one of these ports, and by default there are ten.
    ports = f"--max-connections={10 + 4 * arguments.jobs}"
    # Past the usual limit, reports that are set aside could hide others.
    limit = ["--print-limit=0"] if job.tool == "racecheck" else []
    command = [arguments.sanitizer, f"--tool={job.tool}", ports, *limit, *job.options, *job.command]
    with path.open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT, start_new_session=True)
        try:
            status = process.wait(arguments.timeout)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            status = None
    verdict = judge(job, path.read_text(errors="replace"), status)
    if verdict.problems:
        print(f"{path}:", *(problem[:200] for problem in verdict.problems[:5]), sep="\n  ", flush=True)
    return verdict


def is_clean(tool: str, tests: dict[Path, list[str]], arguments: argparse.Namespace) -> bool:
    start = time.monotonic()
    jobs = planted_jobs(tool, arguments.programs / "faulty_kernel")
    jobs += [job for program in tests for job in test_jobs(tool, program, tests[program])]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(lambda job: run_job(job, arguments), jobs))
    total = sum((verdict.outcomes for verdict in verdicts), Counter[str]())
    unclean = sum(bool(verdict.problems) for verdict in verdicts)
    left_out = sum(map(len, tests.values())) - sum(len(job.tests) for job in jobs)
    if inside_cudnn := sum(verdict.inside_cudnn for verdict in verdicts):
        print(f"{tool}: set aside {inside_cudnn} report(s) inside cuDNN's attention backward")
    print(
        f"{tool}: {f'NOT CLEAN in {unclean} of {len(jobs)} processes' if unclean else 'clean'};",
        f"{total['OK']} passed, {total['FAILED']} failed, {total['SKIPPED']} skipped, {left_out} left out",
        f"in {time.monotonic() - start:.0f} s",
        flush=True,
    )
    return not unclean


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("programs", type=Path, help="the folder of the test programs, such as build/tests")
    parser.add_argument("--tools", nargs="+", choices=PLANTED, default=list(PLANTED), help="all by default")
    parser.add_argument("--sanitizer", default="compute-sanitizer", help="the one on the PATH by default")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 16), help="processes at a time")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for one process")
    parser.add_argument("--logs", type=Path, help="a folder for the logs; PROGRAMS/sanitizer by default")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not (arguments.programs / "faulty_kernel").is_file():
        parser.error(f"{arguments.programs} has no faulty_kernel; ./dev build makes it")
    arguments.programs = arguments.programs.resolve()
    arguments.logs = arguments.logs or arguments.programs / "sanitizer"
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if int(output_of(arguments.programs / "faulty_kernel", "--count-gpus")) == 0:
        skip("a GPU")
    if shutil.which(arguments.sanitizer) is None:
        skip(arguments.sanitizer)
    version = output_of(arguments.sanitizer, "--version").strip().splitlines()[-1]
    print(version, flush=True)
    if tuple(map(int, re.findall(r"\d+", version))) < (2026, 4):
        print("Versions before 2026.4 make false reports; docs/testing.md says where to get it.", flush=True)
    wanted = os.environ.get("GTEST_FILTER", "*")
    tests = {program: tests_of(program, wanted) for program in sorted(arguments.programs.glob("*_test"))}
    if not any(tests.values()):
        sys.exit(f"no GPU test of ordinary size matches '{wanted}'")
    arguments.logs.mkdir(parents=True, exist_ok=True)
    # One tool at a time, as racecheck's kernels hold the GPU while the host catches up.
    clean = [is_clean(tool, tests, arguments) for tool in arguments.tools]
    return int(not all(clean))


if __name__ == "__main__":
    sys.exit(main())
