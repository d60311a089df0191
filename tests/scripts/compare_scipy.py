"""Compares examples/convolve with scipy.signal.fftconvolve, in every mode, on awkward sizes.

Usage: compare_scipy.py PATH_TO_CONVOLVE [ITS FLAGS ...]
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Literal

from skipping import skip_unless_imported

with skip_unless_imported():
    import numpy as np
    from convolve_arrays import convolve
    from numpy.typing import NDArray
    from scipy.signal import fftconvolve

Shape = tuple[int, ...]
Mode = Literal["full", "same", "valid", "causal", "circular"]
Array = NDArray[np.float64]

MODES: tuple[Mode, ...] = ("full", "same", "valid", "causal", "circular")
CASES: tuple[tuple[Shape, Shape, str], ...] = (
    ((1,), (1,), "float64"),
    ((1,), (5,), "float32"),
    ((131,), (1,), "float32"),
    ((131,), (17,), "float64"),
    ((9,), (22,), "float32"),
    ((10007,), (4099,), "float32"),
    ((13, 1), (5, 3), "float32"),
    ((31, 17), (7, 4), "float64"),
    ((5, 7, 11), (3, 1, 2), "float32"),
)
ROUNDINGS = 48


def expected(signal: Array, kernel: Array, mode: Mode) -> Array:
    if mode not in ("causal", "circular"):
        return np.asarray(fftconvolve(signal, kernel, mode))
    # SciPy lacks these two, which are parts of its full result.
    repeats = 2 if mode == "circular" else 1
    full = fftconvolve(np.tile(signal, (repeats,) * signal.ndim), kernel)
    return np.asarray(full[tuple(slice((repeats - 1) * n, repeats * n) for n in signal.shape)])


def check(case: tuple[Shape, Shape, str], mode: Mode) -> bool:
    signal_shape, kernel_shape, dtype = case
    random = np.random.default_rng(0)
    signal, kernel = (random.standard_normal(shape).astype(dtype) for shape in (signal_shape, kernel_shape))
    got = convolve(sys.argv[1:], signal, kernel, mode)
    want = expected(signal.astype(np.float64), kernel.astype(np.float64), mode)
    typical = np.sqrt(min(signal.size, kernel.size))
    roundings = (
        np.abs(got - want).max() / typical / np.finfo(dtype).eps if got.shape == want.shape else np.inf
    )
    print(f"{signal_shape} * {kernel_shape} {dtype} {mode}: {roundings:.1f} roundings")
    return bool(roundings <= ROUNDINGS)


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    runs = [
        (case, mode)
        for case, mode in product(CASES, MODES)
        if mode != "circular" or all(k <= n for n, k in zip(case[0], case[1], strict=True))
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = sum(pool.map(lambda run: check(*run), runs))
    print(f"{passed} of {len(runs)} agree with SciPy")
    return 0 if passed == len(runs) else 1


if __name__ == "__main__":
    sys.exit(main())
