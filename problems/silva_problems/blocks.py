"""Equilibrium cells as deep models have them: inputs of unit scale, normalisation, convolution, attention.

Their weights are random, not trained, at a gain for which plain iteration takes 20 to 50 steps to 1e-5.
Nothing makes them contract, and below a width of 16 some draws do not.
A width counts features or channels; each row of the state is a whole sample, flattened.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from silva_problems.fixed_points import BATCH, FixedPointProblem, Params
from silva_problems.registry import Array, Namespace, register

Shapes = dict[str, tuple[int, ...]]

IMAGE_SIDE = 8
TOKENS = 16
# Fewer where the width is not a multiple of it.
GROUPS = HEADS = 4


def _layer_norm(xp: Namespace, x: Array) -> Array:
    return xp.group_norm(x.reshape(-1, x.shape[-1]), 1).reshape(x.shape)


def _dense(xp: Namespace, params: tuple[Array, ...], z: Array) -> Array:
    x, up, down = params
    return _layer_norm(xp, x + xp.linear(xp.gelu(xp.linear(z, up)), down))


def _convolutional(xp: Namespace, params: tuple[Array, ...], z: Array) -> Array:
    x, first, second = params
    groups = math.gcd(x.shape[1], GROUPS)
    hidden = xp.gelu(xp.group_norm(xp.conv2d(z.reshape(x.shape), first), groups))
    return xp.group_norm(x + xp.conv2d(hidden, second), groups).reshape(z.shape)


def _attention(xp: Namespace, params: tuple[Array, ...], z: Array) -> Array:
    x, *projections, out, up, down = params
    tokens, heads = z.reshape(x.shape), math.gcd(x.shape[-1], HEADS)
    query, key, value = (
        xp.linear(tokens, weight).reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for weight in projections
    )
    weights = xp.softmax(query @ key.swapaxes(2, 3) / math.sqrt(query.shape[-1]))
    hidden = _layer_norm(xp, x + xp.linear((weights @ value).swapaxes(1, 2).reshape(x.shape), out))
    return _layer_norm(xp, hidden + xp.linear(xp.gelu(xp.linear(hidden, up)), down)).reshape(z.shape)


def _mlp_shapes(d: int) -> Shapes:
    return {"up": (2 * d, d), "down": (d, 2 * d)}


class Block(NamedTuple):
    transition: Callable[..., Array]
    shapes: Callable[[int], Shapes]
    """For a width: that of one sample of x, then those of the weights."""
    gain: float
    equation: str

    def weights(self, rng: np.random.Generator, width: int) -> Params:
        _, *shapes = self.shapes(width).items()
        return {
            key: self.gain * rng.normal(size=shape) / math.sqrt(math.prod(shape[1:])) for key, shape in shapes
        }

    def draw(
        self, rng: np.random.Generator, width: int = 16, batch: int = BATCH
    ) -> tuple[Params, np.ndarray]:
        x = rng.normal(size=(batch, *self.shapes(width)["x"]))
        return {"x": x} | self.weights(rng, width), np.zeros((batch, x[0].size))


BLOCKS = {
    "dense": Block(
        _dense, lambda d: {"x": (d,)} | _mlp_shapes(d), 1.0, "z = norm(x + a two-layer network of z)"
    ),
    "conv": Block(
        _convolutional,
        lambda d: {"x": (d, IMAGE_SIDE, IMAGE_SIDE), "first": (d, d, 3, 3), "second": (d, d, 3, 3)},
        1.0,
        "z = norm(x + conv(gelu(norm(conv z)))) on 8 x 8 images",
    ),
    "attention": Block(
        _attention,
        lambda d: (
            {"x": (TOKENS, d)} | dict.fromkeys(("query", "key", "value", "out"), (d, d)) | _mlp_shapes(d)
        ),
        0.8,
        "a transformer block over 16 tokens, with x injected",
    ),
}

for _kind, _block in BLOCKS.items():
    register(
        FixedPointProblem(
            name=f"{_kind}-block",
            summary=f"{_block.equation}, x of unit scale; any size",
            transition=_block.transition,
            draw=_block.draw,
            in_gate=False,
        )
    )
