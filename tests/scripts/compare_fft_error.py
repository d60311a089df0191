"""Compares the f32 error of examples/convolve on a GPU with that of PyTorch's FFT on the same GPU.

Usage: compare_fft_error.py PATH_TO_CONVOLVE
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from skipping import skip, skip_unless_imported

with skip_unless_imported():
    import torch
    from convolve_arrays import convolve
    from torch import Tensor

LENGTHS = (256, 1024, 4096, 16384, 65536, 262144)
SAMPLES = 2**19
LARGEST_RATIO = 1.5


def by_torch(signal: Tensor, kernel: Tensor, size: int) -> Tensor:
    spectrum = torch.fft.rfft(signal, n=size) * torch.fft.rfft(kernel / size, n=size)
    return torch.fft.irfft(spectrum, n=size, norm="forward")[..., : signal.shape[-1]].cpu()


def by_snug(signal: Tensor, kernel: Tensor, mode: str) -> Tensor:
    return torch.from_numpy(convolve([sys.argv[1], "--axes", "1"], signal.numpy(), kernel.numpy(), mode))


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if not torch.cuda.is_available():
        skip("a GPU")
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
