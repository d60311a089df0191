"""Checks samples of snug's result against PyTorch's in f64, on the same inputs."""

import math
from collections.abc import Callable

import torch
from sweep.summary import Row
from torch import Tensor

DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i64": torch.int64,
    "i32": torch.int32,
    "i8": torch.int8,
    "u8": torch.uint8,
    "boolean": torch.bool,
    "c64": torch.complex64,
}
# Of the norm of the error, relative to that of the result. f32 has room for a sum of 2^25 terms.
TOLERANCES = {"f64": 1e-9, "f32": 1e-3, "c64": 1e-3, "f16": 4e-3, "bf16": 2e-2}


def put_in_order(t: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    positions = torch.arange(len(indices), device=t.device)
    last = indices.new_full((len(t),), -1).scatter_reduce_(0, indices, positions, "amax")
    return torch.where((last >= 0).view(-1, *[1] * (t.ndim - 1)), values[last], t)


def real_inverse(spectrum: Tensor) -> Tensor:
    spectrum = spectrum.to(torch.complex128, copy=True)
    spectrum.imag[..., 0] = spectrum.imag[..., -1] = 0
    return torch.fft.irfft(spectrum)


# PyTorch leaves open which of repeated indices wins, and what the imaginary parts of a spectrum's ends do.
DEFINED: dict[str, Callable[..., Tensor]] = {
    "index_put": put_in_order,
    "irfft": real_inverse,
    "irfftn": lambda x: real_inverse(torch.fft.ifft(x, dim=-2)),
}


def widened(x: Tensor) -> Tensor:
    """A copy, as some ops write to their inputs."""
    dtype = torch.complex128 if x.is_complex() else torch.float64 if x.is_floating_point() else x.dtype
    return x.to(dtype, memory_format=torch.contiguous_format, copy=True)


def in_f64(function: Callable[..., Tensor], inputs: list[Tensor]) -> Tensor:
    tunes = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = False
    try:
        return function(*map(widened, inputs))
    finally:
        torch.backends.cudnn.benchmark = tunes


def moments_differ(got: Tensor, expected: Tensor) -> bool:
    """By more than six standard errors."""
    return len(got) >= 32 and any(
        not abs(a.mean() - b.mean()) <= 6 * ((a.var() + b.var()) / len(a)).sqrt()
        for a, b in ((got, expected), (got**2, expected**2))
    )


def difference(cell: Row, function: Callable[..., Tensor], inputs: list[Tensor]) -> str | None:
    """What is wrong, if anything. Meta tensors have only a shape."""
    whole = in_f64(DEFINED.get(cell["op"], function), inputs)
    if list(whole.shape) != cell["result"]["shape"]:
        return f"the result's shape is {cell['result']['shape']} instead of {list(whole.shape)}"
    if whole.is_meta:
        return None

    samples, dtype = cell["samples"], cell["result"]["dtype"]
    taken = whole.reshape(-1)[torch.tensor(samples["positions"], device=whole.device)].cpu()
    taken = taken.to(DTYPES[dtype]).to(torch.complex128)
    expected = torch.stack([taken.real, taken.imag])
    got = torch.tensor([list(map(float, samples[part])) for part in ("real", "imag")], dtype=torch.float64)
    if cell["is_random"]:
        return "the result has another distribution" if moments_differ(got[0], expected[0]) else None

    # An op's arithmetic is as coarse as its inputs, but integers must be equal.
    dtypes = [dtype, *(given["dtype"] for given in cell["inputs"])] if dtype in TOLERANCES else []
    tolerance = max((TOLERANCES.get(name, 0) for name in dtypes), default=0)
    is_same = (got == expected) | (got.isnan() & expected.isnan())
    error = float(torch.where(is_same, 0, got - expected).norm())
    size = float(expected.nan_to_num(0, 0, 0).norm())
    if error <= tolerance * size:
        return None
    return f"the result is off by {error / size if size else math.inf:.2g} of its norm, past {tolerance}"
