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


def _decay(
    be: Backend, times: np.ndarray, rate: float, dimensions: int, dtype: Any, device: Any
) -> tuple[Array, Array]:
    require_count("dimensions", dimensions)
    require_count("points times dimensions", len(times) * dimensions)
    like = be.xp.zeros((), dtype=dtype, device=device)
    require_real(be, "dtype", like)
    values = np.exp(rate * times)[:, None] * np.ones(dimensions)
    return be.xp.asarray(times, dtype=like.dtype, device=device), be.xp.asarray(
        values, dtype=like.dtype, device=device
    )


def linear_ivp(
    be: Backend,
    *,
    points: int = 21,
    dimensions: int = 1,
    final_time: float = 2.0,
    rate: float = -0.5,
    dtype: Any = None,
    device: Any = None,
) -> LinearIVP:
    require_count("points", points, least=2)
    require_number("final_time", final_time, positive=True)
    if not math.isfinite(rate):
        raise InputError(f"rate must be finite, not {rate}")
    times, target = _decay(be, np.linspace(0, final_time, points), rate, dimensions, dtype, device)
    return LinearIVP(times[:, None], target, target[:1], rate)


def linear_dae(
    be: Backend,
    *,
    steps: int = 10,
    dimensions: int = 1,
    step_size: float = 0.1,
    dtype: Any = None,
    device: Any = None,
) -> LinearDAE:
    require_count("steps", steps)
    require_number("step_size", step_size, positive=True)
    times, differential = _decay(be, step_size * np.arange(steps + 1), -0.5, dimensions, dtype, device)
    return LinearDAE(times, differential, differential / 2, step_size)
