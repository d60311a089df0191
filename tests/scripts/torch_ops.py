"""The cases of tests/ops/cases.cpp that PyTorch defines, for compare_ops.py. It is asked only of floats."""

from collections.abc import Callable
from typing import Any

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


def answer(op: str, inputs: list[NDArray[Any]], _numpy_formula: str) -> Any:
    if op not in OPS or inputs[0].dtype.kind not in "fc":
        return None
    return OPS[op](*map(torch.from_numpy, inputs)).numpy(force=True)
