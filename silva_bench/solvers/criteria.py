"""When a residual counts as zero. Every rule is relative, so it holds at any scale."""

import functools

import numpy as np

from silva_bench.backends import Array, Backend

ROUNDING_FLOOR = 8
"""In units of eps: no tolerance is tighter."""
STALLED_FLOOR = 64
"""In units of eps: what is accepted once the residual has stopped falling."""
ENTRY_FLOOR = 16
"""The rounding floor of one entry, in eps times its terms: twice a norm's, since the worst must meet it."""
ENTRY_ERROR = 100
"""Under the default tolerance, the largest error of an entry, in tolerances times that entry."""
LEAST_CONDITION = 10
"""An error is taken to be at least this many residuals, since a slow mode can hide behind faster ones."""
NEGLIGIBLE = 1e-25
"""An entry below this share of its row's largest is zero. Else a diffusion would be followed to underflow."""


def epsilon(be: Backend, like: Array) -> float:
    return float(be.xp.finfo(like.dtype).eps)


def tolerance(be: Backend, tol: float | Array | None, like: Array) -> float:
    """The requested tolerance, or the dtype's default."""
    return tol if tol is not None else 1e-10 if epsilon(be, like) < 1e-10 else 1e-6


@functools.lru_cache(maxsize=16)
def irregular(width: int) -> np.ndarray:
    generator = np.random.default_rng(0)
    return generator.choice([-1, 1], width) * generator.uniform(0.5, 1.5, width)


def probe_vector(be: Backend, like: Array) -> Array:
    """Fixed, irregular factors of either sign and size near 1, one per column: a probe that needs no seed."""
    return be.constant(irregular(like.shape[-1]), like)


def ratio(be: Backend, residual: Array, allowed: Array) -> Array:
    """`residual / allowed` for control values, with 0 / 0 = 0."""
    return be.control.where(residual == 0, 0, residual / allowed)


class ScaledNorm:
    """Row norms in a unit taken from a sample, so that squares neither overflow nor vanish."""

    def __init__(self, be: Backend, sample: Array, largest: Array = None) -> None:
        """`largest` replaces each row's largest entry in `sample`."""
        self.be = be
        largest = be.along_rows(maxima=[abs(sample)])[0] if largest is None else largest
        self.unit = be.control.where(largest > be.xp.finfo(sample.dtype).smallest_normal, largest, 1)
        self.inverse_unit = be.from_control(1 / self.unit[:, None], sample)

    def __call__(self, rows: Array) -> Array:
        return self.of_each(rows)[0]

    def of_each(self, *arrays: Array) -> list[Array]:
        squares = self.be.along_rows(squares=[array * self.inverse_unit for array in arrays])
        return [self.be.control.sqrt(square) * self.unit for square in squares]
