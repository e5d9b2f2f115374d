"""The neural-network layers that equations find in `xp`, beside the array API.

Those here are analytic, so that references can run them on complex NumPy arrays. A framework puts its own
kernels in their place, which are what a user's model would call.
"""

from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

Array = Any
NORM_EPSILON = 1e-5


def linear(xp: Any, x: Array, weight: Array, bias: Array | None = None) -> Array:
    return x @ weight.T if bias is None else x @ weight.T + bias


def gelu(xp: Any, x: Array) -> Array:
    from scipy.special import erf

    return x * (1 + erf(x / np.sqrt(2))) / 2


def sigmoid(xp: Any, x: Array) -> Array:
    return 1 / (1 + xp.exp(-x))


def softmax(xp: Any, x: Array) -> Array:
    """Over the last axis."""
    weights = xp.exp(x - x.real.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def conv2d(xp: Any, x: Array, kernel: Array) -> Array:
    """Images (batch, channels, h, w) and a kernel (out, channels, k, k), k odd, padded to keep their size."""
    reach = kernel.shape[-1] // 2
    padded = np.pad(x, [(0, 0), (0, 0), (reach, reach), (reach, reach)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[-2:], axis=(2, 3))
    return np.moveaxis(np.tensordot(windows, kernel, axes=((1, 4, 5), (1, 2, 3))), -1, 1)


def group_norm(xp: Any, x: Array, groups: int) -> Array:
    """Zero mean and unit variance in each sample's `groups` of channels, the second axis."""
    grouped = x.reshape(x.shape[0], groups, -1)
    centred = grouped - grouped.mean(axis=-1, keepdims=True)
    return (centred / xp.sqrt((centred * centred).mean(axis=-1, keepdims=True) + NORM_EPSILON)).reshape(
        x.shape
    )


LAYERS = (linear, gelu, sigmoid, softmax, conv2d, group_norm)


def with_layers(namespace: ModuleType, **kernels: Any) -> Any:
    """A copy of `namespace` that also has the `LAYERS`, with `kernels` in place of those of their names."""
    xp = ModuleType(namespace.__name__)
    vars(xp).update(
        vars(namespace), **{layer.__name__: partial(layer, namespace) for layer in LAYERS} | kernels
    )
    return xp
