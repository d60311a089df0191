"""The vision and audio cases of tests/ops/cases.cpp, for numpy_ops.py."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, signal

Array = NDArray[Any]


def windows(x: Array, sizes: tuple[int, ...], widths: list[tuple[int, int]], fill: float = 0) -> Array:
    """At every position of the last axes, which are padded first."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - len(widths)) + widths, constant_values=fill)
    axes: Any = tuple(range(-len(sizes), 0))
    return np.lib.stride_tricks.sliding_window_view(padded, sizes, axes)


def normalized(x: Array, axes: tuple[int, ...]) -> Any:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 3)


def affine(x: Array, weight: Array, bias: Array) -> Any:
    return x * weight[:, None, None] + bias[:, None, None]


def doubled(x: Array) -> Array:
    before, _, after = np.moveaxis(windows(np.pad(x, [(0, 0)] * 3 + [(1, 1)], "edge"), (3,), []), -1, 0)
    return np.stack([before / 4 + x * 0.75, after / 4 + x * 0.75], -1).reshape(*x.shape[:-1], -1)


def halved(x: Array) -> Any:
    def filtered(t: Array) -> Any:
        return (windows(t, (4,), [(1, 1)])[..., ::2, :] * [1, 3, 3, 1]).sum(-1)

    return filtered(x) / filtered(np.ones_like(x))


def unless_near_special(function: Callable[..., Any]) -> Callable[..., Any]:
    """Whether a tap whose weight is 0 passes on a NaN or an infinity is not defined."""

    def masked(x: Array, *others: Array) -> Any:
        return np.ma.masked_invalid(function(np.where(np.isfinite(x), x, np.nan), *others))

    return masked


def grid_sample(x: Array, grid: Array) -> Array:
    points = np.moveaxis(((grid[..., ::-1] / 16 + 1) * x.shape[2:] - 1) / 2, -1, 1)
    return np.array(
        [
            [ndimage.map_coordinates(plane, at, order=1, mode="grid-constant") for plane in image]
            for image, at in zip(x, points, strict=True)
        ]
    )


def conv_transpose(x: Array, weight: Array) -> Array:
    filters = weight.swapaxes(0, 1)
    return np.array([[sum(map(signal.convolve, image, w)) for w in filters] for image in x])


def spread_out(x: Array) -> Array:
    return np.kron(x, [1, 0])[..., :-1]


def overlap_add(frames: Array) -> Any:
    """For frames of (..., samples, count) that are one sample apart."""
    size = frames.shape[-2]
    widths = [(0, 0)] * (frames.ndim - 2)
    return sum(np.pad(frames[..., i, :], [*widths, (i, size - 1 - i)]) for i in range(size))


def stft(x: Array) -> Any:
    return np.fft.rfft(windows(np.pad(x, [(0, 0), (0, 0), (2, 2)], "reflect"), (4,), [])[..., ::2, :]).mT


def istft(spectrum: Array) -> Any:
    frames = np.fft.irfft(spectrum, axis=-2)
    return overlap_add(frames) / overlap_add(np.ones_like(frames))


VISION_OPS: dict[str, Callable[..., Any]] = {
    "max_pool1d": lambda x: windows(x, (3,), [(1, 1)], -np.inf).max(-1),
    "max_pool2d": lambda x: windows(x, (3, 3), [(1, 1)] * 2, -np.inf).max((-2, -1))[..., ::2, ::2],
    "max_pool3d": lambda x: windows(x, (2, 2), [(0, 1)], -np.inf).max((-2, -1))[..., ::2, ::2],
    "avg_pool1d": lambda x: windows(x, (3,), [(1, 1)]).sum(-1) / np.convolve(np.ones(13), [1, 1, 1], "same"),
    "avg_pool2d": lambda x: windows(x, (2, 2), []).mean((-2, -1))[..., ::2, ::2],
    "avg_pool3d": lambda x: windows(x, (2, 2), []).mean((-2, -1)),
    "adaptive_avg_pool2d": lambda x: windows(x, (4, 4), []).mean((-2, -1))[..., ::3],
    "batch_norm": lambda x, *others: affine(normalized(x, (0, 2, 3)), *others),
    "group_norm": lambda x, *others: affine(normalized(x.reshape(2, 2, -1), (2,)).reshape(x.shape), *others),
    "instance_norm": lambda x: normalized(x, (2, 3)),
    "interpolate_bilinear": unless_near_special(doubled),
    "interpolate_antialias": halved,
    "grid_sample": unless_near_special(grid_sample),
    "unfold": lambda x: np.moveaxis(windows(x, (2, 2), [(1, 1)]), (2, 3), (4, 5)).reshape(2, 12, -1),
    "fold": lambda x: overlap_add(x.reshape(2, 3, 1, 2, -1)),
    "pixel_shuffle": lambda x: x.reshape(2, 2, 2, 2, 3, 5).transpose(0, 1, 4, 2, 5, 3).reshape(2, 2, 6, 10),
    "conv3d": lambda x, w: np.einsum(
        "ncdhwijk,ocijk->nodhw", windows(x, (3, 2, 2), [(1, 1), (0, 0), (0, 0)]), w
    ),
    "conv_transpose1d": lambda x, weight, bias: conv_transpose(x, weight)[..., 1:-1] + bias[:, None],
    "conv_transpose2d": lambda x, weight: conv_transpose(spread_out(x), weight),
    "stft": stft,
    "istft": istft,
}
