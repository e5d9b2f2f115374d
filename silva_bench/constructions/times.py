"""Times as a user gives them: they keep their derivatives, and their precision until they are subtracted."""

from typing import Any

import numpy as np

from silva_bench.backends import Array, Backend
from silva_bench.constructions.validation import require_that
from silva_bench.errors import InputError
from silva_bench.solvers.criteria import epsilon

COARSEST_CLOCK = 0.01
"""The share of a step by which rounding may move the time that the equations are given."""
LONG_SPAN = 1e-5
"""Rounding below this share of the whole span is that of any grid in the state's dtype, and always passes."""


def _precise(be: Backend, name: str, values: Any) -> Array:
    """An array of the framework if `values` holds any, and otherwise one of NumPy in float64."""
    if be.is_array(values):
        return values
    entries = values if isinstance(values, list | tuple) else ()
    if arrays := [entry for entry in entries if be.is_array(entry)]:
        widest = be.xp.astype(arrays[0], be.xp.result_type(*arrays, be.xp.float32))
        return be.xp.concat([_one(f"each of {name}", be.constant(entry, widest)) for entry in entries])
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold real numbers") from error


def _one(name: str, array: Array) -> Array:
    if any(size != 1 for size in array.shape):
        raise InputError(f"{name} must be one number, not of shape {tuple(array.shape)}")
    return array.reshape(1)


def as_number(be: Backend, name: str, value: Any) -> Array:
    """A vector with one entry, in the precision given."""
    return _one(name, _precise(be, name, value))


def as_grid(be: Backend, name: str, times: Any, least: int = 2) -> Array:
    """A vector, in the precision given."""
    grid = _precise(be, name, times)
    if grid.ndim != 1 or len(grid) < least:
        raise InputError(
            f"{name} must be a vector of at least {least} times, not of shape {tuple(grid.shape)}"
        )
    return grid


def rounded(be: Backend, starts: Array, step_sizes: Array, like: Array) -> Array:
    """`starts` in the dtype of `like`, in which the equations get them, unless that is too coarse a clock."""
    xp, clock = be.xp, be.constant(starts, like)
    if starts.dtype.itemsize <= clock.dtype.itemsize:
        return clock
    rounding = epsilon(be, like) / 2 * abs(clock)
    fine = (rounding <= COARSEST_CLOCK * abs(step_sizes)) | (rounding <= LONG_SPAN * xp.sum(abs(step_sizes)))
    message = (
        f"{like.dtype} cannot resolve these steps at these times: count time from the start, or use float64"
    )
    return require_that(be, clock, fine | (step_sizes == 0) | xp.isnan(step_sizes), message)
