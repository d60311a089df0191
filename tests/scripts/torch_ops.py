"""The cases of tests/ops/cases.cpp that PyTorch defines, for compare_ops.py. It is asked only of floats."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right

SAME_NAME = """add subtract multiply divide floor_divide pow atan2 not_equal less less_equal greater
isnan isinf isfinite logical_and logical_or logical_not negative abs square floor ceil trunc round reciprocal
sqrt rsqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh erf sigmoid complex tril
matmul argmin greater_equal"""
SAME_LAYER = "silu linear cross_entropy"


def stepped(optimizer: Any, parameter: Any, grad: Any) -> Any:
    parameter.grad = grad
    optimizer([parameter], lr=0.5, weight_decay=0.25).step()
    return parameter


def clipped(grad: Any) -> Any:
    parameter = torch.zeros_like(grad)
    parameter.grad = grad
    torch.nn.utils.clip_grad_norm_(parameter, 1)
    return parameter.grad


def causal_attention(q: Any, k: Any, v: Any) -> Any:
    mask = causal_lower_right(q.shape[2], k.shape[2])
    return functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


OPS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in SAME_NAME.split()},
    **{name: getattr(functional, name) for name in SAME_LAYER.split()},
    "leaky_relu": lambda x: functional.leaky_relu(x, 0.25),
    "softplus": lambda x: functional.softplus(x, threshold=40),
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "sum_rows": lambda x: x.sum(-1),
    "prod": lambda x: x.prod(-1),
    "mean": lambda x: x.mean(-1),
    "var": lambda x: x.var(-1),
    "logsumexp": lambda x: x.logsumexp(-1),
    "max": lambda x: x.amax(-1),
    "min": lambda x: x.amin(0),
    "argmax": lambda x: x.argmax(-1),
    "softmax_rows": lambda x: x.softmax(-1),
    "softmax_columns": lambda x: x.softmax(0),
    "log_softmax": lambda x: x.log_softmax(-1),
    "layer_norm": lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias, 3),
    "layer_norm_two_axes": lambda x, weight: functional.layer_norm(x, weight.shape, weight),
    "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, 11),
    "cumsum_rows": lambda x: x.cumsum(-1),
    "sort_rows": lambda x: x.sort(stable=True).values,
    "argsort_columns": lambda x: x.argsort(dim=0, descending=True, stable=True),
    "top_k": lambda x: x.topk(2).values,
    "linear_cross_entropy": lambda x, weight, labels: functional.cross_entropy(x @ weight.T, labels),
    "sgd": lambda parameter, grad: stepped(torch.optim.SGD, parameter, grad),
    "adamw": lambda parameter, grad: stepped(torch.optim.AdamW, parameter, grad),
    "clip_grad_norm": clipped,
    "attention": causal_attention,
    "conv1d": lambda x, weight, bias: functional.conv1d(functional.pad(x, (2, 0)), weight, bias),
    "conv2d": lambda x, weight: functional.conv2d(x, weight, padding=1),
    "fft": lambda x: torch.fft.fft(x, norm="forward"),
    "ifft": torch.fft.ifft,
    "rfft": lambda x: torch.fft.rfft(x, norm="forward"),
    "irfft": torch.fft.irfft,
    "fftn": lambda x: torch.fft.fft2(x, norm="forward"),
    "ifftn": torch.fft.ifft2,
    "rfftn": lambda x: torch.fft.rfft2(x, norm="forward"),
    "irfftn": torch.fft.irfft2,
}


def rotary_embedding(x: Any, positions: Any, frequencies: Any) -> Any:
    angles = positions[:, None] * frequencies
    first, second = x.chunk(2, -1)
    return torch.cat(
        [first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], -1
    )


def convolve(x: Any, kernels: Any) -> Any:
    return functional.conv1d(x, kernels.flip(-1)[:, None], padding=kernels.shape[-1] - 1, groups=len(kernels))


# NumPy judges their values.
FOR_DERIVATIVES: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in ["maximum", "minimum", "remainder", "relu", "sign", "clone"]},
    "clip": lambda x: x.clamp(1, 3),
    "where": lambda c, a, b: torch.where(c > 1, a, b),
    "floor_divide": lambda a, b: torch.div(a, b, rounding_mode="floor"),
    "to_f64": torch.clone,
    "broadcast": torch.multiply,
    "permuted_copy": lambda x: x.mT,
    "sum_columns": lambda x: x.sum(0, keepdim=True),
    "sum_all": torch.sum,
    "sum_outer_axes": lambda x: x.sum((0, -1)),
    "take_rows": lambda x, indices: x[indices],
    "take_columns": lambda x, indices: x[:, indices.long()],
    "take_along_axis": lambda x, indices: x.gather(-1, indices.long() % x.shape[-1]),
    "concat": lambda a, b: torch.cat([a, b, a], -1),
    "stack": lambda a, b: torch.stack([a, b], -1),
    "pad": lambda x: functional.pad(x, (0, 2, 1, 0), value=9),
    "pad_edge": lambda x: functional.pad(x, (1, 3, 2, 0), "replicate"),
    "pad_reflect": lambda x: functional.pad(x, (2, 1, 1, 0), "reflect"),
    "pad_wrap": lambda x: functional.pad(x, (3, 1, 0, 1), "circular"),
    "roll": lambda x: x.roll(-17, -1),
    "repeat": lambda x: x.repeat_interleave(2, -1),
    "tile": lambda x: x.tile((2, 1, 2)),
    "upsample_nearest": lambda x: functional.interpolate(x[None], (4, 5))[0],
    "sliding_windows": lambda x: x.unfold(-1, 5, 2)[..., ::2],
    "triu": lambda x: x.triu(1),
    "cumsum_columns": lambda x: x.cumsum(0),
    # Which of equal elements `topk` takes is not defined.
    "top_k": lambda x: x.sort(descending=True, stable=True).values[:, :2],
    "scatter_add": lambda t, indices, values: t.index_add(-1, indices % t.shape[-1], values),
    "matmul_broadcast": torch.matmul,
    "matmul_vector": torch.matmul,
    "rotary_embedding": rotary_embedding,
    "fft_conv": convolve,
    "kernel_spectrum": lambda x, kernels: convolve(x, kernels)[..., : x.shape[-1]],
}


def squares_overflow(_number: int, x: NDArray[Any], *_weights: NDArray[Any]) -> Any:
    return (np.isfinite(x) & np.isinf(x * x)).any()


def power_differs(number: int, base: NDArray[Any], exponent: NDArray[Any]) -> Any:
    by_exponent, mixed = number in (1, 4, 5), number in (3, 4)
    at_pole = (base == 0) & (exponent < 0)
    return ((by_exponent | mixed) & at_pole) | (mixed & ((exponent == 0) | (base < 0)))


# From a derivative's number and the inputs, where it differs from PyTorch's, as docs/pytorch.md says.
DIFFERS: dict[str, Callable[..., Any]] = {
    "abs": lambda _, x: np.isnan(x),
    "atan2": lambda _, y, x: (y * y + x * x == 0) & (np.hypot(y, x) != 0),
    "square": lambda _, x: np.isfinite(x) & np.isinf(2 * x),
    "pow": power_differs,
    "logsumexp": lambda _, x: (x + 1 == x).all(),
    "prod": lambda number, x: number == 1 and np.isinf(x * x).any(-1, keepdims=True),
    "var": lambda _, x: np.isinf(x).any(-1, keepdims=True),
    "layer_norm": squares_overflow,
    "layer_norm_two_axes": squares_overflow,
    "rms_norm": squares_overflow,
}


def derivatives(
    op: str, inputs: list[NDArray[Any]], weights: NDArray[Any], directions: list[NDArray[Any]]
) -> list[Any] | None:
    """Its NaNs are masked, as snug has the limit at many of them."""
    function = FOR_DERIVATIVES.get(op) or OPS.get(op)
    if function is None:
        return None
    operands = [torch.from_numpy(x).requires_grad_(x.dtype.kind == "f") for x in inputs]
    variables = [x for x in operands if x.requires_grad]

    def gradients(y: Any, weight: NDArray[Any]) -> list[Any]:
        if not y.requires_grad:
            return [torch.zeros_like(x) for x in variables]
        found = torch.autograd.grad(
            y, variables, torch.from_numpy(weight), create_graph=True, materialize_grads=True
        )
        return list(found)

    results = gradients(function(*operands), weights)
    for first, direction in list(zip(results, directions, strict=False)):
        results += gradients(first, direction)
    differs: Callable[..., Any] = DIFFERS.get(op, lambda *_: False)
    arrays = [result.numpy(force=True) for result in results]
    return [np.ma.masked_where(np.isnan(x) | differs(i, *inputs), x) for i, x in enumerate(arrays)]


def answer(op: str, inputs: list[NDArray[Any]], _numpy_formula: str) -> Any:
    if op not in OPS or inputs[0].dtype.kind not in "fc":
        return None
    return OPS[op](*map(torch.from_numpy, inputs)).numpy(force=True)
