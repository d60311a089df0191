"""Compares the f32 error of examples/convolve on a GPU with that of PyTorch's FFT on the same GPU.

Usage: compare_fft_error.py PATH_TO_CONVOLVE
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

try:
    import numpy as np
    import torch
    from torch import Tensor
except ImportError as error:
    print(f"it needs the Python package {error.name}")
    sys.exit(77)

LENGTHS = (256, 1024, 4096, 16384, 65536, 262144)
SAMPLES = 2**19
LARGEST_RATIO = 1.5


def by_torch(signal: Tensor, kernel: Tensor, size: int) -> Tensor:
    spectrum = torch.fft.rfft(signal, n=size) * torch.fft.rfft(kernel / size, n=size)
    return torch.fft.irfft(spectrum, n=size, norm="forward")[..., : signal.shape[-1]].cpu()


def by_snug(signal: Tensor, kernel: Tensor, mode: str) -> Tensor:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{name}.npy" for name in ("signal", "kernel", "output")]
        np.save(paths[0], signal.numpy())
        np.save(paths[1], kernel.numpy())
        subprocess.run([sys.argv[1], "--axes", "1", "--mode", mode, *paths], check=True, capture_output=True)
        return torch.from_numpy(np.load(paths[2]))


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if not torch.cuda.is_available():
        print("it needs a GPU")
        return 77
    torch.manual_seed(0)
    cases = [
        (torch.randn(SAMPLES // length, length), torch.randn(SAMPLES // length, length), mode)
        for length, mode in product(LENGTHS, ("circular", "causal"))
    ]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda case: by_snug(*case), cases))

    passed = True
    for (signal, kernel, mode), result in zip(cases, results, strict=True):
        length = signal.shape[-1]
        size = length if mode == "circular" else 2 * length
        exact = by_torch(signal.double(), kernel.double(), size)
        ours, theirs = (
            float((y - exact).norm() / exact.norm())
            for y in (result, by_torch(signal.cuda(), kernel.cuda(), size))
        )
        print(f"{length:6} {mode:8} snug {ours:.2e}  PyTorch {theirs:.2e}  ratio {ours / theirs:.2f}")
        passed &= ours <= LARGEST_RATIO * theirs
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
