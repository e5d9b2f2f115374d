"""The trained model, z = tanh(A z + a t/T + b) with a linear readout, on one flat vector of weights."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any
Shapes = dict[str, tuple[int, ...]]

HIDDEN = 16


def unpack(weights: Array, shapes: Shapes) -> dict[str, Array]:
    """Split the last axis into named blocks; a leading axis gives each row its own weights."""
    blocks, start = {}, 0
    for name, shape in shapes.items():
        blocks[name] = weights[..., start : start + math.prod(shape)].reshape((*weights.shape[:-1], *shape))
        start += math.prod(shape)
    return blocks


def pack(blocks: dict[str, np.ndarray], shapes: Shapes) -> np.ndarray:
    return np.concatenate([blocks[name].ravel() for name in shapes])


def chebyshev(count: int) -> np.ndarray:
    """Points from 0 to 1 that crowd towards the ends, where an even grid lets the error grow."""
    return (1 - np.cos(np.linspace(0, np.pi, count))) / 2


def _times(matrix: Array, rows: Array) -> Array:
    return rows @ matrix.T if matrix.ndim == 2 else (matrix * rows[:, None, :]).sum(-1)


@dataclass(frozen=True)
class Model:
    """Each of the two linear maps into the state has its own bias, as in the PIDEQ paper's 52 parameters."""

    width: int
    outputs: int
    span: tuple[float, float]

    @property
    def shapes(self) -> Shapes:
        d, n = self.width, self.outputs
        return {"A": (d, d), "state_bias": (d,), "a": (d,), "time_bias": (d,), "C": (n, d), "c": (n,)}

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """A contraction to begin with. NumPy draws it, so a seed means the same on both backends."""
        spreads = {
            "A": 0.2 / self.width**0.5,
            "state_bias": 0.35,
            "a": 1,
            "time_bias": 0.35,
            "C": 0.1,
            "c": 0,
        }
        return _draw(rng, self.shapes, spreads)

    def functions(self, xp: Any, weights: Array) -> dict[str, Any]:
        w, (start, end) = unpack(weights, self.shapes), self.span
        rate = w["a"] / (end - start)
        bias = w["state_bias"] + w["time_bias"] - rate * start
        return {
            "transition": lambda z, t: xp.tanh(_times(w["A"], z) + rate * t + bias),
            "readout": lambda z: _times(w["C"], z) + w["c"],
        }


@dataclass(frozen=True)
class Discriminator:
    inputs: int

    @property
    def shapes(self) -> Shapes:
        return {"inner": (HIDDEN, self.inputs), "bias": (HIDDEN,), "outer": (1, HIDDEN), "offset": (1,)}

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return _draw(rng, self.shapes, {"inner": 3, "bias": 1, "outer": 0.1, "offset": 0})

    def function(self, xp: Any, weights: Array) -> Any:
        w = unpack(weights, self.shapes)

        def logits(rows: Array) -> Array:
            # A smooth absolute value: a saturating unit would leave a far-off model without a gradient.
            hidden = xp.sqrt(1 + (_times(w["inner"], rows) + w["bias"]) ** 2)
            return _times(w["outer"], hidden) + w["offset"]

        return logits


def _draw(rng: np.random.Generator, shapes: Shapes, spreads: dict[str, float]) -> np.ndarray:
    return np.concatenate([rng.normal(0, spreads[name], math.prod(shape)) for name, shape in shapes.items()])
