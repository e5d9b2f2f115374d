"""What each framework offers about a user's loss, and the checks on its input that they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

import numpy as np

from silva_bench.errors import InputError

Blocks = dict[str, np.ndarray]
Terms = dict[str, float]

FLOAT64_EPS = float(np.finfo(np.float64).eps)


class Cause(StrEnum):
    """Why a gradient is wrong."""

    FORWARD_SOLVE = "forward-solve"
    ADJOINT_SOLVE = "adjoint-solve"
    APPROXIMATION = "approximation"
    NO_EQUILIBRIUM = "no-equilibrium"
    FAULT = "fault"


class NoEquilibrium(Exception):
    """The model iterates a map that has no fixed point within reach. The message says what was seen."""


class IdealModel(ABC):
    """One term of the loss in float64, with each of its solves carried to the exact root."""

    residual: float
    """The largest relative residual at which one of the user's own solves stops."""

    @abstractmethod
    def value(self, blocks: Blocks) -> float: ...

    @abstractmethod
    def gradient(self) -> Blocks:
        """By autodiff, which the user's code can mislead: it counts only once differences confirm it."""

    @abstractmethod
    def gradient_at_root(self) -> Blocks:
        """What the user's own backward pass gives after an exact forward solve."""

    @abstractmethod
    def backward_cause(self, at_root: Blocks, confirmed: bool) -> Cause:
        """Why `gradient_at_root()` is wrong. `confirmed` says whether `gradient()` has proved right."""

    @abstractmethod
    def is_stable(self) -> bool:
        """False if plain iteration is seen to move away from a root."""


class BoundLoss(ABC):
    """A loss at its parameters. Every evaluation starts from the same buffers and random draws."""

    blocks: Blocks
    """The parameters as given, in their own dtype."""
    values: dict[str, np.ndarray]
    """The terms as trained."""
    half_precision: bool = False
    """Whether any step is computed in float16 or bfloat16."""
    starts_at_root: bool = False
    """Whether a solve starts where an earlier one ended, which hides from differences how its root moves."""

    @abstractmethod
    def gradient(self, term: str, cotangent: float = 1.0) -> Blocks:
        """As trained: by the framework's reverse mode, in the model's own precision."""

    @abstractmethod
    def terms(self, blocks: Blocks, float64: bool) -> Terms:
        """At other parameters. With `float64`, weights, captured data and inner casts are all promoted."""

    @abstractmethod
    def float64_gradient(self, term: str) -> Blocks:
        """The user's own backward pass, promoted likewise."""

    @abstractmethod
    def ideal(self, term: str, tol: float) -> IdealModel | None:
        """With roots to the relative residual `tol`; None if no solve is found. May raise `NoEquilibrium`."""


def distance(first: Blocks, second: Blocks) -> float:
    """The 2-norm of the difference over all blocks."""
    return float(np.sqrt(sum(np.sum(np.square(first[name] - second[name], dtype=float)) for name in first)))


def named_terms(value: Any) -> dict[str, Any]:
    terms = dict(value) if isinstance(value, Mapping) else {"loss": value}
    if not terms:
        raise InputError("loss returned an empty dict; return a scalar or a dict of scalar terms")
    for name, term in terms.items():
        if not isinstance(term, int | float) and not hasattr(term, "shape"):
            raise InputError(f"loss must return a scalar or a dict of scalars, not {type(term).__name__}")
        if any(size != 1 for size in np.shape(term)):
            raise InputError(f"term {name!r} has shape {tuple(term.shape)}; reduce it to a scalar")
        if "complex" in str(getattr(term, "dtype", "")):
            raise InputError(f"term {name!r} is complex; a loss is real")
    return by_name("terms", ((str(name), term) for name, term in terms.items()))


def by_name(kind: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A plain dict would drop one of two that print alike, and leave it unchecked."""
    named: dict[str, Any] = {}
    for name, value in pairs:
        if name in named:
            raise InputError(f"two {kind} are both called {name!r}; rename one")
        named[name] = value
    return named


def require_checkable(what: str, array: Any) -> None:
    if not str(array.dtype).endswith(("float32", "float64")):
        raise InputError(f"{what} is {array.dtype}; it must be float32 or float64")
    if getattr(array, "is_meta", False) or "sparse" in str(getattr(array, "layout", "")):
        raise InputError(f"{what} is sparse or on the meta device; it must be dense and hold values")
