"""Checks on arguments, with errors that name the cause."""

import dataclasses
import math
from numbers import Integral, Real
from typing import Any, TypeVar

from silva_bench.backends import Array, Backend
from silva_bench.errors import InputError, require_choice

T = TypeVar("T")

MAX_COUNT = 10**8
"""The largest accepted width, budget or number of points."""
MAX_WEIGHTS = 2**30


def require_count(name: str, value: Any, least: int = 1, most: int = MAX_COUNT) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be an integer from {least} to {most}, not {value!r}")


def require_layer_size(inputs: int, outputs: int) -> None:
    require_count("a layer's input width", inputs)
    require_count("a layer's output width", outputs)
    require_count("a layer's number of weights", inputs * outputs, most=MAX_WEIGHTS)


def require_number(name: str, value: Any, *, positive: bool = False, most: float = math.inf) -> None:
    """A finite number that is not negative or, if `positive`, is above zero."""
    if (
        not isinstance(value, Real)
        or not math.isfinite(value)
        or not 0 <= float(value) <= most
        or (positive and not value)
    ):
        limit = f" and at most {most:g}" if math.isfinite(most) else ""
        raise InputError(
            f"{name} must be a finite number {'above' if positive else 'of at least'} 0{limit}, not {value!r}"
        )


def require_real(be: Backend, name: str, array: Any, shape: tuple[int | None, ...] | None = None) -> None:
    """A float32 or float64 array of the framework; None in `shape` is any length, but zero only first."""
    if not be.is_array(array):
        raise InputError(f"{name} must be an array of this backend, not {type(array).__name__}")
    if array.dtype not in (be.xp.float32, be.xp.float64):
        raise InputError(f"{name} must be float32 or float64, not {array.dtype}")
    if shape is None:
        return
    sizes = enumerate(zip(array.shape, shape, strict=False))
    if array.ndim != len(shape) or not all(
        size > 0 or not axis if wanted is None else size == wanted for axis, (size, wanted) in sizes
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise InputError(f"{name} must have shape ({wanted}), not {tuple(array.shape)}")


def require_same_dtype(name: str, array: Array, like: Array) -> None:
    if array.dtype != like.dtype:
        raise InputError(f"{name} has dtype {array.dtype} where {like.dtype} is in use; give both one dtype")


def widen(be: Backend, value: Any) -> Any:
    """A half-precision array as float32, and anything else as it is."""
    return be.xp.astype(value, be.xp.float32) if be.is_array(value) and be.is_half(value) else value


def require_like(
    be: Backend, name: str, array: Any, like: Array, shape: tuple[int | None, ...] | None = None
) -> Array:
    """Return `array` if it has the dtype of `like`, and its shape unless another is given."""
    # This runs at every evaluation of a user's function, so the usual case comes first.
    if shape is None and type(array) is type(like) and (array.shape, array.dtype) == (like.shape, like.dtype):
        return array
    if be.is_array(array):
        array = be.undo_autocast(array, like)
    require_real(be, name, array, tuple(like.shape) if shape is None else shape)
    require_same_dtype(name, array, like)
    return array


def require_that(be: Backend, value: Array, holds: Array, message: str) -> Array:
    """Return `value` if `holds` is true throughout; this works on traced values too."""

    def fail() -> None:
        raise InputError(message)

    return be.guard(value, ~be.xp.all(holds), fail)


def build_settings(kind: type[T], *required: Any, **options: Any) -> T:
    """A settings dataclass from keywords. None means the default, and a misspelt name gets a suggestion."""
    for name in options:
        require_choice("option", name, [field.name for field in dataclasses.fields(kind)])  # type: ignore[arg-type]
    return kind(*required, **{name: value for name, value in options.items() if value is not None})
