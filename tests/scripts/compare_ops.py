"""A second opinion on the reference: each case of tests/ops/cases.cpp against NumPy and SciPy, or PyTorch.

The peer computes floats in double. Its result is rounded to snug's dtype, and must then be within the case's
tolerance. Integers must be equal, and so must the sign of an elementwise zero. PyTorch is also asked for the
first and second derivatives at each case's hard points.
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from skipping import skip_unless_imported

with skip_unless_imported():
    import numpy as np
    from numpy.typing import NDArray
    from safetensors import safe_open

# The gap above 1, the gap above 0 and the largest value.
FLOATS = {
    "f64": (2.0**-52, 2.0**-1074, sys.float_info.max),
    "f32": (2.0**-23, 2.0**-149, float.fromhex("0x1.fffffep127")),
    "f16": (2.0**-10, 2.0**-24, 65504.0),
    "bf16": (2.0**-7, 2.0**-133, float.fromhex("0x1.fep127")),
}
FLOATS["c64"] = FLOATS["f32"]


def widened(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype({"f": np.float64, "c": np.complex128}.get(array.dtype.kind, array.dtype))


def is_wrong(got: NDArray[Any], expected: NDArray[Any], tolerance: str) -> NDArray[Any]:
    """For each element. It is the rule of `Tolerance` in tests/support/compare.h."""
    dtype, roundings, given_scale = tolerance.split()
    if dtype not in FLOATS:
        return np.asarray(got != expected.astype(got.dtype))
    if dtype == "c64":
        got, expected = (np.stack([z.real, z.imag], -1) for z in (got, expected))
    storing, smallest, largest = FLOATS[dtype]
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    expected = np.where(abs(expected) > largest * (1 + storing / 4), expected * np.inf, expected)
    finite = expected[np.isfinite(expected)]
    scale = float(given_scale)
    if scale < 0:
        scale = float(np.hypot.reduce(finite / np.sqrt(finite.size), initial=0))
    computing = float(roundings) * min(storing, FLOATS["f32"][0])
    allowed = np.maximum(storing * abs(expected), smallest) + computing * np.maximum(abs(expected), scale)
    close = np.isfinite(expected) & (abs(got - expected) <= allowed)
    right = close | (got == expected) | (np.isnan(got) & np.isnan(expected))
    other_zero = (got == 0) & (expected == 0) & (np.signbit(got) != np.signbit(expected))
    return np.asarray(~right | (other_zero & (scale == 0)))


def compare(path: Path, answer: Callable[[str, list[NDArray[Any]], str], Any]) -> bool:
    """`answer` gives None where the peer has no such op, and masks the elements that it does not define."""
    ops: set[str] = set()
    unanswered: set[str] = set()
    runs = failures = 0
    with safe_open(path, "np") as file:
        names = set(file.keys())
        for run, description in sorted(file.metadata().items()):
            op, kind, _ = run.split()
            if kind == "derivatives":
                continue
            tolerance, _, formula = description.partition(";")
            inputs = [widened(file.get_tensor(f"{run}/{i}")) for i in range(8) if f"{run}/{i}" in names]
            expected = answer(op, [x.copy() for x in inputs], formula)
            if expected is None:
                unanswered.add(op)
                continue
            ops.add(op)
            runs += 1
            got = file.get_tensor(f"{run}/result")
            if got.shape != np.shape(expected):
                failures += 1
                print(f"{run}: the shape is {got.shape} instead of {np.shape(expected)}")
                continue
            values = np.ma.getdata(expected)
            wrong = is_wrong(got, values, tolerance)
            wrong = (wrong.any(-1) if wrong.ndim > got.ndim else wrong) & ~np.ma.getmaskarray(expected)
            if wrong.any():
                failures += 1
                at = tuple(np.argwhere(wrong)[0])
                operands = [x[at].item() for x in inputs if x.shape == got.shape]
                print(f"{run}: {wrong.sum()} wrong, such as {got[at]} instead of {values[at]} for {operands}")
    print(f"{runs - failures} of {runs} runs of {len(ops)} ops agree")
    if unanswered - ops:
        print("not compared:", ", ".join(sorted(unanswered - ops)))
    return runs > 0 and failures == 0


def compare_derivatives(path: Path, answer: Callable[..., list[Any] | None]) -> bool:
    """`answer` takes what `derivatives` of tests/ops/cases.h does, and otherwise is as for `compare`."""
    unanswered: set[str] = set()
    compared = failures = 0
    with safe_open(path, "np") as file:
        names = set(file.keys())

        def numbered(prefix: str) -> list[NDArray[Any]]:
            return [file.get_tensor(f"{prefix}/{i}") for i in range(16) if f"{prefix}/{i}" in names]

        for run, tolerances in sorted(file.metadata().items()):
            op, kind, _ = run.split()
            if kind != "derivatives":
                continue
            inputs, directions, ours = (numbered(run + part) for part in ("", "/direction", "/derivative"))
            has_second = len(ours) > len(directions)
            theirs = answer(op, inputs, file.get_tensor(f"{run}/weights"), directions if has_second else [])
            if theirs is None:
                unanswered.add(op)
                continue
            for i, (got, expected) in enumerate(zip(ours, theirs, strict=True)):
                values, is_defined = np.ma.getdata(expected), ~np.ma.getmaskarray(expected)
                wrong = is_wrong(got, values, tolerances.split(";")[i]) & is_defined
                compared += is_defined.sum()
                if wrong.any():
                    failures += 1
                    at = tuple(np.argwhere(wrong)[0])
                    operands = [x[at].item() for x in inputs if x.shape == got.shape]
                    print(f"{run} {i}: {wrong.sum()} wrong, as {got[at]} for {values[at]} at {operands}")
    print(f"{compared} elements of derivatives were compared, and {failures} derivatives differ")
    if unanswered:
        print("not compared:", ", ".join(sorted(unanswered)))
    return compared > 0 and failures == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the build's tests/write_cases")
    parser.add_argument("--peer", choices=["numpy", "torch"], default="numpy")
    arguments = parser.parse_args()
    with skip_unless_imported():
        peer = importlib.import_module(f"{arguments.peer}_ops")
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        path = Path(folder) / "cases.safetensors"
        subprocess.run([arguments.program, path], check=True)
        agrees = compare(path, peer.answer)
        if arguments.peer == "torch":
            agrees &= compare_derivatives(path, peer.derivatives)
        sys.exit(0 if agrees else 1)


if __name__ == "__main__":
    main()
