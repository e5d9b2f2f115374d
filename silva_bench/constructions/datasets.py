"""Small problems with closed-form solutions, for examples and first experiments."""

import math
from typing import Any, NamedTuple

import numpy as np

from silva_bench.backends import Array, Backend
from silva_bench.constructions.validation import require_count, require_number, require_real
from silva_bench.errors import InputError


class LinearIVP(NamedTuple):
    """y' = rate * y."""

    times: Array
    target: Array
    initial_state: Array
    rate: float

    def dynamics(self, times: Array, state: Array) -> Array:
        return self.rate * state


class LinearDAE(NamedTuple):
    """y' = -y + z, 0 = z - y / 2."""

    times: Array
    differential: Array
    algebraic: Array
    step_size: float

    def dynamics(self, y: Array, z: Array) -> Array:
        return z - y

    def constraint(self, y: Array, z: Array) -> Array:
        return z - y / 2


def _decay(be: Backend, times: np.ndarray, rate: float, dimensions: int, dtype: Any) -> tuple[Array, Array]:
    require_count("dimensions", dimensions)
    require_count("points times dimensions", len(times) * dimensions)
    like = be.xp.zeros((), dtype=dtype)
    require_real(be, "dtype", like)
    return be.constant(times, like), be.constant(np.exp(rate * times)[:, None] * np.ones(dimensions), like)


def linear_ivp(
    be: Backend,
    *,
    points: int = 21,
    dimensions: int = 1,
    final_time: float = 2.0,
    rate: float = -0.5,
    dtype: Any = None,
) -> LinearIVP:
    """Even samples of exp(rate t); `dtype` defaults to the framework's own."""
    require_count("points", points, least=2)
    require_number("final_time", final_time, positive=True)
    if not math.isfinite(rate):
        raise InputError(f"rate must be finite, not {rate}")
    times, target = _decay(be, np.linspace(0, final_time, points), rate, dimensions, dtype)
    return LinearIVP(times[:, None], target, target[:1], rate)


def linear_dae(
    be: Backend, *, steps: int = 10, dimensions: int = 1, step_size: float = 0.1, dtype: Any = None
) -> LinearDAE:
    """Even samples of y = exp(-t / 2), z = y / 2; `dtype` defaults to the framework's own."""
    require_count("steps", steps)
    require_number("step_size", step_size, positive=True)
    times, differential = _decay(be, step_size * np.arange(steps + 1), -0.5, dimensions, dtype)
    return LinearDAE(times, differential, differential / 2, step_size)
